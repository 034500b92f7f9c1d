"""Estimates with their intervals, and the standard figures of a classifier that result.json holds beside coverage."""

from auditor.core.records.base import Record


class Estimate(Record):
    """One figure of the audited rows. It is weighted where their labels are."""

    estimate: float
    low: float | None = None
    """With `high`, the two-sided 95% interval."""
    high: float | None = None
    rows: int
    """The number of rows, or of labels, that the figure rests on."""
    at_approval: float | None = None
    """The same figure on the baseline's calibration rows."""


class Measurement(Estimate):
    """A share that a finding rests on, with what it was compared with."""

    name: str
    """What was measured, such as "Coverage of cards"."""
    predictor: str | None = None
    """For a coverage, the predictor whose sets were measured, such as knn/pooled."""
    target: float | None = None
    p_value: float | None = None
    """The adjusted p-value of the test of this very figure. Null if the figure only illustrates the finding."""


class ConfusionCell(Record):
    """The labelled rows with one label and one prediction. Empty cells are left out.

    Predictions that name no class are "(no class)". The ten commonest labels that are no class keep their names, and
    the rest are "(other labels)". The label is null if it is only known that the prediction was rejected.

    In multi-label data each label has its own cells: itself twice for the true positives, a null prediction for the
    false negatives, and a null label for the false positives.
    """

    label: str | None
    predicted: str | None
    rows: int
    weight: float
    """The total weight of those rows. It equals `rows` unless the labels are weighted."""


class SuspectCell(Record):
    """The suspect rows with one given and one suggested label.

    In multi-label data a null `label` means that `suggested` looks missing, and a null `suggested` that `label` looks
    extra.
    """

    label: str | None
    suggested: str | None
    rows: int


class ReliabilityBin(Estimate):
    """How often the predictions in one bin of probabilities were right."""

    probability: float
    """The mean probability that the model gave them."""


class Reliability(Record):
    """The reliability diagram behind the calibration error: of each row's top class, or of each predicted label."""

    bins: list[ReliabilityBin]
    """The bins that have labelled rows, by rising probability."""
    error_by_chance: float
    """The median calibration error that a perfectly calibrated model would show on as many rows."""


class DistanceHistogram(Record):
    """Rows by their k-NN distance to the reference rows, in equal bins. The first and last bins are open-ended."""

    low: float
    high: float
    audited: list[int]
    unfamiliar: list[int]
    """The audited rows that are flagged as out-of-distribution."""
    calibration: list[int]
    """Empty without a baseline."""


class CredibilityTest(Record):
    """The rank test of `credibility_shift`, whatever its outcome."""

    auc: float
    """The probability that an audited row is less credible than a calibration row of its class. 0.5 is no change."""
    p_value: float
    level: float
    """The check's share of the false-alarm rate. A finding takes a smaller p-value, and a large enough `auc`."""
