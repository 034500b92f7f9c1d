"""The owner's rules: is each met, broken or undecided, and how many labels would decide it?"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.findings.bounds import Rate
from auditor.findings.rates import Rates, known
from auditor.findings.statistics import POWER, holm
from auditor.phrases import exact
from auditor.records.rates import WHOLE_FILE
from auditor.records.result import Requirement
from auditor.records.rows import Array
from auditor.records.tally import AuditCounts
from auditor.rules import OF_AUTOMATION, Metric, Rule, parse_rule
from auditor.settings import Policy

RISK = 0.05
MOST_TIMES = 200
"""A rule that so many times the labels would not decide lies too near its target."""


def likely_risk(risk: float) -> float:
    """If the expected counts decide a rule at this lower risk, real ones do so at `risk` four times in five."""
    return float(ndtr(ndtri(risk) - ndtri(POWER)))


def toward_target(rule: Rule, rate: Rate) -> tuple[Rate, float]:
    """A rate and a target such that the rule is met above it."""
    return (rate, rule.target) if rule.at_least else (rate.mirror, 1 - rule.target)


def judge_rules(counts: AuditCounts, rates: Rates, policy: Policy) -> list[Requirement]:
    """Broken takes proof in one Holm family over all requirements. Met takes each one's own 95% bound."""
    rules, approval = policy.rules, Rates(counts.calibration_rates, len(counts.classes))
    measured = [_measured(rule, rates, counts) for rule in rules]
    against = [_against(rule, rate).ravel() for rule, rate in zip(rules, measured, strict=True)]
    if not against:
        return []
    tested = int(np.isfinite(np.concatenate(against)).sum())
    adjusted = np.split(holm(np.concatenate(against)), np.cumsum([len(each) for each in against]))
    requirements = []
    for rule, rate, p in zip(rules, measured, adjusted, strict=False):
        p, labels = p.reshape(rate.rows.shape), rule.labels(counts.classes)
        upward, target = toward_target(rule, rate)
        met = (upward.low(RISK) >= target) & (rate.rows > 0)
        broken = (p <= policy.false_alarm_rate) & (upward.estimate < target)
        low, high, estimate = rate.low(RISK), rate.high(RISK), rate.estimate
        times = _times_to_decide(upward, target, policy.false_alarm_rate / max(tested, 1))
        groups = rates.groups(rule.by or WHOLE_FILE).names
        before = _at_approval(rule, labels, groups, approval, counts)
        for at in np.ndindex(p.shape):
            status: Any = "met" if met[at] else "broken" if broken[at] else "undecided"
            rows, more = round(float(rate.rows[at])), known(float(times[at] - 1) * counts.labelling.labelled)
            requirement = Requirement(
                rule=rule.text,
                metric=rule.metric,
                label=None if labels is None else counts.classes[labels[at[1]]],
                slice=rule.by and f"{rule.by}={groups[at[0]]}",
                at_least=rule.at_least,
                target=rule.target,
                estimate=known(estimate[at]),
                low=float(low[at]) if rows else None,
                high=float(high[at]) if rows else None,
                at_approval=known(before[at]),
                status=status,
                rows=rows,
                p_adjusted=known(p[at]),
                labels_needed=_rounded_up(more)
                if more and status == "undecided" and rule.metric != "automation_share"
                else None,
            )
            requirements.append(requirement)
    return requirements


def _measured(rule: Rule, rates: Rates, counts: AuditCounts) -> Rate:
    """Without a rule for automation no row is automated, and so none bears on its share either."""
    metric: Metric = "automation_error" if rule.metric in OF_AUTOMATION and not counts.automation else rule.metric
    return rates.rate(metric, rule.labels(counts.classes), rule.by or WHOLE_FILE)


def with_automation_rule(policy: Policy, counts: AuditCounts) -> Policy:
    """The baseline's promise is tested in every audit, whatever other rules the run has."""
    if not (counts.automation and counts.automation.accepted_bands):
        return policy
    promise = parse_rule(f"automation_error<={exact(counts.automation.max_error)}")
    if any(replace(rule, text=promise.text) == promise for rule in policy.rules):
        return policy
    return policy.model_copy(update={"require": (*policy.require, promise.text)})


def _against(rule: Rule, rate: Rate) -> Array:
    """The p-values that the rule is broken; NaN without rows."""
    upward, target = toward_target(rule, rate)
    return np.where(rate.rows > 0, upward.mirror.above(1 - target), np.nan)


def _at_approval(
    rule: Rule, labels: list[int] | None, groups: list[str], approval: Rates, counts: AuditCounts
) -> Array:
    """A period is set beside all the calibration rows, and another group beside its own, if the baseline has them."""
    before = np.full((len(groups), len(labels) if labels else 1), np.nan)
    if not counts.change_tested or (rule.metric in OF_AUTOMATION and not counts.automation):
        return before
    if not rule.by or rule.by in counts.date_columns:
        return np.broadcast_to(approval.rate(rule.metric, labels).estimate, before.shape)
    if rule.by not in approval.counts.cells["column"]:
        return before
    known_groups = dict(
        zip(approval.groups(rule.by).names, approval.rate(rule.metric, labels, rule.by).estimate, strict=True)
    )
    return np.array([known_groups.get(name, nothing) for name, nothing in zip(groups, before, strict=True)])


def _times_to_decide(upward: Rate, target: float, level: float) -> Array:
    """How many times the labels would probably decide each, were its estimate the truth; infinite if none would."""
    holds = upward.estimate > target

    def decided(times: Array) -> Array:
        more = upward.times(times)
        return np.where(
            holds, more.above(target) <= likely_risk(RISK), more.mirror.above(1 - target) <= likely_risk(level)
        )

    low, high = np.ones(holds.shape), np.full(holds.shape, float(MOST_TIMES))
    possible = decided(high)
    for _ in range(8):
        middle = np.sqrt(low * high)
        enough = decided(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(possible, high, np.inf)


def _rounded_up(labels: float) -> int:
    """To two digits.

    >>> _rounded_up(3.2), _rounded_up(1234)
    (4, 1300)
    """
    step = 10 ** max(0, math.floor(math.log10(max(labels, 1))) - 1)
    return int(math.ceil(labels / step) * step)
