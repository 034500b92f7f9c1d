"""Marks the rows that repeat another row of their file, or a reference row."""

import numpy as np

from auditor.core.records.rows import SLICE, Array
from auditor.data.keys import among, combined, first_rows, shared_rows
from auditor.runner.baseline.trusted import TrustedRows
from auditor.stats.table import DISTINCT_IN


def find_repeats(
    baseline: TrustedRows, keys: Array, labels: Array, slices: dict[str, Array], bursts: Array | None = None
) -> dict[str, Array]:
    """Return the row table's columns on repeats. `slices` has an integer code for each row's value.

    The rows of `bursts` count as one row with a label and one without: they say nothing of the model or the labels.
    """
    pairs = combined(keys if baseline.sees_repeats else np.arange(len(keys), dtype=np.uint64), labels)
    if bursts is not None:
        pairs[bursts] = labels[bursts] >= 0
    return {
        "key": keys,
        "distinct": first_rows(pairs),
        "duplicate": shared_rows(keys) & baseline.sees_repeats,
        "seen_in_training": among(keys, baseline.reference_keys) & baseline.sees_overlap,
    } | {DISTINCT_IN + name.removeprefix(SLICE): first_rows(combined(pairs, codes)) for name, codes in slices.items()}
