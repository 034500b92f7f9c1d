"""Each planted fault gets its finding, its finding group and its rows; nothing else does."""

from datetime import date, timedelta
from typing import get_args

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.checks.registry import CHECKS
from auditor.core.policy import CheckName
from support.judgements import finding_of, judged, kinds
from support.worlds import CENTRES, CLASSES, LOGGED, checks, clean, draw, off_topic, refused, swapped, table, tagged

ROW = pl.int_range(pl.len())


def queued(result):
    return pl.read_parquet(result.folder / "evidence.parquet").drop_nulls("queue")


def test_a_clean_file_passes(audit):
    result, groups = judged(audit, clean(1200, 3))
    assert (result.verdict, result.change_tested, groups) == ("pass", True, [])
    assert result.predictors[0].coverage == pytest.approx(0.9, abs=0.03)


def test_two_swapped_classes_are_one_story_and_head_the_queue(audit):
    data = swapped(900, 3)
    result, groups = judged(audit, data, review_budget=100)
    pair = {("coverage_dropped",), ("coverage_dropped", "billing"), ("coverage_dropped", "cards")}
    assert checks(result, "fail") == pair | {
        ("accuracy_dropped",),
        ("recall_dropped", "billing"),
        ("recall_dropped", "cards"),
    }
    assert ("label_swap", "billing", "cards") in checks(result)
    assert (kinds(groups), groups[0].classes) == (["label_swap"], ["billing", "cards"])
    queue = queued(result)
    head = queue.head(result.stories[0].review_rows)
    assert queue["queue"].to_list() == list(range(1, 101))
    assert head.height >= 50
    assert data["planted"].gather(head["row"]).all()
    assert {each["label"] for row in head.filter(label="cards")["neighbours_for"] for each in row} == {"cards"}


@pytest.mark.parametrize(("given", "true"), [(0, 1), (1, 0)])
def test_a_one_way_mix_up_is_told_in_its_own_direction(audit, given, true):
    labels, vectors = draw(900, 3)
    vectors += 2 * CENTRES[labels]  # so that the model makes no mistake of its own
    moved = (labels == true) & (np.arange(900) % 2 == 0)
    given_labels = np.where(moved, given, labels)
    swap = finding_of(audit(table(given_labels, vectors, "s3")), "label_swap")
    assert f"labelled {CLASSES[given]} are predicted as {CLASSES[true]}, though none the other way" in swap.message
    nearest, confused = swap.measurements
    assert (nearest.rows, nearest.p_value, confused.p_value) == ((labels < 2).sum(), swap.p_value, None)
    assert (confused.rows, confused.estimate) == ((given_labels == given).sum(), moved.sum() / confused.rows)


def test_off_topic_rows_are_one_story(audit):
    data = off_topic(1200, 3)
    result, groups = judged(audit, data)
    assert kinds(groups) == ["out_of_distribution"]
    assert data["planted"].gather(queued(result).head(result.stories[0].review_rows)["row"]).sum() > 0.85 * 96


def test_off_topic_rows_are_found_without_labels(audit):
    result = audit(off_topic(1200, 3).drop("label", "planted", "channel"))
    assert (result.verdict, result.accuracy) == ("inconclusive", None)
    assert ("unfamiliar_inputs",) in checks(result)


def test_scattered_wrong_labels_are_noise_not_a_swap(audit):
    labels, vectors = draw(2000, 3)
    labels[:160] = np.random.default_rng(0).integers(6, size=160)
    result, groups = judged(audit, table(labels, vectors, "noisy"))
    assert {("label_noise",), ("accuracy_dropped",)} <= checks(result)
    assert (kinds(groups), [story.cause for story in result.stories]) == (["disagreement"], ["unknown"])


def test_one_class_that_drifts_is_named(audit):
    labels, vectors = draw(1500, 3)
    vectors[labels == 2, 2] -= 0.7
    assert ("class_shifted", "login") in checks(audit(table(labels, vectors, "drift")))


def test_a_new_class_mix_is_only_noted(audit):
    result = audit(clean(1200, 3, mix=[0.6, 0.08, 0.08, 0.08, 0.08, 0.08]))
    assert result.verdict == "pass"
    assert [f.classes[0] for f in result.findings if f.check == "class_mix_changed"] == ["billing"]


def test_a_small_burst_of_one_missed_text_does_not_fail_but_is_told(audit):
    burst = pl.concat([swapped(30, 4).filter("planted").drop("planted").head(1)] * 60)
    result = audit(pl.concat([clean(1200, 3), burst]))
    assert (result.verdict, result.flags[3].rows) == ("pass", 60)
    assert "Coverage is below target, but chance" in result.summary
    assert queued(result)["id"].is_unique().all()


@pytest.mark.parametrize(("unknown", "verdict"), [(5, "warn"), (100, "fail")])
def test_unknown_labels_are_uncovered(audit, unknown, verdict):
    data = clean(1000, 3).with_columns(label=pl.when(unknown > ROW).then(pl.lit("fraud")).otherwise("label"))
    result, groups = judged(audit, data)
    assert (result.verdict, result.counts.unknown, result.predictors[0].rows) == (verdict, unknown, 1000)
    assert (kinds(groups), groups[0].classes) == (["unknown_labels"], ["fraud"])
    assert pl.read_parquet(result.folder / "rows.parquet")["label"][0] == "fraud"


def test_overlap_warns_and_then_is_refused(audit):
    result = audit(pl.concat([clean(900, 3), clean(900, 1).head(100)]))
    assert (checks(result), result.flags[4].rows) == ({("calibration_overlap",)}, 100)
    with refused("rows_overlap") as caught:
        audit(clean(1500, 2))
    assert caught.value.values == {"shared": 1500, "rows": 1500}


def test_logged_predictions_that_differ(audit):
    data = clean(400, 3)
    ours = pl.Series(np.array(CLASSES)[data["logits"].to_numpy().argmax(axis=1)])
    assert checks(audit(data.with_columns(served=ours), prediction_column="served")) == set()
    result, groups = judged(audit, data.with_columns(served=ours.reverse()), prediction_column="served")
    assert checks(result) >= {("predictions_differ",), ("accuracy_dropped",)}
    assert kinds(groups) == ["predictions_differ"]
    assert finding_of(result, "predictions_differ").message.startswith(f"{(ours != ours.reverse()).sum()} of 400")


@pytest.mark.parametrize(
    ("rows", "options", "verdict"), [(20, {}, "inconclusive"), (80, {}, "pass"), (80, {"min_rows": 81}, "inconclusive")]
)
def test_too_few_rows_are_inconclusive(audit, rows, options, verdict):
    assert audit(clean(rows, 3), **options).verdict == verdict


@pytest.mark.slow
def test_classes_without_enough_rows_are_untestable_and_can_be_critical(audit, tmp_path):
    calibration = clean(900, 2).filter((pl.col("label") != "other") | (ROW.over("label") < 4))
    folder = auditor.calibrate(calibration, reference=clean(900, 1), out=tmp_path / "few", **LOGGED)
    data = clean(600, 3).filter(pl.col("label") != "login")
    classes = {each.label: each for each in audit(data, baseline=folder).predictors[1].classes}
    assert [name for name, each in classes.items() if each.status == "untestable"] == ["login", "other"]
    assert (classes["other"].calibration_rows_needed, classes["other"].coverage) == (5, 1)
    assert classes["login"].audited_rows_needed > 1
    assert audit(data, baseline=folder, critical_classes="login").verdict == "inconclusive"
    assert audit(data, baseline=folder, critical_classes="other").verdict == "inconclusive"
    assert audit(data, baseline=folder, critical_classes="cards", severity={"class_vanished": "info"}).verdict == "pass"
    with refused("unknown_critical_class") as caught:
        audit(data, critical_classes="card")
    assert 'Did you mean "cards"' in str(caught.value)


@pytest.mark.slow
def test_severity_and_waivers(audit):
    data, today = swapped(900, 3), date.today()
    quiet = dict.fromkeys(
        ["label_swap", "class_underserved", "class_shifted", "label_noise", "accuracy_dropped", "recall_dropped"],
        "info",
    )
    assert audit(data, severity=quiet | {"coverage_dropped": "warn"}).verdict == "warn"

    def verdict(days, *classes):
        waiver = {"check": "coverage_dropped", "reason": "known", "owner": "Ada", "expires": today + timedelta(days)}
        result = audit(data, severity=quiet, waivers=[waiver | {"class": name} for name in classes])
        return result.verdict, sum(f.waiver is not None for f in result.findings)

    assert verdict(2, None, "billing", "cards") == ("pass", 3)
    assert verdict(2, None, "billing") == ("fail", 2)
    assert verdict(-2, "*") == ("fail", 3)


def test_slices_find_the_group_and_the_week(audit):
    labels, vectors = draw(1800, 3)
    row = np.arange(1800)
    broken = (row % 3 == 1) & (row >= 1500)
    data = table(np.where(broken, (labels + 1) % 6, labels), vectors, "sliced")
    data = data.with_columns(day=pl.date(2026, 1, 5) + pl.duration(days=ROW // 300 * 7 + ROW % 7))
    result = audit(data, slice_column=["channel", "day"])
    assert {f.slice for f in result.findings if f.slice} == {"channel=app", "day=2026-02-09"}
    channel, day = result.slices
    rows = pl.read_parquet(result.folder / "rows.parquet").select(
        pl.col("prediction_set").list.contains(pl.col("label"))
    )
    assert (channel.groups[0].covered, channel.groups[0].calibration_rows) == (rows[1::3].sum().item(), 500)
    assert (day.over_time, [group.rows for group in day.groups]) == (True, [300] * 6)


def test_a_class_that_the_calibration_rows_lack_cannot_hide_a_fall(audit, tmp_path):
    calibration = clean(900, 2).filter(pl.col("label") != "cards")
    folder = auditor.calibrate(calibration, reference=clean(900, 1), out=tmp_path / "lacking", **LOGGED)
    data = clean(600, 3).with_columns(label=pl.when(ROW < 200).then(pl.lit("cards")).otherwise("label"))
    assert ("coverage_dropped",) in checks(audit(data, baseline=folder), "fail")


def test_a_class_without_calibration_rows_needs_some_and_no_retraining(audit, tmp_path):
    folder = auditor.calibrate(clean(900, 2).filter(pl.col("label") != "cards"), out=tmp_path / "lacking", **LOGGED)
    result, groups = judged(audit, clean(600, 3), baseline=folder)
    assert (kinds(groups)[0], groups[0].classes, result.stories[0].cause) == ("uncalibrated", ["cards"], "data")
    assert result.next_step == groups[0].kind.action


def test_a_pass_by_policy_does_not_say_that_nothing_was_found(audit):
    result = audit(swapped(600, 3), severity={check.name: "info" for check in CHECKS})
    assert (result.verdict, result.summary.split(",")[0]) == ("pass", "There are findings")


@pytest.mark.slow
def test_texts_that_fit_less_clearly_are_found_with_or_without_labels(audit):
    labels, vectors = draw(1200, 3)
    vectors[:, :6] -= 0.5 * np.eye(6)[labels]
    data = table(labels, vectors, "faint").drop("channel")
    for each in (data, data.drop("label")):
        assert ("credibility_shift",) in checks(audit(each))


@pytest.mark.slow
@pytest.mark.parametrize("predictors", ["knn/clustered", "opt-entmax"])
def test_predictors_that_spend_calibration_rows_keep_the_promise_and_catch_a_swap(audit, tmp_path, predictors):
    options = {"reference": clean(900, 1), "predictors": predictors, "out": tmp_path / "b", **LOGGED}
    folder = auditor.calibrate(clean(3000, 2), **options)
    result = audit(clean(2000, 3), baseline=folder)
    assert (result.verdict, result.predictors[0].coverage > 0.88) == ("pass", True)
    assert f"{result.predictors[0].name}/{result.predictors[0].calibration}".startswith(predictors)
    assert ("coverage_dropped",) in checks(audit(swapped(900, 3), baseline=folder), "fail")


def test_the_summary_names_a_class_that_dropped_though_a_title_has_that_word(here):
    def rows(seed, invisible=0.0):
        return tagged(1500, seed, invisible, names=["model", "b", "c", "d", "e"])

    options = {"calibration": rows(2), "logits_column": "scores", "multi_label": True, "no_pdf": True}
    result = auditor.audit(rows(3, invisible=0.8), **options)
    assert ("recall_dropped", "model") in checks(result, "fail")
    assert "for model." in result.summary


def test_the_settings_know_every_check():
    assert sorted(check.name for check in CHECKS) == sorted(get_args(CheckName))
