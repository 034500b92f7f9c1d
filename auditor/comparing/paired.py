"""The change in a rate between two models on the same rows. Only the rows that flipped bear on it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from auditor.findings.bounds import Rate, Side
from auditor.records.rows import Array

RISK = 0.025
"""Of each one-sided statement, so that the interval is a two-sided 95% one."""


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
    def p_fall(self) -> float:
        return _more_than(self.lost, self.gained, self.largest)

    @property
    def p_rise(self) -> float:
        return _more_than(self.gained, self.lost, self.largest)

    @property
    def interval(self) -> tuple[float, float]:
        """Weighted rows count as so many even ones as give the same variance, with one more of the largest weight."""
        weights = np.concatenate([self.lost, self.gained, [self.largest]])
        unit = weights @ weights / weights.sum()
        lost, gained, rows = self.lost.sum() / unit, self.gained.sum() / unit, self.total / unit
        return tango_low(lost, gained, rows), -tango_low(gained, lost, rows)


def _more_than(these: Array, those: Array, largest: float) -> float:
    """With equal weights this is McNemar's exact test, one-sided.

    >>> round(_more_than(np.ones(5), np.ones(0), 1), 6)
    0.03125
    """
    sides = (Side(*np.array([len(each), each.sum(), each @ each, largest])) for each in (these, those))
    return float(Rate(*sides).above(0.5))


def tango_low(lost: float, gained: float, rows: float) -> float:
    """The lower bound of (gained - lost) / rows, by Tango's (1998) score interval."""
    low, high = -1.0, (gained - lost) / rows
    for _ in range(50):
        change = (low + high) / 2
        linear = -lost - gained + (2 * rows - gained + lost) * change
        likeliest_loss = (math.sqrt(max(linear**2 + 8 * rows * lost * change * (1 - change), 0)) - linear) / (4 * rows)
        spread = math.sqrt(max(rows * (2 * likeliest_loss + change * (1 - change)), 0))
        low, high = (change, high) if gained - lost - rows * change > -ndtri(RISK) * spread else (low, change)
    return low
