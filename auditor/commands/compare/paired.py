"""Tests and intervals for the change in a rate between two models. Only rows that flipped carry evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate, WeightSums

LEVEL = 0.025
"""The significance level of each one-sided test, which makes the interval a two-sided 95% one."""


@dataclass(frozen=True)
class Flips:
    """The weights of the rows that went from right to wrong and the other way."""

    lost: Array
    gained: Array
    total: float  # the weight of all rows
    largest: float  # the weight that one more flipped row could have had

    @property
    def change(self) -> float:
        return float(self.gained.sum() - self.lost.sum()) / self.total

    @property
    def p_drop(self) -> float:
        return sign_test(self.lost, self.gained, self.largest)

    @property
    def p_rise(self) -> float:
        return sign_test(self.gained, self.lost, self.largest)

    @property
    def interval(self) -> tuple[float, float]:
        """Return Tango's interval at the effective sample size, with one more row of the largest weight."""
        weights = np.concatenate([self.lost, self.gained, [self.largest]])
        unit = weights @ weights / weights.sum()
        lost, gained, rows = self.lost.sum() / unit, self.gained.sum() / unit, self.total / unit
        return tango_low(lost, gained, rows), -tango_low(gained, lost, rows)


@dataclass(frozen=True)
class Change:
    """The strongest conclusion that any of several weightings of the same rows supports.

    Each has its flips, and the weights of the rows whose outcome is unknown. Those count against what is to be shown:
    as lost for a rise or a lower bound, and as gained for a drop or an upper bound.
    """

    weightings: list[tuple[Flips, Array]]

    @property
    def _worst(self) -> list[Flips]:
        return [replace(flips, lost=np.concatenate([flips.lost, unknown])) for flips, unknown in self.weightings]

    @property
    def _best(self) -> list[Flips]:
        return [replace(flips, gained=np.concatenate([flips.gained, unknown])) for flips, unknown in self.weightings]

    @property
    def p_drop(self) -> float:
        return min(flips.p_drop for flips in self._best)

    @property
    def p_rise(self) -> float:
        return min(flips.p_rise for flips in self._worst)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = max(flips.interval[0] for flips in self._worst), min(flips.interval[1] for flips in self._best)
        return min(low, high), max(low, high)


def sign_test(wins: Array, losses: Array, largest: float) -> float:
    """Return the one-sided p-value that the wins outweigh the losses. With equal weights it is McNemar's exact test.

    >>> round(sign_test(np.ones(5), np.ones(0), 1), 6)
    0.03125
    """
    sides = (WeightSums(*np.array([len(side), side.sum(), side @ side, largest])) for side in (wins, losses))
    return float(Rate(*sides).p_value_above(0.5))


def tango_low(lost: float, gained: float, rows: float) -> float:
    """Return the lower bound of (gained - lost) / rows, by bisection on Tango's (1998) score statistic."""
    low, high = -1.0, (gained - lost) / rows
    for _ in range(50):
        change = (low + high) / 2
        linear = -lost - gained + (2 * rows - gained + lost) * change
        likeliest_loss = (math.sqrt(max(linear**2 + 8 * rows * lost * change * (1 - change), 0)) - linear) / (4 * rows)
        spread = math.sqrt(max(rows * (2 * likeliest_loss + change * (1 - change)), 0))
        low, high = (change, high) if gained - lost - rows * change > -ndtri(LEVEL) * spread else (low, change)
    return low
