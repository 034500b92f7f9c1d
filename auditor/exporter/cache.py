"""Keeps exports between runs, under a hash of all that went into them."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from auditor.core.files import cache_folder, folder_hashes, paths_to_evict, sha256_of
from auditor.core.messages import InputError
from auditor.core.records.base import Stored
from auditor.core.records.model import EXPORT_FILE, ModelInfo
from auditor.core.store import read_record, write_record

MOST_BYTES = 10 * 2**30
IN_USE_SECONDS = 24 * 3600
"""An export that was opened this recently may still be copied into a baseline, and is never removed."""


class CachedExport(Stored):
    """The record that marks an export as complete."""

    hashes: dict[str, str]


def cached(key: str, write: Callable[[Path], object]) -> Path:
    """Return the folder for `key`. `write` fills it if it is new, was left incomplete, or has been damaged since."""
    folder = cache_folder() / "exports" / key[:32]
    try:
        if not _is_intact(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not _is_intact(folder):  # another process may have made it meanwhile
                    _write_and_record(folder, write)
            _evict_old_exports(folder.parent)
        with suppress(OSError):
            os.utime(folder)
    except OSError as error:
        raise InputError(
            "export_cache_unwritable",
            f"{folder.parent}: cannot keep the exported model there: {error.strerror or error}. Free some disk space, "
            "or set CONFIDE_AUDIT_CACHE to a folder that you can write to.",
        ) from None
    return folder


def with_model_name(folder: Path, name: str) -> Path:
    """Return a cached export under the model name given this time. Equal content may be cached under another name."""
    info = read_record(folder / EXPORT_FILE, ModelInfo, "Run the command again.")

    def rename(copy: Path) -> None:
        shutil.copytree(folder, copy, copy_function=_link_or_copy, dirs_exist_ok=True)
        write_record(copy / EXPORT_FILE, info.model_copy(update={"name": name}))

    return folder if info.name == name else cached(sha256_of(folder.name, name), rename)


def _evict_old_exports(exports: Path) -> None:
    with suppress(OSError):  # another process may be trimming too
        folders = [path for path in exports.iterdir() if _is_recorded_export(path)]
        sizes = {folder: sum(file.stat().st_size for file in folder.iterdir()) for folder in folders}
        for folder in paths_to_evict(sizes, MOST_BYTES):
            if time.time() - folder.stat().st_mtime > IN_USE_SECONDS:
                folder.with_suffix(".json").unlink(missing_ok=True)
                shutil.rmtree(folder)


def _is_recorded_export(folder: Path) -> bool:
    """Return whether this is an export that `_write_and_record` recorded, and holds nothing else."""
    try:
        recorded = read_record(folder.with_suffix(".json"), CachedExport, "").hashes
        return not folder.suffix and {file.name for file in folder.iterdir()} <= recorded.keys()
    except (InputError, OSError):
        return False


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def _is_intact(folder: Path) -> bool:
    try:
        return read_record(folder.with_suffix(".json"), CachedExport, "").hashes == folder_hashes(folder)
    except (InputError, FileNotFoundError):
        return False


def _write_and_record(folder: Path, write: Callable[[Path], object]) -> None:
    folder.with_suffix(".json").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        write(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    write_record(folder.with_suffix(".json"), CachedExport(hashes=folder_hashes(folder)))
