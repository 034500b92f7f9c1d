"""The encoder and the k-NN on a GPU, beside torch on the same card, and their sets beside the CPU's.

    python benchmarks/gpu.py DATA/sst2 --device cuda

The folder holds reference.parquet, calibration.parquet and test.parquet, with the columns text and label. Labels
are the model's class names, in any case, or its class numbers. It needs neither polars nor WeasyPrint, but it does
need a CUDA build of torch. It exits 1 if a set differs from the CPU's by more than rounding explains.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor import runtime
from auditor.encoder.model import OnnxEncoder
from auditor.errors import InputError
from auditor.export.reduce import write_reduced
from auditor.inputs.model import open_model
from auditor.records.model import Probe
from auditor.records.rows import Encoded
from auditor.scores.predictors import calibrate_predictors
from auditor.scores.scorer import Scorer, fit_scorer
from auditor.settings import Method, Settings

MEAN = Probe("last", "mean")
ROUNDING = 1e-4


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


def compare_encoders(args, encoder, texts, folder):
    tokenizer = AutoTokenizer.from_pretrained(args.model, model_max_length=encoder.info.max_length)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, dtype=torch.float32).to(args.device).eval()

    def loop(texts, size):
        for start in range(0, len(texts), size):
            inputs = tokenizer(texts[start : start + size], padding=True, truncation=True, return_tensors="pt")
            model(**inputs.to(args.device)).logits.cpu()

    write_reduced(encoder.folder, encoder.info, "fp16", folder)
    half = OnnxEncoder(folder, args.device)
    jobs = {
        "torch, 32 in file order": lambda: loop(texts, 32),
        "torch, 256 sorted": lambda: loop(sorted(texts, key=len), 256),
        "ours": lambda: encode(encoder, texts),
        "ours, fp16": lambda: encode(half, texts),
    }
    with torch.inference_mode():
        times = {name: best_time(job, args.repeats) for name, job in jobs.items()}
    print(f"Encoding {len(texts):,} rows on {encoder.provider}")
    for name, took in times.items():
        print(f"  {name:26}{len(texts) / took:10,.0f} rows/s{times['torch, 32 in file order'] / took:7.2f} x")
    changed = encode(half, texts).logits.argmax(1) != encode(encoder, texts).logits.argmax(1)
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

    np.testing.assert_allclose(scorer.score(audited).own, in_torch(), atol=1e-5)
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
    unexplained = 0
    for (name, kind), predictor in zip(
        method.pairs, calibrate_predictors(scorer.score(calibration), files[1][1], method), strict=True
    ):
        scores = expected.of(name)
        differ = predictor.sets(found.of(name)) != predictor.sets(scores)
        beyond = differ & (predictor.sets(scores - ROUNDING) == predictor.sets(scores + ROUNDING))
        unexplained += beyond.sum()
        print(
            f"{name}/{kind}: {differ.any(1).sum()} of {len(scores):,} sets differ from the CPU's, "
            f"{beyond.any(1).sum()} with a score further than {ROUNDING} from its threshold"
        )
    return unexplained


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the script itself")
    parser.add_argument("--test", default="test.parquet", help="the file to audit, in the data folder")
    parser.add_argument("--rows", type=int, default=4096, help="at most this many rows of each file")
    parser.add_argument("--vectors", type=int, default=200_000, help="random reference vectors for the k-NN")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    try:
        encoder = open_model(Settings(model=args.model, device=args.device), [MEAN])
    except InputError as refusal:
        sys.exit(str(refusal))
    torch.set_num_threads(runtime.threads())
    print(args.model, "on", "the CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device))
    names = ("reference.parquet", "calibration.parquet", args.test)
    files = [read(args.data / name, args.rows, encoder.info.classes) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        compare_encoders(args, encoder, files[2][0], Path(folder))
    compare_searches(args)
    sys.exit(bool(compare_sets(encoder, args.device, files)))


if __name__ == "__main__":
    main()
