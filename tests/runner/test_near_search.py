"""The row table's columns on near duplicates, with each kind of baseline and without one."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.auditing import assess
from auditor.data.near_duplicates import search
from auditor.runner.baseline import upgrade
from auditor.runner.baseline.folder import REFERENCE_TEXTS, open_baseline
from auditor.runner.scoring import calibration_table
from auditor.stats.table import NEAR_FLAGS, flagged
from support.worlds import CLASSES, LOGGED, clean, sentences, tagged

REFERENCE = clean(200, 1).with_columns(text=pl.Series(sentences(200, 1)))


def with_planted_twins(seed):
    """Rows 0 and 1 are near reference rows, 1 under another label. Rows 2 and 3 are near each other."""
    rows, texts = clean(120, seed), sentences(120, seed)
    texts[:3] = [REFERENCE["text"][0] + " now", REFERENCE["text"][1].upper(), texts[3] + "!"]
    other = next(name for name in CLASSES if name != REFERENCE["label"][1])
    labels = [REFERENCE["label"][0], other, rows["label"][3], *rows["label"][3:]]
    return rows.with_columns(text=pl.Series(texts), label=pl.Series(labels))


def flagged_rows(table):
    return {flag: table.select(flagged(flag)).to_series().arg_true().to_list() for flag in NEAR_FLAGS}


PLANTED = {"near_duplicate": [2, 3], "conflicting_label": [1], "near_training": [0, 1]}
WITHIN_FILE = PLANTED | {"conflicting_label": [], "near_training": []}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Audit a table, and return its row table and what was searched."""
    searches, count_audit = [], assess.count_audit

    def recording(scored, *arguments, **options):
        searches.append(scored.near_search)
        return count_audit(scored, *arguments, **options)

    def audit(rows, **options):
        result = auditor.audit(rows, out=tmp_path / "audit", no_pdf=True, **options)
        return pl.read_parquet(result.folder / "rows.parquet"), searches[-1]

    monkeypatch.setattr(assess, "count_audit", recording)
    return audit


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("near") / "baseline"
    return auditor.calibrate(with_planted_twins(2), reference=REFERENCE, max_reference=60, out=out, **LOGGED)


@pytest.mark.parametrize("has_baseline", [True, False])
def test_all_reference_rows_are_searched(run, trained, has_baseline):
    options = {"baseline": trained} if has_baseline else {"reference": REFERENCE, "max_reference": 60, **LOGGED}
    table, found = run(with_planted_twins(3), **options)
    assert flagged_rows(table) == PLANTED
    assert table.select("twin_row", "twin_similarity")[1:4].rows() == [(None, None), (3, 1), (2, 1)]
    assert table.select("reference_twin_id", "reference_twin_label")[:2].rows() == REFERENCE["id", "label"][:2].rows()
    assert table["reference_similarity"][:3].to_list() == [65 / 69, 1, None]
    assert (found.rows, found.reference_rows, found.reference_gap) == (120, 200, None)
    assert found.reference_twin_texts(np.array([1, 2])) == {1: REFERENCE["text"][1]}
    assert "near_searched" not in table


def test_a_redacted_baseline_flags_its_calibration_rows_and_keeps_no_texts(run, tmp_path):
    folder = auditor.calibrate(with_planted_twins(2), reference=REFERENCE, redact=True, out=tmp_path / "b", **LOGGED)
    assert not (folder / REFERENCE_TEXTS).exists()
    baseline = open_baseline(folder).without_model()
    table = calibration_table(baseline).scan().collect().with_columns(baseline.calibration["id"])
    assert sorted(table.filter(flagged("near_training"))["id"]) == ["s2-0", "s2-1"]
    assert table.filter(flagged("conflicting_label"))["id"].to_list() == ["s2-1"]
    table, found = run(with_planted_twins(3), baseline=folder)
    assert flagged_rows(table) == WITHIN_FILE and found.reference_gap == "redacted"


def test_redaction_withholds_a_twins_text_and_an_id_that_holds_it(run, tmp_path):
    reference = REFERENCE.with_columns(id=pl.when(pl.col("id") == "s1-0").then("text").otherwise("id"))
    folder = auditor.calibrate(clean(120, 2), reference=reference, out=tmp_path / "b", **LOGGED)
    table, found = run(with_planted_twins(3), baseline=folder, redact=True)
    assert table["reference_twin_id"][:2].to_list() == ["(withheld)", "s1-1"]
    assert found.reference_twin_texts(np.array([0])) == {0: None}


def test_half_of_the_calibration_file_is_no_training_data(run):
    table, found = run(with_planted_twins(3), calibration=REFERENCE, **LOGGED)
    assert flagged_rows(table) == WITHIN_FILE and found.reference_gap == "no_reference"


def test_a_sample_is_searched_above_the_limit_and_has_the_labelled_rows(run, trained, monkeypatch):
    monkeypatch.setattr(search, "MAX_ROWS", 50)
    rows = with_planted_twins(3).with_columns(label=pl.when(pl.int_range(120) < 20).then("label"))
    table, found = run(rows, baseline=trained)
    assert table["near_searched"].sum() == found.rows == 50 and table["near_searched"][:20].all()
    assert flagged_rows(table) == PLANTED


def test_lists_of_labels_are_compared_with_the_reference(run, tmp_path):
    reference = tagged(200, 1).with_columns(text=pl.Series(sentences(200, 1)))
    folder = auditor.calibrate(tagged(200, 2), reference=reference, logits_column="scores", out=tmp_path / "b")
    copies = reference.filter(pl.col("labels").list.len() == 2)[:2]
    rows = tagged(100, 3).with_columns(text=pl.Series([*copies["text"], *sentences(98, 3)]))
    labels = [copies["labels"][0], copies["labels"][1][:1], *rows["labels"][2:]]
    table, _ = run(rows.with_columns(labels=pl.Series(labels)), baseline=folder)
    assert flagged_rows(table) == PLANTED | {"near_duplicate": []}
    assert table["reference_twin_label"][:2].to_list() == copies["labels"].list.sort().to_list()
    as_if_older = upgrade.reference_texts(open_baseline(folder).without_model(), pairs=False)
    expected = reference.select("id", "text", pl.col("labels").list.sort())
    assert sorted(as_if_older["id", "text", "label"].rows()) == sorted(expected.rows())


def test_an_older_baseline_is_searched_through_its_neighbours():
    folder = open_baseline(Path(__file__).parents[1] / "stored" / "format-3" / "baseline")
    baseline = folder.without_model()
    stored = pl.read_parquet(folder.folder / "reference.parquet")
    expected = [(name, text, folder.info.classes[label]) for name, text, label in stored.rows()]
    assert folder.reference_texts(baseline).rows() == expected
    assert not baseline.knows_near_training
