"""Joins label files to the data's rows by their ids or, failing that, by their texts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import RowText
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import row_check
from auditor.data.columns.tool_columns import is_label_studio_export
from auditor.data.files.dataset import Dataset
from auditor.data.keys import texts_hash
from auditor.data.labels.joined_texts import shared_texts
from auditor.data.labels.label_file import LabelFile, has_long_numbers, rewritten_ids
from auditor.data.labels.records import LabelRecords


@dataclass(frozen=True)
class JoinedLabels:
    file: LabelFile
    data_rows: Array  # the data's row for each of the file's
    by: Literal["id", "text"]

    @property
    def records(self) -> LabelRecords:
        return replace(self.file.records, row=self.data_rows.astype(np.uint32)[self.file.records.row])


def join_labels(files: Sequence[LabelFile], dataset: Dataset, keys: Array, labelled: Array) -> list[JoinedLabels]:
    """Return each file with its rows in the data. Of equal texts, those that are already `labelled` are taken last."""
    ids, taken, joined = _IdIndex(dataset), labelled.copy(), []
    for file in files:
        if file.mark and file.mark.texts != texts_hash(keys):
            raise InputError(
                "sample_of_other_rows",
                f"{file.source.name} is a sample of other rows than those of {dataset.name}, so its ids and weights do "
                "not fit. Audit the file that it was drawn from, with the same text columns and no rows added or "
                "removed.",
            )
        joined.append(_join(file, ids, keys, taken))
        taken[joined[-1].data_rows[~file.rows["is_blank"].to_numpy()]] = True
    return joined


def _join(file: LabelFile, ids: "_IdIndex", keys: Array, taken: Array) -> JoinedLabels:
    """Join one file. A sample is joined by its texts only if a tool is known to have replaced its ids."""
    texts = shared_texts(file, ids.dataset)
    try:
        rows = ids.find_rows(file, checked=bool(texts or file.mark))
        _require_drawn_rows(file, keys[rows], ids.dataset.name)
        if texts:
            texts.require_same(rows, ids_are_right=bool(file.mark))
        return JoinedLabels(file, rows, "id")
    except InputError as error:
        if texts is None or (file.mark and not file.has_task_numbers):
            raise
        rows = texts.find_rows(taken, error)
    _require_drawn_rows(file, keys[rows], ids.dataset.name)
    return JoinedLabels(file, rows, "text")


@dataclass
class _IdIndex:
    dataset: Dataset

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The hashes of the data's ids in order, and the row of each."""
        hashes = np.concatenate([ids.hash().to_numpy() for ids in self.dataset.ids()])
        order = np.argsort(hashes)
        return hashes[order], order

    def find_rows(self, file: LabelFile, *, checked: bool) -> Array:
        """Return the row of each of the file's ids. They are `checked` if something else will show any mistake."""
        name, ids, data = file.source.name, file.rows["id"], self.dataset
        if "id" not in file.table.columns:
            raise InputError("labels_without_ids", f'{name} has no column "id". Add one with the ids of {data.name}.')
        if file.has_task_numbers and not checked and not is_label_studio_export(data.names):
            raise InputError(
                "ids_are_task_numbers",
                f'{name}: its column "id" holds Label Studio\'s task numbers, and there are no texts to join it to '
                f"{data.name} by. Import the rows with their ids, and export them as JSON, which keeps those.",
            )
        hashes, order = self._sorted
        first, last = (np.searchsorted(hashes, ids.hash().to_numpy(), side) for side in ("left", "right"))
        unknown = ids.filter(first == last)
        if (rewritten := rewritten_ids(ids, name)) and (len(unknown) or any(map(has_long_numbers, data.ids()))):
            raise rewritten
        if len(unknown):
            among = "column $column" if "id" in data.columns else "row numbers, as it has no id column"
            raise InputError(
                "unknown_ids",
                f"{name}: {count(len(unknown), 'id is', 'ids are')} not among {data.name}'s {among}: $ids. "
                "Check that the labels belong to this data, and that no spreadsheet has reformatted the ids.",
                column=RowText(data.columns.get("id", "")),
                ids=RowText(*unknown, most=4),
            )
        if len(ambiguous := ids.filter(last - first > 1)):
            raise InputError(
                "repeated_ids",
                f"{data.name} has several rows with the id $ids, so {name} cannot be joined to it. "
                "Name a column of unique ids with --id-column.",
                ids=RowText(*ambiguous, most=4),
            )
        if len(repeated := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
            raise InputError(
                "id_with_different_texts",
                f"{name} has different texts under the id $ids. Keep one row of each id.",
                ids=RowText(*repeated, most=4),
            )
        return np.asarray(order[first])


def _require_drawn_rows(file: LabelFile, keys: Array, data: str) -> None:
    """Refuse a sample whose marks do not fit the keys of the rows that it was joined to."""
    if not file.mark:
        return
    expected = pl.Series([row_check(key) for key in keys.tolist()])
    stated = file.rows["sample"].str.strip_chars().str.to_lowercase().str.tail(6)
    if len(wrong := file.rows["id"].filter(stated != expected)):
        raise InputError(
            "ids_of_other_rows",
            f"{file.source.name}: the ids $ids match rows of {data} other than those that were drawn. Give the "
            "--id-column that `sample` had, keep the order of a file without ids, and sort only whole rows of the "
            "sheet.",
            ids=RowText(*wrong, most=4),
        )
