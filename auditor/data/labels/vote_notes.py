"""Notes on what the votes decided, and on the answers that gave no label."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from auditor.core.messages import Message, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.labels.cells import fits_no_class
from auditor.data.labels.records import LabelValue, MatchedRecords, MatchedSource, Status


def set_aside_notes(source: MatchedSource, reasons: Mapping[LabelValue, str], labels: Array) -> Iterator[Message]:
    """Yield a note for each reason why a source's rows were left without a label."""
    if reasons.keys().isdisjoint(source.records.values):
        return
    counts, by_reason = source.records.take(labels[source.records.row] == UNLABELLED).counts, Counter[str]()
    for value, reason in reasons.items():
        by_reason[reason] += counts[value]
    for reason, rows in (+by_reason).items():
        text = f"Rows {reason} count as unlabelled: {rows:,} in {source.records.source.name}."
        yield Message("read_as_unlabelled", text, rows=rows)


def poll_notes(answers: MatchedRecords, votes: MatchedRecords, outcome: MatchedRecords) -> Iterator[Message]:
    """Yield notes on one vote, given all its answers, one of them for each annotator, and one for each row."""
    where = answers.records.source.name
    if rows := _n_repeated(votes.records.row[votes.labels != UNLABELLED]):
        text = f"In $where, {count(rows, 'row has', 'rows have')} labels from several annotators. The majority decides."
        yield Message("majority_decides", text, where=where, rows=rows)
    if rows := _n_labelled_twice(answers):
        text = (
            f"In $where, one annotator labelled the same row more than once, in {count(rows, 'row')}. Their most "
            "frequent answer is their one vote, and if their answers are tied they have none."
        )
        yield Message("annotator_repeated", text, where=where, rows=rows)
    if lost := _unknown_labels(answers) - _unknown_labels(outcome):
        text = "In $where, votes for $labels match no class, and won no row. If they mean a class, use --label-map."
        yield Message("unknown_votes", text, where=where, labels=RowText(*sorted(lost)))


def tie_notes(is_tied: Array, labels: Array, own_labels: Array, file: str) -> Iterator[Message]:
    """Yield notes on the rows whose votes are tied: on their one label, or on some of several."""
    is_disputed = is_tied & (labels == UNLABELLED)
    if rows := int(is_disputed.sum()):
        text = f"Rows whose votes are tied count as unlabelled: {rows:,} in $file."
        if withdrawn := int((is_disputed & (own_labels != UNLABELLED)).sum()):
            text += f" In {withdrawn:,} of them, a tie among the joined labels sets the data's own label aside."
        yield Message("votes_tied", text, file=file, rows=rows, withdrawn=withdrawn)
    if rows := int((is_tied & ~is_disputed).sum()):
        text = f"A label whose votes are tied is left open for its row: in {count(rows, 'row')} of $file."
        yield Message("label_votes_tied", text, file=file, rows=rows)


def _n_repeated(adjacent_rows: Array) -> int:
    return len(np.unique(adjacent_rows[1:][adjacent_rows[1:] == adjacent_rows[:-1]]))


def _n_labelled_twice(answers: MatchedRecords) -> int:
    """Count the rows that one annotator labelled more than once. A file that was given again has a note of its own."""
    records = answers.records
    is_accepted = np.array([value.status == Status.LABELLED for value in records.values])[records.value]
    is_whole_file = np.array([each.file > 0 for each in records.all_annotators])[records.annotator]
    given = records.take(is_accepted & ~is_whole_file & (answers.labels != UNLABELLED))
    pairs = pl.DataFrame({"row": given.row, "annotator": given.annotator})
    return pairs.filter(pairs.is_duplicated())["row"].n_unique()


def _unknown_labels(answers: MatchedRecords) -> set[str]:
    meanings = (answers.meanings[code] for code in np.flatnonzero(np.bincount(answers.records.value)))
    return {name.casefold() for meaning in meanings for name in meaning.unknown if not fits_no_class(name)}
