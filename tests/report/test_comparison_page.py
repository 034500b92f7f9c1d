"""A comparison's report, in Chromium and as a PDF."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score, recall_score

import auditor
from auditor.report.comparison import summary
from support.audits import HOSTILE, MULTILINGUAL, audited, class_names, logged, pdf_pages
from support.pages import PHONE, filled_shares, layout_faults, leading_number, opened, table_rows
from support.worlds import tagged

pytestmark = pytest.mark.tools
CLASSES = class_names(35)
WORSE = CLASSES[3]


def weakened(classes, noise=0.4):
    """The candidate seldom predicts the classes at these indices."""

    def change(rows):
        logits = rows["logits"].to_numpy()
        logits = logits + np.random.default_rng(0).normal(0, noise, logits.shape).astype(np.float32)
        logits[:, classes] -= 4
        return rows.with_columns(logits=logits)

    return change


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    folder, rules = tmp_path_factory.mktemp("audits"), [f"recall[{WORSE}]>=70%", "accuracy>=80%"]
    old = audited(folder / "old", CLASSES, swapped=0, require=[*rules, "coverage>=70%"])
    new = audited(folder / "new", CLASSES, swapped=0, require=[*rules, "f1[*]>=20%"], change=weakened([3]))
    return old, new


@pytest.fixture(scope="module")
def worse(audits, tmp_path_factory):
    return auditor.compare(*audits, out=tmp_path_factory.mktemp("worse") / "comparison")


@pytest.fixture(scope="module")
def rows(audits):
    old, new = (pl.read_parquet(audit.folder / "rows.parquet") for audit in audits)
    return new.select("id", "label", old=old["predicted"], new="predicted")


@pytest.fixture
def page(browser, worse):
    return opened(browser, worse)


def test_each_failure_has_its_own_line_and_action_on_the_page_and_in_the_terminal(page, worse):
    lines = page.locator(".verdict .line")
    actions = lines.locator(".action").all_inner_texts()
    assert worse.verdict == "worse" and len(set(actions)) == len(actions) == len(worse.reasons) >= 3
    assert [WORSE in title for title in lines.locator("b").all_inner_texts()[:3]] == [True, True, False]
    printed = " ".join(summary(worse, worse.folder).split())
    assert printed.startswith("WORSE") and all(action in printed for action in actions)


def test_each_key_figure_says_which_rows_and_predictor_it_is_from(page, audits, rows):
    figures = {re.split(" target| of ", row["Figure"])[0]: row for row in table_rows(page, "#key-figures table")}
    assert [name for name, row in figures.items() if row["Measured on"] == "compared rows"] == ["Accuracy"]
    for title, audit, predicted in zip(("Approved", "Candidate"), audits, (rows["old"], rows["new"]), strict=True):
        sets = pl.read_parquet(audit.folder / "rows.parquet").select("label", sets="set:entmax/pooled")
        expected = {
            "Accuracy": 100 * (predicted == rows["label"]).mean(),
            "Macro F1": 100 * f1_score(rows["label"], predicted, average="macro"),
            "Coverage, entmax/pooled": 100 * sets.select(pl.col("sets").list.contains(pl.col("label")).mean()).item(),
            "Mean set size, entmax/pooled": sets["sets"].list.len().mean(),
        }
        assert {name: leading_number(figures[name][title]) for name in expected} == pytest.approx(expected, abs=0.051)


def test_the_change_in_accuracy_stands_beside_its_own_counts_and_test(page, rows):
    old, new = (rows[side] == rows["label"] for side in ("old", "new"))
    counts = [[(first & second).sum() for second in (new, ~new)] for first in (old, ~old)]
    shown = [list(row.values())[1:] for row in table_rows(page, "#accuracy-panel table")]
    assert [[leading_number(cell) for cell in row] for row in shown] == counts
    p_value = binomtest(counts[0][1], counts[0][1] + counts[1][0], alternative="greater").pvalue
    stated = re.search(r"p\s[=<]\s([\d.]+),", page.locator("#accuracy-panel figcaption").inner_text())[1]
    assert float(stated) == pytest.approx(p_value, abs=1.01e-4)


def test_the_chart_of_classes_has_its_values_and_every_class_can_be_reached(page, rows):
    listed = {row["Class"]: row for row in table_rows(page, "#classes table")}
    before, after = (recall_score(rows["label"], rows[side], labels=CLASSES, average=None) for side in ("old", "new"))
    changes = [leading_number(listed[name]["Change in points"]) for name in CLASSES]
    assert changes == pytest.approx(100 * (after - before), abs=0.051)
    assert page.locator("#recall-panel svg").is_visible() and listed[WORSE]["Outcome"] == "Worse"
    signed = table_rows(page, "#recall + table")
    assert signed[0]["Class"] == WORSE and f"first {len(signed)} of 35" in page.locator(".cover").inner_text()


def test_every_requirement_of_either_audit_has_its_status_in_both(page, audits):
    listed = {row["Requirement"].split(" ")[0]: row for row in table_rows(page, "#requirements table")}
    for title, audit in zip(("Approved", "Candidate"), audits, strict=True):
        statuses = {each.name.partition(">")[0]: each.status for each in audit.requirements}
        shown = {name: row[title].partition(":")[0].lower() for name, row in listed.items()}
        assert shown == dict.fromkeys(listed, "not tested") | statuses
    assert len(listed) == 38 and listed[f"recall[{WORSE}]"]["Outcome"] == "Newly broken"
    assert "first 12 of 38 requirements" in page.locator(".cover").inner_text()


def test_requirements_are_listed_though_nothing_changed(browser, audits, tmp_path):
    same = auditor.compare(audits[0], audits[0], out=tmp_path / "same", no_pdf=True)
    page = opened(browser, same)
    listed = table_rows(page, "table.rules")
    assert same.verdict == "no_worse" and len(listed) == 3 and not layout_faults(page)
    assert all(row["Approved"] == row["Candidate"] for row in listed)


def test_all_the_flipped_rows_are_listed_with_their_texts(page, worse, rows):
    texts = dict(logged(CLASSES, 60, 3).select("id", "text").rows())
    lost = rows.filter(pl.col("old") == pl.col("label"), pl.col("new") != pl.col("label"))
    shown = {row["Row"]: row["Candidate’s prediction"] for row in table_rows(page, "table.flipped")}
    assert shown == {f"{texts[row_id]} ID {row_id}": new for row_id, new in lost.select("id", "new").rows()}
    assert f"first 12 of {lost.height} rows" in " ".join(pdf_pages(worse))


def test_there_are_no_tiles_and_no_absolute_paths(page, worse, audits):
    assert not page.locator(".headline").count()
    assert str(audits[0].folder.parent) not in page.locator("main").inner_text() + " ".join(pdf_pages(worse))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    long_names = [f"{'support/payments/cards/' * 5}{end}" for end in ("lost", "late")]
    classes = class_names(300, [*long_names, *MULTILINGUAL, *HOSTILE[:2]])
    options = {"swapped": 0, "sizes": 16, "texts": [*MULTILINGUAL, *HOSTILE], "model_version": "long " * 30}
    options["require"] = [f"{metric}[{name}]>=50%" for name in classes[:25] for metric in ("recall", "f1")]
    old, new = (
        audited(folder / "old", classes, **options),
        audited(folder / "new", classes, change=weakened(range(8)), **options),
    )
    return auditor.compare(old, new, out=folder / "comparison")


@pytest.fixture(scope="module")
def multi_label(tag_baseline, tmp_path_factory):
    """Few rows have labels, and the candidate misses most rows of the first label."""
    folder, options = tmp_path_factory.mktemp("tags"), {"baseline": tag_baseline, "require": "recall[*]>=50%"}
    labelled = pl.when(pl.int_range(pl.len()) < 40).then("labels")
    audits = [
        auditor.audit(tagged(900, 3, share).with_columns(labelled), out=folder / str(share), no_pdf=True, **options)
        for share in (0, 0.8)
    ]
    return auditor.compare(*audits, out=folder / "comparison")


def test_multi_label_accuracy_is_called_an_exact_match(browser, multi_label):
    page = opened(browser, multi_label)
    assert table_rows(page, "#key-figures table")[0]["Figure"] == "Accuracy (exact match)"
    assert multi_label.verdict == "undecided" and "to-label.xlsx" in page.locator(".verdict").inner_text()


@pytest.mark.parametrize("name", ["worse", "crowded", "multi_label"])
def test_two_pages_say_it_all_and_nothing_is_cut_off(browser, request, name):
    comparison = request.getfixturevalue(name)
    signed = " ".join(pdf_pages(comparison)[:2])
    assert all(part in signed for part in ("McNemar", "Key figures", "Change in recall", "not detect", "Signature"))
    assert min(filled_shares(comparison)[:-1]) > 0.5
    for options in ({}, {"viewport": PHONE}):
        page = opened(browser, comparison, **options)
        assert not layout_faults(page) and page.title() != "owned"
        assert page.locator(".verdict .line").count() == len(comparison.reasons)
