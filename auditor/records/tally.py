"""Counts that add exactly, and all else that findings may read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from auditor.records.rates import RateCounts
from auditor.records.result import Amendment, Mode
from auditor.records.rows import Array
from auditor.records.topics import Topic

FLAGS = ("unfamiliar", "suspect_label", "ambiguous", "duplicate", "seen_in_training")
FLAG_LEVEL = 0.02
CURVE_PERCENTS = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50)
LARGEST_SIZE = 11
HISTOGRAM_BINS = 20
LEAD_BINS = 20
UNIT = 10**9
"""Sums of shares are kept in billionths, so that they add exactly."""
BY_LABEL = (
    *("unknown", "confusion", "lookalikes", "label_rank", "strangeness", "covered", "curves", "exact", "chosen"),
    *("credibility_sum", "confidence_sum"),
)


class Stratum(IntEnum):
    """The axis of a tally that says what a row's class is taken from."""

    LABEL = 0  # rows with a known label
    PREDICTION = 1  # all other rows; calibration rows count here too
    ALL = 2  # every row, by its prediction


class SetOutcome(IntEnum):
    """The axis of a tally that says whether a row's set holds its label."""

    UNLABELLED = 0
    MISSED = 1
    COVERED = 2


class Answer(IntEnum):
    """The axis of a tally that says whether the model's answer is the row's label."""

    UNLABELLED = 0
    WRONG = 1
    RIGHT = 2
    UNKNOWN = 3  # the label is no class


class SliceCell(NamedTuple):
    column: str
    value: str
    covered: bool  # by the first predictor


@dataclass(frozen=True)
class Tally:
    """Integer counts over some rows. Each comment starts with the array's axes."""

    total: Array
    unknown: Array  # rows whose label is no class
    strata: Array  # Stratum x class: rows
    with_label: Array  # prediction: rows that came with a label
    leads: Array  # Answer x LEAD_BINS: the lead of the model's best logit, in equal shares of the calibration rows
    unanswered: Array  # rows whose logged answer is no class, by the prediction that they are filed under
    confusion: Any  # label x the model's prediction, sparse, without those
    lookalikes: Any  # label x best knn label, sparse, without the unfamiliar rows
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
    credibility: Array  # label x HISTOGRAM_BINS, and a last line for the rows without a known label
    confidence: Array  # percent
    credibility_sum: Array  # label, in UNITs
    confidence_sum: Array  # label, in UNITs
    flags: Array  # FLAGS
    truncated: Array
    logged: Array  # rows with a prediction from production
    logged_differ: Array  # those where it is not ours
    slices: Counter[SliceCell]  # labelled rows

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def rows(self) -> Array:
        """Rows of each class."""
        return self.strata[Stratum.LABEL, :]

    @property
    def labelled(self) -> int:
        return int(self.rows.sum() + self.unknown)

    @property
    def errors(self) -> Array:
        """The model's errors on each class."""
        errors: Array = self.rows - self.confusion.diagonal()
        return errors

    @property
    def predicted(self) -> Array:
        """Rows that the model put in each class."""
        return self.strata[Stratum.ALL, :] - self.unanswered

    @property
    def accuracy(self) -> float | None:
        return float(self.confusion.diagonal().sum() / self.labelled) if self.labelled else None

    @property
    def coverage(self) -> float | None:
        """Of the first predictor."""
        return float(self.covered[0].sum() / self.labelled) if self.labelled else None

    def without_labels(self) -> "Tally":
        """As if no row had a label. Only `with_label`, `leads` and the flags still tell of them."""
        changes = {name: getattr(self, name) * 0 for name in BY_LABEL}
        for name in ("strata", "unfamiliar", "least_rank"):
            every = getattr(self, name)[Stratum.ALL]
            changes[name] = np.stack([every * (stratum != Stratum.LABEL) for stratum in Stratum])
        sizes, credibility = np.zeros_like(self.sizes), np.zeros_like(self.credibility)
        sizes[:, SetOutcome.UNLABELLED], credibility[-1] = self.sizes.sum(axis=1), self.credibility.sum(axis=0)
        return replace(self, **changes, sizes=sizes, credibility=credibility, slices=Counter())

    def flagged(self, flag: str) -> int:
        return int(self.flags[FLAGS.index(flag)])


@dataclass(frozen=True)
class Tallies:
    """All rows, and each distinct (text, label) once. A statistical finding must hold in both.

    In a weighted audit these two know only the fair subsample's labels, and `rates` knows all.
    """

    every: Tally
    distinct: Tally
    rates: RateCounts

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(self.every + other.every, self.distinct + other.distinct, self.rates + other.rates)


@dataclass(frozen=True)
class Ranks:
    """A predictor's threshold is the r-th smallest of n calibration scores."""

    n: Array  # for each class
    r: Array
    overall_n: int
    overall_r: int


@dataclass(frozen=True)
class Comparison:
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


class TopicEffect(NamedTuple):
    """How much of other findings a topic could account for."""

    excess: float  # errors more than at approval, among the rows that the tests for change count
    unfamiliar: int
    classes: list[str]  # whose rows its errors are a large share of


class AutomationFacts(NamedTuple):
    max_error: float
    accepted_bands: int  # none, where no rows could be shown to keep the promise
    bands: int


@dataclass(frozen=True)
class Burst:
    """One text or one vector of logits that fills far more of the file than it did of the calibration rows."""

    kind: Literal["text", "blank", "logits"]
    rows: int
    calibration_rows: int
    text: str | None = None  # None also where it is withheld


@dataclass(frozen=True)
class Repetition:
    bursts: Sequence[Burst] = ()
    repeats: int = 0  # rows that repeat an earlier row
    before: float = 0  # their share of the calibration rows
    comparable: float = 0  # their share of the file, less what its larger size alone accounts for


@dataclass(frozen=True)
class Labelling:
    """How the audited rows came by their labels."""

    labelled: int = 0
    worth: float | None = None  # in fair labels, where a design was declared
    blanks: int = 0  # rows that were drawn for labelling, and came back without a label
    disputed: int = 0  # rows without a label, since their annotators disagree
    bare_strata: Sequence[tuple[str, int]] = ()  # strata without a label, with their rows


@dataclass(frozen=True)
class AuditCounts:
    """One audit, before it is judged."""

    mode: Mode
    classes: list[str]
    alpha: float
    provider: str
    predictors: list[PredictorFacts]
    every: Comparison
    distinct: Comparison
    rates: RateCounts
    calibration_rates: RateCounts
    labelling: Labelling
    reference_rows: Array  # C
    unfiltered_classes: list[str]
    calibration_overlap: int  # calibration rows that are reference rows
    audited_overlap: int | None = None  # audited rows that are either; None if that cannot be seen
    unknown_labels: dict[str, int] = field(default_factory=dict)
    empty_texts: int = 0
    repeated_ids: int = 0
    unknown_answers: dict[str, int] | None = None  # the commonest that are no class; None unless answers were logged
    doubted: int = 0  # labels of familiar rows that are flagged as suspect, or in whose place another is suggested
    date_columns: Sequence[str] = ()
    repetition: Repetition = Repetition()
    automation: AutomationFacts | None = None
    has_words: bool = False  # both the audited rows and the baseline's reference rows have texts
    topics: Sequence[tuple[Topic, TopicEffect]] = ()
    amendment: Amendment | None = None
    unchecked_rules: Sequence[str] = ()  # the baseline's, where the run has its own

    @property
    def comparisons(self) -> tuple[Comparison, Comparison]:
        return self.every, self.distinct

    def without_labels(self) -> "AuditCounts":
        every, distinct = (replace(each, audited=each.audited.without_labels()) for each in self.comparisons)
        return replace(self, every=every, distinct=distinct, rates=self.rates.without_labels())

    @property
    def change_tested(self) -> bool:
        return self.mode == "baseline"

    @property
    def classwise(self) -> list[int]:
        """The places of the classwise predictors."""
        return [place for place, each in enumerate(self.predictors) if each.calibration == "classwise"]

    @property
    def pooled(self) -> list[int]:
        """The places of the pooled and clustered ones."""
        return [place for place, each in enumerate(self.predictors) if each.calibration != "classwise"]
