"""Exact nearest neighbours in each class, in blocks, so that memory does not grow with rows times reference rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from auditor.records.rows import Array
from auditor.scores.search_graph import SearchGraph

BLOCK_ROWS = {"cpu": 4096, "cuda": 65_536}
TILE_CELLS = {"cpu": 2**21, "cuda": 2**27}
RESULT_CELLS = 2**22
NEAR = 0.01
"""float32 gets |q - r|^2 wrong by about 2e-7 |q|^2. Below NEAR |q|^2 that matters, so float64 searches again."""
TREE_WIDTH = 6
"""Up to this width, as with the softmax of a few classes, a k-d tree beats the matrix product on the CPU."""


class ClassIndex:
    """`vectors` are float32 and sorted by class; class c is `vectors[starts[c] : starts[c + 1]]`."""

    def __init__(self, vectors: Array, starts: Array, device: str) -> None:
        self._graph = SearchGraph(device)
        self.provider = self._graph.provider
        self._spans = list(pairwise(starts.tolist()))
        self._largest = int(np.diff(starts).max())
        place = "cpu" if self._graph.on_cpu else "cuda"
        step = BLOCK_ROWS[place]
        self._tile_rows = TILE_CELLS[place] // max(min(step, self._largest), vectors.shape[1])
        self._trees: list[Any] = []
        if self._graph.on_cpu and vectors.shape[1] <= TREE_WIDTH:
            self._trees = [_Tree(vectors[start:stop], start) for start, stop in self._spans]
            self._tile_rows = RESULT_CELLS
        else:
            self._blocks = [
                [self._graph.block(vectors[at : min(at + step, stop)], at) for at in range(start, stop, step)]
                for start, stop in self._spans
            ]

    def chunks(self, rows: int, k: int) -> list[slice]:
        """Ranges of rows, each as many as `search` should be given at once."""
        cells = (len(self._spans) + 8) * min(k, self._largest)  # the 8 leaves room for working arrays
        step = max(32, min(self._tile_rows, RESULT_CELLS // cells))
        return [slice(start, start + step) for start in range(0, rows, step)]

    def search(self, queries: Array, k: int, *, located: bool = False) -> tuple[Array, Array]:
        """Squared Euclidean distances from float64 queries, classes x rows x k, nearest first, and their positions.

        k is cut to the largest class's size. A smaller class is padded with infinity and -1.
        Positions are empty unless `located`.
        """
        shape = len(self._spans), len(queries), min(k, self._largest)
        squares, places = np.full(shape, np.inf), np.full(shape if located else 0, -1)
        norms = np.einsum("ij,ij->i", queries, queries)[:, None]
        held = None if self._trees else self._graph.hold(queries.astype(np.float32))
        for label, (start, stop) in enumerate(self._spans):
            count = min(k, stop - start)
            if not count:
                continue
            if self._trees:
                found = self._trees[label].search(queries, count, located)
            else:
                found = self._scan(held, norms, label, count, double=False, located=located)
                near = np.flatnonzero(found[0][:, 0] < NEAR * norms[:, 0])
                if len(near):
                    again = self._graph.hold(queries[near])
                    exact = self._scan(again, norms[near], label, count, double=True, located=located)
                    for rough, better in zip(found, exact, strict=True):
                        rough[near] = better
                    found[0][near] = np.maximum(exact[0], 0)
            squares[label, :, :count] = found[0]
            if located:
                places[label, :, :count] = found[1]
        return squares, places

    def _scan(self, queries: Any, norms: Array, label: int, k: int, *, double: bool, located: bool) -> list[Array]:
        best: list[Array] = []
        for block in self._blocks[label]:
            found = self._graph.closest(queries, block, k, double=double, located=located)
            if best:
                both = [np.hstack(pair) for pair in zip(best, found, strict=True)]
                order = np.argsort(-both[0], axis=1, kind="stable")[:, :k]
                found = [np.take_along_axis(each, order, axis=1) for each in both]
            best = found
        return [norms - 2 * best[0], *best[1:]]


class _Tree:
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
