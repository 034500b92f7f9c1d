"""Files that repeat a row for each annotator, or for each label that was asked about. The repeats become one row."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from auditor.core.records.rows import Array, Rows
from auditor.data.files.names import column_key
from auditor.data.labels.annotator_names import ANNOTATOR, ANYBODY
from auditor.data.labels.cells import judgement_column, read_records, spells_null
from auditor.data.labels.records import LabelRecords
from auditor.data.labels.unanimity import unanimous

INPUT_HASH = "_input_hash"
"""A column of Prodigy's, which is the same for all questions about one text."""


def annotator_columns(names: Iterable[str], *, has_ids: bool) -> list[str]:
    """Return the columns that tell a row's repeats apart. A user's name does so only where ids show the repeats."""
    keys = {name: column_key(name) for name in names}
    return [
        name
        for name, key in keys.items()
        if ANNOTATOR.fullmatch(key) or key == "taskhash" or (has_ids and ANYBODY.fullmatch(key))
    ]


@dataclass(frozen=True)
class MergedRows:
    kept: Array  # for each row of the file, whether it is the first with its content
    records: LabelRecords  # by the numbers of the kept rows
    bounds: Array  # where each kept row's records start, and where the last one's end
    file_rows: Array  # for each record, its row in the file

    def origin(self, rows: Array, positions: Array) -> tuple[Array, Array]:
        """Take judgements by their kept rows and their positions there, and return both as they are in the file."""
        index = self.bounds[rows] + positions
        return self.file_rows[index], self.records.annotator[index]

    def apply(self, rows: Rows, start: int) -> Rows:
        """Return the kept ones of the file's rows, numbered from `start`, each with the judgements of its repeats."""
        kept = rows.take(np.flatnonzero(self.kept[rows.start : rows.start + len(rows)]))
        bounds = self.bounds[start : start + len(kept) + 1]
        records = self.records.take(slice(bounds[0], bounds[-1]))
        values = tuple(records.values[code] for code in records.value.tolist())
        labels = judgement_column(values[low:high] for low, high in pairwise((bounds - bounds[0]).tolist()))
        return replace(kept, start=start, frame=kept.frame.with_columns(label=labels))


def merge_rows(hashes: pl.DataFrame, labels: Callable[[], Iterator[Rows]], *, has_ids: bool) -> MergedRows | None:
    """Return the merged rows, or None if no row is repeated for another annotator. `hashes` is from `row_hashes`.

    Without ids, an annotator who meets a text twice shows that equal texts are different rows.
    """
    pairs = hashes.n_unique()
    if pairs == hashes["content"].n_unique() or (pairs < hashes.height and not has_ids):
        return None
    records = read_records(rows.frame["label"] for rows in labels())
    merged = hashes.with_row_index().select(
        row=pl.col("index").min().over("content").rank("dense") - 1,
        is_repeated=pl.col("content").is_duplicated(),
    )
    row, is_repeated = (column.to_numpy()[records.row] for column in merged)
    voted = unanimous(records)
    is_null = is_repeated & np.array([spells_null(value) for value in voted.values])[voted.value][records.row]
    order, bounds = row.argsort(stable=True), np.append(0, np.bincount(row).cumsum())
    by_kept_row = replace(records, row=row, value=np.where(is_null, 0, records.value)).take(order)
    return MergedRows(hashes["content"].is_first_distinct().to_numpy(), by_kept_row, bounds, records.row[order])


def row_hashes(rows: Rows, others: pl.DataFrame, *, has_ids: bool) -> pl.DataFrame:
    """Return hashes of each row's `content` and `annotator`. `others` has the annotators and perhaps INPUT_HASH."""
    content = rows.frame.select("^(text|text_pair|id)$" if has_ids else "^(text|text_pair)$")
    content = content.hstack(others.select(f"^{INPUT_HASH}$").get_columns())
    if rows.logits is not None:
        content = content.with_columns(first=rows.logits[:, 0], last=rows.logits[:, -1])
    annotator = others.drop(INPUT_HASH, strict=False)
    return pl.DataFrame({"content": content.hash_rows(), "annotator": annotator.hash_rows()})
