"""Selects rows of a file, and encodes them. Every draw is made by the rows' hashes, so their order changes nothing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from auditor.conformal.prediction_head import with_estimated_logits
from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message
from auditor.core.progress import progress
from auditor.core.records.rows import Array, Encoded
from auditor.data.labelled import LabelledFile
from auditor.data.texts import with_truncated_texts
from auditor.runner.baseline.chunks import fill_rows
from auditor.runner.baseline.weights import KEPT, WEIGHT, draw_kept, kept_mask, relative_weights

if TYPE_CHECKING:
    from auditor.runner.encoder.encoding import Encoding
    from auditor.runner.row_cache import VectorCache


@dataclass(frozen=True)
class EncodedRows:
    """Encoded rows in the order of their keys, so that a file's row order changes nothing."""

    frame: pl.DataFrame  # as in Rows, with long texts shortened, and each row's number in its file as `row`
    keys: Array
    labels: Array
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def weights(self) -> Array:
        return relative_weights(self.frame)

    @property
    def kept(self) -> Array:
        """Mark the rows that form a uniform sample, which are all of them unless they are weighted."""
        return kept_mask(self.frame)

    def take(self, mask: Array) -> "EncodedRows":
        if mask.all():
            return self
        return EncodedRows(self.frame.filter(mask), self.keys[mask], self.labels[mask], self.encoded.take(mask))

    def with_answer_head(self, head: dict[str, Array]) -> "EncodedRows":
        """Return the rows with logits for their logged answers, if there is a head to give them."""
        return replace(self, encoded=with_estimated_logits(head, self.encoded)) if head else self

    def without_texts(self) -> "EncodedRows":
        frame = Disclosure(shows_text=False).rows(self.frame)
        return replace(self, frame=frame, encoded=replace(self.encoded, texts=None))

    def with_logits(self, logits: Array) -> "EncodedRows":
        return replace(self, encoded=replace(self.encoded, logits=logits))


@dataclass(frozen=True)
class RowSelection:
    data: LabelledFile
    mask: Array
    notes: list[Message]  # on how the rows were read and chosen
    weights: Array | None = None  # of all the file's rows, if these are a weighted sample

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def keys(self) -> Array:
        return np.asarray(self.data.keys[self.mask])

    def only(self, mask: Array, *notes: Message) -> "RowSelection":
        """Return the selected rows that are also in this mask over the whole file."""
        return replace(self, mask=self.mask & mask, notes=[*self.notes, *notes])

    @property
    def order(self) -> Array:
        """The rows' numbers in the order of their keys. Labels and weights break ties, so the file's order cannot."""
        chosen = np.flatnonzero(self.mask)
        columns = (self.weights, self.data.labels, self.data.keys)
        return np.asarray(chosen[np.lexsort([column[chosen] for column in columns if column is not None])])

    def uniform(self) -> "RowSelection":
        """Return the rows that are kept as a uniform sample, which need no weights."""
        if self.weights is None:
            return self
        order, mask = self.order, self.mask.copy()
        mask[order] = draw_kept(self.data.keys[order], self.data.labels[order], self.weights[order])
        return RowSelection(self.data, mask, self.notes)

    def encode(self, encoding: "Encoding | VectorCache") -> EncodedRows:
        """Encode the rows. Each shard goes straight to its final position, so that the vectors are held once."""
        data, chosen, order = self.data, np.flatnonzero(self.mask), self.order
        position = np.empty(len(self.mask), np.int64)
        position[order] = np.arange(len(order))
        arrays: dict[str, Array] = {}
        frames = []
        with progress(f"Encoding {data.file.name}", len(order)) as advance:
            for (numbers, rows), encoded in encoding.stream(data.file.rows_at(chosen), lambda shard: shard[1], advance):
                frame = data.with_labels(rows.frame, numbers).drop("prediction", strict=False)
                frames.append(with_truncated_texts(frame).with_columns(row=numbers))
                present = {name: array for name, array in vars(encoded).items() if array is not None}
                fill_rows(arrays, len(order), position[numbers], present)
        frame = pl.concat(frames)[np.searchsorted(chosen, order)]
        if self.weights is not None:
            frame = frame.with_columns(**{WEIGHT: self.weights[order], KEPT: self.uniform().mask[order]})
        return EncodedRows(frame, data.keys[order], data.labels[order], Encoded(**arrays))


def every_row(data: LabelledFile) -> RowSelection:
    return RowSelection(data, np.ones(len(data.labels), bool), data.notes)


def _rank_in_class(keys: Array, labels: Array) -> Array:
    """Return each row's rank, from 0, among the rows of its class in the order of their keys."""
    order = np.lexsort((keys, labels))
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(labels[order], labels[order])
    return ranks


def reference_half(keys: Array) -> Array:
    """Mark every other text, in the order of their hashes. Equal texts stay together.

    The labels have no say. Halving each class would leave no calibration row without a reference row of its class,
    while audited rows of rare classes often have none: the two would no longer be alike.
    """
    return np.asarray(np.unique(keys, return_inverse=True)[1] % 2 == 0)


def stratified_sample(keys: Array, labels: Array, mask: Array, most: int | None, k: int) -> Array:
    """Mark up to `most` rows of the mask: up to k of every class first, then in proportion to its size."""
    if most is None or mask.sum() <= most:
        return mask
    rows = np.flatnonzero(mask)
    ranks, sizes = _rank_in_class(keys[rows], labels[rows]), np.bincount(labels[rows])
    priority = np.where(ranks < k, ranks - k, ranks / sizes[labels[rows]])
    kept = np.zeros(len(mask), bool)
    kept[rows[np.lexsort((keys[rows], priority))[:most]]] = True
    return kept


def halves(rows: RowSelection) -> tuple[RowSelection, RowSelection]:
    """Return the reference rows and the calibration rows, where one file has to give both."""
    data, keys = rows.data, rows.keys
    if not data.survey.has_texts:  # equal logits may be a coincidence, and must not all land in one half
        keys = rows.order.argsort()
    half = rows.mask.copy()
    half[rows.mask] = reference_half(keys)
    note = Message("half_as_reference", f"Half of {data.file.name} serves as the reference.")
    return RowSelection(data, half & (data.labels >= 0), [note]), rows.only(~half)
