"""The unweighted counts that the exact tests read (of the uniform subsample), and the test for an increase in them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from auditor.core.records.rows import Array
from auditor.stats.significance import increase_p_value
from auditor.stats.table import FLAGS

CURVE_PERCENTS = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50)
LARGEST_SIZE = 11
HISTOGRAM_BINS, DISTANCE_BINS = 20, 30
UNIT = 10**9
"""Sums of shares are kept in billionths, so that they add exactly."""


class Stratum(IntEnum):
    """An axis of the counts, which says what a row's class is taken from."""

    LABEL = 0  # rows with one known label
    PREDICTION = 1  # all other rows; calibration rows count here too
    ALL = 2  # every row, by its prediction


class SetOutcome(IntEnum):
    """An axis of the counts, which says whether a row's prediction set holds its labels."""

    UNLABELLED = 0
    MISSED = 1
    COVERED = 2


class SliceCell(NamedTuple):
    column: str
    value: str
    covered: bool  # by the first predictor


@dataclass(frozen=True)
class RowCounts:
    """The counts of one set of rows. The comment on each array starts with its axes."""

    total: int
    labelled: int
    correct: int
    unknown: int  # labels that are no class
    rows: Array  # label
    predicted: Array  # predicted class
    predicted_among_known: Array  # predicted class: the same, among the rows whose labels are all known classes
    without_prediction: Array  # Outcome: rows without a prediction
    unknown_predictions: int  # rows whose logged prediction names no class
    strata: Array  # Stratum x class: rows
    outcomes: Array  # Outcome x likeliest class
    margins: Array  # Outcome x MARGIN_BINS: the logit margin, in bins that hold equal shares of the calibration rows
    confusion: Any  # label x prediction, sparse; off the diagonal, a missed label paired with an extra prediction
    nearest_classes: Any  # label x nearest class, sparse, without the out-of-distribution rows
    out_of_distribution: Array  # Stratum x class: out-of-distribution rows
    least_score_u: Array  # Stratum x class: twice the Mann-Whitney U of the least knn score, against calibration
    label_score_u: Array  # label: the same for the given label's score
    label_p_histogram: Array  # label x percent of the given label's marginal knn p-value
    covered: Array  # predictor x label
    coverage_curves: Array  # predictor x label x CURVE_PERCENTS: rows covered at each of those alphas
    singleton_correct: Array  # predictor x alpha in percent: sets that are exactly the label
    label_ranked_first: Array  # predictor: rows whose label has the largest p-value
    sizes: Array  # predictor x SetOutcome x set size up to LARGEST_SIZE
    size_sum: Array  # predictor
    size_squares: Array  # predictor
    distances: Array  # in or out of distribution x DISTANCE_BINS of the novelty score
    credibility: Array  # HISTOGRAM_BINS
    class_credibility: Array  # label x HISTOGRAM_BINS
    confidence: Array  # percent
    credibility_sum: Array  # label, in UNITs
    confidence_sum: Array  # label, in UNITs
    flags: Array  # FLAGS
    truncated: Array  # Outcome: rows whose text was truncated
    slices: Counter[SliceCell]  # labels

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def labels(self) -> int:
        """Count the labels, including those that name no class. A row may have several."""
        return int(self.rows.sum()) + self.unknown

    @property
    def errors(self) -> Array:
        """Count each class's labels that were not predicted."""
        return np.asarray(self.rows - self.confusion.diagonal())

    @property
    def labelled_by_prediction(self) -> Array:
        """Count the labelled rows by their likeliest class."""
        return np.asarray(self.outcomes[1:].sum(axis=0))

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.labelled if self.labelled else None

    @property
    def coverage(self) -> float | None:
        """Return the first predictor's coverage, or None without labels."""
        return float(self.covered[0].sum() / self.labels) if self.labels else None

    def flagged(self, flag: str) -> int:
        return int(self.flags[FLAGS.index(flag)])


@dataclass(frozen=True)
class Ranks:
    """The rank of a predictor's threshold: it is the r-th smallest of n calibration scores."""

    n: Array  # for each class
    r: Array
    overall_n: int
    overall_r: int


@dataclass(frozen=True)
class CountsPair:
    """The counts of the audited rows and of the calibration rows, both with repeated rows or both without."""

    audited: RowCounts
    calibration: RowCounts  # under cross-validation the audited rows again, since each also calibrates
    ranks: list[Ranks]  # for each predictor


@dataclass(frozen=True)
class Increase:
    """How much more often something happens in the audited rows than in calibration rows of the same classes."""

    events: int
    rows: int
    expected: float
    p_value: float

    @property
    def excess(self) -> float:
        return self.events - self.expected

    @property
    def excess_share(self) -> float:
        return self.excess / max(self.rows, 1)


def increase_test(
    pair: CountsPair, events: Callable[[RowCounts], Any], strata: Callable[[RowCounts], Any] = lambda c: c.rows
) -> Increase:
    """Test for an increase. `events` and `strata` read the events and the rows of each stratum from the counts."""
    audited, rows = events(pair.audited), strata(pair.audited)
    calibration, calibration_rows = events(pair.calibration), strata(pair.calibration)
    # A stratum without calibration rows is expected to have the events that it has.
    expected = np.where(calibration_rows > 0, rows * (calibration / np.maximum(calibration_rows, 1)), audited).sum()
    p_value = increase_p_value(audited, rows, calibration, calibration_rows)
    return Increase(int(np.sum(audited)), int(np.sum(rows)), float(expected), p_value)
