"""Have the labels changed their meaning or their quality?"""

import numpy as np
from scipy.special import chdtrc

from auditor.findings.rules import Found, Rise, Rules, rise
from auditor.findings.statistics import holm, rank_test
from auditor.findings.words import count, names, part_of, percent
from auditor.records.tally import View

SWAP_ROWS, SWAP_EXCESS = 5, 0.1
SHIFT_AUC = 0.56
STRANGEST, NOISE_EXCESS = 0.03, 0.01
ACCURACY_FALL = 0.02
MIX_MOVED = 0.02


def label_swap(rules: Rules) -> list[Found]:
    """Rows of one class whose best knn label is one other class, and the reverse."""
    every = rules.case.every
    both = every.audited.lookalikes + every.calibration.lookalikes
    pairs, now = (both + both.T).tocoo(), every.audited.lookalikes
    tested = (pairs.row < pairs.col) & (pairs.data >= SWAP_ROWS)
    first, second = pairs.row[tested], pairs.col[tested]
    possible = pairs.data[tested] >= SWAP_EXCESS * (every.audited.rows[first] + every.audited.rows[second])

    def crossed(view: View, a: int, b: int) -> Rise:
        return rise(view, lambda t: np.array([t.lookalikes[a, b], t.lookalikes[b, a]]), lambda t: t.rows[[a, b]])

    found = []
    for a, b in zip(first[possible].tolist(), second[possible].tolist(), strict=True):
        rises = [crossed(view, a, b) for view in rules.case.views]
        p = len(first) * max(each.p_value for each in rises)
        if p <= rules.warn_level and all(each.points >= SWAP_EXCESS for each in rises):
            one, other, rows = rules.case.classes[a], rules.case.classes[b], every.audited.rows
            message = (
                f"{now[a, b]:,} of {count(rows[a], 'row')} labelled {one} read like {other}, and {now[b, a]:,} of "
                f"{rows[b]:,} labelled {other} read like {one}. "
                f"About {rises[0].expected:,.0f} in all would be normal."
            )
            found.append(Found(message, (one, other), p, rises[0].excess))
    return found


def class_shifted(rules: Rules) -> list[Found]:
    """Does a class's rows' knn score for their own label run higher than in the calibration rows?"""
    tests = [
        rank_test(v.audited.label_rank[:, None], v.audited.rows[:, None], v.calibration.rows[:, None])
        for v in rules.case.views
    ]
    rows = rules.case.every.audited.rows
    testable = (rows > 0) & (rules.case.every.calibration.rows > 0)
    p = holm(np.where(testable, np.maximum(tests[0][0], tests[1][0]), np.nan))
    auc = tests[0][1]
    return [
        Found(
            f"The {count(rows[c], 'row')} labelled {rules.case.classes[c]} are less typical of it than before "
            f"({100 * auc[c]:.0f} on a scale where 50 is no change and 100 is total change).",
            (rules.case.classes[c],),
            p[c],
            widespread=rules.widespread(0, rules.case.every.audited.covered[0, c], rows[c]),
        )
        for c in np.flatnonzero((p <= rules.warn_level) & (np.minimum(auc, tests[1][1]) >= SHIFT_AUC))
    ]


def label_noise(rules: Rules) -> list[Found]:
    """Rows whose label is among the strangest of both files together."""

    def strangest(view: View) -> Rise:
        together = (view.audited.strangeness + view.calibration.strangeness).sum(axis=0).cumsum()
        cut = 1 + np.searchsorted(together, STRANGEST * together[-1])
        return rise(view, lambda tally: tally.strangeness[:, :cut].sum(axis=1))

    rises = [strangest(view) for view in rules.case.views]
    if (p := _risen(rules, rises, NOISE_EXCESS)) is None:
        return []
    seen = rises[0]
    message = (
        f"{part_of(seen.events, seen.rows)} have a label that fits their text very badly. "
        f"About {seen.expected:,.0f} would be normal."
    )
    return [Found(message, (), p, seen.excess)]


def accuracy_dropped(rules: Rules) -> list[Found]:
    rises = [rise(view, lambda tally: tally.errors) for view in rules.case.views]
    if (p := _risen(rules, rises, ACCURACY_FALL)) is None:
        return []
    seen = rises[0]
    message = (
        f"The model agrees with the label on {part_of(seen.rows - seen.events, seen.rows)}. "
        f"On baseline rows of the same classes it was {percent(1 - seen.expected / seen.rows)}."
    )
    return [Found(message, (), p, seen.excess)]


def _risen(rules: Rules, rises: list[Rise], floor: float) -> float | None:
    p = max(each.p_value for each in rises)
    return p if p <= rules.warn_level and all(each.points >= floor for each in rises) else None


def class_mix_changed(rules: Rules) -> list[Found]:
    def tail(view: View) -> float:
        table = np.stack([view.audited.rows, view.calibration.rows]).astype(float)
        table = table[:, table.sum(axis=0) > 0]
        even = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        return float(chdtrc(table.shape[1] - 1, ((table - even) ** 2 / even).sum())) if table.shape[1] > 1 else 1.0

    before = rules.case.every.calibration
    now, then = (tally.rows / tally.rows.sum() for tally in (rules.case.every.audited, before))
    p = max(tail(view) for view in rules.case.views)
    if p > rules.warn_level or np.abs(now - then).sum() / 2 < MIX_MOVED:
        return []
    moved = np.argsort(-np.abs(now - then), kind="stable")[:3]
    shares = [f"{names([rules.case.classes[c]])} from {percent(then[c])} to {percent(now[c])}" for c in moved]
    message = f"The classes' shares of the rows have moved, most of all {'; '.join(shares)}."
    covered = before.covered[rules.places(classwise=False)[0]]
    was = covered.sum() / before.rows.sum()
    would_be = now @ np.where(before.rows > 0, covered / np.maximum(before.rows, 1), was)
    if would_be < was - 0.01:
        message += f" This alone takes coverage from {percent(was)} to about {percent(would_be)}."
    return [Found(message, tuple(rules.case.classes[c] for c in moved), p)]
