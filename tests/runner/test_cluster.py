"""Ray, for real. These run only where there is no network: see conftest.py."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from auditor.data import survey
from auditor.runner.table_writer import FinishedParts
from support.resuming import SMALL_SHARDS, same_audits
from support.worlds import command, swapped

pytestmark = pytest.mark.cluster


@pytest.fixture
def arguments(here, baseline, monkeypatch):
    monkeypatch.setattr(survey, "SHARD_CELLS", 1 << 11)
    swapped(6000, 3).write_parquet("data.parquet")
    arguments = ["run", "data.parquet", "--baseline", str(baseline), "--no-pdf", "--slice-column", "channel", "--out"]
    assert command(*arguments, "alone").status == 1
    return arguments


@pytest.fixture
def quiet_ray(here, monkeypatch):
    (here / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in {"HOME": here, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}.items():
        monkeypatch.setenv(name, str(value))


def unroutable_packets():
    """How often anything in this network namespace has tried to reach an address outside it."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


@pytest.mark.parametrize("loss", ["workers", "node"])
def test_two_nodes_give_the_single_process_result_after_a_loss(arguments, quiet_ray, monkeypatch, loss):
    from ray._private.state import actors
    from ray.cluster_utils import Cluster

    add, killed = FinishedParts.add, []

    def add_and_kill(self, shard):
        if self.done == 3 and loss == "node":
            killed.append(node)
            cluster.remove_node(node)
        elif self.done == 3:  # every worker of this test's cluster, so that one with work to do is surely among them
            killed.extend(actor["Pid"] for actor in actors().values() if actor["State"] == "ALIVE")
            for pid in killed:
                os.kill(pid, signal.SIGKILL)
        add(self, shard)

    monkeypatch.setattr(FinishedParts, "add", add_and_kill)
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


@pytest.fixture
def two_false_cards(quiet_ray, monkeypatch):
    """The address of a cluster that claims two GPUs, on which CUDA cannot work."""
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")  # else the process that serves a client may die as it starts
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 200 * 2**20, "ray_client_server_port": 10001}
    cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **head})
    yield cluster.address
    cluster.shutdown()


def test_auto_goes_on_where_a_card_is_broken_and_cuda_stops(arguments, two_false_cards):
    spread = command(*arguments, "spread", "--ray", two_false_cards)
    assert (spread.status, spread.err.count("runs on the CPU, not on its GPU: no NVIDIA GPU")) == (1, 1), spread.err
    assert same_audits("alone", "spread")
    forced = command(*arguments, "forced", "--ray", two_false_cards, "--device", "cuda:1")
    assert (forced.status, "one GPU is used" in forced.err, "CUDA does not work" in forced.err) == (2, True, True)


def test_a_machine_that_is_no_node_is_given_an_address_that_works(arguments, two_false_cards, monkeypatch):
    def apart(*words):
        """Ray looks for its node among the processes that it can see."""
        code = f"{SMALL_SHARDS}; from auditor.cli import main; main()"
        hidden = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", code]
        return subprocess.run([*hidden, *arguments, *words], capture_output=True, text=True)

    monkeypatch.setenv("RAY_gcs_server_request_timeout_seconds", "5")
    refused = apart("refused", "--ray", two_false_cards)
    assert (refused.returncode, "not one of its nodes" in refused.stderr) == (2, True), refused.stderr
    done = apart("client", "--ray", re.search(r"ray://[\w.]+:\d+", refused.stderr)[0])
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL"), done.stderr
    assert same_audits("alone", "client")
