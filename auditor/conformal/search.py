"""Exact nearest neighbours in each class, in blocks, so that memory does not grow with rows times reference rows."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NoReturn

import numpy as np

from auditor.conformal.narrow_search import WIDEST, narrow_index
from auditor.conformal.search_graph import SearchGraph
from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.records.rows import Array

BLOCK_ROWS = {"cpu": 2048, "cuda": 65_536}
TILE_CELLS = {"cpu": 2**20, "cuda": 2**27}
"""Queries times block rows in one run. On the CPU a tile, and a fifth as many cells of queries, stay in the cache."""
RESULT_CELLS = 2**22
NEAR = 0.01
"""float32 gets |q - r|^2 wrong by about 2e-7 |q|^2. Below NEAR |q|^2 that matters, so float64 searches again."""
FEW_NUMBERS = 2**22
"""For one text and up to so many numbers, one product for all classes beats a run of the graph for each."""
CHECKED_ROWS, GPU_TOLERANCE = 4, 2e-5


class ClassIndex:
    """`vectors` are float32 and sorted by class; class c is `vectors[starts[c] : starts[c + 1]]`."""

    def __init__(self, vectors: Array, starts: Array, device: str) -> None:
        self._graph = SearchGraph(device)
        self._starts, self._checked = starts, set[bool]()
        self.provider = self._graph.provider
        self._spans = list(pairwise(starts.tolist()))
        self._largest = int(np.diff(starts).max())
        self._vectors, self._padded_numbers = vectors, len(self._spans) * self._largest * vectors.shape[1]
        place = "cpu" if self._graph.on_cpu else "cuda"
        step = BLOCK_ROWS[place]
        self._tile_rows = TILE_CELLS[place] // max(min(step, self._largest), min(step, 5 * vectors.shape[1]))
        self._fitting_rows = np.inf  # halves whenever memory runs out
        self._narrow = []
        if self._graph.on_cpu and vectors.shape[1] <= WIDEST:
            self._narrow = [narrow_index(vectors[start:stop], start) for start, stop in self._spans]
            self._tile_rows = 8192
        else:
            try:
                self._blocks = [
                    [self._graph.block(vectors[at : min(at + step, stop)], at) for at in range(start, stop, step)]
                    for start, stop in self._spans
                ]
            except Exception as error:  # ONNX Runtime's errors have no common base
                self._refuse(error, f"{len(vectors):,} reference vectors do not fit")

    def _refuse(self, error: Exception, too_large: str) -> NoReturn:
        if self._graph.on_cpu:
            raise error
        if runtime.out_of_memory(error):
            raise InputError(f"k-NN: {too_large} in the GPU's memory. Free some, or use --device cpu.") from None
        raise InputError(f"The k-NN fails on the GPU: {str(error).strip()[-300:]}. Use --device cpu.") from None

    def in_chunks(self, job: Callable[[slice], None], rows: int, k: int) -> None:
        """Call `job` on every core, with ranges of as many rows as `search` should be given at once."""
        most = max(32, min(self._tile_rows, RESULT_CELLS // (len(self._spans) * min(k, self._largest))))
        workers = max(1, min(runtime.threads() if self._graph.on_cpu else 2, rows // 128))
        count = -(-rows // (most * workers)) * workers
        list(
            runtime.in_threads(
                job, [slice(rows * at // count, rows * (at + 1) // count) for at in range(count)], workers
            )
        )

    def search(self, queries: Array, k: int, *, located: bool = False) -> tuple[Array, Array]:
        """Squared Euclidean distances from float64 queries, classes x rows x k, nearest first, and their positions.

        k is cut to the largest class's size. A smaller class is padded with infinity and -1.
        Positions are empty unless `located`.
        """
        if len(queries) > max(self._fitting_rows, 1):
            halves = [self.search(half, k, located=located) for half in np.array_split(queries, 2)]
            squares, places = zip(*halves, strict=True)
            return np.concatenate(squares, axis=1), np.concatenate(places, axis=1) if located else places[0]
        try:
            found = self._search(queries, k, located)
        except Exception as error:  # ONNX Runtime's errors have no common base
            if len(queries) < 2 or not runtime.out_of_memory(error):
                self._refuse(error, "the search for one row does not fit")
            self._fitting_rows = min(self._fitting_rows, len(queries) // 2)
            return self.search(queries, k, located=located)
        if not self._graph.on_cpu and located not in self._checked and len(queries):
            self._compare_with_cpu(queries, *found)
            self._checked.add(located)
        return found

    def _compare_with_cpu(self, queries: Array, squares: Array, places: Array) -> None:
        """For a few rows. Ties may be located otherwise, so a position need only lie at its distance."""
        rows = np.unique(np.linspace(0, len(queries) - 1, CHECKED_ROWS).astype(int))
        expected, _ = ClassIndex(self._vectors, self._starts, "cpu").search(queries[rows], squares.shape[2])
        claims = [squares[:, rows]]
        if places.size:
            claims.append(np.stack([((self._vectors[at] - queries[rows, None]) ** 2).sum(2) for at in places[:, rows]]))
        exists = np.isfinite(expected)
        allowed = GPU_TOLERANCE * (1 + expected + (queries[rows] ** 2).sum(axis=1, keepdims=True))
        gaps = np.abs(np.array(claims)[:, exists] - expected[exists])
        if not (gaps <= allowed[exists]).all():
            raise InputError(
                f"The GPU and the CPU disagree in the k-NN: their squared distances differ by {gaps.max():.2g}. "
                "Check the card, or use --device cpu."
            )

    def _search(self, queries: Array, k: int, located: bool) -> tuple[Array, Array]:
        shape = len(self._spans), len(queries), min(k, self._largest)
        if self._graph.on_cpu and not located and len(queries) == 1 and self._padded_numbers <= FEW_NUMBERS:
            return self._search_few(queries, shape[2]), np.empty(0, np.int64)
        squares, places = np.full(shape, np.inf), np.full(shape if located else 0, -1)

        def put(label: int, rows: Array | slice, found: list[Array]) -> None:
            for whole, part in zip((squares, places), found, strict=False):
                whole[label, rows, : part.shape[1]] = part

        counts = {label: min(k, stop - start) for label, (start, stop) in enumerate(self._spans) if stop > start}
        if self._narrow:
            for label, count in counts.items():
                put(label, slice(None), self._narrow[label].search(queries, count, located))
            return squares, places
        norms, held = np.einsum("ij,ij->i", queries, queries), self._graph.hold(queries.astype(np.float32))
        for label, count in counts.items():
            closeness, *where = self._graph.closest(held, self._blocks[label], count, double=False, located=located)
            put(label, slice(None), [-2 * closeness, *where])
        squares += np.repeat(norms + 1, shape[2]).reshape(shape[1:])  # broadcasting along so short an axis is slow
        near = squares[:, :, 0] < NEAR * norms
        for label in np.flatnonzero(near.any(axis=1)).tolist():
            rows = np.flatnonzero(near[label])
            again, blocks = self._graph.hold(queries[rows]), self._blocks[label]
            closeness, *where = self._graph.closest(again, blocks, counts[label], double=True, located=located)
            put(label, rows, [np.maximum(norms[rows, None] + 1 - 2 * closeness, 0), *where])
        return squares, places

    @cached_property
    def _padded(self) -> tuple[Array, Array]:
        """Classes x rows x width in float64, and the squared lengths, which are infinite past a class's end."""
        padded = np.zeros((len(self._spans), self._largest, self._vectors.shape[1]))
        lengths = np.full(padded.shape[:2], np.inf)
        for label, (start, stop) in enumerate(self._spans):
            padded[label, : stop - start] = self._vectors[start:stop]
            lengths[label, : stop - start] = (padded[label, : stop - start] ** 2).sum(axis=1)
        return padded, lengths

    def _search_few(self, queries: Array, k: int) -> Array:
        padded, lengths = self._padded
        squares = lengths[:, None] - 2 * np.einsum("crw,qw->cqr", padded, queries) + (queries**2).sum(axis=1)[:, None]
        return np.asarray(np.maximum(np.sort(squares)[:, :, :k], 0))
