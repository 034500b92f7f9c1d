"""Split conformal prediction: turns nonconformity scores into p-values and prediction sets."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from auditor.core.records.rows import Array


def threshold_rank(n: int, alpha: float) -> int:
    """Return the threshold's rank r = ceil((n + 1)(1 - alpha)), reading alpha as the decimal that the user typed.

    >>> threshold_rank(19, 0.1), threshold_rank(74, 0.32)
    (18, 51)
    """
    return math.ceil((n + 1) * (1 - Fraction(repr(alpha))))


def min_calibration_rows(alpha: float) -> int:
    """Return the fewest calibration rows that give a finite threshold.

    >>> min_calibration_rows(0.1), min_calibration_rows(0.05)
    (9, 19)
    """
    return math.ceil(1 / Fraction(repr(alpha))) - 1


@dataclass(frozen=True)
class Predictor:
    """A score and its calibration. Classes of one group share their calibration rows and so their threshold.

    Marginal ("pooled") calibration has one group, classwise has one for each class, and clustered lies between.
    """

    name: str
    calibration: str
    alpha: float
    groups: Array  # each class's group, from 0
    scores: Array  # each calibration row's score for its own label
    members: Array  # the group that each calibration row calibrates, or -1 for a held-out row
    gamma: float | None = None  # of a score of the entmax family

    @property
    def key(self) -> str:
        """Return the name that users see, such as knn/pooled."""
        return f"{self.name}/{self.calibration}"

    @cached_property
    def sorted_scores(self) -> list[Array]:
        """Return the sorted calibration scores of each group."""
        order = np.lexsort((self.scores, self.members))
        return np.split(self.scores[order], np.searchsorted(self.members[order], np.arange(self.groups.max() + 1)))[1:]

    @cached_property
    def sizes(self) -> Array:
        """Return, for each class, the number of calibration rows in its group."""
        return np.array([len(scores) for scores in self.sorted_scores])[self.groups]

    @cached_property
    def thresholds(self) -> Array:
        """Return, for each class, the r-th smallest of its group's n scores, or infinity where r > n."""
        by_group = [np.append(s, np.inf)[threshold_rank(len(s), self.alpha) - 1] for s in self.sorted_scores]
        return np.array(by_group)[self.groups]

    @cached_property
    def _by_group_and_score(self) -> Array:
        """Return group + score * i, sorted. Complex numbers sort by their real part first, so one search serves."""
        return np.sort(self.members + 1j * self.scores)

    def label_p_values(self, labels: Array, scores: Array) -> Array:
        """Return the p-value of each score under its own label."""
        groups, ordered = self.groups[labels], self._by_group_and_score
        at_least = np.searchsorted(ordered, groups + 0.5) - np.searchsorted(ordered, groups + 1j * scores)
        return np.asarray((1 + at_least) / (self.sizes[labels] + 1))

    def sets(self, scores: Array) -> Array:
        """Return the prediction sets, as a mask of rows x classes that marks p > alpha."""
        return scores <= self.thresholds

    def p_values(self, scores: Array) -> Array:
        """Return p = (1 + #{s_i >= s}) / (n + 1) as rows x classes, with the scores s_i of each class's group."""
        if len(self.sorted_scores) == 1:
            return p_values(self.sorted_scores[0], scores)
        columns = np.ascontiguousarray(scores.T)
        return np.stack([p_values(self.sorted_scores[g], s) for g, s in zip(self.groups, columns, strict=True)]).T


def leave_one_out_p_values(sorted_scores: Array, scores: Array, included: Array | bool) -> Array:
    """Return p-values that are one step lower where the score is itself `included` in the calibration scores."""
    steps = len(sorted_scores) + 1
    return np.asarray((np.rint(p_values(sorted_scores, scores) * steps) - included) / steps)


def p_values(sorted_scores: Array, scores: Array) -> Array:
    """Return the unsmoothed p = (1 + #{s_i >= s}) / (n + 1) (Vovk, Gammerman and Shafer, 2005).

    >>> p_values(np.array([1.0, 2.0, 3.0]), np.array([0.0, 2.0, 9.0])).tolist()
    [1.0, 0.75, 0.25]
    """
    n = len(sorted_scores)
    return np.asarray((1 + n - np.searchsorted(sorted_scores, scores, side="left")) / (n + 1))
