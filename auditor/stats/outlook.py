"""How many more labels, or more periods, would probably decide a requirement?"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.core.records.rows import Array
from auditor.stats.rates import known
from auditor.stats.requirements import RISK, ROUNDS, MeasuredRules
from auditor.stats.significance import POWER

MOST_TIMES = 200
"""A rule that so many times the labels would not decide lies too near its target."""


APPROVAL_ROWS = 30


def likely_risk(risk: float) -> float:
    """If the expected counts decide a rule at this lower risk, real ones do so at `risk` four times in five."""
    return float(ndtr(ndtri(risk) - ndtri(POWER)))


def labels_needed(measured: MeasuredRules, labelled: int, level: float) -> list[int | None]:
    """Takes each estimate for the truth. The further labels are a later round."""
    upward, targets = measured.upward
    holds, each_level = upward.estimate > targets, level / (int(np.count_nonzero(upward.rows)) or 1)

    def decided(times: Array) -> Array:
        more = upward.times(times)
        met = more.above(targets) <= likely_risk(RISK / ROUNDS)
        return np.where(holds, met, more.mirror.above(1 - targets) <= likely_risk(each_level / ROUNDS))

    more = (known((times - 1) * labelled) for times in _least_times(decided, len(targets)).tolist())
    return [
        rounded_up(labels) if labels and each.rule.definition.needs_labels else None
        for labels, each in zip(more, measured.subjects, strict=True)
    ]


def periods_needed(measured: MeasuredRules, periods: Array, at_approval: Array) -> list[int | None]:
    """Takes the sums of so many periods, and returns how many more like them would prove each requirement.

    A few labels say little of the truth, so the figure at approval, if there is one, counts as some more of them.
    """
    upward, targets = measured.upward
    before = np.where([each.rule.at_least for each in measured.subjects], at_approval, 1 - at_approval)
    weighed = (upward.rows * upward.estimate + APPROVAL_ROWS * before) / (upward.rows + APPROVAL_ROWS)
    truth = np.where(np.isnan(before), upward.estimate, weighed)
    expected = upward.at_truth(np.nan_to_num(truth))
    times = _least_times(lambda times: expected.times(times).above(targets) <= likely_risk(RISK), len(targets))
    more = np.ceil((times - 1) * np.maximum(periods, 1))
    return [max(round(each), 1) if each <= MOST_TIMES else None for each in more.tolist()]


def _least_times(enough: Callable[[Array], Array], size: int) -> Array:
    """Returns infinity where even MOST_TIMES is not enough."""
    low, high = np.ones(size), np.full(size, float(MOST_TIMES))
    possible = enough(high)
    for _ in range(8):
        middle = np.sqrt(low * high)
        done = enough(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.where(possible, high, np.inf)


def rounded_up(labels: float) -> int:
    """Rounds up to two digits.

    >>> rounded_up(3.2), rounded_up(1234)
    (4, 1300)
    """
    step = 10 ** max(0, math.floor(math.log10(max(labels, 1))) - 1)
    return int(math.ceil(labels / step) * step)
