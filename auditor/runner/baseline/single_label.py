"""The baseline for single-label data: what it says of rows, and how it is fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl

from auditor.conformal.label_error import SUSPECT_SCORE, fit_label_error, is_suspect, label_error, vector_votes
from auditor.conformal.naive_bayes import NgramNaiveBayes
from auditor.conformal.prediction_head import fit_prediction_head
from auditor.conformal.predictors import Predictor, calibrate_predictors, leave_one_out_p_values, min_calibration_rows
from auditor.conformal.scorer import Scored, Scorer, fit_scorer, fit_text_voter
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array, Encoded
from auditor.core.settings import Method
from auditor.core.thresholds import DEFAULT_THRESHOLD, Threshold, binary_threshold, with_rounding_allowance
from auditor.data.labelled import PREDICTION_SHOWN
from auditor.data.texts import joined_texts
from auditor.runner.baseline.base import BaseBaseline, CalibrationOutcomes, FitOptions, shared_fields
from auditor.runner.baseline.chunks import score_all, spans
from auditor.runner.baseline.decisions import DecisionRule, choose_guards, probabilities
from auditor.runner.baseline.measures import Flagger, Measures, RowFlags, best_two, doubts, measure
from auditor.runner.baseline.predict import Prediction, SetColumns, class_column
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.counting import ceil_percent
from auditor.stats.table import NO_PREDICTION

FLAG_PREDICTOR = "knn/pooled"


@dataclass(frozen=True, kw_only=True)
class SingleLabelBaseline(BaseBaseline):
    multi_label = False
    scorer: Scorer
    predictors: list[Predictor]
    label_error: dict[str, Array]
    measures: Measures  # of the calibration rows
    decision: DecisionRule = field(default_factory=DecisionRule)

    @cached_property
    def kept_measures(self) -> Measures:
        return self.measures.take(self.kept)

    @property
    def threshold(self) -> Threshold | None:
        has_binary_scores = len(self.classes) == 2 and not self.answer_head
        return self.decision.threshold or (DEFAULT_THRESHOLD if has_binary_scores else None)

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
    def reference_labels(self) -> pl.DataFrame:
        return pl.DataFrame({"label": class_column(self.reference["label"].to_numpy(), self.classes)})

    @property
    def class_counts(self) -> Array:
        """Return two rows of counts by class: the kept rows that are predicted so, and those labelled so."""
        rows = self.kept_measures
        return np.array([np.bincount(labels, minlength=len(self.classes)) for labels in (rows.predicted, rows.labels)])

    @property
    def calibrating_rows(self) -> Array:
        """Return the calibration row that each of a predictor's scores comes from."""
        return np.flatnonzero(self.kept)

    @property
    def unfiltered_classes(self) -> list[int]:
        return list(self.scorer.unfiltered_classes)

    def margins_of(self, logits: Array) -> Array:
        """Return how far each row's largest logit is ahead of its second."""
        margins = np.empty(len(logits), logits.dtype)
        for span in spans(*logits.shape):
            _, best, second = best_two(-logits[span])
            margins[span] = second - best
        return margins

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        rows, flags = self.measures, self.flagger.flag_calibration(self.measures, self.kept)
        return CalibrationOutcomes(rows.labels, rows.right, flags.unfamiliar, rows.doubt)

    @cached_property
    def _naive_bayes(self) -> NgramNaiveBayes | None:
        return NgramNaiveBayes.if_fitted(self.label_error)

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.kept_measures, self.method.alpha)

    @property
    def usual_novelty(self) -> float:
        return float(np.median(self.kept_measures.novelty))

    @property
    def suspect_score(self) -> float:
        return float(self.label_error.get("threshold", [SUSPECT_SCORE])[0])

    @property
    def knows_suspect_rate(self) -> bool:
        return "calibration_suspect" in self.label_error

    def searched(self, rows: Encoded) -> Encoded:
        """Return the rows with all that scoring derives from their vectors, so that those can be dropped."""
        return replace(self.scorer.with_distances(rows), vector_votes=vector_votes(self.label_error, rows.vectors))

    def with_best_predictor_first(self) -> Self:
        """Put the classwise predictor with the smallest sets first, if the first one mostly misses a testable class."""
        rows, names = self.kept_measures, self.method.predictors
        sizes = np.bincount(rows.labels)
        mostly_missed = 2 * np.bincount(rows.labels, rows.covered[0]) < sizes
        if not (mostly_missed & (sizes >= min_calibration_rows(self.method.alpha))).any():
            return self
        classwise = [index for index, name in enumerate(names) if name.endswith("/classwise")]
        first = min(classwise, key=lambda index: rows.size[index].sum())
        order = [first, *(index for index in range(len(names)) if index != first)]
        by_predictor = {name: array[order] for name, array in vars(self.measures).items() if array.ndim == 2}
        return replace(
            self,
            method=self.method.changed(predictors=[names[index] for index in order]),
            predictors=[self.predictors[index] for index in order],
            measures=replace(self.measures, **by_predictor),
        )

    def array_groups(self) -> dict[str, dict[str, Array]]:
        """Return the arrays to save beside the shared ones, by folder and file name."""
        groups = {"label_error": self.label_error, "answer_head": self.answer_head, "measures": vars(self.measures)}
        for index, predictor in enumerate(self.predictors):
            groups[f"predictor-{index}"] = {name: getattr(predictor, name) for name in ("groups", "scores", "members")}
        return groups

    def predict_rows(self, encoded: Encoded) -> Prediction[Scored]:
        scores = self.decision.applied(self.scorer.score(encoded))
        _, least, second = best_two(scores.knn)
        flags = self.flagger.flag_texts(least, second, scores.novelty.astype(np.float64))
        automate = self.automation.accepts(doubts(scores), flags.unfamiliar) if self.automation else None
        return Prediction(scores, self.predictors[0], flags, automate, partial(self._predicted_names, scores))

    def _predicted_names(self, scores: Scored, frame: pl.DataFrame) -> pl.Series:
        """Return the predicted classes' names. A logged answer that is no class stands as the frame has it."""
        names = pl.Series(self.classes).gather(scores.predicted)
        if not scores.unanswered.any():
            return names
        logged = pl.col("answer").str.head(PREDICTION_SHOWN).fill_null(NO_PREDICTION)
        return frame.select(pl.when(pl.Series(scores.unanswered)).then(logged).otherwise(names)).to_series()

    def label_columns(
        self, frame: pl.DataFrame, labels: Array, facts: pl.DataFrame, encoded: Encoded, sets: SetColumns
    ) -> pl.DataFrame:
        """Return the row table's columns for audited rows: each prediction, and how it compares with the label."""
        prediction, texts, model = self.predict_rows(encoded), encoded.texts, self.label_error
        scores = prediction.scores
        measures = measure(scores, labels, self.predictors, doubting=bool(self.automation))
        by_text = self._naive_bayes.votes(texts) if self._naive_bayes and texts is not None and any(texts) else None
        by_vector = vector_votes(model, encoded.vectors) if encoded.same_class is None else encoded.vector_votes
        errors, suggested = label_error(
            model,
            by_vector,
            encoded.logits,
            scores.same_class,
            scores.other_class,
            np.maximum(labels, 0),
            worded=by_text,
        )
        return self._measured_columns(measures, prediction.flags, encoded.logits, leave_out=False).with_columns(
            *sets(scores),
            predicted=prediction.names(frame),
            label_error_score=pl.Series(np.where(labels >= 0, errors, np.nan), dtype=pl.Float64, nan_to_null=True),
            suspect_label=is_suspect(errors, (labels >= 0) & (suggested != labels), self.suspect_score),
            ambiguity_score=1 - prediction.flags.confidence,
            suggested_label=class_column(np.where(suggested == labels, UNLABELLED, suggested), self.classes),
        )

    def calibration_columns(self) -> pl.DataFrame:
        """Return the row table's columns for the calibration rows, with their labels."""
        flags, suspect = self.flagger.flag_calibration(self.measures, self.kept), np.zeros(len(self.kept), bool)
        suspect[self.kept] = self.label_error.get("calibration_suspect", False)
        measured = self._measured_columns(self.measures, flags, self.calibration_logits, leave_out=self.kept)
        return measured.with_columns(label=class_column(self.measures.labels, self.classes), suspect_label=suspect)

    def _measured_columns(
        self, measures: Measures, flags: RowFlags, logits: Array, *, leave_out: Array | bool
    ) -> pl.DataFrame:
        """Return the columns that audited and calibration rows share. Those about a label are null without one."""
        columns: dict[str, Any] = {
            "predicted": class_column(np.where(measures.unanswered, UNKNOWN, measures.predicted), self.classes),
            "likeliest_class": measures.predicted.astype(np.int32),
            "unanswered": measures.unanswered,
            "novelty_score": measures.novelty,
            "least_score": measures.least,
            "margin_bin": self.margin_bins(logits),
            **vars(flags),
        }
        if threshold := self.threshold:
            columns["probability"] = threshold.probabilities(logits)
            edges = [with_rounding_allowance(value) for value in threshold.curve_thresholds]
            columns["probability_band"] = np.searchsorted(edges, columns["probability"], "right").astype(np.int8)
        columns |= self.automation_columns(measures.doubt, flags.unfamiliar)
        label_p = leave_one_out_p_values(self.flagger.scores, measures.label_score, leave_out)
        of_label = {"label_p_value": label_p, "label_score": measures.label_score, "nearest_class": measures.best}
        for index, name in enumerate(self.method.predictors):
            columns[f"set_size:{name}"] = measures.size[index].astype(np.int32)
            columns[f"covered:{name}"] = measures.covered[index]
            of_label[f"label_percent:{name}"] = ceil_percent(measures.label_p[index])
            of_label[f"rival_percent:{name}"] = ceil_percent(measures.rival_p[index])
            of_label[f"label_first:{name}"] = measures.chosen[index]
        labelled = pl.when(pl.Series(measures.labels >= 0))
        return pl.DataFrame(columns | of_label).with_columns(labelled.then(name).alias(name) for name in of_label)


def with_flag_predictor(method: Method) -> Method:
    """Return the method with knn/pooled among its predictors, since the flags and the overall test need it."""
    return method.changed(predictors=(*method.predictors, FLAG_PREDICTOR))


def fit_single_label(
    reference: EncodedRows, calibration: EncodedRows, classes: list[str], method: Method, options: FitOptions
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

        def misses(label: int) -> tuple[Array, Array]:
            missed, if_missed = (labels == label) & (predicted != label), np.full(len(labels), np.inf)
            if_missed[missed] = probabilities(rows.logits[missed], label)
            return labels == label, if_missed

        decision = replace(decision, guards=choose_guards(calibration, misses, classes, options.rules))
    scored = decision.applied(score_all(scorer, rows))
    kept = calibration.take(calibration.kept)
    kept_scores = scored if kept is calibration else scored.take(calibration.kept)
    predictors = calibrate_predictors(kept_scores, kept.labels, method)
    reference_texts, texts = joined_texts(reference.frame), joined_texts(kept.frame)
    error_model = fit_label_error(
        reference.encoded.vectors,
        reference.labels,
        kept.encoded.vectors,
        kept.encoded.logits,
        kept_scores.same_class,
        kept_scores.other_class,
        kept.labels,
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
        label_error=error_model,
        reference=reference.frame.select("id", text=reference_texts, label=reference.labels),
        measures=Measures.join(measured),
        answer_head=head,
        decision=decision,
        ties_by_chance=len(classes) == 2 and not texts.count(),
    )
    return replace(baseline, automation=baseline.rule_for(method.max_error)) if method.max_error else baseline
