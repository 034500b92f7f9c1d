"""The table of label records. A record is one judgement of one row, by one annotator, in one source."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import SampleMark


class Status(IntEnum):
    LABELLED = 0
    BLANK = 1  # the cell is empty
    SKIPPED = 2  # an annotator saw the row, and skipped, ignored or discarded it
    REJECTED = 3  # an annotator was shown a label, and said that it is wrong
    REMOVED = 4  # a reviewer took the row's label away
    DISPUTED = 5  # the outcome of a tied vote, or of any disagreement where unanimity is asked for


_SHOWN = {Status.SKIPPED: "(not accepted)", Status.REJECTED: "(rejected) ", Status.DISPUTED: "(annotators disagree)"}


class LabelValue(NamedTuple):
    """What a record says, with the labels spelt as in its file. A single label is a set of one."""

    present: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()  # labels that were left open for this row
    is_list: bool = False  # the file has a list or a column for each label, and not a typed text
    status: Status = Status.LABELLED

    def __str__(self) -> str:
        """Return a description for people. No code reads it back."""
        return " ".join(self.present + self.unanswered) if self.is_list else self.prefix + ", ".join(self.present)

    @property
    def prefix(self) -> str:
        """What the description says before the labels. It is empty for one plain label."""
        return _SHOWN.get(self.status, "") + ("(several labels) " if len(self.present) > 1 else "")


BLANK, SKIPPED = LabelValue(status=Status.BLANK), LabelValue(status=Status.SKIPPED)
REMOVED, DISPUTED = LabelValue(status=Status.REMOVED), LabelValue(status=Status.DISPUTED)
EMPTY_LIST = LabelValue(is_list=True)


def single_label(name: str) -> LabelValue:
    return LabelValue((name,))


class LabelSource(NamedTuple):
    name: str = ""
    role: Literal["inline", "file", "comparison", "review"] = "inline"
    mark: SampleMark | None = None  # of a sheet from `sample`
    is_trusted: bool = False  # its labels recheck the first ones, and are resolved apart from them
    path: str = ""


class Annotator(NamedTuple):
    """One who votes. Without a name of their own, they are known by their file and their position in its cells."""

    name: str = ""
    position: int = 0
    file: int = 0  # counted from 1, among several joined files


@dataclass(frozen=True)
class LabelRecords:
    """The table's records from one source, as columns. The records of one row are adjacent.

    The table is a list of these, so that a column which a source lacks takes no memory.
    """

    source: LabelSource
    values: list[LabelValue]  # each is held once, and the first is BLANK
    row: Array
    annotator: Array  # an index into `annotators` or, if that is empty, the record's position in its cell
    value: Array  # an index into `values`, which also gives the record's status
    weight: Array | None = None  # the inverse of the row's probability of being sampled
    position: Array | None = None  # in the random order of its sheet
    annotators: Sequence[Annotator] = ()

    @staticmethod
    def of(source: LabelSource, by_row: dict[int, LabelValue]) -> "LabelRecords":
        """Return one record for each of these rows."""
        codes = {BLANK: 0}
        value = np.array([codes.setdefault(each, len(codes)) for each in by_row.values()], np.int32)
        return LabelRecords(source, list(codes), np.array(list(by_row), np.uint32), np.zeros_like(value), value)

    @staticmethod
    def blank(rows: int) -> "LabelRecords":
        """Return a blank record for each row."""
        zeros = np.broadcast_to(np.int32(0), rows)
        return LabelRecords(LabelSource(), [BLANK], np.arange(rows, dtype=np.uint32), zeros, zeros)

    def take(self, index: Array | slice) -> "LabelRecords":
        columns = {name: each[index] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **columns)  # type: ignore[arg-type]

    @property
    def is_first_of_row(self) -> Array:
        return np.append(True, self.row[1:] != self.row[:-1])[: len(self.row)]

    @property
    def has_votes(self) -> bool:
        """Whether some row has several records."""
        return bool((self.row[1:] == self.row[:-1]).any())

    @property
    def all_annotators(self) -> list[Annotator]:
        """An annotator for each code, also where the records have only positions."""
        return list(self.annotators) or [Annotator(position=each) for each in range(self.annotator.max(initial=0) + 1)]

    @property
    def counts(self) -> Counter[LabelValue]:
        """The number of records with each value but BLANK, in an order that does not depend on the rows' order."""
        counts = Counter[LabelValue]()
        for value, size in sorted(zip(self.values, np.bincount(self.value).tolist(), strict=False)):
            if size and value != BLANK:
                counts[value] += size
        return counts


class Meaning(NamedTuple):
    """What a value means in terms of the model's classes."""

    label: int = UNLABELLED  # a class's index, a hash of a set of labels, UNLABELLED or UNKNOWN
    classes: tuple[str, ...] = ()  # the labels that are classes, under the classes' names
    unknown: tuple[str, ...] = ()  # the other labels
    unanswered: tuple[str, ...] = ()
    is_attempted: bool = False  # somebody worked on the row, whether or not that gave it a label
    rejected: int = UNLABELLED  # a class that the row is known not to be
    spelling: str | None = None  # a cell of single-label data as its file has it
    is_tied: bool = False  # the votes were tied, on the row's one label or on some of its unanswered ones

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.label == UNLABELLED else self.classes + self.unknown

    def renamed(self, class_name: Callable[[str], str], unknown_name: Callable[[str], str]) -> "Meaning":
        """Return a copy with the names that may be shown."""
        classes, unknown = tuple(map(class_name, self.classes)), tuple(map(unknown_name, self.unknown))
        spelling = self.spelling if (classes, unknown) == (self.classes, self.unknown) else None
        return self._replace(classes=classes, unknown=unknown, spelling=spelling)


class Answer(NamedTuple):
    value: LabelValue
    meaning: Meaning


Majority = Callable[[Sequence[Answer]], Answer]
"""Takes the votes on one row, and returns their outcome."""


@dataclass(frozen=True)
class MatchedRecords:
    """Records, and the meaning of each of their values."""

    records: LabelRecords
    meanings: list[Meaning]

    @property
    def labels(self) -> Array:
        return np.array([each.label for each in self.meanings], np.int32)[self.records.value]

    @property
    def attempted_rows(self) -> Array:
        return np.asarray(self.records.row[np.array([each.is_attempted for each in self.meanings])[self.records.value]])


@dataclass(frozen=True)
class MatchedSource(MatchedRecords):
    """A source after the vote among its own annotators, with one record a row."""

    answers: MatchedRecords  # all that it holds
    votes: MatchedRecords  # one of those for each annotator of each row
    majority: Majority
