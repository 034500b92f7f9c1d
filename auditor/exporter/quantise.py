"""Rewrites a graph's matrix products in int8."""

from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from auditor.exporter.graph import CONTRIB, GraphBuilder, GraphIndex, prune

_TINY = 1e-12


def quantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise the products with a weight matrix to int8. They are nearly all of the work.

    Each token has a scale of its own, so a row's result does not depend on its batch, and no rows set a range.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2}
    index, build = GraphIndex(model.graph), GraphBuilder(model, "int8")
    one, zero_point = build.constant(1, np.float32), build.constant(128, np.uint8)

    @cache
    def quantised_weights(name: str) -> tuple[str, str]:
        values = numpy_helper.to_array(weights[name])
        # Processors without VNNI add pairs of products in 16 bits, and 2 x 255 x 64 is the most that fits.
        steps = np.maximum(np.abs(values).max(axis=0), _TINY) / 64
        return build.constant(np.rint(values / steps), np.int8), build.constant(steps, np.float32)

    @cache
    def quantised_states(states: str) -> tuple[str, str]:
        top = build("Max", build.with_axis("ReduceMax", build("Abs", states), -1), build.constant(_TINY, np.float32))
        steps = build("Div", top, build.constant(127, np.float32))
        return build("QuantizeLinear", build("Div", states, steps), one, zero_point), steps

    for node in list(model.graph.node):
        if node.op_type == "MatMul" and index.origin(node.input[1]) in weights and not node.name.startswith("pool:"):
            states, state_steps = quantised_states(node.input[0])
            matrix, steps = quantised_weights(index.origin(node.input[1]))
            product = build("MatMulIntegerToFloat", states, matrix, one, steps, zero_point, domain=CONTRIB)
            build("Mul", product, state_steps, output=node.output.pop())
    prune(model)
    return model
