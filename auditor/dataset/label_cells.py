"""Each row's one label, from a cell that may hold a list of one, a tool's record, or several annotators' answers."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import polars as pl

from auditor.dataset.names import folded, plain, tidy
from auditor.dataset.nested import MAX_DEPTH, FieldPath, parsed, withdrawn
from auditor.dataset.values import NULL_MARK, BadValue, as_text, contents, one_field

NOT_ACCEPTED, DISPUTED, SEVERAL = "(not accepted)", "(annotators disagree)", "(several labels) "
"""What stands for the label of a row that has none to go by. SEVERAL is followed by them."""
NULL_SPELLINGS = {NULL_MARK, "\\" + NULL_MARK, "NULL", "null", "(null)", "[NULL]", "<NA>", "NaN", "nan"}
"""Only programs write these. None, NA and n/a are also what people write for a row that fits no class."""
VERDICTS = {"answer": {"accept", "reject", "ignore"}, "status": {"validated", "discarded", "default", "edited"}}
"""By its name, what a column of verdicts on rows says: Prodigy's, and that of Argilla 1."""
ACCEPTED, STATUS_OF_EACH = ["accept", "validated"], ".status"
_LABEL_KEYS = ("choices", "label", "labels", "intent", "value", "result", "name")


def is_no_label(label: str) -> bool:
    """Of a label that is no class's name."""
    return (
        folded(label) in ("", "-1")
        or label.strip() in NULL_SPELLINGS
        or label.startswith((NOT_ACCEPTED, DISPUTED, SEVERAL))
    )


def lists_annotators(path: FieldPath, first: pl.Series) -> bool:
    """Whether a row's list has an entry for each annotator. One annotator would not give a label twice."""
    if path.listed or re.search("annot|respons|vote|rater|labell?er|judg", first.name, re.IGNORECASE):
        return True
    cells = [cell for cell in map(parsed, first.to_list()) if isinstance(cell, list) and cell[1:]]
    if all(each in (0, 1) for cell in cells for each in cell):  # one for each class, not for each annotator
        return False
    return 2 * sum(any(isinstance(each, dict) or cell.count(each) > 1 for each in cell) for cell in cells) >= len(cells)


def as_labels(column: pl.Series, annotators: bool = False) -> pl.Series:
    if column.dtype.is_nested():
        return pl.Series(column.name, [_one_label(cell, annotators, column) for cell in column.to_list()], pl.String)
    text = as_text(column)
    printed = text.filter(text.str.contains(r"^\s*[\[{]")).unique()
    if printed.is_empty():
        return text
    return text.replace(
        printed, pl.Series([_one_label(parsed(cell), annotators, column) for cell in printed], dtype=pl.String)
    )


def _one_label(cell: Any, annotators: bool, column: pl.Series) -> str | None:
    answers = cell if annotators and isinstance(cell, list) else [cell]
    given = [{folded(label): label for label in _labels_in(answer, column)} for answer in answers]
    if several := next((each for each in given if len(each) > 1), None):
        return SEVERAL + ", ".join(sorted(several.values()))
    agreed = {key: label for each in given for key, label in each.items()}
    return DISPUTED if len(agreed) > 1 else next(iter(agreed.values()), None)


def _labels_in(value: Any, column: pl.Series, depth: int = 0) -> Iterator[str]:
    if depth > MAX_DEPTH or (isinstance(value, dict) and value and not value.keys() & _LABEL_KEYS):
        raise BadValue(
            column.name,
            None,
            f"holds {contents(column)} with no label",
            one_field(column, "the field that holds it, as column.field"),
        )
    if isinstance(value, dict):
        inside = next((value[key] for key in _LABEL_KEYS if value.get(key) is not None), None)
        yield from () if withdrawn(value) else _labels_in(inside, column, depth + 1)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _labels_in(each, column, depth + 1)
    elif value is not None and value == value and str(value).strip():
        yield value if isinstance(value, str) else tidy(str(value).lower())


def accepted_labels(column: pl.Series, verdicts: pl.Series, annotators: bool) -> pl.Series:
    """Tools keep a label that the annotator rejected or discarded, with a verdict on the row or on each response."""
    if verdicts.name == column.name + STATUS_OF_EACH:
        responses = (
            [{"value": label, "status": status} for label, status in zip_longest(_items(labels), _items(statuses))]
            for labels, statuses in zip(column.to_list(), verdicts.to_list(), strict=True)
        )
        return pl.Series(column.name, [_one_label(each, True, column) for each in responses], pl.String)
    labels = as_labels(column, annotators)
    said = as_text(verdicts)
    accepted = said.is_in([each for each in said.drop_nulls().unique() if plain(each) in ACCEPTED]).fill_null(False)
    return labels.set(~accepted & labels.is_not_null(), NOT_ACCEPTED)


def _items(cell: Any) -> list[Any]:
    return items if isinstance(items := parsed(cell), list) else [items]
