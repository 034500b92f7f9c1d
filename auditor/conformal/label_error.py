"""The score that ranks wrong labels: the log odds against the given label, by a stack of five voters.

The voters are the logits, the k-NN ratio, the k-NN distance, a linear discriminant and naive Bayes on the text. The
calibration rows set their weights. docs/measured/label-errors.md has the reasons and the figures.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from auditor.conformal.knn import row_chunks
from auditor.conformal.naive_bayes import NgramNaiveBayes, fit_naive_bayes
from auditor.conformal.stacking import discriminant_votes, fit_discriminant, fit_stack
from auditor.core.records.rows import Array

VOTERS = 5
LEAST_ROWS = 30
"""With fewer calibration rows, the logits vote alone."""
STACK_CELLS, VOTER_ROWS, CLASS_ROWS, MAX_WIDTH = 1 << 20, 50_000, 50, 2048
"""Bounds on the work of fitting: rows x classes for the weights; rows for a voter, though never fewer than so many
of each class; and the width of vectors that get a discriminant."""
LOGIT_RANGE = 200.0
"""Further below the largest logit lie only masks, such as -1e9."""
CLEAN_NOISE_RATE, DIRTY_NOISE_RATE = 0.05, 0.2
BLEND_WITH_TEXTS, BLEND_WITHOUT = 0.8, 0.3
"""The blend of `log_odds` for clean calibration rows, which cannot show what kind of wrong label will come."""
SUSPECT_SCORE = float(np.log(9))
"""Above these log odds against it, a label is suspect."""
CLEAREST_QUANTILE = 0.9
CROSS_FITS = 3


def is_suspect(scores: Array, has_suggestion: Array, threshold: float = SUSPECT_SCORE) -> Array:
    """Mark the suspect labels: their score is over the threshold, and another label is more likely."""
    return np.asarray((scores > threshold) & has_suggestion)


def _threshold_under_noise(scores: Array) -> float:
    """Return the usual threshold, or half of the odds in favour of the clearest labels if that is less.

    Probabilities that were fitted to noisy labels are never high. With 20% of two classes swapped, no odds exceed
    4 to 1, so the usual threshold would flag the fewer labels the more are wrong.
    """
    return float(np.clip(np.quantile(-scores, CLEAREST_QUANTILE) - np.log(2), 0, SUSPECT_SCORE))


def fit_label_error(
    reference_vectors: Array | None,
    reference_labels: Array,
    vectors: Array | None,
    logits: Array,
    same_class: Array,
    other_class: Array,
    labels: Array,
    *,
    noisy: bool,
    reference_texts: Sequence[str | None] = (),
    texts: Sequence[str | None] = (),
) -> dict[str, Array]:
    """Fit the voters and their weights. Arguments not named `reference_` describe the calibration rows.

    `noisy` says that their labels are as unreliable as the audited ones. If they are not, the array
    `calibration_suspect` marks those that would be suspect in an audit, which gives the count to expect by chance.
    """
    classes = logits.shape[1]
    sizes = np.bincount(reference_labels, minlength=classes)
    seen = sizes > 0
    usable = np.flatnonzero(seen[labels])

    def suspect_rows(fitted: dict[str, Array], rows: Array) -> Array:
        suspect, naive_bayes = np.zeros(len(labels), bool), NgramNaiveBayes.if_fitted(fitted)
        for part in (rows[chunk] for chunk in row_chunks(len(rows), VOTERS * classes)):
            by_text = naive_bayes.votes([texts[row] for row in part]) if naive_bayes else None
            by_vector = vector_votes(fitted, None if vectors is None else vectors[part])
            scores, likeliest = label_error(
                fitted, by_vector, logits[part], same_class[part], other_class[part], labels[part], worded=by_text
            )
            suspect[part] = is_suspect(scores, likeliest != labels[part])
        return suspect

    if len(usable) < LEAST_ROWS or seen.sum() < 2:
        logits_alone = {"blend": np.array([BLEND_WITHOUT])}
        return logits_alone | {"calibration_suspect": suspect_rows(logits_alone, np.arange(len(labels)))}

    # The voters learn from the reference rows while the weights are fitted, and afterwards from both sets.
    from_reference, from_calibration = class_sample(reference_labels, classes), class_sample(labels, classes)
    both_labels = np.r_[reference_labels[from_reference], labels[from_calibration]]
    both_vectors, both_texts = None, None
    if reference_vectors is not None and vectors is not None and vectors.shape[1] <= MAX_WIDTH:
        both_vectors = np.concatenate([reference_vectors[from_reference], vectors[from_calibration]])
    if any(reference_texts) and any(texts):
        both_texts = [*(reference_texts[row] for row in from_reference), *(texts[row] for row in from_calibration)]

    def fit_voters(kept: Array) -> dict[str, Array]:
        fitted = {"seen": seen}
        if both_vectors is not None:
            fitted |= fit_discriminant(both_vectors[kept], both_labels[kept], classes)
        if both_texts:
            fitted |= fit_naive_bayes([both_texts[row] for row in kept], both_labels[kept], classes)
        return fitted

    rows = usable[:: max(1, len(usable) // max(STACK_CELLS // classes, 1000))]
    stack_labels = (np.cumsum(seen) - 1)[labels[rows]]
    votes = np.zeros((VOTERS, len(rows), seen.sum()))
    reference_voters = fit_voters(np.arange(len(from_reference)))
    by_text = NgramNaiveBayes(reference_voters).votes([texts[row] for row in rows]) if both_texts else None
    by_vector = vector_votes(reference_voters, None if vectors is None else vectors[rows])
    for voter, vote in _numbered_votes(seen, by_vector, logits[rows], same_class[rows], other_class[rows], by_text):
        votes[voter] = vote
    weights, biases = fit_stack(votes, sizes[seen] + 1.0, stack_labels, DIRTY_NOISE_RATE if noisy else CLEAN_NOISE_RATE)
    stacked = np.tensordot(weights, votes, 1) + biases
    if noisy:
        blend = min(0.2 + 3 * error_spread(stacked, stack_labels), 1)
    else:
        blend = BLEND_WITH_TEXTS if both_texts else BLEND_WITHOUT
    stack = {"weights": weights, "biases": biases, "blend": np.array([blend], np.float64)}
    final = fit_voters(np.arange(len(both_labels))) | stack
    if noisy:
        return final | {"threshold": np.array([_threshold_under_noise(log_odds(stacked, stack_labels, blend))])}

    # Voters that have learnt a row would defend its label, so each part is judged by those fitted without it.
    part_of_both = np.r_[np.full(len(from_reference), -1), from_calibration % CROSS_FITS]
    by_part = (
        suspect_rows(fit_voters(np.flatnonzero(part_of_both != part)) | stack, np.arange(part, len(labels), CROSS_FITS))
        for part in range(CROSS_FITS)
    )
    return final | {"calibration_suspect": np.any(list(by_part), axis=0)}


def vector_votes(fitted: dict[str, Array], vectors: Array | None) -> Array | None:
    """Return the discriminant's votes, or None if it was not fitted or there are no vectors."""
    return discriminant_votes(fitted, vectors) if "slopes" in fitted and vectors is not None else None


def label_error(
    fitted: dict[str, Array],
    by_vector: Array | None,
    logits: Array,
    same_class: Array,
    other_class: Array,
    labels: Array,
    *,
    worded: Array | None = None,
) -> tuple[Array, Array]:
    """Return each row's score and its most likely class. Above 0, the label is more likely wrong than right.

    `by_vector` has the discriminant's votes, and `worded` those of naive Bayes, where these voters were fitted.
    """
    if "weights" not in fitted:
        stacked = _clipped_logits(logits)
    else:
        seen = fitted["seen"]
        stacked = np.tile(fitted["biases"], (len(labels), 1))
        for voter, vote in _numbered_votes(seen, by_vector, logits, same_class, other_class, worded):
            stacked += fitted["weights"][voter] * vote
        if not seen.all():  # Only the model knows a class without reference rows, so it keeps the model's probability.
            known, stacked = stacked, _clipped_logits(logits)
            stacked[:, seen] = known + (logsumexp(stacked[:, seen], axis=1) - logsumexp(known, axis=1))[:, None]
    return log_odds(stacked, labels, float(fitted["blend"][0])), stacked.argmax(axis=1)


def log_odds(logits: Array, labels: Array, blend: float) -> Array:
    """Return blend log A + (1 - blend) log B, of the odds against label y under two kinds of mistake.

    With p = softmax(logits), A = (1 - p_y) / p_y if a wrong label is any other class, and B = sum over c != y of
    p_c / (1 - p_c) if it is a class that the row resembles. Each ranks the other kind badly. With two classes A = B.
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


def error_spread(logits: Array, labels: Array) -> float:
    """Return 0 if the labels that the logits dispute are all runners-up, and about 1 if they are any class at all."""
    ahead = (logits > logits[np.arange(len(labels)), labels, None]).sum(axis=1)
    ranks = ahead[ahead > 0] - 1
    return float(2 * ranks.sum() / max(len(ranks) * (logits.shape[1] - 2), 1))


def _numbered_votes(
    seen: Array, by_vector: Array | None, logits: Array, same_class: Array, other_class: Array, by_text: Array | None
) -> Iterator[tuple[int, Array]]:
    """Yield each voter's number and its votes, as rows x the classes that are `seen` in the reference rows."""
    columns = slice(None) if seen.all() else seen
    same_class = np.maximum(same_class[:, columns], 1e-30, dtype=np.float64)
    yield 0, _clipped_logits(logits)[:, columns]
    yield 1, np.log(np.maximum(other_class[:, columns], 1e-30) / same_class)
    yield 2, -same_class
    if by_vector is not None:
        yield 3, by_vector[:, columns]
    if by_text is not None:
        yield 4, by_text[:, columns]


def _clipped_logits(logits: Array) -> Array:
    gaps = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(np.maximum(gaps, -LOGIT_RANGE, out=gaps))


def class_sample(labels: Array, classes: int) -> Array:
    """Return the indices of all rows or, if there are more than VOTER_ROWS, of the first rows of each class."""
    if len(labels) <= VOTER_ROWS:
        return np.arange(len(labels))
    order = np.argsort(labels, kind="stable")
    rank_in_class = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[rank_in_class < max(VOTER_ROWS // classes, CLASS_ROWS)])
