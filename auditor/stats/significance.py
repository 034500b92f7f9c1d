"""One-sided tests, intervals and power. Every tail is that of a result at least as bad as the one seen."""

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


def _hypergeometric(marked: int, drawn: int, rest: int, start: int = 0) -> Array:
    """P(X = x) from the least possible x, or from `start`, for the marked rows among `drawn` of `drawn + rest`."""
    x = np.arange(max(start, marked - rest), min(marked, drawn) + 1)
    return np.asarray(np.exp(log_choose(drawn, x) + log_choose(rest, marked - x) - log_choose(drawn + rest, marked)))


def coverage_tail(covered: int, m: int, n: int, r: int) -> float:
    """P(X <= covered) for X ~ BetaBinomial(m, r, n + 1 - r): m new rows under the r-th smallest of n scores.

    That is the chance that, of the r + covered smallest scores of both files, r or more are calibration scores.

    >>> round(coverage_tail(0, 1, 19, 18), 12)
    0.1
    """
    if r > n or covered >= m:
        return 1.0
    return min(1.0, float(_hypergeometric(r + covered, n, m, start=r).sum()))


def binomial_tail(covered: int, m: int, share: float) -> float:
    """P(X <= covered) for X ~ Binomial(m, share)."""
    return 1.0 if covered >= m else float(betainc(m - covered, covered + 1, 1 - max(share, 0)))


def excess_tail(events: Array, rows: Array, before: Array, rows_before: Array) -> float:
    """The Cochran-Mantel-Haenszel test of more events now than before, over strata; with one, Fisher's test.

    Given each stratum's margins, the events now are a sum of hypergeometrics. Its tail is exact while the sum has few
    outcomes, which is just when the normal approximation is poor.
    """
    a, m, b, n = (np.atleast_1d(values).astype(np.int64) for values in (events, rows, before, rows_before))
    least, most = np.maximum(a + b - n, 0), np.minimum(a + b, m)
    free = most > least
    a, m, b, n, least, most = (values[free] for values in (a, m, b, n, least, most))
    if (most - least).sum() <= EXACT_OUTCOMES or len(a) == 1:
        chances = np.ones(1)
        for marked, drawn, rest in zip((a + b).tolist(), m.tolist(), n.tolist(), strict=True):
            chances = np.convolve(chances, _hypergeometric(marked, drawn, rest))
        return min(1.0, float(chances[(a - least).sum() :].sum()))
    share = (a + b) / (m + n)
    variance = (m * share * (1 - share) * n / (m + n - 1)).sum()
    return float(ndtr(-((a - m * share).sum() - 0.5) / np.sqrt(variance)))


def moved_shares(now: Array, before: Array, rows: tuple[int, int] | None = None) -> Array:
    """For each class, Fisher's two-sided p-value that its share of the rows differs, times the number of classes.

    The `rows` now and before are needed where a row may count for several classes.
    """
    m, n = rows or (now.sum(), before.sum())
    p = np.ones(len(now))
    share = (now + before) / max(m + n, 1)
    spread = np.sqrt(share * (1 - share) * m * n / max(m + n, 1))
    for c in np.flatnonzero(np.abs(now - m * share) > 2 * spread):  # no other could reject
        more, fewer = np.array([now[c], m, before[c], n]), np.array([before[c], n, now[c], m])
        p[c] = min(1, 2 * len(now) * excess_tail(*(more if now[c] > m * share[c] else fewer)))
    return p


def homogeneity(now: Array, before: Array) -> tuple[float, int]:
    """Pearson's chi-square of two lines of counts, and its degrees of freedom. Columns of few rows are taken as one."""
    table = np.stack([now, before]).astype(float)
    few = table.sum(axis=0) * table.sum(axis=1).min() < 2 * table.sum()
    table = np.column_stack([table[:, ~few], table[:, few].sum(axis=1)])
    table = table[:, table.sum(axis=0) > 0]
    if not table.sum(axis=1).all():
        return 0.0, 0
    even = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - even) ** 2 / even).sum()), table.shape[1] - 1


def chi_square_tail(statistic: float, freedom: int) -> float:
    return float(chdtrc(freedom, statistic)) if freedom else 1.0


def shares(counts: Array) -> Array:
    return np.asarray(counts / max(counts.sum(), 1))


def at_the_low_end(now: Array, before: Array, share: float) -> tuple[int, int]:
    """Of two histograms, the rows in the fewest first bins that hold this share of the earlier rows."""
    bins = 1 + np.searchsorted(before.cumsum(), share * before.sum())
    return int(now[:bins].sum()), int(before[:bins].sum())


def kappa(confusion: Any) -> float:
    """Cohen's kappa of a table of labels by predictions: 0 is guessing, and 1 is no error."""
    rows = confusion.sum()
    chance = confusion.sum(axis=0) @ confusion.sum(axis=1) / rows**2
    return float((confusion.diagonal().sum() / rows - chance) / (1 - chance)) if chance < 1 else 0.0


def expected(rows: Array, before: Array, rows_before: Array, events: Array) -> float:
    """The events that these rows would have at each stratum's earlier rate; a new stratum is taken as it is."""
    return float(np.where(rows_before > 0, rows * (before / np.maximum(rows_before, 1)), events).sum())


def rank_test(twice_u: Array, m: Array, n: Array) -> tuple[Array, Array]:
    """Van Elteren's test over the last axis, with its AUC; over one stratum, the Mann-Whitney test.

    The variance ignores ties, which only lessen it.
    """
    weight, pairs = 1 / (m + n + 1), m.astype(float) * n
    total = np.maximum((weight * pairs).sum(axis=-1), 1e-300)
    lead = (weight * (twice_u - pairs) / 2).sum(axis=-1)
    return ndtr(-lead / np.sqrt(total / 12)), 0.5 + lead / total


def binned_rank_test(higher: Array, lower: Array) -> tuple[float, float]:
    """The Mann-Whitney test, with its AUC, that the first histogram lies higher than the second."""
    twice_u = higher @ (2 * lower.cumsum() - lower)
    p, auc = rank_test(np.array([twice_u]), np.array([higher.sum()]), np.array([lower.sum()]))
    return float(p), float(auc)


def holm(p: Array) -> Array:
    """Holm's adjusted p-values. NaN marks what was not tested, and stays.

    >>> holm(np.array([0.01, np.nan, 0.04, 0.03])).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    flat = p.ravel()
    order = np.argsort(flat)[: np.isfinite(flat).sum()]
    adjusted = np.full(flat.shape, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted.reshape(p.shape)


def lower_bound(covered: float, m: float, risk: float) -> float:
    """The Clopper-Pearson bound that the true share is below with probability `risk`."""
    return float(betaincinv(covered, m - covered + 1, risk)) if covered else 0.0


def _detectable(tail: Callable[[int], float], m: int, level: float, floor: float) -> float | None:
    passing = bisect_left(range(m), True, key=lambda covered: covered >= floor * m or tail(covered) > level)
    return float(betaincinv(passing, m - passing + 1, 1 - POWER)) if passing else None


@lru_cache(maxsize=4096)
def detectable_drop(m: int, n: int, r: int, level: float, floor: float) -> float | None:
    """The highest true coverage at which `coverage_tail` rejects, under the floor, four times in five."""
    return _detectable(lambda covered: coverage_tail(covered, m, n, r), m, level, floor)


@lru_cache(maxsize=4096)
def detectable_shortfall(m: int, share: float, level: float, floor: float) -> float | None:
    """The same for `binomial_tail`."""
    return _detectable(lambda covered: binomial_tail(covered, m, share), m, level, floor)


def fewest(enough: Callable[[int], bool], most: int = 1_000_000) -> int:
    """About the least number of rows that is enough, found by doubling and halving; `most` if none is."""
    high = 1
    while high < most and not enough(high):
        high *= 2
    return min(most, bisect_left(range(high), True, lo=high // 2 + 1, key=enough) if high > 1 else 1)


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def coverage(covered: Any, rows: Any) -> dict[str, Any]:
    """The fields of a `Coverage` record, from plain counts."""
    low, high = (
        (lower_bound(covered, rows, 0.025), 1 - lower_bound(rows - covered, rows, 0.025)) if rows else (None, None)
    )
    return {"rows": int(rows), "covered": int(covered), "coverage": ratio(covered, rows), "low": low, "high": high}
