"""Calibrates predictors. Rows that are used to choose gamma or clusters are held out of the calibration."""

import numpy as np

from auditor.conformal.conformal import Predictor, min_calibration_rows
from auditor.conformal.scorer import Scored, gamma_of
from auditor.core.records.rows import Array
from auditor.core.settings import Method

GAMMAS = (1.5, 1.3, 1.7, 1.1, 1.9)
"""The values that opt-entmax tries. The first wins a tie."""
GAMMA_SHARE = 0.4
CLUSTER_QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
ROWS_PER_CLUSTER = 150


def calibrate_predictors(scored: Scored, labels: Array, method: Method) -> list[Predictor]:
    """Return a predictor for each of the method's pairs of score and calibration."""
    predictors = []
    for name, kind in method.pairs:
        gamma, held_out = gamma_of(name, method.gamma), np.zeros(len(labels), bool)
        if name == "opt-entmax":
            held_out = _random_mask(len(labels), GAMMA_SHARE, seed=0)
            gamma = _best_gamma(scored, labels, held_out, kind, method.alpha)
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


def _best_gamma(scored: Scored, labels: Array, rows: Array, kind: str, alpha: float) -> float:
    def set_sizes(gamma: float) -> list[int]:
        scores = scored.of("entmax", gamma)[rows]
        kinds = ("classwise", "pooled") if kind == "classwise" else ("pooled",)
        return [calibrate("entmax", option, scores, labels[rows], alpha).sets(scores).sum() for option in kinds]

    return min(GAMMAS, key=set_sizes)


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
