"""A dataset whose labels are matched to the classes."""

from dataclasses import dataclass

from auditor.dataset.labels import LabelMap, resolve_labels
from auditor.inputs.encoding import Encoding
from auditor.inputs.survey import SurveyedDataset
from auditor.records.rows import UNKNOWN, Array


@dataclass(frozen=True)
class LabelledDataset:
    file: SurveyedDataset
    mapping: LabelMap
    classes: list[str]
    labels: Array  # each row's class, or UNLABELLED or UNKNOWN

    @property
    def keys(self) -> Array:
        return self.file.survey.keys

    @property
    def unknown(self) -> dict[str, int]:
        counts = self.file.survey.columns["label"].counts
        return {value: rows for value, rows in counts.items() if self.mapping.index[value] == UNKNOWN}

    @property
    def notes(self) -> list[str]:
        return [*self.file.dataset.notes, *self.mapping.notes]


def match_labels(
    file: SurveyedDataset, classes: list[str], label_map: dict[str, str], encoding: Encoding
) -> LabelledDataset:
    """The encoding runs only to word a refusal, with the mapping that its predictions suggest."""

    def predictions() -> tuple[list[str | None], Array]:
        rows = file.sample()
        return rows.frame["label"].to_list(), encoding(rows).logits.argmax(axis=1)

    column, names = file.survey.columns["label"], file.dataset.label_names
    mapping = resolve_labels(
        column.counts, classes, label_map, file=file.name, label_names=names, predictions=predictions
    )
    return LabelledDataset(file, mapping, classes, column.indices(mapping.index))
