"""Puts a comparison's verdict into words: each reason against the candidate, with its own action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.checks.rules import is_stability
from auditor.commands.compare.changes import Changes
from auditor.commands.compare.flips import LEVEL
from auditor.core.metrics import METRICS
from auditor.core.phrases import (
    class_name,
    class_names,
    count,
    limit_text,
    measure_name,
    names,
    percent,
    points,
    points_between,
)
from auditor.core.records.comparison import (
    ComparisonVerdict,
    RequirementChange,
    RuleChange,
    UnclearedClass,
    UnprovenRule,
)
from auditor.core.records.figures import Requirement
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Verdict
from auditor.report.comparison import CONSEQUENCES
from auditor.report.comparison_tables import why_at_risk, why_uncleared, why_unproven
from auditor.report.naming import first_as_subject, short_names, with_short_labels
from auditor.report.words import p_equals

REPLACE = "The candidate may replace the approved model. Make its baseline the successor of the approved one."
PERTURB_MORE = "Audit both models with --perturb on more rows, which --perturb-rows sets, and compare again."
NAMED = 3


@dataclass(frozen=True)
class Grounds:
    """The verdict, and all that it rests on."""

    verdict: ComparisonVerdict
    changes: Changes
    broken: list[RuleChange]
    unproven: list[UnprovenRule]
    copied: list[str]  # the models whose audits found that the labels may be their own predictions
    margin: float
    rechecked: bool


def explain_verdict(grounds: Grounds, audit_verdict: Verdict) -> tuple[list[Reason], str, str]:
    """Return the reasons against the candidate, the summary and the next step, given its own audit's verdict."""
    if grounds.verdict in ("better", "no_worse"):
        caution = "" if audit_verdict in ("pass", "warn") else " First read why its own audit does not pass."
        return [], " ".join(_approval_sentences(grounds)), REPLACE + caution
    reasons = list(_failures(grounds) if grounds.verdict == "worse" else _obstacles(grounds))
    actions = dict.fromkeys(reason.action for reason in reasons)
    summary = " ".join(reason.sentences for reason in reasons)
    return reasons, summary, " ".join([CONSEQUENCES[grounds.verdict], *actions])


def _approval_sentences(grounds: Grounds) -> Iterator[str]:
    changes = grounds.changes
    accuracy_rises = changes.overall is not None and changes.overall.p_rise <= LEVEL
    stated = {("accuracy", None, None)} if accuracy_rises else set()
    better = [change for change in changes.requirements_that_are("better") if _key(change.requirement) not in stated]
    if better:
        first, *others = better
        more = f", and so {'do' if others[1:] else 'does'} {count(len(others), 'other requirement')}" if others else ""
        yield f"The {measure_name(first.requirement)} gets better, {_span(first.before, first.after)}{more}."
    if accuracy_rises:
        yield f"Accuracy rises{_by_points(changes.accuracy_change)}."
    else:
        yield f"The change in accuracy is not significant. A drop of {points(grounds.margin)} is ruled out."
    yield "No class is shown to be worse."


def _failures(grounds: Grounds) -> Iterator[Reason]:
    """Yield the reasons why the candidate is worse. A requirement that another reason covers is not repeated."""
    changes, overall = grounds.changes, grounds.changes.overall
    stated = {_key(rule.after) for rule in grounds.broken}
    stated |= {("recall", change.label, None) for change in changes.regressions}
    if grounds.broken:
        yield _broken_reason(grounds.broken)
    if changes.regressions:
        yield _regression_reason(changes)
    if overall and overall.p_drop <= LEVEL:
        stated.add(("accuracy", None, None))
        detail = f"The 95% interval is {points_between(*overall.interval)} points ({p_equals(overall.p_drop)})."
        action = "Read the rows that went from right to wrong, and train the candidate again."
        yield Reason.failure(f"Accuracy drops{_by_points(changes.accuracy_change)}", detail, action)
    if worse := [change for change in changes.requirements_that_are("worse") if _key(change.requirement) not in stated]:
        yield _worse_requirements_reason(worse)


def _worse_requirements_reason(worse: list[RequirementChange]) -> Reason:
    first, rules = worse[0], [change.requirement for change in worse]
    flips = f"with {count(first.lost, 'row')} worse and {first.gained:,} better"
    file = "the candidate's perturbed.parquet" if is_stability(first.requirement) else "flipped.parquet"
    return Reason.failure(
        f"The candidate is significantly worse on {_measures(rules)}",
        f"{first_as_subject(rules)} goes {_span(first.before, first.after)}, {flips}.",
        f"Find those rows in {file}, and correct the candidate where it is wrong on them.",
    )


def _broken_reason(broken: list[RuleChange]) -> Reason:
    first, which = broken[0], "a requirement" if len(broken) == 1 else count(len(broken), "requirement")
    rules, span = [rule.after for rule in broken], _span(first.before.estimate, first.after.estimate)
    return Reason.failure(
        f"The candidate breaks {which} that the approved model met: {_measures(rules)}",
        f"{first_as_subject(rules)} goes {span} in the two audits, and must be {limit_text(first.after)}.",
        "Improve the candidate until it meets every rule, or agree on a rule that it can meet.",
    )


def _regression_reason(changes: Changes) -> Reason:
    worst, labels = changes.regressions[0], [change.label for change in changes.regressions]
    short = short_names(labels)
    title, subject, which = f"Recall of {class_name(short[0])} drops", "It", "this class"
    if labels[1:]:
        title, which = f"Recall drops for {class_names(short, NAMED)}", "these classes"
        subject = f"For {class_name(short[0])} it"
    span = "drops" if worst.before is None else f"goes {_span(worst.before, worst.after)}"
    flips = f"{count(worst.lost, 'row')} lost and {worst.gained:,} gained ({p_equals(worst.p_adjusted or 0)})"
    action = f"Read the lost rows of {which}, and train on more rows like them."
    if lacking := short_names(removed.label for removed in changes.uncleared if removed.label in labels):
        action = f"The candidate lacks {class_names(lacking, NAMED)}. Train it with every class that is still needed."
    return Reason.failure(title, f"{subject} {span}, with {flips}.", action)


def _obstacles(grounds: Grounds) -> Iterator[Reason]:
    """Yield the reasons why the candidate cannot be approved yet. What more labels cannot fix comes first."""
    changes, overall = grounds.changes, grounds.changes.overall
    if grounds.copied:
        yield Reason.warning(
            f"The labels may be the {grounds.copied[0]}'s own predictions",
            "They cannot show which model is right.",
            "Audit both models with labels that people gave without seeing a prediction, and compare again.",
        )
        return
    yield from _class_obstacles(grounds)
    yield from _rule_obstacles(grounds)
    margin, action = points(grounds.margin), _labelling_action(grounds)
    if overall is None:
        yield Reason.warning(
            "No row has the same label in both audits", "Neither model can be shown to be right.", action
        )
    elif overall.p_rise > LEVEL and overall.interval[0] <= -grounds.margin:
        detail = f"The 95% interval of the change is {points_between(*overall.interval)} points."
        if changes.accuracy_change is None:
            labels = "trusted labels" if grounds.rechecked else "labels"
            detail = f"The {labels} are not a representative sample of the rows on which the models disagree."
        yield Reason.warning(f"These labels cannot rule out a drop in accuracy of {margin}", detail, action)


def _class_obstacles(grounds: Grounds) -> Iterator[Reason]:
    def having(*reasons: str) -> list[UnclearedClass]:
        return [blocked for blocked in grounds.changes.uncleared if blocked.reason in reasons]

    def obstacle(classes: list[UnclearedClass], action: str) -> Reason:
        labels = short_names(blocked.label for blocked in classes)
        title = f"The candidate is not cleared for {class_names(labels, NAMED)}"
        subject = f"For {class_name(labels[0])}: " if classes[1:] else ""
        return Reason.warning(title, subject + why_uncleared(classes[0]), action)

    if removed := having("merged", "dropped"):
        action = f"Decide whether you mean to do without {'these classes' if removed[1:] else 'this class'}."
        if any(gone.reason == "dropped" and gone.given_up and not gone.lost for gone in removed):
            action += " If a class was only renamed, audit with --label-map and with labels for some of its rows."
        yield obstacle(removed, action)
    if lost := having("lost"):
        retrain = "Train the candidate again, or compare on a larger file."
        yield obstacle(lost, f"Read the rows that went from right to wrong. {retrain}")
    if unsure := having("few_labels"):
        yield obstacle(unsure, _labelling_action(grounds, [blocked.label for blocked in unsure]))


def _rule_obstacles(grounds: Grounds) -> Iterator[Reason]:
    def obstacle(title: str, rules: list[Requirement], why_first: str, action: str) -> Reason:
        subject = f"For {measure_name(with_short_labels(rules)[0])}: " if rules[1:] else ""
        return Reason.warning(f"{title}: {_measures(rules)}", subject + why_first, action)

    if untested := [rule.before for rule in grounds.unproven if rule.reason == "untested"]:
        options = names(list(dict.fromkeys(before.rule for before in untested)))
        if any(METRICS[before.metric].needs == "automation" for before in untested):
            options += ", and with --max-error"
        action = f"Calibrate and audit the candidate with {options}, and compare again."
        yield Reason.warning(f"The candidate's audit did not test the limits on {_measures(untested)}", "", action)
    if unshown := [rule for rule in grounds.unproven if rule.reason != "untested"]:
        rules = [rule.before for rule in unshown]
        larger = "with a further recheck" if grounds.rechecked else "on a larger sample or file"
        action = f"Audit both models {larger} that suits the candidate's rules, and compare again."
        action = _actions_by_metric(rules, action)
        yield obstacle("Not confirmed for the candidate", rules, why_unproven(unshown[0]), action)
    if at_risk := _others_at_risk(grounds):
        rules = [change.requirement for change in at_risk]
        action = _actions_by_metric(rules, _labelling_action(grounds, [rule.label for rule in rules if rule.label]))
        title = "A requirement is at risk" if len(rules) == 1 else f"{len(rules):,} requirements are at risk"
        yield obstacle(title, rules, why_at_risk(at_risk[0]), action)


def _actions_by_metric(rules: list[Requirement], with_labels: str) -> str:
    """Return the action for the rules that labels can decide, and another for those on stability."""
    return " ".join(dict.fromkeys(PERTURB_MORE if is_stability(rule) else with_labels for rule in rules))


def _others_at_risk(grounds: Grounds) -> list[RequirementChange]:
    """Return the requirements at risk that are not listed as unproven already."""
    listed = {(rule.after or rule.before).name for rule in grounds.unproven}
    return [change for change in grounds.changes.requirements if change.risk and change.requirement.name not in listed]


def _labelling_action(grounds: Grounds, labels: Sequence[str] = ()) -> str:
    classes = class_names(short_names(labels), most=2)
    if grounds.changes.to_label.is_empty():
        rows = "rechecked rows" if grounds.rechecked else "labelled rows"
        return f"Audit both models on more {rows}{f' of {classes}' if classes else ''}, and compare again."
    by_whom = ", blind and by the recheck's judge" if grounds.rechecked else ""
    head = f": rows relevant to {classes} come first" if classes else ""
    return f"Have to-label.xlsx labelled from the top{by_whom}{head}. Add it to both audits' labels, and compare again."


def _key(requirement: Requirement) -> tuple[str, str | None, str | None]:
    return requirement.metric, requirement.label, requirement.slice


def _measures(requirements: list[Requirement]) -> str:
    return names(list(dict.fromkeys(map(measure_name, with_short_labels(requirements)))), most=2)


def _span(before: float | None, after: float | None) -> str:
    return f"from {percent(before)} to {percent(after)}"


def _by_points(change: float | None) -> str:
    return "" if change is None else f" by {points(abs(change))}"
