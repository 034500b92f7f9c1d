"""The rows a second of a whole `run` on a large file, and the seconds spent in each of its stages.

python -m benchmarks.speed.gpu_run DATA/sst2 WORK [--precision fp16] [--rows 1000000]

The rows are drawn from the test file, and each is made unique by a number. The run is in this process, without a PDF,
and starts with an empty row cache. Stages overlap and some run in several threads, so their seconds exceed the total.
"""

import argparse
import os
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import polars as pl

import auditor
from auditor.auditing import assess
from auditor.commands import run
from auditor.conformal.knn import Neighbours
from auditor.runner import streaming
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.row_cache import RowStore
from benchmarks.support.timing import write_in_parts

STAGES = {
    "scoring": (assess, "_score_file"),
    "  tokenising": (OnnxEncoder, "tokenise"),
    "  the encoder": (OnnxEncoder, "run"),
    "  the k-NN": (Neighbours, "distances"),
    "  reading the row cache": (RowStore, "find"),
    "  writing the row cache": (RowStore, "add"),
    "  sets and flags": (streaming, "score_shard"),
    "writing the report": (run, "_write_outputs"),
}


def timed(owner, name, durations):
    """Return a patch that appends the seconds of each call to `durations`."""
    original = getattr(owner, name)

    def call(*arguments, **options):
        start = time.perf_counter()
        result = original(*arguments, **options)
        durations.append(time.perf_counter() - start)
        return result

    return patch.object(owner, name, call)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--test", default="test.parquet", help="the file to draw rows from, in the data folder")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    test = pl.read_parquet(args.data / args.test)

    def numbered(start, count):
        drawn = test.sample(count, with_replacement=True, seed=start).with_columns(id=pl.int_range(count) + start)
        return drawn.with_columns(text=pl.format("{} #{}", "text", "id"))

    data = write_in_parts(args.work / f"{args.data.name}-{args.rows}.parquet", args.rows, numbered)
    options = {"reference": args.data / "reference.parquet", "precision": args.precision, "device": args.device}
    baseline = auditor.calibrate(
        args.data / "calibration.parquet", model=args.model, out=args.work / "baseline", **options
    )
    shutil.rmtree(args.work / "cache" / "rows", ignore_errors=True)
    durations = defaultdict(list)
    with ExitStack() as patches:
        for stage, (owner, name) in STAGES.items():
            patches.enter_context(timed(owner, name, durations[stage]))
        start = time.perf_counter()
        result = auditor.audit(data, baseline=baseline, out=args.work / "audit", no_pdf=True, device=args.device)
        seconds = time.perf_counter() - start
    print(f"{args.rows:,} rows in {args.precision} on {result.provider}: {seconds:.1f} s, {args.rows / seconds:,.0f}/s")
    for stage in STAGES:
        print(f"  {stage:30}{sum(durations[stage]):7.1f} s")


if __name__ == "__main__":
    main()
