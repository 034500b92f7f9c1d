"""Scoring side by side with encoding."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from auditor.core import runtime
from auditor.core.records.rows import Encoded
from auditor.runner.row_cache import Pending

T = TypeVar("T")
R = TypeVar("R")
CORES_A_SCORER, MOST_SCORERS = 4, 4


def overlapped(
    shards: Generator[tuple[T, Pending]], score: Callable[[T, Encoded], R], keep: Callable[[R], object]
) -> None:
    """While one shard is encoded, those before it are scored. They are kept in order, and none after a failure."""

    def finish(shard: T, encoded: Pending) -> R:
        return score(shard, encoded())

    def keep_in_turn(scoring: Future[R], before: list[Future[None]]) -> None:
        for each in before:
            each.result()
        keep(scoring.result())

    count = min(max(runtime.threads() // CORES_A_SCORER, min(runtime.threads(), 2)), MOST_SCORERS)
    with closing(shards), ThreadPoolExecutor(count) as scorers, ThreadPoolExecutor(1) as keeper:
        unkept: deque[Future[None]] = deque()
        for shard, encoded in shards:
            if len(unkept) == count:
                unkept.popleft().result()
            unkept.append(keeper.submit(keep_in_turn, scorers.submit(finish, shard, encoded), list(unkept)))
        for each in unkept:
            each.result()
