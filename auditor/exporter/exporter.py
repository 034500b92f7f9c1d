"""Writes a model's export: a graph with logits and pooled vectors, kept only if it gives the original's outputs."""

from collections.abc import Iterator
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from tokenizers import Tokenizer

from auditor.core.messages import InputError
from auditor.core.records.model import EXPORT_FILE, GRAPH_FILE, LOGITS, TOKENIZER_FILE, ModelInfo
from auditor.core.records.rows import Array
from auditor.core.store import write_record
from auditor.exporter.fusion import cap_biases, fuse_attention, save_unpadded, skip_unread_tokens
from auditor.exporter.graph import Feed, GraphBuilder, ReferenceGraph, rename, run_graph, save, set_outputs
from auditor.exporter.onnx_file import OnnxFile
from auditor.exporter.plan import ExportPlan

if TYPE_CHECKING:
    from auditor.exporter.checkpoint import Checkpoint

TOLERANCE = {"fp32": 1e-3, "fp16": 2e-2, "int8": 5e-2}
"""Relative to an output's largest value. Rounding stays far below it, and a wrong graph far above."""
ROUNDING = 1e-5
LONGEST_CHECKED = 2_048
"""The most tokens that a graph is checked on, unless its sliding window is longer. More would cost gigabytes."""
_SHORT = "Thanks!"
_MIDDLE = "The parcel came two days late, and the box was open."
_LONG = "I asked for a refund on 3 March because the card was charged twice, but nobody has answered my message yet. "
FLAT_WIDTH = 4096


def write_export(plan: ExportPlan, folder: Path) -> ModelInfo:
    source = plan.source
    loaded = _load_model(plan)
    loaded.save_tokenizer_and_config(folder)
    info = ModelInfo(
        name=source.name,
        sha256=source.sha256,
        classes=plan.classes,
        blocks=source.config.blocks,
        width=source.config.width,
        heads=source.config.heads,
        max_length=plan.max_length,
        length_set_by=plan.length_set_by,
        precision=loaded.precision,
        pad_id=loaded.pad_id,
        truncation_side="left" if loaded.truncation_side == "left" else "right",
        split_special_tokens=loaded.split_special_tokens,
        rows_interact=loaded.rows_interact,
    )
    window = source.config.values.get("sliding_window") if source.config.values.get("use_sliding_window", True) else 0
    checked_length = min(plan.max_length, max(LONGEST_CHECKED, (window or 0) + 64))
    feeds = example_feeds(folder / TOKENIZER_FILE, checked_length, info.pad_id)
    layers = list(dict.fromkeys(layer for layer, _ in plan.vectors.values()))
    failures = []
    for original in loaded.reference_graphs(layers, feeds, folder):
        if isinstance(original, str):
            failures.append(original)
            continue
        expected = _add_outputs(original, plan)
        for model in _candidate_graphs(original, plan):
            save(model, folder / GRAPH_FILE)
            failure = _difference(folder / GRAPH_FILE, original, expected, TOLERANCE[info.precision])
            if failure is None:
                if source.may_rewrite:
                    save_unpadded(folder, info.max_length, info.pad_id)
                write_record(folder / EXPORT_FILE, info)
                return info
        failures.append(str(failure))
    raise InputError(
        "export_not_faithful",
        f"{source.name} cannot be exported faithfully: {'; then '.join(failures)}. "
        "Audit its logged outputs with --logits-column.",
        failures=failures,
    )


def is_causal(plan: ExportPlan, folder: Path) -> bool:
    """Return whether the model's tokens see only those before them, as a decoder's do. `folder` is for scratch files.

    Of two texts that start alike and end differently, such a model gives the first tokens the same vectors.
    """
    ids = np.array([[5, 6, 7, 8, 9, 10, 11, 12], [5, 6, 7, 8, 13, 14, 15, 16]], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    states = _load_model(plan).last_states(feed, folder)
    if states is None:
        return False
    start, end = np.split(np.abs(states[0] - states[1]), 2)
    return bool(start.max() < ROUNDING * end.max())


def _load_model(plan: ExportPlan) -> "OnnxFile | Checkpoint":
    if plan.source.graph:
        return OnnxFile(plan.source, bool(plan.classes))
    if lacking := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise InputError(
            "export_needs_torch",
            f"{plan.source.name} is a checkpoint, and exporting it needs {' and '.join(lacking)}, which this light "
            "install lacks. Run `pip install torch transformers onnxscript sentencepiece`, or give --model a folder "
            "that `confide-audit export` wrote on another machine.",
        )
    from auditor.exporter.checkpoint import Checkpoint

    return Checkpoint(plan.source, bool(plan.classes), plan.trust_remote_code)


def _add_outputs(original: ReferenceGraph, plan: ExportPlan) -> list[dict[str, Array]]:
    """Give the graph its final outputs, and return what each must be for each feed."""
    expected: list[dict[str, Array]] = [{} for _ in original.feeds]
    widths = {}
    build = GraphBuilder(original.model, "pool")
    if plan.classes:
        if original.outputs[0][LOGITS].shape[1:] == (1,) and len(plan.classes) == 2:
            _expand_single_logit(original, build)
        shape = original.outputs[0][LOGITS].shape
        if shape[1:] != (len(plan.classes),):
            raise InputError(
                "logits_shape_differs",
                f"{plan.source.name} gives logits of shape {shape[1:]} for a text, and config.json names "
                f"{len(plan.classes)} classes. Give a sequence classifier with its own config.json.",
            )
        if original.outputs[0][LOGITS].dtype != np.float32:
            rename(original.model, {LOGITS: "logits as computed"})
            build("Cast", "logits as computed", output=LOGITS, to=onnx.TensorProto.FLOAT)
        widths[LOGITS] = len(plan.classes)
        for wanted, computed in zip(expected, original.outputs, strict=True):
            wanted[LOGITS] = computed[LOGITS]
    for output, (layer, pooling) in plan.vectors.items():
        tap = original.taps[layer]
        for wanted, feed, computed in zip(expected, original.feeds, original.outputs, strict=True):
            mask, states = feed["attention_mask"], computed[tap]
            if states.shape[:-1] not in (mask.shape, mask.shape[:1]):
                message = f'--layer "{layer}" gives no vector for each token or each text. Choose another sub-module.'
                raise InputError("layer_gives_no_vectors", message)
            wanted[output] = pool(states, mask, pooling, plan.max_length)
        widths[output] = add_pooling(build, tap, original.outputs[0][tap].shape, pooling, plan.max_length, output)
    if not all(np.isfinite(values).all() for wanted in expected for values in wanted.values()):
        message = f"{plan.source.name} gives NaN or infinity for ordinary texts. Check its weights."
        raise InputError("model_not_finite", message)
    set_outputs(original.model, widths)
    return expected


def _expand_single_logit(original: ReferenceGraph, build: GraphBuilder) -> None:
    """Turn one logit z into the two logits 0 and z."""
    second = np.array([0, 1], original.outputs[0][LOGITS].dtype)
    rename(original.model, {LOGITS: "one logit"})
    build("Mul", "one logit", build.constant(second, second.dtype), output=LOGITS)
    for computed in original.outputs:
        computed[LOGITS] = computed[LOGITS] * second


def _candidate_graphs(original: ReferenceGraph, plan: ExportPlan) -> Iterator[onnx.ModelProto]:
    """Yield the forms of the graph to try, the fastest first and the unchanged graph last."""
    if plan.source.may_rewrite:
        fused = deepcopy(original.model)
        fuse_attention(fused, plan.source.config.heads)
        cap_biases(fused)
        if not plan.keep_layers:
            trimmed = deepcopy(fused)
            skip_unread_tokens(trimmed)
            if trimmed != fused:
                yield trimmed
        yield fused
    yield original.model


def _difference(path: Path, original: ReferenceGraph, expected: list[dict[str, Array]], tolerance: float) -> str | None:
    """Describe how the saved graph differs from the original, or return None if it does not."""
    try:
        results = run_graph(path, original.feeds)
    except Exception as error:  # ONNX Runtime's errors have no common base
        return f"its graph does not run ({' '.join(str(error).split())[:200]})"
    for actual, wanted in zip(results, expected, strict=True):
        for name, values in wanted.items():
            gap = np.abs(actual[name] - values).max() if actual[name].shape == values.shape else np.inf
            if not gap <= tolerance * max(np.abs(values).max(), 0.01):
                return f"its graph's {name} differ from the original's by {gap:.2g}"
    return None


def example_feeds(tokenizer_file: Path, max_length: int, pad_id: int) -> list[Feed]:
    """Return the batch to trace with, and then batches of other sizes and lengths, up to `max_length` tokens."""
    tokenizer: Any = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_padding(pad_id=pad_id)
    batches: list[tuple[list[Any], int]] = [
        ([_MIDDLE, _SHORT], max_length - 1),
        ([_SHORT, (_MIDDLE, _LONG), _MIDDLE], max_length),
        ([_SHORT], max_length),
        ([_LONG * (max_length // 16 + 1)], max_length),
    ]
    feeds = []
    for texts, length in batches:
        tokenizer.enable_truncation(length)
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        feeds.append({name: np.array([getattr(row, key) for row in rows], np.int64) for name, key in fields.items()})
    return feeds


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
