"""Reduces a row's records to one where the classes are not known, so that only equal spellings show agreement."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from auditor.core.records.rows import Array
from auditor.data.files.names import casefold_label
from auditor.data.labels.records import BLANK, DISPUTED, LabelRecords, LabelValue, Status


def reduce_groups(records: LabelRecords, is_first: Array, decide: Callable[[tuple[int, ...]], int]) -> LabelRecords:
    """Return one record for each group of adjacent ones. `decide` picks the value of a group whose values differ."""
    starts = np.flatnonzero(is_first)
    ends = np.append(starts[1:], len(is_first))
    reduced, decide = records.take(starts), cache(decide)
    differs = np.minimum.reduceat(records.value, starts) != np.maximum.reduceat(records.value, starts)
    for index in np.flatnonzero(differs):
        reduced.value[index] = decide(tuple(records.value[starts[index] : ends[index]].tolist()))
    return reduced


def unanimous(records: LabelRecords) -> LabelRecords:
    """Return one record for each row, with the `agreed_value` of its records."""
    if not records.has_votes:
        return records
    values = [*records.values, DISPUTED]
    codes = {value: code for code, value in reversed(list(enumerate(values)))}

    def decide(group: tuple[int, ...]) -> int:
        return codes[agreed_value([values[code] for code in group])]

    return reduce_groups(replace(records, values=values), records.is_first_of_row, decide)


def agreed_value(values: Sequence[LabelValue]) -> LabelValue:
    """Return the value on which several judgements of one row agree. Any disagreement makes it DISPUTED.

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
