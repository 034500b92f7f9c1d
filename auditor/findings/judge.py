"""From an audit's counts and a policy to a result."""

from collections.abc import Iterable

from auditor.findings.check import Review
from auditor.findings.checks import check_context, run_checks
from auditor.findings.context import CheckContext
from auditor.findings.limits import limits
from auditor.findings.power import detectable_overall
from auditor.findings.slices import by_column
from auditor.findings.statistics import ratio
from auditor.findings.stories import tell
from auditor.findings.summaries import class_summaries, flag_counts, predictor_result
from auditor.phrases import count, names, percent
from auditor.records.history import HistoryEntry
from auditor.records.result import AuditRecord, Counts, Finding, Histogram, Result, Story, Verdict
from auditor.records.tally import CURVE_PERCENTS, AuditCounts, Tally
from auditor.settings import Policy

CONCLUSIVE_FALL = 0.2


def judge(
    counts: AuditCounts,
    policy: Policy,
    record: AuditRecord,
    notes: list[str],
    earlier: list[HistoryEntry] | None = None,
) -> tuple[Result, list[Review | None]]:
    """The result, and for each of its stories the kind of rows to review."""
    context = check_context(counts, policy, earlier)
    checks, weighed = run_checks(context, record.created.date())
    findings, told = [each.finding for each in weighed], tell(context, weighed)
    stories = [story for story, _ in told]
    now, before = counts.every.audited, counts.every.calibration
    classes, slices = class_summaries(context, findings), by_column(context.slice_tests, counts.date_columns)
    detectable = detectable_overall(context)
    verdict = decide(context, findings)
    result = Result(
        verdict=verdict,
        summary=_summary(context, verdict, stories, findings),
        mode=counts.mode,
        change_tested=context.counts.change_tested,
        rows=int(now.total),
        alpha=counts.alpha,
        accuracy=_accuracy(now),
        baseline_accuracy=_accuracy(before) if context.counts.change_tested else None,
        provider=counts.provider,
        detectable_coverage=detectable,
        counts=Counts(
            labelled=now.labelled,
            unlabelled=int(now.total) - now.labelled,
            unknown=int(now.unknown),
            distinct=int(counts.distinct.audited.total),
            empty_texts=counts.empty_texts,
            truncated_texts=int(now.truncated),
            repeated_ids=counts.repeated_ids,
            reference_rows=counts.reference_rows.sum(),
            calibration_rows=before.rows.sum(),
        ),
        stories=stories,
        findings=findings,
        checks=checks,
        curve_alphas=[each / 100 for each in CURVE_PERCENTS],
        predictors=[predictor_result(context, place) for place in range(len(counts.predictors))],
        classes=classes,
        credibility=Histogram(audited=now.credibility.sum(0).tolist(), calibration=before.credibility.sum(0).tolist()),
        confidence=Histogram(audited=now.confidence.tolist(), calibration=before.confidence.tolist()),
        flags=flag_counts(context),
        slices=slices,
        notes=list(dict.fromkeys(notes)),
        limits=list(limits(context, classes, slices, detectable, record.settings.get("sampling"))),
        record=record,
    )
    return result, [review for _, review in told]


def _accuracy(tally: Tally) -> float | None:
    return ratio(tally.confusion.diagonal().sum(), tally.labelled)


def decide(context: CheckContext, findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings if not finding.waived}
    if "fail" in severities:
        return "fail"
    return "inconclusive" if _why_inconclusive(context) else "warn" if "warn" in severities else "pass"


def _why_inconclusive(context: CheckContext) -> str | None:
    policy, counts, labelled = context.policy, context.counts, context.counts.every.audited.labelled
    if not labelled:
        return "The file has no labels, so coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.promise - CONCLUSIVE_FALL, context.promise / 2):
        rows, n = counts.distinct.audited.labelled, counts.distinct.ranks[context.counts.pooled[0]].overall_n
        return (
            f"With {count(rows, 'distinct labelled row')} and {count(n, 'calibration row')}, "
            "even a large fall in coverage could have been missed."
        )

    def testable(label: int) -> bool:
        places = range(len(counts.predictors))
        untestable = any(context.class_tests.status(place, label) == "untestable" for place in places)
        return not untestable and any(context.class_tests.detectable(place, label) for place in places)

    if critical := [name for name in policy.critical_classes if not testable(counts.classes.index(name))]:
        return f"There are too few rows to test {names(critical)}, which the policy calls critical."
    return None


def _summary(context: CheckContext, verdict: Verdict, stories: list[Story], findings: list[Finding]) -> str:
    if verdict == "inconclusive":
        return str(_why_inconclusive(context))
    weighty = [story for story in stories if story.severity != "info"]
    titles = list(dict.fromkeys(s.title[0].lower() + s.title[1:].partition(":")[0] for s in weighty if not s.waived))
    told = ", and ".join(titles[:2]) + (", among other findings" if len(titles) > 2 else "")
    if verdict == "fail":
        return f"This data does not pass: {told}."
    if verdict == "warn":
        return f"No check failed, but this needs a look: {told}."
    if any((finding.check, "info") in context.policy.severity.items() for finding in findings):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    tally = context.counts.every.audited
    measured = float(tally.covered[0].sum() / tally.labelled)
    if measured < context.floor and not weighty:
        causes = "chance, repeated texts or the mix of classes"
        return f"Coverage was only {percent(measured)}, but no fall was proven: {causes} can account for it."
    apart = "Apart from what is waived, no" if weighty else "No"
    if context.counts.change_tested:
        return f"{apart} check found a fall in coverage, or any other change for the worse."
    suspect = count(tally.flagged("suspect_label"), "label looks", "labels look")
    checked = f"Checked against the others, {suspect} wrong"
    subject = checked if context.counts.mode == "labels" else f"Change was not tested; {suspect} wrong"
    return f"{subject}. {apart} class was shown to be covered less than the promised {percent(context.promise)}."
