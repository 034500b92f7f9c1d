"""Finds the reference vectors nearest to each query with a small ONNX graph, one block of vectors at a time.

The graphs are in graphs/, each as ONNX text and compiled. They are compiled ahead of time because importing onnx takes
0.7 s, and a run from a baseline needs it for nothing else. tests/support/search_graphs.py compiles them again.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from auditor.core import runtime
from auditor.core.records.rows import Array


@dataclass(frozen=True)
class Block:
    """Reference rows, held where the graph runs. On the CPU they are views, not copies."""

    start: int
    rows: int
    vectors: Any
    offsets: Any  # (1 - |r|^2) / 2
    unit: bool  # every offset is lost in float32's rounding, so that it need not be added


class SearchGraph:
    """Computes closeness = q.r + (1 - |r|^2) / 2, from which |q - r|^2 = |q|^2 + 1 - 2 closeness.

    Each run takes one core: callers spread their queries over threads.
    """

    def __init__(self, device: str) -> None:
        self.provider = runtime.provider(device)
        self.on_cpu = self.provider == runtime.CPU
        self._device = device
        self._location = ("cpu", 0) if self.on_cpu else ("cuda", runtime.gpu_index(device))

    def to_device(self, array: Array) -> Any:
        from onnxruntime import OrtValue

        return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), *self._location)

    def block(self, vectors: Array, start: int) -> Block:
        offsets = (1 - np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)) / 2
        is_unit = np.abs(offsets).max() < 1e-7
        return Block(start, len(vectors), self.to_device(vectors), self.to_device(offsets), is_unit)

    def closest(self, queries: Any, blocks: list[Block], k: int, *, double: bool, located: bool) -> list[Array]:
        """Return each query's k largest closenesses, largest first, and if `located` the indices of their rows."""
        if self.on_cpu and not located:
            best = None
            for block in blocks:
                best = largest_k(self._run_on_block(queries, block, double)[0], k, best)
            return [np.asarray(best)]
        merged: list[Array] = []
        for block in blocks:
            values, indices = self._run_on_block(queries, block, double, min(k, block.rows))
            indices += block.start
            if merged:
                values, indices = np.hstack([merged[0], values]), np.hstack([merged[1], indices])
                order = np.argsort(-values, axis=1, kind="stable")[:, :k]
                values, indices = (np.take_along_axis(array, order, axis=1) for array in (values, indices))
            merged = [values, indices]
        return merged if located else merged[:1]

    def _run_on_block(self, queries: Any, block: Block, double: bool, k: int | None = None) -> list[Array]:
        """Return the closeness to every row of the block or, given k, the k largest and their indices."""
        graph, feed = "unit", {"queries": queries, "vectors": block.vectors}
        if double or not block.unit:
            graph, feed["offsets"] = "double" if double else "float", block.offsets
        if k:
            graph, feed["k"] = f"{graph}_top_k", np.array([k], np.int64)
        return list(_session(self._device, graph).run(None, feed))


def largest_k(values: Array, k: int, earlier: Array | None = None) -> Array:
    """Return each row's k largest values, largest first, among `values` and the `earlier` k largest.

    On the CPU this is faster than ONNX Runtime's TopK. Only the few values are sorted that reach a bound:
    the k-th largest so far, or else the k-th largest of some groups' maxima.

    >>> largest_k(np.arange(1400.0).reshape(2, 700), 2).tolist()
    [[699.0, 698.0], [1399.0, 1398.0]]
    """
    if earlier is not None:
        values = np.hstack([earlier, _values_at_least(values, earlier[:, -1:])])
    elif values.shape[1] > max(640, 16 * k):
        maxima = values
        while (half := maxima.shape[1] // 2) >= max(24, 3 * k):
            maxima = np.maximum(maxima[:, :half], maxima[:, half : 2 * half])
        values = _values_at_least(values, np.sort(maxima)[:, -k, None])
    values.sort()
    return values[:, : -k - 1 : -1]


def _values_at_least(values: Array, bounds: Array) -> Array:
    """Return each row's values that are at least its bound, padded with minus infinity."""
    rows, columns = values.shape
    indices = np.flatnonzero(values >= bounds.copy())
    counts = np.diff(np.searchsorted(indices, np.arange(rows + 1) * columns))
    selected = np.full((rows, counts.max()), -np.inf, values.dtype)
    selected[np.arange(selected.shape[1]) < counts[:, None]] = values.ravel()[indices]
    return selected


@cache
def _session(device: str, graph: str) -> Any:
    return runtime.open_session((files("auditor.conformal") / "graphs" / f"{graph}.onnx").read_bytes(), device, cores=1)
