"""How often is a multi-label rule called met although the truth lies just under it?

python -m benchmarks.error_rates.open_labels DATA WORK [--trials 300]

Each trial draws labelled rows from a real model's logged scores. Every rule asks for a hair more than the true rate, so
every "met" is wrong. Either two in three of the model's errors are left open, or the model is right on every row but
for those with the most labels, one in a hundred, where every label is missed and as many others are given.
"""

import numpy as np
import polars as pl
from sklearn.metrics import precision_recall_fscore_support

from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import HELD_OUT
from benchmarks.support.simulation import Auditor, Pool
from benchmarks.support.tables import print_header, print_row

ROWS, CALIBRATION_ROWS, THRESHOLD = 150, 1_500, 0.2
METRICS = ("precision", "recall", "f1", "accuracy")


class Cells(Pool):
    """A drawn file is a table already."""

    def table(self, file):
        return file.rows


class Drawn:
    slices = None

    def __init__(self, rng, size, classes, truth, scores, open_share=0.0):
        drawn = rng.integers(len(truth), size=size)
        left_open = (truth != (scores >= THRESHOLD))[drawn] & (rng.random((size, len(classes))) < open_share)
        cells = pl.DataFrame(np.where(left_open, np.nan, truth[drawn]), classes).fill_nan(None).cast(pl.Int8)
        texts = rng.integers(2**62, size=size).astype(str)
        self.rows = pl.DataFrame({"text": texts, "label": cells.to_struct(), "logits": scores[drawn]})


def failing_whole(rng, truth):
    """Return scores that are right on all rows but the hundredth with the most labels."""
    given = truth.copy()
    for row in np.argsort(-truth.sum(axis=1), kind="stable")[: len(truth) // 100]:
        given[row] = np.isin(
            np.arange(truth.shape[1]), rng.permutation(np.flatnonzero(~truth[row]))[: truth[row].sum()]
        )
    return np.where(given, 0.6, 0.01) + rng.random(truth.shape) / 10


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=300)
    args = parser.parse_args()
    print_header("data", "fault", *METRICS)
    for name, files in HELD_OUT.items():
        rng = np.random.default_rng(0)
        rows = pl.concat(pl.read_parquet(args.data / name / f"{file}.parquet") for file in files)
        logged = rows["scores"].struct.unnest()
        classes = logged.columns
        truth = rows.select(pl.col("labels").list.contains(each).alias(each) for each in classes).to_numpy()
        faults = {
            "errors left open": (logged.to_numpy(), 2 / 3),
            "rows that fail whole": (failing_whole(rng, truth), 0),
        }
        for fault, (scores, open_share) in faults.items():
            given = scores >= THRESHOLD
            true = [*precision_recall_fscore_support(truth, given, average="micro")[:3], (truth == given).all(1).mean()]
            rules = [f"{metric}>={value + 1e-6:.6f}" for metric, value in zip(METRICS, true, strict=True)]
            reference, calibration = (Drawn(rng, CALIBRATION_ROWS, classes, truth, scores) for _ in range(2))
            pool = Cells(reference.rows, calibration.rows, classes, multi_label=True, threshold=THRESHOLD)
            simulator = Auditor(pool, calibration, predictors="entmax", max_reference=200)
            months = (Drawn(rng, ROWS, classes, truth, scores, open_share).rows for _ in range(args.trials))
            audits = (simulator.audit(month, rules, severity={"too_good": "info"}) for month in months)
            met = [[each.status == "met" for each in audit.requirements] for audit in audits]
            print_row(name, fault, *np.mean(met, axis=0).tolist())


if __name__ == "__main__":
    main()
