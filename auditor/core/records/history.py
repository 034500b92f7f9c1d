"""One run's entry in a history folder."""

from datetime import datetime
from typing import Any

import numpy as np

from auditor.core.records.base import Record, Stored
from auditor.core.records.result import Amendment, Finding, RunSummary
from auditor.core.records.rows import Array
from auditor.core.records.topics import TopicTrend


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
    format_version: int = 4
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
    look: RunSummary
    findings: list[Finding]
    every: list[Hits]
    """For each predictor."""
    distinct: list[Hits]
    labelled: int | None = None
    """These are the rows with a label, where the run recorded them. The look counts a row once for each label."""
    predicted: list[int] = []
    """These are the rows that the model put in each class, where the run recorded them."""
    requirements: dict[str, float | None] = {}
    """Estimates by name."""
    ranges: dict[str, tuple[float, float]] = {}
    """Their bounds, where the run recorded them."""
    sums: dict[str, list[list[float]]] = {}
    """The weighted sums of what the requirements measure, which later runs pool."""
    topics: list[TopicTrend] = []
    """The new ones, each with this run's share."""
    rows: AuditedRows | None = None
    amendment: Amendment | None = None

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Before format 4, the sums of each side ended before its provisional weight and squares."""
        if content["format_version"] < 4:
            content["sums"] = {name: [[*side, 0, 0] for side in own] for name, own in content.get("sums", {}).items()}
        return content

    @property
    def labelled_rows(self) -> int:
        return self.look.rows if self.labelled is None else self.labelled

    @property
    def sums_to_pool(self) -> dict[str, Array]:
        return {measure: np.array(sums) for measure, sums in self.sums.items()}
