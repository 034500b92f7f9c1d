"""Judges the requirements on all periods together, and gives their figures in the recent periods and in each alone."""

from typing import NamedTuple

import numpy as np

from auditor.core.records.figures import Pooled, Requirement
from auditor.core.records.rows import Array
from auditor.core.records.statement import Period
from auditor.stats.audit_requirements import periods_measured
from auditor.stats.estimates import rate_estimates
from auditor.stats.forecasts import periods_needed
from auditor.stats.rates import ROUNDING
from auditor.stats.requirements import SIGNIFICANCE_LEVEL, MeasuredRules, RequirementScope

MAX_CHARTED = 200  # requirements, the worst first, that keep their figure for each period


class MeasuredPeriod(NamedTuple):
    period: Period
    scopes: list[RequirementScope]
    sums: dict[str, Array]
    at_approval: dict[tuple[str, str | None, str | None], float | None]  # by metric, class and slice


class PooledRequirements(NamedTuple):
    requirements: list[Requirement]
    trend_rows: dict[str, list[int]]
    recent: list[Requirement]  # the same requirements over the `recent_periods` alone
    trusted: list[
        Requirement
    ]  # if only some periods are rechecked, those requirements that they measure, on them alone
    widened: set[str]  # the names of those whose bounds allow for wrong first labels


def recent_periods(periods: list[Period]) -> list[Period]:
    """Return what further periods will be like: the later half of those that count, if they have the last baseline."""
    counted = [period for period in periods if not period.gap]
    return [period for period in counted[len(counted) // 2 :] if period.baseline == counted[-1].baseline]


def judge_pooled(
    scopes: list[RequirementScope],
    periods: list[MeasuredPeriod],
    totals: dict[str, Array],
    bound_level: float,
    alarm_level: float,
) -> PooledRequirements:
    """Judge the requirements on the `totals` of all periods. One that no period could measure is undecided.

    Further periods are forecast only for a requirement whose limit the recent ones keep, and that needs no recheck.
    """
    if not scopes:
        return PooledRequirements([], {}, [], [], set())

    def judged_on(some: list[MeasuredPeriod]) -> list[Requirement]:
        return MeasuredRules.pooled(scopes, [measured.sums for measured in some]).judged(bound_level, alarm_level)

    sums, latest = [measured.sums for measured in periods], recent_periods([measured.period for measured in periods])
    recent = [measured for measured in periods if measured.period in latest] or periods  # all, if none counts
    lately, as_labelled = judged_on(recent), judged_on(periods)
    pooled, period_counts = MeasuredRules.pooled(scopes, [totals]), periods_measured(scopes, sums)
    at_approval = [recent[-1].at_approval.get((scope.rule.metric, scope.label, scope.slice)) for scope in scopes]
    needed = periods_needed(pooled, period_counts, np.array(at_approval, float))
    requirements, widened = [], set[str]()
    for index, requirement in enumerate(pooled.judged(bound_level, alarm_level)):
        figures = requirement.model_dump(include={"estimate", "low", "high", "status"})
        if _width(requirement) > _width(as_labelled[index]) + ROUNDING:
            widened.add(requirement.name)
        keeps_limit = lately[index].estimate is not None and lately[index].margin > 0
        has_forecast = requirement.status == "undecided" and keeps_limit and requirement.name not in widened
        update = {
            "periods_needed": needed[index] if has_forecast else None,
            "pooled": Pooled(**figures, periods=period_counts[index]) if requirement.rows else None,
        }
        requirements.append(requirement.model_copy(update=update))
    counted = [measured for measured in periods if not measured.period.gap]
    rechecked = [measured for measured in counted if measured.period.rechecked]
    trusted = [rule for rule in judged_on(rechecked) if rule.rows] if 0 < len(rechecked) < len(counted) else []
    return PooledRequirements(*_with_trends(requirements, scopes, sums), lately, trusted, widened)


def _width(requirement: Requirement) -> float:
    return (requirement.high or 0) - (requirement.low or 0)


def _with_trends(
    requirements: list[Requirement], scopes: list[RequirementScope], sums: list[dict[str, Array]]
) -> tuple[list[Requirement], dict[str, list[int]]]:
    """Return the requirements, the worst of them with their figures in each period, and the labels behind those."""
    charted = sorted(range(len(requirements)), key=lambda index: requirements[index].urgency)[:MAX_CHARTED]
    rates = [MeasuredRules.pooled([scopes[index] for index in charted], [period]).rate for period in sums]
    by_period = [rate_estimates(rate, SIGNIFICANCE_LEVEL) for rate in rates]
    updated, trend_rows = list(requirements), {}
    for index, *figures in zip(charted, *by_period, strict=True):
        trend = [figure.estimate if figure else None for figure in figures]
        ranges = [(figure.low, figure.high) if figure else None for figure in figures]
        updated[index] = requirements[index].model_copy(update={"trend": trend, "trend_ranges": ranges})
        trend_rows[requirements[index].name] = [figure.rows if figure else 0 for figure in figures]
    return updated, trend_rows
