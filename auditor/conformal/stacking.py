"""Weights that join several classifiers' votes into one softmax."""

import numpy as np

from auditor.conformal.softmax import softmax
from auditor.core.records.rows import Array

WEIGHT_PRECISION = 2.0
BIAS_PRECISION = 25.0
"""Of the Gaussian priors: for the weight of a vote scaled to unit spread, and for a class's bias."""


def fit_stack(votes: Array, sizes: Array, labels: Array, stray: float) -> tuple[Array, Array]:
    """The most probable weights w >= 0 and biases b under P(label) = (1 - stray) softmax(w . votes + b) + stray q.

    `votes` is voters x rows x classes, the logits first; the prior is centred on the logits alone. The biases follow
    log `sizes` with a fitted slope. The stray share absorbs wrong labels, which would otherwise flatten the softmax.
    q is in proportion to `sizes`: an even share would explain away all the labels of a small class.
    """
    from scipy.optimize import minimize

    voters, rows, classes = votes.shape
    votes = votes - votes.mean(axis=2, keepdims=True)
    spread = votes.std(axis=(1, 2))
    spread[spread < 1e-9] = 1
    votes /= spread[:, None, None]
    flat, given, log_sizes = votes.reshape(voters, -1), votes[:, np.arange(rows), labels], np.log(sizes / sizes.max())
    shares = sizes[labels] / sizes.sum()
    centre = np.r_[spread[0], np.zeros(voters + classes)]
    precision = np.r_[np.full(voters + 1, WEIGHT_PRECISION), np.full(classes, BIAS_PRECISION)]
    precision[0] /= max(spread[0], 1) ** 2

    def biases(x: Array) -> Array:
        return np.asarray(x[voters] * log_sizes + x[voters + 1 :])

    def loss(x: Array, stray: float) -> tuple[float, Array]:
        p = softmax((x[:voters] @ flat).reshape(rows, classes) + biases(x))
        earned = (1 - stray) * p[np.arange(rows), labels]
        chance = earned + stray * shares
        trust = earned / chance
        p *= trust[:, None]
        by_class = p.sum(axis=0) - np.bincount(labels, trust, classes)
        slope = np.r_[flat @ p.ravel() - given @ trust, by_class @ log_sizes, by_class]
        return precision @ (x - centre) ** 2 / 2 - np.log(chance).sum(), slope + precision * (x - centre)

    # The mixture has false optima where the softmax saturates, so a few steps on the convex loss lead the way.
    x, bounds = np.zeros(len(centre)), [(0, None)] * voters + [(None, None)] * (classes + 1)
    for share, steps in ((1e-12, 8), (stray, 100)):
        options = {"maxiter": steps, "ftol": 1e-7}
        x = minimize(loss, x, args=(share,), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return x[:voters] / spread, biases(x)
