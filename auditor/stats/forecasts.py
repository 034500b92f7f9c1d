"""Forecasts how many more labels or periods would decide a requirement."""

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
FORECAST_PROBABILITY = 0.7
MOST_PERIODS = 12
"""No forecast reaches further, since a model and its traffic seldom stay the same for longer."""


def level_with_power(significance_level: float) -> float:
    """Return the stricter level that expected counts must reach for real ones to be significant with 80% power."""
    return float(ndtr(ndtri(significance_level) - ndtri(POWER)))


def labels_needed(measured: MeasuredRules, labelled: int, family_level: float) -> list[int | None]:
    """Return the further labels, drawn in a later round, that would decide each requirement if its estimate is true."""
    rate, targets = measured.oriented
    seems_met = rate.estimate > targets
    level_per_test = family_level / (int(np.count_nonzero(rate.rows)) or 1)

    def is_decided(factors: Array) -> Array:
        larger = rate.with_more_labels(factors)
        met = larger.p_value_above(targets) <= level_with_power(SIGNIFICANCE_LEVEL / MAX_LOOKS)
        broken = larger.complement.p_value_above(1 - targets) <= level_with_power(level_per_test / MAX_LOOKS)
        return np.where(seems_met, met, broken)

    further = (finite_or_none((factor - 1) * labelled) for factor in _least_factors(is_decided, len(targets)).tolist())
    return [
        _round_up_two_digits(labels) if labels and scope.rule.definition.needs_labels else None
        for labels, scope in zip(further, measured.scopes, strict=True)
    ]


def periods_needed(measured: MeasuredRules, periods: Array, at_approval: Array) -> list[int | None]:
    """Return how many more periods, like the `periods` measured so far, will probably show each requirement to be met.

    The true rate is uncertain too. With f times the labels, the z-score then varies around its expected value with
    variance f - 1, and the forecast is the first at which it is significant with 70% probability (predictive power).
    There is none if the estimate misses the target, now or at approval.

    A few labels estimate a rate poorly, so the rate at approval, or else the target, counts as PRIOR_ROWS more labels.
    """
    rate, targets = measured.oriented
    approved = np.where([scope.rule.at_least for scope in measured.scopes], at_approval, 1 - at_approval)
    prior = np.where(np.isnan(approved), targets, approved)
    expected = rate.expected_at(
        (rate.rows * np.nan_to_num(rate.estimate) + PRIOR_ROWS * prior) / (rate.rows + PRIOR_ROWS)
    )
    needed = np.zeros(len(targets), int)
    for further in range(MOST_PERIODS, 0, -1):
        factor = 1 + further / np.maximum(periods, 1)
        level = ndtr(ndtri(SIGNIFICANCE_LEVEL) - ndtri(FORECAST_PROBABILITY) * np.sqrt(factor - 1))
        needed[expected.with_more_labels(factor).p_value_above(targets) <= level] = further
    points_that_way = (rate.estimate > targets) & (prior >= targets)
    return [further or None for further in np.where(points_that_way, needed, 0).tolist()]


def _least_factors(enough: Callable[[Array], Array], size: int) -> Array:
    """Bisect for the least factors that are `enough`. Return infinity where even MAX_SAMPLE_FACTOR is not."""
    low, high = np.ones(size), np.full(size, float(MAX_SAMPLE_FACTOR))
    possible = enough(high)
    for _ in range(8):
        middle = np.sqrt(low * high)
        done = enough(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.where(possible, high, np.inf)


def _round_up_two_digits(labels: float) -> int:
    """Round up to a whole number with at most two significant digits.

    >>> _round_up_two_digits(3.2), _round_up_two_digits(1234)
    (4, 1300)
    """
    step = 10 ** max(0, math.floor(math.log10(max(labels, 1))) - 1)
    return int(math.ceil(labels / step) * step)
