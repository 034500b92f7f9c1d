"""How a baseline turns a model's scores into its answer, and which answers it never lets pass without a person."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax

from auditor.conformal.scorer import Scored
from auditor.core.records.rows import Array, Encoded
from auditor.core.thresholds import Cut

GUARD_ROUNDING = 1e-5


@dataclass(frozen=True)
class DecisionRule:
    cut: Cut | None = None  # without one, the answer is the likeliest class
    guards: dict[int, float] = field(default_factory=dict)
    """A row with another answer goes to a person if its probability for one of these classes reaches the value."""

    def answers(self, rows: Encoded) -> Array:
        return self.cut.answers(rows.logits) if self.cut else rows.predicted

    def applied(self, scored: Scored) -> Scored:
        """The scores behind the prediction sets stay as they are."""
        answers = self.cut.answers(scored.logits) if self.cut else scored.predicted
        if not self.guards:
            return replace(scored, predicted=answers)
        labels, values = np.array(list(self.guards)), np.array(list(self.guards.values()))
        guarded = (probabilities(scored.logits, labels) >= values * (1 - GUARD_ROUNDING)) & (answers[:, None] != labels)
        return replace(scored, predicted=answers, held_back=scored.held_back | guarded.any(axis=1))


def probabilities(logits: Array, labels: Array | int) -> Array:
    return np.asarray(np.exp(log_softmax(logits, axis=1)[:, labels].astype(float)))
