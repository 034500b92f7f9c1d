"""The figures that the report draws, for each predictor, class and flag."""

import math
from typing import Any

from auditor.checks.context import CheckContext
from auditor.core.records.coverage import (
    AnswerFigures,
    ClassCoverage,
    ClassSummary,
    Histogram,
    PredictorResult,
    SizeBin,
)
from auditor.core.records.result import Finding, FlagCount
from auditor.core.records.rows import Outcome
from auditor.stats.class_tests import ClassTests
from auditor.stats.rates import Rates, coverage_fields, known
from auditor.stats.significance import coverage, ratio
from auditor.stats.table import FLAG_LEVEL, FLAGS
from auditor.stats.tally import CURVE_PERCENTS, UNIT, SetOutcome

SIZE_BINS = {"0-1": slice(0, 2), "2-3": slice(2, 4), "4-6": slice(4, 7), "7-10": slice(7, 11), "11+": slice(11, None)}
"""Empty sets join the first bin: they never cover, so a bin of their own would always be the worst."""
ABOUT_SHARES = ("class_mix_changed", "predictions_shifted", "class_vanished", "unknown_labels", "requirement_undecided")
"""Checks that name classes, and say nothing of how well they are served."""
AS_LOW = 0.15
"""A class was low at approval too only if its coverage was within this of today's."""
BIN_ROWS = 20
"""A bin with fewer rows is shown, but says too little to be the worst."""


def _curve(counts: Any, rows: Any) -> list[float]:
    return [round(count / rows, 4) for count in counts.tolist()] if rows else []


def _class_coverage(tests: ClassTests, place: int, label: int, measured: dict[str, Any]) -> ClassCoverage:
    tally = tests.counts.every.audited
    calibration_needed, audited_needed = tests.rows_needed(place, label)
    return ClassCoverage(
        **measured,
        label=tests.counts.classes[label],
        calibration_rows=tests.calibration_rows(place, label),
        p_value=known(tests.p_values[place, label]),
        p_adjusted=known(tests.adjusted[place, label]),
        status=tests.status(place, label),
        detectable_coverage=tests.detectable(place, label),
        calibration_rows_needed=calibration_needed,
        audited_rows_needed=audited_needed,
        coverage_curve=_curve(tally.curves[place, label], int(tally.rows[label])),
    )


def predictor_result(context: CheckContext, place: int) -> PredictorResult:
    tests = context.class_tests
    now, before, facts = tests.counts.every.audited, tests.counts.every.calibration, tests.counts.predictors[place]
    sizes = now.sizes[place].sum(axis=0)
    missed, covered = now.sizes[place, SetOutcome.MISSED], now.sizes[place, SetOutcome.COVERED]
    bins = [
        SizeBin(sizes=name, **coverage(covered[span].sum(), (covered + missed)[span].sum()))
        for name, span in SIZE_BINS.items()
        if not tests.counts.multi_label
    ]
    temperature = None
    if facts.gamma and facts.threshold is not None and facts.gamma > 1:
        temperature = known(facts.threshold * (facts.gamma - 1))
    best = 1 + int(now.exact[place, 1:].argmax())
    with_one_label = 0 if tests.counts.multi_label else now.labelled
    return PredictorResult(
        **coverage_fields(context.rates.overall("coverage", place))[0],
        name=facts.name,
        calibration=facts.calibration,  # type: ignore[arg-type]
        mean_set_size=now.size_sum[place] / now.total,
        baseline_coverage=known(context.counts.approval.overall("coverage", place).estimate)
        if tests.counts.change_tested
        else None,
        baseline_mean_set_size=ratio(before.size_sum[place], before.total * tests.counts.change_tested),
        singleton_share=sizes[1] / now.total,
        empty_share=sizes[0] / now.total,
        accuracy=ratio(now.chosen[place], with_one_label),
        correct_efficiency=ratio(covered[1], with_one_label),
        top_correct_efficiency=ratio(now.exact[place, best], with_one_label),
        top_efficiency_alpha=best / 100 if with_one_label else None,
        size_stratified=bins,
        size_stratified_violation=max(
            (
                abs(each.coverage - context.promise)
                for each in bins
                if each.coverage is not None and each.rows >= BIN_ROWS
            ),
            default=None,
        ),
        set_sizes=sizes.tolist(),
        baseline_set_sizes=before.sizes[place].sum(axis=0).tolist(),
        coverage_curve=_curve(now.curves[place].sum(axis=0), now.labels),
        efficiency_curve=_curve(now.exact[place, list(CURVE_PERCENTS)], with_one_label),
        gamma=facts.gamma,
        temperature=temperature,
        classes=[
            _class_coverage(tests, place, label, measured)
            for label, measured in enumerate(coverage_fields(context.rates.by_class("coverage", place)))
        ],
    )


def _group(tests: ClassTests, label: int, own: list[Finding]) -> tuple[Any, int]:
    """The class's group in the report, and the predictor that decides it."""
    classwise, pooled = tests.counts.classwise, tests.counts.pooled
    usual = (classwise if tests.counts.change_tested and classwise else tests.counts.overall)[0]
    if (place := tests.worst(label, classwise)) is not None:
        return "newly_below", place
    if (place := tests.worst(label, tests.pooled_to_report(label))) is not None:
        before = tests.counts.every.calibration
        if not tests.counts.change_tested:
            return "below", place
        if (new := tests.worst(label, [p for p in pooled if tests.worsened[p, label]])) is not None:
            return "newly_below", new
        if any(finding.check == "sustained_drop" for finding in own):
            return "newly_below", place
        now = tests.counts.every.audited
        as_low = min(tests.floor, now.covered[place, label] / now.rows[label] + AS_LOW)
        was_short = before.covered[place, label] < as_low * before.rows[label]
        return "below_since_baseline" if was_short else "below", place
    if any(finding.check == "sustained_drop" for finding in own):
        return "newly_below", usual
    blind = [p for p in classwise if tests.status(p, label) == "untestable" and not tests.detectable(usual, label)]
    if tests.status(usual, label) == "untestable":
        return "untestable", usual
    return ("untestable", blind[0]) if blind else ("no_shortfall", usual)


def _unnoticed(tests: ClassTests, label: int) -> float | None:
    """Against a baseline only a classwise predictor's test can fail a class. Without one, the pooled test is all."""
    counts = tests.counts
    places = counts.classwise if counts.change_tested and counts.classwise else counts.pooled
    return max(filter(None, (tests.detectable(place, label) for place in places)), default=None)


def answer_figures(rates: Rates) -> AnswerFigures:
    """Returns the figures over all labels together."""
    return AnswerFigures(**{metric: known(rates.overall(metric).estimate) for metric in AnswerFigures.model_fields})


def _by_class(rates: Rates) -> list[AnswerFigures]:
    estimates = {metric: rates.by_class(metric).estimate for metric in AnswerFigures.model_fields}
    return [AnswerFigures(**{name: known(each[at]) for name, each in estimates.items()}) for at in range(rates.classes)]


def class_summaries(context: CheckContext, findings: list[Finding]) -> list[ClassSummary]:
    tests = context.class_tests
    counts, now, before = tests.counts, tests.counts.every.audited, tests.counts.every.calibration
    named: dict[str, list[Finding]] = {}
    for finding in findings:
        for name in finding.classes if finding.check not in ABOUT_SHARES else ():
            named.setdefault(name, []).append(finding)
    figures, at_approval = (_by_class(rates) for rates in (context.rates, counts.approval))
    summaries = []
    for label, name in enumerate(counts.classes):
        errors = now.confusion[[label]].toarray()[0]
        errors[label] = 0
        group, place = _group(tests, label, named.get(name, []))
        histogram = Histogram(
            audited=now.class_credibility[label].tolist(), calibration=before.class_credibility[label].tolist()
        )
        summaries.append(
            ClassSummary(
                label=name,
                group=group,
                predictor=place,
                unnoticed_coverage=_unnoticed(tests, label),
                critical=name in context.policy.critical_classes,
                reference_rows=counts.reference_rows[label],
                **dict(figures[label]),
                at_approval=at_approval[label] if counts.change_tested else None,
                predicted_share=now.predicted[label] / now.total,
                baseline_predicted_share=ratio(before.predicted[label], before.total * counts.change_tested),
                confused_with=counts.classes[errors.argmax()] if errors.any() else None,
                confused_rows=errors.max(),
                mean_credibility=ratio(now.credibility_sum[label] / UNIT, now.rows[label]),
                mean_confidence=ratio(now.confidence_sum[label] / UNIT, now.rows[label]),
                credibility=histogram if name in named and tests.counts.change_tested else None,
            )
        )
    return summaries


def flag_counts(context: CheckContext) -> list[FlagCount]:
    """Chance is the rate among the calibration rows; in the fold modes it is known for `unfamiliar` alone."""
    now, before = context.counts.every.audited, context.counts.every.calibration
    n = context.counts.calibration_rows
    chance = {"unfamiliar": now.total * math.floor(FLAG_LEVEL * (n + 1)) / (n + 1)}
    if context.counts.change_tested:
        rates = dict(zip(FLAGS, before.flags / before.total, strict=True))
        chance = {
            "unfamiliar": rates["unfamiliar"] * now.total,
            "suspect_label": rates["suspect_label"] * now.outcomes[[Outcome.WRONG, Outcome.RIGHT]].sum(),
            "ambiguous": rates["ambiguous"] * now.total,
        }
        if (
            context.counts.labelling.effective_sample_size is not None or not now.rows.any()
        ):  # chance is known for fair labels alone
            del chance["suspect_label"]
    return [
        FlagCount(name=name, rows=rows, expected=chance.get(name)) for name, rows in zip(FLAGS, now.flags, strict=True)
    ]
