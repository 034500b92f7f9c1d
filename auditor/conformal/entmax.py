"""The entmax family of scores (Campos, Calém, Sklaviadis, Figueiredo and Martins, "Sparse Activations as Conformal
Predictors")."""

import numpy as np

from auditor.core.records.rows import Array


def entmax(logits: Array, gamma: float) -> Array:
    """s_y = (sum_j max(z_j - z_y, 0)^d)^(1/d) with d = 1 / (gamma - 1); at gamma = 1 its limit, max(z) - z_y.

    >>> entmax(np.array([[4.0, 0.0, 3.0]]), 1.5).tolist()
    [[0.0, 5.0, 1.0]]
    """
    z = logits.astype(np.float64, copy=False)
    if gamma == 1 or z.shape[1] == 2:
        return np.asarray(z.max(axis=1, keepdims=True) - z)
    order = np.argsort(-z, axis=1)
    falling = np.take_along_axis(z, order, axis=1)
    scores = np.zeros_like(z)
    norms = _running_norms(falling, gamma) if gamma in (1.5, 2) else _norms(falling, 1 / (gamma - 1))
    np.put_along_axis(scores, order[:, 1:], norms, axis=1)
    return scores


def _running_norms(falling: Array, gamma: float) -> Array:
    """For d = 1 and 2. A step down to the next logit widens every gap so far; no term is negative, so none cancels."""
    steps, gaps = falling[:, :-1] - falling[:, 1:], np.arange(1, falling.shape[1])
    widening = gaps * steps
    sums = np.cumsum(widening, axis=1)
    return sums if gamma == 2 else np.sqrt(np.cumsum(steps * (2 * sums - widening), axis=1))


def _norms(falling: Array, d: float) -> Array:
    """For any d. The largest gap is factored out, so that no power overflows."""
    norms = falling[:, :1] - falling[:, 1:]
    for place in range(1, falling.shape[1]):
        gaps = falling[:, :place] - falling[:, place, None]
        gaps /= np.where(gaps[:, :1] > 0, gaps[:, :1], 1)
        norms[:, place - 1] *= np.power(gaps, d, out=gaps).sum(axis=1) ** (1 / d)
    return norms
