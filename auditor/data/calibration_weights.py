"""Weights the calibration rows. Each period's sheets are weighted as its audit does, and the periods are added up."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from auditor.core.messages import InputError, Message, RowText
from auditor.core.phrases import count, names, percent
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array
from auditor.core.records.sample import SampleMark, sheet_position
from auditor.data.calibration_file import WITH_THEIR_DATA, FilledSheets, SampledPeriods
from auditor.data.labelled import LabelledFile
from auditor.data.labels.design import Design, checked_weights, design_of_rounds
from auditor.data.labels.records import LabelSource, MatchedSource
from auditor.data.labels.resolve import weigh

RECHECKS = (
    "The baseline rests on the trusted labels of rechecks. The tests for change read an audit's first labels, so "
    "errors in those can look like a drop."
)


class CalibrationWeights(NamedTuple):
    weights: Array  # for each row of the file; 0 unless it has a label that stands for some rows
    blanks: Array  # the rows that the labellers reached, and left without a label
    notes: list[Message]


class Period(NamedTuple):
    """The rows that one or more rounds of sampling were drawn from, as far as the file has them."""

    name: str
    rows: Array
    design: Design


def weigh_calibration(data: LabelledFile) -> CalibrationWeights | None:
    """Return the rows' weights, or None if the rows are taken to be a uniform sample."""
    file, labelled = data.file, data.labels != UNLABELLED
    notes, weights = list[Message](), np.zeros(len(labelled))
    if isinstance(file, FilledSheets):
        assert file.survey.weights is not None
        weights = checked_weights(file.survey.weights, labelled, file.name, lambda row: file.row(row).frame)
        periods = list(_periods_of_sheets(data, file, weights))
        notes += _notes_on_sheets(file)
    elif isinstance(file, SampledPeriods) and any(sheet.mark for sheet in file.label_files):
        periods = list(_periods_of_files(data, file))
        if file.has_rechecks:
            notes.append(Message("calibrated_on_rechecks", RECHECKS))
    elif (design := weigh(data.resolved, file)).weights is not None:
        periods = [Period(file.name, np.ones(len(labelled), bool), design)]
    else:
        return None
    blanks = np.zeros(len(labelled), bool)
    for period in periods:
        assert period.design.weights is not None
        weights = np.where(period.rows, period.design.weights, weights)
        blanks |= period.rows & period.design.missing & ~labelled
    weights = np.nan_to_num(weights)
    notes += _notes_on_periods(periods, data, weights * labelled)
    notes += _notes_on_rows(data, weights, blanks)
    return CalibrationWeights(weights * labelled, blanks, notes)


def _periods_of_sheets(data: LabelledFile, file: FilledSheets, weights: Array) -> Iterator[Period]:
    """Yield each period that has a sheet. Rows without a mark are in none, and keep the weight that they state."""
    (source,) = data.resolved.sources
    samples = defaultdict[str, dict[SampleMark, list[int]]](lambda: defaultdict(list))
    for row in np.unique(file.first_copies).tolist():
        if mark := file.marks[row]:
            samples[mark.texts][mark].append(row)

    def as_sheet(mark: SampleMark, rows: list[int]) -> MatchedSource:
        positions = np.array([sheet_position(file.mark_texts[row]) for row in rows]) if mark.labelled_texts else None
        # A saved sheet may have changed a text, so the rows that were labelled before are known by their number alone.
        sheet = LabelSource(file.dataset.file_of_row(rows[0]), "file", mark._replace(labelled_texts=None))
        records = replace(source.records.take(np.array(rows)), source=sheet, weight=weights[rows], position=positions)
        return replace(source, records=records)

    nothing = np.zeros(len(weights), bool)
    for rounds in samples.values():
        sheets, rows = [as_sheet(*each) for each in rounds.items()], nothing.copy()
        rows[np.concatenate(list(rounds.values()))] = True
        name = sheets[-1].records.source.name
        try:
            design = design_of_rounds(sheets, data.keys, rows & (data.labels != UNLABELLED), nothing, nothing)
        except InputError:
            latest = max(rounds, key=lambda mark: mark.labelled_before)
            raise InputError(
                "earlier_labels_missing",
                f"{file.dataset.file_of_row(rounds[latest][0])} was drawn when {count(latest.labelled_before, 'row')} "
                "of its file had a label, and stands only for the others. If those labels are in an earlier sheet, "
                f"give that too. Otherwise they are in the data. {WITH_THEIR_DATA}",
            ) from None
        yield Period(name, rows, design)


def _periods_of_files(data: LabelledFile, file: SampledPeriods) -> Iterator[Period]:
    attempted, picked = data.resolved.attempted_and_picked()
    for period in dict.fromkeys(sheet.mark.texts for sheet in file.label_files if sheet.mark):
        (name, span), rows = file.periods[period], np.zeros(len(attempted), bool)
        rows[span] = True
        sources = [replace(each, records=each.records.take(rows[each.records.row])) for each in data.resolved.sources]
        sources = [source for source in sources if len(source.records.row)]
        labelled = rows & (data.labels != UNLABELLED)
        yield Period(name, rows, design_of_rounds(sources, data.keys, labelled, attempted, picked, own=rows * 1.0))


def _notes_on_sheets(file: FilledSheets) -> Iterator[Message]:
    if copied := int((np.bincount(file.first_copies) > 1).sum()):
        text = f"{count(copied, 'row is', 'rows are')} in several copies of a sheet. Each counts once, by majority."
        yield Message("sheet_copies", text, rows=copied)
    if any(mark and mark.is_recheck for mark in file.marks):
        yield Message("calibrated_on_rechecks", RECHECKS)


def _notes_on_periods(periods: list[Period], data: LabelledFile, weights: Array) -> Iterator[Message]:
    if partial := [period.name for period in periods if period.design.sheet_progress < 1]:
        text = f"The labelling of {names(partial)} is not finished, so each label there stands for more rows."
        yield Message("sheets_partly_filled", text)
    if isinstance(data.file, SampledPeriods):
        empty = [name for name, rows in data.file.periods.values() if not weights[rows].any()]
    else:
        empty = [period.name for period in periods if not weights[period.rows].any()]
    if empty:
        text = f"There are no sampled labels for {names(empty)}, so the baseline does not represent those rows."
        yield Message("sheets_not_filled", text)
    if deleted := sum(period.design.deleted for period in periods):
        text = f"{count(deleted, 'row was', 'rows were')} drawn for labelling, and taken out of the sheets."
        yield Message("sheet_rows_deleted", text)


def _notes_on_rows(data: LabelledFile, weights: Array, blanks: Array) -> Iterator[Message]:
    labelled, unknown = data.labels != UNLABELLED, (data.labels == UNKNOWN) & (weights > 0)
    total = weights[labelled | blanks].sum()
    if blanks.any():
        yield Message(
            "blank_rows_left_out",
            f"{count(blanks.sum(), 'row was', 'rows were')} left blank or disputed, with "
            f"{percent(weights[blanks].sum() / total)} of the weight. The figures and guarantees leave such rows out.",
        )
    if unknown.any():
        yield Message(
            "unknown_labels_count_as_errors",
            f"{count(unknown.sum(), 'row has', 'rows have')} a label that the model lacks ($labels), with "
            f"{percent(weights[unknown].sum() / total)} of the weight. As in an audit, those are errors of the model.",
            labels=RowText(*data.unknown_among(unknown)),
        )
    if unweighted := int((labelled & (weights == 0)).sum()):
        text = f"{count(unweighted, 'label is', 'labels are')} left out, since no sample gives a weight there."
        yield Message("labels_without_weight", text)
