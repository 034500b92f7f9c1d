"""Computes how far coverage must drop for this audit to detect it."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.checks.context import CheckContext
from auditor.stats.row_counts import CountsPair
from auditor.stats.significance import detectable_drop, detectable_shortfall, fewest_rows

POWER = 0.87
"""Of the stratified test. It exceeds the stated 80%, since two tests must reject, and this power is approximate."""


def detectable_overall(context: CheckContext) -> float | None:
    """Return the overall coverage to which a drop is detected with 80% power, or None if no drop is."""
    counts, pair = context.counts, context.counts.distinct_rows
    predictor = counts.overall_predictors[0]
    rows = int(pair.audited.rows[pair.calibration.rows > 0].sum())
    n, r = pair.ranks[predictor].overall_n, pair.ranks[predictor].overall_r
    level = context.coverage_level / len(counts.overall_predictors)
    if not counts.change_tested and r <= n:
        return detectable_shortfall(rows, context.target, level, context.floor)
    highest = detectable_drop(rows, n, r, level, context.floor)
    if highest is None:
        return None
    coverages = np.arange(highest, 0, -0.001)
    first = bisect_left(coverages, True, key=lambda lower: _stratified_power(pair, predictor, lower, level) >= POWER)
    return float(coverages[first]) if first < len(coverages) else None


def _stratified_power(pair: CountsPair, predictor: int, coverage: float, level: float) -> float:
    """Return the probability that the comparison of misses within classes rejects, given the calibration rows."""
    in_both = (pair.audited.rows > 0) & (pair.calibration.rows > 0)
    m, n, miss_rate = pair.audited.rows[in_both].astype(float), pair.calibration.rows[in_both], 1 - coverage
    misses_before = n - pair.calibration.covered[predictor, in_both]
    excess = ((m * miss_rate * n - misses_before * m) / (m + n)).sum()
    deviation = np.sqrt(((n / (m + n)) ** 2 * m * miss_rate * coverage).sum())
    pooled_rate = (m * miss_rate + misses_before) / (m + n)
    null_deviation = np.sqrt((m * n * pooled_rate * (1 - pooled_rate) / (m + n - 1)).sum())
    return float(ndtr((excess - 0.5 + ndtri(level) * null_deviation) / deviation))


def labels_to_conclude(context: CheckContext) -> int:
    """Return how many random labels detect a ten-point drop with 80% power: a multiple of 50, and at most 500."""
    ranks = context.counts.distinct_rows.ranks[context.counts.overall_predictors[0]]
    level, dropped = context.coverage_level / len(context.counts.overall_predictors), context.target - 0.1

    def enough(rows: int) -> bool:
        return (detectable_drop(rows, ranks.overall_n, ranks.overall_r, level, context.floor) or 0) >= dropped

    return 50 * math.ceil(fewest_rows(enough, most=500) / 50)
