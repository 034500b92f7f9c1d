"""Sampling probabilities that make the labels say most about the rules, and the draw itself.

Part of each probability is uniform, so that no row is out of reach. The rest follows u, where for each rule and row

    v = s (1 - t)^2 + f t^2,    u = sqrt(sum over rules of v / (sum over rows of sqrt(v))^2)

s and f are the model's probabilities that the row is a success and a failure for the rule, and t the rate they imply.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from auditor.core.records.rows import Array
from auditor.core.rules import Rule

MAX_RATE = 0.98  # a model that expects no failure at all is not believed


@dataclass(frozen=True)
class PredictionBatch:
    """The model's predictions for consecutive rows, from the row `start`."""

    start: int
    probabilities: Array  # rows x classes
    predicted: Array  # a class, or negative for none; in multi-label data, rows x labels
    sets: Array | None = None  # rows x classes, where a rule needs them
    automate: Array | None = None  # where a rule is about automation

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.probabilities))


@dataclass(frozen=True)
class SampledRule:
    """A rule, with the labels and the groups of rows for which it needs a rate."""

    rule: Rule
    labels: list[int] | None
    groups: Array  # each row's group, from 0

    def predicted_mask(self, batch: PredictionBatch) -> Array:
        """Return rows x labels, with 1 where the label is predicted. A rule on the whole file has every class."""
        if batch.predicted.ndim == 2:
            return batch.predicted[:, self.labels or slice(None)].astype(np.int8)
        return np.asarray(batch.predicted[:, None] == (self.labels or range(batch.probabilities.shape[1])), np.int8)

    def outcomes(self, batch: PredictionBatch) -> Array:
        """Return side x rows x labels: the probabilities of a success and of a failure."""
        labels, predicted = self.labels or slice(None), self.predicted_mask(batch)
        cases = self.rule.definition.contributions
        in_set = 0 if batch.sets is None else batch.sets[:, labels].astype(np.int8)
        automated = 0 if batch.automate is None else batch.automate[:, None].astype(np.int8)
        p, if_labelled = batch.probabilities[:, labels], cases[:, 1][:, predicted, in_set, automated]
        if self.labels is None and batch.predicted.ndim == 1:
            return np.asarray((p * if_labelled).sum(axis=2, keepdims=True))
        if self.rule.definition.scope == "file":  # every prediction of the row must be right
            right = np.where(predicted, p, 1 - p).prod(axis=1, keepdims=True)
            sides = cases[:, :, 1, 0][..., automated + np.zeros_like(right, int)]
            return np.asarray(right * sides[:, 1] + (1 - right) * sides[:, 0])
        by_label = p * if_labelled + (1 - p) * cases[:, 0][:, predicted, 0, automated]
        return np.asarray(by_label if self.labels else by_label.sum(axis=2, keepdims=True))

    def sum_by_group(self, batch: PredictionBatch, values: Array) -> Array:
        """Return groups x labels from rows x labels."""
        groups = self.groups[batch.span]
        rows = len(groups)
        members = csr_array((np.ones(rows), (groups, np.arange(rows))), shape=(self._group_count, rows))
        return np.asarray(members @ values)

    @cached_property
    def _group_count(self) -> int:
        return int(self.groups.max()) + 1


Batches = Callable[[], Iterable[PredictionBatch]]  # each call goes through the whole file again


def informative_probabilities(rules: list[SampledRule], batches: Batches, unlabelled: Array) -> Array:
    """Return u, scaled to sum to 1 over the `unlabelled` rows. It is 0 for the others."""
    sums: list[Any] = [0] * len(rules)
    for batch in batches():
        for index, rule in enumerate(rules):
            sums[index] += np.stack([rule.sum_by_group(batch, side) for side in rule.outcomes(batch)])
    rates = [np.clip(good / np.maximum(good + bad, 1e-30), 1 - MAX_RATE, MAX_RATE) for good, bad in sums]

    def variances() -> Iterator[tuple[PredictionBatch, int, Array]]:
        for batch in batches():
            for index, rule in enumerate(rules):
                (success, failure), t = rule.outcomes(batch), rates[index][rule.groups[batch.span]]
                yield batch, index, (success * (1 - t) ** 2 + failure * t**2) * unlabelled[batch.span, None]

    spreads: list[Any] = [0] * len(rules)
    for batch, index, variance in variances():
        spreads[index] += rules[index].sum_by_group(batch, np.sqrt(variance))
    gain = np.zeros(len(unlabelled))
    for batch, index, variance in variances():
        spread = spreads[index][rules[index].groups[batch.span]]
        gain[batch.span] += (variance / np.maximum(spread, 1e-30) ** 2).sum(axis=1)
    gain = np.sqrt(gain)
    return np.asarray(gain / gain.sum() if gain.any() else unlabelled / unlabelled.sum())


def draw(probabilities: Array, uniform_draws: Array, rows: int) -> tuple[Array, Array]:
    """Return the indices and weights of exactly `rows` rows, by priority sampling (Duffield, Lund and Thorup, 2007).

    Given the other rows' uniform draws, a row is taken with probability min(1, its probability * threshold), where the
    threshold is the first priority that was not taken.
    """
    possible = np.flatnonzero(probabilities)
    if rows >= len(possible):
        return possible, np.ones(len(possible))
    priorities = uniform_draws[possible] / probabilities[possible]
    order = np.argpartition(priorities, rows)
    taken = np.sort(possible[order[:rows]])
    return taken, 1 / np.minimum(1, probabilities[taken] * priorities[order[rows]])
