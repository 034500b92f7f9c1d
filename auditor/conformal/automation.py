"""Selective prediction: the rows to automate at a given error rate, by Learn then Test (Angelopoulos et al., 2021).

Thresholds are tested in a fixed sequence, from strict to loose. One that accepts m rows with k errors passes if
BinomialCDF(k; m, max_error) is at most the available significance level, and the loosest that passes is kept. One early
error would end the sequence, so the level is shared among a few starting points. A sequence that fails loses its
share, and one that reaches the next start hands it on (the fallback procedure of Wiens, 2003).
"""

import math

import numpy as np
from scipy.special import bdtr

from auditor.core.records.rows import Array

SIGNIFICANCE_LEVEL, STARTS, STEPS = 0.05, 3, 100
ACCEPT_ALL = 1e30
ROUNDING = 1e-6
"""A threshold lies this far under the first score that it rejects, so that tied scores are rejected on any machine."""


def min_error_free_rows(max_error: float, significance_level: float = SIGNIFICANCE_LEVEL) -> int:
    """Return how many rows without an error show the error rate to be under `max_error`.

    >>> min_error_free_rows(0.05), min_error_free_rows(0.01)
    (59, 299)
    """
    return math.ceil(math.log(significance_level) / math.log(1 - max_error))


def automation_threshold(scores: Array, wrong: Array, max_error: float, distinct: Array | None = None) -> float | None:
    """Return the score below which rows are automated, or None if no threshold is shown to keep `max_error`.

    A threshold must pass on all rows, since the guarantee is about all, and on the `distinct` ones, since a copy of a
    correct row is no further evidence.
    """
    order = np.argsort(scores, kind="stable")
    subsets = [order] if distinct is None else [order, order[distinct[order]]]
    ordered = scores[subsets[-1]]
    if len(ordered) < min_error_free_rows(max_error):
        return None
    candidates = np.append(ordered[np.unique(np.arange(STEPS) * len(ordered) // STEPS)] - ROUNDING, ACCEPT_ALL)
    p_values = np.max([_error_p_values(scores[rows], wrong[rows], candidates, max_error) for rows in subsets], axis=0)
    passed = candidates[learn_then_test(p_values, np.searchsorted(ordered, candidates), max_error)]
    return float(passed[-1]) if len(passed) else None


def learn_then_test(p_values: Array, accepted: Array, max_error: float, most_starts: int = STARTS) -> Array:
    """Mark the thresholds that pass. They come from strict to loose, each with the number of rows that it accepts."""
    doubling = min_error_free_rows(max_error, SIGNIFICANCE_LEVEL / most_starts) * 2 ** np.arange(most_starts)
    starts = doubling[doubling <= accepted[-1]] if 2 * doubling[0] <= accepted[-1] else [min_error_free_rows(max_error)]
    shares = np.bincount(np.searchsorted(accepted, starts), minlength=len(accepted)) * SIGNIFICANCE_LEVEL / len(starts)
    passed, level = np.zeros(len(accepted), bool), 0.0
    for index, p_value in enumerate(p_values):
        level += shares[index]
        passed[index] = level > 0 and p_value <= level
        level = level if passed[index] else 0.0
    return passed


def _error_p_values(scores: Array, wrong: Array, thresholds: Array, max_error: float) -> Array:
    """Return each threshold's p-value for an error rate under `max_error`. The rows come sorted by their score."""
    accepted = np.searchsorted(scores, thresholds)
    return np.asarray(bdtr(np.append(0, np.cumsum(wrong))[accepted], accepted, max_error))
