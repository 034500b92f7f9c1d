"""Pools a layer's tokens into one vector: as graph nodes, and again in numpy to check those nodes."""

import numpy as np
import onnx

from auditor.core.records.rows import Array
from auditor.exporter.graph import GraphBuilder

FLAT_WIDTH = 4096


def add_pooling(
    build: GraphBuilder, tensor: str, shape: tuple[int, ...], pooling: str, max_length: int, output: str
) -> int:
    """Pool `tensor`, which has `shape` for some batch, into `output`, and return the vector's width."""
    width = shape[-1]
    tensor = build("Cast", tensor, to=onnx.TensorProto.FLOAT)
    if len(shape) == 2:  # the pooler and the classifier have no token axis
        build("Identity", tensor, output=output)
        return width
    if pooling == "first":
        build("Gather", tensor, build.constant(0), axis=1, output=output)
        return width
    weights = build.with_axis("Unsqueeze", build("Cast", "attention_mask", to=onnx.TensorProto.FLOAT), 1)
    if pooling == "last":
        tokens_so_far = build("CumSum", weights, build.constant(2))
        is_complete = build("Equal", tokens_so_far, build.with_axis("ReduceSum", weights, 2))
        weights = build("Mul", weights, build("Cast", is_complete, to=onnx.TensorProto.FLOAT))
    elif pooling == "mean":
        weights = build("Div", weights, build.with_axis("ReduceSum", weights, 2))
    else:
        rotation, signs, folds = _projection(width, max_length)
        tokens = build("Gather", build("Shape", "attention_mask"), build.constant([1]))
        start = build.constant([0])
        signed = build("Slice", build.constant(signs, np.float32), start, tokens)
        folded = build("Slice", build.constant(folds, np.float32), start, tokens, build.constant([1]))
        tensor = build("Mul", build("MatMul", tensor, build.constant(rotation, np.float32)), signed)
        weights = build("Mul", weights, folded)
        width *= len(folds)
    build("Flatten", build("MatMul", weights, tensor), output=output)
    return width


def pool(states: Array, mask: Array, pooling: str, max_length: int) -> Array:
    """Return in numpy what the nodes of `add_pooling` must compute, to check them."""
    if states.ndim == 2:
        return states
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return np.asarray(states[np.arange(len(states)), mask.cumsum(axis=1).argmax(axis=1)])
    states = states * mask[:, :, None]
    if pooling == "mean":
        return np.asarray(states.sum(axis=1) / mask.sum(axis=1, keepdims=True))
    rotation, signs, folds = _projection(states.shape[2], max_length)
    tokens = states.shape[1]
    return np.asarray(folds[:, :tokens] @ (states @ rotation * signs[:tokens])).reshape(len(states), -1)


def _projection(width: int, max_length: int) -> tuple[Array, Array, Array]:
    """Return the rotation, signs and slots that sketch the concatenated tokens, keeping inner products on average.

    Each token is rotated, its numbers get random signs that depend on its position, and position t is added into
    slot t mod slots. The signs make the terms between different positions cancel. The rotation spreads the few huge
    dimensions of a transformer over all, so that the error shrinks with the whole width and not just with the slots.
    """
    random = np.random.RandomState(0)  # the one generator whose stream numpy never changes
    rotation = np.linalg.qr(random.standard_normal((width, width)))[0]
    signs = random.choice([-1.0, 1.0], (max_length, width))
    slots = min(max(FLAT_WIDTH // width, 1), max_length)
    return rotation, signs, np.arange(max_length) % slots == np.arange(slots)[:, None]
