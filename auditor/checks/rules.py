"""Turns the owner's rules into checks, so that they have waivers, severities and JUnit cases like all others."""

from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, Title, check
from auditor.checks.context import LABELS, CheckContext, Need
from auditor.core.metrics import METRICS
from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.phrases import limit_text, measure_name, more_periods, names, percent, pooled_runs, with_bounds
from auditor.core.records.figures import Requirement

MOST_LABELS_ADVISED, REQUIREMENTS_NAMED = 1_000, 3
NOT_CONFIRMABLE_SOON = "The evidence so far does not say whether more periods will confirm it."

RULES = Need(lambda context: context.policy.rules, "No rule was given.")
ANY_LABELS = Need(
    lambda context: (
        context.counts.sums.total("rows") or any(not rule.definition.needs_labels for rule in context.policy.rules)
    ),
    LABELS.otherwise,
)
ANY_SET_ASIDE = Need(lambda context: context.policy.rules_set_aside, "No rule was set aside.")

BROKEN = FindingKind("requirement_broken", "A requirement is broken", RECHECK, "wrong", "rule")
UNDECIDED = FindingKind(
    "requirement_undecided",
    "A requirement is undecided",
    "",  # `step_to_decide` gives it for a whole group
    role="rule",
    hint="`confide-audit pool` combines audits, and `sample` chooses more rows to label",
)
SET_ASIDE = FindingKind(
    "rules_set_aside",
    "Rules were set aside",
    "Audit again with every rule. If a rule no longer holds, renew the baseline without it.",
    why="This run was told to leave them out.",
    hint="--require '' sets rules aside",
)


@check("Is there significant evidence that a requirement is broken?", "fail", RULES, ANY_LABELS, strict_since=3)
def requirement_broken(context: CheckContext) -> Findings:
    return _unmet_requirements(context, BROKEN)


@check("Are there too few rows or labels to decide a requirement?", "info", RULES, ANY_LABELS)
def requirement_undecided(context: CheckContext) -> Findings:
    return _unmet_requirements(context, UNDECIDED)


@check("Were any of the standing rules left unchecked?", "warn", ANY_SET_ASIDE)
def rules_set_aside(context: CheckContext) -> Findings:
    rules = [rule.text for rule in context.policy.rules_set_aside]
    return [RawFinding(SET_ASIDE, f"This run did not check {names(rules, most=len(rules))}.")]


def _unmet_requirements(context: CheckContext, kind: FindingKind) -> Findings:
    """Yield the findings of one kind. An undecided one warns if it leans wrong, or if its rule has no rows at all."""
    measured_rules = {requirement.rule for requirement in context.requirements if requirement.rows}
    pooling_counts = "requirement_undecided" not in context.policy.severity
    for index, requirement in sorted(enumerate(context.requirements), key=lambda item: item[1].margin):
        testable = context.counts.sums.total("rows") or not METRICS[requirement.metric].needs_labels
        met = requirement.status == "met" or (pooling_counts and met_over_runs(requirement))
        if met or not testable or kind is not (BROKEN if requirement.fails else UNDECIDED):
            continue
        warns = kind is UNDECIDED and (requirement.leans_wrong or requirement.rule not in measured_rules)
        yield RawFinding(
            kind,
            _requirement_message(requirement, context),
            classes=() if requirement.label is None else (requirement.label,),
            p_value=requirement.p_adjusted if requirement.status == "broken" else None,
            severity="warn" if warns else None,
            slice=requirement.slice,
            requirement=index,
        )


def is_stability(requirement: Requirement) -> bool:
    return requirement.metric in KIND_OF_METRIC


def met_over_runs(requirement: Requirement) -> bool:
    if is_stability(requirement) and not requirement.rows:  # earlier runs must not hide that this one did not test it
        return False
    met_when_pooled = requirement.pooled is not None and requirement.pooled.status == "met"
    return met_when_pooled and requirement.status == "undecided" and not requirement.leans_wrong


def _requirement_message(requirement: Requirement, context: CheckContext) -> str:
    name, pooled = measure_name(requirement), requirement.pooled
    if METRICS[requirement.metric].needs == "automation" and not context.counts.automation:
        return f"There is no baseline with a rule for automation, so {name} could not be measured."
    if METRICS[requirement.metric].needs == "recheck" and not context.counts.trusted:
        return f"The labels were not rechecked, so {name} could not be measured."
    if is_stability(requirement) and context.counts.table.perturbed is None:
        return f"The texts were not perturbed, so {name} could not be measured."
    if is_stability(requirement) and requirement.estimate is None:
        return f"The perturbation changed none of the sampled texts, so {name} could not be measured."
    if requirement.estimate is None:
        return f"No labelled row counts towards {name}, which must be {limit_text(requirement)}."
    message = f"{name[0].upper()}{name[1:]} is {with_bounds(requirement)}, and must be {limit_text(requirement)}."
    if pooled and pooled.periods > 1:
        runs = pooled_runs([*(run.look.rechecked for run in context.earlier_runs or ()), context.counts.trusted])
        message += f" Over the last {pooled.periods} {runs} it is {with_bounds(pooled)}."
    if requirement.at_approval is not None:
        message += f" At approval it was {percent(requirement.at_approval)}."
    return message


def requirements_title(requirements: list[Requirement]) -> Title:
    """Return the title for requirements that all fail, or that are all undecided."""
    which, are = (f"{len(requirements):,} requirements", "are") if len(requirements) > 1 else ("A requirement", "is")
    if requirements[0].fails:
        broken_now = any(requirement.status == "broken" for requirement in requirements)
        state = f"{are} broken" if broken_now else f"{are} broken over several runs"
    elif all(requirement.leans_wrong for requirement in requirements):
        state = "may be broken"
    elif all(requirement.estimate is None for requirement in requirements):
        state = "could not be measured"
    else:
        state = f"{are} still undecided"
    measures = names([measure_name(requirement) for requirement in requirements], most=REQUIREMENTS_NAMED)
    classes = [requirement.label for requirement in requirements[:REQUIREMENTS_NAMED] if requirement.label]
    return Title(f"{which} {state}", measures, classes)


def periods_to_confirm(undecided: list[Requirement], period: str | None) -> str:
    """Return a sentence on how many more periods will probably confirm these, or "" if that is not in sight."""
    needed = [requirement.periods_needed for requirement in undecided if requirement.periods_needed]
    if not needed:
        return ""
    which = "it" if len(undecided) == 1 else "each" if len(needed) == len(undecided) else f"{len(needed):,} of them"
    return f"About {more_periods(max(needed), period)} will probably be enough to confirm {which}."


def outlook(undecided: list[Requirement], period: str | None) -> str:
    """Return that these requirements have missed their limits since approval, or else any forecast for them."""
    if all(rule.misses(rule.at_approval) and rule.misses(rule.estimate) for rule in undecided):
        return "The estimate missed the limit at approval too."
    return periods_to_confirm(undecided, period)


def step_to_decide(undecided: list[Requirement], unlabelled: int) -> str:
    """Return advice. It asks for more labels only if a rule leans wrong, and the file has enough unlabelled rows."""
    if all(requirement.estimate is None for requirement in undecided):
        return "Have rows labelled that this rule applies to, or drop the rule if there are no such rows any more."
    if not any(requirement.leans_wrong for requirement in undecided):
        return "Keep auditing, and pool the audits for a statement."
    step = "Read the rows that the model gets wrong here."
    needed = min((requirement.labels_needed for requirement in undecided if requirement.labels_needed), default=None)
    if needed and needed <= min(unlabelled, MOST_LABELS_ADVISED):
        return f"{step} About {needed:,} more labels from this file, chosen in the same way, would probably decide it."
    return f"{step} The next audits will show whether it lasts."
