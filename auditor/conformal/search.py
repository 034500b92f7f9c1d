"""Finds the exact nearest neighbours in each class.

The search runs in blocks, so that memory does not grow with rows times reference rows. Low-dimensional vectors, such
as a softmax, get an index for each class instead, which is faster than comparing all pairs.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import NoReturn

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from auditor.conformal.search_graph import SearchGraph
from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.records.rows import Array

BLOCK_ROWS = {"cpu": 2048, "cuda": 65_536}
TILE_CELLS = {"cpu": 2**20, "cuda": 2**27}
"""Queries times block rows in one run. On the CPU a tile, and a fifth as many cells of queries, stay in the cache."""
RESULT_CELLS = 2**22
REFINE_BELOW = 0.01
"""float32 gets |q - r|^2 wrong by about 2e-7 |q|^2. Under this share of |q|^2, the search is redone in float64."""
SINGLE_QUERY_CELLS = 2**22
"""For one query and at most this many reference values, one product beats a run of the graph for each class."""
CHECKED_ROWS, GPU_TOLERANCE = 4, 2e-5
MAX_WIDTH = 6
"""Vectors up to this width count as low-dimensional."""
UNIT_ROUNDING = 1e-6


class ClassIndex:
    """Searches each class of float32 vectors, which are sorted so that class c is `starts[c] : starts[c + 1]`."""

    def __init__(self, vectors: Array, starts: Array, device: str) -> None:
        self._graph = SearchGraph(device)
        self._starts, self._checked = starts, set[bool]()
        self.provider = self._graph.provider
        self._spans = list(pairwise(starts.tolist()))
        self._largest = int(np.diff(starts).max())
        self._vectors, self._padded_cells = vectors, len(self._spans) * self._largest * vectors.shape[1]
        processor = "cpu" if self._graph.on_cpu else "cuda"
        step = BLOCK_ROWS[processor]
        self._tile_rows = TILE_CELLS[processor] // max(min(step, self._largest), min(step, 5 * vectors.shape[1]))
        self._fitting_rows = runtime.MemoryLimit()
        self._low_dimensional = []
        if self._graph.on_cpu and vectors.shape[1] <= MAX_WIDTH:
            self._low_dimensional = [low_dimensional_index(vectors[start:stop], start) for start, stop in self._spans]
            self._tile_rows = 8192
        else:
            try:
                self._blocks = [
                    [self._graph.block(vectors[row : min(row + step, stop)], row) for row in range(start, stop, step)]
                    for start, stop in self._spans
                ]
            except Exception as error:  # ONNX Runtime's errors have no common base
                self._raise_with_gpu_advice(error, f"{len(vectors):,} reference vectors do not fit")

    def _raise_with_gpu_advice(self, error: Exception, too_large: str) -> NoReturn:
        if self._graph.on_cpu:
            raise error
        if runtime.out_of_memory(error):
            message = f"k-NN: {too_large} in the GPU's memory. Free some, or use --device cpu."
            raise InputError("knn_out_of_gpu_memory", message) from None
        reason = str(error).strip()[-300:]
        raise InputError("knn_fails_on_gpu", f"The k-NN fails on the GPU: {reason}. Use --device cpu.") from None

    def in_chunks(self, job: Callable[[slice], None], rows: int, k: int) -> None:
        """Call `job` on every core, with ranges of as many rows as `search` should be given at once."""
        chunk_rows = max(32, min(self._tile_rows, RESULT_CELLS // (len(self._spans) * min(k, self._largest))))
        workers = max(1, min(runtime.usable_cores() if self._graph.on_cpu else 2, rows // 128))
        count = -(-rows // (chunk_rows * workers)) * workers
        chunks = [slice(rows * index // count, rows * (index + 1) // count) for index in range(count)]
        list(runtime.in_threads(job, chunks, workers))

    def search(self, queries: Array, k: int, *, located: bool = False) -> tuple[Array, Array]:
        """Return the squared distances from float64 queries (classes x rows x k, nearest first) and the indices.

        k is limited to the largest class's size, and a smaller class is padded with infinity and -1.
        The indices of the reference rows are empty unless `located`.
        """
        if len(queries) > self._fitting_rows.size:
            halves = [self.search(half, k, located=located) for half in np.array_split(queries, 2)]
            squares, indices = zip(*halves, strict=True)
            return np.concatenate(squares, axis=1), np.concatenate(indices, axis=1) if located else indices[0]
        try:
            result = self._search(queries, k, located)
        except Exception as error:  # ONNX Runtime's errors have no common base
            if len(queries) < 2 or not runtime.out_of_memory(error):
                self._raise_with_gpu_advice(error, "the search for one row does not fit")
            self._fitting_rows.record_failure(len(queries))
            return self.search(queries, k, located=located)
        self._fitting_rows.record_success()
        if not self._graph.on_cpu and located not in self._checked and len(queries):
            self._compare_with_cpu(queries, *result)
            self._checked.add(located)
        return result

    def _compare_with_cpu(self, queries: Array, squares: Array, indices: Array) -> None:
        """Check a few of the GPU's results. Ties may break differently, so an index need only be at its distance."""
        rows = np.unique(np.linspace(0, len(queries) - 1, CHECKED_ROWS).astype(int))
        expected, _ = ClassIndex(self._vectors, self._starts, "cpu").search(queries[rows], squares.shape[2])
        claims = [squares[:, rows]]
        if indices.size:
            differences = (self._vectors[of_class] - queries[rows, None] for of_class in indices[:, rows])
            claims.append(np.stack([(difference**2).sum(2) for difference in differences]))
        exists = np.isfinite(expected)
        allowed = GPU_TOLERANCE * (1 + expected + (queries[rows] ** 2).sum(axis=1, keepdims=True))
        gaps = np.abs(np.array(claims)[:, exists] - expected[exists])
        if not (gaps <= allowed[exists]).all():
            raise InputError(
                "knn_differs_on_gpu",
                f"The GPU and the CPU disagree in the k-NN: their squared distances differ by {gaps.max():.2g}. "
                "Check the card, or use --device cpu.",
            )

    def _search(self, queries: Array, k: int, located: bool) -> tuple[Array, Array]:
        shape = len(self._spans), len(queries), min(k, self._largest)
        if self._graph.on_cpu and not located and len(queries) == 1 and self._padded_cells <= SINGLE_QUERY_CELLS:
            return self._squares_for_one_query(queries, shape[2]), np.empty(0, np.int64)
        squares, indices = np.full(shape, np.inf), np.full(shape if located else 0, -1)

        def store(label: int, rows: Array | slice, results: list[Array]) -> None:
            for whole, part in zip((squares, indices), results, strict=False):
                whole[label, rows, : part.shape[1]] = part

        counts = {label: min(k, stop - start) for label, (start, stop) in enumerate(self._spans) if stop > start}
        if self._low_dimensional:
            for label, count in counts.items():
                store(label, slice(None), self._low_dimensional[label].search(queries, count, located))
            return squares, indices
        closest = partial(self._graph.closest, located=located)
        norms, on_device = np.einsum("ij,ij->i", queries, queries), self._graph.to_device(queries.astype(np.float32))
        for label, count in counts.items():
            closeness, *positions = closest(on_device, self._blocks[label], count, double=False)
            store(label, slice(None), [-2 * closeness, *positions])
        squares += np.repeat(norms + 1, shape[2]).reshape(shape[1:])  # broadcasting along so short an axis is slow
        near = squares[:, :, 0] < REFINE_BELOW * norms
        for label in np.flatnonzero(near.any(axis=1)).tolist():
            rows = np.flatnonzero(near[label])
            near_queries = self._graph.to_device(queries[rows])
            closeness, *positions = closest(near_queries, self._blocks[label], counts[label], double=True)
            store(label, rows, [np.maximum(norms[rows, None] + 1 - 2 * closeness, 0), *positions])
        return squares, indices

    @cached_property
    def _padded_vectors(self) -> tuple[Array, Array]:
        """Return the vectors as classes x rows x width in float64, and their squared lengths, infinite in padding."""
        padded = np.zeros((len(self._spans), self._largest, self._vectors.shape[1]))
        lengths = np.full(padded.shape[:2], np.inf)
        for label, (start, stop) in enumerate(self._spans):
            padded[label, : stop - start] = self._vectors[start:stop]
            lengths[label, : stop - start] = (padded[label, : stop - start] ** 2).sum(axis=1)
        return padded, lengths

    def _squares_for_one_query(self, queries: Array, k: int) -> Array:
        padded, lengths = self._padded_vectors
        squares = lengths[:, None] - 2 * np.einsum("crw,qw->cqr", padded, queries) + (queries**2).sum(axis=1)[:, None]
        return np.asarray(np.maximum(np.sort(squares)[:, :, :k], 0))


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
