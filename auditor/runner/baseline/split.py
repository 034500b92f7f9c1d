"""Which rows become reference rows. Every draw goes by the rows' hashes, so their order changes nothing."""

import numpy as np

from auditor.core.records.rows import Array
from auditor.runner.baseline.selection import RowSelection


def _place_in_class(keys: Array, labels: Array) -> Array:
    """Each row's place, from 0, among the rows of its class in the order of their keys."""
    order = np.lexsort((keys, labels))
    place = np.empty(len(keys), np.int64)
    place[order] = np.arange(len(keys)) - np.searchsorted(labels[order], labels[order])
    return place


def reference_half(keys: Array) -> Array:
    """Every other text, in the order of their hashes. Equal texts stay together.

    The labels have no say. Halving each class would leave no calibration row without a reference row of its class,
    while audited rows of rare classes often have none: the two would no longer be alike.
    """
    return np.asarray(np.unique(keys, return_inverse=True)[1] % 2 == 0)


def sampled(keys: Array, labels: Array, mask: Array, most: int | None, k: int) -> Array:
    """At most so many of the rows in the mask: up to k of every class first, then in proportion to its size."""
    if most is None or mask.sum() <= most:
        return mask
    rows = np.flatnonzero(mask)
    place, sizes = _place_in_class(keys[rows], labels[rows]), np.bincount(labels[rows])
    turn = np.where(place < k, place - k, place / sizes[labels[rows]])
    kept = np.zeros(len(mask), bool)
    kept[rows[np.lexsort((keys[rows], turn))[:most]]] = True
    return kept


def halves(rows: RowSelection) -> tuple[RowSelection, RowSelection]:
    """The reference and the calibration rows, where one file has to give both."""
    data, keys = rows.data, rows.keys
    labels = data.labels[rows.mask]
    if not data.survey.has_texts:  # equal logits may be chance, and must not all land in one half
        keys = np.lexsort((labels, keys)).argsort()
    half = rows.mask.copy()
    half[rows.mask] = reference_half(keys)
    return RowSelection(data, half, [f"Half of {data.file.name} serves as the reference."]), rows.only(~half)
