"""Lists and runs the checks, applies the policy's severities and waivers, and derives the JUnit cases."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from typing import Literal

from auditor.checks import (
    contents,
    coverage,
    inputs,
    labelling,
    labels,
    mix,
    recheck,
    rules,
    suspects,
    sustained,
    validity,
)
from auditor.checks.check import Check, FindingKind, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import count
from auditor.core.policy import Policy
from auditor.core.records.figures import Requirement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import CheckCase, CheckRun, Finding, Result, Severity, WaiverUse
from auditor.stats.audit_requirements import with_automation_rule
from auditor.stats.counts import AuditCounts

CHECKS_VERSION = 7
"""A result records this. Raise it whenever the same inputs could give other figures, findings or words."""
SEVERITIES: tuple[Severity, ...] = ("fail", "warn", "info")
CHECKS = (
    validity.repeated_rows,
    validity.uninformative,
    labelling.labels_not_representative,
    validity.labels_amended,
    validity.too_good,
    rules.requirement_broken,
    recheck.broken_on_first_labels,
    recheck.labels_wrong,
    suspects.labels_suspect,
    labelling.labels_missing,
    labels.recall_dropped,
    coverage.coverage_dropped,
    sustained.sustained_drop,
    coverage.class_underserved,
    coverage.slice_underserved,
    labels.label_swap,
    labels.class_shifted,
    labels.label_noise,
    labels.accuracy_dropped,
    recheck.trusted_accuracy_dropped,
    inputs.new_topic,
    inputs.unfamiliar_inputs,
    inputs.credibility_shift,
    contents.unknown_labels,
    contents.unknown_answers,
    contents.calibration_overlap,
    contents.predictions_differ,
    mix.class_vanished,
    rules.rules_set_aside,
    rules.requirement_undecided,
    mix.predictions_shifted,
    mix.class_mix_changed,
)
ALL_ROWS = "all rows"
SET_ASIDE = "This run set the rule aside."
UNDECIDED = "The rows do not decide whether this requirement is met."


@dataclass(frozen=True, eq=False)
class JudgedFinding:
    """A finding as the result stores it, with what it was made from."""

    record: Finding
    raw: RawFinding
    check: Check

    @property
    def kind(self) -> FindingKind:
        return self.raw.kind

    @property
    def counts(self) -> bool:
        return self.record.counts

    @property
    def is_held_back(self) -> bool:
        """Return whether it would have failed the audit, had the recheck not left it unconfirmed."""
        return self.raw.is_held_back and self.counts

    @property
    def counts_by_default(self) -> bool:
        """Return whether it would bear on the verdict without the policy's severities and waivers."""
        return (self.raw.severity or self.check.severity) != "info"


def check_context(
    counts: AuditCounts, policy: Policy, today: date, earlier_runs: list[HistoryEntry] | None, period: str | None = None
) -> CheckContext:
    """Return the context for the checks, with the false alarms shared among those that have their optional inputs.

    Labels that cannot represent the file, or that are the model's own predictions, are set aside here, so that no
    other check and no figure rests on them.
    """
    context = CheckContext(counts, counts, with_automation_rule(policy, counts), today, earlier_runs, period)
    applicable = [check for check in CHECKS if all(need.met(context) for need in check.needs if need.optional)]
    context = replace(context, shares={check.name: check.shares_in(context) for check in applicable})
    for check in (labelling.labels_not_representative, validity.too_good):
        _, findings = _run_check(check, context)
        if any(finding.counts for finding in findings):
            return replace(context, counts=counts.without_labels(), set_aside_by=check.name)
    return context


def run_checks(context: CheckContext) -> tuple[list[CheckRun], list[JudgedFinding]]:
    """Return what each check did, and all findings, worst first."""
    runs, findings = zip(*(_run_check(check, context) for check in CHECKS), strict=True)
    return list(runs), sorted(chain(*findings), key=lambda finding: SEVERITIES.index(finding.record.severity))


def _run_check(check: Check, context: CheckContext) -> tuple[CheckRun, list[JudgedFinding]]:
    severity = context.policy.severity.get(check.name) or check.severity
    reason = next((need.otherwise for need in check.needs if not need.met(context)), None)
    found = [] if reason else sorted(check.run(context), key=lambda raw: (bool(raw.classes), raw.p_value or 0))
    found = [_unless_confirmed(check, raw, context) for raw in recheck.with_recheck(context, check.name, found)]
    outcome: Literal["found", "clear", "not_run"] = "not_run" if reason else "found" if found else "clear"
    run = CheckRun(check=check.name, question=check.question, severity=severity, outcome=outcome, reason=reason)
    return run, [JudgedFinding(_finding_record(check, raw, context), raw, check) for raw in found]


def _severity(check: Check, raw: RawFinding, context: CheckContext) -> Severity:
    if raw.severity == "info":
        return "info"
    if check is recheck.broken_on_first_labels and check.name not in context.policy.severity:
        return context.policy.severity.get("requirement_broken") or "fail"
    return context.policy.severity.get(check.name) or raw.severity or check.severity


def _unless_confirmed(check: Check, raw: RawFinding, context: CheckContext) -> RawFinding:
    """Mark a failure that a recheck does not confirm, so that it only warns."""
    is_unconfirmed = raw.recheck in ("overturned", "open")
    return replace(raw, is_held_back=True) if is_unconfirmed and _severity(check, raw, context) == "fail" else raw


def _finding_record(check: Check, raw: RawFinding, context: CheckContext) -> Finding:
    message, severity = raw.message, _severity(check, raw, context)
    if check.quotes_counts and context.subsampled:
        message += f" These counts are from a uniform subsample of {count(context.audited.labelled, 'label')}."
    return Finding(
        check=check.name,
        severity="warn" if raw.is_held_back else severity,
        classes=list(raw.classes),
        message=message,
        p_value=raw.p_value,
        measurements=list(raw.measurements),
        slice=raw.slice,
        requirement=raw.requirement,
        topic=raw.topic,
        recheck=raw.recheck,
        waiver=_waiver_use(check, raw, context),
    )


def _waiver_use(check: Check, raw: RawFinding, context: CheckContext) -> WaiverUse | None:
    """Return the first waiver to expire, if all the classes or the slice that the finding names are waived.

    A waiver without a class is for findings that name none. A waiver can also name a requirement by its rule, and a
    topic by one of its words.
    """
    aliases = ["*"]
    if raw.requirement is not None:
        aliases.append(context.requirements[raw.requirement].rule)
    if raw.topic is not None:
        aliases += context.topics[raw.topic].topic.words
    longest, checks = [], {check.name, "requirement_broken" if check is recheck.broken_on_first_labels else check.name}
    for name in raw.classes or (raw.slice,):
        fitting = [w for w in context.policy.waivers if w.check in checks and w.label in (name, *aliases)]
        if not fitting:
            return None
        longest.append(max(fitting, key=lambda waiver: waiver.expires))
    first = min(longest, key=lambda waiver: waiver.expires)
    return WaiverUse(
        reason=first.reason, owner=first.owner, expires=first.expires, expired=first.expires < context.today
    )


def check_cases(result: Result) -> list[CheckCase]:
    runs = {run.check: run for run in result.checks}
    cases = [case for check in CHECKS for case in _cases_of_check(result, check, runs[check.name])]
    return cases + [CheckCase("requirement_broken", rule, [], SET_ASIDE) for rule in result.unchecked_rules]


def _cases_of_check(result: Result, check: Check, run: CheckRun) -> list[CheckCase]:
    findings = [finding for finding in result.findings if finding.check == check.name]
    if check.name in ("requirement_broken", "requirement_undecided") and result.requirements:
        by_requirement = {finding.requirement: [finding] for finding in findings}
        return [
            CheckCase(check.name, requirement.name, by_requirement.get(index, []), run.reason or _why_open(requirement))
            for index, requirement in enumerate(result.requirements)
        ]
    by_class: dict[str, list[Finding]] = defaultdict(list)
    by_slice: dict[str, list[Finding]] = {ALL_ROWS: []}
    for finding in findings:
        if finding.classes and check.tests_class:
            by_class[finding.classes[0]].append(finding)
        else:
            by_slice.setdefault(finding.slice or ALL_ROWS, []).append(finding)
    cases = [CheckCase(check.name, name, found, run.reason) for name, found in by_slice.items()]
    if check.tests_class and run.outcome != "not_run":
        for index, summary in enumerate(result.classes):
            untested = None if by_class[summary.label] or check.tests_class(result, index) else "Could not be tested."
            cases.append(CheckCase(check.name, summary.label, by_class[summary.label], untested))
    return cases


def _why_open(requirement: Requirement) -> str | None:
    is_decided = requirement.status != "undecided" or requirement.fails or rules.met_over_runs(requirement)
    return None if is_decided else UNDECIDED
