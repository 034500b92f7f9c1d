"""Builds the figures that findings rest on. Each has its own denominator, and a p-value only if it was tested."""

from typing import Any

import numpy as np

from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name
from auditor.core.records.estimates import Measurement
from auditor.stats.bounds import Rate
from auditor.stats.estimates import TAIL
from auditor.stats.rates import finite_or_none
from auditor.stats.significance import ratio


def of_rate(name: str, rate: Rate, at_approval: Any = None, **fields: Any) -> Measurement:
    """Return a single rate with its two-sided 95% interval, as the key figures have it."""
    return Measurement(
        name=name,
        estimate=float(rate.estimate),
        low=float(rate.low(TAIL)),
        high=float(rate.high(TAIL)),
        rows=round(float(rate.rows)),
        at_approval=None if at_approval is None else finite_or_none(at_approval),
        **fields,
    )


def of_counts(name: str, events: Any, rows: Any, at_approval: Any = None, **fields: Any) -> Measurement:
    """Return the unweighted share of the rows that are events."""
    return of_rate(name, Rate.of_counts(np.asarray(events), np.asarray(rows - events)), at_approval, **fields)


def of_labels(
    context: CheckContext, name: str, events: Any, rows: Any, at_approval: Any = None, **fields: Any
) -> Measurement:
    """Return a share of the labels that the exact tests count. Its name says so if they are only a subsample."""
    return of_counts(f"{name}, uniform subsample" if context.subsampled else name, events, rows, at_approval, **fields)


def with_test(context: CheckContext, figure: Measurement, events: Any, rows: Any, p_value: Any) -> list[Measurement]:
    """Return a figure of all labels with the p-value of a test, which counted these events among these rows.

    If the test left labels out, what it counted follows as a second figure, and only that one has the p-value.
    """
    if p_value is None or rows == figure.rows:
        return [figure.model_copy(update={"p_value": p_value and float(p_value)})]
    name = figure.name if context.subsampled else f"{figure.name}, without unknown labels"
    same = figure.model_dump(include={"at_approval", "predictor", "target"})
    return [figure, of_labels(context, name, events, rows, p_value=p_value, **same)]


def recall(context: CheckContext, label: int, p_value: float | None = None) -> Measurement:
    counts = context.counts
    approved = counts.calibration_rates.by_class("recall").estimate[label] if counts.change_tested else None
    name = f"Recall of {class_name(counts.classes[label])}"
    return of_rate(name, context.rates.by_class("recall")[label], approved, p_value=p_value)


def label_share(context: CheckContext, label: int, p_value: float | None = None) -> Measurement:
    now, before = context.audited.rows, context.calibration.rows
    name = f"Labels that are {class_name(context.counts.classes[label])}"
    return of_labels(context, name, now[label], now.sum(), ratio(before[label], before.sum()), p_value=p_value)


def predicted_share(context: CheckContext, label: int, p_value: float | None = None) -> Measurement:
    now, before = context.audited, context.calibration
    name = f"Rows predicted as {class_name(context.counts.classes[label])}"
    return of_counts(name, now.predicted[label], now.total, before.predicted[label] / before.total, p_value=p_value)
