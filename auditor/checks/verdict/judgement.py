"""A judgement holds what the checks found, told as stories, and the verdict that follows."""

from dataclasses import dataclass, field

from auditor.checks.check import Review
from auditor.checks.context import CheckContext
from auditor.checks.registry import run_checks
from auditor.checks.verdict.groups import tell
from auditor.checks.verdict.summary import decide, exit_verdict, next_step, summarise
from auditor.core.records.decisions import Requirement
from auditor.core.records.result import CheckRun, Finding, Story, Verdict
from auditor.core.records.topics import Topic


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    exit_verdict: Verdict | None
    summary: str
    next_step: str
    checks: list[CheckRun]
    findings: list[Finding]
    stories: list[Story]
    reviews: list[Review | None]  # for each story, the kind of rows that a reviewer should read
    requirements: list[Requirement]
    topics: list[Topic]
    row_counts: dict[str, int] = field(default_factory=dict)


def judge(context: CheckContext) -> Judgement:
    checks, weighed = run_checks(context)
    told, verdict = tell(context, weighed), decide(context, weighed)
    stories = [story for story, _ in told]
    return Judgement(
        verdict=verdict,
        exit_verdict=exit_verdict(context, weighed),
        summary=summarise(context, verdict, stories, weighed),
        next_step=next_step(context, verdict, stories, weighed),
        checks=checks,
        findings=[each.finding for each in weighed],
        stories=stories,
        reviews=[review for _, review in told],
        requirements=context.requirements,
        topics=[each.topic for each in context.topics],
    )
