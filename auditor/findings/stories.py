"""Page 1 tells causes, not checks: findings that one cause explains become one story.

A cause (a swap, off-topic rows, unknown labels, wrong labels) takes the findings about its classes. It also takes a
finding about the whole file, if the causes together account for half of that finding's excess rows. A class or a slice
that is short only as the rest of the file is goes wherever the whole file's shortfall is told.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from auditor.findings.checks import SEVERITIES
from auditor.findings.rules import Found, Rules
from auditor.findings.words import certainty, count, names, percent
from auditor.records.result import Finding, Story

Review = Literal["swapped", "unfamiliar", "suspect", "missed", "unknown"]
CLASS_CHECKS = ("coverage_dropped", "class_underserved", "sustained_drop", "class_shifted")
SYMPTOMS = ("coverage_dropped", "sustained_drop", "label_noise", "accuracy_dropped")
COVERAGES_TOLD = 3

CAUSES: dict[str, tuple[str, str, Review]] = {
    "label_swap": (
        "Two classes appear to be mixed up",
        "Check how these rows were labelled: the guideline, the labelling tool, and any mapping of codes.",
        "swapped",
    ),
    "unfamiliar_inputs": (
        "Texts of a new kind have arrived",
        "Read the unfamiliar rows and find their source. Filter them out, or give the model a class for them.",
        "unfamiliar",
    ),
    "unknown_labels": (
        "Some labels are not among the model's classes",
        "If these are other names for known classes, map them with --label-map. If they are new, retrain the model.",
        "unknown",
    ),
    "label_noise": (
        "More labels look wrong than before",
        "Have the suspect rows labelled again. If their labels were right, the model has worsened: retrain it.",
        "suspect",
    ),
}
RELABEL = "Read the missed rows. If their labels are wrong, correct them; if right, retrain and make a new baseline."
WITHOUT_MODEL = "Check these labels. If they are right, the class overlaps with others, and may need a clearer rule."
OTHERS: dict[str, tuple[str, str, Review | None]] = {
    "coverage_dropped": ("Coverage has fallen", RELABEL, "missed"),
    "sustained_drop": ("Coverage has stayed low over time", RELABEL, "missed"),
    "class_underserved": (
        "Coverage is below target",
        "Read the missed rows. If their labels are right, add training rows there, or use the classwise sets.",
        "missed",
    ),
    "class_shifted": (
        "The texts have changed",
        "Compare the least typical rows with their neighbours. If the subject has moved on, retrain.",
        "missed",
    ),
    "accuracy_dropped": ("The model is wrong more often", RELABEL, "suspect"),
    "slice_underserved": (
        "Coverage is below target in part of the data",
        "Find out what sets these rows apart, and add rows like them to the training and calibration data.",
        None,
    ),
    "credibility_shift": (
        "The texts fit the model less well",
        "Look for a new source, language or format. If it is here to stay, retrain and make a new baseline.",
        None,
    ),
    "calibration_overlap": (
        "The files share rows",
        "Shared rows make coverage look better or steadier than it is. Remove them, and audit again.",
        None,
    ),
    "predictions_differ": (
        "Production's predictions differ from the audited model's",
        "Confirm that this is the model, and the preparation of text, that production uses.",
        None,
    ),
    "class_mix_changed": ("The mix of classes has changed", "Nothing, if the change is expected.", None),
}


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


def tell(rules: Rules, weighed: list[tuple[Finding, Found]]) -> list[tuple[Story, Review | None]]:
    """The stories, worst first, each with the kind of rows that a reviewer should read for it."""
    causes: list[Thread] = []
    for place, (finding, found) in sorted(enumerate(weighed), key=lambda each: each[1][0].check == "label_noise"):
        if finding.check in CAUSES and not (finding.check in SYMPTOMS and _explaining(causes, found.excess)):
            title, action, review = CAUSES[finding.check]
            classes = _off_topic_classes(rules) if review == "unfamiliar" else list(finding.classes)
            aside = f"They gather under {names(classes)}." if review == "unfamiliar" and classes else None
            if review == "swapped":  # of only two classes, any wrong label is a swap
                title = f"{title}: {names(classes)}" if rules.case.classes[2:] else CAUSES["label_noise"][0]
            causes.append(Thread(title, action, review, [place], classes, found.excess, aside))
    others: dict[tuple[str, str, bool], Thread] = {}
    whole = next((cause for cause in causes if cause.review == "suspect"), None)  # tells of the file as a whole
    led = {thread.places[0] for thread in causes}
    for place, (finding, found) in sorted(enumerate(weighed), key=lambda each: each[1][1].widespread):
        if place in led:
            continue
        overall = finding.check in SYMPTOMS and not finding.classes
        if overall:
            thread = _explaining(causes, found.excess) or whole
        else:
            thread = _home(finding, [*causes, *others.values()]) or (whole if found.widespread else None)
        if thread is None:
            title, action, kind = OTHERS[finding.check]
            action = WITHOUT_MODEL if kind and rules.case.mode == "labels" else action
            key = finding.check, finding.severity, finding.waived
            thread = others.setdefault(key, Thread(title, action, kind, [], []))
            thread.classes += finding.classes
        whole = whole or (thread if overall else None)
        thread.places.append(place)
    for thread in others.values():
        if thread.classes and thread.review:
            which = count(len(thread.classes), "class", "classes") if thread.classes[1:] else names(thread.classes)
            thread.title += f" {'overall and ' * (thread is whole)}for {which}"
        elif not thread.review and (slices := [weighed[at][0].slice for at in thread.places])[0]:
            thread.title += f": {names([str(each) for each in slices], most=2)}"
    stories = [(_story(rules, thread, weighed), thread.review) for thread in [*causes, *others.values()]]
    return sorted(stories, key=lambda each: (each[0].waived, SEVERITIES.index(each[0].severity)))


def _off_topic_classes(rules: Rules) -> list[str]:
    """Classes in which a fifth of the rows, and at least five, are newly unfamiliar."""
    now, before = rules.case.every.audited, rules.case.every.calibration
    excess = now.unfamiliar[0] - now.rows * before.unfamiliar[0] / np.maximum(before.rows, 1)
    heavy = np.flatnonzero(excess >= np.maximum(5, 0.2 * now.rows))
    return [rules.case.classes[label] for label in heavy[np.argsort(-excess[heavy], kind="stable")]]


def _explaining(causes: list[Thread], excess: float) -> Thread | None:
    enough = causes and sum(cause.excess for cause in causes) >= excess / 2
    return max(causes, key=lambda cause: cause.excess) if enough else None


def _home(finding: Finding, threads: list[Thread]) -> Thread | None:
    """The story that already tells of this finding's class, or of its cause."""
    if finding.check == "credibility_shift":
        return next((thread for thread in threads if thread.review == "unfamiliar"), None)
    if finding.check in CLASS_CHECKS:
        return next((thread for thread in threads if thread.review and finding.classes[0] in thread.classes), None)
    return None


def _story(rules: Rules, thread: Thread, weighed: list[tuple[Finding, Found]]) -> Story:
    """The lead finding in its own words, then all the coverage that goes with it in one sentence."""
    own, found = zip(*(weighed[place] for place in thread.places), strict=True)
    counted = [finding for finding in own if not finding.waived] or own
    coverages: dict[tuple[object, ...], str] = {}
    for each in found:
        if each.coverage and (found[0].slice or not each.slice):  # slices that only echo are left to their section
            coverages.setdefault((each.slice, *each.classes), each.coverage)
    sentences = [] if found[0].coverage and len(coverages) > 1 else [found[0].message, *filter(None, [thread.aside])]
    if len(coverages) > bool(found[0].coverage):
        listed = names(list(coverages.values()), COVERAGES_TOLD)
        sentences.append(f"Coverage was {listed}, against {percent(rules.promise)} promised.")
    elif not found[0].coverage and own[0].check in CLASS_CHECKS and thread.classes[1:]:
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
