"""Reads and writes a history folder. Each run adds a file and changes none, so concurrent runs lose nothing."""

import hashlib
import tempfile
from pathlib import Path

from auditor.core.files import atomic_write, file_sha256
from auditor.core.messages import InputError
from auditor.core.records.history import HistoryEntry
from auditor.core.store import read_record

REMEDY = "Restore it from a copy, or move it out of the folder to continue without that run."


def read_history(folder: Path) -> dict[str, HistoryEntry]:
    """Return the entries by file name, oldest first. A name ends with the start of its file's hash."""
    if folder.exists() and not folder.is_dir():
        raise InputError("history_is_a_file", "$folder is a file. Give --history a folder.", folder=folder)
    entries = {}
    for path in sorted(folder.glob("run-*.json")):
        entries[path.name] = read_record(path, HistoryEntry, REMEDY)
        if not file_sha256(path).startswith(path.stem.rpartition("-")[2]):
            template = f"$path is damaged: it has changed since it was written. {REMEDY}"
            raise InputError("damaged_history_entry", template, path=path)
    return entries


def require_writable(folder: Path) -> None:
    """Refuse a history that could not take this run's entry, before any work is done."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        template = f"$folder cannot be written: {error.strerror}. Give --history another folder."
        raise InputError("history_not_writable", template, folder=folder) from None


def append_entry(folder: Path, entry: HistoryEntry) -> None:
    content = entry.model_dump_json().encode()
    folder.mkdir(parents=True, exist_ok=True)
    name = f"run-{entry.created:%Y%m%dT%H%M%S.%f}Z-{hashlib.sha256(content).hexdigest()[:16]}.json"
    with atomic_write(folder / name) as draft:
        draft.write_bytes(content)
