"""Checks whether the classes' shares have moved, among the labels or among the predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from auditor.checks import measurements
from auditor.checks.check import SMALL_SHARE, FindingKind, Findings, RawFinding, TrainingAction, check
from auditor.checks.context import BASELINE, LABELS, CheckContext
from auditor.checks.labels import RECALL_DROP
from auditor.core.phrases import class_name, class_names, expected_count_text, part_of, percent
from auditor.core.records.estimates import Measurement
from auditor.core.records.rows import Array
from auditor.core.rules import EACH
from auditor.stats.bounds import Rate
from auditor.stats.significance import (
    chi_square_homogeneity,
    chi_square_p_value,
    increase_p_value,
    log_choose,
    share_change_p_values,
    shares,
)

LEAST_LABEL_SHIFT, LEAST_PREDICTION_SHIFT = 0.02, 0.1
LEAST_SHRINKAGE = 0.5
SHIFTS_NAMED = 3
MOST_KEPT = 2 / 3
"""A watched class must lose a third of its predictions."""
LABELS_MOVED_TOO = "The labels moved the same way."

MIX_CHANGED = FindingKind("mix_changed", "The mix of classes has changed", "Check that the change is expected.")
MIX_EXPLAINS = replace(MIX_CHANGED, why="The predictions follow the labels, which moved the same way.")
PREDICTIONS_SHIFTED = FindingKind(
    "predictions_shifted",
    "The model's predictions have shifted",
    TrainingAction("Have 50 rows of the class that grew labelled. If the model is wrong on them, retrain it."),
    role="symptom",
    why="Either people write about other things now, or the model has begun to predict wrongly.",
)
FEWER_PREDICTIONS = FindingKind(
    "fewer_predictions",
    "The model makes fewer predictions than at approval",
    TrainingAction(
        "Read the rows that the model came closest to predicting as this class. If many belong there, retrain it on "
        "them."
    ),
    role="symptom",
    why="Either such rows have become rarer, or the model now misses them.",
)
NEVER_PREDICTED = FindingKind(
    "never_predicted",
    "The model made no predictions",
    "Find out whether such rows still arrive, and what the model now predicts for them.",
    why="Either such rows are gone, or the model no longer chooses the class.",
)
NEVER_LABELLED = FindingKind(
    "never_labelled",
    "There are no rows",
    "Find out where these rows went. Until they are back, this audit says nothing about the class.",
    why="The class may have been retired, renamed or filtered out.",
)


def _describe_shifts(classes: Sequence[str], figures: Sequence[Measurement]) -> str:
    return "; ".join(
        f"{class_names([name])} from {percent(figure.at_approval)} to {percent(figure.estimate)}"
        for name, figure in zip(classes, figures, strict=True)
    )


@check("Have the classes' shares of the labels moved?", "info", BASELINE, LABELS)
def class_mix_changed(context: CheckContext) -> Findings:
    """Note a change in the labels' mix. A note spends no false alarms, so this borrows the level of `label_noise`."""
    counts, calibration = context.counts, context.calibration
    now, before = shares(context.audited.rows), shares(calibration.rows)
    p_value = max(
        chi_square_p_value(*chi_square_homogeneity(pair.audited.rows, pair.calibration.rows))
        for pair in counts.comparisons
    )
    level = context.level("label_noise")
    if p_value > level or np.abs(now - before).sum() / 2 < LEAST_LABEL_SHIFT:
        return []
    by_change = np.argsort(-np.abs(now - before), kind="stable").tolist()
    classes = tuple(counts.classes[label] for label in by_change[:SHIFTS_NAMED])
    shifts = _describe_shifts(classes, [measurements.label_share(context, label) for label in by_change[:SHIFTS_NAMED]])
    largest = f"The {len(classes)} largest of the {len(now):,} changes" if len(classes) < len(now) else "The changes"
    message = f"The classes' shares of the labels have moved. {largest} are {shifts}."
    by_class = share_change_p_values(context.audited.rows, calibration.rows)
    figures = [
        measurements.label_share(context, label, by_class[label]) for label in by_change if by_class[label] <= level
    ]
    approved = calibration.covered[0].sum() / calibration.rows.sum()
    expected = now @ np.where(calibration.rows > 0, calibration.covered[0] / np.maximum(calibration.rows, 1), approved)
    if expected < approved - 0.01:
        message += f" This alone takes coverage from {percent(approved)} to about {percent(expected)}."
        figures = []  # only the message can say this
    return [RawFinding(MIX_CHANGED, message, figures, classes, p_value)]


def _watched_classes(context: CheckContext) -> list[int]:
    """Return the critical classes, and those that a rule names."""
    classes, policy = context.counts.classes, context.policy
    named = {label for rule in policy.rules if rule.label != EACH for label in rule.class_indices(classes) or ()}
    return sorted(named | {classes.index(name) for name in policy.critical_classes})


@check(
    "Have the classes' shares of the predictions moved?",
    "warn",
    BASELINE,
    shares={"warn": SMALL_SHARE},
    extra_share=(_watched_classes, 2),
)
def predictions_shifted(context: CheckContext) -> Findings:
    """Test all classes for a shift, and the watched ones for fewer predictions. The two tests divide the level."""
    level = context.level("predictions_shifted")
    level_for_all = level * SMALL_SHARE / context.shares["predictions_shifted"]["warn"]
    shifted, fewer = _shifted_predictions(context, level_for_all), _fewer_predictions(context, level - level_for_all)
    reported = {name for finding in shifted if finding.severity != "info" for name in finding.classes}
    return shifted + [finding for finding in fewer if finding.classes[0] not in reported]


def _prediction_shifts(context: CheckContext) -> Iterator[tuple[Array, Array]]:
    """Yield the change in each class's share of the predictions, and its p-value, for each way of counting.

    The first share is of all rows, as the report shows it. The shift must also hold among the rows whose prediction
    can be read, since more answers that match no class would shrink every class.
    """
    for pair in context.counts.comparisons:
        now, before = pair.audited, pair.calibration
        readable = context.task.predicting_rows(now), context.task.predicting_rows(before)
        for rows, rows_before in ((now.total, before.total), readable):
            shift = now.predicted / max(rows, 1) - before.predicted / max(rows_before, 1)
            yield shift, share_change_p_values(now.predicted, before.predicted, (rows, rows_before))


def _shifted_predictions(context: CheckContext, level: float) -> list[RawFinding]:
    shifts, tests = zip(*_prediction_shifts(context), strict=True)
    p_values = np.max(tests, axis=0)
    large, shift = np.all(np.abs(shifts) >= LEAST_PREDICTION_SHIFT, axis=0), shifts[0]
    moved = sorted(np.flatnonzero(large & (p_values <= level)).tolist(), key=lambda label: -shift[label])
    if not moved:
        return []
    now, before = context.audited, context.calibration
    classes, p_value = tuple(context.counts.classes[label] for label in moved), p_values[moved].min()
    figures = [measurements.predicted_share(context, label, p_values[label]) for label in moved]
    message = f"The classes' shares of the predictions have moved: {_describe_shifts(classes, figures)}."
    if now.rows.any() and (context.task.shift_from_labels(now, before)[moved] / shift[moved] >= 0.5).all():
        return [RawFinding(MIX_EXPLAINS, f"{message} {LABELS_MOVED_TOO}", figures, classes, p_value, "info")]
    lost: dict[str | None, float] = dict(zip(classes, np.abs(shift[moved]).tolist(), strict=True))
    return [RawFinding(PREDICTIONS_SHIFTED, message, figures, classes, p_value, lost_shares=lost)]


def _fewer_predictions(context: CheckContext, level: float) -> Findings:
    """Test the watched classes, since a rare class can lose most of its predictions while its share hardly moves."""
    watched, pairs = _watched_classes(context), context.counts.comparisons
    rows, rows_before = np.array([[pair.audited.total, pair.calibration.total] for pair in pairs]).T
    predictor = "Production" if context.counts.logged else "The model"
    for label in watched:
        now, before = np.array([[pair.audited.predicted[label], pair.calibration.predicted[label]] for pair in pairs]).T
        p_value = len(watched) * max(map(increase_p_value, before, rows_before, now, rows))
        if p_value > level or (now / rows > MOST_KEPT * before / rows_before).any():
            continue
        name, figure = context.counts.classes[label], measurements.predicted_share(context, label, p_value)
        message = (
            f"{predictor} predicts {class_name(name)} for {part_of(now[0], rows[0])}, and did so for "
            f"{percent(figure.at_approval)} at approval."
        )
        if _became_rarer(context, label):
            yield RawFinding(MIX_EXPLAINS, f"{message} {LABELS_MOVED_TOO}", [figure], (name,), p_value, "info")
        else:
            lost = before[0] / rows_before[0] - figure.estimate
            yield RawFinding(FEWER_PREDICTIONS, message, [figure], (name,), p_value, lost_shares={name: lost})


def _became_rarer(context: CheckContext, label: int) -> bool:
    """Return whether the labels show that the class is significantly rarer, while its recall has held."""
    now, before = (rates.by_class("recall")[label] for rates in (context.rates, context.counts.calibration_rates))
    others = context.rates.by_class("false_positive_rate")[label]
    share = Rate(now.all_as_successes.successes, others.all_as_successes.successes)
    share_before = float(before.rows) / context.calibration.total
    return bool(share.rows and share.high(0.01) < share_before and not now.estimate < before.estimate - RECALL_DROP)


@check("Has a class disappeared?", "warn", BASELINE, shares={"warn": SMALL_SHARE})
def class_vanished(context: CheckContext) -> Findings:
    now, before = context.counts.distinct_rows.audited, context.counts.distinct_rows.calibration
    columns = {
        "label": (context.rates.by_class("recall").rows, now.rows, before.rows),
        "prediction": (context.audited.predicted, now.predicted, before.predicted),
    }
    absences: dict[int, list[tuple[str, float, float]]] = {}
    for column, (all_rows, rows, rows_before) in columns.items():
        labels, p_value = _absent_classes(all_rows, rows, rows_before)
        if len(columns) * p_value <= context.level("class_vanished"):
            for label in labels:
                expected = rows.sum() * shares(rows_before)[label]
                absences.setdefault(label, []).append((column, expected, len(columns) * p_value))
    for label in sorted(absences):
        absent_from, expected, p_values = zip(*absences[label], strict=True)
        name, kind = context.counts.classes[label], NEVER_LABELLED if "label" in absent_from else NEVER_PREDICTED
        message = f"No row has {class_name(name)} as its {' or '.join(absent_from)}. "
        message += expected_count_text(max(expected))
        share = {"label": measurements.label_share, "prediction": measurements.predicted_share}
        figures = [share[column](context, label, p_value) for column, _, p_value in absences[label]]
        yield RawFinding(kind, message, figures, (name,), min(p_values))


def _absent_classes(all_rows: Array, now: Array, before: Array) -> tuple[list[int], float]:
    """Return the classes without a row whose absence is most significant, and the p-value of that.

    The k largest are tested together by Fisher's test, allowing for every choice of k classes, at 1 / 2^k of the level.
    """
    absent = sorted(np.flatnonzero((all_rows == 0) & (before > 0)).tolist(), key=lambda label: -before[label])
    k, rows_before = np.arange(len(absent) + 1), np.append(0, before[absent].cumsum())
    log_tails = log_choose(before.sum(), rows_before) - log_choose(before.sum() + now.sum(), rows_before)
    kept = _kept_share(now[all_rows > 0], before[all_rows > 0])
    log_p = kept * log_tails + log_choose(len(before), k) + k * np.log(2)
    return absent[: log_p.argmin()], float(np.exp(log_p.min()))


def _kept_share(now: Array, before: Array) -> float:
    """Return how much of its share a class at the lower quartile has kept. Where many shrink, a zero says less."""
    known = before > 0
    if not now[known].any():
        return 1
    kept = shares(now[known]) / shares(before[known])
    return float(np.clip(np.quantile(kept, 0.25, weights=before[known], method="inverted_cdf"), LEAST_SHRINKAGE, 1))
