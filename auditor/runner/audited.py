"""The audited file, with what only the whole of it shows: each row's weight, and which rows repeat others."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.records.rows import SLICE, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.data.coded import CodedColumn
from auditor.data.labelled import LabelledFile
from auditor.data.labels.design import Design, row_weights
from auditor.data.labels.resolve import weigh
from auditor.data.limits import require_requirement_count
from auditor.data.logged import logged_predictions
from auditor.runner.baseline.base import BaseBaseline
from auditor.runner.baseline.predict import class_column
from auditor.runner.repeats import FoundBursts, find_bursts, find_repeats


@dataclass(frozen=True)
class AuditedFile(LabelledFile):
    bursts: FoundBursts
    design: Design
    weights: dict[str, Array]  # columns of the row table
    logged: CodedColumn | None  # production's predictions

    @staticmethod
    def of(data: LabelledFile, baseline: BaseBaseline | None, plan: RunPlan) -> "AuditedFile":
        design = weigh(data.resolved, data.file)
        logged, notes = logged_predictions(data, plan)
        require_requirement_count(plan, data.file, len(data.classes))
        same_rows = baseline.sees_overlap and baseline.sees_repeats if baseline else data.survey.has_texts
        weights = row_weights(data.keys, data.labels, design, same_rows=same_rows)
        inherited = data.file, data.classes, data.shown_classes, data.resolved, [*data.notes, *notes]
        return AuditedFile(*inherited, find_bursts(data.file, baseline), design, weights, logged)

    @property
    def labelled(self) -> int:
        """The number of rows with a label that has a weight."""
        return int(((self.labels != UNLABELLED) & (self.weights["design_weight"] > 0)).sum())

    def repeats(self, baseline: BaseBaseline, numbers: Array | slice = slice(None)) -> dict[str, Array]:
        """Mark the repeats among these rows."""
        slices = {name: each.codes[numbers] for name, each in self.survey.columns.items() if name.startswith(SLICE)}
        labels = np.where(self.weights["in_uniform_subsample"][numbers], self.labels[numbers], UNLABELLED)
        return find_repeats(baseline, self.keys[numbers], labels, slices, self.bursts.inside[numbers])

    def facts(self, numbers: Array, frame: pl.DataFrame, repeats: dict[str, Array]) -> pl.DataFrame:
        """Return the columns of the row table that scoring does not give. `frame` and `repeats` are of these rows."""
        weights = {name: column[numbers] for name, column in self.weights.items()}
        columns = {
            "row": numbers.astype(np.int64),
            "id": frame["id"],
            **self.label_columns(numbers).to_dict(),
            "rejected_label": class_column(self.resolved.rejected[numbers], self.shown_classes),
        }
        if self.design.weights is not None:
            columns["weight"] = np.where(self.labels[numbers] == UNLABELLED, np.nan, weights["design_weight"])
        if self.logged is not None:
            columns["logged_prediction"] = self.logged.of_rows(numbers)
        facts = pl.DataFrame(columns | weights | repeats, nan_to_null=True)
        return facts.hstack(frame.select(selectors.starts_with(SLICE)).get_columns())
