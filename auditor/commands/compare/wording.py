"""Writes a comparison's summary and its next step."""

from dataclasses import dataclass

from auditor.commands.compare.changes import Changes
from auditor.commands.compare.paired import LEVEL
from auditor.core.metrics import METRICS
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
    copied: list[str]  # the models whose audits found that the labels may be their own predictions
    margin: float


def summary(grounds: Grounds) -> str:
    if grounds.copied:
        return f"The labels may be the {grounds.copied[0]}'s own predictions, so they cannot show which model is right."
    sentences = []
    if grounds.broken:
        measures = names([measure_name(rule.after) for rule in grounds.broken], most=2)
        sentences.append(f"The candidate breaks requirements that the approved model met: {measures}.")
    sentences += _regressions(grounds.changes)
    sentences += _moved_requirements(grounds.changes, "worse")
    if grounds.verdict != "worse":
        sentences += _obstacles(grounds) + _moved_requirements(grounds.changes, "better")
    sentences += _accuracy(grounds)
    if grounds.verdict in ("better", "no_worse"):
        sentences.append("No class is shown to be worse.")
    return " ".join(sentences)


def _regressions(changes: Changes) -> list[str]:
    if not changes.regressions:
        return []
    worst, *others = changes.regressions
    span = "" if worst.before is None else f" from {percent(worst.before)} to {percent(worst.after)}"
    more = f", and {count(len(others), 'other class drops', 'other classes drop')} too" if others else ""
    return [f"Recall of {class_name(worst.label)} drops{span}{more}."]


def _moved_requirements(changes: Changes, outcome: str) -> list[str]:
    """Return a sentence on the requirements with this outcome, apart from those that other sentences cover."""
    covered: set[tuple[str | None, ...]] = {("recall", each.label, None) for each in changes.regressions}
    if changes.overall and min(changes.overall.p_drop, changes.overall.p_rise) <= LEVEL:
        covered.add(("accuracy", None, None))
    moved = [
        change
        for change in changes.requirements_that_are(outcome)
        if (change.requirement.metric, change.requirement.label, change.requirement.slice) not in covered
    ]
    if not moved:
        return []
    first, *others = moved
    more = f", and so {'do' if others[1:] else 'does'} {count(len(others), 'other requirement')}" if others else ""
    span = f"from {percent(first.before)} to {percent(first.after)}"
    return [f"The {measure_name(first.requirement)} gets {outcome}, {span}{more}."]


def _obstacles(grounds: Grounds) -> list[str]:
    sentences = []
    if uncleared := grounds.changes.uncleared:
        first, *others = uncleared
        sentences.append(f"The candidate is not cleared for {class_name(first.label)}. {why_uncleared(first)}")
        if others:
            sentences.append(f"Nor is it cleared for {class_names([other.label for other in others], most=2)}.")
    if grounds.unproven:
        rule, *rules = grounds.unproven
        sentences.append(f"The rule for {measure_name(rule.before)} blocks approval. {why_unproven(rule)}")
        if rules:
            more_are = count(len(rules), "more requirement is", "more requirements are")
            sentences.append(f"{more_are} also not shown to be met.")
    if at_risk := others_at_risk(grounds.changes.requirements, grounds.unproven):
        change, *more = at_risk
        sentences.append(f"The rule for {measure_name(change.requirement)} is at risk. {why_at_risk(change)}")
        if more:
            sentences.append(f"{count(len(more), 'more requirement is', 'more requirements are')} at risk.")
    return sentences


def _accuracy(grounds: Grounds) -> list[str]:
    overall, change, margin = grounds.changes.overall, grounds.changes.accuracy_change, points(grounds.margin)
    if overall is None:
        return ["No row has the same label in both audits, so neither model can be shown to be right."]
    if direction := "drops" if overall.p_drop <= LEVEL else "rises" if overall.p_rise <= LEVEL else None:
        return [f"Accuracy {direction}." if change is None else f"Accuracy {direction} by {points(abs(change))}."]
    if grounds.verdict == "worse":
        return []
    if overall.interval[0] > -grounds.margin:
        return [f"The change in accuracy is not significant. A drop of {margin} is ruled out."]
    if change is None:
        return ["The labels are not a representative sample of the rows on which the models disagree."]
    return [f"The change in accuracy is not significant. These labels cannot rule out a drop of {margin}."]


def next_step(grounds: Grounds, audit_verdict: Verdict) -> str:
    """Return what to do next, given the verdict of the candidate's audit. What more labels cannot fix comes first."""
    if grounds.verdict == "worse":
        step = "Keep the approved model."
        if any(change.lost for change in grounds.changes.classes):
            step += " Read the rows that went from right to wrong, and train the candidate again."
        return step
    if grounds.verdict != "undecided":
        has_passed = audit_verdict in ("pass", "warn")
        return REPLACE if has_passed else f"{REPLACE} First read why its own audit does not pass."
    if grounds.copied:
        return f"{KEEP} Audit both models with labels that people gave without seeing a prediction, and compare again."
    uncleared = grounds.changes.uncleared
    if removed := [each for each in uncleared if each.reason in ("merged", "dropped")]:
        lacking = class_names([each.label for each in removed], most=2)
        step = f"Keep the approved model, unless you mean to do without {lacking}: that is the reviewer's decision."
        if any(each.reason == "dropped" and each.given_up and not each.lost for each in removed):
            step += " If a class was only renamed, audit with --label-map and with labels for some of its rows."
        return step
    if lost := [each.label for each in uncleared if each.reason == "lost"]:
        return (
            f"{KEEP} Read the rows of {class_names(lost, most=2)} that went from right to wrong. Train the candidate "
            "again, or compare on a larger file."
        )
    return " ".join([*_steps_for_rules(grounds.unproven), *_steps_for_labels(grounds), "Then compare again."])


def _steps_for_rules(unproven: list[UnprovenRule]) -> list[str]:
    if untested := [rule.before for rule in unproven if rule.reason == "untested"]:
        options = names(list(dict.fromkeys(before.rule for before in untested)))
        if any(METRICS[before.metric].needs == "automation" for before in untested):
            options += ", and with --max-error"
        return [f"Calibrate and audit the candidate with {options}."]
    return ["Draw a sample for the candidate's rules, and audit both models with its labels."] if unproven else []


def _steps_for_labels(grounds: Grounds) -> list[str]:
    changes = grounds.changes
    at_risk = [change.requirement for change in changes.requirements_that_are("at_risk")]
    if not (changes.uncleared or at_risk) and changes.overall and changes.overall.interval[0] > -grounds.margin:
        return []
    if changes.to_label.is_empty():
        return [f"{KEEP} Audit both models on more labelled rows."]
    labels = [each.label for each in changes.uncleared] + [rule.label for rule in at_risk if rule.label]
    steps = ["Have the rows of to-label.xlsx labelled, from the top."]
    if first := class_names(list(dict.fromkeys(labels)), most=2):
        steps.append(f"Those relevant to {first} come first.")
    return [*steps, "Audit both models with that sheet and the labels that they had."]
