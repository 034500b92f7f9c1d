"""A column of few different values or sets of labels, held as one small number a row."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.records.rows import OPEN, OPEN_LABELS, UNLABELLED, Array


@dataclass(frozen=True)
class CodedColumn:
    """A column as its distinct values and each row's place among them; -1 is null."""

    values: list[str]
    codes: Array

    @property
    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        return dict(sorted(zip(self.values, counts.tolist(), strict=True)))

    def indices(self, index: dict[str, int]) -> Array:
        """Each row's class, given each value's."""
        return np.array([*(index[value] for value in self.values), UNLABELLED], np.int32)[self.codes]

    def of_rows(self, numbers: Array) -> pl.Series:
        return self._with_null.gather(self.codes[numbers])

    def columns(self, numbers: Array) -> dict[str, pl.Series]:
        """Returns these rows' labels, as a table's columns."""
        return {"label": self.of_rows(numbers)}

    @cached_property
    def _with_null(self) -> pl.Series:
        return pl.Series([*self.values, None], dtype=pl.String)  # the code -1 takes the last


class LabelSet(NamedTuple):
    applying: list[str]  # in the order of the classes, and then any that are no class
    open: list[str]  # those that nobody answered for the row


@dataclass(frozen=True)
class CodedSets(CodedColumn):
    """Each value stands for a set of labels, or for None if it leaves its rows unlabelled."""

    sets: list[LabelSet | None]

    @cached_property
    def _with_null(self) -> pl.Series:
        return pl.Series([each and each.applying for each in [*self.sets, None]], dtype=pl.List(pl.String))

    @cached_property
    def _open(self) -> pl.Series:
        return pl.Series([each.open if each else [] for each in [*self.sets, None]], dtype=pl.List(pl.String))

    def columns(self, numbers: Array) -> dict[str, pl.Series]:
        """Returns these rows' labels and, if any row of the file has some, their open labels."""
        has_open = (self._open.list.len() > 0).any()
        return {"label": self.of_rows(numbers)} | (
            {OPEN_LABELS: self._open.gather(self.codes[numbers])} if has_open else {}
        )

    def cell_sizes(self, mask: Array | bool) -> list[tuple[list[str], int]]:
        """Return the labels of each distinct cell with its number of rows, among those in the mask."""
        sizes = np.bincount(self.codes[(self.codes >= 0) & mask], minlength=len(self.sets))
        return [(each.applying, size) for each, size in zip(self.sets, sizes.tolist(), strict=True) if each and size]

    def name_counts(self, mask: Array | bool) -> Counter[str]:
        """Counts the rows of each label, among those in the mask."""
        rows = Counter[str]()
        for labels, size in self.cell_sizes(mask):
            rows.update(dict.fromkeys(labels, size))
        return rows


def name_table(lists: pl.Series, names: list[str]) -> Array:
    """Returns rows x names: which of the names each row's list holds."""
    lines = lists.alias("name").to_frame().with_row_index("row").explode("name")
    lines = lines.with_columns(pl.col("name").cast(pl.Enum(names), strict=False).to_physical()).drop_nulls()
    table = np.zeros((len(lists), len(names)), bool)
    table[lines["row"].to_numpy(), lines["name"].to_numpy()] = True
    return table


def truth_table(rows: pl.DataFrame, classes: list[str]) -> Array:
    """Returns rows x labels of APPLIES, ABSENT or OPEN. All labels of an unlabelled row are open."""
    truth = name_table(rows["label"], classes).astype(np.int8)
    truth[rows["label"].is_null().to_numpy()] = OPEN
    if OPEN_LABELS in rows:
        truth[name_table(rows[OPEN_LABELS], classes)] = OPEN
    return truth
