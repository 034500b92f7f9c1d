"""`compare` judges every requirement by its paired change, whether or not the approved model had proven it."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

import auditor
from support.worlds import FRAUD, TAGS, as_table, clean, command, payments, tagged

MONTH = payments(3000, 5, share=0.015)
FRAUDS = MONTH.filter(label="fraud")["score"].sort(descending=True)


@pytest.fixture
def at_threshold(here):
    def run(threshold, *rules, rows=MONTH, **options):
        baseline = auditor.calibrate(payments(3000, 1, 0.015), threshold=threshold, out=f"b{threshold}", **FRAUD)
        return auditor.audit(rows, baseline=baseline, require=rules, out=f"a{threshold}", no_pdf=True, **options)

    return run


def finding(frauds):
    """The threshold that finds so many of the month's frauds."""
    return round((FRAUDS[frauds - 1] + FRAUDS[frauds]) / 2, 6)


def compared(old, new):
    done = command("compare", old.folder, new.folder, "--out", "compared", "--no-pdf")
    assert command("verify", "compared").status == 0
    return done.status, json.loads(Path("compared/comparison.json").read_text())


@pytest.mark.slow
def test_a_stricter_threshold_that_misses_an_undecided_rule_is_not_approved(at_threshold):
    rule = f"recall[fraud]>={36 / len(FRAUDS):.3f}"
    old, new = at_threshold(finding(38), rule), at_threshold(finding(34), rule)
    status, found = compared(old, new)
    (change,) = found["requirements"]
    assert old.requirements[0].status == "undecided" and found["low"] > -0.01  # accuracy alone would approve it
    assert (status, found["verdict"], change["risk"], change["lost"], change["gained"]) == (
        4,
        "undecided",
        "missed",
        4,
        0,
    )
    assert (change["before"], change["after"]) == pytest.approx((38 / len(FRAUDS), 34 / len(FRAUDS)))


@pytest.mark.slow
def test_a_drop_that_keeps_the_target_is_at_risk_once_it_leans(at_threshold):
    rule = f"recall[fraud]>={33 / len(FRAUDS):.3f}"
    old = at_threshold(finding(38), rule)
    assert binom.cdf(0, 3, 0.5) <= 0.2 < binom.cdf(0, 2, 0.5)
    risks = [compared(old, at_threshold(finding(found), rule))[1]["requirements"][0]["risk"] for found in (35, 36)]
    assert risks == ["leaning", None]


@pytest.mark.slow
def test_a_proven_gain_is_better_and_a_proven_drop_worse(at_threshold):
    rule = "recall[fraud]>=70%"
    strict, loose = at_threshold(finding(14), rule), at_threshold(finding(21), rule)
    found = compared(strict, loose)[1]
    assert (found["verdict"], found["requirements"][0]["outcome"]) == ("better", "better")
    assert compared(loose, strict)[0] == 1


@pytest.mark.slow
def test_a_proven_drop_in_precision_is_worse_though_recall_rises(at_threshold):
    rule = "precision[fraud]>=60%"
    old, new = at_threshold(finding(20), rule), at_threshold(finding(34), rule)
    (change,) = compared(old, new)[1]["requirements"]
    assert change["outcome"] == "worse"
    assert [change["before"], change["after"]] == pytest.approx([each.requirements[0].estimate for each in (old, new)])


@pytest.mark.slow
def test_unlabelled_rows_that_could_lose_a_rule_head_the_sheet(at_threshold):
    rows = MONTH.with_columns(label=pl.when(pl.int_range(pl.len()) < 400).then("label"))
    rule, low, high = "recall[fraud]>=50%", finding(24), finding(19)
    status, found = compared(at_threshold(low, rule, rows=rows), at_threshold(high, rule, rows=rows))
    assert (status, found["requirements"][0]["outcome"]) == (4, "at_risk")
    given_up = rows.filter(pl.col("score").is_between(low, high), pl.col("label").is_null())
    assert set(given_up["id"]) <= set(pl.read_excel("compared/to-label.xlsx")["id"][: 2 * given_up.height])


def test_the_same_model_is_no_worse_however_few_rows_a_rule_has(at_threshold):
    audit = at_threshold(0.2, "recall[fraud]>=50%", rows=MONTH[:600])
    assert compared(audit, audit)[1]["verdict"] == "no_worse"


@pytest.mark.slow
def test_a_drop_in_one_slice_of_a_multi_label_rule_is_found(audit_tags, here):
    rows, rule = tagged(2000, 3), "recall[hate]>=85% by channel"
    hidden = (pl.col("channel") == "app") & (pl.int_range(pl.len()) % 3 == 0)
    weaker = rows.with_columns(
        pl.col("scores").struct.with_fields(hate=pl.when(hidden).then(0.01).otherwise(pl.field("hate")))
    )
    changes = compared(audit_tags(rows, "old", require=rule), audit_tags(weaker, "new", require=rule))[1][
        "requirements"
    ]
    assert [(each["requirement"]["slice"], each["outcome"]) for each in changes] == [
        ("channel=app", "worse"),
        ("channel=web", "no_change"),
    ]
    applies = as_table(rows["labels"])[:, TAGS.index("hate")] & (rows["channel"] == "app").to_numpy()
    assert changes[0]["after"] == pytest.approx(np.mean(weaker["scores"].struct["hate"].to_numpy()[applies] >= 0.4))


@pytest.mark.parametrize("redacted_first", [True, False])
def test_a_redacted_comparison_withholds_the_slices_that_only_the_plain_audit_has(audit, here, redacted_first):
    rows = clean(600, 3).with_columns(
        channel=pl.when(pl.int_range(pl.len()) < 40).then(pl.lit("secret")).otherwise("channel")
    )
    audits = audit(rows, "redacted", redact=True), audit(rows, "plain", require="accuracy>=50% by channel")
    found = compared(*(audits if redacted_first else audits[::-1]))[1]
    assert len(found["requirements"] + found["unproven_rules"]) == 4
    assert not any(b"secret" in path.read_bytes() for path in Path("compared").iterdir())
