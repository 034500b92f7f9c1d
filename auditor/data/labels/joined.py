"""Labels from other files, placed at the rows that their ids name or, failing that, at those with their texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import row_check
from auditor.data.coded import CodedColumn
from auditor.data.columns.tool_columns import numbers_its_tasks
from auditor.data.files.dataset import Dataset
from auditor.data.keys import texts_hash
from auditor.data.labels.joined_texts import SharedTexts, shared_texts
from auditor.data.labels.label_file import LabelFile, has_long_numbers, rewritten_ids


@dataclass(frozen=True)
class JoinedLabels:
    file: LabelFile
    places: Array  # the data's row for each of the file's
    by: str = "id"  # or "text"

    @property
    def name(self) -> str:
        return self.file.source.name

    @cached_property
    def column(self) -> CodedColumn:
        labels = self.file.rows["label"]
        values = labels.drop_nulls().unique().sort().to_list()
        return CodedColumn(values, labels.cast(pl.Enum(values)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy())


def join_labels(files: Sequence[LabelFile], dataset: Dataset, keys: Array, labelled: Array) -> list[JoinedLabels]:
    """`labelled` says which rows have a label of their own. Of equal texts, those are the last to be given another."""
    ids, taken, joined = _IdIndex(dataset), labelled.copy(), []
    for file in files:
        if file.mark and file.mark.texts != texts_hash(keys):
            raise InputError(
                f"{file.source.name} is a sample of other rows than those of {dataset.name}, so its ids and weights do "
                "not fit. Audit the file that it was drawn from, with the same text columns and no rows added or "
                "removed."
            )
        joined.append(_join(file, ids, shared_texts(file, dataset), keys, taken))
        taken[joined[-1].places[file.rows["label"].is_not_null().to_numpy()]] = True
    return joined


def _join(file: LabelFile, ids: "_IdIndex", texts: SharedTexts | None, keys: Array, taken: Array) -> JoinedLabels:
    """The ids of a sample are those that it was given, unless a tool is known to have replaced them."""
    try:
        places = ids.places(file, checked=bool(texts or file.mark))
        if file.mark:
            _require_same_rows(file, keys[places], ids.dataset.name)
        if texts:
            texts.require_same(places, are_right=bool(file.mark))
        return JoinedLabels(file, places)
    except InputError as refusal:
        if texts is None or (file.mark and not file.has_task_numbers):
            raise
        places = texts.places(taken, refusal)
    if file.mark:
        _require_same_rows(file, keys[places], ids.dataset.name)
    return JoinedLabels(file, places, "text")


class _IdIndex:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The hashes of the data's ids in order, and the row of each."""
        hashes = np.concatenate([each.hash().to_numpy() for each in self.dataset.ids()])
        order = np.argsort(hashes)
        return hashes[order], order

    def places(self, file: LabelFile, *, checked: bool) -> Array:
        """The row of each of the file's ids. They are `checked` if something else will show whether they are right."""
        name, wanted, data = file.source.name, file.rows["id"], self.dataset
        if "id" not in file.columns:
            raise InputError(f'{name} has no column "id". Add one with the ids of {data.name}.')
        if file.has_task_numbers and not checked and not numbers_its_tasks(data.names):
            raise InputError(
                f'{name}: its column "id" holds Label Studio\'s task numbers, and there are no texts to join it to '
                f"{data.name} by. Import the rows with their ids, and export them as JSON, which keeps those."
            )
        hashes, order = self._sorted
        first, last = (np.searchsorted(hashes, wanted.hash().to_numpy(), side) for side in ("left", "right"))
        unknown = wanted.filter(first == last)
        if (rewritten := rewritten_ids(wanted, name)) and (len(unknown) or any(map(has_long_numbers, data.ids()))):
            raise rewritten
        if len(unknown):
            by = f'column "{data.columns["id"]}"' if "id" in data.columns else "row numbers, as it has no id column"
            raise InputError(
                f"{name}: {count(len(unknown), 'id is', 'ids are')} not among {data.name}'s {by}: "
                f"{listing(unknown, 4)}. "
                "Check that the labels belong to this data, and that no spreadsheet has reformatted the ids."
            )
        if len(ambiguous := wanted.filter(last - first > 1)):
            raise InputError(
                f"{data.name} has several rows with the id {listing(ambiguous, 4)}, so {name} cannot be joined to it. "
                "Name a column of unique ids with --id-column."
            )
        if len(twice := wanted.filter(wanted.is_duplicated()).unique(maintain_order=True)):
            raise InputError(f"{name} has different texts under the id {listing(twice, 4)}. Keep one row of each id.")
        return np.asarray(order[first])


def _require_same_rows(file: LabelFile, keys: Array, data: str) -> None:
    expected = pl.Series([row_check(key) for key in keys.tolist()])
    found = file.rows["sample"].str.strip_chars().str.to_lowercase().str.tail(6)
    if len(astray := file.rows["id"].filter(found != expected)):
        raise InputError(
            f"{file.source.name}: the ids {listing(astray, 4)} match rows of {data} other than those that were drawn. "
            "Give the --id-column that `sample` had, keep the order of a file without ids, and sort only whole rows "
            "of the sheet."
        )
