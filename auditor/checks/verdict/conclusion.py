"""Words the verdict's reason and the next step."""

from auditor.checks.check import Title
from auditor.checks.context import CheckContext
from auditor.checks.limits import labels_to_conclude
from auditor.checks.mix import FEWER_PREDICTIONS
from auditor.checks.recheck import MANY_WRONG, MOST_WRONG, WRONG_LABELS
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import met_over_runs, periods_to_confirm, requirements_title
from auditor.checks.suspects import MOST_SUSPECT
from auditor.checks.verdict.groups import FindingGroup, requirements_of
from auditor.checks.verdict.recheck_advice import UNSETTLED
from auditor.checks.verdict.wording import DROPPED_FIGURES, cause_and_action, group_title
from auditor.core.phrases import class_names, count, percent, with_bounds
from auditor.core.records.result import Verdict
from auditor.stats import rates
from auditor.stats.requirements import bound_level_of

LONGEST_TITLE, MOST_NAMED = 200, 20
EXAMPLE_RULE = "such as --require 'recall[*]>=70%'"


def summarise(
    context: CheckContext, verdict: Verdict, groups: list[FindingGroup], findings: list[JudgedFinding], too_few: str
) -> str:
    """Return the verdict's reason. It names every class whose figures dropped.

    `too_few` is the reason why there are too few labels for a verdict, if there are.
    """
    if verdict == "pass":
        sentences = [*_describe_pass(context, findings), _describe_undecided(context)]
    else:
        sentences = _describe_findings(context, verdict, groups, findings, too_few)
    if context.counts.mode == "labels":
        sentences.insert(0, _state_error_rate(context) or _count_suspects(context))
    return " ".join(filter(None, sentences))


def _state_error_rate(context: CheckContext) -> str:
    stated = context.counts.stated
    if not (error := stated.rates.overall("label_error")).rows:
        return ""
    estimate = with_bounds(rates.with_bounds(error, bound_level_of(stated.labelling)))
    return f"By a recheck of {count(stated.labelling.labelled, 'row')}, {estimate} of the labels are wrong."


def _count_suspects(context: CheckContext) -> str:
    suspects, labelled = context.audited.flagged("suspect_label"), context.counts.labelling.labelled
    fields = {"suspects": f"{suspects:,}" if suspects else "None", "are": "are" if suspects > 1 else "is"}
    return context.task.suspects_sentence.format(labelled=labelled, **fields) if labelled else ""


def _describe_findings(
    context: CheckContext, verdict: Verdict, groups: list[FindingGroup], findings: list[JudgedFinding], too_few: str
) -> list[str]:
    counted, groups = [finding for finding in findings if finding.counts], [group for group in groups if group.counts]
    if verdict == "inconclusive" and (voiding := [finding for finding in counted if finding.check.voids_pass]):
        return [f"{voiding[0].kind.title}, so this audit cannot pass."]
    titles = [group_title(context, group, names_rules=False) for group in _unknown_answer_groups(groups)]
    if broken := [finding for finding in counted if finding.check.name == "requirement_broken"]:
        titles.append(requirements_title(requirements_of(context, broken)))
    others = [group for group in groups if group.lead.check.name != "requirement_broken"]
    titles += [group_title(context, group, names_rules=False) for group in others]
    titles = [title for title in titles if title.head != MANY_WRONG.title]  # the verdict starts with their rate
    titles = [Title(title.head) if title.subject and len(str(title)) > LONGEST_TITLE else title for title in titles]
    sentences = _as_sentences(titles)
    named = {name for title in titles for name in title.classes}
    drops = [found for found in counted if found.check.name in DROPPED_FIGURES or found.kind is FEWER_PREDICTIONS]
    drops = [
        drop for drop in drops if not any(group.kind is WRONG_LABELS and drop in group.members for group in groups)
    ]
    if unnamed := list(dict.fromkeys(name for drop in drops for name in drop.raw.classes if name not in named)):
        figures = "On the first labels, the figures" if any(drop.raw.recheck for drop in drops) else "The figures"
        sentences.append(f"{figures} dropped for {class_names(unnamed, most=MOST_NAMED)}.")
    return [too_few, *sentences]


def _unknown_answer_groups(groups: list[FindingGroup]) -> list[FindingGroup]:
    """Return the groups about answers that could not be read, which come before all that is said of the model."""
    return [group for group in groups if group.lead.check.name == "unknown_answers"]


def _as_sentences(titles: list[Title]) -> list[str]:
    """Return one sentence for all titles with the same head.

    >>> _as_sentences([Title("Mixed up", "a and b"), Title("Worse"), Title("Mixed up", "c and d"), Title("Worse")])
    ['Mixed up: a and b; c and d.', 'Worse.']
    """
    subjects: dict[str, list[str]] = {}
    for head, subject in dict.fromkeys((title.head, title.subject) for title in titles):
        subjects.setdefault(head, []).extend([subject] if subject else [])
    return [f"{Title(head, '; '.join(parts))}." for head, parts in subjects.items()]


def _describe_pass(context: CheckContext, findings: list[JudgedFinding]) -> list[str]:
    counts, policy = context.counts, context.policy
    if any(policy.severity.get(finding.check.name) == "info" and finding.counts_by_default for finding in findings):
        return ["There are findings, but the policy counts none of them as a warning or a failure."]
    waived = any(finding.record.waived and finding.record.severity != "info" for finding in findings)
    sentences = []
    if context.requirements and all(requirement.status == "met" for requirement in context.requirements):
        sentences.append(
            "Every requirement of this run is met." if policy.rules_set_aside else "Every requirement is met."
        )
    if counts.mode == "labels":
        limit = MOST_WRONG if counts.trusted else MOST_SUSPECT
        tolerated = f"That is not significantly more than {percent(limit)}, this tool's rule of thumb."
        has_own_limit = counts.trusted and any(rule.metric == "label_error" for rule in policy.rules)
        return ["Every finding is waived." if waived else "" if has_own_limit else tolerated, *sentences]
    if counts.change_tested:
        checks = "Apart from what is waived, the checks" if waived else "The checks"
        sentences.append(f"{checks} found no change since calibration that needs action.")
        if counts.stated.rates.overall("coverage").estimate < context.floor and not waived:
            sentences.append(
                "Coverage is below target, but chance, repeated rows or the mix of classes can explain the gap."
            )
    else:
        if counts.marginal:
            no = "Apart from what is waived, no" if waived else "No"
            sentences.append(
                f"{no} class's coverage is significantly below the target of {percent(context.target)}, by a test "
                "that allows for the tolerance and the number of classes."
            )
        sentences += [_count_suspects(context), "Change was not tested."]
    return sentences


def _describe_undecided(context: CheckContext) -> str:
    """Say how many requirements neither this run nor the latest runs together confirm, and when they will."""
    undecided = [requirement for requirement in context.requirements if requirement.status == "undecided"]
    unconfirmed = [item for item in undecided if not (item.pooled and item.pooled.status == "met")]
    if not unconfirmed:
        all_met = undecided and not any(requirement.fails for requirement in context.requirements)
        return "Every requirement is met, in this run or over the latest runs together." if all_met else ""
    total, outlook = len(context.requirements), periods_to_confirm(unconfirmed, context.period)
    which = f"{len(unconfirmed):,} of the {total:,} requirements" if total > 1 else "The requirement"
    return f"{which} {'are' if len(unconfirmed) > 1 else 'is'} still undecided. {outlook}".rstrip()


def next_step(context: CheckContext, verdict: Verdict, groups: list[FindingGroup], too_few: str) -> str:
    """Return the actions of all failing groups, or that of the group that decides the verdict, or general advice."""
    counted = [group for group in groups if group.counts]
    if too_few == UNSETTLED:
        return counted[0].recheck_action
    if verdict == "inconclusive":
        voiding = [group for group in counted if any(member.check.voids_pass for member in group.members)]
        return cause_and_action(context, voiding[0]).action if voiding else _more_labels_advice(context)
    if counted:
        failing = [group for group in counted if group.severity == "fail"]
        deciding = [*_unknown_answer_groups(counted), *failing] or counted[:1]
        return " ".join(dict.fromkeys(cause_and_action(context, group).action for group in deciding))
    if context.counts.mode == "labels":
        return "Go through the review sheet, which lists the rows most worth a look."
    if not context.counts.change_tested:
        rules = "" if context.requirements else f" with a requirement, {EXAMPLE_RULE}"
        return f"Go through the review sheet. Then, so that later audits can test for change, make a baseline{rules}."
    if not context.requirements:
        return f"State what the model must achieve as a requirement, {EXAMPLE_RULE}, and audit again."
    if any(requirement.fails for requirement in context.requirements):  # though waived, or only a note
        return "Improve the model until it meets the broken requirements, or agree on rules that it can meet."
    if all(requirement.status == "met" or met_over_runs(requirement) for requirement in context.requirements):
        return "Audit the next period's rows."
    return "Audit the next period's rows, and pool the audits to decide the requirements."


def _more_labels_advice(context: CheckContext) -> str:
    if context.counts.mode == "labels":
        return "Have more rows labelled, above all of the smallest classes, and audit again."
    needed = max(labels_to_conclude(context), context.policy.min_rows)
    if context.counts.labelling.labelled >= max(needed, 1) and context.audited.labelled >= needed:
        return (
            "Add calibration rows, and labelled rows of any critical class. Then make a new baseline, and audit again."
        )
    if needed > context.audited.total:
        return (
            f"Audit a longer period. It takes about {needed:,} labelled rows, and this file has fewer rows than that."
        )
    step = f"Have at least {needed:,} of this file's rows labelled, drawn at random, and audit with those labels."
    return f"{step} A rule may take more, or several periods." if context.policy.rules else step
