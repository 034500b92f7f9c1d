"""CONFIDE's distances for several labels a row: to the k nearest rows with a label, and to the k nearest without it.

Rows with at most one label are `plain`, and are searched class by class. The others are `mixed`. They stand in the
index once for each of their labels, and once more all together, to find those that lack a label. The search is exact.
"""

import numpy as np
from scipy.sparse import csr_array

from auditor.conformal.knn import FAR, Distances, Nearest, mean_of_found
from auditor.conformal.search import ClassIndex
from auditor.conformal.space import Space, parts
from auditor.core.records.rows import Array

DEEPER = 4


class LabelNeighbours:
    """`arrays` has the placed `vectors`, each one's `set_of_row`, and for each set which labels apply or are absent."""

    def __init__(self, arrays: dict[str, Array], space: Space, device: str) -> None:
        self.space, self._vectors, self._floor = space, arrays["vectors"], float(arrays["floor"][0])
        self._set_of, self._applies, self._absent = arrays["set_of_row"], arrays["applies"], arrays["absent"]
        applies, set_of, labels = self._applies, self._set_of, self._applies.shape[1]
        is_plain = ((applies | self._absent).all(axis=1) & (applies.sum(axis=1) <= 1))[set_of]
        plain, mixed = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
        copies, copied_for = csr_array(applies)[set_of[mixed]].nonzero()
        plain_group = np.where(applies.any(axis=1), applies.argmax(axis=1), labels)[set_of[plain]]
        rows, groups = np.append(plain, mixed[copies]), np.append(plain_group, labels + 1 + copied_for)
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(2 * labels + 2))
        self.index = ClassIndex(self._vectors[rows[order]], starts, device)
        self._mixed = ClassIndex(self._vectors[mixed], np.array([0, len(mixed)]), device) if len(mixed) else None
        # A row's kind is its plain group or, after those, its set. `_lacks` says which labels each kind is without.
        self._mixed_kinds = labels + 1 + set_of[mixed]
        self._lacks = np.vstack([~np.eye(labels + 1, labels, dtype=bool), self._absent])
        self.rows_with, self._rows_without = (np.bincount(set_of) @ each for each in (applies, self._absent))

    def distances(self, placed: Array, k: int) -> Distances:
        labels = len(self.rows_with)
        own, other = np.empty((2, len(placed), labels))
        novelty = np.empty(len(placed))

        def measure(part: slice) -> None:
            found = self.space.distances(self.index.search(placed[part], k)[0])
            plain, mixed = found[: labels + 1], found[labels + 1 :]
            with_label = np.sort(np.concatenate([plain[:labels], mixed], axis=2))[:, :, :k]
            own[part] = mean_of_found(with_label, np.minimum(k, self.rows_with)[:, None]).T
            slots = min(labels, k) + 1  # the k nearest plain rows without any one label lie in so many groups
            close = np.argpartition(plain[:, :, 0].T, slots - 1, axis=1)[:, :slots]
            nearest = plain[close, np.arange(len(close))[:, None]].reshape(len(close), -1)
            kinds = np.repeat(close, plain.shape[2], axis=1)
            other[part], novelty[part] = self._without(placed[part], nearest, kinds, k, 3 * k)

        self.index.in_chunks(measure, len(placed), k)
        return Distances(np.maximum(own, self._floor), np.maximum(other, self._floor), novelty)

    def _without(self, placed: Array, plain: Array, plain_kinds: Array, k: int, depth: int) -> tuple[Array, Array]:
        """Returns the mean distances to the rows without each label, and to any rows.

        So many mixed rows join the nearest `plain` ones. Where a further one could still count, it searches deeper.
        """
        found, kinds, reach = plain, plain_kinds, np.full(len(placed), np.inf)
        if self._mixed:
            (squares,), (places,) = self._mixed.search(placed, depth, located=True)
            found = np.hstack([plain, self.space.distances(squares)])
            kinds = np.hstack([plain_kinds, self._mixed_kinds[places]])
            reach = found[:, -1] if depth < len(self._mixed_kinds) else reach
        order = np.argsort(found, axis=1)
        found, kinds = (np.take_along_axis(each, order, axis=1) for each in (found, kinds))
        novelty = mean_of_found(found[:, :k], min(k, len(self._vectors)))
        other = np.where(self._rows_without > 0, novelty[:, None], FAR)
        rows, labels = (~self._lacks[kinds[:, :k]].all(axis=1) & (self._rows_without > 0)).nonzero()
        nearest = np.sort(np.where(self._lacks[kinds[rows], labels[:, None]], found[rows], np.inf))[:, :k]
        counts = np.minimum(k, self._rows_without[labels])
        other[rows, labels] = mean_of_found(nearest, counts)
        unsure = np.unique(rows[nearest[np.arange(len(rows)), counts - 1] > reach[rows]])
        for some in (unsure[part] for part in parts(len(unsure), DEEPER * depth * k)):
            other[some] = self._without(placed[some], plain[some], plain_kinds[some], k, DEEPER * depth)[0]
        return other, novelty

    def nearest(self, placed: Array, labels: Array, count: int) -> Nearest:
        """Returns the nearest reference rows with each row's label, and without it. It is meant for a few rows."""
        rows, distances = np.full((2, len(placed), count), -1), np.full((2, len(placed), count), np.inf)
        lengths = np.einsum("ij,ij->i", self._vectors, self._vectors)
        for label in np.unique(labels):
            own = np.flatnonzero(labels == label)
            for some in (own[part] for part in parts(len(own), len(lengths))):
                remoteness = lengths - 2 * placed[some].astype(np.float32) @ self._vectors.T
                for side, sets in enumerate((self._applies, self._absent)):
                    members = np.flatnonzero(sets[self._set_of, label])
                    if most := min(count, len(members)):
                        close = members[np.argpartition(remoteness[:, members], most - 1, axis=1)[:, :most]]
                        squares = ((self._vectors[close] - placed[some, None]) ** 2).sum(axis=2)
                        rows[side, some, :most] = np.take_along_axis(close, np.argsort(squares), axis=1)
                        distances[side, some, :most] = self.space.distances(np.sort(squares))
        return Nearest(rows[0], distances[0], rows[1], distances[1])
