"""Whatever the report says twice, it says alike."""

import re

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.auditing.evidence.rows import read_evidence
from auditor.core.phrases import count, percent
from auditor.report import requirement_table as rule_words
from auditor.report import words
from auditor.report.capacity import SCREEN
from auditor.report.listed_rows import ListedRows
from auditor.report.summary import Summary
from auditor.report.tasks import FLAG_MEANINGS
from auditor.report.view import ReportView
from support.audits import Page, audited, class_names, logged
from support.worlds import clean, draw, off_topic, swapped, table


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("facts")
    return audited(
        folder, class_names(8), weeks=2, slice_column="channel", require=["coverage>=0.85", "recall[*]>=0.7"]
    )


def test_a_findings_coverage_is_that_of_the_predictor_that_it_names_or_else_the_first(result):
    checked = 0
    for finding in result.findings:
        if finding.check in ("coverage_dropped", "class_underserved"):
            named = [
                each for each in result.predictors if f"the {each.name}/{each.calibration} sets" in finding.message
            ]
            predictor = (named or result.predictors)[0]
            by_class = {each.label: each for each in predictor.classes}
            own = by_class[finding.classes[0]] if finding.classes else predictor
            assert f"{percent(own.coverage)} ({own.covered} of {own.rows})" in finding.message
            checked += 1
    assert checked > 2


def test_every_count_of_rows_is_that_of_the_row_table(result):
    rows = pl.read_parquet(result.folder / "rows.parquet")
    for flag in result.flags:
        assert flag.rows == rows["flags"].list.contains(flag.name).sum() == result.row_counts[f"flag:{flag.name}"]
    for index, each in enumerate(result.classes):
        assert result.row_counts[f"label={index}"] == (rows["label"] == each.label).sum()
    swapped = result.stories[0].classes
    crossed = rows.filter(pl.col("label").is_in(swapped), pl.col("predicted").is_in(swapped))
    assert result.row_counts["story:0"] == (crossed["label"] != crossed["predicted"]).sum() > 0


def test_a_rows_reason_agrees_with_the_models_answer(result):
    checked = 0
    for row in read_evidence(result.folder):
        for answer in re.findall(r"[Tt]he model predicts (\w+)", row.reason):
            assert answer == row.predicted
            checked += 1
        if "agrees" in row.reason:
            assert row.label == row.predicted
    assert checked > 20


def test_a_status_agrees_with_the_range_beside_it_or_says_why_not(audit):
    rules = [f"accuracy{sign}{target}" for sign in (">=", "<=") for target in (0.9, 0.93, 0.95, 0.97)]
    requirements = audit(swapped(900, 3), require=[*rules, "recall[*]>=0.6", "recall[*]>=0.95 by channel"]).requirements
    for each in requirements:
        clear = each.low >= each.target if each.at_least else each.high <= each.target
        outside = not each.low <= each.target <= each.high
        explained = any("among this many" in remark for remark in rule_words.remarks(each))
        assert (each.status == "met", each.status == "broken" or explained) == (clear, outside and not clear)
    assert {each.status for each in requirements} == {"met", "broken", "undecided"}


def test_the_class_table_adds_up_to_page_one(result):
    shown = ReportView(result, Summary(result), [], SCREEN).classes
    assert {row.summary.predictor for row in shown} != {0}
    assert sum(row.measured.covered for row in shown) == result.predictors[0].covered


def test_a_class_is_never_both_worse_and_maybe_not_new(tmp_path):
    for classes in (2, 6):
        result = audited(tmp_path, class_names(8), swapped=classes, sizes=14)
        unsure = {each.classes[0] for each in result.findings if "may not be new" in each.message and each.classes}
        assert not unsure & {each.label for each in result.classes if each.group == "newly_below"}


def test_a_story_is_new_or_continuing_and_never_both(result):
    text = Page(result).text
    new, _, continuing = (
        text.partition("Findings, compared with the previous run")[2]
        .partition("No longer found")[0]
        .partition("Continuing")
    )
    for group in Summary(result).findings:
        assert (group.title in new, group.title in continuing) == (group.trend == "new", group.trend == "continuing")


def test_a_heading_counts_the_rows_under_it_and_every_flag_offered_is_defined(result):
    page, listed = Page(result), ListedRows(result, read_evidence(result.folder), SCREEN)
    for title, rows in listed.groups.items():
        assert f"{title} {count(len(rows), 'row')} listed here" in page.text
    offered = {key.removeprefix("flag:") for key in listed.filters()["flag"][1]}
    assert offered == {each.name for each in result.flags if each.rows} and offered <= FLAG_MEANINGS.keys()


def test_the_sheet_is_not_filled_up_to_its_budget(audit):
    rows = clean(600, 4).with_columns(label=pl.when(pl.int_range(pl.len()) < 300).then("label"))
    queue = pl.read_parquet(audit(rows).folder / "evidence.parquet").drop_nulls("queue")
    assert 0 < queue.height < 200
    assert "plain" not in queue["kind"]
    assert not queue.filter(group="Labels that the model doubts")["label"].null_count()


def test_chance_gives_as_many_unfamiliar_rows_with_labels_as_without(audit):
    rows = off_topic(1200, 3).drop("planted", "channel")
    results = [audit(each) for each in (rows, rows.drop("label"))]
    assert results[0].flags[0] == results[1].flags[0]
    messages = {each.message for result in results for each in result.findings if each.check == "unfamiliar_inputs"}
    assert len(messages) == 1 and f"About {results[0].flags[0].expected:.0f} would" in messages.pop()


def test_a_slice_wholly_under_the_target_says_why_that_is_no_finding(audit):
    labels, vectors = draw(2400, 3)
    rows = table(np.where(np.arange(2400) % 60 == 1, (labels + 1) % 6, labels), vectors, "sliced")
    result = audit(rows, slice_column="channel")
    (group,) = [each for each in result.slices[0].groups if each.high < 0.9]
    text = Page(result).text
    assert (
        group.status,
        "Low, but no finding" in text,
        "between these groups" in text,
    ) == ("undecided", True, True)


def test_the_blind_spot_is_the_lowest_figure_of_the_class_table(result):
    lowest = min(each.unnoticed_coverage for each in result.classes if each.unnoticed_coverage)
    assert f"drop to {percent(lowest, 0)} " in result.blind_spot
    assert result.blind_spot in result.limits


def test_page_one_has_none_of_the_words_that_readers_stumble_on(tmp_path):
    rows = logged(["3", "19", "7"], 200, 3, swapped=2).drop("text")
    options = {"logits_column": "logits", "classes": ["3", "19", "7"], "out": tmp_path, "no_pdf": True}
    result = auditor.audit(rows, calibration=logged(["3", "19", "7"], 200, 2).drop("text"), **options)
    page_one = Page(result).text.partition("Sign-off")[0].rpartition("Classifier audit")[2]
    assert "class 3 and class 19" in page_one
    assert not re.search(r"on a scale|not an estimate|\btexts?\b|does not pass|not stated| --(?!labels)\w", page_one)
    assert not re.search(r"promised|blind|fair labels|sets hold", page_one)


def test_names_that_share_a_long_start_keep_the_part_that_differs():
    labels = [
        f"support/payments/cards/physical/delivery/{end}/standard/domestic/first/class" for end in ("late", "lost")
    ]
    assert [
        end in words.shortened_name(label, labels, 30) for label, end in zip(labels, ("late", "lost"), strict=True)
    ] == [True, True]
