"""Decides a row's label by majority. Votes are compared by what they mean, so their spelling makes no difference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.data.files.names import casefold_label
from auditor.data.labels.cells import fits_no_class
from auditor.data.labels.records import (
    BLANK,
    DISPUTED,
    Annotator,
    Answer,
    LabelRecords,
    LabelSource,
    Majority,
    MatchedRecords,
    Meaning,
)
from auditor.data.labels.unanimity import reduce_groups

TIE = Answer(DISPUTED, Meaning(is_attempted=True, is_tied=True))


class Choice(NamedTuple):
    """What an answer votes for. Two answers with the same choice agree."""

    classes: tuple[str, ...] = ()
    unknown: frozenset[str] = frozenset()
    unanswered: tuple[str, ...] = ()
    rejected: int = UNLABELLED


def choice_of(meaning: Meaning) -> Choice | None:
    """Return None for an answer that is no vote, such as a blank, a skip or a question mark."""
    if meaning.label == UNLABELLED and meaning.rejected == UNLABELLED:
        return None
    unknown = (NO_CLASS_FITS if fits_no_class(name) else casefold_label(name) for name in meaning.unknown)
    return Choice(meaning.classes, frozenset(unknown), meaning.unanswered, meaning.rejected)


def choice_codes(answers: MatchedRecords, codes: dict[Choice, int]) -> Array:
    """Return the code of each record's choice, or -1 if it is no vote. New choices are added to `codes`."""
    choices = map(choice_of, answers.meanings)
    by_value = [-1 if choice is None else codes.setdefault(choice, len(codes)) for choice in choices]
    return np.array(by_value, np.int64)[answers.records.value]


def plurality(answers: Sequence[Answer]) -> Answer:
    """Return the answer with the most votes, or TIE. Each rejection of a class cancels one vote for it.

    If no label is left, a rejection wins over a skip, and that over a blank.
    """
    rejections = Counter(each.meaning.rejected for each in answers if each.meaning.rejected != UNLABELLED)
    supporters: dict[Choice | None, list[Answer]] = {}
    for answer in answers:
        if answer.meaning.label != UNLABELLED:
            supporters.setdefault(choice_of(answer.meaning), []).append(answer)
    support = {choice: len(group) - rejections[group[0].meaning.label] for choice, group in supporters.items()}
    most = max(support.values(), default=-1)
    leaders = [supporters[choice] for choice, votes in support.items() if votes == most]
    if most > 0 and len(leaders) == 1:
        return min(leaders[0], key=lambda each: each.value)  # the spelling must not depend on the order of the answers
    if most >= 0:
        return TIE
    if rejections:
        return max(answers, key=lambda each: rejections[each.meaning.rejected])
    return max(answers, key=lambda each: (each.meaning.is_tied, each.meaning.is_attempted, each.value != BLANK))


def one_vote_each(answers: MatchedRecords) -> MatchedRecords:
    """Return one record for each annotator of each row: the answer that they gave most often, or else TIE."""
    records = answers.records
    if not records.annotators or not records.has_votes:
        return answers
    records = records.take(np.lexsort((records.annotator, records.row)))
    is_first = records.is_first_of_row | np.append(True, records.annotator[1:] != records.annotator[:-1])
    return _decided(MatchedRecords(records, answers.meanings), is_first, plurality)


def vote(votes: MatchedRecords, majority: Majority) -> MatchedRecords:
    """Return one record for each row, with the answer that its votes decide on."""
    return _decided(votes, votes.records.is_first_of_row, majority) if votes.records.has_votes else votes


def _decided(answers: MatchedRecords, is_first: Array, majority: Majority) -> MatchedRecords:
    given = list(map(Answer, answers.records.values, answers.meanings))
    outcomes: dict[Answer, int] = {}  # their codes follow those of the given answers

    def decide(group: tuple[int, ...]) -> int:
        return len(given) + outcomes.setdefault(majority([given[code] for code in group]), len(outcomes))

    records = reduce_groups(answers.records, is_first, decide)
    values, meanings = zip(*given, *outcomes, strict=True)
    return MatchedRecords(replace(records, values=list(values)), list(meanings))


def pooled(files: Sequence[MatchedRecords]) -> MatchedRecords:
    """Return the answers of several files as those of one, without their blanks."""
    if len(files) == 1:
        return files[0]
    answers, annotators, columns = {Answer(BLANK, Meaning()): 0}, dict[Annotator, int](), []
    for file in files:
        records = file.records.take(file.records.value > 0)
        answer_codes = [answers.setdefault(each, len(answers)) for each in map(Answer, records.values, file.meanings)]
        annotator_codes = [annotators.setdefault(each, len(annotators)) for each in records.annotators]
        annotator, value = np.array(annotator_codes, np.uint32), np.array(answer_codes, np.int32)
        columns.append((records.row, annotator[records.annotator], value[records.value]))
    row, annotator, value = map(np.concatenate, zip(*columns, strict=True))
    values, meanings = zip(*answers, strict=True)
    is_trusted = files[0].records.source.is_trusted
    source = LabelSource(f"the {'recheck' if is_trusted else 'joined'} files", "file", is_trusted=is_trusted)
    records = LabelRecords(source, list(values), row, annotator, value, annotators=list(annotators))
    return MatchedRecords(records.take(row.argsort(stable=True)), list(meanings))
