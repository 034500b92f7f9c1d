"""Decides whether the candidate may replace the approved model, and writes the reasons into the comparison's record."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl
from polars import selectors

from auditor.commands.compare.changes import Changes, measure_changes, paired_verdict
from auditor.commands.compare.flips import LEVEL
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows
from auditor.commands.compare.requirements import MatchedRule, match_rules, unproven_rules, worsened_rules
from auditor.core.metrics import METRICS
from auditor.core.phrases import class_name, class_names, count, measure_name, names, percent, points
from auditor.core.records.base import Source
from auditor.core.records.comparison import (
    ComparedAudit,
    ComparisonVerdict,
    ModelComparison,
    RuleChange,
    UnprovenRule,
)
from auditor.core.records.result import Verdict
from auditor.core.records.rows import SLICE
from auditor.report import words
from auditor.report.comparison import others_at_risk, why_at_risk, why_uncleared, why_unproven

BIASED_LABELS = ("labels_not_representative", "labels_missing")
REPLACE = "The candidate may replace the approved model. Make its baseline the successor of the approved one."
KEEP = "Keep the approved model for now."


@dataclass(frozen=True)
class Grounds:
    """The verdict, and all that it rests on."""

    verdict: ComparisonVerdict
    changes: Changes
    broken: list[RuleChange]
    unproven: list[UnprovenRule]
    copied: list[str]  # the models whose audits found that the labels may be their own predictions
    margin: float


def judge_models(
    old: OpenedAudit, new: OpenedAudit, paired: PairedRows, margin: float
) -> tuple[ModelComparison, pl.DataFrame]:
    """Return the comparison without its examples, and the rows to label next."""
    old, new = _with_safe_slices(old, new), _with_safe_slices(new, old)
    audits = {"approved model": old, "candidate": new}
    copied = [name for name, audit in audits.items() if audit.has_finding("too_good")]
    if copied:
        paired = _without_labels(paired)
    slices = new.rows.select(selectors.starts_with(SLICE))
    rows = paired.rows.join(new.rows.select("row", *slices.columns), on="row", maintain_order="left")
    groups = {name for column in slices for name in column.unique()}
    requirements = old.result.requirements, new.result.requirements
    matched = [] if copied else match_rules(*requirements, paired.new_names, new.classes, groups)
    changes = measure_changes(
        replace(paired, rows=rows),
        [rule for rule in matched if rule.is_paired],
        maybe_biased=old.has_finding(*BIASED_LABELS) or new.has_finding(*BIASED_LABELS),
        same_model=_is_same_model(old, new, rows),
    )
    to_label = changes.to_label.clear() if copied else changes.to_label
    rules, unproven = worsened_rules(matched), unproven_rules(matched)
    broken = [rule for rule in rules if (rule.before.status, rule.after.status) == ("met", "broken")]
    verdict: ComparisonVerdict = "worse" if broken else paired_verdict(changes, margin)
    if unproven and verdict != "worse":
        verdict = "undecided"
    grounds = Grounds(verdict, changes, broken, unproven, copied, margin)
    low, high = changes.overall.interval if changes.overall else (None, None)
    comparison = ModelComparison(
        verdict=verdict,
        summary=_summary_text(grounds),
        next_step=_next_step(grounds, new.result.verdict),
        created=datetime.now(UTC),
        margin=margin,
        accuracy_change=changes.accuracy_change,
        low=low,
        high=high,
        rows=rows.height,
        compared_rows=rows["label"].count(),
        lost=rows.filter(LOST).height,
        gained=rows.filter(GAINED).height,
        to_label=to_label.height,
        old=_compared_audit(old, changes.accuracies[0]),
        new=_compared_audit(new, changes.accuracies[1]),
        regressions=changes.regressions,
        uncleared=changes.uncleared,
        classes=changes.classes,
        rules=rules,
        unproven_rules=unproven,
        requirements=changes.requirements,
        examples=[],
        notes=[*paired.notes, *paired.task_notes, *_caveats(old, new, paired, changes, matched)],
    )
    return comparison, to_label


def _with_safe_slices(audit: OpenedAudit, other: OpenedAudit) -> OpenedAudit:
    """If only the other audit is redacted, withhold the slice values that it lacks, since they may be row texts."""
    if other.shows_text or not audit.shows_text:
        return audit
    slices, safe = ({rule.slice for rule in one.result.requirements if rule.slice} for one in (audit, other))
    unchecked = sorted(slices - safe)
    withheld = {name: f"{name.partition('=')[0]}=(withheld {number})" for number, name in enumerate(unchecked, 1)}
    requirements = [
        rule.model_copy(update={"slice": withheld[rule.slice]}) if rule.slice in withheld else rule
        for rule in audit.result.requirements
    ]
    return replace(
        audit,
        result=audit.result.model_copy(update={"requirements": requirements}),
        rows=audit.rows.with_columns(selectors.starts_with(SLICE).replace(withheld)),
    )


def _is_same_model(old: OpenedAudit, new: OpenedAudit, rows: pl.DataFrame) -> bool:
    """Return whether the audits have the same thresholds, and give every row the same prediction and credibility."""
    differs = pl.col("disagree") | (pl.col("credibility") != pl.col("old_credibility"))
    return old.result.thresholds == new.result.thresholds and rows.filter(differs).is_empty()


def _without_labels(paired: PairedRows) -> PairedRows:
    columns = {"label", paired.label_column, "old_right", "new_right"}
    nulls = [pl.lit(None, paired.rows.schema[name]).alias(name) for name in columns]
    return replace(paired, rows=paired.rows.with_columns(*nulls, unlabelled=True), notes=[])


def _caveats(
    old: OpenedAudit, new: OpenedAudit, paired: PairedRows, changes: Changes, matched: list[MatchedRule]
) -> list[str]:
    notes = []
    for has, lacks, model in ((old, new, "The candidate"), (new, old, "The approved model")):
        if lacking := sorted(has.classes - lacks.classes - paired.renamed):
            classes = class_names(lacking, most=6)
            notes.append(f"{model} lacks {classes}. A row whose label a model lacks counts as wrong for it.")
    judged = {rule.before.name for rule in unproven_rules(matched)}
    unmatched = [rule.before for rule in matched if rule.before and not rule.after and not rule.is_paired]
    if untested := list(dict.fromkeys(before.rule for before in unmatched if before.name not in judged)):
        notes.append(f"The candidate's audit did not test {names(untested)}, so this comparison does not either.")
    if changes.accuracy_change is not None and paired.rows["unlabelled"].any():
        notes.append(
            "Labels are weighted by the two models' predictions, which are known for every row. So a figure here can "
            "differ from an audit's own."
        )
    if changes.skipped:
        notes.append(
            f"{count(changes.skipped, 'row was', 'rows were')} left blank between labelled rows of the sheet. Such a "
            "row may be a hard one, so the interval allows for either model being right on it."
        )
    if old.result.alpha != new.result.alpha:
        notes.append("The audits have different coverage targets, so their set sizes cannot be compared.")
    return notes


def _compared_audit(audit: OpenedAudit, accuracy: float | None) -> ComparedAudit:
    result, first = audit.result, audit.result.predictors[0]
    return ComparedAudit(
        folder=Source(name=str(audit.folder), path=str(audit.folder.resolve()), sha256=audit.sha256),
        model=words.model_with_version(result),
        data=words.data_name(result),
        verdict=result.verdict,
        accuracy=accuracy,
        alpha=result.alpha,
        coverage=first.coverage,
        mean_set_size=first.mean_set_size,
        automation_share=result.automation.share if result.automation else None,
    )


def _summary_text(grounds: Grounds) -> str:
    if grounds.copied:
        return f"The labels may be the {grounds.copied[0]}'s own predictions, so they cannot show which model is right."
    sentences = []
    if grounds.broken:
        measures = names([measure_name(rule.after) for rule in grounds.broken], most=2)
        sentences.append(f"The candidate breaks requirements that the approved model met: {measures}.")
    if grounds.changes.regressions:
        worst, *others = grounds.changes.regressions
        span = "" if worst.before is None else f" from {percent(worst.before)} to {percent(worst.after)}"
        more = f", and {count(len(others), 'other class drops', 'other classes drop')} too" if others else ""
        sentences.append(f"Recall of {class_name(worst.label)} drops{span}{more}.")
    sentences += _moved_requirements(grounds.changes, "worse")
    if grounds.verdict != "worse":
        sentences += _obstacle_sentences(grounds) + _moved_requirements(grounds.changes, "better")
    sentences += _accuracy_sentences(grounds)
    if grounds.verdict in ("better", "no_worse"):
        sentences.append("No class is shown to be worse.")
    return " ".join(sentences)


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


def _obstacle_sentences(grounds: Grounds) -> list[str]:
    """Return sentences on the classes and requirements that block approval."""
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


def _accuracy_sentences(grounds: Grounds) -> list[str]:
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


def _next_step(grounds: Grounds, audit_verdict: Verdict) -> str:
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
