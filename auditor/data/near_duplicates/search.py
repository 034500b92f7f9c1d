"""Searches a file for near duplicates, and keeps the row table's columns on them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.near_duplicates import ReferenceGap
from auditor.core.records.rows import OPEN_LABELS, UNLABELLED, Array
from auditor.data.keys import combined_keys
from auditor.data.labelled import LabelledFile
from auditor.data.near_duplicates.clusters import row_links
from auditor.data.near_duplicates.twins import TEXTS, Inputs, twins_among, twins_within
from auditor.data.texts import joined_texts, unshared, with_truncated_texts
from auditor.data.withheld import ids_hold_text

MAX_ROWS, MAX_BYTES = 200_000, 50_000_000
"""Of a file with more rows or more text, a sample of this size is searched."""
REFERENCE_FLAGS = ("near_training", "conflicting_label")


@dataclass(frozen=True)
class NearSearch:
    """What was searched for near duplicates, and what was found."""

    searched: pl.DataFrame  # each searched row's number and its columns of the row table, sorted
    is_sample: bool
    reference_rows: int  # that were searched
    reference_gap: ReferenceGap | None
    reference_twins: pl.DataFrame  # the `row` and the twin's `text` and any `text_pair`, as they may be shown
    links: pl.DataFrame | None = None  # as `row_links` gives them, for cross-validation

    @property
    def rows(self) -> int:
        """The number of rows that were searched."""
        return self.searched.height

    def columns(self, numbers: Array) -> pl.DataFrame:
        """Return the row table's columns for the rows with these numbers."""
        searched = self.searched["row"].to_numpy()
        positions = np.searchsorted(searched, numbers).clip(max=len(searched) - 1)
        is_searched = pl.Series("near_searched", searched[positions] == numbers)
        columns = self.searched.drop("row").select(pl.all().gather(pl.when(is_searched).then(pl.Series(positions))))
        columns = columns.with_columns(pl.col(pl.Boolean).fill_null(False))
        return columns.with_columns(is_searched) if self.is_sample else columns

    def reference_twin_texts(self, numbers: Array) -> dict[int, str | None]:
        """Return the text or pair of the reference twin of each of these rows that has one. It is None if redacted."""
        twins = self.reference_twins.filter(pl.col("row").is_in(pl.Series(numbers, dtype=pl.Int64).implode()))
        return dict(zip(twins["row"], joined_texts(with_truncated_texts(twins)), strict=True))


def search_file(data: LabelledFile, reference: pl.DataFrame | ReferenceGap, *, links: bool = False) -> NearSearch:
    """Search the file, which must have texts. The reference rows are as `reference_texts` gives them."""
    numbers = _searched_rows(data, np.ones(len(data.keys), bool))
    rows = _read_rows(data, numbers)
    if isinstance(reference, pl.DataFrame) and not _are_comparable(rows, reference):
        reference = "no_texts"
    gap, references = (reference, rows.clear()) if isinstance(reference, str) else (None, reference)
    inputs, row_numbers = Inputs(rows), pl.Series(numbers, dtype=pl.Int64)
    within, among = twins_within(inputs), twins_among(inputs, Inputs(references), data.unknown)
    twins = references[among["twin"]]
    if not data.file.disclosure.shows_text:
        twins = twins.with_columns(id=pl.when(ids_hold_text(twins)).then(pl.lit("(withheld)")).otherwise("id"))
    within = within.select(
        "conflicts",
        row=row_numbers[within["position"]],
        twin_row=row_numbers[within["twin"]],
        twin_similarity="similarity",
    )
    among = among.select(
        row=row_numbers[among["position"]],
        reference_conflicts="conflicts",
        reference_twin_id=twins["id"],
        reference_twin_label=twins["label"],
        reference_similarity="similarity",
    )
    searched = row_numbers.to_frame("row").join(within, on="row", how="left").join(among, on="row", how="left")
    searched = searched.sort("row").with_columns(
        near_duplicate=pl.col("twin_row").is_not_null(),
        near_training=pl.col("reference_similarity").is_not_null(),
        conflicting_label=pl.col("conflicts") | pl.col("reference_conflicts"),
    )
    return NearSearch(
        searched=searched.drop("conflicts", "reference_conflicts"),
        is_sample=len(numbers) < len(data.keys),
        reference_rows=references.height,
        reference_gap=gap,
        reference_twins=data.file.disclosure.rows(twins.select(among["row"], TEXTS)),
        links=row_links(inputs, numbers) if links else None,
    )


def reference_texts(data: LabelledFile, numbers: Array) -> pl.DataFrame | ReferenceGap:
    """Return the ids, whole texts and labels of the reference rows with these numbers, or of a sample, in order."""
    if not data.survey.has_texts:
        return "no_texts"
    searched = _searched_rows(data, np.bincount(numbers, minlength=len(data.keys)) > 0)
    rows = _read_rows(data, searched)[np.searchsorted(searched, numbers[np.isin(numbers, searched)])]
    classes = pl.concat_list("label").list.filter(pl.element().is_in(data.classes))  # any other may be row text
    return rows.with_columns(label=data.file.scheme.column(rows.select(classes).to_series()))


def reference_flags(data: LabelledFile, numbers: Array, reference: pl.DataFrame) -> pl.DataFrame | None:
    """Return the REFERENCE_FLAGS of all the rows with these numbers, or None if their texts cannot be compared."""
    references, is_near, conflicts = Inputs(reference), *np.zeros((2, len(data.keys)), bool)
    for part in np.array_split(np.sort(numbers), -(-len(numbers) // _row_limit(data))):
        if not _are_comparable(rows := _read_rows(data, part), reference):
            return None
        twins = twins_among(Inputs(rows), references, data.unknown)
        found = part[twins["position"].to_numpy()]
        is_near[found], conflicts[found] = True, twins["conflicts"].to_numpy()
    return pl.DataFrame([is_near[numbers], conflicts[numbers]], REFERENCE_FLAGS)


def _are_comparable(rows: pl.DataFrame, reference: pl.DataFrame) -> bool:
    return ("text_pair" in rows) == ("text_pair" in reference)


def _row_limit(data: LabelledFile) -> int:
    return max(1, min(MAX_ROWS, MAX_BYTES * len(data.keys) // max(data.survey.text_bytes, 1)))


def _searched_rows(data: LabelledFile, mask: Array) -> Array:
    """Return the numbers of these rows or, above the limit, of a sample. Labelled rows all enter if they fit into half.

    The sample is drawn from the rows in the order of their hashes, so the file's order changes nothing.
    """
    limit = _row_limit(data)
    if mask.sum() <= limit:
        return np.flatnonzero(mask)
    chosen = mask & (data.labels != UNLABELLED)
    if 2 * chosen.sum() > limit:
        chosen[:] = False
    others = mask & ~chosen
    positions = _random_positions(int(others.sum()), limit - int(chosen.sum()))
    drawn = np.argsort(combined_keys(data.keys, data.labels)[others], kind="stable")[positions]
    chosen[np.flatnonzero(others)[drawn]] = True
    return np.flatnonzero(chosen)


def _random_positions(total: int, wanted: int) -> Array:
    """Return so many of the numbers below `total`. They come from hashes, since NumPy's random streams may change."""
    one = np.ones(1, np.int64)
    draws = combined_keys(combined_keys(np.arange(total, dtype=np.uint64), one), one)
    return np.sort(np.argpartition(draws, wanted)[:wanted])


def _read_rows(data: LabelledFile, numbers: Array) -> pl.DataFrame:
    """Return the ids, texts and labels of the rows with these sorted numbers."""
    parts = []
    for piece in data.dataset.texts(ids=True):
        start, end = np.searchsorted(numbers, [piece.start, piece.start + len(piece)])
        parts.append(unshared(piece.frame.select("id", TEXTS)[numbers[start:end] - piece.start]))
    return pl.concat(parts, rechunk=True).hstack(data.label_columns(numbers).select(f"^(label|{OPEN_LABELS})$"))
