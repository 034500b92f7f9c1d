"""Splits a result into JUnit cases: one for each check, and one for each class or requirement that a check tests."""

from collections import defaultdict

from auditor.checks.check import Check
from auditor.checks.registry import CHECKS
from auditor.core.records.result import CheckCase, CheckRun, Finding, Result

ALL_ROWS = "all rows"
SET_ASIDE = "This run set the rule aside."


def check_cases(result: Result) -> list[CheckCase]:
    runs = {run.check: run for run in result.checks}
    cases = [case for check in CHECKS for case in _cases(result, check, runs[check.name])]
    return cases + [CheckCase("requirement_broken", rule, [], SET_ASIDE) for rule in result.unchecked_rules]


def _cases(result: Result, check: Check, run: CheckRun) -> list[CheckCase]:
    findings = [finding for finding in result.findings if finding.check == check.name]
    if check.name in ("requirement_broken", "requirement_undecided") and result.requirements:
        by_requirement = {finding.requirement: [finding] for finding in findings}
        return [
            CheckCase(check.name, requirement.name, by_requirement.get(index, []), run.reason)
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
            untested = None if check.tests_class(result, index) else "Could not be tested."
            cases.append(CheckCase(check.name, summary.label, by_class[summary.label], untested))
    return cases
