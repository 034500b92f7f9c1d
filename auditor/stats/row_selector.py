"""`RowSelector` says which rows something is about, and `RowQueries` turns that into expressions on the row table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from auditor.core.records.rows import OPEN_LABELS, SLICE
from auditor.stats.table import (
    HAS_SUSPECT_LABEL,
    LABEL_ERROR_SCORE,
    LOGGED,
    NO_PREDICTION,
    RowTable,
    as_label_text,
    flagged,
)

LABEL, PREDICTED = pl.col("label"), pl.col("predicted")
HAS_KNOWN_LABEL = LABEL_ERROR_SCORE.is_not_null()

RowKind = (
    Literal["all", "class", "slice", "topic"]
    | Literal["unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training"]  # the flags
    | Literal["wrong", "missed", "doubted", "swapped", "uncovered", "unknown_label", "unanswered", "logged_differs"]
)
DESCRIPTIONS: dict[RowKind, str] = {
    "topic": "on this topic",
    "unfamiliar": "that are out-of-distribution",
    "wrong": "with a wrong prediction",
    "missed": "with a wrong prediction",
    "doubted": "with a wrong prediction",
    "swapped": "that are predicted as the other class",
    "uncovered": "whose label is not in the prediction set",
    "unknown_label": "whose label is not a class",
    "unanswered": "whose answer matches no class",
    "logged_differs": "that production predicted differently",
}


@dataclass(frozen=True)
class RowSelector:
    """The rows that a finding, a finding group, a flag, a class, a slice or a topic is about.

    `classes` narrows the kinds that are about labels. If it is empty, every class counts.
    """

    kind: RowKind
    classes: tuple[str, ...] = ()
    topics: tuple[int, ...] = ()
    slices: tuple[str, ...] = ()  # each as column=value

    @property
    def description(self) -> str:
        """Return the words that follow "rows" in a finding group's link, or "" for a kind that gets no link."""
        if self.kind == "wrong" and self.classes:
            return "of this kind with a wrong prediction"
        return DESCRIPTIONS.get(self.kind, "")

    def counted(self, queries: "RowQueries") -> pl.Expr:
        """Mark the rows that the report counts and links to. As in the rates, an error without weight is left out."""
        classes, has_weight = self.classes, pl.col("design_weight") > 0
        match self.kind:
            case "all":
                return pl.col("row").is_not_null()
            case "class":
                return queries.has_label(classes)
            case "slice":
                groups = (f"{column}=" + queries.slice_group(column) for column in queries.slice_groups)
                return pl.any_horizontal(group.is_in(self.slices) for group in groups)
            case "topic":
                return pl.col("topic").is_in(self.topics)
            case "missed" | "doubted" if classes:
                return has_weight & queries.missed(classes)
            case "wrong" | "missed" | "doubted":
                return has_weight & queries.wrong(classes)
            case "swapped":
                return has_weight & queries.missed(classes) & queries.prediction.is_in(classes)
            case "uncovered":
                return queries.uncovered(classes)
            case "unknown_label":
                return LABEL.is_not_null() & ~HAS_KNOWN_LABEL
            case "unanswered":
                return pl.col("unanswered")
            case "logged_differs":
                return queries.prediction != PREDICTED
            case flag:
                return flagged(flag)

    def reviewed(self, queries: "RowQueries") -> pl.Expr:
        """Mark the rows that a reviewer should read.

        Where a label may be at fault, these are not just the counted rows: a suspect label is worth reading even if
        the model agrees with it, or it has no weight.
        """
        classes = self.classes
        match self.kind:
            case "wrong":
                return HAS_KNOWN_LABEL & queries.wrong(classes)
            case "missed" | "uncovered":
                return queries.uncovered(classes) | queries.suspected(classes) | queries.missed(classes)
            case "doubted":
                return HAS_SUSPECT_LABEL & ~flagged("unfamiliar")
            case "swapped":
                rivals = (PREDICTED, pl.col("suggested_label"))
                crossed = pl.any_horizontal(rival.is_in(classes) & (rival != LABEL) for rival in rivals)
                return queries.has_label(classes) & crossed
            case _:
                return self.counted(queries)


@dataclass(frozen=True)
class RowQueries:
    """Expressions on a single-label row table. Those that take classes look only at these, or at all if given none."""

    table: RowTable
    slice_groups: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each slice column, the group of each value. Dates are grouped into periods."""
    _logged = pl.col(LOGGED).fill_null(NO_PREDICTION)

    @cached_property
    def prediction(self) -> pl.Expr:
        """Return production's prediction where it was logged and is audited, and otherwise the model's."""
        return self._logged if self.table.uses_logged and self.table.has_logged else PREDICTED

    def slice_group(self, column: str) -> pl.Expr:
        return pl.col(SLICE + column).cast(pl.String).fill_null("").replace(self.slice_groups[column])

    def facets(self) -> dict[str, pl.Expr]:
        """Return each row's classes, topic and slice groups, with which all selectors of a kind are counted at once."""
        slices = {SLICE + column: self.slice_group(column) for column in self.slice_groups}
        return {"label": self._label_indices(), "topic": pl.col("topic"), **slices}

    def _class_index(self, name: pl.Expr) -> pl.Expr:
        classes = self.table.classes
        return name.replace_strict(classes, range(len(classes)), default=None, return_dtype=pl.Int32)

    def _label_indices(self) -> pl.Expr:
        return self._class_index(LABEL)

    def _is_any_of(self, names: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        return names.is_in(classes) if classes else pl.lit(True)

    def has_label(self, classes: Sequence[str]) -> pl.Expr:
        return self._is_any_of(LABEL, classes)

    def missed(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Mark the rows with a label that their prediction lacks: the false negatives."""
        return (self.prediction != LABEL) & self.has_label(classes)

    def wrong(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Mark the false negatives and the false positives."""
        return (self.prediction != LABEL) & (self.has_label(classes) | self._is_any_of(self.prediction, classes))

    def uncovered(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Mark the rows with a known label that their prediction set lacks."""
        return HAS_KNOWN_LABEL & ~pl.col("prediction_set").list.contains(LABEL) & self.has_label(classes)

    def suspected(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Mark the rows whose label the other evidence speaks against."""
        return HAS_SUSPECT_LABEL & self.has_label(classes)

    def label_at_issue(self) -> pl.Expr:
        """Return one label for each row, preferring one that is uncovered and then one that is missed."""
        return LABEL

    def wrong_labels(self) -> list[pl.Expr]:
        """Return lists of a row's missed and extra labels, where `label_at_issue` does not already name its error."""
        return []

    def predicted_text(self) -> pl.Expr:
        return PREDICTED


class MultiLabelQueries(RowQueries):
    """The same expressions, where labels and predictions are lists."""

    _logged = pl.col(LOGGED)

    def _label_indices(self) -> pl.Expr:
        return LABEL.list.eval(self._class_index(pl.element()))

    def _is_any_of(self, names: pl.Expr, classes: Sequence[str]) -> pl.Expr:
        return (names.list.filter(pl.element().is_in(classes)) if classes else names).list.len() > 0

    def missed(self, classes: Sequence[str] = ()) -> pl.Expr:
        return self._is_any_of(LABEL.list.set_difference(self.prediction), classes)

    def wrong(self, classes: Sequence[str] = ()) -> pl.Expr:
        extra = self.prediction.list.set_intersection(pl.lit(self.table.classes)).list.set_difference(LABEL)
        if OPEN_LABELS in self.table.scan().collect_schema():
            extra = extra.list.set_difference(OPEN_LABELS)
        return self.missed(classes) | self._is_any_of(extra, classes)

    def uncovered(self, classes: Sequence[str] = ()) -> pl.Expr:
        return self._is_any_of(LABEL.list.set_difference("prediction_set"), classes or self.table.classes)

    def suspected(self, classes: Sequence[str] = ()) -> pl.Expr:
        if not classes:
            return HAS_SUSPECT_LABEL
        return self._is_any_of(LABEL.list.set_symmetric_difference("suggested_label"), classes).fill_null(False)

    def label_at_issue(self) -> pl.Expr:
        choices = (LABEL.list.set_difference("prediction_set"), LABEL.list.set_difference(self.prediction), LABEL)
        return pl.coalesce(labels.list.sort().list.first() for labels in choices)

    def wrong_labels(self) -> list[pl.Expr]:
        return [LABEL.list.set_difference(self.prediction), self.prediction.list.set_difference(LABEL)]

    def predicted_text(self) -> pl.Expr:
        return as_label_text(PREDICTED, " + ")
