"""Splits a typed text into labels. That has to wait for the classes, since a name may hold a separator."""

import re

from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import fits_no_class
from auditor.data.labels.records import LabelValue

MAX_NAME_PARTS = 8
_SEPARATORS = re.compile(r"([,;|#\n])")
_AROUND_A_NAME = " \t\r()[]{}'\""


def split_labels(text: str, known: NameIndex) -> list[str]:
    """Return the labels that somebody typed. A `known` name stays whole, even if it holds a separator.

    >>> split_labels("C#; Food, drink | new", NameIndex(["c#", "Food, drink"]))
    ['C#', 'Food, drink', 'new']
    """
    pieces, names, start = _SEPARATORS.split(text), list[str](), 0  # every second piece is a separator
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * MAX_NAME_PARTS), start, -1)
        runs = ((end, "".join(pieces[start:end]).strip()) for end in ends if end % 2)
        whole = ((end, name) for end, name in runs if known.find(name) is not None or fits_no_class(name))
        end, name = next(whole, (start + 1, pieces[start].strip(_AROUND_A_NAME)))
        if name:
            names.append(name)
        start = end + 1
    return names


def split_value(value: LabelValue, known: NameIndex) -> LabelValue:
    """Return the value with its typed text split. A tool may also wrap such a text in a list of one."""
    if len(value.present) != 1 or value.unanswered:
        return value
    names = split_labels(value.present[0], known)
    is_only_punctuation = not names and not value.is_list
    return value._replace(present=("?",) if is_only_punctuation else tuple(names))
