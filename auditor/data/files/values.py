"""A column's values as text or numbers, whatever type the file gave them."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from auditor.core.errors import Options
from auditor.core.messages import listing
from auditor.core.records.rows import Array

NULL_MARK = "\\N"
"""How Snowflake, Hive, MySQL and Postgres write a missing value as text."""


class BadValue(Exception):
    """What is wrong with a column, and in which row of the batch; the caller knows the file and the batch's start."""

    def __init__(self, column: str, row: int | None, fact: str, remedy: str) -> None:
        self.column, self.row, self.fact, self.remedy = column, row, fact, remedy


class UnclearValue(BadValue):
    """A column that can be read in several ways. `readings` are as those of `AmbiguousInput`."""

    def __init__(self, column: str, fact: str, readings: Mapping[str, Options]) -> None:
        super().__init__(column, None, fact, "")
        self.readings = readings


def refuse(column: pl.Series, bad: Array, fact: str, remedy: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = column[row]
        shown = "nothing" if value is None else repr(value.to_list() if isinstance(value, pl.Series) else value)
        raise BadValue(column.name, row, f"holds {shown[:80]}{'...' * (len(shown) > 80)}, {fact}", remedy)


def contents(column: pl.Series) -> str:
    """What a column holds, in a word or two."""
    kind = column.dtype
    if kind.is_nested():
        return "records" if kind == pl.Struct else "lists of records" if record_fields(column) else "lists"
    if kind.is_numeric() or kind.is_temporal():
        return "numbers" if kind.is_numeric() else "times"
    return "true or false" if kind == pl.Boolean else "text"


def record_fields(column: pl.Series) -> list[str]:
    kind = column.dtype
    while isinstance(kind, pl.List | pl.Array):
        kind = kind.inner  # type: ignore[assignment]
    return [field.name for field in kind.fields] if isinstance(kind, pl.Struct) else []


def one_field(column: pl.Series, otherwise: str) -> str:
    """The remedy for a column whose values have parts."""
    fields = [f"{column.name}.{field}" for field in record_fields(column)]
    return f"Name one of its fields: {listing(fields, 6)}." if fields else f"Name {otherwise}."


def as_prose(column: pl.Series) -> pl.Series:
    """Texts, exactly as they are."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Binary) and column.null_count() < len(column):
        if not (column.dtype.is_float() and column.is_nan().all()):
            raise BadValue(
                column.name,
                None,
                f"holds {contents(column)}, not text",
                one_field(column, "another with --text-column"),
            )
        return column.clear(len(column)).cast(pl.String)
    return _string(column)


def as_joined_prose(columns: list[pl.Series]) -> pl.Series:
    """Return each row's texts joined by spaces, without the missing ones."""
    return pl.select(pl.concat_str(map(as_prose, columns), separator=" ", ignore_nulls=True)).to_series()


def as_text(column: pl.Series) -> pl.Series:
    """Labels and ids: 1.0 becomes "1", a boolean "true" or "false", and NaN or a blank null."""
    if column.dtype.is_nested():
        raise BadValue(column.name, None, f"holds {contents(column)}", one_field(column, "a column of plain values"))
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():
        try:
            return _string(column)
        except BadValue:
            return column.bin.encode("hex")  # a UUID
    text = _string(column)
    return text.set(text.str.strip_chars().eq("").fill_null(False), None)


def as_name(column: pl.Series) -> pl.Series:
    """Ids and groups, without the spaces around them."""
    return as_text(column).str.strip_chars().replace(NULL_MARK, None)


def _string(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise BadValue(column.name, None, "holds bytes that are not text", "Save it as UTF-8 text.") from None


def as_weights(column: pl.Series) -> Array:
    """Numbers from their text, and NaN for all else. A decimal comma is read, unless all could separate thousands."""
    text = column.str.strip_chars()
    unsure = text.str.contains(r"^[1-9]\d{0,2},\d{3}$").fill_null(False)
    if not (text.str.contains(r"^\d+,\d+$") & ~unsure).any():
        text = text.set(unsure, None)
    return text.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(np.nan).to_numpy()


def as_numbers(column: pl.Series) -> Array:
    """One number a row, which may have a decimal comma or a percent sign. NaN is what is missing."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_null(np.nan).to_numpy()
    text = as_name(column).str.replace(r"^[\w.]+\(([^,()]*).*\)$", "$1")  # np.float32(0.5), tensor(0.5)
    numbers = text.str.strip_chars_end("% ").str.replace(",", ".").cast(pl.Float64, strict=False)
    refuse(
        column, (numbers.is_null() & text.is_not_null()).to_numpy(), "which is not a number", "Give one, such as 0.83."
    )
    return np.asarray(numbers.fill_null(np.nan).to_numpy() / np.where(text.str.ends_with("%").fill_null(False), 100, 1))
