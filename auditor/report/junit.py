"""Writes junit.xml: a test case for the verdict, for each check, and for each class that a check tests."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from auditor.core.records.result import CheckCase, Result
from auditor.report.words import in_order, one_line, severity_name, waiver_text


def write_junit(result: Result, cases: list[CheckCase], path: Path) -> None:
    root = Element("testsuites", name="confide-audit")
    timestamp = f"{result.record.created:%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", name=one_line(result.record.data.name), timestamp=timestamp)
    properties = SubElement(suite, "properties")
    for name, value in {"verdict": result.verdict, "data_sha256": result.record.data.sha256}.items():
        SubElement(properties, "property", name=name, value=value)
    failing = {"fail", "warn"} if result.record.settings.get("fail_on") == "warn" else {"fail"}
    suite.append(_verdict_case(result, failing))
    suite.extend([_check_case(result, case, failing) for case in cases])
    for name, tag in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        for element in (root, suite):
            element.set(name, str(len(suite.findall(tag))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))  # Jenkins' junit-10.xsd forbids it on <testsuites>
    for element in suite.iterfind("testcase/*"):
        element.text = element.text and in_order(element.text)
        if message := element.get("message"):
            element.set("message", in_order(message))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _verdict_case(result: Result, failing: set[str]) -> Element:
    element = Element("testcase", classname="audit", name="verdict")
    verdict = result.exit_verdict or result.verdict
    if verdict in failing or verdict == "inconclusive":
        tag = "failure" if verdict in failing else "error"
        failure = SubElement(element, tag, message=one_line(result.summary), type=verdict)
        counted = [story for story in result.stories if story.severity != "info" and not story.waived]
        bodies = [
            _joined_lines([story.title, story.seen, story.certainty, story.why, story.action]) for story in counted
        ]
        failure.text = "\n\n".join([one_line(result.summary), *bodies])  # GitLab shows the text, and not the message
    return element


def _check_case(result: Result, case: CheckCase, failing: set[str]) -> Element:
    element, findings = Element("testcase", classname=case.check, name=one_line(case.name)), case.findings
    counted = [finding for finding in findings if finding.severity in failing and not finding.waived]
    waivers = [waiver_text(finding.waiver) for finding in findings if finding.waiver and finding.waived]
    if counted:
        story = next(story for story in result.stories if result.findings.index(counted[0]) in story.findings)
        failure = SubElement(element, "failure", message=one_line(counted[0].message), type=counted[0].severity)
        failure.text = _joined_lines([*(finding.message for finding in counted), story.why, story.action])
    elif waivers:
        SubElement(element, "skipped", message=one_line(waivers[0]))
    elif case.untested:
        SubElement(element, "skipped", message=one_line(case.untested))
    if findings:
        output = SubElement(element, "system-out")
        output.text = _joined_lines(f"{severity_name(finding)}: {finding.message}" for finding in findings)
    return element


def _joined_lines(texts: Iterable[str]) -> str:
    return "\n".join(one_line(text) for text in texts if text)
