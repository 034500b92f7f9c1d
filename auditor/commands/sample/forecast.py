"""What the labels of a sample will be able to decide. It chooses the design, and is said before anyone labels."""

from typing import Any

import numpy as np

from auditor.commands.sample.probabilities import Passes, Question, telling_chances
from auditor.core.phrases import count, percent
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate, Side
from auditor.stats.outlook import likely_risk
from auditor.stats.requirements import RISK, toward_target

TRUTHS = np.linspace(0.005, 0.995, 199)
EVEN_SHARES = (0.9, 0.8, 0.65, 0.5)
"""At least half of the chance stays even, since the tests for change use that part alone."""
WIDEST = 1.05
"""One rule's bound may be so much wider than an even draw's, where the other rules gain more than it loses.

A row that is drawn for a small class is nearly lost to accuracy, whose rule would otherwise keep the draw even.
"""


def chances(questions: list[Question], passes: Passes, unlabelled: Array, rows: int) -> Array:
    """Returns each row's chance, in the mix that promises the tightest bounds. An even draw is one of the mixes."""
    even = unlabelled / unlabelled.sum()
    if not questions:
        return np.asarray(even)
    telling = telling_chances(questions, passes, unlabelled)

    def widths(chance: Array) -> Array:
        rates = expected_rates(questions, passes, drawn_shares(chance, unlabelled, rows))
        return np.array([_width(each.rule, rate) for each, rate in zip(questions, rates, strict=True)])

    best, least, of_even = even, float(len(questions)), widths(even)
    for chance in (share * even + (1 - share) * telling for share in EVEN_SHARES):
        if (ratios := widths(chance) / of_even).max() <= WIDEST and ratios.sum() < least:
            best, least = chance, ratios.sum()
    return np.asarray(best)


def drawn_shares(chance: Array, unlabelled: Array, rows: int) -> Array:
    """Returns each row's probability of having a label, once so many rows are drawn."""
    factor = float(rows)
    for _ in range(5):  # what a sure row cannot use goes to the others
        factor *= rows / np.minimum(factor * chance, 1).sum()
    return np.where(unlabelled, np.minimum(factor * chance, 1), 1)


def _width(rule: Rule, rate: Rate) -> float:
    """Returns how far the bound that would prove the rule lies from the estimate, on average."""
    upward, _ = toward_target(rule, rate[rate.rows > 0])
    return float(np.mean(upward.estimate - upward.low(RISK))) + 1e-9 if len(upward.rows) else 1


def expected_rates(questions: list[Question], passes: Passes, drawn: Array) -> list[Rate]:
    """Returns each question's sums, for groups x labels, if each row has a label with this probability."""
    sums: list[Any] = [0] * len(questions)
    largest: list[Any] = [1] * len(questions)
    for guesses in passes():
        share = drawn[guesses.span, None]
        for at, question in enumerate(questions):
            sides = question.outcomes(guesses)
            sums[at] += np.array(
                [[question.total(guesses, side * share**power) for power in (1, 0, -1)] for side in sides]
            )
            possible = question.rule.definition.cases.max(axis=(1, 3, 4))
            possible = possible[:, question.answered(guesses)] if question.labels else np.ones((2, 1, 1))
            largest[at] = np.maximum(largest[at], (possible / share).max(axis=1))
    rates = []
    for question, both, heaviest in zip(questions, sums, largest, strict=True):
        successes, failures = (Side(both[at, 0], both[at, 1], both[at, 2], heaviest[at]) for at in (0, 1))
        rates.append(Rate(successes.scaled(question.rule.definition.success_weight), failures))
    return rates


def forecast(questions: list[Question], passes: Passes, drawn: Array, false_alarm_rate: float, tries: int) -> list[str]:
    """Returns a sentence for each rule. `drawn` is each row's probability of a label, and `tries` share the risks.

    The model says which rows bear on a rule. It is not asked how many of them it gets right.
    """
    rates = [each[each.rows > 0] for each in expected_rates(questions, passes, drawn)]
    level, lines = false_alarm_rate / sum(len(each.rows) or 1 for each in rates), []
    for rule, rate in zip((each.rule for each in questions), rates, strict=True):
        if not len(rate.rows):
            lines.append(f"{rule.text}: the model expects no row to count towards this, so it will stay undecided.")
            continue
        typical = rate[np.argsort(rate.rows)[len(rate.rows) // 2]]
        each = "for a typical class or slice, " if len(rate.rows) > 1 else ""
        decidable = _decidable(rule, typical.at_truth(TRUTHS), RISK / tries, level / tries)
        lines.append(
            f"{rule.text}: {each}about {count(float(typical.rows), 'label')} will count towards it. {decidable}"
        )
    return lines


def _decidable(rule: Rule, rate: Rate, risk: float, level: float) -> str:
    upward, target = toward_target(rule, rate)
    decided = {
        "met": (upward.above(target) <= likely_risk(risk), rule.at_least),
        "broken": (upward.mirror.above(1 - target) <= likely_risk(level), not rule.at_least),
    }
    told = [
        f"{status} if the true value is "
        + (f"{percent(TRUTHS[truths].min(), 0)} or more" if high else f"{percent(TRUTHS[truths].max(), 0)} or less")
        for status, (truths, high) in decided.items()
        if truths.any()
    ]
    if not told:
        return "That is too few to decide it in one period. `confide-audit pool` combines periods."
    never = "".join(
        f" They are too few to show it {status}." for status, (truths, _) in decided.items() if not truths.any()
    )
    return f"They will probably show it {', and '.join(told)}.{never}"
