"""CONFIDE's score: the mean distance to the k nearest rows of a class, over that to the k nearest of all others.

Vectors are first projected into a `Space`, in which both metrics, with or without PCA, become Euclidean distance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.conformal.search import ClassIndex
from auditor.core.records.rows import Array, Encoded

PCA_VARIANCE = 0.95
CHUNK_CELLS = 2**21
TINY = 1e-15
"""Smaller values count as 0: their float32 products would be subnormal, which some processors multiply slowly."""
CAP = 1e6
FAR = 1e12
"""The distance to a class that has no reference rows."""
PARTITION_FROM = 8
"""Among at least so many times as many values as are wanted, selecting first is faster than sorting them all."""


@dataclass(frozen=True)
class Space:
    """The projection and the metric under which vectors are compared."""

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


@dataclass(frozen=True)
class Distances:
    """Mean distances to the k nearest reference rows."""

    same_class: Array  # rows x classes: of the class
    other_class: Array  # rows x classes: of all other classes together
    novelty: Array  # rows: of any class

    @staticmethod
    def of(searched: Encoded) -> "Distances":
        assert searched.same_class is not None and searched.other_class is not None and searched.novelty is not None
        return Distances(searched.same_class, searched.other_class, searched.novelty)

    @property
    def ratio(self) -> Array:
        return np.asarray(np.minimum(self.same_class / self.other_class, CAP))


@dataclass(frozen=True)
class Nearest:
    """The nearest reference rows with a label and without it, as rows x count, nearest first.

    Where there are too few, the index is -1 and the distance infinite.
    """

    same_label_rows: Array
    same_label_distances: Array
    other_label_rows: Array
    other_label_distances: Array


def fit_neighbours(
    vectors: Any, labels: Array, kept: Array, classes: int, metric: str, pca: bool, resolution: float
) -> dict[str, Array]:
    """Return the arrays that `Neighbours` needs, from the reference rows that the mask `kept` marks.

    `vectors` needs only to be indexed by rows. Differences under `resolution` times a typical length are rounding.
    """
    rows = np.flatnonzero(kept)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    space = fit_space(vectors, rows, labels[rows], metric, pca)
    first = vectors[rows[:1]]
    projected = np.empty((len(rows), space.project(first).shape[1]), np.float32)
    for part in row_chunks(len(rows), first.shape[1]):
        projected[part] = space.project(vectors[rows[part]])
    length = 1.0 if space.cosine else max(1.0, np.einsum("ij,ij->", projected, projected, dtype=np.float64) / len(rows))
    arrays: dict[str, Array] = {
        "vectors": projected,
        "rows": rows,
        "starts": np.searchsorted(labels[rows], np.arange(classes + 1)),
        "floor": space.distances(np.array([resolution**2 * length])),
    }
    if space.centre is not None and space.axes is not None:
        arrays |= {"centre": space.centre, "axes": space.axes}
    return arrays


class Neighbours:
    """Searches the reference rows that `fit_neighbours` prepared, class by class."""

    def __init__(self, arrays: dict[str, Array], metric: str, device: str) -> None:
        self.space = Space(metric == "cosine", arrays.get("centre"), arrays.get("axes"))
        self.index = ClassIndex(arrays["vectors"], arrays["starts"], device)
        self._rows, self._floor = arrays["rows"], float(arrays["floor"][0])
        self._classes = len(arrays["starts"]) - 1

    def distances(self, projected: Array, ks: Sequence[int]) -> list[Distances]:
        """Return the distances for each k, from one search. The vectors must be projected into `self.space`."""
        same_class, other_class = (np.empty((len(ks), len(projected), self._classes)) for _ in range(2))
        novelty = np.empty((len(ks), len(projected)))

        def fill_distances(part: slice) -> None:
            nearest = self.space.distances(self.index.search(projected[part], max(ks))[0])
            for index, k in enumerate(ks):
                means = mean_distances(nearest[:, :, :k], k, may_reorder_ties=len(ks) > 1)
                same_class[index, part], other_class[index, part], novelty[index, part] = means

        self.index.in_chunks(fill_distances, len(projected), max(ks))
        # With both terms floored, a text that occurs in two classes scores 1 for each, not a ratio of rounding errors.
        for terms in (same_class, other_class):
            np.maximum(terms, self._floor, out=terms)
        return [Distances(*arrays) for arrays in zip(same_class, other_class, novelty, strict=True)]

    def nearest(self, projected: Array, labels: Array, count: int) -> Nearest:
        rows, distances = np.full((2, len(projected), count), -1), np.full((2, len(projected), count), np.inf)

        def fill_nearest(part: slice) -> None:
            by_class = self.index.search(projected[part], count, located=True)
            squares, indices = (array.swapaxes(0, 1) for array in by_class)
            is_label = np.arange(self._classes)[:, None] == labels[part, None, None]
            for side, wanted in enumerate((is_label, ~is_label)):
                candidates = np.where(wanted, squares, np.inf).reshape(len(squares), -1)
                order = np.argsort(candidates, axis=1, kind="stable")[:, :count]
                best = np.take_along_axis(candidates, order, axis=1)
                positions = np.take_along_axis(indices.reshape(len(squares), -1), order, axis=1)
                rows[side, part, : order.shape[1]] = np.where(np.isfinite(best), self._rows[positions], -1)
                distances[side, part, : order.shape[1]] = self.space.distances(best)

        self.index.in_chunks(fill_nearest, len(projected), count)
        return Nearest(rows[0], distances[0], rows[1], distances[1])


def mean_distances(nearest: Array, k: int, *, may_reorder_ties: bool = False) -> tuple[Array, Array, Array]:
    """Return the fields of `Distances` from each class's nearest (classes x rows x up to k, padded with infinity).

    The k nearest rows outside any one class lie in the k + 1 classes that come nearest, and among the 2k nearest
    of their rows. For a class beyond those k + 1, the distance to the other classes is the novelty.

    `may_reorder_ties` is faster for a large k. It can change the last bit, so a score no longer ties with a stored one.
    """
    classes, rows, depth = nearest.shape
    sizes = np.isfinite(nearest[:, 0]).sum(axis=1)
    same_class = mean_of_finite(nearest, sizes[:, None]).T
    if classes == 2:
        merged = np.sort(np.hstack([nearest[0], nearest[1]]), axis=1)[:, :k]
        return same_class, same_class[:, ::-1], mean_of_finite(merged, min(k, sizes.sum()))
    each_row, slots = np.arange(rows)[:, None], min(classes, k + 1)
    if slots == classes:
        close, candidates = np.broadcast_to(np.arange(classes), (rows, classes)), np.hstack(list(nearest))
    else:
        close = np.argpartition(nearest[:, :, 0].T, slots - 1, axis=1)[:, :slots]
        candidates = nearest[close, each_row].reshape(rows, -1)
    order = _smallest_first(candidates, 2 * k) if may_reorder_ties else np.argsort(candidates, axis=1)[:, : 2 * k]
    merged, slot_of = np.take_along_axis(candidates, order, axis=1), order // depth
    novelty = mean_of_finite(merged[:, :k], min(k, sizes.sum()))
    other_class = np.repeat(novelty[:, None], classes, axis=1)
    in_top_k = np.zeros((rows, slots), bool)
    in_top_k[each_row, slot_of[:, :k]] = True
    for slot in range(slots):
        affected = np.flatnonzero(in_top_k[:, slot])
        outside = slot_of[affected] != slot
        outside &= np.cumsum(outside, axis=1, dtype=np.int16) <= k
        label = close[affected, slot]
        counts = np.minimum(k, sizes.sum() - sizes[label])
        other_class[affected, label] = mean_of_finite(np.where(outside, merged[affected], 0), counts)
    return same_class, other_class, novelty


def _smallest_first(values: Array, count: int) -> Array:
    """Return the columns of each row's `count` smallest values, in rising order of the values."""
    if values.shape[1] < PARTITION_FROM * count:
        return np.argsort(values, axis=1)[:, :count]
    columns = np.argpartition(values, count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, np.argsort(np.take_along_axis(values, columns, axis=1), axis=1), axis=1)


def mean_of_finite(distances: Array, counts: Any) -> Array:
    """Return the mean of the `counts` finite values along the last axis, or FAR where there are none."""
    sums = np.einsum("...k->...", distances)
    padded = np.isinf(sums)
    if padded.any():
        sums[padded] = np.nan_to_num(distances[padded], posinf=0).sum(axis=-1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), FAR)
