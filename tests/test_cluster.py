"""Ray, for real. These run only where there is no network: see conftest.py."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from test_resume import SMALL_SHARDS, same_audits
from worlds import command, swapped

from auditor.auditing import checkpoint
from auditor.inputs import survey

pytestmark = pytest.mark.cluster


@pytest.fixture
def arguments(here, baseline, monkeypatch):
    monkeypatch.setattr(survey, "SHARD_CELLS", 1 << 11)
    swapped(6000, 3).write_parquet("data.parquet")
    arguments = ["run", "data.parquet", "--baseline", str(baseline), "--no-pdf", "--slice-column", "channel", "--out"]
    assert command(*arguments, "alone").status == 1
    return arguments


def unroutable_packets():
    """How often anything in this network namespace has tried to reach an address outside it."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


@pytest.mark.parametrize("loss", ["workers", "node"])
def test_two_nodes_give_the_single_process_result_after_a_loss(arguments, here, monkeypatch, loss):
    (here / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in {"HOME": here, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}.items():
        monkeypatch.setenv(name, str(value))
    from ray._private.state import actors
    from ray.cluster_utils import Cluster

    add, killed = checkpoint.Checkpoint.add, []

    def add_and_kill(self, shard):
        if self.done == 3 and loss == "node":
            killed.append(node)
            cluster.remove_node(node)
        elif self.done == 3:  # every worker of this test's cluster, so that one with work to do is surely among them
            killed.extend(actor["Pid"] for actor in actors().values() if actor["State"] == "ALIVE")
            for pid in killed:
                os.kill(pid, signal.SIGKILL)
        add(self, shard)

    monkeypatch.setattr(checkpoint.Checkpoint, "add", add_and_kill)
    small = {"num_cpus": 1, "object_store_memory": 200 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **small})
    try:
        node = cluster.add_node(**small)
        spread = command(*arguments, "spread", "--ray", cluster.address)
    finally:
        cluster.shutdown()
    assert (spread.status, bool(killed), "worker was lost" in spread.err) == (1, True, True), spread.err
    assert same_audits("alone", "spread")


def test_a_local_cluster_gives_the_same_result_and_reaches_for_no_other_host(arguments):
    before = unroutable_packets()
    code = f"{SMALL_SHARDS}; from auditor.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments, "local", "--ray", "local"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL"), done.stderr
    assert same_audits("alone", "local")
    assert unroutable_packets() == before
