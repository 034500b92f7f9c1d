"""Converts an fp32 export to int8 or fp16."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from auditor.core.records.model import EXPORT_FILE, GRAPH_FILE, WEIGHTS_FILE, ModelInfo
from auditor.core.records.rows import Array
from auditor.core.store import write_record
from auditor.exporter.fusion import LEAST_BIAS, MASKED, padding_only_biases, save_unpadded, unpadded_feed, use_key_masks
from auditor.exporter.graph import CONTRIB, GraphBuilder, GraphIndex, attribute, evaluate_tensors, load, prune, save
from auditor.exporter.quantise import quantise
from auditor.exporter.source import read_config

_BEYOND_ANY_WINDOW = 1024  # tokens. A later export from this one may allow longer texts than it does.


def write_reduced(export: Path, info: ModelInfo, precision: str, folder: Path) -> None:
    """Copy an fp32 export into `folder`, in `precision`."""
    shutil.copytree(export, folder, dirs_exist_ok=True)
    if precision == "int8":
        model = quantise(load(folder / GRAPH_FILE))
    else:
        length = max(info.max_length, min(read_config(str(export)).positions or 0, _BEYOND_ANY_WINDOW))
        model = _half_precision(folder / GRAPH_FILE, length, info.pad_id)
    (folder / WEIGHTS_FILE).unlink()
    save(model, folder / GRAPH_FILE)
    save_unpadded(folder, info.max_length, info.pad_id)
    write_record(folder / EXPORT_FILE, info.model_copy(update={"precision": precision}))


def _half_precision(path: Path, length: int, pad_id: int) -> onnx.ModelProto:
    """Convert the fp32 graph at `path`, which is overwritten, for texts of up to `length` tokens.

    It is in fp16 from the embeddings to the last block. Positions, masks, pooling and head stay in fp32.
    """
    model, weightless = load(path), onnx.load(path, load_external_data=False)
    tensors = [name for node in weightless.graph.node for name in node.output if name]
    (example,) = evaluate_tensors(weightless, tensors, [unpadded_feed(2, 5, pad_id)], path)
    use_key_masks(model, padding_only_biases(weightless, length, pad_id, path))
    _fuse_skips(model, _convert_to_fp16(model, _body_nodes(model, example), example), example)
    return model


def _body_nodes(model: onnx.ModelProto, example: dict[str, Array]) -> list[NodeProto]:
    """Return the nodes between a weight matrix and the last product or normalisation that has a token axis."""
    index = GraphIndex(model.graph)

    def reads_weights(node: NodeProto) -> bool:
        tables = (index.constants[name] for name in node.input if name in index.constants)
        has_matrix = any(len(table.dims) == 2 and table.data_type == TensorProto.FLOAT for table in tables)
        return node.op_type in ("Gather", "MatMul") and has_matrix

    nodes = [node for node in model.graph.node if node.output[0] in example and not node.name.startswith("pool:")]
    needed: set[str] = set()
    for node in reversed(nodes):
        by_token = node.op_type in ("MatMul", "LayerNormalization") and example[node.output[0]].ndim > 2
        if by_token or needed.intersection(node.output):
            needed.update(filter(None, [*node.input, *node.output]))
    body, states = [], set[str]()
    for node in nodes:
        if needed.intersection(node.output) and (reads_weights(node) or states.intersection(node.input)):
            body.append(node)
            states.update(name for name in node.output if name and example[name].dtype == np.float32)
    return body


def _convert_to_fp16(model: onnx.ModelProto, body: list[NodeProto], example: dict[str, Array]) -> set[str]:
    """Convert the body to fp16, with casts at its edges, and return the tensors that are now in fp16."""
    index, build = GraphIndex(model.graph), GraphBuilder(model, "fp16")
    floats = {name for name, values in example.items() if values.dtype == np.float32}
    floats |= {name for name, tensor in index.constants.items() if tensor.data_type == TensorProto.FLOAT}
    inside = {name for node in body for name in node.output}
    states, entering = inside & floats, floats - inside
    others = [node for node in model.graph.node if not inside.intersection(node.output)]
    widened = cache(lambda name: build("Cast", name, to=TensorProto.FLOAT))

    @cache
    def halved(name: str) -> str:
        if name not in index.constants:
            return build("Cast", build("Max", name, build.constant(MASKED, np.float32)), to=TensorProto.FLOAT16)
        values = numpy_helper.to_array(index.constants[name])
        with np.errstate(over="ignore"):  # infinity reaches the outputs, where it is refused
            return build.constant(np.where(values <= LEAST_BIAS, MASKED, values), np.float16)

    for node in body:
        node.input[:] = [halved(index.origin(name)) if name in entering else name for name in node.input]
        if node.op_type == "Cast" and node.output[0] in states:
            node.op_type = "Identity"
            del node.attribute[:]
    for node in others:
        if node.op_type not in ("Cast", "Shape"):
            node.input[:] = [widened(name) if name in states else name for name in node.input]
    prune(model)
    return states


def _fuse_skips(model: onnx.ModelProto, states: set[str], example: dict[str, Array]) -> None:
    """Replace each norm(x + bias + skip) with one node, which also outputs the sum where that is read again."""
    index, build = GraphIndex(model.graph), GraphBuilder(model, "skip")
    for norm in [node for node in model.graph.node if node.op_type == "LayerNormalization"]:
        add = index.producers.get(norm.input[0], NodeProto())
        if add.op_type != "Add" or not add.output or not states.issuperset(add.input):
            continue
        shape = example[norm.output[0]].shape
        if len(shape) != 3 or any(example[name].shape != shape for name in add.input):
            continue
        first, skip, bias = _split_bias(index, add, width=shape[2])
        scale, shift = [*norm.input[1:], ""][:2]
        inputs, epsilon = (first, skip, scale, shift, bias), attribute(norm, "epsilon") or 1e-5
        build("SkipLayerNormalization", *inputs, output=norm.output.pop(), domain=CONTRIB, epsilon=epsilon)
        if len(index.consumers[add.output[0]]) > 1:
            model.graph.node[-1].output.extend(["", "", add.output.pop()])
    prune(model)


def _split_bias(index: GraphIndex, add: NodeProto, width: int) -> tuple[str, str, str]:
    """Return the sum's two terms, and the bias that had been added to the first, or "" if there is none."""
    for term, other in (add.input, add.input[::-1]):
        producer = index.producers[term]
        if producer.op_type == "Add" and index.consumer(producer) == add:
            for product, bias in (producer.input, producer.input[::-1]):
                if bias in index.constants and index.constants[bias].dims == [width]:
                    return product, other, bias
    return add.input[0], add.input[1], ""
