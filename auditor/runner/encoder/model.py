"""Runs an exported model over texts, and returns logits and vectors in the order of the rows."""

import threading
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from auditor.core import runtime
from auditor.core.messages import InputError, RowText
from auditor.core.progress import Advance, ignore_progress
from auditor.core.records.model import (
    EXPORT_FILE,
    GRAPH_FILE,
    LOGITS,
    TOKENIZER_FILE,
    UNPADDED_FILE,
    HiddenStateSpec,
    ModelInfo,
    ModelOutputs,
)
from auditor.core.records.rows import Array
from auditor.core.store import read_record
from auditor.runner.encoder.tokens import Texts, TextTokenizer, Tokens, split_into_batches

_GPU_TOKENS = 32_768
_GPU_BATCHES = 3  # at once, so that the card does not wait while a batch is fed or its results are stored
_CPU_NUMBERS = 512 * 768  # tokens times width: smaller batches reload the weights, larger ones leave the core's cache
_INT8_NUMBERS = _CPU_NUMBERS // 2  # its weights are quicker to reload, and it makes more passes over the states
_LARGE_ATTENTION = 2**26  # attention scores. Were every thread to run such a batch at once, they could fill the memory.
_BATCH_SCORES = 2**30  # attention scores. CUDA's kernels count them in 32 bits, and crash beyond 2**31.
_UNFUSED_SCORES = 2**28  # for a GPU of 16 GB. DeBERTa takes about 24 bytes for each.
_CHECKED_ROWS = 4
_POOLED_SHARDS, _POOLED_WIDTH = 16, 16 * 1024
_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


@dataclass(frozen=True)
class TokenisedTexts:
    distinct: list[Texts]
    tokens: Tokens  # of the distinct rows
    source: Array  # each row's index among those


def device_for(info: ModelInfo, device: str) -> str:
    """Return the device for this model, since int8 runs only on the CPU."""
    if info.precision == "int8" and device.startswith("cuda"):
        raise InputError("int8_needs_cpu", f"{info.name} is in int8, which runs on the CPU. Use --device cpu, or fp16.")
    return "cpu" if info.precision == "int8" else device


class OnnxEncoder:
    """The model in a folder that the exporter wrote."""

    def __init__(self, folder: Path, device: str = "auto", batch_tokens: int | None = None) -> None:
        self.folder = folder
        self.info = read_record(folder / EXPORT_FILE, ModelInfo, "Export the model again.")
        self._device = device = device_for(self.info, device)
        on_cpu = runtime.provider(device, self.info.precision) == runtime.CPU
        self._graph = folder / (UNPADDED_FILE if (folder / UNPADDED_FILE).exists() else GRAPH_FILE)
        self._most_scores = _BATCH_SCORES
        arena = self._scores(1, self.info.max_length) <= _LARGE_ATTENTION
        try:
            self._tokenizer = TextTokenizer(folder / TOKENIZER_FILE, self.info)
            # A batch for each core beats all cores on one batch: no core waits for another after each operator.
            self._session = runtime.open_session(self._graph, "cpu", 1, arena=arena) if on_cpu else self._open_on_gpu()
            # Opened now, since the folder may be temporary.
            self._cpu_reference = None if on_cpu else runtime.open_session(self._graph, "cpu")
        except InputError:
            raise
        except Exception as error:  # neither library's errors have a narrower base
            remedy = "Use --device cpu." if runtime.out_of_memory(error) and not on_cpu else "Export it again."
            template = f"{folder}: the model does not load: $cause. {remedy}"
            raise InputError("model_does_not_load", template, cause=str(error).strip()[:300]) from None
        self.provider: str = runtime.CPU if on_cpu else runtime.CUDA
        numbers = _INT8_NUMBERS if self.info.precision == "int8" else _CPU_NUMBERS
        usual = numbers // self.info.width if on_cpu else _GPU_TOKENS
        self.batch_tokens = 1 if self.info.rows_interact else batch_tokens or usual
        self._workers = runtime.usable_cores() if on_cpu else _GPU_BATCHES
        self._fitting_tokens = runtime.MemoryLimit()
        self._one_at_a_time = threading.Lock()
        self._checked_length = np.inf if on_cpu else -1
        self._inputs = {node.name: _INTEGERS[node.type] for node in self._session.get_inputs()}
        self._widths = {node.name: node.shape[1] for node in self._session.get_outputs()}

    def _open_on_gpu(self) -> Any:
        from auditor.exporter.gpu_graph import load_for_gpu  # onnx is slow to import, and the CPU does without it

        graph, weights, is_fused = load_for_gpu(self._graph)
        self._most_scores = _BATCH_SCORES if is_fused else _UNFUSED_SCORES
        return runtime.open_session(graph, self._device, cores=1, weights=weights)

    @property
    def shards_at_once(self) -> int:
        """Return how many shards to encode together. One has too few texts of each length to fill a GPU."""
        if self.provider == runtime.CPU:
            return 1
        return int(np.clip(_POOLED_WIDTH // sum(self._widths.values()), 1, _POOLED_SHARDS))

    def encode(
        self,
        texts: Sequence[str | None],
        pairs: Sequence[str | None] | None,
        probes: Sequence[HiddenStateSpec],
        advance: Advance = ignore_progress,
    ) -> ModelOutputs:
        return self.run(self.tokenise(texts, pairs), probes, advance)

    def tokenise(self, texts: Sequence[str | None], pairs: Sequence[str | None] | None) -> TokenisedTexts:
        """Return the tokens of the distinct rows. A missing text is read as an empty one."""
        columns = [[text or "" for text in column] for column in (texts, pairs) if column is not None]
        indices: dict[Texts, int] = {}
        source = np.array([indices.setdefault(row, len(indices)) for row in zip(*columns, strict=True)], np.intp)
        return TokenisedTexts(list(indices), self._tokenizer.read(list(indices)), source)

    def run(
        self, texts: TokenisedTexts, probes: Sequence[HiddenStateSpec], advance: Advance = ignore_progress
    ) -> ModelOutputs:
        """Return the logits and the vectors of `probes` for every row. Refuse outputs that are not finite."""
        for probe in probes:
            if probe.output not in self._widths:
                raise InputError(
                    "layer_not_exported",
                    f"{self.folder} has no output for layer {probe.layer} with pooling {probe.pooling}. "
                    "Export or calibrate again with that --layer and --pooling.",
                )
        names = [LOGITS] if self.info.classes else []
        names += [probe.output for probe in dict.fromkeys(probes)]
        results = self._run_all(texts.tokens, names, np.bincount(texts.source), advance)
        finite = np.logical_and.reduce([np.isfinite(values).all(axis=1) for values in results.values()])
        if not finite.all():
            self._compare_with_cpu(texts.tokens, finite.argmin(keepdims=True), results)
            text = texts.distinct[int(finite.argmin())][0]
            remedy = "Check its weights." if self.info.precision == "fp32" else "Use --precision fp32."
            template = f"{self.info.name} gives NaN or infinity for the text $text. {remedy}"
            raise InputError("output_not_finite", template, text=RowText(text))
        self._check_gpu(texts.tokens, results)
        if len(texts.distinct) < len(texts.source):
            results = {name: values[texts.source] for name, values in results.items()}
        return ModelOutputs(
            results.get(LOGITS, np.empty((len(texts.source), 0), np.float32)),
            {probe: results[probe.output] for probe in probes},
            texts.tokens.truncated[texts.source],
        )

    def _run_all(self, tokens: Tokens, names: list[str], copies: Array, advance: Advance) -> dict[str, Array]:
        """Return the named outputs for all rows.

        A batch that does not fit in memory is halved. A single text is tried again when no other batch runs.
        """
        postponed: list[Array] = []
        results = {name: np.empty((len(copies), self._widths[name]), np.float32) for name in names}

        def fill_batch(rows: Array, is_retry: bool = False) -> int:
            width = int(tokens.lengths[rows[0]])
            if len(rows) > 1 and self._is_too_large(len(rows), width):
                return sum(map(fill_batch, np.array_split(rows, 2)))
            try:
                with self._one_at_a_time if self._scores(len(rows), width) > _LARGE_ATTENTION else nullcontext():
                    outputs = self._run_batch(self._session, tokens, rows, names)
            except Exception as error:  # ONNX Runtime's errors have no common base
                if not runtime.out_of_memory(error):
                    raise InputError(
                        "model_fails",
                        f"{self.info.name} fails on texts of {width} tokens: $cause. "
                        "Check that the tokenizer and --max-length suit the model, or try --device cpu.",
                        cause=RowText.verbatim(str(error).strip()[-300:]),
                    ) from None
                if is_retry:
                    raise InputError(
                        "text_exceeds_memory",
                        f"{self.info.name}: one text of $tokens tokens does not fit in the device's memory. "
                        "Free some, or use another --device or a smaller --max-length.",
                        tokens=width,
                    ) from None
                if len(rows) == 1:
                    postponed.append(rows)
                    return 0
                self._fitting_tokens.record_failure(len(rows) * width)
                self._release_gpu_memory(tokens, rows)
                return fill_batch(rows)
            self._fitting_tokens.record_success()
            for name, values in zip(names, outputs, strict=True):
                results[name][rows] = values
            return int(copies[rows].sum())

        batches = list(split_into_batches(tokens.lengths, self.batch_tokens))
        with closing(runtime.in_threads(fill_batch, batches, self._workers)) as filled:
            for done in filled:
                advance(done)
        for rows in postponed:
            self._release_gpu_memory(tokens, rows)
            advance(fill_batch(rows, is_retry=True))
        return results

    def _is_too_large(self, rows: int, tokens: int) -> bool:
        return rows * max(tokens, 1) > self._fitting_tokens.size or self._scores(rows, tokens) > self._most_scores

    def _scores(self, rows: int, tokens: int) -> int:
        return rows * self.info.heads * tokens**2

    def _run_batch(self, session: Any, tokens: Tokens, rows: Array, names: list[str]) -> list[Array]:
        return list(session.run(names, self._feed(tokens, rows)))

    def _feed(self, tokens: Tokens, rows: Array) -> dict[str, Array]:
        offered = tokens.feed(rows, self.info.pad_id)
        return {name: offered[name].astype(kind) for name, kind in self._inputs.items()}

    def _release_gpu_memory(self, tokens: Tokens, rows: Array) -> None:
        """Empty the arena. Earlier runs leave it in regions that can fill the card, yet be too small for the next."""
        if self.provider == runtime.CUDA:
            small_feed = {name: values[:, :2] for name, values in self._feed(tokens, rows[:1]).items()}
            runtime.release_gpu_memory(self._session, self._device, small_feed)

    def _check_gpu(self, tokens: Tokens, results: dict[str, Array]) -> None:
        """Compare a few rows with the CPU's results, at first and whenever the longest text has doubled in length.

        The GPU's kernels depend on the length.
        """
        if (longest := tokens.lengths.max(initial=-1)) > self._checked_length:
            ranks = np.linspace(0, len(tokens.lengths) - 1, _CHECKED_ROWS).astype(int)
            self._compare_with_cpu(tokens, np.unique(np.argsort(tokens.lengths)[ranks]), results)
            self._checked_length = 2 * longest

    def _compare_with_cpu(self, tokens: Tokens, rows: Array, results: dict[str, Array]) -> None:
        if self._cpu_reference is None:
            return
        names = list(results)
        on_cpu = [self._run_batch(self._cpu_reference, tokens, row, names) for row in rows[:, None]]
        for name, parts in zip(names, zip(*on_cpu, strict=True), strict=True):
            expected = np.concatenate(parts)
            gaps = np.abs(results[name][rows] - expected).max(axis=1)
            allowed = runtime.GPU_TOLERANCE[self.info.precision] * max(np.abs(expected).max(), 1)
            if np.isfinite(expected).all() and not (gaps <= allowed).all():
                fault = f"differ by {gaps.max():.2g}" if np.isfinite(gaps).all() else "are NaN or infinite on the GPU"
                remedy = "Calibrate with --precision fp32" if self.info.precision == "fp16" else "Check the card"
                raise InputError(
                    "gpu_disagrees",
                    f"The GPU and the CPU disagree on {self.info.name}: for a text of $tokens tokens, the values of "
                    f"$output $fault. {remedy}, or use --device cpu.",
                    tokens=int(tokens.lengths[rows[gaps.argmax()]]),
                    output=name,
                    fault=fault,
                )
