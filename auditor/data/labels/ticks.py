"""A column or a key for each label, which holds 0 and 1, true and false, or a tick."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from auditor.data.files.names import folded, plain
from auditor.data.files.values import BadValue, as_name, refuse
from auditor.data.labels.cells import NULL_SPELLINGS
from auditor.records.rows import ABSENT, APPLIES, NO_LABEL, OPEN, Array

TICKS = ("x", "✓", "✔", "✅", "☑", "☒", "✗", "✕", "×", "√")
YES, NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f", "-", "☐")
UNDECIDED = ("?", "-1", "unsure")
PREFIXES = ("label", "labels", "is", "has", "y", "true", "gold")
"""Without --label-column, a label's column is called as the label is, or so with one of these before it."""

_BLANK, _TICK = -2, 2
_MEANINGS = {
    **dict.fromkeys(TICKS, _TICK),
    **dict.fromkeys(YES, APPLIES),
    **dict.fromkeys(NO, ABSENT),
    **dict.fromkeys(UNDECIDED, OPEN),
    **dict.fromkeys([*map(str.lower, NULL_SPELLINGS), "na", "n/a", "none"], _BLANK),
}
_REMEDY = "Write 1 or x where the label applies, and 0 where it does not."


def label_columns(columns: Collection[str], names: Collection[str]) -> list[str]:
    """Returns the columns that are named for labels, if there are two, with any column for `none`."""
    wanted = {plain(name) for name in names}
    for prefix in ("", *PREFIXES):
        if len(found := [each for each in columns if _without(prefix, each) in wanted]) > 1:
            alike = [each for each in columns if prefix.startswith("label") and _without(prefix, each)]
            return list(dict.fromkeys([*found, *alike, *(each for each in columns if plain(each) == NO_LABEL)]))
    return []


def _without(prefix: str, column: str) -> str | None:
    found = re.fullmatch(rf"{prefix}[\W_]+(.+)" if prefix else "(.+)", column, re.IGNORECASE)
    return plain(found[1]) if found else None


def tick_table(columns: Sequence[pl.Series]) -> Array:
    """Returns rows x columns of what each cell says, before it is known what a blank means."""
    table = np.empty((len(columns[0]), len(columns)), np.int8)
    for place, column in enumerate(columns):
        written = as_name(column)
        meanings = {each: _MEANINGS.get(folded(each), np.iinfo(np.int8).max) for each in written.drop_nulls().unique()}
        table[:, place] = written.replace_strict(meanings, default=_BLANK, return_dtype=pl.Int8).to_numpy()
        refuse(column, table[:, place] > _TICK, "which does not say whether the label applies", _REMEDY)
    return table


def states_absence(table: Array) -> bool | None:
    """Says whether a label that does not apply is marked so, which leaves a blank open. It is None without any mark."""
    yes, no = (table == APPLIES).sum(), (table == ABSENT).sum()
    if (table == _TICK).any():
        return False
    return bool(10 * no >= yes) if yes or no else None


def is_blank_row(table: Array) -> Array:
    return np.asarray((table == _BLANK).all(axis=1))


def settled_ticks(table: Array, *, blank_is_open: bool) -> Array:
    """Returns APPLIES, ABSENT or OPEN for each cell."""
    return np.where(table == _BLANK, OPEN if blank_is_open else ABSENT, np.minimum(table, APPLIES)).astype(np.int8)


def are_ticks(columns: Sequence[pl.Series]) -> bool:
    with suppress(BadValue):
        return states_absence(tick_table(columns)) is not None
    return False
