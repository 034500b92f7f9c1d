"""comparison.json: whether a candidate may replace the approved model."""

from datetime import datetime
from typing import Literal

from auditor.records.base import Record, Source, Stored
from auditor.records.result import Requirement, Verdict

COMPARISON_FILE = "comparison.json"
ComparisonVerdict = Literal["better", "no_worse", "undecided", "worse"]


class ComparedAudit(Record):
    folder: Source
    """Its hash is that of the audit's manifest."""
    model: str
    data: str
    verdict: Verdict
    accuracy: float | None
    """On the compared rows."""
    alpha: float
    coverage: float | None
    mean_set_size: float
    automation_share: float | None


class ClassChange(Record):
    """A class's recall under each model, and the change with its two-sided 95% interval."""

    label: str
    rows: int
    before: float
    after: float
    low: float
    high: float
    lost: int
    """Rows that went from right to wrong."""
    gained: int
    p_adjusted: float | None
    """That its recall has not fallen, allowing for the number of classes. Null if too few rows flipped to tell."""


class RuleChange(Record):
    before: Requirement
    after: Requirement


class FlippedRow(Record):
    id: str
    text: str | None
    label: str
    before: str
    after: str


class ModelComparison(Stored):
    verdict: ComparisonVerdict
    summary: str
    next_step: str
    created: datetime
    margin: float
    accuracy_change: float | None
    """The candidate's accuracy less the approved model's. `low` and `high` are its two-sided 95% interval."""
    low: float | None
    high: float | None
    rows: int
    compared_rows: int
    """Those that both audits labelled alike."""
    lost: int
    gained: int
    to_label: int
    """Rows without a label on which the models disagree."""
    old: ComparedAudit
    new: ComparedAudit
    regressions: list[ClassChange]
    """The classes whose recall is proven to have fallen."""
    classes: list[ClassChange]
    """All that have compared rows, the largest fall first."""
    rules: list[RuleChange]
    """The requirements whose status got worse."""
    examples: list[FlippedRow]
    """Some rows that went from right to wrong."""
    notes: list[str]
