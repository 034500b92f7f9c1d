"""Checks that coverage reaches its target: overall, for each class and for each slice."""

from dataclasses import replace

from auditor.checks import measurements
from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, TrainingAction, check, tested_under
from auditor.checks.contents import UNKNOWN_LABELS
from auditor.checks.context import BASELINE, HISTORY, LABELS, MODEL, ONE_LABEL, CheckContext, Need
from auditor.core.phrases import class_name, names, percent, share_of
from auditor.stats.rates import rate_text
from auditor.stats.row_counts import increase_test
from auditor.stats.significance import coverage_p_value

SLICES = Need(lambda context: context.audited.slices, "No slice column was given.", optional=True)

COVERAGE_DROPPED = FindingKind("coverage_dropped", "Coverage has dropped", RECHECK, "uncovered", "drop")
CLASS_UNDERSERVED = FindingKind(
    "class_underserved",
    "Coverage is below target",
    TrainingAction(
        "Read the missed rows. If their labels are right, add training rows there, or use the classwise sets."
    ),
    "uncovered",
    "drop",
)
MARGINAL_SETS = FindingKind(
    "marginal_sets",
    "The marginal prediction sets fall short",
    "Use classwise prediction sets, such as knn/classwise, which are calibrated for each class.",
    "uncovered",
    "drop",
    why="The predictor, not the model or the labels: recall is well above this coverage. Marginal sets reach their "
    "target over all classes together, and not for each one.",
    hint="--predictors knn/classwise",
)
SLICE_UNDERSERVED = FindingKind(
    "slice_underserved",
    "Coverage is below target in part of the data",
    TrainingAction("Find out what sets these rows apart, and add rows like them to the training and calibration data."),
    "slice",
    "drop",
)
UNCALIBRATED = FindingKind(
    "uncalibrated",
    "The baseline has no calibration rows",
    "Add labelled rows of these classes to the calibration and reference rows, and make a new baseline.",
    cause="data",
    why="The baseline. Without calibration rows it cannot guarantee coverage for a class, however good the model is.",
)


def _shortfall(
    context: CheckContext, kind: FindingKind, predictor: int, label: int | None, p_value: float | None
) -> RawFinding:
    """Return the finding that this predictor's coverage is short for a class, or for all rows if `label` is None."""
    counts, tally, sets = context.counts, context.audited, context.counts.table.predictors[predictor]
    if label is None:
        name, labels, rows, covered = "Coverage", None, tally.rows.sum(), tally.covered[predictor].sum()
    else:
        name, labels = f"Coverage of {class_name(counts.classes[label])}", [label]
        rows, covered = tally.rows[label], tally.covered[predictor, label]
    rate, before = (
        rates.rate("coverage", labels, predictor=predictor)[0, 0] for rates in (context.rates, counts.calibration_rates)
    )
    approved = before.estimate if counts.change_tested else None
    figure = measurements.of_rate(name, rate, approved, predictor=sets, target=context.target)
    return RawFinding(
        kind,
        f"{name} was {rate_text(rate)} under the {sets} sets, against a target of {percent(context.target)}.",
        measurements.with_test(context, figure, covered, rows, p_value),
        classes=() if label is None else (counts.classes[label],),
        p_value=p_value,
        excess=context.target * rows - covered,
        widespread=label is not None and context.is_widespread(predictor, covered, rows),
    )


@check(
    "Has coverage dropped, overall or for a class?",
    "fail",
    BASELINE,
    LABELS,
    shares={"fail": 9},
    extra_share=(HISTORY.met, 3),
    tests_class=tested_under("classwise"),
)
def coverage_dropped(context: CheckContext) -> Findings:
    tests, findings = context.class_tests, _overall_drop_findings(context)
    for label in range(len(context.counts.classes)):
        if (predictor := tests.most_violating(label, context.counts.classwise)) is not None:
            findings.append(_shortfall(context, COVERAGE_DROPPED, predictor, label, tests.adjusted[predictor, label]))
    level = context.failing_level("coverage_dropped") / 2
    return [replace(finding, severity="warn") if (finding.p_value or 0) > level else finding for finding in findings]


def _overall_drop_findings(context: CheckContext) -> list[RawFinding]:
    predictors, tally = context.counts.overall_predictors, context.audited
    for kind, stratified in ((COVERAGE_DROPPED, True), (UNCALIBRATED, False)):
        p_value, predictor = min((_overall_p_value(context, index, stratified), index) for index in predictors)
        if p_value <= context.coverage_level:
            return [_shortfall(context, kind, predictor, None, p_value)]
    short = [index for index in predictors if tally.covered[index].sum() < context.floor * tally.labels]
    unknown_labels_suffice = context.target * tally.rows.sum() < context.floor * tally.labels
    if not (short and unknown_labels_suffice):
        return []
    finding = _shortfall(context, UNKNOWN_LABELS, short[0], None, None)
    reason = "Labels that the model lacks can never be covered, and they alone take coverage below the target."
    return [replace(finding, message=f"{finding.message} {reason}")]


def _overall_p_value(context: CheckContext, predictor: int, stratified: bool) -> float:
    """Return the p-value that coverage is lower than the threshold's randomness explains, with repeats and without.

    If `stratified`, there must also be more misses within the classes, so that a new mix of classes is no drop.
    Otherwise the classes without calibration rows, which have nothing to compare with, must alone make coverage short.
    """
    p_values = []
    for pair in context.counts.comparisons:
        now, ranks, uncalibrated = pair.audited, pair.ranks[predictor], pair.calibration.rows == 0
        covered, rows = int(now.covered[predictor].sum()), int(now.rows.sum())
        others_on_target = context.target * now.rows[~uncalibrated].sum()
        short_even_so = others_on_target + now.covered[predictor, uncalibrated].sum() < context.floor * rows
        if covered >= context.floor * now.labels or not (stratified or short_even_so):
            return 1.0
        p_values.append(coverage_p_value(covered, rows, ranks.overall_n, ranks.overall_r))
        if stratified:
            p_values.append(increase_test(pair, lambda tally: tally.rows - tally.covered[predictor]).p_value)
    return len(context.counts.overall_predictors) * context.counts.adjust_for_design_effect(max(p_values))


@check(
    "Is any class's coverage below target?",
    "warn",
    MODEL,
    LABELS,
    ONE_LABEL,
    shares={"warn": 1},
    tests_class=tested_under("pooled", "clustered"),
)
def class_underserved(context: CheckContext) -> Findings:
    """Report each class below target: as a note, unless it is significantly worse than at approval."""
    counts, tests, before = context.counts, context.class_tests, context.calibration
    for label in range(len(counts.classes)):
        worsened = [index for index in counts.marginal if not counts.change_tested or tests.worsened[index, label]]
        as_before = tests.most_violating(label, worsened) is None
        predictor = tests.most_violating(label, tests.marginal_to_report(label) if as_before else worsened)
        if predictor is None:
            continue
        kind = MARGINAL_SETS if _sets_are_at_fault(context, predictor, label) else CLASS_UNDERSERVED
        if counts.change_tested and not before.rows[label]:
            kind = UNCALIBRATED
        finding = _shortfall(context, kind, predictor, label, tests.adjusted[predictor, label])
        message = finding.message
        if kind is UNCALIBRATED:
            message += " The baseline has no calibration rows of this class."
        elif counts.change_tested:
            covered, rows = before.covered[predictor, label], before.rows[label]
            message += _approval_sentence(covered, rows, as_before=as_before and not tests.is_newly_violated(label))
        figures = [*finding.measurements, measurements.recall(context, label)]
        yield replace(finding, message=message, measurements=figures, severity="info" if as_before else None)


def _sets_are_at_fault(context: CheckContext, predictor: int, label: int) -> bool:
    """Return whether the model's predictions alone would make up at least half of the sets' shortfall."""
    coverage, recall = context.rates.by_class("coverage", predictor), context.rates.by_class("recall")
    return bool(recall.estimate[label] >= (coverage.estimate[label] + context.target) / 2)


@check("Is any slice's coverage below target?", "warn", MODEL, LABELS, SLICES, shares={"warn": 1})
def slice_underserved(context: CheckContext) -> Findings:
    for test in context.slice_tests:
        group = test.group
        if group.status != "violated":
            continue
        is_period = test.column in context.counts.date_columns
        where = f"in the period from {group.value}" if is_period else f"where {test.column} is {names([group.value])}"
        message = f"Coverage {where} was {rate_text(test.rate)}, against a target of {percent(context.target)}."
        as_before = bool(test.calibration.rows and not test.worsened)
        if test.calibration.rows:
            message += _approval_sentence(*test.calibration, as_before=as_before)
        fields = {"predictor": context.counts.table.predictors[0], "target": context.target}
        figure = measurements.of_rate(f"Coverage {where}", test.rate, group.calibration_coverage, **fields)
        yield RawFinding(
            SLICE_UNDERSERVED,
            message,
            measurements.with_test(context, figure, test.audited.covered, test.audited.rows, group.p_adjusted),
            p_value=group.p_adjusted,
            severity="info" if as_before else None,
            slice=f"{test.column}={group.value}",
            widespread=context.is_widespread(0, *test.audited),
        )


def _approval_sentence(covered: int, rows: int, *, as_before: bool) -> str:
    return f" At approval it was {share_of(covered, rows)}{', so this may not be new' if as_before else ''}."
