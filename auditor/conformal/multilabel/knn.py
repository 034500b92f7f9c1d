"""CONFIDE's distances for multi-label data: to the k nearest rows with a label, and to the k nearest without it.

Rows with at most one label are `plain`, and are searched class by class. The others are `mixed`. They stand in the
index once for each of their labels, and once more all together, to find those that lack a label. The search is exact.
"""

import numpy as np
from scipy.sparse import csr_array

from auditor.conformal.knn import FAR, Distances, Nearest, Space, mean_of_finite, row_chunks
from auditor.conformal.search import ClassIndex
from auditor.core.records.rows import Array

DEPTH_GROWTH = 4


class LabelNeighbours:
    """Searches the reference `vectors`. `set_of_row` gives each one's label set, a row of `applies` and `absent`."""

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
        self.rows_with, self._rows_without = (np.bincount(set_of) @ mask for mask in (applies, self._absent))

    def distances(self, projected: Array, k: int) -> Distances:
        """Return the mean distances to the k nearest rows with each label (`same_class`), and without it."""
        labels = len(self.rows_with)
        to_present, to_absent = np.empty((2, len(projected), labels))
        novelty = np.empty(len(projected))

        def fill_distances(part: slice) -> None:
            by_group = self.space.distances(self.index.search(projected[part], k)[0])
            plain, mixed = by_group[: labels + 1], by_group[labels + 1 :]
            with_label = np.sort(np.concatenate([plain[:labels], mixed], axis=2))[:, :, :k]
            to_present[part] = mean_of_finite(with_label, np.minimum(k, self.rows_with)[:, None]).T
            slots = min(labels, k) + 1  # the k nearest plain rows without any one label lie in this many groups
            close = np.argpartition(plain[:, :, 0].T, slots - 1, axis=1)[:, :slots]
            nearest = plain[close, np.arange(len(close))[:, None]].reshape(len(close), -1)
            kinds = np.repeat(close, plain.shape[2], axis=1)
            to_absent[part], novelty[part] = self._to_absent(projected[part], nearest, kinds, k, 3 * k)

        self.index.in_chunks(fill_distances, len(projected), k)
        return Distances(np.maximum(to_present, self._floor), np.maximum(to_absent, self._floor), novelty)

    def _to_absent(self, projected: Array, plain: Array, plain_kinds: Array, k: int, depth: int) -> tuple[Array, Array]:
        """Return the mean distances to the nearest rows without each label, and to the nearest of all rows.

        The nearest `depth` mixed rows join the `plain` ones. Where a further one could still count, it searches deeper.
        """
        merged, kinds, reach = plain, plain_kinds, np.full(len(projected), np.inf)
        if self._mixed:
            (squares,), (indices,) = self._mixed.search(projected, depth, located=True)
            merged = np.hstack([plain, self.space.distances(squares)])
            kinds = np.hstack([plain_kinds, self._mixed_kinds[indices]])
            reach = merged[:, -1] if depth < len(self._mixed_kinds) else reach
        order = np.argsort(merged, axis=1)
        merged, kinds = (np.take_along_axis(array, order, axis=1) for array in (merged, kinds))
        novelty = mean_of_finite(merged[:, :k], min(k, len(self._vectors)))
        to_absent = np.where(self._rows_without > 0, novelty[:, None], FAR)
        rows, labels = (~self._lacks[kinds[:, :k]].all(axis=1) & (self._rows_without > 0)).nonzero()
        nearest = np.sort(np.where(self._lacks[kinds[rows], labels[:, None]], merged[rows], np.inf))[:, :k]
        counts = np.minimum(k, self._rows_without[labels])
        to_absent[rows, labels] = mean_of_finite(nearest, counts)
        unsure = np.unique(rows[nearest[np.arange(len(rows)), counts - 1] > reach[rows]])
        deeper = DEPTH_GROWTH * depth
        for chunk in (unsure[part] for part in row_chunks(len(unsure), deeper * k)):
            to_absent[chunk] = self._to_absent(projected[chunk], plain[chunk], plain_kinds[chunk], k, deeper)[0]
        return to_absent, novelty

    def nearest(self, projected: Array, labels: Array, count: int) -> Nearest:
        """Return the nearest reference rows with each row's label, and without it. This is meant for a few rows."""
        rows, distances = np.full((2, len(projected), count), -1), np.full((2, len(projected), count), np.inf)
        lengths = np.einsum("ij,ij->i", self._vectors, self._vectors)
        for label in np.unique(labels):
            queries = np.flatnonzero(labels == label)
            for chunk in (queries[part] for part in row_chunks(len(queries), len(lengths))):
                remoteness = lengths - 2 * projected[chunk].astype(np.float32) @ self._vectors.T
                for side, sets in enumerate((self._applies, self._absent)):
                    members = np.flatnonzero(sets[self._set_of, label])
                    if kept := min(count, len(members)):
                        close = members[np.argpartition(remoteness[:, members], kept - 1, axis=1)[:, :kept]]
                        squares = ((self._vectors[close] - projected[chunk, None]) ** 2).sum(axis=2)
                        rows[side, chunk, :kept] = np.take_along_axis(close, np.argsort(squares), axis=1)
                        distances[side, chunk, :kept] = self.space.distances(np.sort(squares))
        return Nearest(rows[0], distances[0], rows[1], distances[1])
