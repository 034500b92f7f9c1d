"""Keeps what was computed for each row, so that later commands need not encode it again.

No text is kept. A row is found by a hash of what the encoder read. That hash confirms a guessed text, and a vector
reveals much of one, so only the user may read the file, and a redacted command neither reads nor writes it.
"""

import re
import sqlite3
import stat
import threading
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from auditor.core.files import cache_folder, sha256_of
from auditor.core.progress import Advance
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.data.texts import text_starts
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.encoder.encoding import Encoding

MOST_BYTES = 2**31
DATABASE_FILE = "confide-audit-rows.sqlite3"
LEGACY_FILE = re.compile(r"[0-9a-f]+-\d{18,}-[0-9a-f]{8}\.\d+\.(rows|draft)")
"""The files in which earlier releases kept these records. No other file in the folder is removed."""
LOCK_SECONDS, KEYS_PER_QUERY = 2, 512
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

# Records are evicted by batch, which is what one call added, so that a lookup need not rewrite the records it finds.
# `added` and `used` are times in nanoseconds. SQLite does not notice a changed byte in a value, hence the checksum.
SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS batches (added INTEGER PRIMARY KEY, used INTEGER);
    CREATE TABLE IF NOT EXISTS records (key BLOB UNIQUE, added INTEGER, checksum INTEGER, record BLOB);
    CREATE INDEX IF NOT EXISTS records_by_batch ON records (added);
"""
# The plus sign keeps SQLite from searching by `added` and not by `key`.
FIND = "SELECT key, added, checksum, record FROM records WHERE key IN ({}) AND +added <= ?"
T = TypeVar("T")
Pending = Callable[[], Encoded]
"""Finishes a shard's encoding, in whichever thread scores it."""

FORMAT, KEY_BYTES = 2, 16
TEXT_COLUMNS, ANSWER_COLUMNS = ("text", "text_pair"), ("answer", "confidence")
HELD_BYTES = 2**26
"""Encoded rows up to this size stay in memory, so that a small file's report need not encode them again."""


class RowStore:
    """One run's access to the byte records in a size-limited SQLite file, which other processes may use at once.

    No fault is an error: a record that cannot be read is not found, and one that cannot be written is dropped.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / DATABASE_FILE
        self._opened = time.time_ns()
        self._lock = threading.Lock()
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for path in folder.iterdir():
                if LEGACY_FILE.fullmatch(path.name):
                    path.unlink()

    def find(self, keys: Sequence[bytes]) -> dict[int, bytes]:
        """Return the intact records, by the index of their key.

        Only what was stored before this run counts, so that the timing of its threads cannot change its results.
        """
        records, batches = {}, set()
        with self._ignoring_faults(), self._transaction() as database:
            for start in range(0, len(keys), KEYS_PER_QUERY):
                chunk = keys[start : start + KEYS_PER_QUERY]
                query = FIND.format(", ".join(["?"] * len(chunk)))
                for key, added, checksum, record in database.execute(query, [*chunk, self._opened]):
                    if zlib.crc32(key + record) == checksum:
                        records[key] = record
                        batches.add(added)
        if batches:
            with self._ignoring_faults(), self._transaction() as database:
                uses = [(time.time_ns(), added) for added in batches]
                database.executemany("UPDATE batches SET used = ? WHERE added = ?", uses)
        return {index: records[key] for index, key in enumerate(keys) if key in records}

    def add(self, keys: Sequence[bytes], records: Sequence[bytes]) -> None:
        """Store the records as one batch, and evict the least recently used batches to make room.

        A run never evicts what it has used itself, which the next run would read first. It adds no more instead.
        """
        if not keys:
            return
        with suppress(OSError), self._ignoring_faults(), self._transaction() as database:
            self._path.chmod(self._path.stat().st_mode & stat.S_IRWXU)  # SQLite gives its journal the same mode
            now = time.time_ns()
            rows = ((key, now, zlib.crc32(key + record), record) for key, record in zip(keys, records, strict=True))
            database.execute("REPLACE INTO batches VALUES (?, ?)", (now, now))
            database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", rows)
            evictable = database.execute("SELECT added FROM batches WHERE used < ? ORDER BY used", (self._opened,))
            for batch in evictable.fetchall():
                if _bytes_in_use(database) <= MOST_BYTES:
                    break
                database.execute("DELETE FROM records WHERE added = ?", batch)
                database.execute("DELETE FROM batches WHERE added = ?", batch)
            if _bytes_in_use(database) > MOST_BYTES:
                database.rollback()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, closing(sqlite3.connect(self._path, timeout=LOCK_SECONDS)) as database, database:
            database.execute("PRAGMA synchronous = OFF")  # the journal covers a kill, and the checksums a power cut
            if not _bytes_in_use(database):
                database.executescript(SCHEMA)
            database.execute("PRAGMA cache_size = -32000")  # in KiB: a shard fits, so its pages are written once
            database.execute("BEGIN")
            yield database

    @contextmanager
    def _ignoring_faults(self) -> Iterator[None]:
        """Skip the rest of the block if the database fails. A damaged one is deleted, so that it can fill again."""
        try:
            yield
        except (sqlite3.Error, TypeError, UnicodeDecodeError, MemoryError) as error:
            # An error without a code comes from Python, which met a damaged value.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in DAMAGE_CODES:
                with suppress(OSError):
                    self._path.unlink()


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free_pages, page_bytes = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free_pages) * page_bytes)


class _LookedUp(NamedTuple, Generic[T]):
    shard: T
    rows: Rows
    keys: list[bytes]
    cached: dict[int, bytes]  # records by the index of their row
    to_encode: Array  # the other rows, and any that are encoded regardless

    def rows_to_encode(self) -> Rows:
        return self.rows.take(self.to_encode)


class _Records:
    """Stores one record of arrays for each row, under a hash of its `columns` and of the `fingerprint`."""

    def __init__(self, fingerprint: str, columns: Sequence[str]) -> None:
        self._salt = bytes.fromhex(sha256_of(FORMAT, fingerprint))[: blake2b.SALT_SIZE]
        self._columns = columns
        self._store = RowStore(cache_folder() / "rows")

    def look_up(self, shard: T, rows: Rows, *, always_encoded: int = 0) -> _LookedUp[T]:
        """Find the rows' records. The first `always_encoded` rows are to be encoded even if they have one."""
        inputs = rows.frame.select(name for name in self._columns if name in rows.frame)
        serialised = inputs.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series()
        keys = [blake2b(row, digest_size=KEY_BYTES, salt=self._salt).digest() for row in serialised.to_list()]
        cached = self._store.find(keys)
        to_encode = [index for index in range(len(keys)) if index < always_encoded or index not in cached]
        return _LookedUp(shard, rows, keys, cached, np.array(to_encode, np.intp))

    def complete(self, lookup: _LookedUp[T], encoded: Encoded) -> Encoded:
        """Store the newly encoded rows, and return them together with the cached ones, in the shard's order."""
        fields = {name: array for name, array in vars(encoded).items() if array is not None and name != "texts"}
        layout = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in fields.items()])
        records = np.zeros(len(lookup.rows), layout)
        for name, array in fields.items():
            records[name][lookup.to_encode] = array
        new = [index for index in lookup.to_encode.tolist() if index not in lookup.cached]
        self._store.add([lookup.keys[index] for index in new], records.view(f"V{layout.itemsize}")[new].tolist())
        if not lookup.cached:
            return encoded
        records[list(lookup.cached)] = np.frombuffer(b"".join(lookup.cached.values()), layout)
        return Encoded(**{name: records[name].copy() for name in fields}, texts=text_starts(lookup.rows.frame))


class VectorCache:
    """An encoding that keeps its model's logits and vectors, for the rows that a baseline or the folds are fitted on.

    The labels and the logged answers are no part of a record or of its key, so they may change between runs.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._records = _Records(encoding.fingerprint, TEXT_COLUMNS)

    def stream(
        self, shards: Iterator[T], rows_of: Callable[[T], Rows], advance: Advance
    ) -> Generator[tuple[T, Encoded]]:
        """Yield each shard with its encoding, once that is stored. Only rows that the cache lacks are encoded."""
        lookups = (self._records.look_up(shard, rows_of(shard)) for shard in shards)
        without_answers = replace(self._encoding, answers=None)
        with closing(without_answers.stream(lookups, _LookedUp.rows_to_encode, advance)) as parts:
            for lookup, encoded in parts:
                advance(len(lookup.rows) - len(encoded))
                yield lookup.shard, self._encoding.with_answers(lookup.rows, self._records.complete(lookup, encoded))


class RowCache:
    """An encoding that keeps each row's logits and its distances to a baseline's reference rows, but not its vector.

    Without a `baseline_sha256`, and for logged scores, nothing is kept or read.
    """

    def __init__(
        self, encoding: Encoding, baseline: AnyBaseline, baseline_sha256: str | None, label_map: dict[str, str]
    ) -> None:
        self._encoding, self._baseline, self._records = encoding, baseline, None
        self._held: list[tuple[Array, Encoded]] = []
        self._held_bytes = 0
        if encoding.model and baseline_sha256:
            programs = version("confide-audit"), encoding.model.provider, baseline.scorer.provider
            fingerprint = sha256_of(baseline_sha256, programs, label_map if encoding.answers else None)
            self._records = _Records(fingerprint, TEXT_COLUMNS + ANSWER_COLUMNS)

    def stream(
        self, shards: Iterator[T], rows_of: Callable[[T], Rows], advance: Advance
    ) -> Generator[tuple[T, Pending]]:
        """Yield each shard with a function that returns its encoding. Only rows that the cache lacks are encoded."""
        if self._records is None:
            with closing(self._encoding.stream(shards, rows_of, advance)) as whole:
                yield from ((shard, partial(replace, encoded)) for shard, encoded in whole)
            return
        # The search for one row's neighbours shows what fields the records have.
        lookups = (self._records.look_up(shard, rows_of(shard), always_encoded=1) for shard in shards)
        with closing(self._encoding.stream(lookups, _LookedUp.rows_to_encode, advance)) as parts:
            for lookup, encoded in parts:
                advance(len(lookup.rows) - len(encoded))
                self._hold_in_memory_if_small(lookup.rows.start + lookup.to_encode, encoded)
                yield lookup.shard, partial(self._complete_shard, self._records, lookup, encoded)

    def with_vectors(self, numbers: Array, rows: Rows) -> Encoded:
        """Return the rows encoded with their vectors. `numbers` are their row numbers, in rising order."""
        parts = [encoded.take(np.isin(held, numbers)) for held, encoded in self._held]
        return Encoded.join(parts) if sum(map(len, parts)) == len(numbers) else self._encoding(rows)

    def _hold_in_memory_if_small(self, numbers: Array, encoded: Encoded) -> None:
        self._held_bytes += sum(array.nbytes for array in vars(encoded).values() if array is not None)
        if self._held_bytes < HELD_BYTES:
            self._held.append((numbers, encoded))
        else:
            self._held.clear()

    def _complete_shard(self, records: _Records, lookup: _LookedUp[T], encoded: Encoded) -> Encoded:
        """Search for the neighbours of the encoded rows, store the new records, and return the whole shard."""
        return records.complete(lookup, replace(self._baseline.searched(encoded), vectors=None, inputs=None))
