"""A data file, folder or table, opened: its columns are known, and its rows come in shards."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auditor.dataset import values
from auditor.dataset.columns import choose_columns, labelish, refuse_overlooked_labels, wanted_by
from auditor.dataset.files import FORMATS, DataFile, DataFiles, find_files
from auditor.dataset.formats import TEXT, FormatReader, InMemory, JsonLines, Parquet, merge_schemas, to_array
from auditor.dataset.grids import Delimited, Workbook
from auditor.errors import InputError, listing
from auditor.records.base import Source
from auditor.records.rows import SLICE, Rows
from auditor.settings import Columns
from auditor.store import sha256_of


@dataclass(frozen=True)
class Part:
    """One file, with the columns that its folders' names add, or the table in memory."""

    name: str
    reader: FormatReader
    file: DataFile | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        own = self.reader.schema
        added = [(key, TEXT) for key in (self.file.partitions if self.file else ()) if key not in own.names]
        return pa.schema([*own, *added])

    def reading(self) -> AbstractContextManager[None]:
        return self.file.reading() if self.file else nullcontext()

    def count(self) -> int:
        with self.reading():
            return self.reader.count()

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Batches, none empty, with those of the columns that this part has."""
        own = [name for name in names if name in self.reader.schema.names]
        with self.reading():
            for batch in self.reader.read(own or self.reader.schema.names[:1]):
                if self.file:
                    self.file.check_unchanged()
                    for key, value in self.file.partitions.items():
                        if key not in self.reader.schema.names:
                            batch = batch.append_column(key, pa.repeat(pa.scalar(value, TEXT), batch.num_rows))
                if batch.num_rows:
                    yield batch.select([name for name in names if name in batch.schema.names])


Chooser = Callable[[list[str], str], dict[str, str]]
"""From a file's column names and its own name to each role's column."""


def open_dataset(source: object, columns: Columns, *, slices_optional: bool = False) -> "Dataset":
    """Open a path, glob, folder, s3:// URL or table, and refuse what can be refused without reading it all."""
    dataset = open_table(source, columns, lambda names, file: choose_columns(names, columns, file, slices_optional))
    if "text" not in dataset.columns:
        dataset.notes.append("No text column was found, so rows are shown without texts. --text-column names one.")
    if "label" not in dataset.columns and not getattr(columns, "labels", None):
        if columns.label_column is None:
            dataset.refuse_overlooked_labels()
        dataset.notes.append("There is no label column, so every row is unlabelled.")
    return dataset


def open_table(source: object, columns: Columns, choose: Chooser) -> "Dataset":
    if not isinstance(source, str | PathLike):
        return Dataset("the table", [Part("the table", InMemory(source))], None, choose)
    name = re.sub(r"^(s3a?):/(?!/)", r"\1://", fspath(source))  # Path folds the two slashes
    found = find_files(name)
    return Dataset(name, [_open_part(file, columns) for file in found.files], found, choose)


def _open_part(file: DataFile, columns: Columns) -> Part:
    with file.reading():
        match FORMATS[file.ending]:
            case "parquet":
                return Part(file.name, Parquet(file), file)
            case "CSV":
                return Part(file.name, Delimited(file, wanted_by(columns)), file)
            case "xlsx":
                return Part(file.name, Workbook(file, wanted_by(columns), columns.sheet), file)
            case _:
                return Part(file.name, JsonLines(file), file)


class Dataset:
    def __init__(self, name: str, parts: list[Part], found: DataFiles | None, choose: Chooser) -> None:
        self.name, self._found = name, found
        self.stem = re.sub(r"[^\w.-]+", "-", found.stem if found else "table")[:60].strip(".-") or "data"
        for part in parts:
            if twice := [column for column, count in Counter(part.schema.names).items() if count > 1]:
                raise InputError(f'{part.name} has two columns named "{twice[0]}". Rename one.')
        self._parts = [part for part in parts if _has_rows(part)]
        if not self._parts:
            raise InputError(f"{name} has no rows. Check the export that wrote it.")
        self._schema = merge_schemas(part.schema for part in self._parts)
        self.columns = choose(self._schema.names, name)
        for part in self._parts:
            if missing := [column for column in self.columns.values() if column not in part.schema.names]:
                raise InputError(
                    f"{part.name} lacks the column {listing(missing)}, which other files of {name} have. "
                    "Add it, or choose the files with a glob."
                )
        self.label_names = self._class_label_names()
        self.notes = list(dict.fromkeys(note for part in self._parts for note in part.reader.notes))
        if found and len(found.files) > 1:
            shown = listing((file.relative for file in found.files), 3)
            self.notes.append(
                f"The rows of {len(found.files):,} files were read, in the order of their names: {shown}."
            )
        self._decide_kinds()

    @cached_property
    def rows(self) -> int:
        return sum(part.count() for part in self._parts)

    @cached_property
    def source(self) -> Source:
        if self._found is None:
            return Source(name=self.name, sha256=self._content_hash())
        hashes = {file.relative: file.sha256() for file in self._found.files}
        digest = next(iter(hashes.values())) if self._found.single else sha256_of(hashes)
        return Source(name=self.name, path=self._found.path, sha256=digest)

    @property
    def metadata(self) -> list[dict[bytes, bytes]]:
        """What each file's schema says of it."""
        return [part.reader.schema.metadata or {} for part in self._parts]

    def shards(self, size: int, *, embeddings: bool = True) -> Iterator[Rows]:
        """Rows [0, size), [size, 2 size) and so on, wherever files and row groups end."""
        held: list[Rows] = []
        room = size
        for piece in self._pieces(self.columns.keys() - (set() if embeddings else {"embedding"})):
            while len(piece) >= room:
                yield _join([*held, _cut(piece, 0, room)])
                piece, held, room = _cut(piece, room, len(piece)), [], size
            if len(piece):
                held.append(piece)
                room -= len(piece)
        if held:
            yield _join(held)

    def ids(self) -> Iterator[pl.Series]:
        """Without reading any other column."""
        if "id" not in self.columns:
            yield pl.int_range(self.rows, eager=True).cast(pl.String)
            return
        yield from (piece.frame["id"] for piece in self._pieces({"id"}))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every column as the file has it, under one schema, in the order of the shards."""
        schema = self._schema.with_metadata(self._parts[0].reader.schema.metadata or {})
        for part in self._parts:
            for batch in part.read(schema.names):
                yield pa.record_batch([_conform(batch, field) for field in schema], schema=schema)

    def _pieces(self, wanted: Collection[str]) -> Iterator[Rows]:
        roles = {role: name for role, name in self.columns.items() if role in wanted}
        start = 0
        for part in self._parts:
            first = start
            for batch in part.read(list(dict.fromkeys(roles.values()))):
                with _naming(part, start - first):
                    piece = self._convert({role: _series(batch, name) for role, name in roles.items()}, start)
                yield piece
                start += len(piece)

    def _convert(self, found: dict[str, pl.Series], start: int) -> Rows:
        count = len(next(iter(found.values())))
        nothing = pl.Series(dtype=pl.String).clear(count)
        frame = {"id": nothing, "text": nothing, "label": nothing}
        logits = embeddings = None
        for role, column in found.items():
            if role == "logits":
                logits = values.as_logits(column, self._widths[role], self._probabilities)
            elif role == "embedding":
                embeddings = values.as_matrix(column, self._widths[role])
            elif role.startswith(SLICE):
                frame[role] = values.as_dates(column) if role in self._dates else _trimmed(column)
            elif role in ("id", "stratum"):
                frame[role] = _trimmed(column)
            else:
                frame[role] = values.as_prose(column) if role in ("text", "text_pair") else values.as_text(column)
        if frame["id"].null_count():
            numbers = pl.int_range(start, start + count, eager=True).cast(pl.String)
            frame["id"] = frame["id"].fill_null("row-" + numbers if "id" in found else numbers)
        return Rows(start, pl.DataFrame(frame), logits, embeddings)

    def _decide_kinds(self) -> None:
        """Settle from the first rows what the columns hold. Later rows must agree, so no shard decides for itself."""
        self._widths: dict[str, int] = {}
        self._dates: set[str] = set()
        self._probabilities = False
        for role, name in self.columns.items():
            if role in ("logits", "embedding"):
                with _naming(self._parts[0], 0):
                    sample = values.as_matrix(_series(next(self._parts[0].read([name])), name), None)
                    self._widths[role] = sample.shape[1]
                    if role == "logits" and values.holds_probabilities(name, sample):
                        self._probabilities = True
                        self.notes.append(f'Column "{name}" holds probabilities. Their logarithms serve as logits.')
            elif role.startswith(SLICE) and self._holds_dates(name):
                self._dates.add(role)
        next(self._pieces(self.columns.keys() - {"embedding"}))

    def _holds_dates(self, name: str) -> bool:
        for part in self._parts:
            for batch in part.read([name]):
                with _naming(part, 0):
                    if values.as_text(column := _series(batch, name)).count():
                        return values.holds_dates(column)
        return False

    def refuse_overlooked_labels(self) -> None:
        taken = [name for role, name in self.columns.items() if not (role.startswith(SLICE) and labelish(name))]
        free = [name for name in self._schema.names if name not in taken]
        if free:
            batch = next(self._parts[0].read(self._schema.names))
            sample = pa.record_batch([_conform(batch, self._schema.field(name)) for name in free], names=free)
            with _naming(self._parts[0], 0):
                refuse_overlooked_labels(pl.DataFrame([_series(sample, name) for name in free]), self.name)

    def _class_label_names(self) -> list[str] | None:
        """The names that Hugging Face datasets stores for a column of integers."""
        column = self.columns.get("label")
        if column is None or not pa.types.is_integer(self._schema.field(column).type):
            return None
        found: list[list[str] | None] = []
        for part in self._parts:
            try:
                features = json.loads(part.reader.schema.metadata[b"huggingface"])["info"]["features"]
                found.append([str(name) for name in features[column]["names"]] or None)
            except (KeyError, TypeError, ValueError):
                found.append(None)
            if found[-1] != found[0]:
                raise InputError(
                    f'{part.name} and {self._parts[0].name} do not give the numbers in "{column}" the same class '
                    "names. Save the labels as names, or audit the files one at a time."
                )
        return found[0]

    def _content_hash(self) -> str:
        """The hash of the table as one plain parquet file, which does not depend on how its memory is cut up."""
        table = pa.Table.from_batches(self.batches()).combine_chunks()
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False, store_schema=False)
        return sha256_of(hashlib.sha256(sink.getvalue()).hexdigest(), self.label_names)


def _has_rows(part: Part) -> bool:
    if isinstance(part.reader, Delimited):
        return bool(part.reader.schema.names) and next(part.read(part.schema.names[:1]), None) is not None
    return bool(part.reader.schema.names) and part.reader.count() > 0


@contextmanager
def _naming(part: Part, start: int) -> Iterator[None]:
    try:
        yield
    except values.BadValue as bad:
        where = "" if bad.row is None else f" in row {start + bad.row} (counted from 0)"
        raise InputError(f'{part.name}: column "{bad.column}"{where} {bad.fact}. {bad.remedy}') from None


def _series(batch: pa.RecordBatch, name: str) -> pl.Series:
    array = batch.column(name)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    array = pc.local_timestamp(array) if pa.types.is_timestamp(array.type) else array  # polars lacks zones like +05:30
    return pl.Series(name, array)


def _trimmed(column: pl.Series) -> pl.Series:
    return values.as_text(column).str.strip_chars()


def _conform(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name not in batch.schema.names:
        return pa.nulls(batch.num_rows, field.type)
    column = batch.column(field.name)
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        return to_array(column.to_pylist(), field.type)


def _cut(rows: Rows, low: int, high: int) -> Rows:
    arrays = (None if array is None else array[low:high] for array in (rows.logits, rows.embeddings))
    return Rows(rows.start + low, rows.frame[low:high], *arrays)


def _join(pieces: list[Rows]) -> Rows:
    columns = zip(*((piece.logits, piece.embeddings) for piece in pieces), strict=True)
    arrays = (None if column[0] is None else np.concatenate(column) for column in columns)
    return Rows(pieces[0].start, pl.concat([piece.frame for piece in pieces], rechunk=True), *arrays)
