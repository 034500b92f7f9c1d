"""A case for each check, and for each class that a check tests."""

from collections import defaultdict

from auditor.checks.check import Check
from auditor.checks.registry import CHECKS
from auditor.core.records.cases import CheckCase
from auditor.core.records.result import CheckRun, Finding, Result

ALL_ROWS = "all rows"
SET_ASIDE = "This run set the rule aside."


def check_cases(result: Result) -> list[CheckCase]:
    runs = {run.check: run for run in result.checks}
    cases = [case for check in CHECKS for case in _cases(result, check, runs[check.name])]
    return cases + [CheckCase("requirement_broken", rule, [], SET_ASIDE) for rule in result.unchecked_rules]


def _cases(result: Result, check: Check, run: CheckRun) -> list[CheckCase]:
    if check.text.role == "rule" and result.requirements:
        found = {each.requirement: [each] for each in result.findings if each.check == check.name}
        return [
            CheckCase(check.name, each.name, found.get(place, []), run.reason)
            for place, each in enumerate(result.requirements)
        ]
    by_class: dict[str, list[Finding]] = defaultdict(list)
    others: dict[str, list[Finding]] = {ALL_ROWS: []}
    for finding in (each for each in result.findings if each.check == check.name):
        if finding.classes and check.tests_class:
            by_class[finding.classes[0]].append(finding)
        else:
            others.setdefault(finding.slice or ALL_ROWS, []).append(finding)
    cases = [CheckCase(check.name, subject, findings, run.reason) for subject, findings in others.items()]
    if check.tests_class and run.outcome != "not_run":
        for place, each in enumerate(result.classes):
            untested = None if check.tests_class(result, place) else "Could not be tested."
            cases.append(CheckCase(check.name, each.label, by_class[each.label], untested))
    return cases
