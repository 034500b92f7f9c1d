"""File plumbing: hashes, atomic writes, and the cache folder."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from auditor.core.messages import InputError


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of(*values: object) -> str:
    """Return the SHA-256 of the values, serialised as JSON."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def folder_hashes(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of every file under the folder, by its relative path."""
    return {p.relative_to(folder).as_posix(): file_sha256(p) for p in sorted(folder.rglob("*")) if p.is_file()}


def has_hash(path: Path, sha256: str | None) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def cache_folder() -> Path:
    """Return the folder in which exports and encoded rows are kept between runs."""
    if chosen := os.environ.get("CONFIDE_AUDIT_CACHE"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "confide-audit"
    except RuntimeError:
        raise InputError(
            "no_home_folder",
            "This user has no home folder to keep the cache in. Set CONFIDE_AUDIT_CACHE to a folder that you can "
            "write to.",
        ) from None


def paths_to_evict(sizes: dict[Path, int], most_bytes: int) -> list[Path]:
    """Return the least recently used paths that must go for the others to fit. A path's mtime is its last use."""
    newest_first = sorted(sizes, key=lambda path: -path.stat().st_mtime_ns)
    totals = accumulate(sizes[path] for path in newest_first)
    return [path for path, total in zip(newest_first, totals, strict=True) if total > most_bytes]


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    # Not tempfile: it makes folders with the mode 0o700, which on Windows is an owner-only access list that a file
    # inherits, and keeps when it is moved out.
    folder = path.parent / f".writing-{uuid.uuid4().hex[:12]}"
    folder.mkdir()
    try:
        draft = folder / path.name
        yield draft
        sync_file(draft)
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
