"""Compares labels with predictions in one pass: the confusion matrix, macro F1 and the majority class.

Like every rate, these judge production's logged predictions where the table has them, and leave out open labels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.disclosure import NO_CLASS
from auditor.core.metrics import LABELLED
from auditor.core.records.estimates import ConfusionCell, Estimate
from auditor.core.records.rows import OPEN_LABELS, Array
from auditor.stats.estimates import MacroAverage
from auditor.stats.rates import Rates
from auditor.stats.table import LOGGED, RowTable, as_label_text, class_index

UNKNOWN_LABELS_NAMED, OTHER_LABELS = 10, "(other labels)"
COLUMNS = selectors.matches(f"^(label|{OPEN_LABELS}|predicted|{LOGGED}|rejected_label|label_missing|.*_weight)$")
SUMS = ("rows", "weight")
LABELS, HITS, MISSED, EXTRA = map(pl.col, ("labels", "hits", "missed", "extra"))
"""Lists of indices: a row's labels, those that were predicted, those that were not, and its other predictions."""
NO_CLASS_INDEX = -1
LABEL_SETS_KEPT = 2**15
"""In the search for the commonest list of labels. There can be about as many lists as rows."""


def single_label_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """Pair each row's label with its prediction. The label is null if it is only known that the prediction is wrong."""
    return rows.select(
        *SUMS, label=LABELS.list.first(), predicted=pl.col("judged").list.first().fill_null(NO_CLASS_INDEX)
    )


def multi_label_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """Give a line for each true positive, each false negative and each false positive."""
    hits = _lines(rows, label=HITS).with_columns(predicted="label")
    return pl.concat([hits, _lines(rows, label=MISSED), _lines(rows, predicted=EXTRA)], how="diagonal")


def _lines(rows: pl.DataFrame, **lists: pl.Expr) -> pl.DataFrame:
    """Return a line for each combination of a row's items in these lists."""
    lines = rows.select(*SUMS, **lists)
    for name in lists:
        lines = lines.explode(name).drop_nulls(name)
    return lines


class Majority(NamedTuple):
    label: str
    accuracy: Estimate


@dataclass(frozen=True)
class Confusion:
    cells: list[ConfusionCell]
    confused_with: dict[int, tuple[int, int]]  # for a class: its commonest wrong prediction among the classes, and rows
    macro_f1: MacroAverage | None
    majority: Majority | None


def measure_confusion(
    table: RowTable, rates: Rates, unknown_labels: dict[str, int], cells_of: Callable[[pl.DataFrame], pl.DataFrame]
) -> Confusion:
    """Count the table, whose `rates` are given. Only the commonest `unknown_labels` keep their names."""
    commonest = sorted(unknown_labels, key=lambda name: (-unknown_labels[name], name))[:UNKNOWN_LABELS_NAMED]
    names = list(dict.fromkeys([*table.classes, *commonest, OTHER_LABELS]))
    jackknife, cells, pairs, label_sets = F1Jackknife(rates), _Totals(), _Totals(), _Totals()
    for rows in _labelled_rows(table, names):
        jackknife.add(rows)
        cells.add(cells_of(rows))
        pairs.add(_lines(rows, label=MISSED, predicted=EXTRA))
        label_sets.add(rows.filter(LABELS.is_not_null()).select(*SUMS, pl.concat_list("label"), f"^{OPEN_LABELS}$"))
        label_sets.merge_all_but_heaviest(LABEL_SETS_KEPT)
    name_of = dict(enumerate(names)) | {NO_CLASS_INDEX: NO_CLASS, None: None}
    ordered = cells.frame.sort("label", "predicted", nulls_last=True).select("label", "predicted", *SUMS)
    worst = pairs.frame.sort("weight", "rows", "predicted", descending=[True, True, False]).unique(
        "label", keep="first"
    )
    return Confusion(
        cells=[
            ConfusionCell(label=name_of[label], predicted=name_of[predicted], rows=rows, weight=weight)
            for label, predicted, rows, weight in ordered.rows()
        ],
        confused_with={row["label"]: (row["predicted"], row["rows"]) for row in worst.iter_rows(named=True)},
        macro_f1=jackknife.result(),
        majority=_majority(label_sets.frame),
    )


def macro_f1_estimate(confusion: Confusion, rates: Rates) -> Estimate | None:
    """Return macro F1 with an interval that allows for the worst case on the labels that are missing."""
    f1 = rates.overall("f1")
    missing_weight = max(float(f1.successes.missing_weight), float(f1.failures.missing_weight))
    return confusion.macro_f1.with_interval(missing_weight) if confusion.macro_f1 else None


def _labelled_rows(table: RowTable, names: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the labelled rows, with equal ones merged. A label is an index in `names`, or else the last of them."""
    index = class_index(pl.element(), names).fill_null(len(names) - 1)
    labels = pl.when(pl.col("truth").is_not_null()).then(pl.concat_list("label").list.eval(index))
    judged, weight = pl.col("judged"), pl.col("design_weight") * pl.col("copies")
    for part in table.merged_parts(COLUMNS):
        rows = part.filter(LABELLED).with_columns(labels=labels, rows="copies", weight=weight)
        yield rows.with_columns(
            hits=LABELS.list.set_intersection(judged),
            missed=LABELS.list.set_difference(judged),
            extra=judged.list.set_difference(LABELS).fill_null(judged),
        )


class _Totals:
    """Adds up the SUMS of lines, by all their other columns."""

    def __init__(self) -> None:
        self.frame = pl.DataFrame()

    def add(self, lines: pl.DataFrame) -> None:
        both = pl.concat([self.frame, lines], how="diagonal")
        self.frame = both.group_by(pl.exclude(SUMS), maintain_order=True).agg(pl.col(SUMS).sum())

    def merge_all_but_heaviest(self, count: int) -> None:
        """Set the other columns of the lighter lines to null, so that the next `add` makes one line of them."""
        is_kept = pl.col("weight").rank("ordinal", descending=True) <= count
        self.frame = self.frame.with_columns(pl.when(is_kept).then(pl.exclude(SUMS)))


def _majority(label_sets: pl.DataFrame) -> Majority | None:
    """Return the commonest label or list of labels, and the accuracy of always predicting it."""
    if not label_sets.height:
        return None
    label, weight = pl.col("label"), pl.col("weight")
    by_list = label_sets.drop_nulls("label").group_by(label, maintain_order=True).agg(weight.sum())
    by_list = by_list.with_columns(text=as_label_text(label))
    commonest = by_list.sort("weight", "text", descending=[True, False]).row(0, named=True)
    differences = label.list.set_symmetric_difference(pl.lit(commonest["label"], pl.List(pl.String)))
    if OPEN_LABELS in label_sets:
        differences = differences.list.set_difference(pl.col(OPEN_LABELS).fill_null([]))
    share = label_sets.select(weight.filter(differences.list.len() == 0).sum() / weight.sum()).item()
    return Majority(commonest["text"], Estimate(estimate=share, rows=int(label_sets["rows"].sum())))


class F1Jackknife:
    """Estimates the variance and the bias of macro F1, from how it would change without each row (the jackknife).

    A class's F1 is 2 TP / D, where D = 2 TP + FP + FN. Without a hit of weight w it changes by
    -2 w (1 - F1) / (D - 2 w), and without an error by w F1 / (D - w). Repeated rows are left out together.
    """

    def __init__(self, rates: Rates) -> None:
        f1 = rates.by_class("f1")
        self._figures, self._weights = f1.estimate, f1.successes.weight + f1.failures.weight
        self._occurs, self._sums = self._weights > 0, rates.sums
        self._changes, self._squared_changes = 0.0, 0.0

    def add(self, rows: pl.DataFrame) -> None:
        weights, rows = rows["repeat_weight"].to_numpy(), rows.with_row_index("index")
        changes = np.zeros(rows.height)
        for column, share, gain in (
            ("hits", 2, self._figures - 1),
            ("missed", 1, self._figures),
            ("extra", 1, self._figures),
        ):
            lines = rows.select("index", column).explode(column).filter(pl.col(column) < len(self._figures))
            index, labels = lines["index"].to_numpy(), lines[column].to_numpy()
            changes += np.bincount(
                index, self._changes_without(labels, share * weights[index]) * gain[labels], rows.height
            )
        distinct_rows = rows["weight"].to_numpy() / weights
        self._changes += float(distinct_rows @ changes)
        self._squared_changes += float(distinct_rows @ changes**2)

    def _changes_without(self, labels: Array, removed: Array) -> Array:
        """Return the removed weight as a share of what remains, or 0 where nothing of the class remains."""
        remaining = self._weights[labels] - removed
        return np.asarray(removed / np.where(remaining > 1e-9 * removed, remaining, np.inf))

    def result(self) -> MacroAverage | None:
        if not (classes := int(self._occurs.sum())):
            return None
        return MacroAverage(
            figures=self._figures[self._occurs],
            weights=self._weights[self._occurs],
            rows=int(self._sums.total("rows")),
            variance=self._squared_changes / classes**2,
            bias=self._changes / classes,
            row_weight=self._sums.total("squares") / self._sums.total("weight"),
        )
