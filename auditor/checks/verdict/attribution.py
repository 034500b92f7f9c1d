"""Whose fault is a fall? A label that disagrees with the model accuses neither, so this asks what else has moved."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auditor.checks.check import RELABEL
from auditor.checks.contents import PREDICTIONS_DIFFER, UNKNOWN_ANSWERS, unanswered_rise
from auditor.checks.inputs import CREDIBILITY_AUC
from auditor.core.records.result import Cause
from auditor.core.records.rows import Array, Outcome
from auditor.stats.counts import AuditCounts
from auditor.stats.rise import rise
from auditor.stats.significance import binned_rank_test, chi_square_tail, homogeneity, shares
from auditor.stats.tally import Stratum, TallyPair

MOVED, ROWS_MOVED = 0.01, 0.002
"""The levels at which a mix, and the rows themselves, count as moved. They raise no finding, and spend no alarms."""
ACCOUNTS_FOR = 1 / 3
"""A move must be this share of the excess errors to be their cause."""
LEAD = 2.3
"""In standard deviations of chi-square."""
CLASS_AUC = 0.56
REVIEWED_ROWS, CLEAR_MAJORITY = 5, 2 / 3
RETRAIN = "Retrain the model on recent rows, and make a new baseline. Until then, have a person check its predictions."
CHECK_LABELLING = (
    "Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes. If the "
    "definition of the classes has changed, update the model to match."
)
CHECK_SELECTION = (
    "Find out how the rows were chosen for labelling. If at random, retrain the model on rows like these. "
    "If not, have a random sample labelled."
)
HARDER = "These rows are harder, but at equal confidence the model is as accurate as before."


class Blame(NamedTuple):
    cause: Cause
    why: str
    action: str


UNTOLD = Blame("unknown", "The model may be at fault, or the labels may be. This file cannot tell which.", RELABEL)


class Move(NamedTuple):
    """Of the labels' mix, or of the predictions'."""

    proven: bool
    rows: float
    chi_square: float
    freedom: int

    def beyond(self, other: "Move", excess: float) -> bool:
        """Whether this mix moved, and by enough, while the other did not. Both share the luck of the same rows."""
        lead = (self.chi_square - self.freedom) - (other.chi_square - other.freedom)
        return (
            not other.proven
            and self.rows >= ACCOUNTS_FOR * excess
            and lead >= LEAD * math.sqrt(2 * max(self.freedom, 1))
        )


def reviewers_blame(disputed: int, upheld: int) -> Cause:
    """From rows on which the model and the label disagreed, and which a person then looked at."""
    if disputed < REVIEWED_ROWS or max(upheld, disputed - upheld) < CLEAR_MAJORITY * disputed:
        return "unknown"
    return "model" if 2 * upheld > disputed else "labels"


def blame(counts: AuditCounts, names: Sequence[str] = (), *, pair: bool = False) -> Blame:
    """For a fall in these classes, or in the whole file. With `pair`, they are two of many that are being mixed up."""
    if (review := counts.amendment) and reviewers_blame(review.disputed, review.upheld) == "model":
        why = f"The model: reviewers upheld {review.upheld:,} of {review.disputed:,} labels that it disputes."
        return Blame("model", why, RETRAIN)
    view, now, before = counts.distinct, counts.distinct.audited, counts.distinct.calibration
    classes = np.array([counts.classes.index(name) for name in names] or range(len(counts.classes)))
    excess = rise(view, lambda tally: tally.errors[classes], lambda tally: tally.rows[classes]).excess
    if (logged := counts.logged) and logged.differing >= ACCOUNTS_FOR * excess > 0 and not counts.approval_logged:
        why = "Production: it predicts differently from the approved model."
        return Blame("data", why, PREDICTIONS_DIFFER.text.action)
    strays = unanswered_rise(view)
    if strays.p_value <= MOVED and strays.points * now.rows[classes].sum() >= ACCOUNTS_FOR * excess:
        return Blame("model", "The classifier: more of its answers match no class.", UNKNOWN_ANSWERS.text.action)
    labels = _move(now.rows, before.rows, classes, excess)
    predictions = _move(now.answered, before.answered, classes, excess)
    one_way = _net_flow(view, classes) >= ACCOUNTS_FOR * excess
    rows_moved = _rows_moved(view, classes, excess, CLASS_AUC if names else CREDIBILITY_AUC)
    harder = not names and not counts.multi_label and _only_harder(view, excess)
    if counts.multi_label and excess <= 0:  # false alarms leave no trace in the missed labels
        return UNTOLD

    if one_way and predictions.beyond(labels, excess):
        return Blame("model", "The model: its predictions have shifted, while the mix of labels has not.", RETRAIN)
    if harder:
        why = f"{HARDER} Either the inputs got harder, or the hard rows were chosen for labelling."
        return Blame("unknown", why, CHECK_SELECTION)
    if rows_moved and not labels.proven:
        return Blame(
            "model", "The model: the rows are less like those it knows, while the mix of labels is as before.", RETRAIN
        )
    if not rows_moved and not predictions.proven:
        if one_way and labels.beyond(predictions, excess):
            why = (
                "More likely the labels: their mix has shifted, while the rows and the model's predictions look as "
                "before."
            )
            return Blame("labels", why, CHECK_LABELLING)
        if pair:
            why = (
                "More likely the labels: labels have moved between these two classes, while the rows and the "
                "predictions look as before."
            )
            return Blame("labels", why, CHECK_LABELLING)
    return UNTOLD


def _move(now: Array, before: Array, classes: Array, excess: float) -> Move:
    """Of these classes' shares, with all others taken as one."""
    now, before = (np.append(each[classes], each.sum() - each[classes].sum()) for each in (now, before))
    statistic, freedom = homogeneity(now, before)
    rows = np.abs(now - now.sum() * shares(before)).sum() / 2
    return Move(
        chi_square_tail(statistic, freedom) <= MOVED and rows >= ACCOUNTS_FOR * excess, rows, statistic, freedom
    )


def _net_flow(view: TallyPair, classes: Array) -> float:
    """The rows by which these classes' labels and predictions have drawn apart. Errors that go both ways cancel."""
    now, before = (tally.rows - tally.answered for tally in (view.audited, view.calibration))
    gaps = (now - before * view.audited.rows.sum() / view.calibration.rows.sum())[classes]
    return float(np.abs(gaps).sum() + abs(gaps.sum())) / 2


def _rows_moved(view: TallyPair, classes: Array, excess: float, least_auc: float) -> bool:
    """These classes' rows are taken together, so that moving labels among them changes nothing."""
    now, before = (tally.class_credibility[classes].sum(axis=0) for tally in (view.audited, view.calibration))
    p, auc = binned_rank_test(before, now)
    strange = rise(
        view, lambda tally: tally.unfamiliar[Stratum.LABEL, classes].sum(), lambda tally: tally.rows[classes].sum()
    )
    less_credible = p <= ROWS_MOVED and auc >= least_auc
    return less_credible or (strange.p_value <= ROWS_MOVED and strange.excess >= ACCOUNTS_FOR * excess)


def _only_harder(view: TallyPair, excess: float) -> bool:
    """Whether the excess errors are mostly gone once rows are compared at equal confidence, and not by class."""
    alike = rise(
        view,
        lambda tally: tally.margins[Outcome.WRONG],
        lambda tally: tally.margins[[Outcome.WRONG, Outcome.RIGHT]].sum(axis=0),
    )
    return excess > 0 and alike.excess < ACCOUNTS_FOR * excess and (alike.p_value > MOVED or alike.points < 0.02)


def with_cutting_first(counts: AuditCounts, cause: Blame) -> Blame:
    """Where much of the error lies in texts that the model saw only in part, that comes before any training."""
    now, limit = counts.every.audited, counts.text_limit
    wrong, cut = now.outcomes[Outcome.WRONG].sum(), now.truncated[Outcome.WRONG]
    labelled = cut + now.truncated[Outcome.RIGHT]
    if (
        not limit
        or not cut
        or counts.unknown_answers is not None
        or not re.search(r"train|Improve the model", cause.action)
    ):
        return cause
    if cut < ACCOUNTS_FOR * wrong or cut / labelled < wrong / now.labelled:
        return cause
    first = "make a baseline that reads as much of them as production does"
    if limit.set_by == "model":
        first = "shorten them to the part that matters, or have the tokenizer keep their other end"
    why = f"Perhaps the texts' length: {cut:,} of the {wrong:,} wrong predictions are on truncated texts."
    return Blame(
        "unknown",
        f"{why} {cause.why}".strip(),
        f"First deal with the truncated texts: {first}. If that does not help: {cause.action}",
    )
