"""The score that ranks wrong labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def fit_label_error(
    reference_vectors: Array,
    reference_labels: Array,
    vectors: Array,
    logits: Array,
    own: Array,
    other: Array,
    labels: Array,
    *,
    noisy: bool,
    reference_texts: list[str | None] | None = None,
    texts: list[str | None] | None = None,
) -> dict[str, Array]:
    """The weights of the logits and of the k-NN log ratio."""
    return {"weights": np.array([0.5, 2.0])}


def label_error(
    fitted: dict[str, Array],
    vectors: Array,
    logits: Array,
    own: Array,
    other: Array,
    labels: Array,
    *,
    texts: list[str | None] | None = None,
) -> tuple[Array, Array]:
    """Each row's score (higher is more suspect) and its most likely class."""
    z = fitted["weights"][0] * logits + fitted["weights"][1] * np.log((other + 1e-6) / (own + 1e-6))
    z -= z.max(axis=1, keepdims=True)
    return np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(z)), labels], z.argmax(axis=1)
