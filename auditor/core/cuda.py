"""What an NVIDIA card and its driver must offer, and the remedy for each thing that they may lack."""

import os
from typing import Any, NamedTuple

import numpy as np

DRIVER_FOR_CUDA = {12: 525, 13: 580}
LIBRARIES = 'Install the CUDA libraries with pip install "onnxruntime-gpu[cuda,cudnn]"'
CUDA_12_WHEEL = (
    "make a light install in a new environment, as torch's cuDNN would be overwritten, and there "
    'pip install "onnxruntime-gpu[cuda,cudnn]<1.27"'
)
FLASH, MEMORY_EFFICIENT, UNFUSED = 1, 2, 16
"""These are bits of the option `sdpa_kernel`. cuDNN's is left out: it keeps a plan for every batch's shape."""
_NO_DEVICE, _STUB_LIBRARY = 100, 34  # statuses of cuInit
_SUMS_IN_FP32_FROM = (1, 30)
_PROBE = """
<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
probe (int64[2,8] ids, float[64,64] weights, float[64] scale, int64[1] k) => (float[2,8,?] best) {
    embedded = Gather(weights, ids)
    normalised = LayerNormalization(embedded, scale)
    narrowed = Cast<to = PRECISION>(normalised)
    matrix = Cast<to = PRECISION>(weights)
    gain = Cast<to = PRECISION>(scale)
    states = MatMul(narrowed, matrix)
    attended = com.microsoft.MultiHeadAttention<num_heads = 2>(states, states, states)
    summed = com.microsoft.SkipLayerNormalization(attended, states, gain)
    widened = Cast<to = 1>(summed)
    best, indices = TopK(widened, k)
}
"""


class Driver(NamedTuple):
    cards: int
    cuda: int = 0  # the newest major version that it runs
    status: int = 0  # why it did not start, though there may be a card

    @property
    def present(self) -> bool:
        return bool(self.cards or self.status)


def driver() -> Driver:
    """Return what the NVIDIA driver shows to this process."""
    import ctypes

    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Driver(0)
    cards, version = ctypes.c_int(0), ctypes.c_int(0)
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(cards))
    library.cuDriverGetVersion(ctypes.byref(version))
    return Driver(cards.value, version.value // 1000, 0 if status in (_NO_DEVICE, _STUB_LIBRARY) else status)


def driver_fault(installed: Driver, card: int) -> str | None:
    """Return why this card cannot be used, with the remedy, as far as that is known without running on it."""
    if installed.status:
        return f"the NVIDIA driver does not start (CUDA error {installed.status}). Check it with nvidia-smi"
    if not installed.cards:
        return "no NVIDIA GPU or driver was found. Run on a machine that has one"
    if card >= installed.cards:
        return f"the last GPU is cuda:{installed.cards - 1}. Name one that exists"

    import onnxruntime

    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return (
            "this ONNX Runtime has no CUDA. Replace it with pip uninstall -y onnxruntime onnxruntime-gpu, "
            'and then pip install "onnxruntime-gpu[cuda,cudnn]"'
        )
    needed = int((onnxruntime.cuda_version or "0").partition(".")[0])
    if installed.cuda < needed:
        least = f", version {DRIVER_FOR_CUDA[needed]} or newer" if needed in DRIVER_FOR_CUDA else ""
        return (
            f"ONNX Runtime {onnxruntime.__version__} needs a driver for CUDA {needed}{least}, and this one runs CUDA "
            f"{installed.cuda}. Update the driver{f', or {CUDA_12_WHEEL}' if installed.cuda == 12 else ''}"
        )
    return None


def probe(precision: str) -> tuple[bytes, dict[str, Any]]:
    """Return a small graph of the operators that the encoder and the k-NN need, and its inputs."""
    import onnx.parser

    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
    ids, scale = np.arange(16).reshape(2, 8), np.ones(64, np.float32)
    feed = {"ids": ids, "weights": weights, "scale": scale, "k": np.array([3])}
    kind = onnx.TensorProto.FLOAT16 if precision == "fp16" else onnx.TensorProto.FLOAT
    return onnx.parser.parse_model(_PROBE.replace("PRECISION", str(kind))).SerializeToString(), feed


def probe_fault(message: str) -> str:
    """Return the cause and remedy of an error from ONNX Runtime's trial run."""
    gist = " ".join(message.split())[-200:].rstrip(".")
    if any(sign in message for sign in ("no kernel image", "ARCH_MISMATCH", "unsupported toolchain")):
        return (
            "this ONNX Runtime has no code for the card. If it is older than a T4, "
            f"{CUDA_12_WHEEL}. If it is newer than an H100, as a B200 is, build ONNX Runtime for it from its source"
        )
    if "cuDNN is unavailable" in message or "libcudnn" in message:
        return f"cuDNN, which attention needs, did not load. {LIBRARIES}"
    if "Failed to load" in message or "Error loading" in message:
        return f"a CUDA library did not load ({gist}). {LIBRARIES}"
    return f"a trial run failed ({gist}). Check the card with nvidia-smi"


def provider_options(card: int) -> dict[str, int]:
    """Return the CUDA provider's options.

    TF32 would round the k-NN's products. Older releases sum a fused normalisation in fp16 unless told not to.
    """
    import onnxruntime

    old = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _SUMS_IN_FP32_FROM
    options = {"device_id": card, "use_tf32": 0, "sdpa_kernel": FLASH | MEMORY_EFFICIENT | UNFUSED}
    return options | ({"enable_skip_layer_norm_strict_mode": 1} if old else {})
