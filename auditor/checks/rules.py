"""The owner's rules as checks, so that they take waivers, severities and JUnit cases as all others do."""

from auditor.checks.check import LABELS, RELABEL, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.metrics import METRICS
from auditor.core.phrases import demand, measure_name, more_periods, names, percent, with_range
from auditor.core.records.decisions import Requirement

FORESEEN_PERIODS, MOST_LABELS_ADVISED = 24, 1_000
NO_PROOF_IN_SIGHT = "There are too few labels, or the estimate is too close to its limit, to show soon that it is met."


def describe_requirement(each: Requirement, *, automates: bool) -> str:
    name = measure_name(each)
    if METRICS[each.metric].needs == "automation" and not automates:
        return f"There is no baseline with a rule for automation, so {name} could not be measured."
    if each.estimate is None:
        return f"No labelled row counts towards {name}, which must be {demand(each)}."
    told = f"{name[0].upper()}{name[1:]} is {with_range(each)}, and must be {demand(each)}."
    if each.pooled and each.pooled.periods > 1:
        told += f" Over the last {each.pooled.periods} runs it is {with_range(each.pooled)}."
    return told + ("" if each.at_approval is None else f" At approval it was {percent(each.at_approval)}.")


def _findings(context: CheckContext, *, broken: bool) -> list[RawFinding]:
    """An undecided rule is a note, unless it leans wrong or no row bears on any of its requirements."""
    measured = {each.rule for each in context.requirements if each.rows}
    found, lenient = [], "requirement_undecided" not in context.policy.severity
    for place, each in sorted(enumerate(context.requirements), key=lambda each: each[1].margin):
        testable = context.counts.sums.total("rows") or not METRICS[each.metric].needs_labels
        proven = each.status == "met" or (lenient and _met_over_runs(each))
        if testable and not proven and each.fails == broken:
            worrying = not broken and (each.leans_wrong or each.rule not in measured)
            finding = RawFinding(
                describe_requirement(each, automates=bool(context.counts.automation)),
                classes=() if each.label is None else (each.label,),
                p_value=each.p_adjusted if each.status == "broken" else None,
                severity="warn" if worrying else None,
                slice=each.slice,
                requirement=place,
            )
            found.append(finding)
    return found


def _met_over_runs(each: Requirement) -> bool:
    return (
        each.status == "undecided" and not each.leans_wrong and each.pooled is not None and each.pooled.status == "met"
    )


def rules_title(alike: list[Requirement]) -> str:
    """Takes requirements that all fail, or that are all undecided."""
    several, first = bool(alike[1:]), alike[0]
    which = f"{len(alike):,} requirements" if several else "A requirement"
    if first.fails:
        state = f"{'are' if several else 'is'} broken"
        state += " over several runs" * all(each.status != "broken" for each in alike)
    elif all(each.leans_wrong for each in alike):
        state = "may be broken"
    elif all(each.estimate is None for each in alike):
        state = "could not be measured"
    else:
        state = f"{'are' if several else 'is'} still undecided"
    return f"{which} {state}: {names([measure_name(each) for each in alike], most=3)}"


def proof_to_come(undecided: list[Requirement], period: str | None) -> str:
    """Says how many more periods will probably prove these, or nothing if that is not in sight."""
    needed = sorted(each.periods_needed for each in undecided if each.periods_needed)
    if not needed:
        return ""
    enough = [each for each in needed if each <= max(needed[0], FORESEEN_PERIODS)]
    which = "it" if not undecided[1:] else "them" if len(enough) == len(undecided) else f"{len(enough):,} of them"
    return f"About {more_periods(enough[-1], period)} will probably be enough to confirm {which}."


def step_to_decide(undecided: list[Requirement], unlabelled: int, period: str | None) -> str:
    """More labels are advised only for a rule that leans wrong, and only as many as the file has rows for."""
    if all(each.estimate is None for each in undecided):
        return "Have rows labelled that this rule applies to, or drop the rule if there are no such rows any more."
    if not any(each.leans_wrong for each in undecided):
        soon = proof_to_come(undecided, period)
        return f"Keep auditing, and pool the audits for a statement. {soon or NO_PROOF_IN_SIGHT}"
    step = "Read the rows that the model gets wrong here."
    needed = min((each.labels_needed for each in undecided if each.labels_needed), default=None)
    if needed and needed <= min(unlabelled, MOST_LABELS_ADVISED):
        return f"{step} About {needed:,} more labels from this file, chosen in the same way, would probably decide it."
    return f"{step} The next audits will show whether it lasts."


def rules_set_aside(context: CheckContext) -> list[RawFinding]:
    texts = [rule.text for rule in context.policy.rules_set_aside]
    return [RawFinding(f"This run did not check {names(texts, most=len(texts))}.")]


RULES = Need(lambda context: context.policy.rules, "No rule was given.")
ANY_LABELS = Need(
    lambda context: (
        context.counts.sums.total("rows") or any(not rule.definition.needs_labels for rule in context.policy.rules)
    ),
    LABELS.otherwise,
)
REQUIREMENT_BROKEN = Check(
    name="requirement_broken",
    question="Is there significant evidence that a requirement is broken?",
    severity="fail",
    needs=(RULES, ANY_LABELS),
    run=lambda context: _findings(context, broken=True),
    text=FindingText("A requirement is broken", RELABEL, "disputed", "rule"),
    strict_since=3,
)
REQUIREMENT_UNDECIDED = Check(
    name="requirement_undecided",
    question="Are there too few labels to decide a requirement?",
    severity="info",
    needs=(RULES, ANY_LABELS),
    run=lambda context: _findings(context, broken=False),
    text=FindingText(
        "A requirement is undecided",
        "",
        role="rule",
        hint="`confide-audit pool` combines audits, and `sample` chooses more rows to label",
    ),
)
RULES_SET_ASIDE = Check(
    name="rules_set_aside",
    question="Were any of the standing rules left unchecked?",
    severity="warn",
    needs=(Need(lambda context: context.policy.rules_set_aside, "No rule was set aside."),),
    run=rules_set_aside,
    text=FindingText(
        "Rules were set aside",
        "Audit again with every rule. If a rule no longer holds, renew the baseline without it.",
        why="This run was told to leave them out.",
        hint="--require '' sets rules aside",
    ),
)
