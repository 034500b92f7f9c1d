"""Exact searches in one class for vectors of few numbers, as the softmax of a few classes is. They beat all pairs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auditor.core.records.rows import Array

WIDEST = 6
UNIT_ROUNDING = 1e-6


class Tree:
    """One class in a k-d tree. A tree cannot split equal points, so each is kept once, with its count."""

    def __init__(self, vectors: Array, start: int) -> None:
        from scipy.spatial import KDTree

        points, point_of, self._counts = np.unique(vectors, axis=0, return_inverse=True, return_counts=True)
        self._tree = KDTree(points, leafsize=32, balanced_tree=False)
        self._rows = start + np.argsort(point_of, kind="stable")
        self._firsts = np.cumsum(self._counts) - self._counts

    def search(self, queries: Array, k: int, located: bool) -> list[Array]:
        asked = min(k, len(self._counts))
        distances, points = (each.reshape(-1, asked) for each in self._tree.query(queries, asked))
        copy: Array | int = 0
        if len(self._counts) < len(self._rows):
            counts = self._counts[points]
            taken = np.clip(k - np.cumsum(counts, axis=1) + counts, 0, counts)
            before = np.cumsum(taken, axis=1) - taken
            distances, points, before = (
                np.repeat(each, taken.ravel()).reshape(-1, k) for each in (distances, points, before)
            )
            copy = np.arange(k) - before
        return [distances**2, self._rows[self._firsts[points] + copy]] if located else [distances**2]


class Circle:
    """Vectors of two numbers and length 1. The k nearest are among the k on either side of a query's angle."""

    def __init__(self, vectors: Array, start: int) -> None:
        angles = _angles(vectors.astype(np.float64))
        order = np.argsort(angles, kind="stable")
        self._angles, self._points, self._rows = angles[order], vectors[order].T.astype(np.float64), start + order

    def search(self, queries: Array, k: int, located: bool) -> list[Array]:
        count = len(self._rows)
        width = min(2 * k, count)
        firsts = (np.searchsorted(self._angles, _angles(queries)) - k) % count
        squares = np.zeros((len(queries), width))
        for numbers, query in zip(self._points, queries.T, strict=True):
            gaps = sliding_window_view(np.append(numbers, numbers[:width]), width)[firsts]
            gaps -= query[:, None]
            squares += np.square(gaps, out=gaps)
        nearest = np.argsort(squares, kind="stable")[:, :k] if located else None
        squares.sort()
        found = np.sqrt(squares[:, :k]) ** 2  # a tree rounds so, and a score must tie with a stored one that it equals
        return [found] if nearest is None else [found, self._rows[(firsts[:, None] + nearest) % count]]


def _angles(vectors: Array) -> Array:
    return np.asarray(np.arctan2(vectors[:, 1], vectors[:, 0]))


def narrow_index(vectors: Array, start: int) -> Tree | Circle:
    on_circle = vectors.shape[1] == 2 and (np.abs(np.hypot(*vectors.T) - 1) < UNIT_ROUNDING).all()
    return (Circle if on_circle else Tree)(vectors, start)
