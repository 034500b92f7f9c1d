"""Page 1 tells causes, not checks: findings that one cause explains become one story.

A cause (a swap, off-topic rows, unknown labels, wrong labels) takes the findings about its classes. It also takes a
finding about the whole file, if the causes together account for half of that finding's excess rows. A class or a slice
that is short only as the rest of the file is goes wherever the whole file's shortfall is told.
"""

from dataclasses import dataclass

import numpy as np

from auditor.findings.check import Check, Review
from auditor.findings.checks import SEVERITIES, WeighedFinding
from auditor.findings.context import CheckContext
from auditor.findings.label_checks import LABEL_NOISE
from auditor.phrases import certainty, count, names, percent
from auditor.records.result import Finding, Story
from auditor.records.tally import Stratum

COVERAGES_TOLD = 3
WITHOUT_MODEL = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."


@dataclass
class Thread:
    """A story while it gathers its findings; the first is its lead."""

    title: str
    action: str
    review: Review | None
    places: list[int]
    classes: list[str]
    excess: float = 0
    aside: str | None = None


def tell(context: CheckContext, weighed: list[WeighedFinding]) -> list[tuple[Story, Review | None]]:
    """The stories, worst first, each with the kind of rows that a reviewer should read for it."""
    causes: list[Thread] = []
    for place, (finding, found, check) in sorted(enumerate(weighed), key=lambda each: each[1].check.telling.symptom):
        if check.telling.explains and not (check.telling.symptom and _explaining(causes, found.excess)):
            title, action, review = check.telling.title, check.telling.action, check.telling.review
            classes = _off_topic_classes(context) if review == "unfamiliar" else list(finding.classes)
            aside = f"They gather under {names(classes)}." if review == "unfamiliar" and classes else None
            if review == "swapped":  # of only two classes, any wrong label is a swap
                title = f"{title}: {names(classes)}" if context.counts.classes[2:] else LABEL_NOISE.telling.title
            causes.append(Thread(title, action, review, [place], classes, found.excess, aside))
    others: dict[tuple[str, str, bool], Thread] = {}
    whole = next((cause for cause in causes if cause.review == "suspect"), None)  # tells of the file as a whole
    led = {thread.places[0] for thread in causes}
    for place, (finding, found, check) in sorted(enumerate(weighed), key=lambda each: each[1].raw.widespread):
        if place in led:
            continue
        overall = check.telling.symptom and not finding.classes
        if overall:
            thread = _explaining(causes, found.excess) or whole
        else:
            thread = _home(finding, check, [*causes, *others.values()]) or (whole if found.widespread else None)
        if thread is None:
            title, action, kind = check.telling.title, check.telling.action, check.telling.review
            action = WITHOUT_MODEL if kind and context.counts.mode == "labels" else action
            key = finding.check, finding.severity, finding.waived
            thread = others.setdefault(key, Thread(title, action, kind, [], []))
            thread.classes += finding.classes
        whole = whole or (thread if overall else None)
        thread.places.append(place)
    for thread in others.values():
        if thread.classes and thread.review:
            which = count(len(thread.classes), "class") if thread.classes[1:] else names(thread.classes)
            thread.title += f" {'overall and ' * (thread is whole)}for {which}"
        elif not thread.review and (slices := [weighed[at].finding.slice for at in thread.places])[0]:
            thread.title += f": {names([str(each) for each in slices], most=2)}"
    stories = [(_story(context, thread, weighed), thread.review) for thread in [*causes, *others.values()]]
    return sorted(stories, key=lambda each: (each[0].waived, SEVERITIES.index(each[0].severity)))


def _off_topic_classes(context: CheckContext) -> list[str]:
    """Classes in which a fifth of the rows, and at least five, are newly unfamiliar."""
    now, before = context.counts.every.audited, context.counts.every.calibration
    excess = now.unfamiliar[Stratum.LABEL] - now.rows * before.unfamiliar[Stratum.LABEL] / np.maximum(before.rows, 1)
    heavy = np.flatnonzero(excess >= np.maximum(5, 0.2 * now.rows))
    return [context.counts.classes[label] for label in heavy[np.argsort(-excess[heavy], kind="stable")]]


def _explaining(causes: list[Thread], excess: float) -> Thread | None:
    enough = causes and sum(cause.excess for cause in causes) >= excess / 2
    return max(causes, key=lambda cause: cause.excess) if enough else None


def _home(finding: Finding, check: Check, threads: list[Thread]) -> Thread | None:
    """The story that already tells of this finding's class, or of its cause."""
    if finding.check == "credibility_shift":
        return next((thread for thread in threads if thread.review == "unfamiliar"), None)
    if check.tests_class:
        return next((thread for thread in threads if thread.review and finding.classes[0] in thread.classes), None)
    return None


def _story(context: CheckContext, thread: Thread, weighed: list[WeighedFinding]) -> Story:
    """The lead finding in its own words, then all the coverage that goes with it in one sentence."""
    own, found, checks = zip(*(weighed[place] for place in thread.places), strict=True)
    counted = [finding for finding in own if not finding.waived] or own
    coverages: dict[tuple[object, ...], str] = {}
    for each in found:
        if each.coverage and (found[0].slice or not each.slice):  # slices that only echo are left to their section
            coverages.setdefault((each.slice, *each.classes), each.coverage)
    sentences = [] if found[0].coverage and len(coverages) > 1 else [found[0].message, *filter(None, [thread.aside])]
    if len(coverages) > bool(found[0].coverage):
        listed = names(list(coverages.values()), COVERAGES_TOLD)
        sentences.append(f"Coverage was {listed}, against {percent(context.promise)} promised.")
    elif not found[0].coverage and checks[0].tests_class and thread.classes[1:]:
        sentences.append(f"So it is with {names(thread.classes[1:])}.")
    severity = min((finding.severity for finding in counted), key=SEVERITIES.index)
    return Story(
        severity=severity,
        title=thread.title,
        seen=" ".join(sentences),
        certainty="" if severity == "info" else certainty(own[0].p_value),
        action=thread.action,
        classes=thread.classes,
        findings=thread.places,
        waived=all(finding.waived for finding in own),
    )
