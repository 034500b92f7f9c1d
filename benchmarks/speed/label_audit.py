"""A label audit without a model, beside sentence-transformers, cross-validated logistic regression and Datalab.

python -m benchmarks.speed.label_audit DATA/noisy_agnews WORK [--rows 1000]

Each side runs as a process of its own, so its imports count. Downloads and exports are made beforehand, and the peer
gets the batch size that was fastest on a sample. Our second run reads the labels with half of the errors corrected.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES, TRIAL_ROWS = (8, 16, 32, 64), 512
PEER = """
import sys
import numpy as np, polars as pl
from cleanlab import Datalab
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

data, encoder, batch_size, out = sys.argv[1:]
rows = pl.read_parquet(data)
model = SentenceTransformer(encoder, device="cpu")
vectors = model.encode(rows["text"].to_list(), batch_size=int(batch_size))  # it sorts the texts by length
labels = rows["label"].to_numpy()
probabilities = cross_val_predict(LogisticRegression(max_iter=400), vectors, labels, cv=5, method="predict_proba")
lab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
lab.find_issues(pred_probs=probabilities, features=vectors)
lab.report()
np.save(out, 1 - lab.get_issues("label")["label_score"].to_numpy())
"""


def timed(*arguments, statuses=(0,)):
    """Run Python with these arguments, and return the seconds."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def best_batch_size(texts):
    """Time the peer's encoder on batches drawn from all the sorted texts, which are as even as the whole file's."""
    from sentence_transformers import SentenceTransformer

    model, largest = SentenceTransformer(ENCODER, device="cpu"), max(BATCH_SIZES)
    ordered = sorted(texts, key=len)
    starts = np.linspace(0, len(ordered) - largest, TRIAL_ROWS // largest + 2).astype(int)[1:-1]
    seconds = dict.fromkeys(BATCH_SIZES, 0.0)
    model.encode(ordered[:largest])
    for start in starts:
        for size in BATCH_SIZES:
            began = time.perf_counter()
            model.encode(ordered[start : start + largest], batch_size=size)
            seconds[size] += time.perf_counter() - began
    return min(seconds, key=seconds.get)


def peer(file, work, batch_size):
    """Return the seconds, and each row's score for a wrong label."""
    seconds = timed("-c", PEER, file, ENCODER, batch_size, work / "peer.npy")
    return seconds, np.load(work / "peer.npy")


def ours(file, work, *options, empty_cache=True):
    """Return the seconds of the whole command, PDF included, and each row's score for a wrong label."""
    if empty_cache:
        shutil.rmtree(work / "cache" / "rows", ignore_errors=True)
    shutil.rmtree(work / "audit", ignore_errors=True)
    seconds = timed("-m", "auditor", "run", file, "--out", work / "audit", *options, statuses=(0, 1, 4))
    return seconds, pl.read_parquet(work / "audit" / "rows.parquet")["label_error_score"].to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first rows")
    args = parser.parse_args()
    work = args.work / "label-audit"
    work.mkdir(parents=True, exist_ok=True)
    os.environ["CONFIDE_AUDIT_CACHE"] = str(work / "cache")

    rows = pl.read_parquet(args.data / "data.parquet", n_rows=args.rows)
    answers = pl.read_parquet(args.data / "data.answers.parquet")
    truth = rows.join(answers, on="id", maintain_order="left")["original_label"]
    is_corrected = pl.int_range(pl.len()) % 2 == 0
    corrected = rows.with_columns(label=pl.when(is_corrected).then(truth).otherwise("label"))
    for name, table in {"given": rows, "corrected": corrected, "few": rows.head(100)}.items():
        table.write_parquet(work / f"{name}.parquet")
    given = work / "given.parquet"
    ours(work / "few.parquet", work, "--precision", "int8")  # makes both exports
    batch_size = best_batch_size(rows["text"])

    peer_seconds, scores = peer(given, work, batch_size)
    print("| | seconds | peer's time over this | average precision |\n| --- | --- | --- | --- |")

    def show(title, labelled, seconds, scores):
        precision = average_precision_score(labelled["label"] != truth, scores)
        print(f"| {title} | {seconds:.1f} | {peer_seconds / seconds:.2f} | {precision:.3f} |", flush=True)
        return seconds

    show(f"sentence-transformers in batches of {batch_size}, logistic regression, Datalab", rows, peer_seconds, scores)
    show("`run --precision fp32`", rows, *ours(given, work, "--precision", "fp32"))
    first = show("`run`", rows, *ours(given, work))
    second = show("`run`, corrected labels", corrected, *ours(work / "corrected.parquet", work, empty_cache=False))
    print(f"\nThe second run takes {second / first:.0%} of the first one's time.")


if __name__ == "__main__":
    main()
