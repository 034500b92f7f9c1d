"""`pool` over periods between which a class was added or removed."""

import polars as pl
import pytest
from scipy.stats import beta

import auditor
from auditor.report.statement import summary
from support.audits import Page
from support.worlds import CLASSES, LOGGED, TAGS, clean, command, tagged

NEW = "refunds"
EARLIER = [name for name in reversed(CLASSES) if name != NEW]


def without_the_class(rows):
    """The scores of a model that lacks one class, and has the others in another order. The labels stay."""
    return rows.with_columns(logits=rows["logits"].to_numpy()[:, [CLASSES.index(name) for name in EARLIER]])


@pytest.fixture(scope="module")
def months(baseline, tmp_path_factory):
    """The audits without the class and with it. In the first, five rows already have it as their label."""
    folder, options = tmp_path_factory.mktemp("months"), {"no_pdf": True, "require": "recall[*]>=80%"}
    calibration, rows = (without_the_class(clean(size, seed)) for size, seed in ((900, 5), (700, 6)))
    old = auditor.calibrate(
        calibration.filter(pl.col("label") != NEW), out=folder / "old", **LOGGED | {"classes": EARLIER}
    )
    rows = pl.concat([rows.filter(pl.col("label") != NEW), rows.filter(label=NEW).head(5)])
    return [
        auditor.audit(rows, baseline=old, period="2026-02", out=folder / "without", **options),
        auditor.audit(clean(700, 7), baseline=baseline, period="2026-03", out=folder / "with", **options),
    ]


def right_rows(audits, **where):
    rows = pl.concat(pl.read_parquet(audit.folder / "rows.parquet")["label", "predicted"] for audit in audits)
    return rows.filter(True, **where).select(pl.col("label") == pl.col("predicted")).to_series()


def test_an_added_class_rests_on_the_periods_that_have_it_and_the_others_on_all(months, here):
    statement = auditor.pool(months, require="precision[REFUNDS]>=80%", no_pdf=True)
    by_name = {(each.metric, each.label): each for each in statement.requirements}
    for key, right in {
        ("recall", NEW): right_rows(months[1:], label=NEW),
        ("precision", NEW): right_rows(months[1:], predicted=NEW),
        ("recall", "billing"): right_rows(months, label="billing"),
    }.items():
        low = beta.ppf(0.05, right.sum(), len(right) - right.sum() + 1)
        assert (by_name[key].rows, by_name[key].low) == (len(right), pytest.approx(low))
    assert statement.accuracy.estimate == pytest.approx(right_rows(months).mean())
    assert statement.verdict in ("pass", "warn") and statement.gaps == []
    assert [period.lacks_classes for period in statement.periods] == [[NEW], []]
    assert {each.label: each.periods for each in statement.class_figures if each.periods} == {NEW: ["2026-03"]}
    for text in (Page(statement).text, " ".join(summary(statement).split())):
        assert "refunds only in 2026-03" in text
    lines = pl.read_csv(statement.folder / "figures.csv").filter(pl.col("slice_column").is_null(), metric="recall")
    assert lines.filter(pl.col("only_periods").is_not_null())["period", "class", "only_periods"].rows() == [
        ("(all)", NEW, "2026-03")
    ]
    billing = lines.filter(period="(all)", **{"class": "billing"})["estimate"].item()
    assert billing == pytest.approx(by_name["recall", "billing"].estimate, abs=1e-6)
    assert command("verify", "statement").status == 0


def test_further_periods_are_not_advised_for_a_class_that_was_removed(months, audit, here):
    january = audit(clean(300, 8), period="2026-01")
    statement = auditor.pool([january, months[0]], require=f"recall[{NEW}]>=93%", no_pdf=True)
    (reason,) = (reason for reason in statement.reasons if NEW in reason.title)
    assert statement.verdict == "inconclusive" and "lacks the class" in reason.detail
    assert not any(each.periods_needed for each in statement.requirements if each.label == NEW)


@pytest.mark.slow
def test_an_added_label_of_multi_label_data(audit_tags, here):
    def before(rows):
        labels = pl.col("labels").list.set_difference(["spam"])
        return rows.with_columns(labels, scores=pl.struct(pl.col("scores").struct.field(*TAGS[3:], *TAGS[:2])))

    old = auditor.calibrate(before(tagged(900, 5)), logits_column="scores", out="old")
    audits = [
        audit_tags(before(tagged(500, 6)), "1", baseline=old, period="2026-01"),
        audit_tags(tagged(500, 7), "2", period="2026-02"),
    ]
    statement = auditor.pool(audits, require="recall[*]>=50%", no_pdf=True)
    rows = pl.concat(pl.read_parquet(audit.folder / "rows.parquet")["label", "predicted"] for audit in audits)
    recalls = {each.label: each for each in statement.requirements if each.metric == "recall"}
    for name in TAGS:
        found = rows.filter(pl.col("label").list.contains(name))["predicted"].list.contains(name)
        assert (recalls[name].rows, recalls[name].estimate) == (len(found), pytest.approx(found.mean()))
    assert [recalls[name].pooled.periods for name in ("spam", "hate")] == [1, 2]
