"""Where labelling tools keep their annotators' answers, their verdicts on rows, and the columns that were imported."""

from collections.abc import Collection

from auditor.core.records.sample import SampleMark
from auditor.data.files.names import plain
from auditor.data.files.nested import Header
from auditor.data.files.values import as_name
from auditor.data.labels.cells import STATUS_OF_EACH

VERDICTS = {"answer": {"accept", "reject", "ignore"}, "status": {"validated", "discarded", "default", "edited"}}
"""By its name, what a column of verdicts on rows says: Prodigy's, and that of Argilla 1."""
RECORD_STATUSES = {"pending", "completed", "discarded"}
"""Argilla 2's. Other tables use these words too, so they count only beside its responses."""
MOSTLY_VERDICTS = 0.8  # one mistyped cell must not make every rejected label count
STUDIO_CHOICES = "annotations.result.value.choices"
GROUND_TRUTH, BY_A_PERSON = "-metadata.class-name", "-metadata.human-annotated"
"""SageMaker Ground Truth ends its fields so. Its own model labels some of the rows."""
KEPT_UNDER = ("", "data.", "meta.", "metadata.", "fields.")
"""A column that was imported stands beside the tool's own, or inside one of these."""


def tools_answers(names: Collection[str]) -> list[str]:
    """The fields in which a tool puts what its annotators chose, whatever its question is called.

    >>> tools_answers(["data.label", "responses.topic.value", "responses.topic.user_id"])
    ['responses.topic.value']
    """
    if STUDIO_CHOICES in names:
        return [STUDIO_CHOICES]
    return [
        name
        for name in names
        if name.endswith(GROUND_TRUTH) or _holds_choices([plain(part) for part in name.split(".")])
    ]


def _holds_choices(parts: list[str]) -> bool:
    if parts[0] == "responses":
        return parts[-1] == "value"
    return parts == ["accept"] or parts[-2:] == ["value", "choices"] or parts[-1] == "responses"


def acceptance(header: Header, chosen: dict[str, str]) -> dict[str, str]:
    """The column that says whether each row's label stands, if there is one."""
    if (label := chosen.get("label")) is None:
        return {}
    if label + STATUS_OF_EACH in header.columns:
        return {"acceptance": label + STATUS_OF_EACH}
    if label.endswith(GROUND_TRUTH) and (who := label.replace(GROUND_TRUTH, BY_A_PERSON)) in header.inner:
        return {"acceptance": who}
    known = dict(VERDICTS)
    if "responses" in label.split(".") and label.rpartition(".")[0] + STATUS_OF_EACH not in header.inner:
        known["status"] = VERDICTS["status"] | RECORD_STATUSES
    free = [name for name in header.columns if plain(name) in known and name not in chosen.values()]
    for column in (each for each in header.samples(free) if not each.dtype.is_nested()):
        said = [plain(each) for each in as_name(column).drop_nulls()]
        verdicts = [each for each in said if each in known[plain(column.name)]]
        if len(verdicts) >= MOSTLY_VERDICTS * len(said) and set(verdicts) - {"default", "edited"}:
            return {"acceptance": column.name}
    return {}


def kept_column(header: Header, name: str) -> list[str]:
    """The columns of this name or, failing those, the fields in which a tool has kept such a column."""
    if own := [each for each in header.columns if plain(each) == plain(name)]:
        return own
    inside = {plain(parent + name) for parent in KEPT_UNDER[1:]}
    if not any(f"{each.partition('.')[0]}." in KEPT_UNDER for each in header.columns):
        return []
    return [each for each in (*header.columns, *header.inner) if "." in each and plain(each) in inside]


def sample_weights(header: Header) -> str | None:
    """The column of weights, if the rows are a sheet that `sample` drew."""
    marks = (each for each in header.samples(kept_column(header, "sample")) if not each.dtype.is_nested())
    if not any(SampleMark.parse(text) for each in marks for text in as_name(each).drop_nulls().head(1)):
        return None
    return next(iter(kept_column(header, "weight")), None)


def numbers_its_tasks(columns: Collection[str]) -> bool:
    """Whether the table is an export of Label Studio, whose column `id` holds its own number for each task."""
    return "annotation_id" in columns or {"data", "annotations"} <= set(columns)
