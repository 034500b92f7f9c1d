"""The file under audit, and what scoring it gives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.auditing.bursts import FoundBursts
from auditor.auditing.repeats import Repeats, find_repeats
from auditor.auditing.shard import Shard
from auditor.baseline.fit import Baseline
from auditor.dataset.labels import LabelMap, resolve_predictions
from auditor.inputs.labelled import LabelledDataset
from auditor.inputs.survey import Survey
from auditor.records.base import Source
from auditor.records.rows import SLICE, UNLABELLED, Array, Rows
from auditor.records.tally import AuditCounts

ROWS_FILE = "rows.parquet"


@dataclass(frozen=True)
class AuditedFile:
    data: LabelledDataset
    label_map: dict[str, str]
    bursts: FoundBursts

    @property
    def survey(self) -> Survey:
        return self.data.file.survey

    @cached_property
    def _predictions(self) -> LabelMap | None:
        """How production's logged predictions match the classes."""
        if (column := self.survey.columns.get("prediction")) is None:
            return None
        name, names = self.data.file.name, self.data.file.dataset.label_names
        return resolve_predictions(column.counts, self.data.classes, self.label_map, file=name, label_names=names)

    @cached_property
    def _logged(self) -> Array:
        if self._predictions is None:
            return np.broadcast_to(UNLABELLED, len(self.data.labels))
        return self.survey.columns["prediction"].indices(self._predictions.index)

    @property
    def notes(self) -> list[str]:
        return [*self.data.notes, *(self._predictions.notes if self._predictions else ())]

    def repeats(self, baseline: Baseline, numbers: Array | slice = slice(None)) -> Repeats:
        """Among these rows."""
        slices = {name: each.codes[numbers] for name, each in self.survey.columns.items() if name.startswith(SLICE)}
        return find_repeats(
            baseline, self.data.keys[numbers], self.data.labels[numbers], slices, self.bursts.inside[numbers]
        )

    def shard(self, numbers: Array, rows: Rows, repeats: Repeats) -> Shard:
        rows = replace(rows, frame=self.data.without_withheld(rows.frame))
        return Shard(numbers, rows, self.data.labels[numbers], self._logged[numbers], repeats)

    def complete(self, counts: AuditCounts, provider: str, overlap: int | None) -> AuditCounts:
        """The counts with what the survey found."""
        return replace(
            counts,
            provider=provider,
            audited_overlap=overlap,
            unknown_labels=self.data.unknown,
            empty_texts=self.survey.empty_texts,
            repeated_ids=self.survey.repeated_ids,
            date_columns=self.survey.date_columns,
            repetition=self.bursts.repetition,
        )


@dataclass(frozen=True)
class ScoredFile:
    counts: AuditCounts
    file: AuditedFile
    baselines: list[Baseline]  # one, or one a fold
    candidates: pl.DataFrame  # `fold` is each row's place in `baselines`
    notes: list[str]
    precision: str
    model: Source | None
    reference: Source | None
    baseline: Source | None = None
    calibration: Source | None = None
