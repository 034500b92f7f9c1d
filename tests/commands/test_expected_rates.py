"""The rates that `sample` expects under each design, against sums over the rows."""

import numpy as np
import pytest

from auditor.commands.sample.probabilities import PredictionBatch, SampledRule, design_of, expected_rates
from auditor.core.rules import parse_rule

ROWS, CLASSES, GROUPS = 90, 3, 4


@pytest.mark.parametrize("metric", ["precision", "recall"])
@pytest.mark.parametrize("groups", [1, GROUPS])
def test_each_design_gets_the_sums_of_its_own_rows(metric, groups):
    rng = np.random.default_rng(0)
    p, group, unlabelled = rng.dirichlet(np.ones(CLASSES), ROWS), rng.integers(groups, size=ROWS), np.arange(ROWS) > 5
    predicted = p.argmax(axis=1)
    batches = [PredictionBatch(start, p[start : start + 40], predicted[start : start + 40]) for start in (0, 40, 80)]
    informative = rng.dirichlet(np.ones(ROWS))
    mixes = [share / ROWS + (1 - share) * informative for share in (1, 0.5, 0.1)]
    designs = [design_of(mix.__getitem__, unlabelled, 20) for mix in mixes]
    rule = SampledRule(parse_rule(f"{metric}[*]>=50%"), list(range(CLASSES)), group)

    is_predicted = predicted[:, None] == np.arange(CLASSES)
    may_fail = is_predicted if metric == "precision" else ~is_predicted
    failures = may_fail * (1 - p if metric == "precision" else p)
    for design, (rate,) in zip(designs, expected_rates([rule], lambda: batches, designs), strict=True):
        drawn = design(slice(None))[:, None]
        for found, side, possible in (
            (rate.successes, is_predicted * p, is_predicted),
            (rate.failures, failures, may_fail),
        ):
            sums = found.rows, found.weight, found.squares
            for actual, power in zip(sums, (1, 0, -1), strict=True):
                expected = [(side * drawn**power)[group == each].sum(axis=0) for each in range(groups)]
                np.testing.assert_allclose(actual, expected)
            np.testing.assert_allclose(found.largest, (possible / drawn).max(axis=0))
