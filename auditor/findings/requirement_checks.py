"""The owner's rules as checks, so that they take waivers, severities and JUnit cases as all others do."""

from auditor.findings.check import LABELS, RELABEL, Check, Need, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.phrases import demand, measure_name, names, percent, with_range
from auditor.records.result import Requirement
from auditor.rules import OF_AUTOMATION


def describe_requirement(each: Requirement, *, automates: bool) -> str:
    name = measure_name(each)
    if each.metric in OF_AUTOMATION and not automates:
        return f"There is no baseline with a rule for automation, so {name} could not be measured."
    if each.estimate is None:
        return f"No labelled row bears on {name}, which must be {demand(each)}."
    before = "" if each.at_approval is None else f" At approval it was {percent(each.at_approval)}."
    return f"{name[0].upper()}{name[1:]} is {with_range(each)}, and must be {demand(each)}.{before}"


def _findings(context: CheckContext, status: str) -> list[RawFinding]:
    return [
        RawFinding(
            describe_requirement(each, automates=bool(context.counts.automation)),
            classes=() if each.label is None else (each.label,),
            p_value=each.p_adjusted if status == "broken" else None,
            slice=each.slice,
            requirement=place,
        )
        for place, each in sorted(enumerate(context.requirements), key=lambda each: each[1].margin)
        if each.status == status and (context.counts.rates.total("rows") or each.metric == "automation_share")
    ]


def rules_title(alike: list[Requirement]) -> str:
    """Of requirements of one status."""
    which = f"{len(alike):,} requirements are" if alike[1:] else "A requirement is"
    return f"{which} {alike[0].status}: {names([measure_name(each) for each in alike], most=2)}"


def labels_to_decide(undecided: list[Requirement], unlabelled: int) -> str:
    """The next step for these."""
    needed = sorted(each.labels_needed for each in undecided if each.labels_needed)
    if not needed:
        cause = (
            "no labelled row bears on"
            if all(each.estimate is None for each in undecided)
            else "no feasible number of labels would decide"
        )
        return f"Decide by judgement, or choose rows for these rules: {cause} {'them' if undecided[1:] else 'it'}."
    middle = needed[(len(needed) - 1) // 2]
    step = f"Have about {middle:,} more rows labelled, chosen in the same way."
    if middle > unlabelled:
        step = f"Audit a longer period, with about {middle:,} more labelled rows."
    decided = f"{sum(each <= middle for each in needed):,} of the {len(undecided):,}" if undecided[1:] else "it"
    return f"{step} That would probably decide {decided}."


RULES = Need(lambda context: context.policy.require, "No rule was given.")
ANY_LABELS = Need(
    lambda context: (
        context.counts.rates.total("rows") or any(rule.metric == "automation_share" for rule in context.policy.rules)
    ),
    LABELS.otherwise,
)
REQUIREMENT_BROKEN = Check(
    name="requirement_broken",
    question="Is a requirement proven broken?",
    severity="fail",
    needs=(RULES, ANY_LABELS),
    run=lambda context: _findings(context, "broken"),
    telling=Telling("A requirement is broken", RELABEL, "disputed", "rule"),
)
REQUIREMENT_UNDECIDED = Check(
    name="requirement_undecided",
    question="Are there too few labels to decide a requirement?",
    severity="warn",
    needs=(RULES, ANY_LABELS),
    run=lambda context: _findings(context, "undecided"),
    telling=Telling(
        "A requirement is undecided",
        "",
        role="rule",
        hint="`confide-audit sample` chooses the rows, and --labels joins them",
    ),
)
