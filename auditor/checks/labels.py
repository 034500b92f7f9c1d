"""Checks whether the model and the labels disagree more than at approval, without saying which is at fault."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.checks import measurements
from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, check, significant_rise
from auditor.checks.context import BASELINE, LABELS, ONE_LABEL, CheckContext
from auditor.checks.tasks import rise_by_prediction
from auditor.core.phrases import class_name, count, expected_count_text, part_of, percent
from auditor.core.records.estimates import Measurement
from auditor.core.records.result import Result, Severity
from auditor.core.records.rows import Array, Outcome
from auditor.stats.bounds import Rate
from auditor.stats.rates import rate_text
from auditor.stats.row_counts import CountsPair, Increase, RowCounts, increase_test
from auditor.stats.significance import holm, lowest_bin_counts, rank_test, ratio

SWAP_ROWS, SWAP_EXCESS = 5, 0.1
SHIFT_AUC = 0.56
LEAST_TYPICAL_SHARE, NOISE_EXCESS = 0.03, 0.01
ACCURACY_DROP, ACCURACY_COLLAPSE = 0.02, 0.1
RECALL_DROP, RECALL_COLLAPSE = 0.1, 0.2
"""A drop under the first is no finding. One that is significantly larger than the second fails."""
NORMAL_SCORES = np.linspace(-5.5, 5.5, 45)

LABEL_SWAP = FindingKind("label_swap", "Two classes appear to be mixed up", RECHECK, "swapped", "explains")
CLASS_SHIFTED = FindingKind("class_shifted", "Rows are less typical than before", RECHECK, "uncovered", "drop")
LABEL_NOISE = FindingKind("label_noise", "More rows lie far from their label", RECHECK, "doubted", "drop")
DISAGREEMENT = FindingKind("disagreement", "The model and the labels disagree more often", RECHECK, "doubted", "drop")
RECALL_DROPPED = FindingKind("recall_dropped", "Recall is lower than at approval", RECHECK, "missed", "drop")


@check("Are two classes being mixed up?", "warn", BASELINE, LABELS, ONE_LABEL, shares={"warn": 1}, quotes_counts=True)
def label_swap(context: CheckContext) -> Findings:
    """Test each pair of classes for more rows of either one whose nearest class by k-NN is the other."""
    counts, rows = context.counts, context.audited.rows
    lookalikes = context.audited.nearest_classes + context.calibration.nearest_classes
    both_ways = (lookalikes + lookalikes.T).tocoo()
    tested = (both_ways.row < both_ways.col) & (both_ways.data >= SWAP_ROWS)
    first, second = both_ways.row[tested], both_ways.col[tested]
    large_enough = both_ways.data[tested] >= SWAP_EXCESS * (rows[first] + rows[second])
    kind = DISAGREEMENT if len(counts.classes) == 2 else LABEL_SWAP  # with two classes, any disagreement is a swap
    for a, b in zip(first[large_enough].tolist(), second[large_enough].tolist(), strict=True):
        rises = [_crossed_rise(pair, "nearest_classes", a, b) for pair in counts.comparisons]
        adjusted = [replace(rise, p_value=len(first) * rise.p_value) for rise in rises]
        if (p_value := significant_rise(adjusted, context.level("label_swap"), SWAP_EXCESS)) is None:
            continue
        expected = _crossed_rise(counts.all_rows, "confusion", a, b).expected
        message = f"{_describe_swap(context, a, b)} {expected_count_text(expected)}"
        figures, classes = _swap_figures(context, a, b, p_value), (counts.classes[a], counts.classes[b])
        yield RawFinding(kind, message, figures, classes, p_value, excess=rises[0].excess)


def _swap_figures(context: CheckContext, a: int, b: int, p_value: float) -> list[Measurement]:
    """Return the tested share, which goes by the nearest class, and then the model's confusions, which show it."""
    now, before, classes = context.audited, context.calibration, context.counts.classes
    crossed, crossed_before = (tally.nearest_classes[a, b] + tally.nearest_classes[b, a] for tally in (now, before))
    name = f"{class_name(classes[a])} and {class_name(classes[b])} swapped by k-NN"
    approved = ratio(crossed_before, before.rows[[a, b]].sum())
    figures = [measurements.of_labels(context, name, crossed, now.rows[[a, b]].sum(), approved, p_value=p_value)]
    for given, predicted in sorted([(a, b), (b, a)], key=lambda cell: -now.confusion[cell]):
        if confused := now.confusion[given, predicted]:
            name = f"Rows of {class_name(classes[given])} predicted as {class_name(classes[predicted])}"
            approved = ratio(before.confusion[given, predicted], before.rows[given])
            figures.append(measurements.of_labels(context, name, confused, now.rows[given], approved))
    return figures


def _crossed_rise(pair: CountsPair, matrix: str, a: int, b: int) -> Increase:
    """Compare the rows that a tally's class-by-class matrix puts from either class into the other."""

    def crossed_rows(tally: RowCounts) -> Array:
        return np.array([getattr(tally, matrix)[a, b], getattr(tally, matrix)[b, a]])

    return increase_test(pair, crossed_rows, lambda tally: tally.rows[[a, b]])


def _describe_swap(context: CheckContext, a: int, b: int) -> str:
    """Say how many rows of each class are predicted as the other, starting with the commoner direction."""
    classes, rows, confusion = context.counts.classes, context.audited.rows, context.audited.confusion
    if confusion[a, b] < confusion[b, a]:
        a, b = b, a
    commoner = f"{confusion[a, b]:,} of {count(rows[a], 'row')} labelled {classes[a]} are predicted as {classes[b]}"
    if not confusion[b, a]:
        return f"{commoner}, though none the other way round."
    return f"{commoner}, and {confusion[b, a]:,} of {rows[b]:,} labelled {classes[b]} as {classes[a]}."


def _has_rows_on_both_sides(result: Result, label: int) -> bool:
    measured = min(result.predictors, key=lambda predictor: predictor.calibration != "pooled").classes[label]
    return bool(measured.rows and measured.calibration_rows)


@check(
    "Are a class's rows less typical of it?",
    "warn",
    BASELINE,
    LABELS,
    shares={"warn": 1},
    tests_class=_has_rows_on_both_sides,
    quotes_counts=True,
)
def class_shifted(context: CheckContext) -> Findings:
    """Test whether each class's rows have a higher k-NN score for their label than its calibration rows."""
    counts, now, before = context.counts, context.audited, context.calibration
    tests = [
        rank_test(pair.audited.label_score_u[:, None], pair.audited.rows[:, None], pair.calibration.rows[:, None])
        for pair in counts.comparisons
    ]
    unadjusted, aucs = zip(*tests, strict=True)
    p_values = holm(np.where((now.rows > 0) & (before.rows > 0), np.max(unadjusted, axis=0), np.nan))
    for label in np.flatnonzero((p_values <= context.level("class_shifted")) & (np.min(aucs, axis=0) >= SHIFT_AUC)):
        name, rows = counts.classes[label], now.rows[label]
        histograms = now.label_p_histogram[label], before.label_p_histogram[label]
        atypical, atypical_before = lowest_bin_counts(*histograms, 0.5)
        approved, title = atypical_before / before.rows[label], f"Atypical rows of {class_name(name)} (k-NN rank test)"
        figure = measurements.of_labels(context, title, atypical, rows, approved, p_value=p_values[label])
        message = (
            f"{part_of(atypical, rows)} labelled {name} are in the less typical half of that class. "
            f"At approval {percent(approved)} were."
        )
        widespread = context.is_widespread(0, now.covered[0, label], rows)
        yield RawFinding(CLASS_SHIFTED, message, [figure], (name,), p_values[label], widespread=widespread)


@check("Do more rows lie far from their label?", "warn", BASELINE, LABELS, shares={"warn": 1}, quotes_counts=True)
def label_noise(context: CheckContext) -> Findings:
    """Test for more rows whose label is among the least typical of both files together."""

    def least_typical_bins(pair: CountsPair) -> slice:
        cumulative = (pair.audited.label_p_histogram + pair.calibration.label_p_histogram).sum(axis=0).cumsum()
        return slice(1 + np.searchsorted(cumulative, LEAST_TYPICAL_SHARE * cumulative[-1]))

    def least_typical_rise(pair: CountsPair) -> Increase:
        rise = increase_test(pair, lambda tally: tally.label_p_histogram[:, least_typical_bins(pair)].sum(axis=1))
        return replace(rise, p_value=context.counts.adjust_for_design_effect(rise.p_value))

    rises = [least_typical_rise(pair) for pair in context.counts.comparisons]
    if (p_value := significant_rise(rises, context.level("label_noise"), NOISE_EXCESS)) is None:
        return []
    rise, before = rises[0], context.calibration
    approved = before.label_p_histogram[:, least_typical_bins(context.counts.all_rows)].sum() / before.rows.sum()
    message = (
        f"For {part_of(rise.events, rise.rows, 'labels')}, the row lies far from the reference rows of that label. "
        f"At approval it was {percent(approved)}."
    )
    name = "Rows far from their label's class"
    figure = measurements.of_labels(context, name, rise.events, rise.rows, approved, p_value=p_value)
    return [RawFinding(LABEL_NOISE, message, [figure], (), p_value, excess=rise.excess)]


@check(
    "Do the predictions and the labels disagree more often?", "warn", BASELINE, LABELS, shares={"warn": 1, "fail": 1}
)
def accuracy_dropped(context: CheckContext) -> Findings:
    counts, task = context.counts, context.task
    # A rejected prediction has no known label to be compared within.
    outcome_rise = rise_by_prediction if counts.labelling.refuted else task.outcome_rise
    rises = [outcome_rise(pair, Outcome.WRONG) for pair in counts.comparisons]
    if (p_value := significant_rise(rises, context.level("accuracy_dropped"), ACCURACY_DROP)) is None:
        return []
    accuracy, approved = context.rates.overall("accuracy"), counts.calibration_accuracy
    message = f"Accuracy is {rate_text(accuracy)}, and was {percent(approved)} at approval."
    wrong, right = context.audited.outcomes[[Outcome.WRONG, Outcome.RIGHT]].sum(axis=1)
    figure = measurements.of_rate("Accuracy", accuracy, approved)
    figures = measurements.with_test(context, figure, right, right + wrong, p_value)
    if (expected := task.accuracy_for_mix(rises[0], context.audited, approved)) is not None:
        message += f" With today's mix of labels, an unchanged model would reach about {percent(expected)}."
        figures.append(
            Measurement(name="Accuracy expected with this mix of labels", estimate=expected, rows=figure.rows)
        )
    collapsed = p_value <= context.failing_level("accuracy_dropped") and all(
        _drop_bound(rise, task.strata(pair.audited), task.strata(pair.calibration)) > ACCURACY_COLLAPSE
        for pair, rise in zip(counts.comparisons, rises, strict=True)
    )
    lost = approved - figure.estimate
    severity: Severity | None = "fail" if collapsed else None
    return [RawFinding(DISAGREEMENT, message, figures, (), p_value, severity, rises[0].excess, {None: lost})]


def _drop_bound(errors: Increase, rows: Array, rows_before: Array) -> float:
    """Return the one-sided 95% lower bound of the drop in accuracy within strata of these sizes."""
    compared = rows_before > 0
    weights = rows[compared] / errors.rows
    now, before = (errors.events + 2) / (errors.rows + 4), (errors.expected + 2) / (errors.rows + 4)
    variance = now * (1 - now) / errors.rows + before * (1 - before) * (weights**2 / rows_before[compared]).sum()
    return float(errors.excess_share - ndtri(0.95) * np.sqrt(variance))


def drop_p_values(now: Rate, before: Rate, margin: float = 0) -> Array:
    """Return the p-values that each rate has dropped by more than the margin.

    The test of the audited rate against a fixed target is averaged over the confidence distribution of the rate at
    approval: the melded test of Fay, Proschan and Brittain (2015). With equal weights and no margin it is Fisher's.
    """
    density = np.exp(-(NORMAL_SCORES**2) / 2)
    targets = (np.clip(before.low(ndtr(score)) - margin, 0, 1) for score in NORMAL_SCORES)
    return np.asarray(density @ [now.complement.p_value_above(1 - target) for target in targets] / density.sum())


@check(
    "Is any class's recall lower than at approval?",
    "warn",
    BASELINE,
    LABELS,
    shares={"warn": 2, "fail": 1},
    tests_class=lambda result, label: result.classes[label].recall is not None,
    strict_since=3,
)
def recall_dropped(context: CheckContext) -> Findings:
    """Test each class's recall against that at approval. All labels count here, each by its weight."""
    now, before = context.rates.by_class("recall"), context.counts.calibration_rates.by_class("recall")
    tested, drops = (now.rows > 0) & (before.rows > 0), before.estimate - now.estimate
    dropped = np.flatnonzero(tested & (drops >= RECALL_DROP))

    def holm_p_values(margin: float) -> Array:
        p_values = np.where(tested, 1.0, np.nan)
        p_values[dropped] = drop_p_values(now[dropped], before[dropped], margin)
        return holm(p_values)

    sizes = now.successes.weight + now.failures.weight
    p_values, collapsed = holm_p_values(0), holm_p_values(RECALL_COLLAPSE) <= context.failing_level("recall_dropped")
    for label in np.flatnonzero(p_values <= context.level("recall_dropped")).tolist():
        name = context.counts.classes[label]
        recall, approved = rate_text(now[label]), rate_text(before[label])
        message = f"Recall of {class_name(name)} is {recall}. At approval it was {approved}."
        yield RawFinding(
            RECALL_DROPPED,
            message,
            [measurements.recall(context, label, p_values[label])],
            (name,),
            p_values[label],
            severity="fail" if collapsed[label] else None,
            lost_shares={name: drops[label] * sizes[label] / sizes.sum()},
        )
