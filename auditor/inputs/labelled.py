"""A dataset whose labels are matched to the classes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.dataset.labels import LabelMap, resolve_labels
from auditor.inputs.encoding import Encoding
from auditor.inputs.survey import SurveyedDataset
from auditor.inputs.withheld import withheld_names
from auditor.records.rows import UNKNOWN, Array
from auditor.settings import Settings


@dataclass(frozen=True)
class LabelledDataset:
    file: SurveyedDataset
    mapping: LabelMap
    classes: list[str]
    labels: Array  # each row's class, or UNLABELLED or UNKNOWN
    withheld: dict[str, str]  # what is shown in place of a label or class that may be a text

    @property
    def keys(self) -> Array:
        return self.file.survey.keys

    @property
    def shown_classes(self) -> list[str]:
        return [self.withheld.get(name, name) for name in self.classes]

    @property
    def unknown(self) -> dict[str, int]:
        counts, index = self.file.survey.columns["label"].counts, self.mapping.index
        return {self.withheld.get(value, value): rows for value, rows in counts.items() if index[value] == UNKNOWN}

    @property
    def notes(self) -> list[str]:
        quotes = [f'"{label[:80]}' for label in self.withheld]
        return [*self.file.dataset.notes, *(note for note in self.mapping.notes if not any(q in note for q in quotes))]

    def without_withheld(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.col("label").replace(self.withheld)) if self.withheld else frame


def match_labels(file: SurveyedDataset, classes: list[str], settings: Settings, encoding: Encoding) -> LabelledDataset:
    """The encoding runs only to word a refusal, with the mapping that its predictions suggest."""

    def predictions() -> tuple[list[str | None], Array]:
        rows = file.sample()
        return rows.frame["label"].to_list(), encoding(rows).logits.argmax(axis=1)

    column, names = file.survey.columns["label"], file.dataset.label_names
    counts = column.counts
    mapping = resolve_labels(
        counts, classes, settings.label_map, file=file.name, label_names=names, predictions=predictions
    )
    labels = column.indices(mapping.index)
    doubtful = {label: rows for label, rows in counts.items() if mapping.index[label] == UNKNOWN}
    if encoding.model and not encoding.model.info.classes and not settings.classes:  # the labels made the classes
        doubtful |= dict(zip(classes, np.bincount(labels[labels >= 0], minlength=len(classes)).tolist(), strict=True))
    withheld = withheld_names(doubtful, file, settings)
    spellings = {label: classes[index] for label, index in mapping.index.items() if index >= 0}
    withheld |= {label: withheld[name] for label, name in spellings.items() if name in withheld}
    return LabelledDataset(file, mapping, classes, labels, withheld)
