"""The HTML page and the PDF."""

import io
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

import auditor
from auditor.auditing.evidence.rows import read_evidence
from auditor.core.phrases import percent
from auditor.core.records.figures import Coverage
from auditor.report import charts, figures, words
from auditor.report.capacity import PAPER, SCREEN
from auditor.report.pdf import typesetting
from auditor.report.summary import NO_CHANGE_TEST, Summary
from auditor.report.view import ReportView
from support.audits import HOSTILE, MULTILINGUAL, WAIVER, Page, audited, class_names, logged, pdf_pages
from support.pages import as_shown
from support.tiny_models import tiny_checkpoint

UNASSIGNED = "\u0378"


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    stated = {"model_version": "2.3", "model_owner": "Support automation", "period": "May 2026"}
    return audited(tmp_path_factory.mktemp("usual"), class_names(8), texts=MULTILINGUAL, no_pdf=False, **stated)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A thousand classes, of which the first sixty are large and swapped."""
    return audited(
        tmp_path_factory.mktemp("crowded"),
        class_names(1000, HOSTILE),
        swapped=60,
        sizes=np.repeat([70, 1], [60, 940]),
        texts=[f"odd {UNASSIGNED} sign " + text[:100] for text in HOSTILE],
        no_pdf=False,
    )


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    """With a history, slices, a critical class and waivers, one of which has expired."""
    expired = WAIVER | {"check": "label_noise", "expires": date(2020, 1, 31)}
    options = {"slice_column": "channel", "critical_classes": "transfer_declined", "period": "2026-W20"}
    waivers = [WAIVER | {"check": "label_swap", "class": "*"}, expired]
    return audited(
        tmp_path_factory.mktemp("managed"), class_names(20), weeks=3, waivers=waivers, no_pdf=False, **options
    )


def view(result, limits):
    return ReportView(result, Summary(result), read_evidence(result.folder), limits)


def signed_part(result):
    """Return the pages up to the sign-off, and those after it."""
    pages = pdf_pages(result)
    last = next(number for number, page in enumerate(pages, 1) if "Signature" in page)
    signed, _, rest = " ".join(pages[:last]).partition("Appendix 1")
    assert last <= 2
    return signed, [f"Appendix 1{rest}", *pages[last:]] if rest else pages[last:]


def test_the_signed_part_stands_alone(usual):
    signed, appendix = signed_part(usual)
    rows = pl.read_parquet(usual.folder / "rows.parquet")
    coverage = rows["prediction_set"].list.contains(rows["label"]).mean()
    accuracy = (rows["predicted"] == rows["label"]).mean()
    facts = ["Fail", "2.3", "Support automation", "may.parquet", "May 2026", "480 labelled"]
    story = usual.stories[0]
    for expected in (percent(coverage), percent(accuracy), *facts, story.title, MULTILINGUAL[0]):
        assert expected in signed
    assert as_shown(story.action, usual).replace(" ", "") in signed.replace(" ", "")  # a line may break at a hyphen
    assert appendix[0].startswith("Appendix 1 Classes")


def test_the_pdf_has_page_numbers_bookmarks_and_the_result_attached(usual):
    reader = PdfReader(usual.folder / "report.pdf")
    for number, text in enumerate(pdf_pages(usual), 1):
        assert f"Page {number} of {len(reader.pages)}" in text
    titles = [each.title for each in reader.outline if not isinstance(each, list)]
    assert titles == [
        *("Verdict", "Key figures", "Findings", "Classes with the lowest recall with 95% intervals"),
        *("What this audit could not detect", "Sign-off", "Appendix 1 Classes", "2 Confusion matrix"),
        *("3 Further findings", "4 Predictors side by side", "5 Reliability", "6 Credibility and distance"),
        *("7 Rows to review", "8 Near duplicates", "9 Method and limits", "10 Record"),
    ]
    assert set(reader.attachments["result.json"]) == {(usual.folder / "result.json").read_bytes()}
    assert reader.metadata.creation_date == usual.record.created.replace(microsecond=0)


@pytest.mark.slow
def test_another_process_at_another_time_writes_the_same_bytes(usual, tmp_path):
    shutil.copytree(usual.folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("report.*"))
    environment = os.environ | {"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-m", "auditor", "report", tmp_path], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    for name in ("report.html", "report.pdf"):
        assert (tmp_path / name).read_bytes() == (usual.folder / name).read_bytes()


@pytest.mark.slow
def test_a_thousand_classes_fit_twelve_pages_and_the_rest_are_counted(crowded):
    signed, appendix = signed_part(crowded)
    assert len(appendix) <= 10
    assert re.search(rf"The first \d+ of {len(crowded.stories)} findings", signed)
    whole = " ".join(appendix)
    assert re.search(r"Newly below target The first \d+ of 60 classes", whole)
    assert re.search(r"Could not be tested The first \d of 940 classes", whole)
    text = Page(crowded).text
    assert all(words.one_line(each.label) in text for each in crowded.classes)


@pytest.mark.slow
def test_a_character_that_no_font_has_is_spelled_out_in_the_pdf_alone(crowded):
    whole = " ".join(pdf_pages(crowded))
    assert "odd [U+0378] sign" in whole
    assert "fonts-noto-core" in whole
    assert UNASSIGNED not in whole
    assert f"odd {UNASSIGNED} sign" in Page(crowded).text


@pytest.mark.slow
def test_users_text_stays_text(crowded):
    page = Page(crowded)
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("script"), tags.count("style"), tags.count("img")) == (1, 1, 0)
    assert not [name for _, attributes in page.elements for name in attributes if name.startswith("on")]
    links = {value for _, attributes in page.elements for name, value in attributes.items() if name in ("href", "src")}
    anchors = {"#" + attributes["id"] for _, attributes in page.elements if "id" in attributes}
    assert links - anchors == {"data:,"}
    assert not re.search("[\x00\x1b\u202e]", page.source)
    whole = " ".join(pdf_pages(crowded))
    for text in (HOSTILE[0], "$x^2$ costs $5", "{{ 7 * 7 }}", "[U+001B][2Jwiped"):
        assert text in page.text
        assert text in whole


def test_history_slices_policy_and_waivers_are_shown(managed):
    group = managed.slices[0].groups[0]
    for text in (Page(managed).text, " ".join(pdf_pages(managed))):
        assert "by A. Okafor until 2999-03-31. Retraining is booked for March." in text
        assert "The waiver by A. Okafor expired on 2020-01-31, so this counts again" in text
        for expected in ("The history holds 4 runs", "2026-W03", f"{percent(group.low)} to {percent(group.high)}"):
            assert expected in text
        assert "Coverage counts as too low only below 88%" in text


@pytest.mark.parametrize("mode", ["folds", "labels"])
def test_a_fold_mode_says_that_it_cannot_test_for_change(tmp_path, mode):
    rows = logged(class_names(4), 40, 3, swapped=2)
    options = {"logits_column": "logits", "classes": class_names(4)}
    if mode == "labels":
        options = {"encoder": tiny_checkpoint(tmp_path / "encoder", head=False)}
    text = Page(auditor.audit(rows, out=tmp_path / "audit", no_pdf=True, **options)).text
    assert (NO_CHANGE_TEST in text) == (mode == "folds")
    assert "Newly below" not in text
    assert not re.search(r"(baseline|at approval) \d", text)
    assert ("Label audit" in text) == (mode == "labels")


def test_without_labels_no_coverage_is_claimed(tmp_path):
    text = Page(audited(tmp_path, class_names(4), change=lambda rows: rows.drop("label"), review_budget=0)).text
    for expected in ("Inconclusive", "coverage could not be measured"):
        assert expected in text
    assert not re.search(r"\b(None%|nan)\b", text)


@pytest.mark.slow
def test_long_texts_keep_the_page_small_and_every_class_keeps_a_row(tmp_path):
    result = audited(tmp_path, class_names(77), swapped=76, texts=["word " * 390], review_budget=2000)
    assert len(Page(result).source) < 2_000_000
    listed = view(result, SCREEN).listed
    assert len(listed.rows) < len(listed.evidence)
    assert {row.label for row in listed.rows} == {row.label for row in listed.evidence}


def test_paper_shows_the_worst_of_every_group_and_critical_classes(managed):
    below, rest, untestable = view(managed, PAPER).class_groups
    assert (below.total, len(below.shown), rest.total, untestable.total, len(untestable.shown)) == (2, 2, 17, 1, 1)
    worst = sorted(
        row.measured.coverage for row in view(managed, SCREEN).class_groups[1].shown if not row.summary.critical
    )
    assert [row.measured.coverage for row in rest.shown if not row.summary.critical] == worst[: PAPER.classes - 4]
    assert "transfer_declined" in [row.summary.label for row in rest.shown]


def test_a_mark_stands_where_its_number_says():
    measured = Coverage(rows=4, covered=2, coverage=0.5, low=0.25, high=1)
    svg = ElementTree.fromstring(charts.strip(measured, charts.Axis(0, 1, []), 0.9, "newly_below"))
    # The axis runs from pixel 12 to 108.
    _, target, interval, mark = ([float(x) for x in re.findall(r"[ML]([\d.]+)", path.get("d"))] for path in svg)
    assert (target, interval, mark[0]) == ([98.4, 98.4], [36, 60, 108], 60)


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
    with typesetting("", datetime.now(UTC)) as typesetter:
        document = typesetter.lay_out(f'<link rel="stylesheet" href="{(tmp_path / "own.css").as_uri()}"><p>alone')
    assert PdfReader(io.BytesIO(document.write_pdf())).pages[0].extract_text().strip() == "alone"


def test_missing_system_libraries_give_the_install_command(tmp_path):
    (tmp_path / "weasyprint.py").write_text("print('a banner'); raise OSError('cannot load library libpango-1.0-0')")
    code = "from auditor.report.pdf import require_pdf; require_pdf()"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert re.search("InputError: .*libpango-1.0-0.*apt install.*--no-pdf", done.stderr)
    assert done.stdout == ""
