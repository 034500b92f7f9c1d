"""Hashes that tell equal rows apart from different ones, whatever their order or file."""

import hashlib
from pathlib import Path

import numpy as np

from auditor.records.base import Stored
from auditor.records.rows import Array, Rows
from auditor.store import read_record, write_record


def _keys(contents: list[bytes]) -> Array:
    return np.frombuffer(b"".join([hashlib.sha256(each).digest()[:8] for each in contents]), ">u8").astype(np.uint64)


EMPTY = _keys([b""])[0]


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


def combined(keys: Array, codes: Array) -> Array:
    """A key for each pair of a key and a whole number."""
    mixed = keys + codes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(31)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed)


def repeats(keys: Array) -> tuple[Array, Array]:
    """Which rows are the first with their key, and which share their key with another row."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    again = ordered[1:] == ordered[:-1]
    first, shared = np.ones(len(keys), bool), np.zeros(len(keys), bool)
    first[order[1:][again]] = False
    shared[order[:-1][again]] = True
    return first, shared | ~first


def among(keys: Array, sorted_keys: Array) -> Array:
    """Which keys are in the sorted ones. Empty texts are no sign that two files share rows, so they never are."""
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    found = sorted_keys[np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)]
    return np.asarray((found == keys) & (keys != EMPTY))


class TuningRows(Stored):
    keys: list[str]


def write_tuning_rows(path: Path, keys: Array) -> None:
    write_record(path, TuningRows(keys=[f"{key:016x}" for key in np.unique(keys).tolist()]))


def read_tuning_rows(path: str | None) -> Array:
    """The sorted keys of the rows that chose the settings."""
    keys = read_record(Path(path), TuningRows, "Run `tune` again.").keys if path else []
    return np.sort(np.array([int(key, 16) for key in keys], np.uint64))
