"""Reads, inspects, edits, saves and runs ONNX graphs, for every stage of an export."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.records.model import WEIGHTS_FILE
from auditor.core.records.rows import Array

Feed = dict[str, Array]
Tensors = dict[str, Array]
CONTRIB = "com.microsoft"
TAP = "layer/"
"""An exported graph names the output of block 3 "layer/3", so that a later export can find it."""


@dataclass(frozen=True)
class ReferenceGraph:
    """The graph as the model's author defined it, with the outputs that every edited form must still give."""

    model: onnx.ModelProto
    taps: dict[str, str]  # the tensor that holds each layer asked for
    feeds: list[Feed]
    outputs: list[Tensors]  # for each feed, the logits and each tap's tensor


class GraphBuilder:
    """Appends nodes and constants to a graph, under names that start with `prefix`."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.graph, self.prefix, self.opsets = model.graph, prefix, model.opset_import
        taken = (int(node.name.rpartition(":")[2]) for node in self.graph.node if node.name.startswith(f"{prefix}:"))
        self.count = max(taken, default=0)
        self.opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))

    def _next_name(self) -> str:
        self.count += 1
        return f"{self.prefix}:{self.count}"

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), self._next_name()))
        return str(self.graph.initializer[-1].name)

    def __call__(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Append a node of this operator, and return the name of its output."""
        name = self._next_name()
        if attributes.get("domain") and all(entry.domain != CONTRIB for entry in self.opsets):
            self.opsets.append(helper.make_opsetid(CONTRIB, 1))
        self.graph.node.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def with_axis(self, kind: str, tensor: str, axis: int) -> str:
        """Append an operator over one axis, which is an attribute in older opsets and an input in newer ones."""
        if self.opset >= (13 if kind in ("ReduceSum", "Unsqueeze") else 18):
            return self(kind, tensor, self.constant([axis]))
        return self(kind, tensor, axes=[axis])


def set_outputs(model: onnx.ModelProto, widths: dict[str, int]) -> None:
    """Make these tensors of rows by width the only outputs, and drop what they do not need."""
    del model.graph.output[:]
    for name, width in widths.items():
        model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch_size", width]))
    prune(model, widths)


def rename(model: onnx.ModelProto, names: dict[str, str]) -> None:
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def prune(model: onnx.ModelProto, wanted: Iterable[str] | None = None) -> None:
    """Keep only what the `wanted` tensors need (by default the outputs), with the nodes in topological order."""
    graph = model.graph
    producers = {output: index for index, node in enumerate(graph.node) for output in node.output if output}
    order: dict[int, None] = {}
    needed = {output.name for output in graph.output} if wanted is None else set(wanted)
    stack = [producers[name] for name in sorted(needed) if name in producers]
    while stack:
        inputs = _inputs_with_subgraphs(graph.node[stack[-1]])
        needed.update(inputs)
        waiting = [producers[name] for name in inputs if name in producers and producers[name] not in order]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    nodes = [graph.node[index] for index in order]
    del graph.node[:]
    graph.node.extend(nodes)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    del graph.value_info[:]


def _inputs_with_subgraphs(node: onnx.NodeProto) -> list[str]:
    inner = [name for field in node.attribute for child in field.g.node for name in _inputs_with_subgraphs(child)]
    return [*node.input, *inner]


def load(path: Path) -> onnx.ModelProto:
    """Return the graph with its weights. onnx.load refuses weights behind a link, and both caches hold links."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.external_data:
            external = {entry.key: entry.value for entry in tensor.external_data}
            with _checked_weights_path(path, external["location"]).open("rb") as file:
                file.seek(int(external.get("offset", 0)))
                tensor.raw_data = file.read(int(external.get("length", -1)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def external_weights(graph: Path) -> list[Path]:
    """Return the files beside a graph that hold its weights."""
    try:
        tensors = onnx.load(graph, load_external_data=False).graph.initializer
    except Exception as error:  # protobuf's
        raise InputError("model_damaged", f"{graph} is damaged: {error}. Copy or export it again.") from None
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [_checked_weights_path(graph, name) for name in names]


def _checked_weights_path(graph: Path, location: str) -> Path:
    if Path(location).is_absolute() or ".." in Path(location).parts:
        message = f'{graph} takes its weights from "{location}", outside its folder. Export it again.'
        raise InputError("weights_outside_folder", message)
    return graph.parent / location


def save(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Write the graph, with its weights in a file beside it whatever their size: a graph's own file ends at 2 GB.

    Weights that are in that file already stay there, so a graph can be edited and saved again without reading them.
    Return a copy without the weights: protobuf frees no memory until the whole of `model` goes.
    """
    with path.with_name(WEIGHTS_FILE).open("ab") as file:
        for tensor in model.graph.initializer:
            data = tensor.raw_data
            if len(data) >= 1024 and tensor.data_type != onnx.TensorProto.INT64:  # loading needs shapes and indices
                file.write(bytes(-file.tell() % 64))
                onnx.external_data_helper.set_external_data(tensor, WEIGHTS_FILE, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return onnx.load(path, load_external_data=False)


def evaluate_tensors(model: onnx.ModelProto, tensors: list[str], feeds: list[Feed], path: Path) -> list[Tensors]:
    """Return these tensors for each feed. A copy of the graph is saved at `path`, beside its existing weights."""
    copy = deepcopy(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors))
    prune(copy, tensors)
    save(copy, path)
    return run_graph(path, feeds)


def run_graph(path: Path, feeds: list[Feed]) -> list[Tensors]:
    """Return every output of a saved graph, for each feed."""
    session = runtime.open_session(path, "cpu")
    names = [tensor.name for tensor in session.get_outputs()]
    dtypes = {tensor.name: np.int32 if tensor.type == "tensor(int32)" else np.int64 for tensor in session.get_inputs()}
    feeds = [{name: feed[name].astype(dtype) for name, dtype in dtypes.items()} for feed in feeds]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


class GraphIndex:
    """Looks up which node produces a tensor, which nodes consume it, and which tensors are constants."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.producers = {name: node for node in graph.node for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = {}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for name in node.input:
                self.consumers.setdefault(name, []).append(node)
            if node.op_type == "Constant":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def origin(self, name: str) -> str:
        """Return the tensor behind any Identity nodes, through which blocks read the weights that they share."""
        node = self.producers.get(name, NodeProto())
        return self.origin(node.input[0]) if node.op_type == "Identity" else name

    def producer(self, name: str) -> NodeProto:
        """Return the node that computes the tensor, past any casts, or else an empty node."""
        node = self.producers.get(name, NodeProto())
        return self.producer(node.input[0]) if node.op_type == "Cast" else node

    def consumer(self, node: NodeProto) -> NodeProto:
        """Return the only node that reads this node's values, past any casts, or else an empty node."""
        consumers = [user for name in node.output for user in self.consumers.get(name, []) if user.op_type != "Shape"]
        if len(consumers) != 1:
            return NodeProto()
        return self.consumer(consumers[0]) if consumers[0].op_type == "Cast" else consumers[0]

    def scalar(self, name: str) -> float | None:
        tensor = self.constants.get(name)
        return None if tensor is None or tensor.dims or not tensor.data_type else numpy_helper.to_array(tensor).item()


def attribute(node: NodeProto, name: str) -> object:
    return next((helper.get_attribute_value(field) for field in node.attribute if field.name == name), None)
