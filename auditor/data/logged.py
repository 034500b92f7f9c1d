"""The predictions that production logged, whether their column was named or only lies in the file."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from auditor.core.disclosure import NO_CLASS
from auditor.core.messages import Message
from auditor.core.records.rows import SLICE, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.data.coded import CodedColumn, name_lists
from auditor.data.columns.model_columns import is_named_for_people
from auditor.data.files.names import NameIndex
from auditor.data.files.values import BadValue, as_name
from auditor.data.labelled import LabelledFile
from auditor.data.labels.matching import NameMatcher
from auditor.data.labels.records import Meaning

PREDICTION_SHOWN = 200
YES_OR_NO = ({"true": 1, "false": 0}, {"1": 1, "0": 0}, {"yes": 1, "no": 0})


def logged_predictions(data: LabelledFile, plan: RunPlan) -> tuple[CodedColumn | None, list[Message]]:
    """Return each row's prediction as the row table shows it, and notes on how the predictions were read."""
    if (records := data.survey.predictions) is None:
        return None, []
    dataset, shown_classes = data.dataset, dict(zip(data.classes, data.shown_classes, strict=True))
    matcher = NameMatcher(data.classes, plan.label_map, dataset.name, dataset.label_names, bool(dataset.scores))
    meanings, notes = data.file.scheme.match_predictions(records.counts, matcher, dataset)

    def shown_unknown(name: str) -> str:
        return data.file.disclosure.quote(name[:PREDICTION_SHOWN], NO_CLASS)

    shown = [
        meanings.get(value, Meaning()).renamed(shown_classes.__getitem__, shown_unknown) for value in records.values
    ]
    return CodedColumn(data.file.scheme.column(name_lists(each.names for each in shown)), records.value), notes


def two_valued_columns(data: LabelledFile) -> Iterator[tuple[str, Array]]:
    """Yield the columns that could hold decisions between two classes, each with its rows' classes.

    A row without a value has a negative class. A yes stands for either class: only the scores can tell which.
    """
    dataset, classes = data.dataset, NameIndex(data.classes)
    header = dataset.header
    used = {name for role, name in dataset.columns.items() if not role.startswith((SLICE, "prediction"))}
    fields = [name for name, path in header.fields.items() if not path.is_in_list]
    for name in [name for name in header.columns if not header.has_records(name)] + fields:
        if name in used or is_named_for_people(name):
            continue
        with suppress(BadValue):
            if _as_classes(header.first_values([name])[0], classes) is not None:
                pieces = [_as_classes(piece, classes) for piece in dataset.column_pieces(name)]
                if all(piece is not None for piece in pieces):
                    yield name, dataset.without_merged_rows(np.concatenate([np.asarray(piece) for piece in pieces]))


def _as_classes(column: pl.Series, classes: NameIndex) -> Array | None:
    """Return each row's class, if all values are names of classes, or all are one spelling of yes and no."""
    if column.dtype.is_nested() or column.dtype.is_temporal() or column.n_unique() > 6:
        return None
    names = as_name(column)
    values = names.drop_nulls().unique().to_list()
    readings = [[classes.find(each) for each in values]]
    readings += [[spelling.get(each.lower()) for each in values] for spelling in YES_OR_NO]
    indices = next((each for each in readings if None not in each), None)
    if indices is None:
        return None
    return names.replace_strict(values, indices, default=UNLABELLED, return_dtype=pl.Int8).fill_null(-1).to_numpy()
