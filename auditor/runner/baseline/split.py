"""Chooses the reference rows. Every draw is made by the rows' hashes, so that their order changes nothing."""

import numpy as np

from auditor.core.messages import Message
from auditor.core.records.rows import Array
from auditor.runner.baseline.selection import RowSelection


def _rank_in_class(keys: Array, labels: Array) -> Array:
    """Return each row's rank, from 0, among the rows of its class in the order of their keys."""
    order = np.lexsort((keys, labels))
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(labels[order], labels[order])
    return ranks


def reference_half(keys: Array) -> Array:
    """Mark every other text, in the order of their hashes. Equal texts stay together.

    The labels have no say. Halving each class would leave no calibration row without a reference row of its class,
    while audited rows of rare classes often have none: the two would no longer be alike.
    """
    return np.asarray(np.unique(keys, return_inverse=True)[1] % 2 == 0)


def stratified_sample(keys: Array, labels: Array, mask: Array, most: int | None, k: int) -> Array:
    """Mark at most so many of the rows in the mask: up to k of every class first, then in proportion to its size."""
    if most is None or mask.sum() <= most:
        return mask
    rows = np.flatnonzero(mask)
    ranks, sizes = _rank_in_class(keys[rows], labels[rows]), np.bincount(labels[rows])
    priority = np.where(ranks < k, ranks - k, ranks / sizes[labels[rows]])
    kept = np.zeros(len(mask), bool)
    kept[rows[np.lexsort((keys[rows], priority))[:most]]] = True
    return kept


def halves(rows: RowSelection) -> tuple[RowSelection, RowSelection]:
    """Return the reference rows and the calibration rows, where one file has to give both."""
    data, keys = rows.data, rows.keys
    labels = data.labels[rows.mask]
    if not data.survey.has_texts:  # equal logits may be a coincidence, and must not all land in one half
        keys = np.lexsort((labels, keys)).argsort()
    half = rows.mask.copy()
    half[rows.mask] = reference_half(keys)
    note = Message("half_as_reference", f"Half of {data.file.name} serves as the reference.")
    return RowSelection(data, half, [note]), rows.only(~half)
