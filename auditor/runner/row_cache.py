"""Keeps each row's logits and its distances to the reference rows, so that later commands need not encode it again.

Neither a text nor its vector is kept. A row is found by a hash of what the encoder read. That hash confirms a guessed
text, so a redacted command gives no `baseline_sha256`, and keeps nothing.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from importlib.metadata import version
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from auditor.core.files import cache_folder, sha256_of
from auditor.core.progress import Advance
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.data.texts import text_starts
from auditor.runner.baseline.multilabel.fit import AnyBaseline
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.row_store import RowStore

T = TypeVar("T")
Pending = Callable[[], Encoded]
"""Finishes a shard's encoding, in whichever thread scores it."""

FORMAT, KEY_BYTES = 2, 16
READ_COLUMNS = ("text", "text_pair", "answer", "confidence")
NOT_KEPT = ("vectors", "inputs", "texts")
HELD_BYTES = 2**26
"""So much of the vectors stays in memory, which spares a small file's report the encoding of the rows that it shows."""


class _LookedUp(NamedTuple, Generic[T]):
    shard: T
    rows: Rows
    keys: list[bytes]
    cached: dict[int, bytes]  # records by the index of their row
    to_encode: Array  # the other rows, and always the first, which shows what fields the records have


class RowCache:
    """An encoding with a cache. Without a `baseline_sha256`, and for logged scores, nothing is kept or read."""

    def __init__(
        self, encoding: Encoding, baseline: AnyBaseline, baseline_sha256: str | None, label_map: dict[str, str]
    ) -> None:
        self._encoding, self._baseline, self._store = encoding, baseline, None
        self._held: list[tuple[Array, Encoded]] = []
        self._held_bytes = 0
        if encoding.model and baseline_sha256:
            programs = FORMAT, version("confide-audit"), encoding.model.provider, baseline.scorer.provider
            fingerprint = sha256_of(baseline_sha256, programs, label_map if encoding.answers else None)
            self._salt = bytes.fromhex(fingerprint)[: blake2b.SALT_SIZE]
            self._store = RowStore(cache_folder() / "rows")

    def stream(
        self, shards: Iterator[T], rows_of: Callable[[T], Rows], advance: Advance
    ) -> Generator[tuple[T, Pending]]:
        """Yield each shard with a function that returns its encoding. Only rows that the cache lacks are encoded."""
        if self._store is None:
            with closing(self._encoding.stream(shards, rows_of, advance)) as whole:
                yield from ((shard, partial(replace, encoded)) for shard, encoded in whole)
            return
        lookups = (self._look_up(self._store, shard, rows_of(shard)) for shard in shards)
        with closing(self._encoding.stream(lookups, lambda each: each.rows.take(each.to_encode), advance)) as parts:
            for lookup, encoded in parts:
                advance(len(lookup.rows) - len(encoded))
                self._hold(lookup.rows.start + lookup.to_encode, encoded)
                yield lookup.shard, partial(self._complete, self._store, lookup, encoded)

    def with_vectors(self, numbers: Array, rows: Rows) -> Encoded:
        """Return the rows encoded with their vectors. `numbers` are their row numbers, in rising order."""
        parts = [encoded.take(np.isin(held, numbers)) for held, encoded in self._held]
        return Encoded.join(parts) if sum(map(len, parts)) == len(numbers) else self._encoding(rows)

    def _hold(self, numbers: Array, encoded: Encoded) -> None:
        self._held_bytes += sum(array.nbytes for array in vars(encoded).values() if array is not None)
        if self._held_bytes < HELD_BYTES:
            self._held.append((numbers, encoded))
        else:
            self._held.clear()

    def _look_up(self, store: RowStore, shard: T, rows: Rows) -> _LookedUp[T]:
        inputs = rows.frame.select(name for name in READ_COLUMNS if name in rows.frame)
        serialised = inputs.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series()
        keys = [blake2b(row, digest_size=KEY_BYTES, salt=self._salt).digest() for row in serialised.to_list()]
        cached = store.find(keys)
        to_encode = np.array([index for index in range(len(keys)) if index == 0 or index not in cached])
        return _LookedUp(shard, rows, keys, cached, to_encode)

    def _complete(self, store: RowStore, lookup: _LookedUp[T], encoded: Encoded) -> Encoded:
        """Search for the neighbours of the encoded rows, store the new records, and return the whole shard."""
        searched = self._baseline.searched(encoded)
        fields = {name: array for name, array in vars(searched).items() if array is not None and name not in NOT_KEPT}
        layout = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in fields.items()])
        records = np.zeros(len(lookup.rows), layout)
        for name, array in fields.items():
            records[name][lookup.to_encode] = array
        new = [index for index in lookup.to_encode.tolist() if index not in lookup.cached]
        store.add([lookup.keys[index] for index in new], records.view(f"V{layout.itemsize}")[new].tolist())
        if not lookup.cached:
            return searched
        records[list(lookup.cached)] = np.frombuffer(b"".join(lookup.cached.values()), layout)
        return Encoded(**{name: records[name].copy() for name in fields}, texts=text_starts(lookup.rows.frame))
