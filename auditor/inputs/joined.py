"""Labels from other files, placed at the rows that their ids name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.dataset.label_file import LabelFile
from auditor.dataset.table import Dataset
from auditor.errors import InputError, listing
from auditor.inputs.coded import CodedColumn
from auditor.inputs.keys import texts_hash
from auditor.phrases import count
from auditor.records.rows import Array
from auditor.records.sample import row_check


@dataclass(frozen=True)
class JoinedLabels:
    file: LabelFile
    places: Array  # the data's row for each of the file's

    @property
    def name(self) -> str:
        return self.file.source.name

    @cached_property
    def column(self) -> CodedColumn:
        labels = self.file.rows["label"]
        values = labels.drop_nulls().unique().sort().to_list()
        return CodedColumn(values, labels.cast(pl.Enum(values)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy())


def join_labels(files: Sequence[LabelFile], dataset: Dataset, keys: Array) -> list[JoinedLabels]:
    if not files:
        return []
    ids = np.concatenate([each.hash().to_numpy() for each in dataset.ids()])
    order = np.argsort(ids)
    ordered, joined_files = ids[order], []
    for file in files:
        name, wanted = file.source.name, file.rows["id"]
        if file.mark and file.mark.texts != texts_hash(keys):
            raise InputError(
                f"{name} is a sample of other rows than those of {dataset.name}, so its ids and weights do not fit. "
                "Audit the file that it was drawn from, with the same text columns and no rows added or removed."
            )
        first, last = (np.searchsorted(ordered, wanted.hash().to_numpy(), side) for side in ("left", "right"))
        if (unknown := wanted.filter(first == last)).len():
            by = (
                f'column "{dataset.columns["id"]}"'
                if "id" in dataset.columns
                else "row numbers, as it has no id column"
            )
            raise InputError(
                f"{name}: {count(unknown.len(), 'id is', 'ids are')} not among {dataset.name}'s {by}: "
                f"{listing(unknown, 4)}. "
                "Check that the labels belong to this data, and that no spreadsheet has reformatted the ids."
            )
        if (ambiguous := wanted.filter(last - first > 1)).len():
            raise InputError(
                f"{dataset.name} has several rows with the id {listing(ambiguous, 4)}, so {name} cannot be joined to "
                "it. "
                "Name a column of unique ids with --id-column."
            )
        if file.mark:
            _require_same_rows(file, keys[order[first]], dataset.name)
        joined_files.append(JoinedLabels(file, order[first]))
    return joined_files


def _require_same_rows(file: LabelFile, keys: Array, data: str) -> None:
    expected = pl.Series([row_check(key) for key in keys.tolist()])
    if (
        astray := file.rows["id"].filter(
            file.rows["sample"].str.strip_chars().str.to_lowercase().str.tail(6) != expected
        )
    ).len():
        raise InputError(
            f"{file.source.name}: the ids {listing(astray, 4)} find other rows of {data} than those that were drawn. "
            "Give "
            "the --id-column that `sample` had, keep the order of a file without ids, and sort only whole rows of "
            "the sheet."
        )
