"""The files that a path, glob, folder or s3:// URL stands for."""

import fnmatch
import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from auditor.core.errors import InputError
from auditor.core.messages import listing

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
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|_[^=/]*(/|$))|(\.crc|\.md|\$folder\$)$")
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_MAGIC = re.compile(r"[*?\[]")
_ICEBERG_METADATA = re.compile(r"v?\d+(-.*)?(\.gz)?\.metadata\.json")
_S3_HELP = "Check the URL, the AWS credentials, AWS_REGION and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class InputFile:
    name: str  # for messages
    relative: str  # below the folder or the glob's fixed start
    system: Any
    info: Any  # size and time when it was found
    content: bytes | None = None  # of a small file among many, which is read once

    @cached_property
    def ending(self) -> str:
        return PurePosixPath(COMPRESSED.sub("", self.relative)).suffix.lower()

    @cached_property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive and Spark keep in folder names."""
        pairs = (folder.split("=", 1) for folder in self.relative.split("/")[:-1] if "=" in folder)
        return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}

    def open(self) -> Any:
        return self.system.open_input_file(self.info.path) if self.content is None else pa.BufferReader(self.content)

    def open_text(self, encoding: str = "utf-8") -> io.TextIOWrapper:
        packed = COMPRESSED.search(self.relative)
        stream = pa.input_stream(self.open(), compression=CODECS[packed[1]] if packed else None)
        return io.TextIOWrapper(stream, encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")

    def held(self) -> "InputFile":
        with self.reading(), self.open() as stream:
            return replace(self, content=stream.read())

    @contextmanager
    def reading(self, encoding: str = "utf-8") -> Iterator[None]:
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
            if isinstance(error, UnicodeError) and kind in ("CSV", "JSON"):
                other = _OTHER_ENCODING if kind == "CSV" else ""
                raise InputError(
                    f"{self.name} is not {encoding.upper()} text. Save it again in UTF-8{other}."
                ) from None
            raise InputError(
                f"{self.name} cannot be read as {kind}: {_brief(error)}. Copy or export it again."
            ) from None
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if self.content is not None:
            return
        now = _look(self.system, self.info.path, self.name)
        if (now.size, now.mtime_ns) != (self.info.size, self.info.mtime_ns):
            raise InputError(f"{self.name} changed while it was being read. Run again when it is complete.")

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.reading(), self.open() as stream:
            while block := stream.read(min(1 << 23, self.info.size)):
                digest.update(block)
        return digest.hexdigest()


@dataclass(frozen=True)
class DataFiles:
    path: str  # absolute, or a URL
    stem: str
    files: list[InputFile]
    single: bool  # the source names one file, and is no folder or glob
    is_dataset_dict: bool = False  # each subfolder is a split that `save_to_disk` wrote


def find_files(source: str) -> DataFiles:
    system, scheme, path = _file_system(source)
    info = _look(system, path, source)
    if info.type == fs.FileType.File:
        files, base = [InputFile(source, info.base_name, system, info)], COMPRESSED.sub("", path).removesuffix("/")
        _check_formats(source, files)
        _refuse_logged_table(source, files)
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
            files.append(InputFile(f"{shown}/{relative}" if shown else relative, relative, system, entry))
    if not files:
        raise InputError(f"{source}: no data file is there. Check the path.")
    is_dataset_dict = any(file.relative == "dataset_dict.json" for file in files)
    files = _saved_datasets(source, files, is_dataset_dict) or files
    _refuse_logged_table(source, files)
    _check_formats(source, files)
    files = sorted({file.relative: file for file in files}.values(), key=lambda file: file.relative)
    return DataFiles(scheme + path, PurePosixPath(base).stem, files, single=False, is_dataset_dict=is_dataset_dict)


def _saved_datasets(source: str, files: list[InputFile], is_dataset_dict: bool) -> list[InputFile]:
    """The files that `save_to_disk` lists as a folder's own. Others there are its notes and caches."""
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
            listed += [by_name[name.replace("state.json", each["filename"])] for each in saved["_data_files"]]
        except (KeyError, TypeError) as error:
            raise InputError(f"{source} is incomplete: {error} is missing. Save the dataset again.") from None
    return listed


def _refuse_logged_table(source: str, files: list[InputFile]) -> None:
    """The log lies at the table's root, which may be above the folder that was named, or below it."""
    inner = {file.info.path.rpartition("/")[0] for file in files if FORMATS.get(file.ending) == "parquet"}
    folders = {above for folder in inner for above in (PurePosixPath(folder), *PurePosixPath(folder).parents)}
    for log in (folder / name for folder in sorted(folders) if folder.name for name in _LOGS):
        if _is_log(files[0].system, log):
            raise InputError(
                f"{source} belongs to {_LOGS[log.name]} table ({log}), so its files may hold deleted rows, or rows "
                "that were replaced. Export the rows as parquet, to a folder outside the table."
            )


def _is_log(system: Any, folder: PurePosixPath) -> bool:
    with suppress(OSError):  # the right to read a folder need not reach those above it
        if system.get_file_info(str(folder)).type != fs.FileType.Directory:
            return False
        return folder.name != "metadata" or any(
            _ICEBERG_METADATA.match(each.base_name) for each in system.get_file_info(fs.FileSelector(str(folder)))
        )
    return False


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


def _check_formats(source: str, files: list[InputFile]) -> None:
    if others := [file.name for file in files if file.ending not in FORMATS]:
        raise InputError(
            f"{others[0]}: files with this ending cannot be read. Give .parquet, .arrow, .feather, .csv, .tsv, .txt, "
            ".json, .jsonl or .xlsx files; "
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
