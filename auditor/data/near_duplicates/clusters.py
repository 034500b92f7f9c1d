"""Joins near duplicates into clusters that share a fold, so that copies cannot vouch for each other's label."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from auditor.core.messages import Message
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.data.near_duplicates.banding import similar_pairs
from auditor.data.near_duplicates.twins import NEAR, Inputs
from auditor.data.unnamed_columns import MIN_GROUPS_PER_CLASS

LINK_LEVELS = (1.0, 0.85, NEAR, 0.6)
"""The similarities at which rows are linked. A greeting takes a short text below NEAR, and it still vouches."""
SMALL_CLUSTER = 10


def row_links(inputs: Inputs, numbers: Array) -> pl.DataFrame:
    """Return the `first` and `second` row and the `similarity` of enough pairs to connect each cluster."""
    looser = similar_pairs(inputs.members(), inputs.members(), LINK_LEVELS[-1])
    pairs = pl.concat([inputs.near_pairs, looser]).filter(pl.col("query") < pl.col("target"))
    rows, firsts = pl.Series(numbers), pl.Series(numbers)[inputs.first_positions]
    copies = pl.select(first=rows[inputs.rows["position"]], second=firsts[inputs.rows["query"]], similarity=1.0)
    others = pairs.select(first=firsts[pairs["query"]], second=firsts[pairs["target"]], similarity="similarity")
    return pl.concat([copies, others])


def cluster_keys(links: pl.DataFrame, keys: Array, classes: Array) -> tuple[Array, list[Message]]:
    """Return a key for each row, which linked rows share, and a note on any clusters that had to be split.

    Rows with equal `keys` always stay together. `classes` is negative for an unlabelled row. A cluster that holds too
    much of a class is split into those of the next higher similarity, and at last into its `keys`.
    """
    from scipy.sparse.csgraph import connected_components

    distinct, nodes = np.unique(keys, return_inverse=True)
    joined, near_clusters = keys, nodes
    for level in LINK_LEVELS:
        ends = nodes[links.filter(pl.col("similarity") >= level).select("first", "second").to_numpy().T]
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(distinct), len(distinct)))
        components = connected_components(graph, directed=False)[1]
        least_keys, clusters = distinct[np.unique(components, return_index=True)[1]], components[nodes]
        joined = np.where(np.isin(clusters, _oversized(clusters, classes)), joined, least_keys[clusters])
        if level == NEAR:
            near_clusters = clusters
    rows = pl.DataFrame({"cluster": near_clusters, "key": joined})
    if not (split := rows.filter(pl.col("key").n_unique().over("cluster") > 1).height):
        return joined, []
    text = (
        f"Clusters of near duplicates with {count(split, 'row')} in all hold too much of a class to be kept in one "
        "fold. Those rows can vouch for each other's labels."
    )
    return joined, [Message("clusters_split", text, rows=split)]


def _oversized(clusters: Array, classes: Array) -> Array:
    """Return the clusters without which too little of some class would be left to learn it from."""
    rows = pl.DataFrame({"cluster": clusters, "class": classes}).filter(pl.col("class") >= 0)
    class_rows = pl.col("len").sum().over("class")
    most = pl.max_horizontal(class_rows / MIN_GROUPS_PER_CLASS, (class_rows / 2).clip(1, SMALL_CLUSTER))
    return rows.group_by("cluster", "class").len().filter(pl.col("len") > most)["cluster"].to_numpy()
