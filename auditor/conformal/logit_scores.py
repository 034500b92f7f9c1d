"""The nonconformity scores that read only the logits: the entmax family, LAC, RAPS and two margins."""

import numpy as np

from auditor.core.records.rows import Array

LARGEST_EXPONENT = 80


def softmax(logits: Array, temperature: float = 1.0) -> Array:
    z = logits.astype(np.float64)
    z -= z.max(axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        z /= temperature
    np.exp(z, out=z)
    return np.asarray(z / z.sum(axis=1, keepdims=True))


def best_other(values: Array) -> Array:
    """Return, for each class, the largest value among the other classes.

    >>> best_other(np.array([[1, 5, 3]])).tolist()
    [[5, 3, 5]]
    """
    top = np.partition(values, -2, axis=1)
    return np.where(values == top[:, -1:], top[:, -2:-1], top[:, -1:])


def lac(logits: Array) -> Array:
    """Return the least ambiguous classifier's score, 1 - p_y (Sadinle, Lei and Wasserman, 2019)."""
    return 1 - softmax(logits)


def raps(logits: Array, penalty: float, free_ranks: int) -> Array:
    """Return the probability of the m classes at least as likely as y, plus penalty * max(m - free_ranks, 0).

    Angelopoulos, Bates, Jordan and Malik (2021), without the random term, so that a row always gets the same set.
    """
    order = np.argsort(-logits, axis=1)
    descending = np.take_along_axis(logits, order, axis=1)
    penalties = penalty * np.maximum(np.arange(1, order.shape[1] + 1) - free_ranks, 0)
    ranked = np.cumsum(softmax(descending), axis=1) + penalties
    ranked[:, :-1][descending[:, :-1] == descending[:, 1:]] = np.inf  # tied classes take the score of the last of them
    scores = np.empty(ranked.shape)
    np.put_along_axis(scores, order, np.minimum.accumulate(ranked[:, ::-1], axis=1)[:, ::-1], axis=1)
    return scores


def nm1(logits: Array) -> Array:
    """Return the largest other probability minus p_y (Vovk, Gammerman and Shafer, 2005)."""
    p = softmax(logits)
    return np.asarray(best_other(p) - p)


def nm2(logits: Array) -> Array:
    """Return the largest other probability over p_y, capped (Vovk, Gammerman and Shafer, 2005)."""
    z = logits.astype(np.float64)
    return np.asarray(np.exp(np.minimum(best_other(z) - z, LARGEST_EXPONENT)))


def entmax(logits: Array, gamma: float) -> Array:
    """Return s_y = (sum_j max(z_j - z_y, 0)^d)^(1/d) with d = 1 / (gamma - 1), or at gamma = 1 its limit max(z) - z_y.

    Campos, Calém, Sklaviadis, Figueiredo and Martins, "Sparse Activations as Conformal Predictors".

    >>> entmax(np.array([[4.0, 0.0, 3.0]]), 1.5).tolist()
    [[0.0, 5.0, 1.0]]
    """
    z = logits.astype(np.float64, copy=False)
    if gamma == 1 or z.shape[1] == 2:
        return np.asarray(z.max(axis=1, keepdims=True) - z)
    order = np.argsort(-z, axis=1)
    descending = np.take_along_axis(z, order, axis=1)
    scores = np.zeros_like(z)
    norms = _running_gap_norms(descending, gamma) if gamma in (1.5, 2) else _gap_norms(descending, 1 / (gamma - 1))
    np.put_along_axis(scores, order[:, 1:], norms, axis=1)
    return scores


def _running_gap_norms(descending: Array, gamma: float) -> Array:
    """Return the norms for d = 1 or 2 as running sums. Each step down widens all earlier gaps; no term cancels."""
    steps, gaps = descending[:, :-1] - descending[:, 1:], np.arange(1, descending.shape[1])
    widening = gaps * steps
    sums = np.cumsum(widening, axis=1)
    return sums if gamma == 2 else np.sqrt(np.cumsum(steps * (2 * sums - widening), axis=1))


def _gap_norms(descending: Array, d: float) -> Array:
    """Return the norms for any d. The largest gap is factored out, so that no power overflows."""
    norms = descending[:, :1] - descending[:, 1:]
    for rank in range(1, descending.shape[1]):
        gaps = descending[:, :rank] - descending[:, rank, None]
        gaps /= np.where(gaps[:, :1] > 0, gaps[:, :1], 1)
        norms[:, rank - 1] *= np.power(gaps, d, out=gaps).sum(axis=1) ** (1 / d)
    return norms
