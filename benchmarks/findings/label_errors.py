"""Average precision for wrong labels: `label_error_score` beside the best of cleanlab's three scores.

python -m benchmarks.findings.label_errors DATA WORK [--only banking77 sst2] [--mode baseline]
"""

import numpy as np
import polars as pl
from cleanlab.rank import get_label_quality_scores
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

from auditor.core.records.rows import Encoded, Rows
from auditor.core.settings import Method, RunPlan
from auditor.data.keys import row_keys
from auditor.data.near_duplicates.clusters import cluster_keys, row_links
from auditor.data.near_duplicates.twins import Inputs
from auditor.data.texts import text_starts
from auditor.runner.baseline.base import FitOptions
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.single_label import fit_single_label
from auditor.runner.folds import FOLDS, Folds
from auditor.runner.scoring import Shard, score_shard
from benchmarks.support.encoded_data import arguments, encoded, ground_truth

METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
WITH_MODEL = {
    "banking77": ("reference", "calibration", "clean_month"),
    "clinc150": ("reference", "calibration", "test"),
    "sst2": ("reference", "calibration", "test"),
    "cola": ("train", "validation"),
}
WITHOUT_MODEL = {
    "noisy_agnews": ("data",),
    "banking77": ("reference",),
    "clinc150": ("calibration", "test"),
    "sst2": ("reference",),
    "cola": ("train",),
}


def labelled(frame, *, texts=True):
    """Return the rows as the product holds them, in the order of their keys. `row` is the index in `frame`."""
    frame = frame.with_row_index("row").with_columns(key=row_keys(Rows(0, frame))).sort("key", "class")
    logits = frame["logits"].to_numpy() if "logits" in frame else np.empty((frame.height, 0), np.float32)
    columns = frame.select("row", "id", "label", text=pl.col("text") if texts else pl.lit(None, pl.String))
    rows = Encoded(logits, frame["embedding"].to_numpy(), texts=text_starts(columns))
    return EncodedRows(columns, frame["key"].to_numpy(), frame["class"].to_numpy().astype(np.int64), rows)


def ours(rows, baseline):
    facts = rows.frame.select("row", duplicate=False, seen_in_training=False)
    facts = facts.with_columns(label=None, rejected_label=None, design_weight=0, label_missing=False)
    shard = Shard(Rows(0, rows.frame), rows.labels, facts)
    return score_shard(shard, rows.encoded, baseline, RunPlan()).select("row", "label_error_score")


def precision(wrong, *tables):
    return average_precision_score(wrong, pl.concat(tables).sort("row")["label_error_score"])


def cleanlab(wrong, labels, probabilities):
    scores = (get_label_quality_scores(labels, probabilities, method=method) for method in METHODS)
    return [average_precision_score(wrong, -score) for score in scores]


def skewed(frame, classes, seed):
    """Keep from all of a class's rows down to a tenth; of two classes, a fifth of the first."""
    kept = [0.2, 1] if classes == 2 else np.random.default_rng(0).permutation(np.geomspace(1, 0.1, classes))
    return frame.filter(np.random.default_rng(seed).random(frame.height) < np.take(kept, frame["class"]))


def plant(frame, noise, rate, classes, seed):
    """uniform: any other class. near: the class with the nearest mean vector. runner-up: the model's best other."""
    rng, labels = np.random.default_rng(seed), frame["class"].to_numpy()
    wrong = rng.random(len(labels)) < rate
    if noise == "uniform":
        others = (labels + rng.integers(1, classes, len(labels))) % classes
    elif noise == "near":
        means = normalize(np.eye(classes)[labels].T @ normalize(frame["embedding"].to_numpy()))
        others = (means @ means.T - 9 * np.eye(classes)).argmax(axis=1)[labels]
    else:
        others = (frame["logits"].to_numpy() - 1e9 * np.eye(classes)[labels]).argmax(axis=1)
    return frame.with_columns(pl.Series("class", np.where(wrong, others, labels))), wrong


def from_baseline(args, name):
    files, names = zip(*(encoded(args, name, file) for file in WITH_MODEL[name]), strict=True)
    if len(files) == 2:
        files = files[0], files[1][::2], files[1][1::2]
    classes = len(names[0])
    for sizes in ("as given", "skewed"):
        reference, calibration, audited = (
            skewed(frame, classes, seed) if sizes == "skewed" else frame for seed, frame in enumerate(files)
        )
        baselines = {
            texts: fit_single_label(
                labelled(reference, texts=texts), labelled(calibration, texts=texts), names[0], Method(), FitOptions()
            )
            for texts in (True, False)
        }
        probabilities = softmax(audited["logits"].to_numpy().astype(np.float64), axis=1)
        for noise in ("uniform", "near", "runner-up")[: 1 if classes == 2 else 3]:
            draws = []
            for seed in range(args.draws):
                frame, wrong = plant(audited, noise, args.rate, classes, seed)
                found = [precision(wrong, ours(labelled(frame, texts=t), each)) for t, each in baselines.items()]
                draws.append(found + cleanlab(wrong, frame["class"].to_numpy(), probabilities))
            with_texts, without, *peer = np.mean(draws, axis=0)
            won = sum(draw[0] >= max(draw[2:]) for draw in draws)
            yield name, sizes, noise, with_texts, max(peer), f"{won} of {args.draws}", without


def in_folds(frame, wrong, names):
    """Return our average precision, and cleanlab's on our probabilities and on a regression of the four other folds."""
    rows = labelled(frame)
    clusters, _ = cluster_keys(row_links(Inputs(rows.frame), np.arange(len(rows))), rows.keys, rows.labels)
    folds = Folds(rows, None, None, names, Method(), np.zeros(len(rows), bool), clusters)
    tables, (same, own) = [], np.zeros((2, len(rows), len(names)))
    for fold in range(FOLDS):
        baseline, audited = folds.fit(fold, "cpu")
        tables.append(ours(audited, baseline))
        indices, rest = audited.frame["row"].to_numpy(), rows.take(folds.fold != fold)
        same[indices] = softmax(audited.encoded.logits.astype(np.float64), axis=1)
        model = LogisticRegression(C=10, max_iter=1000).fit(normalize(rest.encoded.vectors), rest.labels)
        own[np.ix_(indices, model.classes_)] = model.predict_proba(normalize(audited.encoded.vectors))
    return precision(wrong, *tables), *(max(cleanlab(wrong, frame["class"].to_numpy(), p)) for p in (same, own))


def without_model(args, name):
    files, names = zip(*(encoded(args, name, file, model=False) for file in WITHOUT_MODEL[name]), strict=True)
    frame, classes = pl.concat(files), len(names[0])
    if name == "noisy_agnews":
        truth = frame.join(ground_truth(args, name, "data"), on="id", maintain_order="left")
        yield name, "as given", "real", *in_folds(frame, truth["label"] != truth["original_label"], names[0])
        return
    for sizes, rows in (("as given", frame), ("skewed", skewed(frame, classes, 0))):
        for noise in ("uniform", "near")[: 1 if classes == 2 else 2]:
            yield name, sizes, noise, *in_folds(*plant(rows, noise, args.rate, classes, 0), names[0])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WITHOUT_MODEL), default=list(WITHOUT_MODEL))
    parser.add_argument("--mode", nargs="+", choices=["baseline", "no-model"], default=["baseline", "no-model"])
    parser.add_argument("--rate", type=float, default=0.1, help="the share of labels made wrong")
    parser.add_argument("--draws", type=int, default=5, help="plantings averaged in each cell from a baseline")
    args = parser.parse_args()
    modes = {
        "baseline": (from_baseline, WITH_MODEL, ["draws won", "ours without texts"]),
        "no-model": (without_model, WITHOUT_MODEL, ["cleanlab, four folds"]),
    }
    behind = 0
    for mode in args.mode:
        cells, sets, extra = modes[mode]
        heads = ["data", "class sizes", "noise", "ours", "cleanlab", *extra]
        print(f"\n{mode}\n\n| {' | '.join(heads)} |\n{'| --- ' * len(heads)}|")
        for name in (name for name in sets if name in args.only):
            for cell in cells(args, name):
                print(f"| {' | '.join(x if isinstance(x, str) else f'{x:.3f}' for x in cell)} |", flush=True)
                behind += cell[3] < cell[4]
    print(f"\nCells in which cleanlab is ahead: {behind}")


if __name__ == "__main__":
    main()
