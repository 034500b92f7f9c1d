"""A tally holds the plain counts that the exact tests read. In a weighted audit they are of the uniform subsample."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from auditor.core.records.rows import Array
from auditor.stats.table import FLAGS

CURVE_PERCENTS = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50)
LARGEST_SIZE = 11
HISTOGRAM_BINS = 20
UNIT = 10**9
"""Sums of shares are kept in billionths, so that they add exactly."""


class Stratum(IntEnum):
    """This axis of a tally says what a row's class is taken from."""

    LABEL = 0  # rows with one known label
    PREDICTION = 1  # all other rows; calibration rows count here too
    ALL = 2  # every row, by its prediction


class SetOutcome(IntEnum):
    """This axis of a tally says whether a row's set holds its labels."""

    UNLABELLED = 0
    MISSED = 1
    COVERED = 2


class SliceCell(NamedTuple):
    column: str
    value: str
    covered: bool  # by the first predictor


@dataclass(frozen=True)
class Tally:
    """Each comment starts with the array's axes."""

    total: int
    labelled: int
    correct: int
    unknown: int  # labels that are no class
    rows: Array  # label
    predicted: Array  # answer
    answered: Array  # answer: the same, among the rows whose labels are all known classes
    silent: Array  # Outcome: rows that got no answer
    unanswered: int  # rows whose logged answer is no class
    strata: Array  # Stratum x class: rows
    outcomes: Array  # Outcome x likeliest class
    margins: Array  # Outcome x MARGIN_BINS: the logit margin, in bins that hold equal shares of the calibration rows
    confusion: Any  # label x answer, sparse; off the diagonal, a missed label beside an extra answer
    lookalikes: Any  # label x nearest class, sparse, without the unfamiliar rows
    unfamiliar: Array  # Stratum x class
    least_rank: Array  # Stratum x class: twice the Mann-Whitney U of the least knn score, against the calibration rows
    label_rank: Array  # label: the same for the given label's score
    strangeness: Array  # label x percent of the given label's pooled knn p-value
    covered: Array  # predictor x label
    curves: Array  # predictor x label x CURVE_PERCENTS: rows covered at each of those alphas
    exact: Array  # predictor x alpha in percent: sets that are exactly the label
    chosen: Array  # predictor: rows whose label has the largest p-value
    sizes: Array  # predictor x SetOutcome x set size up to LARGEST_SIZE
    size_sum: Array  # predictor
    credibility: Array  # HISTOGRAM_BINS
    class_credibility: Array  # label x HISTOGRAM_BINS
    confidence: Array  # percent
    credibility_sum: Array  # label, in UNITs
    confidence_sum: Array  # label, in UNITs
    flags: Array  # FLAGS
    truncated: Array  # Outcome: rows whose text was cut
    slices: Counter[SliceCell]  # labels

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def labels(self) -> int:
        """Counts the labels, of which a row may have several, with those that are no class."""
        return int(self.rows.sum()) + self.unknown

    @property
    def errors(self) -> Array:
        """These are each class's labels that the answers miss."""
        errors: Array = self.rows - self.confusion.diagonal()
        return errors

    @property
    def with_label(self) -> Array:
        """These are the rows that came with a label, by their likeliest class."""
        with_label: Array = self.outcomes[1:].sum(axis=0)
        return with_label

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.labelled if self.labelled else None

    @property
    def coverage(self) -> float | None:
        """This is the first predictor's."""
        return float(self.covered[0].sum() / self.labels) if self.labels else None

    def flagged(self, flag: str) -> int:
        return int(self.flags[FLAGS.index(flag)])


@dataclass(frozen=True)
class Ranks:
    """A predictor's threshold is the r-th smallest of n calibration scores."""

    n: Array  # for each class
    r: Array
    overall_n: int
    overall_r: int


@dataclass(frozen=True)
class TallyPair:
    """The audited rows stand beside the calibration rows, either with their repeats or without."""

    audited: Tally
    calibration: Tally  # in the fold modes the audited rows again, since each also calibrates
    ranks: list[Ranks]  # for each predictor
