"""Have the labels changed their meaning or their quality?"""

import numpy as np
from scipy.special import chdtrc

from auditor.findings.check import BASELINE, LABELS, Check, RawFinding, Telling, testable_under
from auditor.findings.context import CheckContext
from auditor.findings.coverage_checks import RELABEL
from auditor.findings.rise import Rise, rise
from auditor.findings.statistics import holm, rank_test
from auditor.phrases import count, names, part_of, percent
from auditor.records.tally import Comparison

SWAP_ROWS, SWAP_EXCESS = 5, 0.1
SHIFT_AUC = 0.56
STRANGEST, NOISE_EXCESS = 0.03, 0.01
ACCURACY_FALL = 0.02
MIX_MOVED = 0.02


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
                f"{now[a, b]:,} of {count(rows[a], 'row')} labelled {one} read like {other}, and {now[b, a]:,} of "
                f"{rows[b]:,} labelled {other} read like {one}. "
                f"About {rises[0].expected:,.0f} in all would be normal."
            )
            found.append(RawFinding(message, (one, other), p, rises[0].excess))
    return found


def class_shifted(context: CheckContext) -> list[RawFinding]:
    """Does a class's rows' knn score for their own label run higher than in the calibration rows?"""
    tests = [
        rank_test(v.audited.label_rank[:, None], v.audited.rows[:, None], v.calibration.rows[:, None])
        for v in context.counts.comparisons
    ]
    rows = context.counts.every.audited.rows
    testable = (rows > 0) & (context.counts.every.calibration.rows > 0)
    p = holm(np.where(testable, np.maximum(tests[0][0], tests[1][0]), np.nan))
    auc = tests[0][1]
    return [
        RawFinding(
            f"The {count(rows[c], 'row')} labelled {context.counts.classes[c]} are less typical of it than before "
            f"({100 * auc[c]:.0f} on a scale where 50 is no change and 100 is total change).",
            (context.counts.classes[c],),
            p[c],
            widespread=context.widespread(0, context.counts.every.audited.covered[0, c], rows[c]),
        )
        for c in np.flatnonzero((p <= context.level("class_shifted")) & (np.minimum(auc, tests[1][1]) >= SHIFT_AUC))
    ]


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
        f"{part_of(seen.events, seen.rows)} have a label that fits their text very badly. "
        f"About {seen.expected:,.0f} would be normal."
    )
    return [RawFinding(message, (), p, seen.excess)]


def accuracy_dropped(context: CheckContext) -> list[RawFinding]:
    rises = [rise(view, lambda tally: tally.errors) for view in context.counts.comparisons]
    if (p := _risen(rises, context.level("accuracy_dropped"), ACCURACY_FALL)) is None:
        return []
    seen = rises[0]
    message = (
        f"The model agrees with the label on {part_of(seen.rows - seen.events, seen.rows)}. "
        f"On baseline rows of the same classes it was {percent(1 - seen.expected / seen.rows)}."
    )
    return [RawFinding(message, (), p, seen.excess)]


def _risen(rises: list[Rise], level: float, floor: float) -> float | None:
    p = max(each.p_value for each in rises)
    return p if p <= level and all(each.points >= floor for each in rises) else None


def class_mix_changed(context: CheckContext) -> list[RawFinding]:
    def tail(view: Comparison) -> float:
        table = np.stack([view.audited.rows, view.calibration.rows]).astype(float)
        table = table[:, table.sum(axis=0) > 0]
        even = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        return float(chdtrc(table.shape[1] - 1, ((table - even) ** 2 / even).sum())) if table.shape[1] > 1 else 1.0

    before = context.counts.every.calibration
    now, then = (tally.rows / tally.rows.sum() for tally in (context.counts.every.audited, before))
    p = max(tail(view) for view in context.counts.comparisons)
    if p > context.level("label_noise") or np.abs(now - then).sum() / 2 < MIX_MOVED:
        return []
    moved = np.argsort(-np.abs(now - then), kind="stable")[:3]
    shares = [f"{names([context.counts.classes[c]])} from {percent(then[c])} to {percent(now[c])}" for c in moved]
    message = f"The classes' shares of the rows have moved, most of all {'; '.join(shares)}."
    covered = before.covered[context.counts.pooled[0]]
    was = covered.sum() / before.rows.sum()
    would_be = now @ np.where(before.rows > 0, covered / np.maximum(before.rows, 1), was)
    if would_be < was - 0.01:
        message += f" This alone takes coverage from {percent(was)} to about {percent(would_be)}."
    return [RawFinding(message, tuple(context.counts.classes[c] for c in moved), p)]


LABEL_SWAP = Check(
    name="label_swap",
    question="Are two classes being mixed up?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=label_swap,
    telling=Telling(
        "Two classes appear to be mixed up",
        "Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes.",
        "swapped",
        explains=True,
    ),
    shares={"warn": 1},
)
CLASS_SHIFTED = Check(
    name="class_shifted",
    question="Do a class's rows read differently?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=class_shifted,
    telling=Telling(
        "The texts have changed",
        "Compare the least typical rows with their neighbours. If the subject has moved on, retrain.",
        "missed",
    ),
    shares={"warn": 1},
    tests_class=testable_under("pooled", "classwise", "clustered"),
)
LABEL_NOISE = Check(
    name="label_noise",
    question="Do more labels look wrong?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=label_noise,
    telling=Telling(
        "More labels look wrong than before",
        "Have the suspect rows labelled again. If their labels were right, the model has worsened: retrain it.",
        "suspect",
        explains=True,
        symptom=True,
    ),
    shares={"warn": 1},
)
ACCURACY_DROPPED = Check(
    name="accuracy_dropped",
    question="Is the model wrong more often?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=accuracy_dropped,
    telling=Telling("The model is wrong more often", RELABEL, "suspect", symptom=True),
    shares={"warn": 1},
)
CLASS_MIX_CHANGED = Check(
    name="class_mix_changed",
    question="Have the classes' shares moved?",
    severity="info",
    needs=(BASELINE, LABELS),
    run=class_mix_changed,
    telling=Telling("The mix of classes has changed", "Nothing, if the change is expected."),
)
