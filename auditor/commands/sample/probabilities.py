"""Sampling probabilities that make the labels say most about the rules, and the draw itself.

Part of each probability is uniform, so that no row is out of reach. The rest follows u, where for each rule and row

    v = s (1 - t)^2 + f t^2,    u = sqrt(sum over rules of v / (sum over rows of sqrt(v))^2)

s and f are the model's probabilities that the row is a success and a failure for the rule, and t the rate they imply.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from auditor.core.phrases import count, percent
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.forecasts import level_with_power
from auditor.stats.requirements import SIGNIFICANCE_LEVEL, oriented_to_target

MAX_RATE = 0.98  # a model that expects no failure at all is not believed
TRUE_RATES = np.linspace(0.005, 0.995, 199)
UNIFORM_SHARES = (0.9, 0.8, 0.65, 0.5)
"""At least half of the probability stays uniform, since the tests for change use that part alone."""
MAX_WIDENING = 1.05
"""One rule's bound may be this much wider than a uniform draw's, if the other rules gain more than it loses.

A row that is drawn for a small class says little about accuracy, whose rule would otherwise keep the draw uniform.
"""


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
        p, if_labelled = batch.probabilities[:, labels], _look_up(cases[:, 1], predicted, in_set, automated)
        if self.labels is None and batch.predicted.ndim == 1:
            return np.asarray((p * if_labelled).sum(axis=2, keepdims=True))
        if self.rule.definition.scope == "file":  # every prediction of the row must be right
            right = np.where(predicted, p, 1 - p).prod(axis=1, keepdims=True)
            sides = cases[:, :, 1, 0][..., automated + np.zeros_like(right, int)]
            return np.asarray(right * sides[:, 1] + (1 - right) * sides[:, 0])
        by_label = p * if_labelled
        if cases[:, 0].any():
            by_label += (1 - p) * _look_up(cases[:, 0], predicted, 0, automated)
        return np.asarray(by_label if self.labels else by_label.sum(axis=2, keepdims=True))

    def sum_by_group(self, batch: PredictionBatch, values: Array) -> Array:
        """Return groups x labels from rows x labels."""
        groups = self.groups[batch.span]
        rows = len(groups)
        members = csr_array((np.ones(rows), (groups, np.arange(rows))), shape=(self._group_count, rows))
        return np.asarray(members @ values)

    def weighted_sums(self, batch: PredictionBatch, weights: Array) -> Array:
        """Return weightings x side x groups x labels: the sums of the outcomes, for weights of weightings x rows."""
        outcomes, groups = self.outcomes(batch), self.groups[batch.span]
        sums = np.zeros((len(weights), 2, self._group_count, outcomes.shape[2]))
        for group in np.unique(groups):
            rows = groups == group if self._group_count > 1 else slice(None)
            sums[:, :, group] = (weights[:, rows] @ outcomes[:, rows]).swapaxes(0, 1)
        return sums

    def largest_weights(self, batch: PredictionBatch, weights: Array) -> Array:
        """Return designs x side x labels: the most that one row can add. All designs must rank the rows alike."""
        if not self.labels:
            return np.tile(weights.max(axis=1)[:, None, None], (1, 2, 1))
        heaviest_first = np.argsort(-weights.sum(axis=0))
        has_prediction = self.predicted_mask(batch)[heaviest_first] == np.array([0, 1], np.int8)[:, None, None]
        heaviest = weights[:, heaviest_first[has_prediction.argmax(axis=1)]] * has_prediction.any(axis=1)
        possible = self.rule.definition.contributions.max(axis=(1, 3, 4))  # side x prediction
        return np.asarray((possible[:, :, None] * heaviest[:, None]).max(axis=2))

    @cached_property
    def _group_count(self) -> int:
        return int(self.groups.max()) + 1


def _look_up(cases: Array, predicted: Array, in_set: Array | int, automated: Array | int) -> Array:
    """Return `cases[:, predicted, in_set, automated]`, by way of one index, which is several times faster."""
    return np.asarray(cases.reshape(2, -1).take(4 * predicted + 2 * in_set + automated, axis=1))


Batches = Callable[[], Iterable[PredictionBatch]]  # each call goes through the whole file again
Design = Callable[[slice], Array]  # returns these rows' probabilities of having a label after the draw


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


def sampling_probabilities(rules: list[SampledRule], batches: Batches, unlabelled: Array, rows: int) -> Array:
    """Return each row's sampling probability, in the mix with uniform ones that promises the tightest bounds."""
    uniform = unlabelled / unlabelled.sum()
    informative = informative_probabilities(rules, batches, unlabelled)

    def mixed(share: float, span: slice = slice(None)) -> Array:
        return np.asarray(share * uniform[span] + (1 - share) * informative[span])

    shares = (1, *UNIFORM_SHARES)
    designs = [design_of(partial(mixed, share), unlabelled, rows) for share in shares]
    uniform_widths, *mixed_widths = (
        np.array([_bound_width(sampled.rule, rate) for sampled, rate in zip(rules, rates, strict=True)])
        for rates in expected_rates(rules, batches, designs)
    )
    best, best_sum = 1.0, float(len(rules))
    for share, widths in zip(UNIFORM_SHARES, mixed_widths, strict=True):
        if (ratios := widths / uniform_widths).max() <= MAX_WIDENING and ratios.sum() < best_sum:
            best, best_sum = share, ratios.sum()
    return mixed(best)


def design_of(probabilities: Callable[[slice], Array], unlabelled: Array, rows: int) -> Design:
    """Return the design that draws so many `rows`. It takes a function of the rows, so that it holds no array."""
    factor, of_all_rows = float(rows), probabilities(slice(None))
    for _ in range(5):  # any probability above 1 is passed on to the other rows
        factor *= rows / np.minimum(factor * of_all_rows, 1).sum()
    return lambda span: np.where(unlabelled[span], np.minimum(factor * probabilities(span), 1), 1)


def _bound_width(rule: Rule, rate: Rate) -> float:
    """Return the mean distance from the estimate to the bound that would show the rule to be met."""
    upward, _ = oriented_to_target(rule, rate[rate.rows > 0])
    return float(np.mean(upward.estimate - upward.low(SIGNIFICANCE_LEVEL))) + 1e-9 if len(upward.rows) else 1


def expected_rates(rules: list[SampledRule], batches: Batches, designs: list[Design]) -> list[list[Rate]]:
    """Return, for each design, each rule's expected rate for groups x labels. One pass serves all the designs."""
    sums: list[Any] = [0] * len(rules)
    largest: list[Any] = [1] * len(rules)
    for batch in batches():
        drawn = np.array([design(batch.span) for design in designs])
        moments = np.concatenate([drawn, np.ones_like(drawn), 1 / drawn])
        for index, sampled in enumerate(rules):
            sums[index] += sampled.weighted_sums(batch, moments)
            largest[index] = np.maximum(largest[index], sampled.largest_weights(batch, 1 / drawn))

    def rate(index: int, design: int) -> Rate:
        successes, failures = map(WeightSums, *sums[index][design :: len(designs)], largest[index][design])
        return Rate(successes.scaled(rules[index].rule.definition.success_weight), failures)

    return [[rate(index, design) for index in range(len(rules))] for design in range(len(designs))]


def forecast(
    rules: list[SampledRule], batches: Batches, design: Design, false_alarm_rate: float, rounds: int
) -> list[str]:
    """Return a sentence for each rule. The significance levels are shared among `rounds` rounds of labelling.

    The model says which rows count towards a rule. It is not asked how many of them it gets right.
    """
    rates = [rate[rate.rows > 0] for rate in expected_rates(rules, batches, [design])[0]]
    alarm_level, lines = false_alarm_rate / sum(len(rate.rows) or 1 for rate in rates), []
    for rule, rate in zip((sampled.rule for sampled in rules), rates, strict=True):
        if not len(rate.rows):
            lines.append(f"{rule.text}: the model expects no row to count towards this, so it will stay undecided.")
            continue
        typical = rate[np.argsort(rate.rows)[len(rate.rows) // 2]]
        scope = "for a typical class or slice, " if len(rate.rows) > 1 else ""
        labels = count(float(typical.rows), "label")
        decidable = _decidable(rule, typical.expected_at(TRUE_RATES), SIGNIFICANCE_LEVEL / rounds, alarm_level / rounds)
        lines.append(f"{rule.text}: {scope}about {labels} will count towards it. {decidable}")
    return lines


def _decidable(rule: Rule, rate: Rate, bound_level: float, alarm_level: float) -> str:
    """Return a sentence on the true rates at which the labels would show the rule to be met, or broken."""
    upward, target = oriented_to_target(rule, rate)
    decided = {
        "met": (TRUE_RATES[upward.p_value_above(target) <= level_with_power(bound_level)], rule.at_least),
        "broken": (
            TRUE_RATES[upward.complement.p_value_above(1 - target) <= level_with_power(alarm_level)],
            not rule.at_least,
        ),
    }
    possible, impossible = [], ""
    for status, (truths, is_high) in decided.items():
        if truths.size:
            limit = f"{percent(truths.min(), 0)} or more" if is_high else f"{percent(truths.max(), 0)} or less"
            possible.append(f"{status} if the true value is {limit}")
        else:
            impossible += f" They are too few to show it {status}."
    if not possible:
        return "That is too few to decide it in one period. `confide-audit pool` combines periods."
    return f"They will probably show it {', and '.join(possible)}.{impossible}"
