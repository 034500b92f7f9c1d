"""The draw of a recheck: its probabilities, and that rows are drawn with just those."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.commands.sample.recheck_design import Stratum, recheck_probabilities, systematic_sample


def population(sizes, seed=0):
    rng, strata = np.random.default_rng(seed), np.repeat(list(Stratum), sizes)
    return strata, rng.random(len(strata)) ** 4, rng.uniform(1, 10, len(strata))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=5, max_size=5).filter(sum), st.integers(1, 150), st.floats(0, 0.999))
def test_every_row_can_be_drawn_and_the_sheet_has_the_rows_asked_for(sizes, rows, start):
    strata, doubts, weights = population(sizes)
    probabilities = recheck_probabilities(strata, doubts, weights, rows)
    assert probabilities.min() > 0
    assert probabilities.max() <= 1
    assert probabilities.sum() == pytest.approx(min(rows, len(strata)))
    assert len(systematic_sample(probabilities, strata, doubts, start)) == min(rows, len(strata))


@pytest.mark.parametrize(("ties", "drawn"), [(10, 10), (75, 75), (76, 50), (400, 50)])
def test_ties_are_all_drawn_unless_they_would_crowd_out_the_other_rows(ties, drawn):
    strata, doubts, weights = population([ties, 0, 0, 200, 2000])
    probabilities = recheck_probabilities(strata, doubts, np.ones_like(weights), 100)
    assert probabilities[strata == Stratum.UNLABELLED].sum() == pytest.approx(drawn)


def test_rows_are_drawn_as_often_as_their_probabilities_say():
    strata, doubts, weights = population([3, 6, 0, 15, 40])
    probabilities, rng, times = recheck_probabilities(strata, doubts, weights, 20), np.random.default_rng(1), 4000
    draws = [systematic_sample(probabilities, strata, rng.random(len(strata)), rng.random()) for _ in range(times)]
    assert np.bincount(np.concatenate(draws)) / times == pytest.approx(probabilities, abs=0.03)
