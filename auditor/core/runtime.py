"""Cores and threads, and ONNX Runtime sessions on the device that was asked for, never silently on another."""

import io
import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from auditor.core import cuda
from auditor.core.messages import InputError
from auditor.core.progress import say

T = TypeVar("T")
R = TypeVar("R")
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
GPU_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2}  # of an output's largest value, or of 1. A CPU computes fp16 in fp32.
_LIMITING_BLAS = threading.Lock()
RUNS_BEFORE_GROWTH = 32
_FATAL_ONLY = 4  # every error also arrives as an exception


@cache
def usable_cores() -> int:
    """Return the number of usable cores: the affinity, limited by the container's quota and by OMP_NUM_THREADS."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(asked) if asked.isdecimal() else 0
    return int(min(cpu_count(), limit) if limit else cpu_count())


def in_threads(job: Callable[[T], R], items: Sequence[T], workers: int) -> Generator[R]:
    """Yield `job(item)` for each item, in order. A single item or worker needs no thread."""
    if min(len(items), workers) < 2:
        yield from map(job, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        try:
            yield from pool.map(job, items)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def blas_on_one_core() -> Iterator[None]:
    """Limit numpy to one thread, since its idle threads spin for 0.1 s after each product, on cores that have work.

    The limit holds for the whole process, so only one of several concurrent audits sets it.
    """
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if _LIMITING_BLAS.acquire(blocking=False):
            stack.callback(_LIMITING_BLAS.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        yield


def read_ahead(items: Iterator[T]) -> Generator[T]:
    """Yield the items, while a thread prepares the next one."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(list, islice(items, 1))
        while ready := pending.result():
            pending = pool.submit(list, islice(items, 1))
            yield ready.pop()


def provider(device: str, precision: str = "fp32") -> str:
    """Return the execution provider that `device` (auto, cpu, cuda or cuda:N) stands for on this machine."""
    if device == "auto":
        return CPU if _automatic_provider("fp32") == CPU else _automatic_provider(precision)
    if device != "cpu" and (fault := cuda_fault(gpu_index(device), precision)):
        raise InputError("cuda_unusable", f"--device {device}: CUDA does not work here: {fault}, or use --device cpu.")
    return CPU if device == "cpu" else CUDA


@cache
def _automatic_provider(precision: str) -> str:
    fault = cuda_fault(0, precision)
    if fault and cuda.driver().present:
        say(f"Running on the CPU, not on the GPU: {fault}, or give --device cpu.")
    return CPU if fault else CUDA


def open_session(
    graph: Path | bytes, device: str, cores: int | None = None, *, arena: bool = True, weights: Path | None = None
) -> Any:
    """Return a session that uses `cores` threads, by default all. An `arena` keeps the memory that it took.

    `weights` is the folder with the external weights of a graph that is given as bytes.
    """
    wanted = provider(device)
    session = _session(graph, gpu_index(device) if wanted == CUDA else None, cores or usable_cores(), arena, weights)
    if session.get_providers()[0] != wanted:
        raise InputError(
            "cuda_unusable", f"--device {device}: ONNX Runtime did not start this graph on CUDA. Use --device cpu."
        )
    return session


def out_of_memory(error: Exception) -> bool:
    """Return whether a run failed for lack of memory, so that a smaller one may succeed."""
    signs = ("failed to allocate", "out of memory", "alloc_failed", "bad_alloc", "is smaller than requested bytes")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


class MemoryLimit:
    """The largest size of run that is thought to fit in memory.

    It halves when a run does not fit, and doubles again after RUNS_BEFORE_GROWTH that do: the cause may have been
    a few long texts, or another program on the card.
    """

    def __init__(self) -> None:
        self.size, self._fitted = math.inf, 0

    def record_failure(self, size: int) -> None:
        self.size, self._fitted = min(self.size, max(size // 2, 1)), 0

    def record_success(self) -> None:
        self._fitted += 1
        if self._fitted >= RUNS_BEFORE_GROWTH:
            self.size, self._fitted = 2.0 * self.size, 0


def release_gpu_memory(session: Any, device: str, small_feed: dict[str, Any]) -> None:
    """Give the arena's unused regions back to the card. ONNX Runtime does that only at the end of a run."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", f"gpu:{gpu_index(device)}")
    with suppress(Exception):  # if the fault lasts, the caller's next run reports it
        session.run(None, small_feed, options)


def gpu_index(device: str) -> int:
    """Return the N of cuda:N, or 0."""
    return int(device.partition(":")[2] or 0)


def _session(graph: Path | bytes, card: int | None, cores: int, arena: bool = True, weights: Path | None = None) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = cores
    options.enable_cpu_mem_arena = arena
    options.enable_mem_pattern = False  # it keeps a plan for every shape, and batches come in thousands
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, other threads need the cores
    if weights:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(weights))
    cuda_first = [] if card is None else [(CUDA, cuda.provider_options(card))]
    # With its fallback, ONNX Runtime answers a CUDA failure, even in mid-run, by moving to the CPU.
    return onnxruntime.InferenceSession(graph, options, providers=[*cuda_first, CPU], enable_fallback=False)


@cache
def cuda_fault(card: int, precision: str) -> str | None:
    """Return why this card cannot be used, with the remedy, or None if a trial run gave the CPU's numbers."""
    if fault := cuda.driver_fault(cuda.driver(), card):
        return fault

    import onnxruntime

    graph, feed = cuda.probe(precision)
    try:
        with redirect_stdout(io.StringIO()):  # it prints each library that it misses
            onnxruntime.preload_dlls()
        session = _session(graph, card, 1)
        (on_gpu,) = session.run(None, feed)
    except Exception as error:  # ONNX Runtime's errors have no common base
        return "its memory is full. Free some" if out_of_memory(error) else cuda.probe_fault(str(error))
    if session.get_providers()[0] != CUDA:
        return f"ONNX Runtime could not load CUDA. {cuda.LIBRARIES}"
    if not np.allclose(on_gpu, _session(graph, None, 1).run(None, feed)[0], atol=GPU_TOLERANCE[precision]):
        return "a trial run gave different numbers from the CPU. Check the card and its driver"
    return None
