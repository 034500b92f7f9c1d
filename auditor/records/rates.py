"""Weighted sums from which every rate of an audit is read. Like tallies, they add over shards."""

from dataclasses import dataclass

import polars as pl

from auditor.records.rows import Array

CELL = ("by_label", "column", "value", "class", "answer", "covered", "automated")
"""Labelled rows stand once by label, and all rows once by prediction; for the whole file, and for each slice column.

`class` is the label or the prediction, `answer` an Answer, and `covered` has a bit for each predictor. Rows also
stand by their BAND of doubt, as if that were a slice column, where the baseline has a rule for automation.
"""
SUMS = ("rows", "firsts", "unweighed", "weight", "squares", "own_squares")
WHOLE_FILE, BAND = "", "\0band"
SET_ASIDE = -1
"""The `answer` of a row whose label may not be used."""


@dataclass(frozen=True)
class RowWeights:
    own: Array  # how many rows of the file each stands for; NaN where a row without a label has no known weight
    summed: Array  # of all rows with its text and label, which count as one row of that weight
    first: Array  # of those rows
    fair: Array  # its label is in the subsample in which every row of the file has the same chance

    def take(self, index: Array | slice) -> "RowWeights":
        return RowWeights(**{name: array[index] for name, array in vars(self).items()})


@dataclass(frozen=True)
class RateCounts:
    cells: pl.DataFrame  # CELL, SUMS and the `largest` weight

    @staticmethod
    def of(rows: pl.DataFrame) -> "RateCounts":
        """From single rows or from cells."""
        return RateCounts(rows.group_by(CELL, maintain_order=True).agg(pl.col(SUMS).sum(), pl.col("largest").max()))

    def __add__(self, other: "RateCounts") -> "RateCounts":
        return RateCounts.of(pl.concat([self.cells, other.cells]))

    def total(self, name: str) -> float:
        """Over the labelled rows."""
        return float(self.cells.filter("by_label", column=WHOLE_FILE)[name].sum())

    def without_labels(self) -> "RateCounts":
        """No rate can be read from these, but they still tell which rows came with a label."""
        answer = pl.when(pl.col("answer") != 0).then(SET_ASIDE).otherwise("answer")
        return RateCounts(self.cells.filter(~pl.col("by_label")).with_columns(answer=answer))
