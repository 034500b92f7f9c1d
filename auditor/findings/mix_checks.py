"""Have the classes' shares moved, among the labels or among the predictions?"""

from collections.abc import Iterable

import numpy as np

from auditor.findings.check import BASELINE, LABELS, RARE, Check, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.statistics import chi_square_tail, excess_tail, homogeneity, moved_shares, shares
from auditor.phrases import class_name, class_names, normally, percent
from auditor.records.rows import Array
from auditor.records.tally import Tally

MIX_MOVED = 0.02
PREDICTIONS_MOVED = 0.1
VANISHED_ROWS, LEAST_KEPT = 20, 0.5


def _moves(classes: list[str], now: Array, before: Array, labels: Iterable[int]) -> str:
    return "; ".join(f"{class_names([classes[c]])} from {percent(before[c])} to {percent(now[c])}" for c in labels)


def class_mix_changed(context: CheckContext) -> list[RawFinding]:
    counts, before = context.counts, context.counts.every.calibration
    now, then = shares(counts.every.audited.rows), shares(before.rows)
    p = max(chi_square_tail(*homogeneity(view.audited.rows, view.calibration.rows)) for view in counts.comparisons)
    if p > context.level("label_noise") or np.abs(now - then).sum() / 2 < MIX_MOVED:  # a note spends no false alarms
        return []
    moved = np.argsort(-np.abs(now - then), kind="stable")[:3]
    message = f"The classes' shares of the labels have moved, most of all {_moves(counts.classes, now, then, moved)}."
    covered = before.covered[0]
    was = covered.sum() / before.rows.sum()
    would_be = now @ np.where(before.rows > 0, covered / np.maximum(before.rows, 1), was)
    if would_be < was - 0.01:
        message += f" This alone takes coverage from {percent(was)} to about {percent(would_be)}."
    return [RawFinding(message, tuple(counts.classes[c] for c in moved), p)]


def predictions_shifted(context: CheckContext) -> list[RawFinding]:
    counts, now, before = context.counts, context.counts.every.audited, context.counts.every.calibration
    sides = [(view.audited.predicted, view.calibration.predicted) for view in counts.comparisons]
    p = np.max([moved_shares(*side) for side in sides], axis=0)
    far = np.all([np.abs(shares(later) - shares(earlier)) >= PREDICTIONS_MOVED for later, earlier in sides], axis=0)
    move = shares(now.predicted) - shares(before.predicted)
    moved = sorted(np.flatnonzero(far & (p <= context.level("predictions_shifted"))).tolist(), key=lambda c: -move[c])
    if not moved:
        return []
    told = _moves(counts.classes, shares(now.predicted), shares(before.predicted), moved)
    message, names = f"The classes' shares of the predictions have moved: {told}.", [counts.classes[c] for c in moved]
    if now.rows.any() and (_following_labels(now, before)[moved] / move[moved] >= 0.5).all():
        message += " The labels moved the same way."
        return [RawFinding(message, tuple(names), p[moved].min(), severity="info", telling=CLASS_MIX_CHANGED.telling)]
    return [RawFinding(message, tuple(names), p[moved].min())]


def _following_labels(now: Tally, before: Tally) -> Array:
    """How far each class's share of the predictions would move with the labels' mix, were the model as at approval."""
    labels = shares(now.rows)
    predicted = (labels / np.maximum(before.rows, 1)) @ before.confusion + labels * (before.rows == 0)
    return np.asarray(predicted - shares(before.predicted))


def class_vanished(context: CheckContext) -> list[RawFinding]:
    counts, found = context.counts, []
    now, before = counts.distinct.audited, counts.distinct.calibration
    sides = {
        "label": (context.rates.by_class("recall").rows, now.rows, before.rows),
        "prediction": (counts.every.audited.predicted, now.predicted, before.predicted),
    }
    for label, name in enumerate(counts.classes):
        gone = {}
        for what, (seen, later, earlier) in sides.items():
            due = later.sum() * earlier[label] / earlier.sum()
            if not seen[label] and due >= VANISHED_ROWS:
                tail = excess_tail(*np.array([earlier[label], earlier.sum(), 0, later.sum()]))
                others = np.arange(len(later)) != label
                gone[what] = (
                    min(1, 2 * len(counts.classes) * tail ** _kept_by_shrinking(later[others], earlier[others])),
                    due,
                )
        if gone and (p := min(tail for tail, _ in gone.values())) <= context.level("class_vanished"):
            due = max(due for _, due in gone.values())
            message = f"No row has {class_name(name)} as its {' or '.join(gone)}. {normally(due)}"
            found.append(RawFinding(message, (name,), p))
    return found


def _kept_by_shrinking(now: Array, before: Array) -> float:
    """How much of its share a class at the lower quartile has kept. Where many shares fall, a zero says less."""
    known = before > 0
    if not now[known].any():
        return 1
    kept = shares(now[known]) / shares(before[known])
    return float(np.clip(np.quantile(kept, 0.25, weights=before[known], method="inverted_cdf"), LEAST_KEPT, 1))


CLASS_MIX_CHANGED = Check(
    name="class_mix_changed",
    question="Have the classes' shares of the labels moved?",
    severity="info",
    needs=(BASELINE, LABELS),
    run=class_mix_changed,
    telling=Telling("The mix of classes has changed", "Nothing, if the change is expected."),
)
PREDICTIONS_SHIFTED = Check(
    name="predictions_shifted",
    question="Have the classes' shares of the predictions moved?",
    severity="warn",
    needs=(BASELINE,),
    run=predictions_shifted,
    telling=Telling(
        "The model's answers have shifted",
        "Have 50 rows of the class that grew labelled. If the model is wrong on them, retrain it.",
        role="sign",
        why="Either people write about other things now, or the model has begun to answer wrongly.",
    ),
    shares={"warn": RARE},
)
CLASS_VANISHED = Check(
    name="class_vanished",
    question="Has a class disappeared?",
    severity="warn",
    needs=(BASELINE,),
    run=class_vanished,
    telling=Telling(
        "There are no rows",
        "Find out where these rows went. Until they are back, this audit says nothing of the class.",
        why="The class may have been retired, renamed or filtered out, or the model may no longer choose it.",
    ),
    shares={"warn": RARE},
)
