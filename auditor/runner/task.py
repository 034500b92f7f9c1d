"""All that the runner does differently for single-label and multi-label data, behind one interface.

`task_of` chooses the task. What a fitted baseline can tell of itself is on the baselines' interface, `BaseBaseline`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, get_args

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import Message, RowText
from auditor.core.phrases import class_name, names
from auditor.core.prediction_source import SourceKind
from auditor.core.records.rows import UNKNOWN, Array, Encoded
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import (
    AUTO,
    DEFAULT_THRESHOLD,
    Threshold,
    binary_threshold,
    label_margins,
    label_thresholds,
)
from auditor.data.labelled import LabelledFile
from auditor.runner.baseline import columns, fairness, storage
from auditor.runner.baseline.base import BaseBaseline, FitOptions
from auditor.runner.baseline.fit import SingleLabelBaseline, fit_single_label, with_flag_predictor
from auditor.runner.baseline.multilabel import columns as list_columns
from auditor.runner.baseline.multilabel.fit import MultiLabelBaseline, fit_multi_label, with_label_predictors
from auditor.runner.baseline.multilabel.thresholds import with_thresholds
from auditor.runner.baseline.predict import Prediction, predict_multi_label, predict_single_label
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.sets import SetColumns
from auditor.runner.baseline.thresholds import with_threshold
from auditor.stats.counts import LoggedPredictions
from auditor.stats.table import RowTable

if TYPE_CHECKING:
    from auditor.runner.baseline.folder import BaselineFolder

B = TypeVar("B", bound=BaseBaseline)
FROZEN_REMEDY = "Leave out --threshold, or make a new baseline with `confide-audit calibrate`."


class Task(ABC, Generic[B]):
    """The steps that depend on how many labels a row may have. `B` is the class of the task's baselines."""

    sources: ClassVar[Sequence[SourceKind]]  # where its predictions can come from
    wording_array: ClassVar[str]  # the scorer has this array if it reads the texts

    def with_predictors(self, plan: RunPlan) -> RunPlan:
        """Return the plan with the predictors that this task fits. Refuse any that it cannot."""
        return plan

    def notes_on_unknown_labels(self, data: LabelledFile, role: str) -> list[Message]:
        """Return notes on the reference or calibration rows that are kept although a label of theirs is no class."""
        return []

    def strata(self, labels: Array) -> Array:
        """Return the groups that a sample of rows with these labels must represent."""
        return labels

    def sole_labels(self, rows: EncodedRows, classes: list[str]) -> tuple[pl.Series, Array]:
        """Return each row's label as written and as a class index, which is negative unless it has exactly one."""
        return rows.frame["label"], rows.labels

    def predicts_no_label(self, logits: Array) -> bool:
        return False

    def refuse_selected(self, data: LabelledFile, baseline: B, unlabelled_logits: Array) -> None:
        """Refuse calibration rows that the model treats differently from the unlabelled rows of their file."""
        fairness.refuse_selected(data, baseline, unlabelled_logits)

    @abstractmethod
    def requested_method(self, plan: RunPlan) -> Method:
        """Return the method that the plan asks for, with its predictors as a baseline would record them."""

    @abstractmethod
    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        """Return a table with a row for each row of logits. Two rows are equal if the model predicts the same."""

    @abstractmethod
    def require_thresholds(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str], folder: Path) -> None:
        """Refuse thresholds other than those that the baseline in the folder has frozen."""

    @staticmethod
    @abstractmethod
    def choose_thresholds(
        method: Method, rows: EncodedRows, classes: list[str], plan: RunPlan
    ) -> tuple[Method, list[str]]:
        """Return the method with the thresholds to freeze, and a caution on each rule that none can meet."""

    @staticmethod
    @abstractmethod
    def fit(
        reference: EncodedRows, calibration: EncodedRows, classes: list[str], method: Method, options: FitOptions
    ) -> B:
        """Return a baseline. All the rows must have known labels."""

    @staticmethod
    @abstractmethod
    def predict(encoded: Encoded, baseline: B) -> Prediction[Any]:
        """Return what the baseline says of rows without seeing their labels."""

    @staticmethod
    @abstractmethod
    def label_columns(
        frame: pl.DataFrame, labels: Array, facts: pl.DataFrame, encoded: Encoded, baseline: B, sets: SetColumns
    ) -> pl.DataFrame:
        """Return the row table's columns for audited rows: each prediction, and how it compares with the label."""

    @staticmethod
    @abstractmethod
    def calibration_columns(baseline: B) -> pl.DataFrame:
        """Return the row table's columns for the calibration rows, with their labels."""

    @staticmethod
    @abstractmethod
    def compare_logged(table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
        """Count where the predictions that production logged differ from the model's."""

    @staticmethod
    @abstractmethod
    def load(folder: BaselineFolder, device: str) -> B:
        """Return the baseline that a folder holds."""

    @staticmethod
    @abstractmethod
    def load_correct(folder: BaselineFolder) -> Array:
        """Return which calibration rows the model got right, without loading the whole baseline."""


class SingleLabel(Task[SingleLabelBaseline]):
    """Each row belongs to exactly one class."""

    sources = get_args(SourceKind)
    wording_array = "wording_weight"

    choose_thresholds = staticmethod(with_threshold)
    fit = staticmethod(fit_single_label)
    predict = staticmethod(predict_single_label)
    label_columns = staticmethod(columns.label_columns)
    calibration_columns = staticmethod(columns.calibration_columns)
    compare_logged = staticmethod(columns.compare_logged)
    load = staticmethod(storage.load_single_label)
    load_correct = staticmethod(storage.single_label_correct)

    def requested_method(self, plan: RunPlan) -> Method:
        return with_flag_predictor(plan.part(Method))

    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        return np.asarray(logits.argmax(axis=1, keepdims=True))

    def require_thresholds(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str], folder: Path) -> None:
        threshold = binary_threshold(frozen, classes) or DEFAULT_THRESHOLD
        if AUTO in asked or not threshold.same_as(binary_threshold(asked, classes) or DEFAULT_THRESHOLD):
            raise InputError(
                "frozen_threshold",
                f"The baseline {folder} froze the threshold of {class_name(classes[threshold.label])} as "
                f"{threshold.value:g}, and {asked[0]} was asked for. {FROZEN_REMEDY}",
            )


class MultiLabel(Task[MultiLabelBaseline]):
    """Each row has any number of labels, and each label is predicted at its own threshold."""

    sources = ("model", "logged_scores")
    wording_array = "gram_totals"

    choose_thresholds = staticmethod(with_thresholds)
    fit = staticmethod(fit_multi_label)
    predict = staticmethod(predict_multi_label)
    label_columns = staticmethod(list_columns.label_columns)
    calibration_columns = staticmethod(list_columns.calibration_columns)
    compare_logged = staticmethod(list_columns.compare_logged)
    load = staticmethod(storage.load_multi_label)
    load_correct = staticmethod(storage.multi_label_correct)

    def with_predictors(self, plan: RunPlan) -> RunPlan:
        return plan.changed(predictors=self.requested_method(plan).predictors)

    def notes_on_unknown_labels(self, data: LabelledFile, role: str) -> list[Message]:
        template = f"{data.file.name}: the model lacks $labels. Those {role} rows count with their other labels."
        return [Message("unknown_labels_ignored", template, labels=RowText(*data.unknown))] if data.unknown else []

    def strata(self, labels: Array) -> Array:
        return np.zeros_like(labels)

    def sole_labels(self, rows: EncodedRows, classes: list[str]) -> tuple[pl.Series, Array]:
        lists = rows.frame["label"].list
        indices = lists.first().replace_strict(classes, range(len(classes)), default=UNKNOWN)
        return lists.first(), np.where(lists.len().fill_null(0) == 1, indices, UNKNOWN)

    def predicts_no_label(self, logits: Array) -> bool:
        return bool(logits.max() < 0)

    def refuse_selected(self, data: LabelledFile, baseline: MultiLabelBaseline, unlabelled_logits: Array) -> None:
        fairness.refuse_blank_for_no_label(data, baseline, unlabelled_logits)
        super().refuse_selected(data, baseline, unlabelled_logits)

    def requested_method(self, plan: RunPlan) -> Method:
        return with_label_predictors(plan.part(Method), chosen="predictors" in plan.given)

    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        return label_margins(logits, label_thresholds(thresholds, classes)) >= 0

    def require_thresholds(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str], folder: Path) -> None:
        if AUTO in asked or label_thresholds(asked, classes) != label_thresholds(frozen, classes):
            raise InputError(
                "frozen_threshold",
                f"The baseline {folder} froze other thresholds: {names(frozen or ['0.5'])}. {FROZEN_REMEDY}",
            )


class HasTask(Protocol):
    """A plan, a dataset, a baseline or its record."""

    @property
    def multi_label(self) -> bool: ...


def task_of(source: HasTask) -> Task[Any]:
    return MultiLabel() if source.multi_label else SingleLabel()
