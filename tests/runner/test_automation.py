"""Automation keeps its promise, audits test it again, and `predict` makes the decisions that `run` does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import beta, binom

import auditor
from auditor.conformal.joint import consensus
from auditor.core.phrases import percent
from auditor.runner.baseline.decisions import automation_threshold
from support.audits import Page
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, LOGGED, checks, clean, command, refused, swapped


@pytest.fixture(scope="module")
def automating(tmp_path_factory):
    out = tmp_path_factory.mktemp("automation") / "baseline"
    return auditor.calibrate(clean(3000, 2), reference=clean(900, 1), out=out, max_error="2%", **LOGGED)


def test_the_promise_is_broken_in_at_most_one_calibration_in_twenty():
    """A row of doubt d is wrong with probability d / 5, so those under t are wrong with probability t / 10."""
    rng, found = np.random.default_rng(0), []
    for _ in range(1000):
        doubts = rng.random(1500)
        found.append(automation_threshold(doubts, rng.random(1500) < doubts / 5, 0.05) or 0)
    assert np.mean(np.array(found) > 0.5) <= 0.05 and np.median(found) > 0.25


def test_thresholds_worked_by_hand():
    doubts, none = np.arange(1000.0), np.zeros(1000, bool)
    assert automation_threshold(doubts[:59], none[:59], 0.05) > 58
    assert automation_threshold(doubts[:58], none[:58], 0.05) is None
    assert automation_threshold(doubts, doubts % 5 == 0, 0.05) is None
    assert automation_threshold(doubts, doubts == 3, 0.05) > 999  # one early error does not end the walk
    loosest = max(rows for rows in range(500, 1000, 10) if binom.cdf(rows - 500, rows, 0.05) <= 0.05)
    assert automation_threshold(doubts, doubts >= 500, 0.05) == pytest.approx(loosest, abs=0.01)


def test_consensus_is_the_softmax_of_its_three_voters():
    scores = consensus(np.array([[3.0, 0.0]]), np.array([[1.0, np.e]]), 2, np.array([[0.0, 2.0]]))
    assert np.exp(-scores[0]) == pytest.approx(np.exp([1, 0]) / np.exp([1, 0]).sum())


def test_an_audit_states_the_rule_as_its_rows_give_it(audit, automating):
    result = audit(clean(3000, 5), baseline=automating, require="automation_share>=50%")
    rows = pl.read_parquet(result.folder / "rows.parquet")
    taken = rows.filter("automate")
    wrong, stated = (taken["label"] != taken["predicted"]).sum(), result.automation
    assert (stated.share, stated.error) == pytest.approx((taken.height / 3000, wrong / taken.height))
    assert stated.high == pytest.approx(beta.ppf(0.95, wrong + 1, taken.height - wrong))
    assert any(point == pytest.approx((stated.share, stated.error)) for point in stated.curve)
    share, error = result.requirements
    assert (share.status, error.rule, error.high) == ("met", "automation_error<=2%", stated.high)
    assert not taken["flags"].list.contains("unfamiliar").any()
    assert f"at {percent(stated.share)} of rows and {percent(stated.error)} error" in Page(result).text


def test_more_errors_break_the_rule_and_without_labels_the_share_still_counts(audit, automating):
    assert ("requirement_broken",) in checks(audit(swapped(1500, 5), baseline=automating))
    blind = audit(clean(1000, 5).drop("label"), baseline=automating, labels_optional=True)
    assert blind.automation.share > 0.5 and blind.automation.error is None and blind.exit_verdict == "pass"
    assert audit(clean(1000, 5).drop("label"), baseline=automating, require="automation_share>=99%").verdict == "fail"


def test_none_is_an_answer_and_a_baseline_without_a_rule_says_so(audit, here):
    clean(200, 2).write_parquet("few.parquet")
    options = ["--logits-column", "logits", "--classes", ",".join(CLASSES), "--max-error", "0.01", "--out", "none"]
    assert "Automation: none." in command("calibrate", "--calibration", "few.parquet", *options).out
    result = audit(clean(300, 5), baseline="none")
    assert (result.automation.share, result.requirements) == (0, [])
    plain = audit(clean(300, 5), require=["automation_share>=10%", "accuracy>=80%"])
    assert [each.status for each in plain.requirements] == ["undecided", "met"] and plain.automation is None
    assert "no baseline with a rule for automation" in plain.findings[0].message


def test_predict_gives_what_run_gives_and_never_half_a_file(audit, automating, here):
    month = clean(1200, 5)
    month.drop("label").write_parquet("month.parquet")
    assert command("predict", "month.parquet", "--baseline", automating, "--out", "p.parquet").status == 0
    written, rows = (
        pl.read_parquet("p.parquet"),
        pl.read_parquet(audit(month, baseline=automating).folder / "rows.parquet"),
    )
    assert_frame_equal(
        written, rows.with_columns(unfamiliar=pl.col("flags").list.contains("unfamiliar")).select(written.columns)
    )
    assert_frame_equal(written, auditor.load(automating).predict(month.to_pandas()))
    broken = pl.concat([clean(20_000, 6), month.with_columns(logits=month["logits"].to_numpy() * np.float32("nan"))])
    broken.write_parquet("broken.parquet", row_group_size=5000)
    assert command("predict", "broken.parquet", "--baseline", automating, "--out", "p.parquet").status == 2
    assert_frame_equal(written, pl.read_parquet("p.parquet"))
    for kept in ("month.parquet", automating / "reference.parquet", "audit/rows.parquet"):
        assert command("predict", "month.parquet", "--baseline", automating, "--out", kept).status == 2
    with refused("consensus_needs_texts"):
        auditor.load(automating).predict(month.drop("text"))


def test_a_loaded_baseline_answers_texts_from_many_threads(here):
    checkpoint = tiny_checkpoint(here / "model", classes=["money", "post", "film"])
    model = auditor.load(auditor.calibrate(tickets(400, 1), model=checkpoint, predictors="consensus", max_error=0.5))
    texts = tickets(60, 2)["text"].to_list()
    together = model.predict(texts).drop("id")
    with ThreadPoolExecutor(8) as pool:
        alone = pl.concat(pool.map(model.predict, texts)).drop("id")
    assert_frame_equal(alone, together, abs_tol=0.02)
    assert_frame_equal(model.predict(pl.DataFrame({"text": texts})).drop("id"), together)
    assert model.predict([]).schema == model.predict([None]).schema and model.predict([]).is_empty()
    with refused("not_texts"):
        model.predict([("a", "b")])


def test_calibrate_says_when_consensus_would_help(here):
    rows, options = clean(1500, 2), ["--logits-column", "logits", "--classes", ",".join(CLASSES)]
    noise = np.random.default_rng(0).normal(0, 6, (1500, 6))
    worded = rows.with_columns(logits=rows["logits"].to_numpy() + noise, text=pl.format("about {} {}", "label", "id"))
    for each, helps in ((worded, True), (rows, False)):
        each.write_parquet("rows.parquet")
        told = command("calibrate", "--calibration", "rows.parquet", *options).out
        assert ("--predictors consensus would give" in told) == helps


def test_a_rule_that_holds_back_every_row_automates_none(here):
    """Too few rows can show so low a rate of misses, so each class guards the rows of all the others."""
    baseline = auditor.calibrate(clean(600, 2), max_error="5%", require="automation_miss[*]<=0.1%", **LOGGED)
    audit = auditor.audit(clean(200, 3), baseline=baseline, no_pdf=True)
    assert (audit.automation.share, audit.to_frame()["automate"].any()) == (0, False)
