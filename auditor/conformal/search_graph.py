"""The ONNX graph that finds the rows of one block of reference vectors that lie nearest to each query."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from auditor.conformal.small_graph import DOUBLE, FLOAT, INT64, Tensor, model, node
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
    """closeness = q.r + (1 - |r|^2) / 2, so that |q - r|^2 = |q|^2 + 1 - 2 closeness. One Gemm, then TopK.

    Each run takes one core: callers spread their queries over threads.
    """

    def __init__(self, device: str) -> None:
        self.provider = runtime.provider(device)
        self.on_cpu = self.provider == runtime.CPU
        self._device = device
        self._place = ("cpu", 0) if self.on_cpu else ("cuda", runtime.card_of(device))

    def hold(self, array: Array) -> Any:
        """The array, on the device."""
        from onnxruntime import OrtValue

        return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), *self._place)

    def block(self, vectors: Array, start: int) -> Block:
        offsets = (1 - np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)) / 2
        return Block(start, len(vectors), self.hold(vectors), self.hold(offsets), np.abs(offsets).max() < 1e-7)

    def closest(self, queries: Any, blocks: list[Block], k: int, *, double: bool, located: bool) -> list[Array]:
        """Each query's k largest closenesses, largest first, and if `located` their rows' positions."""
        if self.on_cpu and not located:
            best = None
            for block in blocks:
                best = largest(self._run(queries, block, double)[0], k, best)
            return [np.asarray(best)]
        found: list[Array] = []
        for block in blocks:
            values, places = self._run(queries, block, double, min(k, block.rows))
            places += block.start
            if found:
                values, places = np.hstack([found[0], values]), np.hstack([found[1], places])
                order = np.argsort(-values, axis=1, kind="stable")[:, :k]
                values, places = (np.take_along_axis(each, order, axis=1) for each in (values, places))
            found = [values, places]
        return found if located else found[:1]

    def _run(self, queries: Any, block: Block, double: bool, k: int | None = None) -> list[Array]:
        feed = {"queries": queries, "vectors": block.vectors}
        if double or not block.unit:
            feed["offsets"] = block.offsets
        if k:
            feed["k"] = np.array([k], np.int64)
        return list(_session(self._device, double, "offsets" in feed, "k" in feed).run(None, feed))


def largest(values: Array, k: int, earlier: Array | None = None) -> Array:
    """Each row's k largest values, largest first, among `values` and the `earlier` k largest.

    On the CPU this is faster than ONNX Runtime's TopK. Only the few values are sorted that reach a bound:
    the k-th largest so far, or else the k-th largest of some groups' maxima.

    >>> largest(np.arange(1400.0).reshape(2, 700), 2).tolist()
    [[699.0, 698.0], [1399.0, 1398.0]]
    """
    if earlier is not None:
        values = np.hstack([earlier, _reaching(values, earlier[:, -1:])])
    elif values.shape[1] > max(640, 16 * k):
        maxima = values
        while (half := maxima.shape[1] // 2) >= max(24, 3 * k):
            maxima = np.maximum(maxima[:, :half], maxima[:, half : 2 * half])
        values = _reaching(values, np.sort(maxima)[:, -k, None])
    values.sort()
    return values[:, : -k - 1 : -1]


def _reaching(values: Array, bounds: Array) -> Array:
    """Each row's values that reach its bound, padded with minus infinity."""
    rows, columns = values.shape
    places = np.flatnonzero(values >= bounds.copy())
    counts = np.diff(np.searchsorted(places, np.arange(rows + 1) * columns))
    few = np.full((rows, counts.max()), -np.inf, values.dtype)
    few[np.arange(few.shape[1]) < counts[:, None]] = values.ravel()[places]
    return few


@cache
def _session(device: str, double: bool, offset: bool, select: bool) -> Any:
    return runtime.open_session(search_model(double, offset, select), device, cores=1)


def search_model(double: bool, offset: bool, select: bool) -> bytes:
    kind = DOUBLE if double else FLOAT
    operands: dict[str, Tensor] = {"queries": (kind, "rows", "width"), "vectors": (FLOAT, "block", "width")}
    if offset:
        operands["offsets"] = DOUBLE, "block"
    casts = {name: f"{name}_cast" for name, tensor in operands.items() if tensor[0] != kind}
    nodes = [node("Cast", [name], [cast], to=kind) for name, cast in casts.items()]
    nodes.append(node("Gemm", [casts.get(name, name) for name in operands], ["closeness"], transB=1))
    if not select:
        return model(nodes, operands, {"closeness": (kind, "rows", "block")})
    nodes.append(node("TopK", ["closeness", "k"], ["largest", "places"]))
    outputs: dict[str, Tensor] = {"largest": (kind, "rows", "kept"), "places": (INT64, "rows", "kept")}
    return model(nodes, operands | {"k": (INT64, 1)}, outputs)
