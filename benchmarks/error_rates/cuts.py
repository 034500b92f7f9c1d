"""`--threshold auto` beside MAPIE's risk control, and beside the threshold that merely looks right.

    python -m benchmarks.error_rates.cuts DATA WORK [--calibrations 300]

Each calibration draws 5,000 rows from a problem's held-out rows. All those rows give the truth at each threshold.
"""

import warnings

import numpy as np
import polars as pl
from mapie.risk_control import BinaryClassificationController

from auditor.core.messages import InputError
from auditor.core.records.rows import Encoded
from auditor.core.rules import parse_rule
from auditor.core.thresholds import DEFAULT_THRESHOLD, with_rounding_allowance
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import choose_threshold
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import RareClass, precision_and_recall
from benchmarks.support.tables import print_header, print_row

ROWS, NO_THRESHOLD = 5_000, 2.0
RULES = {
    "goemotions/fear": ("precision", 0.6),
    "goemotions/love": ("precision", 0.7),
    "goemotions/optimism": ("precision", 0.6),
    "nber_multi/IO": ("precision", 0.5),
    "20news/3": ("precision", 0.9),
    "20news/16": ("precision", 0.9),
    "goemotions/sadness": ("recall", 0.7),
    "20news/5": ("recall", 0.9),
}


def auto(problem, drawn, metric, target):
    frame = pl.DataFrame({"text": pl.repeat(None, ROWS, dtype=pl.String, eager=True)})
    logits = problem.pool.logits[drawn]
    rows = EncodedRows(frame, np.arange(ROWS, dtype=np.uint64), problem.labels[drawn], Encoded(logits, logits))
    try:
        return choose_threshold(rows, problem.classes, [parse_rule(f"{metric}[{problem.label}]>={target}")]).value
    except InputError:
        return NO_THRESHOLD


def with_mapie(problem, drawn, metric, target):
    """Return the threshold that MAPIE chooses, with its default candidates and correction."""
    controller = BinaryClassificationController(lambda p: np.column_stack([1 - p, p]), metric, target, 0.95)
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(DEFAULT_THRESHOLD.probabilities(problem.pool.logits[drawn]), problem.labels[drawn])
    return NO_THRESHOLD if controller.best_predict_param is None else max(float(controller.best_predict_param), 1e-12)


def looks_right(problem, drawn, metric, target):
    """Return the most useful threshold at which the calibration rows themselves keep the rule."""
    probabilities = DEFAULT_THRESHOLD.probabilities(problem.pool.logits[drawn])
    order = np.argsort(-probabilities)
    hits = np.cumsum(problem.labels[drawn][order])
    kept = probabilities[order][hits / (np.arange(1, ROWS + 1) if metric == "precision" else hits[-1]) >= target]
    return kept[-1 if metric == "precision" else 0] if len(kept) else NO_THRESHOLD


def main():
    parser = arguments(__doc__)
    parser.add_argument("--calibrations", type=int, default=300)
    args = parser.parse_args()
    methods = {"auto": auto, "MAPIE": with_mapie, "looks right": looks_right}
    print_header("problem", "share", "rule", *methods)
    for name, (metric, target) in RULES.items():
        problem, cells = RareClass(args.data, name), []
        probabilities, promised = DEFAULT_THRESHOLD.probabilities(problem.pool.logits), int(metric == "recall")
        for method in methods.values():
            draws = (
                np.random.default_rng(seed).integers(len(probabilities), size=ROWS) for seed in range(args.calibrations)
            )
            thresholds = np.array([method(problem, drawn, metric, target) for drawn in draws])
            truths = np.array(
                [
                    precision_and_recall(problem.labels, probabilities >= with_rounding_allowance(threshold))
                    for threshold in thresholds
                ]
            )
            broken, other = (
                (truths[:, promised] < target) & (thresholds != NO_THRESHOLD),
                truths[:, 1 - promised] * (thresholds != NO_THRESHOLD),
            )
            cells.append(f"{other.mean():.1%} ({broken.mean():.1%})")
        print_row(name, float(problem.labels.mean()), f"{metric} {target:.0%}", *cells)


if __name__ == "__main__":
    main()
