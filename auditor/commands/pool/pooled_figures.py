"""The key figures and the classes' figures over all the periods that count."""

import numpy as np

from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.figures import FiguresFile
from auditor.core.records.statement import ClassFigures, Figure
from auditor.stats.bounds import Rate

CLASS_METRICS = ("coverage", "precision", "recall", "f1")


def class_figures(
    figures: FiguresFile, classes: list[str], audits: list[PooledAudit], level: float
) -> list[ClassFigures]:
    """Return each class's figures, with bounds at this significance level. `audits` are those that count."""
    if not audits:
        return []
    by_metric = {metric: _as_figures(figures.total(metric, per_class=True), level) for metric in CLASS_METRICS}
    predicted = {summary.label for audit in audits for summary in audit.result.classes if summary.predicted_share != 0}
    return [
        ClassFigures(
            label=label,
            never_predicted=label not in predicted,
            **{metric: measured[index] for metric, measured in by_metric.items()},
        )
        for index, label in enumerate(classes)
    ]


def key_figures(
    figures: FiguresFile, classes: list[ClassFigures], audits: list[PooledAudit], level: float
) -> dict[str, Figure]:
    """Return the statement's `figures`. Those that need no labels are over all the rows of these audits."""
    if not audits:
        return {}
    results, scores = [audit.result for audit in audits], [each.f1.estimate for each in classes if each.f1]
    labelled = sum(result.counts.labelled for result in results)
    unfamiliar = [
        (flag.rows / each.rows, each.rows) for each in results for flag in each.flags if flag.name == "unfamiliar"
    ]
    found = {
        "accuracy": _as_figures(figures.total("accuracy"), level)[0],
        "macro_f1": Figure(estimate=float(np.mean(scores)), rows=labelled) if scores else None,
        "coverage": _as_figures(figures.total("coverage"), level)[0],
        "mean_set_size": _mean([(result.predictors[0].mean_set_size, result.rows) for result in results]),
        "automation_share": _mean([(result.automation.share, result.rows) for result in results if result.automation]),
        "unfamiliar": _mean(unfamiliar),
    }
    return {name: figure for name, figure in found.items() if figure}


def _as_figures(rate: Rate, level: float) -> list[Figure | None]:
    columns = (np.ravel(column).tolist() for column in (rate.estimate, rate.low(level), rate.high(level), rate.rows))
    return [
        Figure(estimate=estimate, low=low, high=high, rows=round(rows)) if round(rows) else None
        for estimate, low, high, rows in zip(*columns, strict=True)
    ]


def _mean(periods: list[tuple[float, int]]) -> Figure | None:
    """Return the mean over all rows, from each period's mean and number of rows."""
    rows = sum(size for _, size in periods)
    return Figure(estimate=sum(mean * size for mean, size in periods) / rows, rows=rows) if rows else None
