"""The parts of a result that say how the model decides, and what the owner requires of its decisions."""

from typing import Literal

from auditor.records.base import Record

Status = Literal["met", "broken", "undecided"]


class Ranged(Record):
    """`low` and `high` are each a one-sided bound."""

    estimate: float
    low: float
    high: float


class CutPoint(Record):
    """These are the figures of the class with the threshold, if the model were cut here."""

    cut: float
    precision: Ranged
    recall: Ranged


class Pooled(Ranged):
    """A requirement is judged here on the labels of the latest runs together, this one among them."""

    periods: int
    status: Status


class Requirement(Record):
    """One rule, for one class and slice. `low` and `high` are each a one-sided bound."""

    rule: str
    metric: str
    label: str | None
    slice: str | None
    """column=value."""
    at_least: bool
    target: float
    estimate: float | None
    low: float | None
    high: float | None
    confidence: float = 0.95
    """Of each bound. It is higher in a later round of labelling, and while a sheet is unfinished."""
    at_approval: float | None
    status: Status
    rows: int
    """Labelled rows that bear on it."""
    p_adjusted: float | None
    """That it holds, allowing for the number of requirements."""
    labels_needed: int | None = None
    """More labels, chosen as these were, that would probably decide it. Null if no feasible number would."""
    leans_wrong: bool = False
    """It is undecided, and chance alone would seldom leave it so far on the wrong side."""
    periods_needed: int | None = None
    """So many more periods like this one would probably prove it, when they are pooled."""
    pooled: Pooled | None = None
    """This is null without a history, and where no label has borne on the requirement."""
    trend: list[float | None] = []
    """The estimate in the latest runs before this one, oldest first. In a statement, in each of its periods."""
    trend_ranges: list[tuple[float, float] | None] = []
    """The bounds of those estimates, where they are known."""

    def misses(self, value: float | None) -> bool:
        """Whether this value lies on the wrong side of the target."""
        return value is not None and (value < self.target if self.at_least else value > self.target)

    @property
    def fails(self) -> bool:
        """It is broken, or it is so over the latest runs and this run's estimate misses too."""
        lasting = self.pooled is not None and self.pooled.status == "broken" and self.misses(self.estimate)
        return self.status == "broken" or lasting

    @property
    def margin(self) -> float:
        """How far the estimate is on the right side of the target; 1 if there is none."""
        return 1 if self.estimate is None else (self.estimate - self.target) * (1 if self.at_least else -1)

    @property
    def urgency(self) -> tuple[bool, bool, bool, float]:
        """This sorts the worst first."""
        return not self.fails, not self.leans_wrong, self.status == "met", self.margin

    @property
    def name(self) -> str:
        """Such as recall[fraud]>=0.7 channel=web. It is the same in every run."""
        subject = self.metric if self.label is None else f"{self.metric}[{self.label}]"
        return f"{subject}{'>=' if self.at_least else '<='}{self.target:g}" + (f" {self.slice}" if self.slice else "")


class MissedClass(Record):
    """Of the `rows` that are labelled so, `missed` were automated with another answer. The `share` is weighted."""

    label: str
    missed: int
    rows: int
    share: float


class Automation(Record):
    """The baseline's rule on this file. `low` and `high` bound the `error` as a requirement's do."""

    max_error: float
    share: float
    """Of all rows, those that need no person."""
    error: float | None
    low: float | None
    high: float | None
    curve: list[tuple[float, float]]
    """The share and its error under other thresholds."""
    most_missed: MissedClass | None = None
    """This is null where no labelled row was automated with a wrong answer."""
