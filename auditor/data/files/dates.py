"""Reads dates as tables and spreadsheets write them."""

import re
from collections.abc import Iterable

import polars as pl

from auditor.data.files.values import as_name, refuse_rows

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
    refuse_rows(
        column, (dates.is_null() & text.is_not_null()).to_numpy(), fact, "Write dates as 2026-03-31.", "not_a_date"
    )
    return dates
