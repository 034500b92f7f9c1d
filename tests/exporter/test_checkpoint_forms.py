"""Checkpoints as people really save them."""

import json

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from auditor.core.settings import RunPlan
from auditor.exporter.source import read_config
from auditor.runner.encoder.opening import open_model
from support.tiny_models import TEXTS, in_torch, tiny_checkpoint
from support.worlds import refused


def logits(model, texts=TEXTS, **options):
    return open_model(RunPlan(model=model, **options), []).encode(texts, None, []).logits


def test_one_logit_is_the_second_of_two_named_classes(tmp_path):
    model = tiny_checkpoint(tmp_path, classes=["LABEL_0"], problem_type="regression")
    with refused("one_output"):
        logits(model)
    found = logits(model, classes="ham,spam")
    assert not found[:, 0].any() and found[:, 1:] == pytest.approx(in_torch(model, TEXTS)[0], abs=1e-4)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module._orig_mod.", "wrapped."])
def test_weights_from_inside_a_wrapper_are_read_or_their_prefix_named(tmp_path, prefix):
    model = tiny_checkpoint(tmp_path)
    expected, weights = logits(model), load_file(model / "model.safetensors")
    save_file({prefix + name: each for name, each in weights.items()}, model / "model.safetensors", {"format": "pt"})
    if prefix == "wrapped.":
        with refused("weights_have_prefix") as caught:
            logits(model)
        assert caught.value.values["prefix"] == prefix
    else:
        assert np.array_equal(logits(model), expected)


@pytest.mark.parametrize("id2label", [None, {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}])
def test_class_names_are_taken_from_label2id(tmp_path, id2label):
    model = tiny_checkpoint(tmp_path, classes="xyz")
    config = json.loads((model / "config.json").read_text()) | {
        "label2id": {"b": 1, "c": 2, "a": 0},
        "id2label": id2label,
    }
    (model / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    encoder = open_model(RunPlan(model=model), [])
    assert encoder.info.classes == ["a", "b", "c"] and encoder.encode(["card"], None, []).logits.shape == (1, 3)


def test_behind_a_proxy_that_refuses_the_downloaded_copy_serves(tmp_path, monkeypatch):
    def download(name, allow_patterns, local_files_only=False):
        if not local_files_only or name != "team/downloaded":
            raise OSError("403 from the proxy")
        return tiny_checkpoint(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert read_config("team/downloaded").classes() == ["negative", "positive"]
    with refused("model_not_on_hub") as caught:
        read_config("team/other")
    assert caught.value.values["reason"] == "403 from the proxy"
