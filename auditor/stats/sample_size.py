"""Estimates how many more labels, or more periods, would probably decide a requirement."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.core.records.rows import Array
from auditor.stats.rates import finite_or_none
from auditor.stats.requirements import MAX_LOOKS, SIGNIFICANCE_LEVEL, MeasuredRules
from auditor.stats.significance import POWER

MAX_SAMPLE_FACTOR = 200
"""If this many times the labels would not decide a rule, its rate is too near the target for an estimate."""
PRIOR_ROWS = 30


def level_with_power(significance_level: float) -> float:
    """Return the stricter level that expected counts must reach for real ones to be significant with 80% power."""
    return float(ndtr(ndtri(significance_level) - ndtri(POWER)))


def labels_needed(measured: MeasuredRules, labelled: int, family_level: float) -> list[int | None]:
    """Return the further labels, drawn in a later round, that would decide each requirement if its estimate is true."""
    rate, targets = measured.oriented
    seems_met = rate.estimate > targets
    level_per_test = family_level / (int(np.count_nonzero(rate.rows)) or 1)

    def decided(factors: Array) -> Array:
        larger = rate.with_more_labels(factors)
        met = larger.p_value_above(targets) <= level_with_power(SIGNIFICANCE_LEVEL / MAX_LOOKS)
        broken = larger.complement.p_value_above(1 - targets) <= level_with_power(level_per_test / MAX_LOOKS)
        return np.where(seems_met, met, broken)

    further = (finite_or_none((factor - 1) * labelled) for factor in _least_factors(decided, len(targets)).tolist())
    return [
        _round_up(labels) if labels and scope.rule.definition.needs_labels else None
        for labels, scope in zip(further, measured.scopes, strict=True)
    ]


def periods_needed(measured: MeasuredRules, periods: Array, at_approval: Array) -> list[int | None]:
    """Return how many more periods, like the `periods` measured so far, would show each requirement to be met.

    A few labels estimate a rate poorly, so the rate at approval, if there is one, counts as PRIOR_ROWS more labels.
    """
    rate, targets = measured.oriented
    prior = np.where([scope.rule.at_least for scope in measured.scopes], at_approval, 1 - at_approval)
    shrunk = (rate.rows * rate.estimate + PRIOR_ROWS * prior) / (rate.rows + PRIOR_ROWS)
    expected = rate.expected_at(np.nan_to_num(np.where(np.isnan(prior), rate.estimate, shrunk)))
    factors = _least_factors(
        lambda factor: expected.with_more_labels(factor).p_value_above(targets) <= level_with_power(SIGNIFICANCE_LEVEL),
        len(targets),
    )
    further = np.ceil((factors - 1) * np.maximum(periods, 1))
    return [max(round(count), 1) if count <= MAX_SAMPLE_FACTOR else None for count in further.tolist()]


def _least_factors(enough: Callable[[Array], Array], size: int) -> Array:
    """Bisect for the least factors that are `enough`. Return infinity where even MAX_SAMPLE_FACTOR is not."""
    low, high = np.ones(size), np.full(size, float(MAX_SAMPLE_FACTOR))
    possible = enough(high)
    for _ in range(8):
        middle = np.sqrt(low * high)
        done = enough(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.where(possible, high, np.inf)


def _round_up(labels: float) -> int:
    """Round up to two significant digits.

    >>> _round_up(3.2), _round_up(1234)
    (4, 1300)
    """
    step = 10 ** max(0, math.floor(math.log10(max(labels, 1))) - 1)
    return int(math.ceil(labels / step) * step)
