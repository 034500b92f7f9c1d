"""Real weights from the Hugging Face hub, and the exports that are too slow for the plain test run."""

import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.commands.export import export
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan, Settings
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import model_classes, open_model
from support.tiny_models import TEXTS, in_torch, tiny_checkpoint
from support.worlds import refused

pytestmark = pytest.mark.hub
MEAN = HiddenStateSpec("last", "mean")
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))
    yield
    shutil.rmtree(tmp_path)  # gigabytes


def with_a_head(name, folder):
    """A base model's real weights under a random head."""
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_pretrained(name, num_labels=3).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return folder


def assert_equals_torch(encoder, checkpoint, pairs=None):
    found = encoder.encode(TEXTS, pairs, [MEAN])
    logits, states = in_torch(checkpoint, TEXTS, pairs, encoder.info.max_length, head=bool(encoder.info.classes))
    np.testing.assert_allclose(found.logits, logits, atol=1e-3)
    np.testing.assert_allclose(found.vectors[MEAN], [row[-1].mean(0) for row in states], atol=1e-3)


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", "from auditor.runner.encoder.opening import *; import sys\n" + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_distilbert_by_name_and_then_without_a_network():
    assert model_classes(RunPlan(model=SST2)) == ["NEGATIVE", "POSITIVE"]
    encoder = open_model(RunPlan(model=SST2), [MEAN])
    assert_equals_torch(encoder, SST2)
    script = (
        "print(open_model(RunPlan(model=sys.argv[1]), [HiddenStateSpec('last', 'mean')]).folder, "
        "'torch' in sys.modules, end='')"
    )
    with socket.socket() as deaf:  # bound but not listening, so that it refuses every connection
        deaf.bind(("127.0.0.1", 0))
        for offline in ({"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}):
            done = python(script, SST2, **offline)
            assert (done.stdout, done.stderr) == (f"{encoder.folder} False", "")


def test_a_roberta_classifier_of_pairs():
    name = "cross-encoder/nli-MiniLM2-L6-H768"
    assert_equals_torch(open_model(RunPlan(model=name), [MEAN]), name, pairs=TEXTS[::-1])


@pytest.mark.parametrize(
    ("name", "weights", "length"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", None, 256),
        ("sentence-transformers/all-mpnet-base-v2", None, 384),
        ("Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2", 512),
    ],
)
def test_sentence_encoders(name, weights, length):
    encoder = open_model(RunPlan(encoder=name), [MEAN], sentence_encoder=True)
    assert encoder.info.max_length == length
    assert_equals_torch(encoder, weights or name)


@pytest.mark.parametrize(
    "name", ["albert/albert-base-v2", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]
)
def test_base_models_need_a_head(name, tmp_path):
    with refused("no_classification_head"):
        open_model(RunPlan(model=name), [MEAN])
    checkpoint = with_a_head(name, tmp_path / "model")
    assert_equals_torch(open_model(RunPlan(model=checkpoint), [MEAN]), checkpoint)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_flattened_roberta_base_at_512_tokens_within_4_gb(tmp_path):
    checkpoint, flat = with_a_head("FacebookAI/roberta-base", tmp_path / "model"), HiddenStateSpec("last", "flatten")
    script = (
        "flat = [HiddenStateSpec('last', 'flatten')]\n"
        "encoder = open_model(RunPlan(model=sys.argv[1], device='cpu'), flat)\n"
        "assert encoder.encode([f'{row} ' + 'a long text ' * 200 for row in range(8)], None, flat).truncated.all()\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(python(script, checkpoint, OMP_NUM_THREADS="2").stdout) * 1024 < 4e9

    texts = [*TEXTS, "Nobody has answered my message about the refund. " * 70]
    sketch = open_model(RunPlan(model=checkpoint), [flat]).encode(texts, None, [flat]).vectors[flat]
    states = [row[-1] for row in in_torch(checkpoint, texts)[1]]
    whole = np.array([np.pad(row, [(0, 512 - len(row)), (0, 0)]).ravel() for row in states])
    whole, sketch = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (whole, sketch))
    np.testing.assert_allclose(sketch @ sketch.T, whole @ whole.T, atol=0.06)


def test_a_graph_over_2_gb(tmp_path):
    sizes = {"vocab_size": 9_000_000, "type_vocab_size": 9_000_000}  # two tables of 1.15 GB, and little arithmetic
    checkpoint = tiny_checkpoint(tmp_path / "model", **sizes)
    export(Settings(model=checkpoint), tmp_path / "export")
    assert (tmp_path / "export/model.onnx_data").stat().st_size > 2**31
    assert_equals_torch(OnnxEncoder(tmp_path / "export"), checkpoint)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_torch_without_the_torchscript_exporter(family, tmp_path, monkeypatch):
    real = torch.onnx.export

    def dynamo_only(*arguments, dynamo, **options):
        if not dynamo:
            raise NotImplementedError
        real(*arguments, dynamo=True, **options)

    monkeypatch.setattr(torch.onnx, "export", dynamo_only)
    checkpoint = tiny_checkpoint(tmp_path / "model", family)
    assert_equals_torch(open_model(RunPlan(model=checkpoint), [MEAN]), checkpoint)
