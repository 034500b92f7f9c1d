"""The baseline for multi-label data. Each label is a binary question, and is calibrated on the rows that have it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.special import expit, logsumexp

from auditor.conformal.label_error import SUSPECT_SCORE, is_suspect
from auditor.conformal.multilabel.odds import annotation_error_log_odds, fit_label_odds, label_log_odds
from auditor.conformal.multilabel.scorer import LabelScorer, LabelScores, fit_label_scorer
from auditor.conformal.predictors import Predictor, leave_one_out_p_values
from auditor.core.records.rows import APPLIES, OPEN, OPEN_LABELS, Array, Encoded, distinct_rows
from auditor.core.settings import Method
from auditor.core.thresholds import label_margins, label_thresholds
from auditor.data.labelled import truth_table
from auditor.data.texts import joined_texts
from auditor.runner.baseline.base import BaseBaseline, CalibrationOutcomes, FitOptions, shared_fields
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.decisions import GUARD_ROUNDING, choose_guards
from auditor.runner.baseline.measures import RowFlags
from auditor.runner.baseline.predict import Prediction, SetColumns, name_lists
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.single_label import SingleLabelBaseline
from auditor.stats.counting import ceil_percent
from auditor.stats.table import FLAG_LEVEL, as_label_text

AMBIGUOUS_LEVEL, LEAST_AMBIGUITY = 0.05, 0.5
"""An ambiguous row is among the 5% least clear ones, and has a label with a probability between 25% and 75%."""


@dataclass(frozen=True)
class LabelPrediction(Prediction[LabelScores]):
    predicted: Array  # rows x labels
    odds: Array  # rows x labels: the log odds that each label applies, by all the voters
    ambiguity: Array
    doubt: Array  # rows: higher where some prediction is more likely to be wrong


@dataclass(frozen=True, kw_only=True)
class MultiLabelBaseline(BaseBaseline):
    """Its reference rows have their `labels` as text, and as `label` the one that the model finds most probable."""

    multi_label = True
    suspect_score = SUSPECT_SCORE
    scorer: LabelScorer
    scores: LabelScores  # of the calibration rows
    truth: Array
    odds_weights: Array
    guards: dict[int, float] = field(default_factory=dict)
    """A row for which a label is not predicted is not automated if the label's probability reaches the value."""

    @cached_property
    def thresholds(self) -> list[float]:
        return label_thresholds(self.method.threshold, self.classes)

    @property
    def named_thresholds(self) -> dict[str, float]:
        return dict(zip(self.classes, self.thresholds, strict=True))

    @property
    def reference_rows(self) -> Array:
        """Count the reference rows of each label."""
        return np.asarray(self.scorer.neighbours.rows_with, np.int64)

    @property
    def reference_labels(self) -> pl.DataFrame:
        applies, absent, set_of_row = (self.scorer.arrays[name] for name in ("applies", "absent", "set_of_row"))
        masks = {"label": applies, OPEN_LABELS: ~(applies | absent)}
        return pl.DataFrame({name: name_lists(mask, self.classes) for name, mask in masks.items()})[set_of_row]

    @property
    def class_counts(self) -> Array:
        return np.array([self.predictions(self.calibration_logits)[self.kept].sum(axis=0), self._applies.sum(axis=0)])

    def predictions(self, logits: Array) -> Array:
        return label_margins(logits, self.thresholds) >= 0

    def margins_of(self, logits: Array) -> Array:
        return np.asarray(np.abs(label_margins(logits, self.thresholds)).min(axis=1))

    @cached_property
    def _applies(self) -> Array:
        """Return rows x labels: the labels that calibrate, which are those that apply to a kept row."""
        return np.asarray((self.truth == APPLIES) & self.kept[:, None])

    @cached_property
    def calibrating_rows(self) -> Array:
        return np.nonzero(self._applies)[0]

    @cached_property
    def predictors(self) -> list[Predictor]:
        applies, groups = self._applies, np.arange(len(self.classes))
        return [
            Predictor(name, kind, self.method.alpha, groups, self.scores.of(name)[applies], applies.nonzero()[1])
            for name, kind in self.method.pairs
        ]

    def predict_rows(self, encoded: Encoded) -> LabelPrediction:
        return self.predict(self.scorer.score(encoded))

    def predict(self, scores: LabelScores, *, leave_out: Array | bool = False) -> LabelPrediction:
        """Return the predictions and flags of scored rows. `leave_out` marks the kept calibration rows."""
        predicted, odds = self.predictions(scores.logits), label_log_odds(scores, self.odds_weights)
        novelties, ambiguities = self._calibration_scores
        credibility, ambiguity = leave_one_out_p_values(novelties, scores.novelty, leave_out), _ambiguity(odds)
        unusual = leave_one_out_p_values(ambiguities, ambiguity, leave_out) <= AMBIGUOUS_LEVEL
        ambiguous = (credibility > FLAG_LEVEL) & unusual & (ambiguity >= LEAST_AMBIGUITY)
        flags = RowFlags(credibility, 1 - ambiguity, credibility <= FLAG_LEVEL, ambiguous)
        guarded = list(self.guards)
        near_misses = expit(scores.logits[:, guarded]) >= np.array([*self.guards.values()]) * (1 - GUARD_ROUNDING)
        log_loss = np.logaddexp(0, np.where(predicted, -scores.logits, scores.logits), dtype=float).sum(axis=1)
        doubt = np.where((near_misses & ~predicted[:, guarded]).any(axis=1), np.inf, np.log(log_loss + 1e-300))
        return LabelPrediction(
            scores=scores,
            first_predictor=self.predictors[0],
            flags=flags,
            automate=self.automation.accepts(doubt, flags.unfamiliar) if self.automation else None,
            names=lambda _: name_lists(predicted, self.classes),
            predicted=predicted,
            odds=odds,
            ambiguity=ambiguity,
            doubt=doubt,
        )

    def label_error_odds(self, odds: Array, truth: Array) -> Array:
        """Return rows x labels: the log odds that a label is wrongly missing or wrongly present."""
        return annotation_error_log_odds(odds, truth, self._share_that_applies)

    @cached_property
    def _share_that_applies(self) -> float:
        return float((1 + self._applies.sum()) / (1 + (self.truth[self.kept] != OPEN).sum()))

    @cached_property
    def _calibration_scores(self) -> tuple[Array, Array]:
        """Return the kept rows' novelties and ambiguities, each sorted."""
        ambiguities = _ambiguity(label_log_odds(self.scores, self.odds_weights))
        return np.sort(self.scores.novelty[self.kept]), np.sort(ambiguities[self.kept])

    @property
    def usual_novelty(self) -> float:
        return float(np.median(self.scores.novelty[self.kept]))

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        prediction = self.predict(self.scores, leave_out=self.kept)
        right = (self.truth == prediction.predicted).all(axis=1)  # an open label counts against the model
        return CalibrationOutcomes(distinct_rows(self.truth)[1], right, prediction.flags.unfamiliar, prediction.doubt)

    def searched(self, rows: Encoded) -> Encoded:
        return self.scorer.with_distances(rows)

    def with_best_predictor_first(self) -> Self:
        """Put the predictor with the smallest sets first."""
        names = self.method.predictors
        sizes = [predictor.sets(self.scores.of(predictor.name))[self.kept].sum() for predictor in self.predictors]
        ordered = tuple(dict.fromkeys([names[np.argmin(sizes)], *names]))
        return replace(self, method=self.method.changed(predictors=ordered))

    def array_groups(self) -> dict[str, dict[str, Array]]:
        return {
            "label_scores": {"votes": self.scores.votes, "novelty": self.scores.novelty},
            "labels": {"truth": self.truth, "odds_weights": self.odds_weights},
        }

    def label_columns(
        self, frame: pl.DataFrame, labels: Array, facts: pl.DataFrame, encoded: Encoded, sets: SetColumns
    ) -> pl.DataFrame:
        prediction, truth = self.predict_rows(encoded), truth_table(facts, self.classes)
        unknown = facts["label"].list.len().fill_null(0).to_numpy() - (truth == APPLIES).sum(axis=1)
        error_odds = self.label_error_odds(prediction.odds, truth)
        is_checkable = (truth != OPEN).any(axis=1) & (unknown == 0)
        suggested = name_lists((truth == APPLIES) ^ (error_odds > 0), self.classes)
        return self._measured_columns(prediction, truth, unknown, leave_out=False).with_columns(
            *sets(prediction.scores),
            label_error_score=pl.when(pl.Series(is_checkable)).then(pl.Series(logsumexp(error_odds, axis=1))),
            ambiguity_score=prediction.ambiguity,
            suggested_label=pl.when(pl.Series(is_checkable & (error_odds > 0).any(axis=1))).then(suggested),
        )

    def calibration_columns(self) -> pl.DataFrame:
        parts = []
        for span in spans(*self.truth.shape):
            kept, truth = self.kept[span], self.truth[span]
            prediction = self.predict(self.scores.take(span), leave_out=kept)
            labels = {"label": truth == APPLIES, OPEN_LABELS: truth == OPEN}
            measured = self._measured_columns(prediction, truth, np.zeros(len(truth), int), leave_out=kept)
            parts.append(measured.with_columns(**{key: name_lists(mask, self.classes) for key, mask in labels.items()}))
        return pl.concat(parts)

    def _measured_columns(
        self, prediction: LabelPrediction, truth: Array, unknown: Array, *, leave_out: Array | bool
    ) -> pl.DataFrame:
        """Return the columns that audited and calibration rows share. Those about labels hold a list for each row.

        `unknown` counts each row's labels that are no class. They end its list, and no set covers them.
        """
        scores, (rows, labels) = prediction.scores, (truth == APPLIES).nonzero()
        error_odds = self.label_error_odds(prediction.odds, truth)
        suspect = is_suspect(logsumexp(error_odds, axis=1), error_odds.max(axis=1) > 0)
        columns: dict[str, Any] = {
            "predicted": name_lists(prediction.predicted, self.classes),
            "likeliest_class": scores.logits.argmax(axis=1).astype(np.int32),
            "unanswered": np.zeros(len(truth), bool),
            "novelty_score": scores.novelty,
            "least_score": scores.novelty,
            "margin_bin": self.margin_bins(scores.logits),
            "suspect_label": suspect & (unknown == 0),
            **vars(prediction.flags),
            **self.automation_columns(prediction.doubt, prediction.flags.unfamiliar),
        }
        ends = np.cumsum(np.bincount(rows, minlength=len(truth)) + unknown)
        indices = np.arange(len(rows)) + (np.cumsum(unknown) - unknown)[rows]

        def lists_by_row(values: Array, otherwise: bool | None = None) -> pl.Series:
            defaults = pl.repeat(otherwise, int(ends[-1]), dtype=pl.Series(values).dtype, eager=True)
            items = defaults.scatter(indices, values)
            unlabelled = pa.array((truth == OPEN).all(axis=1) & (unknown == 0))
            return pl.Series(pa.LargeListArray.from_arrays(np.append(0, ends), items.to_arrow(), mask=unlabelled))

        for name, predictor in zip(self.method.predictors, self.predictors, strict=True):
            table = scores.of(predictor.name)
            sets, p_values = predictor.sets(table), predictor.label_p_values(labels, table[rows, labels])
            columns[f"set_size:{name}"] = sets.sum(axis=1).astype(np.int32)
            columns[f"covered:{name}"] = lists_by_row(sets[rows, labels], False)
            columns[f"label_percent:{name}"] = lists_by_row(ceil_percent(p_values))
            if "label_score" not in columns:
                columns["label_score"] = lists_by_row(table[rows, labels].astype(float))
                is_left_out = np.broadcast_to(leave_out, len(truth))[rows]
                columns["label_p_value"] = lists_by_row(p_values - is_left_out / (predictor.sizes[labels] + 1))
        return pl.DataFrame(columns)


AnyBaseline = SingleLabelBaseline | MultiLabelBaseline


def _ambiguity(odds: Array) -> Array:
    """Return 1 for a row where some label has even odds, and nearly 0 where every label is clear."""
    return np.asarray(2 * expit(-np.abs(odds).min(axis=1)))


def fit_multi_label(
    reference: EncodedRows, calibration: EncodedRows, classes: list[str], method: Method, options: FitOptions
) -> MultiLabelBaseline:
    """Return a baseline. The method must come from `MultiLabel.requested_method`."""
    scorer = fit_label_scorer(reference.encoded, truth_table(reference.frame, classes), method, options.device)
    rows, truth = calibration.encoded, truth_table(calibration.frame, classes)
    scores = LabelScores.join([scorer.score(rows.take(span)) for span in spans(*rows.logits.shape)])
    kept = slice(None) if calibration.kept.all() else calibration.kept
    baseline = MultiLabelBaseline(
        **shared_fields(reference, calibration, classes, method, options),
        scorer=scorer,
        scores=scores,
        truth=truth,
        odds_weights=fit_label_odds(scores.take(kept), truth[kept], scorer),
        reference=reference.frame.select(
            "id",
            text=joined_texts(reference.frame),
            label=reference.encoded.logits.argmax(axis=1),
            labels=as_label_text(pl.col("label").list.filter(pl.element().is_in(classes))),
        ),
    )
    if not method.max_error:
        return baseline
    predicted = baseline.predictions(rows.logits)

    def misses(label: int) -> tuple[Array, Array]:
        return truth[:, label] == APPLIES, np.where(predicted[:, label], np.inf, expit(rows.logits[:, label]))

    baseline = replace(baseline, guards=choose_guards(calibration, misses, classes, options.rules))
    return replace(baseline, automation=baseline.rule_for(method.max_error))
