"""The verdict, and its reason in a sentence."""

import re

from auditor.checks.context import CheckContext
from auditor.checks.mix import FEWER_ANSWERS
from auditor.checks.power import detectable_overall, rows_to_settle
from auditor.checks.registry import WeighedFinding
from auditor.checks.rules import proof_to_come, rules_title
from auditor.core.phrases import class_names, count, percent
from auditor.core.records.result import Story, Verdict

CONCLUSIVE_FALL = 0.2
LONGEST_TITLE, MOST_NAMED = 200, 20


def decide(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict:
    found = _by_findings(weighed)
    return "inconclusive" if found != "fail" and _too_few_labels(context) else found


def exit_verdict(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict | None:
    """Without labels the verdict is never a pass, but the policy may let a scheduled job go by the checks that ran."""
    unlabelled = not context.counts.labelling.labelled
    return _by_findings(weighed) if unlabelled and context.policy.labels_optional else None


def _by_findings(weighed: list[WeighedFinding]) -> Verdict:
    counted = [each for each in weighed if each.counts]
    if any(each.finding.severity == "fail" for each in counted):
        return "fail"
    if any(each.check.voids_pass for each in counted):
        return "inconclusive"
    return "warn" if counted else "pass"


def _too_few_labels(context: CheckContext) -> str | None:
    policy, counts, labelled = context.policy, context.counts, context.counts.labelling.labelled
    if not labelled:
        return "The file has no labels, so accuracy and coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.promise - CONCLUSIVE_FALL, context.promise / 2):
        rows, n = counts.distinct.audited.labelled, counts.distinct.ranks[counts.overall[0]].overall_n
        if counts.multi_label:
            return (
                f"The labelled rows hold {count(counts.distinct.audited.labels, 'label')} that count for the tests, "
                f"and the calibration rows {n:,}, so even a large drop in coverage could have been missed."
            )
        kind = "distinct labelled row" if counts.labelling.effective_sample_size is None else "uniformly sampled label"
        return (
            f"With {count(rows, kind)} and {count(n, 'calibration row')}, even a large drop in coverage could have "
            "been missed."
        )

    def testable(label: int) -> bool:
        tests, places = context.class_tests, range(len(counts.predictors))
        untestable = any(tests.status(place, label) == "untestable" for place in places)
        return not untestable and any(tests.detectable(place, label) for place in places)

    if critical := [name for name in policy.critical_classes if not testable(counts.classes.index(name))]:
        return f"There are too few rows to test {class_names(critical)}, which the policy calls critical."
    return None


def summarise(context: CheckContext, verdict: Verdict, stories: list[Story], weighed: list[WeighedFinding]) -> str:
    counted = [story for story in stories if story.severity != "info" and not story.waived]
    broken = [each.raw.requirement for each in weighed if each.counts and each.check.name == "requirement_broken"]
    titles = [story.title for story in counted]
    if broken:
        titles = [rules_title([context.requirements[place or 0] for place in broken]), *titles]
    told = _sentences([story.title for story in _unread_first(counted, weighed)] + titles)
    fallen = (each.finding.classes[0] for each in weighed if each.counts and _is_fall_of_a_class(each))
    if unnamed := [
        name for name in dict.fromkeys(fallen) if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", " ".join(told))
    ]:
        told.append(f"The figures dropped for {class_names(unnamed, most=MOST_NAMED)}.")
    if verdict == "inconclusive":
        if voiding := next((each for each in weighed if each.counts and each.check.voids_pass), None):
            return f"{voiding.text.title}, so this audit cannot pass."
        return " ".join([str(_too_few_labels(context)), *told])
    if verdict == "pass":
        return _pass(context, weighed) + _not_proven(context)
    return " ".join(told if verdict == "fail" else ["No check failed.", *told])


def _unread_first(stories: list[Story], weighed: list[WeighedFinding]) -> list[Story]:
    """Answers that could not be read come before all that is said of the model."""
    return [story for story in stories if weighed[story.findings[0]].check.name == "unknown_answers"]


def _sentences(titles: list[str]) -> list[str]:
    """Titles that begin alike share a sentence.

    >>> _sentences(["Mixed up: a and b", "Worse", "Mixed up: c and d", "Worse"])
    ['Mixed up: a and b; c and d.', 'Worse.']
    """
    subjects: dict[str, list[str]] = {}
    for title in dict.fromkeys(titles):
        head, _, subject = title.partition(": ")
        subjects.setdefault(head, []).extend([subject] if subject and len(title) <= LONGEST_TITLE else [])
    return [f"{head}: {'; '.join(own)}." if own else f"{head}." for head, own in subjects.items()]


def _is_fall_of_a_class(each: WeighedFinding) -> bool:
    falls = ("recall_dropped", "coverage_dropped", "sustained_drop")
    return bool(each.finding.classes) and (each.check.name in falls or each.text == FEWER_ANSWERS)


def _not_proven(context: CheckContext) -> str:
    """Says how many requirements neither this run nor the latest runs together prove, and when they will."""
    undecided = [each for each in context.requirements if each.status == "undecided"]
    unproven = [each for each in undecided if not (each.pooled and each.pooled.status == "met")]
    if not unproven:
        return " Every requirement is met, in this run or over the latest runs together." * bool(undecided)
    total = len(context.requirements)
    which = f"{len(unproven):,} of the {total:,} requirements" if total > 1 else "The requirement"
    told = f" {which} {'are' if unproven[1:] else 'is'} still undecided. {proof_to_come(unproven, context.period)}"
    return told.rstrip()


def next_step(context: CheckContext, verdict: Verdict, stories: list[Story], weighed: list[WeighedFinding]) -> str:
    """That of the story which decides the verdict, where one does."""
    counted = [story for story in stories if story.severity != "info" and not story.waived]
    if verdict == "inconclusive":
        voiding = [story for story in counted if any(weighed[place].check.voids_pass for place in story.findings)]
        return voiding[0].action if voiding else _more_labels(context)
    if counted:
        return next(iter(_unread_first(counted, weighed)), counted[0]).action
    if context.counts.change_tested:
        return "Keep the model in use, and audit the next period's rows."
    if context.counts.mode == "labels":
        return "Go through the review sheet, which lists the rows most worth a look."
    return "Go through the review sheet. Then make a baseline, so that later audits can test for change."


def _more_labels(context: CheckContext) -> str:
    counts, policy = context.counts, context.policy
    wanted = max(rows_to_settle(context), policy.min_rows)
    if counts.labelling.labelled >= max(wanted, 1) and counts.every.audited.labelled >= wanted:
        return (
            "Add calibration rows, and labelled rows of any critical class. Then make a new baseline, and audit again."
        )
    if wanted > counts.every.audited.total:
        return (
            f"Audit a longer period. It takes about {wanted:,} labelled rows, and this file has fewer rows than that."
        )
    step = f"Have at least {wanted:,} of this file's rows labelled, drawn at random, and audit with those labels."
    return step + " A rule may take more, or several periods." * bool(policy.rules)


def _pass(context: CheckContext, weighed: list[WeighedFinding]) -> str:
    if any((each.check.name, "info") in context.policy.severity.items() and each.would_count for each in weighed):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    counts, waived = context.counts, any(each.finding.waived and each.finding.severity != "info" for each in weighed)
    no = "Apart from what is waived, no" if waived else "No"
    all_met = context.requirements and all(each.status == "met" for each in context.requirements)
    met = f"Every requirement{' of this run' * bool(context.policy.rules_set_aside)} is met. " if all_met else ""
    if counts.change_tested:
        short = context.rates.overall("coverage").estimate < context.floor and not waived
        excuse = " Coverage is below target, but chance, repeated rows or the mix of classes can explain the gap."
        return f"{met}{no} check found a change for the worse.{excuse if short else ''}"
    doubted = count(counts.doubted, "label") if counts.doubted else "no label"
    checked = (
        f"The other rows cast doubt on {doubted}."
        if counts.mode == "labels"
        else f"Change was not tested; the model casts doubt on {doubted}."
    )
    return f"{met}{checked} {no} class has coverage significantly below the target of {percent(context.promise)}."
