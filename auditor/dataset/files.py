"""The files that a path, glob, folder or s3:// URL stands for."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from auditor.errors import InputError, listing

FORMATS = {
    **dict.fromkeys(("", ".parquet", ".parq", ".pq"), "parquet"),  # Hive's files have no ending
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
COMPRESSED = re.compile(r"\.(gz|bz2|zst)$")
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|_[^=/]*(/|$))|(\.crc|\.md|\$folder\$)$")
_MAGIC = re.compile(r"[*?\[]")
_S3_HELP = "Check the URL, the AWS credentials, AWS_REGION and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class DataFile:
    name: str  # for messages
    relative: str  # below the folder or the glob's fixed start
    system: Any
    info: Any  # size and time when it was found

    @property
    def ending(self) -> str:
        return PurePosixPath(COMPRESSED.sub("", self.relative)).suffix.lower()

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive and Spark keep in folder names."""
        pairs = (folder.split("=", 1) for folder in self.relative.split("/")[:-1] if "=" in folder)
        return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn whatever a library says of a bad file into a message that names the file, and notice a change."""
        try:
            yield
        except InputError:
            self.check_unchanged()
            raise
        except (OSError, ValueError, pa.ArrowException) as error:
            self.check_unchanged()
            if isinstance(error, MemoryError):
                raise
            kind = FORMATS[self.ending]
            if isinstance(error, UnicodeError) and kind != "parquet":
                raise InputError(f"{self.name} is not UTF-8 text. Save it again as {kind} in UTF-8.") from None
            raise InputError(
                f"{self.name} cannot be read as {kind}: {_brief(error)}. Copy or export it again."
            ) from None
        self.check_unchanged()

    def check_unchanged(self) -> None:
        now = _look(self.system, self.info.path, self.name)
        if (now.size, now.mtime_ns) != (self.info.size, self.info.mtime_ns):
            raise InputError(f"{self.name} changed while it was being read. Run again when it is complete.")

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.reading(), self.system.open_input_stream(self.info.path, compression=None) as stream:
            while block := stream.read(1 << 23):
                digest.update(block)
        return digest.hexdigest()


@dataclass(frozen=True)
class DataFiles:
    path: str  # absolute, or a URL
    stem: str
    files: list[DataFile]
    single: bool  # the source names one file, and is no folder or glob


def find_files(source: str) -> DataFiles:
    system, scheme, path = _file_system(source)
    info = _look(system, path, source)
    if info.type == fs.FileType.File:
        files, base = [DataFile(source, info.base_name, system, info)], COMPRESSED.sub("", path).removesuffix("/")
        _check_formats(source, files)
        return DataFiles(scheme + path, PurePosixPath(base).stem, files, single=True)
    parts = path.split("/")
    fixed = len(parts)
    if info.type != fs.FileType.Directory:
        if not _MAGIC.search(source):
            raise InputError(f"{source}: no such file or folder. {_S3_HELP if scheme else 'Check the path.'}")
        # A folder that exists is meant as it stands, even with brackets in its name.
        fixed = next(
            (
                i
                for i, part in enumerate(parts)
                if _MAGIC.search(part) and _look(system, "/".join(parts[: i + 1]), source).type != fs.FileType.Directory
            ),
            fixed,
        )
    base, pattern = "/".join(parts[:fixed]), parts[fixed:]
    shown = "/".join(source.rstrip("/").split("/")[: -len(pattern) or None])
    files = []
    for entry in _walk(system, base, pattern, source):
        relative = entry.path[len(base) + 1 :]
        if not _NOT_DATA.search(relative):
            files.append(DataFile(f"{shown}/{relative}" if shown else relative, relative, system, entry))
    if not files:
        raise InputError(f"{source}: no data file is there. Check the path.")
    for log in ("_delta_log", ".hoodie"):
        if _look(system, f"{base}/{log}", source).type == fs.FileType.Directory:
            raise InputError(
                f"{source} is a table with a log ({log}), so its files may hold deleted rows. Export it as parquet."
            )
    _check_formats(source, files)
    files = sorted({file.relative: file for file in files}.values(), key=lambda file: file.relative)
    return DataFiles(scheme + path, PurePosixPath(base).stem, files, single=False)


def _file_system(source: str) -> tuple[Any, str, str]:
    scheme, marker, rest = source.partition("://")
    if not source.strip():
        raise InputError("The path of a data file is empty. Give a file, a folder, a glob or an s3:// URL.")
    if not marker:
        return fs.LocalFileSystem(), "", Path(os.path.abspath(os.path.expanduser(source))).as_posix()
    if scheme.lower() not in ("s3", "s3a"):
        raise InputError(f"{source}: only s3:// URLs can be read. Download the file, and give its path.")
    env = os.environ.get
    system = fs.S3FileSystem(
        endpoint_override=env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL") or None,
        region=env("AWS_REGION") or env("AWS_DEFAULT_REGION") or None,
        connect_timeout=10,
        request_timeout=60,
    )
    return system, "s3://", rest.rstrip("/")


def _look(system: Any, what: Any, name: str) -> Any:
    try:
        return system.get_file_info(what)
    except (OSError, ValueError) as error:
        remedy = _S3_HELP if system.type_name == "s3" else "Check the path and its permissions."
        raise InputError(f"{name} cannot be opened: {_brief(error)}. {remedy}") from None


def _walk(system: Any, folder: str, pattern: list[str], source: str) -> Iterator[Any]:
    """The files that match, and all files in the folders that match."""
    if pattern[:1] == ["**"]:
        yield from _walk(system, folder, pattern[1:], source)
    entries = _look(system, fs.FileSelector(folder or "/", allow_not_found=True), source)
    if system.type_name == "local" and os.path.isdir(folder):  # Arrow leaves out a link whose file is gone
        entries = _look(system, [f"{folder}/{name}" for name in os.listdir(folder)], source)
    for entry in entries:
        if entry.type == fs.FileType.Directory and _NOT_DATA.search(entry.base_name):
            continue
        if pattern[:1] == ["**"]:
            if entry.type == fs.FileType.Directory:
                yield from _walk(system, entry.path, pattern, source)
        elif not pattern or fnmatch.fnmatchcase(entry.base_name, pattern[0]):
            if entry.type == fs.FileType.Directory:
                yield from _walk(system, entry.path, pattern[1:], source)
            elif len(pattern) <= 1:
                yield entry


def _check_formats(source: str, files: list[DataFile]) -> None:
    if others := [file.name for file in files if file.ending not in FORMATS]:
        raise InputError(
            f"{others[0]}: files with this ending cannot be read. Give .parquet, .csv, .tsv, .jsonl or .xlsx files; "
            "in a folder, choose them with a glob such as '*.parquet'."
        )
    examples = {FORMATS[file.ending]: file.relative for file in files}
    if len(examples) > 1:
        raise InputError(
            f"{source} holds files of several formats: {listing(examples.values())}. "
            "Choose one with a glob such as '*.parquet'."
        )


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
