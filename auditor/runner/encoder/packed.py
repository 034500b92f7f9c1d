"""Holds many rows' tokens in flat arrays, and splits them into batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.core.records.rows import Array


@dataclass(frozen=True)
class Tokens:
    ids: Array
    types: Array
    starts: Array  # this and the rest by row
    lengths: Array
    truncated: Array

    def replacing(self, rows: Array, others: "Tokens") -> "Tokens":
        """Return the tokens with `others` in place of these rows."""
        starts, lengths, truncated = self.starts.copy(), self.lengths.copy(), self.truncated.copy()
        starts[rows], lengths[rows], truncated[rows] = len(self.ids) + others.starts, others.lengths, others.truncated
        return Tokens(np.append(self.ids, others.ids), np.append(self.types, others.types), starts, lengths, truncated)

    def feed(self, rows: Array, pad_id: int) -> dict[str, Array]:
        """Return a graph's inputs for rows of one length. A text that has no token at all gets `pad_id`."""
        positions = self.starts[rows, None] + np.arange(self.lengths[rows[0]])
        ids, types = self.ids[positions], self.types[positions]
        if not positions.size:
            ids, types = np.full((len(rows), 1), pad_id), np.zeros((len(rows), 1), int)
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}


def split_into_batches(lengths: Array, budget: int) -> Iterator[Array]:
    """Yield row numbers, longest first, in even batches of one length and at most `budget` tokens (or one row).

    Nothing is padded. So attention needs no mask, which the flash kernel cannot take, and no row of it is wholly
    masked, which gives NaN on a GPU in a graph whose bias has no cap.

    >>> [batch.tolist() for batch in split_into_batches(np.array([3, 4, 3, 3, 9]), 8)]
    [[4], [1], [0, 2], [3]]
    """
    order = np.argsort(-lengths, kind="stable")
    for same_length in np.split(order, np.unique(-lengths[order], return_index=True)[1])[1:]:
        batch_rows = max(budget // max(lengths[same_length[0]], 1), 1)
        yield from np.array_split(same_length, math.ceil(len(same_length) / batch_rows))
