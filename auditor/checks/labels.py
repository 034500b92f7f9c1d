"""Do the model and the labels disagree more than they did? These checks accuse neither."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from auditor.checks.check import BASELINE, LABELS, ONE_LABEL, RELABEL, Check, FindingText, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import count, normally, part_of, percent
from auditor.core.records.result import Result
from auditor.core.records.rows import Array, Outcome
from auditor.stats.rates import quoted
from auditor.stats.rise import Rise, rise
from auditor.stats.significance import at_the_low_end, holm, rank_test
from auditor.stats.tally import Tally, TallyPair

SWAP_ROWS, SWAP_EXCESS = 5, 0.1
SHIFT_AUC = 0.56
STRANGEST, NOISE_EXCESS = 0.03, 0.01
ACCURACY_FALL, ACCURACY_COLLAPSE = 0.02, 0.1


def label_swap(context: CheckContext) -> list[RawFinding]:
    """Rows of one class whose best knn label is one other class, and the reverse."""
    every = context.counts.every
    both = every.audited.lookalikes + every.calibration.lookalikes
    pairs = (both + both.T).tocoo()
    tested = (pairs.row < pairs.col) & (pairs.data >= SWAP_ROWS)
    first, second = pairs.row[tested], pairs.col[tested]
    possible = pairs.data[tested] >= SWAP_EXCESS * (every.audited.rows[first] + every.audited.rows[second])

    def crossed(view: TallyPair, a: int, b: int) -> Rise:
        return rise(view, lambda t: np.array([t.lookalikes[a, b], t.lookalikes[b, a]]), partial(_rows_of, a, b))

    found = []
    for a, b in zip(first[possible].tolist(), second[possible].tolist(), strict=True):
        rises = [crossed(view, a, b) for view in context.counts.comparisons]
        p = len(first) * max(each.p_value for each in rises)
        if p <= context.level("label_swap") and all(each.points >= SWAP_EXCESS for each in rises):
            one, other = context.counts.classes[a], context.counts.classes[b]
            answered = rise(every, partial(_answered_across, a, b), partial(_rows_of, a, b))
            message = f"{_crossings(context, a, b)} {normally(answered.expected)}"
            if len(context.counts.classes) == 2:  # of only two classes, any disagreement is a swap
                return [RawFinding(message, (one, other), p, rises[0].excess, text=ACCURACY_DROPPED.text)]
            found.append(RawFinding(message, (one, other), p, rises[0].excess))
    return found


def _crossings(context: CheckContext, a: int, b: int) -> str:
    """How many rows of each class are taken for the other. The commoner direction comes first."""
    classes, tally = context.counts.classes, context.counts.every.audited
    if tally.confusion[a, b] < tally.confusion[b, a]:
        a, b = b, a
    forth, back = _answered_across(a, b, tally)
    commoner = f"{forth:,} of {count(tally.rows[a], 'row')} labelled {classes[a]} are predicted as {classes[b]}"
    if not back:
        return f"{commoner}, though none the other way round."
    return f"{commoner}, and {back:,} of {tally.rows[b]:,} labelled {classes[b]} as {classes[a]}."


def _answered_across(a: int, b: int, tally: Tally) -> Array:
    return np.array([tally.confusion[a, b], tally.confusion[b, a]])


def _rows_of(a: int, b: int, tally: Tally) -> Array:
    return tally.rows[[a, b]]


def class_shifted(context: CheckContext) -> list[RawFinding]:
    """Does a class's rows' knn score for their own label run higher than in the calibration rows?"""
    counts, now, before = context.counts, context.counts.every.audited, context.counts.every.calibration
    tests = [
        rank_test(view.audited.label_rank[:, None], view.audited.rows[:, None], view.calibration.rows[:, None])
        for view in counts.comparisons
    ]
    tails, aucs = zip(*tests, strict=True)
    p = holm(np.where((now.rows > 0) & (before.rows > 0), np.max(tails, axis=0), np.nan))
    found = []
    for label in np.flatnonzero((p <= context.level("class_shifted")) & (np.min(aucs, axis=0) >= SHIFT_AUC)):
        odd, odd_before = at_the_low_end(now.strangeness[label], before.strangeness[label], 0.5)
        message = (
            f"{part_of(odd, now.rows[label])} labelled {counts.classes[label]} are in the less typical half of that "
            f"class. At approval {percent(odd_before / before.rows[label])} did."
        )
        widespread = context.widespread(0, now.covered[0, label], now.rows[label])
        found.append(RawFinding(message, (counts.classes[label],), p[label], widespread=widespread))
    return found


def _has_both_rows(result: Result, label: int) -> bool:
    measured = min(result.predictors, key=lambda each: each.calibration != "pooled").classes[label]
    return bool(measured.rows and measured.calibration_rows)


def label_noise(context: CheckContext) -> list[RawFinding]:
    """Rows whose label is among the strangest of both files together."""

    def strangest(view: TallyPair) -> Rise:
        together = (view.audited.strangeness + view.calibration.strangeness).sum(axis=0).cumsum()
        cut = 1 + np.searchsorted(together, STRANGEST * together[-1])
        return rise(view, lambda tally: tally.strangeness[:, :cut].sum(axis=1))

    rises = [strangest(view) for view in context.counts.comparisons]
    rises = [replace(each, p_value=context.counts.allowing_for_rows(each.p_value)) for each in rises]
    if (p := _risen(rises, context.level("label_noise"), NOISE_EXCESS)) is None:
        return []
    seen = rises[0]
    message = (
        f"Of the {'labels given' if context.counts.multi_label else 'labelled rows'}, "
        f"{percent(seen.events / seen.rows)} lie far from the reference rows of their label. "
        f"About {percent(seen.expected / seen.rows)} would be normal."
    )
    return [RawFinding(message, (), p, seen.excess)]


def accuracy_dropped(context: CheckContext) -> list[RawFinding]:
    views, several = context.counts.comparisons, context.counts.multi_label
    rises = [_more_errors(view, by_answer=several or bool(context.counts.labelling.refuted)) for view in views]
    if (p := _risen(rises, context.level("accuracy_dropped"), ACCURACY_FALL)) is None:
        return []
    seen, now, approved = rises[0], views[0].audited, context.counts.approved_accuracy
    accuracy = quoted(context.rates.overall("accuracy"))
    message = f"Accuracy is {accuracy}, and was {percent(approved)} at approval."
    if not several and (abs(1 - seen.expected / seen.rows - approved) >= 0.01 or now.unknown):
        would_be = percent((seen.rows - seen.expected) / now.with_label.sum())
        message += f" With today's mix of labels, an unchanged model would reach about {would_be}."
    collapsed = p <= context.failing_level("accuracy_dropped") and all(
        map(partial(_collapsed, by_answer=several), views, rises)
    )
    lost = (approved or 0) - float(context.rates.overall("accuracy").estimate)
    return [RawFinding(message, (), p, seen.excess, {None: lost}, "fail" if collapsed else None)]


def _more_errors(view: TallyPair, *, by_answer: bool) -> Rise:
    """Rows are compared label by label or, where errors have no one known label, answer by answer."""
    if by_answer:
        return rise(view, lambda tally: tally.outcomes[Outcome.WRONG], lambda tally: tally.with_label)
    return rise(view, lambda tally: tally.errors)


def _collapsed(view: TallyPair, seen: Rise, *, by_answer: bool) -> bool:
    """Whether the one-sided 95% bound of the fall, class by class, is over ACCURACY_COLLAPSE."""
    rows, earlier = (each.with_label if by_answer else each.rows for each in (view.audited, view.calibration))
    weights = rows[earlier > 0] / seen.rows
    now, before = (seen.events + 2) / (seen.rows + 4), (seen.expected + 2) / (seen.rows + 4)
    variance = now * (1 - now) / seen.rows + before * (1 - before) * (weights**2 / earlier[earlier > 0]).sum()
    return bool(seen.points - ndtri(0.95) * np.sqrt(variance) > ACCURACY_COLLAPSE)


def _risen(rises: list[Rise], level: float, floor: float) -> float | None:
    p = max(each.p_value for each in rises)
    return p if p <= level and all(each.points >= floor for each in rises) else None


LABEL_SWAP = Check(
    name="label_swap",
    question="Are two classes being mixed up?",
    severity="warn",
    needs=(BASELINE, LABELS, ONE_LABEL),
    run=label_swap,
    text=FindingText("Two classes appear to be mixed up", RELABEL, "swapped", "explains"),
    quotes_counts=True,
    shares={"warn": 1},
)
CLASS_SHIFTED = Check(
    name="class_shifted",
    question="Are a class's rows less typical of it?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=class_shifted,
    text=FindingText("Rows are less typical than before", RELABEL, "missed", "fall"),
    shares={"warn": 1},
    tests_class=_has_both_rows,
    quotes_counts=True,
)
LABEL_NOISE = Check(
    name="label_noise",
    question="Do more rows lie far from their label?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=label_noise,
    text=FindingText("More rows lie far from their label", RELABEL, "suspect", "fall"),
    quotes_counts=True,
    shares={"warn": 1},
)
ACCURACY_DROPPED = Check(
    name="accuracy_dropped",
    question="Do the model and the labels disagree more often?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=accuracy_dropped,
    text=FindingText("The model and the labels disagree more often", RELABEL, "suspect", "fall"),
    shares={"warn": 1, "fail": 1},
)
