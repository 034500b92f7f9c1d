"""Attributes a drop to the model, the labels or the data.

A label that disagrees with the model does not show which is wrong, so attribution goes by what else has moved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from auditor.checks.check import RECHECK, FindingKind, TrainingAction
from auditor.checks.contents import PREDICTIONS_DIFFER, UNKNOWN_ANSWERS, UNKNOWN_LABELS, unanswered_rise
from auditor.checks.inputs import CREDIBILITY_AUC
from auditor.checks.recheck import CORRECT_LABELS
from auditor.core.records.figures import Requirement
from auditor.core.records.result import Cause
from auditor.core.records.rows import Array, Outcome
from auditor.stats.counts import AuditCounts
from auditor.stats.row_counts import CountsPair, Stratum, increase_test
from auditor.stats.significance import binned_rank_test, chi_square_homogeneity, chi_square_p_value, shares

MIX_LEVEL, ROWS_LEVEL = 0.01, 0.002
"""The levels at which a mix, and the rows themselves, count as moved. They raise no finding, and spend no alarms."""
ACCOUNTS_FOR = 1 / 3
"""A change must be this share of the excess errors to be their cause."""
LEAD = 2.3
"""How much further one mix must have moved than the other, in standard deviations of chi-square."""
CLASS_AUC = 0.56
REVIEWED_ROWS, CLEAR_MAJORITY = 5, 2 / 3
RETRAIN = "Retrain the model on recent rows, and make a new baseline. Until then, have a person check its predictions."
RECALL_HELD = 0.05
"""A recall that is above the coverage target has held if it has dropped by no more than this."""


@dataclass(frozen=True)
class Attribution:
    """The likely cause of a finding group, and what to do about it. Two are equal if their kinds are."""

    kind: str
    cause: Cause
    why: str = field(compare=False)
    action: str = field(compare=False)

    @staticmethod
    def of(kind: FindingKind) -> "Attribution":
        return Attribution(kind.name, kind.cause, kind.why, kind.action)


UNDETERMINED = Attribution(
    "undetermined", "unknown", "Only a recheck of the labels can tell whether they or the model are at fault.", RECHECK
)
LABELS_WRONG = Attribution("labels_wrong", "labels", "The labels: the recheck finds too many wrong.", CORRECT_LABELS)
HARDER_ROWS = Attribution(
    "harder_rows",
    "unknown",
    "These rows are harder, but at equal confidence the model is as accurate as before. Either the inputs got harder, "
    "or the hard rows were chosen for labelling.",
    TrainingAction(
        "If the rows were chosen for labelling at random, retrain the model on rows like them. If not, have a random "
        "sample labelled."
    ),
)
SETS_OUTDATED = Attribution(
    "sets_outdated",
    "unknown",
    "The predictor, not the model or the labels: the rows differ from the calibration rows, but recall is still high.",
    "Make a new baseline with recent reference and calibration rows, and use its classwise prediction sets.",
)
MISSED_AT_APPROVAL = Attribution(
    "missed_at_approval",
    "unknown",
    "The model missed this at approval already.",
    TrainingAction("Improve the model, or agree on a rule that it can meet. Then make a new baseline."),
)
CONFIDENCE_CHANGED = Attribution(
    "confidence_changed",
    "model",
    "The model: the share of incoming rows on which it is confident has changed.",
    TrainingAction("Plan for more rows to go to people. If the new rows are here to stay, retrain the model on them."),
)


def _model_at_fault(kind: str, evidence: str) -> Attribution:
    return Attribution(kind, "model", f"The model: {evidence}.", TrainingAction(RETRAIN))


def _labels_at_fault(kind: str, evidence: str) -> Attribution:
    return Attribution(kind, "labels", f"More likely the labels: {evidence} look as before.", RECHECK)


class MixShift(NamedTuple):
    """How far the mix of the labels, or that of the predictions, has moved."""

    significant: bool
    rows: float
    chi_square: float
    degrees_of_freedom: int

    def exceeds(self, other: "MixShift", excess: float) -> bool:
        """Return whether this mix moved, and by enough, while the other did not. Both share one sampling error."""
        lead = (self.chi_square - self.degrees_of_freedom) - (other.chi_square - other.degrees_of_freedom)
        clear_lead = lead >= LEAD * math.sqrt(2 * max(self.degrees_of_freedom, 1))
        return clear_lead and not other.significant and self.rows >= ACCOUNTS_FOR * excess


def cause_from_review(disputed: int, upheld: int) -> Cause:
    """Return the cause that a review points to, from how many of the labels that the model disputed were upheld."""
    if disputed < REVIEWED_ROWS or max(upheld, disputed - upheld) < CLEAR_MAJORITY * disputed:
        return "unknown"
    return "model" if 2 * upheld > disputed else "labels"


def attribute_drop(counts: AuditCounts, names: Sequence[str] = (), *, swapped: bool = False) -> Attribution:
    """Return the likely cause of a drop in these classes, which may be a `swapped` pair, or else in the whole file."""
    if (review := counts.amendment) and cause_from_review(review.disputed, review.upheld) == "model":
        evidence = f"reviewers upheld {review.upheld:,} of {review.disputed:,} labels that it disputes"
        return _model_at_fault("labels_upheld", evidence)
    pair, now, before = counts.distinct_rows, counts.distinct_rows.audited, counts.distinct_rows.calibration
    classes = np.array([counts.classes.index(name) for name in names] or range(len(counts.classes)))
    excess = increase_test(pair, lambda tally: tally.errors[classes], lambda tally: tally.rows[classes]).excess
    enough = ACCOUNTS_FOR * excess
    if counts.logged and counts.logged.differing >= enough > 0 and not counts.calibration_has_logged:
        why = "Production: it predicts differently from the approved model."
        return Attribution("production_differs", "data", why, PREDICTIONS_DIFFER.action)
    unanswered = unanswered_rise(pair)
    if unanswered.p_value <= MIX_LEVEL and unanswered.excess_share * now.rows[classes].sum() >= enough:
        why = "The classifier: more of its answers match no class."
        return Attribution("more_unknown_answers", "model", why, UNKNOWN_ANSWERS.action)
    harder = False
    if not counts.multi_label:
        harder = not names and _only_harder(pair, excess)
    elif excess <= 0:  # extra labels leave no trace among the missed ones
        return UNDETERMINED

    labels = _mix_shift(now.rows, before.rows, classes, excess)
    predictions = _mix_shift(now.predicted_among_known, before.predicted_among_known, classes, excess)
    one_way = _net_flow(pair, classes) >= enough
    rows_moved = _rows_moved(pair, classes, excess, CLASS_AUC if names else CREDIBILITY_AUC)
    tested_mix = "the affected classes' share of the labels" if names else "the mix of labels"
    if one_way and predictions.exceeds(labels, excess):
        return _model_at_fault("predictions_moved", f"its predictions have shifted, while {tested_mix} has not")
    if harder:
        return HARDER_ROWS
    if rows_moved and not labels.significant:
        evidence = f"the rows are less like those it knows, while {tested_mix} is as before"
        return _model_at_fault("rows_moved", evidence)
    if rows_moved or predictions.significant:
        return UNDETERMINED
    if one_way and labels.exceeds(predictions, excess):
        return _labels_at_fault("labels_moved", "their mix has shifted, while the rows and the model's predictions")
    if swapped:
        evidence = "labels have moved between these two classes, while the rows and the predictions"
        return _labels_at_fault("labels_swapped", evidence)
    return UNDETERMINED


def recall_has_held(counts: AuditCounts, name: str) -> bool:
    """Return whether the model predicts this class so well that neither it nor the labels can be at fault."""
    label = counts.classes.index(name)
    now, before = (rates.by_class("recall").estimate[label] for rates in (counts.rates, counts.calibration_rates))
    return bool(now >= max(1 - counts.alpha, before - RECALL_HELD))


def _mix_shift(now: Array, before: Array, classes: Array, excess: float) -> MixShift:
    """Test these classes' shares, with all other classes taken as one."""
    now, before = (np.append(rows[classes], rows.sum() - rows[classes].sum()) for rows in (now, before))
    statistic, degrees = chi_square_homogeneity(now, before)
    moved_rows = np.abs(now - now.sum() * shares(before)).sum() / 2
    significant = chi_square_p_value(statistic, degrees) <= MIX_LEVEL and moved_rows >= ACCOUNTS_FOR * excess
    return MixShift(significant, moved_rows, statistic, degrees)


def _net_flow(pair: CountsPair, classes: Array) -> float:
    """Return by how many rows these classes' labels and predictions have diverged. Errors that go both ways cancel."""
    now, before = (tally.rows - tally.predicted_among_known for tally in (pair.audited, pair.calibration))
    gaps = (now - before * pair.audited.rows.sum() / pair.calibration.rows.sum())[classes]
    return float(np.abs(gaps).sum() + abs(gaps.sum())) / 2


def _rows_moved(pair: CountsPair, classes: Array, excess: float, least_auc: float) -> bool:
    """Return whether these classes' rows are less credible, or more often out-of-distribution.

    The classes are taken together, so that moving labels among them changes nothing.
    """
    now, before = (tally.class_credibility[classes].sum(axis=0) for tally in (pair.audited, pair.calibration))
    p_value, auc = binned_rank_test(before, now)
    unfamiliar = increase_test(
        pair,
        lambda tally: tally.out_of_distribution[Stratum.LABEL, classes].sum(),
        lambda tally: tally.rows[classes].sum(),
    )
    less_credible = p_value <= ROWS_LEVEL and auc >= least_auc
    return less_credible or (unfamiliar.p_value <= ROWS_LEVEL and unfamiliar.excess >= ACCOUNTS_FOR * excess)


def _only_harder(pair: CountsPair, excess: float) -> bool:
    """Return whether the excess errors are mostly gone once rows are compared at equal confidence, not by class."""
    errors = increase_test(
        pair,
        lambda tally: tally.margins[Outcome.WRONG],
        lambda tally: tally.margins[[Outcome.WRONG, Outcome.RIGHT]].sum(axis=0),
    )
    negligible = errors.p_value > MIX_LEVEL or errors.excess_share < 0.02
    return excess > 0 and errors.excess < ACCOUNTS_FOR * excess and negligible


def evident_cause(broken: Requirement) -> Attribution | None:
    """Return the cause that a broken requirement shows by itself, if there is one."""
    if broken.metric == "label_error":
        return LABELS_WRONG
    if broken.misses(broken.at_approval):
        return MISSED_AT_APPROVAL
    return CONFIDENCE_CHANGED if broken.metric == "automation_share" else None


def attribute_broken_rules(counts: AuditCounts, broken: list[Requirement], classes: list[str]) -> Attribution:
    """Return the likely cause that these requirements, which have the same `evident_cause`, are broken."""
    if evident_cause(broken[0]) == LABELS_WRONG:
        return LABELS_WRONG
    now = counts.all_rows.audited
    unanswered_share = now.unknown_predictions / now.total
    if unanswered_share and all(unanswered_share >= abs(requirement.margin) / 2 for requirement in broken):
        why = "Answers that match no class count as wrong, and account for most of this."
        return Attribution("unknown_answers", "model", why, UNKNOWN_ANSWERS.action)
    if cause := evident_cause(broken[0]):
        return cause
    unknown_share = counts.unknown_rows / counts.labelling.labelled
    drops = [(requirement.at_approval or requirement.target) - (requirement.estimate or 0) for requirement in broken]
    if not classes and all(unknown_share >= drop / 2 > 0 for drop in drops):
        why = f"Labels that the model lacks count as wrong, and account for most of this. {UNKNOWN_LABELS.why}"
        return Attribution("unknown_labels", "unknown", why, UNKNOWN_LABELS.action)
    if not counts.change_tested or not now.rows.any() or any(requirement.slice for requirement in broken):
        return UNDETERMINED
    return attribute_drop(counts, classes if all(requirement.label for requirement in broken) else [])


def with_truncation_first(counts: AuditCounts, attribution: Attribution) -> Attribution:
    """Advise on truncation instead of training, if much of the error lies in texts that the model read in part."""
    now, limit = counts.all_rows.audited, counts.text_limit
    errors, truncated_errors = now.outcomes[Outcome.WRONG].sum(), now.truncated[Outcome.WRONG]
    advises_training = isinstance(attribution.action, TrainingAction)
    if not (advises_training and limit and truncated_errors) or counts.unknown_predictions is not None:
        return attribution
    truncated_error_rate = truncated_errors / (truncated_errors + now.truncated[Outcome.RIGHT])
    if truncated_errors < ACCOUNTS_FOR * errors or truncated_error_rate < errors / now.labelled:
        return attribution
    action = "Make a baseline that reads as much of the truncated texts as production does, and audit again."
    if limit.set_by == "model":
        action = "Shorten the truncated texts to the part that matters, or have the tokenizer keep their other end."
    why = f"Perhaps the texts' length: {truncated_errors:,} of the {errors:,} wrong predictions are on truncated texts."
    return Attribution("truncation", "unknown", f"{why} {attribution.why}" if attribution.why else why, action)
