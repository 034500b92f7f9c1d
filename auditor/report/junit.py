"""junit.xml: a case for the verdict, for each check, and for each class that a check tests."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from auditor.records.result import CheckRun, Finding, Result
from auditor.report import words
from auditor.report.words import line

WHOLE_FILE = "all rows"
BY_CLASS = {
    "coverage_dropped": ("classwise", "clustered"),
    "sustained_drop": ("classwise", "clustered"),
    "class_underserved": ("pooled",),
    "class_shifted": ("pooled", "classwise", "clustered"),
}
"""The checks that test each class, and the predictors that can tell whether a class was testable."""


def write_junit(result: Result, path: Path) -> None:
    root = Element("testsuites", name="confide-audit")
    timestamp = f"{result.record.created:%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", name=line(result.record.data.name), timestamp=timestamp)
    properties = SubElement(suite, "properties")
    for name, value in {"verdict": result.verdict, "data_sha256": result.record.data.sha256}.items():
        SubElement(properties, "property", name=name, value=value)
    failing = ("fail", "warn") if result.record.settings.get("fail_on") == "warn" else ("fail",)
    verdict = SubElement(suite, "testcase", classname="audit", name="verdict")
    if result.verdict in (*failing, "inconclusive"):
        tag = "error" if result.verdict == "inconclusive" else "failure"
        SubElement(verdict, tag, message=line(result.summary), type=result.verdict)
    for check in result.checks:
        for name, findings, untested in _cases(result, check):
            case = SubElement(suite, "testcase", classname=check.check, name=line(name))
            _judge(case, findings, failing, untested)
    for name, tag in {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }.items():
        for element in (root, suite):
            element.set(name, str(len(suite.findall(tag))))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _cases(result: Result, check: CheckRun) -> list[tuple[str, list[Finding], str | None]]:
    """Each case's name, its findings, and why it was not tested, if it was not."""
    by_class: dict[str, list[Finding]] = defaultdict(list)
    others: dict[str, list[Finding]] = {WHOLE_FILE: []}
    for finding in (each for each in result.findings if each.check == check.check):
        if finding.classes and not finding.slice and check.check in BY_CLASS:
            for label in finding.classes:
                by_class[label].append(finding)
        else:
            others.setdefault(finding.slice or WHOLE_FILE, []).append(finding)
    not_run = (check.reason or "Not run.") if check.outcome == "not_run" else None
    cases = [(name, findings, not_run) for name, findings in others.items()]
    if check.check in BY_CLASS and not not_run:
        testers = [each for each in result.predictors if each.calibration in BY_CLASS[check.check]]
        for place, summary in enumerate(result.classes):
            tested = any(each.classes[place].status != "untestable" for each in testers)
            cases.append((summary.label, by_class.pop(summary.label, []), None if tested else "Could not be tested."))
    return cases + [(label, findings, None) for label, findings in by_class.items()]


def _judge(case: Element, findings: list[Finding], failing: tuple[str, ...], untested: str | None) -> None:
    counted = [finding for finding in findings if finding.severity in failing and not finding.waived]
    waivers = [words.waiver_text(finding.waiver) for finding in findings if finding.waiver and finding.waived]
    if counted:
        SubElement(case, "failure", message=line(counted[0].message), type=counted[0].severity)
    elif waivers:
        SubElement(case, "skipped", message=line(waivers[0]))
    elif untested and not findings:
        SubElement(case, "skipped", message=line(untested))
    if findings:
        SubElement(case, "system-out").text = "\n".join(line(f"{words.standing(f)}: {f.message}") for f in findings)
