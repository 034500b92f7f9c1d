"""Bounds on a rate from weighted rows.

Let the successes have the weights g, the failures b, and let w be the largest weight that a row which could have been a
failure would have had. With A = sum(g), A2 = sum(g^2), B = sum(b) + w and B2 = sum(b^2) + w^2:

    q = BetaQuantile(risk; A^2 / A2, B^2 / B2)
    low = (A2 / A) q / ((A2 / A) q + (B2 / B) (1 - q))

The extra row is Fay and Feuer's (1997) device for weighted rates. With equal weights this is Clopper-Pearson exactly.
A row whose label is missing counts among the failures for the low bound, and among the successes for the high one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv

from auditor.core.records.rows import Array

POWERS = (0, 1, 2, 1, 1, 2, 1, 2)
"""Each field of a Side holds this power of the weights."""
LARGEST = 3


@dataclass(frozen=True)
class Side:
    """The successes or the failures of any number of rates."""

    rows: Array
    weight: Array
    squares: Array
    largest: Array
    missing_weight: Array | float = 0  # of the rows without a label that could be on this side
    missing_squares: Array | float = 0
    provisional_weight: Array | float = 0  # of this side's rows that a missing label could move to the other side
    provisional_squares: Array | float = 0

    def scaled(self, factor: float) -> "Side":
        """Returns the same rows, each so many times as heavy."""
        return Side(*(each * factor**power for each, power in zip(vars(self).values(), POWERS, strict=True)))


@dataclass(frozen=True)
class Rate:
    successes: Side
    failures: Side

    @staticmethod
    def of_array(sums: Array) -> "Rate":
        return Rate(Side(*sums[0]), Side(*sums[1]))

    @staticmethod
    def of_counts(successes: Array, failures: Array) -> "Rate":
        """This is for rows that all weigh the same."""
        return Rate(*(Side(rows, rows, rows, np.ones(np.shape(rows))) for rows in (successes, failures)))

    @staticmethod
    def pooled(parts: Iterable["Rate"]) -> "Rate":
        """The sums of separate rows add up, and the largest weight is that of any part."""
        sums = np.stack([each.as_array() for each in parts])
        total = sums.sum(axis=0)
        total[:, LARGEST] = sums[:, :, LARGEST].max(axis=0)
        return Rate.of_array(total)

    def as_array(self) -> Array:
        """Its first axis is the side, and its second the side's fields."""
        fields = np.broadcast_arrays(*vars(self.successes).values(), *vars(self.failures).values())
        return np.array(fields, float).reshape(2, len(POWERS), *fields[0].shape)

    def __getitem__(self, index: Any) -> "Rate":
        successes, failures = (
            Side(*(array[index] for array in np.broadcast_arrays(*vars(side).values()))) for side in vars(self).values()
        )
        return Rate(successes, failures)

    def scaled(self, factor: float) -> "Rate":
        return Rate(self.successes.scaled(factor), self.failures.scaled(factor))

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

    @property
    def either_side(self) -> "Rate":
        """A rate whose successes are all the rows that bear on this one."""
        return Rate.pooled([self, self.mirror])

    def times(self, labels: Array | float) -> "Rate":
        """With so many times as many labels, chosen in the same way."""
        successes, failures = (
            replace(
                side,
                rows=side.rows * labels,
                squares=side.squares / labels,
                largest=side.largest / labels,
                missing_squares=side.missing_squares / labels,
                provisional_squares=side.provisional_squares / labels,
            )
            for side in vars(self).values()
        )
        return Rate(successes, failures)

    def at_truth(self, truth: Array) -> "Rate":
        """Returns the sums that as many labels would give on average, were this the rate."""
        good, bad = self.successes, self.failures
        total = good.weight + bad.weight

        def expected(side: Side, share: Array) -> Side:
            some = side.weight > 0
            typical = np.where(some, side.squares / np.where(some, side.weight, 1), side.largest)
            return replace(
                side,
                rows=share * self.rows,
                weight=share * total,
                squares=share * total * typical,
                provisional_squares=side.provisional_weight * typical,
            )

        return Rate(expected(good, truth), expected(bad, 1 - truth))

    def low(self, risk: float) -> Array:
        (shape, scale), (other_shape, other_scale) = self._gammas()
        q = betaincinv(shape, other_shape, risk)
        return np.where(self._has_sure_successes, scale * q / (scale * q + other_scale * (1 - q)), 0)

    def high(self, risk: float) -> Array:
        return np.asarray(1 - self.mirror.low(risk))

    def above(self, target: Array | float) -> Array:
        """The p-value that the rate is over the target: the risk at which `low` reaches it."""
        (shape, scale), (other_shape, other_scale) = self._gammas()
        q = other_scale * target / (other_scale * target + scale * (1 - target))
        return np.where(self._has_sure_successes, betainc(shape, other_shape, q), 1)

    @property
    def _has_sure_successes(self) -> Array:
        return np.asarray(self.successes.weight * (1 - 1e-9) > self.successes.provisional_weight)

    def _gammas(self) -> list[tuple[Array, Array]]:
        """The shape and scale of the successes' total weight, and of the failures' with the extra row."""
        good, bad = self.successes, self.failures
        sure_weight, sure_squares = good.weight - good.provisional_weight, good.squares - good.provisional_squares
        totals = [
            (np.where(self._has_sure_successes, sure_weight, 1), np.where(self._has_sure_successes, sure_squares, 1)),
            (bad.weight + bad.missing_weight + bad.largest, bad.squares + bad.missing_squares + bad.largest**2),
        ]
        return [(weight**2 / squares, squares / weight) for weight, squares in totals]
