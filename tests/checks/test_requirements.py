"""Rules: how they are read, and their status against exact intervals from scipy."""

import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from junitparser import JUnitXml
from scipy import stats

import auditor
from auditor.core.rules import parse_rule
from auditor.stats.bounds import Rate, WeightSums
from support.judgements import judged
from support.worlds import CLASSES, LOGGED, clean, command, swapped

COLUMNS = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("accuracy>=0.9", ("accuracy", None, True, 0.9, None)),
        (" Recall [cards] ≥ 70,5 % BY channel", ("recall", "cards", True, 0.705, "channel")),
        ("coverage[*]<=.99", ("coverage", "*", False, 0.99, None)),
        ("precision[a [b] by c>=1]>=1", ("precision", "a [b] by c>=1", True, 1, None)),
    ],
)
def test_rules_are_read_as_typed(text, parsed):
    rule = parse_rule(text)
    assert (rule.metric, rule.label, rule.at_least, rule.target, rule.by) == parsed


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("recal[cards]>=70%", 'Did you mean "recall[cards]>=70%"?'),
        ("recall[cards]>70", 'Did you mean "recall[cards]>=70%"?'),
        ("recall(cards)=>0.7 by channel", 'Did you mean "recall[cards]>=0.7 by channel"?'),
        ("recall>=70%", 'Did you mean "recall[*]>=70%"?'),
        ("accuracy[cards]>=70%", 'Did you mean "recall[cards]>=70%"?'),
        ("recall[card]>=70%", 'Did you mean "recall[cards]>=70%"?'),
        ("accuracy", "in quotes"),
        ("auc>=0.7", "Choose from accuracy, coverage, precision, recall"),
        ("accuracy>=170%", "more than 100%"),
        ("accuracy>=70% by chanel", 'Did you mean "channel"?'),
    ],
)
def test_a_bad_rule_is_refused_before_any_work(here, baseline, text, said):
    clean(50, 4).write_parquet("data.parquet")
    refused = command("run", "data.parquet", "--baseline", baseline, "--require", text)
    assert (refused.status, said in refused.err, "Auditing" in refused.err) == (2, True, False), refused.err
    assert not (here / "audits").exists()


def test_every_metric_has_clopper_pearsons_bounds_and_the_reports_own_figure(audit):
    data = swapped(900, 3)
    rules = [
        "accuracy>=0.7",
        "coverage>=0.7",
        "precision[*]>=0.8",
        "recall[*]>=0.8",
        "coverage[login]>=0.5",
        "recall[cards]>=0.2 by channel",
    ]
    result = audit(data, require=rules)
    rows = pl.read_parquet(result.folder / "rows.parquet").with_columns(slice="channel=" + data["channel"])
    assert len(result.requirements) == 2 + 6 + 6 + 1 + 3
    for each in result.requirements:
        own = rows.filter(slice=each.slice) if each.slice else rows
        own = (
            own.filter(pl.col("predicted" if each.metric == "precision" else "label") == each.label)
            if each.label
            else own
        )
        hit = (
            own["prediction_set"].list.contains(own["label"])
            if each.metric == "coverage"
            else own["label"] == own["predicted"]
        )
        exact = stats.binomtest(hit.sum(), len(hit)).proportion_ci(0.9)
        assert (each.estimate, each.low, each.high, each.rows) == pytest.approx((hit.mean(), *exact, len(hit)))
        assert each.status == (
            "met" if exact.low >= each.target else "broken" if exact.high < each.target else "undecided"
        )
    accuracy, coverage, precision = result.requirements[:3]
    assert (accuracy.estimate, accuracy.at_approval) == (result.accuracy, result.baseline_accuracy)
    assert (coverage.estimate, precision.estimate) == (result.predictors[0].coverage, result.classes[0].precision)
    assert result.requirements[-1].at_approval > 0.8


@pytest.mark.slow
def test_broken_needs_proof_among_all_rules_and_the_labels_asked_for_decide(audit):
    month = clean(600, 3).with_columns(
        label=pl.when(pl.int_range(pl.len()) % 25 == 0).then(pl.lit("cards")).otherwise("label")
    )

    def recall(*others, months=1):
        """More months have the same rates, on texts of their own."""
        data = pl.concat([month.with_columns(pl.col("id", "text") + f" {each}") for each in range(months)])
        return audit(data, require=["recall[cards]>=0.87", *others]).requirements[0]

    others = "precision[*]>=0.1 by channel", "recall[*]>=0.1 by channel"
    alone, among_many = recall(), recall(*others)
    assert (alone.status, among_many.status, alone.high) == ("broken", "undecided", among_many.high)
    assert recall(*others, months=1 + math.ceil(among_many.labels_needed / 600)).status == "broken"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("accuracy>=0.9", "pass"),
        ("accuracy>=0.95", "pass"),
        ("accuracy>=0.958", "warn"),
        ("accuracy>=0.99", "fail"),
        ("accuracy<=0.8", "fail"),
        ("accuracy<=0.99", "pass"),
    ],
)
def test_a_rule_sets_the_verdict_in_every_mode(audit, here, rule, verdict):
    assert audit(clean(600, 4), require=rule).verdict == verdict
    assert auditor.audit(clean(600, 4), require=rule, no_pdf=True, **LOGGED).verdict == verdict


@pytest.mark.slow
def test_rules_take_waivers_severities_and_junit_cases(audit):
    rules, waiver = (
        ["recall[cards]>=0.999", "precision[cards]>=0.999"],
        {"check": "requirement_broken", "reason": "r", "owner": "o", "expires": date.max},
    )
    assert audit(clean(900, 4), require=rules, severity={"requirement_broken": "warn"}).verdict == "warn"
    assert audit(clean(900, 4), require=rules, waivers=[waiver | {"class": "cards"}]).verdict == "pass"
    result = audit(clean(900, 4), require=rules, waivers=[waiver | {"class": rules[0]}])
    (suite,) = JUnitXml.fromfile(str(result.folder / "junit.xml"))
    cases = {case.name: type(case.result[0]).__name__ for case in suite if case.classname == "requirement_broken"}
    assert (result.verdict, cases) == ("fail", dict(zip(rules, ["Skipped", "Failure"], strict=True)))


def test_a_baselines_rules_are_checked_at_approval_and_are_the_default(here):
    clean(900, 2).write_parquet("held.parquet")
    rules = ["--require", "accuracy>=80% by channel", "--require", "recall[cards]>=99.9%"]
    told = command("calibrate", "--calibration", "held.parquet", *COLUMNS, *rules).out
    assert "Rule accuracy>=80% by channel: on the calibration rows, 3 met." in told
    assert "The model misses this rule already." in told
    result, groups = judged(auditor.audit, clean(900, 4), baseline="baseline", no_pdf=True)
    assert [each.status for each in result.requirements] == ["met"] * 3 + ["broken"]
    assert groups[0].attribution.kind == "missed_at_approval"


def test_without_labels_a_rule_is_listed_and_not_judged(audit):
    result = audit(clean(300, 4).drop("label", "channel"), require="accuracy>=0.5")
    assert ([(each.status, each.estimate) for each in result.requirements], result.findings) == (
        [("undecided", None)],
        [],
    )


def test_a_rule_has_a_trend_in_the_history(audit, tmp_path):
    options = {"require": ["accuracy>=0.5", "recall[cards]>=0.8"], "history": tmp_path / "history"}
    first, second = (
        audit(swapped(600, 4), **options),
        audit(swapped(600, 5), **options | {"require": options["require"][1:]}),
    )
    assert second.requirements[0].trend == [first.requirements[1].estimate]
    assert [each.trend for each in second.findings if each.check == "requirement_broken"] == ["continuing"]
    assert second.summary.startswith("A requirement is broken: recall of cards. Accuracy")


def test_repeats_do_not_decide_a_rule(audit):
    once, tenfold = (
        audit(pl.concat([clean(200, 4)] * times), require="accuracy>=0.975").requirements[0] for times in (1, 10)
    )
    assert (tenfold.low, tenfold.high, tenfold.status) == (
        pytest.approx(once.low),
        pytest.approx(once.high),
        "undecided",
    )


def test_weighted_bounds_follow_the_formula_worked_by_hand():
    """Successes of weight 1, 1 and 4, and a failure of 2; the largest weight is 4."""
    rate = Rate(WeightSums(*np.array([3.0, 6, 18, 4])), WeightSums(*np.array([1.0, 2, 4, 4])))
    q = stats.beta.ppf(0.05, 36 / 18, 36 / 20)
    assert rate.low(0.05) == pytest.approx(3 * q / (3 * q + 20 / 6 * (1 - q)))
    assert rate.p_value_above(float(rate.low(0.05))) == pytest.approx(0.05)


def test_a_slice_that_has_vanished_leaves_its_requirement_undecided(audit):
    result = audit(clean(900, 4).filter(pl.col("channel") != "mail"), require="accuracy>=0.7 by channel")
    assert {each.slice: each.status for each in result.requirements} == {
        "channel=app": "met",
        "channel=mail": "undecided",
        "channel=web": "met",
    }


def test_a_rule_that_unknown_labels_break_says_so(audit):
    rows = clean(900, 4).with_columns(
        label=pl.when(pl.int_range(pl.len()) < 180).then(pl.lit("fraud")).otherwise("label")
    )
    result, groups = judged(audit, rows, require="accuracy>=0.9")
    assert groups[0].attribution.kind == "unknown_labels"
    assert result.next_step.startswith(groups[0].attribution.action)
