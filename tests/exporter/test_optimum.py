"""We read what optimum-cli writes, and optimum reads what we write. Needs the `optimum` extra."""

import subprocess
import sys

import numpy as np
import pytest

from auditor.commands.export import export
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan, Settings
from auditor.runner.encoder.opening import open_model
from support.tiny_models import FAMILIES, TEXTS, in_torch, tiny_checkpoint
from support.worlds import refused

pytestmark = pytest.mark.optimum
MEAN = HiddenStateSpec("last", "mean")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))


def optimum_export(checkpoint, out, task="text-classification", **options):
    from optimum.exporters.onnx import main_export

    main_export(str(checkpoint), out, task=task, library_name="transformers", **options)
    return out


def assert_equals_torch(folder, checkpoint, blocks, close=1e-4):
    probes = {block: HiddenStateSpec(str(block), "mean") for block in blocks}
    encoder = open_model(RunPlan(model=folder, device="cpu"), list(probes.values()))
    found = encoder.encode(TEXTS, TEXTS[::-1], list(probes.values()))
    logits, states = in_torch(checkpoint, TEXTS, TEXTS[::-1], encoder.info.max_length)
    np.testing.assert_allclose(found.logits, logits, atol=close)
    for block, probe in probes.items():
        np.testing.assert_allclose(found.vectors[probe], [row[block].mean(0) for row in states], atol=close)
    return encoder


@pytest.mark.parametrize("family", FAMILIES)
def test_we_add_vectors_to_their_graph(family, tmp_path):
    checkpoint = tiny_checkpoint(tmp_path / "model", family)
    theirs = optimum_export(checkpoint, tmp_path / "theirs")
    assert_equals_torch(theirs, checkpoint, [2] if family == "modernbert" else [1, 2])
    if family == "modernbert":  # its blocks do not end in a normalisation
        with refused("layer_not_in_graph") as caught:
            assert_equals_torch(theirs, checkpoint, [1])
        assert caught.value.values["layer"] == "1"


def test_the_command_line_with_its_own_fusions(tmp_path):
    checkpoint, out = tiny_checkpoint(tmp_path / "model"), tmp_path / "theirs"
    command = ["export", "onnx", "--model", checkpoint, "--task", "text-classification", "--optimize", "O2", out]
    subprocess.run([sys.executable, "-m", "optimum.commands.optimum_cli", *command], check=True)
    assert_equals_torch(out, checkpoint, [0, 1, 2])


def test_their_half_precision_graph(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path / "model")
    theirs = optimum_export(checkpoint, tmp_path / "theirs", dtype="fp16", do_validation=False)
    assert assert_equals_torch(theirs, checkpoint, [2], close=0.05).info.precision == "fp16"


def test_their_graph_without_a_head_is_an_encoder_and_no_classifier(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path / "model")
    theirs = optimum_export(checkpoint, tmp_path / "theirs", task="feature-extraction")
    found = open_model(RunPlan(encoder=str(theirs)), [MEAN], sentence_encoder=True).encode(TEXTS, None, [MEAN])
    np.testing.assert_allclose(
        found.vectors[MEAN], [row[2].mean(0) for row in in_torch(checkpoint, TEXTS)[1]], atol=1e-4
    )
    with refused("graph_has_no_logits"):
        open_model(RunPlan(model=theirs), [MEAN])


@pytest.mark.parametrize("family", FAMILIES)
def test_they_load_our_export(family, tmp_path):
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    checkpoint, ours = tiny_checkpoint(tmp_path / "model", family), tmp_path / "ours"
    export(Settings(model=checkpoint), ours)
    inputs = AutoTokenizer.from_pretrained(ours)(
        TEXTS, padding=True, truncation=True, max_length=512, return_tensors="pt"
    )
    logits = ORTModelForSequenceClassification.from_pretrained(ours)(**inputs).logits
    np.testing.assert_allclose(logits, in_torch(checkpoint, TEXTS)[0], atol=1e-4)
