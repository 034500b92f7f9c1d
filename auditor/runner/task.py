"""All that the runner does differently for single-label and multi-label data, behind one interface.

`task_of` chooses the task. It fits or loads a baseline of its kind, whose methods then predict rows and describe them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, get_args

import numpy as np
import polars as pl

from auditor.conformal.multilabel.scorer import MODEL_SCORES, VOTERS_OF, LabelScorer, LabelScores
from auditor.conformal.predictors import Predictor
from auditor.conformal.scorer import Scorer
from auditor.core.messages import InputError, Message, RowText
from auditor.core.phrases import class_name, names
from auditor.core.prediction_source import SourceKind
from auditor.core.records.rows import UNKNOWN, Array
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
from auditor.runner.baseline import upgrade
from auditor.runner.baseline.base import FitOptions
from auditor.runner.baseline.decisions import DecisionRule
from auditor.runner.baseline.label_thresholds import with_label_thresholds
from auditor.runner.baseline.multi_label import AnyBaseline, MultiLabelBaseline, fit_multi_label
from auditor.runner.baseline.representative import refuse_blank_for_no_label, refuse_selected
from auditor.runner.baseline.selection import EncodedRows, RowSelection
from auditor.runner.baseline.single_label import SingleLabelBaseline, fit_single_label, with_flag_predictor
from auditor.runner.baseline.thresholds import choose_threshold
from auditor.runner.probabilities import multi_label_probabilities, single_label_probabilities
from auditor.stats.counts import LoggedPredictions
from auditor.stats.table import LOGGED, NO_PREDICTION, RowTable
from auditor.stats.thresholds import infer_threshold

if TYPE_CHECKING:
    from auditor.runner.baseline.folder import BaselineFolder

DEFAULT_LABEL_SCORES = ("consensus", "knn", "entmax")


class Task(ABC):
    """The steps that depend on how many labels a row may have."""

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

    def refuse_selected(self, blanks: RowSelection, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
        """Refuse calibration rows that the model treats differently from the unlabelled rows of their file."""
        refuse_selected(blanks, baseline, unlabelled_logits)

    @abstractmethod
    def requested_method(self, plan: RunPlan) -> Method:
        """Return the method that the plan asks for, with its predictors as a baseline would record them."""

    @abstractmethod
    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        """Return a table with a row for each row of logits. Two rows are equal if the model predicts the same."""

    @abstractmethod
    def margins(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        """Return a table of each row's distances to its decisions, in logits. A prediction changes where one is 0."""

    @abstractmethod
    def threshold_conflict(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str]) -> str | None:
        """Describe a baseline's frozen thresholds, if others were asked for."""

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
    ) -> AnyBaseline:
        """Return a baseline. The reference rows and the kept calibration rows must have known labels."""

    @staticmethod
    @abstractmethod
    def probability_columns(
        logits: Array, rows: pl.DataFrame, classes: list[str], thresholds: Sequence[str]
    ) -> pl.DataFrame:
        """Return the columns that compare the model's probabilities with the labels of these rows."""

    @abstractmethod
    def compare_logged(self, table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
        """Count where the predictions that production logged differ from the model's."""

    @abstractmethod
    def load(self, folder: BaselineFolder, device: str) -> AnyBaseline:
        """Return the baseline that a folder holds. Its `array_groups` says what was saved."""


class SingleLabel(Task):
    """Each row belongs to exactly one class."""

    sources = get_args(SourceKind)
    wording_array = "wording_weight"
    fit = staticmethod(fit_single_label)
    probability_columns = staticmethod(single_label_probabilities)

    def requested_method(self, plan: RunPlan) -> Method:
        return with_flag_predictor(plan.part(Method))

    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        threshold = binary_threshold(thresholds, classes)
        return np.asarray(threshold.predictions(logits) if threshold else logits.argmax(axis=1))[:, None]

    def margins(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        if len(classes) > 2:
            return np.diff(np.sort(logits, axis=1)[:, -2:])
        threshold = binary_threshold(thresholds, classes) or DEFAULT_THRESHOLD
        return label_margins(logits[:, [threshold.label]] - logits[:, [1 - threshold.label]], [threshold.value])

    def threshold_conflict(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str]) -> str | None:
        threshold = binary_threshold(frozen, classes) or DEFAULT_THRESHOLD
        if AUTO not in asked and threshold.same_as(binary_threshold(asked, classes) or DEFAULT_THRESHOLD):
            return None
        name = class_name(classes[threshold.label])
        return f"the threshold of {name} as {threshold.value:g}, and {asked[0]} was asked for"

    @staticmethod
    def choose_thresholds(
        method: Method, rows: EncodedRows, classes: list[str], plan: RunPlan
    ) -> tuple[Method, list[str]]:
        """Return the method with its threshold named by its class. No caution arises: a failure is refused."""
        if AUTO in method.threshold:
            threshold: Threshold | None = choose_threshold(rows, classes, plan.rules)
        else:
            threshold = binary_threshold(method.threshold, classes)
        return method.changed(threshold=threshold.as_setting(classes)) if threshold else method, []

    def load(self, folder: BaselineFolder, device: str) -> SingleLabelBaseline:
        info, method = folder.info, folder.method
        baseline = SingleLabelBaseline(
            **folder.shared_fields(),
            decision=DecisionRule(binary_threshold(method.threshold, info.classes), info.guards),
            ties_by_chance=len(info.classes) == 2 and not info.has_texts,
            scorer=Scorer(folder.arrays("scorer"), method, device),
            predictors=[
                Predictor(name, kind, method.alpha, gamma=gamma, **folder.arrays(f"predictor-{index}"))
                for index, ((name, kind), gamma) in enumerate(zip(method.pairs, info.gammas, strict=True))
            ],
            label_error=folder.arrays("label_error"),
            measures=upgrade.measures(folder.arrays("measures")),
            answer_head=folder.arrays("answer_head"),
        )
        return upgrade.single_label(baseline, info.format_version)

    def compare_logged(self, table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
        """Count the differences, and look for another threshold that would explain them."""
        scan, classes = table.scan().with_columns(pl.col(LOGGED).fill_null(NO_PREDICTION)), set(table.classes)
        pairs = scan.group_by("predicted", LOGGED).len().sort(pl.all()).collect(engine="streaming").rows()
        differing, either, unknown = Counter[str](), Counter[str](), Counter[str]()
        for predicted, logged, rows in pairs:
            either.update(dict.fromkeys({predicted, logged}, rows))
            if predicted != logged:
                differing.update({predicted: rows, logged: rows})
            if logged not in classes:
                unknown[logged] += rows
        explained_by = None
        if threshold:
            decided = pl.col(LOGGED) == table.classes[threshold.label]
            known = scan.filter(pl.col(LOGGED).is_in(classes)).select("probability", decided).collect()
            fit = infer_threshold(known["probability"].to_numpy(), known[LOGGED].to_numpy(), threshold)
            explained_by = fit.explained_by
        by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
        return LoggedPredictions(differing.total() // 2, by_class, dict(unknown.most_common()), explained_by)


class MultiLabel(Task):
    """Each row has any number of labels, and each label is predicted at its own threshold."""

    sources = ("model", "logged_scores")
    wording_array = "gram_totals"
    choose_thresholds = staticmethod(with_label_thresholds)
    fit = staticmethod(fit_multi_label)
    probability_columns = staticmethod(multi_label_probabilities)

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

    def refuse_selected(self, blanks: RowSelection, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
        refuse_blank_for_no_label(blanks, baseline, unlabelled_logits)
        super().refuse_selected(blanks, baseline, unlabelled_logits)

    def requested_method(self, plan: RunPlan) -> Method:
        """Return the method with classwise predictors only: those that were given, or else the default three."""
        scores, supported = dict(plan.pairs) if "predictors" in plan.given else {}, (*VOTERS_OF, *MODEL_SCORES)
        for name in scores:
            if name not in supported or (name, "classwise") not in plan.pairs:
                raise InputError(
                    "predictor_not_multi_label",
                    f"In multi-label data each label is calibrated separately, which --predictors {name} does not "
                    f"support. Choose from {', '.join(supported)}, alone or with /classwise.",
                )
        return plan.part(Method).changed(predictors=[f"{name}/classwise" for name in scores or DEFAULT_LABEL_SCORES])

    def decisions(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        return self.margins(logits, thresholds, classes) >= 0

    def margins(self, logits: Array, thresholds: Sequence[str], classes: Sequence[str]) -> Array:
        return label_margins(logits, label_thresholds(thresholds, classes))

    def threshold_conflict(self, asked: Sequence[str], frozen: Sequence[str], classes: list[str]) -> str | None:
        differs = AUTO in asked or label_thresholds(asked, classes) != label_thresholds(frozen, classes)
        return f"other thresholds: {names(frozen or ['0.5'])}" if differs else None

    def load(self, folder: BaselineFolder, device: str) -> MultiLabelBaseline:
        fields: dict[str, Any] = folder.shared_fields() | folder.arrays("labels")
        return MultiLabelBaseline(
            **fields,
            scorer=LabelScorer(folder.arrays("scorer"), folder.method, device),
            scores=LabelScores(fields["calibration_logits"], **folder.arrays("label_scores")),
            guards=folder.info.guards,
        )

    def compare_logged(self, table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
        pairs = table.scan().group_by("predicted", LOGGED).len().collect(engine="streaming").rows()
        differing_rows, differing, either = 0, Counter[str](), Counter[str]()
        for predicted, logged, rows in pairs:
            either.update(dict.fromkeys({*predicted, *logged}, rows))
            differing.update(dict.fromkeys(set(predicted) ^ set(logged), rows))
            if predicted != logged:
                differing_rows += rows
        by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
        unknown = sorted(either.keys() - table.classes, key=lambda name: (-either[name], name))
        return LoggedPredictions(differing_rows, by_class, {name: either[name] for name in unknown}, None)


class HasTask(Protocol):
    """A plan, a dataset, a baseline or its record."""

    @property
    def multi_label(self) -> bool: ...


def task_of(source: HasTask) -> Task:
    return MultiLabel() if source.multi_label else SingleLabel()
