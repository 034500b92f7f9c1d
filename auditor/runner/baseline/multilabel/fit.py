"""The baseline for multi-label data. Each label is a binary question, and is calibrated on the rows that have it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import expit, logsumexp

from auditor.conformal.conformal import Predictor, leave_one_out_p_values
from auditor.conformal.multilabel.odds import annotation_error_log_odds, fit_label_odds, label_log_odds
from auditor.conformal.multilabel.scorer import MODEL_SCORES, VOTERS_OF, LabelScorer, LabelScores, fit_label_scorer
from auditor.core.errors import InputError
from auditor.core.records.rows import APPLIES, OPEN, Array, Encoded, distinct_rows
from auditor.core.settings import Method
from auditor.core.thresholds import label_margins, label_thresholds
from auditor.data.coded import truth_table
from auditor.data.texts import joined_texts
from auditor.runner.baseline.base import BaseBaseline, CalibrationOutcomes, FitOptions, shared_fields
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.decisions import GUARD_ROUNDING
from auditor.runner.baseline.fit import SingleLabelBaseline
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import choose_guards
from auditor.stats.table import FLAG_LEVEL, as_label_text

DEFAULT_SCORES = ("consensus", "knn", "entmax")
AMBIGUOUS_LEVEL, LEAST_AMBIGUITY = 0.05, 0.5
"""An ambiguous row is among the 5% least clear ones, and has a label with a probability between 25% and 75%."""
NOISY_DOUBT = np.log(9)
"""Where the calibration labels are no cleaner than the audited ones, these odds make a label suspect by themselves."""


@dataclass(frozen=True)
class LabelPrediction:
    """What a baseline says of rows without seeing their labels. Tables are rows x labels."""

    scores: LabelScores
    predicted: Array
    odds: Array  # that each label applies, by all the voters
    credibility: Array
    ambiguity: Array
    unfamiliar: Array
    ambiguous: Array
    doubt: Array  # whether every prediction for the row is right


@dataclass(frozen=True, kw_only=True)
class MultiLabelBaseline(BaseBaseline):
    """Its reference rows have their `labels` as text, and as `label` the one that the model finds most probable."""

    multi_label = True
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
    def class_counts(self) -> Array:
        return np.array([self.predictions(self.calibration_logits).sum(axis=0), (self.truth == APPLIES).sum(axis=0)])

    def predictions(self, logits: Array) -> Array:
        return label_margins(logits, self.thresholds) >= 0

    def margins_of(self, logits: Array) -> Array:
        return np.asarray(np.abs(label_margins(logits, self.thresholds)).min(axis=1))

    @cached_property
    def calibrating_rows(self) -> Array:
        return np.nonzero(self.truth == APPLIES)[0]

    @cached_property
    def predictors(self) -> list[Predictor]:
        applies, groups = self.truth == APPLIES, np.arange(len(self.classes))
        return [
            Predictor(name, kind, self.method.alpha, groups, self.scores.of(name)[applies], applies.nonzero()[1])
            for name, kind in self.method.pairs
        ]

    def predict(self, scores: LabelScores, *, own: bool = False) -> LabelPrediction:
        """Return the predictions and flags of scored rows. `own` says that they are the calibration rows."""
        answers, odds = self.predictions(scores.logits), label_log_odds(scores, self.odds_weights)
        credibility = leave_one_out_p_values(self._calibration_scores.novelty, scores.novelty, own)
        ambiguity = _ambiguity(odds)
        unusual = leave_one_out_p_values(self._calibration_scores.ambiguity, ambiguity, own) <= AMBIGUOUS_LEVEL
        guarded = list(self.guards)
        near_misses = expit(scores.logits[:, guarded]) >= np.array([*self.guards.values()]) * (1 - GUARD_ROUNDING)
        doubt = np.logaddexp(0, np.where(answers, -scores.logits, scores.logits), dtype=float).sum(axis=1)
        return LabelPrediction(
            scores=scores,
            predicted=answers,
            odds=odds,
            credibility=credibility,
            ambiguity=ambiguity,
            unfamiliar=credibility <= FLAG_LEVEL,
            ambiguous=(credibility > FLAG_LEVEL) & unusual & (ambiguity >= LEAST_AMBIGUITY),
            doubt=np.where((near_misses & ~answers[:, guarded]).any(axis=1), np.inf, np.log(doubt + 1e-300)),
        )

    def label_error_odds(self, odds: Array, truth: Array) -> Array:
        """Return rows x labels: the log odds that a label is wrongly missing or wrongly present."""
        return annotation_error_log_odds(odds, truth, self._density)

    def is_suspect(self, slips: Array, *, own: bool = False) -> Array:
        """Mark the rows with suspect labels, given the log odds that any label of a row is wrong."""
        unusual = leave_one_out_p_values(self._calibration_scores.label_error_odds, slips, own) <= FLAG_LEVEL
        return np.asarray((unusual & (slips > 0)) | (self.noisy & (slips > NOISY_DOUBT)))

    @cached_property
    def _density(self) -> float:
        return float((1 + (self.truth == APPLIES).sum()) / (1 + (self.truth != OPEN).sum()))

    @cached_property
    def _calibration_scores(self) -> "SortedScores":
        odds = label_log_odds(self.scores, self.odds_weights)
        slips = logsumexp(self.label_error_odds(odds, self.truth), axis=1)
        return SortedScores(*map(np.sort, (self.scores.novelty, _ambiguity(odds), slips)))

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        prediction = self.predict(self.scores, own=True)
        right = (self.truth == prediction.predicted).all(axis=1)  # an open label counts against the model
        return CalibrationOutcomes(distinct_rows(self.truth)[1], right, prediction.unfamiliar, prediction.doubt)

    def searched(self, rows: Encoded) -> Encoded:
        return self.scorer.with_distances(rows)

    def with_best_predictor_first(self) -> Self:
        """Put the predictor with the smallest sets first."""
        names = self.method.predictors
        sizes = [predictor.sets(self.scores.of(predictor.name)).sum() for predictor in self.predictors]
        ordered = tuple(dict.fromkeys([names[np.argmin(sizes)], *names]))
        return replace(self, method=self.method.changed(predictors=ordered))

    def array_groups(self) -> dict[str, dict[str, Array]]:
        return {
            "label_scores": {"votes": self.scores.votes, "novelty": self.scores.novelty},
            "labels": {"truth": self.truth, "odds_weights": self.odds_weights},
        }


class SortedScores(NamedTuple):
    """The calibration rows' scores, which the flags compare a row with."""

    novelty: Array
    ambiguity: Array
    label_error_odds: Array


AnyBaseline = SingleLabelBaseline | MultiLabelBaseline


def _ambiguity(odds: Array) -> Array:
    """Return 1 for a row where some label has even odds, and nearly 0 where every label is clear."""
    return np.asarray(2 * expit(-np.abs(odds).min(axis=1)))


def with_label_predictors(method: Method, *, chosen: bool) -> Method:
    """Return the method with classwise predictors only: the `chosen` ones, or else the default three."""
    names = list(dict.fromkeys(name for name, _ in method.pairs)) if chosen else DEFAULT_SCORES
    supported = (*VOTERS_OF, *MODEL_SCORES)
    unsupported = [name for name in names if name not in supported or (name, "classwise") not in method.pairs]
    if chosen and unsupported:
        raise InputError(
            "predictor_not_multi_label",
            f"In multi-label data each label is calibrated separately, which --predictors {unsupported[0]} does not "
            f"support. Choose from {', '.join(supported)}, alone or with /classwise.",
        )
    return method.changed(predictors=[f"{name}/classwise" for name in names])


def fit_multi_label(
    reference: EncodedRows, calibration: EncodedRows, classes: list[str], method: Method, options: FitOptions
) -> MultiLabelBaseline:
    """Return a baseline. The method must come from `with_label_predictors`."""
    scorer = fit_label_scorer(reference.encoded, truth_table(reference.frame, classes), method, options.device)
    rows, truth = calibration.encoded, truth_table(calibration.frame, classes)
    scores = LabelScores.join([scorer.score(rows.take(span)) for span in spans(*rows.logits.shape)])
    baseline = MultiLabelBaseline(
        **shared_fields(reference, calibration, classes, method, options),
        scorer=scorer,
        scores=scores,
        truth=truth,
        odds_weights=fit_label_odds(scores, truth, scorer),
        reference=reference.frame.select(
            "id",
            text=joined_texts(reference.frame),
            label=reference.encoded.logits.argmax(axis=1),
            labels=as_label_text(pl.col("label").list.filter(pl.element().is_in(classes))),
        ),
    )
    if not method.max_error:
        return baseline
    missed = (truth == APPLIES) & ~baseline.predictions(rows.logits)

    def misses(label: int, numbers: Array) -> tuple[int, Array]:
        return int((truth[numbers, label] == APPLIES).sum()), expit(rows.logits[numbers[missed[numbers, label]], label])

    baseline = replace(baseline, guards=choose_guards(calibration, misses, classes, options.rules))
    return replace(baseline, automation=baseline.rule_for(method.max_error))
