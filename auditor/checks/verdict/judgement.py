"""Runs the checks, groups their findings and decides the verdict."""

from dataclasses import dataclass, field

from auditor.checks.context import CheckContext
from auditor.checks.registry import run_checks
from auditor.checks.verdict.groups import FindingGroup, group_findings
from auditor.checks.verdict.summary import decide, exit_verdict, next_step, summarise
from auditor.checks.verdict.wording import group_record
from auditor.core.records.decisions import Requirement
from auditor.core.records.result import CheckRun, Finding, Story, Verdict
from auditor.core.records.topics import Topic


@dataclass(frozen=True)
class Judgement:
    """The groups, whose findings have their kinds and values, and the fields of the result that follow from them."""

    groups: list[FindingGroup]
    stories: list[Story]  # the same groups, as they are stored
    findings: list[Finding]
    checks: list[CheckRun]
    verdict: Verdict
    exit_verdict: Verdict | None
    summary: str
    next_step: str
    requirements: list[Requirement]
    topics: list[Topic]
    row_counts: dict[str, int] = field(default_factory=dict)


def judge(context: CheckContext) -> Judgement:
    checks, findings = run_checks(context)
    groups, verdict = group_findings(context, findings), decide(context, findings)
    indices = {finding: index for index, finding in enumerate(findings)}
    return Judgement(
        groups=groups,
        stories=[group_record(context, group, indices) for group in groups],
        findings=[finding.record for finding in findings],
        checks=checks,
        verdict=verdict,
        exit_verdict=exit_verdict(context, findings),
        summary=summarise(context, verdict, groups, findings),
        next_step=next_step(context, verdict, groups),
        requirements=context.requirements,
        topics=[found.topic for found in context.topics],
    )
