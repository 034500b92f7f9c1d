"""The shards finished so far, kept on disk so that a killed run can go on."""

import io
import json
import time
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from scipy.sparse import coo_array

from auditor.auditing.candidates import pick
from auditor.auditing.shard import ShardResult
from auditor.inputs.rows import unshared
from auditor.records.rates import RateCounts
from auditor.records.rows import Array
from auditor.records.tally import SliceCell, Tallies, Tally
from auditor.store import replacing

SAVE_EVERY_SECONDS = 5.0
SPARSE = ("confusion", "lookalikes")


class Checkpoint:
    """Takes the shards in order. `fingerprint` covers all that shapes them, so that no others are ever mixed in."""

    def __init__(self, work: Path, fingerprint: str, budget: int) -> None:
        self.folder, self.budget = work / f"shards-{fingerprint}", budget
        self.done, self._saved = 0, 0.0
        self.tallies: Tallies
        self.candidates: pl.DataFrame
        try:
            self._load()
        except Exception:  # whatever is wrong with the saved work, doing it again is right
            self.done = 0

    def add(self, shard: ShardResult) -> None:
        self.folder.mkdir(exist_ok=True)
        with replacing(self._table(self.done)) as draft:
            pq.write_table(shard.table.to_arrow(), draft, compression="lz4", write_page_checksum=True)
        if self.done:
            self.tallies += shard.tallies
            both = pl.concat([self.candidates, shard.candidates])
            self.candidates = unshared(pick(both, self.budget, len(shard.tallies.every.rows)))
        else:
            self.tallies, self.candidates = shard.tallies, unshared(shard.candidates)
        self.done += 1
        if time.monotonic() - self._saved >= SAVE_EVERY_SECONDS:
            self._save()

    def write_rows(self, path: Path) -> None:
        with pq.ParquetWriter(path, pq.read_schema(self._table(0)), compression="zstd") as writer:
            for shard in range(self.done):
                writer.write_table(self._read(shard))

    def _table(self, shard: int) -> Path:
        return self.folder / f"{shard}.parquet"

    def _read(self, shard: int) -> Any:
        return pq.ParquetFile(self._table(shard), page_checksum_verification=True).read()

    def _save(self) -> None:
        tallies = {"every": self.tallies.every, "distinct": self.tallies.distinct}
        arrays = {f"{view}.{name}": array for view, each in tallies.items() for name, array in _arrays(each).items()}
        for name, frame in {"candidates": self.candidates, "rates": self.tallies.rates.cells}.items():
            arrays[name] = np.frombuffer(frame.write_ipc(None).getvalue(), np.uint8)
        with replacing(self.folder / "checkpoint.npz") as draft:
            np.savez(draft, allow_pickle=False, done=self.done, **arrays)
        self._saved = time.monotonic()

    def _load(self) -> None:
        with np.load(self.folder / "checkpoint.npz", allow_pickle=False) as saved:
            every, distinct = (
                _tally({field.name: saved[f"{view}.{field.name}"] for field in fields(Tally)})
                for view in ("every", "distinct")
            )
            self.candidates, rates = (
                pl.read_ipc(io.BytesIO(saved[name].tobytes())) for name in ("candidates", "rates")
            )
            self.tallies = Tallies(every, distinct, RateCounts(rates))
            self.done = int(saved["done"])
        if sum(self._read(shard).num_rows for shard in range(self.done)) != self.tallies.every.total:
            self.done = 0


def _arrays(tally: Tally) -> dict[str, Array]:
    pairs = {name: getattr(tally, name).tocoo() for name in SPARSE}
    sparse = {name: np.stack([each.row, each.col, each.data]) for name, each in pairs.items()}
    return vars(tally) | sparse | {"slices": np.frombuffer(json.dumps(list(tally.slices.items())).encode(), np.uint8)}


def _tally(arrays: dict[str, Any]) -> Tally:
    shape = (arrays["strata"].shape[1],) * 2
    parts: dict[str, Any] = {name: coo_array((arrays[name][2], arrays[name][:2]), shape).tocsr() for name in SPARSE}
    parts["slices"] = Counter({SliceCell(*key): rows for key, rows in json.loads(arrays["slices"].tobytes())})
    return Tally(**(arrays | parts))
