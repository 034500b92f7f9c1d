"""Reference and calibration rows: read, matched to the classes, sampled and encoded, in memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.dataset.labels import LabelMap, check_agreement, resolve_labels
from auditor.dataset.table import Dataset
from auditor.engine.encoding import Encoding, shard_rows
from auditor.engine.survey import Survey, survey
from auditor.errors import InputError, listing
from auditor.progress import progress
from auditor.records.evidence import TEXT_SHOWN
from auditor.records.rows import UNKNOWN, Array, Encoded, Rows

SAMPLE_ROWS = 2_048


@dataclass(frozen=True)
class Labelled:
    """Encoded rows in the order of their keys, so that a file's row order changes nothing."""

    frame: pl.DataFrame  # as in Rows, with long texts cut, and each row's number in its file as `row`
    keys: Array
    labels: Array
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, mask: Array) -> "Labelled":
        if mask.all():
            return self
        return Labelled(self.frame.filter(mask), self.keys[mask], self.labels[mask], self.encoded.take(mask))


@dataclass(frozen=True)
class File:
    """A surveyed file."""

    dataset: Dataset

    @cached_property
    def survey(self) -> Survey:
        return survey(self.dataset, shard_rows(self.dataset))

    @property
    def name(self) -> str:
        return self.dataset.source.name

    def sample(self) -> Rows:
        """Rows spread evenly over the file."""
        step = -(-self.dataset.rows // SAMPLE_ROWS)
        shards = self.dataset.shards(shard_rows(self.dataset), embeddings=False)
        parts = [rows.take(np.arange(-rows.start % step, len(rows), step)) for rows in shards]
        logits = [part.logits for part in parts if part.logits is not None]
        return Rows(0, pl.concat([part.frame for part in parts]), np.concatenate(logits) if logits else None)

    def resolve(self, classes: list[str], label_map: dict[str, str], encoding: Encoding) -> "Matched":
        def predictions() -> tuple[list[str | None], Array]:
            rows = self.sample()
            return rows.frame["label"].to_list(), encoding(rows).logits.argmax(axis=1)

        column = self.survey.columns["label"]
        mapping = resolve_labels(
            column.counts, classes, label_map,
            file=self.name, label_names=self.dataset.label_names, predictions=predictions,
        )  # fmt: skip
        return Matched(self, mapping, column.indices(mapping.index))


@dataclass(frozen=True)
class Matched:
    """A file whose labels are matched to the classes."""

    file: File
    mapping: LabelMap
    labels: Array

    @property
    def keys(self) -> Array:
        return self.file.survey.keys

    @property
    def unknown(self) -> dict[str, int]:
        counts = self.file.survey.columns["label"].counts
        return {value: rows for value, rows in counts.items() if self.mapping.index[value] == UNKNOWN}

    @property
    def notes(self) -> list[str]:
        return [*self.file.dataset.notes, *self.mapping.notes]

    def known(self, role: str) -> tuple[Array, list[str]]:
        """The rows that can serve as `role` rows, and notes on how they were read."""
        known = self.labels >= 0
        if not known.any():
            raise InputError(f"{self.file.name} has no labels, and {role} rows need them. Give --label-column.")
        if known.all():
            return known, self.notes
        unknown = f" (the model lacks {listing(self.unknown)})" if self.unknown else ""
        left = f"{self.file.name}: {(~known).sum():,} {role} rows without a usable label were left out{unknown}."
        return known, [*self.notes, left]

    def encode(self, mask: Array, encoding: Encoding) -> Labelled:
        """The rows in the mask. Each shard goes straight to its place, so that the vectors are held once."""
        chosen = np.flatnonzero(mask)
        order = chosen[np.lexsort((self.labels[chosen], self.keys[chosen]))]
        place = np.empty(len(mask), np.int64)
        place[order] = np.arange(len(order))
        arrays: dict[str, Array] = {}
        frames = []
        with progress(f"Encoding {self.file.name}", len(order)) as advance:
            for shard in self.file.dataset.shards(shard_rows(self.file.dataset)):
                inside = np.flatnonzero(mask[shard.start : shard.start + len(shard)])
                if not len(inside):
                    continue
                rows = shard.take(inside)
                frames.append(shortened(rows.frame).with_columns(row=inside + shard.start))
                for name, array in vars(encoding(rows, advance)).items():
                    if array is not None:
                        if name not in arrays:
                            arrays[name] = np.empty((len(order), *array.shape[1:]), array.dtype)
                        arrays[name][place[inside + shard.start]] = array
        frame = pl.concat(frames)[np.searchsorted(chosen, order)]
        return Labelled(frame, self.keys[order], self.labels[order], Encoded(**arrays))

    def check_agreement(self, rows: Labelled, classes: list[str]) -> None:
        predicted = rows.encoded.logits.argmax(axis=1)
        check_agreement(rows.frame["label"], rows.labels, predicted, classes, file=self.file.name)


def shortened(frame: pl.DataFrame) -> pl.DataFrame:
    """Cut long texts, and show that they were cut."""
    texts = [pl.col(name) for name in ("text", "text_pair") if name in frame]
    return frame.with_columns(
        pl.when(text.str.len_chars() > TEXT_SHOWN).then(text.str.head(TEXT_SHOWN - 1) + "…").otherwise(text)
        for text in texts
    )


def joined(frame: pl.DataFrame) -> pl.Series:
    """Each row's text, or its pair as one text; null where it has none."""
    texts = pl.col("^text(_pair)?$").replace("", None)
    return frame.select(pl.concat_str(texts, separator=" | ", ignore_nulls=True).replace("", None)).to_series()


def with_logits(rows: Labelled, logits: Array) -> Labelled:
    return replace(rows, encoded=replace(rows.encoded, logits=logits))


def _place_in_class(keys: Array, labels: Array) -> Array:
    """Each row's place, from 0, among the rows of its class in the order of their keys."""
    order = np.lexsort((keys, labels))
    place = np.empty(len(keys), np.int64)
    place[order] = np.arange(len(keys)) - np.searchsorted(labels[order], labels[order])
    return place


def reference_half(keys: Array, labels: Array) -> Array:
    """Every other text of each class. Equal texts stay together."""
    order = np.lexsort((labels, keys))
    distinct, first = np.unique(keys[order], return_index=True)
    return np.asarray(_place_in_class(distinct, labels[order][first])[np.searchsorted(distinct, keys)] % 2 == 0)


def sampled(keys: Array, labels: Array, mask: Array, most: int | None, k: int) -> Array:
    """At most so many of the rows in the mask: up to k of every class first, then in proportion to its size."""
    if most is None or mask.sum() <= most:
        return mask
    rows = np.flatnonzero(mask)
    place, sizes = _place_in_class(keys[rows], labels[rows]), np.bincount(labels[rows])
    turn = np.where(place < k, place - k, place / sizes[labels[rows]])
    kept = np.zeros(len(mask), bool)
    kept[rows[np.lexsort((keys[rows], turn))[:most]]] = True
    return kept
