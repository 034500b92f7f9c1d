"""How often `compare` gives each verdict, beside a gate that approves a candidate whose accuracy is within the margin.

python benchmarks/comparisons.py DATA WORK [--trials 1000]

Two real classifiers answer Banking77's held-out rows: the model, and its nearest neighbours. Each trial draws rows with
replacement. Where the two differ, a coin decides which is the old one, so they are equally good in every class.
"""

from collections import Counter

import numpy as np
import polars as pl
from encoded_data import arguments, encoded, numbers

from auditor.comparing.changes import by_the_rows, measure_changes
from auditor.scores.scorer import fit_scorer
from auditor.settings import Method

MARGIN = 0.01


def trial(rng, labels, right, rows, change, weighted, fallen=False):
    """`change` is the true one. `weighted` labels a row four times as often if it is among the hardest fifth."""
    drawn = rng.integers(len(labels), size=rows * (3 if weighted else 1))
    weights = np.where(right[2][drawn], 1.0, 4.0) if weighted else np.ones(rows)
    kept = rng.random(len(drawn)) < 1 / weights
    drawn, weights = drawn[kept], weights[kept]
    flips = right[0][drawn] != right[1][drawn]
    gains = rng.random(len(drawn)) < 0.5 + change / (2 * np.mean(right[0] != right[1]))
    old, new = np.where(flips, ~gains, right[0][drawn]), np.where(flips, gains, right[0][drawn])
    if fallen:
        new &= (labels[drawn] != labels[0]) | (rng.random(len(drawn)) < 0.25)
    table = {
        "label": labels[drawn].astype(str),
        "old_right": old,
        "new_right": new,
        "disagree": old != new,
        "weight": weights,
    }
    changes = measure_changes(pl.DataFrame(table).with_row_index("group").with_columns(unlabelled=False))
    return by_the_rows(changes, MARGIN), changes.overall.change


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    reference = encoded(args, "banking77", "reference")[0]
    held = pl.concat(encoded(args, "banking77", file)[0] for file in ("calibration", "clean_month"))
    scored, labels = (
        fit_scorer(numbers(reference), reference["class"].to_numpy(), Method(), "cpu").score(numbers(held)),
        held["class"].to_numpy(),
    )
    hard = scored.knn.min(axis=1) > np.quantile(scored.knn.min(axis=1), 0.8)
    right = scored.predicted == labels, scored.knn.argmin(axis=1) == labels, hard
    cases = {
        "equally good": (0, False),
        "worse by the margin": (-MARGIN, False),
        "2 points better, but one class loses 3 in 4": (0.02, True),
    }
    print(
        "| candidate | labels | better | no_worse | undecided | worse | gate: not lower | gate: within the margin |\n"
        + "| --- " * 8
        + "|"
    )
    for title, (change, fallen) in cases.items():
        for rows, weighted in ((500, False), (3_000, False), (1_000, True)):
            rng = np.random.default_rng(0)
            verdicts, changes = zip(
                *(trial(rng, labels, right, rows, change, weighted, fallen) for _ in range(args.trials)), strict=True
            )
            shares = [Counter(verdicts)[name] / args.trials for name in ("better", "no_worse", "undecided", "worse")]
            shares += [np.mean(np.array(changes) >= least) for least in (0, -MARGIN)]
            print(
                f"| {title} | {'about 1,200, weighted' if weighted else f'{rows:,}'} | "
                f"{' | '.join(f'{each:.1%}' for each in shares)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
