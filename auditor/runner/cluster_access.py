"""Reaching a Ray cluster, and how many workers of what size it gets."""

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

CORES_A_WORKER = 4


class WorkerPlan(NamedTuple):
    workers: int
    cores: int  # of each
    cards: int = 0
    device: str = "cpu"  # what each is told. Ray shows a worker only its own card, as the first.


def plan_workers(nodes: list[dict[str, float]], device: str) -> WorkerPlan:
    """From each node's resources: a worker for each GPU, with that card's share of the cores, or for a few cores."""
    with_cards = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if with_cards:
        cards = 1 if ":" in device else sum(int(node["GPU"]) for node in with_cards)
        share = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_cards)
        return WorkerPlan(cards, share, 1, device.partition(":")[0])
    if device.startswith("cuda"):
        raise InputError(f"--device {device}: the Ray cluster has no GPU. Use --device cpu.")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    each = min(CORES_A_WORKER, *cores)
    return WorkerPlan(sum(count // each for count in cores), each)


@contextmanager
def connected(address: str, device: str) -> Iterator[Any]:
    """Left alone, Ray finds its own address by routing to a public DNS server, and asks cloud metadata addresses
    where it is running, even with usage statistics off, unless the home folder has a cluster configuration."""
    with ExitStack() as stack:
        quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
        options: dict[str, Any] = {}
        if address == "local":
            home = stack.enter_context(tempfile.TemporaryDirectory())
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            own_packages = site.getuserbase()
            quiet |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": home, "PYTHONUSERBASE": own_packages}
            options = {"include_dashboard": False, "num_cpus": runtime.threads()}
            quiet |= {"CUDA_VISIBLE_DEVICES": _only_card(device)} if ":" in device else {}
        elif ":" in device:
            say(f"--device {device}: one GPU is used, and on a running cluster Ray chooses which")
        stack.enter_context(patch.dict(os.environ, quiet))
        try:
            import ray
        except ImportError:
            raise InputError('--ray needs Ray. Install confide-audit with its extra: pip install ".[ray]"') from None
        if not ray.is_initialized():
            ours = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level="error", log_to_driver=False, **options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise _unreachable(address, error) from None
            stack.callback(ray.shutdown)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, ours)
        yield ray


def _only_card(device: str) -> str:
    """CUDA_VISIBLE_DEVICES for this card alone."""
    runtime.provider(device)
    shown, card = os.environ.get("CUDA_VISIBLE_DEVICES"), runtime.card_of(device)
    return shown.split(",")[card] if shown else str(card)


def _unreachable(address: str, error: Exception) -> InputError:
    if "No node info found" in f"{error} {error.__cause__}":
        host = address.rpartition(":")[0] or "HEAD"
        return InputError(
            f"--ray {address}: the cluster answers, but this machine is not one of its nodes. Give --ray "
            f"ray://{host}:10001, the address of its client server, or join it with `ray start --address {address}`."
        )
    cause = str(error).strip().rpartition("\n")[2]  # a client server sends its whole traceback
    return InputError(f"--ray {address}: no cluster took the connection ({cause}). Check the address and the cluster.")
