"""Decides whether the candidate may replace the approved model, and builds the comparison's record."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
from polars import selectors

from auditor.commands.compare.changes import Changes, measure_changes, paired_verdict
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows
from auditor.commands.compare.rules import MatchedRule, match_rules, unproven_rules, worsened_rules
from auditor.commands.compare.wording import Grounds, next_step, summary
from auditor.core.phrases import class_names, count, names
from auditor.core.records.base import Source
from auditor.core.records.comparison import ComparedAudit, ComparisonVerdict, FlippedRow, ModelComparison
from auditor.core.records.rows import SLICE
from auditor.report import words

EXAMPLES = 8
BIASED_LABELS = ("labels_not_representative", "labels_missing")
COPIED_LABELS = ("too_good",)


def judge_models(
    old: OpenedAudit, new: OpenedAudit, paired: PairedRows, margin: float
) -> tuple[ModelComparison, pl.DataFrame]:
    """Return the comparison without its examples, and the rows to label next."""
    old, new = _with_safe_slices(old, new), _with_safe_slices(new, old)
    audits = {"approved model": old, "candidate": new}
    copied = [name for name, audit in audits.items() if _has_finding(audit, COPIED_LABELS)]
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
        maybe_biased=_has_finding(old, BIASED_LABELS) or _has_finding(new, BIASED_LABELS),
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
        summary=summary(grounds),
        next_step=next_step(grounds, new.result.verdict),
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
        old=_summarise(old, changes.accuracies[0]),
        new=_summarise(new, changes.accuracies[1]),
        regressions=changes.regressions,
        uncleared=changes.uncleared,
        classes=changes.classes,
        rules=rules,
        unproven_rules=unproven,
        requirements=changes.requirements,
        examples=[],
        notes=[*paired.notes, *paired.task_notes, *_notes(old, new, paired, changes, matched)],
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


def _has_finding(audit: OpenedAudit, checks: tuple[str, ...]) -> bool:
    return any(finding.check in checks and finding.counts for finding in audit.result.findings)


def _without_labels(paired: PairedRows) -> PairedRows:
    columns = {"label", paired.label_column, "old_right", "new_right"}
    nulls = [pl.lit(None, paired.rows.schema[name]).alias(name) for name in columns]
    return replace(paired, rows=paired.rows.with_columns(*nulls, unlabelled=True), notes=[])


def _notes(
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


def _summarise(audit: OpenedAudit, accuracy: float | None) -> ComparedAudit:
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


def with_examples(comparison: ModelComparison, rows: pl.DataFrame, paired: PairedRows) -> ModelComparison:
    """Add some of the lost `rows`, which have their texts. Those of regressed and uncleared classes come first.

    Classes take turns, each with the row that the approved model found most typical.
    """
    named = [each.label for each in comparison.regressions] + [each.label for each in comparison.uncleared]
    lost = rows.filter(LOST).unique("group", keep="first", maintain_order=True)
    ranked = lost.sort("old_credibility", descending=True, maintain_order=True)
    turn = pl.int_range(pl.len()).over("label")
    first = ranked.sort(~paired.misses_any(named), turn, maintain_order=True).head(min(EXAMPLES, comparison.lost))
    examples = [
        FlippedRow(id=row["id"], text=row["text"], label=row["label"], before=row["old"], after=row["new"])
        for row in first.iter_rows(named=True)
    ]
    return comparison.model_copy(update={"examples": examples})
