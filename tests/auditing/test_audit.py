"""An audit's figures, against brute force on the same rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from auditor.data import survey
from auditor.runner.baseline import chunks
from support.resuming import comparable_result
from support.worlds import CLASSES, LOGGED, clean, swapped


def numbers(frame):
    labels = np.array([CLASSES.index(label) for label in frame["label"]])
    vectors = frame["embedding"].to_numpy().astype(float)
    return labels, frame["logits"].to_numpy().astype(float), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def brute_force(frame):
    """knn scores, entmax scores and novelty."""
    known, logits, units = numbers(clean(900, 1))
    right = logits.argmax(axis=1) == known
    _, z, vectors = numbers(frame)
    distances, known = 1 - vectors @ units[right].T, known[right]

    def near(columns):
        return np.sort(distances[:, columns], axis=1)[:, :10].mean(axis=1)

    knn = np.column_stack([near(known == label) / near(known != label) for label in range(6)])
    entmax = np.sqrt((np.maximum(z[:, None, :] - z[:, :, None], 0) ** 2).sum(axis=2))
    return knn, entmax, near(known >= 0)


def p_of(calibration, scores):
    return (1 + (calibration >= scores[..., None]).sum(axis=-1)) / (len(calibration) + 1)


@pytest.fixture(scope="module")
def checked(baseline, tmp_path_factory):
    data, calibration = swapped(500, 3), clean(1500, 2)
    result = auditor.audit(data, baseline=baseline, out=tmp_path_factory.mktemp("audit"), no_pdf=True)
    labels, own, now, before = numbers(data)[0], numbers(calibration)[0], brute_force(data), brute_force(calibration)
    p_values = []
    for score in (0, 1):
        given = before[score][np.arange(1500), own]
        p_values.append(p_of(given, now[score]))
        p_values.append(np.column_stack([p_of(given[own == label], now[score][:, label]) for label in range(6)]))
    return result, labels, p_values, now, before, own


def test_every_predictors_figures(checked):
    result, labels, p_values, *_ = checked
    assert [(p.name, p.calibration) for p in result.predictors] == [
        (name, kind) for name in ("knn", "entmax") for kind in ("pooled", "classwise")
    ]
    for predictor, p in zip(result.predictors, p_values, strict=True):
        own, size = p[np.arange(500), labels], (p > 0.1).sum(axis=1)
        covered = own > 0.1
        exact = [np.mean((own > j / 100) & ((p > j / 100).sum(axis=1) == 1)) for j in range(100)]
        assert predictor.coverage == covered.mean()
        assert predictor.mean_set_size == size.mean()
        assert predictor.singleton_share == np.mean(size == 1)
        assert predictor.correct_efficiency == exact[10]
        assert predictor.top_correct_efficiency == max(exact[1:])
        assert predictor.coverage_curve == pytest.approx([np.mean(own > a) for a in result.curve_alphas], abs=1e-4)
        assert [c.covered for c in predictor.classes] == np.bincount(labels, covered).tolist()
        assert predictor.size_stratified[0].covered == covered[size <= 1].sum()
        assert np.mean(own > np.sort(p)[:, -2]) <= predictor.accuracy <= np.mean(own == p.max(axis=1))


def test_every_rows_figures_and_flags(checked):
    result, labels, (p, *_), (knn, _, novelty), (knn_before, _, novelty_before), own = checked
    rows = pl.read_parquet(result.folder / "rows.parquet")
    label_p, ordered = p[np.arange(500), labels], np.sort(p)
    assert rows["row"].to_list() == list(range(500))
    assert rows["prediction_set"].to_list() == [np.array(CLASSES)[each > 0.1].tolist() for each in p]
    np.testing.assert_allclose(rows["label_p_value"], label_p, atol=1 / 1500)
    np.testing.assert_allclose(rows["credibility"], ordered[:, -1], atol=1 / 1500)
    np.testing.assert_allclose(rows["confidence"], 1 - ordered[:, -2], atol=1 / 1500)
    np.testing.assert_allclose(rows["novelty_score"], novelty, atol=1e-5)
    unfamiliar = p_of(novelty_before, novelty) <= 0.02
    bar = min(0.1, np.mean(knn_before.argmin(axis=1) != own) / 2)
    close = p_of(-np.sort(knn_before)[:, 1], -np.sort(knn)[:, 1]) <= 0.1
    expected = {
        "unfamiliar": unfamiliar,
        "suspect_label": (rows["label_error_score"] > np.log(9)).to_numpy(),
        "ambiguous": ~unfamiliar & (ordered[:, -2] > bar) & close,
    }
    for count in result.flags[:3]:
        assert count.rows == expected[count.name].sum() > 0
        np.testing.assert_array_equal(rows["flags"].list.contains(count.name), expected[count.name])


def test_the_reported_temperature_gives_the_sets_as_the_support_of_entmax(audit, tmp_path):
    import torch
    from entmax import entmax15

    options = {"alpha": 0.01, "predictors": "entmax/pooled", **LOGGED}
    result = audit(clean(500, 3), baseline=auditor.calibrate(clean(1500, 2), out=tmp_path / "strict", **options))
    logits = torch.tensor(numbers(clean(500, 3))[1])
    support = entmax15(logits / result.predictors[0].temperature, dim=1).numpy() > 0
    sets = pl.read_parquet(result.folder / "rows.parquet")["prediction_set"].to_list()
    assert sets == [np.array(CLASSES)[each].tolist() for each in support]
    assert support.sum() > 520


@pytest.mark.slow
def test_shards_and_row_order_change_nothing(audit, monkeypatch):
    data = pl.concat([swapped(700, 3), swapped(700, 3).head(60)])
    whole = audit(data, "whole", slice_column="channel")
    monkeypatch.setattr(survey, "SHARD_CELLS", 1)
    sharded = audit(data, "sharded", slice_column="channel")
    shuffled = audit(data.sample(fraction=1, shuffle=True, seed=0), "shuffled", slice_column="channel")
    assert comparable_result(sharded.folder) == comparable_result(whole.folder)
    assert (shuffled.findings, shuffled.predictors, shuffled.slices) == (whole.findings, whole.predictors, whole.slices)
    for name in ("rows.parquet", "evidence.parquet"):
        assert_frame_equal(pl.read_parquet(sharded.folder / name), pl.read_parquet(whole.folder / name))


def test_the_order_and_chunks_of_the_trusted_rows_change_nothing(audit, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CELLS", 1200)
    other = auditor.calibrate(clean(1500, 2).reverse(), reference=clean(900, 1).reverse(), out=tmp_path / "b", **LOGGED)
    assert audit(swapped(300, 3), baseline=other).predictors == audit(swapped(300, 3)).predictors


def test_saturated_probabilities_without_texts_still_show_a_drop(tmp_path):
    """Only two distinct rows a class: equal logits are chance here, not repeats, and not overlap."""

    def one_hot(rows, wrong):
        labels = np.arange(rows) % 2
        predicted = np.where(np.arange(rows) // 2 % 100 < wrong, 1 - labels, labels)
        return pl.DataFrame({"label": labels, "p": np.eye(2)[predicted]})

    folder = auditor.calibrate(one_hot(800, 4), reference=one_hot(400, 4), logits_column="p", out=tmp_path / "b")
    verdicts = [
        auditor.audit(one_hot(600, wrong), baseline=folder, out=tmp_path / "a", no_pdf=True) for wrong in (4, 30)
    ]
    assert [(each.verdict, each.predictors[0].coverage) for each in verdicts] == [("pass", 0.96), ("fail", 0.7)]


def test_unlabelled_and_empty_rows_keep_their_output_rows(audit):
    row = pl.int_range(pl.len())
    data = clean(300, 4).with_columns(
        label=pl.when(row >= 50).then("label"),
        text=pl.when(row >= 7).then("text"),
        id=pl.when(row >= 3).then("id").otherwise(pl.lit("x")),
    )
    result = audit(data)
    rows = pl.read_parquet(result.folder / "rows.parquet")
    assert (result.rows, result.counts.unlabelled, result.predictors[0].rows) == (300, 50, 250)
    assert (result.counts.empty_texts, result.counts.repeated_ids) == (7, 2)
    assert rows.select("label", "label_p_value", "label_error_score", "credibility").null_count().row(0) == (
        50,
        50,
        50,
        0,
    )


def test_rounded_probabilities_are_halved_evenly(tmp_path):
    def rounded(seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=2000)
        p = (1 / (1 + np.exp(-rng.normal(8 * labels - 4, 3)))).round(2)
        return pl.DataFrame({"label": labels, "p": np.column_stack([1 - p, p])})

    folder = auditor.calibrate(rounded(0), logits_column="p", out=tmp_path / "b")
    result = auditor.audit(rounded(1), baseline=folder, out=tmp_path / "a", no_pdf=True)
    assert result.counts.calibration_rows == pytest.approx(1000, abs=1)
    assert (result.verdict, result.predictors[0].coverage) == ("pass", pytest.approx(0.9, abs=0.03))
