"""Builds the result: an audit's judgement, and its figures for each predictor, class and flag."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from auditor.auditing.estimates import class_estimates, key_figures, with_slice_estimates
from auditor.auditing.label_quality import recheck_fields, with_trusted_standings
from auditor.auditing.near_duplicates import near_duplicates, search_limits
from auditor.checks.context import CheckContext
from auditor.checks.leakage import approval_caution
from auditor.checks.limits import blind_spot, detectable_overall, limits, sampling_limits
from auditor.checks.registry import CHECKS_VERSION
from auditor.checks.verdict.judgement import Judgement
from auditor.core.messages import texts_of
from auditor.core.records.figures import (
    AnswerFigures,
    Automation,
    ClassCoverage,
    ClassSummary,
    Histogram,
    PredictorResult,
    SizeBin,
)
from auditor.core.records.result import AuditRecord, Counts, Finding, FlagCount, History, Result
from auditor.core.records.rows import Array, Outcome
from auditor.data.labels.design import Design
from auditor.runner.scoring import ScoredFile
from auditor.stats.confusion import Confusion
from auditor.stats.counts import AuditCounts, most_missed_class
from auditor.stats.coverage_tests import ClassTests, slice_records
from auditor.stats.estimates import mean_interval
from auditor.stats.rates import Rates, coverage_fields, finite_or_none
from auditor.stats.requirements import bound_level_of
from auditor.stats.row_counts import CURVE_PERCENTS, UNIT, SetOutcome
from auditor.stats.significance import ratio, unweighted_coverage_fields
from auditor.stats.sums import BAND
from auditor.stats.table import FLAG_LEVEL, FLAGS, RowTable
from auditor.stats.thresholds import threshold_curve

ABOUT_SHARES = ("class_mix_changed", "predictions_shifted", "class_vanished", "unknown_labels", "requirement_undecided")
"""Checks that name classes, and say nothing of how well they are served."""
AS_LOW = 0.15
"""A class was low at approval too only if its coverage was within this of today's."""
LEAST_ROWS = 20
"""With fewer labelled rows, a bin of set sizes cannot be the worst, and the automation curve has no point."""
OLD_BASELINE = "The baseline is too old to say how many labels are suspect by chance. A new one would."


def build_result(
    context: CheckContext, judgement: Judgement, scored: ScoredFile, record: AuditRecord, history: History | None
) -> Result:
    counts, stated, now, before = context.counts, context.counts.stated, context.audited, context.calibration
    figures, confusion = key_figures(context, scored)
    classes = list(_class_summaries(context, judgement.findings, confusion))
    slices, level = slice_records(context.slice_tests, counts.date_columns), bound_level_of(stated.labelling)
    recheck = scored.data.recheck if counts.trusted else None  # labels that were set aside leave no trusted figures
    result = Result(
        **{name: value for name, value in vars(judgement).items() if name not in ("groups", "recheck_rows")},
        **figures,
        checks_version=CHECKS_VERSION,
        blind_spot=blind_spot(context, classes),
        mode=counts.mode,
        change_tested=counts.change_tested,
        rows=now.total,
        alpha=counts.alpha,
        accuracy=finite_or_none(stated.rates.overall("accuracy").estimate),
        baseline_accuracy=counts.calibration_accuracy if counts.change_tested else None,
        multi_label=counts.multi_label,
        micro=context.task.micro_figures(stated.rates),
        baseline_micro=context.task.micro_figures(counts.calibration_rates) if counts.change_tested else None,
        provider=scored.provider,
        detectable_coverage=detectable_overall(context),
        counts=_counts_record(context, scored, context.as_labelled, scored.data.design),
        trusted_counts=_counts_record(context, scored, stated, recheck.design) if recheck else None,
        label_quality=scored.data.vote_quality.model_copy(update=recheck_fields(context, judgement)),
        thresholds={} if counts.mode == "labels" else scored.baselines[0].named_thresholds,
        cut_curve=threshold_curve(stated.rates, counts.threshold, level) if counts.threshold else [],
        text_limit=counts.text_limit,
        automation=_automation_result(context, level),
        lineage=list(scored.lineage),
        near_duplicates=near_duplicates(context, scored),
        cautions=list(filter(None, [*scored.cautions, approval_caution(counts) if counts.change_tested else None])),
        history=history,
        unchecked_rules=[rule.text for rule in context.policy.rules_set_aside],
        curve_alphas=[percent / 100 for percent in CURVE_PERCENTS],
        predictors=[_predictor_result(context, index) for index in range(len(counts.predictors))],
        classes=classes,
        credibility=Histogram(audited=now.credibility.tolist(), calibration=before.credibility.tolist()),
        confidence=Histogram(audited=now.confidence.tolist(), calibration=before.confidence.tolist()),
        flags=_flag_counts(context, scored),
        slices=[with_slice_estimates(context, column) for column in slices],
        amendment=counts.amendment,
        notes=texts_of(scored.notes),
        limits=[
            *limits(context, classes, slices),
            *([OLD_BASELINE] if counts.change_tested and not scored.baselines[0].knows_suspect_rate else []),
            *search_limits(scored),
            *sampling_limits(context, record.settings.get("sampling")),
        ],
        record=record,
    )
    return with_trusted_standings(result, context) if counts.trusted else result


def _counts_record(context: CheckContext, scored: ScoredFile, labels: AuditCounts, design: Design) -> Counts:
    """Return the file's counts with those of these `labels`: the first ones, or the trusted ones."""
    counts, labelling, now = context.counts, labels.labelling, context.audited
    calibration_rows = context.task.usable_rows(context.calibration)
    return Counts(
        labelled=labelling.labelled,
        blanks=labelling.blanks,
        disputed=labelling.disputed,
        missing=labelling.missing,
        late=labelling.late,
        later_round=labelling.later_round,
        sheet_progress=labelling.sheet_progress,
        open_cells=labelling.open_cells,
        fair_labels=labelling.effective_sample_size,
        deleted=design.deleted,
        deleted_weight=design.deleted_weight,
        most_labels=labels.sums.most_labels,
        unknown_answers=now.unknown_predictions,
        unwrapped_answers=_count_unwrapped_answers(counts.table),
        unlabelled=now.total - labelling.labelled,
        unknown=labels.unknown_rows,
        distinct=counts.distinct_rows.audited.total,
        empty_texts=counts.empty_texts,
        truncated_texts=now.truncated.sum(),
        repeated_ids=counts.repeated_ids,
        # Under cross-validation without reference rows, each labelled row was one in some fold.
        reference_rows=scored.baselines[0].reference.height if scored.reference else calibration_rows,
        calibration_rows=calibration_rows,
    )


def _count_unwrapped_answers(table: RowTable) -> int:
    rows, column = table.scan(), "answer_unwrapped"
    return int(rows.select(pl.sum(column)).collect().item()) if column in rows.collect_schema() else 0


def _rounded_shares(counts: Array, rows: int) -> list[float]:
    return [round(count / rows, 4) for count in counts.tolist()] if rows else []


def _class_coverage(context: CheckContext, predictor: int, label: int, measured: dict[str, Any]) -> ClassCoverage:
    tests, now = context.class_tests, context.audited
    calibration_needed, audited_needed = tests.rows_needed(predictor, label)
    return ClassCoverage(
        **measured,
        label=context.counts.classes[label],
        calibration_rows=tests.calibration_rows(predictor, label),
        p_value=finite_or_none(tests.p_values[predictor, label]),
        p_adjusted=finite_or_none(tests.adjusted[predictor, label]),
        status=tests.status(predictor, label),
        detectable_coverage=tests.detectable_coverage(predictor, label),
        calibration_rows_needed=calibration_needed,
        audited_rows_needed=audited_needed,
        coverage_curve=_rounded_shares(now.coverage_curves[predictor, label], int(now.rows[label])),
    )


def _predictor_result(context: CheckContext, index: int) -> PredictorResult:
    counts, now, before, facts = context.counts, context.audited, context.calibration, context.counts.predictors[index]
    stated, sizes = counts.stated, now.sizes[index].sum(axis=0)
    missed, covered = now.sizes[index, SetOutcome.MISSED], now.sizes[index, SetOutcome.COVERED]
    bins = [
        SizeBin(sizes=name, **unweighted_coverage_fields(covered[span].sum(), (covered + missed)[span].sum()))
        for name, span in context.task.size_bins.items()
    ]
    violations = [abs((size.coverage or 0) - context.target) for size in bins if size.rows >= LEAST_ROWS]
    temperature = None
    if facts.gamma and facts.threshold is not None and facts.gamma > 1:
        temperature = finite_or_none(facts.threshold * (facts.gamma - 1))
    best_percent = 1 + int(now.singleton_correct[index, 1:].argmax())
    with_one_label = context.task.single_label_rows(now)
    by_class = coverage_fields(stated.rates.by_class("coverage", index))
    approved = counts.calibration_rates.overall("coverage", index) if counts.change_tested else None
    size_sums = int(now.size_sum[index]), int(now.size_squares[index])
    return PredictorResult(
        **coverage_fields(stated.rates.overall("coverage", index))[0],
        name=facts.name,
        calibration=facts.calibration,  # type: ignore[arg-type]
        mean_set_size=now.size_sum[index] / now.total,
        mean_set_size_range=mean_interval(*size_sums, now.total, len(counts.classes)),
        baseline_coverage=None if approved is None else finite_or_none(approved.estimate),
        baseline_mean_set_size=ratio(before.size_sum[index], before.total) if counts.change_tested else None,
        singleton_share=sizes[1] / now.total,
        empty_share=sizes[0] / now.total,
        accuracy=ratio(now.label_ranked_first[index], with_one_label),
        correct_efficiency=ratio(covered[1], with_one_label),
        top_correct_efficiency=ratio(now.singleton_correct[index, best_percent], with_one_label),
        top_efficiency_alpha=best_percent / 100 if with_one_label else None,
        size_stratified=bins,
        size_stratified_violation=max(violations, default=None),
        set_sizes=sizes.tolist(),
        baseline_set_sizes=before.sizes[index].sum(axis=0).tolist(),
        coverage_curve=_rounded_shares(now.coverage_curves[index].sum(axis=0), now.labels),
        efficiency_curve=_rounded_shares(now.singleton_correct[index, list(CURVE_PERCENTS)], with_one_label),
        gamma=facts.gamma,
        temperature=temperature,
        classes=[_class_coverage(context, index, label, measured) for label, measured in enumerate(by_class)],
    )


def _class_group(context: CheckContext, label: int, *, sustained_drop: bool) -> tuple[Any, int]:
    """Return the class's group in the report, and the predictor that decides it."""
    counts, tests, now, before = context.counts, context.class_tests, context.audited, context.calibration
    if (predictor := tests.most_violating(label, counts.classwise)) is not None:
        return "newly_below", predictor
    if (predictor := tests.most_violating(label, tests.marginal_to_report(label))) is not None:
        if not counts.change_tested:
            return "below", predictor
        worsened = tests.most_violating(label, [index for index in counts.marginal if tests.worsened[index, label]])
        if worsened is not None or sustained_drop:
            return "newly_below", predictor if worsened is None else worsened
        as_low = min(context.floor, now.covered[predictor, label] / now.rows[label] + AS_LOW)
        was_low = before.covered[predictor, label] < as_low * before.rows[label]
        return "below_since_baseline" if was_low else "below", predictor
    default = (counts.classwise if counts.change_tested and counts.classwise else counts.overall_predictors)[0]
    if sustained_drop:
        return "newly_below", default
    candidates = [default] if tests.detectable_coverage(default, label) else [default, *counts.classwise]
    untestable = [index for index in candidates if tests.status(index, label) == "untestable"]
    if (counts.change_tested or counts.marginal) and _detectable_coverage(tests, label) is None:
        untestable.append(default)  # its test would not detect even a complete failure
    return ("untestable", untestable[0]) if untestable else ("no_shortfall", default)


def _detectable_coverage(tests: ClassTests, label: int) -> float | None:
    """Return the highest coverage to which any predictor that tests this class would detect a drop."""
    counts = tests.counts
    predictors = counts.classwise if counts.change_tested and counts.classwise else counts.marginal
    return max(filter(None, (tests.detectable_coverage(predictor, label) for predictor in predictors)), default=None)


def _metrics_by_class(rates: Rates) -> list[AnswerFigures]:
    estimates = {metric: rates.by_class(metric).estimate for metric in AnswerFigures.model_fields}
    return [
        AnswerFigures(**{metric: finite_or_none(values[label]) for metric, values in estimates.items()})
        for label in range(rates.classes)
    ]


def _class_summaries(context: CheckContext, findings: list[Finding], confusion: Confusion) -> Iterator[ClassSummary]:
    counts, now, before = context.counts, context.audited, context.calibration
    named = {name for finding in findings if finding.check not in ABOUT_SHARES for name in finding.classes}
    sustained = {name for finding in findings if finding.check == "sustained_drop" for name in finding.classes}
    figures, at_approval = _metrics_by_class(counts.stated.rates), _metrics_by_class(counts.calibration_rates)
    for label, (name, estimates) in enumerate(zip(counts.classes, class_estimates(context), strict=True)):
        confused_with, confused_rows = confusion.confused_with.get(label, (None, 0))
        group, predictor = _class_group(context, label, sustained_drop=name in sustained)
        histogram = Histogram(
            audited=now.class_credibility[label].tolist(), calibration=before.class_credibility[label].tolist()
        )
        yield ClassSummary(
            label=name,
            group=group,
            predictor=predictor,
            unnoticed_coverage=_detectable_coverage(context.class_tests, label),
            critical=name in context.policy.critical_classes,
            reference_rows=counts.reference_rows[label],
            **dict(figures[label]),
            estimates=estimates,
            at_approval=at_approval[label] if counts.change_tested else None,
            predicted_share=now.predicted[label] / now.total,
            baseline_predicted_share=ratio(before.predicted[label], before.total) if counts.change_tested else None,
            confused_with=None if confused_with is None else counts.classes[confused_with],
            confused_rows=confused_rows,
            mean_credibility=ratio(now.credibility_sum[label] / UNIT, now.rows[label]),
            mean_confidence=ratio(now.confidence_sum[label] / UNIT, now.rows[label]),
            credibility=histogram if name in named and counts.change_tested else None,
        )


def _flag_counts(context: CheckContext, scored: ScoredFile) -> list[FlagCount]:
    """Return each flag's count beside that expected by chance, which without a baseline only `unfamiliar` has."""
    counts, now, before, n = context.counts, context.audited, context.calibration, context.counts.calibration_rows
    expected = {"unfamiliar": now.total * math.floor(FLAG_LEVEL * (n + 1)) / (n + 1)}
    if counts.change_tested:
        rates = dict(zip(FLAGS, before.flags / before.total, strict=True))
        expected = {flag: rates[flag] * now.total for flag in ("unfamiliar", "ambiguous")}
        is_weighted = counts.labelling.effective_sample_size is not None
        if now.rows.any() and not is_weighted and scored.baselines[0].knows_suspect_rate:
            expected["suspect_label"] = rates["suspect_label"] * now.outcomes[[Outcome.WRONG, Outcome.RIGHT]].sum()
    return [FlagCount(name=flag, rows=now.flagged(flag), expected=expected.get(flag)) for flag in FLAGS]


def _automation_result(context: CheckContext, level: float) -> Automation | None:
    """Return the share of rows that the baseline automates, and their error rate with bounds at this level."""
    if (facts := context.counts.automation) is None:
        return None
    stated = context.counts.stated
    error = stated.rates.overall("automation_error")
    return Automation(
        max_error=facts.max_error,
        share=float(stated.rates.overall("automation_share").estimate),
        error=finite_or_none(error.estimate),
        low=float(error.low(level)) if error.rows else None,
        high=float(error.high(level)) if error.rows else None,
        curve=_automation_curve(stated.rates, facts.bands),
        most_missed=most_missed_class(stated),
    )


def _automation_curve(rates: Rates, bands: int) -> list[tuple[float, float]]:
    """Return the automated share and its error rate, as each further band of confidence is automated."""
    automatable = np.array([int(name) < bands for name in rates.groups(BAND).names])
    rows, accuracy = rates.rate("automation_share", by=BAND).rows[:, 0], rates.rate("accuracy", by=BAND)[:, 0]
    wrong, weight = accuracy.failures.weight.cumsum(), (accuracy.failures.weight + accuracy.successes.weight).cumsum()
    shown = automatable & (accuracy.rows.cumsum() >= LEAST_ROWS)
    return list(zip((rows.cumsum() / rows.sum())[shown].tolist(), (wrong[shown] / weight[shown]).tolist(), strict=True))
