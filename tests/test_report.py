"""The HTML page and the PDF."""

import io
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from example_result import (
    HOSTILE,
    MULTILINGUAL,
    SWAP,
    WAVE,
    class_names,
    example_evidence,
    example_result,
    write_example,
)
from pypdf import PdfReader

from auditor.records.result import Coverage
from auditor.report import charts, figures, words
from auditor.report.pdf import typesetting
from auditor.report.view import PAPER, SCREEN, View

UNASSIGNED = "\u0378"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.elements, self.parts = [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.parts.append(data)


def html(folder, result, evidence=None):
    return Page(write_example(folder, result, example_evidence(result) if evidence is None else evidence, pdf=False))


def texts(reader):
    return [" ".join(page.extract_text().split()) for page in reader.pages]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    result = example_result(2)
    return write_example(tmp_path_factory.mktemp("usual"), result, example_evidence(result, 3, 3, MULTILINGUAL))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    result = example_result(1000, faulty=60, extras=True, names=HOSTILE)
    evidence = example_evidence(result, 60, 40, [f"odd {UNASSIGNED} sign", *HOSTILE])
    return write_example(tmp_path_factory.mktemp("crowded"), result, evidence)


def test_page_one_stands_alone(usual):
    first, second, *_ = texts(PdfReader(usual / "report.pdf"))
    # 19 + 20 of 80 rows, with the Clopper-Pearson interval of 39 in 80.
    figures = ["48.8%", "37.4% to 60.2%", "promised 90%", "84.2%", "baseline 87.1%", "1.20", "baseline 1.16"]
    facts = ["Fail", "intent-router", "2.3", "Support automation", "may.parquet", "May 2026", "80 rows, 2 classes"]
    for expected in (*figures, *facts, SWAP, WAVE, MULTILINGUAL[0], "Check how these two were labelled"):
        assert expected in first
    assert second.startswith("1 Coverage by class")


def test_the_pdf_has_page_numbers_bookmarks_and_the_result_attached(usual):
    reader = PdfReader(usual / "report.pdf")
    for number, text in enumerate(texts(reader), 1):
        assert f"Page {number} of {len(reader.pages)}" in text
    titles = [each.title for each in reader.outline if not isinstance(each, list)]
    assert titles == [
        *("Verdict", "Findings", "1 Coverage by class", "2 Credibility", "3 Rows to review"),
        *("4 Predictors side by side", "5 What this audit cannot tell you", "6 Record", "7 Sign-off"),
    ]
    assert set(reader.attachments["result.json"]) == {(usual / "result.json").read_bytes()}
    assert str(reader.metadata.creation_date) == "2026-06-01 06:30:00+00:00"


def test_another_process_at_another_time_writes_the_same_bytes(usual, tmp_path):
    code = (
        "from example_result import *; import pathlib, sys; result = example_result(2);"
        "write_example(pathlib.Path(sys.argv[1]), result, example_evidence(result, 3, 3, MULTILINGUAL))"
    )
    environment = os.environ | {"PYTHONPATH": os.path.dirname(__file__), "TZ": "Asia/Tokyo", "PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, capture_output=True, check=True)
    assert done.stdout == done.stderr == b""
    for name in ("report.html", "report.pdf"):
        assert (tmp_path / name).read_bytes() == (usual / name).read_bytes()


def test_a_thousand_classes_fit_fifteen_pages_and_the_rest_are_counted(crowded):
    pages = texts(PdfReader(crowded / "report.pdf"))
    assert len(pages) <= 15
    assert "before you sign" in pages[0]
    assert pages[1].startswith("Further findings")
    whole = " ".join(pages)
    assert re.search(r"Newly below target 60 classes, \d+ shown", whole)
    assert re.search(r"No shortfall proven 940 classes, \d shown", whole)
    assert whole.count("Precision Recall") > 1  # the table's head, repeated
    page = Page(crowded)
    assert all(words.line(label) in page.text for label in [*HOSTILE, *class_names(1000 - len(HOSTILE))])


def test_a_character_that_no_font_has_is_spelled_out_in_the_pdf_alone(crowded):
    whole = " ".join(texts(PdfReader(crowded / "report.pdf")))
    assert "odd [U+0378] sign" in whole
    assert "fonts-noto-core" in whole
    assert UNASSIGNED not in whole
    assert f"odd {UNASSIGNED} sign" in Page(crowded).text


def test_users_text_stays_text(crowded):
    page = Page(crowded)
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("script"), tags.count("style"), tags.count("img")) == (1, 1, 0)
    assert not [name for _, attributes in page.elements for name in attributes if name.startswith("on")]
    links = {value for _, attributes in page.elements for name, value in attributes.items() if name in ("href", "src")}
    anchors = {"#" + attributes["id"] for _, attributes in page.elements if "id" in attributes}
    assert links - anchors == {"data:,"}
    assert not re.search("[\x00\x1b\u202e]", page.source)
    whole = " ".join(texts(PdfReader(crowded / "report.pdf")))
    for text in (HOSTILE[0], "$x^2$ costs $5", "{{ 7 * 7 }}", "[U+001B][2Jwiped"):
        assert text in page.text
        assert text in whole


def test_history_slices_policy_and_waivers_are_shown(crowded):
    for text in (Page(crowded).text, " ".join(texts(PdfReader(crowded / "report.pdf")))):
        assert "by A. Okafor until 2027-03-31. Retraining is booked for March." in text
        for expected in ("The history holds 20 runs", "2026-W20", "Accuracy dropped: the whole file", "230 of 300"):
            assert expected in text
        assert "Coverage is short only below 88%" in text


def test_an_expired_waiver_says_that_the_finding_counts_again(tmp_path):
    result = example_result(3, extras=True)
    last = result.findings[-1]
    findings = [
        *result.findings[:-1],
        last.model_copy(update={"waiver": last.waiver.model_copy(update={"expired": True})}),
    ]
    text = html(tmp_path, result.model_copy(update={"findings": findings})).text
    assert "The waiver by A. Okafor expired on 2027-03-31, so this counts again" in text
    assert "Waived by" not in text


@pytest.mark.parametrize("mode", ["folds", "labels"])
def test_a_fold_mode_says_that_it_cannot_test_for_change(tmp_path, mode):
    text = html(tmp_path, example_result(4, mode=mode)).text
    assert text.index(words.NO_CHANGE_TEST) < text.index(SWAP)
    assert "Newly below" not in text
    assert "baseline 1.16" not in text
    assert ("Label audit" in text) == (mode == "labels")


def test_without_labels_no_coverage_is_claimed(tmp_path):
    text = html(tmp_path, example_result(4, labelled=False), []).text
    for expected in ("Inconclusive", "no labelled rows", "coverage could not be measured", "no rows to review"):
        assert expected in text
    assert not re.search(r"\b(None%|nan)\b", text)


def test_long_texts_keep_the_page_small_and_every_class_keeps_a_row(tmp_path):
    result = example_result()
    evidence = example_evidence(result, 3000, 2000, ["word " * 400])
    assert len(html(tmp_path, result, evidence).source) < 2_000_000
    assert {row.label for row in View(result, evidence, "", SCREEN).rows} == {each.label for each in result.classes}


def test_paper_shows_the_worst_of_every_group_and_critical_classes():
    result = example_result(200, faulty=3, extras=True)
    below, rest, untestable = View(result, [], "", PAPER).class_groups
    assert (below.total, len(below.shown), rest.total, untestable.total, len(untestable.shown)) == (3, 3, 196, 1, 1)
    worst = sorted(each.coverage for i, each in enumerate(result.predictors[0].classes) if i > 2 and i != 5)
    assert [row.measured.coverage for row in rest.shown if not row.summary.critical] == worst[:9]
    assert result.classes[-1].label in [row.summary.label for row in rest.shown]


def test_many_findings_of_one_check_do_not_crowd_out_the_others():
    shown = View(example_result(100, faulty=60), [], "", PAPER).findings
    assert [each.check for each in shown] == [*["coverage_dropped"] * 10, "label_swap", "unfamiliar_inputs"]


def test_an_inconclusive_audit_shows_no_list_of_clear_checks_on_page_one(tmp_path):
    passed = example_result(3, faulty=0)
    for verdict, listed in (("pass", True), ("inconclusive", False)):
        text = html(tmp_path, passed.model_copy(update={"verdict": verdict})).text
        assert ("What was asked" in text, "that says little" in text) == (listed, not listed)


def test_a_mark_stands_where_its_number_says():
    measured = Coverage(rows=4, covered=2, coverage=0.5, low=0.25, high=1)
    svg = ElementTree.fromstring(figures.strip(measured, charts.Axis(0, 1, []), 0.9, "newly_below"))
    # The axis runs from pixel 13 to 143.
    _, target, interval, mark = ([float(x) for x in re.findall(r"[ML]([\d.]+)", path.get("d"))] for path in svg)
    assert (target, interval, mark[0]) == ([130, 130], [45.5, 143], 78)


@pytest.mark.parametrize("values", [[], [0], [1], [0.9, 0.9], [0.8991, 0.9002], [0, 1], [1.17, 431.0], [1e-7, 0.97]])
def test_an_axis_holds_its_values(values):
    axis = charts.axis(values)
    assert 0 <= axis.low < axis.high
    assert all(axis.low <= value <= axis.high for value in values)
    assert axis.high <= 1 or max(values) > 1
    assert 2 <= len({name for _, name in axis.ticks}) == len(axis.ticks) <= 6


def test_a_chart_label_stays_text():
    svg = ElementTree.fromstring(figures.trend(["$a$<b>", "\x00&"], [[0.5, None]], "Coverage"))
    assert {"$a$<b>", "[U+0000]&"} <= {text.text for text in svg.iter("text")}


def test_typesetting_reads_no_file(tmp_path):
    (tmp_path / "own.css").write_text("p::after { content: ' fetched' }")
    with typesetting("", example_result(2).record.created) as typesetter:
        document = typesetter.lay_out(f'<link rel="stylesheet" href="{(tmp_path / "own.css").as_uri()}"><p>alone')
    assert texts(PdfReader(io.BytesIO(document.write_pdf()))) == ["alone"]


def test_missing_system_libraries_give_the_install_command(tmp_path):
    (tmp_path / "weasyprint.py").write_text("print('a banner'); raise OSError('cannot load library libpango-1.0-0')")
    code = "from auditor.report.render import require_pdf; require_pdf()"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert re.search("InputError: .*libpango-1.0-0.*apt install.*--no-pdf", done.stderr)
    assert done.stdout == ""
