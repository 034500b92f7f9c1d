"""Layers, poolings, sources and the cache."""

import json
import shutil
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.commands.export import export
from auditor.core.files import folder_hashes
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan, Settings
from auditor.exporter import exporter
from auditor.exporter.cache import cached
from auditor.exporter.exporter import pool
from auditor.runner.encoder.opening import model_blocks, model_classes, open_model
from support.tiny_models import TEXTS, in_torch, tiny_checkpoint
from support.worlds import refused

MEAN = HiddenStateSpec("last", "mean")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("bert"), max_position_embeddings=48)


def encode(model, probes, texts=TEXTS, sentence_encoder=False, **options):
    settings = RunPlan(model=model, encoder=str(model), device="cpu", **options)
    return open_model(settings, probes, sentence_encoder=sentence_encoder).encode(texts, None, probes)


def operators(folder):
    return Counter(node.op_type for node in onnx.load(folder / "model.onnx").graph.node)


def test_classes_and_blocks_come_from_the_configuration_alone(bert, tmp_path):
    shutil.copy(bert / "config.json", tmp_path)
    assert (model_classes(RunPlan(model=tmp_path)), model_blocks(RunPlan(model=tmp_path))) == (
        ["negative", "positive"],
        2,
    )


def test_sub_modules_equal_torch_hooks(bert):
    names = {
        "layer.0.attention.output": "bert.encoder.layer.0.attention.output",
        "layer.1.intermediate": "bert.encoder.layer.1.intermediate",
        "layer.0.attention.self.query": "bert.encoder.layer.0.attention.self.query",
        "layer.1.attention.self": "bert.encoder.layer.1.attention.self",
        "bert.encoder.layer.1": "bert.encoder.layer.1",
        "pooler": "bert.pooler",
        "classifier": "classifier",
    }
    found = encode(bert, [HiddenStateSpec(name, "mean") for name in names], TEXTS[:1])
    model, seen = AutoModelForSequenceClassification.from_pretrained(bert).requires_grad_(False), {}
    for name, full in names.items():
        model.get_submodule(full).register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    model(**AutoTokenizer.from_pretrained(bert)(TEXTS[:1], return_tensors="pt"))
    for name, output in seen.items():
        states = output[0] if isinstance(output, tuple) else output
        expected = states.mean(1) if states.ndim == 3 else states
        np.testing.assert_allclose(found.vectors[HiddenStateSpec(name, "mean")], expected, atol=1e-4, err_msg=name)


def test_short_flattened_vectors_keep_every_inner_product(bert):
    flat = HiddenStateSpec("1", "flatten")
    vectors = encode(bert, [flat]).vectors[flat]
    _, states = in_torch(bert, TEXTS, max_length=48)
    whole = np.array([np.pad(row[1], [(0, 48 - len(row[1])), (0, 0)]).ravel() for row in states])
    np.testing.assert_allclose(vectors @ vectors.T, whole @ whole.T, atol=0.01)


def test_long_flattened_vectors_keep_cosines_despite_a_huge_dimension():
    draw = np.random.default_rng(0)
    states = draw.standard_normal((12, 300, 256)) + draw.standard_normal(256)
    states[:, :, 7] = 60 * draw.standard_normal((12, 300))
    mask = np.arange(300) < draw.integers(100, 300, (12, 1))
    whole, sketch = (states * mask[:, :, None]).reshape(12, -1), pool(states, mask, "flatten", 512)
    assert sketch.shape == (12, 4096)
    whole, sketch = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (whole, sketch))
    assert np.abs(whole @ whole.T - sketch @ sketch.T).max() < 4 / np.sqrt(4096)


def test_tokens_that_nothing_reads_are_skipped(bert):
    first = HiddenStateSpec("last", "first")
    encoder = open_model(RunPlan(model=bert), [first])
    nodes = onnx.load(encoder.folder / "model.onnx").graph.node
    assert sum(node.op_type == "MatMul" and node.output[0].startswith("first token") for node in nodes) == 3
    logits, states = in_torch(bert, TEXTS, max_length=48)
    found = encoder.encode(TEXTS, None, [first])
    np.testing.assert_allclose(found.logits, logits, atol=1e-4)
    np.testing.assert_allclose(found.vectors[first], [row[2][0] for row in states], atol=1e-4)
    with refused("layer_not_in_graph") as caught:
        encode(encoder.folder, [MEAN])
    assert caught.value.values["layer"] == "2"


def test_an_export_serves_as_the_model_for_any_block(bert, tmp_path):
    info, _ = export(
        Settings(model=bert, layer="bert.encoder.layer.1", pooling="first", max_length=20), tmp_path / "out"
    )
    assert (info.max_length, operators(tmp_path / "out")["MultiHeadAttention"]) == (20, 2)
    probes = [MEAN, HiddenStateSpec("1", "mean"), HiddenStateSpec("0", "first")]
    found = encode(tmp_path / "out", probes)
    logits, states = in_torch(bert, TEXTS, max_length=20)
    np.testing.assert_allclose(found.logits, logits, atol=1e-4)
    np.testing.assert_allclose(found.vectors[MEAN], [row[2].mean(0) for row in states], atol=1e-4)
    np.testing.assert_allclose(found.vectors[probes[1]], [row[1].mean(0) for row in states], atol=1e-4)
    with refused("layer_not_in_graph") as caught:
        encode(tmp_path / "out", [HiddenStateSpec("pooler", "mean")])
    assert caught.value.values["layer"] == "pooler"


class ByName(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, mask, ids):
        return self.model(input_ids=ids.long(), attention_mask=mask.long()).logits


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("quantised", [False, True])
def test_a_graph_from_elsewhere(quantised, bert, tmp_path):
    """Inputs in int32 and in another order, and an opset so old that each normalisation is nine nodes."""
    folder = shutil.copytree(bert, tmp_path / "theirs", ignore=shutil.ignore_patterns("*.safetensors"))
    model = AutoModelForSequenceClassification.from_pretrained(bert, attn_implementation="eager")
    names, example = ["attention_mask", "input_ids"], torch.tensor([[1, 1, 1], [1, 1, 0]], dtype=torch.int32)
    options = {"input_names": names, "output_names": ["logits"], "opset_version": 14, "dynamo": False}
    graph = folder / "deployed.onnx"
    torch.onnx.export(
        ByName(model).eval(), (example, example + 5), graph, dynamic_axes={n: [0, 1] for n in names}, **options
    )
    if quantised:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(graph, graph, reduce_range=True, op_types_to_quantize=["MatMul"])
    probes = [MEAN, HiddenStateSpec("1", "mean")]
    encoder = open_model(RunPlan(model=folder), probes)
    found = encoder.encode(TEXTS, None, probes)
    logits, states = in_torch(bert, TEXTS, max_length=48)
    close = 0.3 if quantised else 1e-4
    np.testing.assert_allclose(found.logits, logits, atol=close)
    for probe, block in zip(probes, (2, 1), strict=True):
        np.testing.assert_allclose(found.vectors[probe], [row[block].mean(0) for row in states], atol=close)
    assert encoder.info.precision == ("int8" if quantised else "fp32")
    np.testing.assert_allclose(encoder.encode(["good"], None, []).logits[0], found.logits[2], atol=1e-6)
    export(Settings(model=folder, layer="0"), tmp_path / "ours")
    np.testing.assert_allclose(encode(tmp_path / "ours", [MEAN]).vectors[MEAN], found.vectors[MEAN], atol=close)


@pytest.mark.parametrize("first_token", [False, True])
def test_a_sentence_encoder_gives_its_own_embedding(first_token, tmp_path):
    folder = tiny_checkpoint(tmp_path / "encoder", head=False)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": first_token}))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 24}))
    found = encode(folder, [MEAN], sentence_encoder=True)
    _, states = in_torch(folder, TEXTS, max_length=24, head=False)
    expected = [row[2][0] if first_token else row[2].mean(0) for row in states]
    np.testing.assert_allclose(found.vectors[MEAN], expected, atol=1e-4)
    assert found.logits.shape == (len(TEXTS), 0)


def test_a_half_precision_checkpoint_runs_in_fp32(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "half")
    AutoModelForSequenceClassification.from_pretrained(bert).to(torch.bfloat16).save_pretrained(folder)
    np.testing.assert_allclose(encode(folder, []).logits, in_torch(folder, TEXTS, max_length=48)[0], atol=1e-4)


def test_a_wrong_rewrite_is_dropped_and_a_wrong_graph_refused(bert, tmp_path, monkeypatch):
    fuse = exporter.fuse_attention
    monkeypatch.setattr(exporter, "fuse_attention", lambda model, heads: fuse(model, heads * 2))
    export(Settings(model=bert), tmp_path / "unfused")
    assert operators(tmp_path / "unfused")["Softmax"] == 2

    add, real = exporter.add_pooling, torch.onnx.export

    def torchscript_only(*args, dynamo, **options):
        if dynamo:
            raise RuntimeError("no second exporter")
        real(*args, dynamo=dynamo, **options)

    monkeypatch.setattr(torch.onnx, "export", torchscript_only)
    monkeypatch.setattr(exporter, "add_pooling", lambda build, _, *rest: add(build, "layer/1", *rest))
    with refused("export_not_faithful") as caught:
        export(Settings(model=bert), tmp_path / "wrong")
    first, second = caught.value.values["failures"]
    assert "differ" in first and "no second exporter" in second
    assert not (tmp_path / "wrong/model.onnx").exists()


def test_the_cache_goes_by_content(bert, tmp_path):
    copy = shutil.copytree(bert, tmp_path / "copy")
    first = open_model(RunPlan(model=bert), [MEAN])
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from auditor.runner.encoder.opening import *;"
        "print(open_model(RunPlan(model=sys.argv[1]), [HiddenStateSpec('last', 'mean')]).info.name)"
    )
    done = subprocess.run([sys.executable, "-c", script, copy], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (str(copy), "")

    hashes = folder_hashes(first.folder)
    (first.folder / "tokenizer.json").write_text("damaged")
    assert folder_hashes(open_model(RunPlan(model=bert), [MEAN]).folder) == hashes

    tiny_checkpoint(copy, max_position_embeddings=48, initializer_range=0.3)
    np.testing.assert_allclose(encode(copy, [MEAN]).logits, in_torch(copy, TEXTS, max_length=48)[0], atol=1e-4)


def test_exports_at_once_make_one_and_a_killed_one_is_made_again():
    made, start = [], threading.Barrier(4)

    def write(folder):
        made.append(list(folder.iterdir()))
        (folder / "graph").write_text("whole")

    def ask(_):
        start.wait()
        return cached("key", write)

    with ThreadPoolExecutor(4) as threads:
        (folder,) = set(threads.map(ask, range(4)))
    assert made == [[]]
    folder.with_suffix(".json").unlink()  # what a kill leaves: files, but no record of them
    assert (cached("key", write) / "graph").read_text() == "whole"
    assert made == [[], []]
