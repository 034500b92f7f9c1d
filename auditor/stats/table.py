"""The row table holds all that an audit knows about each row. Scoring writes it, and every count is read from it.

It is the file rows.parquet, whose columns docs/outputs.md lists. Counting treats labels and predictions as sets of
classes, so a single label is a set of one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from polars import selectors

from auditor.core.records.rows import NO_LABEL, OPEN_LABELS, SLICE, TRUSTED, UNKNOWN, Outcome

ROWS_FILE = "rows.parquet"
NEAR_FLAGS = ("near_duplicate", "conflicting_label", "near_training")
FLAGS = ("unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training", *NEAR_FLAGS)
FLAG_LEVEL = 0.02
MARGIN_BINS = 20
DISTINCT_IN = "distinct:"
"""The prefix of the columns that mark the rows that repeat no earlier row of their slice."""
PER_LABEL = selectors.matches(
    "^(label_score|label_p_value|nearest_class|(covered|label_percent|rival_percent|label_first):.*)$"
)
"""The columns that describe a label. Where a row has a list of labels, they hold lists of the same length."""
LOGGED = "logged_prediction"
NO_PREDICTION = "(no answer)"
PART_ROWS = 2**16


@dataclass(frozen=True)
class RowTable:
    source: Path | pl.DataFrame | pl.LazyFrame
    classes: list[str]
    predictors: list[str]  # such as knn/pooled
    uses_labels: bool = True
    uses_logged: bool = True  # where production's predictions were logged, they are judged instead of the model's
    trusted: bool = False  # a recheck's labels and weights take the place of the first ones
    perturbed: pl.DataFrame | None = None  # the lines of perturbed.parquet, if a sample of the rows was perturbed

    def scan(self) -> pl.LazyFrame:
        rows = pl.scan_parquet(self.source, glob=False) if isinstance(self.source, Path) else self.source.lazy()
        return _with_default_columns(on_trusted_labels(rows) if self.trusted else rows, self.predictors)

    @property
    def has_logged(self) -> bool:
        return LOGGED in self.scan().collect_schema()

    @cached_property
    def multi_label(self) -> bool:
        return self.scan().collect_schema()["label"] == pl.List

    @property
    def slices(self) -> list[str]:
        return [name.removeprefix(SLICE) for name in self.scan().collect_schema() if name.startswith(SLICE)]

    def parts(self, columns: selectors.Selector) -> Iterator[pl.DataFrame]:
        """Yield the rows a bounded number at a time, with the columns that `with_outcomes` adds."""
        for part in in_parts(self.scan().select(columns)):
            yield self.with_outcomes(part).collect(engine="in-memory")

    def merged_parts(self, columns: selectors.Selector) -> Iterator[pl.DataFrame]:
        """Yield the `parts` with equal rows merged, which are often most of them. `copies` has their number."""
        for part in in_parts(self.scan().select(columns)):
            merged = part.group_by(pl.all(), maintain_order=True).agg(copies=pl.len().cast(pl.Int64))
            yield self.with_outcomes(merged).collect(engine="in-memory")

    def with_outcomes(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Add the labels (`truth`) and predictions (`answer`) as lists of classes, their `hits`, and the `outcome`.

        `truth` is null for a label without weight. `answer` is empty for a prediction that names no class. The outcome
        depends on the `judged` predictions, which leave out the labels that are `open` (unanswered) for a row.
        """
        schema, truth, answer = rows.collect_schema(), pl.col("truth"), pl.col("answer")
        has_weight = (pl.col("design_weight") > 0).fill_null(False) & self.uses_labels
        predictions = LOGGED if self.uses_logged and LOGGED in schema else "predicted"
        rows = rows.with_columns(
            truth=pl.when(has_weight, pl.col("label").is_not_null()).then(self._class_list("label")),
            answer=self._class_list(predictions).list.filter(pl.element() >= 0),
            label_missing=pl.col("label_missing") & self.uses_labels,
        )
        if OPEN_LABELS in schema:
            most_open = pl.when(truth.is_null()).then(0).otherwise(len(self.classes))
            left_open = self._class_list(OPEN_LABELS).list.head(most_open)
            rows = rows.with_columns(open=left_open, judged=answer.list.set_difference(left_open))
        else:
            rows = rows.with_columns(judged=answer)
        refuted = has_weight & answer.list.contains(self._class_index(pl.col("rejected_label"))).fill_null(False)
        hits = truth.list.set_intersection(answer).list.len().cast(pl.Int32)
        outcome = (
            pl.when(truth.is_null())
            .then(pl.when(refuted).then(Outcome.WRONG).otherwise(Outcome.UNLABELLED))
            .when(truth.list.contains(UNKNOWN))
            .then(Outcome.UNKNOWN)
            .when(pl.col("hits") == truth.list.len(), pl.col("hits") == pl.col("judged").list.len())
            .then(Outcome.RIGHT)
            .otherwise(Outcome.WRONG)
        )
        return rows.with_columns(hits=pl.when(truth.is_not_null()).then(hits)).with_columns(outcome=outcome)

    def _class_index(self, name: pl.Expr) -> pl.Expr:
        return class_index(name, self.classes).fill_null(UNKNOWN)

    def _class_list(self, column: str) -> pl.Expr:
        """Return a column of class names, or of lists of them, as lists of class indices."""
        return pl.concat_list(column).list.eval(self._class_index(pl.element()))


def on_trusted_labels(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return the rows with each of a recheck's columns in place of its namesake."""
    twins = [name for name in rows.collect_schema() if name.startswith(TRUSTED)]
    rows = rows.drop(OPEN_LABELS, *(name.removeprefix(TRUSTED) for name in twins), strict=False)
    return rows.rename({name: name.removeprefix(TRUSTED) for name in twins}).with_columns(
        rejected_label=pl.lit(None, pl.String)
    )


def class_index(name: pl.Expr, classes: list[str]) -> pl.Expr:
    """Return each name's index among the classes, or null if it is none of them."""
    return name.cast(pl.Enum(classes), strict=False).to_physical().cast(pl.Int32)


def in_parts(rows: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
    """Return the rows in slices of PART_ROWS. An empty table gives one empty slice."""
    total = rows.select(pl.len()).collect().item()
    return (rows.slice(start, PART_ROWS) for start in range(0, max(total, 1), PART_ROWS))


def _with_default_columns(rows: pl.LazyFrame, predictors: list[str]) -> pl.LazyFrame:
    """Add defaults for the columns that rates need and that a table lacks, as those before result format 3 do."""
    names = rows.collect_schema().names()
    weight = pl.col("weight") if "weight" in names else pl.lit(1.0)
    defaults: dict[str, Any] = {
        "design_weight": weight,
        "repeat_weight": weight,
        "first_repeat": True,
        "label_missing": False,
        "rejected_label": pl.lit(None, pl.String),
        "automate": False,
    }
    if predictors and f"covered:{predictors[0]}" not in names:
        defaults[f"covered:{predictors[0]}"] = pl.col("prediction_set").list.contains(pl.col("label"))
    return rows.with_columns(**{name: value for name, value in defaults.items() if name not in names})


def label_lines(part: pl.DataFrame) -> pl.DataFrame:
    """Return a line for each label of each row, with the label's `class` and whether it was predicted (`answered`)."""
    aligned = part.select(PER_LABEL & selectors.list()).columns
    lines = part.filter(pl.col("truth").list.len() > 0).with_columns(pl.col("truth").alias("class"))
    return lines.explode("class", *aligned).with_columns(answered=pl.col("answer").list.contains(pl.col("class")))


def prediction_lines(part: pl.DataFrame) -> pl.DataFrame:
    """Return a line for each judged prediction of each row, with its `class` and whether it `applies`, if known."""
    lines = part.filter(pl.col("judged").list.len() > 0).with_columns(pl.col("judged").alias("class")).explode("class")
    refuted = pl.when(pl.col("outcome") == Outcome.WRONG).then(False)
    return lines.with_columns(applies=pl.coalesce(pl.col("truth").list.contains(pl.col("class")), refuted))


def covered_labels(column: str) -> pl.Expr:
    """Count the labels of each row that a predictor's `covered` column marks. The count is null where unknown."""
    is_known = pl.col("truth").is_not_null() & pl.col(column).is_not_null()
    return pl.when(is_known).then(pl.concat_list(column).list.sum().cast(pl.Int32))


def flagged(flag: str) -> pl.Expr:
    return pl.col("flags").list.contains(flag)


LABEL_ERROR_SCORE = pl.col("label_error_score")


def as_label_text(lists: pl.Expr, separator: str = ", ") -> pl.Expr:
    """Return lists of labels as text, in the form that `label_text` gives."""
    return lists.list.join(separator).replace("", NO_LABEL)
