"""What the labels of a sample will be able to decide, said before anyone gives them."""

from typing import Any

import numpy as np

from auditor.findings.bounds import Rate, Side
from auditor.findings.requirements import RISK, likely_risk, toward_target
from auditor.phrases import count, percent
from auditor.records.rows import Array
from auditor.rules import Rule
from auditor.sampling.chances import Passes, Question

TRUTHS = np.linspace(0.005, 0.995, 199)


def forecast(questions: list[Question], passes: Passes, drawn: Array, false_alarm_rate: float) -> list[str]:
    """A sentence for each rule. `drawn` is each row's probability of having a label.

    The model says which rows bear on a rule. It is not asked how many of them it gets right.
    """
    sums: list[Any] = [0] * len(questions)
    heaviest_answer = [0.0] * len(questions)
    for guesses in passes():
        share = drawn[guesses.span, None]
        for at, question in enumerate(questions):
            sides = question.outcomes(guesses)
            sums[at] += np.array(
                [[question.total(guesses, side * share**power) for power in (1, 0, -1)] for side in sides]
            )
            if question.rule.metric in ("precision", "recall"):
                heaviest_answer[at] = max(heaviest_answer[at], (question.answered(guesses) / share).max())
    level = false_alarm_rate / sum(int((each[:, 0].sum(axis=0) > 0).sum()) or 1 for each in sums)
    heaviest = 1 / drawn.min()
    lines = []
    for question, both, of_answers in zip(questions, sums, heaviest_answer, strict=True):
        metric, flat = question.rule.metric, both.reshape(2, 3, -1)
        rows = flat[:, 0].sum(axis=0)
        possible = np.flatnonzero(rows > 0)
        if not len(possible):
            lines.append(f"{question.rule.text}: the model expects no row to bear on this, so it will stay undecided.")
            continue
        middle = possible[np.argsort(rows[possible])[len(possible) // 2]]
        largest = of_answers or heaviest, of_answers if metric == "precision" else heaviest
        each = "for a typical class or slice, " if len(possible) > 1 else ""
        decidable = _decidable(question.rule, _at_every_truth(flat[:, :, middle], largest), level)
        lines.append(f"{question.rule.text}: {each}about {count(rows[middle], 'label')} will bear on it. {decidable}")
    return lines


def _at_every_truth(sums: Array, largest: tuple[float, float]) -> Rate:
    """`sums` has the expected rows, weight and squared weight of the successes, and of the failures."""
    _, weights, squares = sums.T
    typical = np.where(weights > 0, squares, squares.sum()) / np.where(weights > 0, weights, weights.sum())
    successes, failures = (
        Side(share, share * weights.sum(), share * weights.sum() * typical[at], np.full(len(TRUTHS), largest[at]))
        for at, share in enumerate((TRUTHS, 1 - TRUTHS))
    )
    return Rate(successes, failures)


def _decidable(rule: Rule, rate: Rate, level: float) -> str:
    upward, target = toward_target(rule, rate)
    decided = {
        "met": (upward.above(target) <= likely_risk(RISK), rule.at_least),
        "broken": (upward.mirror.above(1 - target) <= likely_risk(level), not rule.at_least),
    }
    told = [
        f"{status} if the truth is "
        + (f"{percent(TRUTHS[truths].min(), 0)} or more" if high else f"{percent(TRUTHS[truths].max(), 0)} or less")
        for status, (truths, high) in decided.items()
        if truths.any()
    ]
    if not told:
        return "That is too few to decide it."
    never = "".join(
        f" They are too few to show it {status}." for status, (truths, _) in decided.items() if not truths.any()
    )
    return f"They will probably show it {', and '.join(told)}.{never}"
