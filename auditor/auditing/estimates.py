"""Gathers the standard figures of a classifier, each with its interval and its value at approval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.checks.context import CheckContext
from auditor.core.records.estimates import DistanceHistogram, Estimate
from auditor.core.records.figures import Slice
from auditor.runner.scoring import ScoredFile, calibration_probabilities
from auditor.stats.auc import measure_auc
from auditor.stats.bounds import Rate
from auditor.stats.confusion import Confusion, measure_confusion
from auditor.stats.estimates import rate_estimates
from auditor.stats.probabilities import ReadParts, measure_calibration
from auditor.stats.rates import Rates
from auditor.stats.row_counts import RowCounts
from auditor.stats.sums import WHOLE_FILE
from auditor.stats.table import RowTable

Estimates = dict[str, Estimate]


@dataclass(frozen=True)
class Sample:
    """The audited rows, or the calibration rows."""

    table: RowTable
    rates: Rates
    tally: RowCounts
    unknown_labels: dict[str, int]
    probabilities: ReadParts | None


def key_figures(context: CheckContext, scored: ScoredFile) -> tuple[dict[str, Any], Confusion]:
    """Return the result's fields for the whole file, and the confusion behind them."""
    counts = context.counts
    probabilities = scored.probabilities if counts.table.uses_labels else None
    audited = Sample(counts.table, context.rates, context.audited, counts.unknown_labels, probabilities)
    estimates, confusion = _measure(context, audited)
    scores = scored.data.dataset.scores
    is_distribution = not scores or scores.scale.states_probabilities
    calibration = measure_calibration(probabilities) if probabilities and is_distribution else None
    if calibration:
        estimates["calibration_error"] = calibration[0]
    if counts.change_tested:
        table = counts.calibration.table
        earlier = probabilities and calibration_probabilities(scored.baselines[0], table)
        approved, _ = _measure(context, Sample(table, counts.calibration_rates, context.calibration, {}, earlier))
        if calibration and earlier and (at_approval := measure_calibration(earlier)):
            approved["calibration_error"] = at_approval[0]
        estimates = _with_approval(estimates, approved)
    fields: dict[str, Any] = {
        **{name: estimates[name].estimate for name in ("macro_f1", "auc", "calibration_error") if name in estimates},
        "estimates": estimates,
        "majority_class": confusion.majority and confusion.majority.label,
        "confusion": confusion.cells,
        "reliability": calibration and calibration[1],
        "distances": _distance_histogram(context),
    }
    return fields, confusion


def _measure(context: CheckContext, sample: Sample) -> tuple[Estimates, Confusion]:
    rates, unfamiliar = sample.rates, sample.tally.flagged("unfamiliar")
    confusion = measure_confusion(sample.table, rates, sample.unknown_labels, context.task.confusion_cells)
    f1 = rates.overall("f1")
    missing_f1 = max(float(f1.successes.missing_weight), float(f1.failures.missing_weight))
    found = {
        "accuracy": rate_estimates(rates.overall("accuracy"))[0],
        **{name: rate_estimates(rate)[0] for name, rate in context.task.micro_rates(rates).items()},
        "macro_f1": confusion.macro_f1 and confusion.macro_f1.with_interval(missing_f1),
        "auc": _auc(sample.probabilities, rates) if sample.probabilities else None,
        "majority_accuracy": confusion.majority and confusion.majority.accuracy,
        "unfamiliar": rate_estimates(Rate.of_counts(np.array(unfamiliar), np.array(sample.tally.total - unfamiliar)))[
            0
        ],
    }
    return {name: estimate for name, estimate in found.items() if estimate}, confusion


def _auc(probabilities: ReadParts, rates: Rates) -> Estimate | None:
    """Return the AUC. A row whose labels are missing could count for or against any class."""
    if not (auc := measure_auc(probabilities, int(rates.sums.total("rows")))):
        return None
    missing_labels = float(rates.overall("recall").failures.missing_weight)
    missing_rows = min(missing_labels, rates.sums.missing_weight)
    missing_share = float(np.mean(missing_rows / (auc.negative_weights + missing_rows)))
    return auc.average.with_interval(missing_labels, missing_share)


def _with_approval(estimates: Estimates, approved: Estimates) -> Estimates:
    return {
        name: estimate.model_copy(update={"at_approval": approved[name].estimate}) if name in approved else estimate
        for name, estimate in estimates.items()
    }


def _distance_histogram(context: CheckContext) -> DistanceHistogram:
    counts, edges = context.counts, context.counts.calibration.distance_edges
    familiar, unfamiliar = context.audited.distances
    return DistanceHistogram(
        low=edges[0],
        high=edges[-1],
        audited=(familiar + unfamiliar).tolist(),
        unfamiliar=unfamiliar.tolist(),
        calibration=context.calibration.distances.sum(axis=0).tolist() if counts.change_tested else [],
    )


def _by_position(rates: dict[str, Rate]) -> Iterator[Estimates]:
    """Yield the estimates of each class or group, by metric."""
    for estimates in zip(*map(rate_estimates, rates.values()), strict=True):
        yield {name: estimate for name, estimate in zip(rates, estimates, strict=True) if estimate}


def class_estimates(context: CheckContext) -> list[Estimates]:
    """Return each class's precision and recall."""

    def measure(rates: Rates) -> list[Estimates]:
        return list(_by_position({metric: rates.by_class(metric) for metric in ("precision", "recall")}))

    now = measure(context.rates)
    return (
        list(map(_with_approval, now, measure(context.counts.calibration_rates)))
        if context.counts.change_tested
        else now
    )


def with_slice_estimates(context: CheckContext, column: Slice) -> Slice:
    """Return the slice with each group's accuracy and error rates. A period is compared with all calibration rows."""
    counts = context.counts
    now, approved = _group_estimates(context, context.rates, column.column), {}
    if counts.change_tested and column.over_time:
        (overall,) = _group_estimates(context, counts.calibration_rates, WHOLE_FILE).values()
        approved = dict.fromkeys(now, overall)
    elif counts.change_tested and column.column in counts.calibration.table.slices:
        approved = _group_estimates(context, counts.calibration_rates, column.column)
    groups = [
        group.model_copy(update={"estimates": _with_approval(now[group.value], approved.get(group.value, {}))})
        for group in column.groups
    ]
    return column.model_copy(update={"groups": groups})


def _group_estimates(context: CheckContext, rates: Rates, column: str) -> dict[str, Estimates]:
    counts = context.counts
    by_metric = {"accuracy": rates.rate("accuracy", by=column), **context.task.error_rates(counts, rates, column)}
    if counts.automation:
        by_metric["automation_error"] = rates.rate("automation_error", by=column)
    return dict(zip(rates.groups(column).names, _by_position(by_metric), strict=True))
