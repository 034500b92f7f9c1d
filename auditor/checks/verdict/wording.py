"""Words each finding group: its title, its likely cause and its action."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.checks.check import Title, TrainingAction
from auditor.checks.contents import UNKNOWN_LABELS
from auditor.checks.context import CheckContext
from auditor.checks.coverage import UNCALIBRATED
from auditor.checks.inputs import OUT_OF_DISTRIBUTION
from auditor.checks.labels import LABEL_SWAP
from auditor.checks.mix import FEWER_PREDICTIONS, MIX_CHANGED
from auditor.checks.recheck import WRONG_LABELS
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import requirements_title
from auditor.checks.verdict.attribution import SETS_OUTDATED, Attribution, recall_has_held, with_truncation_first
from auditor.checks.verdict.conflicts import with_conflicts_first
from auditor.checks.verdict.groups import FindingGroup, requirements_of
from auditor.checks.verdict.recheck_advice import ALL_RECHECKED, FINISH_RECHECK, SAME_RECHECK, with_recheck_advice
from auditor.core.phrases import class_names, count, names, significance_text, topic_words, uncapitalised
from auditor.core.records.result import Story

FINDINGS_QUOTED, CLASSES_NAMED = 3, 4
DROPPED_FIGURES = {
    "accuracy_dropped": "accuracy",
    "trusted_accuracy_dropped": "accuracy",
    "coverage_dropped": "coverage",
    "sustained_drop": "coverage",
    "recall_dropped": "recall",
}


def group_record(context: CheckContext, group: FindingGroup, indices: dict[JudgedFinding, int]) -> Story:
    """Return the group as the result stores it. `indices` has each finding's index in the result."""
    advice, members = cause_and_action(context, group), group.most_telling_first
    return Story(
        severity=group.severity,
        title=str(group_title(context, group)),
        seen=_observation(members),
        certainty="" if group.severity == "info" else _certainty(members),
        cause=advice.cause,
        why=advice.why,
        action=advice.action,
        hint=group.kind.hint,
        classes=group.classes,
        findings=[indices[member] for member in members],
        waived=group.waived,
        rows_are=group.rows.description,
    )


def cause_and_action(context: CheckContext, group: FindingGroup) -> Attribution:
    kind, advice = group.kind, group.attribution or Attribution.of(group.kind)
    if kind is OUT_OF_DISTRIBUTION:
        if _predictions_have_held(context, group):
            advice = SETS_OUTDATED
        elif isinstance(advice.action, TrainingAction) or advice == SETS_OUTDATED:  # other faults keep their remedy
            advice = replace(advice, action=kind.action)
    elif kind.name == MIX_CHANGED.name and group.severity == "info":
        advice = replace(advice, action="")
    if kind.role != "topic" and group.lead.check.name != "unknown_labels":
        advice = with_truncation_first(context.counts, advice)
    concerns_training = isinstance(advice.action, TrainingAction)
    advice = with_recheck_advice(context, advice, group.members, group.recheck_action)
    return with_conflicts_first(context, advice, group.rows) if concerns_training else advice


def offer_recheck_once(context: CheckContext, groups: list[FindingGroup]) -> None:
    """Leave the recheck's command with the first group that advises it. The later ones refer to that."""
    for index, group in enumerate(groups):
        is_command = group.recheck_action not in (FINISH_RECHECK, ALL_RECHECKED)
        if group.counts and is_command and group.recheck_action in cause_and_action(context, group).action:
            for later in groups[index + 1 :]:
                later.recheck_action = SAME_RECHECK
            return


def _predictions_have_held(context: CheckContext, group: FindingGroup) -> bool:
    """Return whether the group is about classes that the model still predicts well, with no drop in accuracy."""
    has_errors = any(member.check.name in ("accuracy_dropped", "requirement_broken") for member in group.members)
    return (
        bool(group.classes) and not has_errors and all(recall_has_held(context.counts, name) for name in group.classes)
    )


def group_title(context: CheckContext, group: FindingGroup, *, names_rules: bool = True) -> Title:
    """Return the title. That of a failing group starts with what failed, which need not be its lead finding."""
    title = _lead_title(context, group)
    failing = [member for member in group.members if member.counts and member.record.severity == "fail"]
    drops = [member for member in failing if member.check.name in DROPPED_FIGURES]
    others = [member for member in failing if member not in drops and member.kind.name != group.kind.name]
    failures = [_drops_title(drops, named=title.classes if title.subject else ())] if drops else []
    if names_rules and not drops and (broken := requirements_of(context, others)):
        failures.append(Title(requirements_title(broken).head))
    failures += [Title(member.kind.title) for member in others if member.raw.requirement is None]
    lead_adds_nothing = drops and group.kind.role == "drop" and group.kind is not UNCALIBRATED
    if not lead_adds_nothing or (group.lead in failing and group.lead not in drops):
        failures.append(title)
    first, *later = dict.fromkeys(part.head for part in failures)
    named = [name for part in failures for name in part.classes]
    return Title("; ".join([first, *map(uncapitalised, later)]), failures[-1].subject, named)


def _drops_title(drops: list[JudgedFinding], named: Sequence[str]) -> Title:
    """Name the figures that dropped, and their classes, unless those are `named` already or the whole file dropped."""
    figures = sorted({DROPPED_FIGURES[drop.check.name] for drop in drops})
    change = "stayed low over several runs" if all(drop.check.name == "sustained_drop" for drop in drops) else "dropped"
    head = f"{names(figures).capitalize()} {'have' if len(figures) > 1 else 'has'} {change}"
    classes = list(dict.fromkeys(name for drop in drops for name in drop.raw.classes))
    if not all(drop.raw.classes for drop in drops) or set(classes) <= set(named):
        return Title(head)
    return _title_for_classes(head, classes)


def _title_for_classes(head: str, classes: list[str]) -> Title:
    if len(classes) >= CLASSES_NAMED:
        return Title(f"{head} for {count(len(classes), 'class')}")
    return Title(f"{head} for {class_names(classes)}", classes=classes)


def _lead_title(context: CheckContext, group: FindingGroup) -> Title:
    kind, lead, classes = group.kind, group.lead, group.classes
    if kind.role == "topic":
        return _topic_title(context, group)
    if kind.role == "rule":
        return requirements_title(requirements_of(context, group.members))
    if kind is WRONG_LABELS:
        return Title(kind.title)
    unknown = context.counts.unknown_labels
    commonest_first = sorted(unknown, key=lambda name: (-unknown[name], name))
    if listed := (commonest_first if kind is UNKNOWN_LABELS else classes if kind is LABEL_SWAP else []):
        return Title(kind.title, class_names(listed, CLASSES_NAMED), listed[:CLASSES_NAMED])
    model_is_worse = kind.role == "drop" and group.attribution and group.attribution.cause == "model"
    head = "The model does worse than at approval" if model_is_worse else kind.title
    if kind.role in ("drop", "explains") and all(member.raw.recheck == "open" for member in group.members):
        head = f"On the first labels, {uncapitalised(kind.title)}"
    if lead.raw.slice:
        return Title(head, names([member.raw.slice for member in group.members if member.raw.slice], most=2))
    by_class = lead.raw.classes and (lead.check.tests_class or lead.check.name in ("class_vanished", "labels_suspect"))
    if not (classes and (by_class or kind is UNCALIBRATED or kind is FEWER_PREDICTIONS)):
        return Title(head)
    return _title_for_classes(head, classes)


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
