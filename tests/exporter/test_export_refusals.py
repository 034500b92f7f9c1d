"""A model that would give a wrong audit is refused, with the reason."""

import json
import shutil

import pytest

from auditor.commands.export import export
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan, Settings
from auditor.runner.encoder.opening import open_model
from support.tiny_models import tiny_checkpoint, tiny_tokenizer
from support.worlds import refused

HEAD = ["classifier.bias", "classifier.weight"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("refusals"), max_position_embeddings=32)


@pytest.fixture
def model(original, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(original, tmp_path / "model")


def configure(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def refusal(model, kind, layer="last", **options):
    """Expect the model to be refused with this kind of error, and return the error's values."""
    with refused(kind) as caught:
        open_model(RunPlan(model=model, **options), [HiddenStateSpec(layer, "mean")])
    return caught.value.values


@pytest.mark.parametrize(
    ("values", "kind", "reported"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "no_classification_head", {}),
        ({"architectures": ["BertForTokenClassification"]}, "no_classification_head", {}),
        ({"problem_type": "regression"}, "regression_head", {}),
        ({"id2label": {"0": "score"}}, "one_output", {}),
        ({"id2label": {"0": "same", "1": "same"}}, "id2label_repeats", {"repeated": ["same"]}),
        ({"id2label": {"1": "a", "2": "b"}}, "id2label_misnumbered", {}),
        ({"id2label": {"0": "a", "1": "b", "2": "c"}}, "weight_sizes_differ", {"weights": HEAD}),
        ({"model_type": "unheard-of"}, "checkpoint_does_not_load", {}),
        ({"is_encoder_decoder": True}, "unsupported_architecture", {}),
    ],
)
def test_configurations(values, kind, reported, model):
    configure(model, **values)
    assert refusal(model, kind) == reported


def test_a_base_model_that_calls_itself_a_classifier(model):
    configure(tiny_checkpoint(model, head=False), architectures=["BertForSequenceClassification"])
    assert refusal(model, "weights_missing") == {"weights": HEAD}


def test_remote_code_runs_only_if_allowed(model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    ran = tmp_path / "ran"
    (model / "own.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\n"
        "class Own(transformers.BertForSequenceClassification): pass\n"
    )
    configure(model, architectures=["Own"], auto_map={"AutoModelForSequenceClassification": "own.Own"})
    refusal(model, "untrusted_remote_code")
    assert not ran.exists()
    open_model(RunPlan(model=model, trust_remote_code=True), [])
    assert ran.exists()


@pytest.mark.parametrize(
    ("pattern", "content", "kind"),
    [
        ("config.json", None, "no_config"),
        ("config.json", b"{", "model_damaged"),
        ("tokenizer*", None, "no_tokenizer"),
        ("model.safetensors", None, "no_weights"),
        ("model.safetensors", b"version https://git-lfs", "checkpoint_does_not_load"),
    ],
)
def test_missing_and_damaged_files(pattern, content, kind, model):
    for path in model.glob(pattern):
        path.write_bytes(content) if content else path.unlink()
    refusal(model, kind)


def test_a_damaged_graph(model):
    (model / "model.safetensors").rename(model / "model.onnx")
    refusal(model, "model_damaged")


def test_another_models_tokenizer(model, tmp_path):
    shutil.copy(tiny_checkpoint(tmp_path / "other", "roberta") / "tokenizer.json", model)
    refusal(model, "tokenizer_too_large")


def test_an_added_token_that_the_model_lacks_matters_only_where_it_occurs(model):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(model)
    encoder = open_model(RunPlan(model=model, device="cpu"), [])
    assert encoder.encode(["good"], None, []).logits.shape == (1, 2)
    with refused("token_without_embedding"):
        encoder.encode(["good <new>"], None, [])


def test_paths_that_are_no_model(model):
    refusal(model / "missing", "model_not_found")
    refusal(model / "config.json", "not_a_model_file")
    with refused("no_model"):
        open_model(RunPlan(model=None), [HiddenStateSpec("last", "mean")])
    (model / "adapter_config.json").write_text("{}")
    refusal(model, "model_is_adapter")


@pytest.mark.parametrize(
    ("layer", "kind", "reported"),
    [
        ("3", "unknown_layer", {"blocks": 2}),
        ("-1", "unknown_layer", {"blocks": 2}),
        ("bert.poler", "unknown_layer", {"blocks": 2, "similar": ["bert.pooler"]}),
        ("attention.output", "ambiguous_layer", {}),
        ("encoder.layer", "layer_never_runs", {}),
        ("position_embeddings", "layer_gives_no_vectors", {}),
    ],
)
def test_layers_that_the_model_lacks(layer, kind, reported, model):
    assert refusal(model, kind, layer) == reported


def test_a_length_past_the_positions(model):
    assert refusal(model, "max_length_too_long", max_length=33) == {"positions": 32}
    configure(model, model_type="roberta", max_position_embeddings=514, pad_token_id=1)
    assert refusal(model, "max_length_too_long", max_length=513) == {"positions": 512}


def test_a_cache_that_cannot_be_written(model, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(model / "config.json"))
    refusal(model, "export_cache_unwritable")


def test_export_leaves_the_checkpoint_alone(model):
    with refused("output_overlaps_input"):
        export(Settings(model=model), model)
    with refused("precision_needs_calibration"):
        export(Settings(model=model, precision="int8"), model / "out")
