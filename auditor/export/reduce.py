"""Reduced precision. Only products with a weight matrix change: they are nearly all of the work."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from auditor.export.graph import CONTRIB, Builder, load, prune, save
from auditor.records.model import EXPORT_FILE, GRAPH_FILE, WEIGHTS_FILE, ModelInfo
from auditor.records.rows import Array
from auditor.store import write_record

_TINY = 1e-12


def write_reduced(export: Path, info: ModelInfo, precision: str, folder: Path) -> None:
    """Copy an fp32 export into `folder`, in `precision`."""
    shutil.copytree(export, folder, ignore=shutil.ignore_patterns(WEIGHTS_FILE), dirs_exist_ok=True)
    model = load(export / GRAPH_FILE)
    weights = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2}
    for node in model.graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:  # blocks that share their weights
            weights[node.output[0]] = weights[node.input[0]]
    kind = _Int8(model) if precision == "int8" else _Half(model)
    prepare = cache(kind.prepare)
    store = cache(lambda name: kind.store(numpy_helper.to_array(weights[name])))
    for node in list(model.graph.node):
        if node.op_type == "MatMul" and node.input[1] in weights and not node.name.startswith("pool:"):
            kind.multiply(prepare(node.input[0]), store(weights[node.input[1]].name), node.output.pop())
    prune(model, [each.name for each in model.graph.output])
    save(model, folder / GRAPH_FILE)
    write_record(folder / EXPORT_FILE, info.model_copy(update={"precision": precision}))


class _Half:
    """Sums, normalisations and attention stay in fp32, where they cannot overflow."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.build = Builder(model, "fp16")

    def store(self, weights: Array) -> list[str]:
        with np.errstate(over="ignore"):  # infinity reaches the outputs, where it is refused
            return [self.build.constant(weights, np.float16)]

    def prepare(self, states: str) -> list[str]:
        return [self.build("Cast", states, to=TensorProto.FLOAT16)]

    def multiply(self, states: list[str], weights: list[str], output: str) -> None:
        self.build("Cast", self.build("MatMul", *states, *weights), output=output, to=TensorProto.FLOAT)


class _Int8:
    """Each token has a scale of its own, so a row's result does not depend on its batch, and no rows set a range."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.build = Builder(model, "int8")
        self.one, self.middle = self.build.constant(1, np.float32), self.build.constant(128, np.uint8)

    def store(self, weights: Array) -> list[str]:
        # Processors without VNNI add pairs of products in 16 bits, and 2 x 255 x 64 is the most that fits.
        steps = np.maximum(np.abs(weights).max(axis=0), _TINY) / 64
        return [self.build.constant(np.rint(weights / steps), np.int8), self.build.constant(steps, np.float32)]

    def prepare(self, states: str) -> list[str]:
        build = self.build
        top = build("Max", build.along("ReduceMax", build("Abs", states), -1), build.constant(_TINY, np.float32))
        steps = build("Div", top, build.constant(127, np.float32))
        return [build("QuantizeLinear", build("Div", states, steps), self.one, self.middle), steps]

    def multiply(self, states: list[str], weights: list[str], output: str) -> None:
        inputs = (states[0], weights[0], self.one, weights[1], self.middle)
        self.build("Mul", self.build("MatMulIntegerToFloat", *inputs, domain=CONTRIB), states[1], output=output)
