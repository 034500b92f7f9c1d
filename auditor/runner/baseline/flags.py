"""Computes credibility, confidence and the three statistical flags, all from the predictor knn/pooled."""

from dataclasses import dataclass

import numpy as np

from auditor.conformal.conformal import leave_one_out_p_values
from auditor.core.records.rows import Array
from auditor.runner.baseline.measures import Measures
from auditor.stats.table import FLAG_LEVEL

CLOSE_SECOND = 0.1


@dataclass(frozen=True)
class RowFlags:
    """What can be said of a row without its label."""

    credibility: Array
    confidence: Array
    unfamiliar: Array
    ambiguous: Array


class Flagger:
    """Computes credibility, confidence and the flags, by comparing rows' k-NN scores with the calibration rows'.

    `noisy` says that the calibration labels are no cleaner than the audited ones.
    """

    def __init__(self, calibration: Measures, alpha: float, *, noisy: bool) -> None:
        self.calibration, self.alpha, self.noisy = calibration, alpha, noisy
        self.scores = np.sort(calibration.label_score)
        self.trusted = np.sort(calibration.label_score[calibration.right]) if noisy else self.scores
        self.novelty = np.sort(calibration.novelty)
        self.closeness = np.sort(-calibration.second)
        # Every p-value is at least 1 / (n + 1), so a lower level would pass labels stranger than all the others.
        error_share = float(np.mean(calibration.best != calibration.labels))
        self.second_level = max(min(alpha, error_share / 2), 1 / (len(self.scores) + 1))

    def flag_texts(self, least: Array, second: Array, novelty: Array, label_scores: Array | None = None) -> RowFlags:
        """Return the flags that need no label, from each row's two smallest k-NN scores and its novelty.

        Only calibration rows have `label_scores`, which are left out of those rows' p-values.
        """
        leave_out = label_scores is not None
        second_p = leave_one_out_p_values(self.scores, second, label_scores is not None and second <= label_scores)
        familiar = leave_one_out_p_values(self.novelty, novelty, leave_out) > FLAG_LEVEL
        close_second = leave_one_out_p_values(self.closeness, -second, leave_out) <= CLOSE_SECOND
        return RowFlags(
            credibility=leave_one_out_p_values(self.scores, least, leave_out),
            confidence=1 - second_p,
            unfamiliar=~familiar,
            ambiguous=familiar & (second_p > self.second_level) & close_second,
        )

    def suspect_labels(self, rows: Measures, *, leave_out: bool) -> Array:
        """Mark the labels that fit very badly while another fits well. `leave_out` is for the calibration rows."""
        is_nearest = rows.best == rows.labels
        suspect = (rows.labels >= 0) & (leave_one_out_p_values(self.trusted, rows.label_score, leave_out) <= FLAG_LEVEL)
        rival_score = np.where(is_nearest, rows.second, rows.least)
        suspect &= leave_one_out_p_values(self.trusted, rival_score, ~is_nearest & leave_out) > self.alpha
        return np.asarray(suspect & ~rows.right if self.noisy else suspect)

    def flag_calibration(self) -> RowFlags:
        rows = self.calibration
        return self.flag_texts(rows.least, rows.second, rows.novelty, rows.label_score)
