"""The finished parts of the row table are kept on disk, so that a killed run can go on."""

from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.store import replacing


class FinishedParts:
    """Takes the parts in order. `fingerprint` covers all that shapes them, so that no others are ever mixed in."""

    def __init__(self, work: Path, fingerprint: str, part_rows: int) -> None:
        self.folder, self.done = work / f"shards-{fingerprint}", 0
        with suppress(OSError, pa.ArrowException):  # from the first part that is missing or damaged, all is done again
            while self._read(self.done)["row"][0].as_py() == self.done * part_rows:
                self.done += 1

    def add(self, part: pl.DataFrame) -> None:
        self.folder.mkdir(exist_ok=True)
        with replacing(self._path(self.done)) as draft:
            pq.write_table(part.to_arrow(), draft, compression="lz4", use_dictionary=False, write_page_checksum=True)
        self.done += 1

    def write_table(self, path: Path) -> None:
        with pq.ParquetWriter(path, pq.read_schema(self._path(0)), compression="zstd") as writer:
            for part in range(self.done):
                writer.write_table(self._read(part))

    def _path(self, part: int) -> Path:
        return self.folder / f"{part}.parquet"

    def _read(self, part: int) -> pa.Table:
        return pq.ParquetFile(self._path(part), page_checksum_verification=True).read()
