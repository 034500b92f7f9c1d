"""A baseline for several labels a row. Each label is a question with two answers, and is calibrated on its own rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logsumexp

from auditor.conformal.conformal import Predictor, p_without_self
from auditor.conformal.multilabel.odds import fit_label_odds, label_doubts, label_log_odds
from auditor.conformal.multilabel.scorer import MODEL_SCORES, VOTERS_OF, LabelScorer, LabelScores, fit_label_scorer
from auditor.core.errors import InputError
from auditor.core.records.rows import APPLIES, OPEN, SLICE, Array, distinct_rows
from auditor.core.rules import Rule
from auditor.core.settings import Method
from auditor.core.thresholds import label_margins, label_thresholds
from auditor.data.coded import truth_table
from auditor.data.texts import joined
from auditor.runner.baseline.choosing import choose_guards
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.decision import GUARD_ROUNDING
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.trusted import CalibrationOutcomes, TrustedRows
from auditor.stats.table import FLAG_LEVEL, as_label_text

DEFAULT_SCORES = ("consensus", "knn", "entmax")
AMBIGUOUS_LEVEL, LEAST_AMBIGUITY = 0.05, 0.5
"""An ambiguous row is among the most open ones, and has a label whose chance lies between a quarter and three."""
NOISY_DOUBT = np.log(9)
"""Where the calibration labels are no cleaner than the audited ones, these odds make a label suspect by themselves."""


@dataclass(frozen=True)
class LabelPrediction:
    """This is what a baseline says of rows without their labels. Tables are rows x labels."""

    scores: LabelScores
    answers: Array
    odds: Array  # that each label applies, by all the voters
    credibility: Array
    ambiguity: Array
    unfamiliar: Array
    ambiguous: Array
    doubt: Array  # that every answer of the row is right


@dataclass(frozen=True, kw_only=True)
class MultiLabelBaseline(TrustedRows):
    """Its reference rows have their `labels` as text, and as `label` the one that the model finds likeliest."""

    scorer: LabelScorer
    scores: LabelScores  # of the calibration rows
    truth: Array
    odds_weights: Array
    guards: dict[int, float] = field(default_factory=dict)
    """From this probability of a label, a row that is not given it goes to a person."""

    @cached_property
    def thresholds(self) -> list[float]:
        return label_thresholds(self.method.threshold, self.classes)

    @property
    def named_thresholds(self) -> dict[str, float]:
        return dict(zip(self.classes, self.thresholds, strict=True))

    @property
    def reference_rows(self) -> Array:
        """Counts the reference rows of each label."""
        return np.asarray(self.scorer.neighbours.rows_with, np.int64)

    def answers(self, logits: Array) -> Array:
        return label_margins(logits, self.thresholds) >= 0

    def margins_of(self, logits: Array) -> Array:
        return np.asarray(np.abs(label_margins(logits, self.thresholds)).min(axis=1))

    @cached_property
    def calibrating_rows(self) -> Array:
        """These are the rows that a predictor's scores come from, each once for each of its labels."""
        return np.nonzero(self.truth == APPLIES)[0]

    @cached_property
    def predictors(self) -> list[Predictor]:
        applies, groups = self.truth == APPLIES, np.arange(len(self.classes))
        return [
            Predictor(name, kind, self.method.alpha, groups, self.scores.of(name)[applies], applies.nonzero()[1])
            for name, kind in self.method.pairs
        ]

    def predict(self, scores: LabelScores, *, own: bool = False) -> LabelPrediction:
        """The calibration rows are the baseline's `own`."""
        answers, odds = self.answers(scores.logits), label_log_odds(scores, self.odds_weights)
        credibility, ambiguity = p_without_self(self._usual.novelty, scores.novelty, own), _ambiguity(odds)
        unusual = p_without_self(self._usual.ambiguity, ambiguity, own) <= AMBIGUOUS_LEVEL
        guarded = list(self.guards)
        near_misses = expit(scores.logits[:, guarded]) >= np.array([*self.guards.values()]) * (1 - GUARD_ROUNDING)
        doubt = np.logaddexp(0, np.where(answers, -scores.logits, scores.logits), dtype=float).sum(axis=1)
        return LabelPrediction(
            scores=scores,
            answers=answers,
            odds=odds,
            credibility=credibility,
            ambiguity=ambiguity,
            unfamiliar=credibility <= FLAG_LEVEL,
            ambiguous=(credibility > FLAG_LEVEL) & unusual & (ambiguity >= LEAST_AMBIGUITY),
            doubt=np.where((near_misses & ~answers[:, guarded]).any(axis=1), np.inf, np.log(doubt + 1e-300)),
        )

    def sets(self, scores: LabelScores, place: int = 0) -> Array:
        return self.predictors[place].sets(scores.of(self.predictors[place].name))

    def slips(self, odds: Array, truth: Array) -> Array:
        """Returns rows x labels: the log odds that a label is missing or extra."""
        return label_doubts(odds, truth, self._density)

    def is_suspect(self, slips: Array, *, own: bool = False) -> Array:
        """Takes the log odds that any label of a row is a slip."""
        unusual = p_without_self(self._usual.slips, slips, own) <= FLAG_LEVEL
        return np.asarray((unusual & (slips > 0)) | (self.noisy & (slips > NOISY_DOUBT)))

    @cached_property
    def _density(self) -> float:
        return float((1 + (self.truth == APPLIES).sum()) / (1 + (self.truth != OPEN).sum()))

    @cached_property
    def _usual(self) -> "SortedScores":
        odds = label_log_odds(self.scores, self.odds_weights)
        slips = logsumexp(self.slips(odds, self.truth), axis=1)
        return SortedScores(*map(np.sort, (self.scores.novelty, _ambiguity(odds), slips)))

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        made = self.predict(self.scores, own=True)
        right = (self.truth == made.answers).all(axis=1)  # an open label counts against the model
        return CalibrationOutcomes(distinct_rows(self.truth)[1], right, made.unfamiliar, made.doubt)


class SortedScores(NamedTuple):
    """The flags hold a row against these scores of the calibration rows."""

    novelty: Array
    ambiguity: Array
    slips: Array


AnyBaseline = Baseline | MultiLabelBaseline


def _ambiguity(odds: Array) -> Array:
    """It is 1 where both answers fit some label equally well, and near 0 where every label is clear."""
    return np.asarray(2 * expit(-np.abs(odds).min(axis=1)))


def for_several_labels(method: Method, *, chosen: bool) -> Method:
    """Returns the method with the predictors that serve several labels: the `chosen` ones, or else the usual three."""
    names = list(dict.fromkeys(name for name, _ in method.pairs)) if chosen else DEFAULT_SCORES
    able = (*VOTERS_OF, *MODEL_SCORES)
    if chosen and (unfit := [name for name in names if name not in able or (name, "classwise") not in method.pairs]):
        raise InputError(
            f"In multi-label data each label is calibrated separately, which --predictors {unfit[0]} does not "
            f"support. Choose from {', '.join(able)}, alone or with /classwise."
        )
    return method.model_copy(update={"predictors": tuple(f"{name}/classwise" for name in names)})


def fit_several(
    reference: EncodedRows,
    calibration: EncodedRows,
    classes: list[str],
    method: Method,
    device: str = "cpu",
    *,
    noisy: bool = False,
    reference_keys: Array | None = None,
    rules: Sequence[Rule] = (),
) -> MultiLabelBaseline:
    """This takes what `fit` does, with a method from `for_several_labels`."""
    scorer = fit_label_scorer(reference.encoded, truth_table(reference.frame, classes), method, device)
    rows, truth = calibration.encoded, truth_table(calibration.frame, classes)
    scores = LabelScores.join([scorer.score(rows.take(span)) for span in spans(*rows.logits.shape)])
    baseline = MultiLabelBaseline(
        classes=classes,
        method=method,
        scorer=scorer,
        scores=scores,
        truth=truth,
        odds_weights=fit_label_odds(scores, truth, scorer),
        reference=reference.frame.select(
            "id",
            text=joined(reference.frame),
            label=reference.encoded.logits.argmax(axis=1),
            labels=as_label_text(pl.col("label").list.filter(pl.element().is_in(classes))),
        ),
        reference_keys=np.unique(reference.keys if reference_keys is None else reference_keys),
        calibration=calibration.frame.select("id", pl.selectors.starts_with(SLICE), key=calibration.keys),
        calibration_logits=rows.logits,
        has_texts=joined(calibration.frame).count() > 0,
        noisy=noisy,
    )
    if not method.max_error:
        return baseline
    missed = (truth == APPLIES) & ~baseline.answers(rows.logits)

    def misses(label: int, numbers: Array) -> tuple[int, Array]:
        return int((truth[numbers, label] == APPLIES).sum()), expit(rows.logits[numbers[missed[numbers, label]], label])

    baseline = replace(baseline, guards=choose_guards(calibration, misses, classes, rules))
    return replace(baseline, automation=baseline.rule_for(method.max_error))


def with_smallest_sets_first(baseline: MultiLabelBaseline) -> MultiLabelBaseline:
    names = baseline.method.predictors
    first = min(range(len(names)), key=lambda place: baseline.sets(baseline.scores, place).sum())
    ordered = tuple(dict.fromkeys([names[first], *names]))
    return replace(baseline, method=baseline.method.model_copy(update={"predictors": ordered}))
