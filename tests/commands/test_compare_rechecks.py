"""`compare` judges two audits that share a recheck on its trusted labels."""

from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from support.audits import Page
from support.rechecks import recheck
from support.worlds import CLASSES, clean, command, offered, refused, tagged

TRUTH = clean(900, 5)
POOR = TRUTH["logits"].to_numpy() + np.random.default_rng(0).normal(0, 4, (900, 6))
POOR_ANSWERS, GOOD_ANSWERS = (pl.Series(CLASSES).gather(each.argmax(1)) for each in (POOR, TRUTH["logits"].to_numpy()))
FIRST = TRUTH.with_columns(label=pl.when(pl.int_range(900) % 4 > 0).then(POOR_ANSWERS).otherwise("label"))
"""The first labels repeat most of the poor model's mistakes, so they prefer it."""
GAINS = ((TRUTH["label"] == GOOD_ANSWERS) * 1.0 - (TRUTH["label"] == POOR_ANSWERS)).to_numpy()


def fill_sheet(comparison, truth):
    book = openpyxl.load_workbook(comparison.folder / "to-label.xlsx")
    for row in book["Labels"].iter_rows(min_row=2):
        assert row[2].value is None
        row[2].value = truth[row[0].value]
    book.save("filled.xlsx")
    return "filled.xlsx"


@pytest.fixture
def audits(audit, here):
    """Return a function that audits the poor model and the good one."""

    def run(name, rows=FIRST, **options):
        for model, frame in (("poor", rows.with_columns(logits=POOR)), ("good", rows)):
            if not Path(f"{model}.parquet").exists():
                frame.write_parquet(f"{model}.parquet")
            yield audit(f"{model}.parquet", f"{model}-{name}", **options)

    return lambda *arguments, **options: list(run(*arguments, **options))


@pytest.mark.slow
def test_a_recheck_and_then_the_comparisons_sheet_undo_the_first_labels_verdict(audits):
    first = audits("first")
    as_given = auditor.compare(*first, no_pdf=True)
    assert (as_given.verdict, as_given.rechecked) == ("worse", False) and "not rechecked" in Page(as_given).text
    sheet = recheck(first[0], TRUTH, 20)
    rechecked = auditor.compare(*audits("rechecked", labels=[sheet], require="label_error<=1%"), no_pdf=True)
    assert (rechecked.verdict, rechecked.rechecked, rechecked.compared_rows) == ("undecided", True, 20)
    assert rechecked.statuses == [] and rechecked.label_error.estimate > 0
    filled = audits("filled", labels=[sheet, fill_sheet(rechecked, dict(TRUTH["id", "label"].rows()))])
    decided = auditor.compare(*filled, no_pdf=True)
    assert (decided.verdict, decided.accuracy_change) == ("better", pytest.approx(GAINS.mean()))
    assert filled[0].amendment is None and command("verify", decided.folder).status == 0


@pytest.mark.slow
def test_a_file_that_is_a_weighted_sample_keeps_its_weights(audits):
    weights = np.where((GAINS > 0) & (np.arange(900) % 2 == 0), 2.0, 10.0)
    options = {"rows": FIRST.with_columns(w=weights), "weight_column": "w"}
    sheet = recheck(audits("first", **options)[0], TRUTH, 60)
    rechecked = auditor.compare(*audits("rechecked", labels=[sheet], **options), no_pdf=True)
    filled = audits("filled", labels=[sheet, fill_sheet(rechecked, dict(TRUTH["id", "label"].rows()))], **options)
    assert auditor.compare(*filled, no_pdf=True).accuracy_change == pytest.approx(np.average(GAINS, weights=weights))


@pytest.mark.slow
def test_audits_without_the_same_recheck_are_refused_with_the_command_that_helps(audits, audit):
    poor, good = audits("first")
    sheet = recheck(poor, TRUTH, 60)
    sheet.write_parquet("filled.parquet")
    rechecked = audit("poor.parquet", "rechecked", labels=["filled.parquet"])
    recheck(good, TRUTH, 40).write_parquet("other.parquet")
    other = audit("good.parquet", "other", labels=["other.parquet"])
    for candidate, kind in ((good, "recheck_in_one_audit"), (other, "different_rechecks")):
        arguments = "compare", rechecked.folder, candidate.folder, "--no-pdf"
        refusal = command(*arguments)
        (remedy,) = offered(refusal)
        assert refusal.kind == kind and command(*remedy).status != 2 and command(*arguments).status != 2
    one_changed = (
        pl.when(pl.int_range(60) == 0).then(pl.col("label").replace(CLASSES, CLASSES[::-1])).otherwise("label")
    )
    with refused("different_rechecks"):
        auditor.compare(rechecked, audit("good.parquet", "changed", labels=[sheet.with_columns(label=one_changed)]))


@pytest.mark.slow
def test_multi_label_audits_are_compared_on_their_trusted_labels(audit_tags, here):
    truth = tagged(600, 3)
    first = truth.with_columns(
        labels=pl.when(pl.int_range(600) % 2 == 0).then(pl.col("labels").list.head(0)).otherwise("labels")
    )
    shy = first.with_columns(pl.col("scores").struct.with_fields(pl.field("spam") ** 8))
    sheet = recheck(audit_tags(first), truth, 600, "labels")
    old, new = (audit_tags(rows, name, labels=[sheet], redact=True) for name, rows in (("old", first), ("new", shy)))
    comparison = auditor.compare(old, new, no_pdf=True)
    assert comparison.accuracy_change == pytest.approx(new.accuracy - old.accuracy)
    assert [change.label for change in comparison.regressions] == ["spam"]
