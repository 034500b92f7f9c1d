"""Writes per-row results to parquet, a part at a time, and keeps the finished parts from which a run can resume.

Prediction sets may hold hundreds of class names in each row. In memory they are dictionary-encoded, which costs a small
number for each name. The file does not record that, so every reader finds plain lists of strings.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.files import atomic_write
from auditor.core.records.rows import PREDICTION_SET
from auditor.stats.probabilities import PROBABILITY_COLUMNS

CHECKSUM_BYTES = 4


def to_arrow(part: pl.DataFrame) -> pa.Table:
    return part.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def set_leaves(schema: pa.Schema) -> list[str]:
    """Return parquet's paths to the class names in each predictor's sets."""
    return [f"{name}.list.element" for name in schema.names if name.startswith(PREDICTION_SET)]


class TableWriter:
    """Writes a parquet file with the schema of its first part. The file is complete once this is closed."""

    def __init__(self, path: Path, metadata: Mapping[bytes, bytes] | None = None) -> None:
        self._path, self._metadata = path, dict(metadata or {})
        self._writer: pq.ParquetWriter | None = None

    def __enter__(self) -> "TableWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.add_key_value_metadata(self._metadata)
            self._writer.close()

    def write(self, part: pa.Table) -> None:
        if self._writer is None:
            leaves = set_leaves(part.schema)
            self._writer = pq.ParquetWriter(
                self._path,
                part.schema,
                compression="zstd",
                use_dictionary=leaves,
                store_schema=False,
                write_statistics=[name for name in part.schema.names if not name.startswith(PREDICTION_SET)],
            )
        self._writer.write_table(part)


class FinishedParts(TableWriter):
    """Writes the row `table`, and keeps each finished part on disk, so that a killed run can resume.

    `fingerprint` covers all that shapes the parts, so that those of another run are never mixed in.
    Only the parts keep the PROBABILITY_COLUMNS.
    """

    def __init__(self, work: Path, fingerprint: str, part_rows: int, table: Path) -> None:
        super().__init__(table)
        self.folder, self.done = work / f"shards-{fingerprint}", 0
        with suppress(OSError):  # the run resumes at the first part that is missing or damaged
            while self._read_verified_part(self.done)["row"][0].as_py() == self.done * part_rows:
                self.done += 1

    def __enter__(self) -> "FinishedParts":
        for number in range(self.done):
            self.write(self._read_verified_part(number))
        return self

    def add(self, part: pl.DataFrame) -> None:
        table = to_arrow(part)
        stream, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(stream, table.schema, options=options) as writer:
            writer.write_table(table)
        content = stream.getvalue().to_pybytes()
        self.folder.mkdir(exist_ok=True)
        with atomic_write(self._part_path(self.done)) as draft:
            draft.write_bytes(content + _checksum(content))
        self.done += 1
        self.write(table)

    def write(self, part: pa.Table) -> None:
        super().write(part.drop_columns(list(PROBABILITY_COLUMNS)))

    def read(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield these columns of each finished part, without unpacking the others."""
        for number in range(self.done):
            with pa.memory_map(str(self._part_path(number))) as file:
                schema = pa.ipc.open_stream(file).schema
                file.seek(0)
                fields = list(map(schema.get_field_index, columns))
                options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
                yield pl.DataFrame(pa.ipc.open_stream(file, options=options).read_all())

    def _part_path(self, part: int) -> Path:
        return self.folder / f"{part}.arrow"

    def _read_verified_part(self, part: int) -> pa.Table:
        content = self._part_path(part).read_bytes()
        if content[-CHECKSUM_BYTES:] != _checksum(content[:-CHECKSUM_BYTES]):
            raise OSError(f"{self._part_path(part)} is damaged")
        return pa.ipc.open_stream(content).read_all()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(CHECKSUM_BYTES)
