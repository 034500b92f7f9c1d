"""Compact forms of columns: one small code a row for a column of few values, and a table for lists of labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import OPEN, OPEN_LABELS, Array


@dataclass(frozen=True)
class CodedColumn:
    """A column as its distinct values, and each row's index among them. The code -1 stands for null."""

    distinct: pl.Series
    codes: Array

    @property
    def values(self) -> list[str]:
        return self.distinct.to_list()

    def of_rows(self, numbers: Array) -> pl.Series:
        return self.distinct.gather(pl.Series(self.codes[numbers]).replace(-1, None))


def name_lists(rows: Iterable[Sequence[str] | None]) -> pl.Series:
    return pl.Series([None if names is None else list(names) for names in rows], dtype=pl.List(pl.String))


def name_table(lists: pl.Series, names: list[str]) -> Array:
    """Return rows x names: which of the names each row's list holds."""
    pairs = lists.alias("name").to_frame().with_row_index("row").explode("name")
    pairs = pairs.with_columns(pl.col("name").cast(pl.Enum(names), strict=False).to_physical()).drop_nulls()
    table = np.zeros((len(lists), len(names)), bool)
    table[pairs["row"].to_numpy(), pairs["name"].to_numpy()] = True
    return table


def truth_table(rows: pl.DataFrame, classes: list[str]) -> Array:
    """Return rows x labels of APPLIES, ABSENT or OPEN. All labels of an unlabelled row are open."""
    truth = name_table(rows["label"], classes).astype(np.int8)
    truth[rows["label"].is_null().to_numpy()] = OPEN
    if OPEN_LABELS in rows:
        truth[name_table(rows[OPEN_LABELS], classes)] = OPEN
    return truth
