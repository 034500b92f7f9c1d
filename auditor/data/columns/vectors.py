"""Reads a list of numbers in each row, as numpy, torch, Postgres and Spark print or store it."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from auditor.core.messages import RowText
from auditor.core.records.rows import Array
from auditor.data.files.nested import parse_nested
from auditor.data.files.values import BadValue, describe_type, field_advice, record_fields, refuse_rows

MAX_SPARSE_WIDTH = 100_000
"""Without a limit, a sparse vector's few numbers could claim any amount of memory."""
FULL_LIST = "Score that row again, so that every row has a full list of finite numbers."
NOT_FINITE = "with a value that is missing, or not a finite number"
_SPARSE_TEXT = r"^\s*\((\d+),\s*(\[[\d,\s]*\]),\s*(\[[^\]]*\])\)\s*$"
_CALL = r",\s*[a-z_]+=(\([^)]*\)|[^,)]*)|[A-Za-z_][\w.]*\(|[)\x22']"
"""What surrounds the numbers of np.float32(1), array([1], dtype=float32) and tensor([1], device='cuda:0')."""


def is_spark_vector(column: pl.Series) -> bool:
    return column.dtype == pl.Struct and {"type", "values"} <= set(record_fields(column))


def as_matrix(column: pl.Series, width: int | None) -> Array:
    """Return the lists as a matrix of finite float32. Without a `width`, the first row sets it."""
    refuse_rows(column, column.is_null(), "not a list of numbers", FULL_LIST, "bad_vector")
    lists = _as_lists(column)
    inner = getattr(lists.dtype, "inner", None)
    if inner is None or not (inner.is_numeric() or inner in (pl.String, pl.Null)):
        remedy = field_advice(column, "a column of lists of numbers")
        raise BadValue(column.name, None, f"holds {describe_type(column)}", remedy, "not_vectors")
    lengths: Array = lists.list.len().fill_null(0).to_numpy()
    refuse_rows(column, lengths == 0, "an empty list", FULL_LIST, "bad_vector")
    flat = lists.explode()
    numbers = flat.cast(pl.Float32, strict=False)
    if inner == pl.String and (unparsed := (numbers.is_null() & flat.is_not_null()).to_numpy()).any():
        word = flat[int(unparsed.argmax())]
        from_its_row: Array = lengths.cumsum() > unparsed.argmax()
        if word == "...":
            fact = "which was shortened when it was printed"
            refuse_rows(column, from_its_row, fact, "Log the whole list, as with .tolist().", "shortened_vector")
        fact = "in which $word is not a number"
        refuse_rows(column, from_its_row, fact, FULL_LIST, "not_a_number", word=RowText(word[:40]))
    width = width or int(lengths[0])
    refuse_rows(column, lengths != width, f"where the first row has {width} numbers", FULL_LIST, "bad_vector")
    return checked_finite(column, numbers.to_numpy(writable=True).reshape(len(column), width))


def checked_finite(column: pl.Series, matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        refuse_rows(column, ~np.isfinite(matrix).all(axis=1), NOT_FINITE, FULL_LIST, "bad_vector")
    return matrix


def _as_lists(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical):
        return _split_printed_lists(column.cast(pl.String))
    if is_spark_vector(column):
        if (column.struct.field("type") == 1).all():
            return column.struct.field("values")
        return pl.Series([_densify(column, row, vector) for row, vector in enumerate(column.to_list())])
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    if isinstance(lists.dtype, pl.List) and lists.dtype.inner in (pl.List, pl.Array):  # a batch of one
        refuse_rows(column, lists.list.len() != 1, "which is several lists", FULL_LIST, "bad_vector")
        return _as_lists(lists.list.first())
    return lists


def _split_printed_lists(text: pl.Series) -> pl.Series:
    if text.str.contains("(", literal=True).any() or text.str.contains_any(["'", '"']).any():
        if (sparse := text.str.contains(_SPARSE_TEXT)).any():
            rows = sparse.arg_true().to_list()
            vectors = text.filter(sparse).str.replace(_SPARSE_TEXT, '{"type":0,"size":$1,"indices":$2,"values":$3}')
            filled = [str(_densify(text, row, parse_nested(vector))) for row, vector in zip(rows, vectors, strict=True)]
            text = text.clone().scatter(rows, filled)
        text = text.str.replace_all(_CALL, " ")
    return text.str.strip_chars("[]{}( \t\r\n").str.extract_all(r"[^\s,]+")


def _densify(column: pl.Series, row: int, vector: Any) -> list[float]:
    """Return all the numbers of a Spark vector. One whose type is 0 is stored without its zeros."""
    with suppress(TypeError, ValueError, LookupError):
        if vector["type"] == 1:
            return [float(value) for value in vector["values"]]
        if vector["size"] <= MAX_SPARSE_WIDTH:
            dense = [0.0] * vector["size"]
            for index, value in zip(vector["indices"], vector["values"], strict=True):
                dense[index] = float(value)
            return dense
    fact = f"is not a complete sparse vector of up to {MAX_SPARSE_WIDTH:,} numbers"
    raise BadValue(column.name, row, fact, FULL_LIST, "bad_sparse_vector")
