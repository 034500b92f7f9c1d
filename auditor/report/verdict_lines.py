"""Shows the reasons of a comparison or a statement as the lines of its verdict, and names the models in its header."""

from collections.abc import Sequence
from typing import NamedTuple

from auditor.core.records.reasons import Reason
from auditor.core.records.result import Result
from auditor.report.tables import Cell


class VerdictLine(NamedTuple):
    severity: str
    title: str
    breaks: str  # the evidence, which follows the title
    action: str
    waived: bool = False


def verdict_lines(reasons: Sequence[Reason]) -> list[VerdictLine]:
    return [VerdictLine(reason.severity, reason.title, reason.detail, reason.action) for reason in reasons]


def classifier_sha256(result: Result) -> str | None:
    """Return the hash of the audited model. With logged answers the record's model is only an encoder."""
    record = result.record
    return record.model.sha256 if record.model and "answer" not in record.columns else None


def model_cell(name: str, sha256: str | None, baseline: str | None) -> Cell:
    """Return a model with its hashes. Only its baseline tells logged scores, or two thresholds, apart."""
    hashes = [f"{title} {value[:12]}" for title, value in (("SHA-256", sha256), ("baseline", baseline)) if value]
    return Cell(name, ", ".join(hashes))
