"""Compares the rows that resemble training rows with the others, and counts conflicts with training labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.records.estimates import Estimate
from auditor.core.records.rows import OPEN_LABELS, SLICE, Array
from auditor.stats.bounds import Rate
from auditor.stats.estimates import rate_estimate
from auditor.stats.rates import Rates
from auditor.stats.significance import holm, increase_p_value
from auditor.stats.sums import RateSums
from auditor.stats.table import RowTable, flagged

GROUPING, NEAR, OTHER = "near_training", "near", "other"
TRAINING_LABEL = "reference_twin_label"


class Leakage:
    """The rates of the rows that are `near` a training row, and of the `other` ones.

    Templates gather in a few classes, which may be easy ones. So the two are compared within each class.
    """

    def __init__(self, table: RowTable, deleted: tuple[float, float] = (0, 0)) -> None:
        rows = table.scan().drop(selectors.starts_with(SLICE))
        is_searched = pl.col("near_searched") if "near_searched" in rows.collect_schema() else pl.lit(True)
        group = pl.when(flagged("near_training")).then(pl.lit(NEAR)).when(is_searched).then(pl.lit(OTHER))
        self.table = replace(table, source=rows.with_columns(group.alias(SLICE + GROUPING)), trusted=False)
        self.rates = Rates(RateSums.of(self.table, [GROUPING], deleted), len(table.classes))
        every_class = list(range(len(table.classes)))
        self.near, self.other = (self._rate("recall", name, every_class) for name in (NEAR, OTHER))

    def _rate(self, metric: str, group: str, labels: list[int] | None = None) -> Rate:
        names = self.rates.groups(GROUPING).names
        if group not in names:
            return Rate.of_counts(*np.zeros((2, len(labels or [0]))))
        return self.rates.rate(metric, labels, GROUPING)[names.index(group)]

    @property
    def accuracy_without(self) -> Estimate | None:
        """Return the accuracy on the other rows, if any has a label."""
        return rate_estimate(self._rate("accuracy", OTHER))

    @cached_property
    def recall(self) -> Rate:
        return Rate.pooled([self.near, self.other])

    @cached_property
    def class_inflation(self) -> Array:
        """Return how much the near rows raise each class's recall. It is 0 where there are no other rows."""
        return np.asarray(np.nan_to_num(self.recall.estimate - self.other.estimate))

    @property
    def inflation(self) -> float:
        """Return how much they raise the recall over all labels, which for single-label data is the accuracy."""
        weights = self.recall.all_as_successes.successes.weight
        return float(self.class_inflation @ weights / weights.sum()) if weights.any() else 0.0

    def p_value(self, labels: int | slice = slice(None)) -> float:
        """Return the p-value of the test, stratified by class, that the near rows are predicted better."""
        near, other = self.near[labels], self.other[labels]
        return increase_p_value(near.successes.rows, near.rows, other.successes.rows, other.rows)

    def class_p_values(self) -> Array:
        """Return that of each class, by Holm's method. It is NaN where a class lacks either kind of row."""
        p_values = np.full(len(self.class_inflation), np.nan)
        for label in np.flatnonzero((self.near.rows > 0) & (self.other.rows > 0)):
            p_values[label] = self.p_value(int(label))
        return holm(p_values)


def differs_from_training(rows: pl.LazyFrame, classes: Sequence[str] = ()) -> pl.Expr:
    """Mark the rows whose label differs from their reference twin's: in any class, or in one of these."""
    columns = rows.collect_schema()
    if TRAINING_LABEL not in columns:
        return flagged("near_training") & False
    differences = pl.concat_list("label").list.set_symmetric_difference(pl.concat_list(TRAINING_LABEL))
    if OPEN_LABELS in columns:
        differences = differences.list.set_difference(pl.col(OPEN_LABELS).fill_null([]))
    if classes:
        differences = differences.list.filter(pl.element().is_in(classes))
    return flagged("near_training") & pl.col("label").is_not_null() & (differences.list.len() > 0)
