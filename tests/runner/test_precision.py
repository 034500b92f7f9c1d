"""int8 and fp16: close to fp32, independent of the batch, and not used when they are not close."""

import random

import numpy as np
import onnx
import polars as pl
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import Method, RunPlan
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.encoder.precision import Comparison, require_close_to_fp32
from auditor.runner.encoder.refinement import Decisions
from support.tiny_models import WORDS, trained_checkpoint
from support.worlds import refused

MEAN = HiddenStateSpec("last", "mean")
draw = random.Random(0)
LABELS = [draw.choice(["red", "green", "blue"]) for _ in range(300)]
TEXTS = [" ".join([*draw.choices(WORDS, k=draw.randint(0, 8)), label]) for label in LABELS]
SAMPLE = Rows(0, pl.DataFrame({"text": TEXTS}))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    home = tmp_path_factory.mktemp("precision")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFIDE_AUDIT_CACHE", str(home / "cache"))
        yield trained_checkpoint(home / "model", TEXTS, LABELS, steps=60)


def reduced(model, precision, sample=SAMPLE, device="cpu"):
    return open_model(RunPlan(model=model, precision=precision, device=device), [MEAN], sample=sample)


@pytest.mark.parametrize(
    ("precision", "kind", "tables", "close"), [("int8", "INT8", 12, 0.2), ("fp16", "FLOAT16", 15, 0.01)]
)
def test_close_to_fp32_and_the_same_in_any_batch(precision, kind, tables, close, model):
    """Each block has six matrices, and fp16 takes the three embeddings too."""
    exact, encoder = reduced(model, "fp32").encode(TEXTS, None, [MEAN]), reduced(model, precision)
    tensors = onnx.load(encoder.folder / "model.onnx").graph.initializer
    assert sum(each.data_type == getattr(onnx.TensorProto, kind) for each in tensors if each.dims[1:]) == tables
    assert encoder.info.precision == precision
    found = OnnxEncoder(encoder.folder, "cpu").encode(TEXTS, None, [MEAN])
    assert 0 < np.abs(found.logits - exact.logits).max() < close
    alone = OnnxEncoder(encoder.folder, "cpu", batch_tokens=8).encode(TEXTS[::-1], None, [MEAN])
    np.testing.assert_allclose(alone.logits[::-1], found.logits, atol=1e-5)
    np.testing.assert_allclose(alone.vectors[MEAN][::-1], found.vectors[MEAN], atol=1e-5)


@pytest.fixture(scope="module")
def broken(model):
    """One huge number that nothing reads changes nothing in fp32, and leaves int8 and fp16 no room for the rest."""
    network, folder = AutoModelForSequenceClassification.from_pretrained(model), model.with_name("broken")
    with torch.no_grad():
        network.bert.embeddings.LayerNorm.bias[0] += 1e4
        attention = network.bert.encoder.layer[0].attention
        attention.output.dense.bias[0] -= 1e4
        for linear in (attention.self.query, attention.self.key, attention.self.value):
            linear.weight[:, 0] = 0
    network.save_pretrained(folder)
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("probes", [[MEAN], []], ids=["by its vectors", "by its margins"])
def test_a_model_that_int8_breaks_falls_back_to_fp32(broken, probes, capsys):
    encoder = open_model(RunPlan(model=broken, precision="int8"), probes, sample=SAMPLE)
    assert encoder.info.precision == "fp32" and "Running in fp32" in capsys.readouterr().err
    assert [note.kind for note in Encoding(Method(precision="int8"), encoder).notes] == ["int8_unsuitable"]


def test_fp16_is_refused_if_it_moves_predictions_or_vectors():
    logits, decisions = np.tile([0.0, 1.0], (200, 1)), Decisions(False, (), "ab")
    flipped = {rows: np.vstack([-logits[:rows], logits[rows:]]) for rows in (2, 3)}
    require_close_to_fp32("model", Comparison(logits, flipped[2], np.array([0.991])), decisions)
    with refused("precision_changes_predictions"):
        require_close_to_fp32("model", Comparison(logits, flipped[3], np.array([1.0])), decisions)
    with refused("precision_changes_predictions"):  # their probabilities are 0.73 and 0.69
        require_close_to_fp32("model", Comparison(logits, 0.8 * logits, np.array([])), Decisions(False, ["0.7"], "ab"))
    with refused("precision_moves_vectors"):
        require_close_to_fp32("model", Comparison(logits, logits, np.array([1.0, 0.989])), decisions)


@pytest.mark.parametrize(("redact", "checks"), [(False, 2), (True, 3)])
def test_the_same_rows_are_compared_once_unless_they_are_redacted(model, capsys, redact, checks):
    plan = RunPlan(model=model, precision="int8", redact=redact)
    samples = [SAMPLE.frame[:100], SAMPLE.frame[:100].reverse(), SAMPLE.frame[:90]]
    first, again, _ = (open_model(plan, [MEAN], sample=Rows(0, frame)) for frame in samples)
    assert first.band == again.band and capsys.readouterr().err.count("Checking int8") == checks


def test_what_cannot_be_checked_or_run_is_refused(model):
    with refused("precision_needs_rows"):
        reduced(model, "fp16", sample=None)
    folder = reduced(model, "int8").folder
    with refused("int8_needs_cpu"):
        OnnxEncoder(folder, "cuda")
    with refused("already_reduced"):
        reduced(folder, "fp16")
