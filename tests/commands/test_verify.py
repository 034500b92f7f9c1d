import json
import re
import shutil
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from auditor.commands.verify.differences import verdict_differences
from auditor.core.files import file_sha256
from auditor.report.view import ReportView
from support.worlds import clean, command, swapped

NEW_FIGURES = ("macro_f1", "calibration_error", "error_by_chance", "weight", "estimate", "confused_rows")


@pytest.fixture
def printed(here, baseline):
    """The hash that the run printed."""
    shutil.copytree(baseline, "baseline")
    swapped(200, 4).write_parquet("data.parquet")
    return command("run", "data.parquet", "--baseline", "baseline", "--out", "audit", "--no-pdf").out.split()[-1]


def test_an_untouched_audit_verifies(printed):
    verified = command("verify", "audit", "--expect", printed.upper())
    assert (verified.status, "verdict again: fail" in verified.out) == (0, True)


def test_every_changed_or_missing_output_is_named(printed, here):
    names = sorted(path.name for path in (here / "audit").glob("[!.m]*"))
    assert {"result.json", "rows.parquet", "evidence.parquet", "report.html", "junit.xml", "review.xlsx"} <= set(names)
    (here / "audit" / names[0]).unlink()
    for name in names[1:]:
        with (here / "audit" / name).open("ab") as file:
            file.write(b" ")
    verified = command("verify", "audit")
    assert verified.status == 1
    assert verified.out.splitlines()[1 : len(names) + 1] == [
        f"{names[0]} is missing.",
        *(f"{name} has changed." for name in names[1:]),
    ]


def test_changed_inputs_are_faults_and_absent_ones_are_told(printed, here):
    (here / "data.parquet").rename("moved.parquet")
    gone = command("verify", "audit")
    assert (gone.status, gone.out.splitlines()[0]) == (4, "INCOMPLETE")
    assert "Not checked: the figures, the findings and the verdict, since the data is missing" in gone.out
    assert "verdict again" in command("verify", "audit", "--data", "moved.parquet").out
    clean(200, 4).write_parquet("data.parquet")
    (here / "baseline/reference.parquet").write_text("")
    verified = command("verify", "audit")
    assert verified.status == 1
    assert "not the data that was audited" in verified.out
    assert "reference.parquet has changed" in verified.out


def test_a_forgery_with_a_mended_manifest_is_shown_by_the_inputs_or_the_kept_hash(printed, here):
    result, manifest = here / "audit/result.json", here / "audit/manifest.json"
    result.write_text(result.read_text().replace('"verdict": "fail"', '"verdict": "pass"', 1))
    content = json.loads(manifest.read_text())
    content["outputs"]["result.json"] = file_sha256(result)
    manifest.write_text(json.dumps(content))
    assert "recorded verdict is pass, but the inputs give fail" in command("verify", "audit").out
    (here / "data.parquet").unlink()
    assert [command("verify", "audit", *options).status for options in ([], ["--expect", printed])] == [4, 1]


def forge(here, name, change):
    """Edit a file of the audit, and mend the manifest."""
    path, manifest = here / "audit" / name, here / "audit/manifest.json"
    change(path)
    content = json.loads(manifest.read_text())
    content["outputs"][name] = file_sha256(path)
    manifest.write_text(json.dumps(content))


@pytest.mark.parametrize(
    "field",
    ["accuracy", "recall", "covered", "auc", *(pytest.param(name, marks=pytest.mark.slow) for name in NEW_FIGURES)],
)
def test_a_forged_figure_is_a_fault_though_the_verdict_holds(printed, here, field):
    def change(path):
        path.write_text(re.sub(rf'"{field}": [\d.]+', f'"{field}": 1', path.read_text(), count=1))

    forge(here, "result.json", change)
    verified = command("verify", "audit")
    assert (verified.status, f"{field} is 1" in verified.out) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "status"), [(4, 0), (5, 1)])
def test_only_an_older_audit_may_have_other_suspect_rows(printed, here, version, status):
    def without_suspects(path):
        others = pl.col("flags").list.filter(pl.element() != "suspect_label")
        pl.read_parquet(path).with_columns(others).write_parquet(path)

    def as_then(path):
        content = json.loads(path.read_text())
        assert content["flags"][1]["rows"] > 5
        content["flags"][1]["rows"], content["checks_version"] = 0, version
        path.write_text(json.dumps(content))

    forge(here, "rows.parquet", without_suspects)
    forge(here, "result.json", as_then)
    assert command("verify", "audit").status == status


def test_forged_rows_are_a_fault(printed, here):
    forge(here, "rows.parquet", lambda path: pl.read_parquet(path).with_columns(label="predicted").write_parquet(path))
    assert "rows of rows.parquet differ" in command("verify", "audit").out


@pytest.mark.slow
@pytest.mark.parametrize("mended_name", [False, True])
def test_a_tampered_history_entry_is_a_fault_and_a_moved_history_can_be_named(audit, here, mended_name):
    audit(clean(200, 5), history="history", out="first")
    (entry,) = (here / "history").iterdir()
    swapped(200, 4).write_parquet("data.parquet")
    audit("data.parquet", history="history")
    shutil.copytree("history", "copy")
    entry.write_text(entry.read_text().replace('"covered":[', '"covered":[1', 1))
    if mended_name:
        entry.rename(entry.with_stem(f"{entry.stem.rpartition('-')[0]}-{file_sha256(entry)[:16]}"))
    assert command("verify", "audit").status == 1
    shutil.rmtree("history")
    gone = command("verify", "audit")
    assert (gone.status, gone.out.split()[0], "1 earlier run is missing" in gone.out) == (4, "INCOMPLETE", True)
    assert command("verify", "audit", "--history", "copy").out.startswith("VERIFIED")


@pytest.mark.slow
def test_rendering_again_keeps_the_original_and_still_verifies(printed, here, monkeypatch):
    original = (here / "audit/report.html").read_bytes()
    monkeypatch.setattr(ReportView, "title", "A later release's title")
    assert command("report", "audit").status == 0
    assert (here / "audit/report-original.html").read_bytes() == original != (here / "audit/report.html").read_bytes()
    assert command("verify", "audit", "--expect", printed).out.startswith("VERIFIED")

    (here / "audit/report.html").write_text("Pass")
    assert command("verify", "audit").status == 1
    files = {"report.html": file_sha256(here / "audit/report.html")}
    (here / "audit/rendered.json").write_text(json.dumps({"format_version": 1, "files": files}))
    assert command("verify", "audit", "--expect", printed).status == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gone", "options"),
    [
        ("parts", []),
        ("parts/1.parquet", []),
        ("baseline", []),
        ("labels.csv", []),
        (None, ["--data", "nowhere.parquet"]),
        (None, ["--baseline", "parts"]),
        (None, ["--labels", "nowhere.csv"]),
        (None, ["--history", "nowhere"]),
    ],
)
def test_whatever_input_cannot_be_had_the_status_is_4(here, audit, baseline, gone, options):
    shutil.copytree(baseline, "baseline")
    (here / "parts").mkdir()
    clean(200, 4).drop("label", "channel").write_parquet("parts/1.parquet")
    clean(200, 4).select("id", "label").write_csv("labels.csv")
    audit(clean(100, 5), out="first", history="history")
    audit("parts/*.parquet", baseline="baseline", labels="labels.csv", history="history")
    assert command("verify", "audit").status == 0
    if gone:
        (here / gone).rename("away")
    verified = command("verify", "audit", *options)
    assert (verified.status, verified.out.split()[0]) == (4, "INCOMPLETE")


def fill_in(path, head):
    """As a person would: an answer, a note in a new column, and a row taken out."""
    book = openpyxl.load_workbook(path)
    found = next(cell for row in book.active.iter_rows() for cell in row if cell.value == head)
    found.offset(row=1).value, found.offset(row=1, column=20).value = "billing", "ask Ana"
    book.active.delete_rows(found.row + 2)
    book.save(path)


@pytest.mark.slow
def test_the_review_sheet_may_be_filled_in_place_but_not_exchanged(here, audit):
    swapped(200, 4).write_parquet("data.parquet")
    audit("data.parquet")
    fill_in("audit/review.xlsx", "Decision")
    verified = command("verify", "audit")
    assert (verified.status, "review.xlsx has been filled in" in verified.out) == (0, True)
    shutil.copyfile(audit(swapped(200, 5), out="other").folder / "review.xlsx", "audit/review.xlsx")
    assert command("verify", "audit").status == 1


@pytest.mark.slow
def test_a_comparisons_sheet_may_be_filled_in_place_and_is_found_once_the_comparison_is_replaced(here, audit):
    month = clean(300, 4).with_columns(label=pl.when(pl.int_range(pl.len()) < 100).then("label"))
    month.write_parquet("old.parquet")
    logits = pl.concat([month["logits"][:250], clean(50, 5)["logits"]])
    month.with_columns(logits=logits).write_parquet("new.parquet")
    for name in ("old", "new"):
        audit(f"{name}.parquet", out=name)
    compare = ["compare", "old", "new", "--out", "comparison", "--no-pdf"]
    command(*compare)
    fill_in("comparison/to-label.xlsx", "label")
    assert command("verify", "comparison").status == 0
    audit("new.parquet", out="labelled", labels="comparison/to-label.xlsx")
    command(*compare, "--margin", "0.02")
    (kept,) = (here / "comparison/earlier").iterdir()
    assert [command("verify", folder).status for folder in ("labelled", "comparison", kept)] == [0, 0, 0]


def test_a_stored_audits_sheet_may_be_filled_in_place(here):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1", here, dirs_exist_ok=True)
    fill_in("audit/review.xlsx", "Decision")
    moved = ["--data", "week2.parquet", "--baseline", "baseline", "--history", "history"]
    assert command("verify", "audit", *moved).status == 0


@pytest.mark.parametrize(("check", "is_fault"), [("recall_dropped", False), ("coverage_dropped", True)])
def test_an_older_audit_may_lack_only_the_failures_of_checks_that_became_stricter(audit, check, is_fault):
    today = audit(swapped(900, 3))
    others = [each for each in today.findings if each.check != check]
    then = today.model_copy(update={"checks_version": 2, "findings": others})
    assert check in {each.check for each in today.findings if each.severity == "fail"}
    assert bool(verdict_differences(then, today)) == is_fault
