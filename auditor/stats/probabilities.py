"""Reads the model's probabilities beside the labels, part by part, and measures how well they are calibrated."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.records.estimates import Estimate, Reliability, ReliabilityBin
from auditor.core.records.rows import ABSENT, APPLIES, OPEN, SLICE, TRUSTED, Array
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.estimates import rate_estimates

PREDICTION_COLUMNS = ("predicted_probabilities", "predicted_outcomes")
CLASS_COLUMNS = ("class_scores", "class_outcomes")
PROBABILITY_COLUMNS = (*PREDICTION_COLUMNS, *CLASS_COLUMNS)
"""Columns of lists that scoring adds. They hold a value for each class, so rows.parquet does not keep them."""
WEIGHT_COLUMNS = ("design_weight", "repeat_weight")
MAX_AUC_CLASSES = 300
RELIABILITY_BINS, SIMULATIONS = 15, 2000
EDGE_ROUNDING = 1e-5
"""A bin includes its upper edge. This keeps a logged 0.6 there, although float32 gives it back a bit higher."""

ReadParts = Callable[[list[str]], Iterable[pl.DataFrame]]
"""Reads these columns of all rows, a bounded number at a time. It may be called more than once."""


def parts_in_memory(rows: pl.DataFrame, part_rows: int) -> ReadParts:
    kept = rows.select(*PROBABILITY_COLUMNS, selectors.ends_with(*WEIGHT_COLUMNS) - selectors.starts_with(SLICE))
    return lambda columns: kept.select(columns).iter_slices(part_rows)


def with_trusted_weights(read_parts: ReadParts) -> ReadParts:
    """Return a reader for rechecked rows, whose PROBABILITY_COLUMNS are of the trusted labels."""

    def read(columns: list[str]) -> Iterable[pl.DataFrame]:
        parts = read_parts([TRUSTED + name if name in WEIGHT_COLUMNS else name for name in columns])
        return (part.rename(lambda name: name.removeprefix(TRUSTED)) for part in parts)

    return read


class ProbabilityPart(NamedTuple):
    """Values of the model for some rows, with what the labels say of each: APPLIES, ABSENT or OPEN."""

    values: Array
    outcomes: Array
    weights: Array
    squares: Array  # as in `RateSums`, so that repeated rows count as one row of their summed weight

    @staticmethod
    def of_predictions(part: pl.DataFrame) -> "ProbabilityPart":
        """Return the probability of each prediction, with the weight of its row."""
        probabilities, outcomes = (part[name] for name in PREDICTION_COLUMNS)
        rows = np.repeat(np.arange(part.height), probabilities.list.len().to_numpy())
        return ProbabilityPart(_flat(probabilities).astype(float), _flat(outcomes), *_weights(part, rows))

    @staticmethod
    def of_classes(part: pl.DataFrame) -> "ProbabilityPart":
        """Return rows x classes of scores that rise with the probability. Two exclusive classes have one column."""
        scores, outcomes = (part[name] for name in CLASS_COLUMNS)
        widths = scores.list.len().to_numpy()
        shape = np.count_nonzero(widths), widths.max(initial=0)
        return ProbabilityPart(
            _flat(scores).reshape(shape), _flat(outcomes).reshape(shape), *_weights(part, widths > 0)
        )


def _flat(lists: pl.Series) -> Array:
    return np.asarray(lists.to_arrow().flatten())


def _weights(part: pl.DataFrame, rows: Array) -> tuple[Array, Array]:
    weights, repeat_weights = (part[name].to_numpy()[rows] for name in WEIGHT_COLUMNS)
    return weights, weights * repeat_weights


def measure_calibration(read_parts: ReadParts) -> tuple[Estimate, Reliability] | tuple[None, None]:
    """Return the expected calibration error and its diagram, or None for both if no prediction has a label.

    The error is the weighted mean, over the bins, of |share of right predictions - mean probability|.
    """
    sums, largest = np.zeros((5, 3, RELIABILITY_BINS)), 0.0
    for part in map(ProbabilityPart.of_predictions, read_parts([*PREDICTION_COLUMNS, *WEIGHT_COLUMNS])):
        p, weights = part.values, part.weights
        bins = (np.ceil(p * RELIABILITY_BINS - EDGE_ROUNDING).astype(int) - 1).clip(0)
        cells = part.outcomes % 3 * RELIABILITY_BINS + bins  # OPEN comes last
        terms = None, weights, part.squares, weights * p, part.squares * p * (1 - p)
        sums += np.reshape([np.bincount(cells, term, 3 * RELIABILITY_BINS) for term in terms], sums.shape)
        largest = max(largest, weights.max(initial=0))
    sums = sums[..., sums[0, [ABSENT, APPLIES]].any(axis=0)]
    rows, weight, _, expected, variance = sums[:, ABSENT] + sums[:, APPLIES]
    if not len(rows):
        return None, None
    sides = ([*sums[:3, side], np.full(len(rows), largest), *sums[1:3, OPEN]] for side in (APPLIES, ABSENT))
    right, wrong = (WeightSums(*side) for side in sides)
    bins_with_rows = [
        ReliabilityBin(**dict(estimate), probability=probability)
        for estimate, probability in zip(rate_estimates(Rate(right, wrong)), expected / weight, strict=True)
        if estimate
    ]
    error = Estimate(estimate=np.abs(right.weight - expected).sum() / weight.sum(), rows=rows.sum())
    return error, Reliability(bins=bins_with_rows, error_by_chance=_error_by_chance(weight, expected, variance))


def _error_by_chance(weight: Array, expected: Array, variance: Array) -> float:
    """Return the median calibration error if each prediction were right with just its probability.

    Each bin is simulated as the binomial that has its mean and its variance, which allows for unequal weights.
    """
    can_vary = variance > 0
    share = np.minimum(expected / weight, 1)
    trials = np.rint(weight**2 * share * (1 - share) / np.where(can_vary, variance, 1)).astype(int)
    trials = np.where(can_vary, np.maximum(trials, 1), 1)
    generator = np.random.RandomState(0)  # unlike a Generator's, its draws are the same in every release of NumPy
    shares = generator.binomial(trials, share, (SIMULATIONS, len(share))) / trials
    return float(np.median(np.abs(shares - share) @ weight) / weight.sum())
