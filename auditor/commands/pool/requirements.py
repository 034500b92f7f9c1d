"""Judges the requirements on all periods together, and gives their figures in each period alone."""

import numpy as np

from auditor.commands.pool.audits import PooledAudit
from auditor.core.records.figures import Pooled, Requirement
from auditor.core.records.rows import Array
from auditor.stats.rates import finite_or_none
from auditor.stats.requirements import (
    SIGNIFICANCE_LEVEL,
    MeasuredRules,
    RequirementScope,
    periods_measured,
    periods_needed,
)

MAX_CHARTED = 200  # requirements, the worst first, that keep their figure for each period
PeriodSums = list[dict[str, Array]]


def judge_pooled(
    scopes: list[RequirementScope], sums: PeriodSums, counted: list[PooledAudit], bound_level: float, alarm_level: float
) -> list[Requirement]:
    """Return the requirements judged on all periods together. One that no period could measure is undecided."""
    if not scopes:
        return []
    pooled, period_counts = MeasuredRules.pooled(scopes, sums), periods_measured(scopes, sums)
    needed, requirements = _forecasts(pooled, sums, counted), []
    for requirement, periods, further in zip(
        pooled.judged(bound_level, alarm_level), period_counts, needed, strict=True
    ):
        figures = requirement.model_dump(include={"estimate", "low", "high", "status"})
        update = {
            "periods_needed": further if requirement.status == "undecided" else None,
            "pooled": Pooled(**figures, periods=periods) if requirement.rows else None,
        }
        requirements.append(requirement.model_copy(update=update))
    return requirements


def _forecasts(pooled: MeasuredRules, sums: PeriodSums, counted: list[PooledAudit]) -> list[int | None]:
    """Return the further periods that would confirm each requirement, unless the recent periods miss its limit.

    Further periods will be like the recent ones: the later half, as far as it has the latest baseline.
    """
    if not counted:
        return [None] * len(pooled.scopes)
    scopes, latest = pooled.scopes, counted[-1]
    rates = {(each.metric, each.label, each.slice): each.at_approval for each in latest.result.requirements}
    at_approval = np.array([rates.get((scope.rule.metric, scope.label, scope.slice)) for scope in scopes], float)
    n_recent = sum(audit.baseline == latest.baseline for audit in counted[len(counted) // 2 :])
    recent, targets = MeasuredRules.pooled(scopes, [period for period in sums if period][-n_recent:] or sums).oriented
    needed = periods_needed(pooled, periods_measured(scopes, sums), at_approval)
    return [further if keeps else None for further, keeps in zip(needed, recent.estimate > targets, strict=True)]


def with_trends(
    requirements: list[Requirement], scopes: list[RequirementScope], sums: PeriodSums
) -> tuple[list[Requirement], dict[str, list[int]]]:
    """Return the requirements, the worst of them with their figures in each period, and the labels behind those."""
    if not requirements:
        return [], {}
    charted = sorted(range(len(requirements)), key=lambda index: requirements[index].urgency)[:MAX_CHARTED]
    rates = [MeasuredRules.pooled([scopes[index] for index in charted], [period]).rate for period in sums]
    columns = [
        [rate.estimate, rate.low(SIGNIFICANCE_LEVEL), rate.high(SIGNIFICANCE_LEVEL), rate.rows] for rate in rates
    ]
    updated, trend_rows = list(requirements), {}
    for index, periods in zip(charted, np.transpose(columns, (2, 0, 1)).tolist(), strict=True):
        trend = [finite_or_none(estimate) for estimate, *_ in periods]
        ranges = [None if finite_or_none(estimate) is None else (low, high) for estimate, low, high, _ in periods]
        updated[index] = requirements[index].model_copy(update={"trend": trend, "trend_ranges": ranges})
        trend_rows[requirements[index].name] = [round(rows) for *_, rows in periods]
    return updated, trend_rows
