import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from auditor.core.messages import InputError
from auditor.core.records.result import Result
from auditor.core.store import staged_folder
from auditor.data import survey
from auditor.runner.table_writer import FinishedParts
from support.resuming import SMALL_SHARDS, same_audits
from support.worlds import command, swapped

SIGNALLED = f"""
import os, sys, time
{SMALL_SHARDS}
from auditor.runner.table_writer import FinishedParts
add, number = FinishedParts.add, int(sys.argv.pop())
def signalled(self, shard):
    add(self, shard)
    if self.done == 2:
        os.kill(os.getpid(), number)
        time.sleep(0.2)
FinishedParts.add = signalled
from auditor.cli import main
main()
"""


@pytest.fixture
def arguments(here, baseline, monkeypatch):
    monkeypatch.setattr(survey, "SHARD_CELLS", 1 << 11)
    swapped(1500, 3).write_parquet("data.parquet")
    return ["run", "data.parquet", "--baseline", str(baseline), "--no-pdf", "--slice-column", "channel", "--out"]


def interrupt(arguments, monkeypatch):
    add = FinishedParts.add

    def failing(self, shard):
        if self.done == 2:
            raise OSError("the disk went away")
        add(self, shard)

    with monkeypatch.context() as patch:
        patch.setattr(FinishedParts, "add", failing)
        assert command(*arguments, "audit").status == 2


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_stopped_run_goes_on_to_the_same_result(arguments, here, number, status):
    stopped = subprocess.run(
        [sys.executable, "-c", SIGNALLED, *arguments, "audit", str(int(number))], capture_output=True
    )
    assert (stopped.returncode, b"Traceback" in stopped.stderr) == (status, False)
    assert not (here / "audit/result.json").exists()
    assert "Resuming after" in command(*arguments, "audit").err
    command(*arguments, "whole")
    assert same_audits("audit", "whole")
    assert not (here / "audit/.partial").exists()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["data", "settings", "damage"])
def test_old_shards_are_never_mixed_in(arguments, here, monkeypatch, change):
    interrupt(arguments, monkeypatch)
    options = ["--label-map", "billing=cards", "--label-map", "cards=billing"] * (change == "settings")
    if change == "data":
        swapped(1500, 4).write_parquet("data.parquet")
    if change == "damage":
        next(here.glob("audit/.partial/shards-*/0.arrow")).write_bytes(bytes(4))
    assert "Resuming" not in command(*arguments, "audit", *options).err
    command(*arguments, "whole", *options)
    assert same_audits("audit", "whole")


def test_a_second_run_into_one_folder_is_refused(arguments, here):
    with staged_folder(here / "audit", "result.json", Result) as draft:
        (draft / "result.json").write_text("first")
        refused = command(*arguments, "audit")
    assert (refused.status, refused.kind) == (2, "out_locked")
    assert (here / "audit/result.json").read_text() == "first"


def test_a_failed_swap_puts_the_earlier_files_back(tmp_path, monkeypatch):
    def write(text):
        with staged_folder(tmp_path, "result.json", Result) as draft:
            for name in ("a", "b", "result.json"):
                (draft / name).write_text(text)

    def rename(source, target, real=Path.rename):
        if source.parts[-2:] == ("draft", "result.json"):
            raise KeyboardInterrupt
        return real(source, target)

    write("old")
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write("new")
    assert [path.read_text() for path in tmp_path.rglob("[!.]*") if path.is_file()] == ["old"] * 3


def test_a_refusal_keeps_the_finished_shards(arguments, monkeypatch):
    interrupt(arguments, monkeypatch)
    assert command(*arguments, "audit", "--critical-classes", "nobody").status == 2
    with monkeypatch.context() as patch:
        patch.setattr(FinishedParts, "add", Mock(side_effect=InputError("unreadable", "S3 timed out")))
        assert command(*arguments, "audit", "--review-budget", "7").status == 2
    assert "Resuming after" in command(*arguments, "audit").err
