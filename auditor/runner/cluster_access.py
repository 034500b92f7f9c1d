"""Connects to a Ray cluster, and plans how many workers of what size it gets."""

import os
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.progress import say

CORES_PER_WORKER = 4


class WorkerPlan(NamedTuple):
    workers: int
    cores: int  # of each
    cards: int = 0
    device: str = "cpu"  # without a number, since Ray shows a worker only its own GPU


def plan_workers(nodes: list[dict[str, float]], device: str) -> WorkerPlan:
    """Return one worker for each GPU, with its share of the cores, or else one for every few cores."""
    with_cards = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if with_cards:
        cards = 1 if ":" in device else sum(int(node["GPU"]) for node in with_cards)
        share = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_cards)
        return WorkerPlan(cards, share, 1, device.partition(":")[0])
    if device.startswith("cuda"):
        raise InputError("cluster_has_no_gpu", f"--device {device}: the Ray cluster has no GPU. Use --device cpu.")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    worker_cores = min(CORES_PER_WORKER, *cores)
    return WorkerPlan(sum(count // worker_cores for count in cores), worker_cores)


@contextmanager
def connected(address: str, device: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to the cluster, without letting it contact any other host.

    By default Ray finds its own address by routing to a public DNS server. It also asks cloud metadata addresses where
    it is running, even with usage statistics off, unless the home folder has a cluster configuration.
    """
    with ExitStack() as stack:
        environment = {"RAY_USAGE_STATS_ENABLED": "0"}
        options: dict[str, Any] = {}
        if address == "local":
            home = stack.enter_context(tempfile.TemporaryDirectory())
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            user_packages = site.getuserbase()
            environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": home, "PYTHONUSERBASE": user_packages}
            options = {"include_dashboard": False, "num_cpus": runtime.usable_cores()}
            if ":" in device:
                environment["CUDA_VISIBLE_DEVICES"] = _only_card(device)
        elif ":" in device:
            say(f"--device {device}: one GPU is used, and on a running cluster Ray chooses which")
        stack.enter_context(patch.dict(os.environ, environment))
        try:
            import ray
        except ImportError:
            raise InputError(
                "ray_not_installed", '--ray needs Ray. Install confide-audit with its extra: pip install ".[ray]"'
            ) from None
        if not ray.is_initialized():
            sigterm_handler = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level="error", log_to_driver=False, **options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise _unreachable(address, error) from None
            stack.callback(ray.shutdown)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)
        yield ray


def _only_card(device: str) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that shows this GPU alone."""
    runtime.provider(device)
    shown, card = os.environ.get("CUDA_VISIBLE_DEVICES"), runtime.gpu_index(device)
    return shown.split(",")[card] if shown else str(card)


def _unreachable(address: str, error: Exception) -> InputError:
    if "No node info found" in f"{error} {error.__cause__}":  # Ray has no exception class or code for this
        host = address.rpartition(":")[0] or "HEAD"
        return InputError(
            "not_a_ray_node",
            f"--ray {address}: the cluster answers, but this machine is not one of its nodes. Give --ray "
            f"ray://{host}:10001, the address of its client server, or join it with `ray start --address {address}`.",
        )
    cause = str(error).strip().rpartition("\n")[2]  # a client server sends its whole traceback
    return InputError(
        "ray_unreachable",
        f"--ray {address}: no cluster took the connection ({cause}). Check the address and the cluster.",
    )
