"""Some rows of a file, and how they are encoded."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from auditor.conformal.answer_head import with_answer_logits
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.messages import Note, listing
from auditor.core.progress import progress
from auditor.core.records.rows import UNKNOWN, Array, Encoded
from auditor.data.labelled import LabelledFile
from auditor.data.texts import shortened
from auditor.runner.encoder.encoding import Encoding


@dataclass(frozen=True)
class EncodedRows:
    """Encoded rows in the order of their keys, so that a file's row order changes nothing."""

    frame: pl.DataFrame  # as in Rows, with long texts cut, and each row's number in its file as `row`
    keys: Array
    labels: Array
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, mask: Array) -> "EncodedRows":
        if mask.all():
            return self
        return EncodedRows(self.frame.filter(mask), self.keys[mask], self.labels[mask], self.encoded.take(mask))

    def with_answer_head(self, head: dict[str, Array]) -> "EncodedRows":
        return replace(self, encoded=with_answer_logits(head, self.encoded))

    def without_texts(self) -> "EncodedRows":
        return replace(
            self, frame=Disclosure(shows_text=False).rows(self.frame), encoded=replace(self.encoded, texts=None)
        )

    def with_logits(self, logits: Array) -> "EncodedRows":
        return replace(self, encoded=replace(self.encoded, logits=logits))


@dataclass(frozen=True)
class RowSelection:
    data: LabelledFile
    mask: Array
    notes: list[Note]  # on how the rows were read and chosen

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def keys(self) -> Array:
        return np.asarray(self.data.keys[self.mask])

    def only(self, mask: Array, *notes: Note) -> "RowSelection":
        """Those that are also in this mask over the whole file."""
        return RowSelection(self.data, self.mask & mask, [*self.notes, *notes])

    def encode(self, encoding: Encoding) -> EncodedRows:
        """Each shard goes straight to its place, so that the vectors are held once."""
        data, chosen = self.data, np.flatnonzero(self.mask)
        order = chosen[np.lexsort((data.labels[chosen], data.keys[chosen]))]
        place = np.empty(len(self.mask), np.int64)
        place[order] = np.arange(len(order))
        arrays: dict[str, Array] = {}
        frames = []
        with progress(f"Encoding {data.file.name}", len(order)) as advance:
            for (numbers, rows), encoded in encoding.stream(data.file.rows_at(chosen), lambda shard: shard[1], advance):
                frame = data.with_labels(rows.frame, numbers).drop("prediction", strict=False)
                frames.append(shortened(frame).with_columns(row=numbers))
                for name, array in vars(encoded).items():
                    if array is not None:
                        if name not in arrays:
                            arrays[name] = np.empty((len(order), *array.shape[1:]), array.dtype)
                        arrays[name][place[numbers]] = array
        frame = pl.concat(frames)[np.searchsorted(chosen, order)]
        return EncodedRows(frame, data.keys[order], data.labels[order], Encoded(**arrays))


def every_row(data: LabelledFile) -> RowSelection:
    return RowSelection(data, np.ones(len(data.labels), bool), data.notes)


def known_rows(data: LabelledFile, role: str) -> RowSelection:
    """The rows that can serve as `role` rows: those whose label is a class."""
    name, known = data.file.name, data.labels >= 0
    if not known.any():
        raise InputError(f"{name} has no labels, and {role} rows need them. Give --label-column.")
    if data.dataset.multi_label and data.unknown:
        note = f"{name}: the model lacks {listing(data.unknown)}. Those {role} rows count with their other labels."
        data = replace(data, notes=[*data.notes, note])
    if known.all():
        return every_row(data)
    unknown = f" (the model lacks {listing(data.unknown)})" if (data.labels == UNKNOWN).any() else ""
    return every_row(data).only(
        known, f"{name}: {(~known).sum():,} {role} rows without a usable label were left out{unknown}."
    )
