"""The logistic regression that takes the model's place in a label audit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy.special import logsumexp

from auditor.core import runtime
from auditor.core.records.rows import Array


def head_logits(reference_vectors: Array, reference_labels: Array, classes: int, vectors: Array) -> Array:
    """Fit the logistic regression that replaces a missing model, and return its float32 logits for `vectors`.

    A class that n reference rows lack gets the odds 1 to n + 1: low, but no proof that its label is wrong.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    seen = np.unique(reference_labels)
    seen_logits = np.zeros((len(vectors), len(seen)))
    if len(seen) > 1 and len(vectors):
        with quiet_fitting_on_one_core():
            head = LogisticRegression(C=10, class_weight="balanced").fit(normalize(reference_vectors), reference_labels)
            decisions = head.decision_function(normalize(vectors))
        seen_logits = decisions if decisions.ndim == 2 else np.column_stack([-decisions / 2, decisions / 2])
    logits = np.empty((len(vectors), classes), np.float32)
    if len(seen) < classes:
        logits[:] = logsumexp(seen_logits, axis=1, keepdims=True) - np.log1p(len(reference_labels))
    logits[:, seen] = seen_logits
    return logits


@contextmanager
def quiet_fitting_on_one_core() -> Iterator[None]:
    """Give BLAS one thread, and ignore scikit-learn's warnings of many classes for few rows, or of slow convergence.

    The solver amplifies rounding, which would differ with the number of threads. Both settings hold for the whole
    process, so threads that fit must all start and end inside one such block.
    """
    with runtime.blas_on_one_core(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")
        yield
