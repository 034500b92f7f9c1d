"""Gives estimates their two-sided 95% intervals: rates, means over rows, and means over classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from auditor.core.records.estimates import Estimate
from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate

TAIL = 0.025


def rate_estimates(rate: Rate, tail: float = TAIL) -> list[Estimate | None]:
    """Return the estimate of each of the rates, or None where no row counts towards it."""
    columns = (np.ravel(column).tolist() for column in (rate.estimate, rate.low(tail), rate.high(tail), rate.rows))
    return [
        Estimate(estimate=estimate, low=low, high=high, rows=round(rows)) if round(rows) else None
        for estimate, low, high, rows in zip(*columns, strict=True)
    ]


def rate_estimate(rate: Rate) -> Estimate | None:
    (estimate,) = rate_estimates(rate)
    return estimate


def mean_interval(total: int, squares: int, rows: int, largest: int) -> tuple[float, float] | None:
    """Return Student's interval for the mean of integers from 0 to `largest`, given their sum and sum of squares."""
    if rows < 2:
        return None
    margin = float(stdtrit(rows - 1, 1 - TAIL)) * ((squares * rows - total**2) / (rows - 1)) ** 0.5 / rows
    return max(total / rows - margin, 0), min(total / rows + margin, largest)


@dataclass(frozen=True)
class MacroAverage:
    """The mean over classes of a figure from 0 to 1. Each class's figure is a weighted mean over some of the rows."""

    figures: Array
    weights: Array  # the total weight behind each class's figure
    rows: int
    variance: float  # of the mean
    bias: float  # of the mean, as far as it is known
    row_weight: float  # what a typical row adds to `weights`
    extra_errors: float = 1  # each bound allows for this many, as Clopper-Pearson's does for 1

    @property
    def estimate(self) -> float:
        return float(self.figures.mean().clip(0, 1))

    def with_interval(self, missing_weight: float, missing_share: float = 0) -> Estimate:
        """Return the estimate with an interval that allows for the worst case on labels that are missing.

        Those could add `missing_weight` to all the `weights` together, and decide `missing_share` of the mean besides.
        """
        unbiased = min(max(self.estimate - self.bias, 0), 1)
        low = self._lower_bound(self.figures, min(self.estimate, unbiased), missing_weight)
        high = 1 - self._lower_bound(1 - self.figures, 1 - max(self.estimate, unbiased), missing_weight)
        low, high = max(low - missing_share * self.estimate, 0), min(high + missing_share * (1 - self.estimate), 1)
        return Estimate(estimate=self.estimate, low=low, high=high, rows=self.rows)

    def _lower_bound(self, figures: Array, mean: float, missing_weight: float) -> float:
        """Return a quantile of the beta distribution with this mean and variance, less what missing labels could cost.

        A class without errors adds no variance, however few its rows. So an extra error is added where it costs most.
        """
        error = float((figures * self.row_weight / (self.weights + self.row_weight)).max()) / len(figures)
        mean, variance = mean - self.extra_errors * error, self.variance + self.extra_errors * error**2
        if not 0 < variance < mean * (1 - mean):
            return 0
        size = mean * (1 - mean) / variance - 1
        bound = min(float(betaincinv(mean * size, (1 - mean) * size, TAIL)), mean)
        return bound - largest_loss(figures, self.weights, missing_weight) / len(figures)


def largest_loss(figures: Array, weights: Array, added: float) -> float:
    """Return the most that the figures' sum can lose if rows of this total weight, all scoring 0, join the classes.

    Class c loses f m / (w + m) from the weight m. At the optimum, w + m is proportional to sqrt(f w) wherever m > 0.

    >>> round(largest_loss(np.array([1, 1, 1]), np.array([1, 1, 100]), 2), 9)
    1.0
    """
    if not added or not (can_lose := figures > 0).any():
        return 0
    order = np.argsort(weights[can_lose] / figures[can_lose])
    figures, weights = figures[can_lose][order], weights[can_lose][order]
    roots, totals = np.sqrt(figures * weights).cumsum(), weights.cumsum() + added
    gains_weight = np.sqrt(figures * weights) * totals / roots >= weights * (1 - 1e-12)
    return float((figures.cumsum() - roots**2 / totals)[gains_weight].max())
