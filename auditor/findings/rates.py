"""Accuracy, precision, recall, coverage and automation, by weight. Every stated figure comes from here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from auditor.findings.bounds import Rate, Side
from auditor.phrases import count, percent, share_of
from auditor.records.rates import WHOLE_FILE, RateCounts
from auditor.records.rows import UNKNOWN, Array
from auditor.records.tally import Answer
from auditor.rules import Metric

EMPTY_VALUE = "(empty)"
PERIODS_SHOWN = 40


def period_of(days: list[str]) -> Callable[[date], date]:
    """The first day of a day's period: the shortest of day, week, month and year that gives few enough groups."""
    span = (date.fromisoformat(max(days)) - date.fromisoformat(min(days))).days if days else 0
    if span < PERIODS_SHOWN:
        return lambda day: day
    if span < 7 * PERIODS_SHOWN:
        return lambda day: day - timedelta(day.weekday())
    return lambda day: day.replace(day=1, month=day.month if span < 30 * PERIODS_SHOWN else 1)


@dataclass(frozen=True)
class Groups:
    """The cells of one slice column, or of the whole file as a single group."""

    names: list[str]
    by_label: dict[str, Array]  # the cells' columns, and their `group`
    by_prediction: dict[str, Array]
    largest: Array  # group x prediction: the largest weight that such a row has, or would have had


class Rates:
    def __init__(
        self, counts: RateCounts, classes: int, date_columns: Sequence[str] = (), earlier: RateCounts | None = None
    ) -> None:
        """A group that the `earlier` rows had stays one, though it has no rows now."""
        self.counts, self.classes, self.earlier = counts, classes, earlier
        self.periods = {
            name: period_of([day for day in counts.cells.filter(column=name)["value"].unique() if day])
            for name in date_columns
        }
        self._groups: dict[str, Groups] = {}

    def group_name(self, column: str, value: str) -> str:
        dated = value and column in self.periods
        return str(self.periods[column](date.fromisoformat(value))) if dated else value or EMPTY_VALUE

    def groups(self, column: str = WHOLE_FILE) -> Groups:
        if column not in self._groups:
            cells = self.counts.cells.filter(column=column)
            values = set(cells["value"])
            if self.earlier and column not in self.periods:
                values |= set(self.earlier.cells.filter(column=column)["value"])
            named = {value: self.group_name(column, value) for value in values}
            names = sorted(set(named.values()))
            places = {name: place for place, name in enumerate(names)}
            group = cells["value"].replace_strict(
                {value: places[name] for value, name in named.items()}, return_dtype=pl.Int64
            )
            by_label, by_prediction = (
                {
                    each.name: each.to_numpy()
                    for each in cells.with_columns(group=group).filter(by_label=side).drop("column", "value")
                }
                for side in (True, False)
            )
            self._groups[column] = Groups(names, by_label, by_prediction, self._largest(by_prediction, len(names)))
        return self._groups[column]

    def rate(self, metric: Metric, labels: list[int] | None = None, column: str = WHOLE_FILE, place: int = 0) -> Rate:
        """Groups x labels, with one column where there are no labels. `place` is the predictor's, for coverage."""
        groups = self.groups(column)
        if metric == "automation_share":
            return _automated_share(groups)
        cells = groups.by_prediction if metric == "precision" else groups.by_label
        success = (cells["covered"] >> place & 1 == 1) if metric == "coverage" else cells["answer"] == Answer.RIGHT
        counted, columns = cells["answer"] > Answer.UNLABELLED, np.zeros(len(success), np.int64)
        if metric == "automation_error":
            success, counted = ~success, counted & cells["automated"]
        if labels is not None:
            places = np.full(self.classes - UNKNOWN, -1)  # a negative class lands past the real ones
            places[labels] = np.arange(len(labels))
            columns = places[cells["class"]]
            counted &= columns >= 0
        shape = len(groups.names), len(labels) if labels else 1

        def side(inside: Array, largest: Array) -> Side:
            index = (cells["group"] * shape[1] + columns)[counted & inside]
            sums = (
                np.bincount(index, cells[name][counted & inside], shape[0] * shape[1])
                for name in ("rows", "weight", "squares")
            )
            rows, weight, squares = (each.reshape(shape) for each in sums)
            return Side(rows, weight, squares, np.broadcast_to(largest, shape))

        ordered = np.sort(groups.largest, axis=1)
        of_success = of_failure = ordered[:, -1:]
        if metric in ("precision", "recall"):
            of_success = of_failure = groups.largest[:, labels]
        if metric == "recall":  # a miss is predicted as any other class
            of_failure = np.where(of_success == ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
        return Rate(side(success, of_success), side(~success, of_failure))

    def overall(self, metric: Metric, place: int = 0) -> Rate:
        return self.rate(metric, place=place)[0, 0]

    def by_class(self, metric: Metric, place: int = 0) -> Rate:
        return self.rate(metric, list(range(self.classes)), place=place)[0]

    def _largest(self, cells: dict[str, Array], groups: int) -> Array:
        """Labelled rows speak for those of their group and prediction whose weight is not known.

        But if those leave more rows unaccounted for than chance explains, a heavier kind of row was not drawn at all.
        A file of labelled rows alone shows nothing of this, so there any row could have had the largest weight.
        """
        labelled, index = cells["answer"] > Answer.UNLABELLED, cells["group"] * self.classes + cells["class"]
        size = groups * self.classes
        if not labelled.any():
            return np.ones((groups, self.classes))
        heaviest, largest = cells["largest"].max(), np.full(size, cells["largest"][labelled].min())
        np.maximum.at(largest, index, cells["largest"])
        rows, unweighed = (np.bincount(index, cells[name], size) for name in ("rows", "unweighed"))
        weight, squares = (np.bincount(index, cells[name] * labelled, size) for name in ("weight", "own_squares"))
        scale = rows.sum() / weight.sum()
        missing = rows / scale - weight - 2 * np.sqrt(np.maximum(squares - weight / scale, 0))
        largest = np.maximum(largest, np.minimum(missing, heaviest) * (unweighed > 0))
        if labelled.all():
            largest[:] = heaviest
        repeats = self.counts.total("rows") / self.counts.total("firsts")
        return np.asarray(repeats * largest.reshape(groups, self.classes))


def _automated_share(groups: Groups) -> Rate:
    """It needs no labels, so every row counts, and with the weight 1."""
    cells = groups.by_prediction
    automated, others = (
        np.bincount(cells["group"], cells["rows"] * inside, len(groups.names))[:, None]
        for inside in (cells["automated"], ~cells["automated"])
    )
    return Rate(*(Side(rows, rows, rows, np.ones_like(rows)) for rows in (automated, others)))


def known(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def coverage_fields(rate: Rate) -> list[dict[str, Any]]:
    """Of a `Coverage` record, for each of the rates."""
    columns = (rate.rows, rate.successes.rows, rate.estimate, rate.low(0.025), rate.high(0.025))
    return [
        {
            "rows": round(rows),
            "covered": round(covered),
            "coverage": known(share),
            "low": low if rows else None,
            "high": high if rows else None,
        }
        for rows, covered, share, low, high in zip(*(np.ravel(each).tolist() for each in columns), strict=True)
    ]


def quoted(rate: Rate) -> str:
    """One rate, with its counts where they give it."""
    share, part, whole = float(rate.estimate), float(rate.successes.rows), float(rate.rows)
    return (
        share_of(part, whole)
        if math.isclose(share, part / whole)
        else f"{percent(share)} (weighted, from {count(whole, 'label')})"
    )
