"""Significance tests on unweighted counts, with their confidence bounds and power."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, chdtrc, gammaln, ndtr

from auditor.core.records.rows import Array

POWER = 0.8
EXACT_OUTCOMES = 4_000


def log_choose(n: int, k: Array | int) -> Array:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def _hypergeometric_pmf(marked: int, drawn: int, rest: int, start: int = 0) -> Array:
    """Return P(X = x) for each possible x >= `start`. X counts the `marked` rows among `drawn` of `drawn + rest`."""
    x = np.arange(max(start, marked - rest), min(marked, drawn) + 1)
    return np.asarray(np.exp(log_choose(drawn, x) + log_choose(rest, marked - x) - log_choose(drawn + rest, marked)))


def coverage_p_value(covered: int, m: int, n: int, r: int) -> float:
    """Return P(X <= covered) for X ~ BetaBinomial(m, r, n + 1 - r): m new rows under the r-th smallest of n scores.

    That is the probability that, of the r + covered smallest scores of both files, r or more are calibration's.

    >>> round(coverage_p_value(0, 1, 19, 18), 12)
    0.1
    """
    if r > n or covered >= m:
        return 1.0
    return min(1.0, float(_hypergeometric_pmf(r + covered, n, m, start=r).sum()))


def binomial_p_value(covered: int, m: int, share: float) -> float:
    """Return P(X <= covered) for X ~ Binomial(m, share)."""
    return 1.0 if covered >= m else float(betainc(m - covered, covered + 1, 1 - max(share, 0)))


def increase_p_value(events: Array, rows: Array, earlier_events: Array, earlier_rows: Array) -> float:
    """Return the Cochran-Mantel-Haenszel p-value for a higher event rate than in the earlier rows, over strata.

    With one stratum this is Fisher's test. Given each stratum's margins, the events are a sum of hypergeometrics. Its
    tail is computed exactly while the sum has few outcomes, which is when the normal approximation is poor.
    """
    a, m, b, n = (np.atleast_1d(values).astype(np.int64) for values in (events, rows, earlier_events, earlier_rows))
    least, most = np.maximum(a + b - n, 0), np.minimum(a + b, m)
    can_vary = most > least
    a, m, b, n, least, most = (values[can_vary] for values in (a, m, b, n, least, most))
    if (most - least).sum() <= EXACT_OUTCOMES or len(a) == 1:
        distribution = np.ones(1)
        for marked, drawn, rest in zip((a + b).tolist(), m.tolist(), n.tolist(), strict=True):
            distribution = np.convolve(distribution, _hypergeometric_pmf(marked, drawn, rest))
        return min(1.0, float(distribution[(a - least).sum() :].sum()))
    share = (a + b) / (m + n)
    variance = (m * share * (1 - share) * n / (m + n - 1)).sum()
    return float(ndtr(-((a - m * share).sum() - 0.5) / np.sqrt(variance)))


def share_change_p_values(counts: Array, earlier: Array, rows: tuple[int, int] | None = None) -> Array:
    """Return Fisher's two-sided p-value for a change in each class's share, with Bonferroni's correction.

    `rows` has the sizes of the two samples, which are needed where a row may count for several classes.
    """
    m, n = rows or (counts.sum(), earlier.sum())
    p = np.ones(len(counts))
    share = (counts + earlier) / max(m + n, 1)
    spread = np.sqrt(share * (1 - share) * m * n / max(m + n, 1))
    for c in np.flatnonzero(np.abs(counts - m * share) > 2 * spread):  # no other could reject
        more, fewer = np.array([counts[c], m, earlier[c], n]), np.array([earlier[c], n, counts[c], m])
        p[c] = min(1, 2 * len(counts) * increase_p_value(*(more if counts[c] > m * share[c] else fewer)))
    return p


def chi_square_homogeneity(first: Array, second: Array) -> tuple[float, int]:
    """Return Pearson's chi-square of two lists of counts, and its degrees of freedom. Sparse columns are merged."""
    table = np.stack([first, second]).astype(float)
    is_sparse = table.sum(axis=0) * table.sum(axis=1).min() < 2 * table.sum()
    table = np.column_stack([table[:, ~is_sparse], table[:, is_sparse].sum(axis=1)])
    table = table[:, table.sum(axis=0) > 0]
    if not table.sum(axis=1).all():
        return 0.0, 0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - expected) ** 2 / expected).sum()), table.shape[1] - 1


def chi_square_p_value(statistic: float, degrees_of_freedom: int) -> float:
    return float(chdtrc(degrees_of_freedom, statistic)) if degrees_of_freedom else 1.0


def shares(counts: Array) -> Array:
    return np.asarray(counts / max(counts.sum(), 1))


def lowest_bin_counts(histogram: Array, earlier: Array, share: float) -> tuple[int, int]:
    """Count the rows of both histograms in the fewest leading bins that hold `share` of the earlier rows."""
    bins = 1 + np.searchsorted(earlier.cumsum(), share * earlier.sum())
    return int(histogram[:bins].sum()), int(earlier[:bins].sum())


def kappa(confusion: Any) -> float:
    """Return Cohen's kappa of a table of labels by predictions: 0 for guessing, and 1 for no errors."""
    rows = confusion.sum()
    expected = confusion.sum(axis=0) @ confusion.sum(axis=1) / rows**2
    return float((confusion.diagonal().sum() / rows - expected) / (1 - expected)) if expected < 1 else 0.0


def rank_test(twice_u: Array, m: Array, n: Array) -> tuple[Array, Array]:
    """Return the p-value and AUC of van Elteren's test over the last axis; for one stratum, of Mann-Whitney's.

    The variance ignores ties, which only lessen it.
    """
    weight, pairs = 1 / (m + n + 1), m.astype(float) * n
    total = np.maximum((weight * pairs).sum(axis=-1), 1e-300)
    lead = (weight * (twice_u - pairs) / 2).sum(axis=-1)
    return ndtr(-lead / np.sqrt(total / 12)), 0.5 + lead / total


def binned_rank_test(higher: Array, lower: Array) -> tuple[float, float]:
    """Return the p-value and AUC of the Mann-Whitney test that the first histogram lies above the second."""
    twice_u = higher @ (2 * lower.cumsum() - lower)
    p, auc = rank_test(np.array([twice_u]), np.array([higher.sum()]), np.array([lower.sum()]))
    return float(p), float(auc)


def holm(p: Array) -> Array:
    """Return Holm's adjusted p-values. NaN marks what was not tested, and stays NaN.

    >>> holm(np.array([0.01, np.nan, 0.04, 0.03])).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    flat = p.ravel()
    order = np.argsort(flat)[: np.isfinite(flat).sum()]
    adjusted = np.full(flat.shape, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted.reshape(p.shape)


def lower_bound(covered: float, m: float, significance_level: float) -> float:
    """Return the one-sided Clopper-Pearson lower bound on a share, from `covered` successes in m rows."""
    return float(betaincinv(covered, m - covered + 1, significance_level)) if covered else 0.0


def _highest_detectable_coverage(p_value: Callable[[int], float], m: int, level: float, floor: float) -> float | None:
    passing = bisect_left(range(m), True, key=lambda covered: covered >= floor * m or p_value(covered) > level)
    return float(betaincinv(passing, m - passing + 1, 1 - POWER)) if passing else None


@lru_cache(maxsize=4096)
def detectable_drop(m: int, n: int, r: int, level: float, floor: float) -> float | None:
    """Return the highest true coverage at which `coverage_p_value` rejects, below the floor, with 80% power."""
    return _highest_detectable_coverage(lambda covered: coverage_p_value(covered, m, n, r), m, level, floor)


@lru_cache(maxsize=4096)
def detectable_shortfall(m: int, share: float, level: float, floor: float) -> float | None:
    """Return the highest true coverage at which `binomial_p_value` rejects, below the floor, with 80% power."""
    return _highest_detectable_coverage(lambda covered: binomial_p_value(covered, m, share), m, level, floor)


def fewest_rows(enough: Callable[[int], bool], most: int = 1_000_000) -> int:
    """Return about the least number of rows that is `enough`, by doubling and bisection, or `most` if none is."""
    high = 1
    while high < most and not enough(high):
        high *= 2
    return min(most, bisect_left(range(high), True, lo=high // 2 + 1, key=enough) if high > 1 else 1)


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def unweighted_coverage_fields(covered: Any, rows: Any) -> dict[str, Any]:
    """Return the fields of a `Coverage` record, from unweighted counts."""
    low = lower_bound(covered, rows, 0.025) if rows else None
    high = 1 - lower_bound(rows - covered, rows, 0.025) if rows else None
    return {"rows": int(rows), "covered": int(covered), "coverage": ratio(covered, rows), "low": low, "high": high}
