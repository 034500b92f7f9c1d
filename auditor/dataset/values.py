"""A column's values as text, dates, logits or embeddings, whatever type the file gave them."""

import re

import numpy as np
import polars as pl

from auditor.records.rows import Array

_TIME = r"(T|,? )\d\d?:\d\d.*$"
_DATE = r"^(\d{4}-\d\d?-\d\d?|(\d\d?-\d\d?|\d\d?-[A-Za-z]{3,9}|[A-Za-z]{3,9}-\d\d?)-(\d\d|\d{4}))$"
_SURE_DATES = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^\d\d?-[A-Za-z]+-\d{4}$": "%d-%B-%Y",
    r"^[A-Za-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
}
_ENOUGH = 20  # rows that do not all look like probabilities by chance


class BadValue(Exception):
    """What is wrong with a column, and in which row of the batch; the caller knows the file and the batch's start."""

    def __init__(self, column: str, row: int | None, fact: str, remedy: str) -> None:
        self.column, self.row, self.fact, self.remedy = column, row, fact, remedy


def _refuse(column: pl.Series, bad: Array, fact: str, remedy: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = column[row]
        shown = "nothing" if value is None else repr(value.to_list() if isinstance(value, pl.Series) else value)
        raise BadValue(column.name, row, f"holds {shown[:80]}{'...' * (len(shown) > 80)}, {fact}", remedy)


def as_prose(column: pl.Series) -> pl.Series:
    """Texts, exactly as they are."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Binary) and column.null_count() < len(column):
        if not (column.dtype.is_float() and column.is_nan().all()):
            raise BadValue(column.name, None, f"holds {column.dtype}, not text", "Name another with --text-column.")
        return column.clear(len(column)).cast(pl.String)
    return _string(column)


def as_text(column: pl.Series) -> pl.Series:
    """Labels and ids: 1.0 becomes "1", a boolean "true" or "false", and NaN or a blank null."""
    if column.dtype.is_nested():
        raise BadValue(column.name, None, "holds several values in a row", "Give a column with one value in each row.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():
        try:
            return _string(column)
        except BadValue:
            return column.bin.encode("hex")  # a UUID
    text = _string(column)
    return text.set(text.str.strip_chars().eq("").fill_null(False), None)


def _string(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise BadValue(column.name, None, f"holds {column.dtype} that is not text", "Save it as UTF-8 text.") from None


def as_weights(column: pl.Series) -> Array:
    """Numbers from their text, and NaN for all else. A decimal comma is read, unless all could separate thousands."""
    text = column.str.strip_chars()
    unsure = text.str.contains(r"^[1-9]\d{0,2},\d{3}$").fill_null(False)
    if not (text.str.contains(r"^\d+,\d+$") & ~unsure).any():
        text = text.set(unsure, None)
    return text.str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(np.nan).to_numpy()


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
    return as_text(column).str.strip_chars().str.replace(_TIME, "").str.replace_all(r"[/., ]+", "-")


def as_dates(column: pl.Series) -> pl.Series:
    """The day as the file gives it, in the file's own time zone."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.date()
    text = _day(column)
    readings = (text.str.extract(shape, 0).str.to_date(form, strict=False) for shape, form in _SURE_DATES.items())
    dates = pl.select(pl.coalesce(readings)).to_series()
    bad = (dates.is_null() & text.is_not_null()).to_numpy()
    _refuse(column, bad, "which is no date, or could be read as several", "Write dates as 2026-03-31.")
    return dates


def as_matrix(column: pl.Series, width: int | None) -> Array:
    """Lists of numbers, or their text such as [0.1, 2] or [0.1 2], as finite float32. The first row sets the width."""
    lists, remedy = column, "Give every row a full list of finite numbers, or take the row out."
    if column.dtype in (pl.String, pl.Categorical):
        lists = column.cast(pl.String).str.strip_chars("[]() \t\r\n").str.extract_all(r"[^\s,]+")
    _refuse(column, column.is_null().to_numpy(), "not a list of numbers", remedy)
    inner = getattr(lists.dtype, "inner", None)
    if inner is None or not (inner.is_numeric() or inner in (pl.String, pl.Null)):
        raise BadValue(column.name, None, f"holds {column.dtype}", "Give each row one list of numbers: [0.2, 0.8].")
    lists = lists.arr.to_list() if lists.dtype == pl.Array else lists
    lengths = lists.list.len().to_numpy()
    _refuse(column, lengths == 0, "an empty list", remedy)
    width = width or int(lengths[0])
    _refuse(column, lengths != width, f"where the first row has {width} numbers", remedy)
    flat = lists.explode().cast(pl.Float32, strict=False)
    matrix = flat.to_numpy(writable=True).reshape(len(column), width)
    if not np.isfinite(matrix).all():
        _refuse(column, ~np.isfinite(matrix).all(axis=1), "with a value that is not a finite number", remedy)
    return matrix


def _sum_to_one(matrix: Array) -> Array:
    """Which rows are probabilities. Logs often round them, to as few as two places."""
    slack = min(0.005 * (matrix.shape[1] + 1), 0.1)
    rows: Array = np.abs(np.einsum("ij->i", matrix) - 1) <= slack
    rows[rows] = (matrix[rows] >= 0).all(axis=1)
    return rows


def holds_probabilities(name: str, sample: Array) -> bool:
    """Whether a column holds probabilities rather than logits. `as_logits` holds every later row to the answer."""
    if sample.shape[1] < 2:
        raise BadValue(name, None, "holds one number in a row", "Give one for each class: for a probability, [1-p, p].")
    if _sum_to_one(sample).mean() > 0.5:
        return True
    if len(sample) >= _ENOUGH and sample.min() >= 0 and (sample.max() <= 1 or _sum_to_one(sample / 100).all()):
        fact = "looks like probabilities, but its rows do not add up to 1"
        raise BadValue(name, None, fact, "Give the logits, or the probabilities of all classes, from 0 to 1.")
    return False


def as_logits(column: pl.Series, width: int, probabilities: bool) -> Array:
    matrix = as_matrix(column, width)
    fits, remedy = _sum_to_one(matrix), "Give logits in every row, or probabilities in every row."
    if probabilities:
        _refuse(column, ~fits, "where other rows hold probabilities that add up to 1", remedy)
        return np.log(np.maximum(matrix, np.finfo(np.float32).tiny))
    if fits.sum() >= _ENOUGH:
        total = np.concatenate([[0], np.cumsum(fits)])
        runs = total[_ENOUGH:] - total[:-_ENOUGH] == _ENOUGH
        _refuse(column, runs, "the first of many rows of probabilities among logits", remedy)
    return matrix
