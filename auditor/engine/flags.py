"""Credibility, confidence and the three statistical flags, all from pooled knn."""

from dataclasses import dataclass

import numpy as np

from auditor.conformal import p_values
from auditor.engine.measures import Measures
from auditor.records.rows import Array
from auditor.records.tally import FLAG_LEVEL

CLOSE_SECOND = 0.1


@dataclass(frozen=True)
class Rated:
    credibility: Array
    confidence: Array
    label_p: Array
    unfamiliar: Array
    suspect_label: Array
    ambiguous: Array

    def take(self, index: Array) -> "Rated":
        return Rated(**{name: array[index] for name, array in vars(self).items()})


class Rater:
    """Compares rows with the calibration rows. `noisy` says that their labels are no cleaner than the audited ones."""

    def __init__(self, calibration: Measures, alpha: float, *, noisy: bool) -> None:
        self.alpha, self.noisy = alpha, noisy
        self.scores = np.sort(calibration.label_score)
        agreed = calibration.predicted == calibration.labels
        self.trusted = np.sort(calibration.label_score[agreed]) if noisy else self.scores
        self.novelty = np.sort(calibration.novelty)
        self.closeness = np.sort(-calibration.second)
        # Every p-value is at least 1 / (n + 1), so a lower bar would pass labels stranger than all calibration rows.
        error_share = float(np.mean(calibration.best != calibration.labels))
        self.second_bar = max(min(alpha, error_share / 2), 1 / (len(self.scores) + 1))

    def __call__(self, rows: Measures, *, calibration: bool = False) -> Rated:
        """A calibration row must not be counted as a witness for itself: that lowers its own p-values by a step."""

        def p(sorted_scores: Array, scores: Array, own: Array | bool = True) -> Array:
            n = len(sorted_scores) + 1
            values = p_values(sorted_scores, scores)
            return (np.rint(values * n) - own) / n if calibration else values

        right = rows.best == rows.labels
        second_p = p(self.scores, rows.second, rows.second <= rows.label_score)
        familiar = p(self.novelty, rows.novelty) > FLAG_LEVEL
        doubted = (rows.labels >= 0) & (p(self.trusted, rows.label_score) <= FLAG_LEVEL)
        doubted &= p(self.trusted, np.where(right, rows.second, rows.least), ~right) > self.alpha
        if self.noisy:
            doubted &= rows.predicted != rows.labels
        return Rated(
            credibility=p(self.scores, rows.least),
            confidence=1 - second_p,
            label_p=p(self.scores, rows.label_score),
            unfamiliar=~familiar,
            suspect_label=familiar & doubted,
            ambiguous=familiar & (second_p > self.second_bar) & (p(self.closeness, -rows.second) <= CLOSE_SECOND),
        )
