"""A store of byte records in SQLite, with a limit on its size. Any record may be missing at any time.

No fault of the store is an error: a record that cannot be read is not found, and one that cannot be written is dropped.
"""

import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

MOST_BYTES = 2**31
DATABASE_FILE = "confide-audit-rows.sqlite3"
LEGACY_FILE = re.compile(r"[0-9a-f]+-\d{18,}-[0-9a-f]{8}\.\d+\.(rows|draft)")
"""The files in which earlier releases kept these records. No other file in the folder is removed."""
LOCK_SECONDS, KEYS_PER_QUERY = 2, 512
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

# Records are evicted by batch, which is what one call added, so that a lookup need not rewrite the records it finds.
# `added` and `used` are times in nanoseconds. SQLite does not notice a changed byte in a value, hence the checksum.
SCHEMA = """
    PRAGMA page_size = 8192;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS batches (added INTEGER PRIMARY KEY, used INTEGER);
    CREATE TABLE IF NOT EXISTS records (key BLOB UNIQUE, added INTEGER, checksum INTEGER, record BLOB);
    CREATE INDEX IF NOT EXISTS records_by_batch ON records (added);
"""
# The plus sign keeps SQLite from searching by `added` and not by `key`.
FIND = "SELECT key, added, checksum, record FROM records WHERE key IN ({}) AND +added <= ?"


class RowStore:
    """One run's access to the store in `folder`. Other threads and processes may use it at the same time."""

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
        with self._ignoring_faults(), self._transaction() as database:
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
