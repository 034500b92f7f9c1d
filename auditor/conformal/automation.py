"""Which rows may go without a person, at a promised error: Learn then Test (Angelopoulos et al., 2021).

Thresholds are tried from strict to loose. With k errors among the m rows that one accepts, it passes if
BinomialCDF(k; m, E) is at most the risk in hand, and the loosest that passes is kept. One early error would end such a
walk, so the risk is shared among a few starts. A walk that fails loses its share, and one that reaches the next start
hands it on (the fallback procedure of Wiens, 2003).
"""

import math

import numpy as np
from scipy.special import bdtr

from auditor.core.records.rows import Array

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


def automation_threshold(doubts: Array, wrong: Array, max_error: float, distinct: Array | None = None) -> float | None:
    """Rows are accepted where their doubt is under it. None if no rows can be shown to keep the promise.

    A threshold must pass on all rows, since the promise is about all, and on the `distinct` ones, since a copy of a
    right row is no further evidence.
    """
    order = np.argsort(doubts, kind="stable")
    views = [order] if distinct is None else [order, order[distinct[order]]]
    every, doubts = doubts, doubts[views[-1]]
    if len(doubts) < least_rows(max_error):
        return None
    candidates = np.append(doubts[np.unique(np.arange(STEPS) * len(doubts) // STEPS)] - ROUNDING, LARGEST_DOUBT)
    p_values = np.max([_p_values(every[view], wrong[view], candidates, max_error) for view in views], axis=0)
    passed = candidates[learn_then_test(p_values, np.searchsorted(doubts, candidates), max_error)]
    return float(passed[-1]) if len(passed) else None


def learn_then_test(p_values: Array, accepted: Array, max_error: float, most_starts: int = STARTS) -> Array:
    """Returns which thresholds pass. They come from strict to loose, each with the number of rows that it accepts."""
    doubling = least_rows(max_error, RISK / most_starts) * 2 ** np.arange(most_starts)
    starts = doubling[doubling <= accepted[-1]] if 2 * doubling[0] <= accepted[-1] else [least_rows(max_error)]
    shares = np.bincount(np.searchsorted(accepted, starts), minlength=len(accepted)) * RISK / len(starts)
    passed, risk = np.zeros(len(accepted), bool), 0.0
    for place, p_value in enumerate(p_values):
        risk += shares[place]
        passed[place] = risk and p_value <= risk
        risk *= passed[place]
    return passed


def _p_values(doubts: Array, wrong: Array, thresholds: Array, max_error: float) -> Array:
    """That each threshold's error is over the limit. The rows come sorted by their doubt."""
    accepted = np.searchsorted(doubts, thresholds)
    return np.asarray(bdtr(np.append(0, np.cumsum(wrong))[accepted], accepted, max_error))
