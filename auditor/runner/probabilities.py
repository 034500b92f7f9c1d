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

FLOAT32_ROUNDING = 1e-5
MIN_LOG_LOSS, MAX_LOG_LOSS = 1e-30, 87
"""A logged probability of 0 is read as exp(-87.3), so the upper limit keeps all of those tied."""
NEARLY_CERTAIN = 1e-3
HAS_LABEL = pl.col("label").is_not_null()
WAS_SAMPLED = ((pl.col("design_weight") > 0) & (HAS_LABEL | pl.col("label_missing"))).fill_null(False)


def single_label_probabilities(
    logits: Array, rows: pl.DataFrame, classes: list[str], thresholds: Sequence[str]
) -> pl.DataFrame:
    """Judge the probability of each row's most probable class, and rank the rows whose label is a class."""
    indices = pl.col("label", "rejected_label").cast(pl.Enum(classes), strict=False).to_physical().cast(pl.Int32)
    columns = rows.select(indices.fill_null(UNKNOWN), sampled=WAS_SAMPLED, has_label=HAS_LABEL)
    labels, rejected, sampled, has_label = (column.to_numpy() for column in columns)
    ranked = sampled & (labels >= 0) & (len(classes) <= MAX_AUC_CLASSES)
    logits, labels = logits[sampled], labels[sampled]
    top, log_losses = logits.argmax(axis=1), _log_losses(logits)
    is_judged = has_label[sampled] | (rejected[sampled] == top)
    outcomes = np.where(is_judged, np.where(labels == top, APPLIES, ABSENT), OPEN)
    probabilities = np.exp(-log_losses[np.arange(len(top)), top])
    kept = ranked[sampled]
    truth = labels[kept, None] == np.arange(len(classes))
    if len(classes) == 2:  # both classes have the same AUC
        scores, truth = np.diff(logits[kept]), truth[:, 1:]
    else:
        scores = -np.log(log_losses[kept])  # this rises with the probability, and spreads out those near 1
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


def _log_losses(logits: Array) -> Array:
    """Return minus the logarithm of the softmax, in a way that tells probabilities near 1 apart.

    Logits that are log-probabilities already are kept, since normalising them again would break their ties.
    """
    top = np.arange(len(logits)), logits.argmax(axis=1)
    shifted = logits - logits[top][:, None]
    odds_against_top = np.exp(shifted)
    odds_against_top[top] = 0
    top_loss = np.log1p(odds_against_top.sum(axis=1))
    losses = top_loss[:, None] - shifted
    is_normalised = np.abs(logits[top] + top_loss) < FLOAT32_ROUNDING
    np.negative(logits, out=losses, where=is_normalised[:, None] & (logits < -NEARLY_CERTAIN))
    return np.asarray(losses.clip(MIN_LOG_LOSS, MAX_LOG_LOSS, out=losses))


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
