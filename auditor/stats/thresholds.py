"""Which cut made some logged decisions, and what other cuts would give."""

import math
from typing import NamedTuple

import numpy as np

from auditor.core.records.decisions import CutPoint
from auditor.core.records.rows import Array
from auditor.core.thresholds import Cut, reach
from auditor.stats.bounds import Rate, Side
from auditor.stats.rates import Rates, ranged
from auditor.stats.sums import PROBABILITY_BAND

LEAST_DIFFERING = 3
MOST_LEFT = 0.1
"""A cut explains decisions if at most this share of their differences from the audited ones is left."""


class CutFit(NamedTuple):
    differing: int  # decisions that are not those of the audited cut
    explained_by: Cut | None


def fit_cut(probabilities: Array, decided: Array, audited: Cut) -> CutFit:
    """Takes each row's probability of the cut's class, and whether that class was the decision."""
    differing = int(((probabilities >= reach(audited.value)) != decided).sum())
    if differing < LEAST_DIFFERING or decided.all() or not decided.any():
        return CutFit(differing, None)
    values, places = np.unique(probabilities, return_inverse=True)
    wrong = (~decided).sum() + np.bincount(places, 2.0 * decided - 1).cumsum()[:-1]  # with the cut just over each value
    if not len(wrong) or wrong.min() > MOST_LEFT * differing:
        return CutFit(differing, None)
    best = np.flatnonzero(wrong == wrong.min())
    cuts = (_shortest_between(values[place], values[place + 1]) for place in best[:100])
    return CutFit(differing, Cut(audited.label, min(cuts, key=lambda value: len(repr(value)))))


def _shortest_between(passed_over: float, answered: float) -> float:
    """Returns the cut with the fewest digits that parts the two.

    >>> _shortest_between(0.1984, 0.2031), _shortest_between(0.3, 0.35)
    (0.2, 0.35)
    """
    for digits in range(1, 10):
        step = math.floor(answered * 10**digits + 1e-3)
        if 0 < (value := step / 10**digits) < 1 and passed_over < reach(value) <= answered:
            return float(value)
    return float(min(answered, 1 - 1e-9))


def cut_curve(rates: Rates, cut: Cut, risk: float) -> list[CutPoint]:
    """Returns the model's own precision and recall at each of the curve's cuts that has labelled rows above it."""
    bands = np.array([int(name) for name in rates.groups(PROBABILITY_BAND).names])
    with_label, without = (
        rates.rate(metric, [cut.label], PROBABILITY_BAND)[:, 0].either_side
        for metric in ("recall", "false_positive_rate")
    )

    def rows(sides: Rate, inside: Array) -> Side:
        nothing = Rate.of_counts(np.zeros(()), np.zeros(()))
        return Rate.pooled([nothing, *(sides[place] for place in np.flatnonzero(inside))]).successes

    points = []
    for place, value in enumerate(cut.curve_cuts):
        hits = rows(with_label, above := bands > place)
        precision, recall = Rate(hits, rows(without, above)), Rate(hits, rows(with_label, ~above))
        if precision.rows and recall.rows:
            points.append(CutPoint(cut=value, precision=ranged(precision, risk), recall=ranged(recall, risk)))
    return points
