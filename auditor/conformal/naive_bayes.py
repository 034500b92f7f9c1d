"""Classifies a row by its text alone: multinomial naive Bayes over hashed n-grams of five bytes.

It is a weaker classifier than a fine-tuned model, but it errs on other rows, so the two together flag fewer
correct labels than the model alone. Bytes need no tokenizer, and serve any script.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from auditor.core.records.rows import Array

Texts = Sequence[str | None] | Array

GRAM_BYTES = 5
HASH_BITS = 18
CHARACTERS_READ = 500
SMOOTHING = 0.1
BLOCK_ROWS = 1024
DENSE_CELLS = 1 << 23
"""A table up to this size is multiplied as a dense one, which is several times faster."""
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing. Baselines store its buckets."""


def fit_naive_bayes(texts: Texts, labels: Array, classes: int) -> dict[str, Array]:
    """Fit log P(gram | class) = log(1 + n / a) - log(V + N / a), with the first term as a sparse table.

    n counts the gram in the class, N all grams in the class, V the distinct grams; a is the smoothing.
    """
    rows = np.arange(len(labels))
    counts = _gram_counts(texts, csr_array((np.ones(len(rows), bool), (rows, labels)), (len(rows), classes)))
    table = counts.T.tocsr()
    distinct = max(np.count_nonzero(np.diff(table.indptr)), 1)
    return {
        "gram_starts": table.indptr.astype(np.int32),
        "gram_classes": table.indices.astype(np.int32),
        "gram_weights": np.log1p(table.data / SMOOTHING),
        "gram_totals": np.log(distinct + counts.sum(axis=1, dtype=np.float64) / SMOOTHING),
    }


def fit_label_naive_bayes(texts: Texts, applies: Any, not_absent: Any) -> dict[str, Array]:
    """Fit each label against the rows without it. `applies` and `not_absent` are sparse, of rows x labels.

    Most grams are as common without a label as in all rows. So a last column holds all rows, and each label's column
    only what differs from that, which keeps the table sparse.
    """
    labels = applies.shape[1]
    counts = _gram_counts(texts, hstack([applies, not_absent, np.ones((len(texts), 1), bool)], "csr"))
    with_label, excluded, everywhere = counts[:labels], counts[labels:-1], counts[[-1]]
    in_all, distinct = everywhere.toarray()[0], max(everywhere.nnz, 1)
    sizes_with = with_label.sum(axis=1, dtype=float)
    sizes_without = in_all.sum(dtype=float) - excluded.sum(axis=1, dtype=float)
    overall = in_all[excluded.indices]
    excluded.data = np.log1p(overall / SMOOTHING) - np.log1p((overall - excluded.data) / SMOOTHING)
    table = vstack([(with_label / SMOOTHING).log1p() + excluded, (everywhere / SMOOTHING).log1p()]).T.tocsr()
    totals = np.log(distinct + sizes_with / SMOOTHING) - np.log(distinct + np.maximum(sizes_without, 0) / SMOOTHING)
    return {
        "gram_starts": table.indptr.astype(np.int32),
        "gram_classes": table.indices.astype(np.int32),
        "gram_weights": table.data.astype(np.float32),
        "gram_totals": np.append(totals, 0),
    }


def _gram_counts(texts: Texts, members: Any) -> Any:
    """Return sparse counts of groups x buckets, given the sparse membership table of rows x groups."""
    counts, step = csr_array((members.shape[1], 1 << HASH_BITS), dtype=np.float32), 8 * BLOCK_ROWS
    for start in range(0, len(texts), step):
        block = slice(start, start + step)
        counts += members[block].T.tocsr().astype(np.float32) @ _hash_grams(texts[block])
    return counts


class NgramNaiveBayes:
    """The fitted arrays, laid out for fast voting."""

    def __init__(self, fitted: dict[str, Array]) -> None:
        starts, self._totals = fitted["gram_starts"], fitted["gram_totals"]
        present = np.diff(starts) > 0
        self._row_of_bucket = np.cumsum(present, dtype=np.int32) * present  # row 0 stands for every unknown gram
        table = csr_array(
            (fitted["gram_weights"], fitted["gram_classes"], np.r_[0, 0, starts[1:][present]].astype(np.int32)),
            (present.sum() + 1, len(self._totals)),
        )
        self._dense = table.shape[0] * table.shape[1] <= DENSE_CELLS
        self._table = table.toarray() if self._dense else table
        self._counted = np.minimum(np.arange(table.shape[0], dtype=np.float32), 1)

    @staticmethod
    def if_fitted(arrays: dict[str, Array]) -> "NgramNaiveBayes | None":
        return NgramNaiveBayes(arrays) if "gram_totals" in arrays else None

    def votes(self, texts: Texts) -> Array:
        """Return rows x classes: the log likelihood of the row's known grams, over the root of their number.

        Grams overlap and are far from independent, so the plain sum would be most sure of the longest texts.
        """
        votes = np.empty((len(texts), len(self._totals)))
        for start in range(0, len(texts), BLOCK_ROWS):
            grams = _hash_grams(texts[start : start + BLOCK_ROWS])
            shape = grams.shape[0], len(self._counted)
            grams = csr_array((grams.data, self._row_of_bucket[grams.indices], grams.indptr), shape)
            sums, known = grams @ self._table, (grams @ self._counted)[:, None]
            sums = sums if self._dense else sums.toarray()
            votes[start : start + BLOCK_ROWS] = (sums - known * self._totals) / np.sqrt(np.maximum(known, 1))
        return votes


def _hash_grams(texts: Texts) -> Any:
    """Return a sparse matrix of rows x buckets, with an entry of 1 for each n-gram."""
    coded = [f" {text[:CHARACTERS_READ].lower()} ".encode(errors="replace") if text else b"" for text in texts]
    lengths = np.fromiter(map(len, coded), np.int64, len(coded))
    counts = np.maximum(lengths - GRAM_BYTES + 1, 0)
    starts = np.append(0, np.cumsum(counts)).astype(np.int32)
    joined = b"".join(coded) + bytes(8)
    words = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))  # the eight bytes from each position on
    grams = words[np.arange(starts[-1]) + np.repeat(np.cumsum(lengths) - lengths - starts[:-1], counts)]
    grams &= np.uint64(256**GRAM_BYTES - 1)
    grams *= GOLDEN_RATIO
    buckets = (grams >> np.uint64(64 - HASH_BITS)).astype(np.int32)
    return csr_array((np.ones(len(buckets), np.float32), buckets, starts), (len(coded), 1 << HASH_BITS))
