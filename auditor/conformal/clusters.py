"""Clustered calibration (Ding, Angelopoulos, Bates, Jordan and Tibshirani, 2023): classes whose scores are alike
share a threshold."""

import numpy as np

from auditor.conformal.conformal import least_rows
from auditor.core.records.rows import Array

QUANTILES = (0.5, 0.6, 0.7, 0.8, 0.9)
ROWS_A_CLUSTER = 150


def cluster_plan(labels: Array, classes: int, alpha: float) -> tuple[float, int]:
    """The share of rows to spend on clustering, and the number of clusters: the paper's rule, which leaves each
    cluster about 150 rows to calibrate on."""
    counts = np.bincount(labels, minlength=classes)
    rows = max(counts.min(), least_rows(alpha))
    enough = int((counts >= rows).sum())
    share = enough / (enough + ROWS_A_CLUSTER / 2)
    return share, int(share * rows / 2)


def cluster_classes(scores: Array, labels: Array, classes: int, clusters: int, alpha: float) -> Array:
    """Each class's group, by k-means on the quantiles of its rows' scores.

    Classes with too few rows to show a quantile make a group of their own. Scores are replaced by their ranks,
    or one class with a capped score would take a cluster to itself.
    """
    from sklearn.cluster import KMeans

    counts = np.bincount(labels, minlength=classes)
    known = np.flatnonzero(counts >= least_rows(alpha))
    groups = np.full(classes, -1)
    if len(known):
        ranks = np.searchsorted(np.sort(scores), scores) / len(scores)
        levels = sorted({*QUANTILES, 1 - alpha})
        points = np.array([np.quantile(ranks[labels == label], levels) for label in known])
        means = KMeans(min(clusters, len(np.unique(points, axis=0))), n_init=10, random_state=0)
        groups[known] = means.fit_predict(points, sample_weight=np.sqrt(counts[known]))
    return np.unique(groups, return_inverse=True)[1]
