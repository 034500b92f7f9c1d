"""Threads and devices. The CUDA tests stand fakes in for the driver and the card, and need no GPU."""

import re

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from auditor.core import cuda, runtime
from auditor.core.messages import InputError
from support.cards import stand_in_for_the_card

DOUBLE = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> double (float[1] x) => (float[1] y) { y = Add(x, x) }'
).SerializeToString()


@pytest.mark.parametrize(("asked", "expected"), [("", 16), ("5", 5), ("0", 16), ("64", 16), ("4,2", 16)])
def test_threads_follow_the_tighter_limit(asked, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert runtime.usable_cores.__wrapped__() == expected


@pytest.fixture
def driver(monkeypatch):
    def forget():
        real_fault.cache_clear()
        runtime._automatic_provider.cache_clear()

    if cuda.driver().present:
        pytest.skip("this machine has a GPU")
    real_fault = runtime.cuda_fault
    forget()
    yield lambda *facts: monkeypatch.setattr(cuda, "driver", lambda: cuda.Driver(*facts))
    forget()


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ((0,), "no NVIDIA GPU"),
        ((0, 13, 803), "driver does not start .CUDA error 803"),
        (
            (1, 12),
            'CUDA 13, version 580 or newer.* CUDA 12. Update the driver, or .* new environment.*pip install ".*<1.27"',
        ),
        ((1, 11), "runs CUDA 11. Update the driver, or (use|give)"),
        ((1, 13), "not load.*pip install"),  # the real ONNX Runtime tries, and fails
    ],
)
def test_auto_says_once_why_a_present_card_is_not_used_and_cuda_is_refused(facts, cause, driver, capfd, monkeypatch):
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [runtime.CUDA, runtime.CPU])
    driver(*facts)
    for _ in range(2):
        session = runtime.open_session(DOUBLE, "auto")
    assert session.get_providers() == [runtime.CPU]
    assert session.run(None, {"x": np.ones(1, np.float32)})[0] == 2
    with pytest.raises(InputError, match=f"--device cuda: .*{cause}.*--device cpu"):
        runtime.open_session(DOUBLE, "cuda")
    out, err = capfd.readouterr()
    assert (out, len(re.findall(cause, err)), err.count("\n")) == ("", *[facts != (0,)] * 2)


def test_a_card_that_does_not_exist(driver):
    driver(2, 13)
    with pytest.raises(InputError, match="the last GPU is cuda:1"):
        runtime.provider("cuda:2")


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("MultiHeadAttention node. cuDNN is unavailable or disabled for CUDA Execution Provider: ", "cuDNN, which"),
        ("CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available", "no code for the card"),
        ("CUDA failure 2: out of memory", "memory is full"),
        ("wrong numbers", "different numbers from the CPU"),
        (None, None),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_probe_runs_attention_and_names_what_fails(failure, cause, precision, driver, monkeypatch):
    def on_the_card(feed, outputs):
        if failure == "wrong numbers":
            outputs[0] += 0.01 if precision == "fp32" else 0.1
        elif failure:
            raise RuntimeError(failure)

    monkeypatch.setattr(cuda, "driver_fault", lambda found, card: None)
    stand_in_for_the_card(monkeypatch, on_the_card)
    assert (cause in runtime.cuda_fault(0, precision)) if cause else runtime.cuda_fault(0, precision) is None
    operators = {node.op_type for node in onnx.load_from_string(cuda.probe(precision)[0]).graph.node}
    assert {"MultiHeadAttention", "LayerNormalization", "TopK"} <= operators


@pytest.mark.parametrize(("version", "strict"), [("1.23.2", 1), ("1.32.0", None)])
def test_old_releases_are_told_to_normalise_in_fp32(version, strict, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    assert cuda.provider_options(0).get("enable_skip_layer_norm_strict_mode") == strict


def test_cuda_sessions_name_their_card_and_never_move_to_the_cpu(monkeypatch):
    asked, real = {}, onnxruntime.InferenceSession

    def falls_back(graph, options, **keys):
        asked.update(keys)
        return real(graph, options, providers=[runtime.CPU])

    monkeypatch.setattr(runtime, "cuda_fault", lambda card, precision: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", falls_back)
    with pytest.raises(InputError, match="did not start this graph on CUDA"):
        runtime.open_session(DOUBLE, "cuda:3")
    name, options = asked["providers"][0]
    assert (name, options["device_id"], options["use_tf32"], options["sdpa_kernel"]) == (runtime.CUDA, 3, 0, 19)
    assert not asked["enable_fallback"]


def test_a_card_that_fails_only_in_fp16_is_not_used_for_it(driver, monkeypatch):
    monkeypatch.setattr(runtime, "cuda_fault", lambda card, precision: "it fails" if precision == "fp16" else None)
    assert [runtime.provider("auto", each) for each in ("fp32", "fp16")] == [runtime.CUDA, runtime.CPU]
    with pytest.raises(InputError, match="it fails"):
        runtime.provider("cuda", "fp16")
