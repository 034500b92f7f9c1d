"""Shows the reasons of a comparison or a statement as the lines of its verdict, and names the models in its header."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from auditor.core.records.figures import Requirement
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Result
from auditor.report.tables import Cell
from auditor.report.words import shortened_name

NAME_LENGTH = 40


class VerdictLine(NamedTuple):
    severity: str
    title: str
    breaks: str  # the evidence, which follows the title
    action: str
    waived: bool = False


def verdict_lines(reasons: Sequence[Reason]) -> list[VerdictLine]:
    return [VerdictLine(reason.severity, reason.title, reason.detail, reason.action) for reason in reasons]


def short_names(names: Iterable[str], max_length: int = NAME_LENGTH) -> list[str]:
    """Return the distinct names, short enough for a verdict's line."""
    distinct = list(dict.fromkeys(names))
    return [shortened_name(name, distinct, max_length) for name in distinct]


def with_short_labels(requirements: Sequence[Requirement]) -> list[Requirement]:
    labels = list(dict.fromkeys(each.label for each in requirements if each.label))
    short: dict[str | None, str] = dict(zip(labels, short_names(labels), strict=True))
    return [each.model_copy(update={"label": short.get(each.label)}) for each in requirements]


def classifier_sha256(result: Result) -> str | None:
    """Return the hash of the audited model. With logged answers the record's model is only an encoder."""
    record = result.record
    return record.model.sha256 if record.model and "answer" not in record.columns else None


def model_cell(name: str, sha256: str | None, baseline: str | None) -> Cell:
    """Return a model with its hashes. Only its baseline tells logged scores, or two thresholds, apart."""
    hashes = [f"{title} {value[:12]}" for title, value in (("SHA-256", sha256), ("baseline", baseline)) if value]
    return Cell(name, ", ".join(hashes))
