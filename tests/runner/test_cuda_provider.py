"""What ONNX Runtime's real CUDA provider does with our graphs: placement, copies, attention kernels and memory."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from auditor.core.settings import RunPlan
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.opening import open_model
from support import cuda_stubs
from support.cuda_stubs import MEAN, encode, encode_on_cards, find_nearest
from support.tiny_models import DECODERS, FAMILIES, tiny_checkpoint

pytestmark = pytest.mark.cuda

BLOCKS, HEADS, GIB = 2, 12, 2**30
SIZES = {"hidden_size": 96, "num_attention_heads": HEADS, "max_position_embeddings": 8194}
PARTICULAR = {"deberta-v2": {"pooler_hidden_size": 96}, "qwen3": {"head_dim": 8}}
ON_SHAPES = {
    *("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Max", "Mod", "Mul", "Neg", "Reshape", "Slice", "Sqrt"),
    *("Squeeze", "Unsqueeze", "Where"),
}
"""Operators that may compute shapes on the CPU. Were one to take a tensor from the card, that would be a download."""
KERNELS = {
    ("mpnet", "fp16"): {"efficient": 2},
    ("modernbert", "fp16"): {"flash": 1, "efficient": 1},
    ("deberta-v2", "fp16"): {"unfused": 2},
    ("deberta-v2", "fp32"): {"unfused": 2},
}
USUAL_KERNELS = {"fp16": {"flash": 2}, "fp32": {"efficient": 2}}
STORED = sorted(Path(__file__).parents[1].glob("stored/*/baseline/model"))


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return cuda_stubs.build(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="module")
def card(libraries):
    with cuda_stubs.open_card(libraries) as process:
        yield lambda *job: process.submit(*job).result()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    @cache
    def of_family(family):
        home = tmp_path_factory.mktemp(family)
        checkpoint = tiny_checkpoint(home / "checkpoint", family, **SIZES, **PARTICULAR.get(family, {}))
        exact = open_model(RunPlan(model=checkpoint, device="cpu", max_length=128), [MEAN])
        write_reduced(exact.folder, exact.info, "fp16", home / "fp16")
        return {"fp32": exact.folder, "fp16": home / "fp16"}

    return of_family


@pytest.mark.parametrize("family", [*FAMILIES, *DECODERS])
def test_a_family_stays_on_the_card_with_one_kernel_and_one_peak_at_any_length(family, exports, card):
    inputs = 3 if family in ("bert", "electra", "albert") else 2
    scalars = {"mpnet": 1, "modernbert": 1, "deberta-v2": 3 * BLOCKS}.get(family, 0)  # computed from shapes
    for precision, folder in exports(family).items():
        even, odd, short = (card(encode, folder, 1, tokens, 80) for tokens in (8192, 8191, 301))
        for observed in (even, odd, short):
            assert observed.on_cpu <= ON_SHAPES
            assert (observed.uploads, observed.downloads) == (inputs + scalars, 2)
            assert observed.attention == KERNELS.get((family, precision), USUAL_KERNELS[precision])
        assert odd.peak_bytes <= 2 * even.peak_bytes
        if family not in ("mpnet", "deberta-v2"):  # whose relative positions give each head a bias of its own
            assert odd.peak_bytes < (2 * GIB if family == "modernbert" else GIB / 8)


def test_a_card_without_flash_attention_takes_the_efficient_kernel(libraries, exports):
    with cuda_stubs.open_card(libraries, capability=75) as t4:
        for family in ("bert", "modernbert", "gpt2"):
            assert t4.submit(encode, exports(family)["fp16"], 1, 8191).result().attention == {"efficient": BLOCKS}


@pytest.mark.parametrize(("family", "tokens"), [("deberta-v2", 1181), ("deberta-v2", 4095), ("mpnet", 511)])
def test_full_batches_with_a_bias_for_each_head_fit_in_16_gb(family, tokens, exports, card):
    assert card(encode, exports(family)["fp32"], 3 * 32_768 // tokens, tokens, 80).peak_bytes < 14e9


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.parts[-3])
def test_an_earlier_releases_graph_stays_on_the_card(folder, card):
    observed = card(encode, folder, 8, 31)
    assert observed.on_cpu <= ON_SHAPES and observed.downloads == 2


def test_an_earlier_releases_decoder_keeps_its_bias_and_still_avoids_the_unfused_kernel(exports, card, tmp_path):
    old = shutil.copytree(exports("gpt2")["fp32"], tmp_path / "old", ignore=shutil.ignore_patterns("*_unpadded"))
    observed = card(encode, old, 1, 8191)
    assert observed.attention == {"efficient": BLOCKS} and observed.peak_bytes < 2 * GIB


def test_batches_shrink_while_another_program_fills_the_card_and_then_grow_back(exports, card):
    """The arena's own error starts the halving. Each batch downloads two outputs."""
    rows, full_batches = 2560, 20
    crowded, _, _, alone = card(encode_on_cards, exports("modernbert")["fp32"], rows, 256, [0.05, 16, 16, 16])
    assert crowded.peak_bytes <= 0.05e9 and crowded.downloads >= 2 * 4 * full_batches
    assert alone.downloads == 2 * full_batches


@pytest.mark.parametrize("graph", ["unit", "float", "double"])
def test_the_search_runs_on_the_card_and_downloads_only_the_nearest(graph, card):
    vectors = np.eye(300, dtype=np.float32) * (1 if graph == "unit" else 2)
    queries = np.ones((7, 300), np.float64 if graph == "double" else np.float32)
    observed = card(find_nearest, vectors, queries, graph == "double")
    assert (observed.on_cpu, observed.uploads, observed.downloads) == (set(), 0, 2)
