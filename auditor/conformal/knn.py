"""CONFIDE's score: the mean distance to the k nearest rows of a class, over that to the k nearest of all others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.conformal.search import ClassIndex
from auditor.conformal.space import Space, fit_space, parts
from auditor.core.records.rows import Array, Encoded

CAP = 1e6
FAR = 1e12
"""The distance to a class that has no reference rows."""


@dataclass(frozen=True)
class Distances:
    """Mean distances to the k nearest reference rows."""

    own: Array  # rows x classes: of the class
    other: Array  # rows x classes: of all other classes together
    novelty: Array  # rows: of any class

    @staticmethod
    def of(searched: Encoded) -> "Distances":
        assert searched.own is not None and searched.other is not None and searched.novelty is not None
        return Distances(searched.own, searched.other, searched.novelty)

    @property
    def ratio(self) -> Array:
        return np.asarray(np.minimum(self.own / self.other, CAP))


@dataclass(frozen=True)
class Nearest:
    """Rows x count, nearest first. Where there are too few, the position is -1 and the distance infinite."""

    for_rows: Array
    for_distances: Array
    against_rows: Array
    against_distances: Array


def fit_neighbours(
    vectors: Any, labels: Array, kept: Array, classes: int, metric: str, pca: bool, resolution: float
) -> dict[str, Array]:
    """The state of `Neighbours`, from the reference rows that the mask `kept` marks.

    `vectors` needs only to be indexed by rows. Differences under `resolution` times a typical length are rounding.
    """
    rows = np.flatnonzero(kept)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    space = fit_space(vectors, rows, labels[rows], metric, pca)
    first = vectors[rows[:1]]
    placed = np.empty((len(rows), space.place(first).shape[1]), np.float32)
    for part in parts(len(rows), first.shape[1]):
        placed[part] = space.place(vectors[rows[part]])
    length = 1.0 if space.cosine else max(1.0, np.einsum("ij,ij->", placed, placed, dtype=np.float64) / len(rows))
    arrays: dict[str, Array] = {
        "vectors": placed,
        "rows": rows,
        "starts": np.searchsorted(labels[rows], np.arange(classes + 1)),
        "floor": space.distances(np.array([resolution**2 * length])),
    }
    if space.centre is not None and space.axes is not None:
        arrays |= {"centre": space.centre, "axes": space.axes}
    return arrays


class Neighbours:
    def __init__(self, arrays: dict[str, Array], metric: str, device: str) -> None:
        self.space = Space(metric == "cosine", arrays.get("centre"), arrays.get("axes"))
        self.index = ClassIndex(arrays["vectors"], arrays["starts"], device)
        self._rows, self._floor = arrays["rows"], float(arrays["floor"][0])
        self._classes = len(arrays["starts"]) - 1

    def distances(self, placed: Array, ks: Sequence[int]) -> list[Distances]:
        """For each k, from one search. `placed` comes from `self.space.place`."""
        own, other = (np.empty((len(ks), len(placed), self._classes)) for _ in range(2))
        novelty = np.empty((len(ks), len(placed)))

        def measure(part: slice) -> None:
            found = self.space.distances(self.index.search(placed[part], max(ks))[0])
            for at, k in enumerate(ks):
                own[at, part], other[at, part], novelty[at, part] = mean_distances(found[:, :, :k], k)

        self.index.in_chunks(measure, len(placed), max(ks))
        # With both terms floored, a text that stands in two classes scores 1 for each, and not rounding over rounding.
        for terms in (own, other):
            np.maximum(terms, self._floor, out=terms)
        return [Distances(*each) for each in zip(own, other, novelty, strict=True)]

    def nearest(self, placed: Array, labels: Array, count: int) -> Nearest:
        rows, distances = np.full((2, len(placed), count), -1), np.full((2, len(placed), count), np.inf)

        def locate(part: slice) -> None:
            squares, places = (each.swapaxes(0, 1) for each in self.index.search(placed[part], count, located=True))
            given = np.arange(self._classes)[:, None] == labels[part, None, None]
            for side, wanted in enumerate((given, ~given)):
                candidates = np.where(wanted, squares, np.inf).reshape(len(squares), -1)
                order = np.argsort(candidates, axis=1, kind="stable")[:, :count]
                found = np.take_along_axis(candidates, order, axis=1)
                at = np.take_along_axis(places.reshape(len(squares), -1), order, axis=1)
                rows[side, part, : order.shape[1]] = np.where(np.isfinite(found), self._rows[at], -1)
                distances[side, part, : order.shape[1]] = self.space.distances(found)

        self.index.in_chunks(locate, len(placed), count)
        return Nearest(rows[0], distances[0], rows[1], distances[1])


def mean_distances(found: Array, k: int) -> tuple[Array, Array, Array]:
    """Own, other and novelty from each class's nearest distances (classes x rows x at most k, padded with infinity).

    The k nearest rows outside any one class lie in the k + 1 classes that come nearest, and among the 2k nearest
    of their rows. For a class beyond those k + 1, `other` is the novelty.
    """
    classes, rows, depth = found.shape
    sizes = np.isfinite(found[:, 0]).sum(axis=1)
    own = mean_of_found(found, sizes[:, None]).T
    if classes == 2:
        merged = np.sort(np.hstack([found[0], found[1]]), axis=1)[:, :k]
        return own, own[:, ::-1], mean_of_found(merged, min(k, sizes.sum()))
    each_row, slots = np.arange(rows)[:, None], min(classes, k + 1)
    if slots == classes:
        close, candidates = np.broadcast_to(np.arange(classes), (rows, classes)), np.hstack(list(found))
    else:
        close = np.argpartition(found[:, :, 0].T, slots - 1, axis=1)[:, :slots]
        candidates = found[close, each_row].reshape(rows, -1)
    order = np.argsort(candidates, axis=1)[:, : 2 * k]
    merged, slot_of = np.take_along_axis(candidates, order, axis=1), order // depth
    novelty = mean_of_found(merged[:, :k], min(k, sizes.sum()))
    other = np.repeat(novelty[:, None], classes, axis=1)
    among = np.zeros((rows, slots), bool)
    among[each_row, slot_of[:, :k]] = True
    for slot in range(slots):
        at = np.flatnonzero(among[:, slot])
        outside = slot_of[at] != slot
        outside &= np.cumsum(outside, axis=1, dtype=np.int16) <= k
        label = close[at, slot]
        other[at, label] = mean_of_found(np.where(outside, merged[at], 0), np.minimum(k, sizes.sum() - sizes[label]))
    return own, other, novelty


def mean_of_found(distances: Array, counts: Any) -> Array:
    """Along the last axis, of the `counts` finite values there."""
    sums = np.einsum("...k->...", distances)
    padded = np.isinf(sums)
    if padded.any():
        sums[padded] = np.nan_to_num(distances[padded], posinf=0).sum(axis=-1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), FAR)
