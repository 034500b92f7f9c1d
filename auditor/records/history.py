"""One run's entry in a history folder."""

from datetime import datetime

from auditor.records.base import Record, Stored
from auditor.records.result import Amendment, Finding, Look
from auditor.records.topics import TopicTrend


class Hits(Record):
    """One predictor's counts. Each list has the classes and then all of them together."""

    n: list[int]
    r: list[int]
    rows: list[int]
    covered: list[int]


class AuditedRows(Record):
    """Where a run's rows.parquet was written, so that a later run of the same rows can count the changed labels."""

    path: str
    sha256: str
    order: str
    """A hash of the audited texts in their order."""


class HistoryEntry(Stored):
    format_version: int = 2
    created: datetime
    series: str
    """The baseline's hash."""
    texts: str
    """A hash of the audited texts that their order does not change."""
    data: str
    """The same, of the texts with their labels."""
    sketch: list[int]
    """The smallest hashes of the texts, which show how far two files overlap."""
    named_period: bool
    """The user gave the period."""
    look: Look
    findings: list[Finding]
    every: list[Hits]
    """For each predictor."""
    distinct: list[Hits]
    predicted: list[int] = []
    """Rows that the model put in each class. This and the rest are new in format 2."""
    requirements: dict[str, float | None] = {}
    """Estimates by name."""
    topics: list[TopicTrend] = []
    """The new ones, each with this run's share."""
    rows: AuditedRows | None = None
    amendment: Amendment | None = None
