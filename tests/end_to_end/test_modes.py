"""Every way to give `run` its reference and calibration rows, with a real model and with logged logits."""

import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.data import limits
from auditor.data.keys import row_keys, write_tuning_rows
from auditor.runner.baseline.selection import reference_half, stratified_sample
from auditor.runner.encoder.model import OnnxEncoder
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint, trained_checkpoint
from support.worlds import CLASSES, LOGGED, checks, clean, command, draw, offered, refused, table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained_checkpoint(tmp_path_factory.mktemp("model"), *tickets(300, 1))


@pytest.fixture(scope="module")
def frozen(model, tmp_path_factory):
    return auditor.calibrate(tickets(400, 2), model=model, reference=tickets(300, 1), out=tmp_path_factory.mktemp("b"))


def rows_of(result):
    return pl.read_parquet(result.folder / "rows.parquet")


def most_suspect(result, count):
    return set(rows_of(result).top_k(count, by="label_error_score")["row"])


@pytest.mark.parametrize(
    ("roles", "mode", "sizes"),
    [
        (["reference", "calibration"], "baseline", (300, 400)),
        (["calibration"], "baseline", (200, 200)),
        (["reference"], "folds", (300, 400)),
        ([], "folds", (400, 400)),
    ],
)
def test_each_mode_with_a_model_finds_the_wrong_labels(model, here, roles, mode, sizes):
    for name, data in {
        "reference": tickets(300, 1),
        "calibration": tickets(400, 2),
        "data": tickets(400, 3, 80),
    }.items():
        data.write_parquet(f"{name}.parquet")
    result = auditor.audit("data.parquet", model=model, no_pdf=True, **{role: f"{role}.parquet" for role in roles})
    assert (result.mode, result.change_tested, result.provider) == (mode, mode == "baseline", "CPUExecutionProvider")
    assert (result.counts.reference_rows, result.counts.calibration_rows) == pytest.approx(sizes, abs=2)
    assert (result.verdict == "fail") == (mode == "baseline")
    assert len(most_suspect(result, 80) & set(range(80))) >= 76
    suspect = rows_of(result)["flags"].list.contains("suspect_label")
    assert suspect.head(80).mean() > 0.8 and not suspect.tail(-80).any()
    assert result.folder.parent.name == "audits"
    told = command("explain", result.folder, 0)
    assert tickets(400, 3)["text"][0] in told.out
    assert f"same findings and verdict again: {result.verdict}." in command("verify", result.folder).out


def test_without_a_model_a_rule_judges_only_productions_column(here):
    rows = tickets(400, 3).with_columns(routed_to=tickets(400, 3, wrong=164)["label"])
    rows.write_parquet("data.parquet")
    words = [
        "run",
        "data.parquet",
        "--encoder",
        tiny_checkpoint(here / "encoder", head=False),
        "--no-pdf",
        "--out",
        "a",
    ]
    judged, labels_only = offered(command(*words, "--require", "accuracy>=90%"))
    assert command(*judged).status == 1
    assert json.loads((here / "a/result.json").read_text())["requirements"][0]["estimate"] == pytest.approx(0.59)
    assert command(*labels_only).status == 0
    (only,) = offered(command(*judged, "--require", "coverage>=85%"))
    assert only[-2:] == ["--require", ""]


def test_with_nothing_a_sentence_encoder_audits_the_labels(here):
    encoder = tiny_checkpoint(here / "encoder", head=False)
    tail = pl.DataFrame(
        {"text": ["please help", "thanks", "good service", "fine service"], "label": ["x", "y", "z", "z"]}
    )
    data = pl.concat([tickets(500, 3, 25), tail])
    result = auditor.audit(data, encoder=encoder, no_pdf=True)
    rows = rows_of(result)
    assert (result.mode, result.change_tested) == ("labels", False)
    assert len(most_suspect(result, 29) & set(range(25))) >= 18
    assert [each.label for each in result.classes if each.group == "untestable"] == ["x", "y", "z"]
    assert np.isfinite(rows.select(pl.selectors.float() - pl.selectors.ends_with("_similarity")).to_numpy()).all()
    backwards = rows_of(auditor.audit(data.reverse(), encoder=encoder, no_pdf=True)).reverse()
    assert backwards["prediction_set"].to_list() == rows["prediction_set"].to_list()


def test_logged_logits_and_embeddings_give_the_models_sets(frozen, here):
    encoder, probe = OnnxEncoder(frozen / "model"), HiddenStateSpec("last", "mean")

    def logged(data):
        outputs = encoder.encode(data["text"].to_list(), None, [probe])
        return data.with_columns(z=outputs.logits, v=outputs.vectors[probe])

    columns = {"logits_column": "z", "embedding_column": "v"}
    other = auditor.calibrate(
        logged(tickets(400, 2)), reference=logged(tickets(300, 1)), classes=encoder.info.classes, **columns
    )
    data = logged(tickets(200, 3, 20))
    runs = [
        {"baseline": frozen},
        {"baseline": other},
        {"baseline": frozen, **columns},
        {"baseline": frozen, "batch_tokens": 16},
    ]
    sets = [rows_of(auditor.audit(data, no_pdf=True, **options))["prediction_set"].to_list() for options in runs]
    assert sets[1:] == [sets[0]] * 3


@pytest.mark.slow
def test_a_moved_baseline_runs_without_torch_or_the_model(frozen, here):
    shutil.copytree(frozen, "moved")
    tickets(100, 3).write_csv("data.csv")
    code = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; from auditor.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", "data.csv", "--baseline", "moved", "--out", "a"], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((here / "a/result.json").read_text())["rows"] == 100
    assert (here / "a/report.pdf").exists()


def test_long_texts_are_counted_and_pairs_must_match(frozen, here):
    data = pl.concat([tickets(99, 3), pl.DataFrame({"text": ["card money " * 1_000_000], "label": ["post"]})])
    result = auditor.audit(data, baseline=frozen, no_pdf=True)
    assert result.counts.truncated_texts == 1
    assert (result.folder / "report.html").stat().st_size < 1_000_000
    with refused("pairs_differ"):
        auditor.audit(data.with_columns(text_pair="text"), baseline=frozen, no_pdf=True)


def test_pairs_work_throughout(model, here):
    def pairs(seed):
        return tickets(200, seed).rename({"text": "premise"}).with_columns(hypothesis=pl.lit("please help"))

    result = auditor.audit(pairs(3), model=model, reference=pairs(1), calibration=pairs(2), no_pdf=True)
    shown = pl.read_parquet(result.folder / "evidence.parquet").row(0, named=True)
    assert shown["text_pair"] == "please help"
    assert shown["neighbours_for"][0]["text"].endswith(" | please help")


def test_a_wrong_mapping_and_an_overlap_are_refused(model, here):
    with refused("labels_mismatched") as caught:
        auditor.calibrate(tickets(300, 2, wrong=300), model=model)
    caught.match("label_map=")  # the options are spelled as in Python
    with refused("rows_overlap"):
        auditor.calibrate(tickets(300, 2), reference=tickets(300, 2), model=model)
    with refused("classes_do_not_fit_model"):
        auditor.calibrate(tickets(300, 2), model=model, classes="post,money,film")
    assert not list(here.iterdir())


def test_tables_of_each_library_and_logits_alone(here):
    data, options = clean(400, 3).drop("embedding"), {"logits_column": "logits", "classes": CLASSES, "no_pdf": True}
    results = [auditor.audit(each, **options) for each in (data, data.to_pandas(), data.to_arrow())]
    assert results[0].predictors == results[1].predictors == results[2].predictors
    assert results[0].predictors[0].coverage == pytest.approx(0.9, abs=0.04)
    with refused("logit_order_unknown") as caught:
        auditor.audit(data, logits_column="logits")
    caught.match("classes='billing,")


def test_a_hard_class_warns_in_folds_but_is_old_news_to_a_baseline(here):
    def hard(seed):
        labels, vectors = draw(1200, seed)
        vectors[labels == 5, 5] -= 1.5
        return table(labels, vectors, f"hard{seed}")

    folds = auditor.audit(hard(3), no_pdf=True, **LOGGED)
    later = auditor.audit(hard(3), reference=clean(900, 1), calibration=hard(2), no_pdf=True, **LOGGED)
    assert checks(folds) == checks(later, "info") == {("class_underserved", "other")}
    assert (folds.verdict, later.verdict, later.classes[5].group) == ("warn", "pass", "below_since_baseline")


def test_rows_that_tuned_never_calibrate(here):
    calibration = clean(500, 2)
    write_tuning_rows(here / "tuned.json", row_keys(Rows(0, calibration.head(200))))
    folder = auditor.calibrate(calibration, reference=clean(300, 1), tuned_on="tuned.json", **LOGGED)
    assert set(pl.read_parquet(folder / "calibration.parquet")["id"]) == set(calibration["id"][200:])


def test_halves_keep_equal_texts_together_and_sampling_keeps_small_classes():
    assert reference_half(np.array([5, 1, 1, 9, 7, 3], np.uint64)).tolist() == [True, True, True, True, False, False]
    labels = np.repeat([0, 1, 2], [900, 300, 4])
    kept = stratified_sample(np.arange(1204), labels, np.ones(1204, bool), 124, k=10)
    assert np.bincount(labels[kept]).tolist() == [90, 30, 4]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (clean(101, 3), "too_many_rows"),
        (clean(2, 3), "too_few_rows_for_folds"),
        (clean(60, 3).drop("label", "channel"), "no_labels"),
    ],
)
def test_files_that_cannot_be_folded(here, monkeypatch, data, kind):
    monkeypatch.setattr(limits, "MAX_HELD_ROWS", 100)
    with refused(kind):
        auditor.audit(data, no_pdf=True, **LOGGED)


def test_a_baseline_knows_its_model_by_content(model, frozen, here):
    def run(other):
        return auditor.audit(tickets(60, 3), baseline=frozen, model=other, no_pdf=True)

    assert run(shutil.copytree(model, "renamed")).rows == 60
    for other in (tiny_checkpoint(here / "v2" / model.name), f"absent/{model.name}"):
        with refused("frozen_setting") as caught:
            run(other)
        assert caught.value.values["setting"] == "model"
