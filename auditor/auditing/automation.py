"""How many of the audited rows needed no person, and how many of those were wrong."""

import numpy as np

from auditor.checks.context import CheckContext
from auditor.core.records.decisions import Automation
from auditor.stats.counts import most_missed
from auditor.stats.rates import known
from auditor.stats.requirements import risk_of
from auditor.stats.sums import BAND

CURVE_LABELS = 20


def automation_result(context: CheckContext) -> Automation | None:
    if (facts := context.counts.automation) is None:
        return None
    error = context.rates.overall("automation_error")
    return Automation(
        max_error=facts.max_error,
        share=float(context.rates.overall("automation_share").estimate),
        error=known(error.estimate),
        low=float(error.low(risk_of(context.counts.labelling))) if error.rows else None,
        high=float(error.high(risk_of(context.counts.labelling))) if error.rows else None,
        curve=_curve(context, facts.bands),
        most_missed=most_missed(context.counts),
    )


def _curve(context: CheckContext, bands: int) -> list[tuple[float, float]]:
    acceptable = np.array([int(name) < bands for name in context.rates.groups(BAND).names])
    rows = context.rates.rate("automation_share", by=BAND).rows[:, 0]
    right = context.rates.rate("accuracy", by=BAND)[:, 0]
    wrong, weight = right.failures.weight.cumsum(), (right.failures.weight + right.successes.weight).cumsum()
    drawn = acceptable & (right.rows.cumsum() >= CURVE_LABELS)
    return list(zip((rows.cumsum() / rows.sum())[drawn].tolist(), (wrong[drawn] / weight[drawn]).tolist(), strict=True))
