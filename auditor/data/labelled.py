"""A dataset whose labels are matched to the classes."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl

from auditor.core.errors import InputError, without_values
from auditor.core.messages import WITHHELD, Note, listing
from auditor.core.phrases import count
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array, Encoded, Rows
from auditor.core.settings import Settings
from auditor.data.coded import CodedColumn, CodedSets
from auditor.data.files.dataset import Dataset
from auditor.data.labels.cells import DISPUTED, REJECTED, SEVERAL, is_blank
from auditor.data.labels.joined import JoinedLabels
from auditor.data.labels.list_matching import resolve_label_sets, with_names_withheld
from auditor.data.labels.matching import LabelMap, resolve_labels
from auditor.data.survey import DataFile, Survey
from auditor.data.withheld import withheld_names


class RowEncoder(Protocol):
    @property
    def is_sentence_encoder(self) -> bool: ...

    def __call__(self, rows: Rows) -> Encoded: ...


@dataclass(frozen=True)
class LabelSource:
    """The data's own column or a joined file, as the numbers of the data's rows."""

    labelled: Array
    seen: Array  # those too, and the rows that somebody marked without giving a class
    picked: bool = False  # `compare` chose its rows, so they stand for no others


@dataclass(frozen=True)
class LabelledFile:
    file: DataFile
    classes: list[str]  # as the model or the labels have them
    shown_classes: list[str]  # without any that may be a withheld text
    labels: Array  # each row's class or a hash of its several labels, or UNLABELLED or UNKNOWN
    written: CodedColumn  # each row's label as its file has it, or what is shown in its place
    notes: list[Note]
    replaced: Array  # the rows whose own label, a class, gave way to another from a joined file
    sources: list[LabelSource]  # the data's own column, and then each joined file
    rejected: Array  # the class that a row without a label is known not to be, or else UNLABELLED

    @property
    def keys(self) -> Array:
        return self.file.survey.keys

    @property
    def dataset(self) -> Dataset:
        return self.file.dataset

    @property
    def survey(self) -> Survey:
        return self.file.survey

    @property
    def unknown(self) -> dict[str, int]:
        return self.unknown_among(True)

    def unknown_among(self, mask: Array | bool) -> dict[str, int]:
        """Counts the labels that are no class."""
        if isinstance(self.written, CodedSets):
            named = self.written.name_counts(mask)
            return {name: named[name] for name in sorted(named.keys() - self.classes)}
        counts = np.bincount(self.written.codes[(self.labels == UNKNOWN) & mask], minlength=len(self.written.values))
        rows = Counter[str]()
        for place in np.flatnonzero(counts):
            rows[self.written.values[place]] += int(counts[place])
        return dict(sorted(rows.items()))

    @property
    def disputed(self) -> int:
        """Rows that have no label, since their annotators disagree."""
        marks = [place for place, value in enumerate(self.written.values) if value == DISPUTED]
        return int(np.isin(self.written.codes, marks).sum()) if marks else 0

    def with_labels(self, frame: pl.DataFrame, numbers: Array) -> pl.DataFrame:
        """The frame of these rows, with the labels that were joined and without those that are withheld."""
        return frame.with_columns(**self.written.columns(numbers))


def match_labels(file: DataFile, classes: list[str], settings: Settings, encoding: RowEncoder) -> LabelledFile:
    """Each file's labels are read on their own: one may have numbers where another has names.

    The encoding runs only to word a refusal, with the mapping that its predictions suggest.
    """

    def predictions() -> tuple[list[str | None], Array]:
        rows = file.sample()
        encoded = encoding(rows)
        predicted = encoded.predicted if encoded.answers is None else encoded.answers
        return rows.frame["label"].filter(predicted >= 0).to_list(), predicted[predicted >= 0]

    def resolved(column: CodedColumn, table: Dataset) -> LabelMap:
        if table.multi_label:
            found = resolve_label_sets(column.counts, classes, settings.label_map, table, file.dataset.label_names)
            safe = {*classes, *settings.label_map, "?"}  # any other name may be a piece of a pasted text
            notes = [file.disclosure.quote(note, without_values(str(note), safe)) for note in found.notes]
            return replace(found, notes=notes)
        return resolve_labels(
            column.counts,
            classes,
            settings.label_map,
            file=table.name,
            label_names=table.label_names or file.dataset.label_names,
            predictions=predictions if table is file.dataset else None,
            reordered=bool(file.dataset.scores),
        )

    own = file.survey.columns["label"]
    mapping = resolved(own, file.dataset)
    sets = [mapping.sets.get(value) for value in own.values]
    labels, blank, rejected = _read(own, mapping)
    sources = [LabelSource(_numbers(labels != UNLABELLED), _numbers((labels != UNLABELLED) | blank))]
    values, notes = list(own.values), list(mapping.notes)
    codes = own.codes.copy() if file.joined else own.codes
    replaced_rows = [np.empty(0, np.int64)]
    from_files = np.zeros(len(labels) if file.joined else 0, bool)
    for each in file.joined:
        mapping = resolved(each.column, each.file.table)
        sets += [mapping.sets.get(value) for value in each.column.values]
        given, blank, not_this = _read(each.column, mapping)
        places, filled = each.places[given != UNLABELLED], given != UNLABELLED
        replaced = (labels[places] != UNLABELLED) & (labels[places] != given[filled])
        if (clash := replaced & from_files[places]).any():
            ids = listing(each.file.rows["id"].filter(filled).filter(clash), 4)
            raise InputError(f"{each.name} and an earlier --labels file give {ids} different labels. Keep one of each.")
        replaced_rows.append(places[replaced & (labels[places] >= 0)])
        labels[places], codes[places], from_files[places] = given[filled], len(values) + each.column.codes[filled], True
        marked = blank & (labels[each.places] == UNLABELLED)
        codes[each.places[marked]] = len(values) + each.column.codes[marked]
        rejected[each.places] = np.maximum(rejected[each.places], not_this)
        sources.append(LabelSource(places, each.places[filled | blank], each.file.is_from_comparison))
        values += each.column.values
        notes += [_joined_note(each, len(places), int(replaced.sum())), *mapping.notes]

    made_classes = encoding.is_sentence_encoder and not settings.classes
    plain = LabelledFile(
        file,
        classes,
        classes,
        labels,
        CodedSets(values, codes, sets) if file.dataset.multi_label else CodedColumn(values, codes),
        [*file.dataset.notes, *notes],
        np.concatenate(replaced_rows),
        sources,
        np.where(labels == UNLABELLED, rejected, UNLABELLED),
    )
    return plain if file.disclosure.shows_text else _withholding(plain, made_classes, settings)


def _read(column: CodedColumn, mapping: LabelMap) -> tuple[Array, Array, Array]:
    """Each row's class, whether it was marked without one, and the class that it is known not to be."""
    index = mapping.index
    marks = [
        index[value] == UNLABELLED and (is_blank(value) or value.startswith(REJECTED) or value in mapping.unanswered)
        for value in column.values
    ]
    rejected = column.indices(dict.fromkeys(column.values, UNLABELLED) | mapping.rejected)
    return column.indices(index), np.array([*marks, False])[column.codes], rejected


def _numbers(rows: Array) -> Array:
    return np.flatnonzero(rows).astype(np.uint32)


def _joined_note(joined: JoinedLabels, labelled: int, replaced: int) -> str:
    note = f"{joined.name}: {count(labelled, 'label')} joined by id, and {len(joined.places) - labelled:,} left blank."
    if (mark := joined.file.mark) and mark.drawn > len(joined.places):
        note += f" It holds {len(joined.places):,} of the {mark.drawn:,} rows that were drawn."
    if "weight" in joined.file.columns:
        note += f' Its column "{joined.file.columns["weight"]}" gives the weights.'
    return note + (f" {replaced:,} of them replace another label in the data." if replaced else "")


def _withholding(data: LabelledFile, made_classes: bool, settings: Settings) -> LabelledFile:
    """Unknown labels may be texts. So may classes, where the labels made them."""
    known, doubtful = data.labels >= 0, data.unknown
    if made_classes:
        sizes = np.bincount(data.labels[known], minlength=len(data.classes))
        doubtful |= dict(zip(data.classes, sizes.tolist(), strict=True))
    cells = data.written.cell_sizes(True) if isinstance(data.written, CodedSets) else []
    withheld = withheld_names(doubtful, data.file, settings, data.classes, cells)
    notes = [note for note in data.notes if not any(f'"{label[:80]}' in str(note) for label in withheld)]
    if isinstance(data.written, CodedSets):
        return replace(data, written=with_names_withheld(data.written, withheld), notes=notes)
    classes = [withheld.get(name, name) for name in data.classes]
    meaning = np.full(len(data.written.values), -1)
    meaning[data.written.codes[known]] = data.labels[known]
    for value, label in zip(data.written.values, meaning, strict=True):
        if label >= 0 and data.classes[label] in withheld:
            withheld[value] = classes[label]
    for mark in (SEVERAL, REJECTED):  # what follows these was matched with no class, and may be anything
        withheld |= {value: mark + WITHHELD for value in data.written.values if value.startswith(mark)}
    values = [withheld.get(value, value) for value in data.written.values]
    return replace(data, shown_classes=classes, written=CodedColumn(values, data.written.codes), notes=notes)
