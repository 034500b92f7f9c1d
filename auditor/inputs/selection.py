"""Some rows of a file, and how they are encoded."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.errors import InputError, listing
from auditor.inputs.encoding import Encoding
from auditor.inputs.labelled import LabelledDataset
from auditor.inputs.rows import EncodedRows, shortened
from auditor.progress import progress
from auditor.records.rows import Array, Encoded, Rows


@dataclass(frozen=True)
class RowSelection:
    data: LabelledDataset
    mask: Array
    notes: list[str]  # on how the rows were read and chosen

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def keys(self) -> Array:
        return np.asarray(self.data.keys[self.mask])

    def only(self, mask: Array, *notes: str) -> "RowSelection":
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
            for (numbers, rows), encoded in encoding.stream(self._shards(), lambda shard: shard[1], advance):
                frame = data.with_labels(rows.frame, numbers).drop("prediction", strict=False)
                frames.append(shortened(frame).with_columns(row=numbers))
                for name, array in vars(encoded).items():
                    if array is not None:
                        if name not in arrays:
                            arrays[name] = np.empty((len(order), *array.shape[1:]), array.dtype)
                        arrays[name][place[numbers]] = array
        frame = pl.concat(frames)[np.searchsorted(chosen, order)]
        return EncodedRows(frame, data.keys[order], data.labels[order], Encoded(**arrays))

    def _shards(self) -> Iterator[tuple[Array, Rows]]:
        """The chosen rows of each shard that has any, after their numbers in the file."""
        for shard in self.data.file.shards():
            inside = np.flatnonzero(self.mask[shard.start : shard.start + len(shard)])
            if len(inside):
                yield inside + shard.start, shard.take(inside)


def every_row(data: LabelledDataset) -> RowSelection:
    return RowSelection(data, np.ones(len(data.labels), bool), data.notes)


def known_rows(data: LabelledDataset, role: str) -> RowSelection:
    """The rows that can serve as `role` rows: those whose label is a class."""
    name, known = data.file.name, data.labels >= 0
    if not known.any():
        raise InputError(f"{name} has no labels, and {role} rows need them. Give --label-column.")
    if known.all():
        return every_row(data)
    unknown = f" (the model lacks {listing(data.unknown)})" if data.unknown else ""
    return every_row(data).only(
        known, f"{name}: {(~known).sum():,} {role} rows without a usable label were left out{unknown}."
    )
