"""Refuses calibration rows that were picked out, since every guarantee assumes a representative sample."""

import numpy as np

from auditor.core.messages import AmbiguousInput, InputError, Message, RowText
from auditor.core.phrases import count, percent
from auditor.core.records.rows import NO_LABEL, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.data.labelled import LabelledFile
from auditor.data.labels.amendments import stated_amendment
from auditor.data.unnamed_columns import unequal_weights
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.selection import EncodedRows, RowSelection
from auditor.runner.baseline.weights import WEIGHT
from auditor.stats.significance import binned_rank_test, increase_p_value
from auditor.stats.table import MARGIN_BINS

REMEDY = "Calibrate on rows that were drawn at random, such as the filled sheets of `sample` with all their columns."
PICKED_COLUMNS = ({"Decision", "Key"}, {"Your label", "Key"}, {"queue", "reason", "neighbours_for"})
"""Columns that mark the review sheet, the blind sheet, and evidence.parquet."""
LEVEL, LEAST_GAP, ROWS_COMPARED = 0.001, 0.1, 2_000
HEAVY, TOO_HEAVY = 4, 10
"""A weight of this many times the mean is pointed out. From the second, every audit says so on page 1."""
ENRICHED_PREDICTIONS, ENRICHED_LABELS, LEAST_EXCESS = 2, 1.5, 0.03
"""The least ratios of a class's shares to the earlier ones, and the least rise in its share of the predictions."""


def refuse_picked(rows: RowSelection, plan: RunPlan, weight_option: str) -> list[str]:
    """Refuse a file that shows by its columns or metadata that it was picked out. Return cautions on the others.

    `weight_option` is the flag with which this command takes the calibration rows' weights.
    """
    data = rows.data
    dataset, labelled = data.dataset, int((data.labels != UNLABELLED).sum())
    review = stated_amendment(dataset.metadata)
    reviewed = review and max(review.reviewed, review.disputed, review.changed or 0)
    is_review_sheet = any(names <= set(dataset.names) for names in PICKED_COLUMNS)
    if is_review_sheet or (reviewed and 2 * reviewed > labelled):
        raise InputError(
            "calibration_from_review",
            f"{dataset.name}: its labelled rows are mostly those that a review sheet chose as suspect, so they are "
            f"not a representative sample, and no guarantee based on them would hold. {REMEDY}",
        )
    may_be_weighted = rows.weights is None and not is_stated_uniform(plan)
    if may_be_weighted and (column := unequal_weights(dataset, plan.weight_column)):
        raise AmbiguousInput(
            "calibration_may_be_weighted",
            f"{dataset.name}: column $column may hold sampling weights. If it does, every guarantee depends on them.",
            {
                "If it says how many rows each calibration row stands for:": {weight_option: column},
                "If it means something else:": {weight_option: ""},
            },
            column=RowText(column),
        )
    if not review or review.changed == 0:
        return []
    changed = "labels" if review.changed is None else count(review.changed, "label")
    who = "A recheck of the" if review.by_recheck and not review.reviewed else "A review of only the suspect"
    return [
        f"{who} calibration rows changed {changed}. So these labels are not representative of "
        "new ones: they make the model look better than it is, and later audits may fail for that alone."
    ]


def is_stated_uniform(plan: RunPlan) -> bool:
    """Return whether the user has stated that the calibration rows have no weights."""
    return "" in (plan.calibration_weight_column, plan.weight_column)


def describe_weights(rows: EncodedRows, data: LabelledFile) -> tuple[list[Message], list[str]]:
    """Return notes and cautions on what weighted calibration rows are worth."""
    weights, kept = rows.weights, int(rows.kept.sum())
    size, times_mean = weights.sum() ** 2 / (weights**2).sum(), 1 / weights.mean()
    summary = Message(
        "weighted_calibration",
        f"The {len(rows):,} calibration rows are weighted, with an effective sample size of {size:,.0f}. The rules, "
        f"the thresholds and the figures at approval use them all. {kept:,} were kept, each with a probability in "
        "proportion to its weight, for the prediction sets and the exact tests.",
        kept=kept,
        effective_sample_size=size,
    )
    if times_mean < HEAVY:
        return [summary], []
    heaviest = rows.frame.row(int(weights.argmax()), named=True)
    heavy = Message(
        "heavy_weight",
        f"The largest weight, {heaviest[WEIGHT]:,.6g} for the row $id of {data.dataset.file_of_row(heaviest['row'])}, "
        f"is {times_mean:,.0f} times the mean, so only {kept:,} of the {len(rows):,} calibration rows were kept. That "
        "makes the sets' coverage less certain, widens every bound, and lets audits detect only larger changes. "
        "Check that weight. If its sheet is only partly filled in, finish it or leave it out.",
        id=RowText(heaviest["id"]),
    )
    return ([summary, heavy], []) if times_mean < TOO_HEAVY else ([summary], [str(heavy)])


def unlabelled_sample(blanks: RowSelection) -> RowSelection:
    """Return an even sample of the rows without a label, to compare the labelled ones with."""
    data, unlabelled = blanks.data, np.flatnonzero(blanks.mask)
    mask = np.zeros(len(data.labels), bool)
    mask[unlabelled[np.argsort(data.keys[unlabelled], kind="stable")[:ROWS_COMPARED]]] = True
    return RowSelection(data, mask, [])


def refuse_blank_for_no_label(blanks: RowSelection, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
    """Refuse multi-label rows whose blank cells seem to mean that no label applies."""
    if _significant_rank_gap(baseline.calibration_logits.max(axis=1), unlabelled_logits.max(axis=1), blanks) > 0:
        raise InputError(
            "blank_means_no_label",
            f"{blanks.data.file.name}: the model predicts far fewer labels for the {len(blanks):,} rows that were "
            "left blank than for the others. A blank means that a row is not labelled yet. Where no label "
            f'applies, write "{NO_LABEL}".',
        )


def refuse_selected(blanks: RowSelection, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
    """Refuse labelled rows on which the model is clearly more or less confident than on the unlabelled ones."""
    labelled_margins = baseline.margins_of(baseline.calibration_logits)
    if lead := _significant_rank_gap(labelled_margins, baseline.margins_of(unlabelled_logits), blanks):
        raise InputError(
            "calibration_selected_by_confidence",
            f"{blanks.data.file.name}: the model is clearly {'more' if lead > 0 else 'less'} confident on the "
            f"labelled rows than on the {len(blanks):,} without a label, so the labelled ones are not a representative "
            f"sample. {REMEDY if blanks.weights is None else 'Label the rows that were left blank.'}",
        )


def refuse_enriched(old: AnyBaseline, new: AnyBaseline, name: str) -> None:
    """Refuse rows of which far more are predicted and labelled as some class than in the baseline that they renew.

    A sheet from `sample` looks like that once it has lost its weights. A better model changes only the predictions.
    """
    shared = [label for label in new.classes if label in old.classes]
    predicted, labelled = new.class_counts[:, [new.classes.index(label) for label in shared]]
    predicted_before, labelled_before = old.class_counts[:, [old.classes.index(label) for label in shared]]
    rows, rows_before = new.kept.sum(), old.kept.sum()
    now, before = predicted / rows, predicted_before / rows_before
    is_large = (now >= ENRICHED_PREDICTIONS * before) & (now - before >= LEAST_EXCESS)
    labels_follow = labelled / rows >= ENRICHED_LABELS * labelled_before / rows_before
    for index in np.flatnonzero(is_large & labels_follow):
        p_value = increase_p_value(*np.array([predicted[index], rows, predicted_before[index], rows_before]))
        if p_value > LEVEL / len(shared):
            continue
        raise AmbiguousInput(
            "calibration_enriched",
            f"{name}: {percent(now[index])} of the rows are predicted as $label, against "
            f"{percent(before[index])} in the baseline that is replaced. Rows that were chosen for a rule look like "
            f"this, and make recall and precision look better than they are. {REMEDY}",
            {"If the rows are a random sample, and the class has become this common:": {"--weight-column": ""}},
            label=RowText(shared[index]),
        )


def _significant_rank_gap(labelled: Array, unlabelled: Array, blanks: RowSelection) -> float:
    """Return how far the labelled rows' values rank above the whole file's, or 0 unless it is significant and large."""
    edges = np.quantile(labelled, np.arange(1, MARGIN_BINS) / MARGIN_BINS)
    bins = [np.bincount(np.searchsorted(edges, values), minlength=MARGIN_BINS) for values in (labelled, unlabelled)]
    p, auc = binned_rank_test(*bins)
    gap = (auc - 0.5) * len(blanks) / (len(blanks) + int((blanks.data.labels != UNLABELLED).sum()))
    return gap if 2 * min(p, 1 - p) <= LEVEL and abs(gap) >= LEAST_GAP else 0
