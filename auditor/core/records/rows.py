"""Rows on their way from a file to their scores."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

Array = NDArray[Any]

UNLABELLED = -1
UNKNOWN = -2
"""A label is its class's index, or one of these two."""

APPLIES, ABSENT, OPEN = 1, 0, -1
"""In multi-label data, each label is one of these. An open one was not answered for this row."""
OPEN_LABELS = "open_labels"
"""The column that lists a row's open labels, beside the list `label` of those that apply."""
NO_LABEL = "none"
"""What people write where no label applies. A blank means that the row has not been labelled."""

SLICE = "slice:"
"""What the name of a slice column starts with in `Rows.frame`."""
TRUSTED = "trusted_"
"""After a recheck, each column of the row table that depends on the label has a twin with this prefix."""
PREDICTION_SET, P_VALUES = "set:", "p_values:"
"""What the names of each predictor's columns start with, as in set:knn/pooled."""


class Outcome(IntEnum):
    """Whether a row's prediction is its label."""

    UNLABELLED = 0
    WRONG = 1
    RIGHT = 2
    UNKNOWN = 3  # the label is no class


@dataclass(frozen=True)
class Rows:
    """A range of a file's rows, as read.

    `frame` has the String columns id (never null), text and label, and, where the file has them, text_pair, prediction,
    answer, weight and stratum, and the Float64 column confidence. text is all null in a file of logits without texts,
    and label in a file without labels. Each slice column is named SLICE + its name in the settings, and is String, or
    Date if it holds dates. Unless each row's label is one plain text, label holds lists of judgements, which
    `RecordCollector` reads. So does prediction in multi-label data.
    """

    start: int
    frame: pl.DataFrame
    logits: Array | None = None  # rows x classes, float32, finite; logged probabilities are turned into logits
    embeddings: Array | None = None  # rows x width, float32, finite

    def __len__(self) -> int:
        return self.frame.height

    def take(self, index: Array | slice) -> Rows:
        return Rows(self.start, self.frame[index], _take(self.logits, index), _take(self.embeddings, index))


@dataclass(frozen=True)
class Encoded:
    """Rows as numbers, whether from a graph, from logged columns or from a fitted head.

    The names of the fields up to `fell_back` are stored with a cross-validated audit's folds, so they must stay.
    """

    logits: Array  # rows x classes, float32
    vectors: Array | None = None  # rows x width, float32; None where the k-NN runs on the softmax
    inputs: Array | None = None  # the mean input embedding, which only the `1nn` score reads
    truncated: Array | None = None  # which rows were longer than the model reads
    answers: Array | None = None  # of a classifier that logs no scores: a class, or UNKNOWN
    unwrapped: Array | None = None  # which of those named their class only inside other text
    stated: Array | None = None  # that classifier's confidence; NaN where it gave none
    unrated: Array | None = None  # which rows state no confidence on the scale of the reference rows
    fell_back: Array | None = None  # which rows' logged scores are headed by a fallback, which is no class
    texts: Array | None = None  # of Python strings or None: the start of each text or pair, for the votes by wording
    # What a baseline found from the vectors. With these, scoring needs the vectors no more.
    same_class: Array | None = None  # this and the next two are as in `Distances`
    other_class: Array | None = None
    novelty: Array | None = None
    input_ratio: Array | None = None
    vector_votes: Array | None = None  # of the discriminant that helps to rank wrong labels

    @property
    def predicted(self) -> Array:
        """Each row's predicted class. A logged answer that is no class gets the likeliest one, and is `unanswered`."""
        best = self.logits.argmax(axis=1)
        return np.asarray(best if self.answers is None else np.where(self.answers >= 0, self.answers, best))

    @property
    def unanswered(self) -> Array:
        """A mask of the rows whose logged prediction is no class."""
        fell_back = np.zeros(len(self), bool) if self.fell_back is None else self.fell_back
        return fell_back if self.answers is None else self.answers < 0

    @property
    def unreadable(self) -> Array:
        """A mask of the rows that have no usable prediction, or no usable confidence."""
        return self.unanswered if self.unrated is None else self.unanswered | self.unrated

    def __len__(self) -> int:
        return len(self.logits)

    def take(self, index: Array | slice) -> Encoded:
        return Encoded(**{name: array[index] for name, array in vars(self).items() if array is not None})

    @staticmethod
    def join(parts: list[Encoded]) -> Encoded:
        names = [name for name, array in vars(parts[0]).items() if array is not None]
        return Encoded(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def _take(array: Array | None, index: Array | slice) -> Array | None:
    return None if array is None else array[index]


def distinct_rows(table: Array) -> tuple[Array, Array]:
    """Return the different rows of a table, and each row's index among them."""
    whole = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
    _, firsts, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return table[firsts], inverse


def label_text(names: Iterable[str]) -> str:
    """Return a row's labels as people read and type them."""
    return ", ".join(names) or NO_LABEL
