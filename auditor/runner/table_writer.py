"""Writes per-row results to parquet, a part at a time.

Prediction sets may hold hundreds of class names in each row. In memory they are dictionary-encoded, which costs a small
number for each name. The file does not record that, so every reader finds plain lists of strings.
"""

from collections.abc import Mapping
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.records.rows import PREDICTION_SET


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
