"""Kinds of rows, as queries on the row table. They hold for one label a row and for several."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from auditor.core.records.rows import OPEN_LABELS
from auditor.stats.table import DOUBT, DOUBTED, LOGGED, NO_ANSWER, RowTable

LABEL, PREDICTED = pl.col("label"), pl.col("predicted")


@dataclass(frozen=True)
class RowQueries:
    """Where a query takes classes, only those count. Without any, all do."""

    table: RowTable
    judges_logged: bool = True

    @cached_property
    def answer(self) -> pl.Expr:
        """This is production's answer where that is known, and else the model's."""
        if not (self.judges_logged and self.table.has_logged):
            return PREDICTED
        return pl.col(LOGGED) if self.table.multi_label else pl.col(LOGGED).fill_null(NO_ANSWER)

    @cached_property
    def _extra(self) -> pl.Expr:
        extra = self.answer.list.set_intersection(pl.lit(self.table.classes)).list.set_difference(LABEL)
        return extra.list.set_difference(OPEN_LABELS) if OPEN_LABELS in self.table.scan().collect_schema() else extra

    def passed_over(self, classes: Sequence[str] = ()) -> pl.Expr:
        """A row has such a label, and the answer lacks it."""
        if self.table.multi_label:
            return _any_of(LABEL.list.set_difference(self.answer), classes)
        return (self.answer != LABEL) & _among(LABEL, classes)

    def wrong(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Such a class was passed over, or was given and does not apply."""
        if self.table.multi_label:
            return self.passed_over(classes) | _any_of(self._extra, classes)
        return (self.answer != LABEL) & (_among(LABEL, classes) | _among(self.answer, classes))

    def uncovered(self, classes: Sequence[str] = ()) -> pl.Expr:
        """A row has such a label, and its shortlist lacks it. Labels that are no class are told apart."""
        shortlist = pl.col("prediction_set")
        if self.table.multi_label:
            return _any_of(LABEL.list.set_difference(shortlist), classes or self.table.classes)
        return DOUBT.is_not_null() & ~shortlist.list.contains(LABEL) & _among(LABEL, classes)

    def doubted(self, classes: Sequence[str] = ()) -> pl.Expr:
        """The other evidence speaks against such a label or, of several, for one that the row lacks."""
        if self.table.multi_label and classes:
            return _any_of(LABEL.list.set_symmetric_difference("suggested_label"), classes).fill_null(False)
        return DOUBTED & _among(LABEL, classes)

    def at_issue(self) -> pl.Expr:
        """Returns one label of each row: of several, the first that is not on the shortlist or was passed over."""
        if not self.table.multi_label:
            return LABEL
        lists = (LABEL.list.set_difference("prediction_set"), LABEL.list.set_difference(self.answer), LABEL)
        return pl.coalesce(each.list.sort().list.first() for each in lists)


def _among(name: pl.Expr, classes: Sequence[str]) -> pl.Expr:
    return name.is_in(classes) if classes else pl.lit(True)


def _any_of(names: pl.Expr, classes: Sequence[str]) -> pl.Expr:
    return (names.list.filter(pl.element().is_in(classes)) if classes else names).list.len() > 0
