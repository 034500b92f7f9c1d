"""Reading, encoding and scoring side by side."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from auditor.records.rows import Encoded

T = TypeVar("T")


def overlapped(shards: Iterator[T], encode: Callable[[T], Encoded], finish: Callable[[T, Encoded], None]) -> None:
    """While one shard is encoded, the next is read and the last is finished."""
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as scorer:
        scoring: Future[None] | None = None
        reading = reader.submit(next, shards, None)
        while (shard := reading.result()) is not None:
            reading = reader.submit(next, shards, None)
            encoded = encode(shard)
            if scoring:
                scoring.result()
            scoring = scorer.submit(finish, shard, encoded)
        if scoring:
            scoring.result()
