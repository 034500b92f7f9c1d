"""May the candidate replace the approved model?"""

from datetime import UTC, datetime

import polars as pl

from auditor.comparing.changes import Changes, by_the_rows, measure_changes, stands_for_disagreements
from auditor.comparing.paired import RISK
from auditor.comparing.pairing import OpenedAudit, PairedRows
from auditor.phrases import class_name, class_names, count, measure_name, names, percent, points
from auditor.records.base import Source
from auditor.records.comparison import ComparedAudit, ComparisonVerdict, FlippedRow, ModelComparison, RuleChange
from auditor.report import words

STATUSES = ("met", "undecided", "broken")
EXAMPLES = 8
LOST = pl.col("old_right") & ~pl.col("new_right")
GAINED = pl.col("new_right") & ~pl.col("old_right")
TO_LABEL = pl.col("disagree") & pl.col("unlabelled")
REPLACE = "The candidate may replace the approved model. Make its baseline the successor of the approved one."


def judge_models(old: OpenedAudit, new: OpenedAudit, paired: PairedRows, margin: float) -> ModelComparison:
    rows, changes, rules = paired.rows, measure_changes(paired.rows), _worsened_rules(old, new)
    doubted = any(
        each.check == "labels_not_representative" and each.severity != "info" and not each.waived
        for audit in (old, new)
        for each in audit.result.findings
    )
    selective = doubted and not stands_for_disagreements(rows)
    overall, to_label = None if selective else changes.overall, rows.filter(TO_LABEL).height
    broken = [each for each in rules if (each.before.status, each.after.status) == ("met", "broken")]
    verdict: ComparisonVerdict = "worse" if broken else "undecided" if selective else by_the_rows(changes, margin)
    low, high = overall.interval if overall else (None, None)
    regressions = [] if selective else changes.regressions
    return ModelComparison(
        verdict=verdict,
        summary=_summary(verdict, None if selective else changes, broken, margin),
        next_step=_next_step(verdict, to_label, new),
        created=datetime.now(UTC),
        margin=margin,
        accuracy_change=overall.change if overall else None,
        low=low,
        high=high,
        rows=rows.height,
        compared_rows=rows["label"].count(),
        lost=rows.filter(LOST).height,
        gained=rows.filter(GAINED).height,
        to_label=to_label,
        old=_described(old, changes.accuracies[0] if overall else None),
        new=_described(new, changes.accuracies[1] if overall else None),
        regressions=regressions,
        classes=[] if selective else changes.classes,
        rules=rules,
        examples=_examples(rows, [each.label for each in regressions]),
        notes=[*paired.notes, *_notes(old, new, changes, paired.renamed)],
    )


def _worsened_rules(old: OpenedAudit, new: OpenedAudit) -> list[RuleChange]:
    now = {each.name: each for each in new.result.requirements}
    pairs = [RuleChange(before=each, after=now[each.name]) for each in old.result.requirements if each.name in now]
    worse = [each for each in pairs if STATUSES.index(each.after.status) > STATUSES.index(each.before.status)]
    return sorted(worse, key=lambda each: (STATUSES.index(each.before.status), -STATUSES.index(each.after.status)))


def _summary(verdict: ComparisonVerdict, changes: Changes | None, broken: list[RuleChange], margin: float) -> str:
    told = []
    if broken:
        told.append(
            f"The candidate breaks what was met: {names([measure_name(each.after) for each in broken], most=2)}."
        )
    if changes is None:
        return " ".join([*told, "The labelled rows are no fair sample of those on which the models disagree."])
    if (overall := changes.overall) is None:
        return " ".join([*told, "No row has the same label in both audits, so neither model can be shown to be right."])
    if changes.regressions:
        worst, *others = changes.regressions
        more = f", and {count(len(others), 'other class falls', 'other classes fall')} too" if others else ""
        told.append(
            f"Recall of {class_name(worst.label)} falls from {percent(worst.before)} to {percent(worst.after)}{more}."
        )
    way = "falls" if overall.p_fall <= RISK else "rises" if overall.p_rise <= RISK else None
    if way:
        told.append(f"Accuracy {way} by {points(abs(overall.change))}.")
    elif verdict != "worse":
        could = "A fall of" if verdict == "no_worse" else "These labels cannot rule out a fall of"
        told.append(
            f"No change in accuracy is proven. {could} {points(margin)}{' is ruled out' * (verdict == 'no_worse')}."
        )
    return " ".join(told + ["No class is shown to be worse."] * (verdict in ("better", "no_worse")))


def _next_step(verdict: ComparisonVerdict, to_label: int, new: OpenedAudit) -> str:
    if verdict == "worse":
        return "Keep the approved model. Read the rows that went from right to wrong, and train the candidate again."
    if verdict != "undecided":
        return REPLACE + " First read why its own audit does not pass." * (
            new.result.verdict in ("fail", "inconclusive")
        )
    if to_label:
        return (
            f"Have the {count(to_label, 'row')} labelled on which the models disagree, from the top of the list. "
            "Audit both models with those labels, and compare again."
        )
    return "Keep the approved model for now. Audit both models on more labelled rows, and compare again."


def _notes(old: OpenedAudit, new: OpenedAudit, changes: Changes, renamed: set[str]) -> list[str]:
    notes = []
    for has, lacks, which in ((old, new, "The candidate lacks"), (new, old, "The approved model lacks")):
        if only := sorted(has.classes - lacks.classes - renamed):
            notes.append(
                f"{which} {class_names(only, most=6)}. A row whose label a model lacks counts as wrong for it."
            )
    tested = {each.name for each in new.result.requirements}
    if untested := list(dict.fromkeys(each.rule for each in old.result.requirements if each.name not in tested)):
        notes.append(f"The candidate's audit did not test {names(untested)}, so this comparison does not either.")
    if changes.reweighed:
        notes.append(
            "Rows on which the models disagree, and rows on which they agree, were each weighed to their share of "
            "the file."
        )
    if old.result.alpha != new.result.alpha:
        notes.append("The audits promise different coverage, so their set sizes cannot be compared.")
    return notes


def _described(audit: OpenedAudit, accuracy: float | None) -> ComparedAudit:
    result, first = audit.result, audit.result.predictors[0]
    version = result.record.settings.get("model_version")
    return ComparedAudit(
        folder=Source(name=str(audit.folder), path=str(audit.folder.resolve()), sha256=audit.sha256),
        model=", version ".join(filter(None, [words.model_name(result) or "logged scores", version])),
        data=words.data_name(result),
        verdict=result.verdict,
        accuracy=accuracy,
        alpha=result.alpha,
        coverage=first.coverage,
        mean_set_size=first.mean_set_size,
        automation_share=result.automation.share if result.automation else None,
    )


def _examples(rows: pl.DataFrame, fallen: list[str]) -> list[FlippedRow]:
    """Of the fallen classes first. Classes take turns, each with the row that the approved model found most typical."""
    lost = rows.filter(LOST).unique("group", keep="first", maintain_order=True)
    ranked = lost.sort("old_credibility", descending=True, maintain_order=True)
    turn = pl.int_range(pl.len()).over("label")
    first = ranked.sort(~pl.col("label").is_in(fallen), turn, maintain_order=True).head(EXAMPLES)
    return [
        FlippedRow(id=row["id"], text=row["text"], label=row["label"], before=row["old"], after=row["new"])
        for row in first.iter_rows(named=True)
    ]
