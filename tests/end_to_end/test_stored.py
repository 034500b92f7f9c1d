"""What an earlier release stored still opens, whole. Each folder under stored/ was written once, by its release."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from auditor.runner.encoder.encoding import UNREFINED
from support.worlds import command, payments, with_a_wrong_favourite

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = sorted(STORED.glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def stored(request, here):
    shutil.copytree(request.param, here, dirs_exist_ok=True)
    return json.loads((here / "audit/result.json").read_text())


def test_the_baseline_and_history_give_the_same_audit_again(stored, here):
    options = ["--history", "history", "--period", "W2", "--slice-column", "channel", "--no-pdf", "--out", "again"]
    assert command("run", "week2.parquet", "--baseline", "baseline", *options).status == 1
    again = json.loads((here / "again/result.json").read_text())
    assert [look["period"] for look in again["history"]["looks"]] == ["W1", "W2"]
    assert again["history"]["repeated"]
    assert again["accuracy"] == stored["accuracy"]
    unchanged_flags = pl.col("flags").list.filter(pl.element() != "suspect_label")  # that one has been redefined
    then, now = (pl.read_parquet(f"{name}/rows.parquet").with_columns(unchanged_flags) for name in ("audit", "again"))
    assert again["flags"][1]["expected"] is None
    for column in ("prediction_set", "flags"):  # another processor's rounding may move a row that lies on a threshold
        assert (then[column] == now[column]).mean() > 0.95
    assert (then["label_error_score"] - now["label_error_score"]).abs().median() < 0.01


def test_the_result_verifies_renders_and_explains(stored, here):
    moved = ["--data", "week2.parquet", "--baseline", "baseline"]
    without_history = command("verify", "audit", *moved)
    assert (without_history.status, without_history.out.split()[0]) == (4, "INCOMPLETE")
    recomputed = command("verify", "audit", *moved, "--history", "history")
    assert (recomputed.status, recomputed.out.split()[0], "the same figures" in recomputed.out) == (0, "VERIFIED", True)
    assert command("explain", "audit", "0", *moved).status == 0
    assert command("report", "audit", "--no-pdf").status == 0
    assert command("verify", "audit", *moved, "--history", "history").out.split()[0] == "VERIFIED"
    assert stored["summary"] in (here / "audit/report.html").read_text()


def test_the_sheet_is_taken_back(stored):
    book = openpyxl.load_workbook("audit/review.xlsx")
    head = next(cell for row in book.active.iter_rows() for cell in row if cell.value == "Decision")
    head.offset(row=1).value = "use suggested label"
    book.save("filled.xlsx")
    assert command("review", "audit", "filled.xlsx", "--data", "week2.parquet", "--out", "new.parquet").status == 0
    assert (pl.read_parquet("new.parquet")["label"] != pl.read_parquet("week2.parquet")["label"]).sum() == 1


def test_the_export_still_serves_as_a_model(stored):
    assert command("run", "week2.parquet", "--model", "baseline/model", "--no-pdf", "--out", "folds").status == 0
    assert_frame_equal(*(pl.read_parquet(f"{each}/rows.parquet", columns=["predicted"]) for each in ("audit", "folds")))


@pytest.mark.parametrize(
    "folder", [each for each in FOLDERS if (each / "sampled").exists()], ids=lambda path: path.name
)
def test_a_filled_sample_sheet_and_the_baselines_rule_give_the_same_audit_again(folder, here):
    shutil.copytree(folder, here, dirs_exist_ok=True)
    given = ["--baseline", "baseline", "--labels", "to-label.xlsx"]
    assert command("run", "week3.parquet", *given, "--no-pdf", "--out", "again").status == 0
    then, now = (json.loads((here / each / "result.json").read_text()) for each in ("sampled", "again"))
    assert [(each["status"], each["rows"]) for each in now["requirements"]] == [("met", 100)]
    assert now["requirements"][0]["low"] == pytest.approx(then["requirements"][0]["low"])
    assert command("verify", "sampled", "--data", "week3.parquet", *given).out.split()[0] == "VERIFIED"


def test_a_baseline_whose_fp16_casts_around_each_product_gives_its_results(here):
    folder = STORED / "fp16-products"
    command("run", folder / "month.parquet", "--baseline", folder / "baseline", "--no-pdf", "--out", "again")
    then, now = pl.read_parquet(folder / "rows.parquet"), pl.read_parquet("again/rows.parquet")
    assert then["predicted"].equals(now["predicted"])
    assert (then["prediction_set"] == now["prediction_set"]).mean() > 0.95


@pytest.mark.parametrize(("name", "is_refined"), [("plain", False), ("refined", True)])
def test_an_int8_baseline_predicts_as_it_did_and_says_whether_it_is_refined(here, name, is_refined):
    folder = STORED / "int8"
    audit = auditor.audit(folder / "month.parquet", baseline=folder / name, no_pdf=True, out="again")
    then, now = pl.read_parquet(folder / f"{name}.parquet"), audit.to_frame()
    assert then["predicted"].equals(now["predicted"])
    assert (then["prediction_set"] == now["prediction_set"]).mean() > 0.9
    assert (UNREFINED not in audit.notes) == is_refined


def test_a_comparison_verifies_and_an_automating_baseline_predicts_as_it_did(here):
    shutil.copytree(STORED / "lifecycle-1", here, dirs_exist_ok=True)
    assert command("verify", "comparison").out.split()[0] == "INCOMPLETE"  # its audits are not kept
    assert command("predict", "month.parquet", "--baseline", "baseline", "--out", "again.parquet").status == 0
    then, now = (pl.read_parquet(f"{each}.parquet") for each in ("predictions", "again"))
    assert then.schema == now.select(then.columns).schema and 0 < then["automate"].mean() < 1
    assert (then["automate"] == now["automate"]).mean() > 0.95


def test_an_old_baseline_whose_automation_breaks_its_promise_learns_it_again():
    """Its release automated 94% of this month, at an error of 11%."""
    month = with_a_wrong_favourite(3000, 4)
    decided = auditor.load(STORED / "automation-2" / "baseline").predict(month)
    assert (decided["predicted"] != month["label"]).filter(decided["automate"]).sum() <= 0.05 * decided[
        "automate"
    ].sum()


def test_a_statement_and_a_comparison_verify_and_a_baseline_keeps_its_cut_and_its_guard(here):
    shutil.copytree(STORED / "lifecycle-2", here, dirs_exist_ok=True)
    assert [command("verify", folder).status for folder in ("statement", "comparison")] == [0, 0]
    assert command("predict", "march.parquet", "--baseline", "baseline", "--out", "again.parquet").status == 0
    then, now = (
        pl.read_parquet(f"{each}.parquet", columns=["predicted", "automate"]) for each in ("predictions", "again")
    )
    assert then.equals(now) and then["automate"].n_unique() == then["predicted"].n_unique() == 2


def test_a_comparison_and_a_statement_with_a_repeat_verify_and_the_history_goes_on(here):
    shutil.copytree(STORED / "lifecycle-3", here, dirs_exist_ok=True)
    assert [command("verify", folder).status for folder in ("statement", "comparison")] == [0, 0]
    moved = [
        "--data",
        "march.parquet",
        "--baseline",
        "baseline",
        "--labels",
        "to-label.parquet",
        "--history",
        "history",
    ]
    assert command("verify", "march", *moved).status == 0
    april = auditor.audit(payments(600, 9, 0.1), baseline="baseline", history="history", no_pdf=True)
    assert april.requirements[0].pooled.periods == 2
    assert command("predict", "march.parquet", "--baseline", "baseline", "--alpha", 0.2, "--p-values").status == 0
    assert pl.read_parquet("predictions.parquet")["set:entmax/pooled"].equals(
        pl.read_parquet("sets.parquet")["set:entmax/pooled"]
    )


def test_an_audit_with_several_labels_a_row_verifies_and_its_baseline_and_sheet_serve_again(here):
    shutil.copytree(STORED / "several-labels-3", here, dirs_exist_ok=True)
    given = ["--baseline", "baseline", "--labels", "to-label.xlsx"]
    assert command("verify", "audit", "--data", "month.parquet", *given).out.split()[0] == "VERIFIED"
    assert command("run", "month.parquet", *given, "--no-pdf", "--out", "again").status == 0
    then, now = (pl.read_parquet(f"{each}/rows.parquet") for each in ("audit", "again"))
    assert_frame_equal(*(each.select("label", "predicted", "weight") for each in (then, now)))
    assert then["label"].count() == 120 and (then["prediction_set"] == now["prediction_set"]).mean() > 0.95
    assert command("report", "audit", "--no-pdf").status == 0


def test_an_audit_with_estimates_verifies_and_renders_with_its_comparison_and_statement(here):
    shutil.copytree(STORED / "lifecycle-4", here, dirs_exist_ok=True)
    assert [command("verify", folder).status for folder in ("statement", "comparison")] == [0, 0]
    moved = ["--data", "march.parquet", "--baseline", "baseline", "--history", "history"]
    assert command("verify", "march", *moved).status == 0
    assert command("report", "march", "--no-pdf").status == 0
    assert (
        f"{json.loads((here / 'march/result.json').read_text())['auc']:.3f}" in (here / "march/report.html").read_text()
    )
    april = auditor.audit(payments(600, 9, 0.1), baseline="baseline", history="history", no_pdf=True)
    assert [run.labelled for run in april.history.looks] == [600, 600]
    assert next(flag for flag in april.flags if flag.name == "suspect_label").expected is not None


def test_a_recheck_verifies_and_serves_again_with_its_weighted_baseline_and_corrected_file(here):
    shutil.copytree(STORED / "lifecycle-5", here, dirs_exist_ok=True)
    assert [command("verify", folder).status for folder in ("statement", "comparison")] == [0, 0]
    moved = ["--data", "march.parquet", "--baseline", "baseline", "--labels", "recheck.xlsx", "--history", "history"]
    assert command("verify", "march", *moved).status == 0
    assert command("report", "march", "--no-pdf").status == 0
    again = auditor.audit("march.parquet", baseline="baseline", labels="recheck.xlsx", out="again", no_pdf=True)
    then = json.loads((here / "march/result.json").read_text())
    assert (again.label_quality.overturned, again.accuracy) == (13, pytest.approx(then["accuracy"]))
    april = auditor.audit(payments(600, 9, 0.1), baseline="baseline", history="history", no_pdf=True)
    assert [run.period for run in april.history.looks][:2] == ["2026-02", "2026-03"]
    corrected = pl.read_parquet("corrected.parquet")
    assert command("review", "march", "recheck.xlsx", "--data", "march.parquet").status == 0
    assert pl.read_parquet("corrected.parquet")["label"].equals(corrected["label"])


def test_an_audit_with_near_duplicates_and_a_stability_rule_verifies_and_gives_its_figures_again(here):
    shutil.copytree(STORED / "validation-1", here, dirs_exist_ok=True)
    moved = ["--data", "march.parquet", "--baseline", "baseline", "--history", "history"]
    assert command("verify", "march", *moved).status == 0
    assert command("report", "march", "--no-pdf").status == 0
    assert command("explain", "folds", "copy-t2-0").status == 0
    again = auditor.audit("march.parquet", baseline="baseline", perturb_rows=60, out="again", no_pdf=True)
    assert (again.near_duplicates.rows, again.near_duplicates.in_reference) == (10, 11)
    assert_frame_equal(
        *(pl.read_parquet(f"{each}/perturbed.parquet", columns=["id", "text"]) for each in ("march", "again"))
    )
    assert command("run", "march.parquet", "--model", "baseline/model", "--no-pdf", "--out", "refolded").status == 0
    assert np.array_equal(*(np.load(f"{each}/folds/groups.npy") for each in ("folds", "refolded")))
