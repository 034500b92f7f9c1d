"""Gives each row its twin: a near duplicate among the other rows, or among the reference rows."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.records.rows import OPEN_LABELS, Array
from auditor.data.keys import text_keys
from auditor.data.near_duplicates.banding import WINDOW, Members, similar_pairs
from auditor.data.near_duplicates.shingles import ShingleSets, normalised

NEAR = 0.7
"""The Jaccard similarity from which two texts are near duplicates."""
TEXTS = pl.col("^text(_pair)?$")
NO_LABEL_KEY = 0


class Inputs:
    """Some rows, merged where their normalised texts and their labels are equal, and sorted by those.

    The frame has the texts, `label` and any OPEN_LABELS. Rows with no letter or digit are left out.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        labels = _label_lists(rows)
        texts = pl.DataFrame({column.name: normalised(column) for column in rows.select(TEXTS)})
        names = [*texts.columns, "key"]
        kept = texts.with_columns(labels["key"], position=pl.int_range(pl.len())).filter(pl.any_horizontal(TEXTS != ""))
        kept = kept.sort(*names, "position").with_columns(query=pl.struct(names).rle_id().cast(pl.Int64))
        self.rows = kept.select("position", "query")
        """Each row's position in the frame, and the index of its input."""
        distinct = kept.filter(pl.col("query").is_first_distinct())
        self.first_positions = distinct["position"]
        self._labels, self._label_keys = labels.unique("key"), distinct["key"]
        self._sets = ShingleSets(distinct.select(TEXTS))

    def members(self, indices: Array | None = None) -> Members:
        """Return all the inputs, or the labelled ones among these."""
        keys = self._label_keys.to_numpy()
        chosen = np.arange(len(keys)) if indices is None else indices[keys[indices] != NO_LABEL_KEY]
        return Members(self._sets, keys, chosen)

    @cached_property
    def near_pairs(self) -> pl.DataFrame:
        """The pairs of inputs that are near duplicates. Of a large cluster, it has enough to connect it."""
        return similar_pairs(self.members(), self.members(), NEAR)

    def with_conflicts(self, pairs: pl.DataFrame, targets: "Inputs", ignored: Collection[str] = ()) -> pl.DataFrame:
        """Add `conflicts`: whether the two disagree on a label that both answer. It is null unless both have labels."""
        pairs = pairs.with_columns(key=self._label_keys[pairs["query"]], other=targets._label_keys[pairs["target"]])
        labels = pairs.select("key", "other").unique().join(self._labels, on="key")
        labels = labels.join(targets._labels, left_on="other", right_on="key")
        differing = pl.col("label").list.set_symmetric_difference("label_right")
        differing = differing.list.set_difference("open").list.set_difference("open_right")
        conflicts = differing.list.filter(~pl.element().is_in(list(ignored))).list.len() > 0
        labels = labels.select("key", "other", conflicts=conflicts)
        return pairs.join(labels, on=["key", "other"]).drop("key", "other")


def _label_lists(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's `label` and `open` labels as lists, and a `key` of the two that any file would give."""
    nothing = pl.lit([], pl.List(pl.String))
    lists = rows.select(
        label=pl.when(pl.col("label").is_not_null()).then(pl.concat_list("label")),
        open=pl.col(OPEN_LABELS).fill_null(nothing) if OPEN_LABELS in rows else nothing,
    )
    spelt = lists["label"].list.join("\x1f") + "\x1e" + lists["open"].list.join("\x1f")
    distinct = spelt.drop_nulls().unique()
    keys = pl.Series(text_keys(distinct.to_list()))
    return lists.with_columns(key=spelt.replace_strict(distinct, keys, default=NO_LABEL_KEY, return_dtype=pl.UInt64))


def twins_within(inputs: Inputs) -> pl.DataFrame:
    """Return the `position`, `twin`, `similarity` and `conflicts` of each row that has a near duplicate.

    The twin is one with another label if there is one, and otherwise a nearest.
    """
    pairs = inputs.with_conflicts(inputs.near_pairs, inputs)
    crowded, matched = _crowded_without(pairs, conflicts=True), np.unique(pairs["query"].to_numpy())
    more = similar_pairs(inputs.members(crowded), inputs.members(matched), NEAR, "other")
    later_copies = inputs.rows.filter(~pl.col("query").is_first_distinct())
    second_copies = later_copies.unique("query", keep="first").rename({"position": "second"})
    copies = second_copies.select("query", target="query", similarity=1.0, conflicts=False)
    twins = _best_pairs(pl.concat([pairs, inputs.with_conflicts(more, inputs), copies]), conflicts=True)
    rows = inputs.rows.join(twins, on="query").join(second_copies, on="query", how="left")
    first = inputs.first_positions[rows["target"]]
    twin = pl.when(pl.col("position") == first).then("second").otherwise(first)
    return rows.select("position", "similarity", "conflicts", twin=twin)


def twins_among(inputs: Inputs, reference: Inputs, unknown: Collection[str] = ()) -> pl.DataFrame:
    """Return the columns of `twins_within`, with twins among the reference rows, which answer no `unknown` label.

    The twin is one with the row's label if there is one, and otherwise a nearest.
    """
    pairs = inputs.with_conflicts(similar_pairs(inputs.members(), reference.members(), NEAR), reference, unknown)
    more = similar_pairs(inputs.members(_crowded_without(pairs, conflicts=False)), reference.members(), NEAR, "same")
    twins = _best_pairs(pl.concat([pairs, inputs.with_conflicts(more, reference, unknown)]), conflicts=False)
    rows = inputs.rows.join(twins, on="query")
    return rows.select("position", "similarity", "conflicts", twin=reference.first_positions[rows["target"]])


def _crowded_without(pairs: pl.DataFrame, *, conflicts: bool) -> Array:
    """Return the queries that have no match of the preferred kind, and so many others that one may have been missed."""
    queries = pairs.group_by("query").agg(matches=pl.len(), has_preferred=(pl.col("conflicts") == conflicts).any())
    return queries.filter(pl.col("matches") >= WINDOW, ~pl.col("has_preferred"))["query"].to_numpy()


def _best_pairs(pairs: pl.DataFrame, *, conflicts: bool) -> pl.DataFrame:
    """Return each query's most similar pair, among those whose `conflicts` has this value if there are any."""
    is_preferred = pl.col("conflicts").eq_missing(conflicts)
    ranked = pairs.sort("query", is_preferred, "similarity", "target", descending=[False, True, True, False])
    return ranked.filter(pl.col("query").is_first_distinct()).with_columns(pl.col("conflicts").fill_null(False))
