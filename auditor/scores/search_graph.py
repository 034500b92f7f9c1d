"""The ONNX graph that finds the rows of one block of reference vectors that lie nearest to each query."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor import runtime
from auditor.records.rows import Array

SORTED_ON_HOST = 256
"""On the CPU, numpy sorts a block of up to this many rows several times as fast as ONNX Runtime's TopK selects."""


@dataclass(frozen=True)
class Block:
    """Reference rows, held where the graph runs. On the CPU they are views, not copies."""

    start: int
    rows: int
    vectors: Any
    offsets: Any  # -|r|^2 / 2


class SearchGraph:
    """closeness = q.r - |r|^2 / 2, so that |q - r|^2 = |q|^2 - 2 closeness. One Gemm, then TopK."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._sessions: dict[tuple[bool, bool], Any] = {}
        session = self._session(double=False, select=True)
        self.provider: str = session.get_providers()[0]
        self.on_cpu = self.provider == runtime.CPU
        self._place = ("cpu", 0) if self.on_cpu else ("cuda", _card(session))

    def hold(self, array: Array) -> Any:
        """The array, on the device."""
        from onnxruntime import OrtValue

        return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), *self._place)

    def block(self, vectors: Array, start: int) -> Block:
        offsets = -0.5 * np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
        return Block(start, len(vectors), self.hold(vectors), self.hold(offsets))

    def closest(self, queries: Any, block: Block, k: int, *, double: bool, located: bool) -> list[Array]:
        """Each query's k largest closenesses, largest first, and if `located` their rows' positions."""
        feed = {"queries": queries, "vectors": block.vectors, "offsets": block.offsets}
        if self.on_cpu and not located and block.rows <= SORTED_ON_HOST:
            (closeness,) = self._session(double, select=False).run(None, feed)
            closeness.sort()
            return [closeness[:, : -k - 1 : -1]]
        feed["k"] = np.array([min(k, block.rows)], np.int64)
        closeness, places = self._session(double, select=True).run(None, feed)
        return [closeness, places + block.start] if located else [closeness]

    def _session(self, double: bool, select: bool) -> Any:
        if (double, select) not in self._sessions:
            self._sessions[double, select] = runtime.open_session(_graph(double, select), self._device)
        return self._sessions[double, select]


def _card(session: Any) -> int:
    return int(session.get_provider_options()[runtime.CUDA]["device_id"])


def _graph(double: bool, select: bool) -> bytes:
    from onnx import TensorProto, helper

    kind, declare = TensorProto.DOUBLE if double else TensorProto.FLOAT, helper.make_tensor_value_info
    inputs = [
        declare("queries", kind, ["rows", "width"]),
        declare("vectors", TensorProto.FLOAT, ["block", "width"]),
        declare("offsets", TensorProto.DOUBLE, ["block"]),
    ]
    operands = ["queries", "cast", "offsets"] if double else ["queries", "vectors", "cast"]
    nodes = [
        helper.make_node("Cast", ["vectors" if double else "offsets"], ["cast"], to=kind),
        helper.make_node("Gemm", operands, ["closeness"], transB=1),
    ]
    outputs = [declare("closeness", kind, ["rows", "block"])]
    if select:
        inputs.append(declare("k", TensorProto.INT64, [1]))
        nodes.append(helper.make_node("TopK", ["closeness", "k"], ["largest", "places"]))
        outputs = [declare("largest", kind, ["rows", "kept"]), declare("places", TensorProto.INT64, ["rows", "kept"])]
    graph = helper.make_graph(nodes, "nearest", inputs, outputs)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )
