"""Reads the labels of rows that may have several, from a list, a record, a tool's answers or a column for each.

Each row becomes one text, so that files are surveyed and joined as those with one label a row are. It has NEXT before
each name, and OPEN_MARK too before that of an open label. A text that somebody typed stays as it is, since only the
classes' names tell where to split it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from auditor.core.records.rows import ABSENT, APPLIES, NO_LABEL, OPEN, Array, distinct_rows
from auditor.core.settings import Columns
from auditor.data.coded import LabelSet
from auditor.data.columns.named_scores import column_classes
from auditor.data.files.formats import to_array
from auditor.data.files.names import NameIndex, plain
from auditor.data.files.nested import FieldPath, holds_skipped, parsed, withdrawn
from auditor.data.files.values import BadValue, as_name, as_text, record_fields, refuse
from auditor.data.labels.cells import (
    DISPUTED,
    LABEL_KEYS,
    NOT_ACCEPTED,
    SEVERAL,
    agreed_label,
    fits_no_class,
    labels_in,
    lists_annotators,
)
from auditor.data.labels.ticks import TickReader

NEXT, OPEN_MARK = "\x1f", "\x1e"
MOST_PARTS = 8
"""A name may hold separators of its own, and so have up to this many parts."""

_SEPARATORS = re.compile(r"([,;|#\n])")
_AROUND_A_NAME = " \t\r()[]{}'\""
_MARK = r"(?i)-1(?:00)?(?:\.0*)?|[01](?:\.\d*)?|\?|null|none|nan"
_ONE_FOR_EACH = rf"^\s*[\[(]?\s*({_MARK})([,;\s]+({_MARK}))+\s*[\])]?\s*$"


def list_cell(applying: Iterable[str], left_open: Iterable[str] = ()) -> str:
    return NEXT + NEXT.join([*sorted(set(applying)), *(OPEN_MARK + name for name in left_open)])


def with_empty_answers(cells: pl.Series, annotation_ids: pl.Series) -> pl.Series:
    """Return the cells with an empty list wherever an annotation exists and has chosen nothing."""
    return cells.set(cells.is_null() & as_name(annotation_ids).is_not_null(), list_cell(()))


def split_labels(text: str, known: NameIndex) -> list[str]:
    """Splits what somebody typed. A name that is known stays whole.

    >>> split_labels("C#; Food, drink | new", NameIndex(["c#", "Food, drink"]))
    ['C#', 'Food, drink', 'new']
    """
    pieces, names, start = _SEPARATORS.split(text), list[str](), 0
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * MOST_PARTS), start, -1)
        runs = ((end, "".join(pieces[start:end]).strip()) for end in ends if end % 2)
        whole = (run for run in runs if known.find(run[1]) is not None or fits_no_class(run[1]))
        end, name = next(whole, (start + 1, pieces[start].strip(_AROUND_A_NAME)))
        names, start = names + [name] * bool(name), end + 1
    return names


def parse_cell(cell: str, known: NameIndex) -> LabelSet:
    """Returns a cell's names as the file spells them."""
    if cell.startswith((NOT_ACCEPTED, DISPUTED)):
        return LabelSet([cell], [])
    typed, *listed = cell.split(NEXT)
    if len(listed) == 1 and not listed[0].startswith(OPEN_MARK):  # a tool may wrap a typed text in a list
        listed = split_labels(listed[0], known)
    names = [name for name in listed if name and not name.startswith(OPEN_MARK)]
    left_open = [name[1:] for name in listed if name.startswith(OPEN_MARK)]
    typed_names = (split_labels(typed, known) or ["?"]) if typed.strip() else []
    return LabelSet([*typed_names, *names], left_open)


class LabelListReader:
    """The first rows settle the form. `asked` has the labels that the file answers, where it may leave some out."""

    def __init__(self, path: FieldPath, first: list[pl.Series], options: Columns) -> None:
        self._classes, self._known = list(options.classes), [*options.classes, *options.label_map]
        self._annotators = not first[1:] and lists_annotators(path, first[0], multi_label=options.multi_label)
        self._is_multi_hot = not first[1:] and not path.listed and self._holds_one_for_each(first[0])
        self._is_map = not first[1:] and not path.listed and _as_map(first[0]) is not None
        ticks, _, none = self._parts(first)
        self._ticks = TickReader(list(ticks.values()), options.label_map) if ticks else None
        self.has_marks, self._several = len(ticks) + (none is not None) > 1, options.multi_label
        lists_every_key = self._is_map and self._ticks is not None and self._ticks.style.writes_zeros
        self.asked = list(ticks) if first[1:] or lists_every_key else None

    def read(self, columns: list[pl.Series]) -> pl.Series:
        ticks, typed, none = self._parts(columns)
        if self.has_marks and not self._several:
            return self._one_hot(ticks if none is None else ticks | {NO_LABEL: none}, len(columns[0]))
        if ticks:
            return self._of_ticks(ticks, typed, none, columns[0])
        (column,) = columns
        values = column if column.dtype.is_nested() else as_text(column)
        _, firsts, places = np.unique(values.hash().to_numpy(), return_index=True, return_inverse=True)
        return pl.Series([self._cell(each, column) for each in values[firsts].to_list()], dtype=pl.String)[places]

    def _cell(self, written: Any, column: pl.Series) -> str | None:
        if not isinstance(value := parsed(written), list | dict):
            return None if written is None else str(written)
        answers = value if self._annotators and isinstance(value, list) else [value]
        given = [list_cell(labels_in(each, column)) for each in answers if each is not None and not withdrawn(each)]
        return agreed_label(given) or (NOT_ACCEPTED if holds_skipped(value) else None)

    def _parts(self, columns: list[pl.Series]) -> tuple[dict[str, pl.Series], pl.Series | None, pl.Series | None]:
        """Returns each label's own column and, if they stand beside those, the columns of typed names and of `none`."""
        if self._is_multi_hot:
            return self._multi_hot(columns[0]), None, None
        if self._is_map:
            keys = {each.name: each for each in _as_map(columns[0]) or ()}
            has_none = NO_LABEL in keys and NO_LABEL not in self._known and len(keys) > 1
            return keys, None, keys.pop(NO_LABEL) if has_none else None
        if not columns[1:]:
            return {}, None, None
        index = NameIndex(self._known)
        others = {plain(each.name): each for each in columns if index.find(each.name) is None}
        typed, none = others.get("label"), others.get(NO_LABEL)
        own = [each for each in columns if each is not typed and each is not none]
        names = [each.name for each in own]
        if len(own) > 1:
            names = max(
                names, column_classes(names, self._known), key=lambda some: _found(some, index) + (some != names) / 2
            )
        return dict(zip(names, own, strict=True)), typed, none

    def _holds_one_for_each(self, column: pl.Series) -> bool:
        """Lists of 0 and 1 of one length. Lists of the labels' numbers differ in length, or hold other numbers."""
        numbers = _printed(column).drop_nulls()
        fits = numbers.str.contains(_ONE_FOR_EACH)
        full = fits & (_marks(numbers).list.len() == len(self._classes))
        if len(self._classes) > 2 and not self._annotators and full.sum() > len(full) / 2:
            return True  # so that a few faulty rows are refused, and do not turn the others into labels' numbers
        if numbers.is_empty() or not fits.all():
            return False
        lengths = _marks(numbers).list.len().unique()
        if len(lengths) == 1 and not self._classes:
            self._classes = [str(place) for place in range(lengths[0])]
        if len(lengths) == 1 and lengths[0] != len(self._classes) and not self._annotators:
            fact = f"holds {lengths[0]} values per row, and there are {len(self._classes):,} labels"
            raise BadValue(column.name, None, fact, "Give a 0 or a 1 for each, in the order of --classes.")
        return lengths.to_list() == [len(self._classes)] and not self._annotators

    def _multi_hot(self, column: pl.Series) -> dict[str, pl.Series]:
        printed = _printed(column)
        marks = _marks(printed)
        unfit = ~printed.str.contains(_ONE_FOR_EACH) | (marks.list.len() != len(self._classes))
        refuse(column, unfit.fill_null(False).to_numpy(), "unlike the first rows", "Give a 0 or a 1 for each label.")
        return {name: marks.list.get(place).alias(column.name) for place, name in enumerate(self._classes)}

    def _of_ticks(
        self, ticks: dict[str, pl.Series], typed: pl.Series | None, none: pl.Series | None, whole: pl.Series
    ) -> pl.Series:
        names = np.array(list(ticks), object)
        table, blank = self._settled(ticks, none, blank_rows=self._is_map or typed is not None)
        if self._is_map and self.asked is None:  # an empty record lists no label
            table[blank] = ABSENT
            blank = _is_missing(whole)
        distinct, places = distinct_rows(table)
        listed = [list_cell(names[row == APPLIES], names[row == OPEN]) for row in distinct]
        cells = pl.Series(listed, dtype=pl.String)[places].scatter(np.flatnonzero(blank), None)
        if typed is None:
            return cells
        return pl.select(pl.concat_str(as_text(typed), cells, ignore_nulls=True).replace("", None)).to_series()

    def _one_hot(self, ticks: dict[str, pl.Series], rows: int) -> pl.Series:
        """Returns each row's one marked class, where a row is to have just one."""
        if not ticks:
            return pl.Series(dtype=pl.String).clear(rows)
        names = np.array(list(ticks), object)
        table, blank = self._settled(ticks, None, blank_rows=True)
        distinct, places = distinct_rows(table)
        labels = [_one_class(names[row == APPLIES].tolist(), has_open=OPEN in row) for row in distinct]
        return pl.Series(labels, dtype=pl.String)[places].scatter(np.flatnonzero(blank), None)

    def _settled(self, ticks: dict[str, pl.Series], none: pl.Series | None, *, blank_rows: bool) -> tuple[Array, Array]:
        reader = self._ticks or TickReader(list(ticks.values()), {})
        return reader.read(list(ticks.values()), none, blank_rows=blank_rows)


def _one_class(marked: list[str], *, has_open: bool) -> str | None:
    if len(marked) > 1:
        return SEVERAL + ", ".join(marked)
    if marked:
        return marked[0]
    return "?" if has_open else None


def _found(names: Sequence[str], index: NameIndex) -> int:
    return sum(index.find(name) is not None for name in names)


def _printed(column: pl.Series) -> pl.Series:
    """Returns lists of numbers or truth values as text. It is all null for what cannot be such a list."""
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    inner = getattr(lists.dtype, "inner", None)
    if inner is not None and (inner.is_numeric() or inner == pl.Boolean):
        numbers = lists.cast(pl.List(pl.Float64)).cast(pl.List(pl.String))
        return numbers.list.eval(pl.element().fill_null("null")).list.join(" ")
    if column.dtype.is_nested():
        return pl.Series(dtype=pl.String).clear(len(column))
    return as_text(column).str.replace_all("(?i)true", "1").str.replace_all("(?i)false", "0")


def _marks(printed: pl.Series) -> pl.Series:
    """Returns each row's marks. A place in a list cannot be left blank, so a missing value there is a question mark."""
    return printed.str.replace_all("(?i)null|none|nan", "?").str.extract_all(_MARK)


def _is_missing(column: pl.Series) -> Array:
    return (column if column.dtype.is_nested() else as_text(column)).is_null().to_numpy()


def _as_map(column: pl.Series) -> list[pl.Series] | None:
    """Returns a column for each key, if the cells map names to 0 and 1 or to true and false."""
    if column.dtype != pl.Struct:
        is_arrow_map = record_fields(column) == ["key", "value"]
        if not is_arrow_map and (column.dtype.is_nested() or not as_text(column).str.contains(r"^\s*\{").all()):
            return None
        cells = column.to_list() if is_arrow_map else list(map(parsed, as_text(column)))
        if is_arrow_map:
            cells = [None if cell is None else {each["key"]: each["value"] for each in cell} for cell in cells]
        column = pl.Series(to_array(cells)) if any(isinstance(each, dict) and each for each in cells) else column
    fields = column.struct.unnest().get_columns() if column.dtype == pl.Struct else []
    are_marks = all(each.dtype.is_numeric() or each.dtype in (pl.Boolean, pl.Null) for each in fields)
    return fields if fields and are_marks and (fields[1:] or fields[0].name not in LABEL_KEYS) else None
