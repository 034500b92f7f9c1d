"""Page 1 tells causes, not checks: findings that belong together become one story.

A swap, a new subject or rows of a new kind explain the falls in their own classes, and a fall of the whole file if such
findings together account for half of that fall's excess rows. A class or a slice that is short only as the rest of the
file is goes wherever the whole file's fall is told. All other findings stand with those of the same title.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from auditor.findings.blame import HARDER, UNTOLD, Blame, blame
from auditor.findings.check import RELABEL, Review, Telling
from auditor.findings.checks import SEVERITIES, WeighedFinding
from auditor.findings.context import CheckContext
from auditor.findings.coverage_checks import UNCALIBRATED
from auditor.findings.file_checks import UNKNOWN_LABELS
from auditor.findings.requirement_checks import labels_to_decide, rules_title
from auditor.phrases import certainty, class_names, count, names, percent, topic_words
from auditor.records.result import Requirement, Story
from auditor.records.tally import AuditCounts, Stratum
from auditor.rules import OF_AUTOMATION

COVERAGES_TOLD, TOPICS_TOLD = 3, 2
OF_NEW_ROWS = ("unfamiliar", "topic")
WITHOUT_MODEL = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."
BLIND = "--blind gives a review sheet that shows neither the label nor the model's answer"


@dataclass
class Thread:
    """A story while it gathers its findings. The first is its lead."""

    telling: Telling
    members: list[WeighedFinding]
    classes: list[str]
    blame: Blame | None = None  # None where there is no fall to account for


def tell(context: CheckContext, weighed: list[WeighedFinding]) -> list[tuple[Story, Review | None]]:
    """The stories, worst first, each with the kind of rows that a reviewer should read for it."""
    by_role: dict[str, list[WeighedFinding]] = defaultdict(list)
    for each in weighed:
        by_role[each.telling.role].append(each)
    explaining = _explanations(context, by_role["explains"], by_role["topic"])
    in_part = [
        each for each in by_role["fall"] if (each.check.tests_class and each.finding.classes) or each.finding.slice
    ]
    whole = _whole_file(context, [each for each in by_role["fall"] if each not in in_part], explaining)
    threads = [*explaining, *([whole] if whole and whole not in explaining else [])]
    for each in in_part:
        _place_fall(context, each, threads, whole)
    for each in by_role["sign"]:
        shown = [
            thread
            for thread in threads
            if thread.telling.review in OF_NEW_ROWS and each.check.name == "credibility_shift"
        ]
        shown += (
            [whole] if whole and whole.blame and (whole.blame.cause == "model" or HARDER in whole.blame.why) else []
        )
        (shown[0] if shown else _same_title(each, threads)).members.append(each)
    for each in by_role["alone"]:
        thread = _same_title(each, threads)
        thread.members.append(each)
        thread.classes += [name for name in each.finding.classes if name not in thread.classes]
    places = {id(each): place for place, each in enumerate(weighed)}
    threads += _rule_threads(context, by_role["rule"], threads, whole)
    stories = [(_story(context, thread, places), thread.telling.review) for thread in threads]
    decisive = {
        place for place, each in enumerate(weighed) if each.check.voids_pass or each.check.name == "requirement_broken"
    }
    return sorted(
        stories,
        key=lambda each: (each[0].waived, SEVERITIES.index(each[0].severity), decisive.isdisjoint(each[0].findings)),
    )


def _rule_threads(
    context: CheckContext, findings: list[WeighedFinding], others: list[Thread], whole: Thread | None
) -> list[Thread]:
    """A rule that a fall broke joins that fall's story. The others stand together, by their status."""
    threads: list[Thread] = []
    for each in findings:
        requirement, names = context.requirements[each.raw.requirement or 0], each.finding.classes
        falls = [fall for fall in others if fall.blame and (names[0] in fall.classes if names else fall is whole)]
        fell = (
            requirement.status == "broken" and not requirement.misses(requirement.at_approval) and not requirement.slice
        )
        (falls[0] if falls and fell else _same_title(each, threads)).members.append(each)
    for thread in threads:
        own = [context.requirements[each.raw.requirement or 0] for each in thread.members]
        thread.classes = list(dict.fromkeys(each.label for each in own if each.label is not None))
        thread.telling = replace(thread.telling, title=rules_title(own))
        if not context.counts.automation and all(each.metric in OF_AUTOMATION for each in own):
            action = "Make a baseline with a limit on the automated rows' error, or drop this rule."
            thread.telling = replace(thread.telling, action=action, hint="`confide-audit calibrate --max-error`")
        elif own[0].status == "undecided":
            spare = int(context.counts.every.audited.total) - context.counts.labelling.labelled
            thread.telling = replace(
                thread.telling, action=labels_to_decide(own, spare), hint=thread.telling.hint * bool(spare)
            )
        else:
            thread.blame = _rule_blame(context.counts, own, thread.classes)
    return threads


def _rule_blame(counts: AuditCounts, broken: list[Requirement], classes: list[str]) -> Blame:
    if all(each.misses(each.at_approval) for each in broken):
        action = "Improve the model, or agree on a rule that it can keep. Then make a new baseline."
        return Blame("unknown", "The model missed this at approval already.", action)
    if all(each.metric == "automation_share" for each in broken):
        action = "Plan for more rows to go to people. If the new rows are here to stay, retrain the model on them."
        return Blame("model", "The model: it is sure of another share of the rows that now arrive.", action)
    unknown = sum(counts.unknown_labels.values()) / counts.labelling.labelled
    if all(
        each.label is None and unknown >= ((each.at_approval or each.target) - (each.estimate or 0)) / 2 > 0
        for each in broken
    ):
        why = f"Labels that the model lacks count as wrong, and account for most of this. {UNKNOWN_LABELS.telling.why}"
        return Blame("unknown", why, UNKNOWN_LABELS.telling.action)
    if not counts.change_tested or not counts.every.audited.rows.any() or any(each.slice for each in broken):
        return UNTOLD
    return blame(counts, classes if all(each.label for each in broken) else [])


def _explanations(context: CheckContext, leads: list[WeighedFinding], subjects: list[WeighedFinding]) -> list[Thread]:
    """New subjects are one story, or two if some are waived. Unfamiliar rows that are mostly theirs belong to it."""
    threads = []
    for counted in (True, False):
        if own := [each for each in subjects if each.counts == counted]:
            effects = [context.counts.topics[each.raw.topic or 0][1] for each in own]
            unfamiliar = sum(effect.unfamiliar for effect in effects)
            theirs = [
                each for each in leads if each.telling.review == "unfamiliar" and unfamiliar >= each.raw.excess / 2
            ]
            leads = [each for each in leads if each not in theirs]
            classes = list(dict.fromkeys(name for effect in effects for name in effect.classes))
            telling = own[0].telling
            threads.append(Thread(telling, [*own, *theirs], classes, Blame(telling.cause, telling.why, telling.action)))
    return [*(_explanation(context, each) for each in leads), *threads]


def _explanation(context: CheckContext, lead: WeighedFinding) -> Thread:
    if lead.finding.classes:
        return Thread(
            lead.telling, [lead], lead.finding.classes, blame(context.counts, lead.finding.classes, pair=True)
        )
    return Thread(lead.telling, [lead], _off_topic_classes(context.counts))


def _off_topic_classes(counts: AuditCounts) -> list[str]:
    """Classes in which a fifth of the rows, and at least five, are newly unfamiliar."""
    now, before = counts.every.audited, counts.every.calibration
    excess = now.unfamiliar[Stratum.LABEL] - now.rows * before.unfamiliar[Stratum.LABEL] / np.maximum(before.rows, 1)
    heavy = np.flatnonzero(excess >= np.maximum(5, 0.2 * now.rows))
    return [counts.classes[label] for label in heavy[np.argsort(-excess[heavy], kind="stable")]]


def _whole_file(context: CheckContext, falls: list[WeighedFinding], explaining: list[Thread]) -> Thread | None:
    """The story that tells of the whole file's fall: one that explains it, or else one of its own."""
    if not falls:
        return None
    falls = sorted(falls, key=lambda each: each.check.name != "accuracy_dropped")  # the figure that readers know
    excesses = [
        sum(each.raw.excess for each in thread.members if each.check == thread.members[0].check)
        for thread in explaining
    ]
    if explaining and sum(excesses) >= max(each.raw.excess for each in falls) / 2:
        thread = explaining[int(np.argmax(excesses))]
        thread.members += falls
        thread.blame = thread.blame or blame(context.counts)
        return thread
    return Thread(falls[0].telling, falls, [], blame(context.counts))


def _place_fall(context: CheckContext, fall: WeighedFinding, threads: list[Thread], whole: Thread | None) -> None:
    """Of a class or a slice. Only a proven change has a cause to look for."""
    names = fall.finding.classes
    new = context.counts.change_tested and fall.raw.severity != "info" and bool(names)
    own = blame(context.counts, names) if new else None
    thread = next((each for each in threads if names and names[0] in each.classes), None)
    if thread is None and whole and whole.blame:
        same_cause = own and whole.telling.role == "fall" and own.cause in ("unknown", whole.blame.cause)
        thread = whole if fall.raw.widespread or same_cause else None
    thread = thread or _same_title(fall, threads, own)
    thread.members.append(fall)
    thread.blame = thread.blame or own
    if thread.telling.role == "fall":
        thread.classes += [name for name in names if name not in thread.classes]


def _same_title(finding: WeighedFinding, threads: list[Thread], own: Blame | None = None) -> Thread:
    """The thread of findings that are told alike, which is made if it is not there."""
    for thread in threads:
        alike = finding.telling.role == "alone" or (thread.members[0].counts == finding.counts and thread.blame == own)
        if thread.telling == finding.telling and alike:
            return thread
    threads.append(Thread(finding.telling, [], [], own))
    return threads[-1]


def _story(context: CheckContext, thread: Thread, places: dict[int, int]) -> Story:
    telling, findings = thread.telling, [each.finding for each in thread.members]
    cause, why, action = thread.blame or (telling.cause, telling.why, telling.action)
    if telling.review == "unfamiliar":
        action = telling.action
    elif telling.role == "fall" and telling.review and context.counts.mode == "labels":
        action = WITHOUT_MODEL
    counted = [finding for finding in findings if not finding.waived] or findings
    severity = min((finding.severity for finding in counted), key=SEVERITIES.index)
    return Story(
        severity=severity,
        title=_title(context, thread),
        seen=_seen(context, thread),
        certainty="" if severity == "info" else certainty(findings[0].p_value),
        cause=cause,
        why=why,
        action=action,
        hint=BLIND if action == RELABEL else telling.hint,
        classes=thread.classes,
        findings=[places[id(each)] for each in thread.members],
        waived=all(finding.waived for finding in findings),
    )


def _title(context: CheckContext, thread: Thread) -> str:
    title, lead = thread.telling.title, thread.members[0]
    if lead.raw.topic is not None:
        topic, more = (
            context.counts.topics[lead.raw.topic][0],
            sum(each.check == lead.check for each in thread.members) - 1,
        )
        sizes = f"{count(topic.rows, 'row')}, {f'{topic.at_approval:,}' if topic.at_approval else 'none'} at approval"
        return f"{title}{': ' * bool(topic.words)}{topic_words(topic.words)} ({sizes})" + f", and {more} more" * bool(
            more
        )
    if thread.telling.role == "fall" and thread.blame and thread.blame.cause == "model":
        title = "The model does worse than at approval"
    if thread.telling.role == "rule":
        return title
    if thread.telling.review == "swapped":
        return f"{title}: {class_names(thread.classes)}"
    if lead.finding.slice:
        return f"{title}: {names([str(each.finding.slice) for each in thread.members], most=2)}"
    if thread.classes and (
        (lead.finding.classes and (lead.check.tests_class or lead.check.name == "class_vanished"))
        or thread.telling == UNCALIBRATED
    ):
        return (
            f"{title} for {count(len(thread.classes), 'class') if thread.classes[1:] else class_names(thread.classes)}"
        )
    return title


def _seen(context: CheckContext, thread: Thread) -> str:
    """The lead finding in its own words, any fall in accuracy or over time, and all the coverage in one sentence."""
    lead, *others = thread.members
    if lead.telling.role == "rule":
        more = f" The report lists {len(others) - 1:,} more." if others[1:] else ""
        return " ".join(each.finding.message for each in thread.members[:2]) + more
    coverages: dict[tuple[object, ...], str] = {}
    for finding, raw, _ in thread.members:
        if raw.coverage and (
            lead.finding.slice or not finding.slice
        ):  # slices that only echo are left to their section
            coverages.setdefault((finding.slice, *finding.classes), raw.coverage)
    lead_is_listed = bool(lead.raw.coverage) and len(coverages) > 1
    sentences = [] if lead_is_listed else [lead.finding.message]
    if lead.telling.review == "unfamiliar" and thread.classes:
        sentences.append(f"They gather under {class_names(thread.classes)}.")
    sentences += [each.finding.message for each in others if each.raw.topic is not None][: TOPICS_TOLD - 1]
    told = {lead.check.name}
    for each in others:
        if (
            each.check.name in ("accuracy_dropped", "unknown_labels", "predictions_shifted")
            and each.check.name not in told
        ):
            sentences.append(each.finding.message)
    if len(coverages) > bool(lead.raw.coverage):
        sentences.append(
            f"Coverage was {names([*coverages.values()], COVERAGES_TOLD)}, against {percent(context.promise)} promised."
        )
    elif alike := [name for each in others if each.check == lead.check for name in each.finding.classes]:
        sentences.append(f"So it is with {class_names(alike)}.")
    return " ".join(sentences)
