"""What reaches the reviewer: findings, the review queue, novelty and ambiguity, beside Datalab and MAPIE.

python -m benchmarks.findings.review_queue DATA WORK [--only queue novelty ambiguity]
"""

import contextlib
import io

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import auditor
from benchmarks.support.encoded_data import arguments, encoded, ground_truth

BUDGET = 200


def audits(args, name, *files):
    """Each file's result and rows.parquet, from one baseline. Every tool gets the same logits and vectors."""
    (reference, classes), (calibration, _) = (encoded(args, name, file) for file in ("reference", "calibration"))
    logged = {"logits_column": "logits", "embedding_column": "embedding"}
    baseline = auditor.calibrate(
        calibration.drop("class"), reference=reference.drop("class"), classes=classes,
        out=args.work / f"{name}-baseline", **logged,
    )  # fmt: skip
    for number, frame in enumerate(files):
        result = auditor.audit(
            frame.drop("class"), baseline=baseline, out=args.work / f"{name}-audit-{number}", no_pdf=True,
            review_budget=BUDGET, **logged,
        )  # fmt: skip
        yield result, pl.read_parquet(result.folder / "rows.parquet")


def probabilities(frame):
    return softmax(frame["logits"].to_numpy().astype(np.float64), axis=1)


def mapie_accuses(calibration, month, classes):
    """The classes whose coverage under MAPIE's pooled 90% sets is below 90%."""
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Logged(ClassifierMixin, BaseEstimator):
        def fit(self, *_):
            self.classes_ = np.arange(classes)
            return self

        def predict_proba(self, rows):
            return rows

        def predict(self, rows):
            return rows.argmax(axis=1)

    mapie = SplitConformalClassifier(Logged().fit(), confidence_level=0.9, prefit=True)
    mapie.conformalize(probabilities(calibration), calibration["class"].to_numpy())
    labels = month["class"].to_numpy()
    covered = mapie.predict_set(probabilities(month))[1][np.arange(len(labels)), labels, 0]
    return int((np.bincount(labels, covered) < 0.9 * np.bincount(labels)).sum())


def datalab_rankings(month):
    """Rows from most to least suspect, by label score and by outlier score."""
    from cleanlab import Datalab

    lab = Datalab({"label": month["class"].to_list()}, label_name="label", verbosity=0)
    with contextlib.redirect_stdout(io.StringIO()):
        lab.find_issues(
            pred_probs=probabilities(month), features=month["embedding"].to_numpy(writable=True),
            issue_types={"label": {}, "outlier": {}},
        )  # fmt: skip
    return [
        np.argsort(lab.get_issues(kind)[f"{kind}_score"].to_numpy(), kind="stable") for kind in ("label", "outlier")
    ]


def queue(args):
    calibration, classes = encoded(args, "banking77", "calibration")
    months = {name: encoded(args, "banking77", name)[0] for name in ("clean_month", "bad_month")}
    for (name, month), (result, _) in zip(months.items(), audits(args, "banking77", *months.values()), strict=True):
        print(
            f"{name}: {result.verdict}; MAPIE has {mapie_accuses(calibration, month, len(classes))} classes under 90%"
        )
        for finding in result.findings:
            if finding.severity != "info":
                print(f"    {finding.severity} {finding.check} {', '.join(finding.classes)}")

    truth = month.join(ground_truth(args, "banking77", "bad_month"), on="id", maintain_order="left")[
        "planted"
    ].to_numpy()
    queued = pl.read_parquet(result.folder / "evidence.parquet").filter(pl.col("queue") <= BUDGET)["row"].to_numpy()
    by_label, by_outlier = datalab_rankings(month)
    mixes = [np.array([*dict.fromkeys([*by_label[:n], *by_outlier])][:BUDGET]) for n in range(BUDGET + 1)]
    print(f"planted rows in the first {BUDGET}, of {(truth != 'none').sum()}:")
    for name, rows in {
        "our queue": queued,
        "Datalab, by label score": mixes[BUDGET],
        "Datalab, by outlier score": mixes[0],
        "Datalab, half from each": mixes[BUDGET // 2],
        "Datalab, the best split in hindsight": max(mixes, key=lambda rows: (truth[rows] != "none").sum()),
    }.items():
        kinds = {kind: int((truth[rows] == kind).sum()) for kind in sorted(set(truth) - {"none"})}
        print(f"    {name}: {sum(kinds.values())} {kinds}")


def novelty(args):
    known, strange = (encoded(args, "clinc150", file)[0] for file in ("test", "out_of_scope"))
    frame = pl.concat([known, strange.with_columns(label=pl.lit(None, pl.String))])
    ((_, rows),) = audits(args, "clinc150", frame)
    outside = frame["label"].is_null()
    print(f"clinc150 out of scope, AUROC: novelty_score {roc_auc_score(outside, rows['novelty_score']):.3f}", end=", ")
    print(f"largest softmax {roc_auc_score(outside, -probabilities(frame).max(axis=1)):.3f}")


def ambiguity(args):
    ((_, rows),) = audits(args, "sst2", encoded(args, "sst2", "test")[0])
    flagged, wrong = rows["flags"].list.contains("ambiguous"), rows["label"] != rows["predicted"]
    inside, outside = wrong.filter(flagged).mean(), wrong.filter(~flagged).mean()
    print(f"sst2: the model errs on {inside:.1%} of {flagged.sum()} ambiguous rows", end=" ")
    print(f"and {outside:.1%} of the other {(~flagged).sum()}: {inside / outside:.1f} times as often")


def main():
    parts = {part.__name__: part for part in (queue, novelty, ambiguity)}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
