"""Every score for several labels a row. Each label is a question with two answers, on which three voters have a say.

The voters are the model's logit, the log of CONFIDE's ratio turned round, and the wording's naive Bayes. A `truth` is
a table of rows by labels, which holds APPLIES, ABSENT or OPEN.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from auditor.conformal.knn import Distances, Nearest, fit_neighbours
from auditor.conformal.multilabel.knn import LabelNeighbours
from auditor.conformal.naive_bayes import NgramNaiveBayes, fit_label_wording, label_votes
from auditor.conformal.scorer import VECTOR_RESOLUTION
from auditor.conformal.space import Space
from auditor.core.records.rows import ABSENT, APPLIES, Array, Encoded, distinct_rows
from auditor.core.settings import Method

VOTERS_OF = {"consensus": slice(0, 3), "joint": slice(0, 2), "knn": slice(1, 2)}
MODEL_SCORES = ("entmax", "lac")
"""With two answers these order the rows as the model's own score does."""
LOUDEST = 12.0
"""A logged 0 or 1 votes no louder than this."""
HELD_OUT = 1_000
"""So many reference rows, and at most a fifth, show each voter's spread while the others teach it."""


@dataclass(frozen=True)
class LabelScores:
    logits: Array  # rows x labels
    votes: Array  # voters x rows x labels, each less its centre and over its spread
    novelty: Array

    def of(self, name: str) -> Array:
        """Returns rows x labels. The lower a score, the better the label fits."""
        return np.asarray(-self.logits if name in MODEL_SCORES else -self.votes[VOTERS_OF[name]].sum(axis=0))

    def take(self, rows: slice) -> "LabelScores":
        return LabelScores(self.logits[rows], self.votes[:, rows], self.novelty[rows])

    @staticmethod
    def join(parts: list["LabelScores"]) -> "LabelScores":
        return LabelScores(
            np.concatenate([each.logits for each in parts]),
            np.concatenate([each.votes for each in parts], axis=1),
            np.concatenate([each.novelty for each in parts]),
        )


class LabelScorer:
    """`arrays` is the whole state: that of the neighbours and of the wording, and the voters' centres and spreads."""

    def __init__(self, arrays: dict[str, Array], method: Method, device: str) -> None:
        self.arrays, self.method = arrays, method
        cosine = method.metric == "cosine" and method.layer != "softmax"
        self.neighbours = LabelNeighbours(arrays, Space(cosine, arrays.get("centre"), arrays.get("axes")), device)
        self.provider, self._wording = self.neighbours.index.provider, NgramNaiveBayes.among(arrays)

    def searched(self, rows: Encoded) -> Encoded:
        """Returns the rows with their distances to the reference rows."""
        if rows.own is not None:
            return rows
        return replace(rows, **vars(self.neighbours.distances(self._place(rows), self.method.k)))

    def score(self, rows: Encoded) -> LabelScores:
        found = Distances.of(self.searched(rows))
        votes = np.zeros((3, *rows.logits.shape), np.float32)
        votes[0] = rows.logits.clip(-LOUDEST, LOUDEST)
        votes[1] = np.log(found.other / found.own).clip(-LOUDEST, LOUDEST)
        if self._wording and rows.texts is not None:
            votes[2] = label_votes(self._wording, rows.texts) * (self.neighbours.rows_with > 0)
        centres, spreads = self.arrays["vote_centres"], self.arrays["vote_spreads"]
        return LabelScores(rows.logits, (votes - centres[:, None]) / spreads[:, None], found.novelty)

    def nearest(self, rows: Encoded, labels: Array, count: int) -> Nearest:
        return self.neighbours.nearest(self._place(rows), labels, count)

    def _place(self, rows: Encoded) -> Array:
        return self.neighbours.space.place(_vectors(rows))


def _vectors(rows: Encoded) -> Array:
    """Without a model's vectors, rows are near if their logits are."""
    return rows.logits.clip(-LOUDEST, LOUDEST) if rows.vectors is None else rows.vectors


def fit_label_scorer(reference: Encoded, truth: Array, method: Method, device: str) -> LabelScorer:
    """The reference rows come in the order of their hashes, so every fifth of them is a random fifth."""
    unscaled = np.ones((3, truth.shape[1]), np.float32)
    scale = {"vote_centres": 0 * unscaled, "vote_spreads": unscaled}
    held = np.isin(np.arange(len(truth)), np.arange(4, 5 * HELD_OUT, 5))
    if held.sum() > 1:
        taught = LabelScorer(_voters(reference.take(~held), truth[~held], method) | scale, method, device)
        votes = taught.score(reference.take(held)).votes
        spreads = votes.std(axis=1)
        scale = {"vote_centres": votes.mean(axis=1), "vote_spreads": np.where(spreads > 1e-3, spreads, unscaled)}
    return LabelScorer(_voters(reference, truth, method) | scale, method, device)


def _voters(reference: Encoded, truth: Array, method: Method) -> dict[str, Array]:
    everyone, one_class = np.ones(len(truth), bool), np.zeros(len(truth), np.int64)
    if reference.vectors is None:
        arrays = {"vectors": _vectors(reference), "floor": np.array([VECTOR_RESOLUTION])}
    else:
        fitted = fit_neighbours(reference.vectors, one_class, everyone, 1, method.metric, method.pca, VECTOR_RESOLUTION)
        arrays = {name: each for name, each in fitted.items() if name not in ("rows", "starts")}
    sets, set_of_row = distinct_rows(truth)
    arrays |= {"set_of_row": set_of_row, "applies": sets == APPLIES, "absent": sets == ABSENT}
    if reference.texts is not None and any(reference.texts):
        arrays |= fit_label_wording(reference.texts, csr_array(truth == APPLIES), csr_array(truth != ABSENT))
    return arrays
