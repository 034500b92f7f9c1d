"""The standard figures of plain arrays, computed by the product without an audit around them."""

import numpy as np
import polars as pl

from auditor.runner.probabilities import multi_label_probabilities, single_label_probabilities
from auditor.stats.auc import measure_auc
from auditor.stats.confusion import measure_confusion, multi_label_cells, single_label_cells
from auditor.stats.probabilities import parts_in_memory
from auditor.stats.rates import Rates
from auditor.stats.sums import RateSums
from auditor.stats.table import RowTable


def named(values, classes):
    """Class indices as names, or a matrix of ticks as lists of them."""
    if values.ndim == 1:
        return pl.Series(classes).gather(values)
    return pl.Series([[classes[label] for label in np.flatnonzero(row)] for row in values], dtype=pl.List(str))


def row_table(logits, labels, weights=None, **columns):
    """The rows of a model that predicts its top class, or each label with a positive logit."""
    classes = [f"c{label}" for label in range(logits.shape[1])]
    predicted = logits.argmax(axis=1) if labels.ndim == 1 else logits > 0
    rows = pl.DataFrame({"label": named(labels, classes), "predicted": named(predicted, classes)})
    return RowTable(rows.with_columns(weight=1.0 if weights is None else weights, **columns), classes, [])


def probability_parts(logits, labels, weights=None, part_rows=10**6, **columns):
    table = row_table(logits, labels, weights, **columns)
    rows, compare = (
        table.scan().collect(),
        single_label_probabilities if labels.ndim == 1 else multi_label_probabilities,
    )
    judged = rows.hstack(compare(logits.astype(np.float32), rows, table.classes, ()))
    return parts_in_memory(judged, part_rows)


def auc_of(logits, labels, weights=None, **options):
    auc = measure_auc(probability_parts(logits, labels, weights, **options), len(labels))
    return auc and auc.average


def confusion_of(logits, labels, weights=None, **columns):
    table = row_table(logits, labels, weights, **columns)
    cells = single_label_cells if labels.ndim == 1 else multi_label_cells
    return measure_confusion(table, Rates(RateSums.of(table), len(table.classes)), {}, cells)


def classified(rng, rows, shares, apart, *, exclusive=True):
    """Return the logits and the labels of a perfectly calibrated model, whose classes are Gaussians `apart`."""
    shares = np.asarray(shares)
    if exclusive:
        labels = rng.choice(len(shares), rows, p=shares / shares.sum())
        return apart * (rng.normal(size=(rows, len(shares))) + apart * np.eye(len(shares))[labels]) + np.log(
            shares
        ), labels
    difficulty = rng.normal(size=(rows, 1))
    labels = rng.random((rows, len(shares))) < shares
    noise = (rng.normal(size=labels.shape) + difficulty * (1 - 2 * labels)) / np.sqrt(2)
    return apart * (noise + apart * (labels - 0.5)) + np.log(shares / (1 - shares)), labels
