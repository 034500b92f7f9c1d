"""What this audit cannot tell, written from this run."""

from collections.abc import Iterator

from auditor.checks.context import CheckContext
from auditor.core.phrases import class_names, count, labelled_rows, names, part_of, percent, texts_cut
from auditor.core.records.coverage import ClassSummary, Slice
from auditor.stats.table import FLAG_LEVEL


def limits(
    context: CheckContext,
    classes: list[ClassSummary],
    slices: list[Slice],
    detectable: float | None,
    sampling: str | None,
) -> Iterator[str]:
    counts, now, distinct = context.counts, context.counts.every.audited, context.counts.distinct.audited
    total = now.total
    if counts.mode == "labels":
        yield (
            "No model was audited. A cross-validated logistic regression was fitted to the file's own labels, to find "
            "those that do not fit."
        )
    if not context.counts.change_tested:
        yield "Change was not tested: without a baseline, the file could only be compared with itself."
    elif detectable is not None:
        yield f"A drop in overall coverage that stays above {percent(detectable)} could have been missed."
    yield blind_spot(context, classes)
    if now.labelled and (untestable := [each.label for each in classes if each.group == "untestable"]):
        yield f"Too few labelled rows to test {count(len(untestable), 'class')}: {names(untestable, most=8)}."
    if bare := [each.label for each in classes if not each.reference_rows]:
        yield f"There are no reference rows of {names(bare, most=8)}, so no row can be found to resemble them."
    if counts.unfiltered_classes:
        yield (
            f"The model gets no reference row of {names(counts.unfiltered_classes, most=8)} right, "
            "so the wrongly predicted ones serve as neighbours."
        )
    if (rows := counts.calibration_rows) + 1 < 1 / FLAG_LEVEL:
        yield (
            "No row can be flagged as out-of-distribution or suspect: that takes 49 calibration rows, and there are "
            f"{rows}."
        )
    if unlabelled := total - counts.labelling.labelled:
        yield f"{part_of(unlabelled, total)} have no label. They are scored and flagged, but left out of coverage."
    if now.truncated.any():
        yield texts_cut(now.truncated.sum(), total, counts.text_limit)
    if counts.empty_texts:
        yield f"{count(counts.empty_texts, 'row has', 'rows have')} an empty text, which was scored like any other."
    if counts.repeated_ids:
        yield f"{count(counts.repeated_ids, 'row repeats', 'rows repeat')} an earlier row's id. Use the row numbers."
    if repeats := int(now.total - distinct.total):
        yield (
            f"{count(repeats, 'row repeats', 'rows repeat')} an earlier row. "
            "A statistical finding is reported only if it holds both with and without repeats."
        )
        if (now.coverage or 0) < context.floor <= (distinct.coverage or 0):
            yield f"Repeats pull coverage down from {percent(distinct.coverage)} to {percent(now.coverage)}."
    if counts.audited_overlap:
        shared = count(counts.audited_overlap, "audited row is", "audited rows are")
        yield f"{shared} also reference or calibration data."
    for each in slices if context.counts.change_tested else ():
        if not any(group.calibration_rows for group in each.groups):
            yield f'The baseline has no values of "{each.column}", so its groups are tested against the target alone.'
    yield "Labels are taken as true. A mistake that the labellers and the model share cannot be seen."
    if counts.labelling.effective_sample_size is not None:
        labelled = labelled_rows(counts.labelling.labelled, counts.labelling.effective_sample_size)
        yield (
            f"The rows are {labelled}. Accuracy, coverage, precision and recall use them all, by weight. The tests "
            f"for change use a uniform subsample of {now.labelled:,}. All of this holds only if the weights are those "
            "by which the rows were drawn."
        )
        if not sampling:
            return
    chosen = "How the rows were chosen for labelling"
    chosen += f": {sampling.rstrip('.')}." if sampling else " was not stated."
    if counts.labelling.effective_sample_size is None:
        rate = percent(context.policy.false_alarm_rate)
        chosen += f" The false-alarm rate of {rate} holds only for rows chosen as the calibration rows were."
    yield chosen


def blind_spot(context: CheckContext, classes: list[ClassSummary]) -> str:
    if not context.counts.every.audited.labelled:
        return "Without a representative sample of labels, this audit cannot tell how often the model is wrong."
    if not context.counts.pooled and not context.counts.change_tested:
        return (
            "Each label was calibrated on these same rows, so only a rule can show that the model does badly on a "
            "label."
        )
    falls = [each.unnoticed_coverage for each in classes if each.unnoticed_coverage is not None]
    if not falls:
        return (
            "There are too few labelled rows of each class to test it, so any single class could fail completely "
            "without a finding."
        )
    one, many = ("label", "labels") if context.counts.multi_label else ("class", "classes")
    lowest = (
        f"could be missing from the prediction set for {percent(1 - min(falls), 0)} of its rows before the test "
        "detects it with 80% power."
    )
    if blind := [each.label for each in classes if each.unnoticed_coverage is None]:
        which = class_names(blind) if len(blind) < 3 else f"{len(blind):,} of the {len(classes):,} {many}"
        return f"With too few rows to test, {which} could fail completely without a finding. Another {one} {lowest}"
    return f"A single {one} {lowest}"
