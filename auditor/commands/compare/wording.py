"""A comparison's reason and its next step, in sentences."""

from dataclasses import dataclass

from auditor.commands.compare.changes import Changes
from auditor.commands.compare.paired import RISK
from auditor.core.phrases import class_name, class_names, count, measure_name, names, percent, points
from auditor.core.records.comparison import ComparisonVerdict, RuleChange, UnprovenRule
from auditor.core.records.result import Verdict
from auditor.report.comparison import others_at_risk, why_at_risk, why_uncleared, why_unproven

REPLACE = "The candidate may replace the approved model. Make its baseline the successor of the approved one."
KEEP = "Keep the approved model for now."


@dataclass(frozen=True)
class Grounds:
    verdict: ComparisonVerdict
    changes: Changes
    broken: list[RuleChange]
    unproven: list[UnprovenRule]
    copied: list[str]  # the models whose audits found that the labels may be their own answers
    margin: float


def summary(grounds: Grounds) -> str:
    if grounds.copied:
        return f"The labels may be the {grounds.copied[0]}'s own predictions, so they cannot show which model is right."
    told = []
    if grounds.broken:
        measures = names([measure_name(each.after) for each in grounds.broken], most=2)
        told.append(f"The candidate breaks requirements that the approved model met: {measures}.")
    told += _fallen_classes(grounds.changes)
    told += _moved_requirements(grounds.changes, "worse")
    if grounds.verdict != "worse":
        told += _obstacles(grounds) + _moved_requirements(grounds.changes, "better")
    told += _accuracy(grounds)
    return " ".join(told + ["No class is shown to be worse."] * (grounds.verdict in ("better", "no_worse")))


def _fallen_classes(changes: Changes) -> list[str]:
    if not changes.regressions:
        return []
    worst, *others = changes.regressions
    span = "" if worst.before is None else f" from {percent(worst.before)} to {percent(worst.after)}"
    more = f", and {count(len(others), 'other class drops', 'other classes drop')} too" if others else ""
    return [f"Recall of {class_name(worst.label)} drops{span}{more}."]


def _moved_requirements(changes: Changes, outcome: str) -> list[str]:
    """Return a sentence on the requirements with this outcome, apart from those that other sentences cover."""
    told_already: set[tuple[str | None, ...]] = {("recall", each.label, None) for each in changes.regressions}
    if changes.overall and min(changes.overall.p_fall, changes.overall.p_rise) <= RISK:
        told_already.add(("accuracy", None, None))
    moved = [
        each
        for each in changes.requirements_that_are(outcome)
        if (each.requirement.metric, each.requirement.label, each.requirement.slice) not in told_already
    ]
    if not moved:
        return []
    first, *others = moved
    more = f", and so {'do' if others[1:] else 'does'} {count(len(others), 'other requirement')}" if others else ""
    span = f"from {percent(first.before)} to {percent(first.after)}"
    return [f"The {measure_name(first.requirement)} gets {outcome}, {span}{more}."]


def _obstacles(grounds: Grounds) -> list[str]:
    told = []
    if uncleared := grounds.changes.uncleared:
        first, *others = uncleared
        told.append(f"The candidate is not cleared for {class_name(first.label)}. {why_uncleared(first)}")
        told += [f"Nor is it cleared for {class_names([each.label for each in others], most=2)}."] * bool(others)
    if grounds.unproven:
        rule, *rules = grounds.unproven
        told.append(f"The rule for {measure_name(rule.before)} blocks approval. {why_unproven(rule)}")
        told += [
            f"{count(len(rules), 'more requirement is', 'more requirements are')} also not shown to be met."
        ] * bool(rules)
    if at_risk := others_at_risk(grounds.changes.requirements, grounds.unproven):
        change, *more = at_risk
        told.append(f"The rule for {measure_name(change.requirement)} is at risk. {why_at_risk(change)}")
        if more:
            told.append(f"{count(len(more), 'more requirement is', 'more requirements are')} at risk.")
    return told


def _accuracy(grounds: Grounds) -> list[str]:
    overall, change, margin = grounds.changes.overall, grounds.changes.accuracy_change, points(grounds.margin)
    if overall is None:
        return ["No row has the same label in both audits, so neither model can be shown to be right."]
    if way := "drops" if overall.p_fall <= RISK else "rises" if overall.p_rise <= RISK else None:
        return [f"Accuracy {way}." if change is None else f"Accuracy {way} by {points(abs(change))}."]
    if grounds.verdict == "worse":
        return []
    if overall.interval[0] > -grounds.margin:
        return [f"The change in accuracy is not significant. A drop of {margin} is ruled out."]
    if change is None:
        return ["The labels are not a representative sample of the rows on which the models disagree."]
    return [f"The change in accuracy is not significant. These labels cannot rule out a drop of {margin}."]


def next_step(grounds: Grounds, own_verdict: Verdict) -> str:
    """`own_verdict` is that of the candidate's audit. What no label of the sheet can mend comes first."""
    if grounds.verdict == "worse":
        read = " Read the rows that went from right to wrong, and train the candidate again."
        return "Keep the approved model." + read * any(each.lost for each in grounds.changes.classes)
    if grounds.verdict != "undecided":
        return REPLACE + " First read why its own audit does not pass." * (own_verdict in ("fail", "inconclusive"))
    if grounds.copied:
        return f"{KEEP} Audit both models with labels that people gave without seeing a prediction, and compare again."
    uncleared = grounds.changes.uncleared
    if gone := [each for each in uncleared if each.reason in ("merged", "dropped")]:
        lacking = class_names([each.label for each in gone], most=2)
        unseen = any(each.reason == "dropped" and each.given_up and not each.lost for each in gone)
        return (
            f"Keep the approved model, unless you mean to do without {lacking}: that is the reviewer's decision."
            + " If a class was only renamed, audit with --label-map and with labels for some of its rows." * unseen
        )
    if lost := [each.label for each in uncleared if each.reason == "lost"]:
        return (
            f"{KEEP} Read the rows of {class_names(lost, most=2)} that went from right to wrong. Train the candidate "
            "again, or compare on a larger file."
        )
    return " ".join([*_for_rules(grounds.unproven), *_for_labels(grounds), "Then compare again."])


def _for_rules(unproven: list[UnprovenRule]) -> list[str]:
    if untested := list(dict.fromkeys(each.before.rule for each in unproven if each.reason == "untested")):
        automated = any(each.before.metric.startswith("automation") and not each.after for each in unproven)
        return [f"Calibrate and audit the candidate with {names(untested)}{', and with --max-error' * automated}."]
    return ["Draw a sample for the candidate's rules, and audit both models with its labels."] * bool(unproven)


def _for_labels(grounds: Grounds) -> list[str]:
    changes = grounds.changes
    at_risk = [each.requirement for each in changes.requirements_that_are("at_risk")]
    if not (changes.uncleared or at_risk) and changes.overall and changes.overall.interval[0] > -grounds.margin:
        return []
    if changes.to_label.is_empty():
        return [f"{KEEP} Audit both models on more labelled rows."]
    labels = [each.label for each in changes.uncleared] + [each.label for each in at_risk if each.label]
    first = class_names(list(dict.fromkeys(labels)), most=2)
    return [
        "Have the rows of to-label.xlsx labelled, from the top.",
        *[f"Those relevant to {first} come first."] * bool(first),
        "Audit both models with that sheet and the labels that they had.",
    ]
