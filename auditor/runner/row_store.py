"""Records of numbers on disk, found again by their keys. Any of them may be gone or damaged at any time.

A file is written once. It holds the first half of each record's key, and then the records. Each record ends in a
checksum over its words and the key's second half, so a damaged record is simply not found.
"""

import os
import re
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from auditor.core.records.rows import Array
from auditor.core.store import least_used_beyond

MOST_BYTES = 2**31
LEAST_FILE_BYTES = 2**20
"""A smaller file counts as so large. That bounds the number of files, and the memory that their keys take."""
WORD = 8
OWN_FILE = re.compile(r"[0-9a-f]+-\d{18,}-[0-9a-f]{8}\.\d+\.(rows|draft)")
"""The names that `add` gives. No other file in the folder is counted or removed."""


class RowStore:
    """Keys are pairs of uint64, and records are rows of uint64. Only files that carry this `name` are read."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name, self._lock = folder, name, threading.Lock()
        self._used: dict[Path, int] = {}
        self._files: list[tuple[Path, int]] = []
        halves = [np.empty(0, np.uint64)]
        for path in sorted(self._listed(), reverse=True):
            with suppress(OSError, ValueError):
                rows = int(path.suffixes[0][1:])
                if len(own := np.fromfile(path, np.uint64, min(rows, path.stat().st_size))) == rows > 0:
                    self._files.append((path, rows))
                    halves.append(own)
        self._ends = np.cumsum([rows for _, rows in self._files])
        self._order = np.argsort(every := np.concatenate(halves), kind="stable")
        self._sorted = every[self._order]

    def find(self, keys: Array) -> list[tuple[Array, Array]]:
        """Returns pairs of some keys' places and their records."""
        if not len(self._sorted):
            return []
        at = np.searchsorted(self._sorted, keys[:, 0]).clip(max=len(self._sorted) - 1)
        places = np.flatnonzero(self._sorted[at] == keys[:, 0])
        numbers = self._order[at[places]]
        files, found = np.searchsorted(self._ends, numbers, "right"), []
        for file in np.unique(files):
            (path, rows), own = self._files[file], files == file
            with suppress(OSError, ValueError):
                lines = self._read(path, rows, numbers[own] - self._ends[file] + rows)
                whole = lines[:, -1] == _checksums(lines[:, :-1], keys[places[own]])
                found.append((places[own][whole], lines[whole, :-1]))
        return found

    def add(self, keys: Array, records: Array) -> None:
        """A run that has used all the room adds no more, or it would push out what the next run reads first."""
        size = max(WORD * len(keys) * (records.shape[1] + 2), LEAST_FILE_BYTES)
        with self._lock, suppress(OSError):
            if not len(keys) or sum(self._used.values()) + size > MOST_BYTES:
                return
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            own = [each for each in self._folder.iterdir() if OWN_FILE.fullmatch(each.name)]
            sizes = {each: max(each.stat().st_size, LEAST_FILE_BYTES) for each in own}
            for stale in least_used_beyond(sizes, MOST_BYTES - size):
                stale.unlink(missing_ok=True)
            path = self._folder / f"{self._name}-{time.time_ns()}-{uuid.uuid4().hex[:8]}.{len(keys)}.rows"
            with path.with_suffix(".draft").open("wb") as file:
                file.write(keys[:, 0].tobytes())
                file.write(np.column_stack([records, _checksums(records, keys)]).data)
            path.with_suffix(".draft").replace(path)
            self._used[path] = size

    def _listed(self) -> list[Path]:
        with suppress(OSError):
            return list(self._folder.glob(f"{self._name}-*.rows"))
        return []

    def _read(self, path: Path, rows: int, numbers: Array) -> Array:
        size = path.stat().st_size
        length, lines = size // rows - WORD, []
        with path.open("rb") as file:
            for start in (WORD * rows + length * numbers).tolist():
                file.seek(start)
                lines.append(file.read(length))
        with self._lock, suppress(OSError):
            self._used[path] = max(size, LEAST_FILE_BYTES)
            os.utime(path)
        if length < WORD:
            raise ValueError("cut short")
        return np.frombuffer(b"".join(lines), np.uint64).reshape(len(numbers), length // WORD)


def _checksums(records: Array, keys: Array) -> Array:
    """Every multiplier is odd, so no change of one word goes unseen."""
    multipliers = np.arange(1, 2 * records.shape[1], 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(np.einsum("ij,j->i", records, multipliers) + keys[:, 1])
