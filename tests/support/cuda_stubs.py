"""ONNX Runtime's real CUDA provider, without a card: gcc builds CUDA libraries whose functions only report success.

That shows where nodes are placed, what is copied, which kernels are launched and how much memory they take, but no
numbers. A process cannot unload the libraries, so everything after `build` runs in one that `open_card` starts.
"""

import ctypes
import gc
import mmap
import multiprocessing
import re
import subprocess
import weakref
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import onnxruntime

from auditor.conformal.search_graph import SearchGraph
from auditor.core import runtime
from auditor.core.records.model import HiddenStateSpec
from auditor.runner.encoder.model import OnnxEncoder, TokenisedTexts
from auditor.runner.encoder.tokens import Tokens

MEAN = HiddenStateSpec("last", "mean")
RUNTIME, DRIVER, CUDNN = "libcudart.so.13", "libcuda.so.1", "libcudnn.so.9"
ATTENTION_KERNELS = {"flash": b"flash_fwd", "efficient": b"attention_kernel_batched", "unfused": b"softmax"}
SESSIONS = weakref.WeakSet()


def build(folder):
    """Build each library that the provider needs, with the functions that it asks of it."""
    provider = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    undefined = subprocess.run(["nm", "-D", "-u", provider], capture_output=True, text=True, check=True).stdout
    functions = {"libcurand.so.10": [], DRIVER: ["cuDeviceGetCount", "cuDriverGetVersion"]}
    for name, library in re.findall(r" U (_*cu\w+)(?:@(\S+))?", undefined):
        functions.setdefault(library or DRIVER, []).append(name)
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        functions[CUDNN] = [name.decode() for name in set(re.findall(rb"(cudnn[A-Z]\w+)\0", content))]  # for dlsym
    for library, names in functions.items():
        (folder / "rest.c").write_text("".join(f"__attribute__((weak)) long {n}() {{ return 0; }}\n" for n in names))
        exported = "*;" if library == RUNTIME else "".join(f"{name}; " for name in names) + "local: *;"
        (folder / "versions").write_text(f"{library} {{ {'global:' if names else ''} {exported} }};")
        sources = [Path(__file__).with_suffix(".c"), "rest.c"]
        linking = f"-Wl,-soname,{library},--version-script,versions"
        subprocess.run(["gcc", "-shared", "-fPIC", *sources, linking, "-o", library], cwd=folder, check=True)
    return folder


def open_card(folder, capability=80):
    """Return a process in which --device cuda is a card of this compute capability, times ten."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install, (folder, capability))


def _install(folder, capability):
    for library in folder.glob("lib*"):
        ctypes.CDLL(library)
    ctypes.c_int.in_dll(ctypes.CDLL(RUNTIME), "capability").value = capability
    runtime.GPU_TOLERANCE.update(fp32=1e9, fp16=1e9)

    class RecordedSession(onnxruntime.InferenceSession):
        def __init__(self, graph, options, **keywords):
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            super().__init__(graph, options, **keywords)
            if self.get_providers()[0] == runtime.CUDA:
                SESSIONS.add(self)

    onnxruntime.InferenceSession = RecordedSession
    onnxruntime.preload_dlls = lambda: None  # which would load any real CUDA libraries that pip installed


def counter(name):
    return ctypes.c_size_t.in_dll(ctypes.CDLL(RUNTIME), name)


@dataclass
class Observed:
    """What the card did during a job."""

    attention: dict[str, int]  # the launches of each kind of attention kernel that ran
    uploads: int
    downloads: int
    peak_bytes: int
    on_cpu: set[str]  # the operators that ONNX Runtime kept off the card, in any session that is open


def _take_launches():
    library = ctypes.CDLL(RUNTIME)
    library.kernel_name.restype = ctypes.c_char_p
    launches = Counter()
    for index, name in enumerate(takewhile(bool, map(library.kernel_name, count()))):
        if launched := library.take_launches(index):
            launches.update({kind: launched for kind, part in ATTENTION_KERNELS.items() if part in name.lower()})
    return dict(launches)


def _observe(job):
    gc.collect()  # earlier sessions give their memory back
    _take_launches()
    counter("uploads").value = counter("downloads").value = 0
    counter("peak").value = counter("allocated").value
    job()
    subgraphs = [subgraph for session in SESSIONS for subgraph in session.get_provider_graph_assignment_info()]
    on_cpu = {node.op_type for each in subgraphs if each.ep_name == runtime.CPU for node in each.get_nodes()}
    return Observed(_take_launches(), *(counter(name).value for name in ("uploads", "downloads", "peak")), on_cpu)


def _open_encoder(folder, gigabytes):
    counter("capacity").value = int(gigabytes * 1e9)
    encoder = OnnxEncoder(folder, "cuda")
    encoder._cpu_reference = None
    return encoder


def _run(encoder, rows, length):
    """Encode tokens, which unlike texts are not truncated to the export's length."""
    ids = np.full(rows * length, 5, np.int32)
    tokens = Tokens(ids, 0 * ids, length * np.arange(rows), np.full(rows, length), np.zeros(rows, bool))
    encoder.run(TokenisedTexts([("",)] * rows, tokens, np.arange(rows)), [MEAN])


def encode(folder, rows, length, gigabytes=16):
    encoder = _open_encoder(folder, gigabytes)
    return _observe(lambda: _run(encoder, rows, length))


def encode_on_cards(folder, rows, length, capacities):
    """Encode the same rows with one encoder, on a card whose free memory changes."""
    encoder, observed = _open_encoder(folder, 16), []
    for gigabytes in capacities:
        counter("capacity").value = int(gigabytes * 1e9)
        observed.append(_observe(lambda: _run(encoder, rows, length)))
    return observed


def find_nearest(vectors, queries, double):
    """Search one block of vectors for each query's five nearest."""
    graph = SearchGraph("cuda")
    blocks, on_card = [graph.block(vectors, 0)], graph.to_device(queries)
    graph.closest(on_card, blocks, 5, double=double, located=True)  # which opens the session
    return _observe(lambda: graph.closest(on_card, blocks, 5, double=double, located=True))
