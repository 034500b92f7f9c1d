"""The GPU memory and time that long texts take, on a whole card or in a limited part of it.

python -m benchmarks.speed.gpu_memory WORK [--limit-gib 8]

The models have random weights in two blocks of 12 heads and width 768. Each measurement encodes four texts in a process
of its own. Memory is read from the whole card, so nothing else may use it. It needs a CUDA build of torch.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch

from auditor.core import cuda
from auditor.core.messages import InputError
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from tests.support.tiny_models import WORDS, tiny_checkpoint

MEAN = HiddenStateSpec("last", "mean")
SIZES = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072, "initializer_range": 0.02}
TEXTS = 4


def exports(family, work, tokens):
    """Return the folders of the model's fp32 and fp16 exports."""
    if not (work / "checkpoint").exists():
        tiny_checkpoint(work / "checkpoint", family, **SIZES, max_position_embeddings=tokens + 2)
    exact = open_model(RunPlan(model=str(work / "checkpoint"), device="cpu", max_length=tokens), [MEAN])
    if not (work / "fp16").exists():
        write_reduced(exact.folder, exact.info, "fp16", work / "fp16")
    return {"fp32": exact.folder, "fp16": work / "fp16"}


def used_gib(device):
    free, total = (0, 0) if device == "cpu" else torch.cuda.mem_get_info(device)
    return (total - free) / 2**30


def measure(folder, device, tokens, limit_gib):
    """Describe the second encoding, since the first is also checked on the CPU. The arena keeps its peak size."""
    usual, limit = cuda.provider_options, {"gpu_mem_limit": int(limit_gib * 2**30)} if limit_gib else {}
    before = used_gib(device)
    with patch.object(cuda, "provider_options", lambda card: usual(card) | limit):
        encoder = OnnxEncoder(folder, device)
    words = tokens - encoder.tokenise([""], None).tokens.lengths[0]
    texts = encoder.tokenise([f" {word}" * words for word in WORDS[:TEXTS]], None)
    assert (texts.tokens.lengths == tokens).all()
    try:
        encoder.run(texts, [MEAN])
    except InputError as refusal:
        return str(refusal)
    start = time.perf_counter()
    encoder.run(texts, [MEAN])
    seconds = time.perf_counter() - start
    return f"{used_gib(device) - before:.1f} GiB, {1000 * seconds:.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--families", nargs="+", default=["mpnet", "modernbert", "gpt2"])
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16"])
    parser.add_argument("--tokens", type=int, default=8192, help="this length is compared with one token less")
    parser.add_argument("--limit-gib", type=float, default=0, help="cap ONNX Runtime's arena")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script itself")
    args = parser.parse_args()
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh_process:
        for family in args.families:
            folders = exports(family, args.work / family, args.tokens)
            for precision in args.precisions:
                for tokens in (args.tokens, args.tokens - 1):
                    cost = fresh_process.submit(measure, folders[precision], args.device, tokens, args.limit_gib)
                    print(f"{family}, {precision}, {tokens:,} tokens: {cost.result()}", flush=True)


if __name__ == "__main__":
    main()
