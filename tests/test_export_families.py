"""Each family's export gives what transformers gives, text by text."""

import numpy as np
import onnx
import pytest
from tiny_models import FAMILIES, TEXTS, in_torch, tiny_checkpoint

from auditor.inputs.model import open_model
from auditor.records.model import Probe
from auditor.settings import Settings


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_vectors_equal_torch(family, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))
    checkpoint = tiny_checkpoint(tmp_path / "model", family, classes=("a", "b", "c"))
    probes = [Probe("last", "mean"), Probe("1", "first"), Probe("0", "mean")]
    encoder = open_model(Settings(model=checkpoint, device="cpu"), probes)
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
