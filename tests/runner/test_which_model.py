"""The model that is audited is the one that was meant, read to its own length and pooled as its attention demands."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan
from auditor.runner.encoder.opening import open_model
from support.tickets import TOPICS, tickets
from support.tiny_models import in_torch, tiny_checkpoint
from support.worlds import command, offered

CLASSES = list(TOPICS)
ROWS = tickets(150, 1)


def exported_vector(model, out):
    import onnx

    done = command("export", model, "--out", out)
    assert done.status == 0, done.err
    return onnx.load(f"{out}/model.onnx", load_external_data=False).graph.output[-1].name


@pytest.mark.parametrize(
    ("family", "config", "pooling"),
    [
        ("starcoder2", {"num_key_value_heads": 1, "max_position_embeddings": 64, "sliding_window": None}, "last"),
        ("bert", {"is_decoder": True}, "last"),
        ("bert", {"initializer_range": 0.02}, "mean"),
    ],
)
def test_the_pooling_follows_the_models_attention_and_not_its_name(here, family, config, pooling):
    model = tiny_checkpoint(here / "model", family, **config)
    assert (
        exported_vector(model, "first") == exported_vector("first", "second") == HiddenStateSpec("last", pooling).output
    )


def test_a_sentence_encoder_that_embeds_its_last_token_is_read_there(here):
    encoder, probe, texts = (
        tiny_checkpoint(here / "e", "qwen3", head=False),
        HiddenStateSpec("last", "mean"),
        ["the card is late"],
    )
    (encoder / "1_Pooling").mkdir()
    (encoder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_lasttoken": True}))
    found = open_model(RunPlan(encoder=encoder), [probe], sentence_encoder=True).encode(texts, None, [probe])
    assert found.vectors[probe][0] == pytest.approx(in_torch(encoder, texts, head=False)[1][0][-1][-1], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("asked", [None, 1024])
def test_deberta_v3_reads_past_the_positions_in_its_configuration(here, asked):
    model, texts = tiny_checkpoint(here / "model", "deberta-v2"), ["the card " * 300 + "is awful " * 100, "good"]
    found = open_model(RunPlan(model=model, max_length=asked), []).encode(texts, None, [])
    whole, cut = (in_torch(model, texts, max_length=length)[0] for length in (1024, 512))
    assert found.logits == pytest.approx(whole, abs=1e-3) and np.abs(whole - cut).max() > 1e-2


def test_deberta_with_absolute_positions_keeps_its_limit(here):
    model = tiny_checkpoint(here / "model", "deberta-v2", position_biased_input=True)
    assert command("export", model, "--max-length", 1024, "--out", "long").status == 2


def audited(arguments):
    done = command(*arguments)
    assert done.status in (0, 1, 4), done.err
    return pl.read_parquet("audit/rows.parquet")["predicted"].to_list()


def run_on(model):
    ROWS.write_parquet("rows.parquet")
    return command("run", "rows.parquet", "--model", model, "--no-pdf", "--out", "audit")


def deployed(checkpoint, graphs):
    """Write model.onnx and its dynamically quantised copy into `graphs`."""
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, attn_implementation="eager").eval()
    names, example = ["input_ids", "attention_mask"], torch.tensor([[1, 1, 1], [1, 1, 0]])
    options = {"input_names": names, "output_names": ["logits"], "dynamic_axes": {name: [0, 1] for name in names}}
    graphs.mkdir(exist_ok=True)
    torch.onnx.export(model, (example + 5, example), graphs / "model.onnx", dynamo=False, **options)
    quantize_dynamic(graphs / "model.onnx", graphs / "model_quantized.onnx", op_types_to_quantize=["MatMul"])
    return [graphs / "model.onnx", graphs / "model_quantized.onnx"]


def in_onnx_runtime(graph, folder):
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    session = InferenceSession(graph, providers=["CPUExecutionProvider"])
    rows = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(ROWS["text"].to_list())
    feeds = [{"input_ids": np.array([row.ids]), "attention_mask": np.array([row.attention_mask])} for row in rows]
    return [CLASSES[session.run(None, feed)[0].argmax()] for feed in feeds]


@pytest.mark.slow
@pytest.mark.parametrize("subfolder", ["", "onnx"])
def test_of_several_graphs_the_named_one_is_audited(here, subfolder):
    model = tiny_checkpoint(Path("model"), classes=CLASSES)
    graphs = deployed(model, model / subfolder)
    if not subfolder:
        checkpoint, *others = offered(run_on(model))
        assert audited(checkpoint) == [CLASSES[each] for each in in_torch(model, ROWS["text"])[0].argmax(axis=1)]
        assert len(others) == 2
    (model / "model.safetensors").unlink()
    hashes = set()
    for arguments, graph in zip(offered(run_on(model)), graphs, strict=True):
        assert audited(arguments) == in_onnx_runtime(graph, model)
        hashes.add(json.loads(Path("audit/result.json").read_text())["record"]["model"]["sha256"])
    assert len(hashes) == 2 and command("verify", "audit").status == 0


@pytest.mark.slow
def test_a_trainers_folder_offers_each_checkpoint(here):
    first = tiny_checkpoint(Path("runs/checkpoint-500"), classes=CLASSES)
    last = tiny_checkpoint(Path("runs/checkpoint-1000"), "electra", classes=CLASSES)
    for arguments, model in zip(offered(run_on("runs")), (first, last), strict=True):
        assert audited(arguments) == [CLASSES[each] for each in in_torch(model, ROWS["text"])[0].argmax(axis=1)]
    assert command(*offered(command("export", "runs", "--out", "exported"))[0]).status == 0
    Path("confide-audit.toml").write_text('model = "runs"')
    assert audited(offered(command("run", "rows.parquet", "--no-pdf", "--out", "audit"))[0])
    shutil.copytree(last, "runs", dirs_exist_ok=True)
    assert run_on("runs").status != 2
