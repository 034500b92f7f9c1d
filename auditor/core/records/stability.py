"""What result.json says of robustness: how many predictions stay the same when their texts are perturbed."""

from auditor.core.records.base import Record


class BeforeAndAfter(Record):
    """A figure of the same labelled rows, with their original texts and with the perturbed ones."""

    before: float
    after: float


class PerturbedExample(Record):
    id: str
    original: str | None
    """Of a long text, the part around the first change. Null where row text is withheld, as `perturbed` is."""
    perturbed: str | None
    before: str
    """The prediction for the original text."""
    after: str
    changed: bool


class Stability(Record):
    """One kind of perturbation. Shares are weighted where the file is a weighted sample."""

    kind: str
    rows: int
    """The sampled rows whose text this kind changed. If there are none, no figure is given."""
    estimate: float | None = None
    """The share of those rows whose prediction stayed the same."""
    low: float | None = None
    """With `high`, the two-sided 95% interval."""
    high: float | None = None
    at_approval: float | None = None
    """The same share of the calibration rows, if the baseline has it."""
    changed: int = 0
    """The rows whose prediction changed."""
    caught_changed: float | None = None
    """The share of the changed predictions that are caught: the perturbed text is flagged as out-of-distribution or
    ambiguous, or its set under the first predictor is anything but the prediction itself."""
    caught_unchanged: float | None = None
    """The same share of the predictions that stayed the same."""
    labelled: int = 0
    """The rows behind `accuracy` and `coverage`, from a sample of the labelled rows. After a recheck, the trusted."""
    accuracy: BeforeAndAfter | None = None
    coverage: BeforeAndAfter | None = None
    """Under the first predictor."""
    examples: list[PerturbedExample] = []
    """Changed predictions come first."""
