"""Banking77's model reduced to its answers: coverage, false alarms, and the verdict on the bad month.

python -m benchmarks.conformal.answers DATA WORK [--splits 200]
"""

from collections import Counter

import numpy as np
import polars as pl
from scipy.special import softmax

import auditor
from auditor.core.records.rows import UNKNOWN, Rows
from auditor.data.keys import row_keys
from benchmarks.support.encoded_data import arguments, encoded
from benchmarks.support.simulation import Auditor, Pool

REFUSED = 0.02


def logged(args, file):
    """The model's answers, a few of them turned into refusals, with confidences in tenths."""
    frame, classes = encoded(args, "banking77", file)
    probabilities = softmax(frame["logits"].to_numpy(), axis=1)
    refused = row_keys(Rows(0, frame)) % 1000 < 1000 * REFUSED
    answers = np.where(refused, UNKNOWN, probabilities.argmax(axis=1))
    return frame.drop("logits").with_columns(
        said=pl.Series([classes[each] if each >= 0 else "I cannot help with that." for each in answers]),
        sure=probabilities.max(axis=1).round(1),
    ), classes


def unchanged(held, classes, sure, splits):
    """A third of the held-out rows is the reference, and each split halves the rest."""
    rows = held.select("label", "text", answer="said", **({"confidence": "sure"} if sure else {}))
    reference, rest = rows[: held.height // 3], rows[held.height // 3 :]
    pool = Pool(reference, rest, classes, **({"confidence_column": "confidence"} if sure else {}))
    labels, verdicts, figures = held["class"].to_numpy()[held.height // 3 :], Counter(), []
    for seed in range(splits):
        calibration, audited = np.array_split(np.random.default_rng(seed).permutation(rest.height), 2)
        audit = Auditor(pool, pool.file(calibration, labels[calibration])).audit(pool.file(audited, labels[audited]))
        verdicts[audit.verdict] += 1
        knn, entmax = audit.predictors[0], audit.predictors[2]
        figures.append([knn.coverage, entmax.coverage, knn.mean_set_size, entmax.mean_set_size])
    cells = [f"{each:.3f}" for each in np.mean(figures, axis=0)] + [
        f"{verdicts[name] / splits:.1%}" for name in ("fail", "warn")
    ]
    print(f"| {'answer and confidence' if sure else 'answer'} | {' | '.join(cells)} |", flush=True)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--splits", type=int, default=200)
    args = parser.parse_args()
    (calibration, classes), (clean, _), (bad, _) = (
        logged(args, file) for file in ("calibration", "clean_month", "bad_month")
    )
    print("| logged | knn coverage | entmax coverage | knn size | entmax size | fail | warn |\n" + "| --- " * 7 + "|")
    for sure in (False, True):
        unchanged(pl.concat([calibration, clean]).sample(fraction=1, shuffle=True, seed=0), classes, sure, args.splits)
    columns = ["id", "text", "label", "said"]
    for given, reference in {"with": logged(args, "reference")[0].select(columns), "without": None}.items():
        baseline = auditor.calibrate(
            calibration.select(columns), reference=reference, answer_column="said", out=args.work / "answers"
        )
        for name, month in {"clean_month": clean, "bad_month": bad}.items():
            result = auditor.audit(month.select(columns), baseline=baseline, out=args.work / f"answers-{name}")
            print(
                f"{name}, {given} a reference file: {result.verdict}, coverage {result.predictors[0].coverage:.3f}. "
                f"{result.summary}"
            )


if __name__ == "__main__":
    main()
