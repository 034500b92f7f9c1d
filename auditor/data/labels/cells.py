"""Reads label cells, which may hold a text, a list, a record or several annotators' labels, into label records."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.data.files.names import NameIndex, casefold_label, column_key, tidy_label
from auditor.data.files.nested import MAX_DEPTH, holds_skipped, is_withdrawn, parse_nested
from auditor.data.files.values import NULL_MARK, BadValue, as_text, describe_type, field_advice
from auditor.data.labels.records import BLANK, SKIPPED, LabelRecords, LabelSource, LabelValue, Status
from auditor.data.labels.unanimity import agreed_value

UNSURE = {"unsure", "notsure", "uncertain", "unclear", "dontknow", "idontknow", "canttell", "skip", "skipped"}
"""What people write in place of a label, without case, spaces or punctuation. A model may have such a class."""
NULL_SPELLINGS = {NULL_MARK, "\\" + NULL_MARK, "NULL", "null", "(null)", "[NULL]", "<NA>", "NaN", "nan"}
"""Only programs write these. None, NA and n/a are also what people write for a row that fits no class."""
ACCEPTED, PENDING = ["accept", "validated", "completed", "yes"], ["default", "edited", "pending"]
"""Verdicts of tools on a row. Any other sets the row aside."""
STATUS_OF_EACH = ".status"  # after a label column's name, it names the column with each response's status
ANNOTATION_ID = "annotation_id"
"""In Label Studio's flat exports, this column is filled for each task that somebody has answered."""
LABEL_KEYS = ("choices", "label", "labels", "intent", "value", "result", "name")
_NAMES = pl.List(pl.String)
_JUDGEMENTS = pl.List(
    pl.Struct({"present": _NAMES, "unanswered": _NAMES, "is_list": pl.Boolean(), "status": pl.UInt8()})
)

Judgements = tuple[LabelValue, ...]
"""What a cell holds: a value for each annotator, or none."""
MAX_NAME_PARTS = 8
_SEPARATORS = re.compile(r"([,;|#\n])")
_AROUND_A_NAME = " \t\r()[]{}'\""


def is_unsure(label: str) -> bool:
    """Return whether a label that is no class's name says that somebody saw the row and could not decide."""
    return set(casefold_label(label)) == {"?"} or column_key(label) in UNSURE


def is_no_label(label: str) -> bool:
    """Return whether a label that is no class's name leaves its row unlabelled."""
    return casefold_label(label) in ("", "-1", "-100") or label.strip() in NULL_SPELLINGS or is_unsure(label)


def fits_no_class(label: str) -> bool:
    return column_key(label) == column_key(NO_CLASS_FITS)


def spells_null(value: LabelValue) -> bool:
    """Return whether a value is only a program's word for a missing one, which must not count as a vote."""
    is_one_label = value.status == Status.LABELLED and len(value.present) == 1 and not value.unanswered
    return is_one_label and value.present[0].strip() in NULL_SPELLINGS


@dataclass(frozen=True)
class Cells:
    """A batch's label cells. Each distinct one is read and held once."""

    distinct: list[Judgements]
    codes: Array

    @staticmethod
    def of(column: pl.Series, read: Callable[[Any], Judgements]) -> "Cells":
        cells = column if column.dtype.is_nested() else as_text(column)
        _, firsts, codes = np.unique(cells.hash().to_numpy(), return_index=True, return_inverse=True)
        return Cells([read(cell) for cell in cells[firsts].to_list()], codes)

    @property
    def is_empty(self) -> Array:
        return np.array([not cell for cell in self.distinct], bool)[self.codes]

    def filled(self, rows: Array, *values: LabelValue) -> "Cells":
        """Return a copy in which these rows have these values."""
        codes = self.codes.copy()
        codes[rows] = len(self.distinct)
        return Cells([*self.distinct, values], codes)

    def column(self) -> pl.Series:
        return judgement_column(self.distinct)[self.codes]


def single_label_judgements(cell: Any, column: pl.Series, lists_annotators: bool = False) -> Judgements:
    """Return a cell's judgements where a row should have one label. One of them may hold several all the same."""
    cell = parse_nested(cell)
    entries = cell if lists_annotators and isinstance(cell, list) else [cell]
    given = [{casefold_label(label): label for label in labels_in(entry, column)} for entry in entries]
    spellings = {key: label for labels in given for key, label in labels.items()}
    if not spellings:
        return (SKIPPED,) if holds_skipped(cell) else ()
    return tuple(LabelValue(tuple(sorted(map(spellings.__getitem__, keys)))) if keys else BLANK for keys in given)


def labels_in(value: Any, column: pl.Series, depth: int = 0) -> Iterator[str]:
    """Yield the labels inside lists and records, apart from those of withdrawn annotations."""
    if depth > MAX_DEPTH or (isinstance(value, dict) and value and not value.keys() & LABEL_KEYS):
        remedy = field_advice(column, "the field that holds it, as column.field")
        raise BadValue(column.name, None, f"holds {describe_type(column)} with no label", remedy, "no_label_in_cell")
    if isinstance(value, dict):
        if not is_withdrawn(value):
            inside = next((value[key] for key in LABEL_KEYS if value.get(key) is not None), None)
            yield from labels_in(inside, column, depth + 1)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from labels_in(each, column, depth + 1)
    elif value is not None and value == value and str(value).strip():
        yield value if isinstance(value, str) else tidy_label(str(value).lower())


def printed_cells(texts: pl.Series) -> pl.Series:
    """Return the distinct texts that look like a printed list or record."""
    return texts.filter(texts.str.contains(r"^\s*[\[{]")).unique()


def as_labels(column: pl.Series) -> pl.Series:
    """Return each cell's one label, or a description of what it has instead. No records are made."""

    def describe(cells: pl.Series) -> pl.Series:
        judgements = (single_label_judgements(cell, column) for cell in cells.to_list())
        return pl.Series(column.name, [str(each[0]) if each else None for each in judgements], pl.String)

    if column.dtype.is_nested():
        return describe(column)
    texts = as_text(column)
    printed = printed_cells(texts)
    return texts if printed.is_empty() else texts.replace(printed, describe(printed))


def judgement_column(rows: Iterable[Judgements]) -> pl.Series:
    """Return each row's judgements as a column of `Rows.frame`. A row without any is null."""
    distinct: dict[Judgements, int] = {}  # most rows say the same as others
    codes = np.array([distinct.setdefault(row, len(distinct)) for row in rows], int)
    lists = [[value._asdict() for value in row] or None for row in distinct]
    # JSON is ten times faster than giving polars the lists, and pyarrow's constructor would import pandas.
    return pl.Series(list(map(json.dumps, lists)), dtype=pl.String).str.json_decode(_JUDGEMENTS)[codes]


def value_of_text(text: str) -> LabelValue:
    """Return the value of a cell in a plain column of labels, where a late row may still hold a printed list."""
    return next(iter(single_label_judgements(text, pl.Series())), BLANK)


class RecordCollector:
    """Builds records from the consecutive pieces of a column of `Rows.frame`. Every row gets at least one.

    The column has either one text a row, which `read_text` reads, or the lists of `judgement_column`.
    """

    def __init__(self, read_text: Callable[[str], LabelValue] = value_of_text) -> None:
        self.codes, self._read_text = {BLANK: 0}, cache(read_text)
        self._value: list[Array] = []
        self._records_per_row: list[Array] = []

    def add(self, piece: pl.Series) -> None:
        if piece.dtype == pl.String:
            codes = {text: self._intern(self._read_text(text)) for text in piece.drop_nulls().unique().to_list()}
            self._value.append(piece.replace_strict(codes, default=0, return_dtype=pl.Int32).to_numpy())
            return
        values = piece.explode().struct.unnest()
        _, firsts, inverse = np.unique(values.hash_rows().to_numpy(), return_index=True, return_inverse=True)
        distinct = [
            BLANK if status is None else LabelValue(tuple(present), tuple(unanswered), is_list, Status(status))
            for present, unanswered, is_list, status in values[firsts].rows()
        ]
        self._value.append(np.array([self._intern(each) for each in distinct], np.int32)[inverse])
        self._records_per_row.append(piece.list.len().fill_null(1).to_numpy())

    def _intern(self, value: LabelValue) -> int:
        return self.codes.setdefault(value, len(self.codes))

    def records(self, name: str = "") -> LabelRecords:
        value = np.concatenate(self._value)
        row, annotator = np.arange(len(value), dtype=np.uint32), np.broadcast_to(np.uint32(0), len(value))
        if self._records_per_row:
            sizes = np.concatenate(self._records_per_row)
            annotator = row - np.repeat(sizes.cumsum(dtype=np.uint32) - sizes, sizes)
            row = np.repeat(row[: len(sizes)], sizes)
        return LabelRecords(LabelSource(name), list(self.codes), row, annotator, value)


def read_records(pieces: Iterable[pl.Series]) -> LabelRecords:
    """Return the records of the consecutive pieces of the column `label` of `Rows.frame`."""
    collector = RecordCollector()
    for piece in pieces:
        collector.add(piece)
    return collector.records()


def accepted_cells(column: pl.Series, verdicts: pl.Series, read: Callable[[pl.Series], Cells]) -> Cells:
    """Return the cells under a tool's verdicts on each row or response, which may reject or discard a label."""
    if verdicts.name == column.name + STATUS_OF_EACH:
        responses = (
            [{"value": label, "status": status} for label, status in zip_longest(as_list(labels), as_list(statuses))]
            for labels, statuses in zip(column.to_list(), verdicts.to_list(), strict=True)
        )
        return read(pl.Series(column.name, [json.dumps(each) for each in responses], pl.String))
    cells, words = read(column), as_text(verdicts)
    words = words.replace({word: column_key(word) for word in words.drop_nulls().unique()})
    is_pending = words.is_in(PENDING).fill_null(True).to_numpy()
    is_accepted = words.is_in(ACCEPTED).fill_null(False).to_numpy()
    is_binary_question = column.name != "accept"  # among choices, it is the row that is rejected
    is_rejected = words.eq_missing("reject").to_numpy() & ~cells.is_empty & is_binary_question
    rejections = [(agreed_value(cell)._replace(status=Status.REJECTED),) for cell in cells.distinct]
    cells = Cells(cells.distinct + rejections, cells.codes + np.where(is_rejected, len(rejections), 0))
    return cells.filled(~(is_accepted | is_rejected), SKIPPED).filled(is_pending)


def as_list(cell: Any) -> list[Any]:
    return items if isinstance(items := parse_nested(cell), list) else [items]


def split_labels(text: str, known: NameIndex) -> list[str]:
    """Return the labels that somebody typed. A `known` name stays whole, even if it holds a separator.

    >>> split_labels("C#; Food, drink | new", NameIndex(["c#", "Food, drink"]))
    ['C#', 'Food, drink', 'new']
    """
    pieces, names, start = _SEPARATORS.split(text), list[str](), 0  # every second piece is a separator
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * MAX_NAME_PARTS), start, -1)
        runs = ((end, "".join(pieces[start:end]).strip()) for end in ends if end % 2)
        whole = ((end, name) for end, name in runs if known.find(name) is not None or fits_no_class(name))
        end, name = next(whole, (start + 1, pieces[start].strip(_AROUND_A_NAME)))
        if name:
            names.append(name)
        start = end + 1
    return names


def split_value(value: LabelValue, known: NameIndex) -> LabelValue:
    """Return the value with its typed text split. A tool may also wrap such a text in a list of one."""
    if len(value.present) != 1 or value.unanswered:
        return value
    names = split_labels(value.present[0], known)
    is_only_punctuation = not names and not value.is_list
    return value._replace(present=("?",) if is_only_punctuation else tuple(names))
