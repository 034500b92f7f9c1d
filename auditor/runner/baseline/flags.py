"""Computes credibility, confidence and the three statistical flags, all from the predictor knn/pooled."""

from dataclasses import dataclass

import numpy as np

from auditor.conformal.conformal import leave_one_out_p_values
from auditor.core.records.rows import Array
from auditor.runner.baseline.measures import Measures
from auditor.stats.table import FLAG_LEVEL

CLOSE_SECOND = 0.1


@dataclass(frozen=True)
class TextFlags:
    """What can be said of a row without its label."""

    credibility: Array
    confidence: Array
    unfamiliar: Array
    ambiguous: Array


@dataclass(frozen=True)
class RowFlags(TextFlags):
    label_p: Array
    suspect_label: Array


class Flagger:
    """Compares rows with the calibration rows. `noisy` says that their labels are no cleaner than the audited ones."""

    def __init__(self, calibration: Measures, alpha: float, *, noisy: bool) -> None:
        self.calibration, self.alpha, self.noisy = calibration, alpha, noisy
        self.scores = np.sort(calibration.label_score)
        self.trusted = np.sort(calibration.label_score[calibration.right]) if noisy else self.scores
        self.novelty = np.sort(calibration.novelty)
        self.closeness = np.sort(-calibration.second)
        # Every p-value is at least 1 / (n + 1), so a lower level would pass labels stranger than all the others.
        error_share = float(np.mean(calibration.best != calibration.labels))
        self.second_level = max(min(alpha, error_share / 2), 1 / (len(self.scores) + 1))

    def flag_texts(self, least: Array, second: Array, novelty: Array, own_scores: Array | None = None) -> TextFlags:
        """Return the flags that need no label, from each row's two smallest k-NN scores and its novelty.

        Only calibration rows have `own_scores`, those of their labels, which must not count in their own p-values.
        """
        own = own_scores is not None
        second_p = leave_one_out_p_values(self.scores, second, False if own_scores is None else second <= own_scores)
        familiar = leave_one_out_p_values(self.novelty, novelty, own) > FLAG_LEVEL
        close_second = leave_one_out_p_values(self.closeness, -second, own) <= CLOSE_SECOND
        return TextFlags(
            credibility=leave_one_out_p_values(self.scores, least, own),
            confidence=1 - second_p,
            unfamiliar=~familiar,
            ambiguous=familiar & (second_p > self.second_level) & close_second,
        )

    def flag_labels(self, rows: Measures, texts: TextFlags, *, own: bool = False) -> RowFlags:
        """Add the flag for a label that fits very badly while another fits well. `own` marks the calibration rows."""
        is_nearest = rows.best == rows.labels
        suspect = (rows.labels >= 0) & (leave_one_out_p_values(self.trusted, rows.label_score, own) <= FLAG_LEVEL)
        rival_score = np.where(is_nearest, rows.second, rows.least)
        suspect &= leave_one_out_p_values(self.trusted, rival_score, ~is_nearest & own) > self.alpha
        if self.noisy:
            suspect &= ~rows.right
        label_p = leave_one_out_p_values(self.scores, rows.label_score, own)
        return RowFlags(**vars(texts), label_p=label_p, suspect_label=suspect & ~texts.unfamiliar)

    def flag_calibration(self) -> RowFlags:
        rows = self.calibration
        return self.flag_labels(
            rows, self.flag_texts(rows.least, rows.second, rows.novelty, rows.label_score), own=True
        )
