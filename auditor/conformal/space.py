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

    def project(self, vectors: Array) -> Array:
        """Return the vectors as they are searched, in float64: projected, and of length 1 for the cosine metric."""
        projected = vectors.astype(np.float64)
        if self.centre is not None and self.axes is not None:
            projected = (projected - self.centre) @ self.axes
        if self.cosine:
            projected /= np.maximum(np.sqrt(np.einsum("ij,ij->i", projected, projected)), 1e-300)[:, None]
        else:
            np.clip(projected, -1 / TINY, 1 / TINY, out=projected)  # nor may a product overflow
        projected[np.abs(projected) < TINY] = 0
        return projected

    def distances(self, squares: Array) -> Array:
        """Convert squared Euclidean distances to the metric's. Between unit vectors, 1 - cos = |u - v|^2 / 2."""
        return squares / 2 if self.cosine else np.sqrt(squares)


def fit_space(vectors: Any, rows: Array, labels: Array, metric: str, pca: bool) -> Space:
    """Fit the space to `vectors[rows]`, whose classes are `labels`. They are read a chunk at a time.

    PCA keeps the fewest axes that hold 95% of the variance. Mahalanobis whitens with the within-class covariance,
    shrunk as in Ledoit and Wolf (2004).
    """
    if metric == "cosine" and not pca:
        return Space(cosine=True)
    width = vectors[rows[:1]].shape[1]
    sums = np.zeros((labels.max() + 1, width))
    for part in row_chunks(len(rows), width):
        np.add.at(sums, labels[part], vectors[rows[part]].astype(np.float64))
    centre, means = sums.sum(axis=0) / len(rows), sums / np.maximum(np.bincount(labels), 1)[:, None]
    axes = None
    if pca:
        centred = (vectors[rows[part]] - centre for part in row_chunks(len(rows), width))
        axes = _principal_axes(centred, len(rows), width)
    if metric == "mahalanobis":
        residuals = (vectors[rows[part]] - means[labels[part]] for part in row_chunks(len(rows), width))
        whitening = _whitening((chunk if axes is None else chunk @ axes for chunk in residuals), len(rows))
        axes = whitening if axes is None else axes @ whitening
    return Space(metric == "cosine", centre, axes)


def row_chunks(rows: int, width: int) -> list[slice]:
    step = max(1, CHUNK_CELLS // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _principal_axes(centred: Iterator[Array], rows: int, width: int) -> Array:
    """Return the leading eigenvectors of X' X. With fewer rows than columns they come from the smaller X X'."""
    x = np.concatenate(list(centred)) if rows < width else None
    product = sum(chunk.T @ chunk for chunk in centred) if x is None else x @ x.T
    variances, axes = (array[..., ::-1] for array in np.linalg.eigh(product))
    kept = np.searchsorted(np.cumsum(np.maximum(variances, 0)), PCA_VARIANCE * variances.sum()) + 1
    axes = np.ascontiguousarray(axes[:, :kept])
    return axes if x is None else np.asarray(x.T @ axes / np.sqrt(np.maximum(variances[:kept], 1e-300)))


def _whitening(residuals: Iterator[Array], rows: int) -> Array:
    """Return the inverse of the Cholesky factor of the covariance, shrunk as in Ledoit and Wolf (2004)."""
    from scipy.linalg import cholesky, lapack

    covariance: Any = 0
    fourth_moment = 0.0
    for chunk in residuals:
        covariance += chunk.T @ chunk
        fourth_moment += (np.einsum("ij,ij->i", chunk, chunk) ** 2).sum() / rows
    covariance /= rows
    width, squares = len(covariance), np.vdot(covariance, covariance)
    mean = np.trace(covariance) / width
    noise, spread = (fourth_moment - squares) / rows, squares - width * mean**2
    shrinkage = np.clip(noise / spread, 1e-6, 1) if spread > 0 else 1
    covariance *= 1 - shrinkage
    covariance[np.diag_indices(width)] += max(shrinkage * mean, 1e-12)
    return np.ascontiguousarray(lapack.dtrtri(cholesky(covariance, overwrite_a=True), overwrite_c=True)[0])
