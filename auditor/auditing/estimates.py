"""Gathers the standard figures of a classifier, each with its interval and its value at approval."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from auditor.checks.context import CheckContext
from auditor.core.records.estimates import DistanceHistogram, Estimate, Reliability
from auditor.core.records.figures import Slice
from auditor.runner.scoring import ScoredFile, calibration_probabilities
from auditor.stats.auc import measure_auc
from auditor.stats.bounds import Rate
from auditor.stats.confusion import Confusion, macro_f1_estimate, measure_confusion
from auditor.stats.estimates import rate_estimate, rate_estimates
from auditor.stats.probabilities import ReadParts, measure_calibration, with_trusted_weights
from auditor.stats.rates import Rates
from auditor.stats.row_counts import RowCounts
from auditor.stats.sums import WHOLE_FILE
from auditor.stats.table import RowTable

Estimates = dict[str, Estimate]


def key_figures(context: CheckContext, scored: ScoredFile) -> tuple[dict[str, Any], Confusion]:
    """Return the result's fields for the whole file, and the confusion behind them."""
    counts, scores = context.counts.stated, scored.data.dataset.scores
    probabilities = scored.probabilities if counts.table.uses_labels else None
    if probabilities and counts.table.trusted:
        probabilities = with_trusted_weights(probabilities)
    is_distribution = not scores or scores.scale.states_probabilities

    def measure(
        table: RowTable, rates: Rates, tally: RowCounts, read_parts: ReadParts | None
    ) -> tuple[Estimates, Confusion, Reliability | None]:
        confusion = measure_confusion(table, rates, counts.unknown_labels, context.task.confusion_cells)
        error, reliability = measure_calibration(read_parts) if read_parts and is_distribution else (None, None)
        unfamiliar = np.array(tally.flagged("unfamiliar"))
        found = {
            "accuracy": rate_estimate(rates.overall("accuracy")),
            **{name: rate_estimate(rate) for name, rate in context.task.micro_rates(rates).items()},
            "macro_f1": macro_f1_estimate(confusion, rates),
            "auc": _auc(read_parts, rates) if read_parts else None,
            "majority_accuracy": confusion.majority and confusion.majority.accuracy,
            "unfamiliar": rate_estimate(Rate.of_counts(unfamiliar, tally.total - unfamiliar)),
            "calibration_error": error,
        }
        return {name: estimate for name, estimate in found.items() if estimate}, confusion, reliability

    estimates, confusion, reliability = measure(counts.table, counts.rates, context.audited, probabilities)
    if counts.change_tested:
        table = counts.calibration.table
        earlier = probabilities and calibration_probabilities(scored.baselines[0], table)
        approved, _, _ = measure(table, counts.calibration_rates, context.calibration, earlier)
        estimates = _with_approval(estimates, approved)
    fields: dict[str, Any] = {
        **{name: estimates[name].estimate for name in ("macro_f1", "auc", "calibration_error") if name in estimates},
        "estimates": estimates,
        "majority_class": confusion.majority and confusion.majority.label,
        "confusion": confusion.cells,
        "reliability": reliability,
        "distances": _distance_histogram(context),
    }
    return fields, confusion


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

    counts, now = context.counts, measure(context.counts.stated.rates)
    return list(map(_with_approval, now, measure(counts.calibration_rates))) if counts.change_tested else now


def with_slice_estimates(context: CheckContext, column: Slice) -> Slice:
    """Return the slice with each group's accuracy and error rates. A period is compared with all calibration rows."""
    counts = context.counts
    now, approved = _group_estimates(context, counts.stated.rates, column.column), {}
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
