"""Each row's one label, from a cell that may hold a list of one, a tool's record, or several annotators' answers."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import polars as pl
import pyarrow as pa

from auditor.core.records.sample import NO_CLASS_FITS
from auditor.data.files.names import folded, plain, tidy
from auditor.data.files.nested import MAX_DEPTH, FieldPath, holds_skipped, parsed, withdrawn
from auditor.data.files.values import NULL_MARK, BadValue, as_text, contents, one_field

NOT_ACCEPTED, DISPUTED, SEVERAL = "(not accepted)", "(annotators disagree)", "(several labels) "
"""What stands for the label of a row that has none to go by. SEVERAL is followed by them."""
REJECTED = "(rejected) "
"""What stands before a label that an annotator was shown and rejected: the truth is not that label."""
UNSURE = {"unsure", "notsure", "uncertain", "unclear", "dontknow", "idontknow", "canttell", "skip", "skipped"}
"""What people write in place of a label, without case, spaces or punctuation. A model may have such a class."""
NULL_SPELLINGS = {NULL_MARK, "\\" + NULL_MARK, "NULL", "null", "(null)", "[NULL]", "<NA>", "NaN", "nan"}
"""Only programs write these. None, NA and n/a are also what people write for a row that fits no class."""
ACCEPTED, PENDING = ["accept", "validated", "completed", "yes"], ["default", "edited", "pending"]
"""Verdicts of tools on a row. Any other sets the row aside."""
STATUS_OF_EACH = ".status"
ANNOTATION_ID = "annotation_id"
"""In Label Studio's flat exports, this column is filled for each task that somebody has answered."""
LABEL_KEYS = ("choices", "label", "labels", "intent", "value", "result", "name")


def is_blank(label: str) -> bool:
    """Whether a label that is no class's name says that somebody saw the row and gave no answer."""
    return label.startswith((NOT_ACCEPTED, DISPUTED, SEVERAL)) or set(folded(label)) == {"?"} or plain(label) in UNSURE


def is_no_label(label: str) -> bool:
    """Whether a label that is no class's name leaves its row unlabelled."""
    return (
        folded(label) in ("", "-1", "-100")
        or label.strip() in NULL_SPELLINGS
        or label.startswith(REJECTED)
        or is_blank(label)
    )


def fits_no_class(label: str) -> bool:
    return plain(label) == plain(NO_CLASS_FITS)


def agreed_label(labels: Sequence[str | None]) -> str | None:
    """The one label of several rows that are about the same text."""
    said = [label for label in labels if label is not None and label.strip() not in NULL_SPELLINGS]
    rejected = [label for label in said if label.startswith(REJECTED)]
    given = {folded(label): label for label in reversed(said) if not label.startswith((REJECTED, NOT_ACCEPTED))}
    if len(given) > 1 or any(folded(label.removeprefix(REJECTED)) in given for label in rejected):
        return DISPUTED
    return next(iter([*given.values(), *rejected, *said]), None)


def lists_annotators(path: FieldPath, first: pl.Series, *, multi_label: bool = False) -> bool:
    """Whether a row's list has an entry for each annotator. One annotator would not give a label twice."""
    if path.listed or re.search("annot|respons|vote|rater|labell?er|judg", first.name, re.IGNORECASE):
        return True
    cells = [cell for cell in map(parsed, first.to_list()) if isinstance(cell, list) and cell[1:]]
    if all(each in (0, 1) for cell in cells for each in cell):  # one for each class, not for each annotator
        return False
    if multi_label and all(_is_mark(each) for cell in cells for each in cell):
        return False
    return 2 * sum(any(isinstance(each, dict) or cell.count(each) > 1 for each in cell) for cell in cells) >= len(cells)


def _is_mark(entry: Any) -> bool:
    """Return whether a list's entry can answer for one label: a 0, a 1, a share between them, or a gap."""
    return entry is None or (isinstance(entry, int | float) and not entry > 1)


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
    given = [{folded(label): label for label in labels_in(answer, column)} for answer in answers]
    if several := next((each for each in given if len(each) > 1), None):
        return SEVERAL + ", ".join(sorted(several.values()))
    agreed = {key: label for each in given for key, label in each.items()}
    if not agreed:
        return NOT_ACCEPTED if holds_skipped(cell) else None
    return DISPUTED if len(agreed) > 1 else next(iter(agreed.values()))


def with_skipped(labels: pl.Series, cells: pa.Array) -> pl.Series:
    """Mark the rows without a label whose cell, of which the label is a field, holds a skipped answer."""
    empty = labels.is_null().arg_true()
    skipped = [holds_skipped(parsed(cell)) for cell in cells.take(empty.to_arrow()).to_pylist()]
    return labels.scatter(empty.filter(pl.Series(skipped, dtype=pl.Boolean)), NOT_ACCEPTED)


def labels_in(value: Any, column: pl.Series, depth: int = 0) -> Iterator[str]:
    if depth > MAX_DEPTH or (isinstance(value, dict) and value and not value.keys() & LABEL_KEYS):
        raise BadValue(
            column.name,
            None,
            f"holds {contents(column)} with no label",
            one_field(column, "the field that holds it, as column.field"),
        )
    if isinstance(value, dict):
        inside = next((value[key] for key in LABEL_KEYS if value.get(key) is not None), None)
        yield from () if withdrawn(value) else labels_in(inside, column, depth + 1)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from labels_in(each, column, depth + 1)
    elif value is not None and value == value and str(value).strip():
        yield value if isinstance(value, str) else tidy(str(value).lower())


def accepted_labels(column: pl.Series, verdicts: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Tools keep a label that the annotator rejected or discarded, with a verdict on the row or on each response.

    `read` gives the labels of the column or, where each response has a verdict, those of a list of responses.
    """
    if verdicts.name == column.name + STATUS_OF_EACH:
        responses = (
            [{"value": label, "status": status} for label, status in zip_longest(_items(labels), _items(statuses))]
            for labels, statuses in zip(column.to_list(), verdicts.to_list(), strict=True)
        )
        return read(pl.Series(column.name, [json.dumps(each) for each in responses], pl.String))
    labels = read(column)
    said = as_text(verdicts)
    said = said.replace({each: plain(each) for each in said.drop_nulls().unique()})
    is_binary = column.name != "accept"  # among choices, it is the row that is rejected
    return pl.select(
        pl.when(said.is_in(ACCEPTED))
        .then(labels)
        .when((said == "reject") & labels.is_not_null() & is_binary)
        .then(REJECTED + labels)
        .when(~said.is_in(PENDING))
        .then(pl.lit(NOT_ACCEPTED))
    ).to_series()


def _items(cell: Any) -> list[Any]:
    return items if isinstance(items := parsed(cell), list) else [items]
