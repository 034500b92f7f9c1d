"""Each row's chance of being drawn, so that the labels say most about the rules in force.

A part of the chance is even, so that no row is out of reach. The rest follows u, where for each rule and row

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

SUREST = 0.98
"""A model that expects no failure at all is not believed."""


@dataclass(frozen=True)
class Guesses:
    """What the model expects of some rows."""

    start: int
    probabilities: Array  # rows x classes
    predicted: Array  # a class, negative where the answer is none; or rows x labels, where a row may have several
    sets: Array | None  # rows x classes, where a rule needs them
    automate: Array | None = None  # where one is about automation

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.probabilities))


@dataclass(frozen=True)
class Question:
    """A rule, as rates for groups x labels."""

    rule: Rule
    labels: list[int] | None
    groups: Array  # each row's group, from 0

    def answered(self, guesses: Guesses) -> Array:
        """Rows x labels: 1 where the answer is the label. A rule on the whole file is about every class."""
        if guesses.predicted.ndim == 2:
            return guesses.predicted[:, self.labels or slice(None)].astype(np.int8)
        return np.asarray(guesses.predicted[:, None] == (self.labels or range(guesses.probabilities.shape[1])), np.int8)

    def outcomes(self, guesses: Guesses) -> Array:
        """Side x rows x labels: the probabilities of a success and of a failure."""
        labels, answered, cases = self.labels or slice(None), self.answered(guesses), self.rule.definition.cases
        in_set = 0 if guesses.sets is None else guesses.sets[:, labels].astype(np.int8)
        automated = 0 if guesses.automate is None else guesses.automate[:, None].astype(np.int8)
        p, if_labelled = guesses.probabilities[:, labels], cases[:, 1][:, answered, in_set, automated]
        if self.labels is None and guesses.predicted.ndim == 1:
            return np.asarray((p * if_labelled).sum(axis=2, keepdims=True))
        if self.rule.definition.about == "file":  # every answer of the row must be right
            right = np.where(answered, p, 1 - p).prod(axis=1, keepdims=True)
            sides = cases[:, :, 1, 0][..., automated + np.zeros_like(right, int)]
            return np.asarray(right * sides[:, 1] + (1 - right) * sides[:, 0])
        by_label = p * if_labelled + (1 - p) * cases[:, 0][:, answered, 0, automated]
        return np.asarray(by_label if self.labels else by_label.sum(axis=2, keepdims=True))

    def total(self, guesses: Guesses, values: Array) -> Array:
        """From rows x labels to groups x labels."""
        groups = self.groups[guesses.span]
        members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(self._count, len(groups)))
        return np.asarray(members @ values)

    @cached_property
    def _count(self) -> int:
        return int(self.groups.max()) + 1


Passes = Callable[[], Iterable[Guesses]]
"""Each call goes through the whole file again."""


def telling_chances(questions: list[Question], passes: Passes, unlabelled: Array) -> Array:
    """They add up to 1 over the `unlabelled` rows, and are 0 for the others."""
    even = unlabelled / unlabelled.sum()
    sums: list[Any] = [0] * len(questions)
    for guesses in passes():
        for at, question in enumerate(questions):
            sums[at] += np.stack([question.total(guesses, each) for each in question.outcomes(guesses)])
    rates = [np.clip(good / np.maximum(good + bad, 1e-30), 1 - SUREST, SUREST) for good, bad in sums]

    def variances(guesses: Guesses) -> Iterator[tuple[int, Question, Array]]:
        for at, question in enumerate(questions):
            (success, failure), t = question.outcomes(guesses), rates[at][question.groups[guesses.span]]
            yield at, question, (success * (1 - t) ** 2 + failure * t**2) * unlabelled[guesses.span, None]

    spreads: list[Any] = [0] * len(questions)
    for guesses in passes():
        for at, question, variance in variances(guesses):
            spreads[at] += question.total(guesses, np.sqrt(variance))
    gain = np.zeros(len(unlabelled))
    for guesses in passes():
        for at, question, variance in variances(guesses):
            gain[guesses.span] += (variance / np.maximum(spreads[at][question.groups[guesses.span]], 1e-30) ** 2).sum(
                axis=1
            )
    gain = np.sqrt(gain)
    return np.asarray(gain / gain.sum() if gain.any() else even)


def draw(chance: Array, luck: Array, rows: int) -> tuple[Array, Array]:
    """Exactly so many rows, and their weights: priority sampling (Duffield, Lund and Thorup, 2007).

    `luck` is a number from 0 to 1 for each row. Given the others' luck, a row is drawn with probability
    min(1, chance * threshold), where the threshold is the first priority that was not taken.
    """
    possible = np.flatnonzero(chance)
    if rows >= len(possible):
        return possible, np.ones(len(possible))
    priorities = luck[possible] / chance[possible]
    order = np.argpartition(priorities, rows)
    taken = np.sort(possible[order[:rows]])
    return taken, 1 / np.minimum(1, chance[taken] * priorities[order[rows]])
