"""Logits for a classifier that logs only its answer: the true label's probability, given answer, confidence and text.

Three voters are stacked on the reference rows, each row voted on by a fit that left it out: how likely this answer is
under each label, the answer times its confidence's rank, and a linear discriminant on the text's vector.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from auditor.conformal.discriminant import discriminant_votes, fit_discriminant, unit
from auditor.conformal.label_error import LEAST_ROWS, STACK_CELLS, STRAY_CLEAN
from auditor.conformal.softmax import softmax
from auditor.conformal.stacking import fit_stack
from auditor.core.records.rows import Array, Encoded

FOLDS, QUANTILES = 5, 200
ANSWER_LENGTH = 0.5
"""Of a sure answer, beside a text's vector of length 1."""
PRIOR_ROWS = 10
"""A class's own errors outweigh those of all classes together once it has more rows than this."""
SCALE_TOPS = (0, 1, 5, 10, 100, np.inf)
"""Of logarithms, shares, stars, marks, percentages, and any other score."""
STRAYS, ROUNDING = 0.01, 1e-3


def fit_answer_head(rows: Encoded, labels: Array, classes: int) -> dict[str, Array]:
    fitted, fold = _voters(rows, labels, classes), np.arange(len(labels)) % FOLDS
    if len(labels) < LEAST_ROWS:
        return fitted | {"weights": np.array([1.0, 0, 0]), "biases": np.zeros(classes)}
    stacked = np.arange(len(labels)) // FOLDS % max(1, len(labels) // max(STACK_CELLS // classes, 1000)) == 0
    votes, given = [], []
    for left_out in (fold == each for each in range(FOLDS)):
        voters = _voters(rows.take(~left_out), labels[~left_out], classes)
        votes.append(np.stack(_votes(voters, rows.take(left_out & stacked))))
        given.append(labels[left_out & stacked])
    sizes = np.bincount(labels, minlength=classes) + 1.0
    weights, biases = fit_stack(np.concatenate(votes, axis=1), sizes, np.concatenate(given), STRAY_CLEAN)
    return fitted | {"weights": weights, "biases": biases}


def with_answer_logits(head: dict[str, Array], rows: Encoded) -> Encoded:
    """The vectors gain the probabilities too, so that the neighbours' sets follow the answers as well as the texts."""
    if rows.stated is not None and len(head["levels"]):
        unrated = ~on_scale(rows.stated, head["levels"])
        rows = replace(rows, stated=np.where(unrated, np.nan, rows.stated), unrated=unrated)
    assert rows.vectors is not None
    logits = np.tile(head["biases"].astype(np.float32), (len(rows), 1))
    for weight, vote in zip(head["weights"], _votes(head, rows), strict=True):
        logits += weight * vote
    vectors = np.hstack([unit(rows.vectors), ANSWER_LENGTH * softmax(logits)], dtype=np.float32)
    return replace(rows, logits=logits, vectors=vectors)


def on_scale(stated: Array, usual: Array) -> Array:
    """Which confidences lie on the scale of the `usual` ones, of which a few may be strays.

    >>> on_scale(np.array([0.9, 90, np.nan]), np.array([0.6, 0.8])), on_scale(np.array([0.9, 90]), np.array([60, 80]))
    (array([ True, False, False]), array([False,  True]))
    """
    low, high = np.quantile(usual, [STRAYS, 1 - STRAYS], method="nearest")
    top = next(each for each in SCALE_TOPS if high <= each + ROUNDING)
    inside = np.isfinite(stated) & (stated <= top + ROUNDING) & ((stated >= 0) | (low < 0))
    if top > 1 and np.mean((usual > 0) & (usual < 1)) <= STRAYS:
        inside &= (stated == 0) | (stated > 1) | ((stated == 1) & (usual == 1).any())
    return np.asarray(inside)


def _voters(rows: Encoded, labels: Array, classes: int) -> dict[str, Array]:
    """The last line of the table of answers by labels is that of answers which are no class."""
    assert rows.answers is not None and rows.vectors is not None
    answers = np.where(rows.answers < 0, classes, rows.answers)
    wrong = np.bincount(answers[answers != labels], minlength=classes + 1) + 1.0
    accuracy = ((answers == labels).sum() + 1) / (len(labels) + 2)
    table = np.outer(wrong, PRIOR_ROWS * (1 - accuracy) / (wrong.sum() - wrong[:classes])).astype(np.float32)
    np.fill_diagonal(table, PRIOR_ROWS * accuracy)
    np.add.at(table, (answers, labels), 1)
    stated = np.empty(0) if rows.stated is None else rows.stated[np.isfinite(rows.stated)]
    levels = np.quantile(stated, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="nearest") if len(stated) else stated
    return {"answers": np.log(table / table.sum(axis=0)), "levels": levels} | fit_discriminant(
        rows.vectors, labels, classes
    )


def _votes(voters: dict[str, Array], rows: Encoded) -> list[Array]:
    assert rows.answers is not None and rows.vectors is not None
    by_answer = voters["answers"][np.maximum(rows.answers, -1)]
    by_confidence, levels = np.zeros_like(by_answer), voters["levels"]
    if rows.stated is not None:
        sure = np.flatnonzero((rows.answers >= 0) & np.isfinite(rows.stated))
        ranks = sum(np.searchsorted(levels, rows.stated[sure], side) for side in ("left", "right"))
        by_confidence[sure, rows.answers[sure]] = logit((ranks + 1) / (2 * len(levels) + 2))
    return [by_answer, by_confidence, discriminant_votes(voters, rows.vectors)]
