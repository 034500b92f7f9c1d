"""statement.json: what several audits show together. Shares are between 0 and 1, and null where no rows give one."""

from datetime import datetime

from auditor.core.records.base import Record, Source, Stored
from auditor.core.records.estimates import Estimate
from auditor.core.records.figures import Ranged, Requirement
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Predecessor, RecheckOutcome, Verdict

STATEMENT_FILE = "statement.json"
POOLED_AS_TODAY = 2
"""The first format version whose verdict today's method gives again."""
HAS_POOLED_FIGURES, HAS_RECHECKS = 3, 4


class ClassFigures(Record):
    label: str
    coverage: Estimate | None
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    never_predicted: bool
    periods: list[str] | None = None
    """The periods whose audits have the class. Its figures and requirements rest on those alone. Null if all do."""


class RepeatedAudit(Record):
    """Another audit of a period's file. Its rows count once, and its rules, verdict and redaction hold."""

    audit: Source
    verdict: Verdict
    recheck: RecheckOutcome | None = None
    """If it failed on the first labels, what the period's recheck made of that. An overturned failure does not hold."""


class Period(Record):
    """One audit that the statement rests on."""

    period: str
    """The audit's --period, or else the name of its data."""
    audit: Source
    """Its name is the folder as seen from the statement's, and its hash that of the audit's manifest."""
    created: datetime
    verdict: Verdict
    rows: int
    labelled: int
    """The rows with a first label."""
    rechecked: int | None = None
    """The rows with a trusted label, by which the period counts. Null if it counts by its first labels."""
    label_error: Ranged | None = None
    design: str
    """How the rows to label were chosen."""
    baseline: str | None
    """The baseline's SHA-256."""
    model: str
    decisions: str
    """How the model turned its scores into predictions."""
    accuracy: Ranged | None
    broken: list[str]
    """The statement's requirements that this period alone shows to be broken."""
    gap: str | None
    """Why its labels are left out, if they are."""
    cannot_give: list[str]
    """The rules that cannot be measured on its rows."""
    doubt: str | None = None
    """Why its labels cannot show that a rule is met, if they cannot."""
    repeats: list[RepeatedAudit] = []
    failures: list[str] = []
    """The titles of the findings that failed this audit or a repeat. In a redacted statement, their checks' names."""
    model_sha256: str | None = None
    method: str = ""
    predictor: str = ""
    """The audit's first predictor, whose coverage is pooled."""
    alpha: float | None = None
    coverage: Ranged | None = None
    missing_before: list[str] = []
    """The periods without an audit between the previous one and this."""
    replaced: list[Predecessor] | None = None
    """The baselines that were replaced since the previous period that counts, latest first, with the reasons.
    Null if the baseline is the same, and empty if it does not descend from the previous one."""
    lacks_classes: list[str] = []
    """The statement's classes that its model did not have. It does not bear on their figures and requirements."""


class Statement(Stored):
    """Version 1 has no `doubt` and no `repeats`, and its verdict took no account of them.

    Version 2 was judged as today, but lacks the other fields that have a default. Version 3 lacks those on rechecks,
    and on classes that only some periods have.
    """

    format_version: int = 4
    verdict: Verdict
    summary: str
    next_step: str
    reasons: list[Reason] = []
    """Why the verdict is not a pass."""
    created: datetime
    rows: int
    """The rows of the periods that count."""
    labelled: int
    classes: list[str]
    accuracy: Ranged | None
    accuracy_name: str = "Accuracy"
    """It says so if accuracy is an exact match of all a row's labels."""
    confidence: float = 0.95
    """The confidence level of each pooled bound. All are one-sided, also in `figures` and `class_figures`."""
    figures: dict[str, Estimate] = {}
    """`accuracy`, `macro_f1`, `coverage`, `mean_set_size`, `automation_share` and `unfamiliar`, where they apply."""
    class_figures: list[ClassFigures] = []
    requirements: list[Requirement]
    label_quality: LabelQuality = LabelQuality()
    """What the rechecks show of the first labels in their periods. It has nothing on classes or votes."""
    trusted_figures: dict[str, Estimate] = {}
    """If only some periods were rechecked, the `figures` of those alone."""
    trusted_requirements: list[Requirement] = []
    """The same for the requirements that they measure. These do not decide the verdict."""
    trend_rows: dict[str, list[int]] = {}
    """The number of labels behind each value of a requirement's `trend`, by the requirement's name."""
    periods: list[Period]
    gaps: list[str]
    """Each sentence names a part of the time that the figures do not cover."""
    notes: list[str]
    added_rules: list[str]
    """The rules given with --require. The others are the audits' own."""
    redacted: bool
