"""Looks through the columns that no option names, for groups of rows, sampling weights and logged decisions."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.messages import Message, RowText
from auditor.core.records.rows import Array
from auditor.data.files.names import column_key
from auditor.data.files.values import as_name
from auditor.data.keys import EMPTY, text_keys
from auditor.data.survey import DataFile

_GROUP_NAMES = re.compile(
    r"(conversation|conv|convo|dialog|dialogue|thread|session|chat|call|ticket|case|document|doc|article|group|parent)"
    r"(id|uuid|key|no|number)?"
)
MIN_GROUPS, MIN_GROUPS_PER_CLASS, MAX_GROUP_SHARE = 25, 5, 0.1
"""Fewer or larger groups would leave a fold, or a class's training rows, nearly empty."""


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
