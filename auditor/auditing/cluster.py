"""Shards on a Ray cluster: the same function, in actors that load the baseline once."""

import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from auditor import runtime
from auditor.auditing.shard import Shard, ShardResult, audit_shard
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.folder import BASELINE_FILE, SEAL_FILE, BaselineFolder, open_baseline
from auditor.errors import InputError
from auditor.progress import Advance, say
from auditor.settings import Settings

CORES_A_WORKER = 4
SHARDS_AHEAD = 4
DEATHS_A_WORKER = 3


class NumberedShard(NamedTuple):
    place: int
    shard: Shard


class Worker:
    def load(self, files: dict[str, bytes], settings: Settings) -> str:
        """The baseline travels as bytes, so the machines need no shared disk. Returns the provider that runs."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
                (Path(folder) / name).write_bytes(content)
            self.encoding, baseline = open_baseline(Path(folder)).load(settings)
            self.settings, self.yardstick = settings, Yardstick(baseline)
        return (self.encoding.model or baseline.scorer).provider

    def audit(self, shard: Shard) -> ShardResult:
        return audit_shard(shard, self.encoding(shard.rows), self.yardstick, self.settings)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Left alone, Ray finds its own address by routing to a public DNS server, and asks cloud metadata addresses
    where it is running, even with usage statistics off, unless the home folder has a cluster configuration."""
    with ExitStack() as stack:
        quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
        options: dict[str, Any] = {}
        if address == "local":
            home = stack.enter_context(tempfile.TemporaryDirectory())
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            own_packages = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))
            quiet |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": home, "PYTHONUSERBASE": own_packages}
            options = {"include_dashboard": False, "num_cpus": runtime.threads()}
        stack.enter_context(patch.dict(os.environ, quiet))
        try:
            import ray
        except ImportError:
            raise InputError('--ray needs Ray. Install confide-audit with its extra: pip install ".[ray]"') from None
        if not ray.is_initialized():
            ours = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level="error", log_to_driver=False, **options)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"--ray {address}: no cluster answers there ({error}). Check the address.") from None
            stack.callback(ray.shutdown)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, ours)
        yield ray


def _workers(ray: Any, device: str) -> tuple[int, dict[str, int]]:
    """How many workers, and what each asks for: one GPU each where there are any, or else a few cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cards = sum(int(node.get("GPU", 0)) for node in nodes) * (device != "cpu")
    if device.startswith("cuda") and not cards:
        raise InputError(f"--device {device}: the Ray cluster has no GPU. Use --device cpu.")
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU")] or [1]
    each = min(CORES_A_WORKER, *cores)
    return (cards, {"num_gpus": 1, "num_cpus": 1}) if cards else (sum(n // each for n in cores), {"num_cpus": each})


def run_on_ray(
    shards: Iterator[Shard],
    folder: BaselineFolder,
    settings: Settings,
    finish: Callable[[ShardResult], None],
    advance: Advance,
) -> str | None:
    """Hand each finished shard to `finish`, in order. Returns the providers that ran.

    Ray's ActorPool with restarts is shorter, but when a node is lost it waits for ever for room to restart its actor.
    """
    with _connected(str(settings.ray)) as ray:
        count, resources = _workers(ray, settings.device)
        names = (BASELINE_FILE, SEAL_FILE, *folder.info.files)
        files = ray.put({name: (folder.folder / name).read_bytes() for name in names})
        folder.require_unchanged()
        device = "cuda" if "num_gpus" in resources else "cpu"
        sent = settings.model_copy(update={"device": device, "reference": None, "calibration": None, "labels": ()})
        running: dict[Any, tuple[Any, NumberedShard | None]] = {}

        def start() -> None:
            worker = ray.remote(Worker).options(scheduling_strategy="SPREAD", **resources).remote()
            running[worker.load.remote(files, sent)] = worker, None

        for _ in range(count):
            start()
        numbered, idle, providers = starmap(NumberedShard, enumerate(shards)), list[Any](), set[str]()
        waiting: deque[NumberedShard] = deque()
        done: dict[int, ShardResult] = {}
        turn = deaths = 0
        while True:
            while len(done) < SHARDS_AHEAD * count and not waiting and (task := next(numbered, None)):
                waiting.append(task)
            if idle and waiting:
                worker, task = idle.pop(), waiting.popleft()
                running[worker.audit.remote(task.shard)] = worker, task
                continue
            if not waiting and not any(task for _, task in running.values()):
                return ", ".join(sorted(providers)) or None
            (ready,), _ = ray.wait(list(running))
            worker, task = running.pop(ready)
            try:
                value = ray.get(ready)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                if (deaths := deaths + 1) > DEATHS_A_WORKER * count:
                    raise InputError(f"Ray workers keep dying: {error} Mend the cluster, and run this again.") from None
                say("A Ray worker was lost; its shard goes to another")
                waiting.extendleft([task] if task else [])
                start()
                continue
            idle.append(worker)
            if task is None:
                providers.add(value)
                continue
            done[task.place] = value
            advance(len(task.shard.rows))
            while turn in done:
                finish(done.pop(turn))
                turn += 1
