"""Compares the model's probabilities with the labels, and gives the columns that `ProbabilityPart` reads.

The functions take some rows' logits, and those rows' labels and weights as the row table has them.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.special import expit

from auditor.core.records.rows import ABSENT, APPLIES, OPEN, UNKNOWN, Array
from auditor.core.thresholds import label_margins, label_thresholds
from auditor.data.labelled import truth_table
from auditor.stats.probabilities import MAX_AUC_CLASSES, PROBABILITY_COLUMNS
from auditor.stats.table import class_index

FLOAT32_ROUNDING = 1e-5
MIN_LOG_LOSS = 1e-30
LOG_OF_ZERO = np.log(np.finfo(np.float32).tiny)
"""The logit as which a logged probability of 0 is read."""
NEARLY_CERTAIN = 1e-3
HAS_LABEL = pl.col("label").is_not_null()
WAS_SAMPLED = ((pl.col("design_weight") > 0) & (HAS_LABEL | pl.col("label_missing"))).fill_null(False)


def single_label_probabilities(
    logits: Array, rows: pl.DataFrame, classes: list[str], thresholds: Sequence[str]
) -> pl.DataFrame:
    """Judge the probability of each row's most probable class, and rank the rows whose label is a class."""
    indices = class_index(pl.col("label", "rejected_label"), classes)
    columns = rows.select(indices.fill_null(UNKNOWN), sampled=WAS_SAMPLED, has_label=HAS_LABEL)
    labels, rejected, sampled, has_label = (column.to_numpy() for column in columns)
    ranked = sampled & (labels >= 0) & (len(classes) <= MAX_AUC_CLASSES)
    logits, labels = logits.compress(sampled, axis=0), labels[sampled]
    top = logits.argmax(axis=1)
    top_cells = np.arange(len(top)) * len(classes) + top
    log_losses = _log_losses(logits, top_cells)
    is_judged = has_label[sampled] | (rejected[sampled] == top)
    outcomes = np.where(is_judged, np.where(labels == top, APPLIES, ABSENT), OPEN)
    probabilities = np.exp(-log_losses.take(top_cells))
    kept = ranked[sampled]
    if len(classes) == 2:  # both classes have the same AUC
        scores, truth = (logits[:, 1] - logits[:, 0])[kept, None], labels[kept, None]
    else:
        scores = -np.log(log_losses.compress(kept, axis=0))  # rises with the probability, and spreads out those near 1
        truth = labels[kept, None] == np.arange(len(classes), dtype=labels.dtype)
    return _as_columns(sampled, probabilities, outcomes, ranked, scores, truth)


def multi_label_probabilities(
    logits: Array, rows: pl.DataFrame, classes: list[str], thresholds: Sequence[str]
) -> pl.DataFrame:
    """Judge the probability of each predicted label, and rank the labelled rows for every label."""
    sampled, has_label = (column.to_numpy() for column in rows.select(sampled=WAS_SAMPLED, has_label=HAS_LABEL))
    truth, ranked = truth_table(rows, classes), sampled & has_label & (len(classes) <= MAX_AUC_CLASSES)
    predicted = (label_margins(logits, label_thresholds(thresholds, classes)) >= 0) & sampled[:, None]
    probabilities = expit(logits[predicted])
    return _as_columns(predicted.sum(axis=1), probabilities, truth[predicted], ranked, logits[ranked], truth[ranked])


def _log_losses(logits: Array, top_cells: Array) -> Array:
    """Return minus the logarithm of the softmax, in a way that tells probabilities near 1 apart.

    `top_cells` has the flat index of each row's largest logit. Logits that are log-probabilities already are kept,
    since normalising them again would break their ties. So are the zeros of rows that add up to 1 only roughly.
    """
    top = logits.take(top_cells)
    shifted = logits - top[:, None]
    odds_against_top = np.exp(shifted)
    odds_against_top.put(top_cells, 0)
    top_loss = np.log1p(np.einsum("ij->i", odds_against_top))
    losses = top_loss[:, None] - shifted
    if (is_normalised := np.abs(top + top_loss) < FLOAT32_ROUNDING).any():
        losses = np.where(is_normalised[:, None] & (logits < -NEARLY_CERTAIN), -logits, losses)
    losses[(np.abs(logits - LOG_OF_ZERO) < FLOAT32_ROUNDING) & (shifted < 0)] = -LOG_OF_ZERO
    return np.asarray(np.maximum(losses, MIN_LOG_LOSS, out=losses))


def _as_columns(
    predictions: Array, probabilities: Array, outcomes: Array, ranked: Array, scores: Array, truth: Array
) -> pl.DataFrame:
    """Return columns of lists. `predictions` counts each row's probabilities, and `ranked` marks rows with scores."""
    widths = ranked * scores.shape[1]
    lists = (
        _lists(predictions, probabilities.astype(np.float32)),
        _lists(predictions, outcomes.astype(np.int8)),
        _lists(widths, scores.astype(np.float32, copy=False)),
        _lists(widths, truth.astype(np.int8)),
    )
    return pl.DataFrame(dict(zip(PROBABILITY_COLUMNS, lists, strict=True)))


def _lists(lengths: Array, values: Array) -> pl.Series:
    return pl.Series(pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), values.ravel()))
