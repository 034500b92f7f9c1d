"""Rows per second through DistilBERT on the CPU: torch, OpenVINO and CTranslate2 in fp32, and this program.

    python -m benchmarks.speed.encode_speed DATA/sst2

The folder holds calibration.parquet and test.parquet, with the column text. Every peer gets batches of one length, and
the batch size and threading that were fastest on the calibration rows. The runtimes take turns on parts of the test
file, so that a machine whose speed drifts treats them alike. All times include tokenising.
"""

import argparse
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.core import runtime
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import RunPlan
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import open_model
from auditor.runner.encoder.tokens import split_into_batches
from benchmarks.support.peer_runtimes import peer_runtimes

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MEAN, FIRST = HiddenStateSpec("last", "mean"), HiddenStateSpec("last", "first")
BATCH_TOKENS = (256, 512, 2048)
TRIAL_LENGTHS = range(20, 25)


def timed(job, *arguments):
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def peer_logits(run, batch_tokens, tokenizer, texts):
    ids = tokenizer(texts, truncation=True)["input_ids"]
    batches = list(split_into_batches(np.array([len(row) for row in ids]), batch_tokens))
    logits = np.concatenate(run([np.array([ids[row] for row in batch]) for batch in batches]))
    return logits[np.argsort(np.concatenate(batches))]


def fastest_peers(tokenizer, texts):
    """Return each peer at the settings with which it encodes these texts fastest."""
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, dtype=torch.float32).eval()
    with tempfile.TemporaryDirectory() as folder:
        runtimes = peer_runtimes(MODEL, model, runtime.usable_cores(), Path(folder))
    jobs = {}
    for name, forms in runtimes.items():
        trials = {}
        for (title, run), tokens in product(forms.items(), BATCH_TOKENS):
            job = partial(peer_logits, run, tokens, tokenizer)
            job(texts[:8])
            trials[timed(job, texts)[1]] = f"{name}, {title}, {tokens} tokens", job
        title, job = trials[min(trials)]
        jobs[title] = job
    return jobs


def our_logits(encoder, probe, texts):
    return encoder.encode(texts, None, [probe]).logits


def our_jobs(sample):
    """Return our encoders, which also give the k-NN's vectors. The first token's skip most of the last block."""
    plan = RunPlan(model=MODEL, device="cpu", precision="int8")
    refined, first_token = (open_model(plan, [probe], sample=sample) for probe in (MEAN, FIRST))
    if refined.info.precision != "int8":
        raise SystemExit("int8 fell back to fp32 on these calibration rows.")
    return {
        "ours, fp32": partial(our_logits, refined.exact, MEAN),
        "ours, int8 alone": partial(our_logits, OnnxEncoder(refined.folder), MEAN),
        "ours, refined int8": partial(our_logits, refined, MEAN),
        "ours, refined int8, `--pooling first`": partial(our_logits, first_token, FIRST),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="at most this many test rows")
    parser.add_argument("--turns", type=int, default=4)
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    calibration = pl.read_parquet(args.data / "calibration.parquet")
    peers = fastest_peers(
        tokenizer, [text for text in calibration["text"] if len(tokenizer.encode(text)) in TRIAL_LENGTHS]
    )
    jobs = peers | our_jobs(Rows(0, calibration))

    # Sorted, so that each part has batches as full as the whole file's.
    texts = pl.read_parquet(args.data / "test.parquet")["text"].head(args.rows)
    texts = np.array(sorted(texts, key=lambda text: len(tokenizer.encode(text))))
    seconds, changed = Counter(), Counter()
    for part in np.array_split(texts, args.turns):
        logits = {}
        for name, job in jobs.items():
            logits[name], took = timed(job, part.tolist())
            seconds[name] += took
        for name in jobs:
            changed[name] += int((logits[name].argmax(axis=1) != logits["ours, fp32"].argmax(axis=1)).sum())

    fastest = min(seconds[name] for name in peers)
    print(f"{len(texts):,} rows, {runtime.usable_cores()} cores")
    print("| | rows per second | relative to the fastest peer | predictions that differ from our fp32's |")
    for name, took in seconds.items():
        print(f"| {name} | {len(texts) / took:.1f} | {fastest / took:.2f} | {changed[name]} |")


if __name__ == "__main__":
    main()
