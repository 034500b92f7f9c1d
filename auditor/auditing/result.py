"""Builds the result from an audit's counts and its judgement."""

import polars as pl

from auditor.auditing.summaries import automation_result, class_summaries, flag_counts, predictor_result
from auditor.checks.context import CheckContext
from auditor.checks.power import detectable_overall
from auditor.checks.registry import CHECKS_VERSION
from auditor.checks.verdict.judgement import Judgement
from auditor.checks.verdict.limits import blind_spot, limits
from auditor.core.messages import texts_of
from auditor.core.records.coverage import Histogram
from auditor.core.records.result import AuditRecord, Counts, History, Result
from auditor.runner.scored import ScoredFile
from auditor.stats.rates import finite_or_none
from auditor.stats.requirements import bound_level_of
from auditor.stats.row_counts import CURVE_PERCENTS
from auditor.stats.slices import slice_records
from auditor.stats.table import RowTable
from auditor.stats.thresholds import threshold_curve


def build_result(
    context: CheckContext, judgement: Judgement, scored: ScoredFile, record: AuditRecord, history: History | None
) -> Result:
    counts, now, before = context.counts, context.audited, context.calibration
    classes, slices = (
        class_summaries(context, judgement.findings),
        slice_records(context.slice_tests, counts.date_columns),
    )
    detectable = detectable_overall(context)
    return Result(
        **{name: value for name, value in vars(judgement).items() if name != "groups"},
        checks_version=CHECKS_VERSION,
        blind_spot=blind_spot(context, classes),
        mode=counts.mode,
        change_tested=counts.change_tested,
        rows=now.total,
        alpha=counts.alpha,
        accuracy=finite_or_none(context.rates.overall("accuracy").estimate),
        baseline_accuracy=counts.calibration_accuracy if counts.change_tested else None,
        multi_label=counts.multi_label,
        micro=context.task.micro_figures(context.rates),
        baseline_micro=context.task.micro_figures(counts.calibration_rates) if counts.change_tested else None,
        provider=scored.provider,
        detectable_coverage=detectable,
        counts=_counts(context, scored),
        thresholds={} if counts.mode == "labels" else scored.baselines[0].named_thresholds,
        cut_curve=threshold_curve(context.rates, counts.threshold, bound_level_of(counts.labelling))
        if counts.threshold
        else [],
        text_limit=counts.text_limit,
        automation=automation_result(context),
        lineage=list(scored.lineage),
        cautions=list(scored.cautions),
        history=history,
        unchecked_rules=[rule.text for rule in context.policy.rules_set_aside],
        curve_alphas=[percent / 100 for percent in CURVE_PERCENTS],
        predictors=[predictor_result(context, index) for index in range(len(counts.predictors))],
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


def _counts(context: CheckContext, scored: ScoredFile) -> Counts:
    counts, labelling, now = context.counts, context.counts.labelling, context.audited
    calibration_rows = context.task.usable_rows(context.calibration)
    return Counts(
        labelled=labelling.labelled,
        fair_labels=labelling.effective_sample_size,
        blanks=labelling.blanks,
        disputed=labelling.disputed,
        missing=labelling.missing,
        deleted=scored.data.design.deleted,
        deleted_weight=scored.data.design.deleted_weight,
        late=labelling.late,
        later_round=labelling.later_round,
        sheet_progress=labelling.sheet_progress,
        open_cells=labelling.open_cells,
        most_labels=counts.sums.most_labels,
        unknown_answers=now.unknown_predictions,
        unwrapped_answers=_unwrapped_answers(counts.table),
        unlabelled=now.total - labelling.labelled,
        unknown=context.as_labelled.unknown_rows,
        distinct=counts.distinct_rows.audited.total,
        empty_texts=counts.empty_texts,
        truncated_texts=now.truncated.sum(),
        repeated_ids=counts.repeated_ids,
        # Under cross-validation without reference rows, each labelled row was one in some fold.
        reference_rows=scored.baselines[0].reference.height if scored.reference else calibration_rows,
        calibration_rows=calibration_rows,
    )


def _unwrapped_answers(table: RowTable) -> int:
    rows, column = table.scan(), "answer_unwrapped"
    return int(rows.select(pl.sum(column)).collect().item()) if column in rows.collect_schema() else 0
