"""The space that neighbours are searched in. Both metrics, with or without PCA, become Euclidean distance there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.core.records.rows import Array

PCA_VARIANCE = 0.95
CHUNK_CELLS = 2**21
TINY = 1e-15
"""Smaller values count as 0: their float32 products would be subnormal, which some processors multiply slowly."""


@dataclass(frozen=True)
class Space:
    cosine: bool
    centre: Array | None = None
    axes: Array | None = None  # width x kept width

    def place(self, vectors: Array) -> Array:
        """Vectors as they are searched, in float64: projected, and of length 1 under the cosine distance."""
        placed = vectors.astype(np.float64)
        if self.centre is not None and self.axes is not None:
            placed = (placed - self.centre) @ self.axes
        if self.cosine:
            placed /= np.maximum(np.sqrt(np.einsum("ij,ij->i", placed, placed)), 1e-300)[:, None]
        else:
            np.clip(placed, -1 / TINY, 1 / TINY, out=placed)  # nor may a product overflow
        placed[np.abs(placed) < TINY] = 0
        return placed

    def distances(self, squares: Array) -> Array:
        """From squared Euclidean distances. Between unit vectors, 1 - cos = |u - v|^2 / 2."""
        return squares / 2 if self.cosine else np.sqrt(squares)


def fit_space(vectors: Any, rows: Array, labels: Array, metric: str, pca: bool) -> Space:
    """The space for `vectors[rows]`, whose classes are `labels`. They are read a chunk at a time.

    PCA keeps the fewest axes that hold 95% of the variance. Mahalanobis whitens with the within-class covariance,
    shrunk as in Ledoit and Wolf (2004).
    """
    if metric == "cosine" and not pca:
        return Space(cosine=True)
    width = vectors[rows[:1]].shape[1]
    sums = np.zeros((labels.max() + 1, width))
    for part in parts(len(rows), width):
        np.add.at(sums, labels[part], vectors[rows[part]].astype(np.float64))
    centre, means = sums.sum(axis=0) / len(rows), sums / np.maximum(np.bincount(labels), 1)[:, None]
    axes = None
    if pca:
        centred = (vectors[rows[part]] - centre for part in parts(len(rows), width))
        axes = _principal_axes(centred, len(rows), width)
    if metric == "mahalanobis":
        residuals = (vectors[rows[part]] - means[labels[part]] for part in parts(len(rows), width))
        whitening = _whitening((each if axes is None else each @ axes for each in residuals), len(rows))
        axes = whitening if axes is None else axes @ whitening
    return Space(metric == "cosine", centre, axes)


def parts(rows: int, width: int) -> list[slice]:
    step = max(1, CHUNK_CELLS // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _principal_axes(centred: Iterator[Array], rows: int, width: int) -> Array:
    """With fewer rows than columns, the smaller product X X' has the same eigenvalues as X' X."""
    few = np.concatenate(list(centred)) if rows < width else None
    product = sum(chunk.T @ chunk for chunk in centred) if few is None else few @ few.T
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(product))
    kept = np.searchsorted(np.cumsum(np.maximum(variances, 0)), PCA_VARIANCE * variances.sum()) + 1
    axes = np.ascontiguousarray(axes[:, :kept])
    return axes if few is None else np.asarray(few.T @ axes / np.sqrt(np.maximum(variances[:kept], 1e-300)))


def _whitening(residuals: Iterator[Array], rows: int) -> Array:
    """The inverse of the shrunk covariance's Cholesky factor."""
    from scipy.linalg import cholesky, lapack

    covariance: Any = 0
    fourth = 0.0
    for chunk in residuals:
        covariance += chunk.T @ chunk
        fourth += (np.einsum("ij,ij->i", chunk, chunk) ** 2).sum() / rows
    covariance /= rows
    width, squares = len(covariance), np.vdot(covariance, covariance)
    mean = np.trace(covariance) / width
    noise, spread = (fourth - squares) / rows, squares - width * mean**2
    shrinkage = np.clip(noise / spread, 1e-6, 1) if spread > 0 else 1
    covariance *= 1 - shrinkage
    covariance[np.diag_indices(width)] += max(shrinkage * mean, 1e-12)
    return np.ascontiguousarray(lapack.dtrtri(cholesky(covariance, overwrite_a=True), overwrite_c=True)[0])
