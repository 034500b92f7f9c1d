"""The list of checks, and the policy's say on what they find."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

from auditor.findings import coverage_checks, file_checks, input_checks, label_checks, sustained
from auditor.findings.check import Check, RawFinding
from auditor.findings.context import CheckContext
from auditor.records.history import HistoryEntry
from auditor.records.result import CheckRun, Finding, Severity, WaiverUse
from auditor.records.tally import AuditCounts
from auditor.settings import Policy

SEVERITIES: tuple[Severity, ...] = ("fail", "warn", "info")
CHECKS = (
    coverage_checks.COVERAGE_DROPPED,
    sustained.SUSTAINED_DROP,
    coverage_checks.CLASS_UNDERSERVED,
    coverage_checks.SLICE_UNDERSERVED,
    label_checks.LABEL_SWAP,
    label_checks.CLASS_SHIFTED,
    label_checks.LABEL_NOISE,
    label_checks.ACCURACY_DROPPED,
    input_checks.UNFAMILIAR_INPUTS,
    input_checks.CREDIBILITY_SHIFT,
    file_checks.UNKNOWN_LABELS,
    file_checks.CALIBRATION_OVERLAP,
    file_checks.PREDICTIONS_DIFFER,
    label_checks.CLASS_MIX_CHANGED,
)


class WeighedFinding(NamedTuple):
    """A finding as the result has it, with what it was made from."""

    finding: Finding
    raw: RawFinding
    check: Check


def check_context(counts: AuditCounts, policy: Policy, earlier: list[HistoryEntry] | None = None) -> CheckContext:
    """The false alarms are shared among all checks but those whose optional input was not given."""
    context = CheckContext(counts, policy, earlier, shares={})
    in_play = [check for check in CHECKS if all(need.met(context) for need in check.needs if need.optional)]
    return replace(context, shares={check.name: check.shares for check in in_play})


def run_checks(context: CheckContext, today: date) -> tuple[list[CheckRun], list[WeighedFinding]]:
    """What each check did, and the findings, worst first."""
    runs, weighed = [], []
    for check in CHECKS:
        severity = context.policy.severity.get(check.name, check.severity)
        reason = next((need.otherwise for need in check.needs if not need.met(context)), None)
        found = [] if reason else sorted(check.run(context), key=lambda raw: (bool(raw.classes), raw.p_value or 0))
        run = CheckRun(
            check=check.name,
            question=check.question,
            severity=severity,
            outcome="not_run" if reason else "found" if found else "clear",
            reason=reason,
        )
        runs.append(run)
        for raw in found:
            finding = Finding(
                check=check.name,
                severity=raw.severity or severity,
                classes=list(raw.classes),
                message=raw.message,
                p_value=raw.p_value,
                slice=raw.slice,
                waiver=_waiver(check.name, raw, context.policy, today),
            )
            weighed.append(WeighedFinding(finding, raw, check))
    return runs, sorted(weighed, key=lambda each: SEVERITIES.index(each.finding.severity))


def _waiver(check: str, found: RawFinding, policy: Policy, today: date) -> WaiverUse | None:
    """A finding is waived only if all that it names is. A waiver without a class is for findings that name none."""
    subjects = found.classes or (found.slice,)
    fitting = [[w for w in policy.waivers if w.check == check and w.label in (name, "*")] for name in subjects]
    if not all(fitting):
        return None
    first_to_end = min((max(each, key=lambda w: w.expires) for each in fitting), key=lambda w: w.expires)
    reason, owner, expires = first_to_end.reason, first_to_end.owner, first_to_end.expires
    return WaiverUse(reason=reason, owner=owner, expires=expires, expired=expires < today)
