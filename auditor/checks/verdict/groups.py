"""Page 1 tells causes, not checks: findings that belong together become one story.

A swap, a new subject or rows of a new kind explain the falls in their own classes, and a fall of the whole file if such
findings together account for half of that fall's excess rows. A class or a slice that is short only as the rest of the
file is goes wherever the whole file's fall is told. All other findings stand with those of the same title.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from auditor.checks.check import RELABEL, FindingText, Review
from auditor.checks.contents import UNKNOWN_ANSWERS, UNKNOWN_LABELS
from auditor.checks.context import CheckContext
from auditor.checks.coverage import UNCALIBRATED
from auditor.checks.mix import FEWER_ANSWERS
from auditor.checks.registry import SEVERITIES, WeighedFinding
from auditor.checks.rules import rules_title, step_to_decide
from auditor.checks.verdict.attribution import HARDER, UNTOLD, Blame, blame, with_cutting_first
from auditor.core.metrics import METRICS
from auditor.core.phrases import certainty, class_names, count, names, percent, topic_words
from auditor.core.records.decisions import Requirement
from auditor.core.records.result import Story
from auditor.stats.counts import AuditCounts
from auditor.stats.tally import Stratum

COVERAGES_TOLD, RECALLS_TOLD, TOPICS_TOLD = 3, 2, 2
OF_NEW_ROWS = ("unfamiliar", "topic")
WITHOUT_MODEL = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."
OFF_TOPIC = Blame("unknown", "The rows: they are unlike any that the model was trained on.", "")
BLIND = "--blind gives a review sheet that shows neither the label nor the model's prediction"


@dataclass
class FindingGroup:
    """A story while it gathers its findings. The first is its lead."""

    text: FindingText
    members: list[WeighedFinding]
    classes: list[str]
    blame: Blame | None = None  # None where there is no fall to account for


def tell(context: CheckContext, weighed: list[WeighedFinding]) -> list[tuple[Story, Review | None]]:
    """The stories, worst first, each with the kind of rows that a reviewer should read for it."""
    by_role: dict[str, list[WeighedFinding]] = defaultdict(list)
    for each in weighed:
        by_role[each.text.role].append(each)
    harmless = [each for each in by_role["topic"] if not each.would_count]
    faults = [_fault(each, by_role["fall"]) for each in by_role["alone"] if each.counts and each.raw.spoiled]
    faults = [group for group in faults if group.members[1:]][:1]
    for each in (each for group in faults for each in group.members):
        by_role[each.text.role].remove(each)
    explaining = _explanations(context, by_role["explains"], [each for each in by_role["topic"] if each.would_count])
    in_part = [
        each for each in by_role["fall"] if (each.check.tests_class and each.finding.classes) or each.finding.slice
    ]
    whole = _whole_file(context, [each for each in by_role["fall"] if each not in in_part], explaining)
    groups = [*faults, *explaining, *([whole] if whole and whole not in explaining else [])]
    whole = next((group for group in faults if any(None in each.raw.spoiled for each in group.members[1:])), whole)
    for each in in_part:
        _place_fall(context, each, groups, whole)
    for each in by_role["sign"]:
        shown = [
            group for group in groups if group.text.review in OF_NEW_ROWS and each.check.name == "credibility_shift"
        ]
        shown += (
            [whole] if whole and whole.blame and (whole.blame.cause == "model" or HARDER in whole.blame.why) else []
        )
        if watched := each.finding.classes if each.text == FEWER_ANSWERS else []:
            shown = [group for group in groups if group.blame and watched[0] in group.classes]
        group = shown[0] if shown else _same_title(each, groups)
        group.members.append(each)
        group.classes += [name for name in watched if name not in group.classes]
    for each in by_role["alone"]:
        group = _same_title(each, groups)
        group.members.append(each)
        group.classes += [name for name in each.finding.classes if name not in group.classes]
    groups += [FindingGroup(harmless[0].text, harmless, [])] if harmless else []
    places = {id(each): place for place, each in enumerate(weighed)}
    groups += _rule_groups(context, by_role["rule"], groups, whole)
    stories = [(_story(context, group, places), group.text.review) for group in groups]
    decisive = {
        place for place, each in enumerate(weighed) if each.check.voids_pass or each.check.name == "requirement_broken"
    }
    return sorted(
        stories,
        key=lambda each: (each[0].waived, SEVERITIES.index(each[0].severity), decisive.isdisjoint(each[0].findings)),
    )


def _rule_groups(
    context: CheckContext, findings: list[WeighedFinding], others: list[FindingGroup], whole: FindingGroup | None
) -> list[FindingGroup]:
    """A rule that a fall broke joins that fall's story. The others stand together, by their status."""
    groups: list[FindingGroup] = []
    for each in findings:
        requirement, names = context.requirements[each.raw.requirement or 0], each.finding.classes
        falls = [fall for fall in others if fall.blame and (names[0] in fall.classes if names else fall is whole)]
        fell = requirement.fails and not requirement.misses(requirement.at_approval) and not requirement.slice
        (falls[0] if falls and fell else _same_title(each, groups)).members.append(each)
    for group in groups:
        own = [context.requirements[each.raw.requirement or 0] for each in group.members]
        group.classes = list(dict.fromkeys(each.label for each in own if each.label is not None))
        group.text = replace(group.text, title=rules_title(own))
        if not context.counts.automation and all(METRICS[each.metric].needs == "automation" for each in own):
            action = "Make a baseline with an error limit for automated rows, or drop this rule."
            group.text = replace(group.text, action=action, hint="`confide-audit calibrate --max-error`")
        elif not own[0].fails:
            spare = context.counts.every.audited.total - context.counts.labelling.labelled
            group.text = replace(group.text, action=step_to_decide(own, spare, context.period))
        else:
            group.blame = _rule_blame(context.counts, own, group.classes)
    return groups


def _rule_blame(counts: AuditCounts, broken: list[Requirement], classes: list[str]) -> Blame:
    now = counts.every.audited
    if now.unanswered and all(now.unanswered / now.total >= abs(each.margin) / 2 for each in broken):
        why = "Answers that match no class count as wrong, and account for most of this."
        return Blame("model", why, UNKNOWN_ANSWERS.text.action)
    if all(each.misses(each.at_approval) for each in broken):
        action = "Improve the model, or agree on a rule that it can meet. Then make a new baseline."
        return Blame("unknown", "The model missed this at approval already.", action)
    if all(each.metric == "automation_share" for each in broken):
        action = "Plan for more rows to go to people. If the new rows are here to stay, retrain the model on them."
        return Blame("model", "The model: the share of incoming rows on which it is confident has changed.", action)
    unknown = counts.unknown_rows / counts.labelling.labelled
    if all(
        each.label is None and unknown >= ((each.at_approval or each.target) - (each.estimate or 0)) / 2 > 0
        for each in broken
    ):
        why = f"Labels that the model lacks count as wrong, and account for most of this. {UNKNOWN_LABELS.text.why}"
        return Blame("unknown", why, UNKNOWN_LABELS.text.action)
    if not counts.change_tested or not counts.every.audited.rows.any() or any(each.slice for each in broken):
        return UNTOLD
    return blame(counts, classes if all(each.label for each in broken) else [])


def _fault(lead: WeighedFinding, falls: list[WeighedFinding]) -> FindingGroup:
    """A fault in the answers, such as a time-out, explains each fall in accuracy or recall that it makes half of."""
    spoiled, text = lead.raw.spoiled, lead.text
    explained = [
        fall
        for fall in falls
        if any(spoiled.get(name, spoiled[None]) >= lost / 2 > 0 for name, lost in fall.raw.spoiled.items())
    ]
    classes = [name for fall in explained for name in fall.finding.classes]
    return FindingGroup(text, [lead, *explained], classes, Blame(text.cause, text.why, text.action))


def _explanations(
    context: CheckContext, leads: list[WeighedFinding], subjects: list[WeighedFinding]
) -> list[FindingGroup]:
    """New subjects are one story, or two if some are waived. Unfamiliar rows that are mostly theirs belong to it."""
    groups = []
    for counted in (True, False):
        if own := [each for each in subjects if each.counts == counted]:
            effects = [context.topics[each.raw.topic or 0] for each in own]
            unfamiliar = sum(effect.unfamiliar for effect in effects)
            theirs = [each for each in leads if each.text.review == "unfamiliar" and unfamiliar >= each.raw.excess / 2]
            leads = [each for each in leads if each not in theirs]
            classes = list(dict.fromkeys(name for effect in effects for name in effect.classes))
            text = own[0].text
            groups.append(FindingGroup(text, [*own, *theirs], classes, Blame(text.cause, text.why, text.action)))
    return [*(_explanation(context, each) for each in leads), *groups]


def _explanation(context: CheckContext, lead: WeighedFinding) -> FindingGroup:
    if lead.finding.classes:
        return FindingGroup(
            lead.text, [lead], lead.finding.classes, blame(context.counts, lead.finding.classes, pair=True)
        )
    return FindingGroup(lead.text, [lead], _off_topic_classes(context.counts))


def _off_topic_classes(counts: AuditCounts) -> list[str]:
    """Classes in which a fifth of the rows, and at least five, are newly unfamiliar."""
    now, before = counts.every.audited, counts.every.calibration
    excess = now.unfamiliar[Stratum.LABEL] - now.rows * before.unfamiliar[Stratum.LABEL] / np.maximum(before.rows, 1)
    heavy = np.flatnonzero(excess >= np.maximum(5, 0.2 * now.rows))
    return [counts.classes[label] for label in heavy[np.argsort(-excess[heavy], kind="stable")]]


def _whole_file(
    context: CheckContext, falls: list[WeighedFinding], explaining: list[FindingGroup]
) -> FindingGroup | None:
    """The story that tells of the whole file's fall: one that explains it, or else one of its own."""
    if not falls:
        return None
    falls = sorted(falls, key=lambda each: each.check.name != "accuracy_dropped")  # the figure that readers know
    excesses = [
        sum(each.raw.excess for each in group.members if each.check == group.members[0].check) for group in explaining
    ]
    if explaining and sum(excesses) >= max(each.raw.excess for each in falls) / 2:
        group = explaining[int(np.argmax(excesses))]
        group.members += falls
        weighed = group.blame or blame(context.counts)
        group.blame = OFF_TOPIC if weighed == UNTOLD and group.text.review == "unfamiliar" else weighed
        return group
    return FindingGroup(falls[0].text, falls, [], blame(context.counts))


def _place_fall(
    context: CheckContext, fall: WeighedFinding, groups: list[FindingGroup], whole: FindingGroup | None
) -> None:
    """Of a class or a slice. Only a proven change has a cause to look for."""
    names = fall.finding.classes
    new = context.counts.change_tested and fall.raw.severity != "info" and bool(names)
    own = blame(context.counts, names) if new else None
    group = next((each for each in groups if names and names[0] in each.classes), None)
    if group is None and whole and whole.blame:
        same_cause = own and whole.text.role == "fall" and own.cause in ("unknown", whole.blame.cause)
        group = whole if fall.raw.widespread or same_cause else None
    group = group or _same_title(fall, groups, own)
    group.members.append(fall)
    group.blame = group.blame or own
    if group.text.role == "fall":
        group.classes += [name for name in names if name not in group.classes]


def _same_title(finding: WeighedFinding, groups: list[FindingGroup], own: Blame | None = None) -> FindingGroup:
    """The group of findings that are told alike, which is made if it is not there."""
    for group in groups:
        alike = finding.text.role == "alone" or (group.members[0].counts == finding.counts and group.blame == own)
        if group.text == finding.text and alike:
            return group
    groups.append(FindingGroup(finding.text, [], [], own))
    return groups[-1]


def _story(context: CheckContext, group: FindingGroup, places: dict[int, int]) -> Story:
    text, findings = group.text, [each.finding for each in group.members]
    cause, why, action = group.blame or (text.cause, text.why, text.action)
    if text.review == "unfamiliar":
        action = text.action
    elif text.role == "fall" and text.review and context.counts.mode == "labels":
        action = WITHOUT_MODEL
    if text.review != "topic" and group.members[0].check.name != "unknown_labels":
        cause, why, action = with_cutting_first(context.counts, Blame(cause, why, action))
    counted = [finding for finding in findings if not finding.waived] or findings
    severity = min((finding.severity for finding in counted), key=SEVERITIES.index)
    return Story(
        severity=severity,
        title=_title(context, group),
        seen=_seen(context, group),
        certainty="" if severity == "info" else certainty(findings[0].p_value),
        cause=cause,
        why=why,
        action=action,
        hint=BLIND if action == RELABEL else text.hint,
        classes=group.classes,
        findings=[places[id(each)] for each in group.members],
        waived=all(finding.waived for finding in findings),
    )


def _title(context: CheckContext, group: FindingGroup) -> str:
    title, lead = group.text.title, group.members[0]
    if lead.raw.topic is not None:
        topic, more = (
            context.topics[lead.raw.topic].topic,
            sum(each.check == lead.check for each in group.members) - 1,
        )
        sizes = f"{count(topic.rows, 'row')}, {f'{topic.at_approval:,}' if topic.at_approval else 'none'} at approval"
        return f"{title}{': ' * bool(topic.words)}{topic_words(topic.words)} ({sizes})" + f", and {more} more" * bool(
            more
        )
    if group.text.role == "fall" and group.blame and group.blame.cause == "model":
        title = "The model does worse than at approval"
    if group.text.role == "rule":
        return title
    unknown = [name for each in group.members if each.check == UNKNOWN_LABELS for name in each.finding.classes]
    if unknown and title == UNKNOWN_LABELS.text.title:
        return f"{title}: {class_names(unknown)}"
    if group.text.review == "swapped":
        return f"{title}: {class_names(group.classes)}"
    if lead.finding.slice:
        return f"{title}: {names([str(each.finding.slice) for each in group.members], most=2)}"
    if group.classes and (
        (lead.finding.classes and (lead.check.tests_class or lead.check.name == "class_vanished"))
        or group.text in (UNCALIBRATED, FEWER_ANSWERS)
    ):
        return f"{title} for {count(len(group.classes), 'class') if group.classes[3:] else class_names(group.classes)}"
    return title


def _seen(context: CheckContext, group: FindingGroup) -> str:
    """The lead finding in its own words, any fall in accuracy or over time, and all the coverage in one sentence."""
    lead, *others = group.members
    if lead.text.role == "rule":
        more = f" The report lists {len(others) - 1:,} more." if others[1:] else ""
        return " ".join(each.finding.message for each in group.members[:2]) + more
    coverages: dict[tuple[object, ...], str] = {}
    for finding, raw, _ in group.members:
        if raw.coverage and (
            lead.finding.slice or not finding.slice
        ):  # slices that only echo are named below, without their figures
            coverages.setdefault((finding.slice, *finding.classes), raw.coverage)
    lead_is_listed = bool(lead.raw.coverage) and len(coverages) > 1
    sentences = [] if lead_is_listed else [lead.finding.message]
    if lead.text.review == "unfamiliar" and group.classes:
        sentences.append(f"They are concentrated in {class_names(group.classes)}.")
    sentences += [each.finding.message for each in others if each.raw.topic is not None][: TOPICS_TOLD - 1]
    told = {lead.check.name}
    for each in others:
        if (
            each.check.name in ("accuracy_dropped", "unknown_labels", "predictions_shifted")
            and each.check.name not in told
        ):
            sentences.append(each.finding.message)
    fallen = [each.finding.message for each in others if each.check.name == "recall_dropped"]
    sentences += fallen[: RECALLS_TOLD - (lead.check.name == "recall_dropped")]
    if len(coverages) > bool(lead.raw.coverage):
        sentences.append(
            f"Coverage was {names([*coverages.values()], COVERAGES_TOLD)}, "
            f"against a target of {percent(context.promise)}."
        )
    else:
        untold = (each for each in others if each.check == lead.check and each.finding.message not in sentences)
        alike = [name for each in untold for name in each.finding.classes]
        sentences += [f"The same holds for {class_names(alike)}."] * bool(alike)
    echoes = [str(each.finding.slice) for each in others if each.raw.coverage and each.finding.slice and each.counts]
    if echoes and not lead.finding.slice:
        sentences.append(f"The drop shows in these slices: {names(echoes)}.")
    return " ".join(sentences)
