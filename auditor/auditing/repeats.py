"""Which rows repeat another row of their file, or a reference row."""

from dataclasses import dataclass

import numpy as np

from auditor.baseline.fit import Baseline
from auditor.inputs.keys import among, combined, first_rows, shared_rows
from auditor.records.rows import SLICE, UNLABELLED, Array


@dataclass(frozen=True)
class Repeats:
    first: Array  # the first row with its text and label
    duplicate: Array  # another row has its text
    seen_in_training: Array
    first_in_slice: dict[str, Array]  # the same as `first`, within each value of a slice column

    def take(self, index: Array | slice) -> "Repeats":
        in_slices = {name: first[index] for name, first in self.first_in_slice.items()}
        return Repeats(self.first[index], self.duplicate[index], self.seen_in_training[index], in_slices)


def find_repeats(
    baseline: Baseline, keys: Array, labels: Array, slices: dict[str, Array], bursts: Array | None = None
) -> Repeats:
    """For a whole file. `slices` has a whole number for each row's value.

    The rows of `bursts` count as one row with a label and one without: they say nothing of the model or the labels.
    """
    pairs = combined(keys if baseline.sees_repeats else np.arange(len(keys), dtype=np.uint64), labels)
    if bursts is not None:
        pairs[bursts] = labels[bursts] >= 0
    return Repeats(
        first=first_rows(pairs),
        duplicate=shared_rows(keys) & baseline.sees_repeats,
        seen_in_training=among(keys, baseline.reference_keys) & baseline.sees_overlap,
        first_in_slice={name: first_rows(combined(pairs, codes)) for name, codes in slices.items()},
    )


def fair_labels(labels: Array, fair: Array) -> Array:
    return labels if fair.all() else np.where(fair, labels, UNLABELLED)


def calibration_repeats(baseline: Baseline) -> Repeats:
    slices = [column for column in baseline.calibration if column.name.startswith(SLICE)]
    codes = {column.name: column.rank("dense").fill_null(0).to_numpy() for column in slices}
    return find_repeats(baseline, baseline.keys, baseline.measures.labels, codes)
