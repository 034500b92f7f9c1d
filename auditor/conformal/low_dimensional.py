"""Exact search in one class of low-dimensional vectors, such as a softmax. It is faster than comparing all pairs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auditor.core.records.rows import Array

MAX_WIDTH = 6
UNIT_ROUNDING = 1e-6


class TreeIndex:
    """One class in a k-d tree. A tree cannot split equal points, so each is kept once, with its count."""

    def __init__(self, vectors: Array, start: int) -> None:
        from scipy.spatial import KDTree

        points, point_of, self._counts = np.unique(vectors, axis=0, return_inverse=True, return_counts=True)
        self._tree = KDTree(points, leafsize=32, balanced_tree=False)
        self._rows = start + np.argsort(point_of, kind="stable")
        self._firsts = np.cumsum(self._counts) - self._counts

    def search(self, queries: Array, k: int, located: bool) -> list[Array]:
        n_points = min(k, len(self._counts))
        distances, points = (array.reshape(-1, n_points) for array in self._tree.query(queries, n_points))
        copy: Array | int = 0
        if len(self._counts) < len(self._rows):
            counts = self._counts[points]
            taken = np.clip(k - np.cumsum(counts, axis=1) + counts, 0, counts)
            offsets = np.cumsum(taken, axis=1) - taken
            distances, points, offsets = (
                np.repeat(array, taken.ravel()).reshape(-1, k) for array in (distances, points, offsets)
            )
            copy = np.arange(k) - offsets
        return [distances**2, self._rows[self._firsts[points] + copy]] if located else [distances**2]


class CircleIndex:
    """One class of two-dimensional unit vectors. The k nearest are among the k on either side of a query's angle."""

    def __init__(self, vectors: Array, start: int) -> None:
        angles = _angles(vectors.astype(np.float64))
        order = np.argsort(angles, kind="stable")
        self._angles, self._points, self._rows = angles[order], vectors[order].T.astype(np.float64), start + order

    def search(self, queries: Array, k: int, located: bool) -> list[Array]:
        count = len(self._rows)
        width = min(2 * k, count)
        firsts = (np.searchsorted(self._angles, _angles(queries)) - k) % count
        squares = np.zeros((len(queries), width))
        for coordinates, query in zip(self._points, queries.T, strict=True):
            gaps = sliding_window_view(np.append(coordinates, coordinates[:width]), width)[firsts]
            gaps -= query[:, None]
            squares += np.square(gaps, out=gaps)
        nearest = np.argsort(squares, kind="stable")[:, :k] if located else None
        squares.sort()
        best = np.sqrt(squares[:, :k]) ** 2  # round as the tree does, so that a score ties with an equal stored one
        return [best] if nearest is None else [best, self._rows[(firsts[:, None] + nearest) % count]]


def _angles(vectors: Array) -> Array:
    return np.asarray(np.arctan2(vectors[:, 1], vectors[:, 0]))


def low_dimensional_index(vectors: Array, start: int) -> TreeIndex | CircleIndex:
    on_circle = vectors.shape[1] == 2 and (np.abs(np.hypot(*vectors.T) - 1) < UNIT_ROUNDING).all()
    return CircleIndex(vectors, start) if on_circle else TreeIndex(vectors, start)
