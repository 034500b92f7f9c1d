"""The list of checks, and the policy's say on what they find."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from itertools import chain
from typing import NamedTuple

from auditor.checks import (
    contents,
    coverage,
    honesty,
    inputs,
    labels,
    missing,
    mix,
    recall,
    rules,
    selection,
    sustained,
)
from auditor.checks.check import Check, FindingText, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import count
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import CheckRun, Finding, Severity, WaiverUse
from auditor.core.records.topics import FoundTopic
from auditor.core.settings import Policy
from auditor.stats.counts import AuditCounts
from auditor.stats.run_rules import with_automation_rule

CHECKS_VERSION = 4
"""A result records this. Raise it whenever the same inputs could give other figures, findings or words."""
SEVERITIES: tuple[Severity, ...] = ("fail", "warn", "info")
CHECKS = (
    honesty.REPEATED_ROWS,
    honesty.UNINFORMATIVE,
    selection.LABELS_NOT_REPRESENTATIVE,
    honesty.LABELS_AMENDED,
    honesty.TOO_GOOD,
    rules.REQUIREMENT_BROKEN,
    missing.LABELS_MISSING,
    recall.RECALL_DROPPED,
    coverage.COVERAGE_DROPPED,
    sustained.SUSTAINED_DROP,
    coverage.CLASS_UNDERSERVED,
    coverage.SLICE_UNDERSERVED,
    labels.LABEL_SWAP,
    labels.CLASS_SHIFTED,
    labels.LABEL_NOISE,
    labels.ACCURACY_DROPPED,
    inputs.NEW_TOPIC,
    inputs.UNFAMILIAR_INPUTS,
    inputs.CREDIBILITY_SHIFT,
    contents.UNKNOWN_LABELS,
    contents.UNKNOWN_ANSWERS,
    contents.CALIBRATION_OVERLAP,
    contents.PREDICTIONS_DIFFER,
    mix.CLASS_VANISHED,
    rules.RULES_SET_ASIDE,
    rules.REQUIREMENT_UNDECIDED,
    mix.PREDICTIONS_SHIFTED,
    mix.CLASS_MIX_CHANGED,
)


class WeighedFinding(NamedTuple):
    """A finding as the result has it, with what it was made from."""

    finding: Finding
    raw: RawFinding
    check: Check

    @property
    def text(self) -> FindingText:
        return self.raw.text or self.check.text

    @property
    def would_count(self) -> bool:
        """Says whether it is more than a note where the policy has no say."""
        return (self.raw.severity or self.check.severity) != "info"

    @property
    def counts(self) -> bool:
        return self.finding.counts


def check_context(
    counts: AuditCounts,
    policy: Policy,
    today: date,
    earlier: list[HistoryEntry] | None,
    find_topics: Callable[[CheckContext], list[FoundTopic]],
    period: str | None = None,
) -> CheckContext:
    """The false alarms are shared among all checks but those whose optional input was not given.

    Labels that cannot stand for the file, or that are the model's own answers, are set aside here, so that no other
    check and no figure rests on them.
    """
    context = CheckContext(
        counts, counts, with_automation_rule(policy, counts), today, earlier, {}, find_topics, period
    )
    in_play = [check for check in CHECKS if all(need.met(context) for need in check.needs if need.optional)]
    context = replace(context, shares={check.name: check.shares_in(context) for check in in_play})
    for check in (selection.LABELS_NOT_REPRESENTATIVE, honesty.TOO_GOOD):
        if any(each.counts for each in _run(check, context)[1]):
            return replace(context, counts=counts.without_labels(), set_aside_by=check.name)
    return context


def run_checks(context: CheckContext) -> tuple[list[CheckRun], list[WeighedFinding]]:
    """What each check did, and the findings, worst first."""
    runs, found = zip(*(_run(check, context) for check in CHECKS), strict=True)
    return list(runs), sorted(chain(*found), key=lambda each: SEVERITIES.index(each.finding.severity))


def _run(check: Check, context: CheckContext) -> tuple[CheckRun, list[WeighedFinding]]:
    chosen = context.policy.severity.get(check.name)
    reason = next((need.otherwise for need in check.needs if not need.met(context)), None)
    found = [] if reason else sorted(check.run(context), key=lambda raw: (bool(raw.classes), raw.p_value or 0))
    weighed, subsample = [], ""
    if check.quotes_counts and context.counts.labelling.effective_sample_size is not None:
        subsample = (
            f" These counts are from a uniform subsample of {count(context.counts.every.audited.labelled, 'label')}."
        )
    for raw in found:
        finding = Finding(
            check=check.name,
            severity="info" if raw.severity == "info" else chosen or raw.severity or check.severity,
            classes=list(raw.classes),
            message=raw.message + subsample,
            p_value=raw.p_value,
            slice=raw.slice,
            requirement=raw.requirement,
            topic=raw.topic,
            waiver=_waiver(check.name, raw, context),
        )
        weighed.append(WeighedFinding(finding, raw, check))
    run = CheckRun(
        check=check.name,
        question=check.question,
        severity=chosen or check.severity,
        outcome="not_run" if reason else "found" if found else "clear",
        reason=reason,
    )
    return run, weighed


def _waiver(check: str, found: RawFinding, context: CheckContext) -> WaiverUse | None:
    """A finding is waived only if all that it names is. A waiver without a class is for findings that name none.

    A requirement can also be named by its rule, and a topic by one of its words.
    """
    others = ["*"] if found.requirement is None else ["*", context.requirements[found.requirement].rule]
    others += [] if found.topic is None else context.topics[found.topic].topic.words
    own = [waiver for waiver in context.policy.waivers if waiver.check == check]
    fitting = [
        [waiver for waiver in own if waiver.label in (name, *others)] for name in found.classes or (found.slice,)
    ]
    if not all(fitting):
        return None
    first_to_end = min((max(each, key=lambda w: w.expires) for each in fitting), key=lambda w: w.expires)
    reason, owner, expires = first_to_end.reason, first_to_end.owner, first_to_end.expires
    return WaiverUse(reason=reason, owner=owner, expires=expires, expired=expires < context.today)
