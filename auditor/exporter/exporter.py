"""Write a model's export: a graph with logits and pooled vectors, accepted only if it gives the original's answers."""

from collections.abc import Iterator
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from auditor.core.errors import InputError
from auditor.core.records.model import EXPORT_FILE, GRAPH_FILE, LOGITS, TOKENIZER_FILE, ModelInfo
from auditor.core.records.rows import Array
from auditor.core.store import write_record
from auditor.exporter.examples import example_feeds
from auditor.exporter.fusion import cap_biases, fuse_attention, skip_unread_tokens
from auditor.exporter.graph import Builder, Original, rename, run, save, set_outputs
from auditor.exporter.onnx_file import OnnxFile
from auditor.exporter.plan import Plan
from auditor.exporter.pooling import add_pooling, pool
from auditor.exporter.unpadded import save_unpadded

if TYPE_CHECKING:
    from auditor.exporter.checkpoint import Checkpoint

TOLERANCE = {"fp32": 1e-3, "fp16": 2e-2, "int8": 5e-2}
"""Of an output's largest value. Rounding stays far below it, and a wrong graph far above."""
ROUNDING = 1e-5
LONGEST_CHECKED = 2_048
"""A graph is checked on so many tokens at most, or just past its sliding window. Longer texts would cost gigabytes."""


def write_export(plan: Plan, folder: Path) -> ModelInfo:
    source = plan.source
    loaded = _load(plan)
    loaded.save_companions(folder)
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
    checked = min(plan.max_length, max(LONGEST_CHECKED, (window or 0) + 64))
    feeds = example_feeds(folder / TOKENIZER_FILE, checked, info.pad_id)
    layers = list(dict.fromkeys(layer for layer, _ in plan.vectors.values()))
    faults = []
    for original in loaded.originals(layers, feeds, folder):
        if isinstance(original, str):
            faults.append(original)
            continue
        expected = _add_outputs(original, plan)
        for model in _forms(original, plan):
            save(model, folder / GRAPH_FILE)
            fault = _difference(folder / GRAPH_FILE, original, expected, TOLERANCE[info.precision])
            if not fault:
                if not source.graph or source.exported:
                    save_unpadded(folder, info.max_length, info.pad_id)
                write_record(folder / EXPORT_FILE, info)
                return info
        faults.append(fault)
    raise InputError(
        f"{source.name} cannot be exported faithfully: {'; then '.join(faults)}. "
        "Audit its logged outputs with --logits-column."
    )


def is_causal(plan: Plan, folder: Path) -> bool:
    """Return whether the model's tokens see only those before them, as a decoder's do. `folder` is for scratch files.

    Of two texts that start alike and end differently, such a model gives the first tokens the same vectors.
    """
    ids = np.array([[5, 6, 7, 8, 9, 10, 11, 12], [5, 6, 7, 8, 13, 14, 15, 16]], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    states = _load(plan).last_states(feed, folder)
    if states is None:
        return False
    start, end = np.split(np.abs(states[0] - states[1]), 2)
    return bool(start.max() < ROUNDING * end.max())


def _load(plan: Plan) -> "OnnxFile | Checkpoint":
    if plan.source.graph:
        return OnnxFile(plan.source, bool(plan.classes))
    if lacking := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise InputError(
            f"{plan.source.name} is a checkpoint, and exporting it needs {' and '.join(lacking)}, which this light "
            "install lacks. "
            "Run `pip install torch transformers onnxscript sentencepiece`, or give --model a folder that "
            "`confide-audit export` wrote on another machine."
        )
    from auditor.exporter.checkpoint import Checkpoint

    return Checkpoint(plan.source, bool(plan.classes), plan.trust_remote_code)


def _add_outputs(original: Original, plan: Plan) -> list[dict[str, Array]]:
    """Give the graph its final outputs, and say what each must be for each feed."""
    expected: list[dict[str, Array]] = [{} for _ in original.feeds]
    widths = {}
    build = Builder(original.model, "pool")
    if plan.classes:
        if original.answers[0][LOGITS].shape[1:] == (1,) and len(plan.classes) == 2:
            _against_zero(original, build)
        shape = original.answers[0][LOGITS].shape
        if shape[1:] != (len(plan.classes),):
            raise InputError(
                f"{plan.source.name} gives logits of shape {shape[1:]} for a text, and config.json names "
                f"{len(plan.classes)} classes. Give a sequence classifier with its own config.json."
            )
        if original.answers[0][LOGITS].dtype != np.float32:
            rename(original.model, {LOGITS: "logits as computed"})
            build("Cast", "logits as computed", output=LOGITS, to=onnx.TensorProto.FLOAT)
        widths[LOGITS] = len(plan.classes)
        for wanted, answer in zip(expected, original.answers, strict=True):
            wanted[LOGITS] = answer[LOGITS]
    for output, (layer, pooling) in plan.vectors.items():
        tap = original.taps[layer]
        for wanted, feed, answer in zip(expected, original.feeds, original.answers, strict=True):
            mask, states = feed["attention_mask"], answer[tap]
            if states.shape[:-1] not in (mask.shape, mask.shape[:1]):
                raise InputError(
                    f'--layer "{layer}" gives no vector for each token or each text. Choose another sub-module.'
                )
            wanted[output] = pool(states, mask, pooling, plan.max_length)
        widths[output] = add_pooling(build, tap, original.answers[0][tap].shape, pooling, plan.max_length, output)
    if not all(np.isfinite(values).all() for wanted in expected for values in wanted.values()):
        raise InputError(f"{plan.source.name} gives NaN or infinity for ordinary texts. Check its weights.")
    set_outputs(original.model, widths)
    return expected


def _against_zero(original: Original, build: Builder) -> None:
    """One logit z becomes the two logits 0 and z."""
    second = np.array([0, 1], original.answers[0][LOGITS].dtype)
    rename(original.model, {LOGITS: "one logit"})
    build("Mul", "one logit", build.constant(second, second.dtype), output=LOGITS)
    for answer in original.answers:
        answer[LOGITS] = answer[LOGITS] * second


def _forms(original: Original, plan: Plan) -> Iterator[onnx.ModelProto]:
    """The fastest form of the graph first. One that came from elsewhere stays as its owner deploys it."""
    if not plan.source.graph or plan.source.exported:
        fused = deepcopy(original.model)
        fuse_attention(fused, plan.source.config.heads)
        cap_biases(fused)
        if not plan.keep_layers:
            narrow = deepcopy(fused)
            skip_unread_tokens(narrow)
            if narrow != fused:
                yield narrow
        yield fused
    yield original.model


def _difference(path: Path, original: Original, expected: list[dict[str, Array]], tolerance: float) -> str:
    """How the saved graph departs from the original; empty if it does not."""
    try:
        found = run(path, original.feeds)
    except Exception as error:  # ONNX Runtime's errors have no common base
        return f"its graph does not run ({' '.join(str(error).split())[:200]})"
    for got, wanted in zip(found, expected, strict=True):
        for name, values in wanted.items():
            gap = np.abs(got[name] - values).max() if got[name].shape == values.shape else np.inf
            if not gap <= tolerance * max(np.abs(values).max(), 0.01):
                return f"its graph's {name} differ from the original's by {gap:.2g}"
    return ""
