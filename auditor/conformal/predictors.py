"""From the calibration rows' scores to predictors. A row that chooses something does not calibrate it."""

import numpy as np

from auditor.conformal.clusters import cluster_classes, cluster_plan
from auditor.conformal.conformal import Predictor
from auditor.conformal.scorer import Scored, gamma_of
from auditor.core.records.rows import Array
from auditor.core.settings import Method

GAMMAS = (1.5, 1.3, 1.7, 1.1, 1.9)
"""What opt-entmax tries. The first wins a tie."""
GAMMA_SHARE = 0.4


def calibrate_predictors(scored: Scored, labels: Array, method: Method) -> list[Predictor]:
    """One predictor for each of the method's pairs."""
    predictors = []
    for name, kind in method.pairs:
        gamma, spent = gamma_of(name, method.gamma), np.zeros(len(labels), bool)
        if name == "opt-entmax":
            spent = _draw(len(labels), GAMMA_SHARE, seed=0)
            gamma = _best_gamma(scored, labels, spent, kind, method.alpha)
        predictors.append(calibrate(name, kind, scored.of(name, gamma), labels, method.alpha, spent, gamma))
    return predictors


def calibrate(
    name: str,
    kind: str,
    scores: Array,
    labels: Array,
    alpha: float,
    spent: Array | None = None,
    gamma: float | None = None,
) -> Predictor:
    """A predictor from scores of rows x classes. The rows that the mask `spent` marks do not calibrate."""
    rows, classes = scores.shape
    own = scores[np.arange(rows), labels]
    spent = np.zeros(rows, bool) if spent is None else spent
    groups = np.arange(classes) if kind == "classwise" else np.zeros(classes, np.int64)
    if kind == "clustered":
        share, clusters = cluster_plan(labels[~spent], classes, alpha)
        if clusters > 1:
            spent = spent | _draw(rows, share, seed=1)
            groups = cluster_classes(own[spent], labels[spent], classes, clusters, alpha)
    return Predictor(name, kind, alpha, groups, own, np.where(spent, -1, groups[labels]), gamma)


def _draw(rows: int, share: float, seed: int) -> Array:
    """A mask that does not look at the labels, so that the rest keep the class mix that audited rows have."""
    return np.random.default_rng(seed).permutation(rows) < int(share * rows)


def _best_gamma(scored: Scored, labels: Array, chosen: Array, kind: str, alpha: float) -> float:
    def sizes(gamma: float) -> list[int]:
        scores = scored.of("entmax", gamma)[chosen]
        kinds = ("classwise", "pooled") if kind == "classwise" else ("pooled",)
        return [calibrate("entmax", each, scores, labels[chosen], alpha).sets(scores).sum() for each in kinds]

    return min(GAMMAS, key=sizes)
