"""Refined int8 gives fp32's predictions, in any batch and from a baseline, and is a large label audit's default."""

import random

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import auditor
from auditor.commands.verify import recompute
from auditor.core import runtime
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import Method, RunPlan, Settings
from auditor.runner.baseline.folder import open_baseline
from auditor.runner.encoder import precision
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.encoder.refinement import Decisions, RefinedEncoder
from support.tickets import tickets
from support.tiny_models import WORDS, tiny_checkpoint, trained_checkpoint
from support.worlds import command

MEAN = HiddenStateSpec("last", "mean")
draw = random.Random(0)
TEXTS, PAIRS = ([" ".join(draw.choices(WORDS, k=draw.randint(3, 9))) for _ in range(2400)] for _ in range(2))


def sample(rows=800, pairs=False):
    return Rows(0, pl.DataFrame({"text": TEXTS[:rows]} | ({"text_pair": PAIRS[:rows]} if pairs else {})))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("refined") / "model", classes="abc")


@pytest.fixture
def any_share(monkeypatch):
    """A random model is close to a decision more often than a trained one."""
    monkeypatch.setattr(precision, "MOST_REFINED", 1)


def in_int8(model, rows=800, pairs=False, **options):
    return open_model(RunPlan(model=model, precision="int8", **options), [MEAN], sample=sample(rows, pairs))


@pytest.mark.parametrize(
    ("decisions", "logits", "close"),
    [
        (Decisions(False, (), "abc"), [[3, 0, 2.95], [3, 0, 0.01], [0, 0.2, 0]], [True, False, False]),
        (Decisions(False, ("auto",), "ab"), [[1, 1.05], [0, 1]], [True, False]),
        (Decisions(False, ("a=0.2",), "ab"), [[0, 0], [0, 1.4], [1.4, 0]], [False, True, False]),  # ln 4 = 1.386
        (Decisions(True, ("b=0.8",), "ab"), [[3, 0], [3, 1.3], [-0.05, 5], [3, 3]], [False, True, True, False]),
    ],
)
def test_which_rows_are_close_to_a_decision(decisions, logits, close):
    assert decisions.are_close(np.array(logits, np.float32), band=0.1).tolist() == close


@pytest.mark.parametrize("task", ["classes", "pairs", "multi-label"])
def test_refinement_restores_the_predictions_that_int8_changes(model, any_share, task):
    pairs = PAIRS if task == "pairs" else None
    middle = float(np.median(expit(in_int8(model).exact.encode(TEXTS, None, []).logits[:, 0])))
    options = {"multi_label": True, "threshold": [middle]} if task == "multi-label" else {}
    refined = in_int8(model, pairs=bool(pairs), **options)
    encoders = refined.exact, OnnxEncoder(refined.folder, "cpu"), refined
    exact, plain, found = (encoder.encode(TEXTS, pairs, [MEAN]) for encoder in encoders)
    wanted, unrefined, predicted = (
        expit(each.logits) >= middle if options else each.logits.argmax(axis=1) for each in (exact, plain, found)
    )
    assert (unrefined != wanted).any() and (predicted == wanted).all()
    again = (found.logits != plain.logits).any(axis=1)
    assert 0 < again.mean() < 0.9
    mixed = np.where(again[:, None], exact.vectors[MEAN], plain.vectors[MEAN])
    np.testing.assert_allclose(found.vectors[MEAN], mixed, atol=1e-5)


def test_a_row_gets_the_same_outputs_in_any_company(model, any_share):
    refined = in_int8(model)
    together = refined.encode(TEXTS[:200] * 2, None, [MEAN])
    alone = [refined.encode([text], None, [MEAN]) for text in TEXTS[:200]]
    np.testing.assert_allclose(np.vstack([each.logits for each in alone] * 2), together.logits, atol=1e-5)


def test_a_small_sample_widens_the_band(model, any_share):
    refined = in_int8(model, rows=50)
    encoders = refined.exact, OnnxEncoder(refined.folder, "cpu")
    before, after = (np.sort(encoder.encode(TEXTS[:50], None, []).logits) for encoder in encoders)
    errors = (after[:, 2] - after[:, 1]) - (before[:, 2] - before[:, 1])
    assert refined.band == pytest.approx(2 * np.abs(errors).max(), rel=1e-3)


def test_the_band_and_the_thresholds_are_part_of_a_cached_rows_key(model, any_share):
    refined = in_int8(model, multi_label=True)
    wider = RefinedEncoder(refined.folder, refined.exact, 2 * refined.band, refined.decisions)
    encoders = refined, wider, refined.at_thresholds(["0.3"]), refined.exact
    assert len({Encoding(Method(), encoder).fingerprint for encoder in encoders}) == 4


@pytest.mark.slow
def test_a_baseline_freezes_the_band_and_predicts_at_the_threshold_that_fp32_chooses(here, any_share):
    model = tiny_checkpoint(here / "model", classes="ab")
    scores = softmax(open_model(RunPlan(model=model), []).encode(TEXTS, None, []).logits, axis=1)[:, 1]
    noisy = scores + np.random.default_rng(0).normal(0, scores.std() / 2, len(scores))
    rows = pl.DataFrame({"text": TEXTS, "label": np.where(noisy > np.median(noisy), "b", "a")})
    rows[1200:].write_parquet("month.parquet")
    options = {"model": model, "reference": rows[:300], "threshold": "auto", "require": "recall[b]>=60%"}
    for name in ("fp32", "int8"):
        auditor.calibrate(rows[300:1200], precision=name, out=name, **options)
    exact, refined = (open_baseline(here / name) for name in ("fp32", "int8"))
    assert exact.method.threshold == refined.method.threshold and refined.info.int8_band > 0
    encoding, baseline = refined.load(RunPlan(model=model))
    as_audited = encoding(Rows(0, rows[300:1200])).logits
    np.testing.assert_allclose(np.sort(as_audited, axis=0), np.sort(baseline.calibration_logits, axis=0), atol=1e-5)

    audits = [auditor.audit("month.parquet", baseline=name, out=f"by-{name}", no_pdf=True) for name in ("fp32", "int8")]
    wanted, found = (audit.to_frame() for audit in audits)
    assert wanted["predicted"].equals(found["predicted"]) and not wanted["probability"].equals(found["probability"])
    assert command("verify", "by-int8").status == 0


@pytest.mark.parametrize(
    ("options", "rows", "machine", "provider", "expected"),
    [
        ({}, 1000, "x86_64", runtime.CPU, "int8"),
        ({}, 999, "x86_64", runtime.CPU, "fp32"),
        ({}, 1000, "arm64", runtime.CPU, "fp32"),
        ({}, 1000, "x86_64", runtime.CUDA, "fp32"),
        ({"precision": "fp32"}, 1000, "x86_64", runtime.CPU, "fp32"),
        ({"encoder": "mine"}, 1000, "x86_64", runtime.CPU, "fp32"),
        ({"model": "mine"}, 1000, "x86_64", runtime.CPU, "fp32"),
        ({"answer_column": "said"}, 1000, "x86_64", runtime.CPU, "fp32"),
        ({"model": "mine", "precision": "int8", "threshold": "auto"}, 1000, "x86_64", runtime.CPU, "fp32"),
    ],
)
def test_int8_is_the_default_only_for_a_large_label_audit(monkeypatch, options, rows, machine, provider, expected):
    monkeypatch.setattr(precision.platform, "machine", lambda: machine)
    monkeypatch.setattr(runtime, "provider", lambda device: provider)
    assert precision.cross_validation_precision(RunPlan.of(Settings(**options)), rows) == expected


@pytest.mark.slow
def test_a_label_audit_records_its_int8_and_verifies_as_far_as_rounding_allows(here, monkeypatch):
    monkeypatch.setattr(precision.platform, "machine", lambda: "x86_64")
    rows = tickets(1000, 1, wrong=30)
    rows.write_parquet("data.parquet")
    encoder = trained_checkpoint(here / "encoder", rows["text"][30:], rows["label"][30:], steps=40)
    monkeypatch.setattr(precision, "DEFAULT_ENCODER", str(encoder))
    result = auditor.audit("data.parquet", encoder=encoder, device="cpu", out="audit", no_pdf=True)
    assert result.record.precision == result.record.settings["precision"] == "int8"
    assert result.to_frame().top_k(30, by="label_error_score")["row"].lt(30).sum() >= 27
    assert auditor.verify("audit").headline == "VERIFIED"

    monkeypatch.setattr(recompute, "has_hash", lambda *file: False)  # as where another processor gives other scores
    for changed_rows, headline in {20: "VERIFIED", 50: "INCOMPLETE", 101: "NOT VERIFIED"}.items():
        monkeypatch.setattr(recompute, "count_changed_rows", lambda *tables, rows=changed_rows: rows)
        assert auditor.verify("audit").headline == headline
