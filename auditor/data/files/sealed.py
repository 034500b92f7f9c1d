"""Writes parquet files that hold their own hash, so that a command can tell its untouched output from other files."""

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

from auditor.core.files import atomic_write, file_sha256
from auditor.core.messages import InputError
from auditor.core.progress import say

SEAL_KEY = b"confide-audit-seal"
_PREFIX, _BLANK = b"confide-audit-sha256:", b"0" * 64
UNSEALED = {SEAL_KEY: _PREFIX + _BLANK}
"""The metadata to write a file with. The blank, which is filled in last, stands as plain bytes in the footer."""
_BLOCK_BYTES, _TAIL_BYTES = 2**20, 8


@contextmanager
def replacing_sealed(out: Path, mark: dict[bytes, bytes], description: str) -> Iterator[Path]:
    """Yield a path to write a file to, with UNSEALED and the `mark` in its metadata. Then seal it and move it to `out`.

    It replaces only an untouched file with that mark. `description` names such a file in the refusal.
    """
    _require_replaceable(out, mark, description)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as draft:
        yield draft
        with draft.open("rb+") as file:
            digest = _digest_around_seal(file)
            assert digest is not None
            file.write(digest)
        _require_replaceable(out, mark, description)  # the work may have taken hours


def _require_replaceable(out: Path, mark: dict[bytes, bytes], description: str) -> None:
    if not out.exists():
        return
    metadata = _parquet_metadata(out)
    if not mark.items() <= metadata.items():
        raise InputError("output_exists", f"$path exists, and is not {description}. Give --out another name.", path=out)
    if SEAL_KEY not in metadata:
        _keep_copy(out)
        return
    with out.open("rb") as file:
        is_untouched = _digest_around_seal(file) == file.read(len(_BLANK))
    if not is_untouched:
        template = "$path has been changed since it was written. Move it away, or give --out another name."
        raise InputError("output_changed", template, path=out)


def _keep_copy(out: Path) -> None:
    """Copy an unsealed file of an earlier release. The copy has another ending, so no glob of the outputs reads it."""
    kept = out.with_name(f"{out.name}.{file_sha256(out)[:8]}.kept")
    if not kept.exists():
        with atomic_write(kept) as draft:
            shutil.copyfile(out, draft)
        say(f"{out} may have been changed since an earlier release wrote it, and is kept as {kept.name}")


def _parquet_metadata(path: Path) -> dict[bytes, bytes]:
    """Return a parquet file's metadata, or nothing for any other file."""
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return pq.read_schema(file).metadata or {}
    return {}


def _digest_around_seal(file: BinaryIO) -> bytes | None:
    """Return the hash of every byte but those of the seal, and leave the file at the seal. Without one, return None."""
    file.seek(-_TAIL_BYTES, os.SEEK_END)  # a parquet file ends with its footer, the footer's length, and "PAR1"
    footer_start = file.seek(-_TAIL_BYTES - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    footer = file.read()
    if not (seal := re.search(_PREFIX + b"([0-9a-f]{64})", footer)):
        return None
    digest, offset = hashlib.sha256(), footer_start + seal.start(1)
    file.seek(0)
    for start in range(0, offset, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, offset - start)))
    digest.update(footer[seal.end(1) :])
    return digest.hexdigest().encode()
