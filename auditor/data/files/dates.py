"""Dates, as tables and spreadsheets write them."""

import re
from collections.abc import Iterable

import polars as pl

from auditor.data.files.values import as_name, refuse

_TIME = r"(T|,? )\d\d?:\d\d.*$"
_DATE = r"^(\d{4}-\d\d?-\d\d?|(\d\d?-\d\d?|\d\d?-[A-Za-z]{3,9}|[A-Za-z]{3,9}-\d\d?)-(\d\d|\d{4}))$"
Forms = dict[str, str]
"""For each shape of text, its format."""
SURE_FORMS: Forms = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^\d\d?-[A-Za-z]+-\d{4}$": "%d-%B-%Y",
    r"^[A-Za-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
}
_OPEN_FORMS = {
    r"^\d\d?-\d\d?-\d{4}$": ("%d-%m-%Y", "%m-%d-%Y"),
    r"^\d\d?-\d\d?-\d\d$": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
}


def holds_dates(column: pl.Series) -> bool:
    """Whether most values are dates, in whatever spelling."""
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    text = _day(column).drop_nulls()
    dated = re.search(r"(^|[_ ])(date|day|dt|time|timestamp|created)([_ ](at|on))?$", column.name, re.IGNORECASE)
    serial = r"|^(\d{5}|\d{8,})(-\d+)?$" if dated else ""  # a spreadsheet's day number, 20260331 or Unix time
    return bool(2 * text.str.contains(_DATE + serial).sum() > len(text))


def _day(column: pl.Series) -> pl.Series:
    """Dates without their time of day, and with hyphens between their parts."""
    return as_name(column).str.replace(_TIME, "").str.replace_all(r"[/., ]+", "-")


def settled_forms(first: pl.Series, whole: Iterable[pl.Series]) -> Forms:
    """03/04/2026 may be either of two days, unless only one order of day and month fits every row of the column."""
    if first.dtype in (pl.Date, pl.Datetime) or not _day(first).str.contains("|".join(_OPEN_FORMS)).any():
        return SURE_FORMS
    days, forms = pl.concat(_day(each).unique() for each in whole).unique(), dict(SURE_FORMS)
    for shape, candidates in _OPEN_FORMS.items():
        written = days.filter(days.str.contains(shape))
        fitting = [form for form in candidates if not written.str.to_date(form, strict=False).null_count()]
        if len({tuple(written.str.to_date(form)) for form in fitting}) == 1:
            forms[shape] = fitting[0]
    return forms


def as_dates(column: pl.Series, forms: Forms) -> pl.Series:
    """The day as the file gives it, in the file's own time zone."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.date()
    text = _day(column)
    readings = (text.str.extract(shape, 0).str.to_date(form, strict=False) for shape, form in forms.items())
    dates = pl.select(pl.coalesce(readings)).to_series()
    bad = (dates.is_null() & text.is_not_null()).to_numpy()
    fact = "which is not a date, or the column's rows do not show which part is the day"
    refuse(column, bad, fact, "Write dates as 2026-03-31.")
    return dates
