"""No later command overwrites, hides or orphans what someone may have signed, or loses finished work."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from auditor.core.messages import InputError
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, LOGGED, clean, command, refused

COLUMNS = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]


@pytest.fixture
def run(here, baseline):
    clean(200, 4).write_parquet("data.parquet")
    return ["run", "data.parquet", "--baseline", str(baseline), "--out", "audit", "--no-pdf"]


@pytest.mark.slow
def test_a_replaced_baseline_is_kept_where_verify_finds_it(here):
    clean(200, 4).write_parquet("data.parquet")
    for seed in (1, 2, 3):
        clean(400, 10 + seed).write_parquet("held.parquet")
        assert ("is kept" in command("calibrate", "--calibration", "held.parquet", *COLUMNS).out) == (seed > 1)
        command("run", "data.parquet", "--baseline", "baseline", "--no-pdf")
    assert "is kept" not in command("calibrate", "--calibration", "held.parquet", *COLUMNS).out
    assert [command("verify", folder).out.split()[0] for folder in (here / "audits").iterdir()] == ["VERIFIED"] * 3


@pytest.mark.slow
def test_a_model_or_calibration_file_replaced_in_place_gets_a_new_audit_folder(here):
    rows = pl.DataFrame({"text": [f"card {'money ' * (row % 40)}{row}" for row in range(100)], "label": [0, 1] * 50})
    folders = set()
    for layers in (1, 2):
        shutil.rmtree("model", ignore_errors=True)
        model = tiny_checkpoint(here / "model", num_hidden_layers=layers)
        folders.add(auditor.audit(rows, model=model, no_pdf=True).folder)
    for seed in (1, 2):
        clean(300, seed).write_parquet("held.parquet")
        folders.add(auditor.audit(clean(100, 4), calibration="held.parquet", no_pdf=True, **LOGGED).folder)
    assert len(folders) == 4


def test_a_baseline_replaced_after_it_was_hashed_is_not_used(here, monkeypatch):
    auditor.calibrate(clean(400, 1), **LOGGED)

    def replace_baseline():
        auditor.calibrate(clean(400, 2), **LOGGED)

    monkeypatch.setattr("auditor.commands.run.require_pdf", replace_baseline)
    with refused("baseline_changed"):
        auditor.audit(clean(100, 4), baseline="baseline")


@pytest.mark.parametrize("signed", [True, False])
def test_a_pdf_rendered_later_and_signed_outlives_the_next_run(run, here, signed):
    command(*run)
    command("report", "audit")
    if signed:
        (here / "audit/report.pdf").write_text("signed")
    pdf = (here / "audit/report.pdf").read_bytes()
    command(*run)
    (kept,) = (here / "audit").rglob("*.pdf")
    assert (kept.read_bytes(), kept.parts[-3]) == (pdf, "earlier")


@pytest.mark.parametrize("obstacle", ["audit/summary.md", "history"])
def test_a_folder_that_cannot_be_written_is_refused_before_the_work(run, here, obstacle):
    (here / "audit").mkdir()
    (here / obstacle).write_text("mine")
    refusal = command(*run, "--history", "history/weekly")
    assert (refusal.status, "Auditing" in refusal.err, list(here.rglob("run-*.json"))) == (2, False, [])


def test_no_history_entry_is_left_without_its_report(run, here, monkeypatch):
    def refuse(*_, **__):
        raise InputError("late", "late")

    monkeypatch.setattr("auditor.core.store._publish", refuse)
    assert (command(*run, "--history", "history").status, list(here.rglob("run-*.json"))) == (2, [])


@pytest.mark.parametrize("mode", ["baseline", "folds", "labels"])
def test_redact_withholds_texts_that_stand_in_the_label_column(here, mode):
    def slipped(rows):
        return rows.with_columns(label=pl.when(pl.int_range(pl.len()) < 4).then("text").otherwise("label"))

    options = {
        "baseline": {"calibration": slipped(clean(300, 2)), **LOGGED},
        "folds": LOGGED,
        "labels": {"encoder": tiny_checkpoint(here / "encoder", head=False)},
    }[mode]
    result = auditor.audit(
        slipped(clean(300, 4)), out="kept/audit", history="kept/history", redact=True, no_pdf=True, **options
    )
    assert "(withheld label 4)" in pl.read_parquet(result.folder / "rows.parquet")["label"]
    readers = {
        ".parquet": lambda path: pl.read_parquet(path).rows(),
        ".xlsx": lambda path: [list(tab.values) for tab in openpyxl.load_workbook(path)],
    }
    leaks = [
        path
        for path in (here / "kept").rglob("*.*")
        if "secret" in str(readers.get(path.suffix, Path.read_bytes)(path))
    ]
    assert leaks == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", ["| true", "2>&1 | true", ">&- 2>&-"])
def test_a_reader_that_has_gone_changes_no_exit_status(run, redirection):
    line = f"set -o pipefail; {shlex.join([sys.executable, '-m', 'auditor', *run])} {redirection}"
    assert subprocess.run(["bash", "-c", line]).returncode == 0


def test_pdfs_can_be_made_in_threads_and_leave_the_environment_alone(audit):
    before = dict(os.environ)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(audit, clean(60, seed), f"a{seed}", no_pdf=False) for seed in (4, 5)]
        while not all(each.done() for each in runs):
            assert os.environ.get("SOURCE_DATE_EPOCH") == before.get("SOURCE_DATE_EPOCH")
            time.sleep(0.05)
    assert all((each.result().folder / "report.pdf").read_bytes().startswith(b"%PDF") for each in runs)


def test_a_full_disk_is_named_though_numpy_reports_only_a_short_write(here, monkeypatch):
    def short_write(*_, **__):
        raise OSError("4800 requested and 992 written")

    clean(400, 2).write_parquet("held.parquet")
    monkeypatch.setattr(np, "save", short_write)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 0))
    assert "The disk is full" in command("calibrate", "--calibration", "held.parquet", *COLUMNS).err
