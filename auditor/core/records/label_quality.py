"""What result.json says of the labels themselves: how often a recheck found them wrong, and how annotators agree."""

from auditor.core.records.base import Record
from auditor.core.records.estimates import Estimate


class ClassLabelError(Estimate):
    """The share of the rows first labelled with this class that are not of it. `rows` counts the rechecked ones."""

    label: str


class AnnotatorAgreement(Record):
    name: str
    rows: int
    """The rows that this annotator and at least one other labelled."""
    agreement: float
    """The share of the other annotators' votes on those rows that equal this annotator's."""


class Votes(Record):
    """The rows that have labels from several annotators."""

    rows: int
    split: int
    """Those on which the votes are not unanimous. A majority decides them, unless they are tied."""
    annotator_count: int | None = None
    """Null if the votes do not say whose they are."""
    annotators: list[AnnotatorAgreement] = []
    """Those who agree least come first. Of a crowd, the 50 with the most disagreements beyond the average."""


class LabelQuality(Record):
    """A field is null where it does not apply. Those up to `classes` need a recheck, and the next three votes."""

    rechecked: int | None = None
    """The rows that have a trusted label."""
    compared: int | None = None
    """Those among them that have a first label too."""
    overturned: int | None = None
    """Those whose first label was wrong."""
    error_rate: float | None = None
    """The share of the first labels that are wrong, estimated from the rechecked rows by weight."""
    low: float | None = None
    """With `high`, the one-sided confidence bounds by which a `label_error` rule is judged."""
    high: float | None = None
    confidence: float | None = None
    """The level of each bound. It is higher in a further recheck, and while a sheet is unfinished."""
    classes: list[ClassLabelError] = []
    agreement: float | None = None
    """Krippendorff's alpha for nominal data. It is also null if all votes are for one label."""
    disputed: int | None = None
    """The rows whose votes are tied. They count as rows that came back without a label. In multi-label data, only the
    tied labels of such a row are left open."""
    votes: Votes | None = None
    recheck_command: str | None = None
    """The command that draws a first recheck, of a size that suits this audit."""
