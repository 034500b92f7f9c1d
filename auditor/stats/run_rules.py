"""A run's requirements, each beside its figure at approval and its figure over the latest runs."""

from collections.abc import Sequence

import numpy as np

from auditor.core.phrases import exact
from auditor.core.records.decisions import Pooled, Requirement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.rows import Array
from auditor.core.rules import Rule, parse_rule
from auditor.core.settings import Policy
from auditor.stats.counts import AuditCounts
from auditor.stats.outlook import labels_needed, periods_needed
from auditor.stats.requirements import MeasuredRules, RuleSubject, level_of, risk_of
from auditor.stats.sums import WHOLE_FILE

WINDOWS = (12, 3)
"""A rule is also judged over so many of the latest runs. The windows share the level."""


def measure_rules(counts: AuditCounts, policy: Policy) -> MeasuredRules:
    return MeasuredRules.of(policy.rules, counts.rates, counts.classes, automates=bool(counts.automation))


def judge_rules(
    counts: AuditCounts, policy: Policy, earlier: Sequence[HistoryEntry] | None = None, runs_a_year: int = 1
) -> list[Requirement]:
    """Return the requirements with their statuses.

    With `earlier` runs, a year's runs share the false-alarm rate. Half of a run's share is for its own labels, and half
    for the windows that end with it.
    """
    if not (measured := measure_rules(counts, policy)).subjects:
        return []
    subjects, tests = measured.subjects, 1 if earlier is None else 2 * runs_a_year
    risk, level = risk_of(counts.labelling), level_of(counts.labelling, policy.false_alarm_rate) / tests
    before = np.concatenate([_at_approval(rule, counts).ravel() for rule in policy.rules])
    own = measured.judged(risk, level, before)
    runs = [entry.sums_to_pool for entry in (earlier or [])[1 - WINDOWS[0] :]] + [measured.sums_to_pool(counts.rates)]
    so_far = MeasuredRules.pooled(subjects, runs) if earlier else measured
    pooled = _over_windows(own, subjects, runs, risk, level) if earlier is not None else [None] * len(own)
    labels = labels_needed(measured, counts.labelling.labelled, policy.false_alarm_rate / tests)
    periods = periods_needed(so_far, periods_with(subjects, runs), before)
    for at, each in enumerate(own):
        update: dict[str, object] = {"pooled": (window := pooled[at])}
        if each.status == "undecided":
            unproven = window is None or window.status == "undecided"
            update |= {"labels_needed": labels[at], "periods_needed": periods[at] if unproven else None}
        own[at] = each.model_copy(update=update)
    return own


def periods_with(subjects: list[RuleSubject], runs: Sequence[dict[str, Array]]) -> Array:
    """Counts, for each requirement, the runs that measured it."""
    return np.array([sum(measure in run for run in runs) for measure in (each.measure for each in subjects)])


def _over_windows(
    own: list[Requirement], subjects: list[RuleSubject], runs: Sequence[dict[str, Array]], risk: float, level: float
) -> list[Pooled | None]:
    """Returns each requirement over the longest window, unless only a shorter one proves it broken."""
    pooled: list[Pooled | None] = [None] * len(own)
    for window in (runs[-size:] for size in WINDOWS):
        judged = MeasuredRules.pooled(subjects, window).judged(risk, level / len(WINDOWS))
        for at, (each, periods) in enumerate(zip(judged, periods_with(subjects, window), strict=True)):
            status = own[at].status if periods == 1 and own[at].rows else each.status
            longer = pooled[at]
            if each.rows and (longer is None or (status == "broken" and longer.status != "broken")):
                figures = each.model_dump(include={"estimate", "low", "high"})
                pooled[at] = Pooled(**figures, periods=periods, status=status)
    return pooled


def with_automation_rule(policy: Policy, counts: AuditCounts) -> Policy:
    """The baseline's promise is tested in every audit, whatever other rules the run has."""
    if not (counts.automation and counts.automation.accepted_bands):
        return policy
    promise = parse_rule(f"automation_error<={exact(counts.automation.max_error)}")
    return policy.model_copy(update={"require": (*policy.require, promise.text)})


def _at_approval(rule: Rule, counts: AuditCounts) -> Array:
    """A period is set beside all the calibration rows, and another group beside its own, if the baseline has them."""
    labels, groups, approval = rule.labels(counts.classes), counts.rates.groups(rule.by or WHOLE_FILE), counts.approval
    before = np.full((len(groups.names), len(labels) if labels else 1), np.nan)
    if not counts.change_tested or (rule.definition.needs == "automation" and not counts.automation):
        return before
    if not rule.by or rule.by in counts.date_columns:
        return np.broadcast_to(approval.rate(rule.metric, labels).estimate, before.shape)
    if rule.by not in approval.sums.cells["column"]:
        return before
    own = dict(zip(approval.groups(rule.by).names, approval.rate(rule.metric, labels, rule.by).estimate, strict=True))
    return np.array([own.get(name, nothing) for name, nothing in zip(groups.names, before, strict=True)])
