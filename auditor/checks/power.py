"""How far coverage must fall for this audit to catch it."""

from bisect import bisect_left

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.checks.context import CheckContext
from auditor.stats.significance import detectable_drop, detectable_shortfall, fewest
from auditor.stats.tally import TallyPair

STRATIFIED_POWER = 0.87
"""More than is promised: two tests must both reject, and this one's power is a normal approximation."""


def detectable_overall(context: CheckContext) -> float | None:
    """The coverage to which the whole file must fall to be caught four times in five."""
    counts, view = context.counts, context.counts.distinct
    place = counts.overall[0]
    m = int(view.audited.rows[view.calibration.rows > 0].sum())
    n, r = view.ranks[place].overall_n, view.ranks[place].overall_r
    level = context.coverage_level / len(counts.overall)
    if not counts.change_tested and r <= n:
        return detectable_shortfall(m, context.promise, level, context.floor)
    highest = detectable_drop(m, n, r, level, context.floor)
    if highest is None:
        return None
    falls = np.arange(highest, 0, -0.001)
    caught = bisect_left(
        falls, True, key=lambda fallen: _stratified_power(view, place, fallen, level) >= STRATIFIED_POWER
    )
    return float(falls[caught]) if caught < len(falls) else None


def _stratified_power(view: TallyPair, place: int, coverage: float, level: float) -> float:
    """The chance that the class-by-class comparison of misses rejects, given the calibration rows' own misses."""
    both = (view.audited.rows > 0) & (view.calibration.rows > 0)
    m, n, miss = view.audited.rows[both].astype(float), view.calibration.rows[both], 1 - coverage
    before = n - view.calibration.covered[place, both]
    excess = ((m * miss * n - before * m) / (m + n)).sum()
    spread = np.sqrt(((n / (m + n)) ** 2 * m * miss * coverage).sum())
    share = (m * miss + before) / (m + n)
    by_chance = np.sqrt((m * n * share * (1 - share) / (m + n - 1)).sum())
    return float(ndtr((excess - 0.5 + ndtri(level) * by_chance) / spread))


def rows_to_settle(context: CheckContext) -> int:
    """Random rows that catch a fall of ten points in coverage four times in five, or as many as are worth labelling."""
    ranks = context.counts.distinct.ranks[context.counts.overall[0]]
    level, fallen = context.coverage_level / len(context.counts.overall), context.promise - 0.1

    def enough(rows: int) -> bool:
        return (detectable_drop(rows, ranks.overall_n, ranks.overall_r, level, context.floor) or 0) >= fallen

    return -(-fewest(enough, most=500) // 50) * 50
