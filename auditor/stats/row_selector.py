"""`RowSelector` says which rows something is about, and `RowQueries` turns that into expressions on the row table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import polars as pl

from auditor.core.records.rows import OPEN_LABELS, SLICE
from auditor.stats.table import (
    LABEL_ERROR_SCORE,
    LOGGED,
    NO_PREDICTION,
    RowTable,
    as_label_text,
    class_index,
    flagged,
)

LABEL, PREDICTED = pl.col("label"), pl.col("predicted")
HAS_KNOWN_LABEL, SUSPECT = LABEL_ERROR_SCORE.is_not_null(), flagged("suspect_label")
SUGGESTED = pl.col("suggested_label")
OUTVOTED = HAS_KNOWN_LABEL & SUGGESTED.is_not_null()
"""Another label is more likely than the given one. That is a weaker sign than the flag `suspect_label`."""

RowKind = (
    Literal["all", "class", "slice", "topic"]
    | Literal["unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training"]  # the flags
    | Literal["near_duplicate", "conflicting_label", "near_training"]  # and those on near duplicates
    | Literal["wrong", "missed", "doubted", "swapped", "uncovered", "unknown_label", "unanswered", "logged_differs"]
    | Literal["wrongly_automated", "looks_missing", "looks_extra"]
)
DESCRIPTIONS: dict[RowKind, str] = {
    "topic": "on this topic",
    "unfamiliar": "that are out-of-distribution",
    "near_training": "that resemble training rows",
    "wrong": "with a wrong prediction",
    "missed": "with a wrong prediction",
    "doubted": "with a wrong prediction",
    "swapped": "that are predicted as the other class",
    "uncovered": "whose label is not in the prediction set",
    "unknown_label": "whose label is not a class",
    "unanswered": "whose answer matches no class",
    "logged_differs": "that production predicted differently",
    "wrongly_automated": "that are automated with a wrong prediction",
    "looks_missing": "where a label looks missing",
    "looks_extra": "where a label looks extra",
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
        """Mark the rows that the report counts and lists. As in the rates, an error without weight is left out."""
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
            case "wrongly_automated":
                rejected = pl.concat_list(queries.prediction).list.contains(pl.col("rejected_label"))
                return pl.col("automate") & has_weight & (queries.wrong() | (LABEL.is_null() & rejected))
            case "looks_missing":
                return queries.missing_labels().list.len() > 0
            case "looks_extra":
                return queries.extra_labels().list.len() > 0
            case flag:
                return flagged(flag)

    def reviewed(self, queries: "RowQueries") -> pl.Expr:
        """Mark the rows that compete for a finding's places in the review sheet.

        Where a label may be at fault, these are not just the counted rows: an outvoted label is worth reading even if
        the model agrees with it. The sheet lists such a row under the heading that fits it, and not the finding's.
        """
        classes = self.classes
        match self.kind:
            case "missed" | "uncovered":
                return queries.uncovered(classes) | queries.outvoted(classes) | queries.missed(classes)
            case "doubted" | "suspect_label":
                return SUSPECT | (OUTVOTED & ~flagged("unfamiliar"))
            case "swapped":
                crossed = pl.any_horizontal(rival.is_in(classes) & (rival != LABEL) for rival in (PREDICTED, SUGGESTED))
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
        return {**self.class_facets(), "topic": pl.col("topic"), **slices}

    def class_facets(self) -> dict[str, pl.Expr]:
        """Return the facets whose values are a class's index, or a list of them."""
        return {"label": self._class_index(LABEL), "predicted": self._class_index(self.prediction)}

    def confused_pair(self) -> pl.Expr:
        """Return the indices of a row's label and its wrong prediction as one text, such as 3,5, and else null."""
        pair = pl.format("{},{}", self._class_index(LABEL), self._class_index(self.prediction))
        return pl.when(RowSelector("wrong").counted(self)).then(pair)

    def _class_index(self, name: pl.Expr) -> pl.Expr:
        return class_index(name, self.table.classes)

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

    def outvoted(self, classes: Sequence[str] = ()) -> pl.Expr:
        """Mark the rows whose suggested label differs from the given one."""
        return OUTVOTED & self.has_label(classes)

    def missing_labels(self) -> pl.Expr:
        """Return the list of labels that a suspect row seems to lack. A single label can only be the wrong one."""
        return pl.when(SUSPECT).then(pl.lit([], pl.List(pl.String)))  # a bare literal would have one row

    def extra_labels(self) -> pl.Expr:
        """Return the list of labels that a suspect row seems to have in excess."""
        return self.missing_labels()

    def suspect_changes(self) -> pl.LazyFrame:
        """Return a line with the `label` and what is `suggested` instead, for each suspect label."""
        return self.table.scan().filter(SUSPECT).select(LABEL, suggested=SUGGESTED)

    def errors_by_class(self) -> list[pl.Expr]:
        """Return the classes to which a row's errors belong, with one expression for each way of erring."""
        return [pl.when(self.missed() | self.uncovered()).then(LABEL)]

    def predicted_text(self) -> pl.Expr:
        return PREDICTED


class MultiLabelQueries(RowQueries):
    """The same expressions, where labels and predictions are lists."""

    _logged = pl.col(LOGGED)

    def class_facets(self) -> dict[str, pl.Expr]:
        lists = {"label": LABEL, "predicted": self.prediction, "missing": self.missing_labels()}
        return {facet: names.list.eval(self._class_index(pl.element())) for facet, names in lists.items()}

    def confused_pair(self) -> pl.Expr:
        return pl.when(SUSPECT).then(pl.lit(None, pl.String))  # no row has a single pair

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

    def outvoted(self, classes: Sequence[str] = ()) -> pl.Expr:
        return self._is_any_of(LABEL.list.set_symmetric_difference(SUGGESTED), classes).fill_null(False)

    def missing_labels(self) -> pl.Expr:
        return pl.when(SUSPECT).then(SUGGESTED).list.set_difference(LABEL)

    def extra_labels(self) -> pl.Expr:
        return LABEL.list.set_difference(pl.when(SUSPECT).then(SUGGESTED))

    def suspect_changes(self) -> pl.LazyFrame:
        rows = self.table.scan().filter(SUSPECT)
        sides = {"label": self.extra_labels(), "suggested": self.missing_labels()}
        lines = (rows.select(labels.alias(name)).explode(name).drop_nulls() for name, labels in sides.items())
        return pl.concat(lines, how="diagonal")

    def errors_by_class(self) -> list[pl.Expr]:
        missed, extra = LABEL.list.set_difference(self.prediction), self.prediction.list.set_difference(LABEL)
        return [missed, extra, LABEL.list.set_difference("prediction_set")]

    def predicted_text(self) -> pl.Expr:
        return as_label_text(PREDICTED, " + ")
