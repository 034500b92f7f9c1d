"""Refuses calibration rows that were picked out, since every guarantee assumes a representative sample."""

import numpy as np

from auditor.core.messages import AmbiguousInput, InputError, RowText
from auditor.core.phrases import count, percent
from auditor.core.records.rows import NO_LABEL, UNLABELLED, Array
from auditor.core.records.sample import SampleMark
from auditor.data.labelled import LabelledFile
from auditor.data.labels.amendments import stated_amendment
from auditor.data.unnamed_columns import unequal_weights
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.selection import RowSelection
from auditor.stats.significance import binned_rank_test, increase_p_value
from auditor.stats.table import MARGIN_BINS

REMEDY = "Calibrate on rows that were drawn uniformly at random, such as those of `sample` without rules."
PICKED_COLUMNS = ({"Decision", "Key"}, {"Your label", "Key"}, {"queue", "reason", "neighbours_for"})
"""Columns that mark the review sheet, the blind sheet, and evidence.parquet."""
LEVEL, LEAST_GAP, ROWS_COMPARED = 0.001, 0.1, 2_000
EVEN_SAMPLE = {"--weight-column": ""}
"""With this option, the user states that the rows have no weights."""
ENRICHED_PREDICTIONS, ENRICHED_LABELS, LEAST_EXCESS = 2, 1.5, 0.03
"""The least ratios of a class's shares to the earlier ones, and the least rise in its share of the predictions."""


def refuse_picked(data: LabelledFile, weight_column: str | None) -> list[str]:
    """Refuse a file that shows by its columns or metadata that it was picked out. Return cautions on the others."""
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
    if {"sample", "weight"} <= set(dataset.names) and _is_uneven_sample(data):
        template = f"{dataset.name} is a sample that was drawn for rules, with unequal probabilities. {REMEDY}"
        raise InputError("calibration_from_uneven_sample", template)
    if weight_column != "" and (column := unequal_weights(dataset, weight_column)):
        raise AmbiguousInput(
            "calibration_may_be_weighted",
            f"{dataset.name}: column $column may hold sampling weights, and calibration rows must all weigh the "
            f"same. {REMEDY}",
            {"If the column means something else:": EVEN_SAMPLE},
            column=RowText(column),
        )
    if not review or review.changed == 0:
        return []
    changed = "labels" if review.changed is None else count(review.changed, "label")
    return [
        f"A review of only the suspect calibration rows changed {changed}. So these labels are not representative of "
        "new ones: they make the model look better than it is, and later audits may fail for that alone."
    ]


def _is_uneven_sample(data: LabelledFile) -> bool:
    first = next(data.dataset.batches())
    return bool(SampleMark.parse(str(first["sample"][0].as_py()))) and len(first["weight"].unique()) > 1


def unlabelled_sample(data: LabelledFile) -> RowSelection:
    """Return an even sample of the rows without a label, to compare the labelled ones with."""
    unlabelled = np.flatnonzero(data.labels == UNLABELLED)
    mask = np.zeros(len(data.labels), bool)
    mask[unlabelled[np.argsort(data.keys[unlabelled], kind="stable")[:ROWS_COMPARED]]] = True
    return RowSelection(data, mask, [])


def refuse_blank_for_no_label(data: LabelledFile, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
    """Refuse multi-label rows whose blank cells seem to mean that no label applies."""
    blank = data.labels == UNLABELLED
    if _significant_rank_gap(baseline.calibration_logits.max(axis=1), unlabelled_logits.max(axis=1), blank.mean()) > 0:
        raise InputError(
            "blank_means_no_label",
            f"{data.file.name}: the model predicts far fewer labels for the {blank.sum():,} rows that were left blank "
            "than for the others. A blank means that a row is not labelled yet. Where no label applies, write "
            f'"{NO_LABEL}".',
        )


def refuse_selected(data: LabelledFile, baseline: AnyBaseline, unlabelled_logits: Array) -> None:
    """Refuse labelled rows on which the model is clearly more or less confident than on the unlabelled ones."""
    blank = data.labels == UNLABELLED
    labelled_margins = baseline.margins_of(baseline.calibration_logits)
    if lead := _significant_rank_gap(labelled_margins, baseline.margins_of(unlabelled_logits), blank.mean()):
        raise InputError(
            "calibration_selected_by_confidence",
            f"{data.file.name}: the model is clearly {'more' if lead > 0 else 'less'} confident on the labelled rows "
            f"than on the {blank.sum():,} without a label, so the labelled ones are not a representative sample. "
            f"{REMEDY}",
        )


def refuse_enriched(old: AnyBaseline, new: AnyBaseline, name: str) -> None:
    """Refuse rows of which far more are predicted and labelled as some class than in the baseline that they renew.

    A sheet from `sample` looks like that once it has lost its weights. A better model changes only the predictions.
    """
    shared = [label for label in new.classes if label in old.classes]
    predicted, labelled = new.class_counts[:, [new.classes.index(label) for label in shared]]
    predicted_before, labelled_before = old.class_counts[:, [old.classes.index(label) for label in shared]]
    rows, rows_before = new.calibration.height, old.calibration.height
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
            {"If the rows are a random sample, and the class has become this common:": EVEN_SAMPLE},
            label=RowText(shared[index]),
        )


def _significant_rank_gap(labelled: Array, unlabelled: Array, unlabelled_share: float) -> float:
    """Return how far the labelled rows' values rank above the whole file's, or 0 unless it is significant and large."""
    edges = np.quantile(labelled, np.arange(1, MARGIN_BINS) / MARGIN_BINS)
    bins = [np.bincount(np.searchsorted(edges, values), minlength=MARGIN_BINS) for values in (labelled, unlabelled)]
    p, auc = binned_rank_test(*bins)
    gap = (auc - 0.5) * unlabelled_share
    return gap if 2 * min(p, 1 - p) <= LEVEL and abs(gap) >= LEAST_GAP else 0
