"""Do the model and the labels disagree more than they did? These checks accuse neither."""

import numpy as np
from scipy.special import ndtri

from auditor.findings.check import BASELINE, LABELS, RELABEL, Check, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.rates import quoted
from auditor.findings.rise import Rise, rise
from auditor.findings.statistics import at_the_low_end, holm, rank_test
from auditor.phrases import count, normally, part_of, percent
from auditor.records.result import Result
from auditor.records.tally import Comparison

SWAP_ROWS, SWAP_EXCESS = 5, 0.1
SHIFT_AUC = 0.56
STRANGEST, NOISE_EXCESS = 0.03, 0.01
ACCURACY_FALL, ACCURACY_COLLAPSE = 0.02, 0.1


def label_swap(context: CheckContext) -> list[RawFinding]:
    """Rows of one class whose best knn label is one other class, and the reverse."""
    every = context.counts.every
    both = every.audited.lookalikes + every.calibration.lookalikes
    pairs, now = (both + both.T).tocoo(), every.audited.lookalikes
    tested = (pairs.row < pairs.col) & (pairs.data >= SWAP_ROWS)
    first, second = pairs.row[tested], pairs.col[tested]
    possible = pairs.data[tested] >= SWAP_EXCESS * (every.audited.rows[first] + every.audited.rows[second])

    def crossed(view: Comparison, a: int, b: int) -> Rise:
        return rise(view, lambda t: np.array([t.lookalikes[a, b], t.lookalikes[b, a]]), lambda t: t.rows[[a, b]])

    found = []
    for a, b in zip(first[possible].tolist(), second[possible].tolist(), strict=True):
        rises = [crossed(view, a, b) for view in context.counts.comparisons]
        p = len(first) * max(each.p_value for each in rises)
        if p <= context.level("label_swap") and all(each.points >= SWAP_EXCESS for each in rises):
            one, other, rows = context.counts.classes[a], context.counts.classes[b], every.audited.rows
            message = (
                f"{now[a, b]:,} of {count(rows[a], 'row')} labelled {one} look like {other}, and {now[b, a]:,} of "
                f"{rows[b]:,} labelled {other} look like {one}. "
                f"{normally(rises[0].expected)}"
            )
            if len(context.counts.classes) == 2:  # of only two classes, any disagreement is a swap
                return [RawFinding(message, (one, other), p, rises[0].excess, telling=ACCURACY_DROPPED.telling)]
            found.append(RawFinding(message, (one, other), p, rises[0].excess))
    return found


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
            f"{part_of(odd, now.rows[label])} labelled {counts.classes[label]} lie on the far side of that class. "
            f"At approval {percent(odd_before / before.rows[label])} did."
        )
        widespread = context.widespread(0, now.covered[0, label], now.rows[label])
        found.append(RawFinding(message, (counts.classes[label],), p[label], widespread=widespread))
    return found


def _has_both_rows(result: Result, label: int) -> bool:
    measured = [each.classes[label] for each in result.predictors if each.calibration == "pooled"]
    return bool(measured[0].rows and measured[0].calibration_rows)


def label_noise(context: CheckContext) -> list[RawFinding]:
    """Rows whose label is among the strangest of both files together."""

    def strangest(view: Comparison) -> Rise:
        together = (view.audited.strangeness + view.calibration.strangeness).sum(axis=0).cumsum()
        cut = 1 + np.searchsorted(together, STRANGEST * together[-1])
        return rise(view, lambda tally: tally.strangeness[:, :cut].sum(axis=1))

    rises = [strangest(view) for view in context.counts.comparisons]
    if (p := _risen(rises, context.level("label_noise"), NOISE_EXCESS)) is None:
        return []
    seen = rises[0]
    message = (
        f"{part_of(seen.events, seen.rows)} lie far from the reference rows of their label. {normally(seen.expected)}"
    )
    return [RawFinding(message, (), p, seen.excess)]


def accuracy_dropped(context: CheckContext) -> list[RawFinding]:
    views = context.counts.comparisons
    rises = [rise(view, lambda tally: tally.errors) for view in views]
    if (p := _risen(rises, context.level("accuracy_dropped"), ACCURACY_FALL)) is None:
        return []
    seen, now, before = rises[0], views[0].audited, views[0].calibration
    accuracy = quoted(context.rates.overall("accuracy"))
    message = f"Accuracy is {accuracy}, and was {percent(before.accuracy)} at approval."
    if abs(1 - seen.expected / seen.rows - (before.accuracy or 0)) >= 0.01 or now.unknown:
        would_be = percent((seen.rows - seen.expected) / now.labelled)
        message += f" With today's mix of labels, an unchanged model would reach about {would_be}."
    collapsed = p <= context.level("accuracy_dropped", "fail") and all(map(_collapsed, views, rises))
    return [RawFinding(message, (), p, seen.excess, "fail" if collapsed else None)]


def _collapsed(view: Comparison, seen: Rise) -> bool:
    """Whether the one-sided 95% bound of the fall, class by class, is over ACCURACY_COLLAPSE."""
    compared = view.calibration.rows > 0
    weights = view.audited.rows[compared] / seen.rows
    now, before = (seen.events + 2) / (seen.rows + 4), (seen.expected + 2) / (seen.rows + 4)
    variance = (
        now * (1 - now) / seen.rows + before * (1 - before) * (weights**2 / view.calibration.rows[compared]).sum()
    )
    return bool(seen.points - ndtri(0.95) * np.sqrt(variance) > ACCURACY_COLLAPSE)


def _risen(rises: list[Rise], level: float, floor: float) -> float | None:
    p = max(each.p_value for each in rises)
    return p if p <= level and all(each.points >= floor for each in rises) else None


LABEL_SWAP = Check(
    name="label_swap",
    question="Are two classes being mixed up?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=label_swap,
    telling=Telling("Two classes appear to be mixed up", RELABEL, "swapped", "explains"),
    quotes_counts=True,
    shares={"warn": 1},
)
CLASS_SHIFTED = Check(
    name="class_shifted",
    question="Are a class's rows less typical of it?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=class_shifted,
    telling=Telling("Rows are less typical than before", RELABEL, "missed", "fall"),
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
    telling=Telling("More rows lie far from their label", RELABEL, "suspect", "fall"),
    quotes_counts=True,
    shares={"warn": 1},
)
ACCURACY_DROPPED = Check(
    name="accuracy_dropped",
    question="Do the model and the labels disagree more often?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=accuracy_dropped,
    telling=Telling("The model and the labels disagree more often", RELABEL, "suspect", "fall"),
    shares={"warn": 1, "fail": 1},
)
