"""Opens each file of a dataset with its format's reader, and streams the batches of all of them."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.core.messages import InputError, quoted
from auditor.core.records.rows import Array
from auditor.core.settings import Columns
from auditor.data.columns.roles import column_name_matcher
from auditor.data.files.formats import BLOCK_BYTES, BLOCK_ROWS, TEXT, Arrow, FormatReader, InMemory, Parquet
from auditor.data.files.locations import InputFile
from auditor.data.files.nested import FieldPath
from auditor.data.files.untyped_formats import Delimited, JsonRows, read_workbook

SMALL_FILE, MAX_CACHED_BYTES = 1 << 17, 1 << 27
"""Opening a small file costs more than reading it, so up to so many bytes of them are read once and kept."""


@dataclass(frozen=True)
class Part:
    """One file, with the columns that its folders' names and its metadata add, or the table in memory."""

    name: str
    reader: FormatReader
    file: InputFile | None = None
    kept: Array | None = None  # the mask of the stored rows to read, if other splits are left out

    @cached_property
    def _partitions(self) -> dict[str, str | None]:
        """The columns that Hive and Spark keep in folder names. Arrow's parser needs their keys in advance."""
        folders = self.file.relative.split("/")[:-1] if self.file else []
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        values = {unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs}
        return {key: value for key, value in values.items() if key not in self.reader.schema.names}

    @cached_property
    def _pandas_index(self) -> dict[str, range]:
        """The named index of evenly spaced numbers, if there is one. pandas stores only its ends, as metadata."""
        with suppress(KeyError, IndexError, TypeError, ValueError):
            index = json.loads(self.reader.schema.metadata[b"pandas"])["index_columns"][0]
            numbers = range(index["start"], index["stop"], index["step"])
            is_new_column = index["name"] not in (None, *self.reader.schema.names, *self._partitions)
            if is_new_column and len(numbers) == self.stored_rows:
                return {str(index["name"]): numbers}
        return {}

    @cached_property
    def schema(self) -> pa.Schema:
        added = [*((key, TEXT) for key in self._partitions), *((key, pa.int64()) for key in self._pandas_index)]
        return pa.schema([*self.reader.schema, *added]) if added else self.reader.schema

    @cached_property
    def stored_rows(self) -> int:
        with self._reading():
            return self.reader.rows

    @cached_property
    def rows(self) -> int:
        return self.stored_rows if self.kept is None else int(self.kept.sum())

    def cells(self, path: FieldPath) -> Iterator[pl.Series]:
        """Yield a column's text for all stored rows. It is empty where a value or the whole column is missing."""
        for batch in self._stored_batches([path.column]) if self.reader.schema.names else ():
            column = path.read(batch) if path.column in batch.schema.names else pl.Series()
            if column.dtype in (pl.String, pl.Boolean) or column.dtype.is_integer():
                yield column.cast(pl.String).str.strip_chars().fill_null("")
            else:
                yield pl.repeat("", batch.num_rows, eager=True)

    def has_row(self, index: int) -> bool:
        if not self.reader.schema.names:
            return False
        if isinstance(self.reader, Delimited):  # counting would read it all
            return any(index < total for total in accumulate(map(len, self.read(self.schema.names[:1]))))
        return index < self.rows

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield batches, none of them empty, with those of the named columns that this part has."""
        start = 0
        for stored in self._stored_batches(names):
            batch = stored if self.kept is None else stored.filter(self.kept[start : start + stored.num_rows])
            start += stored.num_rows
            if batch.num_rows:
                yield batch

    def _stored_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        stored_names, start = self.reader.schema.names, 0
        with self._reading():
            for batch in self.reader.read([name for name in names if name in stored_names] or stored_names[:1]):
                if self.file:
                    self.file.check_unchanged()
                for key, value in self._partitions.items():
                    batch = batch.append_column(key, pa.repeat(pa.scalar(value, TEXT), batch.num_rows))
                for key, numbers in self._pandas_index.items():
                    batch = batch.append_column(key, pa.array(np.array(numbers[start : start + batch.num_rows])))
                start += batch.num_rows
                if batch.num_rows:
                    present = batch.schema.names
                    yield batch if present == names else batch.select([name for name in names if name in present])

    def _reading(self) -> AbstractContextManager[None]:
        return self.file.reading() if self.file else nullcontext()


def open_parts(files: list[InputFile], options: Columns) -> list[Part]:
    parts, is_known_name = [], column_name_matcher(options)
    cache_left = MAX_CACHED_BYTES if len(files) > 1 else 0
    for file in files:
        file = replace(file, encoding=options.encoding) if file.format == "CSV" else file
        if cache_left > 0 and (file.info.size or 0) <= SMALL_FILE:
            with file.reading(), file.open() as stream:
                file = replace(file, content=stream.read())
        with file.reading():
            reader: FormatReader
            match file.format:
                case "parquet":
                    reader = Parquet(file)
                case "Arrow":
                    reader = Arrow(file)
                case "CSV":
                    reader = Delimited(file, is_known_name)
                case "xlsx":
                    reader = read_workbook(file, is_known_name, options.sheet)
                case _:
                    reader = JsonRows(file, is_known_name)
            names = reader.schema.names
            if file.content is not None and 0 < len(names) == len(set(names)):
                table = pa.Table.from_batches(reader.read(names), reader.schema)
                reader = InMemory(table, reader.notes)
                cache_left -= table.get_total_buffer_size() + len(file.content)
        parts.append(Part(file.name, reader, file))
    return parts


def class_label_names(parts: list[Part], column: pa.Field) -> list[str] | None:
    """Return the class names that Hugging Face datasets stores for a column of integers. All files must agree."""
    if not pa.types.is_integer(column.type.value_type if pa.types.is_list(column.type) else column.type):
        return None
    names = _stored_class_names(parts[0], column.name)
    for part in parts[1:]:
        if _stored_class_names(part, column.name) != names:
            template = (
                "$file and $first do not give the numbers in $column the same class names. "
                "Save the labels as names, or audit the files one at a time."
            )
            raise InputError(
                "class_names_differ", template, file=part.name, first=parts[0].name, column=quoted(column.name)
            )
    return names


def _stored_class_names(part: Part, column: str) -> list[str] | None:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        feature = json.loads(part.reader.schema.metadata[b"huggingface"])["info"]["features"][column]
        return [str(name) for name in feature.get("feature", feature)["names"]] or None
    return None


def read_parts(parts: list[Part], names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield these columns of all parts, with nulls where a part lacks one. Small batches of one schema are joined."""

    def joined(group: list[pa.RecordBatch]) -> pa.RecordBatch:
        batch = pa.concat_batches(group) if len(group) > 1 else group[0]
        for name in set(names).difference(batch.schema.names):
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
        return batch

    group: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in (batch for part in parts for batch in part.read(names)):
        if group and not batch.schema.equals(group[0].schema):
            yield joined(group)
            group, rows, size = [], 0, 0
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= BLOCK_ROWS // 8 or size >= BLOCK_BYTES:
            yield joined(group)
            group, rows, size = [], 0, 0
    if group:
        yield joined(group)


def locate_row(parts: list[Part], row: int) -> tuple[str, int]:
    """Return the name of the file that holds a row of `read_parts`, and the row's number in that file."""
    for part in parts:
        if part is parts[-1] or part.has_row(row):
            break
        row -= part.rows
    return part.name, row if part.kept is None else int(np.flatnonzero(part.kept)[row])
