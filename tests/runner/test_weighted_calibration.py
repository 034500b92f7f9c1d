"""A year of filled sheets, or any weighted file, calibrates a model as a uniform sample of the traffic would."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import binom

import auditor
from auditor.runner.baseline.decisions import automation_threshold
from auditor.runner.baseline.folder import open_baseline
from support.tickets import TOPICS, tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import FRAUD, LOGGED, checks, clean, command, offered, payments, refused, tagged

SCORES = ("--logits-column", "score", "--classes", "legit,fraud")
REFERENCE = payments(500, 1)
MONTHS = [payments(rows, 10 + rows).with_columns(id=pl.int_range(pl.len()).cast(str)) for rows in (3000, 5000)]
"""Both months have the ids 0, 1, 2 and so on."""


def fill(sheet, month, *columns):
    return sheet.drop("label").join(month.select("id", "label", *columns), on="id", maintain_order="left")


def until(sheet, rows):
    return sheet.with_columns(label=pl.when(pl.int_range(pl.len()) < rows).then("label"))


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    out = tmp_path_factory.mktemp("year") / "baseline"
    return auditor.calibrate(payments(2000, 2), out=out, require="precision[fraud]>=60%", **FRAUD)


@pytest.fixture(scope="module")
def sheets(approved):
    """Each month's sheet, filled in, with the scores beside it."""
    paths = [approved.parent / f"{index}.parquet" for index in range(2)]
    for month, path in zip(MONTHS, paths, strict=True):
        auditor.sample(month.drop("label"), baseline=approved, rows=300, out=path)
    return [fill(pl.read_parquet(path), month, "score") for month, path in zip(MONTHS, paths, strict=True)]


def calibrated(rows, out="baseline", **options):
    """Return the calibration rows that the baseline stores, in the order of their keys."""
    auditor.calibrate(rows, out=out, **{"reference": REFERENCE, **FRAUD, **options})
    return pl.read_parquet(Path(out) / "calibration.parquet")


def weights_of(rows):
    return sorted(rows["calibration_weight" if "kept" in rows else "weight"])


def oversampled(rows, seed):
    """Payments of which those with a score over 5% are drawn ten times as often as the others."""
    traffic = payments(rows, seed).with_columns(w=pl.when(pl.col("score") > 0.05).then(1.0).otherwise(10.0))
    return traffic.filter(np.random.default_rng(seed + 100).random(rows) * traffic["w"].to_numpy() < 1)


@pytest.mark.slow
def test_sets_flags_and_figures_are_those_of_the_traffic_and_not_of_the_sample(here):
    rows, fresh = oversampled(30_000, 4), payments(20_000, 5)
    stored = calibrated(rows, weight_column="w", predictors="lac/pooled")
    assert stored["kept"].sum() == pytest.approx(rows["w"].sum() / 10, rel=0.03)
    result = auditor.audit(fresh, baseline="baseline", no_pdf=True)
    right = ((rows["score"] >= 0.5) == (rows["label"] == "fraud")).to_numpy()
    assert result.baseline_accuracy == pytest.approx(np.average(right, weights=rows["w"]))
    assert right.mean() < result.baseline_accuracy - 0.04
    covered = pl.read_parquet(result.folder / "rows.parquet")["covered:lac/pooled"]
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    assert (result.counts.calibration_rows, checks(result)) == (stored["kept"].sum(), set())


@pytest.mark.slow
def test_the_order_of_the_rows_changes_nothing_even_where_their_scores_tie(here):
    rows = payments(1500, 4).select("label", pl.col("score").round(2), w=pl.int_range(pl.len()) % 3 + 1.0)
    stored = [calibrated(each, weight_column="w", reference=None).drop("id") for each in (rows, rows.reverse())]
    assert_frame_equal(*stored)


def test_sheets_need_no_option_and_a_partly_filled_one_stands_for_its_whole_month(sheets, here):
    stored = calibrated(pl.concat([sheets[0], until(sheets[1], 100)]))
    assert weights_of(stored) == pytest.approx(sorted([*sheets[0]["weight"], *sheets[1]["weight"][:100] * 3]))


@pytest.mark.slow
def test_the_months_with_their_sheets_joined_give_the_same_baseline_as_the_sheets(sheets, here):
    for folder in ("months", "sheets"):
        Path(folder).mkdir()
    for index, (month, sheet) in enumerate(zip(MONTHS, sheets, strict=True)):
        month.drop("label").write_parquet(f"months/{index}.parquet")
        sheet.drop("score").write_csv(f"sheets/{index}.csv")
    assert command("calibrate", "--calibration", "sheets", *SCORES).kind == "sheets_lack_model_inputs"
    assert_frame_equal(calibrated("months", labels="sheets/*.csv"), calibrated(pl.concat(sheets), "other"))
    with refused("sample_of_other_rows"):
        calibrated("months/0.parquet", labels="sheets")


def test_copies_of_a_sheet_vote_and_count_once(sheets, here):
    dissent = sheets[0].with_columns(label=pl.lit("legit"))
    calibrated(pl.concat([dissent, sheets[0], sheets[0].reverse()]))
    calibrated(sheets[0], "single")
    voted, single = (open_baseline(Path(name)).without_model() for name in ("baseline", "single"))
    assert_frame_equal(voted.calibration, single.calibration)
    assert (voted.measures.labels == single.measures.labels).all()


@pytest.mark.slow
def test_two_rounds_of_one_month_weigh_as_in_its_audit(approved, sheets, here):
    month, first = MONTHS[0].drop("label"), sheets[0]
    drawn = auditor.sample(month, baseline=approved, labels=first, rows=200, out="second.parquet")
    second = fill(pl.read_parquet(drawn), MONTHS[0], "score")
    audited = auditor.audit(month, baseline=approved, labels=[first, second], no_pdf=True).to_frame()
    assert weights_of(calibrated(pl.concat([second, first]))) == pytest.approx(weights_of(audited.drop_nulls("weight")))
    with refused("earlier_labels_missing"):
        calibrated(second)


@pytest.mark.slow
def test_rechecks_calibrate_alone_but_not_beside_first_labels(approved, sheets, here):
    month = MONTHS[0].drop("label")
    month.write_parquet("month.parquet")
    sheets[0].write_parquet("sheet.parquet")
    auditor.audit("month.parquet", baseline=approved, labels="sheet.parquet", no_pdf=True, out="audit")
    assert command("sample", "audit", "--rows", 150, "--out", "recheck.parquet").status == 0
    recheck = fill(pl.read_parquet("recheck.parquet"), MONTHS[0], "score")
    for rows, options in ((recheck, {}), (month, {"labels": recheck})):
        assert weights_of(calibrated(rows, **options)) == pytest.approx(weights_of(recheck))
    with refused("rechecks_beside_first_labels"):
        calibrated(pl.concat([sheets[0], recheck]))


def test_a_row_that_no_class_fits_is_an_error_and_a_blank_is_left_out(sheets, here):
    position = pl.int_range(pl.len())
    label = pl.when(position % 10 == 1).then(pl.lit("(no class fits)")).when(position % 50 > 0).then("label")
    rows = sheets[0].with_columns(label=label)
    stored, labelled = calibrated(rows), rows.drop_nulls("label")
    answers = np.where(labelled["score"] >= 0.5, "fraud", "legit")
    accuracy = np.average(answers == labelled["label"].to_numpy(), weights=labelled["weight"])
    assert open_baseline(Path("baseline")).without_model().accuracy == pytest.approx(accuracy)
    assert not stored.join(rows.filter(label="(no class fits)"), on="id")["kept"].any()


def test_one_huge_weight_is_named_in_every_audit(here):
    rows = payments(600, 4).with_columns(w=pl.when(pl.int_range(pl.len()) == 7).then(1e9).otherwise(1.0))
    assert calibrated(rows, weight_column="w", max_error="10%")["kept"].sum() == 1
    (caution,) = open_baseline(Path("baseline")).info.cautions
    assert '"p4-7"' in caution and "only 1 of the 600" in caution


@pytest.mark.slow
def test_run_tells_the_audited_weights_from_those_of_the_calibration_rows(here):
    rows = oversampled(6000, 4).rename({"w": "weight"})
    rows.write_csv("held.csv")
    payments(1000, 5).write_csv("month.csv")
    weighted, _ = offered(command("run", "month.csv", "--calibration", "held.csv", *SCORES, "--no-pdf", "--out", "a"))
    assert weighted[-2:] == ["--calibration-weight-column", "weight"] and command(*weighted).status != 2
    assert json.loads(Path("a/result.json").read_text())["counts"]["fair_labels"] is None
    assert open_baseline(Path("a/audit-baseline")).without_model().is_weighted
    assert command("verify", "a").status == 0


def test_the_settings_file_describes_the_audited_files_weights_and_labels(here):
    Path("audit.toml").write_text('weight_column = "w"\nlabels = "march.xlsx"\n')
    assert "kept" not in calibrated(payments(600, 4), config="audit.toml")
    with refused("no_such_column"):
        calibrated(payments(600, 4), weight_column="w")


def test_a_weighted_automation_threshold_keeps_its_promise():
    """A row of doubt d is wrong with probability d / 5. Errors are drawn a third as often as the other rows."""
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        doubts = rng.random(6000)
        wrong = rng.random(6000) < doubts / 5
        weights = np.where(wrong, 1, 1 / 3)
        drawn = rng.random(6000) * weights < 1 / 3
        found.append(automation_threshold(doubts[drawn], wrong[drawn], 0.05, None, weights[drawn]) or 0)
    assert (np.array(found) > 0.5).sum() <= binom.ppf(0.99, 300, 0.05) and np.median(found) > 0.25


@pytest.mark.slow
def test_auto_and_a_guard_keep_their_rules_on_the_traffic(here):
    rows, fraud = oversampled(60_000, 4), payments(200_000, 5).filter(label="fraud")
    calibrated(rows, "auto", weight_column="w", threshold="auto", require="recall[fraud]>=85%")
    assert 0.85 <= (auditor.load("auto").predict(fraud)["predicted"] == "fraud").mean() < 0.92
    calibrated(rows, "guard", weight_column="w", max_error="5%", require="automation_miss[fraud]<=15%")
    decided = auditor.load("guard").predict(fraud)
    assert 0.08 < (decided["automate"] & (decided["predicted"] != "fraud")).mean() <= 0.15


@pytest.mark.slow
def test_tuning_leaves_rows_of_every_weight_for_calibration(here):
    rows = clean(1500, 4).with_columns(w=pl.int_range(pl.len()) % 2 * 3 + 1.0)
    rows.write_parquet("held.parquet")
    columns = ["--logits-column", "logits", "--classes", ",".join(LOGGED["classes"]), "--k", 5, "--metric", "cosine"]
    assert command("tune", "--calibration", "held.parquet", "--weight-column", "w", *columns, "--out", "t").status == 0
    assert command("calibrate", "--config", "t/confide-audit.toml").status == 0
    stored = pl.read_parquet("baseline/calibration.parquet")
    assert (stored["calibration_weight"] == 4).mean() == pytest.approx(0.5, abs=0.07)
    given = ["--config", "t/confide-audit.toml", "--baseline", "baseline", "--no-pdf"]
    clean(300, 5).write_parquet("month.parquet")
    assert command("run", "month.parquet", *given).status != 2


@pytest.mark.slow
def test_multi_label_sheets_with_ticks_renew_a_baseline(here):
    names, options = ["hate", "spam", "threat"], {"logits_column": "scores"}
    held, month, fresh = (tagged(3000, seed, names=names, shares=np.array([0.2, 0.2, 0.02])) for seed in (1, 2, 3))
    auditor.calibrate(held, require="precision[threat]>=50%", **options)
    month = month.drop("channel")
    sheet = pl.read_csv(auditor.sample(month.drop("labels"), baseline="baseline", rows=1200, out="sheet.csv"))
    truth = sheet.select("id").join(month, on="id", maintain_order="left")["labels"]
    ticks = {name: truth.list.contains(name) for name in names} | {"none": truth.list.len() == 0}
    sheet = sheet.with_columns(**{name: pl.when(ticked).then(pl.lit("x")) for name, ticked in ticks.items()})
    renewal = {"supersedes": "baseline", "reason": "Another year", "out": "new", "reference": held}
    auditor.calibrate(month.drop("labels"), labels=sheet, **renewal, **options)
    result = auditor.audit(fresh, baseline="new", no_pdf=True)
    assert sheet["weight"].n_unique() > 1 and result.counts.calibration_rows < 1200
    assert result.predictors[0].coverage == pytest.approx(0.9, abs=0.05) and not checks(result)


@pytest.mark.slow
def test_workbooks_calibrate_a_model_unless_they_are_redacted(here):
    model, month = tiny_checkpoint(here / "model", classes=list(TOPICS)), tickets(400, 2).with_row_index("id")
    auditor.calibrate(tickets(200, 1), model=model)
    for redact in (False, True):
        path = auditor.sample(month.drop("label"), baseline="baseline", rows=120, out=f"{redact}/a.xlsx", redact=redact)
        book, labels = openpyxl.load_workbook(path), dict(month.select(pl.col("id").cast(str), "label").rows())
        for row_id, _, label, *_ in book.active.iter_rows(min_row=2):
            label.value = labels[row_id.value]
        book.save(path)
    shutil.copy("False/a.xlsx", "False/a (1).xlsx")
    auditor.calibrate("False", model=model, reference=tickets(200, 1), out="plain")
    with refused("sheets_lack_model_inputs"):
        auditor.calibrate("True", model=model, out="joined")
    auditor.calibrate(month.drop("label"), labels="True", model=model, reference=tickets(200, 1), out="joined")
    assert_frame_equal(*(pl.read_parquet(f"{name}/calibration.parquet") for name in ("plain", "joined")))
