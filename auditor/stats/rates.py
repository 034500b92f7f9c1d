"""Computes weighted rates from `RateSums`. Every proportion in a report comes from `Rates.rate`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.metrics import LABELLED, METRICS, Metric
from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.phrases import count, percent, share_of
from auditor.core.records.figures import Ranged
from auditor.core.records.rows import SLICE, Array, Outcome
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.stability import NO_LINES, stability_rate
from auditor.stats.sums import BAND, FIRST_LABELS, OPEN_CELLS, PROBABILITY_BAND, SUMS, WHOLE_FILE, WHOLE_ROW, RateSums

EMPTY_VALUE = "(empty)"
PERIODS_SHOWN = 40
ROUNDING = 1e-12
MISSING_FIELDS = slice(3, 5)
"""Where `_side_sums` has the weight and the squares of the missing rows."""
WITHOUT_CLASS: dict[str, Any] = dict.fromkeys(("labels", "misses", "covered"), pl.when("classes_known").then(0))
WITHOUT_CLASS |= {"answers": 0, "hits": 0}
"""A cell's counts for a class that is neither predicted for its rows nor known to apply to them."""


def period_start_function(days: list[str]) -> Callable[[date], date]:
    """Return a function from a day to the start of its day, week, month or year: the first with few enough groups."""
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
    cells: pl.DataFrame  # with the index of each one's `group`
    largest: Array  # group x predicted class (last: no prediction): the largest weight that such a row could have had


class Rates:
    def __init__(self, sums: RateSums, classes: int, date_columns: Sequence[str] = (), earlier: RateSums | None = None):
        """Keep the groups of the `earlier` sums, such as the calibration rows', even if they have no rows here."""
        self.sums, self.classes, self.earlier = sums, classes, earlier
        self.periods = {
            name: period_start_function([day for day in sums.whole_rows(name)["value"].unique() if day])
            for name in date_columns
        }
        self._groups: dict[str, Groups] = {}
        self._rates: dict[object, Rate] = {}

    def group_name(self, column: str, value: str) -> str:
        if value and column in self.periods:
            return str(self.periods[column](date.fromisoformat(value)))
        return value or EMPTY_VALUE

    def groups(self, column: str = WHOLE_FILE) -> Groups:
        if column.startswith(FIRST_LABELS) and column not in self._groups:
            self._groups[column] = self._first_label_groups(column.removeprefix(FIRST_LABELS))
        if column not in self._groups:
            cells = self.sums.cells.filter(column=column)
            values = set(cells["value"])
            if self.earlier and column not in self.periods:
                values |= set(self.earlier.whole_rows(column)["value"])
            name_of = {value: self.group_name(column, value) for value in values}
            names = sorted(set(name_of.values()), key=int if column in (BAND, PROBABILITY_BAND) else None)
            index_of = {name: index for index, name in enumerate(names)}
            by_value = {value: index_of[name] for value, name in name_of.items()}
            cells = cells.with_columns(group=pl.col("value").replace_strict(by_value).cast(pl.Int64))
            self._groups[column] = Groups(names, cells, self._largest_weights(cells, len(names)))
        return self._groups[column]

    def _first_label_groups(self, column: str) -> Groups:
        """Return the column's groups with the cells of `label_error`, where any row could have been the heaviest."""
        names, cells = self.groups(column).names, self.sums.cells.filter(column=FIRST_LABELS + column)
        index_of = {name: index for index, name in enumerate(names)}
        groups = pl.Series([index_of[self.group_name(column, value)] for value in cells["value"]], dtype=pl.Int64)
        cells = cells.with_columns(group=groups)
        heaviest = cells.select(pl.max("largest")).item() or 1.0
        return Groups(names, cells, np.full((len(names), self.classes + 1), heaviest))

    def rate(self, metric: str, labels: list[int] | None = None, by: str = WHOLE_FILE, predictor: int = 0) -> Rate:
        """Return the rates as groups x labels, or groups x 1 without `labels`. Coverage is of the given predictor."""
        if METRICS[metric].needs == "recheck":
            return self.rate("precision" if labels else "accuracy", labels, FIRST_LABELS + by).complement
        if metric in KIND_OF_METRIC:
            lines = self._perturbed_lines(by).filter(kind=KIND_OF_METRIC[metric])
            return stability_rate(lines, METRICS[metric], len(self.groups(by).names))
        key = metric, labels and tuple(labels), by, predictor
        if key not in self._rates:
            groups, definition = self.groups(by), METRICS[metric]
            covered = groups.cells.select(selectors.starts_with("covered:")).columns[predictor : predictor + 1]
            cells = groups.cells.with_columns(covered=pl.col(covered[0]) if covered else pl.lit(None, pl.Int32))
            if labels:
                sums = self._class_sums(cells, definition, labels, len(groups.names))
            else:
                sums = self._row_sums(cells.filter(pl.col("class") == WHOLE_ROW), definition, len(groups.names))
            sizes = np.ones(2) if labels else definition.largest_row(self.sums.most_predictions, self.sums.most_labels)
            if definition.needs_labels:
                sums[:, MISSING_FIELDS] += (sizes[:, None] ** [1, 2] * self.sums.deleted)[..., None, None]
            largest = _extra_row_weights(groups.largest, definition, labels)
            successes, failures = (
                WeightSums(side[0], side[1], side[2], np.broadcast_to(heaviest * size, side.shape[1:]), *side[3:])
                for side, heaviest, size in zip(sums, largest, sizes, strict=True)
            )
            self._rates[key] = Rate(successes.scaled(definition.success_weight), failures)
        return self._rates[key]

    def _perturbed_lines(self, column: str) -> pl.DataFrame:
        """Return the perturbed rows, each with the index of its `group`."""
        if self.sums.perturbed is None:
            return NO_LINES
        value = pl.col(SLICE + column).cast(pl.String).fill_null("") if column else pl.lit("")
        groups = self.groups(column).cells.select("value", "group").unique()
        return self.sums.perturbed.with_columns(value=value).join(groups, on="value", maintain_order="left")

    def overall(self, metric: str, predictor: int = 0) -> Rate:
        return self.rate(metric, predictor=predictor)[0, 0]

    def by_class(self, metric: str, predictor: int = 0) -> Rate:
        return self.rate(metric, list(range(self.classes)), predictor=predictor)[0]

    @property
    def scale(self) -> float:
        """Return the factor that makes the weights stand for the file's rows, so that periods can be added up."""
        cells = self.sums.whole_rows()
        weight = float(cells.filter(LABELLED | pl.col("missing"))["weight"].sum()) + self.sums.deleted[0]
        rows, labels = float(cells["rows"].sum()), self.sums.total("rows")
        weights_count_rows = self.sums.total("own_squares") != labels and weight >= rows / 2
        return 1 if weights_count_rows or not labels else rows / weight

    def _row_sums(self, cells: pl.DataFrame, metric: Metric, groups: int) -> Array:
        """Return the sums of a rate over whole rows, or over all their labels together."""
        if metric.scope == "file":
            right_so_far = (pl.col("outcome") == Outcome.RIGHT) & (OPEN_CELLS > 0) & metric.needs_labels
            return _side_sums(cells, metric, groups, provisional=cells.select(right_so_far).to_numpy()[:, 0])[..., None]
        most_labels, is_missing = self.sums.most_labels, pl.col("missing")
        unknown = cells.select(
            answered=pl.when(is_missing).then("answers").otherwise("open_answered"),
            unanswered=pl.when(is_missing).then(most_labels).otherwise(pl.col("open_unanswered").clip(0, most_labels)),
        )
        capacity = metric.capacity(unknown["answered"].to_numpy(), unknown["unanswered"].to_numpy(), most_labels)
        return _side_sums(cells, metric, groups, capacity=capacity)[..., None]

    def _class_sums(self, cells: pl.DataFrame, metric: Metric, labels: list[int], groups: int) -> Array:
        """Return the sums for each class. Rows without a cell for the class are all rows minus those with one."""
        class_cells = cells.filter(pl.col("class").is_in(labels))
        positions = pl.col("class").replace_strict(labels, range(len(labels)), return_dtype=pl.Int64)
        class_cells = class_cells.with_columns(group=pl.col("group") * len(labels) + positions)
        with_class, as_others = (
            _side_sums(frame, metric, groups * len(labels)).reshape(2, -1, groups, len(labels))
            for frame in (class_cells, class_cells.with_columns(**WITHOUT_CLASS))
        )
        all_rows = _side_sums(cells.filter(pl.col("class") == WHOLE_ROW).with_columns(**WITHOUT_CLASS), metric, groups)
        others = all_rows[..., None] - as_others
        return np.asarray(with_class + np.where(others > ROUNDING * all_rows[..., None], others, 0))

    def _largest_weights(self, cells: pl.DataFrame, groups: int) -> Array:
        """Return the largest weight that a row could have had, for each group and prediction.

        Labelled rows stand in for the rows of the same group and prediction whose weight is unknown. But if they leave
        more rows unaccounted for than sampling error explains, a heavier kind of row was never drawn. A file with only
        labelled rows cannot show this, so there any row could have had the largest weight.
        """
        is_whole_row, width = pl.col("class") == WHOLE_ROW, self.classes + 1
        by_prediction = cells.filter(is_whole_row == (pl.col("answers") == 0))
        alike = by_prediction.group_by("group", "value", "class", "outcome", "automate", "missing", maintain_order=True)
        sums = {column.name: column.to_numpy() for column in alike.agg(pl.col(SUMS).sum(), pl.max("largest"))}
        labelled, index = sums["outcome"] != Outcome.UNLABELLED, sums["group"] * width + sums["class"] % width
        if not labelled.any():
            return np.ones((groups, width))
        heaviest, largest = sums["largest"].max(), np.full(groups * width, sums["largest"][labelled].min())
        np.maximum.at(largest, index, sums["largest"])
        rows, unweighed = (np.bincount(index, sums[name], len(largest)) for name in ("rows", "unweighed"))
        weight, squares = (np.bincount(index, sums[key] * labelled, len(largest)) for key in ("weight", "own_squares"))
        scale = rows.sum() / weight.sum()
        variance, share = np.maximum(squares - weight / scale, 0), rows / rows.sum()
        error = np.sqrt((1 - share) ** 2 * variance + share**2 * (variance.sum() - variance))  # with the scale's error
        unaccounted = rows / scale - weight - 2 * error
        largest = np.maximum(largest, np.minimum(unaccounted, heaviest) * (unweighed > 0))
        if labelled.all():
            largest[:] = heaviest
        return np.asarray(self.sums.total("rows") / self.sums.total("distinct_rows") * largest.reshape(groups, width))


def _side_sums(
    cells: pl.DataFrame, metric: Metric, groups: int, capacity: Array | None = None, provisional: Array | bool = False
) -> Array:
    """Return 2 x 7 x groups: for each side, the fields of a `WeightSums` without its largest weight.

    `capacity` is what each cell's unknown labels could add to each side; by default 1 for a missing label.
    A `provisional` cell counts on one side, but an open label could move it to the other.
    """
    sides = cells.select(successes=metric.successes.cast(pl.Float64), failures=metric.failures.cast(pl.Float64))
    counts, group, missing = sides.to_numpy().T, cells["group"].to_numpy(), cells["missing"].to_numpy()
    names = ("rows", "weight", "squares") if metric.needs_labels else ("rows",) * 3
    rows, weight, squares = (cells[name].to_numpy() for name in names)
    counted = np.nan_to_num(counts) * np.isfinite(counts).all(axis=0)
    movable = counted * provisional
    if capacity is None:
        unsure = (np.isnan(counts) & missing) + movable[::-1]
    else:
        unsure = capacity * (np.isnan(counts) | ~missing)
    terms = [counted * rows]
    for amount in (counted, unsure, movable):
        terms += [amount * weight, amount**2 * squares]
    return np.array([[np.bincount(group, term[side], groups) for term in terms] for side in (0, 1)], float)


def _extra_row_weights(largest: Array, metric: Metric, labels: list[int] | None) -> list[Array]:
    """Return the weight of Fay and Feuer's extra row: the heaviest whose prediction lets it be on each side."""
    ordered = np.sort(largest, axis=1)
    if not metric.needs_labels or not labels:
        return [ordered[:, -1:] if metric.needs_labels else np.ones(1)] * 2
    predicted = largest[:, labels]
    others = np.where(predicted == ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
    possible = metric.contributions.max(axis=(1, 3, 4))
    return [np.maximum(predicted * if_predicted, others * if_not) for if_not, if_predicted in possible]


def finite_or_none(value: Any) -> float | None:
    """Return the value as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def coverage_fields(rate: Rate) -> list[dict[str, Any]]:
    """Return the fields of a `Coverage` record for each of the rates."""
    columns = (rate.rows, rate.successes.rows, rate.estimate, rate.low(0.025), rate.high(0.025))
    return [
        {
            "rows": round(rows),
            "covered": round(covered),
            "coverage": finite_or_none(share),
            "low": low if rows else None,
            "high": high if rows else None,
        }
        for rows, covered, share, low, high in zip(*(np.ravel(column).tolist() for column in columns), strict=True)
    ]


def rate_text(rate: Rate) -> str:
    """Return a single rate as text, with its counts if they give the same share as the weights."""
    share, successes, rows = float(rate.estimate), float(rate.successes.rows), float(rate.rows)
    if math.isclose(share, successes / rows):
        return share_of(successes, rows)
    return f"{percent(share)} (weighted, from {count(rows, 'label')})"


def with_bounds(rate: Rate, level: float) -> Ranged:
    """Return the estimate of a single rate that has rows, with one-sided bounds at this significance level."""
    return Ranged(estimate=float(rate.estimate), low=float(rate.low(level)), high=float(rate.high(level)))
