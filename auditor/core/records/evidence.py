"""The rows that a report shows: one record is one row of evidence.parquet."""

from typing import Literal

from auditor.core.records.base import Record

TEXT_SHOWN = 2_000
"""Characters kept of each text."""
EvidenceKind = Literal["suspect_label", "unfamiliar", "ambiguous", "missed", "unknown_label", "topic", "plain"]
FLAG_SCORES = {"suspect_label": "label_error_score", "unfamiliar": "novelty_score", "ambiguous": "ambiguity_score"}
"""The flags that ask for a review, and the score that ranks the rows of each."""


class Neighbour(Record):
    id: str
    text: str | None
    label: str
    distance: float


class Evidence(Record):
    """A shown row. Texts are null where withheld or not logged. A list of labels is one text, joined by commas."""

    row: int
    id: str
    text: str | None
    text_pair: str | None
    label: str | None
    predicted: str
    prediction_set: list[str]
    credibility: float
    confidence: float
    label_p_value: float | None
    flags: list[str]
    label_error_score: float | None
    ambiguity_score: float
    novelty_score: float
    suggested_label: str | None
    kind: EvidenceKind
    """Why the row is shown. A `missed` row has no flag, but its label is doubtful or outside its set."""
    reason: str
    """The same, as a sentence."""
    group: str
    """The title of the finding group that the row belongs to, or else a heading for its kind."""
    queue: int | None
    """The row's number in the review sheet, from 1, or null if it is not there."""
    topic: int | None = None
    selections: list[str] = []
    """The keys of the result's `row_counts` that count the row."""
    neighbours_for: list[Neighbour]
    """The nearest reference rows of the given label; of the predicted one where the row has no known label."""
    neighbours_against: list[Neighbour]
    """The nearest reference rows of all other classes."""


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
