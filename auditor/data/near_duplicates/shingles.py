"""Texts as sets of 5-character shingles, with their exact Jaccard similarity and their MinHash signatures.

The hashes are fixed integer arithmetic. They decide the folds of stored audits, so they must never change.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from auditor.core.records.rows import Array
from auditor.data.keys import combined_keys, text_keys

SHINGLE = 5
BANDS, BAND_HASHES = 20, 4
"""Two texts with similarity s share a band with probability 1 - (1 - s^4)^20, which is 99.6% at 0.7."""
HASH_BITS = 31  # so that a shingle's hash can be a sparse matrix's column
CHUNK_SHINGLES = 2**17
_MULTIPLIERS = text_keys([f"minhash {number}" for number in range(BANDS * BAND_HASHES)]).astype(np.uint32) | 1
_SEPARATORS = r"(?:[^\p{L}\p{M}\d]\p{M}*){2,}|[^\p{L}\p{M}\d ]\p{M}*| \p{M}+"
"""A run of anything but letters, their marks and digits. A single space is left out, since replacing it costs time."""


def normalised(texts: pl.Series) -> pl.Series:
    """Case-fold the texts, replace each run of digits by 0, and each run of other non-letters by a space.

    A text without a letter keeps its digits, since it says nothing else.

    >>> normalised(pl.Series(["Order #1234 -- LATE!", "12.50", "?!", None])).to_list()
    ['order 0 late', '12 50', '', '']
    """
    texts = texts.fill_null("")
    beyond_ascii = (texts.str.len_bytes() > texts.str.len_chars()).arg_true()
    folded = [text.casefold() for text in texts.gather(beyond_ascii).str.normalize("NFKC")]
    texts = texts.str.to_lowercase().scatter(beyond_ascii, pl.Series(folded, dtype=pl.String))
    words = (" " + texts).str.replace_all(_SEPARATORS, " ").str.strip_chars(" ")
    return words.str.replace_all(r"\d+", "0").zip_with(words.str.contains(r"\p{L}"), words)


class ShingleSets:
    """The shingles of normalised inputs. The frame has one column or, for pairs, two."""

    def __init__(self, inputs: pl.DataFrame) -> None:
        self._parts = [_shingle_matrix(texts) for texts in inputs]
        self._sizes = [np.diff(matrix.indptr) for matrix in self._parts]
        self.bands = np.empty((1 + BANDS, inputs.height), np.uint32)
        """A hash of each input's whole signature, which equal inputs share, and then one of each band."""
        self._low_bytes = np.empty((inputs.height, len(_MULTIPLIERS)), np.uint8)
        for span in _chunks(np.sum(self._sizes, axis=0)):
            signatures = _signatures([matrix[span] for matrix in self._parts])
            self._low_bytes[span] = (signatures >> 1).T
            bands = np.zeros((BANDS, signatures.shape[1]), np.uint64)
            for offset in range(BAND_HASHES):
                bands = combined_keys(bands, signatures[offset::BAND_HASHES])
            self.bands[:, span] = np.vstack([bands.sum(axis=0), bands]) >> 32

    def __len__(self) -> int:
        return len(self._low_bytes)

    def estimated_similarities(self, indices: Array, other: "ShingleSets", other_indices: Array) -> Array:
        """Return the share of equal hashes in each two signatures, whose standard error is at most 0.056."""
        equal = self._low_bytes.take(indices, axis=0) == other._low_bytes.take(other_indices, axis=0)
        return np.asarray(equal.sum(axis=1, dtype=np.uint8) / len(_MULTIPLIERS))

    def similarities(self, indices: Array, other: "ShingleSets", other_indices: Array) -> Array:
        """Return the Jaccard similarity of each two inputs. Two pairs are as similar as their less similar texts."""
        lowest = np.ones(len(indices))
        for part, (matrix, other_matrix) in enumerate(zip(self._parts, other._parts, strict=True)):
            sizes = self._sizes[part][indices] + other._sizes[part][other_indices]
            for span in _chunks(sizes):
                shared = np.diff(matrix[indices[span]].multiply(other_matrix[other_indices[span]]).indptr)
                lowest[span] = np.minimum(lowest[span], shared / (sizes[span] - shared))
        return lowest


def _shingle_matrix(texts: pl.Series) -> csr_array:
    """Return texts x hashes of shingles. A text that is shorter than a shingle is one."""
    texts = texts.str.pad_end(SHINGLE)
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    hashes, ends = np.empty(lengths.sum(), np.int32), np.zeros(len(texts) + 1, np.int32)
    for span in _chunks(lengths):
        rows, distinct = _distinct_shingles("".join(texts[span].to_list()), lengths[span])
        ends[1:][span] = ends[span.start] + np.cumsum(np.bincount(rows))
        hashes[ends[span.start] : ends[span.stop]] = distinct
    shape = len(texts), 2**HASH_BITS - 1
    return csr_array((np.ones(ends[-1], bool), hashes[: ends[-1]], ends), shape=shape)


def _distinct_shingles(joined: str, lengths: Array) -> tuple[Array, Array]:
    """Return the text's index and the hash of each distinct shingle, sorted, for texts with these lengths."""
    characters = np.frombuffer(joined.encode("utf-32-le"), "<u4")
    starts = len(characters) - SHINGLE + 1
    hashes = np.zeros(starts, np.uint64)
    for offset in range(SHINGLE):
        hashes = combined_keys(hashes, characters[offset : offset + starts])
    columns = np.minimum(hashes >> (64 - HASH_BITS), 2**HASH_BITS - 2).astype(np.int64)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    is_within_text = rows[:starts] == rows[SHINGLE - 1 :]
    keys = np.sort((rows[:starts] << HASH_BITS | columns)[is_within_text])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys >> HASH_BITS, keys & (2**HASH_BITS - 1)


def _signatures(parts: list[csr_array]) -> Array:
    """Return hashes x inputs: the least shingle under each of the permutations (Broder, 1997).

    The two texts of a pair take turns, so that each band depends on both.
    """
    signatures = np.empty((len(_MULTIPLIERS), parts[0].shape[0]), np.uint32)
    for turn, matrix in enumerate(parts):
        shingles, starts = matrix.indices.astype(np.uint32), matrix.indptr[:-1].astype(np.intp)
        for number in range(turn, len(_MULTIPLIERS), len(parts)):
            signatures[number] = np.minimum.reduceat(shingles * _MULTIPLIERS[number], starts)
    return signatures


def _chunks(sizes: Array) -> Iterator[slice]:
    """Yield slices that cover the items, each with a total size of about CHUNK_SHINGLES."""
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_SHINGLES, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(sizes)]))
