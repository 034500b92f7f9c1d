"""The table of label records. A record is one judgement of one row, by one annotator, in one source."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from auditor.core.messages import Message
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import SampleMark


class Status(IntEnum):
    LABELLED = 0
    BLANK = 1  # the cell is empty
    SKIPPED = 2  # an annotator saw the row, and skipped, ignored or discarded it
    REJECTED = 3  # an annotator was shown a label, and said that it is wrong
    REMOVED = 4  # a reviewer took the row's label away
    DISPUTED = 5  # the outcome of a vote in which the annotators disagree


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


@dataclass(frozen=True)
class LabelRecords:
    """The table's records from one source, as columns. The records of one row are adjacent.

    The table is a list of these, so that a column which a source lacks takes no memory.
    """

    source: LabelSource
    values: list[LabelValue]  # each is held once, and the first is BLANK
    row: Array
    annotator: Array
    value: Array  # an index into `values`, which also gives the record's status
    weight: Array | None = None  # the inverse of the row's probability of being sampled
    position: Array | None = None  # in the random order of its sheet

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

    @property
    def names(self) -> tuple[str, ...] | None:
        return None if self.label == UNLABELLED else self.classes + self.unknown

    def renamed(self, class_name: Callable[[str], str], unknown_name: Callable[[str], str]) -> "Meaning":
        """Return a copy with the names that may be shown."""
        classes, unknown = tuple(map(class_name, self.classes)), tuple(map(unknown_name, self.unknown))
        spelling = self.spelling if (classes, unknown) == (self.classes, self.unknown) else None
        return self._replace(classes=classes, unknown=unknown, spelling=spelling)


@dataclass(frozen=True)
class MatchedSource:
    """A source after the vote, with one record a row, and the meaning of each of its values."""

    records: LabelRecords
    meanings: list[Meaning]
    notes: list[Message]

    @property
    def labels(self) -> Array:
        return np.array([each.label for each in self.meanings], np.int32)[self.records.value]

    @property
    def attempted_rows(self) -> Array:
        return np.asarray(self.records.row[np.array([each.is_attempted for each in self.meanings])[self.records.value]])
