"""A row meets the encoder once. Its logits and its distances to the reference rows are kept for later commands.

Neither a text nor its vector is kept, and a row is known again by a hash of what the encoder read. That hash
confirms a guessed text, so a redacted command gives no `baseline_sha256`, and keeps nothing.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import blake2b
from importlib.metadata import version
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from auditor.conformal.label_error import vector_votes
from auditor.core.progress import Advance
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.core.store import cache_folder, sha256_of
from auditor.data.texts import text_starts
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.multilabel.fit import AnyBaseline
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.row_store import WORD, RowStore

T = TypeVar("T")
Pending = Callable[[], Encoded]
"""It finishes a shard's encoding in whichever thread scores it."""

FORMAT = 1
READ_COLUMNS = ("text", "text_pair", "answer", "confidence")
NOT_KEPT = ("vectors", "inputs", "texts")
HELD_BYTES = 2**26
"""So much of the vectors stays in memory, which spares a small file's report the encoding of the rows that it shows."""


@dataclass(frozen=True)
class _LookedUp(Generic[T]):
    shard: T
    rows: Rows
    keys: Array
    found: list[tuple[Array, Array]]
    is_new: Array

    @cached_property
    def to_encode(self) -> Array:
        """The first row is always encoded, which shows what fields the records have."""
        return np.union1d(0, np.flatnonzero(self.is_new))


class RowCache:
    """Without a `baseline_sha256`, and for logged scores, nothing is kept or read."""

    def __init__(
        self, encoding: Encoding, baseline: AnyBaseline, baseline_sha256: str | None, label_map: dict[str, str]
    ) -> None:
        self._encoding, self._baseline, self._store = encoding, baseline, None
        self._held: list[tuple[Array, Encoded]] = []
        self._held_bytes = 0
        if encoding.model and baseline_sha256:
            programs = FORMAT, version("confide-audit"), encoding.model.provider, baseline.scorer.provider
            name = sha256_of(baseline_sha256, programs, label_map if encoding.answers else None)
            self._store = RowStore(cache_folder() / "rows", name[:32])

    def stream(
        self, shards: Iterator[T], rows_of: Callable[[T], Rows], advance: Advance
    ) -> Generator[tuple[T, Pending]]:
        if self._store is None:
            with closing(self._encoding.stream(shards, rows_of, advance)) as whole:
                yield from ((shard, partial(replace, encoded)) for shard, encoded in whole)
            return
        looked_up = (_look_up(self._store, shard, rows_of(shard)) for shard in shards)
        with closing(self._encoding.stream(looked_up, lambda each: each.rows.take(each.to_encode), advance)) as parts:
            for each, encoded in parts:
                advance(len(each.rows) - len(encoded))
                self._hold(each.rows.start + each.to_encode, encoded)
                yield each.shard, partial(self._completed, self._store, each, encoded)

    def with_vectors(self, numbers: Array, rows: Rows) -> Encoded:
        """`numbers` are the rows' own, in rising order."""
        found = [encoded.take(np.isin(held, numbers)) for held, encoded in self._held]
        return Encoded.join(found) if sum(map(len, found)) == len(numbers) else self._encoding(rows)

    def _hold(self, numbers: Array, encoded: Encoded) -> None:
        self._held_bytes += sum(array.nbytes for array in vars(encoded).values() if array is not None)
        if self._held_bytes < HELD_BYTES:
            self._held.append((numbers, encoded))
        else:
            self._held.clear()

    def _completed(self, store: RowStore, shard: _LookedUp[T], encoded: Encoded) -> Encoded:
        baseline, searched = self._baseline, self._baseline.scorer.searched(encoded)
        if isinstance(baseline, Baseline):
            searched = replace(searched, vector_votes=vector_votes(baseline.label_error, encoded.vectors))
        fields = {name: each for name, each in vars(searched).items() if each is not None and name not in NOT_KEPT}
        layout = np.dtype([(name, each.dtype, each.shape[1:]) for name, each in fields.items()], align=True)
        records = np.zeros(len(shard.rows), layout)
        words = records.view(np.uint64).reshape(len(records), -1)  # the distances align a record to whole words
        for name, each in fields.items():
            records[name][shard.to_encode] = each
        if shard.is_new.all():
            store.add(shard.keys, words)
            return searched
        for places, kept in shard.found:
            words[places] = kept.reshape(-1, words.shape[1])
        store.add(shard.keys[shard.is_new], words[shard.is_new])
        whole = {name: np.ascontiguousarray(records[name]) for name in fields}
        return Encoded(**whole, texts=text_starts(shard.rows.frame))


def _look_up(store: RowStore, shard: T, rows: Rows) -> _LookedUp[T]:
    read = rows.frame.select(name for name in READ_COLUMNS if name in rows.frame)
    spelt = read.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series()
    digests = b"".join([blake2b(each, digest_size=2 * WORD).digest() for each in spelt.to_list()])
    keys = np.frombuffer(digests, np.uint64).reshape(-1, 2)
    found, is_new = store.find(keys), np.ones(len(rows), bool)
    for places, _ in found:
        is_new[places] = False
    return _LookedUp(shard, rows, keys, found, is_new)
