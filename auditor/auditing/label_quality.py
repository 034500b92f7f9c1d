"""Adds what a recheck shows to the result: the labels' error rate, and the standing of each class and slice."""

from typing import Any, TypeVar

from auditor.checks.context import CheckContext
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.figures import ClassCoverage, ClassSummary, PredictorResult, Slice, SliceGroup
from auditor.core.records.label_quality import ClassLabelError
from auditor.core.records.result import Finding, RecheckOutcome, Result
from auditor.stats.estimates import rate_estimates
from auditor.stats.rates import coverage_fields
from auditor.stats.requirements import bound_level_of

Tested = TypeVar("Tested", ClassCoverage, SliceGroup)


def recheck_fields(context: CheckContext, judgement: Judgement) -> dict[str, Any]:
    """Return the fields of `LabelQuality` on a recheck. They hold even if the labels cannot represent the file."""
    if (trusted := context.as_labelled.trusted) is None:
        return {"recheck_command": context.recheck_command(judgement.recheck_rows) if judgement.recheck_rows else None}
    level, error = bound_level_of(trusted.labelling), trusted.rates.overall("label_error")
    (overall,) = rate_estimates(error, level)
    fields: dict[str, Any] = {"rechecked": trusted.labelling.labelled}
    if overall is None:  # no rechecked row had a first label
        return fields
    by_class = zip(trusted.classes, rate_estimates(trusted.rates.by_class("label_error"), level), strict=True)
    return fields | {
        "compared": overall.rows,
        "overturned": round(float(error.successes.rows)),
        "error_rate": overall.estimate,
        "low": overall.low,
        "high": overall.high,
        "confidence": 1 - level,
        "classes": [ClassLabelError(label=label, **dict(rate)) for label, rate in by_class if rate],
    }


def with_trusted_standings(result: Result, context: CheckContext) -> Result:
    """Return a rechecked result in which a class or a slice is below target only if the recheck confirms it."""
    first_rows = context.rates.by_class("recall").rows

    def outcome(name: str) -> RecheckOutcome:
        return _outcome([finding for finding in result.findings if name in (*finding.classes, finding.slice)])

    def with_status(tested: Tested, name: str) -> Tested:
        if tested.status == "untestable" or (tested.status == "violated" and outcome(name) == "confirmed"):
            return tested
        return tested.model_copy(update={"status": "adequate" if (tested.low or 0) >= context.floor else "undecided"})

    def of_class(summary: ClassSummary, rows: float) -> ClassSummary:
        group = summary.group
        if group not in ("no_shortfall", "untestable") and outcome(summary.label) != "confirmed":
            group = "no_shortfall" if outcome(summary.label) == "overturned" else "untestable"
        return summary.model_copy(update={"group": group, "first_labels": round(rows)})

    def of_predictor(predictor: PredictorResult) -> PredictorResult:
        return predictor.model_copy(update={"classes": [with_status(item, item.label) for item in predictor.classes]})

    def of_slice(column: Slice) -> Slice:
        rates = context.counts.stated.rates
        names, coverage = rates.groups(column.column).names, rates.rate("coverage", by=column.column)
        measured = dict(zip(names, coverage_fields(coverage), strict=True))
        groups = [group.model_copy(update=measured[group.value]) for group in column.groups]
        groups = [with_status(group, f"{column.column}={group.value}") for group in groups]
        return column.model_copy(update={"groups": groups, "groups_differ": None})

    return result.model_copy(
        update={
            "classes": list(map(of_class, result.classes, first_rows.tolist())),
            "predictors": list(map(of_predictor, result.predictors)),
            "slices": list(map(of_slice, result.slices)),
        }
    )


def _outcome(findings: list[Finding]) -> RecheckOutcome:
    outcomes = {finding.recheck for finding in findings}
    return "confirmed" if "confirmed" in outcomes else "overturned" if "overturned" in outcomes else "open"
