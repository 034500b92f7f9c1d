"""One run's entry in a history folder."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np

from auditor.core.records.base import Record, Stored
from auditor.core.records.figures import TopicTrend
from auditor.core.records.result import Amendment, Finding, RunSummary
from auditor.core.records.rows import Array


class CoverageCounts(Record):
    """One predictor's counts, by class and then in total. A threshold is the r-th smallest of n scores."""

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


def has_overall_drop(findings: Iterable[Finding]) -> bool:
    """Return whether a finding, waived or not, says that coverage over all classes has dropped."""
    drops = (finding for finding in findings if finding.check in ("coverage_dropped", "sustained_drop"))
    return any(not drop.classes and drop.recheck in (None, "confirmed") for drop in drops)


class HistoryEntry(Stored):
    format_version: int = 7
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
    """Whether the user gave the period."""
    look: RunSummary
    findings: list[Finding]
    every: list[CoverageCounts]
    """For each predictor, over all rows. `distinct` leaves out the repeats."""
    distinct: list[CoverageCounts]
    labelled: int | None = None
    """The number of labelled rows in a multi-label run. `look` counts a row once for each of its labels."""
    predicted: list[int] = []
    """The number of predictions of each class, where the run recorded them."""
    class_coverage: list[float | None] = []
    """The first predictor's coverage of each class, where it is weighted and so does not follow from `every`."""
    requirements: dict[str, float | None] = {}
    """Each requirement's estimate, by its name."""
    ranges: dict[str, tuple[float, float]] = {}
    """Their bounds, where the run recorded them."""
    sums: dict[str, list[list[float]]] = {}
    """The weighted sums of what the requirements measure, which later runs pool."""
    topics: list[TopicTrend] = []
    """The new topics, each with this run's share."""
    rows: AuditedRows | None = None
    amendment: Amendment | None = None

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Add the provisional weights that the sums lacked before format 4, and what `look` lacked before format 5."""
        if content["format_version"] < 4:
            content["sums"] = {
                name: [[*side, 0, 0] for side in sides] for name, sides in content.get("sums", {}).items()
            }
        if content["format_version"] < 5:
            look, labelled = content["look"], content.get("labelled")
            look["labelled"] = look["rows"] if labelled is None else labelled
            look["coverage_failed"] = has_overall_drop(map(Finding.model_validate, content["findings"]))
        return content

    @property
    def total_rows(self) -> int:
        """Return the number of audited rows, with which `texts` ends."""
        return int(self.texts.rpartition("-")[2])

    def coverage_of(self, label: int) -> float | None:
        """Return a class's coverage as the run's report gave it, or None if the entry does not tell."""
        if self.class_coverage:
            return self.class_coverage[label]
        covered, rows = self.every[0].covered[label], self.every[0].rows[label]
        return covered / rows if rows and self.look.fair_labels is None else None

    @property
    def labelled_rows(self) -> int:
        return self.look.labelled or 0

    @property
    def sums_to_pool(self) -> dict[str, Array]:
        return {measure: np.array(sums) for measure, sums in self.sums.items()}
