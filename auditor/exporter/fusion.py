"""Rewrites a graph to compute the same in less time. The exporter checks the result, and can do without it.

ONNX Runtime fuses activations and biases itself when it loads a graph. Its offline optimiser would fuse attention,
but with the three projections, which it then multiplies row by row and head by head: slower than no fusion on a CPU.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper

from auditor.core.records.model import GRAPH_FILE, UNPADDED_FILE
from auditor.core.records.rows import Array
from auditor.exporter.graph import CONTRIB, Feed, GraphBuilder, GraphIndex, attribute, evaluate_tensors, prune, rename

KEY_MASK, BIAS = 4, 5  # among the inputs of MultiHeadAttention
FUSED = "attention"  # how the names of our own attention nodes start
LEAST_BIAS = -1e30
MASKED = -3e4  # the least bias in fp16: half of its range, so that a score can be added to it
_HEADS_FIRST = [0, 2, 1, 3]  # rows, tokens, heads, width <-> rows, heads, tokens, width
_TOKEN_BY_TOKEN = {"Add", "Mul", "Div", "Pow", "Erf", "Tanh", "Relu", "Cast", "Identity", "LayerNormalization"}
_FEW_TOKENS = 5
_LONGEST_CAUSAL = 12_288  # tokens. A longer bias would take gigabytes to inspect, so it stays.


def fuse_attention(model: onnx.ModelProto, heads: int) -> None:
    """Replace each softmax(q k' * scale + biases) v with one MultiHeadAttention node."""
    index, build = GraphIndex(model.graph), GraphBuilder(model, FUSED)
    bias_shape = ""
    bias_for: dict[tuple[str, ...], str] = {}

    def heads_joined(name: str, back: list[int]) -> str:
        """Return the tensor as rows x tokens x all heads' width. `back` is the order with tokens before heads."""
        transpose = index.producer(name)
        if transpose.op_type == "Transpose" and attribute(transpose, "perm") == [back.index(axis) for axis in range(4)]:
            split = index.producer(transpose.input[0])
            if split.op_type == "Reshape":
                return str(split.input[0])
        return build("Reshape", build("Transpose", name, perm=back), build.constant([0, 0, -1]))

    for softmax in [node for node in model.graph.node if node.op_type == "Softmax"]:
        weighted_sum = index.consumer(softmax)
        transpose = index.consumer(weighted_sum)
        reshape = index.consumer(transpose)
        node, biases, scale = index.producer(softmax.input[0]), [], 1.0
        while node.op_type == "Add":
            biases.append(node.input[1])
            node = index.producer(node.input[0])
        if node.op_type in ("Mul", "Div") and (factor := index.scalar(node.input[1])):
            scale = factor if node.op_type == "Mul" else 1 / factor
            node = index.producer(node.input[0])
        kinds = (node.op_type, weighted_sum.op_type, reshape.op_type)
        if kinds != ("MatMul", "MatMul", "Reshape") or attribute(transpose, "perm") != _HEADS_FIRST or not biases:
            continue
        bias_shape = bias_shape or build("Gather", build("Shape", "attention_mask"), build.constant([1, 1]))
        if tuple(biases) not in bias_for:
            bias_for[tuple(biases)] = build("Expand", build("Sum", *biases), bias_shape)
        query, value = (heads_joined(name, _HEADS_FIRST) for name in (node.input[0], weighted_sum.input[1]))
        inputs = (query, heads_joined(node.input[1], [0, 3, 1, 2]), value, "", "", bias_for[tuple(biases)])
        build("MultiHeadAttention", *inputs, output=reshape.output.pop(), domain=CONTRIB, num_heads=heads, scale=scale)
    prune(model)


def attention_nodes(model: onnx.ModelProto, input_index: int) -> list[NodeProto]:
    """Return the fused attention nodes that have an input at this index."""
    fused = (node for node in model.graph.node if node.op_type == "MultiHeadAttention")
    return [node for node in fused if any(node.input[input_index : input_index + 1])]


def cap_biases(model: onnx.ModelProto) -> None:
    """Keep each attention bias above LEAST_BIAS, so that a fully masked row is not NaN on a GPU.

    CUDA's memory-efficient kernel multiplies the bias by log2(e), which turns float32's least number into minus
    infinity. A sliding window makes fully masked rows in padding.
    """
    index, build = GraphIndex(model.graph), GraphBuilder(model, "cap")
    capped = cache(lambda bias: build("Max", bias, build.constant(LEAST_BIAS, np.float32)))
    for node in attention_nodes(model, BIAS):
        if index.producer(node.input[BIAS]).op_type != "Max":
            node.input[BIAS] = capped(node.input[BIAS])
    prune(model)


def skip_unread_tokens(model: onnx.ModelProto) -> None:
    """Where only the first token of a tensor is ever read, compute it for that token alone.

    Most heads read the first token. Unless a vector is taken from all tokens of the last block, that block's output
    projection and feed-forward part, three quarters of its work, are then needed for no other token.
    """
    index, build = GraphIndex(model.graph), GraphBuilder(model, "first")
    outputs = [output.name for output in model.graph.output]
    first_only: dict[str, NodeProto] = {}  # by output

    def reads_first_token(node: NodeProto) -> bool:
        if node.op_type == "Gather":
            return attribute(node, "axis") == 1 and index.scalar(node.input[1]) == 0
        return node.output[0] in first_only

    for node in reversed(model.graph.node):
        linear = node.op_type == "MatMul" and node.input[1] in index.constants
        name = node.output[0]
        is_per_token = linear or node.op_type in _TOKEN_BY_TOKEN
        is_intermediate = name not in outputs and name not in index.constants
        if is_per_token and is_intermediate and all(map(reads_first_token, index.consumers.get(name, []))):
            first_only[name] = node
    if not any(node.op_type == "MatMul" for node in first_only.values()):
        return
    zero, one = build.constant([0]), build.constant([1])
    for node in first_only.values():
        for position, name in enumerate(node.input):
            if name not in first_only and name not in index.constants:
                node.input[position] = build("Slice", name, zero, one, one)
    # Under its old name, a later export would take such a tensor for all tokens.
    rename(model, {name: f"first token of {name}" for name in first_only})
    prune(model, outputs)


def unpadded_feed(rows: int, length: int, pad_id: int) -> Feed:
    ones = np.ones((rows, length), np.int64)
    other_id = 1 if pad_id == 0 else 0
    return {"input_ids": other_id * ones, "attention_mask": ones, "token_type_ids": 0 * ones}


def padding_only_biases(weightless: onnx.ModelProto, length: int, pad_id: int, scratch: Path) -> set[str]:
    """Return the attention biases that are 0 without padding, for texts of up to `length` tokens."""
    return _biases_where(lambda bias: not bias.any(), weightless, length, pad_id, scratch)


def _is_causal(bias: Array) -> bool:
    """Return whether the bias hides every later token, and does nothing else."""
    is_seen = np.tri(bias.shape[-1], dtype=bool)
    return bool(np.where(is_seen, bias == 0, bias <= MASKED).all())


def _biases_where(
    holds: Callable[[Array], bool], weightless: onnx.ModelProto, length: int, pad_id: int, scratch: Path
) -> set[str]:
    biases = {node.input[BIAS] for node in attention_nodes(weightless, BIAS)}
    for tokens in (min(_FEW_TOKENS, length), length):  # most biases show at once, and are large at full length
        if biases:
            (values,) = evaluate_tensors(weightless, sorted(biases), [unpadded_feed(1, tokens, pad_id)], scratch)
            biases = {name for name in biases if holds(values[name])}
    return biases


def use_key_masks(model: onnx.ModelProto, zero_unpadded: set[str]) -> None:
    """Replace each bias that only hides padding with a key mask, which can be left out where there is no padding."""
    mask = GraphBuilder(model, "keys")("Cast", "attention_mask", to=onnx.TensorProto.INT32)
    for node in attention_nodes(model, BIAS):
        if node.input[BIAS] in zero_unpadded:
            node.input[KEY_MASK:] = [mask]


def save_unpadded(folder: Path, length: int, pad_id: int) -> None:
    """Write a second graph without the nodes that only hide padding, for the encoder, which never pads a batch.

    A decoder's bias becomes the operator's causal flag. On a GPU, the flash kernel takes no mask and no bias.
    """
    model, path = onnx.load(folder / GRAPH_FILE, load_external_data=False), folder / UNPADDED_FILE
    padding_only = padding_only_biases(model, length, pad_id, path)
    causal = _biases_where(_is_causal, model, length, pad_id, path) if length <= _LONGEST_CAUSAL else set()
    path.unlink(missing_ok=True)
    masked = attention_nodes(model, KEY_MASK)
    for node in attention_nodes(model, BIAS):
        if node.input[BIAS] in causal:
            node.attribute.append(helper.make_attribute("unidirectional", 1))
            node.attribute.append(helper.make_attribute("mask_filter_value", LEAST_BIAS))
        if node.input[BIAS] in padding_only | causal:
            masked.append(node)
    for node in masked:
        del node.input[3:]
    if masked:
        prune(model)
        path.write_bytes(model.SerializeToString())
