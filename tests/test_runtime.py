"""Threads and devices. The CUDA tests stand a fake in for the driver's count of cards, and need no GPU."""

import numpy as np
import onnx.parser
import pytest

from auditor import runtime
from auditor.errors import InputError

DOUBLE = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> double (float[1] x) => (float[1] y) { y = Add(x, x) }'
).SerializeToString()


@pytest.mark.parametrize(("asked", "expected"), [("", 16), ("5", 5), ("0", 16), ("64", 16), ("4,2", 16)])
def test_threads_follow_the_tighter_limit(asked, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert runtime.threads.__wrapped__() == expected


@pytest.fixture
def cards(monkeypatch):
    runtime._cuda_fault.cache_clear()
    yield lambda count: monkeypatch.setattr(runtime, "_cards", lambda: count)
    runtime._cuda_fault.cache_clear()


@pytest.mark.parametrize(("count", "message"), [(0, "no NVIDIA GPU"), (1, "CUDA")])
def test_without_cuda_auto_is_quiet_and_cuda_is_refused(count, message, cards, capfd):
    if runtime._cards():
        pytest.skip("this machine has a GPU")
    cards(count)  # with one, the real ONNX Runtime tries and fails to start on it
    session = runtime.open_session(DOUBLE, "auto")
    assert session.get_providers() == [runtime.CPU]
    assert session.run(None, {"x": np.ones(1, np.float32)})[0] == 2
    with pytest.raises(InputError, match=f"--device cuda: .*{message}.*--device cpu"):
        runtime.open_session(DOUBLE, "cuda")
    assert capfd.readouterr() == ("", "")


def test_a_card_that_does_not_exist(cards):
    cards(2)
    with pytest.raises(InputError, match="the last GPU is cuda:1"):
        runtime.provider("cuda:2")


def test_cuda_sessions_name_their_card_and_never_move_to_the_cpu(monkeypatch):
    import onnxruntime

    asked, real = {}, onnxruntime.InferenceSession

    def falls_back(graph, options, **keys):
        asked.update(keys)
        return real(graph, options, providers=[runtime.CPU])

    monkeypatch.setattr(runtime, "_cuda_fault", lambda card: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", falls_back)
    with pytest.raises(InputError, match="did not start this graph on CUDA"):
        runtime.open_session(DOUBLE, "cuda:3")
    assert asked["providers"][0] == (runtime.CUDA, {"device_id": 3, "use_tf32": 0})
    assert not asked["enable_fallback"]
