"""Reads a file's label columns in the form that its first rows show: texts, lists, records or ticks."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from auditor.core.records.rows import ABSENT, APPLIES, NO_LABEL, OPEN, Array, distinct_rows
from auditor.core.settings import Columns
from auditor.data.columns.named_scores import column_classes
from auditor.data.files.formats import to_array
from auditor.data.files.names import NameIndex, column_key
from auditor.data.files.nested import FieldPath, holds_skipped, is_withdrawn, parse_nested
from auditor.data.files.values import BadValue, as_text, record_fields, refuse_rows
from auditor.data.labels.cells import (
    LABEL_KEYS,
    Cells,
    Judgements,
    labels_in,
    printed_cells,
    single_label_judgements,
    spells_null,
    split_value,
)
from auditor.data.labels.records import BLANK, SKIPPED, LabelValue, single_label
from auditor.data.labels.ticks import TickStyle, mark_table, read_ticks
from auditor.data.labels.unanimity import agreed_value

_ANNOTATORS = re.compile("annot|respons|vote|rater|labell?er|judg", re.IGNORECASE)
_MARK = r"(?i)-1(?:00)?(?:\.0*)?|[01](?:\.\d*)?|\?|null|none|nan"
_MULTI_HOT = rf"^\s*[\[(]?\s*({_MARK})([,;\s]+({_MARK}))+\s*[\])]?\s*$"
MIN_LISTS = 20
"""In so many rows, annotators would agree at least once."""
TickColumns = tuple[dict[str, pl.Series], pl.Series | None, pl.Series | None]


class LabelReader(ABC):
    """Finds the form of the labels in the `first` rows of their columns, and then reads every batch in that form."""

    def __init__(self, path: FieldPath, first: list[pl.Series], options: Columns) -> None:
        self._first, self._classes, self._known = first, list(options.classes), [*options.classes, *options.label_map]
        is_one_column = len(first) == 1
        self._has_annotators = is_one_column and (path.is_in_list or self._lists_annotators(first[0]))
        self._is_multi_hot = is_one_column and not path.is_in_list and self._holds_multi_hot(first[0])
        self._is_map = is_one_column and not path.is_in_list and _columns_of_map(first[0]) is not None
        ticks, _, none = self._tick_columns(first)
        self._label_map = options.label_map
        self._style = TickStyle.of(mark_table(list(ticks.values()), self._label_map) if ticks else np.zeros((0, 0)))
        self.has_ticks = len(ticks) + (none is not None) > 1
        lists_every_key = self._is_map and self._style.writes_zeros
        self.asked = list(ticks) if lists_every_key or not is_one_column else None
        """The labels that the file answers, where its form lets it leave some out."""

    @abstractmethod
    def read(self, columns: list[pl.Series]) -> Cells: ...

    @abstractmethod
    def _is_mark(self, entry: Any) -> bool:
        """Return whether a list's entry can say whether one label applies."""

    def first_values(self) -> list[LabelValue]:
        cells = self.read(self._first)
        return list(dict.fromkeys(agreed_value(cells.distinct[code]) for code in np.unique(cells.codes)))

    def _lists_annotators(self, column: pl.Series) -> bool:
        """Return whether a row's list has an entry for each annotator. One annotator would not give a label twice."""
        if _ANNOTATORS.search(column.name):
            return True
        lists = [cell for cell in map(parse_nested, column.to_list()) if isinstance(cell, list) and len(cell) > 1]
        if all(self._is_mark(entry) for cell in lists for entry in cell):
            return False
        with_repeats = sum(any(isinstance(entry, dict) or cell.count(entry) > 1 for entry in cell) for cell in lists)
        return with_repeats >= len(lists) / 2

    def _holds_multi_hot(self, column: pl.Series) -> bool:
        """Return whether the cells are lists of 0 and 1 of one length, as lists of the labels' numbers are not."""
        printed = _printed_numbers(column).drop_nulls()
        fits, lengths = printed.str.contains(_MULTI_HOT), _split_marks(printed).list.len()
        mostly_fit = (fits & (lengths == len(self._classes))).sum() > len(fits) / 2
        if len(self._classes) > 2 and not self._has_annotators and mostly_fit:
            return True  # so that a few faulty rows are refused, and do not turn the others into labels' numbers
        if not fits.all() or lengths.n_unique() != 1:
            return False
        self._classes = self._classes or [str(index) for index in range(lengths[0])]
        if lengths[0] != len(self._classes) and not self._has_annotators:
            fact = f"holds {lengths[0]} values per row, and there are {len(self._classes):,} labels"
            remedy = "Give a 0 or a 1 for each, in the order of --classes."
            raise BadValue(column.name, None, fact, remedy, "bad_multi_hot")
        return not self._has_annotators

    def _tick_columns(self, columns: list[pl.Series]) -> TickColumns:
        """Return the column of marks for each label, and any columns of typed names and of marks for no label."""
        if self._is_multi_hot:
            return self._split_multi_hot(columns[0]), None, None
        if self._is_map:
            keys = {column.name: column for column in _columns_of_map(columns[0]) or ()}
            has_none = NO_LABEL in keys and NO_LABEL not in self._known and len(keys) > 1
            return keys, None, keys.pop(NO_LABEL) if has_none else None
        if len(columns) == 1:
            return {}, None, None
        known = NameIndex(self._known)
        others = {column_key(column.name): column for column in columns if known.find(column.name) is None}
        typed, none = others.get("label"), others.get(NO_LABEL)
        ticks = [column for column in columns if column is not typed and column is not none]
        names = [column.name for column in ticks]
        if len(ticks) > 1:  # names without their shared prefix win a tie
            candidates = column_classes(names, self._known), names
            names = max(candidates, key=lambda each: sum(known.find(name) is not None for name in each))
        return dict(zip(names, ticks, strict=True)), typed, none

    def _split_multi_hot(self, column: pl.Series) -> dict[str, pl.Series]:
        printed = _printed_numbers(column)
        marks = _split_marks(printed)
        unfit = ~printed.str.contains(_MULTI_HOT) | (marks.list.len() != len(self._classes))
        remedy = "Give a 0 or a 1 for each label."
        refuse_rows(column, unfit.fill_null(False).to_numpy(), "unlike the first rows", remedy, "bad_multi_hot")
        return {name: marks.list.get(index).alias(column.name) for index, name in enumerate(self._classes)}


class SingleLabelReader(LabelReader):
    def __init__(self, path: FieldPath, first: list[pl.Series], options: Columns) -> None:
        super().__init__(path, first, options)
        self.asked = self.asked if self.has_ticks else None
        has_structure = self.has_ticks or path.is_in_list or first[0].dtype.is_nested()
        self.is_plain = not has_structure and not self._has_annotators and printed_cells(as_text(first[0])).is_empty()
        """Whether each row has one text, so that the column needs no lists of judgements."""

    def _is_mark(self, entry: Any) -> bool:
        return entry in (0, 1)

    def read(self, columns: list[pl.Series]) -> Cells:
        column = columns[0]
        if not self.has_ticks:
            return Cells.of(column, lambda cell: single_label_judgements(cell, column, self._has_annotators))
        ticks, _, none = self._tick_columns(columns)
        if none is not None:
            ticks |= {NO_LABEL: none}
        if not ticks:
            return Cells([()], np.zeros(len(column), int))
        table, blank = read_ticks(list(ticks.values()), None, self._style, self._label_map, allow_blanks=True)
        return _cells_of_ticks(table, list(ticks), _one_hot_judgement).filled(blank)


def plain_labels(column: pl.Series) -> pl.Series:
    """Return a plain column's texts. A late list or record stays printed, and is refused here if it holds no label."""
    texts = column
    if column.dtype.is_nested():
        printed = [None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()]
        texts = pl.Series(column.name, printed, pl.String)
    texts = as_text(texts)
    for cell in printed_cells(texts):
        single_label_judgements(cell, column)
    return texts


class MultiLabelReader(LabelReader):
    def __init__(self, path: FieldPath, first: list[pl.Series], options: Columns) -> None:
        super().__init__(path, first, options)
        if self._has_annotators:
            _refuse_labels_as_votes(first[0])

    def _is_mark(self, entry: Any) -> bool:
        return entry is None or (isinstance(entry, int | float) and not entry > 1)  # also a share, or a gap

    def read(self, columns: list[pl.Series]) -> Cells:
        column, (ticks, typed, none) = columns[0], self._tick_columns(columns)
        if not ticks:
            return Cells.of(column, lambda cell: self._judgements(cell, column))
        allow_blanks = self._is_map or typed is not None
        table, blank = read_ticks(list(ticks.values()), none, self._style, self._label_map, allow_blanks)
        if self._is_map and self.asked is None:  # an empty record lists no label
            table[blank] = ABSENT
            blank = (column if column.dtype.is_nested() else as_text(column)).is_null().to_numpy()
        cells = _cells_of_ticks(table, list(ticks), _list_judgement).filled(blank)
        return cells if typed is None else self._add_typed_labels(cells, typed)

    def _judgements(self, written: Any, column: pl.Series) -> Judgements:
        if not isinstance(cell := parse_nested(written), list | dict):
            return () if written is None else (single_label(str(written)),)
        entries = cell if self._has_annotators and isinstance(cell, list) else [cell]
        votes = tuple(_listed_labels(entry, column) for entry in entries)
        if any(vote != BLANK for vote in votes):
            return votes
        return (SKIPPED,) if holds_skipped(cell) else ()

    def _add_typed_labels(self, ticked: Cells, column: pl.Series) -> Cells:
        typed = Cells.of(column, lambda text: () if text is None else (single_label(text),))
        known = NameIndex(self._known)

        def both(texts: Judgements, ticks: Judgements) -> Judgements:
            if not texts or not ticks:
                return texts or ticks
            return (ticks[0]._replace(present=split_value(texts[0], known).present + ticks[0].present),)

        pairs, codes = distinct_rows(np.column_stack([typed.codes, ticked.codes]))
        return Cells([both(typed.distinct[text], ticked.distinct[ticks]) for text, ticks in pairs], codes)


def _cells_of_ticks(table: Array, labels: list[str], judge: Callable[[list[str], list[str]], Judgements]) -> Cells:
    names, (distinct, codes) = np.array(labels, object), distinct_rows(table)
    return Cells([judge(names[row == APPLIES].tolist(), names[row == OPEN].tolist()) for row in distinct], codes)


def _list_judgement(present: Iterable[str], unanswered: Iterable[str]) -> Judgements:
    return (LabelValue(tuple(sorted(set(present))), tuple(unanswered), is_list=True),)


def _listed_labels(entry: Any, column: pl.Series) -> LabelValue:
    """Return one annotator's labels. A blank keeps their place among the others."""
    if entry is None or is_withdrawn(entry):
        return BLANK
    (value,) = _list_judgement(labels_in(entry, column), ())
    return BLANK if spells_null(value) else value


def _refuse_labels_as_votes(column: pl.Series) -> None:
    """Refuse lists of single labels that never repeat one. As votes, a row's labels would outvote each other."""
    lists = [cell for cell in map(parse_nested, column.to_list()) if isinstance(cell, list) and len(cell) > 1]
    entries = [entry for cell in lists for entry in cell]
    parts = (part for entry in entries for part in (entry.values() if isinstance(entry, dict) else [entry]))
    if len(lists) < MIN_LISTS or any(isinstance(part, list) for part in parts):
        return
    if all(len(set(labels_in(cell, column))) == len(cell) for cell in lists):
        fact = "lists single labels as if each were one annotator's, but no two of a row's are ever the same"
        remedy = 'If they all apply to the row, give them as a plain list in a column "labels".'
        raise BadValue(column.name, None, fact, remedy, "votes_never_agree")


def _one_hot_judgement(present: list[str], unanswered: list[str]) -> Judgements:
    if present:
        return (LabelValue(tuple(present)),)
    return (single_label("?"),) if unanswered else ()


def _printed_numbers(column: pl.Series) -> pl.Series:
    """Return lists of numbers or truth values as text. It is all null for what cannot be such a list."""
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    inner = getattr(lists.dtype, "inner", None)
    if inner is not None and (inner.is_numeric() or inner == pl.Boolean):
        numbers = lists.cast(pl.List(pl.Float64)).cast(pl.List(pl.String))
        return numbers.list.eval(pl.element().fill_null("null")).list.join(" ")
    if column.dtype.is_nested():
        return pl.Series(dtype=pl.String).clear(len(column))
    return as_text(column).str.replace_all("(?i)true", "1").str.replace_all("(?i)false", "0")


def _split_marks(printed: pl.Series) -> pl.Series:
    """Return each row's marks. An entry of a list cannot be left blank, so a missing value there is a question mark."""
    return printed.str.replace_all("(?i)null|none|nan", "?").str.extract_all(_MARK)


def _columns_of_map(column: pl.Series) -> list[pl.Series] | None:
    """Return a column for each key, if the cells map names to 0 and 1 or to true and false."""
    cells: list[Any] = []
    if column.dtype != pl.Struct and record_fields(column) == ["key", "value"]:
        cells = [None if cell is None else {each["key"]: each["value"] for each in cell} for cell in column.to_list()]
    elif not column.dtype.is_nested() and as_text(column).str.contains(r"^\s*\{").all():
        cells = list(map(parse_nested, as_text(column)))
    if any(isinstance(cell, dict) and cell for cell in cells):
        column = pl.Series(to_array(cells))
    fields = column.struct.unnest().get_columns() if column.dtype == pl.Struct else []
    are_marks = all(field.dtype.is_numeric() or field.dtype in (pl.Boolean, pl.Null) for field in fields)
    is_label_record = len(fields) == 1 and fields[0].name in LABEL_KEYS
    return fields if fields and are_marks and not is_label_record else None
