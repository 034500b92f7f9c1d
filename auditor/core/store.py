"""Writes output folders so that they change all at once or not at all, and keep what they held before.

A command writes into a draft folder. The renames that publish the draft are recorded in a journal first, so the next
command can undo them if this one is killed.
"""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Annotated, TypeVar

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from auditor.core.files import atomic_write, file_sha256, folder_hashes, has_hash, sha256_of, sync_file
from auditor.core.messages import InputError
from auditor.core.progress import say
from auditor.core.records.base import MANIFEST_FILE, Record, Stored

S = TypeVar("S", bound=Stored)
WRITTEN_FILE, LOCK_FILE, EARLIER = ".written", ".lock", "earlier"
LOCK_WAIT_SECONDS = 30
FULL_DISK_BYTES = 2**20
_WORK_IN_PROGRESS = re.compile(r"replaced|shards-[0-9a-f]{64}|\.writing-\w+")
"""What commands leave in a `work_folder`. Other programs, such as rsync, may use a folder of that name too."""


def write_record(path: Path, record: Stored) -> None:
    with atomic_write(path) as draft:
        draft.write_text(record.model_dump_json(indent=1, by_alias=True) + "\n", encoding="utf-8")


def read_record(path: Path, kind: type[S], remedy: str) -> S:
    """Return the record in a versioned JSON file. `remedy` says what to do if it is missing or damaged."""
    recover(path.parent)
    try:
        content = json.loads(path.read_bytes())
        _refuse_newer(path, content["format_version"], kind)
        return kind.model_validate(kind.upgrade(content))
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError("file_missing", f"{path}: no such file. {remedy}") from None
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError("file_damaged", f'{path} is damaged: "{field}" is missing or wrong. {remedy}') from None
    except (ValueError, LookupError, TypeError):
        raise InputError("file_damaged", f"{path} is damaged, or confide-audit did not write it. {remedy}") from None


def _refuse_newer(path: Path, version: int, kind: type[Stored]) -> None:
    known = kind.model_fields["format_version"].default
    if version > known:
        raise InputError(
            "format_too_new",
            f"{path} has format {version}, and this program reads up to {known}. Upgrade confide-audit.",
        )


def work_folder(out: Path) -> Path:
    """Return the folder that holds the draft, the journal and the finished shards of an unfinished command."""
    return out / ".partial"


def say_kept(kept: Path) -> None:
    say(f"What {kept.parent.parent} held before is kept in {kept}")


@contextmanager
def staged_folder(
    out: Path,
    marker: str,
    kind: type[Stored],
    stale: Collection[str] = (),
    names: Collection[str] = (),
    on_kept: Callable[[Path], object] | None = say_kept,
) -> Iterator[Path]:
    """Yield a draft folder, whose entries move into `out` when the block succeeds, with `marker` last.

    Only one writer may hold `out` at a time. Other files in it stay, except the `stale` ones that an earlier writer
    made. A foreign file under one of the `names` to be written is refused at once. The `work_folder` outlives a
    command that does not finish, so that its work can be resumed.

    Replaced entries move to a folder under EARLIER, which is passed to `on_kept`. If that is None, they are deleted.
    """
    if out.exists() and not out.is_dir():
        raise InputError("out_is_file", f"{out} is a file. Give --out a folder.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    work = work_folder(out)
    try:
        lock = FileLock(out / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(
            "out_locked", f"Another run is writing to {out}. Wait for it, or give --out another folder."
        ) from None
    try:
        with lock:
            _roll_back(out)
            with suppress(OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                _refuse_newer(out / marker, json.loads((out / marker).read_bytes())["format_version"], kind)
            _refuse_foreign(out, marker, [marker, *names])
            draft = work / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            try:
                yield draft
                kept = _publish(draft, out, marker, stale, keep=on_kept is not None)
            except InputError:
                if created and list(work.iterdir()) == [draft]:
                    with suppress(OSError):
                        (out / LOCK_FILE).unlink()
                raise
            except Exception as error:
                if shutil.disk_usage(out).free < FULL_DISK_BYTES:  # numpy and others report only a short write
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out)) from error
                raise
            finally:
                _roll_back(out)
                shutil.rmtree(draft, ignore_errors=True)
            for name in filter(_WORK_IN_PROGRESS.fullmatch, os.listdir(work)):
                shutil.rmtree(work / name)
            if kept and on_kept:
                on_kept(kept)
    finally:
        for folder in (work, *created):
            with suppress(OSError):
                folder.rmdir()


EntryName = Annotated[str, Field(pattern=r"^\.*[^./\\][^/\\]*$")]


class _Journal(Record):
    """The renames that publish a draft. They are written down first, so that they can be undone after a kill."""

    old: list[EntryName]
    new: list[EntryName]
    kept: EntryName | None

    def moves(self, out: Path) -> list[tuple[Path, Path]]:
        """Return the source and target of each rename, in order."""
        aside, draft = work_folder(out) / "replaced", work_folder(out) / "draft"
        return [
            *((out / name, aside / name) for name in self.old),
            *([(aside, out / EARLIER / self.kept)] if self.kept else []),
            *((draft / name, out / name) for name in self.new),
        ]


def _journal_file(out: Path) -> Path:
    return work_folder(out) / "swap.json"


def _publish(draft: Path, out: Path, marker: str, stale: Collection[str], *, keep: bool) -> Path | None:
    """Move the draft's entries into `out`. Return the folder that keeps the replaced ones, if any of them differ."""
    names = sorted((entry.name for entry in draft.iterdir()), key=lambda name: name == marker)
    _refuse_foreign(out, marker, names)
    written = written_names(out, marker, [*names, *stale])
    old = [name for name in dict.fromkeys([marker, *names, *stale]) if name in written and (out / name).exists()]
    needs_archive = keep and old and not _same_entries(out, draft, old)
    kept = _archive_folder(out, marker, old) if needs_archive else None
    (draft / WRITTEN_FILE).write_text("\n".join(sorted({*names, *(name for name in written if name not in stale)})))
    for path in draft.rglob("*"):
        if path.is_file():
            sync_file(path)
    journal = _Journal(
        old=[*old, WRITTEN_FILE] if (out / WRITTEN_FILE).exists() else old,
        new=[WRITTEN_FILE, *names],
        kept=kept.name if kept and not kept.exists() else None,
    )
    shutil.rmtree(work_folder(out) / "replaced", ignore_errors=True)
    (work_folder(out) / "replaced").mkdir()
    with atomic_write(_journal_file(out)) as path:
        path.write_text(journal.model_dump_json(), encoding="utf-8")
    for source, target in journal.moves(out):
        source.rename(target)
    return kept


def _archive_folder(out: Path, marker: str, old: list[str]) -> Path:
    """Return where to keep the `old` entries: under their manifest's hash, numbered if that name has other content."""
    seal = MANIFEST_FILE if MANIFEST_FILE in old else marker
    first = earlier_folder(out, file_sha256(out / seal) if seal in old else sha256_of(old))
    first.parent.mkdir(exist_ok=True)
    folders = (first.with_name(f"{first.name}-{number}") if number > 1 else first for number in count(1))
    return next(folder for folder in folders if not folder.exists() or _same_entries(out, folder, old))


def _same_entries(folder: Path, other: Path, names: list[str]) -> bool:
    def hashes(path: Path) -> object:
        return file_sha256(path) if path.is_file() else folder_hashes(path)

    return all(hashes(folder / name) == hashes(other / name) for name in names)


def _roll_back(out: Path) -> bool:
    """Undo the journal's renames unless all were made, and return whether it did. The caller holds the lock."""
    if not _journal_file(out).exists():
        return False
    moves = _Journal.model_validate_json(_journal_file(out).read_bytes()).moves(out)
    unfinished = moves[-1][0].exists()
    for source, target in reversed(moves) if unfinished else ():
        if target.exists() and not source.exists():
            target.rename(source)
    _journal_file(out).unlink()
    return unfinished


def recover(folder: Path) -> None:
    """Make a folder safe to read: wait for a command that is publishing to it, or undo one that was killed."""
    if not os.path.exists(_journal_file(folder)):
        return
    try:
        with FileLock(folder / LOCK_FILE, timeout=LOCK_WAIT_SECONDS):
            if _roll_back(folder):
                say(f"A command was killed while it was writing {folder}, which has now been restored.")
    except OSError as error:
        raise InputError(
            "cannot_restore",
            f"A command has not finished writing {folder}, and it cannot be restored: {error}. Nothing is lost. Run "
            "this command again, as a user who may write there, and it will restore the folder.",
        ) from None


def earlier_folder(folder: Path, sha256: str) -> Path:
    """Return where the audit, comparison or baseline with this hash is kept once it has been replaced."""
    return folder / EARLIER / sha256[:16]


def locate_by_hash(path: Path, sha256: str, seal: str = "") -> Path:
    """Return the file with this hash, or the folder whose `seal` file has it, even if it has since been replaced.

    If no such copy was kept, return the path itself.
    """

    def candidates() -> Iterator[Path]:
        yield path
        yield from (path / EARLIER).glob(f"{sha256[:16]}*")
        newest_first = sorted((path.parent / EARLIER).glob("*"), key=os.path.getmtime, reverse=True)
        yield from (folder / path.name for folder in newest_first)

    for folder in (path, path.parent):
        recover(folder)
    return next((each for each in candidates() if has_hash(each / seal, sha256)), path)


def find_intact(paths: Iterable[Path], sha256: str, seal: str = "") -> Path | None:
    """Return the first copy with this hash that `locate_by_hash` finds at any of the paths, or None."""
    copies = (locate_by_hash(path, sha256, seal) for path in paths)
    return next((path for path in copies if has_hash(path / seal, sha256)), None)


def _refuse_foreign(out: Path, marker: str, names: list[str]) -> None:
    """Refuse to replace a file that another command wrote, or that this program did not write."""
    written = written_names(out, marker, names)
    existing = [name for name in names if (out / name).exists()]
    if marker not in written and (clashes := [name for name in existing if name in written]):
        raise InputError("out_taken", f"{out} already holds {clashes[0]}, from another command. Choose another --out.")
    if foreign := [name for name in existing if name not in written]:
        raise InputError(
            "foreign_file",
            f"{out} already holds {foreign[0]}, which confide-audit did not write. Choose another --out.",
        )


def written_names(out: Path, marker: str, names: list[str]) -> list[str]:
    """Return the names in `out` that this program wrote. If a copy has lost the hidden list, the marker decides."""
    with suppress(FileNotFoundError):
        return (out / WRITTEN_FILE).read_text().splitlines()
    return names if (out / marker).is_file() and b'"format_version"' in (out / marker).read_bytes()[:64] else []
