"""Counts that add exactly, and all else that findings may read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from auditor.records.result import Mode
from auditor.records.rows import Array

FLAGS = ("unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training")
FLAG_LEVEL = 0.02
CURVE_PERCENTS = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50)
LARGEST_SIZE = 11
HISTOGRAM_BINS = 20
UNIT = 10**9
"""Sums of shares are kept in billionths, so that they add exactly."""


@dataclass(frozen=True)
class Tally:
    """Integer counts over some rows. C stands for classes and P for predictors.

    An array of 2 x C holds the rows with a known label by that label, then the others by their predicted class. A
    tally of calibration rows counts each of them in both halves.
    """

    total: Array
    unknown: Array
    strata: Array  # 2 x C
    confusion: Any  # sparse C x C: label by the model's prediction
    lookalikes: Any  # sparse C x C: label by best knn label, without the unfamiliar rows
    unfamiliar: Array  # 2 x C
    least_rank: Array  # 2 x C: twice the Mann-Whitney U of the smallest knn score, against the calibration rows
    label_rank: Array  # C: the same for the given label's score
    strangeness: Array  # C x 100: the given label's pooled knn p-value, by percent
    covered: Array  # P x C
    curves: Array  # P x C x CURVE_PERCENTS: rows covered at each of those alphas
    exact: Array  # P x 100: sets that are exactly the label, at alpha 0.00 to 0.99
    chosen: Array  # P: rows whose label has the largest p-value
    sizes: Array  # P x 3 x (LARGEST_SIZE + 1): rows without a label, missed and covered, by set size
    size_sum: Array  # P
    credibility: Array  # (C + 1) x HISTOGRAM_BINS; the last holds the rows without a known label
    confidence: Array  # by percent
    sums: Array  # 2 x C: credibility and confidence by label, in UNITs
    flags: Array  # FLAGS
    truncated: Array
    logged: Array  # rows whose logged prediction equals ours, and differs
    slices: Counter[tuple[str, str, bool]]  # labelled rows by column, value, and whether the first predictor covers

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def rows(self) -> Array:
        """Rows of each class."""
        return self.strata[0, :]

    @property
    def labelled(self) -> int:
        return int(self.rows.sum() + self.unknown)

    @property
    def errors(self) -> Array:
        """The model's errors on each class."""
        errors: Array = self.rows - self.confusion.diagonal()
        return errors


@dataclass(frozen=True)
class Tallies:
    """All rows, and each distinct (text, label) once. A statistical finding must hold in both."""

    every: Tally
    distinct: Tally

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(self.every + other.every, self.distinct + other.distinct)


@dataclass(frozen=True)
class Ranks:
    """A predictor's threshold is the r-th smallest of n calibration scores: for each class, and last overall."""

    n: Array
    r: Array


@dataclass(frozen=True)
class View:
    """Audited against calibration rows, with repeats or without."""

    audited: Tally
    calibration: Tally  # in the fold modes the audited rows again, since each also calibrates
    ranks: list[Ranks]  # for each predictor


@dataclass(frozen=True)
class PredictorFacts:
    name: str
    calibration: str
    gamma: float | None
    threshold: float | None  # of a pooled predictor


@dataclass(frozen=True)
class Case:
    """One audit, before it is judged."""

    mode: Mode
    classes: list[str]
    alpha: float
    provider: str
    predictors: list[PredictorFacts]
    every: View
    distinct: View
    reference_rows: Array  # C
    unfiltered_classes: list[str]
    calibration_overlap: int  # calibration rows that are reference rows
    audited_overlap: int | None = None  # audited rows that are either; None if that cannot be seen
    unknown_labels: dict[str, int] = field(default_factory=dict)
    empty_texts: int = 0
    repeated_ids: int = 0
    date_columns: Sequence[str] = ()

    @property
    def views(self) -> tuple[View, View]:
        return self.every, self.distinct
