"""Does the model find less of a class than it did at approval? All labels count here, each by its weight."""

import numpy as np
from scipy.special import ndtr

from auditor.checks.check import BASELINE, LABELS, RELABEL, Check, FindingText, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name
from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate
from auditor.stats.rates import quoted
from auditor.stats.significance import holm

FALL, COLLAPSE = 0.1, 0.2
"""A smaller fall is no finding, and one that is proven to be larger than the second fails."""
NORMAL_SCORES = np.linspace(-5.5, 5.5, 45)


def fall_tail(now: Rate, before: Rate, margin: float = 0) -> Array:
    """Returns the p-values that each rate has fallen by more than the margin.

    The test of the audited rate against a fixed target is averaged over the confidence distribution of the rate at
    approval: the melded test of Fay, Proschan and Brittain (2015). With equal weights and no margin it is Fisher's.
    """
    density = np.exp(-(NORMAL_SCORES**2) / 2)
    targets = (np.clip(before.low(ndtr(score)) - margin, 0, 1) for score in NORMAL_SCORES)
    return np.asarray(density @ [now.mirror.above(1 - target) for target in targets] / density.sum())


def recall_dropped(context: CheckContext) -> list[RawFinding]:
    counts = context.counts
    now, before = context.rates.by_class("recall"), counts.approval.by_class("recall")
    tested = (now.rows > 0) & (before.rows > 0)
    fallen = np.flatnonzero(tested & (before.estimate - now.estimate >= FALL))

    def adjusted(margin: float) -> Array:
        tails = np.where(tested, 1.0, np.nan)
        tails[fallen] = fall_tail(now[fallen], before[fallen], margin)
        return holm(tails)

    sizes = now.successes.weight + now.failures.weight
    p, p_collapse, found = adjusted(0), adjusted(COLLAPSE), []
    for label in np.flatnonzero(p <= context.level("recall_dropped")):
        name = counts.classes[label]
        message = f"Recall of {class_name(name)} is {quoted(now[label])}. At approval it was {quoted(before[label])}."
        collapsed = p_collapse[label] <= context.failing_level("recall_dropped")
        lost = (before.estimate[label] - now.estimate[label]) * sizes[label] / sizes.sum()
        found.append(
            RawFinding(message, (name,), p[label], spoiled={name: lost}, severity="fail" if collapsed else None)
        )
    return found


RECALL_DROPPED = Check(
    name="recall_dropped",
    question="Is any class's recall lower than at approval?",
    severity="warn",
    needs=(BASELINE, LABELS),
    run=recall_dropped,
    text=FindingText("Recall is lower than at approval", RELABEL, "missed", "fall"),
    shares={"warn": 2, "fail": 1},
    tests_class=lambda result, label: result.classes[label].recall is not None,
    strict_since=3,
)
