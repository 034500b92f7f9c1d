"""Resolves the table of label records to one label and one weight for each row.

1. `vote` settles each source's records of one row. Its outcomes are then matched with the model's classes.
2. `override` lets a later source replace the data's own label.
3. `changed_labels` lists the labels that were replaced.
4. `weigh` says how many rows each labelled row stands for. Only an audit takes this step, since a file whose weights
   cannot be worked out can still be sampled again.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from auditor.core.messages import Message
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.files.names import casefold_label
from auditor.data.labels.design import Design, declared_design, design_of_rounds
from auditor.data.labels.records import BLANK, DISPUTED, LabelRecords, LabelValue, MatchedSource, Meaning, Status

if TYPE_CHECKING:
    from auditor.data.survey import DataFile

Counts = Counter[LabelValue]


class ConflictingSources(Exception):
    """The source with this index in the table contradicts an earlier one in these rows. The caller words the error."""

    def __init__(self, source: int, rows: Array) -> None:
        self.source, self.rows = source, rows


class Matching(NamedTuple):
    meanings: dict[LabelValue, Meaning]  # a value that is left out leaves its rows unlabelled
    notes: list[Message]


class Changes(NamedTuple):
    """The rows whose own label was replaced or removed."""

    row: Array
    source: Array  # the first that did so
    before: Array  # the row's own label


@dataclass(frozen=True)
class ResolvedLabels:
    sources: list[MatchedSource]
    values: list[LabelValue]  # those of all sources
    meanings: list[Meaning]  # one for each value
    codes: Array  # for each row, the index of the value that counts
    labels: Array  # for each row, that value's `Meaning.label`
    rejected: Array  # the class that a row without a label is known not to be, or else UNLABELLED
    changes: Changes

    def attempted_and_picked(self) -> tuple[Array, Array]:
        """Mark the rows that somebody worked on, and apart from them those that only a comparison picked out."""
        attempted, picked = np.zeros(len(self.labels), bool), np.zeros(len(self.labels), bool)
        for source in self.sources:
            (picked if source.records.source.role == "comparison" else attempted)[source.attempted_rows] = True
        return attempted, picked & ~attempted


def resolve_labels(table: Sequence[LabelRecords], match: Callable[[int, Counts], Matching]) -> ResolvedLabels:
    """Return each row's label. The table starts with the data's own labels, which have a record for every row.

    `match` takes a source's index and the number of rows with each of its values, and says what the values mean.
    """
    sources = []
    for index, records in enumerate(map(vote, table)):
        meanings, notes = match(index, records.counts)
        sources.append(MatchedSource(records, [meanings.get(value, Meaning()) for value in records.values], notes))
    values = [value for source in sources for value in source.records.values]
    all_meanings = [meaning for source in sources for meaning in source.meanings]
    codes = override(sources, values, all_meanings)
    labels = np.array([meaning.label for meaning in all_meanings], np.int32)[codes]
    rejected = _rejected_classes(sources, labels)
    return ResolvedLabels(sources, values, all_meanings, codes, labels, rejected, changed_labels(sources, labels))


def vote(records: LabelRecords) -> LabelRecords:
    """Return one record for each row, with the value on which the row's annotators agree."""
    is_first = np.append(True, records.row[1:] != records.row[:-1])
    if is_first.all():
        return records
    starts = np.flatnonzero(is_first)
    ends = np.append(starts[1:], len(is_first))
    voted = replace(records.take(starts), values=[*records.values, DISPUTED])
    codes = {value: code for code, value in reversed(list(enumerate(voted.values)))}

    @cache
    def winner(ballots: tuple[int, ...]) -> int:
        return codes[agreed_value([records.values[code] for code in ballots])]

    is_unanimous = np.minimum.reduceat(records.value, starts) == np.maximum.reduceat(records.value, starts)
    for index in np.flatnonzero(~is_unanimous):
        voted.value[index] = winner(tuple(records.value[starts[index] : ends[index]].tolist()))
    return voted


def agreed_value(values: Sequence[LabelValue]) -> LabelValue:
    """Return the outcome of several judgements of one row. Any disagreement makes it DISPUTED.

    Otherwise a label wins over the rejection of another label, that over a skip, and that over a blank.
    """

    def spelling(value: LabelValue) -> tuple[tuple[str, ...], ...]:
        return tuple(map(casefold_label, value.present)), tuple(map(casefold_label, value.unanswered))

    given = [value for value in values if value.status == Status.LABELLED]
    rejected = [value for value in values if value.status == Status.REJECTED]
    choices = set(map(spelling, given))
    if DISPUTED in values or len(choices) > 1 or choices.intersection(map(spelling, rejected)):
        return DISPUTED
    return next((value for value in [*given, *rejected, *values] if value != BLANK), BLANK)


def override(sources: list[MatchedSource], values: list[LabelValue], meanings: list[Meaning]) -> Array:
    """Return the value that counts for each row, as an index into the `values` of all sources.

    A later source overrides the data's own label, and must not contradict another later source. An attempt that gave
    no label, such as a skip, counts only where no source has given one.
    """
    inline = sources[0].records
    if len(sources) == 1:
        return inline.value
    label = np.array([meaning.label for meaning in meanings])
    is_attempted = np.array([meaning.is_attempted for meaning in meanings])
    is_decision = (label != UNLABELLED) | np.array([value.status == Status.REMOVED for value in values])
    codes, offset = inline.value.copy(), len(inline.values)
    for index, source in enumerate(sources[1:], 1):
        rows = source.records.row
        earlier, later = codes[rows], offset + source.records.value
        was_overridden = is_decision[earlier] & (earlier >= len(inline.values))
        if (conflicts := was_overridden & is_decision[later] & (label[earlier] != label[later])).any():
            raise ConflictingSources(index, rows[conflicts])
        wins = is_decision[later] | (is_attempted[later] & ~is_decision[earlier])
        codes[rows[wins]] = later[wins]
        offset += len(source.meanings)
    return codes


def _rejected_classes(sources: list[MatchedSource], labels: Array) -> Array:
    rejected = np.full(len(labels), UNLABELLED, np.int32)
    for source in sources:
        classes = np.array([meaning.rejected for meaning in source.meanings], np.int32)
        if classes.max() != UNLABELLED:
            np.maximum.at(rejected, source.records.row, classes[source.records.value])
    rejected[labels != UNLABELLED] = UNLABELLED
    return rejected


def changed_labels(sources: list[MatchedSource], labels: Array) -> Changes:
    """Return the rows that had a label of their own, and now have another or none."""
    original = sources[0].labels
    rows = np.flatnonzero((original != UNLABELLED) & (original != labels))
    first_source = np.zeros(len(rows), int)
    for index in reversed(range(1, len(sources))):
        records = sources[index].records
        first_source[np.isin(rows, records.row[sources[index].labels == labels[records.row]])] = index
    return Changes(rows, first_source, original[rows])


def weigh(resolved: ResolvedLabels, file: "DataFile") -> Design:
    """Return each row's weight, and the rows whose label is missing.

    Weighted sheets give the weights if there are any, and otherwise the data's own columns do. The rows of a
    comparison's sheet were picked out, so they stand for no others, unless the whole file was attempted.
    """
    labelled, has_rejection = resolved.labels != UNLABELLED, resolved.rejected != UNLABELLED
    attempted, picked = resolved.attempted_and_picked()
    if any(source.records.weight is not None for source in resolved.sources):
        design = design_of_rounds(resolved.sources, file.survey.keys, labelled, attempted, picked)
    elif picked.any() and (attempted | picked).all():
        design = Design(None, attempted | picked)
    else:
        design = declared_design(resolved.sources, file, labelled, has_rejection, attempted)
        if (late := picked & labelled & ~design.missing).any():
            weights = np.where(design.missing, 1.0, np.nan) if design.weights is None else design.weights
            design = replace(design, weights=np.where(late, 0, weights))
    missing = design.missing & ~labelled
    return replace(design, missing=missing, blanks=design.blanks + int((missing & ~has_rejection).sum()))
