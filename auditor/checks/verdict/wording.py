"""Words page 1: the verdict's reason, the next step, and each finding group's title, observation and advice."""

from dataclasses import replace

from auditor.checks.check import RELABEL, Title
from auditor.checks.contents import UNKNOWN_LABELS
from auditor.checks.context import CheckContext
from auditor.checks.coverage import UNCALIBRATED
from auditor.checks.inputs import OUT_OF_DISTRIBUTION
from auditor.checks.labels import LABEL_SWAP
from auditor.checks.limits import labels_to_conclude
from auditor.checks.mix import FEWER_PREDICTIONS
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import periods_to_confirm, requirements_title
from auditor.checks.verdict.attribution import Attribution, with_truncation_first
from auditor.checks.verdict.groups import FindingGroup, requirements_of
from auditor.core.phrases import class_names, count, names, percent, significance_text, topic_words, uncapitalised
from auditor.core.records.result import Story, Verdict

FINDINGS_QUOTED, CLASSES_NAMED = 3, 4
LONGEST_TITLE, MOST_NAMED = 200, 20
CLASS_DROPS = ("recall_dropped", "coverage_dropped", "sustained_drop")
CHECK_LABELS = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."
BLIND_HINT = "--blind gives a review sheet that shows neither the label nor the model's prediction"


def group_record(context: CheckContext, group: FindingGroup, indices: dict[JudgedFinding, int]) -> Story:
    """Return the group as the result stores it. `indices` has each finding's index in the result."""
    advice, members = _cause_and_action(context, group), group.most_telling_first
    return Story(
        severity=group.severity,
        title=str(_title(context, group)),
        seen=_observation(members),
        certainty="" if group.severity == "info" else _certainty(members),
        cause=advice.cause,
        why=advice.why,
        action=advice.action,
        hint=BLIND_HINT if advice.action is RELABEL else group.kind.hint,
        classes=group.classes,
        findings=[indices[member] for member in members],
        waived=group.waived,
        rows_are=group.rows.description,
    )


def _cause_and_action(context: CheckContext, group: FindingGroup) -> Attribution:
    kind, advice = group.kind, group.attribution or Attribution.of(group.kind)
    if kind is OUT_OF_DISTRIBUTION:
        advice = replace(advice, action=kind.action)
    elif kind.role == "drop" and kind.rows != "slice" and context.counts.mode == "labels":
        advice = replace(advice, action=CHECK_LABELS)
    if kind.role == "topic" or group.lead.check.name == "unknown_labels":
        return advice
    return with_truncation_first(context.counts, advice)


def _title(context: CheckContext, group: FindingGroup) -> Title:
    kind, lead, classes = group.kind, group.lead, group.classes
    if kind.role == "topic":
        return _topic_title(context, group)
    if kind.role == "rule":
        return requirements_title(requirements_of(context, group.members))
    unknown = [name for member in group.members if member.check.name == "unknown_labels" for name in member.raw.classes]
    if listed := (unknown if kind is UNKNOWN_LABELS else classes if kind is LABEL_SWAP else []):
        return Title(kind.title, class_names(listed, CLASSES_NAMED), listed[:CLASSES_NAMED])
    model_is_worse = kind.role == "drop" and group.attribution and group.attribution.cause == "model"
    head = "The model does worse than at approval" if model_is_worse else kind.title
    if lead.raw.slice:
        return Title(head, names([str(member.raw.slice) for member in group.members], most=2))
    by_class = lead.raw.classes and (lead.check.tests_class or lead.check.name == "class_vanished")
    if not (classes and (by_class or kind is UNCALIBRATED or kind is FEWER_PREDICTIONS)):
        return Title(head)
    if len(classes) >= CLASSES_NAMED:
        return Title(f"{head} for {count(len(classes), 'class')}")
    return Title(f"{head} for {class_names(classes)}", classes=classes)


def _topic_title(context: CheckContext, group: FindingGroup) -> Title:
    first, *others = (context.topics[index].topic for index in group.rows.topics)
    sizes = f"({count(first.rows, 'row')}, {f'{first.at_approval:,}' if first.at_approval else 'none'} at approval)"
    if others:
        sizes += f", and {len(others)} more"
    if first.words:
        return Title(group.kind.title, f"{topic_words(first.words)} {sizes}")
    return Title(f"{group.kind.title} {sizes}")


def _observation(members: list[JudgedFinding]) -> str:
    sentences = [member.record.message for member in members[:FINDINGS_QUOTED]]
    if unquoted := members[FINDINGS_QUOTED:]:
        sentences.append(f"The group has {count(len(unquoted), 'more finding')}.")
    return " ".join(sentences)


def _certainty(members: list[JudgedFinding]) -> str:
    """Word the first p-value among the figures, with its figure's name. A lone finding without figures has its own."""
    figures = [figure for member in members[:FINDINGS_QUOTED] for figure in member.raw.measurements]
    if tested := [figure for figure in figures if figure.p_value is not None]:
        return f"{tested[0].name}: {uncapitalised(significance_text(tested[0].p_value))}"
    return significance_text(members[0].record.p_value) if len(members) == 1 and not figures else ""


def summarise(
    context: CheckContext, verdict: Verdict, groups: list[FindingGroup], findings: list[JudgedFinding], too_few: str
) -> str:
    """Return the verdict's reason. It names every class whose figures dropped.

    `too_few` is the reason why there are too few labels for a verdict, if there are.
    """
    if verdict == "pass":
        return _describe_pass(context, findings) + _describe_undecided(context)
    counted, groups = [finding for finding in findings if finding.counts], [group for group in groups if group.counts]
    if verdict == "inconclusive" and (voiding := [finding for finding in counted if finding.check.voids_pass]):
        return f"{voiding[0].kind.title}, so this audit cannot pass."
    titles = [_title(context, group) for group in _unknown_answer_groups(groups)]
    if broken := [finding for finding in counted if finding.check.name == "requirement_broken"]:
        titles.append(requirements_title(requirements_of(context, broken)))
    titles += [_title(context, group) for group in groups]
    titles = [Title(title.head) if title.subject and len(str(title)) > LONGEST_TITLE else title for title in titles]
    sentences = _as_sentences(titles)
    named = {name for title in titles for name in title.classes}
    drops = [found for found in counted if found.check.name in CLASS_DROPS or found.kind is FEWER_PREDICTIONS]
    if unnamed := list(dict.fromkeys(name for drop in drops for name in drop.raw.classes if name not in named)):
        sentences.append(f"The figures dropped for {class_names(unnamed, most=MOST_NAMED)}.")
    if verdict != "fail":
        sentences.insert(0, "No check failed." if verdict == "warn" else too_few)
    return " ".join(sentences)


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


def _describe_pass(context: CheckContext, findings: list[JudgedFinding]) -> str:
    counts, policy = context.counts, context.policy
    if any(policy.severity.get(finding.check.name) == "info" and finding.counts_by_default for finding in findings):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    waived = any(finding.record.waived and finding.record.severity != "info" for finding in findings)
    no, met = "Apart from what is waived, no" if waived else "No", ""
    if context.requirements and all(requirement.status == "met" for requirement in context.requirements):
        met = "Every requirement of this run is met. " if policy.rules_set_aside else "Every requirement is met. "
    if counts.change_tested:
        text = f"{met}{no} check found a change for the worse."
        if context.rates.overall("coverage").estimate < context.floor and not waived:
            text += " Coverage is below target, but chance, repeated rows or the mix of classes can explain the gap."
        return text
    source = "The other rows cast" if counts.mode == "labels" else "Change was not tested; the model casts"
    return (
        f"{met}{source} doubt on {count(counts.suspect_labels, 'label') if counts.suspect_labels else 'no label'}. "
        f"{no} class has coverage significantly below the target of {percent(context.target)}."
    )


def _describe_undecided(context: CheckContext) -> str:
    """Say how many requirements neither this run nor the latest runs together confirm, and when they will."""
    undecided = [requirement for requirement in context.requirements if requirement.status == "undecided"]
    unconfirmed = [item for item in undecided if not (item.pooled and item.pooled.status == "met")]
    if not unconfirmed:
        return " Every requirement is met, in this run or over the latest runs together." if undecided else ""
    total, outlook = len(context.requirements), periods_to_confirm(unconfirmed, context.period)
    which = f"{len(unconfirmed):,} of the {total:,} requirements" if total > 1 else "The requirement"
    text = f" {which} {'are' if len(unconfirmed) > 1 else 'is'} still undecided."
    return f"{text} {outlook}" if outlook else text


def next_step(context: CheckContext, verdict: Verdict, groups: list[FindingGroup]) -> str:
    """Return the action of the group that decides the verdict or, if none does, general advice."""
    counted = [group for group in groups if group.counts]
    if verdict == "inconclusive":
        voiding = [group for group in counted if any(member.check.voids_pass for member in group.members)]
        return _cause_and_action(context, voiding[0]).action if voiding else _more_labels_advice(context)
    if counted:
        return _cause_and_action(context, (_unknown_answer_groups(counted) or counted)[0]).action
    if context.counts.change_tested:
        return "Keep the model in use, and audit the next period's rows."
    if context.counts.mode == "labels":
        return "Go through the review sheet, which lists the rows most worth a look."
    return "Go through the review sheet. Then make a baseline, so that later audits can test for change."


def _more_labels_advice(context: CheckContext) -> str:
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
