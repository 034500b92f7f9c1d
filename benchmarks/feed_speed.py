"""The rows a second that each core can feed to an encoder that costs nothing: the limit on a large GPU.

python benchmarks/feed_speed.py DATA WORK BANKING77_MODEL [--rows 200000]

The graph is replaced by a table of its own answers, so all else is a real run: reading, tokenising, the k-NN on the
CPU, every score, subjects, and the report without its PDF. The peer is the tokenizer alone, as transformers calls it.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import polars as pl
from scale import many_texts
from tokenizers import Tokenizer

import auditor


class RememberedGraph:
    """Stands in for `InferenceSession.run`. The encoder runs once for each batch, and never again."""

    def __init__(self):
        self.answers, self.real = {}, onnxruntime.InferenceSession.run

    def run(self, session, names, feed):
        if "input_ids" not in feed:
            return self.real(session, names, feed)
        ids = feed["input_ids"]
        key = ids.shape, ids[0].tobytes(), ids[-1].tobytes()
        if key not in self.answers:
            self.answers[key] = self.real(session, names, feed)
        return self.answers[key]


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
    folder, graph = args.data / "banking77", RememberedGraph()
    data = many_texts(folder, args.work, args.rows)
    trusted = {"reference": folder / "reference.parquet", "model": str(args.model), "device": "cpu"}
    baseline = auditor.calibrate(folder / "calibration.parquet", out=args.work / "feed-baseline", **trusted)
    tokenizer, texts = Tokenizer.from_file(str(args.model / "tokenizer.json")), pl.read_parquet(data)["text"]
    options = {"device": "cpu", "batch_tokens": 32_768}
    jobs = {
        "the tokenizer alone": lambda: [
            len([row.ids for row in tokenizer.encode_batch(part.to_series().to_list())])
            for part in texts.to_frame().iter_slices(4096)
        ],
        "`run`": lambda: auditor.audit(data, baseline=baseline, out=args.work / "feed-audit", no_pdf=True, **options),
    }
    with patch.object(onnxruntime.InferenceSession, "run", lambda *given: graph.run(*given)):
        jobs["`run`"]()
        seconds = np.median([[core_seconds(job) for job in jobs.values()] for _ in range(args.repeats)], axis=0)
    print("| | rows a second for each core | of the tokenizer's |\n| --- | --- | --- |")
    for name, took in zip(jobs, seconds, strict=True):
        print(f"| {name} | {args.rows / took:,.0f} | {seconds[0] / took:.0%} |")


if __name__ == "__main__":
    main()
