"""The scores that join the logits, the k-NN distances and perhaps the wording, each with an equal say."""

import numpy as np

from auditor.core.records.rows import Array

WEIGHT_ROWS, WEIGHT_K = 500, 10
"""The weight is measured on this many reference rows, with at least this k: each row is its own nearest neighbour."""


def joint(logits: Array, own: Array, weight: float) -> Array:
    """-log softmax_y((z - weight * log own) / 2), where `own` is the mean distance to each class's k nearest rows."""
    return _surprise((logits - weight * np.log(own)) / 2)


def consensus(logits: Array, own: Array, weight: float, worded: Array) -> Array:
    """-log softmax_y((z - weight * log own + worded) / 3), where `worded` is the wording's votes times their weight."""
    return _surprise((logits - weight * np.log(own) + worded) / 3)


def _surprise(evidence: Array) -> Array:
    evidence -= evidence.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(evidence).sum(axis=1, keepdims=True)) - evidence)


def weight_rows(logits: Array) -> Array:
    """Reference rows from the least to the most confident, evenly spaced, so that their order changes nothing."""
    order = np.argsort(_lead(logits), kind="stable")
    return np.asarray(order[np.linspace(0, len(order) - 1, min(len(order), WEIGHT_ROWS)).astype(int)])


def voter_weight(logits: Array, votes: Array) -> float:
    """What gives the best class the same median lead over the second by these votes as by logits."""
    by_votes = np.median(_lead(votes))
    return float(np.median(_lead(logits)) / by_votes) if by_votes > 1e-6 else 0.0


def _lead(values: Array) -> Array:
    top = np.partition(values, -2, axis=1)[:, -2:].astype(np.float64)
    return np.asarray(top[:, -1] - top[:, -2])
