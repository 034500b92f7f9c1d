"""The list of checks, and the policy's say on what they find."""

from dataclasses import replace
from datetime import date
from itertools import chain
from typing import NamedTuple

from auditor.findings import (
    coverage_checks,
    file_checks,
    honesty_checks,
    input_checks,
    label_checks,
    mix_checks,
    requirement_checks,
    selection_check,
    sustained,
)
from auditor.findings.check import Check, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.requirements import with_automation_rule
from auditor.phrases import count
from auditor.records.history import HistoryEntry
from auditor.records.result import CheckRun, Finding, Severity, WaiverUse
from auditor.records.tally import AuditCounts
from auditor.settings import Policy

SEVERITIES: tuple[Severity, ...] = ("fail", "warn", "info")
CHECKS = (
    honesty_checks.REPEATED_ROWS,
    honesty_checks.UNINFORMATIVE,
    selection_check.LABELS_NOT_REPRESENTATIVE,
    honesty_checks.LABELS_AMENDED,
    honesty_checks.TOO_GOOD,
    requirement_checks.REQUIREMENT_BROKEN,
    coverage_checks.COVERAGE_DROPPED,
    sustained.SUSTAINED_DROP,
    coverage_checks.CLASS_UNDERSERVED,
    coverage_checks.SLICE_UNDERSERVED,
    label_checks.LABEL_SWAP,
    label_checks.CLASS_SHIFTED,
    label_checks.LABEL_NOISE,
    label_checks.ACCURACY_DROPPED,
    input_checks.NEW_TOPIC,
    input_checks.UNFAMILIAR_INPUTS,
    input_checks.CREDIBILITY_SHIFT,
    file_checks.UNKNOWN_LABELS,
    file_checks.UNKNOWN_ANSWERS,
    file_checks.CALIBRATION_OVERLAP,
    file_checks.PREDICTIONS_DIFFER,
    mix_checks.CLASS_VANISHED,
    requirement_checks.REQUIREMENT_UNDECIDED,
    mix_checks.PREDICTIONS_SHIFTED,
    mix_checks.CLASS_MIX_CHANGED,
)


class WeighedFinding(NamedTuple):
    """A finding as the result has it, with what it was made from."""

    finding: Finding
    raw: RawFinding
    check: Check

    @property
    def telling(self) -> Telling:
        return self.raw.telling or self.check.telling

    @property
    def counts(self) -> bool:
        """Whether it bears on the verdict."""
        return self.finding.severity != "info" and not self.finding.waived


def check_context(
    counts: AuditCounts, policy: Policy, today: date, earlier: list[HistoryEntry] | None = None
) -> CheckContext:
    """The false alarms are shared among all checks but those whose optional input was not given.

    Labels that cannot stand for the file are set aside here, so that no check and no figure rests on them.
    """
    context = CheckContext(counts, with_automation_rule(policy, counts), today, earlier, shares={})
    in_play = [check for check in CHECKS if all(need.met(context) for need in check.needs if need.optional)]
    context = replace(context, shares={check.name: check.shares for check in in_play})
    _, selective = _run(selection_check.LABELS_NOT_REPRESENTATIVE, context)
    return replace(context, counts=counts.without_labels()) if any(each.counts for each in selective) else context


def run_checks(context: CheckContext) -> tuple[list[CheckRun], list[WeighedFinding]]:
    """What each check did, and the findings, worst first."""
    runs, found = zip(*(_run(check, context) for check in CHECKS), strict=True)
    return list(runs), sorted(chain(*found), key=lambda each: SEVERITIES.index(each.finding.severity))


def _run(check: Check, context: CheckContext) -> tuple[CheckRun, list[WeighedFinding]]:
    chosen = context.policy.severity.get(check.name)
    reason = next((need.otherwise for need in check.needs if not need.met(context)), None)
    found = [] if reason else sorted(check.run(context), key=lambda raw: (bool(raw.classes), raw.p_value or 0))
    weighed, subsample = [], ""
    if check.quotes_counts and context.counts.labelling.worth is not None:
        subsample = (
            f" These are counts among an even subsample of {count(context.counts.every.audited.labelled, 'label')}."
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
    others += [] if found.topic is None else context.counts.topics[found.topic][0].words
    own = [waiver for waiver in context.policy.waivers if waiver.check == check]
    fitting = [
        [waiver for waiver in own if waiver.label in (name, *others)] for name in found.classes or (found.slice,)
    ]
    if not all(fitting):
        return None
    first_to_end = min((max(each, key=lambda w: w.expires) for each in fitting), key=lambda w: w.expires)
    reason, owner, expires = first_to_end.reason, first_to_end.owner, first_to_end.expires
    return WaiverUse(reason=reason, owner=owner, expires=expires, expired=expires < context.today)
