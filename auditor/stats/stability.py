"""Computes stability, the share of perturbed rows whose prediction stays the same, as an ordinary `Rate`."""

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.metrics import Metric
from auditor.core.records.rows import SLICE
from auditor.stats.bounds import Rate, WeightSums

PERTURBED_FILE = "perturbed.parquet"
SUMMED = selectors.by_name("kind", "changed", "repeat_of", "weight") | selectors.starts_with(SLICE)
"""The columns from which stability is computed."""
NO_LINES = pl.DataFrame(
    schema={"kind": pl.String, "changed": pl.Boolean, "repeat_of": pl.Int64, "weight": pl.Float64, "group": pl.Int64}
)


def stability_rate(lines: pl.DataFrame, metric: Metric, groups: int) -> Rate:
    """Return the rate, as groups x 1, from one kind's lines of PERTURBED_FILE with the index of their `group`.

    Copies of a text are not independent trials, so those with the same outcome count as one row of their summed weight.
    """
    copies_per_text = lines.height / max(lines["repeat_of"].n_unique(), 1)
    largest = np.full((groups, 1), lines["weight"].to_numpy().max(initial=1) * max(copies_per_text, 1))

    def side(counts: pl.Expr) -> WeightSums:
        texts = lines.filter(counts).group_by("group", "repeat_of", maintain_order=True).agg(pl.len(), pl.sum("weight"))
        group, rows, weight = (texts[name].to_numpy() for name in ("group", "len", "weight"))
        rows, weight, squares = (np.bincount(group, term, groups)[:, None] for term in (rows, weight, weight**2))
        return WeightSums(rows, weight, squares, largest)

    return Rate(side(metric.successes), side(metric.failures))
