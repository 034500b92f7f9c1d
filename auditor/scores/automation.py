"""Which rows may go without a person, at a promised error: Learn then Test (Angelopoulos et al., 2021).

Thresholds are tried from strict to loose. With k errors among the m rows that one accepts, it passes if
BinomialCDF(k; m, E) is at most the risk in hand, and the loosest that passes is kept. One early error would end such a
walk, so the risk is shared among a few starts. A walk that fails loses its share, and one that reaches the next start
hands it on (the fallback procedure of Wiens, 2003).
"""

import math

import numpy as np
from scipy.special import bdtr

from auditor.records.rows import Array

RISK, STARTS, STEPS = 0.05, 3, 100
LARGEST_DOUBT = 1e30
ROUNDING = 1e-6
"""A threshold lies this far under the first score that it rejects, so that tied scores are rejected on any machine."""


def least_rows(max_error: float, risk: float = RISK) -> int:
    """Rows without an error that prove the rate.

    >>> least_rows(0.05), least_rows(0.01)
    (59, 299)
    """
    return math.ceil(math.log(risk) / math.log(1 - max_error))


def automation_threshold(doubts: Array, wrong: Array, max_error: float) -> float | None:
    """Rows are accepted where their doubt is under it. None if no rows can be shown to keep the promise."""
    order = np.argsort(doubts, kind="stable")
    doubts, errors = doubts[order], np.append(0, np.cumsum(wrong[order]))
    if len(doubts) < least_rows(max_error):
        return None
    candidates = np.append(doubts[np.unique(np.arange(STEPS) * len(doubts) // STEPS)] - ROUNDING, LARGEST_DOUBT)
    accepted = np.searchsorted(doubts, candidates)
    doubling = least_rows(max_error, RISK / STARTS) * 2 ** np.arange(STARTS)
    starts = doubling[doubling <= len(doubts)] if doubling[1] <= len(doubts) else [least_rows(max_error)]
    shares = np.bincount(np.searchsorted(accepted, starts), minlength=len(candidates)) * RISK / len(starts)
    kept, risk = None, 0.0
    for threshold, rows, share in zip(candidates.tolist(), accepted, shares, strict=True):
        risk += share
        if risk and bdtr(errors[rows], rows, max_error) <= risk:
            kept = threshold
        else:
            risk = 0
    return kept
