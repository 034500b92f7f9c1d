"""The figures in result.json: coverage by predictor, class and slice, requirements, automation and topics."""

from typing import Literal, NamedTuple

from auditor.core.records.base import Record
from auditor.core.records.estimates import Estimate

CoverageStatus = Literal["violated", "adequate", "undecided", "untestable"]
RequirementStatus = Literal["met", "broken", "undecided"]


class Coverage(Record):
    """`rows` and `covered` count labelled rows, each once for each of its labels.

    In a weighted audit `coverage` is by weight, and so not their ratio.
    """

    rows: int
    covered: int
    coverage: float | None
    low: float | None
    """With `high`, the two-sided 95% interval: Clopper-Pearson, widened for weights and for repeated rows."""
    high: float | None


class ClassCoverage(Coverage):
    label: str
    calibration_rows: int
    p_value: float | None
    p_adjusted: float | None
    status: CoverageStatus
    detectable_coverage: float | None
    """The smallest detectable coverage: a drop to this value is detected with 80% power. Null if none would be."""
    calibration_rows_needed: int
    """The number of additional calibration rows that an untestable class needs."""
    audited_rows_needed: int
    """The number of additional audited rows that an untestable class needs."""
    coverage_curve: list[float]
    """Coverage at each of the result's `curve_alphas`, on the uniform subsample if weighted. Empty without rows."""


class SizeBin(Coverage):
    sizes: str


class PredictorResult(Coverage):
    name: str
    calibration: Literal["pooled", "classwise", "clustered"]
    mean_set_size: float
    baseline_coverage: float | None
    baseline_mean_set_size: float | None
    mean_set_size_range: tuple[float, float] | None = None
    """The two-sided 95% interval of `mean_set_size`."""
    singleton_share: float
    empty_share: float
    accuracy: float | None
    """The share of rows whose label has the largest p-value."""
    correct_efficiency: float | None
    """The share of sets that are exactly the given label."""
    top_correct_efficiency: float | None
    top_efficiency_alpha: float | None
    size_stratified: list[SizeBin]
    """Coverage by set size. In a weighted audit it is that of the uniform subsample, unlike `coverage`."""
    size_stratified_violation: float | None
    set_sizes: list[int]
    """The number of rows with 0, 1, ... 10 labels in their set. The last entry counts larger sets."""
    baseline_set_sizes: list[int]
    coverage_curve: list[float]
    """Coverage at each of the result's `curve_alphas`. In a weighted audit it is that of the uniform subsample."""
    efficiency_curve: list[float]
    gamma: float | None = None
    temperature: float | None = None
    """For a marginal entmax predictor, 1 / beta: its sets are the support of entmax(logits / temperature)."""
    classes: list[ClassCoverage]


class Histogram(Record):
    """Rows in equal bins from 0 to 1."""

    audited: list[int]
    calibration: list[int]


class AnswerFigures(Record):
    precision: float | None
    recall: float | None
    f1: float | None


class ClassSummary(Record):
    label: str
    group: Literal["newly_below", "below_since_baseline", "below", "no_shortfall", "untestable"]
    """`below` is used under cross-validation, which cannot tell when the shortfall began."""
    predictor: int
    """The index in `predictors` of the predictor whose test decided the group."""
    unnoticed_coverage: float | None = None
    """A drop of this class alone that stays above this coverage may be missed. Null if any drop may be missed."""
    critical: bool
    reference_rows: int
    first_labels: int | None = None
    """After a recheck, the rows that were first labelled with this class."""
    precision: float | None
    recall: float | None
    f1: float | None = None
    estimates: dict[str, Estimate] = {}
    """`precision` and `recall` with their intervals and denominators, where any row counts towards them."""
    at_approval: AnswerFigures | None = None
    predicted_share: float | None = None
    """The share of all rows that are predicted as this class."""
    baseline_predicted_share: float | None = None
    confused_with: str | None
    """The class that this one's missed labels are most often predicted as, by weight where the labels are weighted."""
    confused_rows: int
    mean_credibility: float | None
    mean_confidence: float | None
    credibility: Histogram | None
    """Only for classes that a finding names."""


class SliceGroup(Coverage):
    value: str
    calibration_rows: int
    calibration_coverage: float | None
    p_value: float | None
    p_adjusted: float | None
    status: CoverageStatus
    """The outcome of the test of its coverage."""
    estimates: dict[str, Estimate] = {}
    """`accuracy` and, where they apply, `false_positive_rate`, `false_negative_rate` and `automation_error`.

    With two classes, the positive one is the class in `thresholds`, or else the second. Multi-label rates are
    micro-averaged.
    """


class Slice(Record):
    """The first predictor's coverage by the values of one column."""

    column: str
    over_time: bool
    """The groups are days, weeks or months, in order, each named by its first day."""
    groups: list[SliceGroup]
    groups_differ: bool | None = None
    """Whether the groups' coverage differs significantly, at the 5% level."""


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
    status: RequirementStatus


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
    status: RequirementStatus
    rows: int
    """The number of rows that count towards the requirement. They are labelled, if its metric needs labels."""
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
        measure = self.metric if self.label is None else f"{self.metric}[{self.label}]"
        return f"{measure}{'>=' if self.at_least else '<='}{self.target:g}" + (f" {self.slice}" if self.slice else "")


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


class Topic(Record):
    """A topic that is new since approval, or one on which the model is weak. A row has at most one."""

    kind: Literal["new", "weak"]
    words: list[str]
    """The words that describe the topic. Like `examples`, it is empty where row text is withheld."""
    rows: int
    share: float
    labelled: int
    accuracy: float | None
    accuracy_elsewhere: float | None
    classes: dict[str, int]
    """The most common predictions for its rows."""
    examples: list[str]
    at_approval: int | None
    """For a new topic, the number of reference rows that contain its words."""
    p_value: float | None
    since: str | None = None
    """The period of the first run in the history that found the topic, if that is an earlier run."""


class TopicTrend(Record):
    words: list[str]
    shares: list[float | None]
    """The topic's share of the rows in each run. Null where the run did not find it."""


class FoundTopic(NamedTuple):
    """A topic, with how much of the other findings it could account for."""

    topic: Topic
    excess: float  # errors more than at approval, among the rows that the tests for change count
    unfamiliar: int
    classes: list[str]  # of whose rows its errors are a large share
    typical_rows: list[int]
    harmful: bool  # the model may be doing badly on it
