"""A comparison of two models, for the terminal and as a short report."""

from pathlib import Path

from auditor.core.phrases import NONE, class_name, count, percent, points, points_between
from auditor.core.records.comparison import (
    COMPARISON_FILE,
    ClassChange,
    ModelComparison,
    RequirementChange,
    RuleChange,
    UnclearedClass,
    UnprovenRule,
)
from auditor.report import words
from auditor.report.render import write_pages
from auditor.report.rule_words import required
from auditor.report.terminal import aligned, wrapped

FLIPPED_FILE, TO_LABEL_FILE = "flipped.parquet", "to-label.xlsx"
VERDICTS = {
    "better": ("Better", "pass"),
    "no_worse": ("No worse", "pass"),
    "undecided": ("Undecided", "inconclusive"),
    "worse": ("Worse", "fail"),
}
"""Each one's name, and the audit's verdict whose colour it takes."""
OUTCOMES = {
    "worse": ("Worse", "fail"),
    "at_risk": ("At risk", "warn"),
    "better": ("Better", "pass"),
    "no_change": ("No significant change", "info"),
}
"""The same for the change in a requirement."""
CLASSES_SHOWN = 8


def side_by_side(comparison: ModelComparison) -> list[tuple[str, str, str]]:
    """Each figure's name, and its value for the approved model and the candidate."""
    both = comparison.old, comparison.new
    figures = {
        "Model": [each.model for each in both],
        "Accuracy": [percent(each.accuracy) for each in both],
        "Mean set size": [words.number(each.mean_set_size, 2) for each in both],
        "Rows automated": [percent(each.automation_share) for each in both],
        "Its own audit": [words.VERDICTS[each.verdict] for each in both],
    }
    return [(name, old, new) for name, (old, new) in figures.items() if (old, new) != (NONE, NONE)]


def fallen_classes(comparison: ModelComparison) -> list[ClassChange]:
    """The proven falls, and then the largest others."""
    lower = [each for each in comparison.classes if (each.after or 0) < (each.before or 0)]
    others = [each for each in lower if each not in comparison.regressions]
    return [*comparison.regressions, *others][: max(CLASSES_SHOWN, min(len(comparison.regressions), 5 * CLASSES_SHOWN))]


def other_rules(comparison: ModelComparison) -> list[RuleChange]:
    """Those that stand worse, and are not listed as unproven."""
    unproven = {each.before.name for each in comparison.unproven_rules}
    return [each for each in comparison.rules if each.before.name not in unproven]


def why_uncleared(doubt: UnclearedClass) -> str:
    answers = count(doubt.answers, "row")
    if doubt.merged_into:
        return f"It merges this class into {class_name(doubt.merged_into)}. The approved model puts {answers} in it."
    if doubt.reason == "dropped":
        return f"It has no such class. The approved model puts {answers} in it."
    part = "all" if doubt.given_up == doubt.answers else f"{doubt.given_up:,}"
    told = f"It predicts differently on {part} of the {answers} that the approved model puts in this class"
    if doubt.reason == "lost":
        return f"{told}. The labels show that its recall in this file is lower by a third or more."
    labelled = count(doubt.labelled, "of those has", "of those have") if doubt.labelled else "none of those has"
    return f"{told}, and {labelled} a label. The labels do not yet show that little was lost."


def why_unproven(rule: UnprovenRule) -> str:
    if rule.after is None:
        return "The candidate's audit did not test it."
    if rule.reason == "missed":
        return f"The candidate's estimate, {percent(rule.after.estimate)}, misses the target."
    rows = count(rule.after.rows, "labelled row") if rule.after.rows else "no labelled row"
    return f"The candidate's audit has {rows} for it, where the other has {rule.before.rows:,}."


def others_at_risk(changes: list[RequirementChange], unproven: list[UnprovenRule]) -> list[RequirementChange]:
    """Return the requirements at risk that are not listed as unproven already."""
    listed = {(each.after or each.before).name for each in unproven}
    return [each for each in changes if each.risk and each.requirement.name not in listed]


def why_at_risk(change: RequirementChange) -> str:
    span = f"from {percent(change.before)} to {percent(change.after)}"
    if change.risk == "missed":
        return f"Its estimate goes {span}, which misses the target."
    if change.risk == "leaning":
        flips = f"worse on {count(change.lost, 'labelled row')} and better on {change.gained:,}"
        return f"The candidate does {flips}, and its estimate goes {span}."
    told = "Too few labels count towards it to rule out a drop by a quarter."
    if change.unlabelled:
        told += f" The models differ on {count(change.unlabelled, 'unlabelled row')} that could decide it."
    return told


def requirement_change(change: RequirementChange) -> str:
    return f"{percent(change.before)}, then {percent(change.after)}: {OUTCOMES[change.outcome][0].lower()}"


def summary(comparison: ModelComparison, folder: Path) -> str:
    lines = [
        wrapped(f"{VERDICTS[comparison.verdict][0].upper()}: {comparison.summary}"),
        wrapped(f"Next: {comparison.next_step}"),
        "",
    ]
    figures = [
        ("Rows", f"{comparison.rows:,}, of which {comparison.compared_rows:,} have the same label in both audits")
    ]
    figures += [(name, f"{old}, then {new}") for name, old, new in side_by_side(comparison)]
    if comparison.accuracy_change is not None:
        span = points_between(comparison.low, comparison.high)
        figures.append(("Change", f"{points(comparison.accuracy_change, signed=True)} (95% interval {span})"))
    figures.append(
        ("Flipped", f"{count(comparison.lost, 'row')} from right to wrong, {comparison.gained:,} the other way")
    )
    figures += [
        ("Dropped", f"recall of {each.label}, {_fall(each)}") for each in comparison.regressions[:CLASSES_SHOWN]
    ]
    figures += [
        ("Not cleared", f"{each.label}. {why_uncleared(each)}") for each in comparison.uncleared[:CLASSES_SHOWN]
    ]
    figures += [
        ("Not shown", f"{required(each.before)}. {why_unproven(each)}")
        for each in comparison.unproven_rules[:CLASSES_SHOWN]
    ]
    figures += [
        ("Requirement", f"{required(each.requirement)}: {requirement_change(each)}")
        for each in comparison.requirements[:CLASSES_SHOWN]
    ]
    figures += [
        ("Status", f"{required(each.after)}: {each.before.status}, then {each.after.status}")
        for each in other_rules(comparison)[:CLASSES_SHOWN]
    ]
    lines += [*aligned(figures), *(text for note in comparison.notes for text in ("", wrapped(note)))]
    if comparison.verdict in ("better", "no_worse"):
        lines += ["", "`confide-audit calibrate --supersedes OLD_BASELINE --reason TEXT` records the replacement."]
    elif comparison.to_label:
        lines += ["", f"Rows to label next: {folder / TO_LABEL_FILE}, which `run` takes as one more --labels."]
    return "\n".join(lines)


def _fall(change: ClassChange) -> str:
    if change.before is None:
        return f"with {count(change.lost, 'row')} lost and {change.gained:,} gained"
    return f"from {percent(change.before)} to {percent(change.after)}"


def write_comparison(comparison: ModelComparison, folder: Path, *, pdf: bool) -> None:
    """Write into `folder`, which holds comparison.json already."""
    at_risk = others_at_risk(comparison.requirements, comparison.unproven_rules)
    values = {
        "comparison": comparison,
        "verdict": VERDICTS[comparison.verdict],
        "side_by_side": side_by_side(comparison),
        "fallen": fallen_classes(comparison),
        "uncleared": {each.label: why_uncleared(each) for each in comparison.uncleared},
        "unproven": [("Not shown", each.before, why_unproven(each)) for each in comparison.unproven_rules]
        + [("At risk", each.requirement, why_at_risk(each)) for each in at_risk],
        "outcomes": OUTCOMES,
        "rules": other_rules(comparison),
    }
    write_pages("comparison.html", lambda paper: values, folder / COMPARISON_FILE, comparison.created, pdf=pdf)
