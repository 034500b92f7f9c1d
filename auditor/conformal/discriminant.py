"""Linear discriminant analysis on unit vectors: a smooth classifier, which wrong labels barely move."""

import numpy as np

from auditor.core.records.rows import Array

SHRINKAGE = 0.5
BLOCK_ROWS = 2048


def fit_discriminant(vectors: Array, labels: Array, classes: int) -> dict[str, Array]:
    """A Gaussian for each class. They share one covariance, shrunk halfway to a sphere."""
    width, counts = vectors.shape[1], np.bincount(labels, minlength=classes)
    sums, squares = np.zeros((classes, width)), np.zeros((width, width))
    for start in range(0, len(labels), BLOCK_ROWS):
        block = unit(vectors[start : start + BLOCK_ROWS])
        np.add.at(sums, labels[start : start + BLOCK_ROWS], block)
        squares += block.T @ block
    centre = sums.sum(axis=0) / len(labels)
    # One more row at the centre keeps the mean of a tiny class from being taken at its word.
    offsets = (sums - np.outer(counts, centre)) / (counts + 1)[:, None]
    within = (squares - (sums.T / np.maximum(counts, 1)) @ sums) / len(labels)
    sphere = max(np.trace(within), 1e-6) / width * np.eye(width)
    slopes = np.linalg.solve((1 - SHRINKAGE) * within + SHRINKAGE * sphere, offsets.T)
    return {"slopes": slopes, "intercepts": -((centre + offsets / 2) * slopes.T).sum(axis=1)}


def discriminant_votes(fitted: dict[str, Array], vectors: Array) -> Array:
    """Rows by classes: the log density of each class's Gaussian, up to a constant for each row."""
    return np.asarray(unit(vectors) @ fitted["slopes"] + fitted["intercepts"])


def unit(vectors: Array) -> Array:
    wide = np.array(vectors, np.float64)
    wide /= np.sqrt(np.maximum(np.einsum("ij,ij->i", wide, wide), 1e-300))[:, None]
    return wide
