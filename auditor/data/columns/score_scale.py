"""Are logged scores probabilities, their logarithms or logits? Whichever they are, they become logits."""

import numpy as np
import polars as pl
from scipy.special import logit

from auditor.core.records.rows import Array
from auditor.core.settings import Columns
from auditor.data.columns.vectors import FULL_LIST
from auditor.data.files.values import BadValue, refuse

ENOUGH = 20
"""Rows that do not all look alike by chance."""
UNLISTED, SUREST_LOGIT, ROUNDED_UP = -np.inf, 40, 1e-3
LOG_PROBABILITY = "log-probability"
VARYING = "a varying number of a row's best scores"
AS_ANSWERS = "For a predicted class and its confidence, name both columns, as in --logits-column answer,confidence."


class ScoreScale:
    """The first rows are a table of rows x classes, which holds UNLISTED where a row does not name a class."""

    def __init__(self, first: Array, name: str, options: Columns, *, named: bool) -> None:
        listed, counts, many = first[first > UNLISTED], (first > UNLISTED).sum(axis=1), len(first) >= ENOUGH
        low, high, partial = listed.min(initial=1), listed.max(initial=-1), listed.size < first.size
        self.multi_label, self.single, known = options.multi_label, first.shape[1] == 1, options.single_score
        self._softmax = not self.single and _sum_to_one(first.clip(0)).mean() > (0.98 if low >= 0 else 1)
        in_range, telling = low >= 0 and high <= 1 + ROUNDED_UP, self.single or self.multi_label
        is_stated_log = telling and known == LOG_PROBABILITY
        self._logarithms = is_stated_log or (
            named and not self.multi_label and high <= 0 and (partial or _sum_to_one(np.exp(first)).all())
        )
        self.is_stated = known is not None
        if many and not known and low >= 0 and (fact := _no_scores(listed, first, single=self.single, telling=telling)):
            raise BadValue(
                name, None, fact, f"Give logits, or probabilities from 0 to 1. {AS_ANSWERS * self.single}".strip()
            )
        if telling and ((known == "probability" and not in_range) or (known == "logit" and in_range and many)):
            fact = f"should hold a {known}, but {'all' if in_range else 'not all'} its values lie from 0 to 1"
            raise BadValue(name, None, fact, "Log it as the baseline's rows were, or check --single-score.")
        seen = in_range and (many or telling or partial or self._softmax or known == "probability")
        self.kind = known if known and telling else "probability" if seen or self._logarithms else "logit"
        overfull = in_range and bool((first.clip(0).sum(axis=1) > 1.1).any())
        self.are_independent = None if not seen or (partial and not overfull) else not self._softmax
        self.frozen = self.kind if telling or self.are_independent else None  # a few rows could not show it
        fewest, most = counts.min(), counts.max()
        form = f"only the best {most} of a row's scores" if fewest == most else VARYING
        self.forms = [form if fewest < first.shape[1] - 1 and not self.multi_label else "", *[VARYING] * (not many)]
        whose = "of the second class" if self.single else "of each class separately" if self.frozen else "of each class"
        self.notes = [f'Column "{name}" was read as the {self.kind} {whose}.'] * (self.kind != "logit" or telling)
        rest = "have the probability 0" if self.multi_label else "share the remaining probability"
        self.notes += [f"The classes that a row does not list {rest}."] * partial

    def logits(self, scores: Array, column: pl.Series) -> Array:
        unlisted = scores == UNLISTED
        if not self.multi_label:
            refuse(column, unlisted.all(axis=1) & (not self._logarithms), "which scores no class", FULL_LIST)
        if self.kind == "logit":
            return scores.clip(-SUREST_LOGIT, SUREST_LOGIT) if self.multi_label else self._of_logits(scores, column)
        chances = np.exp(scores) if self._logarithms else np.where(unlisted, np.float32(0), scores)
        unlike = np.asarray(((chances < 0) | (chances > 1 + ROUNDED_UP)).any(axis=1))
        if self.single:
            chances = np.hstack([1 - chances, chances])
        elif unlisted.any() and not self.multi_label:
            rest = (1 - chances.sum(axis=1, keepdims=True)) / np.maximum(unlisted.sum(axis=1, keepdims=True), 1)
            least = np.where(unlisted, 1, chances).min(axis=1, keepdims=True)
            chances = np.where(unlisted, np.minimum(rest, least * np.float32(0.999)), chances).astype(np.float32)
        elif self._softmax and not self.multi_label:
            unlike |= ~_sum_to_one(chances)
        refuse(column, unlike, "in a row that does not hold probabilities, unlike the first rows", _ONE_KIND)
        if self.multi_label:
            return np.asarray(logit(chances.astype(float).clip(0, 1)).clip(-SUREST_LOGIT, SUREST_LOGIT), np.float32)
        return np.log(np.maximum(chances, np.finfo(np.float32).tiny))

    def _of_logits(self, scores: Array, column: pl.Series) -> Array:
        fact = "which leaves out classes, and holds no probabilities"
        refuse(column, (scores == UNLISTED).any(axis=1), fact, "Log all logits, or the best probabilities.")
        if self.single:
            return np.hstack([np.zeros_like(scores), scores])
        total = np.concatenate([[0], np.cumsum(_sum_to_one(scores))])
        runs = total[ENOUGH:] - total[:-ENOUGH] == ENOUGH
        refuse(column, runs, "the first of many rows of probabilities among logits", _ONE_KIND)
        return scores


_ONE_KIND = "Give logits in every row, or probabilities in every row."


def _no_scores(listed: Array, first: Array, *, single: bool, telling: bool) -> str | None:
    """Takes values of which none is negative."""
    if single and (listed == listed.round()).all():
        return "holds one integer per row, like predicted classes"
    if listed.max(initial=0) > 1 + ROUNDED_UP:
        percentages = telling or _sum_to_one(first / 100).all()
        return "holds scores that are never negative and some over 1, like percentages" if percentages else None
    return (
        "holds one number per row, never under 0.5, like the confidence of a prediction"
        if single and listed.min() >= 0.5
        else None
    )


def _sum_to_one(matrix: Array) -> Array:
    """Which rows are probabilities. Logs often round them, to as few as two places."""
    rows: Array = np.abs(np.einsum("ij->i", matrix) - 1) <= min(0.005 * (matrix.shape[1] + 1), 0.1)
    rows[rows] = (matrix[rows] >= 0).all(axis=1)
    return rows
