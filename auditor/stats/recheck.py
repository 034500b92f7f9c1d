"""Sums a recheck's rows: by their trusted labels, by their first labels, and by whether the two differ."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from polars import selectors

from auditor.core.records.rows import OPEN_LABELS, SLICE, TRUSTED, Outcome
from auditor.stats.sums import FIRST_LABELS, RATE_COLUMNS, RateSums
from auditor.stats.table import RowTable

WEIGHTS = ("design_weight", "repeat_weight", "first_repeat")


def _reached_rows(table: RowTable) -> pl.DataFrame:
    """Return the rows that a recheck drew, and that its judge reached."""
    rows = replace(table, trusted=False).scan().filter(pl.col(TRUSTED + "design_weight") > 0)
    return rows.select(RATE_COLUMNS | selectors.starts_with(TRUSTED)).collect(engine="streaming")


def _rechecked_rows(table: RowTable) -> pl.DataFrame:
    """Return the reached rows that have a first label, with the recheck's weights in place of the first ones."""
    return _reached_rows(table).drop_nulls("label").with_columns(**{name: pl.col(TRUSTED + name) for name in WEIGHTS})


def trusted_sums(table: RowTable, by: Sequence[str] | None = None, deleted: tuple[float, float] = (0, 0)) -> RateSums:
    """Return the sums of a `trusted` table, with the cells from which `label_error` is read.

    Those cells take the first labels for predictions of the trusted ones.
    """
    sums, rows = RateSums.of(table, by, deleted), _rechecked_rows(table)
    columns = {"label": pl.col(TRUSTED + "label"), "predicted": pl.col("label")}
    columns["label_missing"] = pl.col(TRUSTED + "label_missing")
    if left_open := [name for name in (OPEN_LABELS, TRUSTED + OPEN_LABELS) if name in rows]:
        columns[OPEN_LABELS] = pl.concat_list(pl.col(left_open).fill_null([])).list.unique()
        columns["label"] = columns["label"].list.set_difference(columns[OPEN_LABELS])
    rows = rows.select(*WEIGHTS, selectors.starts_with(SLICE), **columns)
    # Two labels can agree on a class that the model lacks.
    names = rows.select(pl.concat_list("predicted").explode().drop_nulls().unique().sort()).to_series()
    classes = list(dict.fromkeys([*table.classes, *names]))
    cells = RateSums.of(RowTable(rows, classes, []), by).cells.with_columns(column=FIRST_LABELS + pl.col("column"))
    return replace(sums, cells=pl.concat([sums.cells, cells], how="diagonal_relaxed"))


def paired_sums(table: RowTable) -> RateSums:
    """Return the sums of the first labels on the rows that have a trusted label too, by the recheck's weights."""
    rows = _rechecked_rows(table).filter(pl.col(TRUSTED + "label").is_not_null())
    return RateSums.of(replace(table, source=rows, trusted=False))


def sums_by_first_outcome(table: RowTable) -> tuple[RateSums, RateSums]:
    """Return the sums by the trusted labels of the rechecked rows whose prediction was first right, and of the rest."""
    rows = _reached_rows(table)
    was_right = table.with_outcomes(rows.lazy()).collect()["outcome"] == Outcome.RIGHT
    right, other = (
        RateSums.of(replace(table, source=rows.filter(side), trusted=True), ()) for side in (was_right, ~was_right)
    )
    return right, other
