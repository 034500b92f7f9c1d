"""A month in which nothing is wrong passes, and one in which a class evades the model names that class."""

import polars as pl
import pytest
from scipy.stats import fisher_exact

import auditor
from auditor.checks.labels import drop_p_values
from auditor.stats.bounds import Rate
from support.worlds import FRAUD, checks, payments

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    return auditor.calibrate(
        payments(6000, 2), out=tmp_path_factory.mktemp("alarm") / "baseline", threshold=0.2, **FRAUD
    )


@pytest.fixture
def month(approved, tmp_path):
    def run(rows, *rules, **options):
        return auditor.audit(rows, baseline=approved, require=rules, out=tmp_path / "audit", no_pdf=True, **options)

    return run


def with_recall(found, missed, seed):
    """A file in which the model finds exactly so many rows of the rare class."""
    rows, flagged = payments(20_000, seed), pl.col("score") >= 0.2
    fraud = rows.filter(label="fraud")
    return pl.concat([fraud.filter(flagged)[:found], fraud.filter(~flagged)[:missed], rows.filter(label="legit")[:900]])


def test_an_undecided_rule_passes_and_says_when_it_will_be_proven(month):
    rows = with_recall(30, 7, 3)
    result = month(rows, "recall[fraud]>=70%", period="2026-03")
    (requirement,) = result.requirements
    assert (result.verdict, requirement.status, requirement.pooled) == ("pass", "undecided", None)
    assert f"still undecided. About {requirement.periods_needed} more months" in result.summary
    assert month(rows, "recall[fraud]>=70%", severity={"requirement_undecided": "warn"}).verdict == "warn"


def test_a_rule_warns_if_it_leans_wrong_or_nothing_bears_on_it(month):
    leaning = month(with_recall(26, 11, 3), "recall[fraud]>=80%")
    assert (leaning.verdict, leaning.requirements[0].leans_wrong) == ("warn", True)
    unlabelled = payments(1000, 3).with_columns(label=pl.when(pl.col("label") == "legit").then("label"))
    assert ("requirement_undecided", "fraud") in checks(month(unlabelled, "recall[fraud]>=70%"))


def test_a_breach_that_only_several_runs_prove_fails(month, tmp_path):
    results = [
        month(with_recall(23, 14, seed), "recall[fraud]>=80%", history=tmp_path / "history", period=f"2026-0{seed}")
        for seed in (3, 4, 5)
    ]
    last = results[-1].requirements[0]
    assert [each.verdict for each in results] == ["warn", "warn", "fail"]
    assert (last.status, last.pooled.status, last.pooled.periods) == ("undecided", "broken", 3)
    assert last.pooled.estimate == pytest.approx(23 / 37)
    mended = month(with_recall(33, 4, 6), "recall[fraud]>=80%", history=tmp_path / "history", period="2026-06")
    assert mended.verdict == "pass"


def test_a_history_shares_a_rules_false_alarms_over_the_year(month, tmp_path):
    """Of 37 rows, chance leaves 24 or fewer found with p = 0.02, and 18 or fewer with p = 0.00002."""
    unlucky, collapsed = with_recall(24, 13, 3), with_recall(18, 19, 4)
    assert month(unlucky, "recall[fraud]>=80%").verdict == "fail"
    weekly = month(unlucky, "recall[fraud]>=80%", history=tmp_path / "one")
    assert (weekly.verdict, weekly.requirements[0].leans_wrong) == ("warn", True)
    assert month(collapsed, "recall[fraud]>=80%", history=tmp_path / "other").requirements[0].status == "broken"


def test_a_class_that_evades_is_named_in_the_verdict_without_any_rule(month):
    result = month(payments(1500, 3, evading=2 / 3))
    assert ("recall_dropped", "fraud") in checks(result, "fail") and "fraud" in result.summary


def test_fewer_answers_of_a_watched_class_warn_without_labels(month):
    rows = payments(5000, 3, evading=2 / 3).drop("label")
    assert ("predictions_shifted", "fraud") in checks(month(rows, "recall[fraud]>=70%"))
    assert ("predictions_shifted", "fraud") not in checks(month(rows))
    assert not checks(month(payments(5000, 3).drop("label"), "recall[fraud]>=70%"))


@pytest.mark.parametrize(("now", "before"), [((3, 24), (59, 41)), ((20, 10), (80, 20)), ((0, 5), (9, 1))])
def test_the_test_for_a_fall_in_recall_is_fishers_on_plain_counts(now, before):
    p = drop_p_values(Rate.of_counts(*now), Rate.of_counts(*before))
    assert p == pytest.approx(fisher_exact([now, before], alternative="less").pvalue, rel=0.02)
