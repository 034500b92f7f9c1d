"""Computes how far coverage must drop for this audit to detect it, and words what the audit cannot tell."""

import math
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.checks.context import CheckContext
from auditor.core.phrases import class_names, count, labelled_rows, names, part_of, percent, truncation_text
from auditor.core.records.figures import ClassSummary, Slice
from auditor.stats.row_counts import CountsPair
from auditor.stats.significance import detectable_drop, detectable_shortfall, fewest_rows
from auditor.stats.table import FLAG_LEVEL

POWER = 0.87
"""Of the stratified test. It exceeds the stated 80%, since two tests must reject, and this power is approximate."""


def detectable_overall(context: CheckContext) -> float | None:
    """Return the overall coverage to which a drop is detected with 80% power, or None if no drop is."""
    counts, pair = context.counts, context.counts.distinct_rows
    predictor = counts.overall_predictors[0]
    rows = int(pair.audited.rows[pair.calibration.rows > 0].sum())
    n, r = pair.ranks[predictor].overall_n, pair.ranks[predictor].overall_r
    level = context.coverage_level / len(counts.overall_predictors)
    if not counts.change_tested and r <= n:
        return detectable_shortfall(rows, context.target, level, context.floor)
    highest = detectable_drop(rows, n, r, level, context.floor)
    if highest is None:
        return None
    coverages = np.arange(highest, 0, -0.001)
    first = bisect_left(coverages, True, key=lambda lower: _stratified_power(pair, predictor, lower, level) >= POWER)
    return float(coverages[first]) if first < len(coverages) else None


def _stratified_power(pair: CountsPair, predictor: int, coverage: float, level: float) -> float:
    """Return the probability that the comparison of misses within classes rejects, given the calibration rows."""
    in_both = (pair.audited.rows > 0) & (pair.calibration.rows > 0)
    m, n, miss_rate = pair.audited.rows[in_both].astype(float), pair.calibration.rows[in_both], 1 - coverage
    misses_before = n - pair.calibration.covered[predictor, in_both]
    excess = ((m * miss_rate * n - misses_before * m) / (m + n)).sum()
    deviation = np.sqrt(((n / (m + n)) ** 2 * m * miss_rate * coverage).sum())
    pooled_rate = (m * miss_rate + misses_before) / (m + n)
    null_deviation = np.sqrt((m * n * pooled_rate * (1 - pooled_rate) / (m + n - 1)).sum())
    return float(ndtr((excess - 0.5 + ndtri(level) * null_deviation) / deviation))


def labels_to_conclude(context: CheckContext) -> int:
    """Return how many random labels detect a ten-point drop with 80% power: a multiple of 50, and at most 500."""
    ranks = context.counts.distinct_rows.ranks[context.counts.overall_predictors[0]]
    level, dropped = context.coverage_level / len(context.counts.overall_predictors), context.target - 0.1

    def detects_drop(rows: int) -> bool:
        return (detectable_drop(rows, ranks.overall_n, ranks.overall_r, level, context.floor) or 0) >= dropped

    return 50 * math.ceil(fewest_rows(detects_drop, most=500) / 50)


def limits(context: CheckContext, classes: list[ClassSummary], slices: list[Slice]) -> Iterator[str]:
    """Yield each limit that applies, other than those of the sampling."""
    if context.counts.mode == "labels":
        yield "Labels were judged by a cross-validated logistic regression that was fitted to the file's own labels."
        yield blind_spot(context, classes)
        if context.counts.calibration_rows + 1 < 1 / FLAG_LEVEL:
            yield "There are too few labelled rows to flag any row as out-of-distribution."
        yield from _file_limits(context)
        return
    counts, now, distinct = context.counts, context.audited, context.counts.distinct_rows.audited
    if not counts.change_tested:
        yield "Change was not tested: without a baseline, the file could only be compared with itself."
    elif (detectable := detectable_overall(context)) is not None:
        yield f"A drop in overall coverage that stays above {percent(detectable)} could have been missed."
    yield blind_spot(context, classes)
    if unreferenced := [summary.label for summary in classes if not summary.reference_rows]:
        yield f"There are no reference rows of {names(unreferenced, most=8)}, so no row can be found to resemble them."
    if counts.unfiltered_classes:
        yield (
            f"The model gets no reference row of {names(counts.unfiltered_classes, most=8)} right, "
            "so the wrongly predicted ones serve as neighbours."
        )
    if counts.calibration_rows + 1 < 1 / FLAG_LEVEL:
        yield (
            "No row can be flagged as out-of-distribution: that takes 49 calibration rows, and there are "
            f"{counts.calibration_rows}."
        )
    yield from _file_limits(context)
    if repeats := now.total - distinct.total:
        yield (
            f"{count(repeats, 'row repeats', 'rows repeat')} an earlier row. "
            "A statistical finding is reported only if it holds both with and without repeats."
        )
        if (now.coverage or 0) < context.floor <= (distinct.coverage or 0):
            yield f"Repeats pull coverage down from {percent(distinct.coverage)} to {percent(now.coverage)}."
    if counts.audited_overlap:
        shared = count(counts.audited_overlap, "audited row is", "audited rows are")
        yield f"{shared} also reference or calibration data."
    for name, groups in ((column.column, column.groups) for column in slices):
        if counts.change_tested and not any(group.calibration_rows for group in groups):
            yield f'The baseline has no values of "{name}", so its groups are tested against the target alone.'
    if counts.trusted:
        yield (
            "The trusted labels are taken as true. The topics, the flagged rows, the curves and the figures by set "
            "size rest on the first labels, as the tests for change do."
        )
    else:
        yield "Labels are taken as true. A mistake that the labellers and the model share cannot be seen."


def _file_limits(context: CheckContext) -> Iterator[str]:
    counts, now = context.counts, context.audited
    if unlabelled := now.total - counts.labelling.labelled:
        yield f"{part_of(unlabelled, now.total)} have no label. They count in no figure that needs one."
    if now.truncated.any():
        yield truncation_text(now.truncated.sum(), now.total, counts.text_limit)
    if counts.empty_texts:
        yield f"{count(counts.empty_texts, 'row has', 'rows have')} an empty text, which was scored like any other."
    if counts.repeated_ids:
        yield f"{count(counts.repeated_ids, 'row repeats', 'rows repeat')} an earlier row's id. Use the row numbers."


def sampling_limits(context: CheckContext, sampling: str | None) -> Iterator[str]:
    """Yield the limits that follow from how rows were chosen for labelling. `sampling` is the user's statement."""
    labelling, statement = context.counts.labelling, "How the rows were chosen for labelling"
    statement += f": {sampling.rstrip('.')}." if sampling else " was not stated."
    if context.counts.mode == "labels":
        if sampling:
            yield statement
        if labelling.effective_sample_size is not None:
            yield "The counts of suspect labels are not weighted, so they describe only the labelled rows."
        return
    if labelling.effective_sample_size is None:
        rate = percent(context.policy.false_alarm_rate)
        yield f"{statement} The false-alarm rate of {rate} holds only for rows chosen as the calibration rows were."
        return
    figures = "" if context.counts.trusted else "Accuracy, coverage, precision and recall use them all, by weight. "
    yield (
        f"The rows are {labelled_rows(labelling.labelled, labelling.effective_sample_size)}. {figures}The tests for "
        "change use a uniform subsample of "
        f"{context.audited.labelled:,}. All of this holds only if the weights are those by which the rows were drawn."
    )
    if sampling:
        yield statement


def blind_spot(context: CheckContext, classes: list[ClassSummary]) -> str:
    """Describe the largest fault that this audit could have missed."""
    if context.counts.mode == "labels":
        return (
            "A wrong label is flagged only where it disagrees with similar rows. A mistake that is made consistently, "
            "or between classes that look alike, is missed, so more labels may be wrong than are suspect."
        )
    if not context.audited.labelled:
        return "Without a representative sample of labels, this audit cannot tell how often the model is wrong."
    if not context.counts.marginal and not context.counts.change_tested:
        return (
            "Each label was calibrated on these same rows, so only a rule can show that the model does badly on a "
            "label."
        )
    noun = context.task.class_noun
    detectable = [summary.unnoticed_coverage for summary in classes if summary.unnoticed_coverage is not None]
    if not detectable:
        return f"No {noun} has enough rows to be tested, so any one of them could fail completely without a finding."
    lowest = (
        f"coverage may have to drop to {percent(min(detectable), 0)} before the audit is likely to notice (80% power)."
    )
    if untested := [summary.label for summary in classes if summary.group == "untestable"]:
        which = class_names(untested) if len(untested) < 3 else f"{len(untested):,} of the {count(len(classes), noun)}"
        return (
            f"With too few rows to test, {which} could fail completely without a finding. For another {noun}, {lowest}"
        )
    return f"A problem in a single {noun} could be missed: its {lowest}"
