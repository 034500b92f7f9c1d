"""This gathers an audit's counts from its row table, its file and its baselines."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from auditor.conformal.conformal import rank
from auditor.core.metrics import LABELLED
from auditor.core.records.result import Amendment
from auditor.core.records.rows import SLICE
from auditor.core.thresholds import Cut
from auditor.data.labels.design import Design
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.repeats import find_repeats
from auditor.runner.scored import ScoredFile
from auditor.runner.shard import calibration_table
from auditor.stats.counting import CalibrationCounts
from auditor.stats.counts import AuditCounts, AutomationFacts, Labelling, LoggedAnswers, PredictorFacts
from auditor.stats.significance import ratio
from auditor.stats.sums import OPEN_CELLS, RateSums
from auditor.stats.table import DOUBTED, LOGGED, NO_ANSWER, RowTable, flagged
from auditor.stats.tally import Ranks
from auditor.stats.thresholds import fit_cut

ANSWERS_NAMED = 3


def count_audit(scored: ScoredFile, amendment: Amendment | None, *, later_round: bool) -> AuditCounts:
    """`later_round` says that a history has judged these rows before, on fewer labels."""
    data, table, design, first = scored.data, scored.table, scored.data.design, scored.baselines[0]
    tested = scored.mode == "baseline"
    sums = RateSums.of(table, deleted=(design.deleted_weight, design.deleted_weight**2 / max(design.deleted, 1)))
    calibration = CalibrationCounts(calibration_table(first, uses_logged=data.logged is not None) if tested else table)
    if tested and table.multi_label:
        sums = replace(sums, most_labels_elsewhere=calibration.sums.most_labels)
    facts = _baseline_facts(scored.baselines, tested=tested)
    if not scored.reference:  # each row was a reference row in some fold
        facts["reference_rows"] = calibration.own_tallies[0].rows
    doubted = table.scan().select((DOUBTED & ~flagged("unfamiliar")).sum())
    return AuditCounts(
        mode=scored.mode,
        table=table,
        sums=sums,
        calibration=calibration,
        **facts,
        labelling=_labelling(sums, design, data.disputed, later_round),
        date_columns=data.survey.date_columns,
        audited_overlap=scored.overlap,
        unknown_labels=data.unknown_among(data.weights["design_weight"] > 0),
        empty_texts=data.survey.empty_texts,
        repeated_ids=data.survey.repeated_ids,
        unknown_answers=_unknown_answers(table) or ({} if "answer" in data.dataset.columns else None),
        doubted=0 if tested else doubted.collect().item(),
        repetition=data.bursts.repetition,
        has_words=tested and data.survey.has_texts and first.reference["text"].count() > 0,
        amendment=amendment,
        text_limit=scored.text_limit,
        cut=(cut := None if scored.mode == "labels" else _cut(first)),
        logged=_logged_answers(table, cut) if data.logged else None,
    )


def count_calibration(baseline: AnyBaseline) -> AuditCounts:
    """Counts the calibration rows as if they were audited, which shows what a new baseline can promise."""
    calibration = CalibrationCounts(calibration_table(baseline))
    return AuditCounts(
        mode="baseline",
        table=calibration.table,
        sums=calibration.sums,
        calibration=calibration,
        **_baseline_facts([baseline], tested=True),
        labelling=Labelling(baseline.calibration.height),
        cut=_cut(baseline),
        logged=_logged_answers(calibration.table, _cut(baseline)) if calibration.table.has_logged else None,
        date_columns=[each.name.removeprefix(SLICE) for each in baseline.calibration if each.dtype == pl.Date],
    )


def _cut(baseline: AnyBaseline) -> Cut | None:
    return baseline.cut if isinstance(baseline, Baseline) else None


def _baseline_facts(baselines: list[AnyBaseline], *, tested: bool) -> dict[str, Any]:
    first, bands = baselines[0], baselines[0].bands
    unfiltered = {label for each in baselines if isinstance(each, Baseline) for label in each.scorer.unfiltered_classes}
    ranks = [[_ranks(each, distinct=distinct) for each in baselines] for distinct in (False, True)]
    return {
        "alpha": first.method.alpha,
        "predictors": [
            PredictorFacts(
                each.name,
                each.calibration,
                each.gamma,
                each.thresholds[0] if tested and each.calibration == "pooled" else None,
            )
            for each in first.predictors
        ],
        "ranks": [each[0] if tested else _average_ranks(each, first.method.alpha) for each in ranks],
        "automation": bands and AutomationFacts(first.method.max_error or 0, bands.accepted, len(bands.edges)),
        "reference_rows": first.reference_rows,
        "unfiltered_classes": [first.classes[label] for label in sorted(unfiltered)],
    }


def _ranks(baseline: AnyBaseline, *, distinct: bool) -> list[Ranks]:
    """Returns n and r among the counted rows. Without its repeats, a threshold keeps its value but has another rank."""
    labels = baseline.outcomes.labels
    counted = find_repeats(baseline, baseline.keys, labels, {})["distinct"] if distinct else np.ones(len(labels), bool)
    if isinstance(baseline, MultiLabelBaseline):
        counted = counted[baseline.calibrating_rows]
    ranks = []
    for predictor in baseline.predictors:
        order = np.lexsort((~counted, predictor.scores, predictor.members))
        starts = np.searchsorted(predictor.members[order], np.arange(predictor.groups.max() + 1))
        members = np.split(counted[order], starts)[1:]
        n = np.array([group.sum() for group in members], np.int64)
        r = np.array([np.append(group, True)[: rank(len(group), predictor.alpha)].sum() for group in members], np.int64)
        overall_r = (n.sum() + 1) * r.sum() // (n + 1).sum()
        ranks.append(Ranks(n[predictor.groups], r[predictor.groups], int(n.sum()), int(overall_r)))
    return ranks


def _average_ranks(folds: list[list[Ranks]], alpha: float) -> list[Ranks]:
    """Returns each predictor's ranks with the calibration rows of an average fold."""
    averages = []
    for by_fold in zip(*folds, strict=True):
        n = np.mean([ranks.n for ranks in by_fold], axis=0).astype(int)
        overall_n = int(np.mean([ranks.overall_n for ranks in by_fold]))
        r = np.array([rank(each, alpha) for each in n.tolist()])
        averages.append(Ranks(n, r, overall_n, rank(overall_n, alpha)))
    return averages


def _labelling(sums: RateSums, design: Design, disputed: int, later_round: bool) -> Labelling:
    missing = sums.whole_rows().filter("missing")
    blank, refuted = (missing.filter(LABELLED.eq(side)) for side in (False, True))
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
        bare_strata=design.bare_strata,
    )


def _unknown_answers(table: RowTable) -> dict[str, int]:
    strays = table.scan().filter("unanswered").group_by("predicted").len()
    commonest = strays.sort("len", "predicted", descending=[True, False]).head(ANSWERS_NAMED)
    return dict(commonest.collect(engine="streaming").rows())


def _logged_answers(table: RowTable, cut: Cut | None) -> LoggedAnswers:
    if table.multi_label:
        return _logged_lists(table)
    rows = table.scan().with_columns(pl.col(LOGGED).fill_null(NO_ANSWER))
    pairs = rows.group_by("predicted", LOGGED).len().sort(pl.all()).collect(engine="streaming").rows()
    differing, either, no_class, classes = Counter[str](), Counter[str](), Counter[str](), set(table.classes)
    for own, logged, number in pairs:
        either.update(dict.fromkeys({own, logged}, number))
        differing.update(dict.fromkeys({own, logged}, number * (own != logged)))
        no_class.update({} if logged in classes else {logged: number})
    explained_by = None
    if cut:
        decided = pl.col(LOGGED) == table.classes[cut.label]
        both = rows.filter(pl.col(LOGGED).is_in(classes)).select("probability", decided).collect()
        explained_by = fit_cut(both["probability"].to_numpy(), both[LOGGED].to_numpy(), cut).explained_by
    by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
    return LoggedAnswers(differing.total() // 2, by_class, dict(no_class.most_common()), explained_by)


def _logged_lists(table: RowTable) -> LoggedAnswers:
    pairs = table.scan().group_by("predicted", LOGGED).len().collect(engine="streaming").rows()
    rows, differing, either = 0, Counter[str](), Counter[str]()
    for own, logged, number in pairs:
        either.update(dict.fromkeys({*own, *logged}, number))
        differing.update(dict.fromkeys(set(own) ^ set(logged), number))
        rows += number * (own != logged)
    by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
    strays = sorted(either.keys() - table.classes, key=lambda name: (-either[name], name))
    return LoggedAnswers(rows, by_class, {name: either[name] for name in strays}, None)
