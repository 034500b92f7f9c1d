"""The baseline for single-label data, and how it is fitted from encoded rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from auditor.conformal.conformal import Predictor, min_calibration_rows
from auditor.conformal.label_error import fit_label_error, vector_votes
from auditor.conformal.naive_bayes import NgramNaiveBayes
from auditor.conformal.prediction_head import fit_prediction_head
from auditor.conformal.predictors import calibrate_predictors
from auditor.conformal.scorer import Scorer, fit_scorer, fit_text_voter
from auditor.core.records.rows import Array, Encoded
from auditor.core.settings import Method
from auditor.core.thresholds import DEFAULT_THRESHOLD, Threshold, binary_threshold
from auditor.data.texts import joined_texts
from auditor.runner.baseline.base import BaseBaseline, CalibrationOutcomes, FitOptions, shared_fields
from auditor.runner.baseline.chunks import score_all, spans
from auditor.runner.baseline.decisions import DecisionRule, probabilities
from auditor.runner.baseline.flags import Flagger
from auditor.runner.baseline.measures import Measures, logit_margins, measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import choose_guards

FLAG_PREDICTOR = "knn/pooled"
DEFAULT_OPTIONS = FitOptions()


@dataclass(frozen=True, kw_only=True)
class SingleLabelBaseline(BaseBaseline):
    multi_label = False
    scorer: Scorer
    predictors: list[Predictor]
    label_error: dict[str, Array]
    measures: Measures  # of the calibration rows
    decision: DecisionRule = field(default_factory=DecisionRule)

    @property
    def threshold(self) -> Threshold | None:
        return self.decision.threshold or (
            DEFAULT_THRESHOLD if len(self.classes) == 2 and not self.answer_head else None
        )

    @property
    def named_thresholds(self) -> dict[str, float]:
        return {self.classes[self.threshold.label]: self.threshold.value} if self.threshold else {}

    @property
    def guards(self) -> dict[int, float]:
        return self.decision.guards

    @property
    def reference_rows(self) -> Array:
        """Count the reference rows of each class."""
        return np.bincount(self.reference["label"].to_numpy(), minlength=len(self.classes))

    @property
    def class_counts(self) -> Array:
        rows = self.measures
        return np.array([np.bincount(labels, minlength=len(self.classes)) for labels in (rows.predicted, rows.labels)])

    @property
    def calibrating_rows(self) -> Array:
        return np.arange(self.calibration.height)

    @property
    def unfiltered_classes(self) -> list[int]:
        return list(self.scorer.unfiltered_classes)

    def margins_of(self, logits: Array) -> Array:
        return logit_margins(logits)

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        rows = self.measures
        return CalibrationOutcomes(rows.labels, rows.right, self.flagger.flag_calibration().unfamiliar, rows.doubt)

    @cached_property
    def label_wording(self) -> NgramNaiveBayes | None:
        return NgramNaiveBayes.if_fitted(self.label_error)

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.measures, self.method.alpha, noisy=self.noisy)

    def searched(self, rows: Encoded) -> Encoded:
        return replace(self.scorer.with_distances(rows), vector_votes=vector_votes(self.label_error, rows.vectors))

    def with_best_predictor_first(self) -> Self:
        """Put the classwise predictor with the smallest sets first, if the first one mostly misses a testable class."""
        rows, names = self.measures, self.method.predictors
        sizes = np.bincount(rows.labels)
        mostly_missed = 2 * np.bincount(rows.labels, rows.covered[0]) < sizes
        if not (mostly_missed & (sizes >= min_calibration_rows(self.method.alpha))).any():
            return self
        classwise = [index for index, name in enumerate(names) if name.endswith("/classwise")]
        first = min(classwise, key=lambda index: rows.size[index].sum())
        order = [first, *(index for index in range(len(names)) if index != first)]
        return replace(
            self,
            method=self.method.changed(predictors=[names[index] for index in order]),
            predictors=[self.predictors[index] for index in order],
            measures=replace(rows, **{name: array[order] for name, array in vars(rows).items() if array.ndim == 2}),
        )

    def array_groups(self) -> dict[str, dict[str, Array]]:
        groups = {"label_error": self.label_error, "answer_head": self.answer_head, "measures": vars(self.measures)}
        for index, predictor in enumerate(self.predictors):
            groups[f"predictor-{index}"] = {name: getattr(predictor, name) for name in ("groups", "scores", "members")}
        return groups


def with_flag_predictor(method: Method) -> Method:
    """Return the method with knn/pooled among its predictors, since the flags and the overall test need it."""
    return method.changed(predictors=(*method.predictors, FLAG_PREDICTOR))


def fit_single_label(
    reference: EncodedRows,
    calibration: EncodedRows,
    classes: list[str],
    method: Method,
    options: FitOptions = DEFAULT_OPTIONS,
) -> SingleLabelBaseline:
    method, head = with_flag_predictor(method), {}
    if reference.encoded.answers is not None:
        head = fit_prediction_head(reference.encoded, reference.labels, len(classes))
        reference, calibration = reference.with_answer_head(head), calibration.with_answer_head(head)
    voters = fit_text_voter(reference.encoded, reference.labels) if method.max_error else None
    scorer = fit_scorer(reference.encoded, reference.labels, method, options.device, voters)
    rows, labels = calibration.encoded, calibration.labels
    decision = DecisionRule(binary_threshold(method.threshold, classes))
    if method.max_error:
        predicted = decision.predictions(rows)

        def misses(label: int, numbers: Array) -> tuple[int, Array]:
            of_class = numbers[labels[numbers] == label]
            return len(of_class), probabilities(rows.logits[of_class[predicted[of_class] != label]], label)

        decision = replace(decision, guards=choose_guards(calibration, misses, classes, options.rules))
    scored = decision.applied(score_all(scorer, rows))
    predictors = calibrate_predictors(scored, labels, method)
    reference_texts, texts = joined_texts(reference.frame), joined_texts(calibration.frame)
    label_error = fit_label_error(
        reference.encoded.vectors,
        reference.labels,
        rows.vectors,
        rows.logits,
        scored.same_class,
        scored.other_class,
        labels,
        noisy=options.noisy,
        reference_texts=reference_texts.to_list(),
        texts=texts.to_list(),
    )
    measured = [
        measure(scored.take(span), labels[span], predictors, doubting=bool(method.max_error))
        for span in spans(*rows.logits.shape)
    ]
    baseline = SingleLabelBaseline(
        **shared_fields(reference, calibration, classes, method, options),
        scorer=scorer,
        predictors=predictors,
        label_error=label_error,
        reference=reference.frame.select("id", text=reference_texts, label=reference.labels),
        measures=Measures.join(measured),
        answer_head=head,
        decision=decision,
        ties_by_chance=len(classes) == 2 and not texts.count(),
    )
    return replace(baseline, automation=baseline.rule_for(method.max_error)) if method.max_error else baseline
