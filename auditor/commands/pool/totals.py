"""Adds up the periods, and widens the bounds where rechecks show that the other periods' first labels may be wrong.

A rate is a weight of successes against a weight of failures. When a recheck overturns a label, each side may lose the
row as it was first labelled, and gain it as it is now. The periods without a recheck are assumed to have as many such
rows, in proportion to their size. The most that a side may gain in this way, net and at the bounds' confidence, counts
like missing labels. The most that it may lose counts as provisional. So the estimate stays, and its bounds widen.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import gammaincinv

from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.group_rates import Group, GroupRates
from auditor.core.metrics import METRICS
from auditor.core.records.rows import TRUSTED, Array
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.rates import Rates
from auditor.stats.recheck import paired_sums
from auditor.stats.sums import RateSums

NO_ROWS = Rate.of_counts(np.zeros(1), np.zeros(1))


def overturned_rates(audit: PooledAudit, rates: Rates) -> list[Rates]:
    """Return the rates of the rows whose label the recheck overturned: by their trusted labels, and by their first."""
    differences = pl.concat_list("label").list.set_symmetric_difference(pl.concat_list(TRUSTED + "label"))
    rows = replace(audit.table, trusted=False).scan().drop_nulls(["label", TRUSTED + "label"])
    rows = rows.filter(pl.col(TRUSTED + "design_weight") > 0, differences.list.len() > 0)
    table = replace(audit.table, source=rows.collect(engine="streaming"))
    return [Rates(sums, rates.classes, list(rates.periods)) for sums in (RateSums.of(table), paired_sums(table))]


@dataclass
class Totals:
    """The running sums of the periods, by the kind of their labels."""

    first: GroupRates
    trusted: GroupRates
    gained: GroupRates  # the overturned rows by their trusted labels
    lost: GroupRates  # the same rows by their first labels
    without_labels: GroupRates  # the stability of the periods whose labels are left out

    @staticmethod
    def empty(classes: list[str]) -> "Totals":
        return Totals(*(GroupRates(classes) for _ in range(5)))

    @property
    def is_mixed(self) -> bool:
        return bool(self.first.rates and self.trusted.rates)

    def stated(self, level: float) -> GroupRates:
        """Return all periods together. Unless a recheck overturned a label, the first labels are taken as true."""
        first = self.first
        if self.gained.rates:
            first = replace(first, rates={group: self._with_errors(group, level) for group in first.rates})
        return first + self.trusted + self.without_labels

    def _with_errors(self, group: Group, level: float) -> Rate:
        """Return a rate of the first labels that allows for wrong ones, at this significance level."""
        first = self.first.rates[group]
        if not METRICS[group.measure.metric].needs_labels:
            return first
        # A slice that no recheck reached, such as another month's dates, takes the errors of all slices together.
        source = group if np.any(self.trusted.rows.get(group, 0)) else Group(group.measure)
        rechecked_rows = self.trusted.rows.get(source, np.zeros(1))
        ratio = self.first.rows[group] / np.where(rechecked_rows > 0, rechecked_rows, np.nan)
        rechecks = [totals.rates.get(source, NO_ROWS) for totals in (self.trusted, self.gained, self.lost)]
        return Rate(
            _widened(first.successes, *(rate.successes for rate in rechecks), ratio=ratio, level=level),
            _widened(first.failures, *(rate.failures for rate in rechecks), ratio=ratio, level=level),
        )


def _widened(
    first: WeightSums, trusted: WeightSums, gained: WeightSums, lost: WeightSums, *, ratio: Array, level: float
) -> WeightSums:
    """Return one side of the first labels' rate. Where `ratio` is NaN no recheck bears on it, so nothing is certain.

    The two margins of a difference are combined as Zou and Donner (2008) do. A row that the recheck missed could have
    joined this side with its largest weight, or left it with the weight that its rechecked rows usually have.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        usual = np.fmax(trusted.squares / trusted.weight, lost.squares / lost.weight)
        usual = np.where(np.isnan(usual), trusted.largest, usual)
        gained_down, gained_up = _margins(gained, trusted.largest, level)
        lost_down, lost_up = _margins(lost, usual, level)
        net = gained.weight - lost.weight
        gain = ratio * (np.maximum(net + np.hypot(gained_up, lost_down), 0) + trusted.missing_weight)
        loss = ratio * np.maximum(np.hypot(lost_up, gained_down) - net, 0)
        loss = np.fmin(loss, first.weight - first.provisional_weight)
        lost_squares = np.nan_to_num(loss / first.weight) * first.squares
    return replace(
        first,
        missing_weight=first.missing_weight + np.nan_to_num(gain),
        provisional_weight=first.provisional_weight + loss,
        provisional_squares=np.minimum(first.provisional_squares + lost_squares, first.squares),
    )


def _margins(rows: WeightSums, extra_row: Array, level: float) -> tuple[Array, Array]:
    """Return how far Fay and Feuer's (1997) bounds on a total weight lie below it and above it."""

    def quantile(weight: Array, squares: Array, probability: float) -> Array:
        return np.where(weight > 0, gammaincinv(weight**2 / squares, probability) * squares / weight, 0)

    high = quantile(rows.weight + extra_row, rows.squares + extra_row**2, 1 - level)
    return rows.weight - quantile(rows.weight, rows.squares, level), high - rows.weight
