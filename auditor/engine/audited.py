"""The file under audit, and what scoring it gives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.dataset.labels import LabelMap, resolve_predictions
from auditor.engine.baseline import Baseline
from auditor.engine.counting import Marks
from auditor.engine.keys import combined
from auditor.engine.labelled import Matched
from auditor.records.base import Source
from auditor.records.rows import SLICE, Array
from auditor.records.tally import Case

ROWS_FILE = "rows.parquet"
SKETCH_KEYS = 256


@dataclass(frozen=True)
class AuditedFile:
    matched: Matched
    classes: list[str]
    label_map: dict[str, str]

    @cached_property
    def _predictions(self) -> LabelMap | None:
        """How production's logged predictions match the classes."""
        file = self.matched.file
        if (column := file.survey.columns.get("prediction")) is None:
            return None
        names = file.dataset.label_names
        return resolve_predictions(column.counts, self.classes, self.label_map, file=file.name, label_names=names)

    @property
    def notes(self) -> list[str]:
        return [*self.matched.notes, *(self._predictions.notes if self._predictions else ())]

    def marks(self, baseline: Baseline, rows: Array | slice = slice(None)) -> Marks:
        columns = self.matched.file.survey.columns
        slices = {name: column.codes[rows] for name, column in columns.items() if name.startswith(SLICE)}
        logged = columns["prediction"].indices(self._predictions.index)[rows] if self._predictions else None
        return baseline.marks(self.matched.keys[rows], self.matched.labels[rows], slices, logged)

    def complete(self, case: Case, provider: str, overlap: int | None) -> Case:
        """The case with what the survey found."""
        survey = self.matched.file.survey
        return replace(
            case, provider=provider, audited_overlap=overlap, unknown_labels=self.matched.unknown,
            empty_texts=survey.empty_texts, repeated_ids=survey.repeated_ids, date_columns=survey.date_columns,
        )  # fmt: skip

    def content_hashes(self) -> tuple[str, str, list[int]]:
        """Of the texts, and of the texts with their labels, as sums that ignore the rows' order; and a sketch."""
        keys, labels = self.matched.keys, self.matched.labels
        sketch = np.unique(np.sort(keys)[:SKETCH_KEYS] >> np.uint64(16)).tolist()
        return f"{np.sum(keys):016x}-{len(keys)}", f"{np.sum(combined(keys, labels)):016x}-{len(keys)}", sketch


@dataclass(frozen=True)
class Outcome:
    case: Case
    file: AuditedFile
    baselines: list[Baseline]  # one, or one a fold
    candidates: pl.DataFrame  # `fold` is each row's place in `baselines`
    notes: list[str]
    precision: str
    sources: dict[str, Source | None]  # model, baseline, reference and calibration
