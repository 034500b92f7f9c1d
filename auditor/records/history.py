"""One run's entry in a history folder."""

from datetime import datetime

from auditor.records.base import Record, Stored
from auditor.records.result import Finding, Look


class Hits(Record):
    """One predictor's counts. Each list has the classes and then all of them together."""

    n: list[int]
    r: list[int]
    rows: list[int]
    covered: list[int]


class HistoryEntry(Stored):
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
