"""Try every candidate on the tuning rows, rank them, and check the winner on rows that had no part in the choice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from auditor.commands.tune.grid import KS, GridEncoding, axis
from auditor.conformal.predictors import GAMMAS, calibrate_predictors
from auditor.conformal.scorer import Scored, Scorer, fit_scorer, fit_wording_voter
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.tuning import Candidate, HeldOutTrial, Representation, Trial
from auditor.core.settings import Method, Settings
from auditor.data.keys import EMPTY, combined
from auditor.runner.baseline.measures import Measures, measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.tally import CURVE_PERCENTS

TUNING_SHARE = 0.4
FOLDS = 10
ACCURACY_SPARED = 0.03
CURVE_CLASSES = 40
OF_NEIGHBOURS = ("knn", "joint", "consensus")
OF_LOGITS = ("entmax", "sparsemax", "log-margin", "lac", "raps", "nm1", "nm2")
ALPHAS = np.arange(100) / 100
CURVE_ALPHAS = np.array(CURVE_PERCENTS) / 100


def first_texts(keys: Array, mask: Array, share: float, most: int) -> Array:
    """A share of the distinct texts in the mask, drawn by their hashes, with every row that holds one of them.

    The draw does not look at labels or row order. Empty texts cannot be told apart later, so they are never drawn.
    """
    mixed = combined(keys, np.ones(len(keys), np.int64))
    distinct = np.unique(mixed[mask & (keys != EMPTY)])
    return np.asarray(mask & np.isin(mixed, distinct[: min(most, int(share * len(distinct)))]))


def calibrations(method: Method) -> list[str]:
    return list(dict.fromkeys(kind for _, kind in method.pairs))


def as_settings(candidate: Candidate) -> dict[str, Any]:
    """The settings that the candidate reads."""
    values = candidate.model_dump(exclude_none=True, exclude={"score"})
    return dict(values.pop("representation", {}) | values)


@dataclass(frozen=True)
class Bench:
    """The encoded reference rows, on which any candidate can be fitted."""

    encoding: GridEncoding
    reference: Encoded
    labels: Array
    settings: Settings

    def scored(self, representation: Representation, rows: Encoded) -> Iterator[tuple[Candidate, Scored]]:
        """Every candidate with this representation, from one search."""
        scores = [score for score in OF_NEIGHBOURS if score == "knn" or score in self.scores]
        ks, reference = axis(self.settings, "k", KS), self.encoding.view(self.reference, representation)
        scorer = self._fit(Candidate(score="knn", representation=representation))
        weights = scorer.joint_weights(reference, ks) if scores[1:] else None
        for k, scored in zip(ks, scorer.score_at(self.encoding.view(rows, representation), ks, weights), strict=True):
            for score in scores:
                yield Candidate(score=score, representation=representation, k=k), scored

    def others(self) -> Iterator[Candidate]:
        """The candidates that have no representation."""
        for score in self.scores:
            if score == "entmax":
                yield from (Candidate(score=score, gamma=gamma) for gamma in axis(self.settings, "gamma", GAMMAS))
            elif score not in OF_NEIGHBOURS:
                yield Candidate(score=score)

    @property
    def scores(self) -> list[str]:
        """Those that the user named, or else all that read neighbours or logits."""
        if "predictors" in self.settings.model_fields_set:
            return list(dict.fromkeys(score for score, _ in self.settings.pairs))
        has_texts = self.reference.texts is not None and any(self.reference.texts)
        return [score for score in (*OF_NEIGHBOURS, *OF_LOGITS) if has_texts or score != "consensus"]

    def score(self, candidate: Candidate, rows: Encoded) -> Scored:
        return self._fit(candidate).score(self.encoding.view(rows, candidate.representation))

    def method(self, candidate: Candidate) -> Method:
        predictors = tuple(f"{candidate.score}/{kind}" for kind in calibrations(self.settings))
        plain = {"layer": "softmax", "metric": "cosine", "pca": False, "predictors": predictors}
        return self.encoding.method.model_copy(update=plain | as_settings(candidate))

    def _fit(self, candidate: Candidate) -> Scorer:
        reference = self.encoding.view(self.reference, candidate.representation)
        return fit_scorer(
            reference,
            self.labels,
            self.method(candidate),
            self.settings.device,
            self._voters if candidate.representation else None,
        )

    @cached_property
    def _voters(self) -> dict[str, Array] | None:
        return fit_wording_voter(self.reference, self.labels) if "consensus" in self.scores else None


def measures_of(method: Method, calibration: Scored, labels: Array, rows: Scored, truth: Array) -> Measures:
    """As an audit of `rows` would measure them."""
    return measure(rows, truth, calibrate_predictors(calibration, labels, method))


def alone(measures: Measures, alphas: Array, predictor: int = 0) -> Array:
    """Rows x alphas: whether the set is exactly the true label. Its mean is the correct efficiency."""
    label_p, rival_p = measures.label_p[predictor, :, None], measures.rival_p[predictor, :, None]
    return np.asarray((rival_p <= alphas) & (alphas < label_p))


def trial(bench: Bench, candidate: Candidate, scored: Scored, labels: Array) -> Trial:
    method = bench.method(candidate)
    measures = measures_of(method, scored, labels, scored, labels)
    return Trial(
        candidate=candidate,
        sizes=dict(zip(calibrations(method), measures.size.mean(axis=1).tolist(), strict=True)),
        size=measures.size.mean(),
        accuracy=measures.chosen[0].mean(),
        efficiency=alone(measures, ALPHAS).mean(axis=0).max(),
    )


def other_trials(bench: Bench, rows: Encoded, labels: Array) -> list[Trial]:
    scored = bench.score(Candidate(score="1nn" if "1nn" in bench.scores else "knn"), rows)
    return [trial(bench, candidate, scored, labels) for candidate in bench.others()]


def ranked(trials: Iterable[Trial], objective: str) -> list[Trial]:
    """Best first. The smaller sets break a tie, and then the order in which they were tried."""
    return sorted(trials, key=lambda each: (0 if objective == "size" else -getattr(each, objective), each.size))


def fit_for_flags(trials: list[Trial]) -> list[Trial]:
    """Without `joint` and `consensus` at the settings where `knn` tells the classes apart clearly worse than it can.

    They can gain from such a space, but an audit's flags and most of its checks read `knn` there.
    """
    knn = {(t.candidate.representation, t.candidate.k): t.accuracy for t in trials if t.candidate.score == "knn"}
    least = max(knn.values()) - ACCURACY_SPARED
    return [
        t
        for t in trials
        if t.candidate.score not in ("joint", "consensus") or knn[t.candidate.representation, t.candidate.k] >= least
    ]


def chosen_settings(trials: list[Trial], bench: Bench) -> tuple[Candidate, dict[str, Any]]:
    """The best of the ranked candidates, and the settings that make it the first predictor.

    `knn` gets its best settings even where a score of the logits wins.
    """
    trials = fit_for_flags(trials)
    best = next(each.candidate for each in trials if each.candidate.score in bench.scores)
    knn = next(each.candidate for each in trials if each.candidate.score == "knn")
    names = [*bench.method(best).predictors, *(f"{score}/{kind}" for score, kind in bench.settings.pairs)]
    values = as_settings(best) if best.representation else as_settings(knn) | as_settings(best)
    return best, values | {"predictors": list(dict.fromkeys(names))}


def outcomes(
    bench: Bench, candidate: Candidate, rows: EncodedRows, unspent: EncodedRows | None = None
) -> list[HeldOutTrial]:
    """For each calibration. Each tenth of the rows gets its sets from thresholds that the other nine set.

    A default needs no tuning, so to compare fairly it calibrates on the `unspent` tuning rows as well.
    """
    both, method = [rows, unspent] if unspent else [rows], bench.method(candidate)
    scored = bench.score(candidate, Encoded.join([each.encoded for each in both]))
    scored.of(candidate.score, candidate.gamma)  # once, and not for each fold
    labels = np.concatenate([each.labels for each in both])
    fold = np.where(np.arange(len(labels)) < len(rows), np.arange(len(labels)) % FOLDS, -1)
    measures = Measures.join(
        [
            measures_of(method, scored.take(~inside), labels[~inside], scored.take(inside), labels[inside])
            for inside in (fold == each for each in range(FOLDS))
        ]
    )
    present, counts = np.unique(rows.labels, return_counts=True)
    largest = present[np.argsort(-counts, kind="stable")[:CURVE_CLASSES]]
    covered = measures.label_p[:, :, None] > CURVE_ALPHAS
    return [
        HeldOutTrial(
            candidate=candidate,
            chosen=unspent is None,
            calibration=kind,
            coverage=measures.covered[at].mean(),
            size=measures.size[at].mean(),
            accuracy=measures.chosen[at].mean(),
            efficiency=alone(measures, ALPHAS, at).mean(axis=0).max(),
            coverage_curve=covered[at].mean(axis=0).tolist(),
            efficiency_curve=alone(measures, CURVE_ALPHAS, at).mean(axis=0).tolist(),
            class_curves=[covered[at, measures.labels == label].mean(axis=0).tolist() for label in largest],
        )
        for at, kind in enumerate(calibrations(method))
    ]
