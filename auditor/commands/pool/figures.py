"""figures.csv: the usual metrics and all that a rule names, by period, class and slice, as one tidy table."""

from collections.abc import Iterator
from functools import cache
from typing import BinaryIO

import numpy as np
import polars as pl

from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.group_rates import GroupRates, with_extra_rows
from auditor.core.metrics import METRICS
from auditor.report.sheets.safe_cells import write_csv

FIGURES_FILE = "figures.csv"
ALL_PERIODS, RECHECKED_PERIODS = "(all)", "(rechecked)"
KEYS = dict.fromkeys(("period", "class", "slice_column", "slice_value", "metric"), pl.String)
SINCE_VERSION_4 = dict.fromkeys(("label_kind", "only_periods"), pl.String)
"""Whether a line rests on first labels, trusted ones or a mix, and on which periods, unless all bear on it."""
SCHEMA = KEYS | dict.fromkeys(("estimate", "low", "high"), pl.Float64) | {"labels": pl.Int64} | SINCE_VERSION_4
IN_VERSION_2 = pl.col("metric").eq("accuracy") | (
    pl.col("metric").is_in(["precision", "recall"]) & pl.col("class").is_not_null()
)
"""The lines that the file has in statements before format 3."""


def write_header(file: BinaryIO) -> None:
    write_csv(pl.DataFrame(schema=SCHEMA), file)


def write_lines(file: BinaryIO, period: str, measured: GroupRates, audits: list[PooledAudit], level: float) -> None:
    """Write the figures of one audit, or of several together, with bounds at this significance level."""
    if not measured.rates:
        return
    rate = with_extra_rows(np.concatenate([part.as_array() for part in measured.rates.values()], axis=-1))
    lines = pl.DataFrame(list(_line_texts(period, measured, audits)), KEYS | SINCE_VERSION_4, orient="row")
    labels = np.rint(rate.rows).astype(int)
    lines = lines.with_columns(estimate=rate.estimate, low=rate.low(level), high=rate.high(level), labels=labels)
    write_csv(lines.filter(pl.col("labels") > 0).select(*SCHEMA), file, include_header=False, float_precision=6)


def _line_texts(period: str, measured: GroupRates, audits: list[PooledAudit]) -> Iterator[tuple[str | None, ...]]:
    @cache
    def basis(metric: str, label: str | None) -> tuple[str | None, str | None]:
        bearing = [audit for audit in audits if audit.bears_on(metric, label)]
        kinds = {"trusted" if audit.is_rechecked else "first" for audit in bearing if METRICS[metric].needs_labels}
        only_periods = ", ".join(audit.period for audit in bearing) if len(bearing) < len(audits) else None
        return "mixed" if len(kinds) > 1 else next(iter(kinds), None), only_periods

    for (metric, per_class), column, value in measured.rates:
        for label in measured.classes if per_class else [None]:
            yield period, label, column or None, value or None, metric, *basis(metric, label)
