"""The key figures and the classes' figures over all the periods that count."""

import numpy as np

from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.classes import all_classes, class_periods
from auditor.commands.pool.group_rates import GroupRates
from auditor.core.records.estimates import Estimate
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.statement import ClassFigures
from auditor.stats.estimates import rate_estimates

CLASS_METRICS = ("coverage", "precision", "recall", "f1")


def class_figures(totals: GroupRates, audits: list[PooledAudit], level: float) -> list[ClassFigures]:
    """Return the figures of each class of the `audits` that count, with bounds at this significance level."""
    if not audits:
        return []
    by_metric = {metric: rate_estimates(totals.overall(metric, per_class=True), level) for metric in CLASS_METRICS}
    summaries = (pair for audit in audits for pair in zip(audit.classes, audit.result.classes, strict=True))
    predicted = {label for label, summary in summaries if summary.predicted_share != 0}
    counted, periods = set(all_classes(audits)), class_periods(audits)
    return [
        ClassFigures(
            label=label,
            never_predicted=label not in predicted,
            periods=periods.get(label),
            **{metric: measured[index] for metric, measured in by_metric.items()},
        )
        for index, label in enumerate(totals.classes)
        if label in counted
    ]


def key_figures(totals: GroupRates, audits: list[PooledAudit], level: float) -> dict[str, Estimate]:
    """Return the statement's `figures`. Those that need no labels are over all the rows of these audits."""
    if not audits:
        return {}
    results = [audit.result for audit in audits]
    labelled = sum(result.stated_counts.labelled for result in results)
    scores = [f1.estimate for f1 in rate_estimates(totals.overall("f1", per_class=True), level) if f1]
    flags = [(flag, result.rows) for result in results for flag in result.flags]
    estimates = {
        "accuracy": rate_estimates(totals.overall("accuracy"), level)[0],
        "macro_f1": Estimate(estimate=float(np.mean(scores)), rows=labelled) if scores else None,
        "coverage": rate_estimates(totals.overall("coverage"), level)[0],
        "mean_set_size": _mean([(result.predictors[0].mean_set_size, result.rows) for result in results]),
        "automation_share": _mean([(result.automation.share, result.rows) for result in results if result.automation]),
        "unfamiliar": _mean([(flag.rows / rows, rows) for flag, rows in flags if flag.name == "unfamiliar"]),
    }
    return {name: figure for name, figure in estimates.items() if figure}


def label_quality(trusted: GroupRates, audits: list[PooledAudit], level: float) -> LabelQuality:
    """Return how wrong the first labels of these rechecked audits are."""
    if not audits:
        return LabelQuality()
    rechecked, rate = sum(audit.result.stated_counts.labelled for audit in audits), trusted.overall("label_error")
    (error,) = rate_estimates(rate, level)
    if error is None:  # no rechecked row had a first label
        return LabelQuality(rechecked=rechecked)
    return LabelQuality(
        rechecked=rechecked,
        compared=error.rows,
        overturned=round(rate.successes.rows.item()),
        error_rate=error.estimate,
        low=error.low,
        high=error.high,
        confidence=1 - level,
    )


def _mean(periods: list[tuple[float, int]]) -> Estimate | None:
    """Return the mean over all rows, from each period's mean and number of rows."""
    rows = sum(size for _, size in periods)
    return Estimate(estimate=sum(mean * size for mean, size in periods) / rows, rows=rows) if rows else None
