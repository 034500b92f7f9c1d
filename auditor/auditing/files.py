"""The file under audit, and what scoring it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.bursts import FoundBursts, find_bursts
from auditor.auditing.candidates import DOUBTED, flagged
from auditor.auditing.repeats import Repeats, fair_labels, find_repeats
from auditor.auditing.shard import Shard
from auditor.baseline.fit import Baseline
from auditor.dataset.labels import LabelMap, resolve_predictions
from auditor.findings.statistics import ratio
from auditor.inputs.design import Design, read_design, row_weights
from auditor.inputs.encoding import Encoding
from auditor.inputs.labelled import LabelledDataset
from auditor.inputs.limits import require_rule_room
from auditor.inputs.survey import Survey
from auditor.records.base import Source
from auditor.records.rates import RateCounts, RowWeights
from auditor.records.result import Predecessor
from auditor.records.rows import SLICE, UNLABELLED, Array, Rows
from auditor.records.tally import AuditCounts, Labelling
from auditor.settings import Settings

ROWS_FILE = "rows.parquet"


@dataclass(frozen=True)
class AuditedFile:
    data: LabelledDataset
    label_map: dict[str, str]
    bursts: FoundBursts
    design: Design
    weights: RowWeights

    @staticmethod
    def of(data: LabelledDataset, baseline: Baseline | None, settings: Settings) -> "AuditedFile":
        design, keys = read_design(data, redact=settings.redact), data.keys
        same_rows = baseline.sees_overlap if baseline else data.file.survey.has_texts
        weights = row_weights(keys, data.labels, design.weights, same_rows=same_rows)
        require_rule_room(settings, data.file, len(data.classes))
        return AuditedFile(
            data, settings.label_map, find_bursts(data.file, baseline, redact=settings.redact), design, weights
        )

    @property
    def survey(self) -> Survey:
        return self.data.file.survey

    @cached_property
    def _predictions(self) -> LabelMap | None:
        """How production's logged predictions match the classes."""
        if (column := self.survey.columns.get("prediction")) is None:
            return None
        dataset = self.data.file.dataset
        return resolve_predictions(
            column.counts,
            self.data.classes,
            self.label_map,
            file=dataset.name,
            label_names=dataset.label_names,
            reordered=bool(dataset.scores),
        )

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
        labels = fair_labels(self.data.labels[numbers], self.weights.fair[numbers])
        return find_repeats(baseline, self.data.keys[numbers], labels, slices, self.bursts.inside[numbers])

    def shard(self, numbers: Array, rows: Rows, repeats: Repeats) -> Shard:
        rows = replace(rows, frame=self.data.with_labels(rows.frame, numbers))
        weights, weighted = self.weights.take(numbers), self.design.weights is not None
        return Shard(numbers, rows, self.data.labels[numbers], self._logged[numbers], repeats, weights, weighted)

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
            labelling=labelling(counts.rates, self.design, self.data.disputed),
        )


def labelling(rates: RateCounts, design: Design, disputed: int = 0) -> Labelling:
    worth = None if design.weights is None else ratio(rates.total("weight") ** 2, rates.total("own_squares")) or 0.0
    return Labelling(int(rates.total("rows")), worth, design.blanks, disputed, design.bare_strata)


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
    encoding: Encoding | None = None  # where any row can be encoded again
    lineage: Sequence[Predecessor] = ()
    cautions: Sequence[str] = ()


def with_row_counts(counts: AuditCounts, rows_file: Path, *, answers: bool) -> AuditCounts:
    """With what is counted in the finished rows.parquet, and not in a tally."""
    rows = pl.scan_parquet(rows_file, glob=False)
    if not counts.change_tested:
        counts = replace(counts, doubted=rows.select((DOUBTED & ~flagged("unfamiliar")).sum()).collect().item())
    if not answers:
        return counts
    strays = rows.filter(~pl.col("predicted").is_in(counts.classes)).group_by("predicted").len()
    commonest = strays.sort("len", "predicted", descending=[True, False]).head(3).collect(engine="streaming")
    return replace(counts, unknown_answers=dict(commonest.rows()))
