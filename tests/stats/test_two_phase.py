"""The test that confirms a drop from both phases of a recheck."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from auditor.stats.bounds import Rate
from auditor.stats.two_phase import two_phase_p_value

NO_BLANKS = pl.DataFrame(schema={"missing": pl.Boolean, "outcome": int, "weight": float, "squares": float})


def p_value(first, among_right, among_others, limit):
    """Each of the first three is a number of right predictions and a number of wrong ones."""

    def rates(counts):
        rate = Rate.of_counts(*np.reshape(counts, (2, 1, 1)).astype(float))
        return SimpleNamespace(rate=lambda *_, **__: rate, overall=lambda _: rate[0, 0])

    sums = SimpleNamespace(most_labels=1, deleted=(0, 0), whole_rows=lambda: NO_BLANKS)
    counts = SimpleNamespace(
        stated=SimpleNamespace(sums=sums),
        sums=sums,
        rates=rates(first),
        rates_by_first_outcome=[rates(among_right), rates(among_others)],
    )
    return two_phase_p_value(counts, "accuracy", 0, limit)


def test_if_a_large_recheck_upholds_every_label_it_is_the_exact_test_on_the_first_labels():
    assert p_value((348, 52), (10**6, 0), (0, 10**6), 0.9) == pytest.approx(binom.cdf(348, 400, 0.9), abs=0.004)


def test_a_recheck_that_overturns_the_errors_confirms_nothing():
    assert p_value((320, 80), (60, 0), (30, 10), 0.9) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("share", "among_right", "among_others"), [(0.85, 0.99, 0.4), (0.7, 0.9, 0.5)])
def test_a_rate_at_its_limit_is_confirmed_in_at_most_one_trial_in_twenty(share, among_right, among_others):
    rng, limit = np.random.default_rng(0), share * among_right + (1 - share) * among_others

    def draw(rows, rate):
        return (right := rng.binomial(rows, rate)), rows - right

    trials = [p_value(draw(400, share), draw(65, among_right), draw(35, among_others), limit) for _ in range(100)]
    assert np.mean(np.array(trials) <= 0.05) <= 0.05
    assert np.mean(np.array(trials) <= 0.5) >= 0.15
