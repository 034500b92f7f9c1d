"""Every predictor's prediction sets and p-values, against a brute-force reference."""

import json

import numpy as np
import onnxruntime
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from scipy.special import softmax
from transformers import AutoTokenizer

import auditor
from auditor.core.settings import SCORES
from support.tickets import tickets
from support.tiny_models import TEXTS, in_torch, tiny_checkpoint
from support.worlds import CLASSES, LOGGED, as_table, clean, command, off_topic, tagged

REFERENCE, CALIBRATION, MONTH = clean(300, 1), clean(199, 2), clean(150, 3)


def p_values(own_scores, groups, scores, class_groups):
    """(1 + the calibration scores of the class's group that are at least as large) / (1 + their number)."""
    own = [own_scores[groups == group] for group in class_groups]
    return np.array(
        [
            [(1 + (each >= score).sum()) / (1 + len(each)) for each, score in zip(own, row, strict=True)]
            for row in scores
        ]
    )


def entmax_scores(rows):
    """The 2-norm of the margins by which other logits exceed the class's own, for gamma 1.5."""
    logits = rows["logits"].to_numpy().astype(float)
    return np.linalg.norm(np.maximum(logits[:, None, :] - logits[:, :, None], 0), axis=2)


def knn_scores(rows):
    """The mean cosine distance to the 10 nearest correctly predicted rows of a class, over that to all others."""
    labels = np.array([CLASSES.index(each) for each in REFERENCE["label"]])
    correct = REFERENCE["logits"].to_numpy().argmax(axis=1) == labels
    queries, known = (
        each / np.linalg.norm(each, axis=1, keepdims=True)
        for each in (rows["embedding"].to_numpy().astype(float), REFERENCE["embedding"].to_numpy().astype(float))
    )
    distances = 1 - queries @ known.T

    def nearest(among):
        return np.sort(distances[:, among & correct], axis=1)[:, :10].mean(axis=1)

    return np.stack([nearest(labels == each) / nearest(labels != each) for each in range(len(CLASSES))], axis=1)


def lac_scores(rows):
    return 1 - softmax(rows["logits"].to_numpy().astype(float), axis=1)


def assert_sets_are_p_over_alpha(rows, classes, alpha):
    names = [name.removeprefix("set:") for name in rows.columns if name.startswith("set:")]
    assert rows["prediction_set"].equals(rows[f"set:{names[0]}"], check_dtypes=True)
    for name in names:
        above = np.array(rows[f"p_values:{name}"].to_list()) > alpha
        assert rows[f"set:{name}"].to_list() == [np.array(classes)[each].tolist() for each in above], name
    return names


@pytest.mark.parametrize(("name", "scores_of"), [("knn", knn_scores), ("entmax", entmax_scores), ("lac", lac_scores)])
def test_the_p_values_equal_a_brute_force_reference(here, name, scores_of):
    baseline = auditor.calibrate(CALIBRATION, reference=REFERENCE, predictors=name, **LOGGED)
    rows = auditor.load(baseline).predict(MONTH, p_values=True)
    labels = np.array([CLASSES.index(each) for each in CALIBRATION["label"]])
    own = scores_of(CALIBRATION)[np.arange(len(labels)), labels]
    for kind, groups in {"pooled": np.zeros(6, int), "classwise": np.arange(6)}.items():
        expected = p_values(own, groups[labels], scores_of(MONTH), groups)
        np.testing.assert_allclose(rows[f"p_values:{name}/{kind}"].to_list(), expected, atol=1e-12)
    ordered = np.sort(rows["p_values:knn/pooled"].to_list(), axis=1)
    np.testing.assert_allclose(rows.select("credibility", "confidence"), np.c_[ordered[:, -1], 1 - ordered[:, -2]])


def test_one_baseline_gives_every_predictors_sets_at_any_alpha(here):
    predictors = [*(name for name in SCORES if name != "1nn"), "entmax/clustered"]
    model = auditor.load(auditor.calibrate(CALIBRATION, reference=REFERENCE, predictors=predictors, **LOGGED))
    for alpha in (0.2, 0.1, 0.05, 0.01):  # with 199 rows, each of these is a possible p-value
        names = assert_sets_are_p_over_alpha(model.predict(MONTH, alpha=alpha, p_values=True), model.classes, alpha)
        assert len(names) == 2 * len(predictors) - 1
    other = auditor.calibrate(CALIBRATION, reference=REFERENCE, alpha=0.05, out="other", **LOGGED)
    frozen = auditor.load(other).predict(MONTH).select("^set:.*$")
    assert_frame_equal(model.predict(MONTH, alpha=0.05).select(frozen.columns), frozen)
    with pytest.raises(ValueError, match="alpha"):
        model.predict(MONTH, alpha=1.5)


def test_predict_takes_another_alpha_and_run_keeps_the_frozen_one(baseline, here):
    MONTH.write_parquet("month.parquet")
    given = ("month.parquet", "--baseline", baseline, "--alpha", 0.05, "--p-values")
    assert command("predict", *given).status == 0
    assert len(assert_sets_are_p_over_alpha(pl.read_parquet("predictions.parquet"), CLASSES, 0.05)) == 4
    metadata = pq.read_schema("predictions.parquet").metadata
    assert (json.loads(metadata[b"confide-audit-classes"]), metadata[b"confide-audit-alpha"]) == (CLASSES, b"0.05")
    assert command("run", *given, "--no-pdf").status == 2


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["baseline", "cross-validation", "redacted"])
def test_an_audits_rows_have_the_sets_and_on_request_the_p_values(here, mode):
    reference = clean(600, 1).with_columns(tickets(600, 1)["text"])
    baseline = auditor.calibrate(clean(600, 2).with_columns(tickets(600, 2)["text"]), reference=reference, **LOGGED)
    options = LOGGED if mode == "cross-validation" else {"baseline": baseline, "redact": mode == "redacted"}
    month = off_topic(600, 3).with_columns(tickets(600, 3)["text"])
    month = month.with_columns(text=pl.when("planted").then(pl.col("text") + " zebra").otherwise("text"))
    plain, full = (auditor.audit(month, no_pdf=True, p_values=each, **options) for each in (False, True))
    rows = pl.read_parquet(full.folder / "rows.parquet")
    assert len(assert_sets_are_p_over_alpha(rows, CLASSES, 0.1)) == 4 and auditor.verify(full)
    assert_frame_equal(pl.read_parquet(plain.folder / "rows.parquet"), rows.drop("^p_values:.*$"))
    for each in full.predictors:
        covered = pl.col(f"set:{each.name}/{each.calibration}").list.contains(pl.col("label"))
        assert rows.select(covered.mean()).item() == pytest.approx(each.coverage)
    assert mode != "baseline" or full.topics  # marking a topic writes the table again


def test_multi_label_sets_and_p_values(tag_baseline, audit_tags):
    month, calibration, model = tagged(200, 3), tagged(1500, 2), auditor.load(tag_baseline)
    for alpha in (0.2, 0.05):
        rows = model.predict(month, alpha=alpha, p_values=True)
        assert len(assert_sets_are_p_over_alpha(rows, model.classes, alpha)) == 3
    audited = audit_tags(month, p_values=True).to_frame()
    assert_sets_are_p_over_alpha(audited, model.classes, 0.1)
    assert_frame_equal(audited.select("^p_values:.*$"), rows.select("^p_values:.*$"))
    applies, (own, scores) = (
        as_table(calibration["labels"], model.classes),
        (-each["scores"].struct.unnest()[model.classes].to_numpy() for each in (calibration, month)),
    )
    expected = p_values(own[applies], applies.nonzero()[1], scores, range(5))
    np.testing.assert_allclose(rows["p_values:entmax/classwise"].to_list(), expected, atol=1e-12)


@pytest.mark.parametrize("layers", [["0", "1"], ["all"]])
def test_each_exported_hidden_state_equals_torchs(here, layers):
    checkpoint = tiny_checkpoint(here / "model")
    assert (
        command("export", checkpoint, "--out", "onnx", *(word for each in layers for word in ("--layer", each))).status
        == 0
    )
    _, states = in_torch(checkpoint, TEXTS[:3])
    blocks = range(len(states[0])) if layers == ["all"] else [0, 1]
    session = onnxruntime.InferenceSession("onnx/model.onnx", providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    assert names == ["logits", *(f"hidden_state/{block}/mean" for block in blocks)]
    tokens = AutoTokenizer.from_pretrained(checkpoint)(TEXTS[:3], padding=True, truncation=True, return_tensors="np")
    outputs = session.run(names[1:], {each.name: tokens[each.name] for each in session.get_inputs()})
    for block, output in zip(blocks, outputs, strict=True):
        np.testing.assert_allclose(output, [each[block].mean(axis=0) for each in states], atol=1e-4)
