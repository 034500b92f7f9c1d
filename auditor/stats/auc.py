"""Computes the weighted area under the ROC curve in flat memory: for each class against the rest, and their mean.

A class's AUC is the probability that a row with the label scores higher than a row without it, where a tie counts half.
The first pass sums the weights by score, which gives the areas. The second sums the square of each row's influence on
their mean, which gives its variance (DeLong, DeLong and Clarke-Pearson, 1988).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.records.rows import ABSENT, APPLIES, OPEN, Array
from auditor.stats.estimates import MacroAverage
from auditor.stats.probabilities import CLASS_COLUMNS, WEIGHT_COLUMNS, ProbabilityPart, ReadParts

CELLS = 2**19
"""The number of bins that all classes share. Up to this many scores, each has its own, and the AUC is exact."""
HALF_RANGE = 4
"""Beyond that, half of the bins are for the scores from -4 to 4. The others widen towards infinity."""
OUTCOMES = 3
EXTRA_ERRORS = 0.5
"""An extra error ranks below every other row, which few real ones do. So half of one keeps the interval's level."""


class Auc(NamedTuple):
    average: MacroAverage
    negative_weights: Array  # of the rows without each class's label


def measure_auc(read_parts: ReadParts, most_rows: int) -> Auc | None:
    """Return the mean AUC of the classes that have rows of both kinds, or None if there is no such class."""
    if (first := next(_parts(read_parts), None)) is None:
        return None
    classes = first.values.shape[1]
    bins = min(most_rows, CELLS // classes)
    ranked = _with_ranks(_parts(read_parts)) if bins == most_rows else None

    def parts_with_cells() -> Iterator[tuple[ProbabilityPart, Array]]:
        """Yield each part with the flat index of each score's cell, among outcomes x classes x bins (OPEN is -1)."""
        binned = [ranked] if ranked else ((part, _bin_indices(part.values, bins)) for part in _parts(read_parts))
        for part, indices in binned:
            yield part, indices + np.arange(classes) * bins + part.outcomes.astype(int) * (classes * bins)

    weights, rows, total, squares = np.zeros((OUTCOMES, classes, bins)), 0, 0.0, 0.0
    for part, cells in parts_with_cells():
        np.add.at(weights.reshape(-1), cells.ravel(), np.repeat(part.weights, classes))
        rows, total, squares = rows + len(cells), total + part.weights.sum(), squares + part.squares.sum()
    positives, negatives = weights[APPLIES].sum(axis=1), weights[ABSENT].sum(axis=1)
    if not (has_both := (positives > 0) & (negatives > 0)).any():
        return None
    areas = _replace_with_influences(weights, has_both)
    variance = sum(
        float(part.squares @ np.einsum("ij->i", weights.take(cells)) ** 2) for part, cells in parts_with_cells()
    )
    average = MacroAverage(
        areas, positives[has_both], rows, variance, bias=0, row_weight=squares / total, extra_errors=EXTRA_ERRORS
    )
    return Auc(average, negatives[has_both])


def _parts(read_parts: ReadParts) -> Iterator[ProbabilityPart]:
    parts = map(ProbabilityPart.of_classes, read_parts([*CLASS_COLUMNS, *WEIGHT_COLUMNS]))
    return (part for part in parts if len(part.weights))


def _with_ranks(parts: Iterator[ProbabilityPart]) -> tuple[ProbabilityPart, Array]:
    """Return the parts as one, with the number of lower scores in each score's class."""
    whole = ProbabilityPart(*map(np.concatenate, zip(*parts, strict=True)))
    ranks = pl.DataFrame(whole.values, orient="row").select(pl.all().rank("min") - 1)
    return whole, ranks.to_numpy().astype(int)


def _bin_indices(scores: Array, bins: int) -> Array:
    squashed = scores / (np.abs(scores) + HALF_RANGE)
    return np.asarray(((squashed + 1) * ((bins - 1) / 2)).astype(int))


def _replace_with_influences(weights: Array, has_both: Array) -> Array:
    """Return the classes' areas, and overwrite each cell with how far a unit of weight there would move their mean."""
    areas = []
    for label in np.flatnonzero(has_both):
        positive, negative = weights[APPLIES, label], weights[ABSENT, label]
        positives, negatives = positive.sum(), negative.sum()
        negatives_below = (negative.cumsum() - negative / 2) / negatives
        positives_above = 1 - (positive.cumsum() - positive / 2) / positives
        areas.append(area := positive @ negatives_below / positives)
        positive[:], negative[:] = (negatives_below - area) / positives, (positives_above - area) / negatives
    weights[:, ~has_both] = weights[OPEN] = 0
    weights /= len(areas)
    return np.asarray(np.clip(areas, 0, 1))
