"""Tests a rate of the whole file by both phases of a recheck, which has more power than the trusted labels alone.

The first labels give the share a of the rows whose prediction they call right. The trusted labels give the rate r among
those rows, and the rate s among the others. So the true rate is

    a r + (1 - a) s

Each of the three is drawn from its upper confidence distribution, and the p-value is how often the result reaches the
reference (a melded test; Fay, Proschan and Brittain, 2015). If the recheck finds few wrong labels, this is nearly the
test on the first labels.
"""

from dataclasses import replace

import numpy as np

from auditor.core.metrics import LABELLED
from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts

DRAWS = 20_000


def two_phase_p_value(counts: AuditCounts, metric: str, predictor: int, reference: Rate | float) -> float | None:
    """Return the p-value that the rate is below the reference, or None if the rate does not count each row once."""
    counts_rows = metric == "accuracy" or (metric == "coverage" and counts.stated.sums.most_labels == 1)
    if not counts_rows or counts.stated.sums.deleted[0]:
        return None
    rates = [by_outcome.rate(metric, predictor=predictor) for by_outcome in counts.rates_by_first_outcome]
    if not all(rate.rows.sum() for rate in rates):
        return None
    # Unlike a Generator's, these draws are the same in every release of NumPy.
    levels = np.random.RandomState(0).random_sample((4, DRAWS))
    share = _first_accuracy(counts).high(levels[0])
    right, other = (rate[0, 0].high(level) for rate, level in zip(rates, levels[1:3], strict=True))
    limit: Array | float = reference.low(levels[3]) if isinstance(reference, Rate) else reference
    return float((np.count_nonzero(share * right + (1 - share) * other >= limit) + 1) / (DRAWS + 1))


def _first_accuracy(counts: AuditCounts) -> Rate:
    """Return the share of the rows that the first labels call right. A blank or a tie is among the others."""
    accuracy = counts.rates.overall("accuracy")
    right, wrong = accuracy.successes, accuracy.failures
    unlabelled = counts.sums.whole_rows().filter("missing", ~LABELLED)
    others = replace(
        wrong,
        weight=wrong.weight + unlabelled["weight"].sum(),
        squares=wrong.squares + unlabelled["squares"].sum(),
    )
    return Rate(replace(right, missing_weight=0, missing_squares=0), others)
