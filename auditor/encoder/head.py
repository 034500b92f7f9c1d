"""The classifier that stands in for a model when a file is audited without one."""

import warnings

import numpy as np
from numpy.typing import NDArray

UNSEEN_LOGIT = -30.0


def head_logits(
    reference_vectors: NDArray[np.floating],
    reference_labels: NDArray[np.integer],
    classes: int,
    vectors: NDArray[np.floating],
) -> NDArray[np.float32]:
    """Fit a logistic regression on the reference rows; return its logits, rows by classes, for `vectors`."""
    from sklearn.linear_model import LogisticRegression

    logits = np.full((len(vectors), classes), UNSEEN_LOGIT, np.float32)
    seen = np.unique(reference_labels)
    if len(seen) < 2 or not len(vectors):
        logits[:, seen] = 0
        return logits
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        head = LogisticRegression(C=10, class_weight="balanced").fit(_unit(reference_vectors), reference_labels)
    z = head.decision_function(_unit(vectors))
    logits[:, seen] = z if z.ndim == 2 else np.column_stack([-z / 2, z / 2])
    return logits


def _unit(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
