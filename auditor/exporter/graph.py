"""A model's graph on its way to an export, and the small edits that every stage needs."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.records.model import WEIGHTS_FILE
from auditor.core.records.rows import Array

Feed = dict[str, Array]
CONTRIB = "com.microsoft"
TAP = "layer/"
"""An exported graph names the output of block 3 "layer/3", so that a later export can find it."""


@dataclass(frozen=True)
class Original:
    """The graph as the model's maker defined it, with the answers that every edited form must still give."""

    model: onnx.ModelProto
    taps: dict[str, str]  # the tensor that holds each layer asked for
    feeds: list[Feed]
    answers: list[dict[str, Array]]  # for each feed, the logits and each tap's tensor


class Builder:
    """Appends nodes and constants to a graph, under names that start with `prefix`."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.graph, self.prefix, self.opsets = model.graph, prefix, model.opset_import
        self.count = max(
            (int(node.name.rpartition(":")[2]) for node in self.graph.node if node.name.startswith(f"{prefix}:")),
            default=0,
        )
        self.opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))

    def _name(self) -> str:
        self.count += 1
        return f"{self.prefix}:{self.count}"

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), self._name()))
        return str(self.graph.initializer[-1].name)

    def __call__(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        name = self._name()
        if attributes.get("domain") and all(entry.domain != CONTRIB for entry in self.opsets):
            self.opsets.append(helper.make_opsetid(CONTRIB, 1))
        self.graph.node.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def along(self, kind: str, tensor: str, axis: int, **attributes: Any) -> str:
        """An operator whose axes moved from an attribute to an input in some opset."""
        if self.opset >= (13 if kind in ("ReduceSum", "Unsqueeze") else 18):
            return self(kind, tensor, self.constant([axis]), **attributes)
        return self(kind, tensor, axes=[axis], **attributes)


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


def prune(model: onnx.ModelProto, wanted: Iterable[str]) -> None:
    """Keep only what the `wanted` tensors need, with the nodes in an order in which they can run."""
    graph = model.graph
    makers = {output: place for place, node in enumerate(graph.node) for output in node.output if output}
    order: dict[int, None] = {}
    needed = set(wanted)
    stack = [makers[name] for name in sorted(needed) if name in makers]
    while stack:
        inputs = _reads(graph.node[stack[-1]])
        needed.update(inputs)
        waiting = [makers[name] for name in inputs if name in makers and makers[name] not in order]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    nodes = [graph.node[place] for place in order]
    del graph.node[:]
    graph.node.extend(nodes)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]
    del graph.value_info[:]


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, with those of its branches."""
    inner = [name for attribute in node.attribute for each in attribute.g.node for name in _reads(each)]
    return [*node.input, *inner]


def load(path: Path) -> onnx.ModelProto:
    """The graph with its weights. onnx.load refuses weights behind a link, and both caches hold links."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.external_data:
            place = {entry.key: entry.value for entry in tensor.external_data}
            with weights_file(path, place["location"]).open("rb") as file:
                file.seek(int(place.get("offset", 0)))
                tensor.raw_data = file.read(int(place.get("length", -1)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def weights_file(graph: Path, location: str) -> Path:
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise InputError(f'{graph} takes its weights from "{location}", outside its folder. Export it again.')
    return graph.parent / location


def save(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Write the graph, with its weights in a file beside it whatever their size: a graph's own file ends at 2 GB.

    Weights that are in that file already stay there, so a graph can be edited and saved again without reading them.
    Returns a copy without the weights: protobuf frees no memory until the whole of `model` goes.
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


def look_at(model: onnx.ModelProto, tensors: list[str], feeds: list[Feed], path: Path) -> list[dict[str, Array]]:
    """These tensors for each feed. The graph's weights lie beside `path` already, and a copy of it is saved there."""
    copy = deepcopy(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors))
    prune(copy, tensors)
    save(copy, path)
    return run(path, feeds)


def run(path: Path, feeds: list[Feed]) -> list[dict[str, Array]]:
    """Every output of a saved graph, for each feed."""
    session = runtime.open_session(path, "cpu")
    names = [each.name for each in session.get_outputs()]
    kinds = {each.name: np.int32 if each.type == "tensor(int32)" else np.int64 for each in session.get_inputs()}
    feeds = [{name: feed[name].astype(kind) for name, kind in kinds.items()} for feed in feeds]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]
