"""A forecast of the periods that will confirm a rule mostly comes true, and needs evidence that points that way."""

import numpy as np
import pytest
from scipy.stats import beta

from auditor.core.rules import parse_rule
from auditor.stats.bounds import Rate
from auditor.stats.forecasts import periods_needed
from auditor.stats.requirements import MeasuredRules, RequirementScope

TRIALS, TARGET = 4000, 0.8


def forecasts(hits, rows, at_approval, rule="accuracy>=80%"):
    hits = np.atleast_1d(hits)
    measured = MeasuredRules(
        [RequirementScope(parse_rule(rule), None, None)] * len(hits), Rate.of_counts(hits, rows - hits)
    )
    return periods_needed(measured, np.ones(len(hits)), np.broadcast_to(at_approval, hits.shape))


def is_met(hits, rows):
    return beta.ppf(0.05, hits, rows - hits + 1) >= TARGET


def simulate(rows, approval_rows):
    """Return, for the undecided rules, each one's forecast (0 for none), and whether it is met by then."""
    rng = np.random.default_rng(rows)
    true_rates = rng.uniform(TARGET - 0.1, TARGET + 0.1, TRIALS)
    approved = rng.binomial(approval_rows, true_rates) / approval_rows if approval_rows else np.nan
    hits = rng.binomial(rows, true_rates)
    further = np.array([periods or 0 for periods in forecasts(hits, rows, approved)])
    came_true = is_met(hits + rng.binomial(further * rows, true_rates), (1 + further) * rows)
    return further[~is_met(hits, rows)], came_true[~is_met(hits, rows)]


@pytest.mark.parametrize(("rows", "approval_rows"), [(20, 200), (50, 200), (400, 200), (150, 0), (400, 0)])
def test_most_forecasts_come_true(rows, approval_rows):
    further, came_true = simulate(rows, approval_rows)
    assert (further > 0).sum() > 100 and further.max() <= 12
    assert came_true[further > 0].mean() >= 2 / 3


def test_there_is_no_forecast_against_the_evidence():
    assert forecasts(335, 400, 0.84) != [None]
    assert forecasts(335, 400, 0.79) == forecasts(319, 400, 0.9) == forecasts(322, 400, 0.81) == [None]
    assert forecasts(65, 400, 0.16, "accuracy<=20%") == forecasts(335, 400, 0.84)
