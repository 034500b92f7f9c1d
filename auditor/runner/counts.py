"""Gathers an audit's counts from its row table, its file and its baselines."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from auditor.conformal.predictors import threshold_rank
from auditor.core.metrics import LABELLED
from auditor.core.records.result import Amendment
from auditor.core.records.rows import SLICE
from auditor.data.labels.design import Design
from auditor.runner.audited import AuditedFile, calibration_repeats
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.scoring import ScoredFile, calibration_table
from auditor.runner.task import task_of
from auditor.stats.counting import CalibrationCounts
from auditor.stats.counts import AuditCounts, AutomationFacts, Labelling, PredictorFacts
from auditor.stats.recheck import trusted_sums
from auditor.stats.row_counts import Ranks
from auditor.stats.significance import ratio
from auditor.stats.sums import OPEN_CELLS, RateSums
from auditor.stats.table import RowTable

ANSWERS_NAMED = 3


def count_audit(scored: ScoredFile, amendment: Amendment | None, *, later_round: bool) -> AuditCounts:
    """Return all that the checks read. `later_round` says that a history has judged these rows on fewer labels."""
    data, table, design, first = scored.data, scored.table, scored.data.design, scored.baselines[0]
    tested = scored.mode == "baseline"
    sums = RateSums.of(table, deleted=_deleted_sums(design))
    calibration = _count_baseline(first, uses_logged=data.logged is not None) if tested else CalibrationCounts(table)
    if tested:
        sums = replace(sums, most_calibration_labels=calibration.sums.most_labels)
    facts = _baseline_facts(scored.baselines, tested=tested)
    if not scored.reference:  # each row was a reference row in some fold
        facts["reference_rows"] = calibration.calibration_counts[0].rows
    threshold = None if scored.mode == "labels" else first.threshold
    counts = AuditCounts(
        mode=scored.mode,
        table=table,
        sums=sums,
        calibration=calibration,
        **facts,
        labelling=_summarise_labelling(sums, design, data.disputed, later_round),
        date_columns=data.survey.date_columns,
        audited_overlap=scored.overlap,
        unknown_labels=data.unknown_among(data.weights["design_weight"] > 0),
        empty_texts=data.survey.empty_texts,
        repeated_ids=data.survey.repeated_ids,
        unknown_predictions=_unknown_answers(table) or ({} if "answer" in data.dataset.columns else None),
        repetition=data.bursts.repetition,
        has_texts=tested and data.survey.has_texts and first.reference["text"].count() > 0,
        amendment=amendment,
        text_limit=scored.text_limit,
        perturbed_rows=scored.perturbed_rows,
        threshold=threshold,
        logged=task_of(first).compare_logged(table, threshold) if data.logged else None,
    )
    return replace(counts, trusted=_count_recheck(counts, data.recheck)) if data.recheck else counts


def _count_recheck(counts: AuditCounts, data: AuditedFile) -> AuditCounts:
    table = replace(counts.table, trusted=True)
    sums = trusted_sums(table, deleted=_deleted_sums(data.design))
    sums = replace(sums, most_calibration_labels=counts.sums.most_labels)
    return replace(
        counts,
        table=table,
        sums=sums,
        labelling=_summarise_labelling(sums, data.design, data.disputed, later_round=False),
        unknown_labels=data.unknown_among(data.weights["design_weight"] > 0),
    )


def _deleted_sums(design: Design) -> tuple[float, float]:
    return design.deleted_weight, design.deleted_weight**2 / max(design.deleted, 1)


def count_calibration(baseline: AnyBaseline) -> AuditCounts:
    """Count the calibration rows as if they were audited, which shows what a new baseline can promise."""
    calibration = _count_baseline(baseline)
    table = calibration.table
    return AuditCounts(
        mode="baseline",
        table=table,
        sums=calibration.sums,
        calibration=calibration,
        **_baseline_facts([baseline], tested=True),
        labelling=Labelling(baseline.calibration.height),
        threshold=baseline.threshold,
        logged=task_of(baseline).compare_logged(table, baseline.threshold) if table.has_logged else None,
        date_columns=[column.name.removeprefix(SLICE) for column in baseline.calibration if column.dtype == pl.Date],
    )


def _count_baseline(baseline: AnyBaseline, *, uses_logged: bool = True) -> CalibrationCounts:
    table = calibration_table(baseline, uses_logged=uses_logged)
    if baseline.kept.all():
        return CalibrationCounts(table)
    return CalibrationCounts(table, replace(table, source=table.scan().filter("in_uniform_subsample").collect()))


def _baseline_facts(baselines: list[AnyBaseline], *, tested: bool) -> dict[str, Any]:
    """Return the fields of `AuditCounts` that come from the baseline or, unless it is `tested`, from the folds'."""
    first, bands = baselines[0], baselines[0].bands
    unfiltered = {label for baseline in baselines for label in baseline.unfiltered_classes}
    ranks = [[_threshold_ranks(baseline, distinct=distinct) for baseline in baselines] for distinct in (False, True)]
    predictors = []
    for predictor in first.predictors:
        threshold = predictor.thresholds[0] if tested and predictor.calibration == "pooled" else None
        predictors.append(PredictorFacts(predictor.name, predictor.calibration, predictor.gamma, threshold))
    return {
        "alpha": first.method.alpha,
        "predictors": predictors,
        "ranks": [by_fold[0] if tested else _average_ranks(by_fold, first.method.alpha) for by_fold in ranks],
        "automation": bands and AutomationFacts(first.method.max_error or 0, bands.accepted, len(bands.edges)),
        "reference_rows": first.reference_rows,
        "unfiltered_classes": [first.classes[label] for label in sorted(unfiltered)],
    }


def _threshold_ranks(baseline: AnyBaseline, *, distinct: bool) -> list[Ranks]:
    """Return each predictor's number of calibration scores, n, and the rank of its threshold among them, r.

    Among the `distinct` rows alone, a threshold keeps its value but has another rank.
    """
    counted = calibration_repeats(baseline, {})["distinct"] if distinct else baseline.kept
    counted = counted[baseline.calibrating_rows]
    ranks = []
    for predictor in baseline.predictors:
        order = np.lexsort((~counted, predictor.scores, predictor.members))
        starts = np.searchsorted(predictor.members[order], np.arange(predictor.groups.max() + 1))
        members = np.split(counted[order], starts)[1:]
        n = np.array([group.sum() for group in members], np.int64)
        r = np.array(
            [np.append(group, True)[: threshold_rank(len(group), predictor.alpha)].sum() for group in members], np.int64
        )
        overall_r = (n.sum() + 1) * r.sum() // (n + 1).sum()
        ranks.append(Ranks(n[predictor.groups], r[predictor.groups], int(n.sum()), int(overall_r)))
    return ranks


def _average_ranks(folds: list[list[Ranks]], alpha: float) -> list[Ranks]:
    """Return each predictor's ranks with the calibration rows of an average fold."""
    averages = []
    for by_fold in zip(*folds, strict=True):
        n = np.mean([ranks.n for ranks in by_fold], axis=0).astype(int)
        overall_n = int(np.mean([ranks.overall_n for ranks in by_fold]))
        r = np.array([threshold_rank(size, alpha) for size in n.tolist()])
        averages.append(Ranks(n, r, overall_n, threshold_rank(overall_n, alpha)))
    return averages


def _summarise_labelling(sums: RateSums, design: Design, disputed: int, later_round: bool) -> Labelling:
    missing = sums.whole_rows().filter("missing")
    blank, refuted = missing.filter(~LABELLED), missing.filter(LABELLED)
    blank_weight = float(blank["weight"].sum()) + design.deleted_weight
    size = ratio(sums.total("weight") ** 2, sums.total("own_squares")) or 0.0
    return Labelling(
        labelled=int(sums.total("rows")),
        effective_sample_size=None if design.weights is None else size,
        blanks=design.blanks,
        disputed=disputed,
        missing=int(blank["rows"].sum()) + design.deleted,
        refuted=int(refuted["rows"].sum()),
        missing_share=ratio(blank_weight + float(refuted["weight"].sum()), sums.total("weight") + blank_weight) or 0,
        late=0 if design.weights is None else int((design.weights == 0).sum()),
        later_round=design.later_round or later_round,
        sheet_progress=design.sheet_progress,
        open_cells=sums.whole_rows().select((OPEN_CELLS * pl.col("rows")).sum()).item(),
        unlabelled_strata=design.unlabelled_strata,
    )


def _unknown_answers(table: RowTable) -> dict[str, int]:
    """Return the commonest logged answers that are no class, with their counts."""
    counts = table.scan().filter("unanswered").group_by("predicted").len()
    commonest = counts.sort("len", "predicted", descending=[True, False]).head(ANSWERS_NAMED)
    return dict(commonest.collect(engine="streaming").rows())
