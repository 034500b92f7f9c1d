"""ONNX Runtime sessions on the device that was asked for, and never silently on another."""

import os
from pathlib import Path
from typing import Any

from auditor.errors import InputError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))


def provider(device: str) -> str:
    """The provider that `device` (auto, cpu, cuda or cuda:N) stands for on this machine."""
    if device.startswith("cuda"):
        raise InputError("--device cuda: CUDA does not work here.")
    return CPU


def open_session(graph: Path | bytes, device: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    return onnxruntime.InferenceSession(graph, options, providers=[provider(device)])
