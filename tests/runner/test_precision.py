"""int8 and fp16: close to fp32, independent of the batch, and refused when they are not close."""

import random

import numpy as np
import onnx
import polars as pl
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import RunPlan
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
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
    found = encoder.encode(TEXTS, None, [MEAN])
    assert 0 < np.abs(found.logits - exact.logits).max() < close
    alone = OnnxEncoder(encoder.folder, "cpu", batch_tokens=8).encode(TEXTS[::-1], None, [MEAN])
    np.testing.assert_allclose(alone.logits[::-1], found.logits, atol=1e-5)
    np.testing.assert_allclose(alone.vectors[MEAN][::-1], found.vectors[MEAN], atol=1e-5)


def test_a_model_that_int8_breaks_is_refused(model, tmp_path):
    """One huge number that nothing reads changes nothing in fp32, and leaves int8 no range for the rest."""
    broken = AutoModelForSequenceClassification.from_pretrained(model)
    with torch.no_grad():
        broken.bert.embeddings.LayerNorm.bias[0] += 1e4
        attention = broken.bert.encoder.layer[0].attention
        attention.output.dense.bias[0] -= 1e4
        for linear in (attention.self.query, attention.self.key, attention.self.value):
            linear.weight[:, 0] = 0
    broken.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(model).save_pretrained(tmp_path)
    with refused("precision_changes_predictions") as caught:
        reduced(tmp_path, "int8")
    assert caught.value.values["rows"] == 300
    with refused("precision_moves_vectors") as caught:
        open_model(RunPlan(encoder=str(tmp_path), precision="int8"), [MEAN], sentence_encoder=True, sample=SAMPLE)
    assert caught.value.values["layer"] == "last"


def test_what_cannot_be_checked_or_run_is_refused(model):
    with refused("precision_needs_rows"):
        reduced(model, "fp16", sample=None)
    folder = reduced(model, "int8").folder
    with refused("int8_needs_cpu"):
        OnnxEncoder(folder, "cuda")
    with refused("already_reduced"):
        reduced(folder, "fp16")
