"""Many rows' tokens in flat arrays, and the batches that are cut from them."""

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
        """With `others` in place of these rows."""
        starts, lengths, truncated = self.starts.copy(), self.lengths.copy(), self.truncated.copy()
        starts[rows], lengths[rows], truncated[rows] = len(self.ids) + others.starts, others.lengths, others.truncated
        return Tokens(np.append(self.ids, others.ids), np.append(self.types, others.types), starts, lengths, truncated)

    def feed(self, rows: Array, pad_id: int) -> dict[str, Array]:
        """A graph's inputs, for rows of one length. A text that has no token at all gets `pad_id`."""
        places = self.starts[rows, None] + np.arange(self.lengths[rows[0]])
        ids, types = self.ids[places], self.types[places]
        if not places.size:
            ids, types = np.full((len(rows), 1), pad_id), np.zeros((len(rows), 1), int)
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}


def cut_batches(lengths: Array, budget: int) -> Iterator[Array]:
    """Row numbers, longest first, in even batches of one length and at most `budget` tokens (or one row).

    Nothing is padded. So attention needs no mask, which the flash kernel cannot take, and no row of it is wholly
    masked, which gives NaN on a GPU in a graph whose bias has no cap.

    >>> [batch.tolist() for batch in cut_batches(np.array([3, 4, 3, 3, 9]), 8)]
    [[4], [1], [0, 2], [3]]
    """
    order = np.argsort(-lengths, kind="stable")
    for alike in np.split(order, np.unique(-lengths[order], return_index=True)[1])[1:]:
        most = max(budget // max(lengths[alike[0]], 1), 1)
        yield from np.array_split(alike, -(-len(alike) // most))
