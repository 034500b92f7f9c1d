"""Near duplicates: what an audit flags, beside brute force and Datalab.

python -m benchmarks.findings.near_duplicates DATA WORK --banking77-model MODEL
"""

import contextlib
import io
import re
import time

import numpy as np
import polars as pl
from cleanlab import Datalab
from sklearn.feature_extraction.text import CountVectorizer

import auditor
from benchmarks.support.encoded_data import arguments, encoded
from benchmarks.support.search_timer import search_seconds
from benchmarks.support.tables import print_header, print_row

LOGGED = {"logits_column": "logits", "embedding_column": "embedding"}


def shingles(text):
    plain = re.sub(r"[\W_]+", " ", re.sub(r"\d+", "0", text.casefold())).strip()
    return [plain[start : start + 5] for start in range(max(1, len(plain) - 4))]


def brute_force(texts, others):
    """Return texts x others: whether their Jaccard similarity reaches 0.7."""
    matrix = CountVectorizer(analyzer=shingles, binary=True).fit_transform([*texts, *others])
    sizes, near = np.diff(matrix.indptr), []
    for start in range(0, len(texts), 1_000):
        rows = slice(start, min(start + 1_000, len(texts)))
        shared = (matrix[rows] @ matrix[len(texts) :].T).toarray()
        near.append(10 * shared >= 7 * (sizes[rows, None] + sizes[len(texts) :] - shared))
    return np.vstack(near)


def datalab(frame):
    """Return rows x rows of the near duplicates that Datalab finds in the embeddings, and its CPU seconds."""
    start, lab = time.process_time(), Datalab({"text": frame["text"].to_list()}, verbosity=0)
    with contextlib.redirect_stdout(io.StringIO()):
        lab.find_issues(features=frame["embedding"].to_numpy(writable=True), issue_types={"near_duplicate": {}})
    seconds, near = time.process_time() - start, np.zeros((frame.height, frame.height), bool)
    for row, twins in enumerate(lab.get_issues("near_duplicate")["near_duplicate_sets"]):
        near[row, np.array(twins, int)] = True
    return near, seconds


def audit_flags(frame, out, **options):
    """Return each row's flags, and the CPU seconds of the search."""
    with search_seconds() as seconds:
        result = auditor.audit(frame.drop("class"), out=out, no_pdf=True, **LOGGED, **options)
    return pl.read_parquet(result.folder / "rows.parquet")["flags"].list, seconds[0]


def compare(title, truth, flags, seconds, peer, peer_seconds):
    ours = flags.to_numpy()
    found = (ours & truth).sum(), (ours & ~truth).sum(), f"{seconds:.2f}"
    print_row(title, truth.sum(), *found, (peer & truth).sum(), (peer & ~truth).sum(), f"{peer_seconds:.2f}")


def banking77(args):
    files = ("reference", "calibration", "clean_month")
    (reference, classes), (calibration, _), (month, _) = (encoded(args, "banking77", file) for file in files)
    trusted = {"reference": reference.drop("class"), "classes": classes}
    baseline = auditor.calibrate(calibration.drop("class"), out=args.work / "near-baseline", **trusted, **LOGGED)
    flags, seconds = audit_flags(month, args.work / "near-audit", baseline=baseline)
    both = pl.concat(encoded(args, "banking77", file, model=False)[0] for file in ("clean_month", "reference"))
    peer, peer_seconds = datalab(both)
    truth, in_reference = brute_force(month["text"], reference["text"]), peer[: month.height, month.height :]
    title = "Banking77, near a training row"
    compare(title, truth.any(axis=1), flags.contains("near_training"), seconds, in_reference.any(axis=1), peer_seconds)


def noisy_agnews(args):
    """The search reads only texts and labels, so the distances to the classes' means stand in for a model."""
    frame, classes = encoded(args, "noisy_agnews", "data", model=False)
    labels, vectors = frame["class"].to_numpy(), frame["embedding"].to_numpy()
    means = np.array([vectors[labels == label].mean(axis=0) for label in range(len(classes))])
    logged = frame.with_columns(logits=vectors @ means.T - (means**2).sum(axis=1) / 2)
    flags, seconds = audit_flags(logged, args.work / "near-audit", classes=classes)
    truth = brute_force(frame["text"], frame["text"]) & ~np.eye(frame.height, dtype=bool)
    peer, peer_seconds = datalab(frame)
    for title, flag, counted in (
        ("noisy_agnews, near another row", "near_duplicate", True),
        ("the same, under another label", "conflicting_label", labels[:, None] != labels),
    ):
        rows, peer_rows = ((near & counted).any(axis=1) for near in (truth, peer))
        compare(title, rows, flags.contains(flag), seconds, peer_rows, peer_seconds)


def main():
    args = arguments(__doc__).parse_args()
    print_header("rows", "brute force", "found", "false", "CPU seconds", "Datalab: found", "others", "CPU seconds")
    banking77(args)
    noisy_agnews(args)


if __name__ == "__main__":
    main()
