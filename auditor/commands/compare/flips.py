"""Tests and intervals for the change in a rate between two models. Only rows that flipped carry evidence."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate, WeightSums

LEVEL = 0.025
"""The significance level of each one-sided test, which makes the interval a two-sided 95% one."""
NO_ROWS = np.empty(0)


class Flips(NamedTuple):
    """The weights of the rows that went from right to wrong and the other way.

    A row whose outcome is unknown counts against what is to be shown: as lost for a rise or a lower bound, and as
    gained for a drop or an upper bound.
    """

    lost: Array
    gained: Array
    total: float  # the weight of all rows
    largest: float  # the weight that one more flipped row could have had
    unknown: Array = NO_ROWS

    @property
    def p_drop(self) -> float:
        return sign_test(self.lost, np.append(self.gained, self.unknown), self.largest)

    @property
    def p_rise(self) -> float:
        return sign_test(self.gained, np.append(self.lost, self.unknown), self.largest)

    @property
    def interval(self) -> tuple[float, float]:
        """Return Tango's interval at the effective sample size."""
        worst = self._effective_counts(np.append(self.lost, self.unknown), self.gained)
        lost, gained, rows = self._effective_counts(self.lost, np.append(self.gained, self.unknown))
        return tango_low(*worst), -tango_low(gained, lost, rows)

    def _effective_counts(self, lost: Array, gained: Array) -> tuple[float, float, float]:
        """Return the effective numbers of lost, gained and all rows, allowing for one more of the largest weight."""
        weights = np.concatenate([lost, gained, [self.largest]])
        unit = weights @ weights / weights.sum()
        return lost.sum() / unit, gained.sum() / unit, self.total / unit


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
