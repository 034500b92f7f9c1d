"""Resolves the table of label records to one label and one weight for each row.

1. Each source's values are matched with the model's classes.
2. `vote` takes the majority of the data's own annotators, and apart from them that of all the joined files.
3. `override` lets the joined files, or a review, replace the data's own label.
4. `changed_labels` lists the labels that were replaced.
5. `weigh` says how many rows each labelled row stands for. Only an audit takes this step, since a file whose weights
   cannot be worked out can still be sampled again.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from auditor.core.messages import Message
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.files.names import integer_of
from auditor.data.labels.cells import is_no_label
from auditor.data.labels.copies import with_identities
from auditor.data.labels.design import Design, declared_design, design_of_rounds
from auditor.data.labels.records import (
    LabelRecords,
    LabelValue,
    Majority,
    MatchedRecords,
    MatchedSource,
    Meaning,
    Status,
)
from auditor.data.labels.vote_notes import poll_notes, set_aside_notes, tie_notes
from auditor.data.labels.votes import one_vote_each, plurality, pooled, vote

if TYPE_CHECKING:
    from auditor.data.survey import DataFile

Counts = Counter[LabelValue]
MIN_NUMBERED_VOTES = 10
"""With fewer, numbers among class names are taken for stray ones, whoever wrote them."""


class ConflictingSources(Exception):
    """The review with this index in the table contradicts an earlier one in these rows. The caller words the error."""

    def __init__(self, source: int, rows: Array) -> None:
        self.source, self.rows = source, rows


class Matching(NamedTuple):
    meanings: dict[LabelValue, Meaning]  # a value that is left out leaves its rows unlabelled
    notes: list[Message]
    set_aside: Mapping[LabelValue, str] = {}  # for a note: which rows have this value, as in "with several labels"
    majority: Majority = plurality


class Changes(NamedTuple):
    """The rows whose own label was replaced or removed."""

    row: Array
    source: Array  # the first that did so
    before: Array  # the row's own label


@dataclass(frozen=True)
class ResolvedLabels:
    sources: list[MatchedSource]
    values: list[LabelValue]  # the outcomes of all votes
    meanings: list[Meaning]  # one for each value
    codes: Array  # for each row, the index of the value that counts
    labels: Array  # for each row, that value's `Meaning.label`
    rejected: Array  # the class that a row without a label is known not to be, or else UNLABELLED
    changes: Changes
    polls: list[MatchedRecords]  # the votes in the data and those in the joined files, if any row has several
    source_notes: list[list[Message]]
    vote_notes: list[Message]

    @property
    def is_tied(self) -> Array:
        """Marks the rows whose votes are tied, on their one label or on some of several."""
        return np.asarray(np.array([meaning.is_tied for meaning in self.meanings])[self.codes])

    def attempted_and_picked(self) -> tuple[Array, Array]:
        """Mark the rows that somebody worked on, and apart from them those that only a comparison picked out."""
        attempted, picked = np.zeros(len(self.labels), bool), np.zeros(len(self.labels), bool)
        for source in self.sources:
            (picked if source.records.source.role == "comparison" else attempted)[source.attempted_rows] = True
        return attempted, picked & ~attempted


def resolve_labels(table: Sequence[LabelRecords], match: Callable[[int, Counts], Matching]) -> ResolvedLabels:
    """Return each row's label. The table has the data's own labels, for every row, and then joined files or reviews.

    `match` takes a source's index and the number of records with each of its values, and says what the values mean.
    """
    matchings = [_matching(index, records, match) for index, records in enumerate(table)]
    own, *later = (
        MatchedRecords(records, [matching.meanings.get(value, Meaning()) for value in records.values])
        for records, matching in zip(table, matchings, strict=True)
    )
    are_reviews, majority = table[-1].source.role == "review", matchings[-1].majority
    later, notes = (later, []) if are_reviews else with_identities(later)
    sources = [_after_vote(answers, majority) for answers in (own, *later)]
    layers = sources if are_reviews or len(later) < 2 else [sources[0], _after_vote(pooled(later), majority)]

    values = [value for layer in layers for value in layer.records.values]
    meanings = [meaning for layer in layers for meaning in layer.meanings]
    codes = override(layers, values, meanings)
    labels = np.array([meaning.label for meaning in meanings], np.int32)[codes]
    rejected, polls = _rejected_classes(layers, labels), []
    for layer in layers:
        if layer.answers.records.has_votes:
            polls.append(layer.votes)
            notes += poll_notes(layer.answers, layer.votes, layer)
    if polls:
        is_tied = np.array([meaning.is_tied for meaning in meanings])[codes]
        rejected[is_tied] = UNLABELLED
        notes += tie_notes(is_tied, labels, sources[0].labels, own.records.source.name or "the recheck")
    source_notes = [
        [*matching.notes, *set_aside_notes(source, matching.set_aside, labels)]
        for source, matching in zip(sources, matchings, strict=True)
    ]
    changes = changed_labels(sources, labels)
    return ResolvedLabels(sources, values, meanings, codes, labels, rejected, changes, polls, source_notes, notes)


def _matching(index: int, records: LabelRecords, match: Callable[[int, Counts], Matching]) -> Matching:
    """Match a source's values. If some of its annotators write only numbers, those are matched apart from the names."""
    counts = records.counts
    if not records.annotators:
        return match(index, counts)
    labels = [[name for name in value.present if not is_no_label(name)] for value in records.values]
    has_name = np.array([any(integer_of(name) is None for name in names) for names in labels])
    has_numbers = np.array(list(map(bool, labels))) & ~has_name
    naming, numbering = (records.annotator[marked[records.value]] for marked in (has_name, has_numbers))
    if len(numbering) < MIN_NUMBERED_VOTES or not len(naming) or np.isin(numbering, naming).any():
        return match(index, counts)
    numbers = Counter({records.values[code]: counts[records.values[code]] for code in np.flatnonzero(has_numbers)})
    by_name, by_number = match(index, counts - numbers), match(index, +numbers)
    return by_name._replace(meanings=by_name.meanings | by_number.meanings, notes=by_name.notes + by_number.notes)


def _after_vote(answers: MatchedRecords, majority: Majority) -> MatchedSource:
    votes = one_vote_each(answers)
    outcome = vote(votes, majority)
    return MatchedSource(outcome.records, outcome.meanings, answers, votes, majority)


def override(sources: list[MatchedSource], values: list[LabelValue], meanings: list[Meaning]) -> Array:
    """Return the value that counts for each row, as an index into the `values` of all sources.

    A later source overrides the data's own label, and must not contradict another later source. A tie overrides too,
    since it puts that label in doubt. A skip counts only where no source has decided anything.
    """
    inline = sources[0].records
    if len(sources) == 1:
        return inline.value
    label = np.array([meaning.label for meaning in meanings])
    is_attempted = np.array([meaning.is_attempted for meaning in meanings])
    is_decision = (label != UNLABELLED) | np.array(
        [value.status in (Status.REMOVED, Status.DISPUTED) for value in values]
    )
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
