"""What the two signed pages say, and that they stay two."""

import io
import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

import auditor
from auditor.report import key_figures
from auditor.report.matrix import Matrix
from auditor.report.method import method_line
from auditor.report.pdf import typesetting
from auditor.report.summary import BROKEN_BUT_ALLOWED, CONSEQUENCES, NO_REQUIREMENT, NOT_THE_MODEL, Summary
from auditor.report.tables import Table
from support.audits import WAIVER, Page, audited, class_names, pdf_pages
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, LOGGED, clean, swapped, tagged

LONG = "support/payments/cards/physical/delivery/standard/domestic/first class/second attempt/"
NAMES = {
    "long": [f"{LONG}{name}" for name in class_names(300)],
    "right to left": [f"تسجيل الدخول إلى الحساب الشهري {index} חשבון חודשי" for index in range(300)],
}


def signed_pages(result):
    pages = pdf_pages(result)
    return pages[: next(number for number, page in enumerate(pages, 1) if "Signature" in page)]


@pytest.mark.slow
@pytest.mark.parametrize("names", NAMES)
def test_300_classes_and_50_rules_fit_two_pages(tmp_path, names):
    classes, stated = NAMES[names], dict.fromkeys(["model_version", "model_owner", "period"], "A long statement " * 9)
    rules = [f"recall[{name}]>=80%" for name in classes[:48]] + ["accuracy>=99%", "accuracy>=95% by channel"]
    sizes = np.repeat([60, 3], [30, 270])
    result = audited(tmp_path, classes, swapped=30, sizes=sizes, require=rules, no_pdf=False, **stated)
    pages = signed_pages(result)
    assert len(pages) <= 2 and len({requirement.rule for requirement in result.requirements}) == 50
    for expected in ("Conformal prediction at 90% coverage", "of 52 requirements", "Key figures", "Credibility"):
        assert expected in " ".join(pages)


@pytest.mark.slow
def test_300_labels_and_50_rules_fit_two_pages(tmp_path):
    names, shares = NAMES["long"], np.repeat([0.1, 0.002], [48, 252])
    rules = [f"recall[{name}]>=95%" for name in names[:48]] + ["f1>=99%", "precision>=99% by channel"]
    options = {"logits_column": "scores", "threshold": [0.4, f"{names[0]}=0.2"], "require": rules}
    baseline = auditor.calibrate(tagged(1200, 2, names=names, shares=shares), out=tmp_path / "baseline", **options)
    rows = tagged(600, 3, invisible=0.9, names=names, shares=shares)
    result = auditor.audit(rows, baseline=baseline, out=tmp_path / "audit")
    pages = signed_pages(result)
    assert len(pages) <= 2 and result.verdict == "fail"
    assert "never predicts" in " ".join(pages)


def without(rows, label, strength):
    """Return the rows with a model that is reluctant to predict this class."""
    return rows.with_columns(
        logits=rows["logits"].to_numpy() - strength * np.eye(6, dtype=np.float32)[CLASSES.index(label)]
    )


def test_a_pass_without_requirements_endorses_nothing_and_names_the_weak_classes(tmp_path):
    calibration, rows = (without(without(clean(1500, seed), "cards", 14), "login", 99) for seed in (2, 3))
    result = auditor.audit(rows, calibration=calibration, out=tmp_path, no_pdf=True, **LOGGED)
    recall = (pl.read_parquet(tmp_path / "rows.parquet").filter(label="cards")["predicted"] == "cards").mean()
    consequence, text = Summary(result).banner.consequence, Page(result).text
    assert (result.verdict, consequence.startswith(NO_REQUIREMENT)) == ("pass", True)
    assert 0 < recall < 0.5 and f"login (0%), cards ({recall:.0%}"[:-2] in consequence
    assert "stay in use" not in text and "Keep the model" not in text
    assert (
        "never predicts 1 of its 6 classes" in consequence and "Never predicted in this file (1 of 6): login." in text
    )


def test_the_banner_does_not_reject_the_model_for_a_fault_of_the_labels(audit):
    result = audit(swapped(1500, 3))
    assert (result.verdict, result.stories[0].cause) == ("fail", "labels")
    assert Summary(result).banner.consequence == NOT_THE_MODEL
    blames_model = result.model_copy(update={"stories": [result.stories[0].model_copy(update={"cause": "model"})]})
    assert Summary(blames_model).banner.consequence == CONSEQUENCES["fail"]


@pytest.mark.parametrize(
    "policy", [{"waivers": [WAIVER | {"check": "requirement_broken"}]}, {"severity": {"requirement_broken": "warn"}}]
)
def test_a_broken_requirement_is_never_said_to_allow_use(audit, policy):
    result = audit(clean(600, 3), require="accuracy>=99.5%", **policy)
    assert result.verdict != "fail" and Summary(result).banner.consequence == BROKEN_BUT_ALLOWED


def test_a_finding_lists_a_figure_once_and_says_which_part_a_waiver_covers(audit):
    result = audit(swapped(1500, 3), waivers=[WAIVER | {"check": "label_swap", "class": "*"}])
    finding = Summary(result).findings[0]
    names = [row[0].in_full for row in finding.figures(99).rows]
    assert len(names) == len(set(names)) and "Recall of billing" in names
    assert (finding.waived, finding.waivers[0].partition(" Waived by")[0]) == (False, "Only for label_swap.")


def test_the_method_line_follows_the_settings(audit):
    result = audit(clean(300, 3))
    assert (
        method_line(result)
        == "Conformal prediction at 90% coverage: k-NN (CONFIDE) on the logged embeddings, and entmax"
    )
    only_knn = result.model_copy(update={"predictors": result.predictors[:1], "alpha": 0.05, "change_tested": False})
    assert method_line(only_knn).startswith("Cross-validated conformal prediction at 95% coverage: k-NN")
    assert "entmax" not in method_line(only_knn)


@pytest.mark.parametrize(
    ("p_value", "expected"), [(0.4, "No significant drop"), (0.02, "may be lower"), (1e-9, "too little to matter")]
)
def test_the_credibility_sentence_fits_its_p_value(audit, p_value, expected):
    result = audit(clean(300, 3))
    result = result.model_copy(
        update={"credibility_test": result.credibility_test.model_copy(update={"p_value": p_value})}
    )
    assert expected in key_figures.credibility_text(result)


@pytest.mark.slow
def test_an_export_is_named_after_its_source(here):
    auditor.export(tiny_checkpoint(here / "support-router"), out="onnx")
    classes = list(json.loads((here / "onnx/config.json").read_text())["id2label"].values())
    rows = pl.DataFrame({"text": [f"card {row}" for row in range(90)], "label": np.resize(classes, 90)})
    assert auditor.audit(rows, model="onnx", no_pdf=True).record.model.name == "support-router"


def test_a_heat_map_of_many_classes_still_adds_up(audit):
    counts = {(f"given {row}", f"suggested {column}"): row + column + 1 for row in range(12) for column in range(3)}
    matrix = Matrix(audit(clean(300, 3)), counts, ("Given label", "Suggested label"))
    shown = [int(cell.text or 0) for label in matrix.classes for cell in matrix.shades(label)]
    assert (len(matrix.classes), sum(shown), matrix.shortened) == (
        10,
        sum(counts.values()),
        "The first 9 of 15 classes.",
    )


def test_a_heat_maps_column_is_as_wide_as_its_longest_number(audit):
    matrix = Matrix(audit(clean(300, 3)), {("a", "b"): 12_345, ("b", "a"): 7, ("a", "c"): 139}, ("Label", "Prediction"))
    assert dict(zip(matrix.classes, matrix.column_lengths(2), strict=True)) == {"a": 2, "b": 6, "c": 3}


def test_a_table_drops_empty_columns_and_counts_what_it_leaves_out():
    table = Table(
        range(35), lambda item: {"Name": str(item), "Nothing": None, "Odd": "yes" if item % 2 else "–"}, "class", 8
    )
    assert (table.columns, len(table.rows), table.shortened) == (["Name", "Odd"], 8, "The first 8 of 35 classes.")


def test_a_word_never_stands_alone_on_a_line_that_has_room_for_more():
    paragraph = "This report gives the evidence and more <code>hash</code>"
    html = "".join(f'<p style="width: {half_pixels / 2}px">{paragraph}</p>' for half_pixels in range(440, 680, 2))
    with typesetting("@page { size: 500px 20000px }", datetime.now(UTC)) as typesetter:
        text = PdfReader(io.BytesIO(typesetter.lay_out(html).write_pdf())).pages[0].extract_text()
    assert text.count("This report") == 120
