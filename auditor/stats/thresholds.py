"""Infers the decision threshold behind logged predictions, and measures what other thresholds would give."""

import math
from typing import NamedTuple

import numpy as np

from auditor.core.records.figures import CutPoint
from auditor.core.records.rows import Array
from auditor.core.thresholds import Threshold, with_rounding_allowance
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.rates import Rates, with_bounds
from auditor.stats.sums import PROBABILITY_BAND

LEAST_DIFFERING = 3
MAX_UNEXPLAINED = 0.1
"""A threshold explains the decisions if it leaves at most this share of their differences from the audited ones."""


class InferredThreshold(NamedTuple):
    differing: int  # decisions that differ from those of the audited threshold
    explained_by: Threshold | None


def infer_threshold(probabilities: Array, decided: Array, audited: Threshold) -> InferredThreshold:
    """Find the threshold on a class's `probabilities` that explains for which rows that class was `decided`."""
    differing = int(((probabilities >= with_rounding_allowance(audited.value)) != decided).sum())
    if differing < LEAST_DIFFERING or decided.all() or not decided.any():
        return InferredThreshold(differing, None)
    values, value_of_row = np.unique(probabilities, return_inverse=True)
    # The decisions left unexplained by a threshold just above each value.
    errors = (~decided).sum() + np.bincount(value_of_row, 2.0 * decided - 1).cumsum()[:-1]
    if not len(errors) or errors.min() > MAX_UNEXPLAINED * differing:
        return InferredThreshold(differing, None)
    best = np.flatnonzero(errors == errors.min())
    thresholds = (_shortest_between(values[index], values[index + 1]) for index in best[:100])
    return InferredThreshold(differing, Threshold(audited.label, min(thresholds, key=lambda value: len(repr(value)))))


def _shortest_between(rejected: float, accepted: float) -> float:
    """Return the threshold with the fewest digits that separates the two probabilities.

    >>> _shortest_between(0.1984, 0.2031), _shortest_between(0.3, 0.35)
    (0.2, 0.35)
    """
    for digits in range(1, 10):
        step = math.floor(accepted * 10**digits + 1e-3)
        value = step / 10**digits
        if 0 < value < 1 and rejected < with_rounding_allowance(value) <= accepted:
            return float(value)
    return float(min(accepted, 1 - 1e-9))


def threshold_curve(rates: Rates, threshold: Threshold, level: float) -> list[CutPoint]:
    """Return the model's precision and recall, with bounds at `level`, at each threshold with labelled rows above."""
    bands = np.array([int(name) for name in rates.groups(PROBABILITY_BAND).names])
    positives, negatives = (
        rates.rate(metric, [threshold.label], PROBABILITY_BAND)[:, 0].all_as_successes
        for metric in ("recall", "false_positive_rate")
    )

    def sum_over_bands(by_band: Rate, inside: Array) -> WeightSums:
        empty = Rate.of_counts(np.zeros(()), np.zeros(()))
        return Rate.pooled([empty, *(by_band[band] for band in np.flatnonzero(inside))]).successes

    points = []
    for band, value in enumerate(threshold.curve_thresholds):
        above = bands > band
        hits = sum_over_bands(positives, above)
        precision, recall = Rate(hits, sum_over_bands(negatives, above)), Rate(hits, sum_over_bands(positives, ~above))
        if precision.rows and recall.rows:
            bounded_precision, bounded_recall = with_bounds(precision, level), with_bounds(recall, level)
            points.append(CutPoint(cut=value, precision=bounded_precision, recall=bounded_recall))
    return points
