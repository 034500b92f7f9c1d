"""The rows a second that each core can feed to an encoder that costs nothing: the limit on a large GPU.

python -m benchmarks.speed.feed_speed DATA WORK BANKING77_MODEL [--rows 200000]

The graph is replaced by a table of its own answers, so all else is a real run: reading, tokenising, every score,
subjects, and the report without its PDF. A card also runs the k-NN's products and its choice of the nearest, so these
are taken away next. The peer is the tokenizer alone, as transformers calls it.
"""

import argparse
import os
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import polars as pl
from tokenizers import Tokenizer

import auditor
from auditor.conformal.search_graph import SearchGraph
from benchmarks.support.timing import many_texts


def remembered(owner, method, key_of):
    """A patch under which the method runs once for each key, and for a key of None."""
    real, answers = getattr(owner, method), {}

    def answer(*given, **options):
        if (key := key_of(*given, **options)) is None:
            return real(*given, **options)
        if key not in answers:
            answers[key] = real(*given, **options)
            answers[key] = [np.array(each) for each in answers[key]]
        return answers[key]

    return patch.object(owner, method, answer)


def batch_key(session, names, feed):
    ids = feed.get("input_ids")
    return None if ids is None else (ids.shape, ids[0].tobytes(), ids[-1].tobytes())


def search_key(graph, queries, blocks, k, *, double, located):
    vectors = queries.numpy()
    return None if double or located else (len(vectors), vectors[0, :8].tobytes(), blocks[0].start)


def core_seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    folder = args.data / "banking77"
    data = many_texts(folder, args.work, args.rows)
    trusted = {"reference": folder / "reference.parquet", "model": str(args.model), "device": "cpu"}
    baseline = auditor.calibrate(folder / "calibration.parquet", out=args.work / "feed-baseline", **trusted)
    tokenizer, texts = Tokenizer.from_file(str(args.model / "tokenizer.json")), pl.read_parquet(data, columns=["text"])
    free_search = remembered(SearchGraph, "closest", search_key)

    def tokenise():
        for part in texts.iter_slices(4096):
            assert all(row.ids for row in tokenizer.encode_batch(part["text"].to_list()))

    def run():
        shutil.rmtree(args.work / "cache" / "rows", ignore_errors=True)
        auditor.audit(data, baseline=baseline, out=args.work / "audit", no_pdf=True, device="cpu", batch_tokens=32_768)

    jobs = {
        "the tokenizer alone": tokenise,
        "`run`, without the encoder's cost": run,
        "and without the search's": free_search(run),
    }
    with remembered(onnxruntime.InferenceSession, "run", batch_key):
        free_search(run)()
        seconds = np.median([[core_seconds(job) for job in jobs.values()] for _ in range(args.repeats)], axis=0)
    print("| | rows a second for each core | of the tokenizer's |\n| --- | --- | --- |")
    for name, took in zip(jobs, seconds, strict=True):
        print(f"| {name} | {args.rows / took:,.0f} | {seconds[0] / took:.0%} |")


if __name__ == "__main__":
    main()
