"""The row table's weights, summed once for rows that are alike. Every rate is read from these sums.

A cell describes either whole rows, or one class in the rows that have it as a label or an answer. For each of its rows
it counts the labels that apply, the answers, and the hits, misses and extra answers among them. A count is null where
it is not known. A multi-label row may leave some labels open: a whole-row cell counts those, and goes by the others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from polars import selectors

from auditor.core.metrics import LABELLED
from auditor.core.records.rows import SLICE
from auditor.stats.table import RowTable, answer_lines, covered_labels, label_lines

WHOLE_FILE, BAND, PROBABILITY_BAND, TOPIC = "", "\0band", "\0probability", "\0topic"
"""These stand beside the names of the slice columns, as what a rate can go by."""
WHOLE_ROW = -1
"""This is the `class` of a cell that describes whole rows."""
SUMS = ("rows", "distinct_rows", "unweighed", "weight", "squares", "own_squares")
NONE_OPEN = {"open_answered": 0, "open_unanswered": 0}
OPEN_CELLS = pl.col("open_answered") + pl.col("open_unanswered")
"""The labels that were left open on a labelled row, whether the model gives them or not."""
SUMMED = selectors.matches(
    "^(label|open_labels|predicted|logged_prediction|rejected_label|label_missing|first_repeat|automate|topic|"
    "(design|repeat)_weight|(doubt|probability)_band|(covered|slice):(?s:.*))$"
)
"""These are the columns of the row table that rates read."""


@dataclass(frozen=True)
class RateSums:
    cells: pl.DataFrame
    deleted: tuple[float, float] = (0, 0)  # the weight and the squares of missing rows of which nothing else is known
    most_labels_elsewhere: int = 1  # the most labels on one calibration row

    @staticmethod
    def of(table: RowTable, by: Sequence[str] | None = None, deleted: tuple[float, float] = (0, 0)) -> "RateSums":
        """Sums the whole file, and the groups of the columns that are named. By default those are all but TOPIC."""
        cells: list[pl.DataFrame] = []
        for part in table.parts(SUMMED):
            cells = [merged([*cells, *_cells(part, table.predictors, by)])]
        return RateSums(cells[0], deleted)

    def whole_rows(self, column: str = WHOLE_FILE) -> pl.DataFrame:
        return self.cells.filter(pl.col("class") == WHOLE_ROW, column=column)

    def total(self, name: str) -> float:
        """Returns one of the SUMS over the labelled rows."""
        return float(self.whole_rows().filter(LABELLED)[name].sum())

    @cached_property
    def most_answers(self) -> int:
        """Return the most classes that the model gives one row."""
        return int(self.whole_rows().select((pl.col("answers") + pl.col("open_answered")).max()).item() or 0)

    @cached_property
    def most_labels(self) -> int:
        """Return the most labels that one row is taken to have: the most labels or answers that any row shows."""
        labelled = self.whole_rows().select(pl.max("labels")).item() or 0
        return max(int(labelled), self.most_answers, self.most_labels_elsewhere)

    @cached_property
    def design_effect(self) -> float:
        """A row's labels may be covered or missed together. Then their coverage varies so many times as much."""
        cells = self.whole_rows().filter(pl.col("labels") > 0)
        rows, labels, covered = cells.select("rows", "labels", selectors.starts_with("covered:")).to_numpy().T[:3]
        if not (labels > 1).any() or not 0 < (share := rows @ covered / (rows @ labels)) < 1:
            return 1
        return max(1, float(rows @ (covered - share * labels) ** 2 / (rows @ labels * share * (1 - share))))

    def without_missing(self) -> "RateSums":
        """Returns the sums as if the rows without any answer had never been sent for labelling."""
        is_open_label = (pl.col("class") != WHOLE_ROW) & (OPEN_CELLS > 0)
        cells = self.cells.with_columns(pl.col("missing") & LABELLED & ~is_open_label, **NONE_OPEN)
        return replace(self, cells=cells, deleted=(0, 0))


def merged(cells: Iterable[pl.DataFrame]) -> pl.DataFrame:
    alike = pl.concat(cells, how="diagonal_relaxed").group_by(pl.exclude(*SUMS, "largest"), maintain_order=True)
    return alike.agg(pl.col(SUMS).sum(), pl.col("largest").max())


def _cells(part: pl.DataFrame, predictors: list[str], by: Sequence[str] | None) -> list[pl.DataFrame]:
    """Only the whole file's cells tell the coverage of every predictor. The others tell that of the first."""
    covered = [f"covered:{name}" for name in predictors if f"covered:{name}" in part]
    groups = {name.removeprefix(SLICE): pl.col(name) for name in part.select(selectors.starts_with(SLICE)).columns}
    groups |= {BAND: pl.col("doubt_band")} if "doubt_band" in part else {}
    groups |= {PROBABILITY_BAND: pl.col("probability_band")} if "probability_band" in part else {}
    groups |= {TOPIC: pl.col("topic")} if by and TOPIC in by else {}
    groups = {name: each for name, each in groups.items() if by is None or name in by}
    values = {f"value {place}": each.cast(pl.String).fill_null("") for place, each in enumerate(groups.values())}
    lines = _lines(part.with_columns(**values), covered, list(values))
    cells = [lines.drop(values).with_columns(column=pl.lit(WHOLE_FILE), value=pl.lit(""))]
    for name, value in zip(groups, values, strict=True):
        cells.append(lines.with_columns(column=pl.lit(name), value=value).drop(*values, *covered[1:]))
    return [merged([each]) for each in cells]


def _lines(part: pl.DataFrame, covered: list[str], kept: list[str]) -> pl.DataFrame:
    own, applies, hits = pl.col("design_weight").fill_null(0), pl.col("applies"), pl.col("hits")
    labels, answers = pl.col("truth").list.len(), pl.col("judged").list.len()
    refuted = pl.col("truth").is_null() & LABELLED

    def described(lines: pl.DataFrame, **given: pl.Expr | int) -> pl.DataFrame:
        counts = NONE_OPEN | given
        return lines.select(
            *kept,
            "outcome",
            "automate",
            **{name: (pl.lit(each) if isinstance(each, int) else each).cast(pl.Int32) for name, each in counts.items()},
            missing="label_missing",
            classes_known=pl.col("truth").is_not_null(),
            rows=pl.lit(1, pl.Int64),
            distinct_rows=pl.col("first_repeat").cast(pl.Int64),
            unweighed=(own == 0).cast(pl.Int64),
            weight=own,
            squares=own * pl.col("repeat_weight").fill_null(0),  # over equal rows this is the square of their sum
            own_squares=own**2,
            largest=own,
        )

    open_answered = pl.col("answer").list.len() - answers
    left_open = {"open_answered": open_answered, "open_unanswered": pl.col("open").list.len() - open_answered}
    whole = described(
        part,
        **{"class": WHOLE_ROW} | {name: covered_labels(part, name) for name in covered},
        **(left_open if "open" in part else {}),
        labels=labels,
        answers=answers,
        hits=pl.when(refuted).then(0).otherwise(hits),
        misses=labels - hits,
    )
    by_label = described(
        label_lines(part).filter(pl.col("class") >= 0),
        **{name: pl.col(name) for name in ("class", *covered)},
        labels=1,
        answers=pl.col("answered"),
        hits=pl.col("answered"),
        misses=~pl.col("answered"),
    )
    by_answer = described(
        answer_lines(part).filter(~applies.fill_null(False)),
        **{"class": pl.col("class")} | dict.fromkeys(covered, applies),
        labels=applies,
        answers=1,
        hits=applies,
        misses=0,
    )
    if "open" not in part:
        return pl.concat([whole, by_label, by_answer])
    answered = pl.col("answer").list.contains(pl.col("open"))
    by_open = described(
        part.filter(pl.col("open").list.len() > 0).explode("open").with_columns(label_missing=True),
        **{"class": pl.col("open")} | dict.fromkeys(("labels", *covered), pl.lit(None)),
        answers=answered,
        hits=pl.when(~answered).then(0),
        misses=pl.when(answered).then(0),
        open_answered=answered,
        open_unanswered=~answered,
    )
    return pl.concat([whole, by_label, by_answer, by_open.select(whole.columns)])
