"""Rows that were drawn with unequal probabilities are never taken for a random sample."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import auditor
from support.worlds import FRAUD, command, offered, payments

SCORES = ("--logits-column", "score", "--classes", "legit,fraud")
RULE = "precision[fraud]>=60%"
MONTH = payments(20_000, 3)


@pytest.fixture
def sheet(here):
    """A filled sample that was drawn for a rule, beside the scores, and without its column `sample`."""
    auditor.calibrate(payments(3000, 1), require=RULE, **FRAUD)
    drawn = pl.read_parquet(auditor.sample(MONTH.drop("label"), baseline="baseline", rows=800, out="sheet.parquet"))
    return drawn.select("id", "weight").join(MONTH, on="id")


@pytest.mark.parametrize("name", ["weight", "Sample Weight"])
def test_calibrate_asks_whether_a_column_holds_weights(sheet, name):
    sheet.rename({"weight": name}).write_csv("rows.csv")
    weighted, uniform = offered(command("calibrate", "--calibration", "rows.csv", *SCORES, "--out", "other"))
    assert not Path("other").exists()
    for reading in (uniform, weighted):
        assert command(*reading).status == 0
        assert ("kept" in pl.read_parquet("other/calibration.parquet")) == (reading is weighted)
    sheet.with_columns(weight=2.5).write_csv("rows.csv")
    assert command("calibrate", "--calibration", "rows.csv", *SCORES, "--out", "even").status == 0


def test_an_audit_asks_whether_a_column_holds_its_weights(sheet):
    sheet.write_csv("rows.csv")
    weighted, _ = readings = offered(command("run", "rows.csv", "--baseline", "baseline", "--no-pdf", "--out", "audit"))
    right = ((sheet["score"] >= 0.5) == (sheet["label"] == "fraud")).to_numpy()
    for reading in readings:
        assert command(*reading).status != 2
        accuracy = json.loads(Path("audit/result.json").read_text())["accuracy"]
        assert accuracy in (
            None,
            pytest.approx(np.average(right, weights=sheet["weight"] if reading is weighted else None)),
        )
        assert accuracy is not None or reading is not weighted


@pytest.mark.parametrize(
    "renewal", [("--out", "baseline"), ("--out", "new", "--supersedes", "baseline", "--reason", "x")]
)
def test_a_renewal_from_a_sheet_that_lost_its_weights_is_refused(sheet, renewal):
    sheet.drop("weight").write_csv("rows.csv")
    (stated,) = offered(command("calibrate", "--calibration", "rows.csv", *SCORES, *renewal))
    assert command(*stated).status == 0


def test_a_model_that_finds_more_of_a_class_is_no_enriched_sample(here):
    auditor.calibrate(payments(3000, 1, share=0.1, evading=0.8), **FRAUD)
    auditor.calibrate(payments(3000, 2, share=0.1), **FRAUD)
    assert len(list(Path("baseline/earlier").iterdir())) == 1


def test_the_rules_of_a_damaged_baseline_are_not_dropped_in_silence(sheet):
    payments(3000, 2).write_csv("rows.csv")
    Path("baseline/baseline.sha256").write_text("0" * 64)
    (anew,) = offered(command("calibrate", "--calibration", "rows.csv", *SCORES))
    assert command(*anew).status == 0
