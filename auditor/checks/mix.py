"""Have the classes' shares moved, among the labels or among the predictions?"""

from collections.abc import Iterable

import numpy as np

from auditor.checks.check import BASELINE, LABELS, RARE, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.checks.recall import FALL
from auditor.core.phrases import class_name, class_names, normally, part_of, percent
from auditor.core.records.rows import Array
from auditor.core.rules import EACH
from auditor.stats.bounds import Rate
from auditor.stats.significance import chi_square_tail, excess_tail, homogeneity, log_choose, moved_shares, shares
from auditor.stats.tally import Tally

MIX_MOVED = 0.02
PREDICTIONS_MOVED = 0.1
LEAST_KEPT = 0.5
MOST_KEPT = 2 / 3
"""A watched class must lose a third of its answers."""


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
    """The test of all classes and that of the watched ones share the level, each by its own weight."""
    level, watched = context.level("predictions_shifted"), watched_classes(context)
    of_all = level * RARE / context.shares["predictions_shifted"]["warn"]
    moved = _moved_answers(context, of_all)
    told = {name for each in moved if each.severity != "info" for name in each.classes}
    return moved + [each for each in _fewer_answers(context, watched, level - of_all) if each.classes[0] not in told]


def watched_classes(context: CheckContext) -> list[int]:
    """Returns the critical classes, and those that a rule names."""
    classes = context.counts.classes
    named = {label for rule in context.policy.rules if rule.label != EACH for label in rule.labels(classes) or ()}
    return sorted(named | {classes.index(name) for name in context.policy.critical_classes})


def _fewer_answers(context: CheckContext, watched: list[int], level: float) -> list[RawFinding]:
    """A rare class can lose most of its answers while its share of the file moves by a point. This needs no labels."""
    counts, found = context.counts, []
    for label in watched:
        sides = [
            np.array([[each.predicted[label], each.total] for each in (view.calibration, view.audited)])
            for view in counts.comparisons
        ]
        p = len(watched) * max(excess_tail(*side.ravel()) for side in sides)
        if p > level or any(now / rows > MOST_KEPT * before / earlier for (before, earlier), (now, rows) in sides):
            continue
        (before, earlier), (now, rows) = sides[0]
        name = counts.classes[label]
        message = (
            f"The model predicts {class_name(name)} for {part_of(now, rows)}, and did so for "
            f"{percent(before / earlier)} at approval."
        )
        if _grew_rarer(context, label):
            text = CLASS_MIX_CHANGED.text
            found.append(
                RawFinding(f"{message} The labels moved the same way.", (name,), p, severity="info", text=text)
            )
        else:
            found.append(RawFinding(message, (name,), p, text=FEWER_ANSWERS))
    return found


def _grew_rarer(context: CheckContext, label: int) -> bool:
    """Says whether the labels prove that the class itself is rarer, while the model finds about as much of it."""
    now, before = (each.by_class("recall")[label] for each in (context.rates, context.counts.approval))
    others = context.rates.by_class("false_positive_rate")[label]
    share = Rate(now.either_side.successes, others.either_side.successes)
    was = float(before.rows) / context.counts.every.calibration.total
    return bool(share.rows and share.high(0.01) < was and not now.estimate < before.estimate - FALL)


def _moved_answers(context: CheckContext, level: float) -> list[RawFinding]:
    counts, now, before = context.counts, context.counts.every.audited, context.counts.every.calibration

    def answered(tally: Tally) -> Array:
        return tally.predicted / tally.total if counts.multi_label else shares(tally.predicted)

    sides = [(view.audited, view.calibration) for view in counts.comparisons]
    rows = [(later.total, earlier.total) if counts.multi_label else None for later, earlier in sides]
    p = np.max([moved_shares(a.predicted, b.predicted, each) for (a, b), each in zip(sides, rows, strict=True)], axis=0)
    far = np.all([np.abs(answered(later) - answered(earlier)) >= PREDICTIONS_MOVED for later, earlier in sides], axis=0)
    move = answered(now) - answered(before)
    moved = sorted(np.flatnonzero(far & (p <= level)).tolist(), key=lambda c: -move[c])
    if not moved:
        return []
    told = _moves(counts.classes, answered(now), answered(before), moved)
    message, names = f"The classes' shares of the predictions have moved: {told}.", [counts.classes[c] for c in moved]
    following = _following_each_label if counts.multi_label else _following_labels
    if now.rows.any() and (following(now, before)[moved] / move[moved] >= 0.5).all():
        message += " The labels moved the same way."
        return [RawFinding(message, tuple(names), p[moved].min(), severity="info", text=CLASS_MIX_CHANGED.text)]
    return [RawFinding(message, tuple(names), p[moved].min())]


def _following_labels(now: Tally, before: Tally) -> Array:
    """How far each class's share of the predictions would move with the labels' mix, were the model as at approval."""
    labels = shares(now.rows)
    predicted = (labels / np.maximum(before.rows, 1)) @ before.confusion + labels * (before.rows == 0)
    return np.asarray(predicted - shares(before.predicted))


def _following_each_label(now: Tally, before: Tally) -> Array:
    """This is the same where a row has several labels, and the model finds as much of each as at approval."""
    recall = before.confusion.diagonal() / np.maximum(before.rows, 1)
    return np.asarray(recall * (now.rows / now.labelled - before.rows / before.labelled))


def class_vanished(context: CheckContext) -> list[RawFinding]:
    counts, found = context.counts, []
    now, before = counts.distinct.audited, counts.distinct.calibration
    sides = {
        "label": (context.rates.by_class("recall").rows, now.rows, before.rows),
        "prediction": (counts.every.audited.predicted, now.predicted, before.predicted),
    }
    tests = {what: _vanished(*side) for what, side in sides.items()}
    proven = {what: test for what, test in tests.items() if len(sides) * test[1] <= context.level("class_vanished")}
    for label in sorted({label for labels, _ in proven.values() for label in labels}):
        gone = [what for what, (labels, _) in proven.items() if label in labels]
        due = max(sides[what][1].sum() * shares(sides[what][2])[label] for what in gone)
        message = f"No row has {class_name(counts.classes[label])} as its {' or '.join(gone)}. {normally(due)}"
        p, text = len(sides) * min(proven[what][1] for what in gone), None if "label" in gone else NEVER_ANSWERED
        found.append(RawFinding(message, (counts.classes[label],), p, text=text))
    return found


def _vanished(seen: Array, now: Array, before: Array) -> tuple[list[int], float]:
    """The classes without a row whose absence chance explains least, and the p-value of that.

    The k largest are tested together by Fisher's test, allowing for every choice of k classes, at 1 / 2^k of the level.
    """
    absent = sorted(np.flatnonzero((seen == 0) & (before > 0)).tolist(), key=lambda label: -before[label])
    sizes, earlier = np.arange(len(absent) + 1), np.append(0, before[absent].cumsum())
    log_tails = log_choose(before.sum(), earlier) - log_choose(before.sum() + now.sum(), earlier)
    kept = _kept_by_shrinking(now[seen > 0], before[seen > 0])
    log_p = kept * log_tails + log_choose(len(before), sizes) + sizes * np.log(2)
    return absent[: log_p.argmin()], float(np.exp(log_p.min()))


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
    text=FindingText("The mix of classes has changed", "Nothing, if the change is expected."),
)
FEWER_ANSWERS = FindingText(
    "The model makes fewer predictions than at approval",
    "Read the rows that the model came closest to predicting as this class. If many belong there, retrain it on them.",
    role="sign",
    why="Either such rows have become rarer, or the model now misses them.",
)
PREDICTIONS_SHIFTED = Check(
    name="predictions_shifted",
    question="Have the classes' shares of the predictions moved?",
    severity="warn",
    needs=(BASELINE,),
    run=predictions_shifted,
    text=FindingText(
        "The model's predictions have shifted",
        "Have 50 rows of the class that grew labelled. If the model is wrong on them, retrain it.",
        role="sign",
        why="Either people write about other things now, or the model has begun to predict wrongly.",
    ),
    shares={"warn": RARE},
    more_shares=(Need(watched_classes, ""), 2),
)
NEVER_ANSWERED = FindingText(
    "The model made no predictions",
    "Find out whether such rows still arrive, and what the model now predicts for them.",
    why="Either such rows are gone, or the model no longer chooses the class.",
)
CLASS_VANISHED = Check(
    name="class_vanished",
    question="Has a class disappeared?",
    severity="warn",
    needs=(BASELINE,),
    run=class_vanished,
    text=FindingText(
        "There are no rows",
        "Find out where these rows went. Until they are back, this audit says nothing about the class.",
        why="The class may have been retired, renamed or filtered out.",
    ),
    shares={"warn": RARE},
)
