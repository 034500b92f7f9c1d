"""The page in Chromium, and the PDF in veraPDF."""

import re
import subprocess

import polars as pl
import pytest

import auditor
from support.audits import HOSTILE, MULTILINGUAL, TEXTS, WAIVER, audited, class_names
from support.pages import as_shown
from support.worlds import tagged

pytestmark = pytest.mark.tools


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("page"), class_names(20), review_budget=42)


@pytest.fixture(scope="module")
def rows(result):
    return pl.read_parquet(result.folder / "evidence.parquet")


def address(result):
    return (result.folder / "report.html").as_uri()


@pytest.fixture
def page(browser, result):
    page = browser.new_page()
    page.goto(address(result))
    return page


def column(page, table, place):
    cells = page.locator(f"#{table} tbody tr:not(.group):visible td:nth-child({place})")
    return [text.splitlines()[0] for text in cells.all_inner_texts()]


def stated_rows(text):
    """Returns how many rows a link or a filter says that it lists, and of how many.

    A label's filter goes on to the rows where it looks missing.
    """
    counts = re.findall(r"(?:first (\d+) of|all|the) (\d+) rows?", text.replace(",", ""))
    return sum(int(listed or total) for listed, total in counts), int(counts[0][1])


def on_days(rows):
    return rows.with_columns(day=pl.date(2026, 5, pl.int_range(pl.len()) % 9 + 1))


def served_late(rows):
    return rows.with_columns(served=pl.col("label").shift(9, fill_value="fallback"))


KINDS_OF_AUDIT = {
    "plain": {"weeks": 2, "slice_column": "channel", "require": "recall[*]>=70% by channel"},
    "weighted": {"change": lambda rows: rows.with_columns(w=pl.int_range(pl.len()) % 5 + 1.0), "weight_column": "w"},
    "logged": {"change": served_late, "prediction_column": "served"},
    "waived": {"waivers": [WAIVER | {"check": "label_swap", "class": "*"}]},
    "dated": {"change": on_days, "slice_column": "day"},
    "redacted": {"redact": True, "slice_column": "channel"},
    "right to left": {"texts": MULTILINGUAL[1:2]},
    "several labels": {"slice_column": "channel", "require": ["recall>=90%", "precision[spam]>=99%"]},
}
WALK = """() => {
  const table = document.getElementById("row-table"), form = document.querySelector("[data-table=row-table]");
  const shown = (within) => within.querySelectorAll("tbody tr:not(.group, [hidden])").length;
  const seen = (said) => ({
    said, shown: shown(table), output: form.querySelector("output").value,
    headings: [...table.querySelectorAll("tbody:not([hidden]) [data-count]")]
      .map((each) => [parseInt(each.textContent.replace(",", "")), shown(each.closest("tbody"))]),
  });
  const links = [...document.querySelectorAll("a[data-selection]")]
    .map((link) => (link.click(), seen(link.title || link.textContent)));
  const options = [...form.querySelectorAll("option[data-rows]")].map((option) => {
    form.reset();
    option.selected = true;
    form.dispatchEvent(new Event("input"));
    return { ...seen(option.dataset.rows), filter: option.parentElement.name, name: option.textContent };
  });
  return { links, options };
}"""


@pytest.mark.parametrize("kind", KINDS_OF_AUDIT)
def test_every_link_filter_and_heading_gives_the_rows_that_it_states(browser, tmp_path, audit_tags, kind):
    several = kind == "several labels"
    if several:
        result = audit_tags(tagged(1500, 3, invisible=0.5), **KINDS_OF_AUDIT[kind])
    else:
        result = audited(tmp_path, class_names(8), swapped=4, **KINDS_OF_AUDIT[kind])
    rows, page = pl.read_parquet(result.folder / "rows.parquet"), browser.new_page()
    page.goto(address(result))
    walked = page.evaluate(WALK)
    for each in walked["links"] + walked["options"]:
        assert stated_rows(each["output"])[0] == each["shown"] > 0
        assert stated_rows(each["said"]) == stated_rows(each["output"])
        assert all(stated == shown for stated, shown in each["headings"])
    flags = {"Out-of-distribution": "unfamiliar", "Near a training row": "near_training"}
    queries = {
        "label": lambda name: pl.col("label").list.contains(name) if several else pl.col("label") == name,
        "flag": lambda name: pl.col("flags").list.contains(flags.get(name, name.lower().replace(" ", "_"))),
        "slice": lambda name: pl.col(f"slice:{name.partition('=')[0]}").cast(pl.String) == name.partition("=")[2],
    }
    counted = [each for each in walked["options"] if each["filter"] in queries]
    for each in counted:
        assert stated_rows(each["output"])[1] == rows.filter(queries[each["filter"]](each["name"])).height
    assert len(walked["links"]) > 8 and {each["filter"] for each in counted} >= {"label", "flag"}
    assert ("slice" in {each["filter"] for each in counted}) == ("slice_column" in KINDS_OF_AUDIT[kind])


def test_rows_can_be_searched_and_filtered(page, rows):
    soup = rows.filter(pl.col("text").str.contains(TEXTS[3]))  # it is a neighbour of many more
    page.get_by_label("Search texts").fill("LENTIL soup")
    assert sorted(column(page, "row-table", 2)) == sorted(soup["text"])
    page.get_by_label("Flag").select_option(label="Suspect label")
    suspect = soup.filter(pl.col("flags").list.contains("suspect_label"))
    assert sorted(column(page, "row-table", 2)) == sorted(suspect["text"]) != []
    assert page.locator("[data-table=row-table] output").inner_text() == f"{suspect.height} of the {rows.height} listed"
    assert page.locator("#row-table .group:visible").count() == suspect["group"].n_unique()


def test_classes_can_be_searched_and_filtered(page):
    page.get_by_label("Search classes").fill("top_up_pend")
    assert column(page, "class-table", 1) == ["top_up_pending"]
    page.get_by_label("Search classes").fill("")
    page.get_by_label("Group").select_option("newly_below")
    assert sorted(column(page, "class-table", 1)) == ["card_arrival", "card_delivery_estimate"]


def test_a_head_sorts_up_then_down_then_restores(page, rows):
    before = column(page, "row-table", 5)
    for expected in (sorted(before), sorted(before, reverse=True), before):
        page.get_by_role("button", name="Credibility").click()
        assert column(page, "row-table", 5) == expected
    page.get_by_role("button", name="No.").click()
    assert column(page, "row-table", 1) == [*map(str, range(1, 43)), *"–" * (rows.height - 42)]
    page.get_by_role("button", name="Recall").click()
    recalls = [float(text.strip("<>%")) for text in column(page, "class-table", 4)]
    assert recalls == sorted(recalls)


def test_a_class_and_a_story_lead_to_their_rows(page, result, rows):
    page.locator("#class-table").get_by_role("link", name="card_declined", exact=True).click()
    assert column(page, "row-table", 3) == rows.filter(label="card_declined")["label"].to_list()
    assert 0 <= page.locator("#row-table").bounding_box()["y"] < 300
    page.locator(".story", has_text=result.stories[0].title).get_by_role("link").click()
    assert column(page, "row-table", 2) == rows.filter(pl.col("selections").list.contains("story:0"))["text"].to_list()


def test_without_scripts_everything_is_there_and_no_control_is_dead(browser, result, rows):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto(address(result))
    assert (len(column(page, "class-table", 1)), len(column(page, "row-table", 1))) == (20, rows.height)
    assert page.locator("input:visible, select:visible, button:visible").count() == 0
    assert page.locator(".story", has_text=result.stories[0].title).is_visible()
    page.locator("#row-table summary").first.click()
    assert page.locator(".sides:visible q").count() == 6
    page.locator("#class-table").get_by_role("link", name="card_declined", exact=True).click()
    assert page.url.endswith("#rows")


@pytest.mark.parametrize("width", [390, 1280])
def test_hostile_text_runs_nothing_fetches_nothing_and_stays_in_the_window(browser, tmp_path, width):
    texts = HOSTILE + MULTILINGUAL
    result = audited(tmp_path, class_names(20, texts), swapped=14, texts=texts, weeks=2, slice_column="channel")
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error))
    page.goto(address(result))
    page.get_by_label("Search texts").fill("=1+1")
    assert any(text.startswith("=1+1 #") for text in column(page, "row-table", 2))
    assert events == [page.url]
    assert page.title() == "Classifier audit of may.parquet: Fail"
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("size", [(1280, 800), (390, 720)])
@pytest.mark.parametrize(
    "options", [{"swapped": 0}, {"swapped": 18, "require": ["recall[*]>=0.9", "accuracy>=0.99"]}, {"sizes": 1}]
)
def test_the_first_screen_holds_the_verdict_why_and_what_to_do(browser, tmp_path, size, options):
    stated = dict.fromkeys(["model_version", "model_owner", "period"], "A rather long statement " * 3)
    result = audited(tmp_path, class_names(20), **options, **stated)
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.goto(address(result))
    box = page.locator(".verdict .line, .verdict:not(:has(.line))").first.bounding_box()
    first = result.stories[0] if result.verdict == "fail" else None
    why_and_what = (first.title, first.action) if first else (result.summary, result.next_step)
    assert all(as_shown(text, result) in page.locator(".verdict").inner_text() for text in why_and_what)
    assert result.next_step and box["y"] + box["height"] <= size[1]


def test_a_link_to_rows_moves_the_focus_and_back_undoes_it(page, rows):
    page.get_by_label("Search texts").fill("lentil")
    searched = column(page, "row-table", 2)
    link = page.locator(".story a[data-selection]").first
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.press("Enter")
    assert page.evaluate("document.activeElement.contains(document.getElementById('row-table'))")
    assert stated_rows(link.inner_text())[0] == len(column(page, "row-table", 2))
    page.go_back()
    page.wait_for_function("top => Math.abs(scrollY - top) < 5", arg=top)
    assert (page.get_by_label("Search texts").input_value(), page.get_by_label("Finding").input_value()) == (
        "lentil",
        "",
    )
    assert column(page, "row-table", 2) == searched
    assert link.evaluate("link => link === document.activeElement")


def test_after_leaving_and_coming_back_the_filters_shown_are_those_applied(page, rows):
    chosen = page.get_by_label("Flag").select_option(label="Suspect label")
    page.goto("about:blank")
    page.go_back()
    assert page.get_by_label("Flag").input_value() == chosen[0]
    assert len(column(page, "row-table", 1)) == rows["flags"].list.contains("suspect_label").sum()


def test_search_skips_boilerplate_says_when_nothing_matches_and_clears(page, rows):
    form = page.locator("[data-table=row-table]")
    page.get_by_label("Search texts").fill(rows["id"][0])
    assert rows["text"][0] in column(page, "row-table", 2)
    page.get_by_label("Search texts").fill("model")
    assert form.locator("output").inner_text() == "Nothing listed matches"
    form.get_by_role("button", name="Clear").click()
    assert len(column(page, "row-table", 1)) == rows.height


def test_printing_shows_every_row_and_says_what_it_leaves_out(page, rows):
    page.get_by_label("Search texts").fill("lentil")
    page.get_by_label("Search classes").fill("top_up")
    page.emulate_media(media="print")
    assert (len(column(page, "class-table", 1)), len(column(page, "row-table", 1))) == (20, rows.height)
    assert page.get_by_text("Every row is printed").is_visible()


def test_on_a_phone_rows_and_charts_are_readable_without_scrolling_sideways(browser, tmp_path):
    result = audited(tmp_path, class_names(8), **KINDS_OF_AUDIT["plain"])
    page = browser.new_page(viewport={"width": 390, "height": 720})
    page.goto(address(result))
    page.locator("summary").first.click()
    too_wide = "all => all.filter(table => table.scrollWidth > 390).map(table => table.innerText)"
    assert page.locator("#row-table, #class-table, #history table").evaluate_all(too_wide) == []
    assert (
        min(page.locator("figure svg text:visible").evaluate_all("all => all.map(text => 9 * text.getScreenCTM().a)"))
        >= 9
    )
    assert "↕" in page.locator("th button").first.evaluate("button => getComputedStyle(button, '::after').content")


def test_the_table_of_labels_fits_a_phone_and_its_pdf_is_valid(browser, audit_tags):
    result, page = audit_tags(tagged(900, 3), no_pdf=False), browser.new_page(viewport={"width": 390, "height": 720})
    page.goto(address(result))
    assert page.locator("#weakest table").first.bounding_box()["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert subprocess.run(["verapdf", "-f", "3b", result.folder / "report.pdf"], capture_output=True).returncode == 0


def test_verapdf_accepts_the_pdf_whatever_the_script(tmp_path):
    texts = [*MULTILINGUAL, "no font has \u0378 or \U000e0fff", "👨‍👩‍👧 1️⃣ 🇩🇪 e\u0301\u20dd", *HOSTILE]
    result = audited(tmp_path, class_names(20, texts), swapped=14, texts=texts, weeks=2, no_pdf=False)
    statement = auditor.pool(result, out=tmp_path / "statement", require="recall[*]>=50%")
    for folder in (result.folder, statement.folder):
        command = ["verapdf", "--flavour", "3b", "--format", "text", "--verbose", folder / "report.pdf"]
        assert subprocess.run(command, capture_output=True, text=True).stdout.startswith("PASS")
