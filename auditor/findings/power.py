"""How far coverage must fall for this audit to catch it."""

from auditor.findings.context import CheckContext
from auditor.findings.statistics import detectable_drop, detectable_shortfall


def detectable_overall(context: CheckContext) -> float | None:
    """The coverage to which the whole file must fall to be caught four times in five."""
    pooled, view = context.counts.pooled, context.counts.distinct
    m = int(view.audited.rows[view.calibration.rows > 0].sum())
    n, r = view.ranks[pooled[0]].overall_n, view.ranks[pooled[0]].overall_r
    level = context.coverage_level / len(pooled)
    if context.counts.change_tested or r > n:
        return detectable_drop(m, n, r, level, context.floor)
    return detectable_shortfall(m, context.promise, level, context.floor)
