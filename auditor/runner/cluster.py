"""Scores shards on a Ray cluster, in actors that load the baseline once."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.messages import RowText
from auditor.core.progress import Advance, say
from auditor.core.settings import RunPlan
from auditor.runner.baseline.folder import BASELINE_FILE, SEAL_FILE, BaselineFolder, open_baseline
from auditor.runner.cluster_access import connected, plan_workers
from auditor.runner.encoder.model import device_for
from auditor.runner.shard import Shard, score_shard

SHARDS_AHEAD = 4
DEATHS_PER_WORKER = 3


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
        count, resources = layout.workers, {"num_cpus": layout.cores, "num_gpus": layout.cards}
        names = (BASELINE_FILE, SEAL_FILE, *folder.info.files)
        files = ray.put({name: (folder.folder / name).read_bytes() for name in names})
        folder.require_unchanged()
        sent = plan.changed(device=layout.device, reference=None, calibration=None, labels=())
        running: dict[Any, tuple[Any, NumberedShard | None]] = {}

        def start() -> None:
            worker = ray.remote(Worker).options(scheduling_strategy="SPREAD", **resources).remote()
            running[worker.load.remote(files, sent)] = worker, None

        for _ in range(count):
            start()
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
                waiting.extendleft([job] if job else [])
                start()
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
