"""Reduces scores of rows x classes to a few numbers for each row, and flags the rows that are unusual."""

from dataclasses import dataclass

import numpy as np

from auditor.conformal.predictors import Predictor, leave_one_out_p_values, p_values
from auditor.conformal.scorer import Scored
from auditor.core.records.rows import Array
from auditor.stats.table import FLAG_LEVEL

SHORT_ROW = 32
"""Along fewer classes, numpy finds a minimum much faster column by column."""
CLOSE_SECOND = 0.1


@dataclass(frozen=True)
class Measures:
    """Arrays whose last axis is the rows. Label fields mean nothing where the label is not a class."""

    labels: Array
    predicted: Array
    best: Array  # the label with the smallest knn score
    label_score: Array  # knn scores: of the given label, and the smallest two of all labels
    least: Array
    second: Array
    novelty: Array
    covered: Array  # this and the rest: predictors x rows
    size: Array
    label_p: Array
    rival_p: Array  # the largest p-value of any other label
    chosen: Array  # the label has the largest p-value; of equal ones, the smallest score decides
    unanswered: Array  # rows: the logged answer is no class, and `predicted` is only the most probable one
    doubt: Array  # rows: what automation is decided by; infinite where it was not asked for

    @property
    def right(self) -> Array:
        return np.asarray((self.labels == self.predicted) & ~self.unanswered)

    def take(self, index: Array) -> "Measures":
        return Measures(**{name: array[..., index] for name, array in vars(self).items()})

    @staticmethod
    def join(parts: list["Measures"]) -> "Measures":
        return Measures(**{name: np.concatenate([vars(part)[name] for part in parts], -1) for name in vars(parts[0])})


def measure(scored: Scored, labels: Array, predictors: list[Predictor], *, doubting: bool = False) -> Measures:
    """Compare each row's scores with its label. `doubting` also computes the doubt that automation needs."""
    given = np.maximum(labels, 0)
    best, least, second = best_two(scored.knn)
    by_predictor = [
        _measure_predictor(predictor, scored.of(predictor.name, predictor.gamma), given) for predictor in predictors
    ]
    covered, size, label_p, rival_p, chosen = (np.stack(column) for column in zip(*by_predictor, strict=True))
    return Measures(
        labels=labels,
        predicted=scored.predicted,
        best=best,
        label_score=scored.knn[np.arange(len(given)), given],
        least=least,
        second=second,
        novelty=scored.novelty.astype(np.float64),
        covered=covered & (labels >= 0),
        size=size,
        label_p=label_p,
        rival_p=rival_p,
        chosen=chosen,
        unanswered=scored.unanswered,
        doubt=doubts(scored) if doubting else np.full(len(labels), np.inf),
    )


def doubts(scored: Scored) -> Array:
    """Return the `consensus` score of each row's prediction, or infinity where the row is held back."""
    of_prediction = scored.of("consensus")[np.arange(len(scored.predicted)), scored.predicted]
    return np.where(scored.never_automated, np.inf, of_prediction)


def best_two(scores: Array) -> tuple[Array, Array, Array]:
    """Return each row's label with the smallest score, that score, and the next smallest."""
    best = scores.argmin(axis=1)
    return best, *_at_label_and_rival(scores, best)


def _measure_predictor(predictor: Predictor, scores: Array, labels: Array) -> tuple[Array, ...]:
    """Return one predictor's `covered`, `size`, `label_p`, `rival_p` and `chosen`."""
    sets = predictor.sets(scores)
    of_label, rival = _at_label_and_rival(scores, labels)
    if len(predictor.sorted_scores) == 1:
        label_p, rival_p = (p_values(predictor.sorted_scores[0], score) for score in (of_label, rival))
    else:
        label_p, rival_p = (-p for p in _at_label_and_rival(-predictor.p_values(scores), labels))
    chosen = (label_p > rival_p) | ((label_p == rival_p) & (of_label < rival))
    return sets[np.arange(len(labels)), labels], sets.sum(axis=1), label_p, rival_p, chosen


def _at_label_and_rival(values: Array, labels: Array) -> tuple[Array, Array]:
    """Return each row's value at its label, and its smallest value at any other."""
    rows, others = np.arange(len(labels)), values.copy("F" if values.shape[1] < SHORT_ROW else "K")
    others[rows, labels] = np.inf
    return values[rows, labels], others.min(axis=1)


@dataclass(frozen=True)
class RowFlags:
    """What can be said of a row without its label."""

    credibility: Array
    confidence: Array
    unfamiliar: Array
    ambiguous: Array


class Flagger:
    """Computes credibility, confidence and the flags, by comparing rows' k-NN scores with the calibration rows'."""

    def __init__(self, calibration: Measures, alpha: float) -> None:
        self.scores = np.sort(calibration.label_score)
        self.novelty = np.sort(calibration.novelty)
        self.closeness = np.sort(-calibration.second)
        # Every p-value is at least 1 / (n + 1), so a lower level would pass labels stranger than all the others.
        error_share = float(np.mean(calibration.best != calibration.labels))
        self.second_level = max(min(alpha, error_share / 2), 1 / (len(self.scores) + 1))

    def flag_texts(
        self,
        least: Array,
        second: Array,
        novelty: Array,
        leave_out: Array | bool = False,
        label_scores: Array | float = 0,
    ) -> RowFlags:
        """Return the flags that need no label, from each row's two smallest k-NN scores and its novelty.

        `leave_out` marks the rows that calibrate the flags. Their `label_scores` are left out of their own p-values.
        """
        second_p = leave_one_out_p_values(self.scores, second, leave_out & (second <= label_scores))
        familiar = leave_one_out_p_values(self.novelty, novelty, leave_out) > FLAG_LEVEL
        close_second = leave_one_out_p_values(self.closeness, -second, leave_out) <= CLOSE_SECOND
        return RowFlags(
            credibility=leave_one_out_p_values(self.scores, least, leave_out),
            confidence=1 - second_p,
            unfamiliar=~familiar,
            ambiguous=familiar & (second_p > self.second_level) & close_second,
        )

    def flag_calibration(self, rows: Measures, kept: Array | bool) -> RowFlags:
        return self.flag_texts(rows.least, rows.second, rows.novelty, kept, rows.label_score)
