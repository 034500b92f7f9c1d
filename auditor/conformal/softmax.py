"""The papers' baselines, which read only the softmax."""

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
    """For each class, the largest value among the other classes.

    >>> best_other(np.array([[1, 5, 3]])).tolist()
    [[5, 3, 5]]
    """
    top = np.partition(values, -2, axis=1)
    return np.where(values == top[:, -1:], top[:, -2:-1], top[:, -1:])


def lac(logits: Array) -> Array:
    """1 - p_y (Sadinle, Lei and Wasserman, 2019)."""
    return 1 - softmax(logits)


def raps(logits: Array, penalty: float, free_ranks: int) -> Array:
    """The probability of the classes at least as likely as y, plus penalty * max(their number - free_ranks, 0).

    Angelopoulos, Bates, Jordan and Malik (2021), without the random term, so that a row always gets the same set.
    """
    order = np.argsort(-logits, axis=1)
    falling = np.take_along_axis(logits, order, axis=1)
    ranked = np.cumsum(softmax(falling), axis=1) + penalty * np.maximum(
        np.arange(1, order.shape[1] + 1) - free_ranks, 0
    )
    ranked[:, :-1][falling[:, :-1] == falling[:, 1:]] = np.inf  # tied classes take the score of the last of them
    scores = np.empty(ranked.shape)
    np.put_along_axis(scores, order, np.minimum.accumulate(ranked[:, ::-1], axis=1)[:, ::-1], axis=1)
    return scores


def nm1(logits: Array) -> Array:
    """The best other probability minus p_y (Vovk, Gammerman and Shafer, 2005)."""
    p = softmax(logits)
    return np.asarray(best_other(p) - p)


def nm2(logits: Array) -> Array:
    """The best other probability over p_y, capped (Vovk, Gammerman and Shafer, 2005)."""
    z = logits.astype(np.float64)
    return np.asarray(np.exp(np.minimum(best_other(z) - z, LARGEST_EXPONENT)))
