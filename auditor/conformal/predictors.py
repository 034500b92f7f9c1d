"""Split conformal prediction: calibrates predictors, which turn scores into p-values and prediction sets.

Rows that are used to choose gamma or clusters are held out of the calibration.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from auditor.conformal.scorer import Scored, gamma_of
from auditor.core.records.rows import Array
from auditor.core.settings import Method

GAMMAS = (1.5, 1.3, 1.7, 1.1, 1.9)
"""The values that opt-entmax tries. The first wins a tie."""
GAMMA_SHARE = 0.4
CLUSTER_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
ROWS_PER_CLUSTER = 150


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


def calibrate_predictors(scored: Scored, labels: Array, method: Method) -> list[Predictor]:
    """Return a predictor for each of the method's pairs of score and calibration."""
    predictors = []
    for name, kind in method.pairs:
        gamma, held_out = gamma_of(name, method.gamma), np.zeros(len(labels), bool)
        if name == "opt-entmax":
            held_out = _random_mask(len(labels), GAMMA_SHARE, seed=0)
            gamma = _gamma_with_smallest_sets(scored, labels, held_out, kind, method.alpha)
        predictors.append(calibrate(name, kind, scored.of(name, gamma), labels, method.alpha, held_out, gamma))
    return predictors


def calibrate(
    name: str,
    kind: str,
    scores: Array,
    labels: Array,
    alpha: float,
    held_out: Array | None = None,
    gamma: float | None = None,
) -> Predictor:
    """Return a predictor from scores of rows x classes. The rows that `held_out` marks do not calibrate it."""
    rows, classes = scores.shape
    label_scores = scores[np.arange(rows), labels]
    held_out = np.zeros(rows, bool) if held_out is None else held_out
    groups = np.arange(classes) if kind == "classwise" else np.zeros(classes, np.int64)
    if kind == "clustered":
        share, clusters = cluster_plan(labels[~held_out], classes, alpha)
        if clusters > 1:
            held_out = held_out | _random_mask(rows, share, seed=1)
            groups = cluster_classes(label_scores[held_out], labels[held_out], classes, clusters, alpha)
    return Predictor(name, kind, alpha, groups, label_scores, np.where(held_out, -1, groups[labels]), gamma)


def _random_mask(rows: int, share: float, seed: int) -> Array:
    """Mark a share of the rows without looking at labels, so that the rest keep the audited rows' class mix."""
    return np.random.default_rng(seed).permutation(rows) < int(share * rows)


def _gamma_with_smallest_sets(scored: Scored, labels: Array, rows: Array, kind: str, alpha: float) -> float:
    def total_set_sizes(gamma: float) -> list[int]:
        scores = scored.of("entmax", gamma)[rows]
        kinds = ("classwise", "pooled") if kind == "classwise" else ("pooled",)
        return [calibrate("entmax", option, scores, labels[rows], alpha).sets(scores).sum() for option in kinds]

    return min(GAMMAS, key=total_set_sizes)


def cluster_plan(labels: Array, classes: int, alpha: float) -> tuple[float, int]:
    """Return the share of rows to hold out for clustering, and the number of clusters.

    This is the rule of Ding, Angelopoulos, Bates, Jordan and Tibshirani (2023): about 150 rows calibrate each cluster.
    """
    counts = np.bincount(labels, minlength=classes)
    rows = max(counts.min(), min_calibration_rows(alpha))
    large_classes = int((counts >= rows).sum())
    share = large_classes / (large_classes + ROWS_PER_CLUSTER / 2)
    return share, int(share * rows / 2)


def cluster_classes(scores: Array, labels: Array, classes: int, clusters: int, alpha: float) -> Array:
    """Return each class's group, by k-means on the quantiles of its rows' scores (Ding et al., 2023).

    Classes with too few rows to show a quantile make a group of their own. Scores are replaced by their ranks,
    or one class with a capped score would take a cluster to itself.
    """
    from sklearn.cluster import KMeans

    counts = np.bincount(labels, minlength=classes)
    large = np.flatnonzero(counts >= min_calibration_rows(alpha))
    groups = np.full(classes, -1)
    if len(large):
        ranks = np.searchsorted(np.sort(scores), scores) / len(scores)
        levels = sorted({*CLUSTER_QUANTILES, 1 - alpha})
        points = np.array([np.quantile(ranks[labels == label], levels) for label in large])
        k_means = KMeans(min(clusters, len(np.unique(points, axis=0))), n_init=10, random_state=0)
        groups[large] = k_means.fit_predict(points, sample_weight=np.sqrt(counts[large]))
    return np.unique(groups, return_inverse=True)[1]
