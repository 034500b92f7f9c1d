"""Weighted calibration rows: which of them are kept as a uniform sample, and sums of weights over all of them.

Conformal quantiles and exact tests need exchangeable rows. Keeping each row with probability weight / largest weight
gives those (rejection sampling). Requirements, thresholds and the figures at approval use every row, by its weight.
"""

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.data.keys import uniform_draws
from auditor.stats.bounds import Rate, WeightSums

WEIGHT, KEPT = "calibration_weight", "kept"
"""The columns that weighted calibration rows have."""


def draw_kept(keys: Array, labels: Array, weights: Array) -> Array:
    """Mark the rows of the uniform sample. A label that is no class has no conformal score, so it is never kept."""
    is_class = labels >= 0
    return np.asarray(is_class & (uniform_draws(keys, "calibration") * weights[is_class].max(initial=0) < weights))


def kept_mask(rows: pl.DataFrame) -> Array:
    return rows[KEPT].to_numpy() if KEPT in rows else np.ones(rows.height, bool)


def relative_weights(rows: pl.DataFrame) -> Array:
    """Return each row's weight over the largest one."""
    weights = rows[WEIGHT].to_numpy() if WEIGHT in rows else np.ones(rows.height)
    return np.asarray(weights / weights.max())


def split_sums(values: Array, weights: Array, cuts: Array) -> Array:
    """Return 2 x 3 x cuts: of the rows below each cut and of the others, the number, the weight and its squares.

    >>> split_sums(np.array([0.9, 0.1, 0.5]), np.array([1, 0.5, 0.5]), np.array([0.5]))[..., 0].tolist()
    [[1.0, 0.5, 0.25], [2.0, 1.5, 1.25]]
    """
    order = np.argsort(values, kind="stable")
    terms, n_below = weights[order] ** np.arange(3)[:, None], np.searchsorted(values[order], cuts)
    from_start, from_end = (np.pad(each.cumsum(axis=1), ((0, 0), (1, 0))) for each in (terms, terms[:, ::-1]))
    return np.array([from_start[:, n_below], from_end[:, len(values) - n_below]])


def rate_of_sums(successes: Array, failures: Array) -> Rate:
    """Return the rate of two sides of `split_sums`. Any row could have had the largest weight, which is 1."""
    sides = (WeightSums(rows, weight, squares, np.ones_like(rows)) for rows, weight, squares in (successes, failures))
    return Rate(*sides)
