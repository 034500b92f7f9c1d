"""Whatever the report says twice, it says alike."""

import re

import numpy as np
import polars as pl
import pytest
from audits import Page, audited, class_names, logged
from worlds import clean, draw, off_topic, table

import auditor
from auditor.phrases import count, percent
from auditor.report import words
from auditor.report.view import SCREEN, ReportView
from auditor.review.evidence import read_evidence


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("facts")
    return audited(
        folder, class_names(8), weeks=2, slice_column="channel", require=["coverage>=0.85", "recall[*]>=0.7"]
    )


def test_coverage_is_the_first_predictors_unless_another_is_named(result):
    first = result.predictors[0]
    by_class = {each.label: each for each in first.classes}
    quoting = [
        each
        for each in result.findings
        if each.message.startswith("Coverage") and each.check != "requirement_broken" and not each.slice
    ]
    assert len(quoting) > 2
    for finding in quoting:
        own = by_class[finding.classes[0]] if finding.classes else first
        assert f"{percent(own.coverage)} (" in finding.message or re.search(r"under the \w+ \w+ sets", finding.message)


def test_the_class_table_adds_up_to_page_one(result):
    shown = ReportView(result, [], "", SCREEN).classes
    assert {row.summary.predictor for row in shown} != {0}
    assert sum(row.measured.covered for row in shown) == result.predictors[0].covered


def test_a_class_is_never_both_worse_and_maybe_not_new(tmp_path):
    for swapped in (2, 6):
        result = audited(tmp_path, class_names(8), swapped=swapped, sizes=14)
        unsure = {each.classes[0] for each in result.findings if "may not be new" in each.message and each.classes}
        assert not unsure & {each.label for each in result.classes if each.group == "newly_below"}


def test_a_story_is_new_or_continuing_and_never_both(result):
    text = Page(result).text
    new, _, continuing = (
        text.partition("Findings, against the run before")[2].partition("No longer found")[0].partition("Continuing")
    )
    for story in result.stories:
        assert (story.title in new, story.title in continuing) == tuple(
            words.story_trend(result, story) == each for each in ("new", "continuing")
        )


def test_a_heading_counts_the_rows_under_it_and_every_flag_offered_is_defined(result):
    page, view = Page(result), ReportView(result, read_evidence(result.folder), "", SCREEN)
    for group in view.row_groups:
        assert f"{group.title} {count(len(group.shown), 'row')} here" in page.text
    offered = re.findall(
        r'<option value="(\w+)">', page.source.partition('aria-label="Flag"')[2].partition("</select>")[0]
    )
    assert offered and set(offered) <= words.FLAG_MEANINGS.keys()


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
        "under the target, but" in text,
        "between these groups" in text or "These groups differ" in text,
    ) == ("undecided", True, True)


def test_the_blind_spot_is_the_lowest_figure_of_the_class_table(result):
    lowest = min(each.unnoticed_coverage for each in result.classes if each.unnoticed_coverage)
    assert f"could fall to {percent(lowest, 0)} coverage unnoticed" in result.blind_spot
    assert result.blind_spot in result.limits


def test_page_one_has_none_of_the_words_that_readers_stumble_on(tmp_path):
    rows = logged(["3", "19", "7"], 200, 3, swapped=2).drop("text")
    options = {"logits_column": "logits", "classes": ["3", "19", "7"], "out": tmp_path, "no_pdf": True}
    result = auditor.audit(rows, calibration=logged(["3", "19", "7"], 200, 2).drop("text"), **options)
    page_one = (
        Page(result)
        .text.partition("1 Coverage by class A good")[0]
        .rpartition("Sign-off")[2]
        .rpartition("Classifier audit")[2]
    )
    assert "class 3 and class 19" in page_one
    assert not re.search(r"on a scale|not an estimate|\btexts?\b|does not pass|not stated| --\w", page_one)


def test_names_that_share_a_long_start_keep_the_part_that_differs():
    labels = [
        f"support/payments/cards/physical/delivery/{end}/standard/domestic/first/class" for end in ("late", "lost")
    ]
    assert [
        end in words.shortened_name(label, labels, 30) for label, end in zip(labels, ("late", "lost"), strict=True)
    ] == [True, True]
