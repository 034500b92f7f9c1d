"""A baseline's rules for deciding: which class is predicted, and which rows are automated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import bdtr, log_softmax

from auditor.conformal.automation import SIGNIFICANCE_LEVEL
from auditor.conformal.scorer import Scored
from auditor.core.records.rows import Array, Encoded
from auditor.core.rules import Rule
from auditor.core.thresholds import Threshold
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import rule_rows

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
        ranks = np.arange(1, BANDS) * len(finite) // BANDS
        threshold = [] if rule.threshold is None else [rule.threshold]
        self.edges = np.unique([*finite[ranks[: len(finite)]], *threshold, np.inf])
        self.accepted = int(np.searchsorted(self.edges, threshold[0])) + 1 if threshold else 0  # automated bands


@dataclass(frozen=True)
class DecisionRule:
    threshold: Threshold | None = None  # without a threshold, the most probable class is predicted
    guards: dict[int, float] = field(default_factory=dict)
    """A row that is predicted as another class is not automated if its probability for this one reaches the value."""

    def predictions(self, rows: Encoded | Scored) -> Array:
        return self.threshold.predictions(rows.logits) if self.threshold else rows.predicted

    def applied(self, scored: Scored) -> Scored:
        """Return the scores with this rule's predictions, and with guarded rows held back. The sets do not change."""
        predicted = self.predictions(scored)
        if not self.guards:
            return replace(scored, predicted=predicted)
        labels, values = np.array(list(self.guards)), np.array(list(self.guards.values()))
        is_likely = probabilities(scored.logits, labels) >= values * (1 - GUARD_ROUNDING)
        guarded = is_likely & (predicted[:, None] != labels)
        return replace(scored, predicted=predicted, never_automated=scored.never_automated | guarded.any(axis=1))


def probabilities(logits: Array, labels: Array | int) -> Array:
    """Return each row's softmax probability of these classes."""
    return np.asarray(np.exp(log_softmax(logits, axis=1)[:, labels].astype(float)))


def choose_guards(
    rows: EncodedRows, misses: Callable[[int, Array], tuple[int, Array]], classes: list[str], rules: Sequence[Rule]
) -> dict[int, float]:
    """Return, for each class with a limit on its automated misses, the probability from which a person must look.

    Of n rows of the class, at most k may be automated as another class, where BinomialCDF(k; n, limit) is at most 5%.
    So the guard is the probability of the missed row that comes after the k least likely ones. `misses` takes a class
    and some row numbers, and returns n and the probabilities of the rows that are missed.
    """
    guards: dict[int, float] = {}
    limits = [rule for rule in rules if rule.metric == "automation_miss" and not rule.at_least]
    for rule, label, _, views in rule_rows(limits, rows, classes):
        assert label is not None
        for size, missed_probabilities in (misses(label, numbers) for numbers in views):
            allowed = int((bdtr(np.arange(size), size, rule.target) <= SIGNIFICANCE_LEVEL).sum()) - 1
            missed = np.sort(missed_probabilities)
            if allowed < len(missed):
                guards[label] = min(float(missed[allowed]) if allowed >= 0 else 0, guards.get(label, 1))
    return guards
