"""Estimates logits for a classifier that logs only its prediction, from the prediction, its confidence and the text.

Three voters are stacked on out-of-fold votes for the reference rows: the likelihood of the prediction under each label,
the prediction times the rank of its confidence, and a linear discriminant on the text's vector.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from auditor.conformal.label_error import CLEAN_NOISE_RATE, LEAST_ROWS, STACK_CELLS
from auditor.conformal.logit_scores import softmax
from auditor.conformal.stacking import discriminant_votes, fit_discriminant, fit_stack, unit_vectors
from auditor.core.records.rows import Array, Encoded

FOLDS, QUANTILES = 5, 200
PROBABILITY_WEIGHT = 0.5
"""The scale of the probabilities that are appended to a text's unit vector."""
PRIOR_ROWS = 10
"""A class's own errors outweigh those of all classes together once it has more rows than this."""
SCALE_MAXIMA = (0, 1, 5, 10, 100, np.inf)
"""The largest confidence on the usual scales: log probability, probability, stars, marks, percent, and any other."""
OUTLIER_SHARE, ROUNDING = 0.01, 1e-3


def fit_prediction_head(rows: Encoded, labels: Array, classes: int) -> dict[str, Array]:
    """Return the fitted voters with their weights and biases, which `with_estimated_logits` applies."""
    fitted, fold = _fit_voters(rows, labels, classes), np.arange(len(labels)) % FOLDS
    if len(labels) < LEAST_ROWS:
        return fitted | {"weights": np.array([1.0, 0, 0]), "biases": np.zeros(classes)}
    in_stack = np.arange(len(labels)) // FOLDS % max(1, len(labels) // max(STACK_CELLS // classes, 1000)) == 0
    votes, stack_labels = [], []
    for left_out in (fold == index for index in range(FOLDS)):
        voters = _fit_voters(rows.take(~left_out), labels[~left_out], classes)
        votes.append(np.stack(_votes_by_voter(voters, rows.take(left_out & in_stack))))
        stack_labels.append(labels[left_out & in_stack])
    sizes = np.bincount(labels, minlength=classes) + 1.0
    weights, biases = fit_stack(np.concatenate(votes, axis=1), sizes, np.concatenate(stack_labels), CLEAN_NOISE_RATE)
    return fitted | {"weights": weights, "biases": biases}


def with_estimated_logits(head: dict[str, Array], rows: Encoded) -> Encoded:
    """Return the rows with logits. Their vectors gain the probabilities, so that the k-NN sees the prediction too."""
    if rows.stated is not None and len(head["levels"]):
        unrated = ~on_scale(rows.stated, head["levels"])
        rows = replace(rows, stated=np.where(unrated, np.nan, rows.stated), unrated=unrated)
    assert rows.vectors is not None
    logits = np.tile(head["biases"].astype(np.float32), (len(rows), 1))
    for weight, vote in zip(head["weights"], _votes_by_voter(head, rows), strict=True):
        logits += weight * vote
    vectors = np.hstack([unit_vectors(rows.vectors), PROBABILITY_WEIGHT * softmax(logits)], dtype=np.float32)
    return replace(rows, logits=logits, vectors=vectors)


def on_scale(stated: Array, usual: Array) -> Array:
    """Mark the confidences that lie on the same scale as the `usual` ones, of which a few may be outliers.

    >>> on_scale(np.array([0.9, 90, np.nan]), np.array([0.6, 0.8])), on_scale(np.array([0.9, 90]), np.array([60, 80]))
    (array([ True, False, False]), array([False,  True]))
    """
    low, high = np.quantile(usual, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], method="nearest")
    top = next(maximum for maximum in SCALE_MAXIMA if high <= maximum + ROUNDING)
    inside = np.isfinite(stated) & (stated <= top + ROUNDING) & ((stated >= 0) | (low < 0))
    if top > 1 and np.mean((usual > 0) & (usual < 1)) <= OUTLIER_SHARE:
        inside &= (stated == 0) | (stated > 1) | ((stated == 1) & (usual == 1).any())
    return np.asarray(inside)


def _fit_voters(rows: Encoded, labels: Array, classes: int) -> dict[str, Array]:
    """Fit the voters. The table of log P(prediction | label) has a last row for predictions that name no class."""
    assert rows.answers is not None and rows.vectors is not None
    predicted = np.where(rows.answers < 0, classes, rows.answers)
    wrong = np.bincount(predicted[predicted != labels], minlength=classes + 1) + 1.0
    accuracy = ((predicted == labels).sum() + 1) / (len(labels) + 2)
    table = np.outer(wrong, PRIOR_ROWS * (1 - accuracy) / (wrong.sum() - wrong[:classes])).astype(np.float32)
    np.fill_diagonal(table, PRIOR_ROWS * accuracy)
    np.add.at(table, (predicted, labels), 1)
    stated = np.empty(0) if rows.stated is None else rows.stated[np.isfinite(rows.stated)]
    levels = np.quantile(stated, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="nearest") if len(stated) else stated
    discriminant = fit_discriminant(rows.vectors, labels, classes)
    return {"answers": np.log(table / table.sum(axis=0)), "levels": levels} | discriminant


def _votes_by_voter(voters: dict[str, Array], rows: Encoded) -> list[Array]:
    assert rows.answers is not None and rows.vectors is not None
    by_prediction = voters["answers"][np.maximum(rows.answers, -1)]
    by_confidence, levels = np.zeros_like(by_prediction), voters["levels"]
    if rows.stated is not None:
        rated = np.flatnonzero((rows.answers >= 0) & np.isfinite(rows.stated))
        ranks = sum(np.searchsorted(levels, rows.stated[rated], side) for side in ("left", "right"))
        by_confidence[rated, rows.answers[rated]] = logit((ranks + 1) / (2 * len(levels) + 2))
    return [by_prediction, by_confidence, discriminant_votes(voters, rows.vectors)]
