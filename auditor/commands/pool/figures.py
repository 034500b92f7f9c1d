"""figures.csv: accuracy, precision and recall by period, class and slice, as one tidy table."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from auditor.core.metrics import METRICS
from auditor.report.sheets.safe_cells import write_csv
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates
from auditor.stats.sums import WHOLE_FILE
from auditor.stats.table import RowTable

FIGURES_FILE = "figures.csv"
ALL_PERIODS = "(all)"
FIGURE_METRICS = ("accuracy", "precision", "recall")
KEYS = dict.fromkeys(("period", "class", "slice_column", "slice_value", "metric"), pl.String)
SCHEMA = KEYS | dict.fromkeys(("estimate", "low", "high"), pl.Float64) | {"labels": pl.Int64}

Group = tuple[str, str, str]  # a metric, a slice column and one of its values


class FiguresFile:
    """Writes each period's lines as it comes, and keeps only the running sums."""

    def __init__(self, file: BinaryIO, classes: list[str]) -> None:
        self._file, self._classes, self.totals = file, classes, dict[Group, Rate]()
        write_csv(pl.DataFrame(schema=SCHEMA), file)

    def add_period(self, period: str, rates: Rates, table: RowTable, level: float) -> None:
        order, by_group = [table.classes.index(name) for name in self._classes], dict[Group, Rate]()
        for column in (WHOLE_FILE, *table.slices):
            for metric in FIGURE_METRICS:
                rate = rates.rate(metric, order if METRICS[metric].scope == "class" else None, column)
                values = rates.groups(column).names if column else [""]
                by_group |= {(metric, column, value): rate[index] for index, value in enumerate(values)}
        self._write_lines(period, by_group, level)
        scale = rates.scale
        for group, rate in by_group.items():
            self.totals[group] = Rate.pooled([rate.scaled(scale), *filter(None, [self.totals.get(group)])])

    def write_totals(self, level: float) -> None:
        self._write_lines(ALL_PERIODS, self.totals, level)

    def _write_lines(self, period: str, rates: dict[Group, Rate], level: float) -> None:
        if rates:
            rate = Rate.of_array(np.concatenate([part.as_array() for part in rates.values()], axis=-1))
            keys = pl.DataFrame(list(self._line_keys(period, rates)), KEYS, orient="row")
            labels = np.rint(rate.rows).astype(int)
            lines = keys.with_columns(estimate=rate.estimate, low=rate.low(level), high=rate.high(level), labels=labels)
            write_csv(lines.filter(pl.col("labels") > 0), self._file, include_header=False, float_precision=6)

    def _line_keys(self, period: str, rates: dict[Group, Rate]) -> Iterator[tuple[str | None, ...]]:
        for metric, column, value in rates:
            for label in self._classes if METRICS[metric].scope == "class" else [""]:
                yield period, label or None, column or None, value or None, metric
