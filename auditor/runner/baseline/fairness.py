"""Calibration rows must be a fair sample. These are the ways in which rows that were picked out can be recognised."""

import numpy as np

from auditor.core.errors import AmbiguousInput, InputError
from auditor.core.phrases import count, percent
from auditor.core.records.rows import APPLIES, NO_LABEL, UNLABELLED, Array
from auditor.core.records.sample import SampleMark
from auditor.data.labelled import LabelledFile
from auditor.data.labels.amendments import stated_amendment
from auditor.data.labels.unused_weights import unequal_weights
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.selection import RowSelection
from auditor.runner.encoder.encoding import Encoding
from auditor.stats.significance import binned_rank_test, excess_tail
from auditor.stats.table import MARGIN_BINS

REMEDY = "Calibrate on rows that were drawn uniformly at random, such as those of `sample` without rules."
PICKED_COLUMNS = ({"Decision", "Key"}, {"Your label", "Key"}, {"queue", "reason", "neighbours_for"})
"""Of the review sheet, of the blind one, and of evidence.parquet."""
LEVEL, LEAST_GAP, ROWS_COMPARED = 0.001, 0.1, 2_000
EVEN_SAMPLE = {"--weight-column": ""}
"""With this option, the user states that the rows have no weights."""
ENRICHED_PREDICTIONS, ENRICHED_LABELS, LEAST_EXCESS = 2, 1.5, 0.03
"""The least ratios of a class's shares to the earlier ones, and the least rise in its share of the predictions."""


def refuse_picked(data: LabelledFile, weight_column: str | None) -> list[str]:
    """By what the file says of itself. Returns what a reader should know of rows that are let through."""
    dataset, labelled = data.dataset, int((data.labels != UNLABELLED).sum())
    review = stated_amendment(dataset.metadata)
    reviewed = review and max(review.reviewed, review.disputed, review.changed or 0)
    if any(names <= set(dataset.names) for names in PICKED_COLUMNS) or (reviewed and 2 * reviewed > labelled):
        raise InputError(
            f"{dataset.name}: its labelled rows are mostly those that a review sheet chose as suspect, so they are "
            f"not a representative sample, and no guarantee based on them would hold. {REMEDY}"
        )
    if {"sample", "weight"} <= set(dataset.names) and _is_uneven_sample(data):
        raise InputError(f"{dataset.name} is a sample that was drawn for rules, with unequal probabilities. {REMEDY}")
    if weight_column != "" and (column := unequal_weights(dataset, weight_column)):
        raise AmbiguousInput(
            f'{dataset.name}: column "{column}" may hold sampling weights, and calibration rows must all weigh the '
            f"same. {REMEDY}",
            {"If the column means something else:": EVEN_SAMPLE},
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


def refuse_selected(data: LabelledFile, baseline: AnyBaseline, encoding: Encoding) -> None:
    """By the file's rows without a label, of which the model must be about as sure as of the others."""
    others = np.flatnonzero(data.labels == UNLABELLED)
    if not len(others):
        return
    asked = np.zeros(len(data.labels), bool)
    asked[others[np.argsort(data.keys[others], kind="stable")[:ROWS_COMPARED]]] = True
    both = baseline.calibration_logits, RowSelection(data, asked, []).encode(encoding).encoded.logits
    share = len(others) / len(data.labels)
    if isinstance(baseline, MultiLabelBaseline) and _lead(*(each.max(axis=1) for each in both), their_share=share) > 0:
        raise InputError(
            f"{data.file.name}: the model predicts far fewer labels for the {len(others):,} rows that were left blank "
            "than in the others. A blank means that a row is not labelled yet. Where no label applies, write "
            f'"{NO_LABEL}".'
        )
    if lead := _lead(*map(baseline.margins_of, both), their_share=share):
        raise InputError(
            f"{data.file.name}: the model is clearly {'more' if lead > 0 else 'less'} confident on the labelled rows "
            f"than on the {len(others):,} without a label, so the labelled ones are not a representative sample. "
            f"{REMEDY}"
        )


def refuse_enriched(old: AnyBaseline, new: AnyBaseline, name: str) -> None:
    """Refuse rows of which far more are predicted and labelled as some class than in the baseline that they renew.

    A sheet from `sample` looks like that once it has lost its weights. A better model changes only the predictions.
    """
    shared = [each for each in new.classes if each in old.classes]
    (predicted, labelled), (predicted_before, labelled_before) = (
        _class_counts(each)[:, [each.classes.index(label) for label in shared]] for each in (new, old)
    )
    rows, rows_before = new.calibration.height, old.calibration.height
    now, before = predicted / rows, predicted_before / rows_before
    is_large = (now >= ENRICHED_PREDICTIONS * before) & (now - before >= LEAST_EXCESS)
    labels_follow = labelled / rows >= ENRICHED_LABELS * labelled_before / rows_before
    for index in np.flatnonzero(is_large & labels_follow):
        if excess_tail(*np.array([predicted[index], rows, predicted_before[index], rows_before])) > LEVEL / len(shared):
            continue
        raise AmbiguousInput(
            f'{name}: {percent(now[index])} of the rows are predicted as "{shared[index]}", against '
            f"{percent(before[index])} in the baseline that is replaced. Rows that were chosen for a rule look like "
            f"this, and make recall and precision look better than they are. {REMEDY}",
            {"If the rows are a random sample, and the class has become this common:": EVEN_SAMPLE},
        )


def _class_counts(baseline: AnyBaseline) -> Array:
    """Return the calibration rows that are predicted as each class, and those that are labelled so."""
    if isinstance(baseline, MultiLabelBaseline):
        return np.array([baseline.answers(baseline.calibration_logits).sum(0), (baseline.truth == APPLIES).sum(0)])
    rows = baseline.measures
    return np.array([np.bincount(each, minlength=len(baseline.classes)) for each in (rows.predicted, rows.labels)])


def _lead(ours: Array, theirs: Array, *, their_share: float) -> float:
    """Returns by how much the labelled rows' values lie over the whole file's, or 0 unless that is proven and large."""
    edges = np.quantile(ours, np.arange(1, MARGIN_BINS) / MARGIN_BINS)
    p, auc = binned_rank_test(
        *(np.bincount(np.searchsorted(edges, each), minlength=MARGIN_BINS) for each in (ours, theirs))
    )
    gap = (auc - 0.5) * their_share
    return gap if 2 * min(p, 1 - p) <= LEVEL and abs(gap) >= LEAST_GAP else 0
