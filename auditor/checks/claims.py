"""Tests on a recheck's trusted labels what a finding says of the first labels, and how large a recheck must be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.checks import measurements
from auditor.checks.check import RawFinding
from auditor.checks.context import CheckContext
from auditor.checks.labels import drop_p_values
from auditor.core.metrics import METRICS
from auditor.core.phrases import class_names, measure_name
from auditor.core.records.estimates import Measurement
from auditor.core.records.result import RecheckOutcome
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.forecasts import level_with_power
from auditor.stats.rates import Rates
from auditor.stats.requirements import SIGNIFICANCE_LEVEL
from auditor.stats.sums import WHOLE_FILE
from auditor.stats.two_phase import two_phase_p_value

METRIC_OF_CHECK = {
    **dict.fromkeys(("coverage_dropped", "sustained_drop", "class_underserved", "slice_underserved"), "coverage"),
    **dict.fromkeys(("recall_dropped", "class_shifted", "label_swap"), "recall"),
    **dict.fromkeys(("accuracy_dropped", "label_noise"), "accuracy"),
}
"""The checks whose findings rest on the first labels, each with the metric by which a recheck confirms them."""
AGAINST_TARGET = ("class_underserved", "slice_underserved")
LEAST_OVERTURNED = 2
"""It takes this many rows, and half of a finding's shortfall, to put the finding down to wrong labels."""
LEAST_ROWS, ROWS_STEP, FOCUS_SHARE = 100, 50, 0.25
"""FOCUS_SHARE is the least part of a recheck that goes to the classes which the findings name."""
NO_ROWS = Rate.of_counts(np.zeros(()), np.zeros(()))


@dataclass(frozen=True)
class Claim:
    """A finding's statement that a rate is lower than at approval, or than a limit. Higher is better."""

    name: str
    metric: str
    labels: list[int] | None
    slice: str | None
    reference: Rate | float
    predictor: int = 0
    at_least: bool = True

    def rate(self, rates: Rates) -> Rate:
        """Return the rate over all of the claim's classes together."""
        by = next((name for name in rates.sums.cells["column"].unique() if self._is_slice_of(name)), WHOLE_FILE)
        groups = [f"{by}={name}" if by else None for name in rates.groups(by).names]
        if self.slice not in groups:
            return NO_ROWS
        by_class = rates.rate(self.metric, self.labels, by, self.predictor)[groups.index(self.slice)]
        rate = Rate.pooled(by_class[index] for index in range(len(by_class.rows)))
        return rate if self.at_least else rate.complement

    def _is_slice_of(self, column: str) -> bool:
        return bool(column and self.slice and self.slice.startswith(f"{column}="))

    @property
    def expected(self) -> float:
        return float(self.reference.estimate) if isinstance(self.reference, Rate) else self.reference

    def trusted_p_value(self, counts: AuditCounts) -> float:
        """Return the p-value that the claim holds on a recheck's trusted labels."""
        is_whole_file = not self.labels and not self.slice
        p_value = two_phase_p_value(counts, self.metric, self.predictor, self.reference) if is_whole_file else None
        return p_value or self.p_value(self.rate(counts.stated.rates))

    def p_value(self, rate: Rate) -> float:
        """Return the p-value that the rate is below the reference."""
        if not rate.rows:
            return 1
        if self.metric == "coverage" and self.labels:
            rate = _with_typical_extra_row(rate)
        if isinstance(self.reference, Rate):
            return float(drop_p_values(rate, self.reference))
        return float(rate.complement.p_value_above(1 - self.reference))


def _with_typical_extra_row(rate: Rate) -> Rate:
    """Return the rate with bounds that allow for one more row like its own, and not for the heaviest of the file.

    A covered row of a class is nearly always labelled or predicted as that class, and a recheck favours such rows.
    """
    both = rate.all_as_successes.successes
    return Rate(replace(rate.successes, largest=both.squares / both.weight), rate.failures)


def claim_of(context: CheckContext, check: str, finding: RawFinding) -> Claim | None:
    """Return what the finding claims, or None if no recheck could change that."""
    counts = context.counts
    labels = [counts.classes.index(name) for name in finding.classes if name in counts.classes] or None
    if finding.requirement is not None:
        rule = context.requirements[finding.requirement]
        if not METRICS[rule.metric].needs_labels or METRICS[rule.metric].needs == "recheck":
            return None
        name, limit = measure_name(rule), rule.target if rule.at_least else 1 - rule.target
        return Claim(name[0].upper() + name[1:], rule.metric, labels, rule.slice, limit, at_least=rule.at_least)
    if (metric := METRIC_OF_CHECK.get(check)) is None:
        return None
    name = metric.capitalize() + (f" of {class_names(finding.classes)}" if labels else "")
    name += f" where {finding.slice}" if finding.slice else ""
    sets = finding.measurements[0].predictor if metric == "coverage" else None
    claim = Claim(
        name, metric, labels, finding.slice, context.target, counts.table.predictors.index(sets) if sets else 0
    )
    if check not in AGAINST_TARGET and (approved := claim.rate(counts.calibration_rates)).rows:
        return replace(claim, reference=approved)
    return claim


def outcome_of(context: CheckContext, claim: Claim, *, is_significant: bool) -> RecheckOutcome:
    """Return what the recheck says of a claim, given whether that `is_significant` on the trusted labels."""
    if is_significant:
        return "confirmed"
    counts = context.counts
    first, paired, trusted = map(claim.rate, (counts.rates, counts.paired_rates, counts.stated.rates))
    if paired.failures.rows - trusted.failures.rows < LEAST_OVERTURNED:
        return "open"
    if not trusted.rows:  # none of the rechecked rows is of the class after all
        return "overturned"
    shortfall, recovered = claim.expected - first.estimate, trusted.estimate - paired.estimate
    is_gone = recovered > 0 and trusted.estimate >= claim.expected
    return "overturned" if shortfall > 0 and (recovered >= shortfall / 2 or is_gone) else "open"


def trusted_figures(context: CheckContext, claim: Claim, p_value: float | None) -> list[Measurement]:
    """Return the claim's figure on the trusted labels, if any of them counts towards it."""
    rate = claim.rate(context.counts.stated.rates)
    if not rate.rows:
        return []
    is_change = isinstance(claim.reference, Rate)
    return [
        measurements.of_rate(
            f"{claim.name}, trusted labels",
            rate if claim.at_least else rate.complement,
            claim.expected if is_change else None,
            predictor=context.counts.table.predictors[claim.predictor] if claim.metric == "coverage" else None,
            p_value=p_value,
        )
    ]


def rows_to_decide(context: CheckContext, claims: Sequence[Claim], level: float = SIGNIFICANCE_LEVEL) -> int:
    """Return how many more rechecked rows confirm one of the claims with 80% power, if the first labels are right.

    If they are wrong, fewer rows show that. It is never more than the rows that are left to recheck.
    """
    labelling, done = (
        context.counts.labelling,
        context.counts.trusted.labelling.labelled if context.counts.trusted else 0,
    )
    available = labelling.labelled + labelling.missing
    named = sorted({label for claim in claims for label in claim.labels or ()})
    focus_rows = float(context.rates.by_class("f1").rows[named].sum())

    def rows_for(claim: Claim) -> float:
        first = claim.rate(context.rates)
        counted, share = float(first.rows), float(first.estimate)
        counted_per_row = counted / available
        if claim.labels and not claim.slice:
            counted_per_row = max(counted_per_row, FOCUS_SHARE * counted / max(focus_rows, 1))
        for size in np.geomspace(min(4, counted), counted, 24).tolist() if counted else ():
            expected = Rate.of_counts(np.array(size * share), np.array(size * (1 - share)))
            if claim.p_value(expected) <= level_with_power(level / (len(named) if claim.labels else 1)):
                return float(size / counted_per_row)
        return available

    needed = min(map(rows_for, claims), default=0)
    return min(max(ROWS_STEP * math.ceil((needed - done) / ROWS_STEP), LEAST_ROWS), available - done)
