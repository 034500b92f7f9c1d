"""Right-to-left names stay in their places in a sentence, by the bidirectional algorithm that Pango uses."""

import ctypes
import ctypes.util
import html
import re
from xml.etree import ElementTree

import polars as pl
import pytest
from pypdf import PdfReader

from auditor.report.words import MARK, in_order
from support.worlds import CLASSES, clean, command

NAMES = ["חשבון חודשי", "כרטיס", "تسجيل الدخول", "استرداد", "משלוח", "אחר"]
LEFT_TO_RIGHT = 0x110  # FRIBIDI_PAR_LTR


def as_displayed(text):
    """The text's characters from left to right."""
    fribidi, shown = ctypes.CDLL(ctypes.util.find_library("fribidi")), ctypes.create_unicode_buffer(len(text) + 1)
    assert fribidi.fribidi_log2vis(text, len(text), ctypes.byref(ctypes.c_int(LEFT_TO_RIGHT)), shown, None, None, None)
    return shown.value.replace(MARK, "")


def with_names_reversed(text):
    """What a reader should see: every name runs from right to left, and all else stays where it is."""
    return re.sub("|".join(NAMES), lambda name: as_displayed(name[0]), text.replace(MARK, ""))


@pytest.mark.parametrize(
    "sentence",
    [
        "of {0}, {1}, {2} and {3}",
        "{0} (12), {2} (3) and so on",
        "for {3}. 3 rules",
        "{1} → {2}: 40%",
        "{4} 12.5% of {5}",
    ],
)
def test_names_and_numbers_keep_their_order(sentence):
    text = sentence.format(*NAMES)
    assert as_displayed(text) != with_names_reversed(text) == as_displayed(in_order(text))


@pytest.mark.slow
def test_the_verdict_of_every_output_keeps_its_order(here):
    rows = clean(900, 1).with_columns(pl.col("label").replace(dict(zip(CLASSES, NAMES, strict=True))))
    rows.with_columns(text=pl.lit("שלום, עולם ") + pl.col("id")).write_parquet("rows.parquet")
    options = ["--logits-column", "logits", "--classes", ",".join(NAMES), "--critical-classes", ",".join(NAMES)]
    assert command("run", "rows.parquet", *options, "--require", "recall[*]>=99.9%", "--out", "audit").status == 1
    page = (here / "audit/report.html").read_text()
    sentences = [html.unescape(each) for each in re.split("<[^>]*>|\n", re.sub("<(q|option).*?</\\1>", "", page))]
    sentences += (here / "audit/summary.md").read_text().splitlines()
    sentences += [each.get("message") for each in ElementTree.parse("audit/junit.xml").iterfind(".//failure")]
    named = [each for each in sentences if any(name in each for name in NAMES) and "…" not in each]
    assert [as_displayed(each) for each in named] == [with_names_reversed(each) for each in named]
    assert any(as_displayed(each.replace(MARK, "")) != as_displayed(each) for each in named)
    assert "שלום, עולם" in page
    assert not any("U+200E" in each.extract_text() for each in PdfReader("audit/report.pdf").pages)
