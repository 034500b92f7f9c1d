"""Reads a column's values as text, numbers or dates, whatever type the file gave them, and reports bad ones."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from auditor.core.messages import Message, Readings, RowText, quoted
from auditor.core.records.rows import Array

NULL_MARK = "\\N"
"""How Snowflake, Hive, MySQL and Postgres write a missing value as text."""
_TIME = r"(T|,? )\d\d?:\d\d.*$"
_DATE = r"^(\d{4}-\d\d?-\d\d?|(\d\d?-\d\d?|\d\d?-[A-Za-z]{3,9}|[A-Za-z]{3,9}-\d\d?)-(\d\d|\d{4}))$"
_DATE_AS_NUMBER = r"^(\d{5}|\d{8,})(-\d+)?$"  # a spreadsheet's day number, 20260331 or Unix time
_DATE_COLUMN = re.compile(r"(^|[_ ])(date|day|dt|time|timestamp|created)([_ ](at|on))?$", re.IGNORECASE)
DateFormats = dict[str, str]
"""The strptime format for each pattern of text."""
_CLEAR_FORMATS: DateFormats = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^\d\d?-[A-Za-z]+-\d{4}$": "%d-%B-%Y",
    r"^[A-Za-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
}
_AMBIGUOUS_FORMATS = {
    r"^\d\d?-\d\d?-\d{4}$": ("%d-%m-%Y", "%m-%d-%Y"),
    r"^\d\d?-\d\d?-\d\d$": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
}


class BadValue(Exception):
    """A fault in a column, or in one row of a batch. `Dataset`, which knows the file, turns it into an InputError.

    `fact` is a template that follows the column's name in a sentence. Row text belongs in its `values`.
    `remedy` is a sentence or, if the column can be read in several ways, the readings to choose from.
    """

    def __init__(
        self, column: str, row: int | None, fact: str, remedy: Message | str | Readings, kind: str, **values: object
    ) -> None:
        self.row, self.fact, self.remedy, self.kind = row, fact, remedy, kind
        self.values = {"column": quoted(column), **values}


def refuse_rows(column: pl.Series, bad: ArrayLike, fact: str, remedy: str, kind: str, **values: object) -> None:
    """Raise a BadValue that shows the first of the rows that are marked as `bad`, if there is one."""
    if not (mask := np.asarray(bad)).any():
        return
    row = int(mask.argmax())
    cell = column[row]
    text = repr(cell.to_list() if isinstance(cell, pl.Series) else cell)
    shown = "nothing" if cell is None else RowText.verbatim(text if len(text) <= 80 else f"{text[:80]}...")
    raise BadValue(column.name, row, f"holds $cell, {fact}", remedy, kind, cell=shown, **values)


def describe_type(column: pl.Series) -> str:
    if column.dtype == pl.Struct:
        return "records"
    if column.dtype.is_nested():
        return "lists of records" if record_fields(column) else "lists"
    if column.dtype.is_numeric():
        return "numbers"
    if column.dtype.is_temporal():
        return "times"
    return "true or false" if column.dtype == pl.Boolean else "text"


def record_fields(column: pl.Series) -> list[str]:
    """Return the keys of a column's records, which may lie inside lists."""
    dtype = column.dtype
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner  # type: ignore[assignment]
    return [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []


def field_advice(column: pl.Series, otherwise: str) -> Message:
    """Return the advice to name one of the column's fields or, if it has none, to name what `otherwise` describes."""
    if fields := [f"{column.name}.{field}" for field in record_fields(column)]:
        return Message("name_a_field", "Name one of its fields: $fields.", fields=RowText(*fields, most=6))
    return Message("name_another_column", f"Name {otherwise}.")


def all_null(column: pl.Series) -> pl.Series:
    """Return a text column of the same name and length, without any value."""
    return pl.Series(column.name, dtype=pl.String).clear(len(column))


def as_prose(column: pl.Series) -> pl.Series:
    """Return a column of texts unchanged, and refuse other types. A column without any value may have any type."""
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary) or column.null_count() == len(column):
        return _as_string(column)
    if column.dtype.is_float() and column.is_nan().all():
        return all_null(column)
    remedy = field_advice(column, "another with --text-column")
    raise BadValue(column.name, None, f"holds {describe_type(column)}, not text", remedy, "not_text")


def as_text(column: pl.Series) -> pl.Series:
    """Return labels or ids as text: 1.0 becomes "1", a boolean "true" or "false", and NaN or a blank null."""
    if column.dtype.is_nested():
        remedy = field_advice(column, "a column of plain values")
        raise BadValue(column.name, None, f"holds {describe_type(column)}", remedy, "nested_values")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():
        try:
            return _as_string(column)
        except BadValue:
            return column.bin.encode("hex")  # a UUID
    text = _as_string(column)
    return text.set(text.str.strip_chars().eq("").fill_null(False), None)


def as_name(column: pl.Series) -> pl.Series:
    """Return ids or group names as text, without the spaces around them."""
    return as_text(column).str.strip_chars().replace(NULL_MARK, None)


def _as_string(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        fact = "holds bytes that are not text"
        raise BadValue(column.name, None, fact, "Save it as UTF-8 text.", "not_text") from None


def as_weights(column: pl.Series) -> Array:
    """Parse text as numbers, with NaN for all else. A decimal comma is read, unless all could separate thousands."""
    text = column.str.strip_chars()
    may_be_thousands = text.str.contains(r"^[1-9]\d{0,2},\d{3}$").fill_null(False)
    has_decimal_comma = (text.str.contains(r"^\d+,\d+$") & ~may_be_thousands).any()
    if not has_decimal_comma:
        text = text.set(may_be_thousands, None)
    return text.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(np.nan).to_numpy()


def as_numbers(column: pl.Series) -> Array:
    """Return each row's number, or NaN where it is missing. It may have a decimal comma or a percent sign."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_null(np.nan).to_numpy()
    text = as_name(column).str.replace(r"^[\w.]+\(([^,()]*).*\)$", "$1")  # np.float32(0.5), tensor(0.5)
    numbers = text.str.strip_chars_end("% ").str.replace(",", ".").cast(pl.Float64, strict=False)
    unparsed = numbers.is_null() & text.is_not_null()
    refuse_rows(column, unparsed, "which is not a number", "Give one, such as 0.83.", "not_a_number")
    is_percentage = text.str.ends_with("%").fill_null(False)
    return np.asarray(numbers.fill_null(np.nan).to_numpy() / np.where(is_percentage, 100, 1))


def holds_dates(column: pl.Series) -> bool:
    """Return whether most values are dates. Plain numbers count only in a column that is named for dates."""
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    text = _date_text(column).drop_nulls()
    pattern = f"{_DATE}|{_DATE_AS_NUMBER}" if _DATE_COLUMN.search(column.name) else _DATE
    return bool(text.str.contains(pattern).sum() > len(text) / 2)


def _date_text(column: pl.Series) -> pl.Series:
    """Return the dates without their time of day, and with hyphens between their parts."""
    return as_name(column).str.replace(_TIME, "").str.replace_all(r"[/., ]+", "-")


def infer_date_formats(first: pl.Series, whole: Iterable[pl.Series]) -> DateFormats:
    """Return a column's formats. Dates like 03/04/2026 get one only if a single order of day and month fits all."""
    if first.dtype in (pl.Date, pl.Datetime) or not _date_text(first).str.contains("|".join(_AMBIGUOUS_FORMATS)).any():
        return _CLEAR_FORMATS
    distinct = pl.concat(_date_text(piece).unique() for piece in whole).unique()
    formats = dict(_CLEAR_FORMATS)
    for pattern, candidates in _AMBIGUOUS_FORMATS.items():
        texts = distinct.filter(distinct.str.contains(pattern))
        fitting = [form for form in candidates if not texts.str.to_date(form, strict=False).null_count()]
        if len({tuple(texts.str.to_date(form)) for form in fitting}) == 1:
            formats[pattern] = fitting[0]
    return formats


def as_dates(column: pl.Series, formats: DateFormats) -> pl.Series:
    """Return each row's day, in the time zone that the file uses."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.date()
    text = _date_text(column)
    readings = (text.str.extract(pattern, 0).str.to_date(form, strict=False) for pattern, form in formats.items())
    dates = pl.select(pl.coalesce(readings)).to_series()
    fact = "which is not a date, or the column's rows do not show which part is the day"
    refuse_rows(column, dates.is_null() & text.is_not_null(), fact, "Write dates as 2026-03-31.", "not_a_date")
    return dates
