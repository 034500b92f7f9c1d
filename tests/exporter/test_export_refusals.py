"""A model that would give a wrong audit is refused, with the reason."""

import json
import shutil

import pytest

from auditor.commands.export import export
from auditor.core.errors import InputError
from auditor.core.records.model import Probe
from auditor.core.settings import Settings
from auditor.runner.encoder.opening import open_model
from support.tiny_models import tiny_checkpoint, tiny_tokenizer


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


def refused(model, message, layer="last", **options):
    with pytest.raises(InputError, match=message):
        open_model(Settings(model=model, **options), [Probe(layer, "mean")])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "would be random"),
        ({"architectures": ["BertForTokenClassification"]}, "no sequence classification head"),
        ({"problem_type": "regression"}, "regression"),
        ({"id2label": {"0": "score"}}, "regression"),
        ({"id2label": {"0": "same", "1": "same"}}, 'repeats "same"'),
        ({"id2label": {"1": "a", "2": "b"}}, "from 0"),
        ({"id2label": {"0": "a", "1": "b", "2": "c"}}, 'sizes of "classifier.bias"'),
        ({"model_type": "unheard-of"}, "does not load in transformers"),
        ({"is_encoder_decoder": True}, "--logits-column"),
    ],
)
def test_configurations(values, message, model):
    configure(model, **values)
    refused(model, message)


def test_a_base_model_that_calls_itself_a_classifier(model):
    configure(tiny_checkpoint(model, head=False), architectures=["BertForSequenceClassification"])
    refused(model, 'no weights for "classifier.bias".*random')


def test_remote_code_runs_only_if_allowed(model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    ran = tmp_path / "ran"
    (model / "own.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\n"
        "class Own(transformers.BertForSequenceClassification): pass\n"
    )
    configure(model, architectures=["Own"], auto_map={"AutoModelForSequenceClassification": "own.Own"})
    refused(model, "--trust-remote-code")
    assert not ran.exists()
    open_model(Settings(model=model, trust_remote_code=True), [])
    assert ran.exists()


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"{", "cannot be read as JSON"),
        ("tokenizer*", None, "holds no tokenizer"),
        ("model.safetensors", None, "holds no weights"),
        ("model.safetensors", b"version https://git-lfs", "does not load"),
    ],
)
def test_missing_and_damaged_files(pattern, content, message, model):
    for path in model.glob(pattern):
        path.write_bytes(content) if content else path.unlink()
    refused(model, message)


def test_a_damaged_graph(model):
    (model / "model.safetensors").rename(model / "model.onnx")
    refused(model, "damaged")


def test_another_models_tokenizer(model, tmp_path):
    shutil.copy(tiny_checkpoint(tmp_path / "other", "roberta") / "tokenizer.json", model)
    refused(model, "the tokenizer has .* tokens and the model only")


def test_an_added_token_that_the_model_lacks_matters_only_where_it_occurs(model):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(model)
    encoder = open_model(Settings(model=model, device="cpu"), [])
    assert encoder.encode(["good"], None, []).logits.shape == (1, 2)
    with pytest.raises(InputError, match="added to the tokenizer and has no embedding"):
        encoder.encode(["good <new>"], None, [])


def test_paths_that_are_no_model(model):
    refused(model / "missing", "no such model folder")
    refused(model / "config.json", "is a file")
    refused(None, "--model")
    (model / "adapter_config.json").write_text("{}")
    refused(model, "Merge it")


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("3", r"from 0 \(the embeddings\) to 2, last, softmax"),
        ("-1", r"from 0 \(the embeddings\) to 2"),
        ("bert.poler", 'from 0 to 2.*Did you mean "bert.pooler"'),
        ("attention.output", "could mean"),
        ("encoder.layer", "only holds other sub-modules"),
        ("position_embeddings", "no vector for each token"),
    ],
)
def test_layers_that_the_model_lacks(layer, message, model):
    refused(model, message, layer)


def test_a_length_past_the_positions(model):
    refused(model, "at most 32 tokens", max_length=33)
    configure(model, model_type="roberta", max_position_embeddings=514, pad_token_id=1)
    refused(model, "at most 512 tokens", max_length=513)


def test_a_cache_that_cannot_be_written(model, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(model / "config.json"))
    refused(model, "CONFIDE_AUDIT_CACHE")


def test_export_leaves_the_checkpoint_alone(model):
    with pytest.raises(InputError, match="the model's own folder"):
        export(Settings(model=model), model)
    with pytest.raises(InputError, match="calibration rows"):
        export(Settings(model=model, precision="int8"), model / "out")
