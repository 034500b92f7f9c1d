"""Names classes, requirements and models briefly, for a verdict's lines and a page's header."""

from collections.abc import Iterable, Sequence

from auditor.core.phrases import measure_name
from auditor.core.records.figures import Requirement
from auditor.core.records.result import Result
from auditor.report.tables import Cell
from auditor.report.words import shortened_name

NAME_LENGTH = 40


def short_names(names: Iterable[str], max_length: int = NAME_LENGTH) -> list[str]:
    """Return the distinct names, short enough for a verdict's line."""
    distinct = list(dict.fromkeys(names))
    return [shortened_name(name, distinct, max_length) for name in distinct]


def with_short_labels(requirements: Sequence[Requirement]) -> list[Requirement]:
    labels = list(dict.fromkeys(rule.label for rule in requirements if rule.label))
    short: dict[str | None, str] = dict(zip(labels, short_names(labels), strict=True))
    return [rule.model_copy(update={"label": short.get(rule.label)}) for rule in requirements]


def first_as_subject(requirements: Sequence[Requirement]) -> str:
    """Return the subject of a sentence on the first requirement, which follows a title that names them all."""
    return f"The {measure_name(with_short_labels(requirements)[0])}" if requirements[1:] else "It"


def classifier_sha256(result: Result) -> str | None:
    """Return the hash of the audited model. With logged answers the record's model is only an encoder."""
    record = result.record
    return record.model.sha256 if record.model and "answer" not in record.columns else None


def model_cell(name: str, sha256: str | None, baseline: str | None) -> Cell:
    """Return a model with its hashes. Only its baseline tells logged scores, or two thresholds, apart."""
    hashes = [f"{title} {value[:12]}" for title, value in (("SHA-256", sha256), ("baseline", baseline)) if value]
    return Cell(name, ", ".join(hashes))
