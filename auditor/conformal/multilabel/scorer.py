"""Computes every score of multi-label rows. Each label is a binary problem, on which three voters vote.

The voters are the model's logit, minus the log of CONFIDE's ratio, and naive Bayes on the text. A `truth` is a table
of rows x labels, which holds APPLIES, ABSENT or OPEN.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from auditor.conformal.knn import Distances, Nearest, Space, fit_neighbours
from auditor.conformal.multilabel.knn import LabelNeighbours
from auditor.conformal.naive_bayes import NgramNaiveBayes, fit_label_naive_bayes
from auditor.conformal.scorer import VECTOR_RESOLUTION
from auditor.core.records.rows import ABSENT, APPLIES, Array, Encoded, distinct_rows
from auditor.core.settings import Method

VOTERS_OF = {"consensus": slice(0, 3), "joint": slice(0, 2), "knn": slice(1, 2)}
MODEL_SCORES = ("entmax", "lac")
"""In a binary problem these order the rows as the model's logit does."""
MAX_VOTE = 12.0
"""Votes are clipped to this size, since a logged probability of 0 or 1 has an extreme logit."""
HELD_OUT = 1_000
"""This many reference rows, and at most a fifth, are held out to measure each voter's mean and spread."""


@dataclass(frozen=True)
class LabelScores:
    logits: Array  # rows x labels
    votes: Array  # voters x rows x labels, standardized
    novelty: Array

    def of(self, name: str) -> Array:
        """Return the named score as rows x labels. The lower a score, the better the label fits."""
        return np.asarray(-self.logits if name in MODEL_SCORES else -self.votes[VOTERS_OF[name]].sum(axis=0))

    def take(self, rows: Array | slice) -> "LabelScores":
        return LabelScores(self.logits[rows], self.votes[:, rows], self.novelty[rows])

    @staticmethod
    def join(parts: list["LabelScores"]) -> "LabelScores":
        return LabelScores(
            np.concatenate([part.logits for part in parts]),
            np.concatenate([part.votes for part in parts], axis=1),
            np.concatenate([part.novelty for part in parts]),
        )


class LabelScorer:
    """Scores rows. `arrays` is its whole state: the neighbours, naive Bayes, and the voters' centres and spreads."""

    def __init__(self, arrays: dict[str, Array], method: Method, device: str) -> None:
        self.arrays, self.method = arrays, method
        cosine = method.metric == "cosine" and method.layer != "softmax"
        self.neighbours = LabelNeighbours(arrays, Space(cosine, arrays.get("centre"), arrays.get("axes")), device)
        self.provider, self._naive_bayes = self.neighbours.index.provider, NgramNaiveBayes.if_fitted(arrays)

    def with_distances(self, rows: Encoded) -> Encoded:
        if rows.same_class is not None:
            return rows
        return replace(rows, **vars(self.neighbours.distances(self._project(rows), self.method.k)))

    def score(self, rows: Encoded) -> LabelScores:
        distances = Distances.of(self.with_distances(rows))
        votes = np.zeros((3, *rows.logits.shape), np.float32)
        votes[0] = rows.logits.clip(-MAX_VOTE, MAX_VOTE)
        votes[1] = np.log(distances.other_class / distances.same_class).clip(-MAX_VOTE, MAX_VOTE)
        if self._naive_bayes and rows.texts is not None:
            by_text = self._naive_bayes.votes(rows.texts)  # minus the last column, each is a log likelihood ratio
            votes[2] = (by_text[:, :-1] - by_text[:, -1:]) * (self.neighbours.rows_with > 0)
        centres, spreads = self.arrays["vote_centres"], self.arrays["vote_spreads"]
        return LabelScores(rows.logits, (votes - centres[:, None]) / spreads[:, None], distances.novelty)

    def nearest(self, rows: Encoded, labels: Array, count: int) -> Nearest:
        return self.neighbours.nearest(self._project(rows), labels, count)

    def _project(self, rows: Encoded) -> Array:
        return self.neighbours.space.project(_vectors_or_clipped_logits(rows))


def _vectors_or_clipped_logits(rows: Encoded) -> Array:
    return rows.logits.clip(-MAX_VOTE, MAX_VOTE) if rows.vectors is None else rows.vectors


def fit_label_scorer(reference: Encoded, truth: Array, method: Method, device: str) -> LabelScorer:
    """Fit a scorer. The reference rows come sorted by their hashes, so every fifth row is a random fifth."""
    unscaled = np.ones((3, truth.shape[1]), np.float32)
    scale = {"vote_centres": 0 * unscaled, "vote_spreads": unscaled}
    held_out = np.isin(np.arange(len(truth)), np.arange(4, 5 * HELD_OUT, 5))
    if held_out.sum() > 1:
        trial = LabelScorer(_fit_voters(reference.take(~held_out), truth[~held_out], method) | scale, method, device)
        votes = trial.score(reference.take(held_out)).votes
        spreads = votes.std(axis=1)
        scale = {"vote_centres": votes.mean(axis=1), "vote_spreads": np.where(spreads > 1e-3, spreads, unscaled)}
    return LabelScorer(_fit_voters(reference, truth, method) | scale, method, device)


def _fit_voters(reference: Encoded, truth: Array, method: Method) -> dict[str, Array]:
    all_rows, one_class = np.ones(len(truth), bool), np.zeros(len(truth), np.int64)
    if reference.vectors is None:
        arrays = {"vectors": _vectors_or_clipped_logits(reference), "floor": np.array([VECTOR_RESOLUTION])}
    else:
        fitted = fit_neighbours(reference.vectors, one_class, all_rows, 1, method.metric, method.pca, VECTOR_RESOLUTION)
        arrays = {name: array for name, array in fitted.items() if name not in ("rows", "starts")}
    sets, set_of_row = distinct_rows(truth)
    arrays |= {"set_of_row": set_of_row, "applies": sets == APPLIES, "absent": sets == ABSENT}
    if reference.texts is not None and any(reference.texts):
        arrays |= fit_label_naive_bayes(reference.texts, csr_array(truth == APPLIES), csr_array(truth != ABSENT))
    return arrays
