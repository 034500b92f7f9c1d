"""Settles with a recheck whether the model or the labels are at fault, or else says which recheck to draw."""

from dataclasses import replace

from auditor.checks.check import RECHECK, TrainingAction
from auditor.checks.claims import LEAST_ROWS, claim_of, rows_to_decide
from auditor.checks.context import CheckContext
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import MOST_LABELS_ADVISED
from auditor.checks.verdict.attribution import RETRAIN, SETS_OUTDATED, Attribution
from auditor.core.metrics import METRICS
from auditor.core.records.figures import Requirement
from auditor.stats.requirements import MAX_LOOKS, SIGNIFICANCE_LEVEL

CONFIRMED = Attribution(
    "confirmed",
    "model",
    "The model: this holds on the recheck's trusted labels, so wrong labels do not explain it.",
    TrainingAction(RETRAIN),
)
RECHECK_TOO_SMALL = "Too few of these rows were rechecked to tell whether the model or the labels are at fault."
UNSETTLED = "The audit fails on the first labels, and the recheck neither confirms nor overturns that."
FINISH_RECHECK = "Have the rest of the recheck's sheet filled in, and audit again."
ALL_RECHECKED = "Every labelled row is rechecked already. Audit more rows, or wait for the next audit."
SAME_RECHECK = "The same recheck will tell."
MEASURING_ROWS = 200
"""The size of a recheck whose only aim is the labels' error rate. It gives that to within about 5 points."""


def rests_on_labels(context: CheckContext, finding: JudgedFinding) -> bool:
    """Return whether a recheck could change the finding, or has not settled it yet."""
    is_settled = finding.raw.recheck in ("confirmed", "overturned") or finding.check.name == "requirement_undecided"
    if is_settled or (context.counts.trusted and finding.raw.recheck is None):
        return False
    return claim_of(context, finding.check.name, finding.raw) is not None


def advised_rows(context: CheckContext, findings: list[JudgedFinding]) -> int:
    """Return the size of a recheck that would decide the verdict, or else measure the labels' error rate."""
    unsettled = [finding for finding in findings if finding.counts and rests_on_labels(context, finding)]
    deciding = [finding for finding in unsettled if finding.record.severity == "fail" or finding.is_held_back]
    claims = [claim for found in deciding or unsettled if (claim := claim_of(context, found.check.name, found.raw))]
    if claims:
        return rows_to_decide(context, claims, SIGNIFICANCE_LEVEL / (MAX_LOOKS if context.counts.trusted else 1))
    needed = [rule.labels_needed for rule in context.requirements if awaits_recheck(context, rule)]
    rows = min(filter(None, needed), default=MEASURING_ROWS if context.counts.mode == "labels" else LEAST_ROWS)
    return min(max(rows, LEAST_ROWS), MOST_LABELS_ADVISED, context.rows_left_to_recheck)


def recheck_action(context: CheckContext, rows: int) -> str:
    """Return the action that draws a recheck of this many more rows, or what to do in its place."""
    if (trusted := context.counts.trusted) and trusted.labelling.sheet_progress < 1:
        return FINISH_RECHECK
    if not (rows := min(rows, context.rows_left_to_recheck)):
        return ALL_RECHECKED
    return (
        f"Run `{context.recheck_command(rows)}`, have your most reliable judge label that sheet, and audit again with "
        "it under --labels too."
    )


def awaits_recheck(context: CheckContext, requirement: Requirement) -> bool:
    """Return whether the requirement is undecided, and a first or a further recheck is the way to decide it."""
    if requirement.status != "undecided" or not METRICS[requirement.metric].needs_labels:
        return False
    if not context.counts.trusted:
        return requirement.metric == "label_error"
    return requirement.leans_wrong or context.counts.mode == "labels"


def with_recheck_advice(
    context: CheckContext, advice: Attribution, members: list[JudgedFinding], action: str
) -> Attribution:
    """Return a group's attribution as a recheck settles it, or with the `action` that draws one."""
    is_unsettled = any(member.counts and rests_on_labels(context, member) for member in members)
    is_broken = any(member.check.name == "requirement_broken" for member in members)
    is_confirmed = context.counts.trusted and (is_broken or any(m.raw.recheck == "confirmed" for m in members))
    if is_confirmed:
        return CONFIRMED if advice.action is RECHECK else advice
    if context.counts.trusted and (advice.action is RECHECK or (is_unsettled and not advice.why)):
        return Attribution("recheck_too_small", "unknown", RECHECK_TOO_SMALL, action)
    if advice.action is RECHECK:
        return replace(advice, action=action)
    could_fail = any(member.record.severity == "fail" or member.is_held_back for member in members if member.counts)
    needs_no_recheck = advice.cause in ("data", "labels") or advice is SETS_OUTDATED
    if is_unsettled and could_fail and not needs_no_recheck:
        return replace(
            advice, action=type(advice.action)(f"{advice.action} Wrong labels could also cause this. {action}")
        )
    return advice
