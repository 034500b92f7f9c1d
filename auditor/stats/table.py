"""The row table holds all that an audit knows about each row. Scoring writes it, and every count is read from it.

It is the file rows.parquet, whose columns docs/outputs.md lists. Counting treats labels and answers as sets of classes,
so one label a row is the case of size one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from polars import selectors

from auditor.core.records.rows import NO_LABEL, OPEN_LABELS, SLICE, UNKNOWN, Outcome

ROWS_FILE = "rows.parquet"
FLAGS = ("unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training")
FLAG_LEVEL = 0.02
MARGIN_BINS = 20
DISTINCT_IN = "distinct:"
"""This starts the name of a column that says which rows repeat no earlier row of their slice."""
PER_LABEL = selectors.matches(
    "^(label_score|label_p_value|nearest_class|(covered|label_percent|rival_percent|label_first):.*)$"
)
"""These columns describe a label. Where a row has a list of labels, they hold lists of the same length."""
LOGGED = "logged_prediction"
NO_ANSWER = "(no answer)"
PART_ROWS = 2**16


@dataclass(frozen=True)
class RowTable:
    source: Path | pl.DataFrame
    classes: list[str]
    predictors: list[str]  # such as knn/pooled
    uses_labels: bool = True
    uses_logged: bool = True  # where production's answers are known, they are judged in place of the model's

    def scan(self) -> pl.LazyFrame:
        rows = pl.scan_parquet(self.source, glob=False) if isinstance(self.source, Path) else self.source.lazy()
        return upgrade(rows, self.predictors)

    @property
    def has_logged(self) -> bool:
        return LOGGED in self.scan().collect_schema()

    @cached_property
    def multi_label(self) -> bool:
        return self.scan().collect_schema()["label"] == pl.List

    @property
    def slices(self) -> list[str]:
        return [name.removeprefix(SLICE) for name in self.scan().collect_schema() if name.startswith(SLICE)]

    def without_labels(self) -> "RowTable":
        return replace(self, uses_labels=False)

    def parts(self, columns: selectors.Selector) -> Iterator[pl.DataFrame]:
        """Yields the rows a bounded number at a time, with the columns that `with_outcomes` adds."""
        for part in in_parts(self.scan().select(columns)):
            yield self.with_outcomes(part).collect(engine="in-memory")

    def with_outcomes(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Adds `truth` and `answer` as lists of classes, the number of `hits` that they share, and the `outcome`.

        A label that has no weight counts as none, and its `truth` is null. An answer that is no class is an empty list.
        The outcome goes by the `judged` answers, which leave out the labels that are `open` for a row.
        """
        schema, truth, answer = rows.collect_schema(), pl.col("truth"), pl.col("answer")
        counts = (pl.col("design_weight") > 0).fill_null(False) & self.uses_labels
        rows = rows.with_columns(
            truth=pl.when(counts, pl.col("label").is_not_null()).then(self._class_list("label", schema)),
            answer=self._class_list(
                LOGGED if self.uses_logged and LOGGED in schema else "predicted", schema
            ).list.filter(pl.element() >= 0),
            label_missing=pl.col("label_missing") & self.uses_labels,
        )
        if OPEN_LABELS in schema:
            left_open = self._class_list(OPEN_LABELS, schema).list.head(
                pl.when(truth.is_null()).then(0).otherwise(len(self.classes))
            )
            rows = rows.with_columns(open=left_open, judged=answer.list.set_difference(left_open))
        else:
            rows = rows.with_columns(judged=answer)
        refuted = counts & answer.list.contains(self.class_of(pl.col("rejected_label"))).fill_null(False)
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

    def class_of(self, name: pl.Expr) -> pl.Expr:
        return name.cast(pl.Enum(self.classes), strict=False).to_physical().cast(pl.Int32).fill_null(UNKNOWN)

    def _class_list(self, column: str, schema: pl.Schema) -> pl.Expr:
        if schema[column] == pl.List:
            return pl.col(column).list.eval(self.class_of(pl.element()))
        return pl.concat_list(self.class_of(pl.col(column)))


def in_parts(rows: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
    total = rows.select(pl.len()).collect().item()
    return (rows.slice(start, PART_ROWS) for start in range(0, max(total, 1), PART_ROWS))


def upgrade(rows: pl.LazyFrame, predictors: list[str]) -> pl.LazyFrame:
    """Fills in what rates need and a table lacks, as those of results before format 3 do."""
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
    """Returns a line for each label of each row, with the label's `class` and whether it was `answered`."""
    aligned = part.select(PER_LABEL & selectors.list()).columns
    lines = part.filter(pl.col("truth").list.len() > 0).with_columns(pl.col("truth").alias("class"))
    return lines.explode("class", *aligned).with_columns(answered=pl.col("answer").list.contains(pl.col("class")))


def answer_lines(part: pl.DataFrame) -> pl.DataFrame:
    """Returns a line for each judged answer of each row, with its `class` and whether it `applies`, if known."""
    lines = part.filter(pl.col("judged").list.len() > 0).with_columns(pl.col("judged").alias("class")).explode("class")
    refuted = pl.when(pl.col("outcome") == Outcome.WRONG).then(False)
    return lines.with_columns(applies=pl.coalesce(pl.col("truth").list.contains(pl.col("class")), refuted))


def covered_labels(part: pl.DataFrame, column: str) -> pl.Expr:
    """Returns how many of each row's labels this predictor's column covers."""
    covered = pl.col(column).list.sum() if part.schema[column] == pl.List else pl.col(column)
    return pl.when(pl.col("truth").is_not_null()).then(covered.cast(pl.Int32))


def flagged(flag: str) -> pl.Expr:
    return pl.col("flags").list.contains(flag)


DOUBT = pl.col("label_error_score")
DOUBTED = DOUBT.is_not_null() & (pl.col("suggested_label").is_not_null() | flagged("suspect_label"))


def as_label_text(lists: pl.Expr, separator: str = ", ") -> pl.Expr:
    """Returns lists of labels as `label_text` spells them."""
    return lists.list.join(separator).replace("", NO_LABEL)
