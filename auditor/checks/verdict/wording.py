"""Words a finding group for page 1: its title, what was seen, the likely cause and the action."""

from dataclasses import replace

from auditor.checks.check import RELABEL, Title
from auditor.checks.contents import UNKNOWN_LABELS
from auditor.checks.context import CheckContext
from auditor.checks.coverage import UNCALIBRATED
from auditor.checks.inputs import OUT_OF_DISTRIBUTION
from auditor.checks.labels import LABEL_SWAP
from auditor.checks.mix import FEWER_PREDICTIONS
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import requirements_title
from auditor.checks.verdict.attribution import Attribution, with_truncation_first
from auditor.checks.verdict.groups import FindingGroup, requirements_of
from auditor.core.phrases import class_names, count, names, percent, significance_text, topic_words
from auditor.core.records.result import Story

COVERAGES_QUOTED, RECALLS_QUOTED, TOPICS_QUOTED, RULES_QUOTED, CLASSES_NAMED = 3, 2, 2, 2, 4
ALWAYS_QUOTED = ("accuracy_dropped", "unknown_labels", "predictions_shifted")
CHECK_LABELS = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."
BLIND_HINT = "--blind gives a review sheet that shows neither the label nor the model's prediction"


def group_record(context: CheckContext, group: FindingGroup, indices: dict[JudgedFinding, int]) -> Story:
    """Return the group as the result stores it. `indices` has each finding's index in the result."""
    advice = group_advice(context, group)
    return Story(
        severity=group.severity,
        title=str(group_title(context, group)),
        seen=_observation(context, group),
        certainty="" if group.severity == "info" else significance_text(group.lead.record.p_value),
        cause=advice.cause,
        why=advice.why,
        action=advice.action,
        hint=BLIND_HINT if advice.action is RELABEL else group.kind.hint,
        classes=group.classes,
        findings=[indices[member] for member in group.members],
        waived=group.waived,
        rows_are=group.rows.description,
    )


def group_advice(context: CheckContext, group: FindingGroup) -> Attribution:
    """Return the cause and the action that are reported for a group."""
    kind, advice = group.kind, group.attribution or Attribution.of(group.kind)
    if kind is OUT_OF_DISTRIBUTION:
        advice = replace(advice, action=kind.action)
    elif kind.role == "drop" and kind.rows != "slice" and context.counts.mode == "labels":
        advice = replace(advice, action=CHECK_LABELS)
    if kind.role == "topic" or group.lead.check.name == "unknown_labels":
        return advice
    return with_truncation_first(context.counts, advice)


def group_title(context: CheckContext, group: FindingGroup) -> Title:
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


def _observation(context: CheckContext, group: FindingGroup) -> str:
    """Return the lead finding's message, those of the main drops, and all the coverage figures in one sentence."""
    lead, *others = group.members
    if group.kind.role == "rule":
        unquoted = len(group.members) - RULES_QUOTED
        more = f" The report lists {unquoted:,} more." if unquoted > 0 else ""
        return " ".join(member.record.message for member in group.members[:RULES_QUOTED]) + more
    coverages: dict[tuple[object, ...], str] = {}
    for raw in (member.raw for member in group.members):
        if raw.coverage_phrase and (lead.raw.slice or not raw.slice):  # other slices are named without their figures
            coverages.setdefault((raw.slice, *raw.classes), raw.coverage_phrase)
    lists_coverages = len(coverages) > (1 if lead.raw.coverage_phrase else 0)
    sentences = [] if lists_coverages and lead.raw.coverage_phrase else [lead.record.message]
    if group.kind is OUT_OF_DISTRIBUTION and group.classes:
        sentences.append(f"They are concentrated in {class_names(group.classes)}.")
    quoted = _also_quoted(lead, others)
    sentences += [member.record.message for member in quoted]
    unquoted_alike = [member for member in others if member.check is lead.check and member not in quoted]
    if lists_coverages:
        figures = names(list(coverages.values()), COVERAGES_QUOTED)
        sentences.append(f"Coverage was {figures}, against a target of {percent(context.target)}.")
    elif classes := [name for member in unquoted_alike for name in member.raw.classes]:
        sentences.append(f"The same holds for {class_names(classes)}.")
    slices = [
        member.raw.slice for member in others if member.raw.coverage_phrase and member.raw.slice and member.counts
    ]
    if slices and not lead.raw.slice:
        sentences.append(f"The drop shows in these slices: {names(slices)}.")
    return " ".join(sentences)


def _also_quoted(lead: JudgedFinding, others: list[JudgedFinding]) -> list[JudgedFinding]:
    topics = [member for member in others if member.raw.topic is not None]
    main = [member for member in others if member.check.name in ALWAYS_QUOTED and member.check is not lead.check]
    recalls = [member for member in others if member.check.name == "recall_dropped"]
    most_recalls = RECALLS_QUOTED - 1 if lead.check.name == "recall_dropped" else RECALLS_QUOTED
    return [*topics[: TOPICS_QUOTED - 1], *main, *recalls[:most_recalls]]
