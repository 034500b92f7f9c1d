"""Reads a column or a key for each label, which holds 0 and 1, true and false, or a tick."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from auditor.core.messages import RowText
from auditor.core.records.rows import ABSENT, APPLIES, NO_LABEL, OPEN, Array
from auditor.data.files.names import casefold_label, column_key
from auditor.data.files.values import BadValue, as_name, refuse_rows
from auditor.data.labels.cells import NULL_SPELLINGS, is_unsure
from auditor.data.labels.numbers import VoteShares, as_share, is_fraction, target_of_range, threshold_readings

PREFIXES = ("label", "labels", "is", "has", "y", "true", "gold")
"""Without --label-column, a label's column is called as the label is, or so with one of these before it."""
MIN_NO_PER_YES = 0.1
"""With fewer marks for "no" than this for each "yes", a file says "no" by leaving a cell blank."""


class Mark(IntEnum):
    """What a cell holds. What a blank, a cross or a negative number means depends on the other cells."""

    BLANK = 0
    YES = 1
    X = 2
    NO = 3
    CROSS = 4
    UNDECIDED = 5
    NEGATIVE = 6
    OTHER = 7


_SPELLINGS = {
    Mark.BLANK: [*map(str.lower, NULL_SPELLINGS), "na", "n/a", "none"],
    Mark.YES: ["1", "true", "yes", "y", "t", *"✓✔✅☑√🗸🗹"],
    Mark.X: ["x", "☒"],
    Mark.NO: ["0", "false", "no", "n", "f", *"-–—☐"],
    Mark.CROSS: [*"✗✘✕✖×❌❎⨯╳🗴🗶🗙"],
    Mark.NEGATIVE: ["-1", "-100"],
}
_MARKS = {spelling: mark for mark, spellings in _SPELLINGS.items() for spelling in spellings}
_REMEDY = "Write 1 where the label applies, 0 where it does not, and ? where that is not known."


def label_columns(columns: Collection[str], names: Collection[str]) -> list[str]:
    """Return the columns that are named for labels, if there are two, with any column for `none`."""
    wanted = {column_key(name) for name in names}
    for prefix in ("", *PREFIXES):
        if len(named := [column for column in columns if _key_after_prefix(prefix, column) in wanted]) > 1:
            alike = [column for column in columns if prefix.startswith("label") and _key_after_prefix(prefix, column)]
            none = [column for column in columns if column_key(column) == NO_LABEL]
            return list(dict.fromkeys(named + alike + none))
    return []


def _key_after_prefix(prefix: str, column: str) -> str | None:
    match = re.fullmatch(rf"{prefix}[\W_]+(.+)" if prefix else "(.+)", column, re.IGNORECASE)
    return column_key(match[1]) if match else None


def are_ticks(columns: Sequence[pl.Series]) -> bool:
    """Return whether the columns hold nothing but marks, of which some say yes or no."""
    if any(column.dtype.is_nested() for column in columns):
        return False
    marks = {_parse_mark(cell, {}) for column in columns for cell in as_name(column).drop_nulls().unique()}
    return Mark.OTHER not in marks and bool(marks & {Mark.YES, Mark.X, Mark.NO, Mark.CROSS})


def _parse_mark(cell: str, label_map: dict[str, str]) -> Mark:
    if (share := as_share(cell)) in (0, 1):  # in any notation, such as numpy's 1.0e+00
        return Mark.YES if share else Mark.NO
    if (target := target_of_range(cell, label_map)) is not None:
        cell = target or "?"
    spelling = casefold_label(cell).rstrip("\ufe0e\ufe0f")  # these only choose between a symbol and its emoji
    return _MARKS.get(spelling, Mark.UNDECIDED if is_unsure(cell) else Mark.OTHER)


def mark_table(columns: Sequence[pl.Series], label_map: dict[str, str]) -> Array:
    """Return rows x columns of each cell's `Mark`."""
    table = np.empty((len(columns[0]), len(columns)), np.int8)
    written = [as_name(column) for column in columns]
    marks = {cell: int(_parse_mark(cell, label_map)) for column in written for cell in column.drop_nulls().unique()}
    others = [cell for cell, mark in marks.items() if mark == Mark.OTHER]
    if others and all(map(is_fraction, others)):
        name = next(column.name for column in written if column.is_in(others).any())
        raise VoteShares(
            "vote_shares",
            "The label column $column holds shares from 0 to 1, which do not say whether the label applies.",
            threshold_readings(others, "0", "1", "a label"),
            column=RowText(name),
        )
    for index, column in enumerate(written):
        table[:, index] = column.replace_strict(marks, default=int(Mark.BLANK), return_dtype=pl.Int8).to_numpy()
        unknown = table[:, index] == Mark.OTHER
        refuse_rows(column, unknown, "which does not say whether the label applies", _REMEDY, "unknown_mark")
    table[(table == Mark.NEGATIVE).all(axis=1)] = Mark.BLANK  # as data sets mark the rows that have no labels
    return table


@dataclass(frozen=True)
class TickStyle:
    """How a file writes its marks, as far as some of its rows show."""

    writes_zeros: bool  # often enough that a row without any label would have them too
    blank_is_open: bool  # zeros stand beside the labels that apply, so a blank is no answer
    blank_is_absent: bool
    cross_is_no: bool
    negative_is_open: bool  # it cannot be the file's way to say no

    @staticmethod
    def of(table: Array) -> "TickStyle":
        """Return the style of these marks, which are of the labels' columns without the column `none`."""
        yes, no, crosses = _is_yes(table), np.isin(table, [Mark.NO, Mark.CROSS]), table == Mark.CROSS
        enough = max(MIN_NO_PER_YES * yes.sum(), 1)
        blank_is_open = no[~no.all(axis=1)].sum() >= enough
        crosses_beside_ticks = (crosses.any(axis=1) & yes.any(axis=1)).any()
        return TickStyle(
            writes_zeros=bool(no.sum() >= enough),
            blank_is_open=bool(blank_is_open),
            blank_is_absent=bool(yes.any() and not blank_is_open),
            cross_is_no=bool(crosses_beside_ticks or (yes.any() and crosses.all(axis=1).any())),
            negative_is_open=bool(no.any() or (table[yes.any(axis=1)] == Mark.BLANK).any()),
        )

    def __or__(self, other: "TickStyle") -> "TickStyle":
        return TickStyle(**{name: value or getattr(other, name) for name, value in vars(self).items()})


def _is_yes(table: Array) -> Array:
    return np.isin(table, [Mark.YES, Mark.X])


def _refuse_ambiguous_marks(table: Array, columns: Sequence[pl.Series], style: TickStyle) -> None:
    """Refuse a cross that may be a tick, an x that may be a cross, and a -1 that may be a 0."""
    ambiguous = {}
    if not style.cross_is_no:
        ambiguous[Mark.CROSS] = "a cross, which may mean that the label applies or that it does not"
    if not style.negative_is_open:
        ambiguous[Mark.NEGATIVE] = "which may mean that the label does not apply or that nobody answered"
    mixed = table[(table == Mark.X).any(axis=1) & (table == Mark.YES).any(axis=1)]
    if _is_yes(mixed).all(axis=1).sum() > len(mixed) / 2:
        ambiguous[Mark.X] = "which beside other ticks may mean that the label does not apply"
    for mark, fact in ambiguous.items():
        for column, marks in zip(columns, table.T, strict=True):
            refuse_rows(column, marks == mark, fact, _REMEDY, "ambiguous_mark")


def read_ticks(
    columns: list[pl.Series], none: pl.Series | None, style: TickStyle, label_map: dict[str, str], allow_blanks: bool
) -> tuple[Array, Array]:
    """Return APPLIES, ABSENT or OPEN for each cell, and which rows hold no mark at all.

    `style` is that of the file's first rows. A mark under `none` answers the row's blanks, and leaves open any label
    that is marked beside it. With `allow_blanks`, the file's form gives a blank row a meaning, as zeros otherwise do.
    """
    all_columns = columns if none is None else [*columns, none]
    table = mark_table(all_columns, label_map)
    ticks, says_none = table[:, : len(columns)], _is_yes(table[:, len(columns) :]).any(axis=1, keepdims=True)
    style |= TickStyle.of(ticks)
    _refuse_ambiguous_marks(table, all_columns, style)
    blank_rows = np.asarray((table == Mark.BLANK).all(axis=1))
    can_say_none = none is not None or allow_blanks or style.writes_zeros
    if blank_rows.any() and style.blank_is_absent and not can_say_none:
        fact = "and all other labels' columns are blank, so either no label applies or the row is not labelled yet"
        remedy = f'Add a column "{NO_LABEL}", and mark in it the rows to which no label applies.'
        raise BadValue(columns[0].name, int(blank_rows.argmax()), fact, remedy, "blank_ticks_unclear")
    blank = ticks == Mark.BLANK
    is_answered = ~blank.all(axis=1, keepdims=True)
    blank_is_no = says_none | (is_answered & style.blank_is_absent & (not style.blank_is_open))
    absent = np.isin(ticks, [Mark.NO, Mark.CROSS]) | (blank & blank_is_no)
    return np.select([_is_yes(ticks) & ~says_none, absent], [APPLIES, ABSENT], OPEN).astype(np.int8), blank_rows
