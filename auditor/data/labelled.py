"""Matches a data file's labels and logged predictions with the classes, and turns lists of labels into matrices."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

from auditor.core.disclosure import NO_CLASS
from auditor.core.messages import Message, RowText
from auditor.core.phrases import count
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.rows import OPEN, OPEN_LABELS, UNLABELLED, Array, Encoded, Rows
from auditor.core.settings import RunPlan
from auditor.data.files.dataset import Dataset
from auditor.data.labels.matching import NameMatcher
from auditor.data.labels.records import DISPUTED, Meaning
from auditor.data.labels.reliability import vote_quality
from auditor.data.labels.resolve import ResolvedLabels
from auditor.data.survey import CodedColumn, DataFile, Survey
from auditor.data.withheld import withheld_names

FREE_TEXT_NOTES = ("titles_left_out", "sheet_read")
"""These notes quote what people type around a table: lines above its header, and its sheet's name."""
PREDICTION_SHOWN = 200  # characters


class RowEncoder(Protocol):
    @property
    def is_sentence_encoder(self) -> bool: ...

    def __call__(self, rows: Rows) -> Encoded: ...


@dataclass(frozen=True)
class LabelledFile:
    file: DataFile
    classes: list[str]  # as the model or the labels have them
    shown_classes: list[str]  # without any that may be a withheld text
    resolved: ResolvedLabels
    notes: list[Message]
    trusted: "LabelledFile | None" = field(default=None, kw_only=True)  # the same file with a recheck's labels alone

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
    def labels(self) -> Array:
        """Each row's class or a hash of its set of labels, or UNLABELLED or UNKNOWN."""
        return self.resolved.labels

    @property
    def replaced(self) -> Array:
        """The rows whose own label, a class, a joined file replaced by another, or set aside by a tie."""
        return np.asarray(self.resolved.changes.row[self.resolved.changes.before >= 0])

    @property
    def disputed(self) -> int:
        """The number of rows that have no label because their votes are tied."""
        return int(np.array([value == DISPUTED for value in self.resolved.values])[self.resolved.codes].sum())

    @property
    def vote_quality(self) -> LabelQuality:
        """How well the annotators agree."""
        return vote_quality(self.resolved, len(self.classes), self.file.disclosure)

    @property
    def unknown(self) -> dict[str, int]:
        return self.unknown_among(slice(None))

    def unknown_among(self, rows: Array | slice) -> dict[str, int]:
        """Return how many of these rows have each label that is no class."""
        counts = Counter[str]()
        for names, size in self.unknown_cells(rows):
            counts.update(dict.fromkeys(names, size))
        return dict(sorted(counts.items()))

    def unknown_cells(self, rows: Array | slice) -> list[tuple[tuple[str, ...], int]]:
        """Return the labels that are no class in each distinct cell, with its number of these rows."""
        sizes = zip(self.resolved.meanings, np.bincount(self.resolved.codes[rows]).tolist(), strict=False)
        return [(meaning.unknown, size) for meaning, size in sizes if meaning.unknown and size]

    def label_columns(self, numbers: Array) -> pl.DataFrame:
        """Return these rows' labels for the row table and, if the file has any, their unanswered labels."""
        return self._columns_by_value[self.resolved.codes[numbers]]

    def with_labels(self, frame: pl.DataFrame, numbers: Array) -> pl.DataFrame:
        """Return the frame of these rows with their resolved labels. A single one is spelt as in its file."""
        spelt = self._spellings_by_value[self.resolved.codes[numbers]]
        return frame.with_columns(self.label_columns(numbers).with_columns(label=spelt))

    @cached_property
    def _columns_by_value(self) -> pl.DataFrame:
        meanings = self.resolved.meanings
        columns = {"label": self.file.scheme.column(name_lists(meaning.names for meaning in meanings))}
        if any(meaning.unanswered for meaning in meanings):
            columns[OPEN_LABELS] = name_lists(meaning.unanswered for meaning in meanings)
        return pl.DataFrame(columns)

    @cached_property
    def _spellings_by_value(self) -> pl.Series:
        spellings = ([each.spelling] if each.spelling else each.names for each in self.resolved.meanings)
        return self.file.scheme.column(name_lists(spellings))


def match_labels(file: DataFile, classes: list[str], plan: RunPlan, encoding: RowEncoder | None) -> LabelledFile:
    """Resolve the first labels of the file and of those that are joined to it, and apart from them any trusted ones.

    The encoding runs only to word an error, with the mapping that its predictions suggest.
    """
    data = _resolve_sources(file, classes, plan, encoding, trusted=False)
    if any(joined.is_trusted for joined in file.label_files):
        trusted = _resolve_sources(file, classes, plan, None, trusted=True)
        data = replace(data, notes=[*data.notes, *trusted.notes], trusted=trusted)
    data = replace(data, notes=[*file.dataset.notes, *data.notes])
    if file.disclosure.shows_text or encoding is None:
        return data
    return _redacted(data, plan, classes_are_labels=encoding.is_sentence_encoder and not plan.classes)


def _resolve_sources(
    file: DataFile, classes: list[str], plan: RunPlan, encoding: RowEncoder | None, *, trusted: bool
) -> LabelledFile:
    def predictions() -> tuple[list[str | None], Array]:
        assert encoding is not None
        rows = file.sample()
        encoded = encoding(rows)
        predicted = encoded.predicted if encoded.answers is None else encoded.answers
        return rows.frame["label"].filter(predicted >= 0).to_list(), predicted[predicted >= 0]

    resolved = file.resolve(classes, plan.label_map, predictions if encoding else None, trusted=trusted)
    notes = list(resolved.source_notes[0])
    for index, table in enumerate(file.label_tables(trusted=trusted)[1:], 1):
        notes += [_label_file_note(resolved, index, table), *resolved.source_notes[index]]
    notes += [file.disclosure.quote(note, note.redacted(())) for note in resolved.vote_notes]
    return LabelledFile(file, classes, classes, resolved, notes)


def _label_file_note(resolved: ResolvedLabels, index: int, table: Dataset) -> Message:
    source = resolved.sources[index]
    name, _, mark, is_trusted, _ = source.records.source
    rows, labelled = len(source.records.row), int((source.labels != UNLABELLED).sum())
    noun = "trusted label" if is_trusted else "label"
    tied = source.records.counts[DISPUTED]
    ties = f" {count(tied, 'row')} tied," if tied else ""
    text = f"{name}: {count(labelled, noun)} joined by id,{ties} and {rows - labelled - tied:,} left blank."
    if mark and mark.drawn > rows:
        text += f" It holds {rows:,} of the {mark.drawn:,} rows that were drawn."
    if "weight" in table.columns:
        text += " Its column $column gives the weights."
    has_new_label = resolved.labels[resolved.changes.row] != UNLABELLED
    if replaced := int((has_new_label & (resolved.changes.source == index)).sum()):
        text += f" {replaced:,} of them replace another label in the data."
    return Message("labels_joined", text, column=RowText(table.columns.get("weight", "")))


def _redacted(data: LabelledFile, plan: RunPlan, *, classes_are_labels: bool) -> LabelledFile:
    """Return the file without the labels that may be row text: unknown ones, and classes that came from labels."""
    row_counts, cells = data.unknown, data.unknown_cells(slice(None))
    if data.trusted:
        row_counts |= {name: rows for name, rows in data.trusted.unknown.items() if name not in row_counts}
        cells += data.trusted.unknown_cells(slice(None))
    if classes_are_labels:
        sizes = np.bincount(data.labels[data.labels >= 0], minlength=len(data.classes))
        row_counts |= dict(zip(data.classes, sizes.tolist(), strict=True))
    withheld = withheld_names(row_counts, data.file, plan, data.classes, cells)

    def shown(name: str) -> str:
        return withheld.get(name, name)

    def renamed(labels: LabelledFile) -> LabelledFile:
        resolved = replace(labels.resolved, meanings=[each.renamed(shown, shown) for each in labels.resolved.meanings])
        return replace(labels, shown_classes=list(map(shown, labels.classes)), resolved=resolved)

    notes = [note for note in data.notes if not _mentions(note, withheld)]
    notes = [note.redacted(()) if note.kind in FREE_TEXT_NOTES else note for note in notes]
    return replace(renamed(data), notes=notes, trusted=data.trusted and renamed(data.trusted))


def _mentions(value: object, names: Collection[str]) -> bool:
    """Return whether a note, or one of its values, holds any of these names as row text."""
    if isinstance(value, Message):
        return any(_mentions(inner, names) for inner in value.values.values())
    return isinstance(value, RowText) and any(text in names for text in value.values)


def logged_predictions(data: LabelledFile, plan: RunPlan) -> tuple[CodedColumn | None, list[Message]]:
    """Return each row's prediction as the row table shows it, and notes on how the predictions were read."""
    if (records := data.survey.predictions) is None:
        return None, []
    dataset, shown_classes = data.dataset, dict(zip(data.classes, data.shown_classes, strict=True))
    matcher = NameMatcher(data.classes, plan.label_map, dataset.name, dataset.label_names, bool(dataset.scores))
    meanings, notes, *_ = data.file.scheme.match_predictions(records.counts, matcher, dataset)

    def shown_unknown(name: str) -> str:
        return data.file.disclosure.quote(name[:PREDICTION_SHOWN], NO_CLASS)

    shown = [
        meanings.get(value, Meaning()).renamed(shown_classes.__getitem__, shown_unknown) for value in records.values
    ]
    withheld = set(data.classes) - set(data.shown_classes)
    notes = [note for note in notes if not _mentions(note, withheld)]
    return CodedColumn(data.file.scheme.column(name_lists(each.names for each in shown)), records.value), notes


def name_lists(rows: Iterable[Sequence[str] | None]) -> pl.Series:
    return pl.Series([None if names is None else list(names) for names in rows], dtype=pl.List(pl.String))


def name_table(lists: pl.Series, names: list[str]) -> Array:
    """Return rows x names: which of the names each row's list holds."""
    pairs = lists.alias("name").to_frame().with_row_index("row").explode("name")
    pairs = pairs.with_columns(pl.col("name").cast(pl.Enum(names), strict=False).to_physical()).drop_nulls()
    table = np.zeros((len(lists), len(names)), bool)
    table[pairs["row"].to_numpy(), pairs["name"].to_numpy()] = True
    return table


def truth_table(rows: pl.DataFrame, classes: list[str]) -> Array:
    """Return rows x labels of APPLIES, ABSENT or OPEN. All labels of an unlabelled row are open."""
    truth = name_table(rows["label"], classes).astype(np.int8)
    truth[rows["label"].is_null().to_numpy()] = OPEN
    if OPEN_LABELS in rows:
        truth[name_table(rows[OPEN_LABELS], classes)] = OPEN
    return truth
