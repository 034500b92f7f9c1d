"""From rows with their weights to the sums that rates are read from."""

import numpy as np
import polars as pl

from auditor.auditing.tally import answers
from auditor.baseline.measures import Measures
from auditor.records.rates import BAND, SET_ASIDE, WHOLE_FILE, RateCounts, RowWeights
from auditor.records.rows import SLICE, UNLABELLED, Array


def count_rates(
    rows: Measures, weights: RowWeights, slices: pl.DataFrame, bands: Array | None, accepted: int
) -> RateCounts:
    """So many of the first `bands` are `accepted` for automation."""
    own = np.nan_to_num(weights.own)
    table = pl.DataFrame(
        {
            "answer": answers(rows),
            "automated": np.zeros(len(own), bool) if bands is None else bands < accepted,
            "rows": np.ones(len(own), np.int64),
            "firsts": weights.first.astype(np.int64),
            "unweighed": (own == 0).astype(np.int64),
            "weight": own,
            "squares": own * np.nan_to_num(weights.summed),  # over equal rows this adds up to the square of their sum
            "own_squares": own**2,
            "largest": own,
        }
    )
    covered = (1 << np.arange(len(rows.covered))) @ rows.covered
    groups = {WHOLE_FILE: pl.lit(WHOLE_FILE)} | {
        column.name.removeprefix(SLICE): pl.lit(column.cast(pl.String).fill_null(""))
        for column in slices
        if column.name.startswith(SLICE)
    }
    if bands is not None:
        groups[BAND] = pl.lit(pl.Series(bands).cast(pl.String).str.zfill(2))
    parts = []
    for column, values in groups.items():
        grouped = table.with_columns(column=pl.lit(column), value=values)
        by_label = {"by_label": True, "class": rows.labels.astype(np.int64), "covered": covered & (1 if column else -1)}
        by_prediction = {"by_label": False, "class": rows.predicted.astype(np.int64), "covered": covered * 0}
        by_prediction["answer"] = np.where(rows.unanswered & (rows.labels != UNLABELLED), SET_ASIDE, table["answer"])
        parts += [
            grouped.with_columns(**by_label).filter(rows.labels != UNLABELLED),
            grouped.with_columns(**by_prediction),
        ]
    return RateCounts.of(pl.concat(parts))
