"""From a case and a policy to a result."""

from collections.abc import Iterable

from auditor.findings.checks import Hearing, run_checks
from auditor.findings.coverage import CONCLUSIVE_FALL, detectable_overall
from auditor.findings.limits import limits
from auditor.findings.slices import judge_slices
from auditor.findings.stories import Review, tell
from auditor.findings.summaries import class_summaries, flag_counts, predictor_result, ratio
from auditor.findings.words import count, names, percent
from auditor.records.history import Entry
from auditor.records.result import AuditRecord, Counts, Finding, Histogram, Result, Story, Verdict
from auditor.records.tally import CURVE_PERCENTS, FLAGS, Case, Tally
from auditor.settings import Policy


def judge(
    case: Case, policy: Policy, record: AuditRecord, notes: list[str], earlier: list[Entry] | None = None
) -> tuple[Result, list[Review | None]]:
    """The result, and for each of its stories the kind of rows to review."""
    hearing = Hearing(case, policy, earlier)
    checks, weighed = run_checks(hearing, record.created.date())
    findings, told = [finding for finding, _ in weighed], tell(hearing, weighed)
    stories = [story for story, _ in told]
    now, before = case.every.audited, case.every.calibration
    classes, slices = class_summaries(hearing, findings), judge_slices(hearing)[0]
    detectable = detectable_overall(hearing)
    verdict = decide(hearing, findings)
    result = Result(
        verdict=verdict,
        summary=_summary(hearing, verdict, stories, findings),
        mode=case.mode,
        change_tested=hearing.change_tested,
        rows=int(now.total),
        alpha=case.alpha,
        accuracy=_accuracy(now),
        baseline_accuracy=_accuracy(before) if hearing.change_tested else None,
        provider=case.provider,
        detectable_coverage=detectable,
        counts=Counts(
            labelled=now.labelled,
            unlabelled=int(now.total) - now.labelled,
            unknown=int(now.unknown),
            distinct=int(case.distinct.audited.total),
            empty_texts=case.empty_texts,
            truncated_texts=int(now.truncated),
            repeated_ids=case.repeated_ids,
            reference_rows=case.reference_rows.sum(),
            calibration_rows=before.rows.sum(),
        ),
        stories=stories,
        findings=findings,
        checks=checks,
        curve_alphas=[each / 100 for each in CURVE_PERCENTS],
        predictors=[predictor_result(hearing, place) for place in range(len(case.predictors))],
        classes=classes,
        credibility=Histogram(audited=now.credibility.sum(0).tolist(), calibration=before.credibility.sum(0).tolist()),
        confidence=Histogram(audited=now.confidence.tolist(), calibration=before.confidence.tolist()),
        flags=flag_counts(hearing),
        slices=slices,
        notes=list(dict.fromkeys(notes)),
        limits=list(limits(hearing, classes, slices, detectable, record.settings.get("sampling"))),
        record=record,
    )
    return result, [review for _, review in told]


def _accuracy(tally: Tally) -> float | None:
    return ratio(tally.confusion.diagonal().sum(), tally.labelled)


def decide(hearing: Hearing, findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings if not finding.waived}
    if "fail" in severities:
        return "fail"
    return "inconclusive" if _why_inconclusive(hearing) else "warn" if "warn" in severities else "pass"


def _why_inconclusive(hearing: Hearing) -> str | None:
    policy, case, labelled = hearing.policy, hearing.case, hearing.case.every.audited.labelled
    if not labelled:
        return "The file has no labels, so coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(hearing) or 0) < max(hearing.promise - CONCLUSIVE_FALL, hearing.promise / 2):
        rows, n = case.distinct.audited.labelled, case.distinct.ranks[hearing.places(classwise=False)[0]].n[-1]
        return (
            f"With {count(rows, 'distinct labelled row')} and {count(n, 'calibration row')}, "
            "even a large fall in coverage could have been missed."
        )

    def testable(label: int) -> bool:
        places = range(len(case.predictors))
        untestable = any(hearing.status(place, label) == "untestable" for place in places)
        return not untestable and any(hearing.detectable(place, label) for place in places)

    if critical := [name for name in policy.critical_classes if not testable(case.classes.index(name))]:
        return f"There are too few rows to test {names(critical)}, which the policy calls critical."
    return None


def _summary(hearing: Hearing, verdict: Verdict, stories: list[Story], findings: list[Finding]) -> str:
    if verdict == "inconclusive":
        return str(_why_inconclusive(hearing))
    weighty = [story for story in stories if story.severity != "info"]
    titles = list(dict.fromkeys(s.title[0].lower() + s.title[1:].partition(":")[0] for s in weighty if not s.waived))
    told = ", and ".join(titles[:2]) + (", among other findings" if len(titles) > 2 else "")
    if verdict == "fail":
        return f"This data does not pass: {told}."
    if verdict == "warn":
        return f"No check failed, but this needs a look: {told}."
    if any((finding.check, "info") in hearing.policy.severity.items() for finding in findings):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    tally = hearing.case.every.audited
    measured = float(tally.covered[0].sum() / tally.labelled)
    if measured < hearing.floor and not weighty:
        causes = "chance, repeated texts or the mix of classes"
        return f"Coverage was only {percent(measured)}, but no fall was proven: {causes} can account for it."
    apart = "Apart from what is waived, no" if weighty else "No"
    if hearing.change_tested:
        return f"{apart} check found a fall in coverage, or any other change for the worse."
    suspect = count(tally.flags[FLAGS.index("suspect_label")], "label looks", "labels look")
    checked = f"Checked against the others, {suspect} wrong"
    subject = checked if hearing.case.mode == "labels" else f"Change was not tested; {suspect} wrong"
    return f"{subject}. {apart} class was shown to be covered less than the promised {percent(hearing.promise)}."
