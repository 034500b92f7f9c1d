"""Finds the files that a path, glob, folder or s3:// URL stands for, and opens them."""

import fnmatch
import hashlib
import io
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from pyarrow import fs

from auditor.core.messages import InputError, RowText, listing

FORMATS = {
    **dict.fromkeys(("", ".parquet", ".parq", ".pq"), "parquet"),  # Hive's files have no ending
    **dict.fromkeys((".csv", ".tsv", ".txt"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".manifest"), "JSON"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "Arrow"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
COMPRESSED = re.compile(r"\.(gz|bz2|zst)$")
CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_OTHER_ENCODING = (
    ", or give its --encoding: Excel writes CSV in cp1252 in Western Europe and America, and Unicode Text in utf-16"
)
_NOT_DATA = re.compile(r"^(\.|~\$|_[^=]*$)|(\.crc|\.md|\$folder\$)$")
"""The names of hidden files and folders, lock files, markers and checksums. `_day=1` is a partition."""
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_WILDCARD = re.compile(r"[*?\[]")
_ICEBERG_METADATA = re.compile(r"v?\d+(-.*)?(\.gz)?\.metadata\.json")
_S3_HELP = "Check the URL, the AWS credentials, AWS_REGION and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class InputFile:
    name: str  # for messages
    relative: str  # below the folder or the glob's fixed start
    system: fs.FileSystem
    info: fs.FileInfo  # size and time when it was found
    content: bytes | None = None  # of a small file among many, which is read once
    encoding: str = "utf-8"

    @cached_property
    def ending(self) -> str:
        return PurePosixPath(COMPRESSED.sub("", self.relative)).suffix.lower()

    @property
    def format(self) -> str | None:
        return FORMATS.get(self.ending)

    def open(self) -> Any:
        return self.system.open_input_file(self.info.path) if self.content is None else pa.BufferReader(self.content)

    def open_text(self) -> io.TextIOWrapper:
        compressed = COMPRESSED.search(self.relative)
        stream = pa.input_stream(self.open(), compression=CODECS[compressed[1]] if compressed else None)
        return io.TextIOWrapper(stream, encoding="utf-8-sig" if self.encoding == "utf-8" else self.encoding, newline="")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a library's error about a bad file into an InputError, and refuse a file that has changed."""
        try:
            yield
        except (OSError, ValueError, pa.ArrowException) as error:
            self.check_unchanged()
            if isinstance(error, InputError | MemoryError):
                raise
            if isinstance(error, UnicodeError) and self.format in ("CSV", "JSON"):
                alternative = _OTHER_ENCODING if self.format == "CSV" else ""
                template = f"$file is not {self.encoding.upper()} text. Save it again in UTF-8{alternative}."
                raise InputError("wrong_encoding", template, file=self.name) from None
            template = "$file cannot be read as $format: $cause. Copy or export it again."
            cause = RowText.verbatim(_short_error_text(error))
            raise InputError("unreadable_file", template, file=self.name, format=self.format, cause=cause) from None
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if self.content is not None:
            return
        with _reporting_os_errors(self.system, self.name):
            now = self.system.get_file_info(self.info.path)
        if (now.size, now.mtime_ns) != (self.info.size, self.info.mtime_ns):
            template = "$file changed while it was being read. Run again when it is complete."
            raise InputError("file_changed", template, file=self.name)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.reading(), self.open() as stream:
            while block := stream.read(min(1 << 23, self.info.size)):
                digest.update(block)
        return digest.hexdigest()


@dataclass(frozen=True)
class DataFiles:
    name: str  # for messages
    path: str  # absolute, or a URL; empty for a table in memory
    stem: str
    files: list[InputFile]
    is_one_file: bool = False  # the source is no folder or glob
    is_dataset_dict: bool = False  # each subfolder is a split that `save_to_disk` wrote


def find_files(source: str) -> DataFiles:
    """Return the data files in the order of their names. Refuse a source that could only be read in part."""
    system, scheme, path = _file_system(source)
    with _reporting_os_errors(system, source):
        info = system.get_file_info(path)
        if info.is_file:
            files = [InputFile(source, info.base_name, system, info)]
            _require_one_known_format(source, files)
            _refuse_table_with_log(source, files, path)
            stem = PurePosixPath(COMPRESSED.sub("", path)).stem
            return DataFiles(source, scheme + path, stem, files, is_one_file=True)
        if not _is_folder(info) and not _WILDCARD.search(source):
            remedy = _S3_HELP if scheme else "Check the path."
            raise InputError("no_such_file", f"$file: no such file or folder. {remedy}", file=source)
        base, pattern = _split_glob(system, path)
        entries = list(_walk(system, base, pattern))
    shown_base = "/".join(source.rstrip("/").split("/")[: -len(pattern) or None])
    files = []
    for entry in entries:
        relative = entry.path[len(base) + 1 :]
        if not _is_folder(entry) and not any(map(_NOT_DATA.search, relative.split("/"))):
            files.append(InputFile(f"{shown_base}/{relative}" if shown_base else relative, relative, system, entry))
    if not files:
        raise InputError("no_data_file", "$file: no data file is there. Check the path.", file=source)
    is_dataset_dict = any(file.relative == "dataset_dict.json" for file in files)
    files = _saved_dataset_files(source, files, is_dataset_dict) or files
    _refuse_table_with_log(source, files, base, {entry.path for entry in entries if _is_folder(entry)})
    _require_one_known_format(source, files)
    files = sorted({file.relative: file for file in files}.values(), key=lambda file: file.relative)
    return DataFiles(source, scheme + path, PurePosixPath(base).stem, files, is_dataset_dict=is_dataset_dict)


def _split_glob(system: fs.FileSystem, path: str) -> tuple[str, list[str]]:
    """Return a glob's fixed start and its other parts. A folder that exists is fixed, even if its name has brackets."""
    parts = path.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not _is_folder(system.get_file_info("/".join(parts[: index + 1]))):
            return "/".join(parts[:index]), parts[index:]
    return path, []


def _walk(system: fs.FileSystem, folder: str, pattern: list[str]) -> Iterator[fs.FileInfo]:
    """Yield the files that match the pattern or lie in a folder that matches, and every folder seen on the way.

    On a disk, the libraries' walks would read a folder in part: Arrow's leaves out a link whose file is gone, and
    those of fsspec and `glob` leave out a folder that they may not read.
    """
    is_local = system.type_name == "local"
    if not pattern and not is_local:  # one request lists a thousand objects, in any number of folders
        yield from system.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return
    part, *rest = pattern or ["*"]
    if part == "**":
        yield from _walk(system, folder, rest)
    if is_local and os.path.isdir(folder):
        entries = system.get_file_info([f"{folder}/{name}" for name in os.listdir(folder)])
    else:
        entries = system.get_file_info(fs.FileSelector(folder or "/", allow_not_found=True))
    for entry in entries:
        matches = fnmatch.fnmatchcase(entry.base_name, part)
        if _is_folder(entry) or (matches and not rest):
            yield entry
        if _is_folder(entry) and matches and not _NOT_DATA.search(entry.base_name):
            yield from _walk(system, entry.path, pattern if part == "**" else rest)


def _is_folder(info: fs.FileInfo) -> bool:
    return bool(info.type == fs.FileType.Directory)


def _saved_dataset_files(source: str, files: list[InputFile], is_dataset_dict: bool) -> list[InputFile]:
    """Return the data files that `save_to_disk` lists, if it wrote the folder. The others are notes and caches."""
    by_name = {file.relative: file for file in files}
    states = [name for name in by_name if name.rpartition("/")[2] == "state.json"]
    is_one_dataset = len(states) == 1 and states[0].replace("state.json", "dataset_info.json") in by_name
    if not (is_dataset_dict or is_one_dataset):
        return []
    listed = []
    for name in states:
        with (state := by_name[name]).reading(), state.open_text() as text:
            saved = json.load(text)
        try:
            listed += [by_name[name.replace("state.json", entry["filename"])] for entry in saved["_data_files"]]
        except (KeyError, TypeError) as error:
            template = "$file is incomplete: $missing is missing. Save the dataset again."
            raise InputError("incomplete_dataset", template, file=source, missing=RowText.verbatim(error)) from None
    return listed


def _refuse_table_with_log(source: str, files: list[InputFile], base: str, subfolders: Collection[str] = ()) -> None:
    """Refuse the files of a Delta, Hudi or Iceberg table. Its log lies above `base`, or is one of its `subfolders`."""
    parents = {file.info.path.rpartition("/")[0] for file in files if file.format == "parquet"}
    folders = {folder for parent in map(PurePosixPath, parents) for folder in (parent, *parent.parents) if folder.name}
    above_base = set(PurePosixPath(base).parents)
    for folder, name in product(sorted(folders), _TABLE_LOGS):
        may_exist = folder in above_base or f"{folder}/{name}" in subfolders
        if may_exist and _is_table_log(files[0].system, folder / name):
            template = (
                f"$file belongs to {_TABLE_LOGS[name]} table ($log), so its files may hold deleted rows, or rows "
                "that were replaced. Export the rows as parquet, to a folder outside the table."
            )
            raise InputError("table_with_log", template, file=source, log=folder / name)


def _is_table_log(system: fs.FileSystem, folder: PurePosixPath) -> bool:
    with suppress(OSError):  # the right to read a folder need not reach those above it
        if not _is_folder(system.get_file_info(str(folder))):
            return False
        return folder.name != "metadata" or any(
            _ICEBERG_METADATA.match(entry.base_name) for entry in system.get_file_info(fs.FileSelector(str(folder)))
        )
    return False


def _file_system(source: str) -> tuple[fs.FileSystem, str, str]:
    """Return the source's file system, its scheme and its path in that system."""
    scheme, marker, rest = source.partition("://")
    if not source.strip():
        template = "The path of a data file is empty. Give a file, a folder, a glob or an s3:// URL."
        raise InputError("empty_path", template)
    if not marker:
        return fs.LocalFileSystem(), "", Path(os.path.abspath(os.path.expanduser(source))).as_posix()
    if scheme.lower() not in ("s3", "s3a"):
        template = "$file: only s3:// URLs can be read. Download the file, and give its path."
        raise InputError("unsupported_url", template, file=source)
    env = os.environ.get
    system = fs.S3FileSystem(
        endpoint_override=env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL") or None,
        region=env("AWS_REGION") or env("AWS_DEFAULT_REGION") or None,
        connect_timeout=10,
        request_timeout=60,
    )
    return system, "s3://", rest.rstrip("/")


@contextmanager
def _reporting_os_errors(system: fs.FileSystem, name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        remedy = _S3_HELP if system.type_name == "s3" else "Check the path and its permissions."
        template = f"$file cannot be opened: $cause. {remedy}"
        raise InputError("cannot_open", template, file=name, cause=_short_error_text(error)) from None


def _require_one_known_format(source: str, files: list[InputFile]) -> None:
    if unsupported := [file.name for file in files if file.format is None]:
        template = (
            "$file: files with this ending cannot be read. Give .parquet, .arrow, .feather, .csv, .tsv, .txt, "
            ".json, .jsonl or .xlsx files; in a folder, choose them with a glob such as '*.parquet'."
        )
        raise InputError("unsupported_format", template, file=unsupported[0])
    examples = {file.format: file.relative for file in files}
    if len(examples) > 1:
        template = "$file holds files of several formats: $examples. Choose one with a glob such as '*.parquet'."
        raise InputError("mixed_formats", template, file=source, examples=listing(examples.values()))


def _short_error_text(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
