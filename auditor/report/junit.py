"""junit.xml: a case for the verdict, for each check, and for each class that a check tests."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from auditor.core.records.cases import CheckCase
from auditor.core.records.result import Finding, Result, Story
from auditor.report import words
from auditor.report.direction import in_order
from auditor.report.words import line


def write_junit(result: Result, cases: list[CheckCase], path: Path) -> None:
    root = Element("testsuites", name="confide-audit")
    timestamp = f"{result.record.created:%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", name=line(result.record.data.name), timestamp=timestamp)
    properties = SubElement(suite, "properties")
    for name, value in {"verdict": result.verdict, "data_sha256": result.record.data.sha256}.items():
        SubElement(properties, "property", name=name, value=value)
    failing = ("fail", "warn") if result.record.settings.get("fail_on") == "warn" else ("fail",)
    verdict = SubElement(suite, "testcase", classname="audit", name="verdict")
    if (outcome := result.exit_verdict or result.verdict) in (*failing, "inconclusive"):
        told = SubElement(
            verdict, "error" if outcome == "inconclusive" else "failure", message=line(result.summary), type=outcome
        )
        stories = [story for story in result.stories if story.severity != "info" and not story.waived]
        told.text = "\n\n".join([line(result.summary), *map(_body, stories)])
    for case in cases:
        element = SubElement(suite, "testcase", classname=case.check, name=line(case.subject))
        _judge(element, case.findings, failing, case.untested, result)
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


def _body(story: Story) -> str:
    """GitLab shows a failure's text, and not its message."""
    return "\n".join(line(text) for text in (story.title, story.seen, story.why, story.action) if text)


def _judge(
    case: Element, findings: list[Finding], failing: tuple[str, ...], untested: str | None, result: Result
) -> None:
    counted = [finding for finding in findings if finding.severity in failing and not finding.waived]
    waivers = [words.waiver_text(finding.waiver) for finding in findings if finding.waiver and finding.waived]
    if counted:
        story = next(story for story in result.stories if result.findings.index(counted[0]) in story.findings)
        failure = SubElement(case, "failure", message=line(counted[0].message), type=counted[0].severity)
        failure.text = "\n".join(
            line(text) for text in [*(each.message for each in counted), story.why, story.action] if text
        )
    elif waivers:
        SubElement(case, "skipped", message=line(waivers[0]))
    elif untested and not findings:
        SubElement(case, "skipped", message=line(untested))
    if findings:
        SubElement(case, "system-out").text = "\n".join(line(f"{words.standing(f)}: {f.message}") for f in findings)
