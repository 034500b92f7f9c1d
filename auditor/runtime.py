"""ONNX Runtime sessions on the device that was asked for, and never silently on another."""

import io
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from auditor.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4  # every error also arrives as an exception


@cache
def threads() -> int:
    """The cores that this process may use: its affinity, cut to its container's quota and to OMP_NUM_THREADS."""
    from joblib import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(asked) if asked.isdecimal() else 0
    return int(min(cpu_count(), limit) if limit else cpu_count())


def in_threads(job: Callable[[T], R], items: Sequence[T], workers: int) -> Generator[R]:
    """The results in order. Starting a thread costs more than one text does, so a single item gets none."""
    if len(items) < 2:
        yield from map(job, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        try:
            yield from pool.map(job, items)
        finally:
            pool.shutdown(cancel_futures=True)


def provider(device: str) -> str:
    """The provider that `device` (auto, cpu, cuda or cuda:N) stands for on this machine."""
    if device == "cpu":
        return CPU
    fault = _cuda_fault(_card(device))
    if fault and device != "auto":
        raise InputError(f"--device {device}: CUDA does not work here: {fault}, or use --device cpu.")
    return CPU if fault else CUDA


def open_session(graph: Path | bytes, device: str, cores: int | None = None) -> Any:
    """A session that spreads each run over `cores` threads, by default all that there are."""
    wanted = provider(device)
    session = _session(graph, _card(device) if wanted == CUDA else None, cores or threads())
    if session.get_providers()[0] != wanted:
        raise InputError(f"--device {device}: ONNX Runtime did not start this graph on CUDA. Use --device cpu.")
    return session


def out_of_memory(error: Exception) -> bool:
    """Whether a run failed for lack of memory, so that a smaller one may succeed."""
    signs = ("failed to allocate", "out of memory", "alloc_failed", "bad_alloc", "is smaller than requested bytes")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def _card(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _session(graph: Path | bytes, card: int | None, cores: int) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = cores
    options.enable_mem_pattern = False  # it keeps a plan for every shape, and batches come in thousands
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, other threads need the cores
    cuda = [] if card is None else [(CUDA, {"device_id": card, "use_tf32": 0})]
    # With its fallback, ONNX Runtime answers a CUDA failure, even in mid-run, by moving to the CPU.
    return onnxruntime.InferenceSession(graph, options, providers=[*cuda, CPU], enable_fallback=False)


def _cards() -> int:
    """How many GPUs the NVIDIA driver shows to this process."""
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


@cache
def _cuda_fault(card: int) -> str | None:
    """Why this card cannot be used, with the remedy; None if a matrix product has run on it."""
    cards = _cards()
    if not cards:
        return "no NVIDIA GPU or driver was found. Run on a machine that has one"
    if card >= cards:
        return f"the last GPU is cuda:{cards - 1}. Name one that exists"

    import numpy as np
    import onnx.parser
    import onnxruntime

    if CUDA not in onnxruntime.get_available_providers():
        return "this ONNX Runtime has no CUDA. Uninstall onnxruntime and reinstall onnxruntime-gpu"
    remedy = 'Install its libraries with pip install "onnxruntime-gpu[cuda,cudnn]"'
    square = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> square (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }'
    )
    try:
        with redirect_stdout(io.StringIO()):  # it prints each library that it misses
            onnxruntime.preload_dlls()
        session = _session(square.SerializeToString(), card, 1)
        session.run(None, {"x": np.eye(2, dtype=np.float32)})
    except Exception as error:  # ONNX Runtime's errors have no common base
        return f"{' '.join(str(error).split())[-300:]}. {remedy}"
    return None if session.get_providers()[0] == CUDA else f"ONNX Runtime could not load it. {remedy}"
