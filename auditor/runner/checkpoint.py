"""Keeps the finished parts of the row table on disk, so that a killed run can resume."""

import zlib
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa

from auditor.core.files import atomic_write
from auditor.runner.table_writer import TableWriter, to_arrow

CHECKSUM_BYTES = 4


class FinishedParts(TableWriter):
    """Writes the row `table`, and keeps each finished part on disk, so that a killed run can resume.

    `fingerprint` covers all that shapes the parts, so that those of another run are never mixed in.
    """

    def __init__(self, work: Path, fingerprint: str, part_rows: int, table: Path) -> None:
        super().__init__(table)
        self.folder, self.done = work / f"shards-{fingerprint}", 0
        with suppress(OSError):  # the run resumes at the first part that is missing or damaged
            while self._read(self.done)["row"][0].as_py() == self.done * part_rows:
                self.done += 1

    def __enter__(self) -> "FinishedParts":
        for number in range(self.done):
            self.write(self._read(number))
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

    def _part_path(self, part: int) -> Path:
        return self.folder / f"{part}.arrow"

    def _read(self, part: int) -> pa.Table:
        content = self._part_path(part).read_bytes()
        if content[-CHECKSUM_BYTES:] != _checksum(content[:-CHECKSUM_BYTES]):
            raise OSError(f"{self._part_path(part)} is damaged")
        return pa.ipc.open_stream(content).read_all()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(CHECKSUM_BYTES)
