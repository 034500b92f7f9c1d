"""statement.json: what several audits show together. Shares are between 0 and 1, and null where no rows give one."""

from datetime import datetime

from auditor.core.records.base import Record, Source, Stored
from auditor.core.records.figures import Ranged, Requirement
from auditor.core.records.result import Verdict

STATEMENT_FILE = "statement.json"


class RepeatedAudit(Record):
    """Another audit of a period's file. Its rows count once, and its rules, verdict and redaction hold."""

    audit: Source
    verdict: Verdict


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


class Statement(Stored):
    """Version 1 has no `doubt` and no `repeats`, and its verdict took no account of them."""

    format_version: int = 2
    verdict: Verdict
    summary: str
    next_step: str
    created: datetime
    rows: int
    """The rows of the periods that count."""
    labelled: int
    classes: list[str]
    accuracy: Ranged | None
    requirements: list[Requirement]
    periods: list[Period]
    gaps: list[str]
    """Each sentence names a part of the time that the figures do not cover."""
    notes: list[str]
    added_rules: list[str]
    """The rules given with --require. The others are the audits' own."""
    redacted: bool
