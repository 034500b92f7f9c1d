"""This builds the result, once, from an audit's counts and its judgement."""

import polars as pl

from auditor.auditing.automation import automation_result
from auditor.auditing.summaries import answer_figures, class_summaries, flag_counts, predictor_result
from auditor.checks.context import CheckContext
from auditor.checks.power import detectable_overall
from auditor.checks.registry import CHECKS_VERSION
from auditor.checks.verdict.judgement import Judgement
from auditor.checks.verdict.limits import blind_spot, limits
from auditor.core.messages import texts_of
from auditor.core.records.coverage import Histogram
from auditor.core.records.result import AuditRecord, Counts, History, Result
from auditor.runner.scored import ScoredFile
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import known
from auditor.stats.requirements import risk_of
from auditor.stats.slices import by_column
from auditor.stats.table import RowTable
from auditor.stats.tally import CURVE_PERCENTS
from auditor.stats.thresholds import cut_curve


def build_result(
    context: CheckContext, judgement: Judgement, scored: ScoredFile, record: AuditRecord, history: History | None
) -> Result:
    counts = context.counts
    labelled, unknown = counts.labelling.labelled, context.as_labelled.unknown_rows
    now, before = counts.every.audited, counts.every.calibration
    classes, slices = class_summaries(context, judgement.findings), by_column(context.slice_tests, counts.date_columns)
    detectable, cut = detectable_overall(context), counts.cut
    return Result(
        **{name: value for name, value in vars(judgement).items() if name != "reviews"},
        checks_version=CHECKS_VERSION,
        blind_spot=blind_spot(context, classes),
        mode=counts.mode,
        change_tested=counts.change_tested,
        rows=now.total,
        alpha=counts.alpha,
        accuracy=known(context.rates.overall("accuracy").estimate),
        baseline_accuracy=counts.approved_accuracy if counts.change_tested else None,
        multi_label=counts.multi_label,
        micro=answer_figures(context.rates) if counts.multi_label else None,
        baseline_micro=answer_figures(counts.approval) if counts.multi_label and counts.change_tested else None,
        provider=scored.provider,
        detectable_coverage=detectable,
        counts=Counts(
            labelled=labelled,
            fair_labels=counts.labelling.effective_sample_size,
            blanks=counts.labelling.blanks,
            disputed=counts.labelling.disputed,
            missing=counts.labelling.missing,
            deleted=scored.data.design.deleted,
            deleted_weight=scored.data.design.deleted_weight,
            late=counts.labelling.late,
            later_round=counts.labelling.later_round,
            sheet_progress=counts.labelling.sheet_progress,
            open_cells=counts.labelling.open_cells,
            most_labels=counts.sums.most_labels,
            unknown_answers=now.unanswered,
            unwrapped_answers=_unwrapped_answers(counts.table),
            unlabelled=now.total - labelled,
            unknown=unknown,
            distinct=counts.distinct.audited.total,
            empty_texts=counts.empty_texts,
            truncated_texts=now.truncated.sum(),
            repeated_ids=counts.repeated_ids,
            reference_rows=_reference_rows(counts, scored),
            calibration_rows=before.labelled - before.unknown * (not counts.multi_label),
        ),
        thresholds={} if counts.mode == "labels" else scored.baselines[0].named_thresholds,
        cut_curve=cut_curve(context.rates, cut, risk_of(counts.labelling)) if cut else [],
        text_limit=counts.text_limit,
        automation=automation_result(context),
        lineage=list(scored.lineage),
        cautions=list(scored.cautions),
        history=history,
        unchecked_rules=[rule.text for rule in context.policy.rules_set_aside],
        curve_alphas=[each / 100 for each in CURVE_PERCENTS],
        predictors=[predictor_result(context, place) for place in range(len(counts.predictors))],
        classes=classes,
        credibility=Histogram(audited=now.credibility.tolist(), calibration=before.credibility.tolist()),
        confidence=Histogram(audited=now.confidence.tolist(), calibration=before.confidence.tolist()),
        flags=flag_counts(context),
        slices=slices,
        amendment=counts.amendment,
        notes=texts_of(scored.notes),
        limits=list(limits(context, classes, slices, detectable, record.settings.get("sampling"))),
        record=record,
    )


def _reference_rows(counts: AuditCounts, scored: ScoredFile) -> int:
    """In a fold mode without reference rows of its own, each labelled row was one in some fold."""
    before = counts.every.calibration
    if scored.reference:
        return scored.baselines[0].reference.height
    return before.labelled if counts.multi_label else int(before.rows.sum())


def _unwrapped_answers(table: RowTable) -> int:
    rows = table.scan()
    return (
        int(rows.select(pl.sum("answer_unwrapped")).collect().item())
        if "answer_unwrapped" in rows.collect_schema()
        else 0
    )
