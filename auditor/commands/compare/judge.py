"""Decides whether the candidate may replace the approved model, and builds the comparison's record."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
from polars import selectors

from auditor.commands.compare.changes import Changes, measure_changes, paired_verdict
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows
from auditor.commands.compare.reasons import Grounds, explain_verdict
from auditor.commands.compare.requirements import MatchedRule, match_rules, unproven_rules, worsened_rules
from auditor.commands.compare.stability import pair_perturbed
from auditor.commands.compare.strata import OWN_WEIGHT
from auditor.core.phrases import class_names, count, names
from auditor.core.records.base import Source
from auditor.core.records.comparison import ComparedAudit, ComparisonVerdict, ModelComparison, RequirementPair
from auditor.core.records.estimates import Estimate
from auditor.core.records.figures import Ranged
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.report import words
from auditor.report.naming import classifier_sha256
from auditor.report.tasks import task_wording

BIASED_LABELS = ("labels_not_representative", "labels_missing")


def judge_models(
    old: OpenedAudit, new: OpenedAudit, paired: PairedRows, margin: float
) -> tuple[ModelComparison, pl.DataFrame]:
    """Return the comparison without its examples, and the rows to label next."""
    audits = {"approved model": old, "candidate": new}
    copied = [name for name, audit in audits.items() if audit.has_finding("too_good")]
    if copied:
        paired = _without_labels(paired)
    slices = new.rows.select(selectors.starts_with(SLICE))
    own_weight = selectors.by_name(OWN_WEIGHT, require_all=False)
    rows = paired.rows.join(new.rows.select("row", *slices.columns, own_weight), on="row", maintain_order="left")
    groups = {name for column in slices for name in column.unique()}
    requirements = old.result.requirements, new.result.requirements
    perturbed = pair_perturbed(old, new)
    all_rules = match_rules(*requirements, paired.new_names, new.classes, groups, perturbed)
    matched = [] if copied else all_rules
    changes = measure_changes(
        replace(paired, rows=rows),
        [rule for rule in matched if rule.is_paired],
        perturbed,
        maybe_biased=old.has_finding(*BIASED_LABELS) or new.has_finding(*BIASED_LABELS),
        same_model=_is_same_model(old, new, rows),
    )
    to_label = changes.to_label.clear() if copied else changes.to_label
    rules, unproven = worsened_rules(matched), unproven_rules(matched)
    broken = [rule for rule in rules if rule.is_newly_broken]
    verdict: ComparisonVerdict = "worse" if broken else paired_verdict(changes, margin)
    if unproven and verdict != "worse":
        verdict = "undecided"
    grounds = Grounds(verdict, changes, broken, unproven, copied, margin, new.is_rechecked)
    reasons, summary, next_step = explain_verdict(grounds, new.result.verdict)
    p_drop, p_rise, (low, high) = changes.overall or (None, None, (None, None))
    predictors = _predictors_to_show(old, new)
    comparison = ModelComparison(
        verdict=verdict,
        summary=summary,
        next_step=next_step,
        reasons=reasons,
        created=datetime.now(UTC),
        margin=margin,
        accuracy_change=changes.accuracy_change,
        low=low,
        high=high,
        p_drop=p_drop,
        p_rise=p_rise,
        accuracy_name=task_wording(new.result.multi_label).accuracy_name(new.result),
        rows=rows.height,
        compared_rows=rows["label"].count(),
        rechecked=new.is_rechecked,
        label_error=_label_error(new.result),
        both_right=rows.filter("old_right", "new_right").height,
        lost=rows.filter(LOST).height,
        gained=rows.filter(GAINED).height,
        to_label=to_label.height,
        old=_compared_audit(old, changes.accuracies[0], predictors),
        new=_compared_audit(new, changes.accuracies[1], predictors),
        regressions=changes.regressions,
        uncleared=changes.uncleared,
        classes=changes.classes,
        unlabelled_classes=sorted(new.classes - {change.label for change in changes.classes}),
        statuses=_statuses(all_rules),
        rules=rules,
        unproven_rules=unproven,
        requirements=changes.requirements,
        examples=[],
        redacted=not (old.shows_text and new.shows_text),
        notes=[*paired.notes, *paired.task_notes, *_caveats(old, new, paired, changes, matched)],
    )
    return comparison, to_label


def _label_error(result: Result) -> Ranged | None:
    quality = result.label_quality
    if quality.error_rate is None or quality.low is None or quality.high is None:
        return None
    return Ranged(estimate=quality.error_rate, low=quality.low, high=quality.high)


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
    if any("prediction" in audit.result.record.columns for audit in (old, new)):
        notes.append("Each model's own predictions are compared, and not those that production logged.")
    if old.result.alpha != new.result.alpha:
        notes.append("The audits have different coverage targets, so their set sizes cannot be compared.")
    return notes


def _compared_audit(audit: OpenedAudit, accuracy: float | None, predictors: list[str]) -> ComparedAudit:
    result, first, record = audit.result, audit.result.predictors[0], audit.result.record
    decisions = task_wording(result.multi_label).prediction_rule(result)
    if "answer" in record.columns:
        decisions = f'logs its answers in the column "{record.columns["answer"]}"'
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
        model_sha256=classifier_sha256(result),
        baseline=record.baseline.sha256 if record.baseline else None,
        period=record.settings.get("period"),
        decisions=decisions,
        estimates=dict(_estimates(result, predictors)),
    )


def _predictors_to_show(old: OpenedAudit, new: OpenedAudit) -> list[str]:
    """Return each audit's first predictor, and k-NN and entmax calibrated as the candidate's first is."""
    firsts = [audit.result.predictors[0] for audit in (new, old)]
    usual = [f"{score}/{firsts[0].calibration}" for score in ("knn", "entmax")]
    return list(dict.fromkeys([*map(words.predictor_name, firsts), *usual]))


def _estimates(result: Result, predictors: list[str]) -> Iterator[tuple[str, Estimate]]:
    if "macro_f1" in result.estimates:
        yield "macro_f1", result.estimates["macro_f1"]
    for predictor in result.predictors:
        if (name := words.predictor_name(predictor)) not in predictors:
            continue
        if predictor.coverage is not None:
            measured = predictor.model_dump(include={"low", "high", "rows"})
            yield f"coverage:{name}", Estimate(estimate=predictor.coverage, **measured)
        low, high = predictor.mean_set_size_range or (None, None)
        yield f"mean_set_size:{name}", Estimate(estimate=predictor.mean_set_size, low=low, high=high, rows=result.rows)
    if result.automation:
        yield "automation_share", Estimate(estimate=result.automation.share, rows=result.rows)


def _statuses(rules: list[MatchedRule]) -> list[RequirementPair]:
    """Return each requirement once, although two rules may give the same one."""
    by_name = {rule.requirement.name: rule for rule in rules}
    return [RequirementPair(name=name, before=rule.before, after=rule.after) for name, rule in by_name.items()]
