"""Selective prediction: the rows to automate at a given error rate, by Learn then Test (Angelopoulos et al., 2021).

Thresholds are tested in a fixed sequence, from strict to loose. One that accepts m rows with k errors passes if
BinomialCDF(k; m, max_error) is at most the available significance level, and the loosest that passes is kept. One early
error would end the sequence, so the level is shared among a few starting points. A sequence that fails loses its
share, and one that reaches the next start hands it on (the fallback procedure of Wiens, 2003).
"""

import math

import numpy as np

from auditor.core.records.rows import Array

SIGNIFICANCE_LEVEL, STARTS = 0.05, 3


def min_error_free_rows(max_error: float, significance_level: float = SIGNIFICANCE_LEVEL) -> int:
    """Return how many rows without an error show the error rate to be under `max_error`.

    >>> min_error_free_rows(0.05), min_error_free_rows(0.01)
    (59, 299)
    """
    return math.ceil(math.log(significance_level) / math.log(1 - max_error))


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
