"""A history folder: one file a run, never changed once it is there, so that concurrent or killed runs lose nothing."""

import hashlib
import tempfile
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.records.history import HistoryEntry
from auditor.core.store import file_sha256, read_record, replacing

REMEDY = "Restore it from a copy, or move it out of the folder to continue without that run."


def read_history(folder: Path) -> dict[str, HistoryEntry]:
    """By file name, oldest first. A name ends with the start of its file's hash."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --history a folder.")
    entries = {}
    for path in sorted(folder.glob("run-*.json")):
        entries[path.name] = read_record(path, HistoryEntry, REMEDY)
        if not file_sha256(path).startswith(path.stem.rpartition("-")[2]):
            raise InputError(f"{path} is damaged: it has changed since it was written. {REMEDY}")
    return entries


def require_writable(folder: Path) -> None:
    """Refuse before the work a history that could not take its entry."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Give --history another folder.") from None


def append(folder: Path, entry: HistoryEntry) -> None:
    content = entry.model_dump_json().encode()
    folder.mkdir(parents=True, exist_ok=True)
    name = f"run-{entry.created:%Y%m%dT%H%M%S.%f}Z-{hashlib.sha256(content).hexdigest()[:16]}.json"
    with replacing(folder / name) as draft:
        draft.write_bytes(content)
