"""Shards on a Ray cluster: the same function, in actors that load the baseline once."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.progress import Advance, say
from auditor.core.settings import Settings
from auditor.runner.baseline.folder import BASELINE_FILE, SEAL_FILE, BaselineFolder, open_baseline
from auditor.runner.cluster_access import connected, plan_workers
from auditor.runner.encoder.model import device_for
from auditor.runner.shard import Shard, score_shard

SHARDS_AHEAD = 4
DEATHS_A_WORKER = 3


class NumberedShard(NamedTuple):
    place: int
    shard: Shard


class Worker:
    def load(self, files: dict[str, bytes], settings: Settings) -> tuple[str, str | None]:
        """The baseline travels as bytes, so the machines need no shared disk.

        Returns the provider that runs and, if that is not the card which the worker was given, why.
        """
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps mapped weights
            for name, content in files.items():
                (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
                (Path(folder) / name).write_bytes(content)
            self.encoding, self.baseline = open_baseline(Path(folder)).load(settings)
            self.settings = settings
        fault = runtime.cuda_fault(0, "fp32") if settings.device == "auto" else None
        return (self.encoding.model or self.baseline.scorer).provider, fault

    def audit(self, shard: Shard) -> pl.DataFrame:
        return score_shard(shard, self.encoding(shard.rows), self.baseline, self.settings)


def run_on_ray(
    shards: Iterator[Shard],
    folder: BaselineFolder,
    settings: Settings,
    finish: Callable[[pl.DataFrame], None],
    advance: Advance,
) -> str | None:
    """Hand each finished shard to `finish`, in order. Returns the providers that ran.

    Ray's ActorPool with restarts is shorter, but when a node is lost it waits for ever for room to restart its actor.
    """
    device = settings.device
    if not settings.logits_column and (model := folder.model_info):
        device = device_for(model, device)
    with connected(str(settings.ray), device) as ray:
        plan = plan_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        count, resources = plan.workers, {"num_cpus": plan.cores, "num_gpus": plan.cards}
        names = (BASELINE_FILE, SEAL_FILE, *folder.info.files)
        files = ray.put({name: (folder.folder / name).read_bytes() for name in names})
        folder.require_unchanged()
        sent = settings.model_copy(update={"device": plan.device, "reference": None, "calibration": None, "labels": ()})
        running: dict[Any, tuple[Any, NumberedShard | None]] = {}

        def start() -> None:
            worker = ray.remote(Worker).options(scheduling_strategy="SPREAD", **resources).remote()
            running[worker.load.remote(files, sent)] = worker, None

        for _ in range(count):
            start()
        numbered, idle, providers = starmap(NumberedShard, enumerate(shards)), list[Any](), set[str]()
        waiting: deque[NumberedShard] = deque()
        done: dict[int, pl.DataFrame] = {}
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
                    raise InputError(f"Ray workers keep dying: {error} Fix the cluster, and run this again.") from None
                say("A Ray worker was lost; its shard goes to another")
                waiting.extendleft([task] if task else [])
                start()
                continue
            idle.append(worker)
            if task is None:
                provider, fault = value
                if fault and provider not in providers:
                    say(f"A Ray worker runs on the CPU, not on its GPU: {fault}, or give --device cpu.")
                providers.add(provider)
                continue
            done[task.place] = value
            advance(len(task.shard.rows))
            while turn in done:
                finish(done.pop(turn))
                turn += 1
