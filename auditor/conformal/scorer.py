"""Computes every nonconformity score of single-label rows against one reference set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from auditor.conformal.joint import WEIGHT_K, consensus, joint, voter_weight, weight_rows
from auditor.conformal.knn import Distances, Nearest, Neighbours, fit_neighbours
from auditor.conformal.label_error import class_sample
from auditor.conformal.logit_scores import entmax, lac, nm1, nm2, raps, softmax
from auditor.conformal.naive_bayes import NgramNaiveBayes, fit_naive_bayes
from auditor.core.messages import InputError
from auditor.core.records.rows import Array, Encoded
from auditor.core.settings import Method

FIXED_GAMMAS = {"sparsemax": 2.0, "log-margin": 1.0}
ENTMAX_FAMILY = ("entmax", "opt-entmax", *FIXED_GAMMAS)
SPARE_ROWS = 50
"""Reference rows that a covariance needs beyond one for each class's mean."""
VECTOR_RESOLUTION, SOFTMAX_RESOLUTION = 5e-5, 1e-6
"""Vectors that differ by less than this share of their length count as equal: an encoder's rounding is below it."""
INPUTS = "inputs_"
NO_INPUT_EMBEDDINGS = "The score 1nn needs a model's input embeddings. Give --model, or take it out of --predictors."


@dataclass(frozen=True)
class Scored:
    """Rows with their distances and logits, from which `of` computes any score on demand."""

    knn: Array  # rows x classes: same_class / other_class
    same_class: Array
    other_class: Array
    novelty: Array  # rows: the mean distance to the k nearest reference rows of any class
    logits: Array
    predicted: Array
    unanswered: Array
    method: Method
    input_ratio: Array | None = None
    weight: float | None = None  # of the distances in `joint` and `consensus`
    texts: Array | None = None
    text_votes: Callable[[Array], Array] | None = None  # from texts to weighted votes
    never_automated: Array = field(kw_only=True)  # rows: held back for a person, whatever their scores
    _cache: dict[tuple[str, float | None], Array] = field(default_factory=dict, repr=False)

    def of(self, name: str, gamma: float | None = None) -> Array:
        """Return a score as rows x classes. Only entmax and opt-entmax read `gamma` (default: the method's)."""
        gamma = gamma_of(name, gamma or self.method.gamma)
        key = name if gamma is None else "entmax", gamma
        if key not in self._cache:
            self._cache[key] = SCORES[name](self) if gamma is None else entmax(self.logits, gamma)
        return self._cache[key]

    def take(self, index: Array | slice) -> "Scored":
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        by_row: dict[str, Any] = {name: array[index] for name, array in arrays.items()}
        return replace(self, **by_row, _cache={key: scores[index] for key, scores in self._cache.items()})


def gamma_of(name: str, gamma: float) -> float | None:
    """Return the gamma that the named score uses, or None if it is not of the entmax family."""
    return FIXED_GAMMAS.get(name, gamma) if name in ENTMAX_FAMILY else None


def _inputs_or_refuse(inputs: Array | None) -> Array:
    if inputs is None:
        raise InputError("no_input_embeddings", NO_INPUT_EMBEDDINGS)
    return inputs


def _distance_weight(rows: Scored) -> float:
    assert rows.weight is not None, "the scorer was fitted without joint among its predictors"
    return rows.weight


def _consensus_or_joint(rows: Scored) -> Array:
    if rows.text_votes is None or rows.texts is None:
        return rows.of("joint")
    return consensus(rows.logits, rows.same_class, _distance_weight(rows), rows.text_votes(rows.texts))


SCORES: dict[str, Callable[[Scored], Array]] = {
    "knn": lambda rows: rows.knn,
    "joint": lambda rows: joint(rows.logits, rows.same_class, _distance_weight(rows)),
    "consensus": _consensus_or_joint,
    "1nn": lambda rows: _inputs_or_refuse(rows.input_ratio),
    "lac": lambda rows: lac(rows.logits),
    "raps": lambda rows: raps(rows.logits, rows.method.raps_penalty, rows.method.raps_free_ranks),
    "nm1": lambda rows: nm1(rows.logits),
    "nm2": lambda rows: nm2(rows.logits),
}


@dataclass(frozen=True)
class Softmaxes:
    """Computes softmax(z / T) only for the rows that are indexed, to save memory."""

    logits: Array
    temperature: float

    def __getitem__(self, rows: Array | slice) -> Array:
        return softmax(self.logits[rows], self.temperature)


def _vectors_or_softmaxes(rows: Encoded, method: Method) -> Array | Softmaxes:
    if rows.vectors is None or method.layer == "softmax":
        return Softmaxes(rows.logits, method.temperature)
    return rows.vectors


class Scorer:
    """Scores rows. `arrays` is its whole state, which a baseline stores under these names.

    vectors: the kept reference rows as searched, sorted by class; rows: their positions in the reference;
    starts: where each class begins; floor: the least distance; centre, axes: the projection, if there is one;
    unfiltered: classes that kept their wrongly predicted rows; inputs_*: the same for `1nn`; joint: its weight;
    gram_*, wording_weight: the third voter of `consensus`.
    """

    def __init__(self, arrays: dict[str, Array], method: Method, device: str) -> None:
        self.arrays, self.method = arrays, method
        self.neighbours = Neighbours(arrays, method.metric, device)
        self.provider = self.neighbours.index.provider
        self.unfiltered_classes = arrays["unfiltered"]
        inputs = {name.removeprefix(INPUTS): array for name, array in arrays.items() if name.startswith(INPUTS)}
        self._inputs = Neighbours(inputs, "cosine", device) if inputs else None

    @cached_property
    def _naive_bayes(self) -> NgramNaiveBayes:
        return NgramNaiveBayes(self.arrays)

    def text_votes(self, texts: Array) -> Array:
        return np.asarray(self.arrays["wording_weight"][0] * self._naive_bayes.votes(texts))

    def project(self, rows: Encoded) -> Array:
        """Return the rows' vectors as they are searched."""
        return self.neighbours.space.project(_vectors_or_softmaxes(rows, self.method)[:])

    def with_distances(self, rows: Encoded) -> Encoded:
        return rows if rows.same_class is not None else self._with_distances_at(rows, [self.method.k])[0]

    def score(self, rows: Encoded) -> Scored:
        return self._as_scored(self.with_distances(rows), self.arrays.get("joint", [None])[0])

    def score_at(self, rows: Encoded, ks: Sequence[int], weights: Array | None = None) -> list[Scored]:
        """Score the rows at each k, from one search. `weights` are those of `joint_weights` for the same ks."""
        searches = enumerate(self._with_distances_at(rows, ks))
        return [self._as_scored(searched, None if weights is None else weights[index]) for index, searched in searches]

    def _with_distances_at(self, rows: Encoded, ks: Sequence[int]) -> list[Encoded]:
        if self._inputs and rows.inputs is not None:
            (nearest,) = self._inputs.distances(self._inputs.space.project(rows.inputs), [1])
            rows = replace(rows, input_ratio=nearest.ratio)
        return [replace(rows, **vars(distances)) for distances in self.neighbours.distances(self.project(rows), ks)]

    def _as_scored(self, rows: Encoded, weight: float | None) -> Scored:
        distances = Distances.of(rows)
        return Scored(
            knn=distances.ratio,
            **vars(distances),
            logits=rows.logits,
            predicted=rows.predicted,
            unanswered=rows.unanswered,
            method=self.method,
            input_ratio=rows.input_ratio,
            weight=weight,
            texts=rows.texts,
            text_votes=self.text_votes if "wording_weight" in self.arrays else None,
            never_automated=rows.unreadable,
        )

    def joint_weights(self, reference: Encoded, ks: Sequence[int]) -> Array:
        """Return the weight of the distances in `joint`, at each k."""
        sample, wide = reference.take(weight_rows(reference.logits)), [max(k, WEIGHT_K) for k in ks]
        return np.array([voter_weight(at_k.logits, -np.log(at_k.same_class)) for at_k in self.score_at(sample, wide)])

    def nearest(self, rows: Encoded, labels: Array, count: int) -> Nearest:
        """Return the nearest reference rows of each row's label, and of all other classes."""
        return self.neighbours.nearest(self.project(rows), labels, count)


def check_method(method: Method, reference_rows: int, classes: int) -> None:
    """Refuse what cannot work, before anything is encoded."""
    if classes < 2:
        message = f"There is {classes} class, and a prediction set needs 2 or more. Check the model and labels."
        raise InputError("too_few_classes", message)
    if not reference_rows:
        message = "No reference row has a label that the model knows. Check --label-column and --label-map."
        raise InputError("no_reference_labels", message)
    rows, needed = min(reference_rows, method.max_reference or reference_rows), classes + max(classes, SPARE_ROWS)
    if method.metric == "mahalanobis" and rows < needed:
        raise InputError(
            "too_few_rows_for_mahalanobis",
            f"--metric mahalanobis needs {needed:,} reference rows to estimate a covariance within {classes} classes, "
            f"and has {rows:,}. Choose --metric cosine, or give more reference rows.",
            needed=needed,
            rows=rows,
        )


def fit_scorer(
    reference: Encoded, reference_labels: Array, method: Method, device: str, voters: dict[str, Array] | None = None
) -> Scorer:
    """Fit a scorer to the reference rows. Given fitted text `voters`, it serves `consensus` whatever the method."""
    classes, labels = reference.logits.shape[1], reference_labels
    check_method(method, len(labels), classes)
    everything = np.ones(len(labels), bool)
    correct = reference.logits.argmax(axis=1) == labels if method.correct_only else everything
    unfiltered = np.setdiff1d(labels, labels[correct])
    vectors = _vectors_or_softmaxes(reference, method)
    resolution = SOFTMAX_RESOLUTION if isinstance(vectors, Softmaxes) else VECTOR_RESOLUTION
    kept = correct | np.isin(labels, unfiltered)
    arrays = fit_neighbours(vectors, labels, kept, classes, method.metric, method.pca, resolution)
    score_names = {name for name, _ in method.pairs}
    if "1nn" in score_names:
        inputs = _inputs_or_refuse(reference.inputs)
        fitted = fit_neighbours(inputs, labels, everything, classes, "cosine", False, VECTOR_RESOLUTION)
        arrays |= {INPUTS + name: array for name, array in fitted.items()}
    if voters is None and "consensus" in score_names:
        voters = fit_text_voter(reference, labels)
    scorer = Scorer(arrays | (voters or {}) | {"unfiltered": unfiltered}, method, device)
    if "joint" in score_names or voters is not None:
        scorer.arrays["joint"] = scorer.joint_weights(reference, [method.k])
    return scorer


def fit_text_voter(reference: Encoded, labels: Array) -> dict[str, Array]:
    """Fit naive Bayes on the texts, with its weight in `consensus`. Without texts, return no arrays."""
    classes, texts = reference.logits.shape[1], reference.texts
    if texts is None or not any(texts):
        return {}
    training, sample = class_sample(labels, classes), weight_rows(reference.logits)
    fitted = fit_naive_bayes(texts[training], labels[training], classes)
    weight = voter_weight(reference.logits[sample], NgramNaiveBayes(fitted).votes(texts[sample]))
    return fitted | {"wording_weight": np.array([weight])}
