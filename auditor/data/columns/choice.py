"""A choice of columns in progress, and the one refusal that reports all its faults with the likeliest remedy."""

import difflib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from auditor.core.messages import (
    AmbiguousInput,
    InputError,
    Message,
    MissingOptions,
    Options,
    Readings,
    RowText,
    flag,
    quoted,
    suggest_nearest_in_file,
)
from auditor.core.records.rows import SLICE
from auditor.core.settings import Columns
from auditor.data.columns.model_columns import ModelColumns
from auditor.data.files.names import NameIndex, column_key
from auditor.data.files.nested import Header
from auditor.data.files.values import BadValue, all_null, holds_dates
from auditor.data.labels.cells import as_labels

LABEL_HINT = re.compile("label|class|categor|intent|target|sentiment|truth|gold|^tag|annot")
TRUTH_HINT = re.compile(
    "true|truth|gold|actual|correct(ed)?(label|class|intent|categ)|expected|human|manual|annot|verified|^y$|^accept$"
)
_WEAK_LABEL_HINT = re.compile("type|topic|kind|reason|queue|emotion")
_SCORES_HINT = re.compile("logit|prob|score")
MIN_WORDINESS = 5
"""What a column needs to be offered as an optional text: about five letters a row, if all have spaces and differ."""


class Fault(NamedTuple):
    """Why a role has no column."""

    message: Message
    candidates: Sequence[str] = ()  # none means any column
    requested: str = ""  # the name that an option gave, which matched nothing
    optional: bool = False  # it is reported only beside another fault, and only if some column fits
    ranked: bool = False  # the candidates are in the order of their likelihood
    offer_each: bool = False  # every candidate gets a command, and not only the likeliest
    readings: Readings | None = None  # offered in place of one column's name; described without a final colon


class ColumnChoice:
    """The column of each role that has one so far, and the fault of each role that cannot get one."""

    def __init__(self, header: Header, options: Columns, chosen: dict[str, str]) -> None:
        self.header, self.options, self.chosen = header, options, chosen
        self.faults: dict[str, Fault] = {}
        self.model_columns = ModelColumns(header, chosen, options)

    def free_columns(self) -> list[str]:
        taken = self.header.split_all(self.chosen.values())
        return [name for name in self.header.columns if name not in taken]

    def available(self, role: str, offered: Collection[str] = ()) -> list[str]:
        """Return the columns and fields that can still be offered for a role."""
        taken = {*self.chosen.values(), *offered}
        names = [name for name in (*self.header.columns, *self.header.fields) if name not in taken]
        return self.model_columns.without(names) if role == "label" else names

    def rank(self, role: str, fault: Fault, available: list[str]) -> list[str]:
        """Return the columns that could serve a role that has a fault, the likeliest first."""
        if fault.ranked:
            return list(fault.candidates)
        names = list(fault.candidates) or available
        if fault.requested:
            by_plain_name = {column_key(name): name for name in names}
            if close := difflib.get_close_matches(column_key(fault.requested), by_plain_name, cutoff=0.75):
                return [by_plain_name[match] for match in close]
        if role == "text":
            wordiness = {column.name: _wordiness(column) for column in self.header.first_values(names)}
            minimum = MIN_WORDINESS if fault.optional else 0
            names = [name for name in names if wordiness[name] > minimum or fault.candidates]
            return sorted(names, key=wordiness.__getitem__, reverse=True)
        if role == "label":
            classes = NameIndex(self.options.classes)
            columns = filter(could_be_classes, self.header.first_values(names))
            fits = {column.name: _label_sort_key(column, classes) for column in columns}
            return sorted(fits, key=fits.__getitem__, reverse=True) or list(fault.candidates)
        if role == "logits" and fault.requested:
            columns_left = [name for name in self.header.columns if name in available]
            scores = [name for name in columns_left if _SCORES_HINT.search(column_key(name))]
            return [",".join(scores)] if len(scores) == len(self.options.classes) > 1 else scores
        return list(fault.candidates)


def refusal(choice: ColumnChoice) -> InputError:
    """Return one error for all the faults. It has the kind and the values of the first."""
    header = choice.header
    if ("text" in choice.faults or "label" not in choice.chosen) and _lacks_header(header):
        template = (
            "$file has no header: its first line looks like a row of data. "
            "Add a line above it with the columns' names, such as text and label."
        )
        return InputError("no_header", template, file=header.file)
    faults = {
        role: fault
        for role, fault in choice.faults.items()
        if not fault.optional or choice.rank(role, fault, choice.available(role))
    }
    offered, alternatives, advice = _remedies(choice, faults)
    messages = [fault.message for fault in faults.values()]
    summary = Message("faults", "$file: $faults.", file=header.file, faults=_join_messages("; ", messages))
    kind, text = messages[0].kind, _join_messages(" ", [summary, *advice])
    values = {**messages[0].values, "file": header.file, "text": text}
    if any(len(readings) > 1 for readings in alternatives):
        return AmbiguousInput(kind, "$text", _combine_readings(offered, alternatives), **values)
    if offered:
        return MissingOptions(kind, "$text The likeliest reading, which you should check, is:", offered, **values)
    return InputError(kind, "$text", **values)


def _remedies(choice: ColumnChoice, faults: dict[str, Fault]) -> tuple[dict[str, str], list[Readings], list[object]]:
    """Return the likeliest value of each option, the readings of the roles that have some, and sentences of advice."""
    offered, alternatives, advice = dict[str, str](), list[Readings](), list[object]()
    for role in sorted(faults, key=lambda role: role != "text"):
        fault, option, available = faults[role], flag(f"{role}_column"), choice.available(role, offered.values())
        ranked = [] if role.startswith(SLICE) else choice.rank(role, fault, available)
        if not ranked:
            columns = [name for name in choice.header.columns if role != "label" or name in available]
            if fault.requested and columns:
                advice.append(suggest_nearest_in_file(fault.requested, columns))
            else:
                advice.append(f"Name it with {option}, and check that the first row holds the columns' names.")
            continue
        offered[option] = ranked[0]
        if fault.requested:
            advice.append(Message("suggestion", "Did you mean $column?", column=RowText(ranked[0])))
        if fault.readings:
            alternatives.append(fault.readings)
        elif fault.offer_each:
            names = sorted(dict.fromkeys([*ranked, *fault.candidates]), key=lambda name: column_key(name) == "target")
            alternatives.append(
                {Message("one_column", f"The {role} $column", column=quoted(name)): {option: name} for name in names}
            )
    if "label" in faults and not faults["label"].requested and "label" not in choice.chosen:
        advice.append("If there are no labels, give --label-column ''.")
    if len(offered.get("--text-column", "").split()) > 3:
        advice.append("If the first line is a row of data, the header is missing: add one.")
    if "text" in faults and faults["text"].candidates and not faults["text"].readings:
        advice.append("A pair's second text takes --text-pair-column.")
    return offered, alternatives, advice


def _combine_readings(offered: Options, alternatives: list[Readings]) -> dict[Message, Options]:
    """Return a reading for each way to take one reading of every role."""
    combined: dict[Message, Options] = {}
    for readings in product(*(readings.items() for readings in alternatives)):
        description = Message("reading", "$text:", text=_join_messages(". ", [text for text, _ in readings]))
        combined[description] = {**offered, **{key: value for _, options in readings for key, value in options.items()}}
    return combined


def _join_messages(separator: str, parts: Sequence[Any]) -> Any:
    """Join messages or other values of a message, so that their row text can still be withheld."""
    return reduce(lambda start, end: Message("joined", f"$start{separator}$end", start=start, end=end), parts)


def _lacks_header(header: Header) -> bool:
    """Return whether the columns' names look like their values: one is among them, or is a number like them."""
    if all(name.isdigit() for name in header.columns):  # pandas numbers the columns of a table without names
        return False
    columns = [column.drop_nulls() for column in header.first_values(header.columns) if column.dtype == pl.String]
    has_sentence = any(len(column.name.split()) > 2 or not column.name.isascii() for column in columns)
    has_value = any(column.name in column for column in columns)
    has_number = any(column.name.isdigit() and column.str.contains(r"^\d+$").all() for column in columns)
    is_named = any(LABEL_HINT.search(column_key(column.name)) and " " not in column.name for column in columns)
    return not is_named and (has_value or (has_sentence and has_number))


def labels_or_nulls(column: pl.Series) -> pl.Series:
    """Return each cell's label, or only nulls if the column cannot be read as labels."""
    with suppress(BadValue):
        return as_labels(column)
    return all_null(column)


def could_be_classes(column: pl.Series) -> bool:
    """Return whether a column is named like labels, or has values that repeat and are not dates."""
    if column.dtype.is_temporal():
        return False
    if LABEL_HINT.search(column_key(column.name)):
        return True
    if column.dtype.is_nested():
        return False
    values = labels_or_nulls(column).drop_nulls()
    return not holds_dates(values) and (len(values) < 50 or values.n_unique() < 0.9 * len(values))


def _wordiness(column: pl.Series) -> float:
    """Score how much a column looks like texts: long, mostly different, and with spaces or in another script."""
    if column.dtype != pl.String or not column.count():
        return 0
    mean_letters = int(column.str.count_matches(r"\p{L}").sum()) / len(column)
    share_with_words = int(column.str.contains(r"\S\s+\S|[^\x00-\x7f]").sum()) / len(column)
    return float(mean_letters * (0.1 + share_with_words) * column.n_unique() / len(column))


def _label_sort_key(column: pl.Series, classes: NameIndex) -> tuple[float, ...]:
    """Return a sort key that is higher for a column that is likelier to hold the labels."""
    values, name = labels_or_nulls(column).drop_nulls().unique(), column_key(column.name)
    mostly_classes = sum(classes.find(value) is not None for value in values) > len(values) / 2
    hints = ((TRUTH_HINT, 3), (LABEL_HINT, 2), (_WEAK_LABEL_HINT, 1))
    name_score = sum(points for hint, points in hints if hint.search(name))
    return mostly_classes, name_score, 1 < len(values) < len(column) / 2, not column.dtype.is_float()
