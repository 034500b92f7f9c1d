"""From an audit's counts and a policy to a result."""

from auditor.findings.automation import automation_result
from auditor.findings.check import Review
from auditor.findings.checks import run_checks
from auditor.findings.context import CheckContext
from auditor.findings.limits import blind_spot, limits
from auditor.findings.power import detectable_overall
from auditor.findings.rates import known
from auditor.findings.slices import by_column
from auditor.findings.stories import tell
from auditor.findings.summaries import class_summaries, flag_counts, predictor_result
from auditor.findings.verdict import decide, exit_verdict, next_step, summarise
from auditor.records.coverage import Histogram
from auditor.records.result import AuditRecord, Counts, Result
from auditor.records.tally import CURVE_PERCENTS


def judge(context: CheckContext, record: AuditRecord, notes: list[str]) -> tuple[Result, list[Review | None]]:
    """The result, and for each of its stories the kind of rows to review."""
    counts = context.counts
    labelled, unknown = counts.labelling.labelled, sum(counts.unknown_labels.values())
    checks, weighed = run_checks(context)
    findings, told = [each.finding for each in weighed], tell(context, weighed)
    stories = [story for story, _ in told]
    now, before = counts.every.audited, counts.every.calibration
    classes, slices = class_summaries(context, findings), by_column(context.slice_tests, counts.date_columns)
    detectable = detectable_overall(context)
    verdict = decide(context, weighed)
    result = Result(
        verdict=verdict,
        exit_verdict=exit_verdict(context, weighed),
        summary=summarise(context, verdict, stories, weighed),
        next_step=next_step(context, verdict, stories, weighed),
        blind_spot=blind_spot(context, classes),
        mode=counts.mode,
        change_tested=counts.change_tested,
        rows=int(now.total),
        alpha=counts.alpha,
        accuracy=known(context.rates.overall("accuracy").estimate),
        baseline_accuracy=before.accuracy if counts.change_tested else None,
        provider=counts.provider,
        detectable_coverage=detectable,
        counts=Counts(
            labelled=labelled,
            fair_labels=counts.labelling.worth,
            blanks=counts.labelling.blanks,
            disputed=counts.labelling.disputed,
            unknown_answers=int(now.unanswered.sum()),
            unlabelled=int(now.total) - labelled,
            unknown=unknown,
            distinct=int(counts.distinct.audited.total),
            empty_texts=counts.empty_texts,
            truncated_texts=int(now.truncated),
            repeated_ids=counts.repeated_ids,
            reference_rows=counts.reference_rows.sum(),
            calibration_rows=before.rows.sum(),
        ),
        requirements=context.requirements,
        automation=automation_result(context),
        topics=[topic for topic, _ in counts.topics],
        unchecked_rules=list(counts.unchecked_rules),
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
        amendment=counts.amendment,
        notes=list(dict.fromkeys(notes)),
        limits=list(limits(context, classes, slices, detectable, record.settings.get("sampling"))),
        record=record,
    )
    return result, [review for _, review in told]
