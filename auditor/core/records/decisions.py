"""The parts of a result that say how the model decides, and what the owner requires of its decisions."""

from typing import Literal

from auditor.core.records.base import Record

Status = Literal["met", "broken", "undecided"]


class Ranged(Record):
    """An estimate. `low` and `high` are one-sided confidence bounds."""

    estimate: float
    low: float
    high: float


class CutPoint(Record):
    """The figures of the thresholded class at one possible threshold."""

    cut: float
    precision: Ranged
    recall: Ranged


class Pooled(Ranged):
    """A requirement judged on the combined labels of the latest runs, including this one."""

    periods: int
    status: Status


class Requirement(Record):
    """One rule, applied to one class and slice. `low` and `high` are one-sided confidence bounds."""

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
    """The confidence level of each bound. It is higher in later labelling rounds, and while a sheet is unfinished."""
    at_approval: float | None
    status: Status
    rows: int
    """The number of labelled rows that count towards the requirement."""
    p_adjusted: float | None
    """The p-value of the hypothesis that the requirement holds, adjusted for the number of requirements."""
    labels_needed: int | None = None
    """How many more labels, sampled in the same way, would probably decide it. Null if no feasible number would."""
    leans_wrong: bool = False
    """Whether it is undecided, but so far on the wrong side of its limit that chance is an unlikely cause."""
    periods_needed: int | None = None
    """How many more periods like this one would probably show that it is met, when pooled."""
    pooled: Pooled | None = None
    """Null without a history, or if no label has counted towards the requirement."""
    trend: list[float | None] = []
    """The estimate in the latest runs before this one, oldest first. In a statement, in each of its periods."""
    trend_ranges: list[tuple[float, float] | None] = []
    """The bounds of those estimates, where they are known."""

    def misses(self, value: float | None) -> bool:
        """Return whether this value lies on the wrong side of the target."""
        return value is not None and (value < self.target if self.at_least else value > self.target)

    @property
    def fails(self) -> bool:
        """Whether it is broken, or is broken over the latest runs while this run's estimate misses too."""
        lasting = self.pooled is not None and self.pooled.status == "broken" and self.misses(self.estimate)
        return self.status == "broken" or lasting

    @property
    def margin(self) -> float:
        """How far the estimate is on the right side of the target; 1 if there is none."""
        return 1 if self.estimate is None else (self.estimate - self.target) * (1 if self.at_least else -1)

    @property
    def urgency(self) -> tuple[bool, bool, bool, float]:
        """A sort key that puts the worst requirement first."""
        return not self.fails, not self.leans_wrong, self.status == "met", self.margin

    @property
    def name(self) -> str:
        """A name that is the same in every run, such as recall[fraud]>=0.7 channel=web."""
        subject = self.metric if self.label is None else f"{self.metric}[{self.label}]"
        return f"{subject}{'>=' if self.at_least else '<='}{self.target:g}" + (f" {self.slice}" if self.slice else "")


class MissedClass(Record):
    """Of the `rows` with this label, `missed` were automated without that prediction. `share` is weighted."""

    label: str
    missed: int
    rows: int
    share: float


class Automation(Record):
    """The baseline's automation rule on this file. `low` and `high` are one-sided confidence bounds on `error`."""

    max_error: float
    share: float
    """The share of all rows that are automated."""
    error: float | None
    low: float | None
    high: float | None
    curve: list[tuple[float, float]]
    """The automated share and its error rate at other thresholds."""
    most_missed: MissedClass | None = None
    """Null if no labelled row was automated with a wrong prediction."""
