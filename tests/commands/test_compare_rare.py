"""`compare` with few labels: a rare class, a class or a rule that has gone, and the loop through its sheet."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from auditor.core.files import file_sha256
from support.worlds import CLASSES, LOGGED, clean, command

MIX = [0.01, 0.2, 0.2, 0.2, 0.2, 0.19]
MONTH = clean(6000, 11, MIX)
TRUTH = dict(MONTH.select("id", "label").rows())
NEVER_BILLING = -100 * np.eye(6)[0]
SHEET = "compared/to-label.xlsx"


def model(noise=0.0, seed=0, bias=0, rows=MONTH):
    logits = rows["logits"].to_numpy() + np.log(MIX) + np.random.default_rng(seed).normal(0, noise, (rows.height, 6))
    return rows.with_columns(logits=logits + bias)


def answers(rows):
    return np.array(CLASSES)[rows["logits"].to_numpy().argmax(axis=1)]


def accuracy(rows):
    return np.mean(answers(rows) == rows["label"].to_numpy())


def compared(old, new, *options):
    done = command("compare", old.folder, new.folder, "--out", "compared", "--no-pdf", *options)
    assert done.status in (0, 1, 4), done.err
    return json.loads(Path("compared/comparison.json").read_text()) | {"out": " ".join(done.out.split())}


def fill(path, rows=None):
    """Label the first so many rows from the truth, and return their ids."""
    book = openpyxl.load_workbook(path)
    cells = list(book["Labels"].iter_rows(min_row=2))[:rows]
    for row_id, _, label, *_ in cells:
        label.value = TRUTH[row_id.value]
    book.save(path)
    return [row[0].value for row in cells]


@pytest.fixture
def sampled(audit, baseline, here):
    """Audit two models of an unlabelled month with one sample, and with any further files of labels."""

    def run(old, new, *labels):
        if not Path("sample.xlsx").exists():
            for name, rows in (("old", old), ("new", new)):
                rows.drop("label").write_parquet(f"{name}.parquet")
            command("sample", "old.parquet", "--baseline", baseline, "--rows", 300, "--out", "sample.xlsx")
            fill("sample.xlsx")
        return [audit(f"{name}.parquet", name, labels=["sample.xlsx", *labels]) for name in ("old", "new")]

    return run


@pytest.mark.slow
def test_a_candidate_that_never_answers_a_rare_class_is_not_approved_and_the_sheet_shows_it_worse(sampled):
    old, new = model(4), model(0, bias=NEVER_BILLING)
    given_up = set(MONTH["id"].filter(answers(old) == "billing"))
    found = compared(*sampled(old, new))
    assert found["low"] > 0 and found["verdict"] == "undecided"
    assert [(each["label"], each["given_up"]) for each in found["uncleared"]] == [("billing", len(given_up))]
    assert "not cleared for billing" in found["out"] and "Not cleared" in Path("compared/report.html").read_text()
    assert set(fill(SHEET, 60)) <= given_up
    again = compared(*sampled(old, new, SHEET))
    assert (again["verdict"], again["regressions"][0]["label"], again["regressions"][0]["after"]) == (
        "worse",
        "billing",
        0,
    )


@pytest.mark.slow
def test_a_candidate_that_gives_up_only_wrong_answers_is_cleared_by_the_sheet(sampled):
    wrongly = (MONTH["label"] != "billing").to_numpy() & (np.arange(MONTH.height) % 8 == 0)
    old, new = model(0, bias=np.outer(wrongly, -NEVER_BILLING)), model()
    assert [each["reason"] for each in compared(*sampled(old, new))["uncleared"]] == ["few_labels"]
    fill(SHEET)
    found = compared(*sampled(old, new, SHEET))
    assert (found["verdict"], found["uncleared"]) == ("better", [])


def test_a_small_fully_labelled_file_cannot_clear_a_class_that_lost_its_few_rows(audit, here):
    rows = pl.concat([MONTH.filter(label="billing").head(4), MONTH.filter(pl.col("label") != "billing").head(900)])
    old, new = model(rows=rows), model(rows=rows, bias=NEVER_BILLING)
    found = compared(audit(old, "old"), audit(new, "new"), "--margin", "5%")
    assert (found["verdict"], [each["reason"] for each in found["uncleared"]]) == ("undecided", ["lost"])


@pytest.mark.parametrize(
    ("label_map", "labelled", "reason"), [({"billing": "cards"}, True, "merged"), ({}, False, "dropped")]
)
def test_a_class_that_is_merged_or_dropped_stands_in_the_way(audit, here, label_map, labelled, reason):
    month = model(rows=MONTH.head(1500))
    month = month if labelled else month.filter(pl.col("label") != "billing")
    calibration = clean(900, 1).filter(pl.col("label") != "billing")
    new, calibration = (each.with_columns(logits=each["logits"].to_numpy()[:, 1:]) for each in (month, calibration))
    options = LOGGED | {"classes": CLASSES[1:], "label_map": label_map}
    found = compared(audit(month), auditor.audit(new, calibration=calibration, no_pdf=True, **options))
    assert found["low"] > -0.01 and found["verdict"] == "undecided"
    assert [(each["label"], each["reason"]) for each in found["uncleared"]] == [("billing", reason)]


@pytest.mark.slow
def test_a_met_rule_may_not_become_untested_or_lose_its_rows(audit, here):
    month, rule = model(rows=MONTH.head(1500)), "accuracy>=85%"
    old = audit(month, "old", require=rule)
    found = compared(old, audit(month, "new"))
    assert (found["verdict"], found["unproven_rules"][0]["reason"]) == ("undecided", "untested")
    assert rule in found["next_step"]
    assert compared(old, audit(month, "stricter", require="accuracy>=88%"))["verdict"] == "no_worse"
    few = month.with_columns(label=pl.when(pl.int_range(1500) < 15).then("label"))
    found = compared(old, audit(few, "few", require=rule))
    assert (found["verdict"], found["unproven_rules"][0]["reason"]) == ("undecided", "few_rows")


@pytest.mark.parametrize("whose", [0, 1])
def test_a_models_own_answers_are_no_labels(audit, here, whose):
    models = [model(2, seed, rows=MONTH.head(1500)) for seed in (1, 2)]
    copied = pl.Series(answers(models[whose]))
    found = compared(*(audit(each.with_columns(label=copied), f"m{at}") for at, each in enumerate(models)))
    assert (found["verdict"], found["accuracy_change"], found["examples"]) == ("undecided", None, [])
    assert "own predictions" in found["summary"]


def test_a_comparison_of_version_1_verifies_beside_its_audits(audit, here):
    month = MONTH.head(1500)
    found = compared(audit(model(rows=month), "old", require="accuracy>=85%"), audit(model(rows=month), "new"))
    then = {key: value for key, value in found.items() if key not in ("out", "uncleared", "unproven_rules")}
    manifest = json.loads(Path("compared/manifest.json").read_text())
    for version, headline in ((1, "VERIFIED"), (found["format_version"], "NOT VERIFIED")):
        Path("compared/comparison.json").write_text(
            json.dumps(then | {"format_version": version, "verdict": "no_worse"})
        )
        manifest["outputs"]["comparison.json"] = file_sha256(Path("compared/comparison.json"))
        Path("compared/manifest.json").write_text(json.dumps(manifest))
        told = command("verify", "compared").out
        assert told.startswith(headline) and "undecided" in told
