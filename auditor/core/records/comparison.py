"""comparison.json: whether a candidate may replace the approved model."""

from datetime import datetime
from typing import Literal

from auditor.core.records.base import Record, Source, Stored
from auditor.core.records.estimates import Estimate
from auditor.core.records.figures import Ranged, Requirement
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Verdict

COMPARISON_FILE = "comparison.json"
ComparisonVerdict = Literal["better", "no_worse", "undecided", "worse"]
UnclearedReason = Literal["dropped", "merged", "few_labels", "lost"]
RiskReason = Literal["missed", "leaning", "few_labels"]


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
    model_sha256: str | None = None
    baseline: str | None = None
    """The baseline's SHA-256."""
    period: str | None = None
    decisions: str = ""
    """How the model turns its scores into predictions, such as "predicts the most probable class"."""
    estimates: dict[str, Estimate] = {}
    """From this audit alone: `macro_f1`, `coverage:PREDICTOR`, `mean_set_size:PREDICTOR` and `automation_share`."""


class ClassChange(Record):
    """A class's recall under each model, and the change with its two-sided 95% interval."""

    label: str
    rows: int
    before: float | None
    """These four are null where the labels cannot stand for the whole file."""
    after: float | None
    low: float | None
    high: float | None
    lost: int
    """Rows that went from right to wrong."""
    gained: int
    p_adjusted: float | None
    """The p-value for a drop in its recall, adjusted for the number of classes. Null if too few rows flipped."""


class UnclearedClass(Record):
    """A class of the approved model that blocks approval."""

    label: str
    reason: UnclearedReason
    """The candidate lacks it (`dropped`, `merged`) or gives up many of its rows. Then the labels do not show yet
    what that costs (`few_labels`), or show that its recall in this file is lower by a third or more (`lost`)."""
    merged_into: str | None
    answers: int
    """Rows that the approved model puts in it."""
    given_up: int
    """Those of them that the candidate does not."""
    labelled: int
    """The given-up rows that have a label."""
    lost: int
    """The labelled ones that went from right to wrong."""


class RuleChange(Record):
    before: Requirement
    after: Requirement

    @property
    def is_newly_broken(self) -> bool:
        return (self.before.status, self.after.status) == ("met", "broken")


class RequirementPair(Record):
    """One requirement in both audits, of which either may lack it. Their targets may differ."""

    name: str
    """The name that it has among the comparison's `requirements`, if it is there."""
    before: Requirement | None
    after: Requirement | None

    @property
    def requirement(self) -> Requirement:
        """The approved model's, if it has one."""
        return next(requirement for requirement in (self.before, self.after) if requirement)


class UnprovenRule(Record):
    """A requirement that blocks approval by the two audits' own figures."""

    before: Requirement
    after: Requirement | None
    reason: Literal["untested", "few_rows", "missed"]
    """The candidate's audit lacks it, has at most two thirds as many rows for it, or estimates that it misses."""


class RequirementChange(Record):
    """One requirement under both models, measured on the same rows."""

    requirement: Requirement
    before: float | None
    after: float | None
    lost: int
    """Labelled rows on which the candidate does worse for it."""
    gained: int
    unlabelled: int
    """Rows that count towards it, on which the models differ, and that have no label."""
    outcome: Literal["worse", "at_risk", "better", "no_change"]
    """`worse` and `better` are significant, allowing for the number of requirements."""
    risk: RiskReason | None
    """Why it is at risk. The candidate does not meet it, and its estimate is the only one that misses the target
    (`missed`), the rows lean towards a drop (`leaning`), or a drop by a quarter is not ruled out (`few_labels`)."""


class FlippedRow(Record):
    id: str
    text: str | None
    label: str
    before: str
    after: str


class ModelComparison(Stored):
    """Version 1 has no `uncleared` or `unproven_rules`, and version 2 no `requirements`. Nor had their verdicts.

    Version 3 lacks the other fields that have a default, and could call a rate worse that stayed at 100%.
    Version 4 knew no rechecks.
    """

    format_version: int = 5
    verdict: ComparisonVerdict
    summary: str
    next_step: str
    reasons: list[Reason] = []
    """Why the candidate is not approved."""
    created: datetime
    margin: float
    accuracy_change: float | None
    """The candidate's accuracy less the approved model's. `low` and `high` are its two-sided 95% interval."""
    low: float | None
    high: float | None
    p_drop: float | None = None
    """With `p_rise`, the one-sided p-values of the change in accuracy."""
    p_rise: float | None = None
    accuracy_name: str = "Accuracy"
    """It says so if accuracy is an exact match of all a row's labels."""
    rows: int
    compared_rows: int
    """Those that both audits labelled alike."""
    rechecked: bool = False
    """Whether the audits share a recheck. If so, every label that this record speaks of is a trusted label."""
    label_error: Ranged | None = None
    """The share of the first labels that the recheck finds wrong, with its one-sided bounds."""
    both_right: int | None = None
    lost: int
    gained: int
    to_label: int
    """Rows without a label on which the models disagree, or that concern a class that is not cleared."""
    old: ComparedAudit
    new: ComparedAudit
    regressions: list[ClassChange]
    """The classes whose recall dropped significantly."""
    uncleared: list[UnclearedClass] = []
    classes: list[ClassChange]
    """All that have compared rows, the largest drop first."""
    unlabelled_classes: list[str] = []
    """The candidate's other classes."""
    statuses: list[RequirementPair] = []
    """Every requirement of either audit, judged on that model's own predictions."""
    rules: list[RuleChange]
    """The requirements whose status got worse."""
    unproven_rules: list[UnprovenRule] = []
    requirements: list[RequirementChange] = []
    """The paired change in each requirement on the predictions, the most worrying first."""
    examples: list[FlippedRow]
    """Some rows that went from right to wrong."""
    gained_examples: list[FlippedRow] = []
    missing_texts: str | None = None
    """A sentence on why rows of flipped.parquet lack their texts, if any do."""
    redacted: bool = False
    notes: list[str]
