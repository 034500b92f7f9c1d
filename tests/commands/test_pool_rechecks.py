"""`pool` counts a rechecked period by its trusted labels, and never lets wrong first labels decide a mix."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import gamma

import auditor
from auditor.commands.pool.totals import _widened
from auditor.stats.bounds import WeightSums
from support.audits import Page
from support.rechecks import mislabelled, recheck
from support.worlds import clean, command, swapped, tagged

RULE = "accuracy>=85%"


@pytest.fixture(scope="module")
def months(baseline, tmp_path_factory):
    """The model is about 95% right, and a fifth of the labels are wrong. Only January is rechecked."""
    folder, options = tmp_path_factory.mktemp("months"), {"baseline": baseline, "require": RULE, "no_pdf": True}
    options["slice_column"] = "channel"
    for seed in (1, 2):
        mislabelled(clean(600, 30 + seed), 0.2, seed).write_parquet(folder / f"2026-0{seed}.parquet")
    january, february = (auditor.audit(folder / f"2026-0{n}.parquet", out=folder / str(n), **options) for n in (1, 2))
    sheet = recheck(january, clean(600, 31), 200)
    rechecked = auditor.audit(folder / "2026-01.parquet", labels=[sheet], out=folder / "rechecked", **options)
    return january, rechecked, february


def trusted_share(audit, condition):
    rows = pl.read_parquet(audit.folder / "rows.parquet").drop_nulls("trusted_label")
    return np.average(rows.select(condition).to_series(), weights=rows["trusted_weight"])


def test_a_month_counts_once_as_rechecked_and_its_overturned_failure_is_told(months, here):
    january, rechecked, _ = months
    statement = auditor.pool([rechecked, january], require="label_error<=40%", no_pdf=True)
    ((period,), (accuracy, label_error)) = statement.periods, statement.requirements
    assert (january.verdict, statement.verdict, statement.rows, period.rechecked) == ("fail", "pass", 600, 200)
    assert [(each.verdict, each.recheck) for each in period.repeats] == [("fail", "overturned")]
    assert accuracy.estimate == pytest.approx(trusted_share(rechecked, pl.col("trusted_label") == pl.col("predicted")))
    wrong = trusted_share(rechecked, pl.col("trusted_label") != pl.col("label"))
    assert (label_error.estimate, statement.label_quality.error_rate) == pytest.approx((wrong, wrong))
    assert "the recheck overturned that failure" in Page(statement).text
    assert command("verify", "statement").status == 0


def test_wrong_first_labels_do_not_decide_a_mix(months, here):
    _, rechecked, february = months
    rules = ["accuracy>=91%", "accuracy>=50% by channel", "label_error<=40%"]
    statement = auditor.pool([rechecked, february], require=rules, no_pdf=True)
    by_rule = {each.rule: each for each in statement.requirements}
    assert by_rule["accuracy>=91%"].estimate < 0.87 and statement.accuracy.high == by_rule["accuracy>=91%"].high > 0.94
    assert [by_rule[rule].status for rule in rules] == ["undecided", "met", "met"]
    assert (statement.verdict, statement.gaps) == ("inconclusive", [])
    assert statement.trusted_requirements[0].estimate == pytest.approx(rechecked.accuracy)
    assert statement.reasons[0].action.startswith("Recheck 2026-02.parquet")
    lines = pl.read_csv("statement/figures.csv").filter(pl.col("slice_column").is_null())
    kinds = dict(lines.filter(metric="accuracy")["period", "label_kind"].rows())
    assert list(kinds.values()) == ["trusted", "first", "mixed", "trusted"]
    assert lines.filter(metric="label_error", period="(all)")["only_periods"].item() == "2026-01.parquet"
    assert command("verify", "statement").status == 0


def test_without_a_recheck_the_statement_says_so_and_a_rule_on_labels_is_undecided(months, here):
    statement = auditor.pool(months[2], require="label_error<=5%", no_pdf=True)
    assert [each.status for each in statement.requirements] == ["broken", "undecided"]
    assert statement.gaps == [] and "The labels were not rechecked" in Page(statement).text


def test_a_side_may_gain_or_lose_what_three_unseen_rows_weigh_if_the_recheck_saw_none():
    def side(rows, weight):
        return WeightSums(*np.array([[rows], [rows * weight], [rows * weight**2], [weight]], float))

    widened = _widened(side(900, 1), side(90, 10), side(0, 10), side(0, 10), ratio=np.array([2.0]), level=0.05)
    assert [widened.missing_weight, widened.provisional_weight] == pytest.approx([2 * 10 * gamma.ppf(0.95, 1)] * 2)
    unmeasured = _widened(side(900, 1), *[side(0, 1)] * 3, ratio=np.array([np.nan]), level=0.05)
    assert unmeasured.provisional_weight == 900


@pytest.mark.slow
def test_labels_that_flatter_the_model_do_not_pass_a_mix(audit, here):
    """The model is about 79% right, and the first labels repeat half of its mistakes."""
    audits = []
    for seed in (41, 42, 43):
        truth = swapped(900, seed)
        first = truth.with_columns(
            label=pl.when(pl.int_range(900) % 4 == 0).then(clean(900, seed)["label"]).otherwise("label")
        )
        audits.append(audit(first, str(seed), period=f"2026-0{seed - 40}"))
    assert auditor.pool(audits, require="accuracy>=82%", no_pdf=True).requirements[0].status == "met"
    audits[2] = audit(first, "rechecked", period="2026-03", labels=[recheck(audits[2], truth, 150)])
    (mixed,) = auditor.pool(audits, require="accuracy>=82%", no_pdf=True).requirements
    assert mixed.status == "undecided" and mixed.low < 0.79 < 0.82 < mixed.estimate


@pytest.mark.slow
def test_a_recheck_that_overturns_nothing_leaves_the_first_labels_to_decide(audit, here):
    rows = clean(600, 44)
    audits = [audit(clean(900, seed), str(seed), period=f"2026-0{seed - 44}") for seed in (45, 46)]
    audits.append(audit(rows, "again", period="2026-03", labels=[recheck(audit(rows), rows, 200)]))
    statement = auditor.pool(audits, require="accuracy>=93%", no_pdf=True)
    assert (statement.verdict, statement.label_quality.overturned) == ("pass", 0)


@pytest.mark.slow
def test_a_failure_that_the_rechecked_audit_leaves_out_still_holds(months, baseline, here):
    january, rechecked, _ = months
    options = {"baseline": baseline, "no_pdf": True, "slice_column": "channel"}
    stricter = auditor.audit(january.record.data.path, require="recall[cards]>=90%", out="stricter", **options)
    statement = auditor.pool([stricter, rechecked], no_pdf=True)
    assert statement.periods[0].repeats[0].recheck != "overturned" and statement.periods[0].failures


@pytest.mark.slow
def test_a_redacted_mix_of_multi_label_audits(audit_tags, here):
    truths = [tagged(700, seed) for seed in (3, 4)]
    dropped = pl.when(pl.int_range(700) % 3 == 0).then(pl.col("labels").list.head(0)).otherwise("labels")
    first = [rows.with_columns(labels=dropped) for rows in truths]
    options = {"redact": True, "slice_column": "channel"}
    audits = [audit_tags(rows, str(at), period=f"2026-0{at}", **options) for at, rows in enumerate(first, 1)]
    sheet = recheck(audits[0], truths[0], 200, "labels")
    audits[0] = audit_tags(first[0], "again", period="2026-01", labels=[sheet], **options)
    statement = auditor.pool(audits, require=["precision[spam]>=78%", "label_error[*]<=30% by channel"], no_pdf=True)
    precision = next(each for each in statement.requirements if each.metric == "precision")
    assert precision.estimate < 0.78 and precision.status == "undecided"
    assert not any(b"secret" in path.read_bytes() for path in statement.folder.iterdir())
    assert command("verify", "statement").status == 0
