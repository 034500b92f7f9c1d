"""Sums the row table's weights into cells of rows that are alike. Every rate is computed from these cells.

A cell describes either whole rows, or one class in the rows that have it as a label or a prediction. It gives each
row's number of `labels` and of predictions (`answers`), and the `hits` and `misses` among them. A count is null where
it is unknown. A multi-label row may leave labels open (unanswered): a whole-row cell counts those separately.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from polars import selectors

from auditor.core.metrics import LABELLED
from auditor.core.records.rows import SLICE
from auditor.stats.table import RowTable, covered_labels, label_lines, prediction_lines

WHOLE_FILE, BAND, PROBABILITY_BAND, TOPIC = "", "\0band", "\0probability", "\0topic"
"""What a rate can be grouped by, besides the names of the slice columns."""
FIRST_LABELS = "\0first labels:"
"""Before the name of a grouping, it marks the cells that compare first labels with trusted ones."""
WHOLE_ROW = -1
"""The `class` of a cell that describes whole rows."""
SUMS = ("rows", "distinct_rows", "unweighed", "weight", "squares", "own_squares")
NONE_OPEN = {"open_answered": 0, "open_unanswered": 0}
OPEN_CELLS = pl.col("open_answered") + pl.col("open_unanswered")
"""The labels that were left open on a labelled row, whether the model predicts them or not."""
RATE_COLUMNS = selectors.matches(
    "^(label|open_labels|predicted|logged_prediction|rejected_label|label_missing|first_repeat|automate|topic|"
    "(design|repeat)_weight|(doubt|probability)_band|(covered|slice):(?s:.*))$"
)
"""The columns of the row table that rates read."""


@dataclass(frozen=True)
class RateSums:
    cells: pl.DataFrame
    deleted: tuple[float, float] = (0, 0)  # the weight and the squares of missing rows of which nothing else is known
    most_calibration_labels: int = 1  # the most labels on one calibration row
    perturbed: pl.DataFrame | None = None  # as in the table; they are few, and so are not summed

    @staticmethod
    def of(table: RowTable, by: Sequence[str] | None = None, deleted: tuple[float, float] = (0, 0)) -> "RateSums":
        """Sum the whole file, and the groups of the columns named in `by`, which by default are all but TOPIC."""
        cells: list[pl.DataFrame] = []
        for part in table.merged_parts(RATE_COLUMNS):
            cells = [_merge_cells([*cells, *_cells_by_grouping(part, table.predictors, by)])]
        return RateSums(cells[0], deleted, perturbed=table.perturbed)

    def whole_rows(self, column: str = WHOLE_FILE) -> pl.DataFrame:
        return self.cells.filter(pl.col("class") == WHOLE_ROW, column=column)

    def total(self, name: str) -> float:
        """Return one of the SUMS over the labelled rows."""
        return float(self.whole_rows().filter(LABELLED)[name].sum())

    @property
    def missing_weight(self) -> float:
        """Return the weight of the rows whose labels are missing, wholly or in part."""
        return float(self.whole_rows().filter(pl.col("missing") | (OPEN_CELLS > 0))["weight"].sum()) + self.deleted[0]

    @cached_property
    def most_predictions(self) -> int:
        """Return the most classes that the model predicts for one row."""
        return int(self.whole_rows().select((pl.col("answers") + pl.col("open_answered")).max()).item() or 0)

    @cached_property
    def most_labels(self) -> int:
        """Return the most labels that one row is assumed to have: the most labels or predictions on any row."""
        labelled = self.whole_rows().select(pl.max("labels")).item() or 0
        return max(int(labelled), self.most_predictions, self.most_calibration_labels)

    @cached_property
    def design_effect(self) -> float:
        """Return the factor by which coverage varies more because a row's labels are covered or missed together.

        It is Kish's design effect for clusters: sum (covered - p labels)^2 / (p (1 - p) sum labels), and at least 1.
        """
        cells = self.whole_rows().filter(pl.col("labels") > 0)
        rows, labels, covered = cells.select("rows", "labels", selectors.starts_with("covered:")).to_numpy().T[:3]
        if not (labels > 1).any() or not 0 < (share := rows @ covered / (rows @ labels)) < 1:
            return 1
        return max(1, float(rows @ (covered - share * labels) ** 2 / (rows @ labels * share * (1 - share))))

    def without_missing(self) -> "RateSums":
        """Return the sums as if the rows that came back without a label had never been sent for labelling."""
        is_open_label = (pl.col("class") != WHOLE_ROW) & (OPEN_CELLS > 0)
        cells = self.cells.with_columns(pl.col("missing") & LABELLED & ~is_open_label, **NONE_OPEN)
        return replace(self, cells=cells, deleted=(0, 0))


def _merge_cells(cells: Iterable[pl.DataFrame]) -> pl.DataFrame:
    alike = pl.concat(cells, how="diagonal_relaxed").group_by(pl.exclude(*SUMS, "largest"), maintain_order=True)
    return alike.agg(pl.col(SUMS).sum(), pl.col("largest").max())


def _cells_by_grouping(part: pl.DataFrame, predictors: list[str], by: Sequence[str] | None) -> list[pl.DataFrame]:
    """Return the cells of each grouping. The whole file's have every predictor's coverage, the others the first's."""
    covered = [f"covered:{name}" for name in predictors if f"covered:{name}" in part]
    groups = {name.removeprefix(SLICE): pl.col(name) for name in part.select(selectors.starts_with(SLICE)).columns}
    bands = {BAND: "doubt_band", PROBABILITY_BAND: "probability_band"}
    groups |= {name: pl.col(column) for name, column in bands.items() if column in part}
    if by is not None:
        groups = {name: column for name, column in (groups | {TOPIC: pl.col("topic")}).items() if name in by}
    values = {f"value {index}": column.cast(pl.String).fill_null("") for index, column in enumerate(groups.values())}
    lines = _row_cells(part.with_columns(**values), covered, list(values))
    cells = [lines.drop(values).with_columns(column=pl.lit(WHOLE_FILE), value=pl.lit(""))]
    for name, value in zip(groups, values, strict=True):
        cells.append(lines.with_columns(column=pl.lit(name), value=value).drop(*values, *covered[1:]))
    return [_merge_cells([grouping]) for grouping in cells]


def _row_cells(part: pl.DataFrame, covered: list[str], kept: list[str]) -> pl.DataFrame:
    """Return a cell for each row, and one for each of its labels, extra predictions and open labels."""
    weight, applies, hits = pl.col("design_weight").fill_null(0), pl.col("applies"), pl.col("hits")
    labels, answers = pl.col("truth").list.len(), pl.col("judged").list.len()
    refuted = pl.col("truth").is_null() & LABELLED
    terms = {
        "rows": pl.lit(1, pl.Int64),
        "distinct_rows": pl.col("first_repeat").cast(pl.Int64),
        "unweighed": (weight == 0).cast(pl.Int64),
        "weight": weight,
        "squares": weight * pl.col("repeat_weight").fill_null(0),  # over equal rows this is the square of their sum
        "own_squares": weight**2,  # of each row alone, whether or not it is repeated
    }

    def as_cells(lines: pl.DataFrame, **given: pl.Expr | int) -> pl.DataFrame:
        counts = {name: pl.lit(n) if isinstance(n, int) else n for name, n in (NONE_OPEN | given).items()}
        return lines.select(
            *kept,
            "outcome",
            "automate",
            **{name: count.cast(pl.Int32) for name, count in counts.items()},
            missing="label_missing",
            classes_known=pl.col("truth").is_not_null(),
            **{name: term * pl.col("copies") for name, term in terms.items()},
            largest=weight,
        )

    open_answered = pl.col("answer").list.len() - answers
    left_open = {"open_answered": open_answered, "open_unanswered": pl.col("open").list.len() - open_answered}
    whole = as_cells(
        part,
        **{"class": WHOLE_ROW} | {name: covered_labels(name) for name in covered},
        **(left_open if "open" in part else {}),
        labels=labels,
        answers=answers,
        hits=pl.when(refuted).then(0).otherwise(hits),
        misses=labels - hits,
    )
    by_label = as_cells(
        label_lines(part).filter(pl.col("class") >= 0),
        **{name: pl.col(name) for name in ("class", *covered)},
        labels=1,
        answers=pl.col("answered"),
        hits=pl.col("answered"),
        misses=~pl.col("answered"),
    )
    by_prediction = as_cells(
        prediction_lines(part).filter(~applies.fill_null(False)),
        **{"class": pl.col("class")} | dict.fromkeys(covered, applies),
        labels=applies,
        answers=1,
        hits=applies,
        misses=0,
    )
    if "open" not in part:
        return pl.concat([whole, by_label, by_prediction])
    answered = pl.col("answer").list.contains(pl.col("open"))
    by_open = as_cells(
        part.filter(pl.col("open").list.len() > 0).explode("open").with_columns(label_missing=True),
        **{"class": pl.col("open")} | dict.fromkeys(("labels", *covered), pl.lit(None)),
        answers=answered,
        hits=pl.when(~answered).then(0),
        misses=pl.when(answered).then(0),
        open_answered=answered,
        open_unanswered=~answered,
    )
    return pl.concat([whole, by_label, by_prediction, by_open.select(whole.columns)])
