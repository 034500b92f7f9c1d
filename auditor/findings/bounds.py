"""Bounds on a rate from weighted rows.

Let the successes have the weights g, the failures b, and let w be the largest weight that a row which could have been a
failure would have had. With A = sum(g), A2 = sum(g^2), B = sum(b) + w and B2 = sum(b^2) + w^2:

    q = BetaQuantile(risk; A^2 / A2, B^2 / B2)
    low = (A2 / A) q / ((A2 / A) q + (B2 / B) (1 - q))

The extra row is Fay and Feuer's (1997) device for weighted rates. With equal weights this is Clopper-Pearson exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv

from auditor.records.rows import Array


@dataclass(frozen=True)
class Side:
    """The successes or the failures of any number of rates."""

    rows: Array
    weight: Array
    squares: Array
    largest: Array


@dataclass(frozen=True)
class Rate:
    successes: Side
    failures: Side

    def __getitem__(self, index: Any) -> "Rate":
        successes, failures = (Side(*(array[index] for array in vars(side).values())) for side in vars(self).values())
        return Rate(successes, failures)

    @property
    def rows(self) -> Array:
        return np.asarray(self.successes.rows + self.failures.rows)

    @property
    def estimate(self) -> Array:
        """NaN without rows."""
        total = self.successes.weight + self.failures.weight
        return np.asarray(self.successes.weight / np.where(total > 0, total, np.nan))

    @property
    def mirror(self) -> "Rate":
        """The rate of failures."""
        return Rate(self.failures, self.successes)

    def times(self, labels: Array | float) -> "Rate":
        """With so many times as many labels, chosen in the same way."""
        successes, failures = (
            Side(side.rows * labels, side.weight, side.squares / labels, side.largest / labels)
            for side in vars(self).values()
        )
        return Rate(successes, failures)

    def low(self, risk: float) -> Array:
        (shape, scale), (other_shape, other_scale) = self._gammas()
        q = betaincinv(shape, other_shape, risk)
        return np.where(self.successes.weight > 0, scale * q / (scale * q + other_scale * (1 - q)), 0)

    def high(self, risk: float) -> Array:
        return np.asarray(1 - self.mirror.low(risk))

    def above(self, target: float) -> Array:
        """The p-value that the rate is over the target: the risk at which `low` reaches it."""
        (shape, scale), (other_shape, other_scale) = self._gammas()
        q = other_scale * target / (other_scale * target + scale * (1 - target))
        return np.where(self.successes.weight > 0, betainc(shape, other_shape, q), 1)

    def _gammas(self) -> list[tuple[Array, Array]]:
        """The shape and scale of the successes' total weight, and of the failures' with the extra row."""
        good, bad = self.successes, self.failures
        some = good.weight > 0
        totals = [
            (np.where(some, good.weight, 1), np.where(some, good.squares, 1)),
            (bad.weight + bad.largest, bad.squares + bad.largest**2),
        ]
        return [(weight**2 / squares, squares / weight) for weight, squares in totals]
