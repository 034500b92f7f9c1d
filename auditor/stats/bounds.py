"""Confidence bounds on a rate that is measured on weighted rows.

Let the successes have the weights g, the failures b, and let w be the largest weight that a row which could have been a
failure would have had. With A = sum(g), A2 = sum(g^2), B = sum(b) + w and B2 = sum(b^2) + w^2:

    q = BetaQuantile(significance level; A^2 / A2, B^2 / B2)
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

WEIGHT_POWERS = (0, 1, 2, 1, 1, 2, 1, 2)
"""Each field of `WeightSums` holds this power of the weights."""
LARGEST_FIELD = 3


@dataclass(frozen=True)
class WeightSums:
    """The sums of weights over the successes, or over the failures. Each array has one element for each rate."""

    rows: Array
    weight: Array
    squares: Array
    largest: Array
    missing_weight: Array | float = 0  # of the rows without a label that could be on this side
    missing_squares: Array | float = 0
    provisional_weight: Array | float = 0  # of this side's rows that a missing label could move to the other side
    provisional_squares: Array | float = 0

    def __getitem__(self, index: Any) -> "WeightSums":
        return WeightSums(*(array[index] for array in np.broadcast_arrays(*vars(self).values())))

    def scaled(self, factor: float) -> "WeightSums":
        """Return the sums with every row's weight multiplied by `factor`."""
        fields = zip(vars(self).values(), WEIGHT_POWERS, strict=True)
        return WeightSums(*(sums * factor**power for sums, power in fields))


@dataclass(frozen=True)
class Rate:
    """One or more weighted shares of successes. `low` and `high` are one-sided confidence bounds."""

    successes: WeightSums
    failures: WeightSums

    @staticmethod
    def of_array(sums: Array) -> "Rate":
        return Rate(WeightSums(*sums[0]), WeightSums(*sums[1]))

    @staticmethod
    def of_counts(successes: Array, failures: Array) -> "Rate":
        """Return the rate of rows that all weigh 1."""
        return Rate(*(WeightSums(rows, rows, rows, np.ones(np.shape(rows))) for rows in (successes, failures)))

    @staticmethod
    def pooled(parts: Iterable["Rate"]) -> "Rate":
        """Return the rate over the rows of all the parts: sums add up, and the largest weight is the maximum."""
        sums = np.stack([part.as_array() for part in parts])
        total = sums.sum(axis=0)
        total[:, LARGEST_FIELD] = sums[:, :, LARGEST_FIELD].max(axis=0)
        return Rate.of_array(total)

    def as_array(self) -> Array:
        """Return the sums as an array of sides x fields of a `WeightSums` x rates."""
        fields = np.broadcast_arrays(*vars(self.successes).values(), *vars(self.failures).values())
        return np.array(fields, float).reshape(2, len(WEIGHT_POWERS), *fields[0].shape)

    def __getitem__(self, index: Any) -> "Rate":
        return Rate(self.successes[index], self.failures[index])

    def scaled(self, factor: float) -> "Rate":
        return Rate(self.successes.scaled(factor), self.failures.scaled(factor))

    @property
    def rows(self) -> Array:
        return np.asarray(self.successes.rows + self.failures.rows)

    @property
    def estimate(self) -> Array:
        """Return the weighted share of successes, which is NaN without rows."""
        total = self.successes.weight + self.failures.weight
        return np.asarray(self.successes.weight / np.where(total > 0, total, np.nan))

    @property
    def complement(self) -> "Rate":
        """Return the rate of failures."""
        return Rate(self.failures, self.successes)

    @property
    def all_as_successes(self) -> "Rate":
        """Return a rate in which this one's successes and failures all count as successes."""
        return Rate.pooled([self, self.complement])

    def with_more_labels(self, factor: Array | float) -> "Rate":
        """Return the sums expected from `factor` times as many labels, sampled by the same design."""
        successes, failures = (
            replace(
                side,
                rows=side.rows * factor,
                squares=side.squares / factor,
                largest=side.largest / factor,
                missing_squares=side.missing_squares / factor,
                provisional_squares=side.provisional_squares / factor,
            )
            for side in vars(self).values()
        )
        return Rate(successes, failures)

    def expected_at(self, true_rate: Array) -> "Rate":
        """Return the sums expected from the same number of labels if the rate were `true_rate`."""
        total = self.successes.weight + self.failures.weight

        def expected(side: WeightSums, share: Array) -> WeightSums:
            has_rows = side.weight > 0
            typical_weight = np.where(has_rows, side.squares / np.where(has_rows, side.weight, 1), side.largest)
            return replace(
                side,
                rows=share * self.rows,
                weight=share * total,
                squares=share * total * typical_weight,
                provisional_squares=side.provisional_weight * typical_weight,
            )

        return Rate(expected(self.successes, true_rate), expected(self.failures, 1 - true_rate))

    def low(self, significance_level: Array | float) -> Array:
        (shape, scale), (failure_shape, failure_scale) = self._gamma_parameters()
        q = betaincinv(shape, failure_shape, significance_level)
        return np.where(self._has_certain_successes, scale * q / (scale * q + failure_scale * (1 - q)), 0)

    def high(self, significance_level: Array | float) -> Array:
        return np.asarray(1 - self.complement.low(significance_level))

    def p_value_above(self, target: Array | float) -> Array:
        """Return the p-value for the rate being above the target: the level at which the lower bound reaches it."""
        (shape, scale), (failure_shape, failure_scale) = self._gamma_parameters()
        q = failure_scale * target / (failure_scale * target + scale * (1 - target))
        return np.where(self._has_certain_successes, betainc(shape, failure_shape, q), 1)

    @property
    def _has_certain_successes(self) -> Array:
        return np.asarray(self.successes.weight * (1 - 1e-9) > self.successes.provisional_weight)

    def _gamma_parameters(self) -> list[tuple[Array, Array]]:
        """Return the gamma shape and scale of the successes' total weight, and of the failures' with the extra row."""
        good, bad, is_certain = self.successes, self.failures, self._has_certain_successes
        certain_weight = np.where(is_certain, good.weight - good.provisional_weight, 1)
        certain_squares = np.where(is_certain, good.squares - good.provisional_squares, 1)
        failure_weight = bad.weight + bad.missing_weight + bad.largest
        failure_squares = bad.squares + bad.missing_squares + bad.largest**2
        totals = (certain_weight, certain_squares), (failure_weight, failure_squares)
        return [(weight**2 / squares, squares / weight) for weight, squares in totals]
