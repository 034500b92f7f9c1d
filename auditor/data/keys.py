"""Hashes that tell equal rows apart from different ones, whatever their order or file, and a stored list of them."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.files import sha256_of
from auditor.core.records.base import Stored
from auditor.core.records.rows import Array, Rows
from auditor.core.store import read_record, write_record


def _sha256_keys(contents: list[bytes]) -> Array:
    return np.frombuffer(b"".join([hashlib.sha256(each).digest()[:8] for each in contents]), ">u8").astype(np.uint64)


EMPTY = _sha256_keys([b""])[0]
DISTINCT_SHARE = 0.5
"""If a smaller share of logits without texts is distinct, they were rounded, and equal ones show no repeated row."""
RECOGNISABLE_SHARE = 0.99
"""The same limit for rows that two files share, where accidental matches are twice as common as within one file."""


def row_keys(rows: Rows) -> Array:
    """Return the first 64 bits of the SHA-256 of each row's text or pair, or of its logits if it has no text."""
    texts = rows.frame["text"].fill_null("")
    if "text_pair" in rows.frame:
        texts = (texts + "\0" + rows.frame["text_pair"].fill_null("")).replace("\0", "")
    contents = [text.encode() for text in texts.to_list()]
    if rows.logits is not None:
        logits = np.ascontiguousarray(rows.logits, "<f4").view(f"V{4 * rows.logits.shape[1]}").ravel().tolist()
        contents = [text or numbers for text, numbers in zip(contents, logits, strict=True)]
    return _sha256_keys(contents)


def text_keys(texts: list[str]) -> Array:
    return _sha256_keys([text.encode() for text in texts])


def logit_keys(logits: Array) -> Array:
    """Return a quick hash of each row's logits, to find equal ones within a run. It is never stored."""
    factors = np.random.default_rng(0).integers(2**64, size=logits.shape[1], dtype=np.uint64) | np.uint64(1)
    return np.asarray(np.ascontiguousarray(logits, np.float32).view(np.uint32) @ factors)


def combined_keys(keys: Array, codes: Array) -> Array:
    """Return a key for each pair of a key and a whole number."""
    mixed = keys + codes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(31)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed)


def texts_hash(keys: Array) -> str:
    """Return a hash of a file's rows that does not depend on their order."""
    return f"{np.sum(keys):016x}"


def uniform_draws(keys: Array, *purpose: object) -> Array:
    """Return a pseudo-random number from 0 to 1 for each row, which does not depend on the rows' order.

    Equal rows get different ones, and so do other files and other purposes.
    """
    salt = int(sha256_of(texts_hash(keys), purpose)[:16], 16)
    repeated = np.flatnonzero(shared_rows(keys))  # ranking only these saves time and memory
    order = repeated[np.argsort(keys[repeated], kind="stable")]
    copies = np.zeros(len(keys), np.uint32)
    copies[order] = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    mixed = combined_keys(combined_keys(keys ^ np.uint64(salt), copies), np.ones(1, np.int64))
    return np.asarray((mixed >> np.uint64(11)) / 2**53)


def first_rows(keys: Array) -> Array:
    """Mark the rows that are the first with their key."""
    shared = shared_rows(keys)
    first, repeated = ~shared, np.flatnonzero(shared)
    first[repeated[np.unique(keys[repeated], return_index=True)[1]]] = True
    return first


def shared_rows(keys: Array) -> Array:
    """Mark the rows whose key another row has too."""
    ordered = np.sort(keys)  # several times faster than finding each key's rows, which only the repeated keys need
    return _is_in(keys, np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))


def among(keys: Array, sorted_keys: Array) -> Array:
    """Mark the keys that are among the sorted ones, apart from empty texts, which are no sign of shared rows."""
    return np.asarray(_is_in(keys, sorted_keys) & (keys != EMPTY))


def _is_in(keys: Array, sorted_keys: Array) -> Array:
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    return np.asarray(pl.Series(keys).is_in(pl.Series(sorted_keys).implode()).to_numpy())


class TuningRows(Stored):
    """The rows that chose the settings, and so may never calibrate."""

    keys: list[str]


def write_tuning_rows(path: Path, keys: Array) -> None:
    write_record(path, TuningRows(keys=[f"{key:016x}" for key in np.unique(keys).tolist()]))


def read_tuning_rows(path: str | None) -> Array:
    """Return the sorted keys, of which there are none without a path."""
    keys = read_record(Path(path), TuningRows, "Run `tune` again.").keys if path else []
    return np.sort(np.array([int(key, 16) for key in keys], np.uint64))
