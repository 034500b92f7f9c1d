"""From a few numbers a row to a tally."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from auditor.auditing.repeats import Repeats, fair_labels
from auditor.baseline.flags import RowFlags
from auditor.baseline.measures import Measures
from auditor.records.rates import RowWeights
from auditor.records.rows import SLICE, UNKNOWN, UNLABELLED, Array
from auditor.records.tally import (
    CURVE_PERCENTS,
    HISTOGRAM_BINS,
    LARGEST_SIZE,
    LEAD_BINS,
    UNIT,
    Answer,
    SetOutcome,
    SliceCell,
    Stratum,
    Tally,
)


@dataclass(frozen=True)
class MeasuredRows:
    """All that a tally reads of some rows."""

    measures: Measures
    flags: RowFlags
    leads: Array
    repeats: Repeats
    weights: RowWeights
    logged: Array  # production's prediction, as a label
    slices: pl.DataFrame  # holds the slice columns that `repeats` names
    truncated: int = 0

    @property
    def flag_columns(self) -> list[Array]:
        """In the order of FLAGS."""
        flags, repeats = self.flags, self.repeats
        return [flags.unfamiliar, flags.suspect_label, flags.ambiguous, repeats.duplicate, repeats.seen_in_training]

    def fair(self) -> "MeasuredRows":
        """Without the labels that are not in the fair subsample, so that the exact tests hold."""
        rows, fair = self.measures, self.weights.fair
        return replace(self, measures=replace(rows, labels=fair_labels(rows.labels, fair), covered=rows.covered & fair))

    def distinct(self) -> "MeasuredRows":
        """Without the repeats, and without the slices, where other rows count as repeats."""
        first = self.repeats.first
        return replace(
            self,
            measures=self.measures.take(first),
            flags=self.flags.take(first),
            leads=self.leads[first],
            repeats=self.repeats.take(first),
            weights=self.weights.take(first),
            logged=self.logged[first],
            slices=pl.DataFrame(),
        )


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


class Tallier:
    """Tallies rows against the calibration rows: all of them, or with `distinct` each (text, label) once."""

    def __init__(self, calibration: MeasuredRows, classes: int, *, distinct: bool) -> None:
        self.classes, self.distinct = classes, distinct
        rows = (calibration.distinct() if distinct else calibration).measures
        self.label_rank = Ranker(rows.label_score, rows.labels)
        self.least_rank = dict.fromkeys(Stratum, Ranker(rows.least, rows.predicted))
        self.least_rank[Stratum.LABEL] = Ranker(rows.least, rows.labels)
        self.lead_edges = np.quantile(calibration.leads, np.arange(1, LEAD_BINS) / LEAD_BINS)

    def tally(self, measured: MeasuredRows, *, calibration: bool = False) -> Tally:
        slices = self._slices(measured)
        measured = measured.distinct() if self.distinct else measured
        rows, flags, classes = measured.measures, measured.flags, self.classes
        known = rows.labels >= 0
        labels, labelled = rows.labels[known], rows.take(known)
        inside = {Stratum.LABEL: known, Stratum.PREDICTION: ~known | calibration, Stratum.ALL: np.ones_like(known)}
        strata = {by: rows.predicted[inside[by]] for by in Stratum} | {Stratum.LABEL: labels}
        familiar = known & ~flags.unfamiliar
        missed = np.where(rows.labels == UNLABELLED, SetOutcome.UNLABELLED, SetOutcome.MISSED)
        outcomes, sizes = np.where(rows.covered, SetOutcome.COVERED, missed), np.minimum(rows.size, LARGEST_SIZE)
        label_percents, rival_percents = _percent(labelled.label_p), _percent(labelled.rival_p)
        credibility_bins = _bin(flags.credibility, HISTOGRAM_BINS)
        logged = measured.logged != UNLABELLED
        return Tally(
            total=np.array(len(known)),
            unknown=np.array((rows.labels == UNKNOWN).sum()),
            strata=np.stack([_count(strata[by], classes) for by in Stratum]),
            with_label=_count(rows.predicted[rows.labels != UNLABELLED], classes),
            leads=_table(answers(rows), len(Answer), np.searchsorted(self.lead_edges, measured.leads), LEAD_BINS),
            unanswered=_count(rows.predicted[rows.unanswered], classes),
            confusion=_pairs(labels[~labelled.unanswered], labelled.predicted[~labelled.unanswered], classes),
            lookalikes=_pairs(rows.labels[familiar], rows.best[familiar], classes),
            unfamiliar=np.stack([_count(strata[by], classes, flags.unfamiliar[inside[by]]) for by in Stratum]),
            least_rank=np.stack([self.least_rank[by](rows.least[inside[by]], strata[by], classes) for by in Stratum]),
            label_rank=self.label_rank(labelled.label_score, labels, classes),
            strangeness=_table(labels, classes, _bin(flags.label_p[known], 100), 100),
            covered=np.stack([_count(labels, classes, covered) for covered in labelled.covered]),
            curves=np.stack([_curves(labels, classes, percents) for percents in label_percents]),
            exact=np.stack(list(map(_spans, rival_percents, label_percents))),
            chosen=labelled.chosen.sum(axis=1),
            sizes=np.stack(list(map(_size_table, outcomes, sizes))),
            size_sum=rows.size.sum(axis=1),
            credibility=_table(np.where(known, rows.labels, classes), classes + 1, credibility_bins, HISTOGRAM_BINS),
            confidence=_count(_bin(flags.confidence, 100), 100),
            credibility_sum=_count(labels, classes, np.rint(flags.credibility[known] * UNIT)),
            confidence_sum=_count(labels, classes, np.rint(flags.confidence[known] * UNIT)),
            flags=np.array([flag.sum() for flag in measured.flag_columns]),
            truncated=np.array(measured.truncated),
            logged=np.array(logged.sum()),
            logged_differ=np.array((logged & (measured.logged != rows.predicted)).sum()),
            slices=slices,
        )

    def _slices(self, measured: MeasuredRows) -> Counter[SliceCell]:
        rows, counts = measured.measures, Counter[SliceCell]()
        for name, first in measured.repeats.first_in_slice.items():
            values = measured.slices[name].cast(pl.String).fill_null("")
            table = pl.DataFrame({"value": values, "covered": rows.covered[0]})
            table = table.filter((rows.labels != UNLABELLED) & (first | (not self.distinct)))
            for value, covered, count in table.group_by("value", "covered").len().iter_rows():
                counts[SliceCell(name.removeprefix(SLICE), value, covered)] = count
        return counts


def answers(rows: Measures) -> Array:
    kinds = [rows.labels == UNLABELLED, rows.labels == UNKNOWN, rows.right]
    return np.select(kinds, [Answer.UNLABELLED, Answer.UNKNOWN, Answer.RIGHT], Answer.WRONG)


def _count(index: Array, size: int, weights: Array | None = None) -> Array:
    return np.bincount(index, weights, size).astype(np.int64)


def _table(rows: Array, height: int, columns: Array, width: int) -> Array:
    return _count(rows.astype(np.int64) * width + columns, height * width).reshape(height, width)


def _size_table(outcomes: Array, sizes: Array) -> Array:
    return _table(outcomes, len(SetOutcome), sizes, LARGEST_SIZE + 1)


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
