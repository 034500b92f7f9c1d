"""The parts of result.json that give coverage: for each predictor, class and slice."""

from typing import Literal

from auditor.core.records.base import Record

Status = Literal["violated", "adequate", "undecided", "untestable"]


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
    status: Status
    detectable_coverage: float | None
    """The smallest detectable coverage: a drop to this value is detected with 80% power. Null if none would be."""
    calibration_rows_needed: int
    """The number of additional calibration rows that an untestable class needs."""
    audited_rows_needed: int
    """The number of additional audited rows that an untestable class needs."""
    coverage_curve: list[float]
    """Coverage at each of the result's `curve_alphas`; empty without rows."""


class SizeBin(Coverage):
    sizes: str


class PredictorResult(Coverage):
    name: str
    calibration: Literal["pooled", "classwise", "clustered"]
    mean_set_size: float
    baseline_coverage: float | None
    baseline_mean_set_size: float | None
    singleton_share: float
    empty_share: float
    accuracy: float | None
    """The share of rows whose label has the largest p-value."""
    correct_efficiency: float | None
    """The share of sets that are exactly the given label."""
    top_correct_efficiency: float | None
    top_efficiency_alpha: float | None
    size_stratified: list[SizeBin]
    size_stratified_violation: float | None
    set_sizes: list[int]
    """The number of rows with 0, 1, ... 10 labels in their set. The last entry counts larger sets."""
    baseline_set_sizes: list[int]
    coverage_curve: list[float]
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
    precision: float | None
    recall: float | None
    f1: float | None = None
    at_approval: AnswerFigures | None = None
    predicted_share: float | None = None
    """The share of all rows that are predicted as this class."""
    baseline_predicted_share: float | None = None
    confused_with: str | None
    """The most common wrong prediction for this class's rows."""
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
    status: Status


class Slice(Record):
    """The first predictor's coverage by the values of one column."""

    column: str
    over_time: bool
    """The groups are days, weeks or months, in order, each named by its first day."""
    groups: list[SliceGroup]
    groups_differ: bool | None = None
    """Whether the groups' coverage differs significantly, at the 5% level."""
