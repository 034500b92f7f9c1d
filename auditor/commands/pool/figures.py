"""figures.csv: the usual metrics and all that a rule names, by period, class and slice, as one tidy table."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from auditor.commands.pool.audits import PooledAudit
from auditor.core.metrics import METRICS
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.report.sheets.safe_cells import write_csv
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates
from auditor.stats.requirements import NO_SUMS
from auditor.stats.sums import WHOLE_FILE

FIGURES_FILE = "figures.csv"
ALL_PERIODS = "(all)"
KEYS = dict.fromkeys(("period", "class", "slice_column", "slice_value", "metric"), pl.String)
SCHEMA = KEYS | dict.fromkeys(("estimate", "low", "high"), pl.Float64) | {"labels": pl.Int64}
SINCE_VERSION_4 = {"only_periods": pl.String}
"""The further columns. A total of a class that some periods lack names the periods that it rests on."""
IN_VERSION_2 = pl.col("metric").eq("accuracy") | (
    pl.col("metric").is_in(["precision", "recall"]) & pl.col("class").is_not_null()
)
"""The lines that the file has in statements before format 3."""


class Measure(NamedTuple):
    metric: str
    per_class: bool


USUAL_MEASURES = (
    *(Measure(metric, per_class=False) for metric in ("accuracy", "coverage")),
    *(Measure(metric, per_class=True) for metric in ("precision", "recall", "f1", "coverage")),
)
Group = tuple[Measure, str, str]  # with a slice column and one of its values


class FiguresFile:
    """Writes each period's lines as it comes, and keeps only the running sums."""

    def __init__(self, file: BinaryIO, classes: list[str], rules: Sequence[Rule]) -> None:
        self._file, self._classes, self._totals = file, classes, dict[Group, Rate]()
        named = (Measure(rule.metric, rule.label is not None) for rule in rules)
        self._measures = list(dict.fromkeys([*USUAL_MEASURES, *named]))
        write_csv(pl.DataFrame(schema=SCHEMA | SINCE_VERSION_4), file)

    def add_period(self, audit: PooledAudit, rates: Rates, level: float) -> None:
        automates, by_group = bool(audit.result.automation), dict[Group, Rate]()
        measures = [measure for measure in self._measures if automates or METRICS[measure.metric].needs != "automation"]
        for column in (WHOLE_FILE, *audit.table.slices):
            for measure in measures:
                rate = rates.rate(measure.metric, list(range(rates.classes)) if measure.per_class else None, column)
                if measure.per_class:
                    rate = self._over_all_classes(rate, audit.classes)
                values = rates.groups(column).names if column else [""]
                by_group |= {(measure, column, value): rate[index] for index, value in enumerate(values)}
        self._write_lines(audit.period, by_group, level, {})
        scale = rates.scale
        for group, rate in by_group.items():
            scaled = rate.scaled(scale) if METRICS[group[0].metric].needs_labels else rate
            self._totals[group] = Rate.pooled([scaled, *filter(None, [self._totals.get(group)])])

    def _over_all_classes(self, rate: Rate, classes: list[str]) -> Rate:
        """Return the rates of an audit's classes in the statement's order, with zero sums for those that it lacks."""
        own = rate.as_array()
        sums = np.zeros((*own.shape[:-1], len(self._classes)))
        sums[..., [self._classes.index(name) for name in classes]] = own
        return Rate.of_array(sums)

    def total(self, metric: str, *, per_class: bool = False) -> Rate:
        """Return a usual measure over the periods so far, of which there must be one."""
        return _with_extra_rows(self._totals[Measure(metric, per_class), WHOLE_FILE, ""].as_array())

    def write_totals(self, level: float, class_periods: dict[str, list[str]]) -> None:
        only_periods = {name: ", ".join(periods) for name, periods in class_periods.items()}
        self._write_lines(ALL_PERIODS, self._totals, level, only_periods)

    def _write_lines(self, period: str, rates: dict[Group, Rate], level: float, only_periods: dict[str, str]) -> None:
        if rates:
            rate = _with_extra_rows(np.concatenate([part.as_array() for part in rates.values()], axis=-1))
            keys = pl.DataFrame(list(self._line_keys(period, rates)), KEYS, orient="row")
            labels = np.rint(rate.rows).astype(int)
            lines = keys.with_columns(estimate=rate.estimate, low=rate.low(level), high=rate.high(level), labels=labels)
            lines = lines.with_columns(
                only_periods=pl.col("class").replace_strict(only_periods, default=None, return_dtype=pl.String)
            )
            write_csv(lines.filter(pl.col("labels") > 0), self._file, include_header=False, float_precision=6)

    def _line_keys(self, period: str, rates: dict[Group, Rate]) -> Iterator[tuple[str | None, ...]]:
        for (metric, per_class), column, value in rates:
            for label in self._classes if per_class else [""]:
                yield period, label or None, column or None, value or None, metric


def _with_extra_rows(sums: Array) -> Rate:
    """Return the rates of these sums. Where all are zero, the rate has no rows, but its bounds can be computed."""
    return Rate.of_array(np.where(sums.any(axis=(0, 1)), sums, NO_SUMS))
