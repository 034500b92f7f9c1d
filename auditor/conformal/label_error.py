"""The score that ranks wrong labels: the log odds against the given label, by a stack of five voters.

The voters are the logits, the k-NN ratio, the k-NN distance, a linear discriminant and the wording. The calibration
rows set their weights. docs/measured/label-errors.md has the reasons and the figures.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from auditor.conformal.discriminant import discriminant_votes, fit_discriminant
from auditor.conformal.naive_bayes import NgramNaiveBayes, fit_wording
from auditor.conformal.stacking import fit_stack
from auditor.core.records.rows import Array

VOTERS = 5
LEAST_ROWS = 30
"""With fewer calibration rows, the logits vote alone."""
STACK_CELLS, VOTER_ROWS, CLASS_ROWS, WIDEST = 1 << 20, 50_000, 50, 2048
"""Bounds on the work of fitting: rows x classes for the weights; rows for a voter, though never fewer than so many
of each class; and the width of vectors that get a discriminant."""
LOGIT_RANGE = 200.0
"""Further below the largest logit lie only masks, such as -1e9."""
STRAY_CLEAN, STRAY_NOISY = 0.05, 0.2
BLEND_WITH_TEXTS, BLEND_WITHOUT = 0.8, 0.3
"""For clean calibration rows, which cannot show what kind of wrong label will come. See `log_odds`."""


def fit_label_error(
    reference_vectors: Array | None,
    reference_labels: Array,
    vectors: Array | None,
    logits: Array,
    own: Array,
    other: Array,
    labels: Array,
    *,
    noisy: bool,
    reference_texts: Sequence[str | None] = (),
    texts: Sequence[str | None] = (),
) -> dict[str, Array]:
    """All but the reference arguments are the calibration rows'. `noisy`: their labels are as dirty as the audited."""
    classes = logits.shape[1]
    sizes = np.bincount(reference_labels, minlength=classes)
    seen = sizes > 0
    usable = np.flatnonzero(seen[labels])
    if len(usable) < LEAST_ROWS or seen.sum() < 2:
        return {"blend": np.array([BLEND_WITHOUT])}

    # The voters learn from the reference rows while the weights are fitted, and afterwards from both sets.
    first, second = class_sample(reference_labels, classes), class_sample(labels, classes)
    both_labels, both_vectors, both_texts = np.r_[reference_labels[first], labels[second]], None, None
    if reference_vectors is not None and vectors is not None and vectors.shape[1] <= WIDEST:
        both_vectors = np.concatenate([reference_vectors[first], vectors[second]])
    if any(reference_texts) and any(texts):
        both_texts = [*(reference_texts[row] for row in first), *(texts[row] for row in second)]

    def voters(count: int) -> dict[str, Array]:
        fitted = {"seen": seen}
        if both_vectors is not None:
            fitted |= fit_discriminant(both_vectors[:count], both_labels[:count], classes)
        if both_texts:
            fitted |= fit_wording(both_texts[:count], both_labels[:count], classes)
        return fitted

    rows = usable[:: max(1, len(usable) // max(STACK_CELLS // classes, 1000))]
    given = (np.cumsum(seen) - 1)[labels[rows]]
    votes = np.zeros((VOTERS, len(rows), seen.sum()))
    early = voters(len(first))
    worded = NgramNaiveBayes(early).votes([texts[row] for row in rows]) if both_texts else None
    by_vector = vector_votes(early, None if vectors is None else vectors[rows])
    for voter, vote in _votes(early, by_vector, logits[rows], own[rows], other[rows], worded):
        votes[voter] = vote
    weights, biases = fit_stack(votes, sizes[seen] + 1.0, given, STRAY_NOISY if noisy else STRAY_CLEAN)
    if noisy:
        blend = min(0.2 + 3 * scatter(np.tensordot(weights, votes, 1) + biases, given), 1)
    else:
        blend = BLEND_WITH_TEXTS if both_texts else BLEND_WITHOUT
    return voters(len(both_labels)) | {"weights": weights, "biases": biases, "blend": np.array([blend], np.float64)}


def vector_votes(fitted: dict[str, Array], vectors: Array | None) -> Array | None:
    return discriminant_votes(fitted, vectors) if "slopes" in fitted and vectors is not None else None


def label_error(
    fitted: dict[str, Array],
    by_vector: Array | None,
    logits: Array,
    own: Array,
    other: Array,
    labels: Array,
    *,
    worded: Array | None = None,
) -> tuple[Array, Array]:
    """Each row's score (higher is more suspect; above 0 the label is more likely wrong) and its most likely class.

    `by_vector` is what `vector_votes` gave. `worded` has the votes of the fitted wording, if there is one.
    """
    if "weights" not in fitted:
        stacked = _floored(logits)
    else:
        seen = fitted["seen"]
        stacked = np.tile(fitted["biases"], (len(labels), 1))
        for voter, vote in _votes(fitted, by_vector, logits, own, other, worded):
            stacked += fitted["weights"][voter] * vote
        if not seen.all():  # Only the model knows a class without reference rows, so it keeps the model's probability.
            known, stacked = stacked, _floored(logits)
            stacked[:, seen] = known + (logsumexp(stacked[:, seen], axis=1) - logsumexp(known, axis=1))[:, None]
    return log_odds(stacked, labels, float(fitted["blend"][0])), stacked.argmax(axis=1)


def log_odds(logits: Array, labels: Array, blend: float) -> Array:
    """blend log A + (1 - blend) log B: the odds against label y under two kinds of mistake, with p = softmax(logits).

    A = (1 - p_y) / p_y holds if a wrong label is any other class. B = sum over c != y of p_c / (1 - p_c) holds if
    it is drawn from the classes that the row resembles. Each ranks the other kind badly. With two classes A = B.
    """
    rows, top = np.arange(len(logits)), logits.argmax(axis=1)
    gaps = logits - logits[rows, top, None]
    given_gap = gaps[rows, labels]
    shares = np.exp(np.maximum(gaps, -600, out=gaps), out=gaps)
    shares[rows, top] = 0  # kept apart, as 1 - p would round to 0
    rest = shares.sum(axis=1)
    any_other = np.log(rest - shares[rows, labels] + (labels != top)) - given_gap
    odds = shares / ((1 + rest)[:, None] - shares)
    odds[rows, top] = 1 / rest
    odds[rows, labels] = 0
    return np.asarray(blend * any_other + (1 - blend) * np.log(odds.sum(axis=1)))


def scatter(logits: Array, labels: Array) -> float:
    """Of the labels that the logits dispute: 0 if each is their runner-up, and about 1 if they fall on any class."""
    ahead = (logits > logits[np.arange(len(labels)), labels, None]).sum(axis=1)
    places = ahead[ahead > 0] - 1
    return float(2 * places.sum() / max(len(places) * (logits.shape[1] - 2), 1))


def _votes(
    fitted: dict[str, Array], by_vector: Array | None, logits: Array, own: Array, other: Array, worded: Array | None
) -> Iterator[tuple[int, Array]]:
    """Each voter's number, and its votes: rows by the classes that have reference rows."""
    seen = slice(None) if fitted["seen"].all() else fitted["seen"]
    own = np.maximum(own[:, seen], 1e-30, dtype=np.float64)
    yield 0, _floored(logits)[:, seen]
    yield 1, np.log(np.maximum(other[:, seen], 1e-30) / own)
    yield 2, -own
    if by_vector is not None:
        yield 3, by_vector[:, seen]
    if worded is not None:
        yield 4, worded[:, seen]


def _floored(logits: Array) -> Array:
    gaps = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(np.maximum(gaps, -LOGIT_RANGE, out=gaps))


def class_sample(labels: Array, classes: int) -> Array:
    """All rows, or of too many the first of each class."""
    if len(labels) <= VOTER_ROWS:
        return np.arange(len(labels))
    order = np.argsort(labels, kind="stable")
    place = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[place < max(VOTER_ROWS // classes, CLASS_ROWS)])
