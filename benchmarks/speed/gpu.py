"""The encoder and the k-NN on a GPU, beside the fastest torch on the same card, and their sets beside the CPU's.

    python -m benchmarks.speed.gpu DATA/sst2 --device cuda

The folder holds reference.parquet, calibration.parquet and test.parquet, with the columns text and label. Labels
are the model's class names, in any case, or its class numbers. It needs a CUDA build of torch.
It exits 1 if a set differs from the CPU's by more than rounding explains.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.conformal.predictors import calibrate_predictors
from auditor.conformal.scorer import Scorer, fit_scorer
from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Encoded
from auditor.core.settings import Method, RunPlan
from auditor.exporter.reduce import write_reduced
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model

MEAN = HiddenStateSpec("last", "mean")
ROUNDING = {"fp32": 1e-4, "fp16": 5e-2}
GOAL = 1.5


def best_time(job, repeats):
    """The first call on a GPU also loads kernels and grows the memory pool."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def read(path, rows, classes):
    table = pq.read_table(path, columns=["text", "label"]).slice(0, rows).to_pydict()
    index = {str(number): number for number in range(len(classes))}
    index |= {name.lower(): number for number, name in enumerate(classes)}
    return table["text"], np.array([index[str(label).lower()] for label in table["label"]])


def encode(encoder, texts):
    found = encoder.encode(texts, None, [MEAN])
    return Encoded(found.logits, found.vectors[MEAN])


def torch_loop(args, max_length, dtype, size, *, by_length):
    """Return a function that makes batches from texts, and one that runs them and keeps their results on the card."""
    tokenizer = AutoTokenizer.from_pretrained(args.model, model_max_length=max_length)
    load = partial(AutoModelForSequenceClassification.from_pretrained, args.model, dtype=dtype)
    try:
        model = load(attn_implementation="sdpa")
    except ValueError:  # DeBERTa and MPNet have none
        model = load()
    model.to(args.device).eval()

    def batches(texts):
        tokens = tokenizer(texts, truncation=True)
        order = np.argsort([-len(ids) * by_length for ids in tokens["input_ids"]], kind="stable")
        for start in range(0, len(texts), size):
            batch = {name: [values[row] for row in order[start : start + size]] for name, values in tokens.items()}
            yield {name: torch.from_numpy(each) for name, each in tokenizer.pad(batch, return_tensors="np").items()}

    def forward(inputs):
        logits = [model(**{name: each.to(args.device) for name, each in batch.items()}).logits for batch in inputs]
        return torch.cat(logits).cpu()

    return batches, forward


@torch.inference_mode()
def time_encoder(tokenise, run, texts, repeats):
    """Return the seconds with tokenising, and without it."""
    tokens = tokenise(texts)
    tokens = list(tokens) if isinstance(tokens, Iterator) else tokens
    return best_time(lambda: run(tokenise(texts)), repeats), best_time(lambda: run(tokens), repeats)


def compare_encoders(args, exact, half, texts):
    loop = partial(torch_loop, args, exact.info.max_length)
    peers = {
        "torch fp32, 32 in file order": loop(torch.float32, 32, by_length=False),
        "torch fp32, 256 sorted": loop(torch.float32, 256, by_length=True),
        **{f"torch fp16, {size} sorted": loop(torch.float16, size, by_length=True) for size in (64, 256, 1024)},
    }
    ours = {
        f"ours, {each.info.precision}": (partial(each.tokenise, pairs=None), partial(each.run, probes=[MEAN]))
        for each in (exact, half)
    }
    times = {name: time_encoder(*steps, texts, args.repeats) for name, steps in (peers | ours).items()}
    fastest = np.min([times[name] for name in peers], axis=0)
    print(f"Encoding {len(texts):,} rows on {exact.provider}, and times the fastest torch; the goal for fp16 is {GOAL}")
    print(f"{'from texts':>58}{'from tokens':>26}")
    for name, seconds in times.items():
        cells = (
            f"{len(texts) / took:10,.0f} rows/s{least / took:7.2f} x"
            for took, least in zip(seconds, fastest, strict=True)
        )
        print(f"  {name:30}{''.join(cells)}")
    changed = encode(half, texts).logits.argmax(1) != encode(exact, texts).logits.argmax(1)
    print(f"  fp16 changes {changed.sum()} predictions")


def compare_searches(args, classes=10, width=384, rows=2000):
    draw = np.random.default_rng(0)
    reference, audited = (
        Encoded(draw.standard_normal((count, classes), np.float32), draw.standard_normal((count, width), np.float32))
        for count in (args.vectors, rows)
    )
    labels = reference.logits.argmax(1)
    scorer = fit_scorer(reference, labels, Method(), args.device)
    units = torch.nn.functional.normalize(torch.tensor(reference.vectors[np.argsort(labels)], device=args.device))

    def in_torch():
        queries = torch.nn.functional.normalize(torch.tensor(audited.vectors, device=args.device))
        parts = (queries @ units.T).split(np.bincount(labels).tolist(), dim=1)
        return 1 - torch.stack([part.topk(10).values.mean(1) for part in parts], dim=1).cpu().numpy()

    np.testing.assert_allclose(scorer.score(audited).same_class, in_torch(), atol=1e-5)
    theirs, ours = (best_time(job, args.repeats) for job in (in_torch, lambda: scorer.score(audited)))
    print(f"k-NN of {rows:,} x {args.vectors:,} x {width} on {scorer.provider}; the distances equal torch's")
    print(f"  torch {theirs:.3f} s, ours {ours:.3f} s, {theirs / ours:.2f} x")


def compare_sets(encoder, device, files):
    """The baseline is made on the CPU, and the test rows are audited against it on both devices."""
    method, on_cpu = Method(), OnnxEncoder(encoder.folder, "cpu")
    reference, calibration, test = (encode(on_cpu, texts) for texts, _ in files)
    scorer = fit_scorer(reference, files[0][1], method, "cpu")
    expected = scorer.score(test)
    found = Scorer(scorer.arrays, method, device).score(encode(encoder, files[2][0]))
    unexplained, rounding = 0, ROUNDING[encoder.info.precision]
    for (name, kind), predictor in zip(
        method.pairs, calibrate_predictors(scorer.score(calibration), files[1][1], method), strict=True
    ):
        scores = expected.of(name)
        differ = predictor.sets(found.of(name)) != predictor.sets(scores)
        beyond = differ & (predictor.sets(scores - rounding) == predictor.sets(scores + rounding))
        unexplained += beyond.sum()
        print(
            f"{encoder.info.precision}, {name}/{kind}: {differ.any(1).sum()} of {len(scores):,} sets differ from the "
            "CPU's, "
            f"{beyond.any(1).sum()} with a score further than {rounding} from its threshold"
        )
    return unexplained


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script itself")
    parser.add_argument("--test", default="test.parquet", help="the file to audit, in the data folder")
    parser.add_argument("--rows", type=int, default=4096, help="at most this many rows of each file")
    parser.add_argument(
        "--timed-rows", type=int, default=32_768, help="test rows to time, each made unique by a number"
    )
    parser.add_argument("--vectors", type=int, default=200_000, help="random reference vectors for the k-NN")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    try:
        encoder = open_model(RunPlan(model=args.model, device=args.device), [MEAN])
    except InputError as refusal:
        sys.exit(str(refusal))
    torch.set_num_threads(runtime.usable_cores())
    print(args.model, "on", "the CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device))
    names = ("reference.parquet", "calibration.parquet", args.test)
    files = [read(args.data / name, args.rows, encoder.info.classes) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        write_reduced(encoder.folder, encoder.info, "fp16", Path(folder))
        half = OnnxEncoder(Path(folder), args.device)
        timed = [f"{text} #{row}" for row, text in zip(range(args.timed_rows), cycle(files[2][0]))]
        compare_encoders(args, encoder, half, timed)
        compare_searches(args)
        sys.exit(sum(int(compare_sets(each, args.device, files)) for each in (encoder, half)) > 0)


if __name__ == "__main__":
    main()
