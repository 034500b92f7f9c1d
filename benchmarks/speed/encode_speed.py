"""Rows a second through one model on the CPU: a plain torch loop, bare ONNX Runtime, and this program.

    python -m benchmarks.speed.encode_speed DATA/sst2

The folder holds calibration.parquet and test.parquet, with the columns text and label. The encoders take turns on
parts of the test file, so that a machine whose speed drifts treats them alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.records.model import GRAPH_FILE, HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import RunPlan
from auditor.runner.encoder.opening import open_model

PROBES = [HiddenStateSpec("last", "mean")]
BARE_BATCH_TOKENS = 1024


def timed(job, *arguments):
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def torch_loop(model, tokenizer, texts):
    """Batches of 32 in file order."""
    with torch.inference_mode():
        batches = (texts[start : start + 32] for start in range(0, len(texts), 32))
        inputs = (tokenizer(batch, padding=True, truncation=True, return_tensors="pt") for batch in batches)
        return torch.cat([model(**each).logits for each in inputs]).numpy()


def sorted_feeds(tokenizer, texts, names):
    """What the bare session is given, ready made: batches sorted by length and cut by token count."""
    lengths = [len(ids) for ids in tokenizer(texts, truncation=True)["input_ids"]]
    order, feeds = sorted(range(len(texts)), key=lambda row: -lengths[row]), []
    while order:
        size = max(BARE_BATCH_TOKENS // lengths[order[0]], 1)
        batch = tokenizer([texts[row] for row in order[:size]], padding=True, truncation=True, return_tensors="np")
        feeds.append({name: batch[name] for name in names})
        order = order[size:]
    return feeds


def whole_run(args, test, folder):
    def command(*words):
        done = subprocess.run([Path(sys.executable).with_name("confide-audit"), *words], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)

    test.write_parquet(folder / "test.parquet")
    pl.read_parquet(args.data / "calibration.parquet").head(args.baseline_rows).write_parquet(
        folder / "trusted.parquet"
    )
    model = ["--model", args.model, "--calibration", folder / "trusted.parquet"]
    command("calibrate", *model, "--device", "cpu", "--out", folder / "baseline")
    run = ["run", folder / "test.parquet", "--baseline", folder / "baseline", "--out", folder / "audit"]
    os.environ["CONFIDE_AUDIT_CACHE"] = str(folder / "empty cache")
    return timed(command, *run, "--device", "cpu", "--fail-on", "never")[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--test", default="test.parquet", help="the file to time, in the data folder")
    parser.add_argument("--rows", type=int, default=2000, help="at most this many of its rows")
    parser.add_argument("--baseline-rows", type=int, default=200, help="rows for the baseline and the int8 check")
    parser.add_argument("--turns", type=int, default=2)
    args = parser.parse_args()

    test = pl.read_parquet(args.data / args.test).head(args.rows)
    sample = Rows(0, pl.read_parquet(args.data / "calibration.parquet").head(args.baseline_rows))
    torch.set_num_threads(runtime.usable_cores())
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, dtype=torch.float32).eval()
    ours = open_model(RunPlan(model=args.model, device="cpu"), PROBES)
    tokenizer.model_max_length = ours.info.max_length
    bare = runtime.open_session(ours.folder / GRAPH_FILE, "cpu")
    jobs = {"torch loop": lambda texts: torch_loop(model, tokenizer, texts)}
    jobs["ours"] = lambda texts: ours.encode(texts, None, PROBES).logits
    try:
        int8 = open_model(RunPlan(model=args.model, device="cpu", precision="int8"), PROBES, sample=sample)
        jobs["ours, int8"] = lambda texts: int8.encode(texts, None, PROBES).logits
    except InputError as refusal:
        print(refusal)

    seconds, changed = Counter(), 0
    for part in np.array_split(test["text"].to_numpy(), args.turns):
        texts, logits = part.tolist(), {}
        feeds = sorted_feeds(tokenizer, texts, [each.name for each in bare.get_inputs()])
        seconds["bare ONNX Runtime"] += sum(timed(bare.run, None, feed)[1] for feed in feeds)
        for name, job in jobs.items():
            logits[name], took = timed(job, texts)
            seconds[name] += took
        np.testing.assert_allclose(logits["ours"], logits["torch loop"], atol=1e-3)
        changed += (logits.get("ours, int8", logits["ours"]).argmax(1) != logits["ours"].argmax(1)).sum()
    with tempfile.TemporaryDirectory() as folder:
        seconds["whole run, with the PDF"] = whole_run(args, test, Path(folder))

    print(f"{args.model}, {len(test):,} rows, {runtime.usable_cores()} threads")
    print(f"{'':25}{'seconds':>8}{'rows/s':>9}{'x torch':>9}{'of bare':>9}")
    for name, took in seconds.items():
        ratios = (seconds[peer] / took for peer in ("torch loop", "bare ONNX Runtime"))
        print(f"{name:25}{took:8.1f}{len(test) / took:9.1f}" + "{:9.2f}{:9.0%}".format(*ratios))
    print("Our logits equal torch's to 1e-3.")
    if "ours, int8" in jobs:
        print(f"int8 changes {changed} predictions.")


if __name__ == "__main__":
    main()
