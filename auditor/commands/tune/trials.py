"""Tries each candidate on the tuning rows, ranks them, and checks the best on held-out rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from auditor.commands.tune.grid import KS, GridEncoding, axis
from auditor.conformal.predictors import GAMMAS, calibrate_predictors
from auditor.conformal.scorer import Scored, Scorer, fit_scorer, fit_text_voter
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.tuning import Candidate, HeldOutTrial, Representation, Trial
from auditor.core.settings import Method, RunPlan
from auditor.data.keys import EMPTY, combined_keys
from auditor.runner.baseline.measures import Measures, measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.row_counts import CURVE_PERCENTS

TUNING_SHARE = 0.4
FOLDS = 10
MAX_ACCURACY_LOSS = 0.03
CURVE_CLASSES = 40
NEIGHBOUR_SCORES = ("knn", "joint", "consensus")
LOGIT_SCORES = ("entmax", "sparsemax", "log-margin", "lac", "raps", "nm1", "nm2")
ALPHAS = np.arange(100) / 100
CURVE_ALPHAS = np.array(CURVE_PERCENTS) / 100


def draw_texts(keys: Array, mask: Array, share: float, max_texts: int) -> Array:
    """Mark every row that holds one of a `share` of the distinct texts in the mask, drawn by their hashes.

    The draw does not look at labels or row order. Empty texts cannot be told apart later, so they are never drawn.
    """
    mixed = combined_keys(keys, np.ones(len(keys), np.int64))
    distinct = np.unique(mixed[mask & (keys != EMPTY)])
    return np.asarray(mask & np.isin(mixed, distinct[: min(max_texts, int(share * len(distinct)))]))


def calibrations(method: Method) -> list[str]:
    """Return the distinct kinds of calibration that the method's predictors use, such as pooled."""
    return list(dict.fromkeys(kind for _, kind in method.pairs))


def as_settings(candidate: Candidate) -> dict[str, Any]:
    """Return the settings that the candidate reads."""
    values = candidate.model_dump(exclude_none=True, exclude={"score"})
    return dict(values.pop("representation", {}) | values)


@dataclass(frozen=True)
class CandidateFitter:
    """The encoded reference rows, on which any candidate can be fitted."""

    encoding: GridEncoding
    reference: Encoded
    labels: Array
    plan: RunPlan

    def scored_candidates(self, representation: Representation, rows: Encoded) -> Iterator[tuple[Candidate, Scored]]:
        """Yield every candidate with this representation, and its scores of the rows, from one neighbour search."""
        scores = [score for score in NEIGHBOUR_SCORES if score == "knn" or score in self.scores]
        ks, reference = axis(self.plan, "k", KS), self.encoding.view(self.reference, representation)
        scorer = self._fit_scorer(Candidate(score="knn", representation=representation))
        weights = scorer.joint_weights(reference, ks) if scores[1:] else None
        searches = scorer.score_at(self.encoding.view(rows, representation), ks, weights)
        for k, scored in zip(ks, _sharing_text_votes(searches), strict=True):
            for score in scores:
                yield Candidate(score=score, representation=representation, k=k), scored

    @property
    def scores(self) -> list[str]:
        """The scores that the user named, or else all that read neighbours or logits."""
        if "predictors" in self.plan.given:
            return list(dict.fromkeys(score for score, _ in self.plan.pairs))
        has_texts = self.reference.texts is not None and any(self.reference.texts)
        return [score for score in (*NEIGHBOUR_SCORES, *LOGIT_SCORES) if has_texts or score != "consensus"]

    def score(self, candidate: Candidate, rows: Encoded) -> Scored:
        return self._fit_scorer(candidate).score(self.encoding.view(rows, candidate.representation))

    def method(self, candidate: Candidate) -> Method:
        """Return the method that runs this candidate alone, with each of the plan's calibrations."""
        predictors = tuple(f"{candidate.score}/{kind}" for kind in calibrations(self.plan))
        plain = {"layer": "softmax", "metric": "cosine", "pca": False, "predictors": predictors}
        return self.encoding.method.changed(**plain | as_settings(candidate))

    def _fit_scorer(self, candidate: Candidate) -> Scorer:
        reference = self.encoding.view(self.reference, candidate.representation)
        voters = self._text_voters if candidate.representation else None
        return fit_scorer(reference, self.labels, self.method(candidate), self.plan.device, voters)

    @cached_property
    def _text_voters(self) -> dict[str, Array] | None:
        return fit_text_voter(self.reference, self.labels) if "consensus" in self.scores else None


def _sharing_text_votes(searches: list[Scored]) -> list[Scored]:
    """Return the scores of the same rows at each k, with their texts' votes computed once for all."""
    all_texts, text_votes = searches[0].texts, searches[0].text_votes
    if all_texts is None or text_votes is None:
        return searches
    votes = text_votes(all_texts)

    def shared_votes(texts: Array) -> Array:
        return votes if texts is all_texts else text_votes(texts)

    return [replace(scored, text_votes=shared_votes) for scored in searches]


def calibrate_and_measure(method: Method, calibration: Scored, labels: Array, rows: Scored, truth: Array) -> Measures:
    """Calibrate the method, and return what an audit of `rows` would measure."""
    return measure(rows, truth, calibrate_predictors(calibration, labels, method))


def is_correct_singleton(measures: Measures, alphas: Array, predictor: int = 0) -> Array:
    """Return rows x alphas: whether the set is exactly the true label. Its mean is the correct efficiency."""
    label_p, rival_p = measures.label_p[predictor, :, None], measures.rival_p[predictor, :, None]
    return np.asarray((rival_p <= alphas) & (alphas < label_p))


def run_trial(fitter: CandidateFitter, candidate: Candidate, scored: Scored, labels: Array) -> Trial:
    method = fitter.method(candidate)
    measures = calibrate_and_measure(method, scored, labels, scored, labels)
    return Trial(
        candidate=candidate,
        sizes=dict(zip(calibrations(method), measures.size.mean(axis=1).tolist(), strict=True)),
        size=measures.size.mean(),
        accuracy=measures.chosen[0].mean(),
        efficiency=is_correct_singleton(measures, ALPHAS).mean(axis=0).max(),
    )


def other_trials(fitter: CandidateFitter, rows: EncodedRows) -> Iterator[Trial]:
    """Yield a trial of each candidate that has no representation."""
    scored = fitter.score(Candidate(score="1nn" if "1nn" in fitter.scores else "knn"), rows.encoded)
    for score in fitter.scores:
        if score not in NEIGHBOUR_SCORES:
            for gamma in axis(fitter.plan, "gamma", GAMMAS) if score == "entmax" else [None]:
                yield run_trial(fitter, Candidate(score=score, gamma=gamma), scored, rows.labels)


def ranked(trials: Iterable[Trial], objective: str) -> list[Trial]:
    """Return the trials, best first. Smaller sets break a tie, and then the order in which they were tried."""
    return sorted(trials, key=lambda trial: (0 if objective == "size" else -getattr(trial, objective), trial.size))


def without_weak_knn(trials: list[Trial]) -> list[Trial]:
    """Return the trials without those of `joint` and `consensus` in a space where `knn` is clearly below its best.

    They can gain from such a space, but an audit's flags and most of its checks read `knn` there.
    """
    knn = {(t.candidate.representation, t.candidate.k): t.accuracy for t in trials if t.candidate.score == "knn"}
    min_accuracy = max(knn.values()) - MAX_ACCURACY_LOSS
    return [
        t
        for t in trials
        if t.candidate.score not in ("joint", "consensus")
        or knn[t.candidate.representation, t.candidate.k] >= min_accuracy
    ]


def chosen_settings(trials: list[Trial], fitter: CandidateFitter) -> tuple[Candidate, dict[str, Any]]:
    """Return the best of the ranked candidates, and the settings that make it the first predictor.

    `knn` gets its best settings even where a score of the logits wins.
    """
    trials = without_weak_knn(trials)
    best = next(trial.candidate for trial in trials if trial.candidate.score in fitter.scores)
    knn = next(trial.candidate for trial in trials if trial.candidate.score == "knn")
    names = [*fitter.method(best).predictors, *(f"{score}/{kind}" for score, kind in fitter.plan.pairs)]
    values = as_settings(best) if best.representation else as_settings(knn) | as_settings(best)
    return best, values | {"predictors": list(dict.fromkeys(names))}


def held_out_trials(
    fitter: CandidateFitter, candidate: Candidate, rows: EncodedRows, tuning_rows: EncodedRows | None = None
) -> list[HeldOutTrial]:
    """Return a trial for each calibration, by ten-fold cross-validation of the thresholds on the rows.

    A default needs no tuning, so for a fair comparison it calibrates on the `tuning_rows` as well.
    """
    parts, method = [rows, tuning_rows] if tuning_rows else [rows], fitter.method(candidate)
    scored = fitter.score(candidate, Encoded.join([part.encoded for part in parts]))
    scored.of(candidate.score, candidate.gamma)  # once, and not for each fold
    labels = np.concatenate([part.labels for part in parts])
    fold = np.where(np.arange(len(labels)) < len(rows), np.arange(len(labels)) % FOLDS, -1)
    masks = (fold == number for number in range(FOLDS))
    splits = ((scored.take(~mask), labels[~mask], scored.take(mask), labels[mask]) for mask in masks)
    measures = Measures.join([calibrate_and_measure(method, *split) for split in splits])
    present, counts = np.unique(rows.labels, return_counts=True)
    largest = present[np.argsort(-counts, kind="stable")[:CURVE_CLASSES]]
    covered = measures.label_p[:, :, None] > CURVE_ALPHAS
    return [
        HeldOutTrial(
            candidate=candidate,
            chosen=tuning_rows is None,
            calibration=kind,
            coverage=measures.covered[index].mean(),
            size=measures.size[index].mean(),
            accuracy=measures.chosen[index].mean(),
            efficiency=is_correct_singleton(measures, ALPHAS, index).mean(axis=0).max(),
            coverage_curve=covered[index].mean(axis=0).tolist(),
            efficiency_curve=is_correct_singleton(measures, CURVE_ALPHAS, index).mean(axis=0).tolist(),
            class_curves=[covered[index, measures.labels == label].mean(axis=0).tolist() for label in largest],
        )
        for index, kind in enumerate(calibrations(method))
    ]
