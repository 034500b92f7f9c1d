"""Decides whether logged scores are probabilities, their logarithms or logits, and converts them to logits."""

import numpy as np
import polars as pl
from scipy.special import logit

from auditor.core.messages import Message, quoted
from auditor.core.records.rows import Array
from auditor.data.columns.vectors import FULL_LIST
from auditor.data.files.values import BadValue, refuse_rows

ENOUGH_ROWS = 20
"""So many rows do not share a pattern by chance."""
UNLISTED, MAX_LOGIT, ROUNDING = -np.inf, 40, 1e-3
LOG_PROBABILITY = "log-probability"
_VARYING = "a varying number of a row's best scores"
_ONE_SCALE = "Give logits in every row, or probabilities in every row."


class ScoreScale:
    """The scale that the `first` rows show. They are a matrix of rows x classes, with UNLISTED for a missing score.

    `stated` is the value of --single-score, and `named` says whether the scores carry their classes' names.
    Each class has an independent score, as in multi-label data. `SingleLabelScale` overrides that.
    """

    unlisted_note = "The classes that a row does not list have the probability 0."

    def __init__(self, first: Array, column: str, stated: str | None, *, named: bool) -> None:
        listed = first[first > UNLISTED]
        is_partial, has_enough_rows = listed.size < first.size, len(first) >= ENOUGH_ROWS
        non_negative = listed.min(initial=1) >= 0
        in_range = non_negative and listed.max(initial=0) <= 1 + ROUNDING
        self.is_single_score: bool = first.shape[1] == 1
        self.is_stated = stated is not None
        if has_enough_rows and non_negative and not stated:
            self._refuse_other_numbers(first, listed, column)
        contradicts = (stated == "probability" and not in_range) or (stated == "logit" and in_range and has_enough_rows)
        if self.is_absolute and contradicts:
            fact = f"should hold a {stated}, but {'all' if in_range else 'not all'} its values lie from 0 to 1"
            remedy = "Log it as the baseline's rows were, or check --single-score."
            raise BadValue(column, None, fact, remedy, "not_stated_scale")

        self._is_softmax = not self.is_single_score and non_negative and _sums_to_one(first.clip(0)).mean() > 0.98
        is_log_softmax = named and self._is_log_softmax(first)
        self._are_logarithms = is_log_softmax or (self.is_absolute and stated == LOG_PROBABILITY)
        has_evidence = has_enough_rows or self.is_absolute or is_partial or self._is_softmax or stated == "probability"
        are_probabilities = in_range and has_evidence
        self.kind = "probability" if are_probabilities or self._are_logarithms else "logit"
        if stated and self.is_absolute:
            self.kind = stated
        self.are_independent: bool | None = None  # whether each class has its own probability, if the rows show it
        if are_probabilities and (not is_partial or (first.clip(0).sum(axis=1) > 1.1).any()):
            self.are_independent = not self._is_softmax
        # A baseline keeps the kind where a later file's few rows could not show it.
        self.kind_for_baseline = self.kind if self.is_absolute or self.are_independent else None
        truncation = self._describe_truncation(first)
        self.forms = [truncation] if has_enough_rows else [truncation, _VARYING]

        self.notes: list[Message] = []
        if self.kind != "logit" or self.is_absolute:
            all_classes = "each class separately" if self.kind_for_baseline else "each class"
            classes = "the second class" if self.is_single_score else all_classes
            template = f"Column $column was read as the {self.kind} of {classes}."
            self.notes.append(Message("score_scale", template, column=quoted(column)))
        if is_partial:
            self.notes.append(Message("unlisted_classes", self.unlisted_note))

    @property
    def is_absolute(self) -> bool:
        """Whether a score is compared with a threshold, and not with the other scores of its row."""
        return True

    @property
    def states_probabilities(self) -> bool:
        """Whether the scores state probabilities of the labels. Shares of exclusive classes must add up to 1."""
        return self.is_absolute or not self.are_independent

    def logits(self, scores: Array, column: pl.Series) -> Array:
        """Convert the matrix of scores that was read from the column. Refuse a row that is unlike the first rows."""
        if self.kind != "logit":
            scores = logit(self._probabilities(scores, column, must_sum_to_one=False).astype(float).clip(0, 1))
        return np.asarray(scores.clip(-MAX_LOGIT, MAX_LOGIT), np.float32)

    def _is_log_softmax(self, first: Array) -> bool:
        return False

    def _describe_truncation(self, first: Array) -> str:
        """Describe how the rows list only their best scores, if that changes the probabilities of the other classes."""
        return ""

    def _refuse_other_numbers(self, first: Array, listed: Array, column: str) -> None:
        """Refuse values, none of them negative, that look like predicted classes, percentages or confidences."""
        exceeds_one = listed.max(initial=0) > 1 + ROUNDING
        if self.is_single_score and (listed == listed.round()).all():
            kind, fact = "scores_are_classes", "one integer per row, like predicted classes"
        elif exceeds_one and (self.is_absolute or _sums_to_one(first / 100).all()):
            kind, fact = "scores_are_percentages", "scores that are never negative and some over 1, like percentages"
        elif self.is_single_score and listed.min() >= 0.5:
            kind = "scores_are_confidences"
            fact = "one number per row, never under 0.5, like the confidence of a prediction"
        else:
            return
        remedy = "Give logits, or probabilities from 0 to 1."
        if self.is_single_score:
            remedy += (
                " For a predicted class and its confidence, name both columns, as in --logits-column answer,confidence."
            )
        raise BadValue(column, None, f"holds {fact}", remedy, kind)

    def _probabilities(self, scores: Array, column: pl.Series, *, must_sum_to_one: bool) -> Array:
        """Return the probabilities, with 0 for an unlisted class. A single score gives those of two classes."""
        probabilities = np.exp(scores) if self._are_logarithms else np.where(scores == UNLISTED, np.float32(0), scores)
        bad = np.asarray(((probabilities < 0) | (probabilities > 1 + ROUNDING)).any(axis=1))
        if must_sum_to_one:
            bad |= ~_sums_to_one(probabilities)
        fact = "in a row that does not hold probabilities, unlike the first rows"
        refuse_rows(column, bad, fact, _ONE_SCALE, "mixed_scales")
        return np.hstack([1 - probabilities, probabilities]) if self.is_single_score else probabilities


class SingleLabelScale(ScoreScale):
    """The scale where a row's classes share one distribution. A single score is that of the second of two classes."""

    unlisted_note = "The classes that a row does not list share the remaining probability."

    @property
    def is_absolute(self) -> bool:
        return self.is_single_score

    def logits(self, scores: Array, column: pl.Series) -> Array:
        unlisted = scores == UNLISTED
        if not self._are_logarithms:
            refuse_rows(column, unlisted.all(axis=1), "which scores no class", FULL_LIST, "no_scores")
        if self.kind == "logit":
            return self._checked_logits(scores, column)
        probabilities = self._probabilities(scores, column, must_sum_to_one=self._is_softmax and not unlisted.any())
        if unlisted.any() and not self.is_single_score:
            remainder = 1 - probabilities.sum(axis=1, keepdims=True)
            equal_share = remainder / np.maximum(unlisted.sum(axis=1, keepdims=True), 1)
            under_listed = np.where(unlisted, 1, probabilities).min(axis=1, keepdims=True) * np.float32(0.999)
            probabilities = np.where(unlisted, np.minimum(equal_share, under_listed), probabilities).astype(np.float32)
        return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))

    def _checked_logits(self, scores: Array, column: pl.Series) -> Array:
        fact = "which leaves out classes, and holds no probabilities"
        remedy = "Log all logits, or the best probabilities."
        refuse_rows(column, (scores == UNLISTED).any(axis=1), fact, remedy, "incomplete_logits")
        if self.is_single_score:
            return np.hstack([np.zeros_like(scores), scores])
        running_count = np.concatenate([[0], np.cumsum(_sums_to_one(scores))])
        starts_run = running_count[ENOUGH_ROWS:] - running_count[:-ENOUGH_ROWS] == ENOUGH_ROWS
        fact = "the first of many rows of probabilities among logits"
        refuse_rows(column, starts_run, fact, _ONE_SCALE, "mixed_scales")
        return scores

    def _is_log_softmax(self, first: Array) -> bool:
        return bool((first <= 0).all() and ((first == UNLISTED).any() or _sums_to_one(np.exp(first)).all()))

    def _describe_truncation(self, first: Array) -> str:
        counts = (first > UNLISTED).sum(axis=1)
        if counts.min() >= first.shape[1] - 1:
            return ""
        return f"only the best {counts.max()} of a row's scores" if counts.min() == counts.max() else _VARYING


def _sums_to_one(matrix: Array) -> Array:
    """Mark the rows that are probability distributions. Logs often round them, to as few as two places."""
    mask: Array = np.abs(np.einsum("ij->i", matrix) - 1) <= min(0.005 * (matrix.shape[1] + 1), 0.1)
    mask[mask] = (matrix[mask] >= 0).all(axis=1)
    return mask
