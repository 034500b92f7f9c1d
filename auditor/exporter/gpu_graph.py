"""Adapts an exported graph to CUDA's attention kernels as it is loaded.

This is no part of an export, since it would slow the CPU down, and since older baselines need it too.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from auditor.core.records.model import WEIGHTS_FILE
from auditor.exporter.fusion import BIAS, FUSED, LEAST_BIAS, MASKED, attention_nodes
from auditor.exporter.graph import GraphBuilder, prune

ALIGNMENT = 16
"""The memory-efficient kernel takes a bias only at multiples of this length. The unfused one stores every score."""

_MASKING = {onnx.TensorProto.FLOAT: (LEAST_BIAS, np.float32), onnx.TensorProto.FLOAT16: (MASKED, np.float16)}


class GpuGraph(NamedTuple):
    graph: Path | bytes
    weights: Path | None  # the folder with the weights of a graph in bytes
    is_fused: bool  # whether all of its attention is


def load_for_gpu(path: Path) -> GpuGraph:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    is_fused = all(node.op_type != "Softmax" for node in model.graph.node)
    biased = [node for node in attention_nodes(model, BIAS) if node.name.startswith(f"{FUSED}:")]
    if not biased:
        return GpuGraph(path, None, is_fused)
    _align(model, biased)
    weights = path.with_name(WEIGHTS_FILE).resolve()  # for bytes, ONNX Runtime follows no link out of the folder
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = weights.name
    return GpuGraph(model.SerializeToString(), weights.parent, is_fused)


def _align(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    """Pad each node's tokens to a multiple of ALIGNMENT. The bias hides the new keys, and the new outputs are cut."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in inferred}
    build = GraphBuilder(model, "align")
    zero, one = build.constant([0]), build.constant([1])
    tokens = build("Gather", build("Shape", "attention_mask"), one)
    extra = build("Mod", build("Neg", tokens), build.constant(ALIGNMENT))
    # Pad takes the amounts before each axis, and then those after each.
    after_tokens = build("Mul", extra, build.constant([0, 0, 0, 0, 1, 0]))
    after_queries_and_keys = build("Mul", extra, build.constant([0, 0, 0, 0, 0, 0, 1, 1]))

    @cache
    def padded_bias(bias: str) -> str:
        return build("Pad", bias, after_queries_and_keys, build.constant(*_MASKING[types[bias]]))

    for node in nodes:
        if types.get(node.input[BIAS]) not in _MASKING:
            continue
        node.input[:3] = [build("Pad", name, after_tokens) for name in node.input[:3]]
        node.input[BIAS] = padded_bias(node.input[BIAS])
        output = node.output[0]
        node.output[0] = f"{output} with padding"
        build("Slice", node.output[0], zero, tokens, one, output=output)
    prune(model)
