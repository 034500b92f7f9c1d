"""Versioned files, and folders that change all at once or not at all."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from auditor.errors import InputError
from auditor.records.base import Stored

S = TypeVar("S", bound=Stored)
WRITTEN_FILE = ".written"
FULL_DISK_BYTES = 2**20


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of(*values: object) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def folder_hashes(folder: Path) -> dict[str, str]:
    return {p.relative_to(folder).as_posix(): file_sha256(p) for p in sorted(folder.rglob("*")) if p.is_file()}


def cache_folder() -> Path:
    """Where exports are kept between runs."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CONFIDE_AUDIT_CACHE") or home / "confide-audit")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the writing succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder) / path.name
        yield draft
        _sync(draft)
        draft.replace(path)


def write_record(path: Path, record: Stored) -> None:
    with replacing(path) as draft:
        draft.write_text(record.model_dump_json(indent=1, by_alias=True) + "\n", encoding="utf-8")


def read_record(path: Path, kind: type[S], remedy: str) -> S:
    """Open a versioned JSON file. `remedy` says what to do if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        _refuse_newer(path, content["format_version"], kind)
        return kind.model_validate(content)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: no such file. {remedy}") from None
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f'{path} is damaged: "{field}" is missing or wrong. {remedy}') from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or confide-audit did not write it. {remedy}") from None


def _refuse_newer(path: Path, version: int, kind: type[Stored]) -> None:
    known = kind.model_fields["format_version"].default
    if version > known:
        raise InputError(f"{path} has format {version}, and this program reads up to {known}. Upgrade confide-audit.")


def work_folder(out: Path) -> Path:
    return out / ".partial"


@contextmanager
def staged(
    out: Path, marker: str, kind: type[Stored], stale: Collection[str] = (), names: Collection[str] = ()
) -> Iterator[Path]:
    """A folder to write into, whose entries move into `out` when all are written, `marker` last.

    One writer at a time. Other files in `out` stay, except those `stale` ones that an earlier writer made. Someone
    else's file under one of the `names` to be written is refused at once. The `work_folder` outlives a run that does
    not finish, for whatever reason, so that what is kept there can be resumed.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    work = work_folder(out)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}. Wait for it, or give --out another folder.") from None
    try:
        with lock:
            with suppress(OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                _refuse_newer(out / marker, json.loads((out / marker).read_bytes())["format_version"], kind)
            _refuse_foreign(out, marker, [marker, *names])
            draft = work / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            try:
                yield draft
                _publish(draft, out, marker, stale)
            except InputError:
                if made and list(work.iterdir()) == [draft]:
                    with suppress(OSError):
                        (out / ".lock").unlink()
                raise
            except Exception as error:
                if shutil.disk_usage(out).free < FULL_DISK_BYTES:  # numpy and others report only a short write
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out)) from error
                raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            shutil.rmtree(work)
    finally:
        for folder in (work, *made):
            with suppress(OSError):
                folder.rmdir()


def _publish(draft: Path, out: Path, marker: str, stale: Collection[str]) -> None:
    names = sorted((entry.name for entry in draft.iterdir()), key=lambda name: name == marker)
    _refuse_foreign(out, marker, names)
    ours = written_names(out, marker, names)
    taken = [name for name in dict.fromkeys([marker, *names, *stale]) if name in ours and (out / name).exists()]
    for path in draft.rglob("*"):
        if path.is_file():
            _sync(path)
    with replacing(out / WRITTEN_FILE) as listed:
        listed.write_text("\n".join(sorted({*names, *(name for name in ours if name not in stale)})))
    earlier = Path(tempfile.mkdtemp(dir=work_folder(out)))
    moves = [(out / name, earlier / name) for name in taken] + [(draft / name, out / name) for name in names]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.rename(source)
        raise


def _refuse_foreign(out: Path, marker: str, names: list[str]) -> None:
    ours = written_names(out, marker, names)
    if marker not in ours and (clash := [name for name in names if name in ours and (out / name).exists()]):
        raise InputError(f"{out} already holds {clash[0]}, from another command. Choose another --out.")
    if foreign := [name for name in names if (out / name).exists() and name not in ours]:
        raise InputError(f"{out} already holds {foreign[0]}, which confide-audit did not write. Choose another --out.")


def written_names(out: Path, marker: str, names: list[str]) -> list[str]:
    """The names in `out` that are ours to replace. A copy of the folder may have lost its hidden list of them."""
    with suppress(FileNotFoundError):
        return (out / WRITTEN_FILE).read_text().splitlines()
    return names if (out / marker).is_file() and b'"format_version"' in (out / marker).read_bytes()[:64] else []


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
