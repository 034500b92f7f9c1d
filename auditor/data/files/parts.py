"""The files of a dataset, each opened by its format's reader."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.core.records.rows import Array
from auditor.core.settings import Columns
from auditor.data.columns.roles import wanted_by
from auditor.data.files.formats import BLOCK_BYTES, BLOCK_ROWS, TEXT, Arrow, FormatReader, InMemory, Parquet
from auditor.data.files.grids import Delimited, Workbook
from auditor.data.files.json_rows import JsonRows
from auditor.data.files.locations import FORMATS, InputFile
from auditor.data.files.nested import FieldPath

SMALL_FILE, HELD_BYTES = 1 << 17, 1 << 27
"""Opening a small file costs more than reading it, so up to so many bytes of them are read once and kept."""


class RowFilter(NamedTuple):
    """Keeps the rows that have one of the values in a column."""

    column: FieldPath
    values: list[str]


@dataclass(frozen=True)
class Part:
    """One file, with the columns that its folders' names and its metadata add, or the table in memory."""

    name: str
    reader: FormatReader
    file: InputFile | None = None
    encoding: str = "utf-8"
    only: RowFilter | None = None

    @cached_property
    def _folders(self) -> dict[str, str | None]:
        named = self.file.partitions if self.file else {}
        return {key: value for key, value in named.items() if key not in self.reader.schema.names}

    @cached_property
    def _index(self) -> dict[str, range]:
        """pandas stores an index of evenly spaced numbers as its ends alone."""
        with suppress(KeyError, IndexError, TypeError, ValueError):
            index = json.loads(self.reader.schema.metadata[b"pandas"])["index_columns"][0]
            numbers = range(index["start"], index["stop"], index["step"])
            if (
                index["name"] not in (None, *self.reader.schema.names, *self._folders)
                and len(numbers) == self.stored_rows
            ):
                return {str(index["name"]): numbers}
        return {}

    @cached_property
    def schema(self) -> pa.Schema:
        added = [*((key, TEXT) for key in self._folders), *((key, pa.int64()) for key in self._index)]
        return pa.schema([*self.reader.schema, *added]) if added else self.reader.schema

    @cached_property
    def stored_rows(self) -> int:
        with self._reading():
            return self.reader.count()

    @cached_property
    def kept(self) -> Array | None:
        """Which of the stored rows pass the filter, if there is one."""
        if self.only is None:
            return None
        pieces = [piece.is_in(self.only.values).to_numpy() for piece in self.cells(self.only.column)]
        return np.concatenate([np.empty(0, bool), *pieces])

    @cached_property
    def rows(self) -> int:
        return self.stored_rows if self.kept is None else int(self.kept.sum())

    def stored_number(self, row: int) -> int:
        """Return the number that the file gives to one of the rows that were read."""
        return row if self.kept is None else int(np.flatnonzero(self.kept)[min(row, self.rows - 1)])

    def cells(self, path: FieldPath) -> Iterator[pl.Series]:
        """Yield a column's text for all stored rows. It is empty where a value or the whole column is missing."""
        for batch in self._stored([path.column]) if self.reader.schema.names else ():
            column = path.read(batch) if path.column in batch.schema.names else pl.Series()
            if column.dtype in (pl.String, pl.Boolean) or column.dtype.is_integer():
                yield column.cast(pl.String).str.strip_chars().fill_null("")
            else:
                yield pl.repeat("", batch.num_rows, eager=True)

    @property
    def has_rows(self) -> bool:
        if not self.reader.schema.names:
            return False
        if isinstance(self.reader, Delimited):  # counting would read it all
            return next(self.read(self.schema.names[:1]), None) is not None
        return self.rows > 0

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Batches, none empty, with those of the columns that this part has."""
        start = 0
        for stored in self._stored(names):
            batch = stored if self.kept is None else stored.filter(self.kept[start : start + stored.num_rows])
            start += stored.num_rows
            if batch.num_rows:
                yield batch

    def _stored(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        own, start = self.reader.schema.names, 0
        with self._reading():
            for batch in self.reader.read([name for name in names if name in own] or own[:1]):
                if self.file:
                    self.file.check_unchanged()
                for key, value in self._folders.items():
                    batch = batch.append_column(key, pa.repeat(pa.scalar(value, TEXT), batch.num_rows))
                for key, numbers in self._index.items():
                    batch = batch.append_column(key, pa.array(np.array(numbers[start : start + batch.num_rows])))
                start += batch.num_rows
                if batch.num_rows:
                    found = batch.schema.names
                    yield batch if found == names else batch.select([name for name in names if name in found])

    def _reading(self) -> AbstractContextManager[None]:
        return self.file.reading(self.encoding) if self.file else nullcontext()


def open_parts(files: list[InputFile], options: Columns) -> list[Part]:
    parts, room, wanted = [], HELD_BYTES if files[1:] else 0, wanted_by(options)
    for file in files:
        kind = FORMATS[file.ending]
        encoding = options.encoding if kind == "CSV" else "utf-8"
        if room > 0 and (file.info.size or 0) <= SMALL_FILE:
            file = file.held()
        with file.reading(encoding):
            reader: FormatReader
            match kind:
                case "parquet":
                    reader = Parquet(file)
                case "Arrow":
                    reader = Arrow(file)
                case "CSV":
                    reader = Delimited(file, wanted, encoding)
                case "xlsx":
                    reader = Workbook(file, wanted, options.sheet)
                case _:
                    reader = JsonRows(file, wanted)
            names = reader.schema.names
            if file.content is not None and 0 < len(names) == len(set(names)):
                table = pa.Table.from_batches(reader.read(names), reader.schema)
                reader, room = InMemory(table, reader.notes), room - table.get_total_buffer_size() - len(file.content)
        parts.append(Part(file.name, reader, file, encoding))
    return parts


class PlacedBatch(NamedTuple):
    part: Part
    start: int  # its first row's number in that part
    batch: pa.RecordBatch


def gathered(parts: list[Part], names: list[str]) -> Iterator[list[PlacedBatch]]:
    """The parts' batches in runs of one schema, so that many small ones can be converted as one."""
    run: list[PlacedBatch] = []
    rows = size = 0
    for part in parts:
        start = 0
        for batch in part.read(names):
            if run and not batch.schema.equals(run[0].batch.schema):
                yield run
                run, rows, size = [], 0, 0
            run.append(PlacedBatch(part, start, batch))
            start, rows, size = start + batch.num_rows, rows + batch.num_rows, size + batch.get_total_buffer_size()
            if rows >= BLOCK_ROWS // 8 or size >= BLOCK_BYTES:
                yield run
                run, rows, size = [], 0, 0
    if run:
        yield run
