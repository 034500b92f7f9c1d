"""The names of slices in a statement, which must be the same in all its periods."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date

import polars as pl
from polars import selectors

from auditor.commands.pool.audits import PooledAudit
from auditor.core.records.rows import SLICE
from auditor.stats.rates import Rates, period_start_function


@dataclass(frozen=True)
class SliceNames:
    first_days: dict[str, Callable[[date], date]]  # for each column of dates, the start of a day's group
    withheld: dict[str, str]  # the placeholder for each value that may not be shown

    @staticmethod
    def of(counted: list[PooledAudit], given: list[PooledAudit]) -> "SliceNames":
        """Return the names. If any audit is redacted, withhold audit value that no redacted audit found safe."""
        redacted = [audit for audit in given if audit.is_redacted]
        plain_only = _text_values(counted) - _text_values(redacted) if redacted else set()
        withheld = {value: f"(withheld {number})" for number, value in enumerate(sorted(plain_only), 1)}
        return SliceNames(_date_groups(counted), withheld)

    def applied(self, rates: Rates) -> Rates:
        """Return one audit's rates with the statement's names for their slices."""
        cells = rates.sums.cells.with_columns(
            pl.when(pl.col("column").is_in(list(rates.periods)))
            .then("value")
            .otherwise(pl.col("value").replace(self.withheld))
        )
        renamed = Rates(replace(rates.sums, cells=cells), rates.classes)
        renamed.periods = {name: self.first_days[name] for name in rates.periods}
        return renamed


def _text_values(audits: list[PooledAudit]) -> set[str]:
    values = set[str]()
    for audit in audits:
        columns = audit.table.scan().select(selectors.starts_with(SLICE) - selectors.date())
        for name in columns.collect_schema():
            values.update(columns.select(pl.col(name).cast(pl.String).drop_nulls().unique()).collect().to_series())
    return values - {""}


def _date_groups(audits: list[PooledAudit]) -> dict[str, Callable[[date], date]]:
    """Return how each date column is grouped: by day, week or month, according to its span over all the audits."""
    ends: dict[str, list[str]] = defaultdict(list)
    for audit in audits:
        dates = audit.table.scan().select(selectors.starts_with(SLICE) & selectors.date())
        for column in pl.concat([dates.min(), dates.max()]).collect():
            ends[column.name.removeprefix(SLICE)] += column.drop_nulls().cast(pl.String).to_list()
    return {name: period_start_function(days) for name, days in ends.items()}
