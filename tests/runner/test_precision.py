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
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.encoder.precision import checked_fp16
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


def test_fp16_is_refused_if_it_moves_predictions_or_vectors(model, broken):
    """The broken model's int8 graph stands in for an fp16 graph that is too far from fp32."""
    exact = reduced(broken, "fp32")
    write_reduced(exact.folder, exact.info, "int8", broken.with_name("far"))
    far, decisions = OnnxEncoder(broken.with_name("far"), "cpu"), Decisions(False, (), exact.info.classes)
    with refused("precision_changes_predictions") as caught:
        checked_fp16(exact, far, [MEAN], SAMPLE, decisions)
    assert caught.value.values["rows"] == len(set(TEXTS))
    exact.info = exact.info.model_copy(update={"classes": []})
    with refused("precision_moves_vectors"):
        checked_fp16(exact, far, [MEAN], SAMPLE, decisions)


def test_what_cannot_be_checked_or_run_is_refused(model):
    with refused("precision_needs_rows"):
        reduced(model, "fp16", sample=None)
    folder = reduced(model, "int8").folder
    with refused("int8_needs_cpu"):
        OnnxEncoder(folder, "cuda")
    with refused("already_reduced"):
        reduced(folder, "fp16")
