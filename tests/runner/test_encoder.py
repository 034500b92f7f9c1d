"""The batch runner: tokens, batches, memory and faults."""

import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from auditor.commands.export import export
from auditor.core.records.model import HiddenStateSpec, ModelInfo
from auditor.core.settings import Settings
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.tokens import TextTokenizer, split_into_batches
from support.tiny_models import TEXTS, WORDS, in_torch, tiny_checkpoint, tiny_tokenizer
from support.worlds import refused

MEAN = HiddenStateSpec("last", "mean")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    home = tmp_path_factory.mktemp("encoder")
    export(Settings(model=tiny_checkpoint(home / "checkpoint"), max_length=64), home / "export")
    return home / "export"


def sentences(count, most=40):
    draw = random.Random(0)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, most))) for _ in range(count)]


class Watched:
    """Stands between a caller and an object, and sees the arguments of one method."""

    def __init__(self, inner, method, see):
        self.inner, self.method, self.see = inner, method, see

    def __getattr__(self, name):
        def call(*args, **options):
            if name == self.method:
                self.see(*args)
            return getattr(self.inner, name)(*args, **options)

        return call


def watch_batches(encoder, see):
    encoder._session = Watched(encoder._session, "run", lambda _, feed: see(feed["attention_mask"]))


def reader_for(tokenizer, folder, limit, side="right"):
    tokenizer.truncation_side = side
    tokenizer.save_pretrained(folder)
    info = ModelInfo(name="", sha256="", classes=[], blocks=1, max_length=limit, precision="fp32", truncation_side=side)
    return TextTokenizer(folder / "tokenizer.json", info)


def by_row(tokens):
    spans = [slice(start, start + length) for start, length in zip(tokens.starts, tokens.lengths, strict=True)]
    return [
        (tokens.ids[at].tolist(), tokens.types[at].tolist(), cut)
        for at, cut in zip(spans, tokens.truncated, strict=True)
    ]


def longest_first(tokenizer, row, limit):
    """Transformers' tokens of the whole texts, less one token at a time from the longer. A tie costs the shorter."""
    whole = tokenizer(*([text] for text in row), return_token_type_ids=True)
    owners = whole.sequence_ids(0)
    texts = sorted(([place for place, owner in enumerate(owners) if owner == which] for which in (0, 1)), key=len)
    end = -1 if tokenizer.truncation_side == "right" else 0
    dropped = {max(texts, key=len).pop(end) for _ in range(len(owners) - limit)}
    kept = [place for place in range(len(owners)) if place not in dropped]
    return (*np.array([whole["input_ids"][0], whole["token_type_ids"][0]])[:, kept].tolist(), bool(dropped))


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize(("limit", "side"), [(16, "right"), (17, "left")])
def test_tokens_are_those_of_the_whole_text(family, limit, side, tmp_path):
    tokenizer = tiny_tokenizer(family)
    reader = reader_for(tokenizer, tmp_path, limit, side)
    spaces, word = " " * 1500, "x" * 1500
    long = ["good film " * 150, "a " * 640, f"{spaces}late{spaces}", f"{word} fine {word}", "Zürich🙂" * 200]
    short = ["", "bad", "a b c d e f g", *(" ".join(["no"] * count) for count in range(12, 17))]
    for row in [(text,) for text in long + short] + [(a, b) for a in long + short[:4] for b in long + short[:4]]:
        assert by_row(reader.read([row])) == [longest_first(tokenizer, row, limit)]
    for row in [(a, b) for a in short[:4] for b in short[:4]]:
        theirs = tokenizer([row[0]], [row[1]], truncation=True, max_length=limit)["input_ids"][0]
        assert reader.read([row]).ids.tolist() == theirs


@pytest.mark.parametrize("added", ["[x]", "good film"])
def test_reading_each_word_once_gives_the_tokens_of_the_whole_texts(added, tmp_path):
    tokenizer, draw = tiny_tokenizer(), random.Random(0)
    tokenizer.add_tokens([added])
    parts = [*WORDS[20:40], *" \t\n\0\u00a0\u3000\u0301\u200b,.#é中🙂İΣ", *" " * 12, "[SEP]", added, "x" * 120]
    texts = ["".join(draw.choices(parts, k=draw.randint(0, 30))) for _ in range(1500)] + ["late " * 900]
    reader = reader_for(tokenizer, tmp_path, 24)
    assert bool(reader._words) == (" " not in added)
    assert by_row(reader.read([(text,) for text in texts])) == [longest_first(tokenizer, [each], 24) for each in texts]


def test_texts_without_spaces_are_not_remembered_as_words(tmp_path):
    reader = reader_for(tiny_tokenizer(), tmp_path, 512)
    reader.read([(f"good {'中' * 100}{number}",) for number in range(50)])
    assert list(reader._words._known) == ["good"]


def test_ten_megabytes_of_text_are_hardly_read(tmp_path):
    reader, read = reader_for(tiny_tokenizer(), tmp_path, 512), []
    reader._tokenizer = Watched(reader._tokenizer, "encode_batch_fast", read.append)
    huge = reader.read([("good film " * 10**6,), ("bad", "good film " * 10**6), ("x" * 10**7 + " " * 10**6 + "bad",)])
    assert len(str(read)) < 50_000
    assert by_row(huge) == by_row(
        reader.read([("good film " * 300,), ("bad", "good film " * 300), ("x" * 200 + " bad",)])
    )


def test_batches_hold_each_row_once_within_budget_and_without_padding():
    lengths = np.random.default_rng(0).integers(0, 80, 500)
    batches = list(split_into_batches(lengths, 64))
    assert sorted(np.concatenate(batches)) == list(range(500))
    for batch in batches:
        assert len(set(lengths[batch])) == 1
        assert len(batch) == 1 or lengths[batch].sum() <= 64


def test_order_and_batch_size_change_nothing(exported):
    texts = sentences(200)
    plain = OnnxEncoder(exported, "cpu").encode(texts, None, [MEAN])
    other = OnnxEncoder(exported, "cpu", batch_tokens=8).encode(texts[::-1], None, [MEAN])
    np.testing.assert_allclose(other.logits[::-1], plain.logits, atol=1e-5)
    np.testing.assert_allclose(other.vectors[MEAN][::-1], plain.vectors[MEAN], atol=1e-5)


def test_equal_rows_run_once_and_count_each(exported):
    encoder, masks, steps = OnnxEncoder(exported, "cpu"), [], []
    watch_batches(encoder, masks.append)
    texts = [None, *TEXTS, *TEXTS]
    found = encoder.encode(texts, None, [], steps.append)
    assert (sum(map(len, masks)), sum(steps)) == (len(TEXTS), len(texts))
    assert all(mask.all() for mask in masks)
    logits, _ = in_torch(exported.with_name("checkpoint"), ["", *TEXTS, *TEXTS], max_length=64)
    np.testing.assert_allclose(found.logits, logits, atol=1e-4)
    assert found.truncated.tolist() == [len(text or "") > 1000 for text in texts]


def test_no_rows(exported):
    found = OnnxEncoder(exported, "cpu").encode([], None, [MEAN])
    assert (found.logits.shape, found.vectors[MEAN].shape, found.truncated.shape) == ((0, 2), (0, 32), (0,))


def test_the_budget_halves_until_a_batch_fits(exported):
    texts = sentences(300, most=6)
    encoder = OnnxEncoder(exported, "cpu", batch_tokens=4096)
    expected = encoder.encode(texts, None, [])

    fitted, failed = [], []

    def small_device(mask):
        (failed if mask.size > 50 else fitted).append(mask.size)
        if mask.size > 50:
            raise RuntimeError("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 9")

    watch_batches(encoder, small_device)
    np.testing.assert_allclose(encoder.encode(texts, None, []).logits, expected.logits, atol=1e-5)
    assert max(fitted) > 25 and len(failed) < len(fitted) / 2
    with refused("text_exceeds_memory") as caught:
        encoder.encode(["good " * 100], None, [])
    assert caught.value.values["tokens"] == 64


def test_an_output_that_is_not_finite_names_its_text(exported, tmp_path):
    import onnx

    folder = shutil.copytree(exported, tmp_path / "copy")
    model = onnx.load(folder / "model.onnx_unpadded")
    words = next(tensor for tensor in model.graph.initializer if "word_embeddings" in tensor.name)
    values = onnx.numpy_helper.to_array(words).copy()
    values[tiny_tokenizer().get_vocab()["awful"]] = np.nan
    words.raw_data = values.tobytes()
    onnx.save(model, folder / "model.onnx_unpadded")
    with refused("output_not_finite") as caught:
        OnnxEncoder(folder, "cpu").encode(["good", "too awful"], None, [])
    assert caught.value.values["text"].values == ["too awful"] and "awful" not in str(caught.value.redacted(()))


def test_a_missing_vector_or_a_damaged_graph_is_refused(exported, tmp_path):
    with refused("layer_not_exported"):
        OnnxEncoder(exported, "cpu").encode(["good"], None, [HiddenStateSpec("1", "first")])
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / "model.onnx_data").write_bytes(b"short")
    with refused("model_does_not_load"):
        OnnxEncoder(folder, "cpu")


def test_a_copied_folder_runs_without_the_heavy_libraries(exported, tmp_path):
    script = (
        "import sys, pathlib; sys.modules.update(torch=None, transformers=None, polars=None, huggingface_hub=None);"
        "from auditor.runner.encoder.model import OnnxEncoder;"
        "print(OnnxEncoder(pathlib.Path(sys.argv[1])).encode(['good'], None, []).logits[0, 0])"
    )
    copy = shutil.copytree(exported, tmp_path / "copy")
    done = subprocess.run([sys.executable, "-c", script, copy], capture_output=True, text=True)
    assert done.stderr == ""
    assert float(done.stdout) == pytest.approx(in_torch(exported.with_name("checkpoint"), ["good"])[0][0, 0], abs=1e-4)
