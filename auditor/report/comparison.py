"""Presents a comparison of two models in the terminal and as a short report."""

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
from auditor.report.requirement_table import requirement_title
from auditor.report.summary import Banner
from auditor.report.terminal import aligned, banner_lines, paragraphs

FLIPPED_FILE, TO_LABEL_FILE = "flipped.parquet", "to-label.xlsx"
VERDICTS = {
    "better": ("Better", "pass"),
    "no_worse": ("No worse", "pass"),
    "undecided": ("Undecided", "inconclusive"),
    "worse": ("Worse", "fail"),
}
"""The name and colour of each verdict."""
OUTCOMES = {
    "worse": ("Worse", "fail"),
    "at_risk": ("At risk", "warn"),
    "better": ("Better", "pass"),
    "no_change": ("No significant change", "info"),
}
"""The name and colour of each change in a requirement."""
ITEMS_SHOWN = 8


def _banner(comparison: ModelComparison) -> Banner:
    name, colour = VERDICTS[comparison.verdict]
    return Banner(name.upper(), name, colour, comparison.summary, comparison.next_step)


def _side_by_side(comparison: ModelComparison) -> list[tuple[str, str, str]]:
    """Return each figure's name, and its values for the approved model and the candidate."""
    audits = comparison.old, comparison.new
    figures = {
        "Model": [audit.model for audit in audits],
        "Accuracy": [percent(audit.accuracy) for audit in audits],
        "Mean set size": [words.number(audit.mean_set_size, 2) for audit in audits],
        "Rows automated": [percent(audit.automation_share) for audit in audits],
        "Its own audit": [words.VERDICTS[audit.verdict] for audit in audits],
    }
    return [(name, old, new) for name, (old, new) in figures.items() if (old, new) != (NONE, NONE)]


def _recall_drops(comparison: ModelComparison) -> list[ClassChange]:
    """Return the classes whose recall dropped significantly, and then those with the largest other drops."""
    significant = comparison.regressions
    lower = [change for change in comparison.classes if (change.after or 0) < (change.before or 0)]
    limit = max(ITEMS_SHOWN, min(len(significant), 5 * ITEMS_SHOWN))
    return [*significant, *(change for change in lower if change not in significant)][:limit]


def _worse_statuses(comparison: ModelComparison) -> list[RuleChange]:
    """Return the requirements whose status got worse, unless they are already listed as not shown."""
    unproven = {rule.before.name for rule in comparison.unproven_rules}
    return [rule for rule in comparison.rules if rule.before.name not in unproven]


def why_uncleared(uncleared: UnclearedClass) -> str:
    rows = count(uncleared.answers, "row")
    if uncleared.merged_into:
        return f"It merges this class into {class_name(uncleared.merged_into)}. The approved model puts {rows} in it."
    if uncleared.reason == "dropped":
        return f"It has no such class. The approved model puts {rows} in it."
    part = "all" if uncleared.given_up == uncleared.answers else f"{uncleared.given_up:,}"
    text = f"It predicts differently on {part} of the {rows} that the approved model puts in this class"
    if uncleared.reason == "lost":
        return f"{text}. The labels show that its recall in this file is lower by a third or more."
    labelled = count(uncleared.labelled, "of those has", "of those have") if uncleared.labelled else "none of those has"
    return f"{text}, and {labelled} a label. The labels do not yet show that little was lost."


def why_unproven(rule: UnprovenRule) -> str:
    if rule.after is None:
        return "The candidate's audit did not test it."
    if rule.reason == "missed":
        return f"The candidate's estimate, {percent(rule.after.estimate)}, misses the target."
    rows = count(rule.after.rows, "labelled row") if rule.after.rows else "no labelled row"
    return f"The candidate's audit has {rows} for it, where the other has {rule.before.rows:,}."


def others_at_risk(changes: list[RequirementChange], unproven: list[UnprovenRule]) -> list[RequirementChange]:
    """Return the requirements at risk that are not listed as unproven already."""
    listed = {(rule.after or rule.before).name for rule in unproven}
    return [change for change in changes if change.risk and change.requirement.name not in listed]


def why_at_risk(change: RequirementChange) -> str:
    span = f"from {percent(change.before)} to {percent(change.after)}"
    if change.risk == "missed":
        return f"Its estimate goes {span}, which misses the target."
    if change.risk == "leaning":
        flips = f"worse on {count(change.lost, 'labelled row')} and better on {change.gained:,}"
        return f"The candidate does {flips}, and its estimate goes {span}."
    text = "Too few labels count towards it to rule out a drop by a quarter."
    if change.unlabelled:
        text += f" The models differ on {count(change.unlabelled, 'unlabelled row')} that could decide it."
    return text


def summary(comparison: ModelComparison, folder: Path) -> str:
    """Return the comparison as text for the terminal."""
    rows = f"{comparison.rows:,}, of which {comparison.compared_rows:,} have the same label in both audits"
    fields = [("Rows", rows), *((name, f"{old}, then {new}") for name, old, new in _side_by_side(comparison))]
    if comparison.accuracy_change is not None:
        span = points_between(comparison.low, comparison.high)
        fields.append(("Change", f"{points(comparison.accuracy_change, signed=True)} (95% interval {span})"))
    flipped = f"{count(comparison.lost, 'row')} from right to wrong, {comparison.gained:,} the other way"
    fields.append(("Flipped", flipped))
    for drop in comparison.regressions[:ITEMS_SHOWN]:
        counts = f"with {count(drop.lost, 'row')} lost and {drop.gained:,} gained"
        size = counts if drop.before is None else f"from {percent(drop.before)} to {percent(drop.after)}"
        fields.append(("Dropped", f"recall of {drop.label}, {size}"))
    for uncleared in comparison.uncleared[:ITEMS_SHOWN]:
        fields.append(("Not cleared", f"{uncleared.label}. {why_uncleared(uncleared)}"))
    for unproven in comparison.unproven_rules[:ITEMS_SHOWN]:
        fields.append(("Not shown", f"{requirement_title(unproven.before)}. {why_unproven(unproven)}"))
    for change in comparison.requirements[:ITEMS_SHOWN]:
        outcome = f"{percent(change.before)}, then {percent(change.after)}: {OUTCOMES[change.outcome][0].lower()}"
        fields.append(("Requirement", f"{requirement_title(change.requirement)}: {outcome}"))
    for rule in _worse_statuses(comparison)[:ITEMS_SHOWN]:
        fields.append(("Status", f"{requirement_title(rule.after)}: {rule.before.status}, then {rule.after.status}"))
    lines = [*banner_lines(_banner(comparison)), "", *aligned(fields), *paragraphs(comparison.notes)]
    if comparison.verdict in ("better", "no_worse"):
        lines += ["", "`confide-audit calibrate --supersedes OLD_BASELINE --reason TEXT` records the replacement."]
    elif comparison.to_label:
        lines += ["", f"Rows to label next: {folder / TO_LABEL_FILE}, which `run` takes as one more --labels."]
    return "\n".join(lines)


def write_comparison(comparison: ModelComparison, folder: Path, *, pdf: bool) -> None:
    """Write the reports into `folder`, which already holds comparison.json."""
    blocking = [("Not shown", rule.before, why_unproven(rule)) for rule in comparison.unproven_rules]
    for change in others_at_risk(comparison.requirements, comparison.unproven_rules):
        blocking.append(("At risk", change.requirement, why_at_risk(change)))
    values = {
        "comparison": comparison,
        "banner": _banner(comparison),
        "side_by_side": _side_by_side(comparison),
        "recall_drops": _recall_drops(comparison),
        "uncleared": {uncleared.label: why_uncleared(uncleared) for uncleared in comparison.uncleared},
        "blocking_requirements": blocking,
        "outcomes": OUTCOMES,
        "worse_statuses": _worse_statuses(comparison),
    }
    write_pages("comparison.html", values, folder / COMPARISON_FILE, comparison.created, pdf=pdf)
