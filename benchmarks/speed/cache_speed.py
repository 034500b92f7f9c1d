"""A month's labelling in two rounds, beside one run that finds the cache empty.

python -m benchmarks.speed.cache_speed DATA/sst2 WORK

The month is 20,000 different texts, each a sentence of the folder's files with a number of its own.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal


def timed(*words):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "auditor", *map(str, words)], capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    print(f"| {words[0]} | {time.perf_counter() - start:.1f} |", flush=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()
    work = args.work / "two-rounds"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    trusted = ["--calibration", args.data / "calibration.parquet", "--require", "accuracy>=85%"]
    timed("calibrate", "--model", args.model, *trusted, "--out", work / "baseline")
    drawn = pl.read_parquet(args.data / "test.parquet").sample(args.rows, with_replacement=True, seed=0)
    month = drawn.with_columns(id=pl.int_range(args.rows)).select("id", "label", text=pl.format("{} {}", "text", "id"))
    month.drop("label").write_parquet(work / "month.parquet")
    os.environ["CONFIDE_AUDIT_CACHE"] = str(work / "cache")

    def sample(name, labels):
        return timed("sample", *inputs, *labels, "--rows", 300, "--out", work / f"{name}.csv")

    def run(name, labels):
        return timed("run", *inputs, *labels, "--out", work / name)

    inputs, labels, seconds = [work / "month.parquet", "--baseline", work / "baseline"], [], 0
    for name in ("first", "second"):
        seconds += sample(name, labels)
        sheet = pl.read_csv(work / f"{name}.csv")
        sheet.with_columns(label=month["label"].gather(sheet["id"])).write_csv(work / f"{name}-filled.csv")
        labels += ["--labels", work / f"{name}-filled.csv"]
        seconds += run(name, labels)
    shutil.rmtree(work / "cache")
    alone = run("afresh", labels)
    assert_frame_equal(*(pl.read_parquet(work / name / "rows.parquet") for name in ("second", "afresh")))
    shutil.rmtree(work / "cache")
    sample("afresh", labels[:2])
    assert_frame_equal(*(pl.read_csv(work / f"{name}.csv") for name in ("second", "afresh")))
    print(f"Two rounds take {seconds / alone:.2f} times one run. Their sheet and rows equal those of an empty cache.")


if __name__ == "__main__":
    main()
