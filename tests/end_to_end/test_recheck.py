"""A recheck, from `sample AUDIT` to the figures and the verdict that rest on its trusted labels."""

import re
import shlex

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import auditor
from auditor.auditing.reopen import load_result
from support.audits import Page
from support.rechecks import filled, mislabelled, recheck
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import (
    CLASSES,
    FRAUD,
    LOGGED,
    TAGS,
    as_lists,
    as_table,
    checks,
    clean,
    command,
    off_topic,
    payments,
    refused,
    swapped,
    tagged,
)

RULE = "accuracy>=90%"


def degraded(frame, share, seed=0):
    """This share of the rows keeps its label, and gets the model's output for a row of another class."""
    others = frame.select("logits", "embedding").sample(frame.height, shuffle=True, seed=seed)
    is_hit = pl.Series(np.random.default_rng(seed + 100).random(frame.height) < share * 6 / 5)
    return frame.with_columns(pl.when(is_hit).then(others[name]).otherwise(name).alias(name) for name in others.columns)


def rechecked_rows(result):
    rows = pl.read_parquet(result.folder / "rows.parquet")
    return rows.filter(pl.col("trusted_label").is_not_null())


def weighted(rows, condition):
    return rows.select(pl.col("trusted_weight").filter(condition).sum() / pl.sum("trusted_weight")).item()


@pytest.fixture(scope="module")
def noisy(baseline, tmp_path_factory):
    """A healthy model's rows with 10% of the labels wrong: the truth, the data, and the audits before and after."""
    folder, truth = tmp_path_factory.mktemp("noisy"), clean(1200, 5)
    options = {"baseline": baseline, "no_pdf": True, "require": RULE, "slice_column": "channel"}
    data = mislabelled(truth, 0.1)
    first = auditor.audit(data, out=folder / "first", **options)
    sheet = recheck(first, truth)
    return truth, data, first, sheet, auditor.audit(data, labels=[sheet], out=folder / "second", **options)


def test_wrong_labels_fail_a_healthy_model_until_they_are_rechecked(noisy):
    _, _, first, _, second = noisy
    assert (first.verdict, first.label_quality.rechecked, first.trusted_counts) == ("fail", None, None)
    assert (second.verdict, second.stories[0].cause) == ("warn", "labels")
    overall = {finding.check: finding.recheck for finding in second.findings if not finding.classes and finding.counts}
    assert (overall["coverage_dropped"], overall["broken_on_first_labels"]) == ("overturned", "overturned")
    assert second.amendment is None
    assert not second.requirements[0].fails


def test_the_next_step_gives_the_command_once_for_all_failures(audit):
    result = audit(pl.concat([swapped(600, 4), off_topic(600, 5, share=0.3)]))
    first, second = (story.action for story in result.stories if story.severity == "fail")
    assert ("auditor.sample(" in first, "same recheck" in second) == (True, True)
    assert result.next_step.count("auditor.sample(") == 1


def test_the_sheet_is_blind_and_stands_for_the_whole_file(noisy, tmp_path):
    _, data, first, sheet, _ = noisy
    issued = pl.read_parquet(auditor.sample(first, out=tmp_path / "again.parquet"))
    assert issued.columns == ["id", "text", "label", "weight", "sample"]
    assert (issued.height, issued["label"].count()) == (100, 0)
    assert issued["id"].equals(sheet["id"])
    assert issued["weight"].sum() == pytest.approx(data.height, rel=0.03)


def test_stated_figures_are_the_weighted_ones_of_the_trusted_labels(noisy):
    _, data, _, sheet, result = noisy
    rows, trusted = rechecked_rows(result), pl.col("trusted_label")
    assert dict(rows.select("id", "trusted_weight").rows()) == pytest.approx(dict(sheet.select("id", "weight").rows()))
    assert pl.read_parquet(result.folder / "rows.parquet")["label"].equals(data["label"])
    assert (result.counts.labelled, result.trusted_counts.labelled) == (1200, 100)
    assert result.accuracy == result.requirements[0].estimate
    assert result.accuracy == pytest.approx(weighted(rows, trusted == pl.col("predicted")))
    for predictor in result.predictors:
        sets = pl.col(f"set:{predictor.name}/{predictor.calibration}")
        assert predictor.coverage == pytest.approx(weighted(rows, sets.list.contains(trusted)))
    for summary in result.classes:
        of_class = rows.filter(trusted_label=summary.label)
        assert summary.recall == pytest.approx(weighted(of_class, pl.col("predicted") == summary.label))
    for group in result.slices[0].groups:
        in_group = rows.filter(pl.col("slice:channel") == group.value)
        assert group.coverage == pytest.approx(weighted(in_group, pl.col("prediction_set").list.contains(trusted)))
    weights, truth = rows["trusted_weight"], rows["trusted_label"]
    assert result.macro_f1 == pytest.approx(f1_score(truth, rows["predicted"], average="macro", sample_weight=weights))
    odds = np.exp(data["logits"][rows["row"]].to_numpy().astype(float))
    indices = truth.replace_strict(CLASSES, range(len(CLASSES)))
    auc = roc_auc_score(indices, odds / odds.sum(axis=1, keepdims=True), multi_class="ovr", sample_weight=weights)
    assert result.auc == pytest.approx(auc, abs=1e-4)


def test_the_error_rate_is_the_weighted_share_of_overturned_labels(noisy):
    truth, data, _, _, result = noisy
    rows, is_wrong, quality = rechecked_rows(result), pl.col("label") != pl.col("trusted_label"), result.label_quality
    assert (quality.rechecked, quality.overturned) == (100, rows.filter(is_wrong).height)
    assert quality.error_rate == pytest.approx(weighted(rows, is_wrong))
    assert quality.low < (data["label"] != truth["label"]).mean() < quality.high
    by_class = {error.label: error.estimate for error in quality.classes}
    assert by_class == pytest.approx({name: weighted(rows.filter(label=name), is_wrong) for name in CLASSES})


@pytest.mark.parametrize("name", ["report.html", "summary.md"])
def test_every_report_says_whether_its_labels_were_rechecked(noisy, name):
    before, after = ((audit.folder / name).read_text(encoding="utf-8") for audit in (noisy[2], noisy[4]))
    assert ("not rechecked" in before, "not rechecked" in after, "100 trusted labels" in after) == (True, False, True)


def test_a_test_of_the_first_labels_does_not_pass_for_one_of_the_trusted_labels(noisy):
    before, after = Page(noisy[2]).text, Page(noisy[4]).text
    assert ("Predictor Coverage n Calibration rows" in before, "Predictor Calibration rows" in after) == (True, True)
    assert ("p-value, first labels" in before, "p-value, first labels" in after) == (False, True)


def test_label_error_is_a_rule_overall_by_class_and_by_slice(noisy, audit):
    _, data, _, sheet, _ = noisy
    rules = ["label_error<=2%", "label_error<=40%", "label_error[cards]<=99%", "label_error<=90% by channel"]
    result = audit(data, labels=[sheet], require=rules)
    strict, loose, of_class, *by_slice = result.requirements
    rows, is_wrong, quality = rechecked_rows(result), pl.col("label") != pl.col("trusted_label"), result.label_quality
    assert (strict.status, loose.status, result.verdict, result.stories[0].cause) == ("broken", "met", "fail", "labels")
    assert (strict.estimate, strict.low, strict.high) == (quality.error_rate, quality.low, quality.high)
    assert of_class.estimate == pytest.approx(weighted(rows.filter(label="cards"), is_wrong))
    for requirement in by_slice:
        in_slice = rows.filter("channel=" + pl.col("slice:channel") == requirement.slice)
        assert requirement.estimate == pytest.approx(weighted(in_slice, is_wrong))


def test_a_rule_on_label_error_is_never_met_without_a_recheck(audit):
    result = audit(clean(300, 5), require="label_error<=5%")
    assert (result.verdict, result.requirements[0].status, result.requirements[0].rows) == ("warn", "undecided", 0)
    assert "sample(" in result.next_step


def test_a_real_drop_still_fails_and_is_put_down_to_the_model(audit):
    truth = degraded(clean(1200, 6), 0.15)
    data = mislabelled(truth, 0.05)
    result = audit(data, labels=[recheck(audit(data), truth)], require=RULE)
    assert (result.verdict, result.stories[0].cause, result.requirements[0].status) == ("fail", "model", "broken")


@pytest.mark.parametrize("options", [{}, {"require": "accuracy>=93%", "severity": {"coverage_dropped": "info"}}])
def test_a_tiny_recheck_cannot_make_a_failure_vanish(audit, options):
    data = degraded(clean(1200, 6), 0.09)
    first = audit(data, **options)
    result = audit(data, labels=[recheck(first, data, rows=4)], **options)
    assert (first.verdict, result.verdict) == ("fail", "inconclusive")
    assert "sample(" in result.next_step


@pytest.mark.slow
def test_a_recheck_finds_a_drop_that_the_first_labels_hide(audit):
    truth = degraded(clean(1200, 7), 0.3)
    predicted = pl.Series(CLASSES).gather(truth["logits"].to_numpy().argmax(axis=1))
    data = mislabelled(truth.with_columns(label=predicted), 0.05)
    first = audit(data)
    result = audit(data, labels=[recheck(first, truth, rows=200)])
    assert (first.verdict != "fail", result.verdict) == (True, "fail")
    assert ("trusted_accuracy_dropped",) in checks(result, "fail")


def test_first_labels_that_the_recheck_corrected_are_refused(noisy, audit):
    truth, data, _, sheet, _ = noisy
    for changed in (truth, data.drop("label")):
        with refused("first_labels_changed"):
            audit(changed, labels=[sheet])


def test_an_empty_sheet_is_refused_and_a_half_filled_one_is_judged_strictly(noisy, audit):
    _, data, _, sheet, _ = noisy
    with refused("recheck_without_labels"):
        audit(data, labels=[sheet.with_columns(label=pl.lit(None, pl.String))])
    result = audit(data, labels=[sheet.with_columns(pl.when(pl.int_range(pl.len()) < 50).then("label"))], require=RULE)
    assert (result.label_quality.rechecked, result.trusted_counts.missing) == (50, 0)
    assert result.requirements[0].confidence == result.label_quality.confidence == 0.999


def test_rows_that_the_judge_skips_widen_the_bounds_and_a_mistyped_label_is_named(noisy, audit):
    _, data, _, sheet, whole = noisy
    position = pl.int_range(pl.len())
    label = pl.when(position == 20).then(pl.lit("biling")).when(position >= 10).then("label").alias("label")
    result = audit(data, labels=[sheet.with_columns(label)])
    assert result.trusted_counts.missing == 10
    assert result.label_quality.high > whole.label_quality.high + 0.03
    assert {("labels_missing",), ("unknown_labels", "biling")} <= checks(result)


@pytest.mark.slow
def test_a_further_recheck_draws_other_rows_and_adds_to_the_first(noisy, audit):
    truth, data, _, sheet, once = noisy
    further = recheck(once, truth, rows=150, name="further")
    assert not set(further["id"]) & set(sheet["id"])
    twice = audit(data, labels=[further, sheet], require=RULE)
    assert (twice.label_quality.rechecked, twice.requirements[0].confidence) == (250, 0.99)
    assert rechecked_rows(twice)["trusted_weight"].sum() == pytest.approx(1200, rel=0.03)
    with refused("earlier_labels_missing"):
        audit(data, labels=[further])
    every_row = audit(data, labels=[sheet, recheck(once, truth, rows=2000, name="rest")])
    assert every_row.label_quality.error_rate == pytest.approx((data["label"] != truth["label"]).mean())
    with refused("all_rechecked"):
        recheck(every_row, truth, name="none")


@pytest.mark.slow
def test_the_offered_commands_lead_from_a_sampled_month_to_a_verified_recheck(here):
    auditor.calibrate(payments(3000, 1), out="baseline", require="recall[fraud]>=50%", **FRAUD)
    truth = payments(4000, 2)
    truth.drop("label").write_parquet("may.parquet")
    drawn = pl.read_parquet(auditor.sample("may.parquet", baseline="baseline", out="first.parquet"))
    first = filled(drawn, mislabelled(truth, 0.08, classes=FRAUD["classes"]))
    first.with_columns(pl.when(pl.int_range(pl.len()) >= 5).then("label")).write_parquet("first.parquet")
    options = "--baseline baseline --labels first.parquet --no-pdf --history history --period 2026-05 --out may"
    assert command("run", "may.parquet", *options.split()).status == 1
    advice = load_result(here / "may").next_step
    _, *arguments = shlex.split(re.search("`(.+?)`", advice)[1])
    drawing = command(*arguments)
    sheet = filled(pl.read_excel(arguments[-1]), truth)
    assert set(first["id"][:5]) <= set(sheet["id"])  # the blanks
    sheet.write_excel(arguments[-1])
    assert command(*shlex.split(drawing.out.split("Then: ")[1])[1:]).status == 0
    result = load_result(here / "may")
    assert (result.verdict, result.counts.missing, result.trusted_counts.missing) == ("warn", 5, 0)
    assert [(run.period, run.rechecked) for run in result.history.looks] == [("2026-05", sheet.height)]
    assert auditor.verify("may")
    weights = pl.read_parquet("may/rows.parquet")["trusted_weight"]
    assert weights.sum() == pytest.approx(4000, rel=0.15)


@pytest.mark.slow
def test_a_history_pools_a_requirement_only_over_runs_of_one_kind(audit, tmp_path):
    options, pooled = {"history": tmp_path / "history", "require": RULE}, []
    for month, is_rechecked in enumerate([False, True, False, True], 1):
        truth = clean(500, 20 + month)
        data, options["period"] = mislabelled(truth, 0.1, month), f"2026-0{month}"
        result = audit(data, f"m{month}", **options)
        if is_rechecked:
            result = audit(data, f"m{month}", labels=[recheck(result, truth, name=f"r{month}")], **options)
        pooled.append(result.requirements[0].pooled)
    assert [each.periods for each in pooled] == [1, 1, 2, 2]
    assert pooled[2].high < 0.9 < pooled[3].estimate
    assert "2 rechecked runs" in (result.folder / "summary.md").read_text(encoding="utf-8")


def test_multi_label(audit_tags):
    truth = tagged(900, 3)
    flips = np.random.default_rng(0).random((900, len(TAGS))) < 0.03
    data = truth.with_columns(labels=as_lists(as_table(truth["labels"]) ^ flips))
    result = audit_tags(data, labels=[recheck(audit_tags(data), truth, column="labels")])
    rows, weights = rechecked_rows(result), rechecked_rows(result)["trusted_weight"].to_numpy()
    first, trusted, predicted, sets = (
        as_table(rows[name]) for name in ("label", "trusted_label", "predicted", "prediction_set")
    )
    assert result.label_quality.error_rate == pytest.approx(np.average((first != trusted).any(axis=1), weights=weights))
    by_label = dict(zip(TAGS, weights @ (first & ~trusted) / (weights @ first), strict=True))
    assert {error.label: error.estimate for error in result.label_quality.classes} == pytest.approx(by_label)
    assert result.micro.recall == pytest.approx((weights @ (trusted & predicted)).sum() / (weights @ trusted).sum())
    assert result.predictors[0].coverage == pytest.approx(
        (weights @ (trusted & sets)).sum() / (weights @ trusted).sum()
    )


def test_without_a_baseline_a_rule_that_wrong_labels_break_is_not_failed(tmp_path):
    truth, options = clean(900, 8), {"no_pdf": True, "require": "accuracy>=88%", "out": tmp_path / "audit", **LOGGED}
    data = mislabelled(truth, 0.15)
    first = auditor.audit(data, **options)
    result = auditor.audit(data, labels=[recheck(first, truth)], **options)
    assert (first.mode, first.verdict, result.verdict, result.stories[0].cause) == ("folds", "fail", "warn", "labels")


def test_a_redacted_recheck_holds_no_text(audit, tmp_path):
    truth = clean(400, 9)
    data = mislabelled(truth, 0.1)
    sheet = recheck(audit(data, redact=True), truth, rows=50)
    assert sheet.get_column("text", default=pl.Series([None])).count() == 0
    pasted = sheet.with_columns(
        pl.when(pl.int_range(pl.len()) == 3).then(pl.lit(truth["text"][0])).otherwise("label").alias("label")
    )
    result = audit(data, "second", labels=[pasted], redact=True)
    assert result.label_quality.rechecked == 50
    assert rechecked_rows(result).filter(pl.col("trusted_label").str.contains("secret")).is_empty()
    for name in ("result.json", "report.html", "summary.md", "junit.xml"):
        assert "secret" not in (result.folder / name).read_text(encoding="utf-8")


def test_labels_that_cannot_represent_the_file_and_no_labels_are_not_rechecked(audit):
    data = clean(900, 10)
    with refused("nothing_to_recheck"):
        recheck(audit(data.drop("label")), data)
    with refused("labels_not_representative"):
        recheck(audit(data.with_columns(pl.when(pl.col("label").is_in(["cards", "login"])).then("label"))), data)


def test_without_a_model_a_recheck_counts_the_wrong_labels(here):
    encoder, truth = tiny_checkpoint(here / "encoder"), tickets(400, 3).with_row_index("id")
    data = tickets(400, 3, wrong=80).with_row_index("id")
    options = {"encoder": encoder, "no_pdf": True, "out": here / "audit"}
    first = auditor.audit(data, **options)
    assert first.label_quality.recheck_command in (first.folder / "summary.md").read_text().replace("\\", "")
    sheet = recheck(first, truth, rows=150)
    result = auditor.audit(data, labels=[sheet], **options)
    assert result.label_quality.low < 0.2 < result.label_quality.high
    assert (result.mode, checks(result) - {("uninformative",)}) == ("labels", {("labels_wrong",)})
    assert sum(summary.first_labels for summary in result.classes) == 400
    assert "model" not in (result.folder / "summary.md").read_text().lower()
    ruled = auditor.audit(data, labels=[sheet], require="label_error<=5%", **options)
    assert (ruled.verdict, ruled.stories[0].cause) == ("fail", "labels")
    assert "label_error ≤ 5%" in (ruled.folder / "report.html").read_text(encoding="utf-8")


def test_tied_votes_are_rechecked_first_and_then_no_longer_missing(audit):
    truth = clean(300, 11)
    second = mislabelled(truth, 0.1).with_columns(annotator=pl.lit("b"))
    votes = pl.concat([truth.with_columns(annotator=pl.lit("a")), second])
    ties = set(truth.filter(truth["label"] != second["label"])["id"])
    first = audit(votes)
    assert (first.label_quality.disputed, "sample(" in first.next_step) == (len(ties), True)
    sheet = recheck(first, truth, rows=80)
    assert ties <= set(sheet["id"])
    result = audit(votes, labels=[sheet])
    assert (result.label_quality.compared, result.label_quality.error_rate) == (80 - len(ties), 0)
    assert ("labels_missing",) not in checks(result)
