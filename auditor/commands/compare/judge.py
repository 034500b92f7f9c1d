"""May the candidate replace the approved model?"""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
from polars import selectors

from auditor.commands.compare.changes import Changes, by_the_rows, measure_changes
from auditor.commands.compare.label_lists import LABELS_OF, NEW_ANSWERS
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows
from auditor.commands.compare.rules import FollowedRule, follow_rules, unproven_rules, worsened_rules
from auditor.commands.compare.wording import Grounds, next_step, summary
from auditor.core.disclosure import Disclosure
from auditor.core.phrases import class_names, count, names
from auditor.core.records.base import Source
from auditor.core.records.comparison import ComparedAudit, ComparisonVerdict, FlippedRow, ModelComparison
from auditor.core.records.rows import SLICE
from auditor.report import words

EXAMPLES = 8
UNFAIR_LABELS = ("labels_not_representative", "labels_missing")
OWN_ANSWERS = ("too_good",)


def judge_models(
    old: OpenedAudit, new: OpenedAudit, paired: PairedRows, margin: float
) -> tuple[ModelComparison, pl.DataFrame]:
    """The comparison without its examples, and the rows to label next."""
    old, new = _with_safe_slices(old, new), _with_safe_slices(new, old)
    copied = [name for name, audit in (("approved model", old), ("candidate", new)) if _found(audit, OWN_ANSWERS)]
    if copied:
        paired = _without_labels(paired)
    doubted = any(_found(each, UNFAIR_LABELS) for each in (old, new))
    slices = new.rows.select(selectors.starts_with(SLICE))
    rows = paired.rows.join(new.rows.select("row", *slices.columns), on="row", maintain_order="left")
    groups = {name for column in slices for name in column.unique()}
    requirements = old.result.requirements, new.result.requirements
    followed = [] if copied else follow_rules(*requirements, paired.new_names, new.classes, groups)
    changes = measure_changes(
        replace(paired, rows=rows),
        [each for each in followed if each.is_paired],
        doubted=doubted,
        same_model=_is_same_model(old, new, rows),
    )
    to_label = changes.to_label.clear() if copied else changes.to_label
    rules, unproven = worsened_rules(followed), unproven_rules(followed)
    broken = [each for each in rules if (each.before.status, each.after.status) == ("met", "broken")]
    verdict: ComparisonVerdict = "worse" if broken else by_the_rows(changes, margin)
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
        old=_described(old, changes.accuracies[0]),
        new=_described(new, changes.accuracies[1]),
        regressions=changes.regressions,
        uncleared=changes.uncleared,
        classes=changes.classes,
        rules=rules,
        unproven_rules=unproven,
        requirements=changes.requirements,
        examples=[],
        notes=[*paired.notes, *_notes(old, new, paired, changes, followed)],
    )
    return comparison, to_label


def _with_safe_slices(audit: OpenedAudit, other: OpenedAudit) -> OpenedAudit:
    """If only the other audit is redacted, withhold the slice values that it lacks, since they may be row texts."""
    shows_text, other_shows_text = (Disclosure.of(each.result.record.settings).shows_text for each in (audit, other))
    if other_shows_text or not shows_text:
        return audit
    ours, theirs = ({each.slice for each in one.result.requirements if each.slice} for one in (audit, other))
    unchecked = sorted(ours - theirs)
    withheld = {name: f"{name.partition('=')[0]}=(withheld {number})" for number, name in enumerate(unchecked, 1)}
    requirements = [
        each.model_copy(update={"slice": withheld[each.slice]}) if each.slice in withheld else each
        for each in audit.result.requirements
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


def _found(audit: OpenedAudit, checks: tuple[str, ...]) -> bool:
    return any(each.check in checks and each.counts for each in audit.result.findings)


def _without_labels(paired: PairedRows) -> PairedRows:
    nulls = [
        pl.lit(None, paired.rows.schema[name]).alias(name)
        for name in ("label", "labels", "old_right", "new_right")
        if name in paired.rows
    ]
    return replace(paired, rows=paired.rows.with_columns(*nulls, unlabelled=True), notes=[])


def _notes(
    old: OpenedAudit,
    new: OpenedAudit,
    paired: PairedRows,
    changes: Changes,
    followed: list[FollowedRule],
) -> list[str]:
    notes = ["A row counts as right only if its predictions are exactly its labels."] * paired.multi_label
    for has, lacks, which in ((old, new, "The candidate lacks"), (new, old, "The approved model lacks")):
        if only := sorted(has.classes - lacks.classes - paired.renamed):
            notes.append(
                f"{which} {class_names(only, most=6)}. A row whose label a model lacks counts as wrong for it."
            )
    judged = {each.before.name for each in unproven_rules(followed)}
    lacking = [each.before for each in followed if each.before and not each.after and not each.is_paired]
    untested = [each.rule for each in lacking if each.name not in judged]
    if untested:
        rules = names(list(dict.fromkeys(untested)))
        notes.append(f"The candidate's audit did not test {rules}, so this comparison does not either.")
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


def _described(audit: OpenedAudit, accuracy: float | None) -> ComparedAudit:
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


def with_examples(comparison: ModelComparison, rows: pl.DataFrame) -> ModelComparison:
    """Those of fallen and uncleared classes come first. `rows` have their texts.

    Classes take turns, each with the row that the approved model found most typical.
    """
    named = [each.label for each in comparison.regressions] + [each.label for each in comparison.uncleared]
    lost = rows.filter(LOST).unique("group", keep="first", maintain_order=True)
    ranked = lost.sort("old_credibility", descending=True, maintain_order=True)
    turn = pl.int_range(pl.len()).over("label")
    concerned = pl.col("label").is_in(named)
    if "labels" in rows:
        concerned = LABELS_OF.list.set_difference(NEW_ANSWERS).list.eval(pl.element().is_in(named)).list.any()
    first = ranked.sort(~concerned, turn, maintain_order=True).head(min(EXAMPLES, comparison.lost))
    examples = [
        FlippedRow(id=row["id"], text=row["text"], label=row["label"], before=row["old"], after=row["new"])
        for row in first.iter_rows(named=True)
    ]
    return comparison.model_copy(update={"examples": examples})
