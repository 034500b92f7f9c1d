"""Reads a classifier's logged answers and stated confidences, and matches the answers to classes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from auditor.core.records.rows import UNKNOWN, Array
from auditor.data.columns.named_scores import best_names
from auditor.data.columns.score_scale import ENOUGH_ROWS
from auditor.data.files.names import NameIndex, integer_of
from auditor.data.files.nested import parse_nested
from auditor.data.files.values import BadValue, as_name, as_numbers
from auditor.data.labels.cells import as_labels

CONFIDENCE_WORDS = {
    "very low": "0.1",
    "low": "0.3",
    "medium": "0.5",
    "moderate": "0.5",
    "high": "0.7",
    "very high": "0.9",
}
AROUND_A_NAME = " \t\r\n\"'."
_THOUGHTS = re.compile(r"^.*</(think|thinking|reasoning)>|<(think|thinking|reasoning)>.*$", re.DOTALL | re.IGNORECASE)
_FENCE, _MARKUP = re.compile(r"```(json|text)?"), re.compile(r"</?\w+>|\\boxed|[*#`\[\]{}]|(?<!\w)_+|_+(?!\w)")
_CLAUSES = re.compile(r"[:=,;()\n]|\s[-–]\s|\.\s|\s(?:is|as)\s", re.IGNORECASE)
"""A class counts as named only where it fills a whole clause, as in "Category: billing" or "The topic is billing"."""
_HEDGE = re.compile(r"n['’]t\b|\b(not|cannot|unable|sorry|unsure|neither|nor|or|if|whether|except)\b", re.IGNORECASE)


def as_answers(column: pl.Series, *, as_written: bool = False) -> pl.Series:
    """Return each row's answer, or the best of its scored names. Text that only looks like a record stays as it is.

    `as_written` also keeps the few records among other texts, so that they count as answers that had to be unwrapped.
    """
    try:
        if as_written and column.dtype == pl.String and not as_name(column).str.contains(r"^[\[{]").all():
            return as_name(column)
        return as_labels(column) if (best := best_names(column)) is None else best
    except BadValue:
        if column.dtype.is_nested():
            raise
        return as_name(column)


def as_confidences(column: pl.Series) -> Array:
    """Return the confidences as numbers, of which only the order matters, and NaN for a row without one."""
    column = column.list.first() if column.dtype == pl.List and (column.list.len() <= 1).all() else column
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        words = as_name(column).str.to_lowercase().str.replace_all("_", " ")
        column = words.replace(CONFIDENCE_WORDS | dict.fromkeys(("none", "null", "n/a", "na"), "nan"))
    return as_numbers(column)


def confidence_scales(confidences: Array) -> list[str]:
    """Describe the scales that the confidences fit, the likeliest first. A few rows may fit more than one."""
    known, has_enough_rows = confidences[np.isfinite(confidences)], len(confidences) >= ENOUGH_ROWS
    shares, points, logarithms = "confidences from 0 to 1", "confidences over 1", "confidences under 0"
    if not len(known):
        fitting = ["no confidence in its first rows", shares, points, logarithms]
    elif (known < 0).any():
        fitting = [logarithms]
    elif np.median(known) > 1:
        fitting = [points]
    else:
        fitting = [shares, points] if known.any() else [shares, points, logarithms]
    return fitting[:1] if has_enough_rows else fitting


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(child)
    elif isinstance(value, str):
        yield value


class AnswerIndex:
    """Finds the class of each answer. `numbered` has the names that whole numbers stand for, where that is known."""

    def __init__(self, classes: Sequence[str], label_map: dict[str, str], numbered: Sequence[str] = ()) -> None:
        self._classes, self.numbered = NameIndex(classes), list(numbered)
        longest_first = "|".join(map(re.escape, sorted(classes, key=len, reverse=True)))
        self._any_class = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)", re.IGNORECASE)
        self._mapped, self._targets = NameIndex(label_map), list(label_map.values())

    def __call__(self, answers: pl.Series) -> tuple[Array, Array]:
        """Return each answer's class index or UNKNOWN, and a mask of those that name it only inside other text."""
        exact = {answer: self._class_of(answer) for answer in answers.drop_nulls().unique()}
        lenient = {answer: self._class_named_inside(answer) if index < 0 else index for answer, index in exact.items()}
        exact_indices, indices = (
            answers.replace_strict(table, default=UNKNOWN, return_dtype=pl.Int32).fill_null(UNKNOWN).to_numpy()
            for table in (exact, lenient)
        )
        return indices, indices != exact_indices

    def _class_named_inside(self, answer: str) -> int:
        """Return the one class that the answer names outside its reasoning, or UNKNOWN."""
        text = _FENCE.sub(" ", _THOUGHTS.sub("", answer)).strip()
        record = parse_nested(bracketed[0]) if (bracketed := re.search(r"[\[{].*[\]}]", text, re.DOTALL)) else None
        if isinstance(record, list | dict):
            named = {self._class_of(value) for value in _texts_in(record)} - {UNKNOWN}
            return named.pop() if len(named) == 1 else UNKNOWN
        words = _MARKUP.sub(" ", text).strip(AROUND_A_NAME)
        named = {self._class_of(clause) for clause in _CLAUSES.split(words) if integer_of(clause) is None} - {UNKNOWN}
        if (whole := self._class_of(words)) >= 0 or len(named) != 1:
            return whole
        mentioned = {self._classes.find(name) for name in self._any_class.findall(words)}
        return UNKNOWN if mentioned - named or _HEDGE.search(self._any_class.sub("", words)) else named.pop()

    def _class_of(self, answer: str) -> int:
        """Return the class that the whole answer stands for, or UNKNOWN."""
        spellings = [answer, answer.strip(AROUND_A_NAME)]
        mapped = [self._targets[index] for index in map(self._mapped.find, spellings) if index is not None]
        if (number := integer_of(answer)) is not None and 0 <= number < len(self.numbered):
            spellings.append(self.numbered[number])
        return next((index for index in map(self._classes.find, mapped or spellings) if index is not None), UNKNOWN)
