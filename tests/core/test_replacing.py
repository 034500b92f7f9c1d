"""A command replaces only its own untouched output, keeps the folder that it replaces, and may be killed."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import auditor
from auditor.core import store
from auditor.core.files import folder_hashes
from auditor.core.records.result import Result
from auditor.core.store import staged_folder
from support.tiny_models import tiny_checkpoint
from support.worlds import LOGGED, clean, command, swapped

STORED = Path(__file__).parents[1] / "stored"


def visible(folder):
    return {name: sha256 for name, sha256 in folder_hashes(folder).items() if not name.startswith((".", "earlier"))}


@pytest.fixture
def predict(here, baseline):
    clean(50, 4).write_parquet("data.parquet")
    return lambda: command("predict", "data.parquet", "--baseline", baseline, "--out", "out.parquet")


def test_predict_replaces_its_own_output(predict, here):
    predict()
    clean(70, 5).write_parquet("data.parquet")
    assert (predict().status, pl.read_parquet("out.parquet").height, len(list(here.iterdir()))) == (0, 70, 2)


CHANGES = {
    "training data": lambda path: clean(50, 1).write_parquet(path),
    "no parquet": lambda path: path.write_text("notes"),
    "polars": lambda path: pl.read_parquet(path).with_columns(checked=True).write_parquet(path),
    "pyarrow, which keeps the marks": lambda path: pq.write_table(pq.read_table(path).slice(1), path),
}


@pytest.mark.parametrize("change", CHANGES)
def test_predict_destroys_no_other_file(predict, here, change):
    predict()
    CHANGES[change](here / "out.parquet")
    before = folder_hashes(here)
    assert (predict().status, folder_hashes(here)) == (2, before)


def test_predict_keeps_a_copy_of_an_earlier_releases_output(predict, here):
    stored = STORED / "lifecycle-1/predictions.parquet"
    shutil.copyfile(stored, "out.parquet")
    assert [predict().status, predict().status] == [0, 0]
    assert [path.read_bytes() for path in here.glob("*.kept")] == [stored.read_bytes()]


@pytest.mark.slow
def test_every_replaced_audit_is_kept_whole_and_verifies(here):
    clean(300, 2).write_parquet("held.parquet")
    sources = [
        {"calibration": "held.parquet", **LOGGED},
        {"baseline": "audit/audit-baseline"},
        LOGGED,
        {"calibration": clean(300, 3), **LOGGED},
    ]
    written = []
    for seed, options in enumerate(sources, 4):
        clean(150, seed).write_parquet(f"{seed}.parquet")
        written.append(visible(auditor.audit(f"{seed}.parquet", out="audit", no_pdf=True, **options).folder))
    for files in written[:-1]:
        kept = here / "audit/earlier" / files["manifest.json"][:16]
        assert visible(kept) == files
        assert command("verify", kept, "--expect", files["manifest.json"]).status == 0
    replaced = command("verify", "audit", "--expect", written[0]["manifest.json"])
    assert (replaced.status, written[0]["manifest.json"][:16] in replaced.out) == (1, True)


def test_a_folder_that_has_lost_its_hidden_files_is_kept_too(here):
    shutil.copytree(STORED / "format-1", here, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    before = visible(here / "audit")
    assert command("run", "week2.parquet", "--baseline", "baseline", "--out", "audit", "--no-pdf").status == 1
    assert [visible(kept) for kept in (here / "audit/earlier").iterdir()] == [before]


@pytest.mark.slow
def test_a_run_reads_none_of_the_audits_that_are_kept(audit, monkeypatch):
    for seed in (4, 5, 6):
        audit(clean(60, seed))
    opened, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *more, **named: opened.append(path) or real(path, *more, **named))
    audit(clean(60, 7))
    assert opened and not [path for path in opened if "earlier" in path.parts]


@pytest.mark.slow
def test_changed_labels_are_counted_against_an_audit_that_was_replaced(audit, here):
    audit(swapped(300, 4), history="history")
    audit(clean(300, 5), history="history")
    assert audit(clean(300, 4), history="history").amendment.changed == swapped(300, 4)["planted"].sum()


def test_report_keeps_a_page_that_was_annotated(audit, here):
    (audit(clean(60, 4)).folder / "report.html").write_text("annotated")
    command("report", "audit", "--no-pdf")
    assert [path.read_text() for path in here.glob("audit/report-edited-*.html")] == ["annotated"]


@pytest.mark.slow
def test_export_keeps_an_export_that_was_changed_and_none_that_it_repeats(here):
    export = ["export", tiny_checkpoint(here / "model"), "--out", "export"]
    assert [command(*export).status, command(*export).status, (here / "export/earlier").exists()] == [0, 0, False]
    for text in ("mine", "mine again"):
        (here / "export/config.json").write_text(text)
        command(*export)
    assert sorted(path.read_text() for path in here.glob("export/earlier/*/config.json")) == ["mine", "mine again"]


def write(folder, text):
    with staged_folder(folder, "result.json", Result, stale=["only-old"]) as draft:
        (draft / "part").mkdir()
        for name in ("part/a", f"only-{text}", "result.json"):
            (draft / name).write_text(text)


KILLED = """
import os, sys
from pathlib import Path
left, real = int(sys.argv.pop()), Path.rename
def rename(source, target):
    global left
    real(source, target)
    left -= 1
    if not left:
        os._exit(9)
Path.rename = rename
"""
RENAMES = 9  # four entries out, their folder to its place, and four in


@pytest.mark.parametrize("renames", range(1, RENAMES + 1))
def test_a_kill_after_any_rename_leaves_the_old_folder_or_the_new(tmp_path, renames):
    write(tmp_path / "out", "old")
    before = visible(tmp_path / "out")
    script = f"""{KILLED}
from auditor.core.records.base import Stored
from auditor.core.store import staged_folder
with staged_folder(Path(sys.argv[1]), "result.json", Stored, stale=["only-old"]) as draft:
    (draft / "part").mkdir()
    for name in ("part/a", "only-new", "result.json"):
        (draft / name).write_text("new")
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out", str(renames)]).returncode == 9
    if renames % 2:
        store.recover(tmp_path / "out")
        assert (visible(tmp_path / "out") == before) == (renames < RENAMES)
    write(tmp_path / "out", "new")
    assert [visible(kept) for kept in (tmp_path / "out/earlier").iterdir()] == [before]


@pytest.mark.slow
@pytest.mark.parametrize("then", ["run", "verify"])
def test_the_next_command_recovers_a_baseline_whose_renewal_was_killed(here, then):
    clean(400, 2).write_parquet("held.parquet")
    clean(100, 4).write_parquet("data.parquet")
    before = visible(auditor.calibrate(clean(400, 1), **LOGGED))
    run = ["run", "data.parquet", "--baseline", "baseline", "--out", "audit", "--no-pdf", "--fail-on", "never"]
    command(*run)
    script = f"{KILLED}\nimport auditor\nauditor.calibrate('held.parquet', **{LOGGED})"
    assert subprocess.run([sys.executable, "-c", script, "9"]).returncode == 9
    assert not (here / "baseline/baseline.json").exists()
    told = command(*(run if then == "run" else ["verify", "audit"]))
    assert (told.status, "was killed" in told.err, visible(here / "baseline")) == (0, True, before)
