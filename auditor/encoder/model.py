"""Run an exported model over texts: logits and vectors, in the order of the rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from auditor import runtime
from auditor.encoder.tokens import TextTokenizer, Tokens
from auditor.errors import InputError
from auditor.progress import Advance, unwatched
from auditor.records.model import EXPORT_FILE, GRAPH_FILE, LOGITS, TOKENIZER_FILE, ModelInfo, Outputs, Probe
from auditor.records.rows import Array
from auditor.store import read_record

_GPU_TOKENS = 32_768
_CPU_NUMBERS = 512 * 768  # tokens times width: smaller batches reload the weights, larger ones leave the core's cache
_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


def cut_batches(lengths: Array, budget: int, padding: float) -> Iterator[Array]:
    """Row numbers, longest first, in batches of at most `budget` tokens (or one row).

    No row is padded by more than the share `padding` of its batch's width.

    >>> [batch.tolist() for batch in cut_batches(np.array([3, 4, 3, 3, 9]), 8, 0)]
    [[4], [1], [0, 2], [3]]
    """
    order = np.argsort(-lengths, kind="stable")
    rising = -lengths[order]
    start = 0
    while start < len(order):
        width = -int(rising[start])
        alike = int(np.searchsorted(rising, -width * (1 - padding), side="right")) - start
        batches = -(-alike // max(budget // width, 1))
        size = -(-alike // batches)  # even batches, rather than full ones and a remnant
        yield order[start : start + size]
        start += size


class OnnxEncoder:
    """The model in a folder that the exporter wrote."""

    def __init__(self, folder: Path, device: str = "auto", batch_tokens: int | None = None) -> None:
        self.folder = folder
        self.info = read_record(folder / EXPORT_FILE, ModelInfo, "Export the model again.")
        if self.info.precision == "int8":
            if device.startswith("cuda"):
                raise InputError(f"{self.info.name} is in int8, which runs on the CPU. Use --device cpu, or fp16.")
            device = "cpu"
        on_cpu = runtime.provider(device) == runtime.CPU
        try:
            self._reader = TextTokenizer(folder / TOKENIZER_FILE, self.info)
            # A batch for each core beats all cores on one batch: no core waits for another after each operator.
            self._session = runtime.open_session(folder / GRAPH_FILE, device, cores=1)
        except InputError:
            raise
        except Exception as error:  # neither library's errors have a narrower base
            remedy = "Use --device cpu." if runtime.out_of_memory(error) and not on_cpu else "Export it again."
            raise InputError(f"{folder}: the model does not load: {str(error).strip()[:300]}. {remedy}") from None
        self.provider: str = self._session.get_providers()[0]
        usual = _CPU_NUMBERS // self.info.width if on_cpu else _GPU_TOKENS
        self.batch_tokens = 1 if self.info.rows_interact else batch_tokens or usual
        self._workers = runtime.threads() if on_cpu else 1
        self._padding = 0.0 if on_cpu else 0.25  # a CPU pays for every token, a GPU for every batch
        self._inputs = {each.name: _INTEGERS[each.type] for each in self._session.get_inputs()}
        self._widths = {each.name: each.shape[1] for each in self._session.get_outputs()}

    def encode(
        self,
        texts: Sequence[str | None],
        pairs: Sequence[str | None] | None,
        probes: Sequence[Probe],
        advance: Advance = unwatched,
    ) -> Outputs:
        """A missing text is read as an empty one, and equal rows are encoded once."""
        for probe in probes:
            if probe.output not in self._widths:
                raise InputError(
                    f"{self.folder} has no output for layer {probe.layer} with pooling {probe.pooling}. "
                    "Export or calibrate again with that --layer and --pooling."
                )
        columns = [[text or "" for text in column] for column in (texts, pairs) if column is not None]
        distinct: dict[tuple[str, ...], int] = {}
        source = np.array([distinct.setdefault(row, len(distinct)) for row in zip(*columns, strict=True)], np.intp)
        tokens = self._reader.read(list(distinct))
        names = [LOGITS] * bool(self.info.classes) + [probe.output for probe in dict.fromkeys(probes)]
        found = self._run_all(tokens, names, np.bincount(source), advance)
        for values in found.values():
            finite = np.isfinite(values).all(axis=1)
            if not finite.all():
                text = list(distinct)[int(finite.argmin())][0]
                remedy = "Check its weights." if self.info.precision == "fp32" else "Use --precision fp32."
                raise InputError(f'{self.info.name} gives NaN or infinity for the text "{text[:80]}". {remedy}')
        if len(distinct) < len(source):
            found = {name: values[source] for name, values in found.items()}
        return Outputs(
            found.get(LOGITS, np.empty((len(source), 0), np.float32)),
            {probe: found[probe.output] for probe in probes},
            np.array([row.truncated for row in tokens], bool)[source],
        )

    def _run_all(self, tokens: list[Tokens], names: list[str], copies: Array, advance: Advance) -> dict[str, Array]:
        found = {name: np.empty((len(tokens), self._widths[name]), np.float32) for name in names}
        lengths = np.array([max(len(row.ids), 1) for row in tokens], np.intp)

        def fill(rows: Array) -> int:
            width = int(lengths[rows[0]])
            if len(rows) > 1 and len(rows) * width > self.batch_tokens:
                return sum(map(fill, np.array_split(rows, 2)))
            try:
                outputs = self._session.run(names, self._feed([tokens[row] for row in rows], width))
            except Exception as error:  # ONNX Runtime's errors have no common base
                if not runtime.out_of_memory(error):
                    raise InputError(
                        f"{self.info.name} fails on texts of {width} tokens: {str(error).strip()[-300:]}. "
                        "Check that the tokenizer and --max-length suit the model, or try --device cpu."
                    ) from None
                if len(rows) == 1:
                    raise InputError(
                        f"{self.info.name}: one text of {width} tokens does not fit in the device's memory. "
                        "Free some, or use another --device or a smaller --max-length."
                    ) from None
                self.batch_tokens = min(self.batch_tokens, len(rows) * width // 2)
                return fill(rows)
            for name, values in zip(names, outputs, strict=True):
                found[name][rows] = values
            return int(copies[rows].sum())

        batches = list(cut_batches(lengths, self.batch_tokens, self._padding))
        with closing(runtime.in_threads(fill, batches, self._workers)) as filled:
            for done in filled:
                advance(done)
        return found

    def _feed(self, rows: list[Tokens], width: int) -> dict[str, Array]:
        ids = np.full((len(rows), width), self.info.pad_id, np.int64)
        types, mask = np.zeros_like(ids), np.zeros_like(ids)
        for place, row in enumerate(rows):
            length = len(row.ids)
            ids[place, :length], types[place, :length] = row.ids, row.types
            mask[place, : length or 1] = 1  # a tokenizer that adds no special token leaves an empty text none
        offered = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
        return {name: offered[name].astype(kind, copy=False) for name, kind in self._inputs.items()}
