"""Rows that folds or a baseline are fitted on meet the encoder once, whatever their labels."""

import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from auditor.core import runtime
from auditor.core.progress import ignore_progress
from auditor.core.records.rows import Rows
from auditor.core.settings import Method, RunPlan
from auditor.data import survey
from auditor.runner.encoder.encoding import Encoding, probes
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.row_cache import DATABASE_FILE, RowStore, VectorCache
from support.tickets import TOPICS, answered, tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import command

ROWS = tickets(200, 2)
FAST = {"no_pdf": True, "precision": "fp32"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(tiny_checkpoint(tmp_path_factory.mktemp("vectors") / "model", classes=list(TOPICS)))


@pytest.fixture
def cache(here):
    """Return the folder of the row cache, emptied. The exports stay."""
    folder = Path(os.environ["CONFIDE_AUDIT_CACHE"]) / "rows"
    shutil.rmtree(folder, ignore_errors=True)
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """Record the number of rows in each call of the encoder that has any."""
    sizes, run = [], OnnxEncoder.run

    def counted(self, texts, *arguments):
        if len(texts.source):
            sizes.append(len(texts.source))
        return run(self, texts, *arguments)

    monkeypatch.setattr(OnnxEncoder, "run", counted)
    return sizes


def table(data, **options):
    return auditor.audit(data, out="audit", **FAST, **options).to_frame()


def test_corrected_labels_are_audited_without_encoding_and_with_the_same_result(model, cache, encoded):
    table(tickets(200, 2, wrong=30), model=model)
    served = table(ROWS, model=model)
    assert encoded == [200]
    assert not any(text.encode() in (cache / DATABASE_FILE).read_bytes() for text in ROWS["text"])
    shutil.rmtree(cache)
    assert_frame_equal(served, table(ROWS, model=model), check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["no model", "reference", "answers", "multi-label"])
def test_every_cross_validated_mode_is_served(model, cache, encoded, here, mode):
    first, options = ROWS, {"model": model}
    if mode == "no model":
        options = {"encoder": model}
    elif mode == "reference":
        options["reference"] = tickets(150, 1)
    elif mode == "answers":
        first, options = answered(200, 2), {"encoder": model, "answer_column": "said", "confidence_column": "sure"}
    elif mode == "multi-label":
        options["model"] = tiny_checkpoint(here / "tags", classes="abc", problem_type="multi_label_classification")
        first = ROWS.with_columns(label=pl.Series([["a"], ["a", "b"], [], ["c"]] * 50))
    table(first, **options)
    encoded.clear()
    second = first.with_columns(pl.exclude("text").reverse())
    served = table(second, **options)
    assert encoded == []
    shutil.rmtree(cache)
    assert_frame_equal(served, table(second, **options), check_exact=True)


@pytest.mark.slow
def test_calibrating_again_encodes_nothing_and_gives_the_same_baseline(model, cache, encoded):
    first, second = (auditor.calibrate(ROWS, model=model, out=out) for out in ("first", "second"))
    assert sum(encoded) == 200
    arrays = sorted(path.relative_to(first) for path in first.rglob("*.npy"))
    assert arrays and all((first / path).read_bytes() == (second / path).read_bytes() for path in arrays)


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_finished_shards(model, cache, encoded, monkeypatch):
    def stop_at_third_shard(self, *arguments, run=OnnxEncoder.run):
        if len(encoded) == 2:
            raise KeyboardInterrupt
        return run(self, *arguments)

    monkeypatch.setattr(survey, "TEXT_SHARD_ROWS", 50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OnnxEncoder, "run", stop_at_third_shard)
        table(ROWS, encoder=model)
    resumed = table(ROWS, encoder=model)
    assert encoded == [50] * 4
    shutil.rmtree(cache)
    assert_frame_equal(resumed, table(ROWS, encoder=model), check_exact=True)


@pytest.mark.slow
def test_redacted_commands_and_verify_neither_read_nor_write_it(model, cache, encoded):
    ROWS.write_parquet("rows.parquet")
    tickets(150, 1).write_parquet("trusted.parquet")
    table("rows.parquet", encoder=model)
    auditor.calibrate("trusted.parquet", model=model)
    before = (cache / DATABASE_FILE).read_bytes()  # a read changes the file too, since it records the time
    encoded.clear()
    assert command("verify", "audit").out.startswith("VERIFIED")
    table("rows.parquet", encoder=model, redact=True)
    auditor.calibrate("trusted.parquet", model=model, redact=True, out="redacted")
    assert sum(encoded) == 200 + 200 + 150
    table("rows.parquet", model=model, calibration="trusted.parquet", redact=True)
    assert (cache / DATABASE_FILE).read_bytes() == before


def through_cache(encoding, **columns):
    rows = Rows(0, pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
    ((_, served),) = VectorCache(encoding).stream(iter([rows]), lambda rows: rows, ignore_progress)
    return served, encoding(rows)


def encoding_of(model, method=Method(), **options):  # noqa: B008
    return Encoding(method, open_model(RunPlan(model=model, **options), list(probes(method).values())))


def test_a_row_is_served_only_for_the_same_text_and_pair(model, cache):
    encoding, texts = encoding_of(model), ["good film", None, "the card", "good film", "late " * 600]
    inputs = [{"text": texts[:3]}, {"text": texts}, {"text": texts[::-1]}]
    inputs += [{"text": texts, "text_pair": pairs} for pairs in (texts, texts[::-1], [None] * 5)]
    for columns in inputs:
        served, expected = through_cache(encoding, **columns)
        assert served.texts.tolist() == expected.texts.tolist()
        assert served.truncated.tolist() == expected.truncated.tolist()
        np.testing.assert_allclose(served.logits, expected.logits, atol=1e-5)
        np.testing.assert_allclose(served.vectors, expected.vectors, atol=1e-5)


def test_the_fingerprint_covers_the_export_the_probes_and_the_provider(model, monkeypatch):
    encoding = encoding_of(model)
    methods = [encoding.method.changed(**change) for change in ({"layer": "1"}, {"pooling": "first"})]
    fingerprints = [encoding.fingerprint, *(replace(encoding, method=method).fingerprint for method in methods)]
    info = encoding.model.info
    for change in ({"sha256": "0" * 64}, {"precision": "fp16"}, {"max_length": 4}):
        monkeypatch.setattr(encoding.model, "info", info.model_copy(update=change))
        fingerprints.append(encoding.fingerprint)
    monkeypatch.setattr(encoding.model, "provider", runtime.CUDA)
    assert len({*fingerprints, encoding.fingerprint}) == 7


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_only_the_user_can_read_the_store_even_if_others_could_before(tmp_path):
    path = tmp_path / DATABASE_FILE
    for key in (b"new file", b"old file"):
        RowStore(tmp_path).add([key], [b"vector"])
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.chmod(0o644)
