"""A baseline's rules for deciding: which class is predicted, and which rows are automated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax

from auditor.conformal.automation import SIGNIFICANCE_LEVEL, learn_then_test, min_error_free_rows
from auditor.conformal.scorer import Scored
from auditor.core.records.rows import Array, Encoded
from auditor.core.rules import Rule
from auditor.core.thresholds import Threshold
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import rule_rows
from auditor.runner.baseline.weights import rate_of_sums, split_sums

BANDS = 20
GUARD_ROUNDING = 1e-5
STEPS, ACCEPT_ALL = 100, 1e30
ROUNDING = 1e-6
"""A threshold lies this far under the first score that it rejects, so that tied scores are rejected on any machine."""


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


def automation_threshold(
    scores: Array, wrong: Array, max_error: float, distinct: Array | None = None, weights: Array | None = None
) -> float | None:
    """Return the score below which rows are automated, or None if no threshold is shown to keep `max_error`.

    A threshold must pass on all rows, since the guarantee is about all, and on the `distinct` ones, since a copy of a
    correct row is no further evidence. The `weights` are relative to the largest that a row could have.
    """
    everywhere = np.ones(len(scores), bool)
    distinct, weights = everywhere if distinct is None else distinct, everywhere * 1.0 if weights is None else weights
    ordered = np.sort(scores[distinct])
    if len(ordered) < min_error_free_rows(max_error):
        return None
    candidates = np.append(ordered[np.unique(np.arange(STEPS) * len(ordered) // STEPS)] - ROUNDING, ACCEPT_ALL)
    accuracies = [
        rate_of_sums(
            *(split_sums(scores[side], weights[side], candidates)[0] for side in (rows & ~wrong, rows & wrong))
        )
        for rows in (everywhere, distinct)
    ]
    p_values = np.max([accuracy.p_value_above(1 - max_error) for accuracy in accuracies], axis=0)
    accepted = accuracies[-1].successes.weight + accuracies[-1].failures.weight
    passed = candidates[learn_then_test(p_values, accepted, max_error)]
    return float(passed[-1]) if len(passed) else None


def choose_guards(
    rows: EncodedRows, misses: Callable[[int], tuple[Array, Array]], classes: list[str], rules: Sequence[Rule]
) -> dict[int, float]:
    """Return, for each class with a limit on its automated misses, the probability from which a person must look.

    The missed rows below a guard may be automated. So the guard is the probability of the first missed row that
    would take the 95% upper bound on their share of the class over the limit. `misses` takes a class, and returns a
    mask of its rows and each row's probability of it, which is infinite where the class is predicted.
    """
    guards: dict[int, float] = {}
    limits = [rule for rule in rules if rule.metric == "automation_miss" and not rule.at_least]
    for rule, label, _, views in rule_rows(limits, rows, classes):
        assert label is not None
        applies, if_missed = misses(label)
        for numbers in (view[applies[view]] for view in views):
            candidates = np.unique([0, *if_missed[numbers], np.inf])
            automated, others = split_sums(if_missed[numbers], rows.weights[numbers], candidates)
            holds = rate_of_sums(others, automated).p_value_above(1 - rule.target) <= SIGNIFICANCE_LEVEL
            if not holds.all():
                guard = candidates[holds.argmin() - 1] if holds[0] else 0
                guards[label] = min(float(guard), guards.get(label, 1))
    return guards
