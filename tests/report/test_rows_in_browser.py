"""The table of rows in Chromium: its filters, its headings, printing, and a phone's width."""

import re

import polars as pl
import pytest

import auditor
from support.audits import audited, class_names
from support.worlds import as_lists, as_table, tagged

pytestmark = pytest.mark.tools
SECTIONS = """() => [...document.querySelectorAll("#row-table tbody")].map((body) => ({
  heading: body.querySelector(".group")?.checkVisibility() ? body.querySelector(".group").innerText : null,
  rows: [...body.querySelectorAll("tr:not(.group)")].filter((row) => row.checkVisibility()).length,
})).filter((section) => section.heading !== null)"""


@pytest.fixture(scope="module")
def single_label(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("rows"), class_names(12), swapped=4, review_budget=40)


@pytest.fixture(scope="module")
def multi_label(tag_baseline, tmp_path_factory):
    rows = tagged(700, 3)
    truth = as_table(rows["labels"])
    truth[:60, 0] ^= True
    options = {"baseline": tag_baseline, "out": tmp_path_factory.mktemp("tags"), "no_pdf": True}
    return auditor.audit(rows.with_columns(labels=as_lists(truth)), **options)


def opened(browser, result, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((result.folder / "report.html").as_uri())
    return page, pl.read_parquet(result.folder / "rows.parquet")


def choose(page, **filters):
    """Returns the ids that the table shows under only these filters, and what it says of their number."""
    form = page.locator("[data-table=row-table]")
    form.get_by_role("button", name="Clear").click()
    for name, option in filters.items():
        form.locator(f"select[name={name}]").select_option(label=option)
    ids = page.locator("#row-table tr:not([hidden]) small [data-search]").all_text_contents()
    return set(ids), form.locator("output").inner_text()


def assert_shows_the_first_of(shown, rows):
    ids, stated = shown
    assert ids and ids <= set(rows["id"])
    assert stated == (
        f"all {len(ids)} rows" if len(ids) == rows.height else f"the first {len(ids)} of {rows.height} rows"
    )


def assert_headings_count_their_rows(page):
    sections = page.evaluate(SECTIONS)
    assert [int(re.search(r"(\d+) rows? listed here", each["heading"])[1]) for each in sections] == [
        each["rows"] for each in sections
    ]
    return sections


def test_rows_can_be_reached_by_prediction_confusion_and_reason(browser, single_label):
    page, rows = opened(browser, single_label)
    first, second = class_names(2)
    assert_shows_the_first_of(choose(page, predicted=second), rows.filter(predicted=second))
    assert_shows_the_first_of(choose(page, pair=f"{first} → {second}"), rows.filter(label=first, predicted=second))
    uncovered = rows.filter(~pl.col("prediction_set").list.contains(pl.col("label")))
    assert_shows_the_first_of(choose(page, reason="Label not in the prediction set"), uncovered)


def test_missing_labels_and_wrongly_automated_rows_can_be_reached(browser, multi_label):
    page, rows = opened(browser, multi_label)
    wrong = rows.filter(pl.col("label").list.set_symmetric_difference("predicted").list.len() > 0)
    assert_shows_the_first_of(choose(page, reason="Wrongly automated"), wrong.filter("automate"))
    suspect = rows.filter(pl.col("flags").list.contains("suspect_label"))
    lacking = pl.col("suggested_label").list.set_difference("label")
    assert_shows_the_first_of(choose(page, reason="A label looks missing"), suspect.filter(lacking.list.len() > 0))
    without_hate = suspect.filter(lacking.list.contains("hate"))
    ids, stated = choose(page, label="hate")
    assert set(without_hate["id"]) <= ids and stated.endswith(f"all {without_hate.height} rows where it looks missing")


def test_a_findings_heading_and_its_link_state_the_same_rows(browser, single_label):
    page, _ = opened(browser, single_label)
    title = single_label.stories[0].title
    (section,) = [each for each in assert_headings_count_their_rows(page) if each["heading"].startswith(title)]
    ids, stated = choose(page, story=title)
    assert len(ids) == section["rows"]
    assert stated == f"all {len(ids)} rows" or section["heading"].endswith(stated)


def test_printing_with_a_filter_or_a_sort_keeps_no_count_that_is_untrue(browser, single_label):
    page, _ = opened(browser, single_label)
    unfiltered = page.evaluate(SECTIONS)
    choose(page, flag="Ambiguous")
    assert assert_headings_count_their_rows(page) != unfiltered
    page.emulate_media(media="print")
    assert assert_headings_count_their_rows(page) == unfiltered
    page.emulate_media(media="screen")
    page.locator("#row-table").get_by_role("button", name="No.").click()
    page.emulate_media(media="print")
    assert page.evaluate(SECTIONS) == []


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("task", ["single_label", "multi_label"])
def test_nothing_in_the_section_is_cut(browser, request, task, width):
    page, _ = opened(browser, request.getfixturevalue(task), width)
    page.locator("#row-table details").evaluate_all("all => all.forEach((details) => (details.open = true))")
    beyond = """(all) => {
      const edge = document.querySelector("#rows .scroll").getBoundingClientRect().right;
      return all.filter((each) => each.getBoundingClientRect().right > edge + 1).map((each) => each.outerHTML);
    }"""
    assert page.locator("#rows :not(option)").evaluate_all(beyond)[:3] == []
