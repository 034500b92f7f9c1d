"""Cells that hold several labels, such as "joy,love". Read as one label each, they would give a meaningless pass."""

import re
from collections.abc import Iterable

from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.data.labels.agreement import map_options
from auditor.data.labels.cells import NOT_ACCEPTED, SEVERAL

_SEPARATORS = re.compile(r"[,;|+]|\s/\s")
AS_SEVERAL = "To audit a model that scores each label, give --multi-label with its baseline or calibration rows."
_BRACKETS = "[](){}'\" "


def refuse_several_labels(counts: dict[str, int], singles: Iterable[str], tolerated: int, file: str) -> None:
    """`counts` has the rows of each label. A label holds several if all its parts are among the `singles`."""
    known = {label.strip(_BRACKETS).casefold() for label in singles}

    def several(label: str) -> bool:
        parts = {part.strip(_BRACKETS).casefold() for part in _SEPARATORS.split(label)}
        return len(parts) > 1 and parts <= known

    joined = sorted(filter(several, counts), key=lambda label: -counts[label])
    rows = sum(counts[label] for label in joined)
    if rows > max(tolerated, 1):
        raise InputError(
            f"{file}: {rows:,} rows have several labels at once, such as {listing(joined, 3)}. {AS_SEVERAL} "
            "Join a row's labels by commas. If these are classes "
            f"of their own, rename them, as in {map_options([(joined[0], 'NAME')])}."
        )


def refuse_label_lists(counts: dict[str, int], file: str) -> None:
    """A few lists of different labels count as no label. Many are multi-label data."""
    lists = sorted((label for label in counts if label.startswith(SEVERAL)), key=lambda label: -counts[label])
    rows, given = sum(counts[label] for label in lists), sum(counts.values()) - counts.get(NOT_ACCEPTED, 0)
    if rows > max(given // 20, 1):
        shown = listing((label.removeprefix(SEVERAL) for label in lists), 3)
        raise InputError(
            f"{file}: {rows:,} rows have several labels at once, such as {shown}. {AS_SEVERAL} "
            "If each label is one annotator's, and they disagree, call the column annotations."
        )
