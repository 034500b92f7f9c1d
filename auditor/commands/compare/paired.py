"""The change in a rate between two models on the same rows. Only the rows that flipped bear on it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate, Side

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
        return more_than(self.lost, self.gained, self.largest)

    @property
    def p_rise(self) -> float:
        return more_than(self.gained, self.lost, self.largest)

    @property
    def interval(self) -> tuple[float, float]:
        """Weighted rows count as so many even ones as give the same variance, with one more of the largest weight."""
        weights = np.concatenate([self.lost, self.gained, [self.largest]])
        unit = weights @ weights / weights.sum()
        lost, gained, rows = self.lost.sum() / unit, self.gained.sum() / unit, self.total / unit
        return tango_low(lost, gained, rows), -tango_low(gained, lost, rows)


@dataclass(frozen=True)
class Change:
    """What several readings of the same rows prove between them.

    A reading is some flips, and the weights of the rows whose outcome it leaves open. Those count against whatever is
    to be proven: as lost for a rise or a lower bound, and as gained for a fall or an upper bound.
    """

    readings: list[tuple[Flips, Array]]

    @property
    def _worst(self) -> list[Flips]:
        return [replace(flips, lost=np.concatenate([flips.lost, unknown])) for flips, unknown in self.readings]

    @property
    def _best(self) -> list[Flips]:
        return [replace(flips, gained=np.concatenate([flips.gained, unknown])) for flips, unknown in self.readings]

    @property
    def p_fall(self) -> float:
        return min(each.p_fall for each in self._best)

    @property
    def p_rise(self) -> float:
        return min(each.p_rise for each in self._worst)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = max(each.interval[0] for each in self._worst), min(each.interval[1] for each in self._best)
        return min(low, high), max(low, high)


def more_than(these: Array, those: Array, largest: float) -> float:
    """With equal weights this is McNemar's exact test, one-sided.

    >>> round(more_than(np.ones(5), np.ones(0), 1), 6)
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
