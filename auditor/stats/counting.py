"""Counts a row table, part by part, into the `RowCounts` that the exact tests read."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from polars import selectors
from scipy.sparse import coo_array

from auditor.core.records.rows import P_VALUES, PREDICTION_SET, SLICE, UNLABELLED, Array, Outcome
from auditor.stats.leakage import Leakage
from auditor.stats.row_counts import (
    CURVE_PERCENTS,
    DISTANCE_BINS,
    HISTOGRAM_BINS,
    LARGEST_SIZE,
    UNIT,
    RowCounts,
    SetOutcome,
    SliceCell,
    Stratum,
)
from auditor.stats.sums import RateSums
from auditor.stats.table import (
    DISTINCT_IN,
    FLAG_LEVEL,
    FLAGS,
    MARGIN_BINS,
    RowTable,
    covered_labels,
    flagged,
    label_lines,
)

COUNTED = selectors.exclude("id", "prediction_set") - selectors.starts_with(PREDICTION_SET, P_VALUES)
"""Sets and p-values can hold a value for every class, and no count needs them."""


class RankCounter:
    """Computes twice the Mann-Whitney U of new scores against the calibration scores of the same stratum."""

    def __init__(self, scores: Array, strata: Array) -> None:
        self.scores = np.sort(scores)
        self.span = 2 * len(scores) + 1
        self.codes = np.sort(self._sort_codes(scores, strata))

    def _sort_codes(self, scores: Array, strata: Array) -> Array:
        """Return integers that sort by stratum and then by score, so that one search serves all strata."""
        return strata.astype(np.int64) * self.span + _twice_midranks(self.scores, scores)

    def __call__(self, scores: Array, strata: Array, classes: int) -> Array:
        starts = np.searchsorted(self.codes, np.arange(classes) * self.span)
        order = np.argsort(scores)  # searching is much faster for sorted values
        codes = np.sort(self._sort_codes(scores[order], strata[order]))
        strata = codes // self.span
        return _bincount(strata, classes, _twice_midranks(self.codes, codes) - 2 * starts[strata])


def _twice_midranks(ordered: Array, values: Array) -> Array:
    return np.asarray(np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right"))


class CalibrationCounts:
    """Holds the counts of the calibration rows, and counts other tables against them."""

    def __init__(self, table: RowTable, kept: RowTable | None = None) -> None:
        """Rates are of the whole table. Of weighted rows, only those `kept` as a uniform sample are counted."""
        self.table, self._kept = table, kept or table
        rows = pl.concat(map(_with_uniform_labels, self._kept.parts(COUNTED)))
        self._has_repeats = not rows["distinct"].all()
        self._rankers = [_rankers(frame) for frame in (rows, rows.filter("distinct"))]
        self.distance_edges = _distance_edges(rows["novelty_score"].to_numpy())

    @cached_property
    def sums(self) -> RateSums:
        return RateSums.of(self.table)

    @cached_property
    def leakage(self) -> Leakage:
        return Leakage(self.table)

    @cached_property
    def calibration_counts(self) -> list[RowCounts]:
        return self.count_table(self._kept)

    def count_table(self, table: RowTable) -> list[RowCounts]:
        """Return the counts of all rows, and those of each distinct text and label. A finding must hold in both."""
        totals: list[RowCounts] = []
        for part in map(_with_uniform_labels, table.parts(COUNTED)):
            distinct = self._count_part(table, part, distinct=True)
            has_repeats = self._has_repeats or not part["distinct"].all()
            all_rows = self._count_part(table, part) if has_repeats else distinct
            totals = [totals[0] + all_rows, totals[1] + distinct] if totals else [all_rows, distinct]
        return totals

    def _count_part(self, table: RowTable, part: pl.DataFrame, *, distinct: bool = False) -> RowCounts:
        frame, classes = part.filter("distinct") if distinct else part, len(table.classes)
        frame = frame.with_columns(**{name: flagged(name) for name in FLAGS})
        all_lines = label_lines(frame)
        # Only a table of mutually exclusive classes has the columns that compare a label with its rivals.
        rivals = (f"{measure}:{name}" for measure in ("rival_percent", "label_first") for name in table.predictors)
        neutral: dict[str, Any] = {"nearest_class": pl.col("class"), **dict.fromkeys(rivals, 0)}
        all_lines = all_lines.with_columns(**{name: value for name, value in neutral.items() if name not in all_lines})
        label_frame = all_lines.filter(pl.col("class") >= 0)
        rows, lines = _ColumnArrays(frame), _ColumnArrays(label_frame)
        label_ranker, rankers = self._rankers[distinct]
        labels, likeliest, in_distribution = lines["class"], rows["likeliest_class"], ~lines["unfamiliar"]
        label = _single_labels(frame)
        known_rows = frame.select("truth", "outcome", "judged").filter(
            pl.col("truth").is_not_null(), pl.col("outcome") != Outcome.UNKNOWN
        )
        # For each Stratum, the rows that count in it, and their classes.
        inside = [label >= 0, (label < 0) | (table is self._kept), np.ones(len(label), bool)]
        strata = [(label if by == Stratum.LABEL else likeliest)[inside[by]] for by in Stratum]
        out_of_distribution = [_bincount(strata[by], classes, rows["unfamiliar"][inside[by]]) for by in Stratum]
        least_score_u = [rankers[by](rows["least_score"][inside[by]], strata[by], classes) for by in Stratum]

        def of_predictors(measure: str, source: _ColumnArrays = lines) -> list[Array]:
            return [source[f"{measure}:{name}"] for name in table.predictors]

        percents, sizes = of_predictors("label_percent"), of_predictors("set_size", rows)
        distance_bins = np.searchsorted(self.distance_edges[1:-1], rows["novelty_score"], "right")
        return RowCounts(
            total=frame.height,
            labelled=frame["truth"].count(),
            correct=int((rows["outcome"] == Outcome.RIGHT).sum()),
            unknown=all_lines.height - label_frame.height,
            rows=_bincount(labels, classes),
            predicted=_bincount(frame["answer"].explode().drop_nulls().to_numpy(), classes),
            predicted_among_known=_bincount(known_rows["judged"].explode().drop_nulls().to_numpy(), classes),
            without_prediction=_bincount(rows["outcome"], len(Outcome), (frame["answer"].list.len() == 0).to_numpy()),
            unknown_predictions=int(rows["unanswered"].sum()),
            strata=np.stack([_bincount(stratum, classes) for stratum in strata]),
            outcomes=_crosstab(rows["outcome"], len(Outcome), likeliest, classes),
            margins=_crosstab(rows["outcome"], len(Outcome), rows["margin_bin"], MARGIN_BINS),
            confusion=_sparse_confusion_matrix(label_frame, classes),
            nearest_classes=_sparse_crosstab(labels[in_distribution], lines["nearest_class"][in_distribution], classes),
            out_of_distribution=np.stack(out_of_distribution),
            least_score_u=np.stack(least_score_u),
            label_score_u=label_ranker(lines["label_score"], labels, classes),
            label_p_histogram=_crosstab(labels, classes, _bin_index(lines["label_p_value"], 100), 100),
            covered=np.stack([_bincount(labels, classes, covered) for covered in of_predictors("covered")]),
            coverage_curves=np.stack([_coverage_curves(labels, classes, percent) for percent in percents]),
            singleton_correct=np.stack(list(map(_interval_counts, of_predictors("rival_percent"), percents))),
            label_ranked_first=np.sum(of_predictors("label_first"), axis=1),
            sizes=np.stack([_set_sizes_by_outcome(frame, name) for name in table.predictors]),
            size_sum=np.stack(sizes).sum(axis=1, dtype=np.int64),
            size_squares=np.square(sizes, dtype=np.int64).sum(axis=1),
            distances=_crosstab(rows["unfamiliar"], 2, distance_bins, DISTANCE_BINS),
            credibility=_bincount(_bin_index(rows["credibility"], HISTOGRAM_BINS), HISTOGRAM_BINS),
            class_credibility=_crosstab(
                labels, classes, _bin_index(lines["credibility"], HISTOGRAM_BINS), HISTOGRAM_BINS
            ),
            confidence=_bincount(_bin_index(rows["confidence"], 100), 100),
            credibility_sum=_bincount(labels, classes, np.rint(lines["credibility"] * UNIT)),
            confidence_sum=_bincount(labels, classes, np.rint(lines["confidence"] * UNIT)),
            flags=np.array([rows[name].sum() for name in FLAGS]),
            truncated=_bincount(rows["outcome"], len(Outcome), rows["truncated"]),
            slices=_label_counts_by_slice(part, f"covered:{table.predictors[0]}", distinct=distinct),
        )


class _ColumnArrays:
    """Gives a frame's columns as numpy arrays, and converts only those that are read."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __getitem__(self, name: str) -> Array:
        return self._frame.get_column(name).to_numpy()


def _with_uniform_labels(part: pl.DataFrame) -> pl.DataFrame:
    """Drop the labels outside the uniform subsample, since the exact tests need equal sampling probabilities."""
    inside = pl.when("in_uniform_subsample")
    return part.with_columns(inside.then("truth"), inside.then("outcome").otherwise(Outcome.UNLABELLED))


def _distance_edges(distances: Array) -> Array:
    """Return the edges of equal bins, of which the last third are for distances that are out of distribution."""
    low, limit, high = np.quantile(distances.astype(float), [0, 1 - FLAG_LEVEL, 1])
    return np.linspace(low, low + (1.5 * (limit - low) or high - low or 1), DISTANCE_BINS + 1)


def _single_labels(rows: pl.DataFrame) -> Array:
    """Return each row's class, which is negative for an unlabelled row and for all multi-label rows."""
    if rows.schema["label"] == pl.List:
        return np.full(rows.height, UNLABELLED)
    return rows["truth"].list.first().fill_null(UNLABELLED).to_numpy()


def _rankers(rows: pl.DataFrame) -> tuple[RankCounter, list[RankCounter]]:
    """Return the ranker of the labels' scores, and a ranker of the rows' least scores for each `Stratum`."""
    lines = _ColumnArrays(label_lines(rows).filter(pl.col("class") >= 0))
    least_scores, labels = rows["least_score"].to_numpy(), _single_labels(rows)
    by_label = RankCounter(least_scores[labels >= 0], labels[labels >= 0])
    by_prediction = RankCounter(least_scores, rows["likeliest_class"].to_numpy())
    return RankCounter(lines["label_score"], lines["class"]), [by_label, by_prediction, by_prediction]


def _sparse_confusion_matrix(lines: pl.DataFrame, classes: int) -> Any:
    """Count labels by predictions. A missed label is paired with each extra prediction of its row."""
    hits = lines.filter("answered")["class"].to_numpy()
    extras = pl.col("judged").list.set_difference("truth")
    missed = _ColumnArrays(lines.filter(~pl.col("answered")).select("class", extras).explode("judged").drop_nulls())
    return _sparse_crosstab(np.append(hits, missed["class"]), np.append(hits, missed["judged"]), classes)


def _set_sizes_by_outcome(rows: pl.DataFrame, predictor: str) -> Array:
    covers = covered_labels(f"covered:{predictor}") == pl.col("truth").list.len()
    outcomes = rows.select((covers + SetOutcome.MISSED).fill_null(SetOutcome.UNLABELLED)).to_series().to_numpy()
    sizes = np.minimum(rows[f"set_size:{predictor}"].to_numpy(), LARGEST_SIZE)
    return _crosstab(outcomes, len(SetOutcome), sizes, LARGEST_SIZE + 1)


def _label_counts_by_slice(part: pl.DataFrame, covered: str, *, distinct: bool) -> Counter[SliceCell]:
    counts = Counter[SliceCell]()
    for column in part.select(selectors.starts_with(SLICE)).columns:
        name = column.removeprefix(SLICE)
        lines = label_lines(part.filter(DISTINCT_IN + name) if distinct else part)
        for value, hit, count in lines.group_by(pl.col(column).cast(pl.String).fill_null(""), covered).len().rows():
            counts[SliceCell(name, value, hit)] = count
    return counts


def _bincount(index: Array, size: int, weights: Array | None = None) -> Array:
    return np.bincount(index, weights, size).astype(np.int64)


def _crosstab(rows: Array, height: int, columns: Array, width: int) -> Array:
    return _bincount(rows.astype(np.int64) * width + columns, height * width).reshape(height, width)


def _sparse_crosstab(rows: Array, columns: Array, size: int) -> Any:
    return coo_array((np.ones(len(rows), np.int64), (rows, columns)), shape=(size, size)).tocsr()


def ceil_percent(p: Array) -> Array:
    """Return p rounded up to a whole percent, so that p > j / 100 exactly when the result is above j."""
    return np.asarray(np.ceil(p * 100 - 1e-9), np.int8)


def _bin_index(share: Array, bins: int) -> Array:
    return np.asarray(np.maximum(ceil_percent(share).astype(np.int64) - 1, 0) * bins // 100)


def _coverage_curves(labels: Array, classes: int, percents: Array) -> Array:
    """Count, for each class and each alpha in CURVE_PERCENTS, the labels whose p-value is above alpha."""
    by_level = _crosstab(labels, classes, np.searchsorted(CURVE_PERCENTS, percents), len(CURVE_PERCENTS) + 1)
    return by_level[:, ::-1].cumsum(axis=1)[:, -2::-1]


def _interval_counts(low: Array, high: Array) -> Array:
    """Count, for each j from 0 to 99, the rows with low <= j < high."""
    return (_bincount(np.minimum(low, high), 101) - _bincount(high, 101)).cumsum()[:100]
