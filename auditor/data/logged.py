"""The answers that production gave, whether their column was named or only lies in the file."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from auditor.core.disclosure import NO_CLASS
from auditor.core.messages import Note
from auditor.core.records.rows import SLICE, UNLABELLED, Array
from auditor.core.settings import Settings
from auditor.data.coded import CodedColumn, CodedSets, LabelSet
from auditor.data.columns.model_columns import is_named_for_people
from auditor.data.files.names import NameIndex
from auditor.data.files.values import BadValue, as_name
from auditor.data.labelled import LabelledFile
from auditor.data.labels.list_matching import resolve_label_sets, with_names_withheld
from auditor.data.labels.matching import resolve_predictions

ANSWER_SHOWN = 200
YES_OR_NO = ({"true": 1, "false": 0}, {"1": 1, "0": 0}, {"yes": 1, "no": 0})


def logged_answers(data: LabelledFile, settings: Settings) -> tuple[CodedColumn | None, list[Note]]:
    """Returns each row's answer as a class's name or as it may be shown, and notes on how they were read."""
    if (column := data.survey.columns.get("prediction")) is None:
        return None, []
    dataset = data.dataset
    if dataset.multi_label:
        return _logged_lists(data, column, settings)
    matched = resolve_predictions(
        column.counts,
        data.classes,
        settings.label_map,
        file=dataset.name,
        label_names=dataset.label_names,
        reordered=bool(dataset.scores),
    )
    shown = [
        data.shown_classes[place]
        if (place := matched.index[value]) >= 0
        else data.file.disclosure.quote(value[:ANSWER_SHOWN], NO_CLASS)
        for value in column.values
    ]
    return CodedColumn(shown, column.codes), matched.notes


def _logged_lists(data: LabelledFile, column: CodedColumn, settings: Settings) -> tuple[CodedSets, list[Note]]:
    """Where production logged nothing, it gave no label."""
    dataset = data.dataset
    matched = resolve_label_sets(column.counts, data.classes, settings.label_map, dataset, None, "prediction")
    sets: list[LabelSet | None] = [matched.sets.get(value) or LabelSet([], []) for value in [*column.values, ""]]
    codes = np.where(column.codes < 0, len(column.values), column.codes)
    logged = CodedSets([*column.values, ""], codes, sets)
    strays = logged.name_counts(True).keys() - data.classes
    shown = {name: data.file.disclosure.quote(name[:ANSWER_SHOWN], NO_CLASS) for name in strays}
    return with_names_withheld(logged, shown), matched.notes


def two_valued_columns(data: LabelledFile) -> Iterator[tuple[str, Array]]:
    """Yields the columns that could hold decisions between two classes, each with its rows' classes.

    A row without a value has a negative class. A yes stands for either class: only the scores can tell which.
    """
    dataset, classes = data.dataset, NameIndex(data.classes)
    header = dataset.header
    used = {name for role, name in dataset.columns.items() if not role.startswith((SLICE, "prediction"))}
    fields = [name for name, path in header.inner.items() if not path.listed]
    for name in [name for name in header.columns if not header.has_records(name)] + fields:
        if name in used or is_named_for_people(name):
            continue
        with suppress(BadValue):
            if _as_classes(header.samples([name])[0], classes) is not None:
                pieces = [_as_classes(piece, classes) for piece in dataset.pieces_of(name)]
                if all(piece is not None for piece in pieces):
                    yield name, dataset.of_kept_rows(np.concatenate([each for each in pieces if each is not None]))


def _as_classes(column: pl.Series, classes: NameIndex) -> Array | None:
    if column.dtype.is_nested() or column.dtype.is_temporal() or column.n_unique() > 6:
        return None
    names = as_name(column)
    values = names.drop_nulls().unique().to_list()
    readings = [[classes.find(each) for each in values]]
    readings += [[spelling.get(each.lower()) for each in values] for spelling in YES_OR_NO]
    places = next((each for each in readings if None not in each), None)
    if places is None:
        return None
    return names.replace_strict(values, places, default=UNLABELLED, return_dtype=pl.Int8).fill_null(-1).to_numpy()
