"""Finds whose each label is: in a column of names, in a list of them, or inside a tool's annotations."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.data.files.names import column_key
from auditor.data.files.nested import Header, is_withdrawn, parse_nested
from auditor.data.files.values import as_name
from auditor.data.labels.cells import as_list, printed_cells
from auditor.data.labels.records import Annotator, LabelRecords

ANNOTATOR = re.compile(r"(annotator|rater|worker|labell?er|coder|judge)(id|name|email)?|(annotated|labell?ed)by")
ANYBODY = re.compile(r"(reviewer|user|session)(id|name|email)?|(reviewed|completed|created)by")
"""These may also have written the text, so they count only where something else shows that they labelled it."""
_NAME_KEYS = ("username", "name", "email", "id")


def read_names(header: Header, label: str, columns: Collection[str], *, rows_repeat: bool) -> pl.Series | None:
    """Return a list for each row of the file, with a name for each judgement in its cell of the column `label`.

    The names may be in one of the other `columns`. `rows_repeat` says that the file has a row for each annotator.
    """
    path = header.path(header.split(label)[0])
    listed = (field for field in header.fields.values() if field.column == path.column and field.is_in_list)
    if any(_names_a_person(field.keys[-1]) for field in listed):
        cells = (cell for (piece,) in header.pieces([path.column]) for cell in piece.to_list())
        return _name_lists(map(_author, _annotations(cell, path.keys)) for cell in cells)
    fields = [name for name, field in header.fields.items() if field.column in columns and not field.is_in_list]
    names = [name for name in (*columns, *fields) if name not in header.split(label)]
    beside_label = [name for name in names if rows_repeat or name.startswith(f"{label}.")]
    found = _matching(header, names, ANNOTATOR) or _matching(header, beside_label, ANYBODY)
    found.sort(key=lambda name: not column_key(name).endswith(("name", "names")))
    candidates = (pl.concat(_column_as_lists(piece) for (piece,) in header.pieces([name])) for name in found)
    return max(candidates, key=lambda lists: lists.explode().drop_nulls().n_unique(), default=None)


def with_names(records: LabelRecords, names: pl.Series | None, cells: Array, positions: Array) -> LabelRecords:
    """Return the records with their annotators, given the row of `names` and the position in it of each.

    A list of names counts only if it is as long as its cell. Without a name, an annotator is known by that position.
    """
    name = pl.repeat("", len(cells), eager=True)
    if names is not None:
        lengths = names.list.len().to_numpy().astype(np.int64)
        fits = lengths[cells] == np.bincount(cells)[cells]
        index = (lengths.cumsum() - lengths)[cells] + np.where(fits, positions, 0)
        tidy = names.explode().fill_null("").str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars()
        name = tidy.gather(index).zip_with(pl.Series(fits), name)
    people = pl.DataFrame({"name": name, "position": np.where(name == "", positions, 0)})
    _, firsts, codes = np.unique(people.hash_rows().to_numpy(), return_index=True, return_inverse=True)
    return replace(records, annotator=codes, annotators=[Annotator(*each) for each in people[firsts].rows()])


def _matching(header: Header, names: list[str], pattern: re.Pattern[str]) -> list[str]:
    """Return the columns that are named so. Under a plural, a single value is more likely a count than a name."""

    def matches(name: str) -> bool:
        keys = column_key(name), column_key(name.rpartition(".")[2])
        if any(map(pattern.fullmatch, keys)):
            return True
        if not pattern.fullmatch(keys[1].removesuffix("s")):
            return False
        return any(isinstance(parse_nested(cell), list) for cell in header.first_values([name])[0].to_list())

    return list(filter(matches, names))


@cache
def _names_a_person(key: str) -> bool:
    return any(pattern.fullmatch(column_key(key)) for pattern in (ANNOTATOR, ANYBODY))


def _annotations(cell: Any, keys: tuple[str, ...]) -> list[Any]:
    """Return the first list on the way to a label. Reading a field of its entries leaves out the withdrawn ones."""
    cell = parse_nested(cell)
    if isinstance(cell, dict) and keys:
        return _annotations(cell.get(keys[0]), keys[1:])
    return [entry for entry in as_list(cell) if not (keys and is_withdrawn(entry))]


def _author(annotation: Any) -> Any:
    fields = annotation.items() if isinstance(annotation, dict) else ()
    return next((value for key, value in fields if value is not None and _names_a_person(str(key))), None)


def _column_as_lists(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or not printed_cells(as_name(column)).is_empty():
        return _name_lists(map(as_list, column.to_list()))
    return pl.select(pl.concat_list(as_name(column))).to_series()


def _name_lists(rows: Iterable[Iterable[Any]]) -> pl.Series:
    """Return a list of at least one name or null for each row. A tool may describe a person by a record."""

    def name(person: Any) -> str | None:
        if isinstance(person, dict):
            person = next((person[key] for key in _NAME_KEYS if person.get(key)), None)
        return None if person is None else str(person)

    return pl.Series([list(map(name, people)) or [None] for people in rows], dtype=pl.List(pl.String))
