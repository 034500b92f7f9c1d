"""Finds similar inputs by locality-sensitive hashing: those that share a band are candidates, and are compared exactly.

Comparing all the members of a bucket takes quadratic time where one template fills a file. So an input is compared
only with the few that are next to it in its bucket, and is looked up no more once it has enough matches.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.data.near_duplicates.shingles import ShingleSets

WINDOW = 4
ENOUGH_MATCHES = 8
ESTIMATE_MARGIN = 0.15
"""A candidate whose estimated similarity is this far below the threshold, about 3 standard errors, is dropped."""
INDEX_BITS, BUCKET_SHIFT = 20, 32
QUERIES_AT_ONCE = 2**13
FEW_PAIRS = 2**12
"""Up to so many pairs are all candidates, which is quicker than going through the bands."""
LabelFilter = Literal["any", "same", "other"]


class Members(NamedTuple):
    """Some inputs of a set."""

    sets: ShingleSets
    labels: Array  # a hash for each input of the set
    indices: Array

    def sorted_keys(self, band: int, labels: LabelFilter) -> Array:
        """Return keys that hold each member's bucket, then part of its next band, and then its index."""
        buckets, following = (self.sets.bands[each % len(self.sets.bands), self.indices] for each in (band, band + 1))
        if labels == "same":
            buckets = buckets ^ self.labels[self.indices].astype(np.uint32)
        keys = buckets.astype(np.uint64) << BUCKET_SHIFT | following >> INDEX_BITS << INDEX_BITS
        return np.sort(keys | self.indices.astype(np.uint64))


def similar_pairs(queries: Members, targets: Members, threshold: float, labels: LabelFilter = "any") -> pl.DataFrame:
    """Return the `query`, `target` and `similarity` of pairs that reach the threshold.

    Within one set, each pair is listed both ways. `labels` steers the search to targets with such a label.
    """
    is_one_set = queries.sets is targets.sets
    found, similarities = np.empty(0, np.int64), [np.empty(0)]
    matches = np.zeros(len(queries.sets), np.int64)
    are_few = len(queries.indices) * len(targets.indices) <= FEW_PAIRS
    for band in range(1 if are_few else len(queries.sets.bands)):
        queries = queries._replace(indices=queries.indices[matches[queries.indices] < ENOUGH_MATCHES])
        if not len(queries.indices) or not len(targets.indices):
            break
        likely = []
        for first, second in [_all_pairs(queries, targets)] if are_few else _candidates(queries, targets, band, labels):
            if is_one_set:
                first, second = np.minimum(first, second)[first != second], np.maximum(first, second)[first != second]
            estimates = queries.sets.estimated_similarities(first, targets.sets, second)
            likely.append((first << INDEX_BITS | second)[estimates >= threshold - ESTIMATE_MARGIN])
        new = pl.Series(np.concatenate(likely)).unique().sort()
        new = new.filter(~new.is_in(pl.Series(found).implode()))
        first, second = _unpacked(new.to_numpy())
        exact = queries.sets.similarities(first, targets.sets, second)
        is_near = exact >= threshold
        found = np.append(found, new.to_numpy()[is_near])
        similarities.append(exact[is_near])
        np.add.at(matches, np.append(first[is_near], second[is_near]) if is_one_set else first[is_near], 1)
    first, second = _unpacked(found)
    pairs = pl.DataFrame({"query": first, "target": second, "similarity": np.concatenate(similarities)})
    return pl.concat([pairs, pairs.with_columns(query="target", target="query")]) if is_one_set else pairs


def _unpacked(pairs: Array) -> tuple[Array, Array]:
    return pairs >> INDEX_BITS, _index_in(pairs)


def _index_in(keys: Array) -> Array:
    return np.asarray(keys & (2**INDEX_BITS - 1), np.int64)


def _all_pairs(queries: Members, targets: Members) -> tuple[Array, Array]:
    return np.repeat(queries.indices, len(targets.indices)), np.tile(targets.indices, len(queries.indices))


def _candidates(queries: Members, targets: Members, band: int, labels: LabelFilter) -> Iterator[tuple[Array, Array]]:
    """Yield the indices of queries, and of the targets that are next to them in the same bucket."""
    query_keys, target_keys = queries.sorted_keys(band, labels), targets.sorted_keys(band, labels)
    target_buckets, target_indices = target_keys >> BUCKET_SHIFT, _index_in(target_keys)
    steps = np.arange(-WINDOW, WINDOW + 1)
    for start in range(0, len(query_keys), QUERIES_AT_ONCE):
        keys = query_keys[start : start + QUERIES_AT_ONCE]
        centres = np.searchsorted(target_keys, keys)
        has_company = np.zeros(len(keys), bool)  # most buckets hold no target but the query itself
        for nearby in (target_keys.take(centres + step, mode="clip") for step in (-1, 0, 1)):
            is_other = nearby != keys if queries.sets is targets.sets else True
            has_company |= (nearby >> BUCKET_SHIFT == keys >> BUCKET_SHIFT) & is_other
        keys, positions = keys[has_company], centres[has_company, None] + steps
        if labels == "other":
            own_labels = queries.labels[_index_in(keys)]
            positions = _past_own_label(positions, steps > 0, own_labels, targets.labels[target_indices])
        shares_bucket = target_buckets.take(positions, mode="wrap") == (keys >> BUCKET_SHIFT)[:, None]
        rows, columns = shares_bucket.nonzero()
        yield _index_in(keys[rows]), target_indices.take(positions[rows, columns], mode="wrap")


def _past_own_label(positions: Array, is_forward: Array, own_labels: Array, labels: Array) -> Array:
    """Move each position that has its query's label to the nearest one, in its direction, that has another."""
    positions = positions.clip(0, len(labels) - 1)
    run_starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    following = np.searchsorted(run_starts, positions, "right")
    moved = np.where(is_forward, run_starts[following], run_starts[following - 1] - 1)
    return np.where(labels[positions] == own_labels[:, None], moved, positions)
