"""The odds that each label applies, by a logistic regression on the voters. They rank missing and extra labels."""

import numpy as np
from scipy.special import expit

from auditor.conformal.multilabel.scorer import MAX_VOTE, LabelScorer, LabelScores
from auditor.core.records.rows import ABSENT, APPLIES, OPEN, Array

WEAK_PRIOR, SHARED_PRIOR, BIAS_PRIOR = 1.0, 10.0, 0.25
"""Precisions of Gaussian priors: on weights centred on the model alone, or on the labels' mean, and on a bias."""
NEWTON_STEPS, FITTED_CELLS = 15, 2**20


def fit_label_odds(scores: LabelScores, truth: Array, scorer: LabelScorer) -> Array:
    """Return labels x (the voters' weights, and a bias). A label with few rows is shrunk to the labels' mean."""
    rows = _evenly_spaced_rows(truth)
    votes, truth = scores.votes[:, rows].T.astype(float), truth[rows].T
    features = np.concatenate([votes, np.ones((*truth.shape, 1))], axis=2)
    prior = np.zeros((len(truth), features.shape[2]))
    prior[:, 0], prior[:, -1] = scorer.arrays["vote_spreads"][0], scorer.arrays["vote_centres"][0]
    alone = _fit_logistic(features, truth, prior, WEAK_PRIOR)
    prior[:, :-1] = np.average(alone[:, :-1], axis=0, weights=np.sqrt((truth == APPLIES).sum(axis=1) + 1e-9))
    prior[:, -1] = alone[:, -1]
    return _fit_logistic(features, truth, prior, SHARED_PRIOR)


def fit_label_scale(logits: Array, truth: Array) -> Array:
    """Return labels x (a slope, and a bias), which turn the model's logits alone into each label's log odds."""
    rows = _evenly_spaced_rows(truth)
    features = np.stack([logits[rows].clip(-MAX_VOTE, MAX_VOTE).T, np.ones(truth[rows].T.shape)], axis=2)
    return _fit_logistic(features, truth[rows].T, np.tile([1.0, 0.0], (truth.shape[1], 1)), SHARED_PRIOR)


def _evenly_spaced_rows(truth: Array) -> slice:
    return slice(None, None, max(1, len(truth) // max(FITTED_CELLS // truth.shape[1], 2_000)))


def _fit_logistic(features: Array, truth: Array, prior: Array, precision: float) -> Array:
    """Return the MAP weights of every label's logistic regression, by Newton's method with steps of at most 1."""
    precisions = np.append(np.full(prior.shape[1] - 1, precision), BIAS_PRIOR)
    weights, known = prior.copy(), truth != OPEN
    for _ in range(NEWTON_STEPS):
        p = expit(np.einsum("lrv,lv->lr", features, weights))
        gradient = np.einsum("lrv,lr->lv", features, known * (p - truth)) + precisions * (weights - prior)
        hessian = (features * (known * p * (1 - p))[..., None]).mT @ features + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        weights -= step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
    return np.asarray(weights)


def label_log_odds(scores: LabelScores, weights: Array) -> Array:
    """Return the log odds that each label applies, as rows x labels."""
    return np.asarray(np.einsum("vrl,lv->rl", scores.votes, weights[:, :-1]) + weights[:, -1])


def annotation_error_log_odds(odds: Array, truth: Array, density: float) -> Array:
    """Return the log odds that each annotation is wrong, or minus infinity where the label was left open.

    A row has few labels to omit, and many that could be added. So any one added label is the rarer mistake, by the
    `density`: the share of all annotations that say that a label applies.
    """
    return np.asarray(np.select([truth == APPLIES, truth == ABSENT], [np.log(density) - odds, odds], -np.inf))
