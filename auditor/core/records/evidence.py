"""The rows that a report shows: one record is one row of evidence.parquet."""

from typing import Literal

from auditor.core.records.base import Record

TEXT_SHOWN = 2_000
"""Characters kept of each text."""
EvidenceKind = Literal["suspect_label", "unfamiliar", "ambiguous", "missed", "unknown_label", "topic", "plain"]
LabelOutcome = Literal["upheld", "overturned", "added"]
"""What a recheck made of a first label. It adds one where that was blank or tied."""
FLAG_SCORES = {"suspect_label": "label_error_score", "unfamiliar": "novelty_score", "ambiguous": "ambiguity_score"}
"""The flags that ask for a review, and the score that ranks the rows of each."""
REASONS = {
    "wrong": "Prediction differs from the label",
    "wrongly_automated": "Wrongly automated",
    "uncovered": "Label not in the prediction set",
    "looks_missing": "A label looks missing",
    "looks_extra": "A label looks extra",
    "unknown_label": "Label is not a class",
    "unanswered": "Answer matches no class",
    "logged_differs": "Production predicted differently",
}
"""The reasons to show a row besides its flags, by their keys in the result's `row_counts`."""


def significant(value: float) -> str:
    """Return a distance or a p-value with three significant digits, however small it is.

    >>> significant(0.0004321), significant(0.5), significant(0), significant(1234.5)
    ('0.000432', '0.500', '0', '1,234')
    """
    return f"{value:,.0f}" if value == 0 or value >= 99.95 else f"{value:#.3g}"


class Neighbour(Record):
    id: str
    text: str | None
    label: str
    distance: float
    exact_copy: bool = False
    """Whether its text is the same as the row's."""
    suspect: bool = False
    """Whether it is a row of the audited file, and its own label is suspect."""

    @property
    def remarks(self) -> list[str]:
        remarks = {"an exact copy": self.exact_copy, "itself suspect": self.suspect}
        return [remark for remark, applies in remarks.items() if applies]


class Twin(Record):
    """A near duplicate of a row."""

    id: str
    text: str | None
    label: str | None
    similarity: float
    in_reference: bool
    """Whether it is a reference row. Otherwise it is in the audited file."""
    conflicts: bool
    """Whether its label differs from the row's."""


class LabelPValue(Record):
    label: str
    p_value: float


class Evidence(Record):
    """A shown row. Texts are null where withheld or not logged. A list of labels is one text, joined by commas."""

    row: int
    id: str
    text: str | None
    text_pair: str | None
    label: str | None
    trusted_label: str | None = None
    """The label that a recheck gave the row."""
    recheck: LabelOutcome | None = None
    """What that made of the first label."""
    predicted: str
    prediction_set: list[str]
    credibility: float
    confidence: float
    label_p_value: float | None
    p_values: list[LabelPValue] = []
    """The largest three, and those of the classes that the neighbours are about. Formats before 5 have none."""
    p_values_from: str | None = None
    """Their predictor, such as knn/pooled."""
    flags: list[str]
    label_error_score: float | None
    ambiguity_score: float
    novelty_score: float
    suggested_label: str | None
    kind: EvidenceKind
    """Why the row is shown. A `missed` row has no flag, but a prediction, set or suggestion without its label."""
    reason: str
    """The same, as a sentence."""
    group: str
    """The title of the finding group that the row belongs to, or else a heading for its kind."""
    group_selection: str | None = None
    """The key of the result's `row_counts` that counts all rows like those of its group, if there is one."""
    queue: int | None
    """The row's number in the review sheet, from 1, or null if it is not there."""
    topic: int | None = None
    selections: list[str] = []
    """The keys of the result's `row_counts` that count the row."""
    neighbours_for: list[Neighbour]
    """The nearest reference rows of the given label; of the predicted one where the row has no known label."""
    neighbours_against: list[Neighbour]
    """The nearest reference rows of the `rivals`, with one of each first. Without rivals, of all other classes."""
    neighbours_note: str = ""
    """What the neighbours are about, and whether they support a doubt. It belongs beside them."""
    twins: list[Twin] = []
    """A near duplicate in the file and one among the reference rows, where there are any."""
    rivals: list[str] = []
    """The other classes that the reason says the row resembles."""

    def nearest_against(self, count: int) -> list[Neighbour]:
        """Return the first `count` neighbours against, or more if it takes more to show every rival."""
        return self.neighbours_against[: max(count, len(self.rivals))]


class Explanation(Record):
    """What `explain` prints."""

    evidence: Evidence
    alpha: float
    p_values: dict[str, float]
    """By class, largest first. They are marginal for single-label data, and classwise for multi-label data."""
    predictor: str = "knn"
    sets: dict[str, list[str]]
    """Each predictor's set, by names such as knn/pooled."""
    multi_label: bool = False
