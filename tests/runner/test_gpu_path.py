"""The GPU's numbers and faults, on a stand-in card: it gives the CPU's audit, or stops with the cause.

test_cuda_provider.py tests all that needs no numbers on the real provider.
"""

import shutil
import threading
import time

import numpy as np
import onnx
import polars as pl
import pytest

import auditor
from auditor.commands.export import export
from auditor.conformal.search import ClassIndex
from auditor.core import runtime
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan, Settings
from auditor.data import survey
from auditor.exporter.exporter import example_feeds
from auditor.exporter.fusion import BIAS, attention_nodes
from auditor.exporter.graph import GraphBuilder, prune, run_graph
from auditor.exporter.reduce import write_reduced
from auditor.runner.cluster import WorkerPlan, plan_workers
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.streaming import score_while_encoding
from support.cards import stand_in_for_the_card
from support.tiny_models import TEXTS, WORDS, in_torch, tiny_checkpoint
from support.worlds import command, refused, swapped

MEAN = HiddenStateSpec("last", "mean")
VECTORS, QUERIES = (np.random.default_rng(rows).normal(size=(rows, 24)) for rows in (900, 200))
LOCAL_SECOND_BLOCK = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
STARTS = np.array([0, 500, 500, 503, 900])


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(runtime, "cuda_fault", lambda card, precision: None)
    return lambda spoil=lambda feed, outputs: None: stand_in_for_the_card(monkeypatch, spoil)


@pytest.fixture(scope="module")
def modernbert(tmp_path_factory):
    home = tmp_path_factory.mktemp("modernbert")
    export(Settings(model=tiny_checkpoint(home / "checkpoint", "modernbert"), max_length=64), home / "export")
    return home / "export"


def edited(folder, copy, edit):
    shutil.copytree(folder, copy)
    model = onnx.load(copy / "model.onnx", load_external_data=False)
    for node in attention_nodes(model, BIAS):
        node.input[BIAS] = edit(model, node.input[BIAS])
    prune(model, [each.name for each in model.graph.output])
    (copy / "model.onnx").write_bytes(model.SerializeToString())
    (copy / "model.onnx_unpadded").unlink(missing_ok=True)
    return copy


def overflowing(model, bias):
    """What CUDA's memory-efficient kernel does to the bias."""
    build = GraphBuilder(model, "kernel")
    return build("Mul", bias, build.constant(np.log2(np.e), np.float32))


def uncapped(model, bias):
    return next(node.input[0] for node in model.graph.node if bias in node.output and node.op_type == "Max")


def test_a_sliding_window_overflows_in_padding_unless_the_bias_is_capped(modernbert, card, tmp_path):
    def padded_logits(folder):
        feeds = example_feeds(folder / "tokenizer.json", 64, OnnxEncoder(folder, "cpu").info.pad_id)[1:2]
        return run_graph(folder / "model.onnx", feeds)[0]["logits"]

    old = edited(modernbert, tmp_path / "old", uncapped)
    old_on_cuda = edited(old, tmp_path / "old on CUDA", overflowing)
    assert np.isnan(padded_logits(old_on_cuda)).any()
    export(Settings(model=old), tmp_path / "again")
    for folder in (modernbert, tmp_path / "again"):
        on_cuda = edited(folder, tmp_path / f"{folder.name} on CUDA", overflowing)
        np.testing.assert_allclose(padded_logits(on_cuda), padded_logits(old), atol=1e-5)

    card()
    texts = [*TEXTS, *("good film " * words for words in range(20, 31))]
    found, expected = (OnnxEncoder(*each).encode(texts, None, []) for each in ((old_on_cuda, "cuda"), (old, "cpu")))
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-5)


@pytest.mark.parametrize(("error", "told"), [(0.05, "differ by 0.05"), (np.nan, "are NaN or infinite on the GPU")])
def test_a_card_that_errs_only_on_long_texts_is_caught_when_they_come(modernbert, card, error, told, tmp_path):
    def spoil(feed, outputs):
        outputs[-1] += error if feed["input_ids"].shape[1] > 40 else 0

    card(spoil)
    encoder = OnnxEncoder(shutil.copytree(modernbert, tmp_path / "copy"), "cuda")
    shutil.rmtree(tmp_path / "copy")  # as a Ray worker does
    encoder.encode(["good", "please help"], None, [MEAN])
    with refused("gpu_disagrees") as caught:
        encoder.encode(TEXTS, None, [MEAN])
    assert caught.value.values == {"tokens": 64, "output": MEAN.output, "fault": told}


def test_no_batch_has_more_attention_scores_than_cuda_can_index(modernbert, card):
    heads, batch_rows = 2**16, []  # so that 64 tokens have as many scores as 4,730 tokens with 12 heads

    def spoil(feed, outputs):
        rows, tokens = feed["input_ids"].shape
        batch_rows.append(rows)
        if rows * heads * tokens**2 > np.iinfo(np.int32).max:
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")

    card(spoil)
    encoder = OnnxEncoder(modernbert, "cuda")
    encoder.info = encoder.info.model_copy(update={"heads": heads})
    texts = [*(f"{word} " * 70 for word in WORDS[:16]), *(f" {word}" for word in WORDS[:20])]
    expected = OnnxEncoder(modernbert, "cpu").encode(texts, None, [])
    np.testing.assert_allclose(encoder.encode(texts, None, []).logits, expected.logits, atol=1e-5)
    assert max(batch_rows) == 20  # short texts still share one batch


@pytest.mark.parametrize("rows", [1, 8])
def test_a_text_that_fits_is_not_refused_because_the_arena_is_fragmented(modernbert, card, monkeypatch, rows):
    """As on a real card, earlier and failed runs leave regions in the arena that the next run cannot use."""
    fragmented = {"gpu:1"}

    def spoil(feed, outputs):
        if fragmented or len(feed["input_ids"]) > 1:
            fragmented.add("gpu:1")
            raise RuntimeError("Available memory of 5 is smaller than requested bytes of 9")

    stand_in_for_the_card(monkeypatch, spoil, shrink=fragmented.discard)
    texts = [f" {word}" for word in WORDS[:rows]]
    actual, expected = (OnnxEncoder(modernbert, device).encode(texts, None, []) for device in ("cuda:1", "cpu"))
    np.testing.assert_allclose(actual.logits, expected.logits, atol=1e-5)


def test_a_folder_of_links_runs_on_the_card(modernbert, card, tmp_path):
    """As in the hub's cache, each file has another name elsewhere."""
    for folder in ("blobs", "links"):
        (tmp_path / folder).mkdir()
    for number, file in enumerate(modernbert.iterdir()):
        (tmp_path / "links" / file.name).symlink_to(shutil.copy(file, tmp_path / "blobs" / str(number)))
    card()
    found, expected = (OnnxEncoder(tmp_path / "links", device).encode(TEXTS, None, []) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-5)


def searched(device, located=True):
    return ClassIndex(VECTORS.astype(np.float32), STARTS, device).search(QUERIES, 5, located=located)


@pytest.mark.parametrize("located", [False, True])
def test_the_tile_halves_until_it_fits(card, located):
    refused = []

    def spoil(feed, outputs):
        if len(outputs[0]) > 30:
            refused.append(len(outputs[0]))
            raise RuntimeError("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 9")

    card(spoil)
    for found, expected in zip(searched("cuda", located), searched("cpu", located), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert refused == [200, 100, 50]


def test_the_tile_grows_back_once_there_is_memory_again(card):
    tiles, free = [], [30]

    def spoil(feed, outputs):
        tiles.append(len(outputs[0]))
        if tiles[-1] > free[0]:
            raise RuntimeError("CUDA failure 2: out of memory")

    card(spoil)
    index = ClassIndex(VECTORS.astype(np.float32), STARTS, "cuda")
    index.search(QUERIES, 5)
    assert tiles[-1] == 25
    free[0] = len(QUERIES)
    for _ in range(runtime.RUNS_BEFORE_GROWTH):
        index.search(QUERIES, 5)
    assert tiles[-1] == len(QUERIES)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (0, "knn_differs_on_gpu"),
        (1, "knn_differs_on_gpu"),
        ("out of memory", "knn_out_of_gpu_memory"),
        ("ECC", "knn_fails_on_gpu"),
    ],
)
def test_a_search_that_goes_wrong_on_the_card_stops_with_its_cause(card, fault, kind):
    def spoil(feed, outputs):
        if isinstance(fault, str):
            raise RuntimeError(fault)
        outputs[fault][:] = outputs[fault][:, ::-1] if fault else 0.99 * outputs[fault]

    card(spoil)
    with refused(kind) as caught:
        searched("cuda")
    assert fault != "ECC" or "ECC" in str(caught.value)


@pytest.mark.slow
def test_an_audit_on_the_card_has_the_cpus_sets(card, baseline, here):
    card()
    swapped(1500, 3).write_parquet("data.parquet")
    for device in ("cpu", "cuda"):
        command("run", "data.parquet", "--baseline", baseline, "--no-pdf", "--device", device, "--out", device)
    assert runtime.CUDA in (here / "cuda/result.json").read_text()
    cpu, gpu = (pl.read_parquet(here / device / "rows.parquet") for device in ("cpu", "cuda"))
    assert cpu.select("prediction_set", "flags").equals(gpu.select("prediction_set", "flags"))


@pytest.mark.parametrize(
    ("device", "crew"),
    [
        ("auto", WorkerPlan(6, 8, 1, "auto")),
        ("cuda", WorkerPlan(6, 8, 1, "cuda")),
        ("cuda:1", WorkerPlan(1, 8, 1, "cuda")),
        ("cpu", WorkerPlan(17, 4)),
    ],
)
def test_ray_workers_for_each_device(device, crew):
    assert plan_workers([{"CPU": 4.0}, {"CPU": 32.0, "GPU": 4.0}, {"CPU": 32.0, "GPU": 2.0}], device) == crew


def test_shards_are_scored_side_by_side_kept_in_order_and_none_after_a_failure(monkeypatch):
    monkeypatch.setattr(runtime, "usable_cores", lambda: 16)
    together, kept = threading.Barrier(4, timeout=60), []

    def score(number, _):
        if number < 4:
            together.wait()
        time.sleep(0.01 * (-number % 4))
        return 1 / (5 - number)

    with pytest.raises(ZeroDivisionError):
        score_while_encoding(((number, list) for number in range(12)), score, kept.append)
    assert kept == [1 / 5, 1 / 4, 1 / 3, 1 / 2, 1]


def test_the_next_shard_is_made_while_one_is_in_use():
    made = [threading.Event() for _ in range(3)]
    ahead = runtime.read_ahead(event.set() for event in made)
    next(ahead)
    assert made[1].wait(60) and not made[2].is_set()
    assert list(ahead) == [None, None]


def test_long_texts_of_many_shards_share_a_cards_batches(modernbert, card, here, monkeypatch):
    monkeypatch.setattr(survey, "TEXT_SHARD_ROWS", 64)
    texts = [f"{WORDS[row % 31]} {WORDS[row // 31]} " + "good " * (row % 32) for row in range(1024)]
    rows = pl.DataFrame({"text": texts, "label": np.resize(["negative", "positive"], 1024)})
    trusted = rows.with_columns(text="film " + pl.col("text")).head(300)
    baseline = auditor.calibrate(
        trusted, model=modernbert, label_map={"negative": "negative", "positive": "positive"}, device="cpu"
    )
    batches = []
    card(lambda feed, outputs: batches.extend([len(feed["input_ids"])] if "input_ids" in feed else []))
    on_card, on_cpu = (auditor.load(baseline, device=device).predict(rows) for device in ("cuda", "cpu"))
    assert sum(batches) == 1024 and np.median(batches) >= 16
    assert on_card["prediction_set"].equals(on_cpu["prediction_set"])


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("mpnet", {}),
        ("modernbert", {}),
        pytest.param("llama", {}, marks=pytest.mark.slow),
        pytest.param("qwen2", LOCAL_SECOND_BLOCK, marks=pytest.mark.slow),
    ],
)
def test_the_cards_graph_gives_torchs_outputs_at_every_length(family, config, card, tmp_path):
    """Biased attention is padded, and a causal bias is a flag. A window that only long texts show stays a bias."""
    checkpoint = tiny_checkpoint(tmp_path / "model", family, **config)
    exact = open_model(RunPlan(model=checkpoint, device="cpu", max_length=64), [MEAN])
    write_reduced(exact.folder, exact.info, "fp16", tmp_path / "half")
    texts = [" ".join(np.roll(WORDS, shift)[:words]) for words in (1, *range(12, 18), 40) for shift in (0, 1)]
    logits, states = in_torch(checkpoint, texts)
    card()
    for folder, close in ((exact.folder, 1e-4), (tmp_path / "half", 0.02)):
        found = OnnxEncoder(folder, "cuda").encode(texts, None, [MEAN])
        np.testing.assert_allclose(found.logits, logits, atol=close)
        np.testing.assert_allclose(found.vectors[MEAN], [row[-1].mean(0) for row in states], atol=close)
