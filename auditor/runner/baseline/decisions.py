"""A baseline's rules for deciding: which class is predicted, and which rows are automated."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax

from auditor.conformal.scorer import Scored
from auditor.core.records.rows import Array, Encoded
from auditor.core.thresholds import Threshold

BANDS = 20
GUARD_ROUNDING = 1e-5


@dataclass(frozen=True)
class AutomationRule:
    max_error: float
    threshold: float | None  # on the doubt; None if no rows can be shown to have so few errors

    def accepts(self, doubts: Array, unfamiliar: Array) -> Array:
        return np.asarray((doubts < (-np.inf if self.threshold is None else self.threshold)) & ~unfamiliar)


class Bands:
    """Ranges of doubt that hold equal shares of the calibration rows. One of them ends at the rule's threshold."""

    def __init__(self, rule: AutomationRule, calibration: Array) -> None:
        finite = np.sort(calibration[np.isfinite(calibration)])
        quantiles = finite[np.arange(1, BANDS) * len(finite) // BANDS]
        threshold = [] if rule.threshold is None else [rule.threshold]
        self.edges = np.unique([*quantiles[: len(finite)], *threshold, np.inf])
        self.accepted = int(np.searchsorted(self.edges, threshold[0])) + 1 if threshold else 0  # the first so many

    def __call__(self, doubts: Array, unfamiliar: Array) -> Array:
        """Return each row's band. Rows that no threshold would accept come after the last one."""
        return np.asarray(np.searchsorted(self.edges, np.where(unfamiliar, np.inf, doubts), "right"))


@dataclass(frozen=True)
class DecisionRule:
    threshold: Threshold | None = None  # without a threshold, the most probable class is predicted
    guards: dict[int, float] = field(default_factory=dict)
    """A row that is predicted as another class is not automated if its probability for this one reaches the value."""

    def predictions(self, rows: Encoded) -> Array:
        return self.threshold.predictions(rows.logits) if self.threshold else rows.predicted

    def applied(self, scored: Scored) -> Scored:
        """Return the scores with this rule's predictions, and with guarded rows held back. The sets do not change."""
        predicted = self.threshold.predictions(scored.logits) if self.threshold else scored.predicted
        if not self.guards:
            return replace(scored, predicted=predicted)
        labels, values = np.array(list(self.guards)), np.array(list(self.guards.values()))
        guarded = (probabilities(scored.logits, labels) >= values * (1 - GUARD_ROUNDING)) & (
            predicted[:, None] != labels
        )
        return replace(scored, predicted=predicted, never_automated=scored.never_automated | guarded.any(axis=1))


def probabilities(logits: Array, labels: Array | int) -> Array:
    return np.asarray(np.exp(log_softmax(logits, axis=1)[:, labels].astype(float)))
