"""The scores that combine the logits, the k-NN distances and optionally naive Bayes on the text, with equal weight."""

import numpy as np

from auditor.core.records.rows import Array

WEIGHT_ROWS, WEIGHT_K = 500, 10
"""The weight is measured on this many reference rows, with at least this k: each row is its own nearest neighbour."""


def joint(logits: Array, distances: Array, weight: float) -> Array:
    """Return -log softmax_y((z - weight * log d) / 2), with d the mean distance to each class's k nearest rows."""
    return _negative_log_softmax((logits - weight * np.log(distances)) / 2)


def consensus(logits: Array, distances: Array, weight: float, text_votes: Array) -> Array:
    """Return -log softmax_y((z - weight * log d + v) / 3), with v the weighted votes of naive Bayes on the text."""
    return _negative_log_softmax((logits - weight * np.log(distances) + text_votes) / 3)


def _negative_log_softmax(evidence: Array) -> Array:
    evidence -= evidence.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(evidence).sum(axis=1, keepdims=True)) - evidence)


def weight_rows(logits: Array) -> Array:
    """Return reference rows evenly spaced from the least to the most confident, so that their order has no effect."""
    order = np.argsort(_top_margin(logits), kind="stable")
    return np.asarray(order[np.linspace(0, len(order) - 1, min(len(order), WEIGHT_ROWS)).astype(int)])


def voter_weight(logits: Array, votes: Array) -> float:
    """Return the weight that gives the votes the same median margin between the two best classes as the logits."""
    by_votes = np.median(_top_margin(votes))
    return float(np.median(_top_margin(logits)) / by_votes) if by_votes > 1e-6 else 0.0


def _top_margin(values: Array) -> Array:
    top = np.partition(values, -2, axis=1)[:, -2:].astype(np.float64)
    return np.asarray(top[:, -1] - top[:, -2])
