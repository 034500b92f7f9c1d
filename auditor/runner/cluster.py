"""Scores shards on a Ray cluster, in actors that load the baseline once."""

import os
import signal
import site
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import polars as pl

from auditor.core import runtime
from auditor.core.messages import InputError, RowText
from auditor.core.progress import Advance, say
from auditor.core.settings import RunPlan
from auditor.runner.baseline.folder import BASELINE_FILE, SEAL_FILE, BaselineFolder, open_baseline
from auditor.runner.encoder.model import device_for
from auditor.runner.scoring import Shard, score_shard

SHARDS_AHEAD = 4
DEATHS_PER_WORKER = 3
CORES_PER_WORKER = 4


class NumberedShard(NamedTuple):
    number: int
    shard: Shard


class Worker:
    def load(self, files: dict[str, bytes], plan: RunPlan) -> tuple[str, str | None]:
        """Load the baseline from bytes, so that the machines need no shared disk.

        Return the provider that runs and, if that is not the GPU which the worker was given, why.
        """
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps mapped weights
            for name, content in files.items():
                (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
                (Path(folder) / name).write_bytes(content)
            self.encoding, self.baseline = open_baseline(Path(folder)).load(plan)
            self.plan = plan
        fault = runtime.cuda_fault(0, "fp32") if plan.device == "auto" else None
        return (self.encoding.model or self.baseline.scorer).provider, fault

    def audit(self, shard: Shard) -> pl.DataFrame:
        return score_shard(shard, self.encoding(shard.rows), self.baseline, self.plan)


def run_on_ray(
    shards: Iterator[Shard],
    folder: BaselineFolder,
    plan: RunPlan,
    finish: Callable[[pl.DataFrame], None],
    advance: Advance,
) -> str | None:
    """Hand each scored shard to `finish`, in order, and return the providers that ran.

    Ray's ActorPool with restarts is shorter, but after a node is lost it waits for ever to restart that node's actor.
    """
    device = plan.device
    if not plan.logits_column and (model := folder.model_info):
        device = device_for(model, device)
    with connected(str(plan.ray), device) as ray:
        layout = plan_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        count, resources = layout.workers, {"num_cpus": layout.cores, "num_gpus": layout.gpus}
        names = (BASELINE_FILE, SEAL_FILE, *folder.info.files)
        files = ray.put({name: (folder.folder / name).read_bytes() for name in names})
        folder.require_unchanged()
        sent = plan.changed(device=layout.device, reference=None, calibration=None, labels=())
        running: dict[Any, tuple[Any, NumberedShard | None]] = {}

        def start_worker() -> None:
            worker = ray.remote(Worker).options(scheduling_strategy="SPREAD", **resources).remote()
            running[worker.load.remote(files, sent)] = worker, None

        for _ in range(count):
            start_worker()
        numbered = starmap(NumberedShard, enumerate(shards))
        idle, providers = list[Any](), set[str]()
        waiting: deque[NumberedShard] = deque()
        results: dict[int, pl.DataFrame] = {}
        next_to_finish = deaths = 0
        while True:
            while len(results) < SHARDS_AHEAD * count and not waiting and (job := next(numbered, None)):
                waiting.append(job)
            if idle and waiting:
                worker, job = idle.pop(), waiting.popleft()
                running[worker.audit.remote(job.shard)] = worker, job
                continue
            if not waiting and not any(job for _, job in running.values()):
                return ", ".join(sorted(providers)) or None
            (ready,), _ = ray.wait(list(running))
            worker, job = running.pop(ready)
            try:
                value = ray.get(ready)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                deaths += 1
                if deaths > DEATHS_PER_WORKER * count:
                    template = "Ray workers keep dying: $cause Fix the cluster, and run this again."
                    raise InputError("ray_workers_die", template, cause=RowText.verbatim(error)) from None
                say("A Ray worker was lost; its shard goes to another")
                if job:
                    waiting.appendleft(job)
                start_worker()
                continue
            idle.append(worker)
            if job is None:
                provider, fault = value
                if fault and provider not in providers:
                    say(f"A Ray worker runs on the CPU, not on its GPU: {fault}, or give --device cpu.")
                providers.add(provider)
                continue
            results[job.number] = value
            advance(len(job.shard.rows))
            while next_to_finish in results:
                finish(results.pop(next_to_finish))
                next_to_finish += 1


class WorkerPlan(NamedTuple):
    workers: int
    cores: int  # of each
    gpus: int = 0
    device: str = "cpu"  # without a number, since Ray shows a worker only its own GPU


def plan_workers(nodes: list[dict[str, float]], device: str) -> WorkerPlan:
    """Return one worker for each GPU, with its share of the cores, or else one for every few cores."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if with_gpus:
        gpus = 1 if ":" in device else sum(int(node["GPU"]) for node in with_gpus)
        share = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
        return WorkerPlan(gpus, share, 1, device.partition(":")[0])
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
                environment["CUDA_VISIBLE_DEVICES"] = _only_gpu(device)
        elif ":" in device:
            say(f"--device {device}: one GPU is used, and on a running cluster Ray chooses which")
        stack.enter_context(patch.dict(os.environ, environment))
        try:
            import ray
        except ImportError:
            template = '--ray needs Ray. Install confide-audit with its extra: pip install ".[ray]"'
            raise InputError("ray_not_installed", template) from None
        if not ray.is_initialized():
            sigterm_handler = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level="error", log_to_driver=False, **options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise _connection_error(address, error) from None
            stack.callback(ray.shutdown)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)
        yield ray


def _only_gpu(device: str) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that shows this GPU alone."""
    runtime.provider(device)
    shown, index = os.environ.get("CUDA_VISIBLE_DEVICES"), runtime.gpu_index(device)
    return shown.split(",")[index] if shown else str(index)


def _connection_error(address: str, error: Exception) -> InputError:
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
