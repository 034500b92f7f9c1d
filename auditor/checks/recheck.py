"""The checks that need a recheck, and what a recheck makes of the findings of the other checks."""

from dataclasses import replace

import numpy as np

from auditor.checks import measurements
from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, check
from auditor.checks.claims import METRIC_OF_CHECK, Claim, claim_of, outcome_of, trusted_figures
from auditor.checks.context import BASELINE, MODEL, RECHECKED, CheckContext, Need
from auditor.checks.labels import ACCURACY_COLLAPSE, ACCURACY_DROP, DISAGREEMENT, drop_p_values
from auditor.checks.rules import RULES
from auditor.checks.suspects import LABEL_AUDIT
from auditor.core.phrases import limit_text, percent, uncapitalised
from auditor.core.records.result import RecheckOutcome, Severity
from auditor.stats.rates import rate_text
from auditor.stats.requirements import bound_level_of
from auditor.stats.significance import holm

MOST_WRONG = 0.05
"""The share of wrong labels that a label audit tolerates without a rule. It is a rule of thumb."""

CORRECT_LABELS = (
    "Find out where the wrong labels come from: the guideline, the labelling tool, or a mapping of codes. "
    "`confide-audit review` with the recheck's sheet writes the corrections into a copy of the data."
)
WRONG_LABELS = FindingKind(
    "wrong_labels",
    "Wrong first labels make the model look worse than it is",
    CORRECT_LABELS,
    "doubted",
    cause="labels",
    why="The labels. The recheck overturned enough of them to account for most of the shortfall, and on the trusted "
    "labels it is not significant.",
)
MANY_WRONG = FindingKind(
    "many_wrong",
    "Many labels are wrong",
    f"{CORRECT_LABELS} The review sheet lists the most suspect of the other rows.",
    "suspect_label",
    cause="labels",
    why=f"The labels. The limit of {percent(MOST_WRONG, 0)} is this tool's rule of thumb, which a `label_error` rule "
    "replaces.",
)
BROKEN_ON_FIRST_LABELS = FindingKind(
    "broken_on_first_labels",
    "The first labels break a requirement, and the recheck does not settle it",
    RECHECK,
    "wrong",
)
NO_RULE_ON_LABELS = Need(
    lambda context: all(rule.definition.needs != "recheck" for rule in context.policy.rules),
    "A `label_error` rule takes its place.",
)


@check("Does the recheck find many labels wrong?", "warn", LABEL_AUDIT, RECHECKED, NO_RULE_ON_LABELS)
def labels_wrong(context: CheckContext) -> Findings:
    stated = context.counts.stated
    error = stated.rates.overall("label_error")
    if not error.rows or (p_value := float(error.p_value_above(MOST_WRONG))) > bound_level_of(stated.labelling):
        return []
    message = f"The share of wrong labels is {rate_text(error)}, and {percent(MOST_WRONG, 0)} is tolerated."
    return [RawFinding(MANY_WRONG, message, p_value=p_value)]


@check(
    "Is accuracy on the trusted labels lower than at approval?",
    "warn",
    BASELINE,
    RECHECKED,
    shares={"warn": 1, "fail": 1},
)
def trusted_accuracy_dropped(context: CheckContext) -> Findings:
    """Find a drop that the first labels hide, since they share the model's mistakes."""
    counts = context.counts
    now, before = counts.stated.rates.overall("accuracy"), counts.calibration_rates.overall("accuracy")
    p_value = Claim("Accuracy", "accuracy", None, None, before).trusted_p_value(counts)
    hidden = counts.paired_rates.overall("accuracy").estimate - now.estimate
    if p_value > context.level("trusted_accuracy_dropped") or not hidden >= ACCURACY_DROP:
        return []
    collapsed = drop_p_values(now, before, ACCURACY_COLLAPSE) <= context.failing_level("trusted_accuracy_dropped")
    message = (
        f"On the trusted labels accuracy is {rate_text(now)}. It was {percent(float(before.estimate))} at approval."
    )
    figures = [
        measurements.of_rate("Accuracy, trusted labels", now, before.estimate, p_value=p_value),
        measurements.of_rate("Accuracy, first labels", context.rates.overall("accuracy"), before.estimate),
    ]
    severity: Severity | None = "fail" if collapsed else None
    return [RawFinding(DISAGREEMENT, message, figures, p_value=p_value, severity=severity, recheck="confirmed")]


@check("Do the first labels break a requirement that the trusted labels do not?", "warn", MODEL, RULES, RECHECKED)
def broken_on_first_labels(context: CheckContext) -> Findings:
    """Report these, or else a recheck that is too small to decide a requirement would make its failure vanish.

    The policy's severity and waivers for `requirement_broken` hold for these findings too.
    """
    for index, (first, trusted) in enumerate(zip(context.first_label_requirements, context.requirements, strict=True)):
        if first.status != "broken" or trusted.fails:
            continue
        classes = () if first.label is None else (first.label,)
        finding = RawFinding(BROKEN_ON_FIRST_LABELS, "", classes=classes, slice=first.slice, requirement=index)
        claim = claim_of(context, "broken_on_first_labels", finding)
        if claim is None:  # it needs no labels
            continue
        outcome, rate = outcome_of(context, claim, is_significant=False), claim.rate(context.rates)
        if trusted.status == "met" and outcome == "open":
            continue
        message = (
            f"On the first labels {uncapitalised(claim.name)} is {percent(first.estimate)}, and must be "
            f"{limit_text(first)}."
        )
        figure = measurements.of_rate(
            claim.name, rate if first.at_least else rate.complement, first.at_approval, target=first.target
        )
        finding = replace(finding, message=message, measurements=[figure])
        yield _with_outcome(context, finding, claim, outcome, None)


def with_recheck(context: CheckContext, name: str, findings: list[RawFinding]) -> list[RawFinding]:
    """Return a check's findings with what the recheck says of each, if they rest on the first labels.

    Those about classes or slices share the significance level, by Holm's method.
    """
    if not (context.counts.trusted and findings and name in METRIC_OF_CHECK):
        return findings
    claims = [claim for finding in findings if (claim := claim_of(context, name, finding))]
    p_values = np.array([claim.trusted_p_value(context.counts) for claim in claims])
    is_partial = np.array([bool(claim.labels or claim.slice) for claim in claims])
    p_values[is_partial] = holm(p_values[is_partial])
    level, judged = bound_level_of(context.counts.trusted.labelling), []
    for finding, claim, p_value in zip(findings, claims, p_values.tolist(), strict=True):
        outcome = outcome_of(context, claim, is_significant=p_value <= level)
        finding = replace(finding, message=f"On the first labels: {finding.message}")
        judged.append(_with_outcome(context, finding, claim, outcome, p_value))
    return judged


def _with_outcome(
    context: CheckContext, finding: RawFinding, claim: Claim, outcome: RecheckOutcome, p_value: float | None
) -> RawFinding:
    trusted = trusted_figures(context, claim, p_value)
    first = [figure.model_copy(update={"name": f"{figure.name}, first labels"}) for figure in finding.measurements]
    sentences = {
        "confirmed": "The recheck confirms that",
        "overturned": "The recheck puts that down to wrong labels",
        "open": "The recheck neither confirms nor overturns that",
    }
    message = f"{finding.message} {sentences[outcome]}."
    if trusted:
        message += f" On the trusted labels, {uncapitalised(claim.name)} is {percent(trusted[0].estimate)}."
    finding = replace(finding, message=message, measurements=[*trusted, *first], recheck=outcome)
    return replace(finding, kind=WRONG_LABELS, lost_shares={}) if outcome == "overturned" else finding
