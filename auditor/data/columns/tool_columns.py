"""Knows where labelling tools keep their annotators' answers, their verdicts on rows, and the imported columns."""

import re
from collections.abc import Collection

import polars as pl

from auditor.core.records.sample import SampleMark
from auditor.data.columns.model_columns import looks_predicted
from auditor.data.files.names import column_key
from auditor.data.files.nested import Header
from auditor.data.files.values import as_name
from auditor.data.labels.cells import STATUS_OF_EACH

VERDICTS = {"answer": {"accept", "reject", "ignore"}, "status": {"validated", "discarded", "default", "edited"}}
"""By its name, what a column of verdicts on rows says: Prodigy's, and that of Argilla 1."""
RECORD_STATUSES = {"pending", "completed", "discarded"}
"""The statuses of Argilla 2. Other tables use these words too, so they count only beside its responses."""
MOSTLY_VERDICTS = 0.8  # one mistyped cell must not make every rejected label count
STUDIO_CHOICES = "annotations.result.value.choices"
GROUND_TRUTH, BY_A_PERSON = "-metadata.class-name", "-metadata.human-annotated"
"""SageMaker Ground Truth ends its fields so. Its own model labels some of the rows."""
IMPORTED_UNDER = ("data", "meta", "metadata", "fields")
"""A column that was imported stands beside the tool's own, or inside one of these."""
_WRAPPERS = ("value", "name", "responses")
_NOT_BY_PEOPLE = re.compile(
    r"predict|suggest|draft|ranking|entit|span|token|option|relation|feature|annotations\.ground"
)


def usual_fields(role: str, header: Header, fields: list[str], usual_names: list[str]) -> list[str]:
    """Return those of the fields that hold the label or the text, by a tool's layout or by one of the usual names."""
    fields = [name for name in fields if not _NOT_BY_PEOPLE.search(name.casefold()) and not header.path(name).is_turn]
    if role == "label":
        fields = [name for name in fields if not looks_predicted(name, header)]
        names = _annotation_fields(fields) or [name for name in fields if _unwrapped_key(name) in usual_names]
        return _leaves(names, names)
    if "source" in header.columns and any(name.endswith(GROUND_TRUTH) for name in fields):
        return ["source"]
    fields = _leaves([name for name in fields if not header.path(name).is_in_list], header.fields)
    return [name for name in fields if column_key(name.rpartition(".")[2]) in usual_names]


def _leaves(names: list[str], fields: Collection[str]) -> list[str]:
    """Return the names that have none of the fields inside them."""
    return [name for name in names if not any(field.startswith(f"{name}.") for field in fields)]


def _unwrapped_key(field: str) -> str | None:
    """Return the last key of a field that does not just wrap a value, such as "intent" for meta.intent.name."""
    return next((key for key in map(column_key, reversed(field.split("."))) if key not in _WRAPPERS), None)


def _annotation_fields(names: Collection[str]) -> list[str]:
    """Return the fields in which a tool puts what its annotators chose, whatever its question is called.

    >>> _annotation_fields(["data.label", "responses.topic.value", "responses.topic.user_id"])
    ['responses.topic.value']
    """
    if STUDIO_CHOICES in names:
        return [STUDIO_CHOICES]
    return [name for name in names if name.endswith(GROUND_TRUTH) or _holds_choices(name)]


def _holds_choices(name: str) -> bool:
    parts = [column_key(part) for part in name.split(".")]
    if parts[0] == "responses":
        return parts[-1] == "value"
    return parts == ["accept"] or parts[-2:] == ["value", "choices"] or parts[-1] == "responses"


def acceptance_role(header: Header, chosen: dict[str, str]) -> dict[str, str]:
    """Return the role "acceptance" with the column that says whether each row's label stands, if there is one."""
    if (label := chosen.get("label")) is None:
        return {}
    if label + STATUS_OF_EACH in header.columns:
        return {"acceptance": label + STATUS_OF_EACH}
    if label.endswith(GROUND_TRUTH) and (by_a_person := label.replace(GROUND_TRUTH, BY_A_PERSON)) in header.fields:
        return {"acceptance": by_a_person}
    known = dict(VERDICTS)
    if "responses" in label.split(".") and label.rpartition(".")[0] + STATUS_OF_EACH not in header.fields:
        known["status"] = VERDICTS["status"] | RECORD_STATUSES
    free = [name for name in header.columns if column_key(name) in known and name not in chosen.values()]
    for column in header.first_values(free):
        words = [column_key(value) for value in _plain_values(column)]
        verdicts = [word for word in words if word in known[column_key(column.name)]]
        if len(verdicts) >= MOSTLY_VERDICTS * len(words) and set(verdicts) - {"default", "edited"}:
            return {"acceptance": column.name}
    return {}


def _plain_values(column: pl.Series) -> list[str]:
    return [] if column.dtype.is_nested() else as_name(column).drop_nulls().to_list()


def imported_columns(header: Header, name: str) -> list[str]:
    """Return the columns of this name or, failing those, the fields in which a tool has kept such a column."""
    if columns := [column for column in header.columns if column_key(column) == column_key(name)]:
        return columns
    if not any(column.partition(".")[0] in IMPORTED_UNDER for column in header.columns):
        return []
    wanted = {column_key(f"{parent}.{name}") for parent in IMPORTED_UNDER}
    return [field for field in (*header.columns, *header.fields) if "." in field and column_key(field) in wanted]


def sample_weight_column(header: Header) -> str | None:
    """Return the column of weights, if the rows are a sheet that `sample` drew."""
    marks = header.first_values(imported_columns(header, "sample"))
    if not any(SampleMark.parse(text) for column in marks for text in _plain_values(column)[:1]):
        return None
    return next(iter(imported_columns(header, "weight")), None)


def is_label_studio_export(columns: Collection[str]) -> bool:
    """Return whether the table is an export of Label Studio, whose column `id` holds its own number for each task."""
    return "annotation_id" in columns or {"data", "annotations"} <= set(columns)
