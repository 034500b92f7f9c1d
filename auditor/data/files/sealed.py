"""Parquet files that hold their own hash, so that a command can tell its untouched output from anything else."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.errors import InputError
from auditor.core.progress import say
from auditor.core.store import file_sha256, replacing

SEAL_KEY = b"confide-audit-seal"
_PREFIX, _BLANK = b"confide-audit-sha256:", b"0" * 64
UNSEALED = {SEAL_KEY: _PREFIX + _BLANK}
"""The metadata to write a file with. The blank, which is filled in last, stands as plain bytes in the footer."""
_BLOCK_BYTES, _TAIL_BYTES = 2**20, 8


@contextmanager
def replacing_own(out: Path, mark: dict[bytes, bytes], kind: str) -> Iterator[Path]:
    """A path to write a file to, with UNSEALED and the `mark` in its metadata.

    It takes the place only of an untouched file with that mark. `kind` names such a file in the refusal.
    """
    _require_own(out, mark, kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        yield draft
        _seal(draft)
        _require_own(out, mark, kind)  # the work may have taken hours


def _require_own(out: Path, mark: dict[bytes, bytes], kind: str) -> None:
    if not out.exists():
        return
    metadata = _metadata(out)
    if not mark.items() <= metadata.items():
        raise InputError(f"{out} exists, and is not {kind}. Give --out another name.")
    if SEAL_KEY not in metadata:
        _keep_copy(out)
    elif not _is_untouched(out):
        raise InputError(f"{out} has been changed since it was written. Move it away, or give --out another name.")


def _keep_copy(out: Path) -> None:
    """Of a file from a release that sealed none. Its name ends otherwise, so that no glob of the outputs reads it."""
    kept = out.with_name(f"{out.name}.{file_sha256(out)[:8]}.kept")
    if not kept.exists():
        with replacing(kept) as draft:
            shutil.copyfile(out, draft)
        say(f"{out} may have been changed since an earlier release wrote it, and is kept as {kept.name}")


def _seal(path: Path) -> None:
    with path.open("rb+") as file:
        found = _find_seal(file)
        assert found
        digest = _digest(file, found[0])
        file.seek(found[0])
        file.write(digest)


def _is_untouched(path: Path) -> bool:
    with path.open("rb") as file:
        found = _find_seal(file)
        return found is not None and _digest(file, found[0]) == found[1]


def _metadata(path: Path) -> dict[bytes, bytes]:
    """It is empty for whatever is no parquet file."""
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return pq.read_schema(file).metadata or {}
    return {}


def _find_seal(file: BinaryIO) -> tuple[int, bytes] | None:
    """Its place and its value. A parquet file ends with its footer, the footer's length, and four fixed bytes."""
    file.seek(-_TAIL_BYTES, os.SEEK_END)
    start = file.seek(-_TAIL_BYTES - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    found = re.search(_PREFIX + b"([0-9a-f]{64})", file.read())
    return (start + found.start(1), found[1]) if found else None


def _digest(file: BinaryIO, place: int) -> bytes:
    """Of every byte but the seal's own."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, place, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, place - start)))
    file.seek(place + len(_BLANK))
    digest.update(file.read())
    return digest.hexdigest().encode()
