"""Runs the checks, groups their findings and decides the verdict."""

from dataclasses import dataclass, field

from auditor.checks.context import CheckContext
from auditor.checks.inputs import credibility_test
from auditor.checks.limits import detectable_overall
from auditor.checks.registry import JudgedFinding, run_checks
from auditor.checks.verdict.conclusion import next_step, summarise
from auditor.checks.verdict.groups import FindingGroup, group_findings
from auditor.checks.verdict.recheck_advice import UNSETTLED, advised_rows
from auditor.checks.verdict.wording import group_record, offer_recheck_once
from auditor.core.phrases import class_names, count
from auditor.core.records.estimates import CredibilityTest, SuspectCell
from auditor.core.records.figures import Requirement, Topic
from auditor.core.records.result import CheckRun, Finding, Story, Verdict

CONCLUSIVE_DROP = 0.2
"""An audit that could miss a drop in coverage of this size is inconclusive."""


@dataclass(frozen=True)
class Judgement:
    """The groups, whose findings have their kinds, and the fields of the result that follow from them."""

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
    credibility_test: CredibilityTest | None = None
    recheck_rows: int = 0  # the size of the recheck to advise
    row_counts: dict[str, int] = field(default_factory=dict)
    suspects: list[SuspectCell] = field(default_factory=list)


def judge(context: CheckContext) -> Judgement:
    """Run the checks, and return their grouped findings with the verdict and its wording."""
    checks, findings = run_checks(context)
    recheck_rows, by_findings = advised_rows(context, findings), _verdict_of(findings)
    groups = group_findings(context, findings, recheck_rows)
    offer_recheck_once(context, groups)
    too_few_labels = "" if by_findings == "fail" else _why_too_few_labels(context) or _why_unsettled(findings)
    verdict = "inconclusive" if too_few_labels else by_findings
    indices = {finding: index for index, finding in enumerate(findings)}
    return Judgement(
        groups=groups,
        stories=[group_record(context, group, indices) for group in groups],
        findings=[finding.record for finding in findings],
        checks=checks,
        verdict=verdict,
        exit_verdict=by_findings if context.policy.labels_optional and not context.counts.labelling.labelled else None,
        summary=summarise(context, verdict, groups, findings, too_few_labels),
        next_step=next_step(context, verdict, groups, too_few_labels),
        requirements=context.requirements,
        topics=[found.topic for found in context.topics],
        credibility_test=credibility_test(context)[1] if context.counts.change_tested else None,
        recheck_rows=recheck_rows,
    )


def _verdict_of(findings: list[JudgedFinding]) -> Verdict:
    counted = [finding for finding in findings if finding.counts]
    if any(finding.record.severity == "fail" for finding in counted):
        return "fail"
    if any(finding.check.voids_pass for finding in counted):
        return "inconclusive"
    return "warn" if counted else "pass"


def _why_unsettled(findings: list[JudgedFinding]) -> str:
    """Return why there is no verdict if a recheck has not settled a failure on the first labels, and otherwise "".

    Wrong labels make many classes fail at once, of which a recheck reaches only some. So where it has overturned one
    failure, those of other classes are only warnings, unless they break a requirement.
    """
    held_back = [finding.raw for finding in findings if finding.is_held_back]
    unsettled = [finding for finding in held_back if finding.recheck == "open"]
    if any(finding.recheck == "overturned" for finding in held_back):
        unsettled = [finding for finding in unsettled if finding.requirement is not None or not finding.classes]
    return UNSETTLED if unsettled else ""


def _why_too_few_labels(context: CheckContext) -> str:
    """Return the reason why there are too few labels for a verdict, or "" if there are enough."""
    policy, counts, labelled = context.policy, context.counts, context.counts.labelling.labelled
    if not labelled:
        return "The file has no labels, so accuracy and coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.target - CONCLUSIVE_DROP, context.target / 2):
        audited, n = counts.distinct_rows.audited, counts.distinct_rows.ranks[counts.overall_predictors[0]].overall_n
        if counts.mode == "labels":
            return "There are too few labelled rows to tell wrong labels from right ones."
        noun = "distinct labelled row" if counts.labelling.effective_sample_size is None else "uniformly sampled label"
        sizes = f"With {count(audited.labelled, noun)} and {count(n, 'calibration row')},"
        if counts.multi_label:
            labels = count(audited.labels, "label")
            sizes = f"The labelled rows hold {labels} that count for the tests, and the calibration rows {n:,}, so"
        return f"{sizes} even a large drop in coverage could have been missed."

    def is_testable(label: int) -> bool:
        tests, predictors = context.class_tests, range(len(counts.predictors))
        untestable = any(tests.status(predictor, label) == "untestable" for predictor in predictors)
        return not untestable and any(tests.detectable_coverage(predictor, label) for predictor in predictors)

    if critical := [name for name in policy.critical_classes if not is_testable(counts.classes.index(name))]:
        return f"There are too few rows to test {class_names(critical)}, which the policy calls critical."
    return ""
