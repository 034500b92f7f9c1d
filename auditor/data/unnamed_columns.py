"""Looks through the columns that no option names, for groups of rows, sampling weights and logged decisions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.messages import AmbiguousInput, Message, RowText
from auditor.core.records.rows import SLICE, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.data.columns.model_columns import is_named_for_people
from auditor.data.columns.tool_columns import imported_columns
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import NameIndex, column_key
from auditor.data.files.values import BadValue, as_name, as_weights
from auditor.data.keys import EMPTY, text_keys
from auditor.data.labelled import LabelledFile
from auditor.data.survey import DataFile

_GROUP_NAMES = re.compile(
    r"(conversation|conv|convo|dialog|dialogue|thread|session|chat|call|ticket|case|document|doc|article|group|parent)"
    r"(id|uuid|key|no|number)?"
)
MIN_GROUPS, MIN_GROUPS_PER_CLASS, MAX_GROUP_SHARE = 25, 5, 0.1
"""Fewer or larger groups would leave a fold, or a class's training rows, nearly empty."""
WEIGHT_NAMES = (
    "weight",
    "weights",
    "sample_weight",
    "sample_weights",
    "sampling_weight",
    "design_weight",
    "survey_weight",
)
YES_OR_NO = ({"true": 1, "false": 0}, {"1": 1, "0": 0}, {"yes": 1, "no": 0})


class Groups(NamedTuple):
    keys: Array  # one for each row
    note: Message


def find_groups(file: DataFile) -> Groups | None:
    """Return the groups of the first column that is named for them and can divide the rows into folds.

    Rows of one conversation or document share its wording and its label, so they must share a fold.
    """
    dataset, row_keys = file.dataset, file.survey.keys
    classes = file.scheme.min_classes(file.label_values)
    for name in dataset.common_names:
        if not _GROUP_NAMES.fullmatch(column_key(name)) or dataset.header.has_records(name):
            continue
        values = pl.concat(as_name(piece) for piece in dataset.column_pieces(name))
        keys = dataset.without_merged_rows(text_keys(values.fill_null("").to_list()))
        keys = np.where(keys == EMPTY, row_keys, keys)
        _, first, inverse = np.unique(row_keys, return_index=True, return_inverse=True)
        keys = keys[first[inverse]]  # equal texts share a fold, even if their groups differ
        sizes = np.unique(keys, return_counts=True)[1]
        are_enough = max(MIN_GROUPS, MIN_GROUPS_PER_CLASS * classes) <= len(sizes) < len(first)
        if are_enough and sizes.max() <= MAX_GROUP_SHARE * len(keys):
            note = Message("grouped_folds", "Rows with the same $column were kept in one fold.", column=RowText(name))
            return Groups(keys, note)
    return None


def unequal_weights(dataset: Dataset, named: str | None = None) -> str | None:
    """Return an unused column that is named like sampling weights, or is the `named` one, and holds unequal ones."""
    header = dataset.header
    used = {each for column in dataset.columns.values() for each in header.split(column)}
    for column in (each for name in filter(None, (named, *WEIGHT_NAMES)) for each in imported_columns(header, name)):
        if column not in used:
            with suppress(BadValue):
                weights = np.concatenate([as_weights(as_name(piece)) for piece in dataset.column_pieces(column)])
                if len(np.unique(weights[weights > 0])) > 1:
                    return column
    return None


def refuse_unused_weights(file: DataFile, plan: RunPlan) -> None:
    """Ask about weights that no setting or sheet accounts for. Without them, a sample would pass for a random one."""
    columns = file.dataset.columns
    has_design = plan.weight_column is not None or {"weight", "stratum"} & columns.keys()
    has_weighted_sheet = any("weight" in each.rows and not each.is_trusted for each in file.label_files)
    has_labels = "label" in columns or file.label_files
    if has_labels and not has_design and not has_weighted_sheet and (column := unequal_weights(file.dataset)):
        raise AmbiguousInput(
            "unused_weights",
            f"{file.name}: column $column may hold sampling weights. If it does, every figure depends on them.",
            {
                "If it says how many rows each labelled row stands for:": {"--weight-column": column},
                "If it means something else:": {"--weight-column": ""},
            },
            column=RowText(column),
        )


def two_valued_columns(data: LabelledFile) -> Iterator[tuple[str, Array]]:
    """Yield the columns that could hold decisions between two classes, each with its rows' classes.

    A row without a value has a negative class. A yes stands for either class: only the scores can tell which.
    """
    dataset, classes = data.dataset, NameIndex(data.classes)
    header = dataset.header
    used = {name for role, name in dataset.columns.items() if not role.startswith((SLICE, "prediction"))}
    fields = [name for name, path in header.fields.items() if not path.is_in_list]
    for name in [name for name in header.columns if not header.has_records(name)] + fields:
        if name in used or is_named_for_people(name):
            continue
        with suppress(BadValue):
            if _as_classes(header.first_values([name])[0], classes) is not None:
                pieces = [_as_classes(piece, classes) for piece in dataset.column_pieces(name)]
                if all(piece is not None for piece in pieces):
                    yield name, dataset.without_merged_rows(np.concatenate([np.asarray(piece) for piece in pieces]))


def _as_classes(column: pl.Series, classes: NameIndex) -> Array | None:
    """Return each row's class, if all values are names of classes, or all are one spelling of yes and no."""
    if column.dtype.is_nested() or column.dtype.is_temporal() or column.n_unique() > 6:
        return None
    names = as_name(column)
    values = names.drop_nulls().unique().to_list()
    readings = [[classes.find(each) for each in values]]
    readings += [[spelling.get(each.lower()) for each in values] for spelling in YES_OR_NO]
    indices = next((each for each in readings if None not in each), None)
    if indices is None:
        return None
    return names.replace_strict(values, indices, default=UNLABELLED, return_dtype=pl.Int8).fill_null(-1).to_numpy()
