"""Judges an audit's requirements: on its own labels, and together with the latest runs of its history."""

from collections.abc import Sequence

import numpy as np

from auditor.core.phrases import exact_percent
from auditor.core.policy import Policy
from auditor.core.records.figures import Pooled, Requirement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.rows import Array
from auditor.core.rules import Rule, parse_rule
from auditor.stats.counts import AuditCounts
from auditor.stats.forecasts import labels_needed, periods_needed
from auditor.stats.requirements import MeasuredRules, RequirementScope, Suspected, bound_level_of, family_level_of
from auditor.stats.sums import WHOLE_FILE

WINDOWS = (12, 3)
"""The numbers of latest runs over which a rule is also judged. The windows share the significance level."""


def measure_rules(counts: AuditCounts, policy: Policy) -> MeasuredRules:
    return MeasuredRules.of(policy.rules, counts.rates, counts.classes, automates=bool(counts.automation))


def judge_rules(
    counts: AuditCounts,
    policy: Policy,
    earlier: Sequence[HistoryEntry] | None = None,
    runs_a_year: int = 1,
    suspected: Suspected | None = None,
) -> list[Requirement]:
    """Return the requirements with their statuses.

    With `earlier` runs, a year's runs share the false-alarm rate. Half of a run's share is for its own labels, and half
    for the windows that end with it.
    """
    measured = measure_rules(counts, policy)
    if not measured.scopes:
        return []
    scopes, tests = measured.scopes, 1 if earlier is None else 2 * runs_a_year
    bound_level = bound_level_of(counts.labelling)
    level = family_level_of(counts.labelling, policy.false_alarm_rate) / tests
    at_approval = np.concatenate([_rates_at_approval(rule, counts).ravel() for rule in policy.rules])
    judged = measured.judged(bound_level, level, at_approval, suspected)
    runs = [entry.sums_to_pool for entry in (earlier or [])[1 - WINDOWS[0] :]] + [measured.sums_to_pool(counts.rates)]
    so_far = MeasuredRules.pooled(scopes, runs) if earlier else measured
    pooled = [None] * len(judged) if earlier is None else _judge_over_windows(judged, scopes, runs, bound_level, level)
    labels = labels_needed(measured, counts.labelling.labelled, policy.false_alarm_rate / tests)
    periods = periods_needed(so_far, periods_measured(scopes, runs), at_approval)
    for index, (requirement, window) in enumerate(zip(judged, pooled, strict=True)):
        update: dict[str, object] = {"pooled": window}
        if requirement.status == "undecided":
            still_open = window is None or window.status == "undecided"
            update |= {"labels_needed": labels[index], "periods_needed": periods[index] if still_open else None}
        judged[index] = requirement.model_copy(update=update)
    return judged


def periods_measured(scopes: list[RequirementScope], runs: Sequence[dict[str, Array]]) -> Array:
    """Count, for each requirement, the runs that measured it."""
    return np.array([sum(measure in run for run in runs) for measure in (scope.measure for scope in scopes)])


def _judge_over_windows(
    latest: list[Requirement],
    scopes: list[RequirementScope],
    runs: list[dict[str, Array]],
    bound_level: float,
    level: float,
) -> list[Pooled | None]:
    """Return each requirement over the longest window, unless only a shorter window shows it to be broken."""
    pooled: list[Pooled | None] = [None] * len(latest)
    for window in (runs[-size:] for size in WINDOWS):
        judged = MeasuredRules.pooled(scopes, window).judged(bound_level, level / len(WINDOWS))
        for index, (requirement, periods) in enumerate(zip(judged, periods_measured(scopes, window), strict=True)):
            status = latest[index].status if periods == 1 and latest[index].rows else requirement.status
            longer = pooled[index]
            if requirement.rows and (longer is None or (status == "broken" and longer.status != "broken")):
                figures = requirement.model_dump(include={"estimate", "low", "high"})
                pooled[index] = Pooled(**figures, periods=periods, status=status)
    return pooled


def with_automation_rule(policy: Policy, counts: AuditCounts) -> Policy:
    """Return the policy with a rule for the baseline's automation error, which every audit tests."""
    if not (counts.automation and counts.automation.accepted_bands):
        return policy
    rule = parse_rule(f"automation_error<={exact_percent(counts.automation.max_error)}")
    return policy.changed(require=(*policy.require, rule.text))


def _rates_at_approval(rule: Rule, counts: AuditCounts) -> Array:
    """Return the rule's rates on the calibration rows, as groups x labels, with NaN where there is none.

    A period is compared with all the calibration rows, and any other group with the calibration rows of that group.
    """
    labels, groups = rule.class_indices(counts.classes), counts.rates.groups(rule.by or WHOLE_FILE)
    approval = counts.calibration_rates
    unknown = np.full((len(groups.names), len(labels) if labels else 1), np.nan)
    if not counts.change_tested or (rule.definition.needs == "automation" and not counts.automation):
        return unknown
    if not rule.by or rule.by in counts.date_columns:
        return np.broadcast_to(approval.rate(rule.metric, labels).estimate, unknown.shape)
    if rule.by not in approval.sums.cells["column"]:
        return unknown
    rates = dict(zip(approval.groups(rule.by).names, approval.rate(rule.metric, labels, rule.by).estimate, strict=True))
    return np.array([rates.get(name, missing) for name, missing in zip(groups.names, unknown, strict=True)])
