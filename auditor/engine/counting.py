"""From a few numbers a row to a tally."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from auditor.engine.flags import Rated
from auditor.engine.measures import Measures
from auditor.records.rows import SLICE, UNKNOWN, UNLABELLED, Array
from auditor.records.tally import CURVE_PERCENTS, HISTOGRAM_BINS, LARGEST_SIZE, UNIT, Tally


@dataclass(frozen=True)
class Marks:
    """What is known of rows without scoring them."""

    first: Array  # the first row with its text and label
    duplicate: Array
    seen_in_training: Array
    logged: Array  # production's prediction, as a label
    first_in_slice: dict[str, Array]  # the same as `first`, within each value of a slice column

    def take(self, index: Array | slice) -> "Marks":
        arrays = (self.first, self.duplicate, self.seen_in_training, self.logged)
        first, duplicate, seen, logged = (array[index] for array in arrays)
        return Marks(first, duplicate, seen, logged, {name: a[index] for name, a in self.first_in_slice.items()})


class Ranker:
    """Twice the Mann-Whitney U of rows against the calibration rows of their stratum: a tie counts one, a win two."""

    def __init__(self, scores: Array, strata: Array) -> None:
        self.scores = np.sort(scores)
        self.span = 2 * len(scores) + 1
        self.codes = np.sort(self._codes(scores, strata))

    def _codes(self, scores: Array, strata: Array) -> Array:
        return strata.astype(np.int64) * self.span + _midranks(self.scores, scores)

    def __call__(self, scores: Array, strata: Array, classes: int) -> Array:
        before = np.searchsorted(self.codes, np.arange(classes) * self.span)
        return _count(strata, classes, _midranks(self.codes, self._codes(scores, strata)) - 2 * before[strata])


def _midranks(ordered: Array, values: Array) -> Array:
    return np.asarray(np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right"))


class Counting:
    """Tallies rows against the calibration rows: all of them, or with `distinct` each (text, label) once."""

    def __init__(self, calibration: Measures, first: Array, classes: int, *, distinct: bool) -> None:
        self.classes, self.distinct = classes, distinct
        rows = calibration.take(first) if distinct else calibration
        self.label_rank = Ranker(rows.label_score, rows.labels)
        self.least_ranks = Ranker(rows.least, rows.labels), Ranker(rows.least, rows.predicted)

    def __call__(
        self, rows: Measures, rated: Rated, marks: Marks, frame: pl.DataFrame, truncated: int, *, calibration: bool
    ) -> Tally:
        slices = self._slices(rows, marks, frame)
        if self.distinct:
            rows, rated, marks = rows.take(marks.first), rated.take(marks.first), marks.take(marks.first)
        size, known = self.classes, rows.labels >= 0
        labels, hits = rows.labels[known], rows.take(known)
        halves = [(known, labels), (~known | calibration, rows.predicted[~known | calibration])]
        familiar = known & ~rated.unfamiliar
        flags = [rated.unfamiliar, rated.suspect_label, rated.ambiguous, marks.duplicate, marks.seen_in_training]
        outcome = (rows.labels != UNLABELLED).astype(int) + rows.covered
        percents = _percent(hits.label_p)
        return Tally(
            total=np.array(len(known)),
            unknown=np.array((rows.labels == UNKNOWN).sum()),
            strata=np.stack([_count(strata, size) for _, strata in halves]),
            confusion=_pairs(labels, hits.predicted, size),
            lookalikes=_pairs(rows.labels[familiar], rows.best[familiar], size),
            unfamiliar=np.stack([_count(strata, size, rated.unfamiliar[mask]) for mask, strata in halves]),
            least_rank=np.stack(
                [self.least_ranks[at](rows.least[mask], strata, size) for at, (mask, strata) in enumerate(halves)]
            ),
            label_rank=self.label_rank(hits.label_score, labels, size),
            strangeness=_table(labels, size, _bin(rated.label_p[known], 100), 100),
            covered=np.stack([_count(labels, size, covered) for covered in hits.covered]),
            curves=np.stack([_curves(labels, size, each) for each in percents]),
            exact=np.stack([_spans(low, high) for low, high in zip(_percent(hits.rival_p), percents, strict=True)]),
            chosen=hits.chosen.sum(axis=1),
            sizes=np.stack(
                [
                    _table(kind, 3, np.minimum(sizes, LARGEST_SIZE), LARGEST_SIZE + 1)
                    for kind, sizes in zip(outcome, rows.size, strict=True)
                ]
            ),
            size_sum=rows.size.sum(axis=1),
            credibility=_table(
                np.where(known, rows.labels, size), size + 1, _bin(rated.credibility, HISTOGRAM_BINS), HISTOGRAM_BINS
            ),
            confidence=_count(_bin(rated.confidence, 100), 100),
            sums=np.stack(
                [_count(labels, size, np.rint(v[known] * UNIT)) for v in (rated.credibility, rated.confidence)]
            ),
            flags=np.array([flag.sum() for flag in flags]),
            truncated=np.array(truncated),
            logged=_count((marks.logged != rows.predicted)[marks.logged != UNLABELLED], 2),
            slices=slices,
        )

    def _slices(self, rows: Measures, marks: Marks, frame: pl.DataFrame) -> Counter[tuple[str, str, bool]]:
        counts: Counter[tuple[str, str, bool]] = Counter()
        for name, first in marks.first_in_slice.items():
            table = pl.DataFrame({"value": frame[name].cast(pl.String).fill_null(""), "covered": rows.covered[0]})
            table = table.filter((rows.labels != UNLABELLED) & (first | (not self.distinct)))
            for value, covered, count in table.group_by("value", "covered").len().iter_rows():
                counts[name.removeprefix(SLICE), value, covered] = count
        return counts


def _count(index: Array, size: int, weights: Array | None = None) -> Array:
    return np.bincount(index, weights, size).astype(np.int64)


def _table(rows: Array, height: int, columns: Array, width: int) -> Array:
    return _count(rows.astype(np.int64) * width + columns, height * width).reshape(height, width)


def _pairs(rows: Array, columns: Array, size: int) -> Any:
    return coo_array((np.ones(len(rows), np.int64), (rows, columns)), shape=(size, size)).tocsr()


def _percent(p: Array) -> Array:
    """The least whole percent that is not below p. So p > j / 100 just when this is above j."""
    return np.asarray(np.ceil(p * 100 - 1e-9), np.int64)


def _bin(share: Array, bins: int) -> Array:
    return np.asarray(np.maximum(_percent(share) - 1, 0) * bins // 100)


def _curves(labels: Array, classes: int, percents: Array) -> Array:
    passed = _table(labels, classes, np.searchsorted(CURVE_PERCENTS, percents), len(CURVE_PERCENTS) + 1)
    return passed[:, ::-1].cumsum(axis=1)[:, -2::-1]


def _spans(low: Array, high: Array) -> Array:
    """For j from 0 to 99, the rows with low <= j < high."""
    return (_count(np.minimum(low, high), 101) - _count(high, 101)).cumsum()[:100]
