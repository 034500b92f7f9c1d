"""What the search for near duplicates costs: beside an encoder, as files grow, and on ten million rows.

python -m benchmarks.speed.near_duplicates DATA WORK BANKING77_MODEL [--cases encoder growth huge]
"""

import argparse
import os
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import auditor
from auditor.core.files import cache_folder
from benchmarks.support.search_timer import search_seconds
from benchmarks.support.tables import print_header, print_row
from benchmarks.support.timing import write_in_parts

TEMPLATE = "Your parcel has left our depot and will be with you before the end of the week, "
LOGGED = {"logits_column": "score", "classes": ["no", "yes"]}


def logged_texts(args, name, rows, template_share=0.0):
    """Return a file of scores, whose texts are eight of Banking77's words, or else the TEMPLATE with two."""
    words = pl.read_parquet(args.data / "banking77" / "reference.parquet")["text"].str.split(" ").explode()
    rng = np.random.default_rng(list(name.encode()))

    def part(start, count):
        drawn = [words[rng.integers(len(words), size=count)] for _ in range(8)]
        is_template, labels = pl.Series(rng.random(count) < template_share), rng.random(count) < 0.5
        templates = pl.concat_str(pl.lit(TEMPLATE), *drawn[:2], separator=" ")
        return pl.select(
            text=pl.when(is_template).then(templates).otherwise(pl.concat_str(drawn, separator=" ")),
            label=pl.Series(np.where(labels, "yes", "no")),
            score=pl.Series(1 / (1 + np.exp(3 - 6 * labels + 2 * rng.normal(size=count)))),
        )

    return write_in_parts(args.work / f"{name}-{rows}.parquet", rows, part)


def logged_baseline(args):
    reference, calibration = (logged_texts(args, name, 5_000, 0.5) for name in ("near-reference", "near-calibration"))
    return auditor.calibrate(calibration, reference=reference, out=args.work / "near-logged", **LOGGED)


def measured_audit(data, baseline, out):
    """Return the CPU seconds of the search and of the whole process, and its peak MB."""
    with search_seconds() as seconds:
        auditor.audit(data, baseline=baseline, out=out, no_pdf=True)
    return seconds[0], time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def print_audit(title, data, baseline, args):
    shutil.rmtree(cache_folder() / "rows", ignore_errors=True)
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        search, total, peak = process.submit(measured_audit, data, baseline, args.work / "audit").result()
    print_row(title, f"{search:.2f}", f"{total:.1f}", search / (total - search), f"{peak:,.0f}")


def encoder(args):
    banking = args.data / "banking77"
    trusted = {role: banking / f"{role}.parquet" for role in ("reference", "calibration")}
    baseline = auditor.calibrate(model=args.model, out=args.work / "banking77", **trusted)
    for _ in range(3):
        print_audit("Banking77 through BERT-tiny, 3,080 rows", banking / "clean_month.parquet", baseline, args)


def growth(args):
    baseline = logged_baseline(args)
    for name, share in (("varied", 0), ("half-template", 0.5)):
        for rows in (20_000, 200_000):
            print_audit(f"logged scores, {name}, {rows:,} rows", logged_texts(args, name, rows, share), baseline, args)


def huge(args):
    data = logged_texts(args, "half-template", 10_000_000, 0.5)
    print_audit("logged scores, half-template, 10,000,000 rows", data, logged_baseline(args), args)


def main():
    cases = {case.__name__: case for case in (encoder, growth, huge)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="keeps the generated files; about 1 GB")
    parser.add_argument("model", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    print_header("run --no-pdf", "CPU seconds of the search", "of the whole run", "added", "peak MB")
    for name in args.cases:
        cases[name](args)


if __name__ == "__main__":
    main()
