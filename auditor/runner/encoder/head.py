"""The classifier that stands in for a model when a file is audited without one."""

import warnings

import numpy as np
from scipy.special import logsumexp

from auditor.core.records.rows import Array


def head_logits(reference_vectors: Array, reference_labels: Array, classes: int, vectors: Array) -> Array:
    """Fit a logistic regression on the reference rows; return its float32 logits, rows by classes, for `vectors`.

    A class that n reference rows lack gets the odds 1 to n + 1: low, but no proof that its label is wrong.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    seen = np.unique(reference_labels)
    known = np.zeros((len(vectors), len(seen)))
    if len(seen) > 1 and len(vectors):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of many classes for few rows, or of the last digits of convergence
            head = LogisticRegression(C=10, class_weight="balanced").fit(normalize(reference_vectors), reference_labels)
        z = head.decision_function(normalize(vectors))
        known = z if z.ndim == 2 else np.column_stack([-z / 2, z / 2])
    logits = np.empty((len(vectors), classes), np.float32)
    if len(seen) < classes:
        logits[:] = logsumexp(known, axis=1, keepdims=True) - np.log1p(len(reference_labels))
    logits[:, seen] = known
    return logits
