"""Forecasts what a sample's labels will be able to decide, and chooses the sampling design by that forecast."""

from typing import Any

import numpy as np

from auditor.commands.sample.probabilities import Batches, SampledRule, informative_probabilities
from auditor.core.phrases import count, percent
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.requirements import SIGNIFICANCE_LEVEL, oriented_to_target
from auditor.stats.sample_size import level_with_power

TRUE_RATES = np.linspace(0.005, 0.995, 199)
UNIFORM_SHARES = (0.9, 0.8, 0.65, 0.5)
"""At least half of the probability stays uniform, since the tests for change use that part alone."""
MAX_WIDENING = 1.05
"""One rule's bound may be this much wider than a uniform draw's, if the other rules gain more than it loses.

A row that is drawn for a small class says little about accuracy, whose rule would otherwise keep the draw uniform.
"""


def sampling_probabilities(rules: list[SampledRule], batches: Batches, unlabelled: Array, rows: int) -> Array:
    """Return each row's sampling probability, in the mix with uniform ones that promises the tightest bounds."""
    uniform = unlabelled / unlabelled.sum()
    informative = informative_probabilities(rules, batches, unlabelled)

    def widths(probabilities: Array) -> Array:
        rates = expected_rates(rules, batches, inclusion_probabilities(probabilities, unlabelled, rows))
        return np.array([_width(sampled.rule, rate) for sampled, rate in zip(rules, rates, strict=True)])

    best, best_sum, uniform_widths = uniform, float(len(rules)), widths(uniform)
    for probabilities in (share * uniform + (1 - share) * informative for share in UNIFORM_SHARES):
        if (ratios := widths(probabilities) / uniform_widths).max() <= MAX_WIDENING and ratios.sum() < best_sum:
            best, best_sum = probabilities, ratios.sum()
    return np.asarray(best)


def inclusion_probabilities(probabilities: Array, unlabelled: Array, rows: int) -> Array:
    """Return each row's probability of having a label once `rows` rows are drawn."""
    factor = float(rows)
    for _ in range(5):  # any probability above 1 is passed on to the other rows
        factor *= rows / np.minimum(factor * probabilities, 1).sum()
    return np.where(unlabelled, np.minimum(factor * probabilities, 1), 1)


def _width(rule: Rule, rate: Rate) -> float:
    """Return the mean distance from the estimate to the bound that would show the rule to be met."""
    upward, _ = oriented_to_target(rule, rate[rate.rows > 0])
    return float(np.mean(upward.estimate - upward.low(SIGNIFICANCE_LEVEL))) + 1e-9 if len(upward.rows) else 1


def expected_rates(rules: list[SampledRule], batches: Batches, drawn: Array) -> list[Rate]:
    """Return each rule's expected rate for groups x labels, if each row is `drawn` with this probability."""
    sums: list[Any] = [0] * len(rules)
    largest: list[Any] = [1] * len(rules)
    for batch in batches():
        share = drawn[batch.span, None]
        for index, sampled in enumerate(rules):
            moments = ([side * share**power for power in (1, 0, -1)] for side in sampled.outcomes(batch))
            sums[index] += np.array([[sampled.sum_by_group(batch, moment) for moment in side] for side in moments])
            possible = sampled.rule.definition.contributions.max(axis=(1, 3, 4))
            possible = possible[:, sampled.predicted_mask(batch)] if sampled.labels else np.ones((2, 1, 1))
            largest[index] = np.maximum(largest[index], (possible / share).max(axis=1))
    rates = []
    for sampled, sides, max_weights in zip(rules, sums, largest, strict=True):
        successes, failures = map(WeightSums, sides[:, 0], sides[:, 1], sides[:, 2], max_weights)
        rates.append(Rate(successes.scaled(sampled.rule.definition.success_weight), failures))
    return rates


def forecast(
    rules: list[SampledRule], batches: Batches, drawn: Array, false_alarm_rate: float, rounds: int
) -> list[str]:
    """Return a sentence for each rule. The significance levels are shared among `rounds` rounds of labelling.

    The model says which rows count towards a rule. It is not asked how many of them it gets right.
    """
    rates = [rate[rate.rows > 0] for rate in expected_rates(rules, batches, drawn)]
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
