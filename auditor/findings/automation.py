"""How many of the audited rows needed no person, and how many of those were wrong."""

import numpy as np

from auditor.findings.context import CheckContext
from auditor.findings.rates import known
from auditor.findings.requirements import RISK
from auditor.records.rates import BAND
from auditor.records.result import Automation

CURVE_LABELS = 20


def automation_result(context: CheckContext) -> Automation | None:
    if (facts := context.counts.automation) is None:
        return None
    error = context.rates.overall("automation_error")
    return Automation(
        max_error=facts.max_error,
        share=float(context.rates.overall("automation_share").estimate),
        error=known(error.estimate),
        low=float(error.low(RISK)) if error.rows else None,
        high=float(error.high(RISK)) if error.rows else None,
        curve=_curve(context, facts.bands),
    )


def _curve(context: CheckContext, bands: int) -> list[tuple[float, float]]:
    acceptable = np.array([int(name) < bands for name in context.rates.groups(BAND).names])
    rows = context.rates.rate("automation_share", column=BAND).rows[:, 0]
    right = context.rates.rate("accuracy", column=BAND)[:, 0]
    wrong, weight = right.failures.weight.cumsum(), (right.failures.weight + right.successes.weight).cumsum()
    drawn = acceptable & (right.rows.cumsum() >= CURVE_LABELS)
    return list(zip((rows.cumsum() / rows.sum())[drawn].tolist(), (wrong[drawn] / weight[drawn]).tolist(), strict=True))
