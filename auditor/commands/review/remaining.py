"""Estimates from a recheck how many of a file's first labels are wrong, and so how many its corrections leave."""

from dataclasses import dataclass

import numpy as np

from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.labelled import LabelledFile
from auditor.data.labels.design import Design
from auditor.data.labels.recheck import first_weights
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.requirements import bound_level_of


@dataclass(frozen=True)
class WrongLabels:
    could_be_drawn: Array  # marks the rows with a first label that the recheck stands for
    shares: tuple[float, float, float]  # of those that are wrong: the estimate, and its lower and upper bound
    confidence: float  # that both bounds hold

    def remaining(self, rechecked: list[int], overturned: list[int]) -> tuple[int, list[int]]:
        """Return the number of labels that were not rechecked, and how many are wrong: estimate, low and high.

        The overturned labels are known, so taking them from bounds on the total gives bounds of the same confidence.
        """
        total, found = int(self.could_be_drawn.sum()), int(self.could_be_drawn[overturned].sum())
        others = total - int(self.could_be_drawn[rechecked].sum())
        estimate, low, high = (share * total - found for share in self.shares)
        return others, np.clip([round(estimate), np.floor(low), np.ceil(high)], 0, others).astype(int).tolist()


def estimate_wrong_labels(data: LabelledFile, first: Design, recheck: Design, overturned: Array) -> WrongLabels | None:
    """Return None if no rechecked row had a first label.

    This counts the file's labels, so a row weighs the inverse of its probability of being rechecked, whatever its
    first weight. Where those are equal, the shares are the audit's `label_error`.
    """
    assert data.trusted is not None and recheck.weights is not None
    own = first_weights(data, first)
    could_be_drawn = (own > 0) & (data.labels != UNLABELLED)
    rows = np.flatnonzero(could_be_drawn & (recheck.weights > 0))
    weights, is_wrong = recheck.weights[rows] / own[rows], np.isin(rows, overturned)
    is_judged = data.trusted.labels[rows] != UNLABELLED
    if not is_judged.any():
        return None
    missing = np.append(weights[~is_judged], np.full(recheck.deleted - first.deleted, weights.mean()))

    def sums(side: Array) -> WeightSums:
        totals = len(side), side.sum(), (side**2).sum(), weights.max(), missing.sum(), (missing**2).sum()
        return WeightSums(*map(np.asarray, totals))

    rate, level = Rate(sums(weights[is_wrong]), sums(weights[is_judged & ~is_wrong])), bound_level_of(recheck)
    shares = float(rate.estimate), float(rate.low(level)), float(rate.high(level))
    return WrongLabels(could_be_drawn, shares, 1 - 2 * level)
