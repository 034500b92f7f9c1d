"""Each kind of fault that makes a report misleading or hard to read, looked for in Chromium on real reports."""

import re
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import auditor
from support.audits import audited, class_names, logged
from support.pages import as_shown
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import FRAUD, payments, tagged

pytestmark = pytest.mark.tools
AUDITS = ["classifier", "multi-label", "binary"]
KINDS = [*AUDITS, "label audit", "comparison", "statement"]
TABLES = """tables => tables.map(table => {
  const main = (cell) => cell.textContent.replace(cell.querySelector("small")?.textContent ?? "", "");
  const clean = (text) => text.replaceAll("\\u200b", "").trim();
  const titles = [...table.querySelectorAll("thead tr:last-child th")].map(cell => clean(main(cell)));
  const rows = [...table.querySelectorAll("tbody tr:not(.group)")].map(row => Object.fromEntries([
    ...[...row.cells].map((cell, index) => [titles[index], clean(main(cell))]),
    ["note", clean(row.cells[0].querySelector("small")?.textContent ?? "")],
  ]));
  const next = table.nextElementSibling;
  return { rows, shortened: next?.matches(".shortened") ? next.textContent : "" };
})"""


def by_month(folder, baseline, make_rows, months, **options):
    """Return the audits of these months, which share a history."""
    options = {"baseline": baseline, "history": folder / "history", "no_pdf": True, **options}
    return [
        auditor.audit(make_rows(month), out=folder / f"month-{month}", period=f"2026-{month:02}", **options)
        for month in months
    ]


@pytest.fixture(scope="module")
def reports(tmp_path_factory, tag_baseline):
    folder, classes = tmp_path_factory.mktemp("reports"), class_names(35)
    rules = ["accuracy>=95%", "recall[card_arrival]>=70%"]
    classifier = audited(folder / "classifier", classes, swapped=4, weeks=2, slice_column="channel", require=rules)

    tags = {"require": "recall[hate]>=80%", "slice_column": "channel"}
    *_, multi_label = by_month(
        folder / "tags", tag_baseline, lambda month: tagged(900, 10 + month, invisible=month - 1), [1, 2], **tags
    )

    rule = ["recall[fraud]>=60%", "f1[fraud]>=30%"]
    fraud = auditor.calibrate(payments(2000, 2, 0.1), out=folder / "fraud", threshold=0.01, require=rule, **FRAUD)
    months = by_month(folder, fraud, lambda month: payments(1200, 10 + month, 0.1), [1, 2, 4], slice_column="channel")

    encoder = tiny_checkpoint(folder / "encoder", head=False)
    labels = auditor.audit(tickets(400, 1, wrong=40), encoder=encoder, out=folder / "labels", no_pdf=True)

    rows, options = logged(classes, 40, 3), {"logits_column": "logits", "classes": classes, "no_pdf": True}
    forgetful = rows["logits"].to_numpy() - np.eye(35, dtype=np.float32)[0] * 4
    pair = [
        auditor.audit(data, out=folder / name, require="recall[card_arrival]>=70%", **options)
        for name, data in {"old": rows, "new": rows.with_columns(logits=forgetful)}.items()
    ]
    comparison = auditor.compare(*pair, out=folder / "comparison", no_pdf=True)
    statement = auditor.pool(months, out=folder / "statement", no_pdf=True)
    assert (multi_label.verdict, comparison.verdict, len(statement.gaps)) == ("fail", "worse", 1)
    return dict(zip(KINDS, [classifier, multi_label, months[-1], labels, comparison, statement], strict=True))


@pytest.fixture
def opened(browser, reports):
    def open_report(kind, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((reports[kind].folder / "report.html").as_uri())
        return reports[kind], page

    page = browser.new_page()
    yield open_report
    page.close()


def tables(page, selector="table:not(#row-table, .pairs, .heat)"):
    return page.locator(selector).evaluate_all(TABLES)


def rows_of(page, selector):
    return [row for table in tables(page, selector) for row in table["rows"]]


def number(text):
    """Return a cell's number. A percentage is returned as a share."""
    value = float(re.sub("[,%<>]", "", text))
    return value / 100 if text.endswith("%") else value


def is_about(text, value):
    return number(text) == pytest.approx(value, abs=0.00051)


@pytest.mark.parametrize("kind", ["classifier", "multi-label"])
def test_a_coverage_stands_beside_the_p_value_of_its_own_predictor(opened, kind):
    result, page = opened(kind)
    tests = {
        (tested.label, f"{predictor.name}/{predictor.calibration}"): tested
        for predictor in result.predictors
        for tested in predictor.classes
    }
    shown = [(row["Class"], row["Predictor"], row["Coverage"], row["p-value"]) for row in rows_of(page, ".tests")]
    for row in rows_of(page, ".story table"):
        if row["Figure"].startswith("Coverage of ") and row["p-value"] != "–":
            key = row["Figure"].removeprefix("Coverage of "), row["note"].partition(";")[0]
            shown += [(*key, row["Now"], row["p-value"])] if key in tests else []
    assert len(shown) > len(result.classes)
    for label, predictor, coverage, p_value in shown:
        own = tests[label, predictor]
        assert is_about(coverage, own.coverage)
        assert p_value == "–" if own.p_adjusted is None else abs(number(p_value) - own.p_adjusted) <= 0.0001
    first = {tested.label: tested.coverage for tested in result.predictors[0].classes}
    assert all(is_about(row["Coverage"], first[row["Class"]]) for row in rows_of(page, "#class-table"))


@pytest.mark.parametrize("kind", AUDITS)
def test_one_name_has_one_number(opened, kind):
    result, page = opened(kind)
    rows, values = pl.read_parquet(result.folder / "rows.parquet"), defaultdict(set)
    for row in rows_of(page, ".cover table"):
        if "Figure" in row:
            predictor = re.search(r"\w+/(pooled|classwise)", f"{row['Figure']} {row['note']}")
            name = re.sub(r", \w+/\w+$| \(exact match\)", "", row["Figure"])
            values[name, predictor and predictor[0]].add((row["Now"], row.get("95% interval"), row["n"]))
    assert {name: each for name, each in values.items() if len(each) > 1} == {}
    latest = rows_of(page, ".runs")[0]
    assert number(latest["Labelled rows"]) == rows["label"].count()
    assert f"{rows['label'].count():,} labelled" in page.locator(".facts").first.inner_text()
    predicted = rows["predicted"].explode() if result.multi_label else rows["predicted"]
    shares = [row for row in rows_of(page, ".by-run") if row["Figure"].startswith("Rows predicted as ")]
    for row in shares:
        label = row["Figure"].removeprefix("Rows predicted as ")
        assert is_about(row[latest["Period"][:12]], (predicted == label).sum() / rows.height)
    assert shares


@pytest.mark.parametrize("kind", [*AUDITS, "label audit"])
def test_the_count_of_suspect_labels_is_that_of_the_flag_everywhere(opened, kind):
    result, page = opened(kind)
    flagged = pl.read_parquet(result.folder / "rows.parquet")["flags"].list.contains("suspect_label").sum()
    (row,) = [row for row in rows_of(page, ".panels table, table.panels") if row.get("Flag") == "Suspect label"]
    stated = re.findall(r"([\d,]+) (?:of [\d,]+ labels are suspect|suspect rows)", page.locator("main").inner_text())
    assert {number(text) for text in [row["Rows"], *stated]} == {flagged}
    if kind == "label audit":
        assert sum(number(row["Suspect"]) for row in rows_of(page, "#suspect-rates table")) == flagged > 20
        assert sum(map(int, filter(None, page.locator(".heat td").all_inner_texts()))) == flagged


@pytest.mark.parametrize("kind", KINDS)
def test_a_shortened_table_says_so_and_every_class_and_requirement_is_somewhere(opened, kind):
    result, page = opened(kind)
    for table in tables(page):
        if stated := re.search(r"The first ([\d,]+) of ([\d,]+)", table["shortened"]):
            assert len(table["rows"]) == number(stated[1]) < number(stated[2])
    cells = {cell for table in tables(page) for row in table["rows"] for cell in row.values()}
    assert {getattr(each, "label", each) for each in result.classes} <= cells
    rules = [getattr(each, "requirement", each) for each in result.requirements]
    assert all(any(cell.startswith(rule.metric) and "≥" in cell for cell in cells) for rule in rules if rule.at_least)
    assert rules or kind == "label audit"


def test_both_directions_of_a_confusion_and_the_classes_never_predicted_are_shown(opened):
    result, page = opened("classifier")
    rows = pl.read_parquet(result.folder / "rows.parquet").filter(pl.col("label") != pl.col("predicted"))
    largest = rows.group_by("label", "predicted").len().top_k(4, by="len")
    shown = [(row["Label"], row["Prediction"], number(row["Rows"])) for row in rows_of(page, "#confusion table")]
    assert set(shown[:4]) == set(largest.rows())
    assert not page.locator("#never-predicted").count()


@pytest.mark.parametrize("kind", [*AUDITS, "label audit"])
def test_a_rows_reason_is_borne_out_by_what_stands_beside_it(opened, kind):
    result, page = opened(kind)
    read = """rows => rows.map(row => ({
      reason: row.querySelector("summary").textContent, neighbours: row.querySelector(".sides").textContent,
      distances: [...row.querySelectorAll(".sides em")].map(each => each.textContent),
      flags: row.cells[3].textContent, pValues: row.querySelectorAll(".p-values span").length,
    }))"""
    rows = page.locator("#row-table tbody tr:not(.group)").evaluate_all(read)
    labels = [summary.label for summary in result.classes]
    for row in rows:
        like = [label for label in labels if re.search(rf"like it \w+ labelled {re.escape(label)}\b", row["reason"])]
        assert all(label in row["neighbours"] for label in like)
        assert "trusted" not in row["reason"] and "0.00" not in row["distances"]
        assert row["pValues"] >= 2
    assert any("Ambiguous" in row["flags"] for row in rows)


@pytest.mark.parametrize("kind", AUDITS)
def test_the_distance_chart_shows_the_out_of_distribution_rows(opened, kind):
    result, page = opened(kind)
    flagged = pl.read_parquet(result.folder / "rows.parquet")["flags"].list.contains("unfamiliar").sum()
    assert f"the {flagged:,} out-of-distribution row" in page.locator("#distances").inner_text()
    assert "off topic" not in page.locator("#credibility, #credibility-panel").first.inner_text()


@pytest.mark.parametrize("kind", AUDITS)
def test_every_link_to_rows_leads_to_some(opened, kind):
    _, page = opened(kind)
    follow = """links => links.map(link => {
      link.click();
      return document.querySelectorAll("#row-table tbody tr:not(.group, [hidden])").length;
    })"""
    assert min(page.locator("a[data-selection]").evaluate_all(follow)) > 0
    assert {"Prediction", "Reason", "Flag"} <= set(
        page.locator("select").evaluate_all("all => all.map(s => s.ariaLabel)")
    )


@pytest.mark.parametrize("kind", ["classifier", "multi-label", "comparison"])
def test_each_failure_has_its_own_line_and_action(opened, kind):
    result, page = opened(kind)
    actions = page.locator(".verdict .line .action").all_inner_texts()
    if kind != "comparison":
        assert actions == [as_shown(story.action, result) for story in result.stories if story.severity != "info"][:4]
    assert actions and all(actions) and "top of the report" not in page.locator("main").inner_text()


def test_a_label_audit_speaks_of_labels_and_of_no_model(opened):
    result, page = opened("label audit")
    assert re.match(r"\d+ of 400 labels are suspect", page.locator(".verdict .why").inner_text())
    assert not re.findall(r"(?i)the model|calibration rows|trusted examples", page.locator(".cover").inner_text())
    worst = pl.read_parquet(result.folder / "rows.parquet").top_k(5, by="label_error_score")["id"]
    assert {row["note"] for row in rows_of(page, "#worst-rows table")} == {f"ID\u00a0{name}" for name in worst}


@pytest.mark.parametrize("kind", KINDS)
def test_no_path_of_the_machine_is_shown_and_page_one_names_the_method(opened, kind):
    result, page = opened(kind)
    assert str(result.folder.parents[1]) not in page.locator("main").text_content()
    assert len(page.locator(".facts .method").inner_text()) > 40
    assert page.locator(".cover svg[role=img], .cover .heat").count()


@pytest.mark.parametrize("kind", KINDS)
def test_every_chart_has_values_in_its_section(opened, kind):
    _, page = opened(kind)
    has_values = """charts => charts.map(chart => {
      const texts = [...chart.closest("section").querySelectorAll("td, figcaption")].map(each => each.textContent);
      return [chart.ariaLabel, texts.some(text => /\\d/.test(text))];
    })"""
    assert [name for name, found in page.locator("svg[role=img]").evaluate_all(has_values) if not found] == []


def test_the_threshold_chart_spreads_its_points_and_has_a_table_and_the_rules_limit(opened):
    result, page = opened("binary")
    ticks = page.locator("#threshold .wide text").evaluate_all(
        "all => all.filter(text => /^0\\./.test(text.textContent)).map(text => text.getBoundingClientRect().x)"
    )
    assert len(ticks) > 5 and np.diff(sorted(ticks)).min() > 18
    assert "limit on recall: 60%" in page.locator("#threshold .wide").text_content()
    table = rows_of(page, "#threshold table")
    assert all(
        is_about(row["Recall"], point.recall.estimate) for row, point in zip(table, result.cut_curve, strict=True)
    )


def test_the_history_marks_a_failing_coverage(opened):
    result, page = opened("classifier")
    failed = [run.coverage_failed for run in result.history.looks]
    assert failed[-1] and not failed[0]
    assert page.locator(".runs td[data-name=Coverage] .tag.fail").count() == sum(failed)
    assert page.locator("#coverage-over-time .wide path[fill='#b3261e']").get_attribute("d").count("M") == sum(failed)


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_phone_nothing_is_cut_and_each_choice_has_its_own_line(opened, kind):
    _, page = opened(kind, width=390)
    page.locator("details").evaluate_all("all => all.slice(0, 8).forEach(each => each.open = true)")
    cut = """all => all.filter(each => each.offsetParent && !each.closest("nav"))
      .filter(each => each.getBoundingClientRect().right > 390 || each.scrollWidth > each.clientWidth + 1)
      .map(each => each.textContent.slice(0, 60))"""
    assert page.locator("td, th, p, figure").evaluate_all(cut) == []
    accept, reject = (choice.bounding_box() for choice in page.locator(".choice").all())
    assert accept["x"] == reject["x"] and accept["y"] + accept["height"] <= reject["y"]


@pytest.mark.parametrize("kind", AUDITS)
def test_the_keyboard_can_skip_each_long_table(opened, kind):
    _, page = opened(kind)
    for section, table in (("classes", "class-table"), ("rows", "row-table")):
        page.locator(f"#{section} .skip").press("Enter")
        is_after = "table => table.compareDocumentPosition(document.activeElement) == Node.DOCUMENT_POSITION_FOLLOWING"
        assert page.locator(f"#{table}").evaluate(is_after)
