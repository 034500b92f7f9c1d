"""Overlaps the scoring of shards with the encoding of later ones."""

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
CORES_PER_SCORER, MOST_SCORERS = 4, 4


def overlapped(
    shards: Generator[tuple[T, Pending]], score: Callable[[T, Encoded], R], keep: Callable[[R], object]
) -> None:
    """Score each shard in a thread, and hand the results to `keep` in order. None is kept after a failure."""

    def finish(shard: T, encoded: Pending) -> R:
        return score(shard, encoded())

    def keep_in_turn(scoring: Future[R], before: list[Future[None]]) -> None:
        for future in before:
            future.result()
        keep(scoring.result())

    count = min(max(runtime.threads() // CORES_PER_SCORER, min(runtime.threads(), 2)), MOST_SCORERS)
    with closing(shards), ThreadPoolExecutor(count) as scorers, ThreadPoolExecutor(1) as keeper:
        in_progress: deque[Future[None]] = deque()
        for shard, encoded in shards:
            if len(in_progress) == count:
                in_progress.popleft().result()
            in_progress.append(keeper.submit(keep_in_turn, scorers.submit(finish, shard, encoded), list(in_progress)))
        for future in in_progress:
            future.result()
