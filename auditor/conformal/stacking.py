"""Stacking, which joins several classifiers' votes into one softmax, and the linear discriminant that is one voter."""

import numpy as np
from scipy.sparse import csr_array

from auditor.conformal.logit_scores import softmax
from auditor.core.records.rows import Array

WEIGHT_PRECISION = 2.0
BIAS_PRECISION = 25.0
"""The precisions of the Gaussian priors on the weight of a standardized vote, and on a class's bias."""
SHRINKAGE = 0.5
BLOCK_ROWS = 2048


def fit_stack(votes: Array, sizes: Array, labels: Array, noise: float) -> tuple[Array, Array]:
    """Return the MAP weights w >= 0 and biases b under P(label) = (1 - noise) softmax(w . votes + b) + noise q.

    `votes` is voters x rows x classes, the logits first; the prior is centred on the logits alone. The biases follow
    log `sizes` with a fitted slope. The noise absorbs wrong labels, which would otherwise flatten the softmax.
    q is in proportion to `sizes`: a uniform q would explain away all the labels of a small class.
    """
    from scipy.optimize import minimize

    voters, rows, classes = votes.shape
    votes = votes - votes.mean(axis=2, keepdims=True)
    spread = votes.std(axis=(1, 2))
    spread[spread < 1e-9] = 1
    votes /= spread[:, None, None]
    flat, label_votes = votes.reshape(voters, -1), votes[:, np.arange(rows), labels]
    log_sizes, shares = np.log(sizes / sizes.max()), sizes[labels] / sizes.sum()
    centre = np.r_[spread[0], np.zeros(voters + classes)]
    precision = np.r_[np.full(voters + 1, WEIGHT_PRECISION), np.full(classes, BIAS_PRECISION)]
    precision[0] /= max(spread[0], 1) ** 2

    def biases(x: Array) -> Array:
        return np.asarray(x[voters] * log_sizes + x[voters + 1 :])

    def loss_and_gradient(x: Array, noise: float) -> tuple[float, Array]:
        p = softmax((x[:voters] @ flat).reshape(rows, classes) + biases(x))
        clean = (1 - noise) * p[np.arange(rows), labels]
        likelihood = clean + noise * shares
        p_clean = clean / likelihood
        p *= p_clean[:, None]
        by_class = p.sum(axis=0) - np.bincount(labels, p_clean, classes)
        gradient = np.r_[flat @ p.ravel() - label_votes @ p_clean, by_class @ log_sizes, by_class]
        return precision @ (x - centre) ** 2 / 2 - np.log(likelihood).sum(), gradient + precision * (x - centre)

    # The mixture has false optima where the softmax saturates, so a few steps on the convex loss lead the way.
    x, bounds = np.zeros(len(centre)), [(0, None)] * voters + [(None, None)] * (classes + 1)
    for rate, steps in ((1e-12, 8), (noise, 100)):
        options = {"maxiter": steps, "ftol": 1e-7}
        x = minimize(loss_and_gradient, x, args=(rate,), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return x[:voters] / spread, biases(x)


def fit_discriminant(vectors: Array, labels: Array, classes: int) -> dict[str, Array]:
    """Fit a Gaussian to each class's unit vectors, with one shared covariance that is shrunk halfway to a sphere.

    This linear discriminant is a smooth classifier, which wrong labels barely move.
    """
    width, counts = vectors.shape[1], np.bincount(labels, minlength=classes)
    sums, squares = np.zeros((classes, width)), np.zeros((width, width))
    for start in range(0, len(labels), BLOCK_ROWS):
        block = unit_vectors(vectors[start : start + BLOCK_ROWS])
        members = labels[start : start + BLOCK_ROWS], np.arange(len(block))
        sums += csr_array((np.ones(len(block)), members), (classes, len(block))) @ block
        squares += block.T @ block
    centre = sums.sum(axis=0) / len(labels)
    # One more row at the centre shrinks the noisy mean of a tiny class.
    offsets = (sums - np.outer(counts, centre)) / (counts + 1)[:, None]
    within = (squares - (sums.T / np.maximum(counts, 1)) @ sums) / len(labels)
    sphere = max(np.trace(within), 1e-6) / width * np.eye(width)
    slopes = np.linalg.solve((1 - SHRINKAGE) * within + SHRINKAGE * sphere, offsets.T)
    return {"slopes": slopes, "intercepts": -((centre + offsets / 2) * slopes.T).sum(axis=1)}


def discriminant_votes(fitted: dict[str, Array], vectors: Array) -> Array:
    """Return the log density of each class's Gaussian as rows x classes, up to a constant for each row."""
    return np.asarray(unit_vectors(vectors) @ fitted["slopes"] + fitted["intercepts"])


def unit_vectors(vectors: Array) -> Array:
    scaled = np.array(vectors, np.float64)
    scaled /= np.sqrt(np.maximum(np.einsum("ij,ij->i", scaled, scaled), 1e-300))[:, None]
    return scaled
