"""Hashes that tell equal rows apart from different ones, whatever their order or file."""

import hashlib

import numpy as np

from auditor.records.rows import Array, Rows


def _keys(contents: list[bytes]) -> Array:
    return np.frombuffer(b"".join([hashlib.sha256(each).digest()[:8] for each in contents]), ">u8").astype(np.uint64)


EMPTY = _keys([b""])[0]
DISTINCT_SHARE = 0.5
"""Logits without texts of which fewer differ are coarsely rounded: equal ones are then chance, not a repeated row."""
RECOGNISABLE_SHARE = 0.99
"""The same for rows that two files share. Chance matches with another file are twice as common as those within one."""


def row_keys(rows: Rows) -> Array:
    """The first 64 bits of the SHA-256 of each row's text or pair; of its logged logits where it has no text."""
    texts = rows.frame["text"].fill_null("")
    if "text_pair" in rows.frame:
        texts = (texts + "\0" + rows.frame["text_pair"].fill_null("")).replace("\0", "")
    contents = [text.encode() for text in texts.to_list()]
    if rows.logits is not None:
        logits = np.ascontiguousarray(rows.logits, "<f4").view(f"V{4 * rows.logits.shape[1]}").ravel().tolist()
        contents = [text or numbers for text, numbers in zip(contents, logits, strict=True)]
    return _keys(contents)


def text_keys(texts: list[str]) -> Array:
    return _keys([text.encode() for text in texts])


def logit_keys(logits: Array) -> Array:
    """A quick hash of each row's logits, to find equal ones within a run. It is never stored."""
    factors = np.random.default_rng(0).integers(2**64, size=logits.shape[1], dtype=np.uint64) | np.uint64(1)
    return np.asarray(np.ascontiguousarray(logits, np.float32).view(np.uint32) @ factors)


def combined(keys: Array, codes: Array) -> Array:
    """A key for each pair of a key and a whole number."""
    mixed = keys + codes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(31)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed)


def _equal_neighbours(keys: Array) -> tuple[Array, Array]:
    """The earlier and the later row of each two that have one key and no row with it between them."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    again = ordered[1:] == ordered[:-1]
    return order[:-1][again], order[1:][again]


def first_rows(keys: Array) -> Array:
    """Which rows are the first with their key."""
    _, later = _equal_neighbours(keys)
    first = np.ones(len(keys), bool)
    first[later] = False
    return first


def shared_rows(keys: Array) -> Array:
    """Which rows have a key that another row has too."""
    earlier, later = _equal_neighbours(keys)
    shared = np.zeros(len(keys), bool)
    shared[earlier] = shared[later] = True
    return shared


def among(keys: Array, sorted_keys: Array) -> Array:
    """Which keys are in the sorted ones. Empty texts are no sign that two files share rows, so they never are."""
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    found = sorted_keys[np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)]
    return np.asarray((found == keys) & (keys != EMPTY))
