"""What a classifier answered, and how sure it said it was."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from auditor.data.columns.named_scores import best_names
from auditor.data.columns.scores import ENOUGH
from auditor.data.files.names import NameIndex, integer_of
from auditor.data.files.values import BadValue, as_name, as_numbers
from auditor.data.labels.cells import as_labels
from auditor.records.rows import UNKNOWN, Array

CONFIDENCE_WORDS = {
    "very low": "0.1",
    "low": "0.3",
    "medium": "0.5",
    "moderate": "0.5",
    "high": "0.7",
    "very high": "0.9",
}
AROUND_A_NAME = " \t\r\n\"'`*."


def as_answers(column: pl.Series) -> pl.Series:
    """Of names with scores, the best. A language model's text stays as it is, though it looks like a broken record."""
    try:
        return as_labels(column) if (best := best_names(column)) is None else best
    except BadValue:
        if column.dtype.is_nested():
            raise
        return as_name(column)


def as_confidences(column: pl.Series) -> Array:
    """Only their order matters. NaN is a row without one."""
    column = column.list.first() if column.dtype == pl.List and (column.list.len() <= 1).all() else column
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        words = as_name(column).str.to_lowercase().str.replace_all("_", " ")
        column = words.replace(CONFIDENCE_WORDS | dict.fromkeys(("none", "null", "n/a", "na"), "nan"))
    return as_numbers(column)


def confidence_scales(confidences: Array) -> list[str]:
    """The likeliest first. A few rows may fit several."""
    known, few = confidences[np.isfinite(confidences)], len(confidences) < ENOUGH
    shares, points, logarithms = "confidences from 0 to 1", "confidences over 1", "confidences under 0"
    if not len(known):
        return ["no confidence in its first rows", *[shares, points, logarithms] * few]
    if (known < 0).any():
        return [logarithms]
    if np.median(known) > 1:
        return [points]
    if not few:
        return [shares]
    return [shares, points] if known.any() else [shares, points, logarithms]


class AnswerIndex:
    """Each answer's class, or UNKNOWN. `numbered` has the names that whole numbers stand for, where that is known."""

    def __init__(self, classes: Sequence[str], label_map: dict[str, str], numbered: Sequence[str] = ()) -> None:
        self._classes, self.numbered = NameIndex(classes), list(numbered)
        self._mapped, self._targets = NameIndex(label_map), list(label_map.values())

    def __call__(self, answers: pl.Series) -> Array:
        places = {answer: self._place(answer) for answer in answers.drop_nulls().unique()}
        return answers.replace_strict(places, default=UNKNOWN, return_dtype=pl.Int32).fill_null(UNKNOWN).to_numpy()

    def _place(self, answer: str) -> int:
        spellings = [answer, answer.strip(AROUND_A_NAME)]
        mapped = [self._targets[at] for at in map(self._mapped.find, spellings) if at is not None]
        if (number := integer_of(answer)) is not None and 0 <= number < len(self.numbered):
            spellings.append(self.numbered[number])
        return next((place for place in map(self._classes.find, mapped or spellings) if place is not None), UNKNOWN)
