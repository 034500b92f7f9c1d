"""Reads parquet, Arrow and tables in memory as streams of Arrow batches, and reconciles their columns' types."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.messages import InputError, Message, RowText
from auditor.data.files.locations import InputFile

BLOCK_ROWS, BLOCK_BYTES = 16_384, 1 << 23
TEXT = pa.large_string()


class FormatReader(ABC):
    schema: pa.Schema
    notes: Sequence[Message] = ()

    @cached_property
    def rows(self) -> int:
        """The number of rows. A reader that knows it without reading them sets it."""
        return sum(batch.num_rows for batch in self.read(self.schema.names[:1]))

    @abstractmethod
    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]: ...


class Parquet(FormatReader):
    def __init__(self, file: InputFile) -> None:
        self.file = file
        with file.open() as stream:
            opened = pq.ParquetFile(stream)
            self.schema, self.rows = opened.schema_arrow, opened.metadata.num_rows

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            # Without these options Arrow holds a whole row group, which may be the whole file.
            opened = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            for index in range(opened.num_row_groups):
                group = opened.metadata.row_group(index)
                size = min(BLOCK_ROWS, 1 + 4 * BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1))
                rows = 0
                for batch in opened.iter_batches(size, row_groups=[index], columns=names, use_threads=False):
                    batch.validate(full=True)
                    rows += batch.num_rows
                    yield batch
                if rows != group.num_rows:
                    raise ValueError(f"a row group has {rows} of its {group.num_rows} rows")


class Arrow(FormatReader):
    """Arrow's file format, which is Feather, or its stream format, which `save_to_disk` writes."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with file.open() as stream:
            self.schema = self._open_reader(stream).schema

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            opened = self._open_reader(stream)
            is_file = isinstance(opened, pa.ipc.RecordBatchFileReader)
            for batch in map(opened.get_batch, range(opened.num_record_batches)) if is_file else opened:
                wanted = batch.select(names)
                wanted.validate(full=True)
                yield from (wanted.slice(start, BLOCK_ROWS) for start in range(0, batch.num_rows, BLOCK_ROWS))

    @staticmethod
    def _open_reader(stream: Any) -> Any:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        return pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)


class InMemory(FormatReader):
    def __init__(self, source: Any, notes: Sequence[Message] = (), block_rows: int = BLOCK_ROWS) -> None:
        try:
            self._table = _arrow_table(source)
        except (pa.ArrowException, UnicodeError) as error:
            template = "The table cannot be read: $cause. Give its columns plain types."
            raise InputError("unreadable_table", template, cause=RowText.verbatim(error)) from None
        self.schema, self.rows = self._table.schema, self._table.num_rows
        self.notes, self._block_rows = notes, block_rows

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(names).to_batches(self._block_rows)


def _arrow_table(source: Any) -> pa.Table:
    if isinstance(source, pa.Table):
        return source
    if isinstance(source, pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(source)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.lazy().collect()
        unsupported = (pl.Object, pl.Int128)
        arrays = [to_array(column.to_list()) if column.dtype in unsupported else column.to_arrow() for column in frame]
        return pa.table(arrays, names=frame.columns)
    if hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas, which is no dependency
        index_names = [name for name in source.index.names if name is not None and name not in source.columns]
        source = source.reset_index(index_names) if index_names else source
        columns = (column.astype("string") if "period" in str(column.dtype) else column for _, column in source.items())
        return pa.table([to_array(column) for column in columns], names=[str(name) for name in source.columns])
    template = "A $type cannot be read as data. Give a path, or a polars, pandas or Arrow table."
    raise InputError("not_a_table", template, type=type(source).__name__)


def to_array(values: Any, data_type: pa.DataType | None = None) -> pa.Array:
    """Return Python values as a column. Values of several types become text, and NaN among them null."""
    try:
        return pa.array(values, data_type, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        if hasattr(values, "isna"):
            values = values.astype(object).where(~values.isna(), None)
        return pa.array([_to_text(value) for value in values], TEXT)


def column_as_field(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    """Return the batch's column in the field's type, or nulls if the batch lacks it."""
    if field.name not in batch.schema.names:
        return pa.nulls(batch.num_rows, field.type)
    try:
        return batch[field.name].cast(field.type)
    except pa.ArrowException:
        return to_array(batch[field.name].to_pylist(), field.type)


def _to_text(value: Any) -> str | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, bool | list | dict) else str(value)


def merge_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return every column of the schemas, in a type that holds all its values: text, if nothing else does."""
    fields: dict[str, pa.Field] = {}
    for field in chain.from_iterable(schema for schema, _ in groupby(schemas)):
        field = field.with_nullable(True)
        known = fields.setdefault(field.name, field)
        if known.type != field.type:
            try:
                both = pa.unify_schemas([pa.schema([known]), pa.schema([field])], promote_options="permissive")
                fields[field.name] = both.field(0)
            except pa.ArrowException:
                fields[field.name] = field.with_type(TEXT)
    return pa.schema(fields.values())
