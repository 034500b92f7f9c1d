"""Each family's export gives what transformers gives, text by text."""

import numpy as np
import onnx
import pytest

from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan
from auditor.exporter.exporter import example_feeds
from auditor.exporter.graph import evaluate_tensors, run_graph
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from support.tiny_models import FAMILIES, TEXTS, in_torch, tiny_checkpoint

SHORTER = {"modernbert": {"max_position_embeddings": 512}}


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_vectors_equal_torch_and_half_precision_is_close(family, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))
    checkpoint = tiny_checkpoint(tmp_path / "model", family, classes=("a", "b", "c"), **SHORTER.get(family, {}))
    probes = [HiddenStateSpec("last", "mean"), HiddenStateSpec("1", "first"), HiddenStateSpec("0", "mean")]
    unlimited = {"max_length": 512} if family == "deberta-v2" else {}  # its positions are relative
    encoder = open_model(RunPlan(model=checkpoint, device="cpu", **unlimited), probes)
    assert (encoder.info.classes, encoder.info.blocks, encoder.info.max_length) == (["a", "b", "c"], 2, 512)
    fused = [node.op_type for node in onnx.load(encoder.folder / "model.onnx").graph.node].count("MultiHeadAttention")
    assert fused == (0 if family == "deberta-v2" else 2)  # its attention has terms that the fused operator lacks

    for pairs in (None, TEXTS[::-1]):
        found = encoder.encode(TEXTS, pairs, probes)
        logits, states = in_torch(checkpoint, TEXTS, pairs)
        np.testing.assert_allclose(found.logits, logits, atol=1e-4)
        np.testing.assert_allclose(found.vectors[probes[0]], [row[2].mean(0) for row in states], atol=1e-4)
        np.testing.assert_allclose(found.vectors[probes[1]], [row[1][0] for row in states], atol=1e-4)
        np.testing.assert_allclose(found.vectors[probes[2]], [row[0].mean(0) for row in states], atol=1e-4)
    assert np.ptp(logits, axis=0).max() > 0.05  # the texts matter, so that a wrong graph would show

    half = tmp_path / "half"
    write_reduced(encoder.folder, encoder.info, "fp16", half)
    exact, rounded = (each.encode(TEXTS, None, probes) for each in (encoder, OnnxEncoder(half, "cpu")))
    assert 0 < np.abs(rounded.logits - exact.logits).max() < 0.01
    np.testing.assert_allclose(rounded.vectors[probes[0]], exact.vectors[probes[0]], atol=0.01)
    assert_reaches_flash(
        half, biased={"mpnet": [True, True], "modernbert": [False, True], "deberta-v2": []}.get(family)
    )
    padded = example_feeds(half / "tokenizer.json", 64, encoder.info.pad_id)[1:2]
    (exact,), (rounded,) = (run_graph(folder / "model.onnx", padded) for folder in (encoder.folder, half))
    np.testing.assert_allclose(rounded["logits"], exact["logits"], atol=0.01)


def assert_reaches_flash(folder, biased):
    """ONNX Runtime's flash kernel takes fp16, and neither a mask nor a bias."""
    model = onnx.load(OnnxEncoder(folder, "cpu")._graph, format="protobuf", load_external_data=False)
    attention = [node for node in model.graph.node if node.op_type == "MultiHeadAttention"]
    assert [any(node.input[3:]) for node in attention] == ([False, False] if biased is None else biased)
    skips = [node for node in model.graph.node if node.op_type == "SkipLayerNormalization"]
    assert len(skips) >= 4
    names = [node.output[0] for node in attention + skips]
    feed = example_feeds(folder / "tokenizer.json", 64, 0)[2:3]
    (values,) = evaluate_tensors(model, [*names, "logits"], feed, folder / "looked at.onnx")
    assert {values[name].dtype.name for name in names} == {"float16"} and values["logits"].dtype == np.float32
    if biased is None:
        casts = [node for node in model.graph.node if node.op_type == "Cast"]
        assert not any(node.attribute[0].i == onnx.TensorProto.FLOAT16 for node in casts)
