"""The tables of a comparison: key figures, requirements, classes and flipped rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.phrases import class_name, count, exact_percent, percent, points, points_between
from auditor.core.records.comparison import (
    ClassChange,
    ComparedAudit,
    FlippedRow,
    ModelComparison,
    RequirementChange,
    RequirementPair,
    UnclearedClass,
    UnprovenRule,
)
from auditor.core.records.figures import Requirement
from auditor.report import words
from auditor.report.key_figures import two_digits
from auditor.report.naming import NAME_LENGTH
from auditor.report.requirement_table import gloss, rule_text, status_colour
from auditor.report.tables import Cell, Row, Table, interval

APPROVED, CANDIDATE = "Approved", "Candidate"
OUTCOMES = {
    "broken": Cell("Newly broken", style="fail"),
    "worse": Cell("Worse", style="fail"),
    "unproven": Cell("Not confirmed", style="warn"),
    "at_risk": Cell("At risk", style="warn"),
    "better": Cell("Better", style="pass"),
    "no_change": Cell("Not significant"),
    "unpaired": Cell("Not paired"),
}
"""What the comparison makes of a requirement, the most worrying first."""
NOT_CLEARED = Cell("Not cleared", style="warn")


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


def _row_noun(requirement: Requirement) -> str:
    return "perturbed row" if requirement.metric in KIND_OF_METRIC else "labelled row"


def why_unproven(rule: UnprovenRule) -> str:
    if rule.after is None:
        return "The candidate's audit did not test it."
    if rule.reason == "missed":
        return f"The estimate in the candidate's audit, {percent(rule.after.estimate)}, misses the target."
    noun = _row_noun(rule.after)
    rows = count(rule.after.rows, noun) if rule.after.rows else f"no {noun}"
    return f"The candidate's audit has {rows} for it, where the other has {rule.before.rows:,}."


def why_at_risk(change: RequirementChange) -> str:
    span = f"from {percent(change.before)} to {percent(change.after)}"
    if change.risk == "missed":
        return f"On the compared rows it goes {span}, which misses the target."
    if change.risk == "leaning":
        flips = f"worse on {count(change.lost, _row_noun(change.requirement))} and better on {change.gained:,}"
        return f"The candidate does {flips}. On the compared rows it goes {span}."
    text = f"Too few {_row_noun(change.requirement)}s count towards it to rule out a drop by a quarter."
    if change.unlabelled:
        text += f" The models differ on {count(change.unlabelled, 'unlabelled row')} that could decide it."
    return text


def key_figures(comparison: ModelComparison) -> Table:
    """Return both models side by side. Only accuracy is measured on the compared rows, and tested."""
    verdicts = [Cell(words.VERDICTS[audit.verdict], style=audit.verdict) for audit in (comparison.old, comparison.new)]
    own_audit: Row = {"Figure": "Verdict of its own audit", APPROVED: verdicts[0], CANDIDATE: verdicts[1]}
    return Table([_accuracy_row(comparison), *_audit_rows(comparison.old, comparison.new), own_audit], dict, "figure")


def _accuracy_row(comparison: ModelComparison) -> Row:
    old, new = comparison.old.accuracy, comparison.new.accuracy
    return {
        "Figure": comparison.accuracy_name,
        "Measured on": "compared rows",
        APPROVED: words.UNMEASURED if old is None else percent(old),
        CANDIDATE: words.UNMEASURED if new is None else Cell(percent(new), style="strong"),
        "n": words.number(comparison.compared_rows),
    }


def _audit_rows(old: ComparedAudit, new: ComparedAudit) -> Iterator[Row]:
    targets = " and ".join(dict.fromkeys(exact_percent(1 - audit.alpha) for audit in (old, new)))
    names = {
        "macro_f1": Cell("Macro F1", gloss="of the model’s own predictions"),
        "coverage": Cell("Coverage", f"target {targets}"),
        "mean_set_size": Cell("Mean set size"),
        "automation_share": Cell("Automated rows"),
    }
    for key in sorted(old.estimates | new.estimates, key=lambda key: list(names).index(key.partition(":")[0])):
        figure, _, predictor = key.partition(":")
        format_value: Callable[[float], str] = two_digits if figure == "mean_set_size" else percent
        estimates = {APPROVED: old.estimates.get(key), CANDIDATE: new.estimates.get(key)}
        measured = {title: estimate for title, estimate in estimates.items() if estimate}
        yield {
            "Figure": names[figure]._replace(text=", ".join(filter(None, [names[figure].text, predictor]))),
            "Measured on": "its audit’s rows",
            **{
                title: Cell(
                    format_value(estimate.estimate),
                    style="strong" if title == CANDIDATE else "",
                    gloss=interval(estimate.low, estimate.high, format_value),
                )
                for title, estimate in measured.items()
            },
            "n": " and ".join(dict.fromkeys(words.number(estimate.rows) for estimate in measured.values())),
        }


class JudgedPair(NamedTuple):
    pair: RequirementPair
    requirement: Requirement
    change: RequirementChange | None
    outcome: str  # a key of OUTCOMES
    why: str


def judged_pairs(comparison: ModelComparison) -> list[JudgedPair]:
    """Return every requirement of either audit with what the comparison makes of it, the most worrying first."""
    changes = {change.requirement.name: change for change in comparison.requirements}
    unproven = {rule.before.name: rule for rule in comparison.unproven_rules}
    broken = {rule.before.name for rule in comparison.rules if rule.is_newly_broken}

    def judged(pair: RequirementPair) -> JudgedPair:
        before, change = pair.before, changes.get(pair.name)
        outcome: str = change.outcome if change else "unpaired"
        why = why_at_risk(change) if change and change.risk else ""
        if before and before.name in broken:
            outcome, why = "broken", ""
        elif before and before.name in unproven and outcome != "worse":
            outcome, why = "unproven", why_unproven(unproven[before.name])
        return JudgedPair(pair, change.requirement if change else pair.requirement, change, outcome, why)

    def worry(item: JudgedPair) -> tuple[object, ...]:
        rank = min(list(OUTCOMES).index(item.outcome), list(OUTCOMES).index("better"))
        return rank, (item.pair.after or item.requirement).urgency

    return sorted(map(judged, comparison.statuses), key=worry)


def requirements(pairs: list[JudgedPair], limit: int | None) -> Table:
    others = list({(item.requirement.label, item.requirement.slice): item.requirement for item in pairs}.values())

    def row(item: JudgedPair) -> Row:
        rule, change = item.requirement, item.change
        return {
            "Requirement": Cell(rule_text(rule, others), style="strong", gloss=item.why or gloss(rule)),
            APPROVED: _status_cell(item.pair.before, rule),
            CANDIDATE: _status_cell(item.pair.after, rule),
            "Paired change": _change_cell(change),
            "Outcome": OUTCOMES[item.outcome],
        }

    return Table(pairs, row, "requirement", limit)


def _status_cell(requirement: Requirement | None, listed: Requirement) -> Cell:
    if requirement is None:
        return Cell("Not tested")
    status, colour = requirement.status.capitalize(), status_colour(requirement)
    limit = "" if requirement.target == listed.target else f"its limit is {exact_percent(requirement.target)}"
    if requirement.estimate is None:
        return Cell(status, limit, colour, gloss=words.UNMEASURED)
    evidence = words.unbroken(f"{interval(requirement.low, requirement.high)}, n = {requirement.rows:,}")
    return Cell(f"{status}: {percent(requirement.estimate)}", limit, colour, gloss=evidence)


def _change_cell(change: RequirementChange | None) -> Cell:
    """Return the change, with its rows unless the predictions also move the denominator, which can outweigh them."""
    if change is None or change.before is None or change.after is None:
        return Cell()
    rows = f"{change.lost:,}\xa0worse, {change.gained:,}\xa0better"
    has_fixed_rows = change.requirement.metric not in ("precision", "f1")
    return Cell(points(change.after - change.before, signed=True), gloss=rows if has_fixed_rows else "")


def classes(comparison: ModelComparison, limit: int | None) -> Table:
    """Return the change in each class's recall. Those that block approval come first, and unchanged ones last."""
    regressed = {change.label: OUTCOMES["worse"] for change in comparison.regressions}
    outcomes = {uncleared.label: NOT_CLEARED for uncleared in comparison.uncleared} | regressed
    labels = [change.label for change in comparison.classes]

    def row(change: ClassChange) -> Row:
        size = Cell()
        if change.before is not None and change.after is not None:
            difference = f"{100 * (change.after - change.before):+z.1f}"
            size = Cell(difference, style="strong", gloss=points_between(change.low, change.high))
        return {
            "Class": words.shortened_name(change.label, labels, NAME_LENGTH),
            "n": words.number(change.rows),
            APPROVED: percent(change.before),
            CANDIDATE: percent(change.after),
            "Change in points": size,
            "Lost / gained": f"{change.lost:,} / {change.gained:,}",
            "p-value": words.p_value(change.p_adjusted),
            "Outcome": outcomes.get(change.label),
        }

    def rank(change: ClassChange) -> tuple[bool, ...]:
        return change.label not in regressed, change.label not in outcomes, not (change.lost or change.gained)

    return Table(sorted(comparison.classes, key=rank), row, "labelled class", limit)


def uncleared_classes(comparison: ModelComparison, limit: int | None) -> Table:
    labels = [uncleared.label for uncleared in comparison.uncleared]

    def row(uncleared: UnclearedClass) -> Row:
        name = words.shortened_name(uncleared.label, labels, NAME_LENGTH)
        return {"Class": Cell(name, words.one_line(why_uncleared(uncleared), 300), "strong"), "Outcome": NOT_CLEARED}

    return Table(comparison.uncleared, row, "class", limit)


def right_and_wrong(comparison: ModelComparison) -> Table:
    """Return the two-by-two table behind McNemar's test."""
    lost, gained, both_right = comparison.lost, comparison.gained, comparison.both_right or 0
    both_wrong = comparison.compared_rows - both_right - lost - gained
    rows = [
        ("Approved is right", Cell(words.number(both_right)), Cell(words.number(lost), "lost", "strong")),
        ("Approved is wrong", Cell(words.number(gained), "gained", "strong"), Cell(words.number(both_wrong))),
    ]
    titles = ("Compared rows", "Candidate is right", "Candidate is wrong")
    return Table(rows if comparison.compared_rows else [], lambda cells: dict(zip(titles, cells, strict=True)), "row")


def flipped_rows(rows: list[FlippedRow], total: int, limit: int | None, *, lost: bool) -> Table:
    """Return some of the `total` rows that were lost or gained, each with the prediction that is wrong."""

    def row(flipped: FlippedRow) -> Row:
        row_id = f"ID {words.one_line(flipped.id, 40)}"
        title, wrong = ("Candidate’s prediction", flipped.after) if lost else ("Approved prediction", flipped.before)
        return {
            "Row": Cell(flipped.text, row_id, "quote") if flipped.text else row_id,
            "Label": words.one_line(flipped.label, 80),
            title: words.one_line(wrong, 80),
        }

    table = Table(rows, row, "row", limit)
    table.total = total
    return table
