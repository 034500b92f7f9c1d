"""The audit judges the decisions that production makes: at its cut, or as it logged them."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, fbeta_score, precision_score, recall_score

import auditor
from support.audits import Page
from support.worlds import CLASSES, FRAUD, LOGGED, checks, clean, command, offered, payments, refused

COLUMNS = ["--logits-column", "score", "--classes", "legit,fraud"]
MONTH, HELD_OUT = payments(4000, 3), payments(6000, 2)
EVERY_METRIC = ["precision[fraud]>=70%", "recall[fraud]>=60%", "f1[fraud]>=60%", "false_positive_rate[fraud]<=2%"]


def decided(rows, cut, name="served"):
    return rows.with_columns(
        pl.when(pl.col("score") >= cut).then(pl.lit("fraud")).otherwise(pl.lit("legit")).alias(name)
    )


def scikit_learns(rows):
    truth, answers = rows["label"] == "fraud", rows["served"] == "fraud"
    (rightly_passed, false_alarms), _ = confusion_matrix(truth, answers)
    rates = [score(truth, answers) for score in (precision_score, recall_score, f1_score)]
    return pytest.approx([accuracy_score(truth, answers), *rates, false_alarms / (false_alarms + rightly_passed)])


def figures(result):
    return [result.accuracy, *(each.estimate for each in result.requirements)]


def row_table(result):
    return pl.read_parquet(result.folder / "rows.parquet")


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    out = tmp_path_factory.mktemp("cut") / "baseline"
    return auditor.calibrate(HELD_OUT, out=out, threshold=0.2, require=EVERY_METRIC, **FRAUD)


@pytest.mark.parametrize("frozen", [True, False])
def test_every_figure_is_scikit_learns_at_the_cut(approved, here, frozen):
    options = {"baseline": approved} if frozen else {"threshold": "20%", "require": EVERY_METRIC, **FRAUD}
    result = auditor.audit(MONTH, no_pdf=True, **options)
    assert figures(result) == scikit_learns(decided(MONTH, 0.2))
    assert row_table(result)["predicted"].equals(decided(MONTH, 0.2)["served"])
    assert result.thresholds == {"fraud": 0.2}
    assert "predicts fraud at a probability of at least 0.2, and otherwise legit" in Page(result).text


def test_a_score_that_equals_the_cut_reaches_it(approved):
    rows = pl.DataFrame({"score": [0.199999, 0.2, 0.200001], "text": ["a", "b", "c"]})
    assert auditor.load(approved).predict(rows)["predicted"].to_list() == ["legit", "fraud", "fraud"]


def test_a_report_says_how_the_model_decides_without_a_threshold_too(here):
    result = auditor.audit(MONTH, calibration=HELD_OUT, no_pdf=True, **FRAUD)
    assert "predicts fraud at a probability above 0.5" in Page(result).text
    assert [(each.precision.estimate, each.recall.estimate) for each in result.cut_curve if each.cut == 0.2] == [
        pytest.approx(scikit_learns(decided(MONTH, 0.2)).expected[1:3])
    ]


def test_logged_answers_are_judged_and_the_cut_that_explains_them_is_named(approved, here):
    logged = decided(MONTH, 0.6)
    result = auditor.audit(logged, baseline=approved, prediction_column="served", no_pdf=True)
    assert figures(result) == scikit_learns(logged)
    assert row_table(result)["logged_prediction"].equals(logged["served"])
    assert row_table(result)["predicted"].equals(decided(MONTH, 0.2)["served"])
    (story,) = [each for each in result.stories if "Production" in each.title]
    assert (story.severity, story.hint) == ("fail" if result.verdict == "fail" else "warn", "--threshold 0.6")


def test_a_logged_fallback_is_no_right_answer(audit):
    rows = clean(600, 4).with_columns(
        served=pl.when(pl.int_range(pl.len()) < 150).then(pl.lit("fallback")).otherwise("label")
    )
    result = audit(rows, prediction_column="served", require="accuracy>=90%")
    assert (result.accuracy, result.requirements[0].status) == (0.75, "broken")
    assert "retrain" not in result.next_step and '"fallback" (150 rows)' in result.stories[0].seen


@pytest.mark.slow
def test_an_unnamed_column_of_other_decisions_is_refused_with_a_command_that_runs(here):
    decided(MONTH, 0.2, "flagged").write_csv("month.csv")
    HELD_OUT.write_csv("held.csv")
    given = ["run", "month.csv", "--calibration", "held.csv", *COLUMNS, "--no-pdf", "--out", "audit"]
    refusal = command(*given)
    assert (refusal.kind, offered(refusal)) == ("other_threshold", [[*given, "--threshold", "0.2"]])
    assert command(*given, "--threshold", "0.2").status == 0
    assert command(*given, "--prediction-column", "").status == 0


@pytest.mark.parametrize(("cut", "kind"), [(0.5, "scores_are_confidences"), (0.2, "score_of_predicted_class")])
def test_the_probability_of_the_chosen_class_is_not_read_as_one_classes(here, cut, kind):
    def chosen(rows):
        score = pl.when(pl.col("score") >= cut).then("score").otherwise(1 - pl.col("score"))
        return decided(rows, cut, "prediction").with_columns(score=score)

    with refused(kind):
        auditor.audit(chosen(MONTH), calibration=chosen(HELD_OUT), no_pdf=True, **FRAUD)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"threshold": 1.2}, "invalid_setting"),
        ({"threshold": "froud=0.2"}, "threshold_names_no_class"),
        ({"threshold": ["0.2", "0.3"]}, "too_many_thresholds"),
        ({"threshold": "auto"}, "auto_threshold_without_rule"),
        ({"threshold": "auto", "require": ["precision[fraud]>=95%", "recall[fraud]>=95%"]}, "no_threshold_meets_rules"),
    ],
)
def test_a_threshold_that_cannot_be_had_writes_nothing(here, options, kind):
    with refused(kind):
        auditor.calibrate(HELD_OUT, out="baseline", **FRAUD, **options)
    assert not list(here.iterdir())


def test_a_threshold_is_refused_for_more_classes_and_against_a_baselines_own(approved, here):
    with refused("threshold_not_binary"):
        auditor.calibrate(clean(600, 2), threshold=0.2, **LOGGED)
    with refused("frozen_threshold"):
        auditor.audit(MONTH, baseline=approved, threshold=0.3, no_pdf=True)
    assert auditor.audit(MONTH, baseline=approved, threshold="fraud=0.2", no_pdf=True).thresholds == {"fraud": 0.2}


@pytest.mark.slow
def test_a_renewal_asks_for_a_threshold(approved, here):
    renewal = {"supersedes": approved, "reason": "Retrained", "out": "renewed", **FRAUD}
    with refused("threshold_not_carried"):
        auditor.calibrate(payments(3000, 5), **renewal)
    renewed = auditor.calibrate(payments(3000, 5), threshold=0.3, **renewal)
    assert "0.2" in auditor.audit(MONTH, baseline=renewed, no_pdf=True).lineage[0].changes[0]


def chosen_cut(here, *rules):
    HELD_OUT.write_parquet("held.parquet")
    asked = [part for rule in rules for part in ("--require", rule)]
    done = command("calibrate", "--calibration", "held.parquet", *COLUMNS, "--threshold", "auto", *asked)
    (setting,) = json.loads((here / "baseline/baseline.json").read_text())["method"]["threshold"]
    cut = float(setting.removeprefix("fraud="))
    assert f"{cut:g}" in done.out and "precision" in done.out and "recall" in done.out
    return cut, auditor.load("baseline")


def test_auto_takes_the_best_f_score_among_the_cuts_whose_bound_on_recall_holds(here):
    cut, _ = chosen_cut(here, "recall[fraud]>=80%")
    rows = HELD_OUT.join(pl.read_parquet("baseline/calibration.parquet", columns=["id"]), on="id")
    truth, scores = (rows["label"] == "fraud").to_numpy(), rows["score"].to_numpy()
    hits = np.arange(1, truth.sum() + 1)
    passing = np.sort(scores[truth])[::-1][beta.ppf(0.05, hits, truth.sum() - hits + 1) >= 0.8]
    best = max(passing, key=lambda value: fbeta_score(truth, scores >= value, beta=0.5))
    assert cut == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(
    "rules", [["recall[fraud]>=25%"], ["precision[fraud]>=20%"], ["precision[fraud]>=70%", "recall[fraud]>=25%"]]
)
def test_auto_gives_no_side_away_for_nothing(here, rules):
    """Four in five rows with a high score are fraud, whatever that score is, and hardly any other row is."""
    rng = np.random.default_rng(0)
    is_high = rng.random(8000) < 0.1
    score = np.where(is_high, rng.uniform(0.25, 1, 8000), rng.uniform(0, 0.2, 8000))
    label = np.where(rng.random(8000) < np.where(is_high, 0.8, 0.002), "fraud", "legit")
    auditor.calibrate(pl.DataFrame({"score": score, "label": label}), threshold="auto", require=rules, **FRAUD)
    (setting,) = json.loads((here / "baseline/baseline.json").read_text())["method"]["threshold"]
    assert 0.19 < float(setting.removeprefix("fraud=")) < 0.4


@pytest.mark.parametrize("rules", [["precision[fraud]>=80%"], ["precision[fraud]>=50%", "recall[fraud]>=60%"]])
def test_auto_keeps_its_rules_on_new_rows_and_gives_little_away(here, rules):
    cut, model = chosen_cut(here, *rules)
    future = decided(payments(100_000, 9), cut)
    _, precision, recall, *_ = scikit_learns(future).expected
    assert 0.8 <= precision < 0.95 if len(rules) == 1 else (precision >= 0.5 and recall >= 0.6)
    assert model.predict(future[:500])["predicted"].equals(future["served"][:500])


@pytest.mark.slow
def test_automation_names_the_class_that_it_misses_and_keeps_a_rule_on_that(here):
    future, missed = payments(40_000, 9), {}
    for name, rules in {"free": [], "kept": ["automation_miss[fraud]<=10%"]}.items():
        auditor.calibrate(HELD_OUT, out=name, max_error="2%", require=rules, **FRAUD)
        result = auditor.audit(future, baseline=name, require="automation_miss[fraud]<=10%", no_pdf=True)
        fraud = row_table(result).filter(label="fraud")
        missed[name] = (fraud["automate"] & (fraud["predicted"] != "fraud")).mean()
        assert result.requirements[0].estimate == pytest.approx(missed[name])
        assert result.automation.most_missed.label == "fraud"
    assert missed["kept"] < 0.1 < 0.2 < missed["free"]


def test_the_default_sets_hold_a_rare_class_and_can_pass(approved, here):
    result = auditor.audit(MONTH, baseline=approved, no_pdf=True)
    first, fraud = result.predictors[0], row_table(result).filter(label="fraud")
    assert first.calibration == "classwise" and first.mean_set_size < 1.5
    assert fraud["prediction_set"].list.contains("fraud").mean() > 0.8
    assert (result.verdict, checks(result, "info") - {("requirement_undecided", "fraud")}) == ("pass", set())


@pytest.mark.slow
def test_compare_judges_each_models_own_answers_on_one_log(approved, here):
    candidate = auditor.calibrate(HELD_OUT, out="candidate", threshold=0.95, **FRAUD)
    for name, baseline in {"old": approved, "new": candidate}.items():
        auditor.audit(decided(MONTH, 0.2), baseline=baseline, prediction_column="served", out=name, no_pdf=True)
    assert command("compare", "old", "new", "--out", "comparison", "--no-pdf").status == 1
    flipped = pl.read_parquet("comparison/flipped.parquet")
    assert flipped.height == MONTH["score"].is_between(0.2, 0.95, closed="left").sum()


def test_the_new_metrics_follow_weights_and_slices(audit):
    rows = clean(3000, 4).with_columns(w=pl.int_range(pl.len()) % 4 + 1.0)
    result = audit(rows, weight_column="w", require=["f1[cards]>=50% by channel"])
    rows = rows.with_columns(answer=np.array(CLASSES)[rows["logits"].to_numpy().argmax(axis=1)])
    for each in result.requirements:
        own = rows.filter(channel=each.slice.removeprefix("channel="))
        assert each.estimate == pytest.approx(
            f1_score(own["label"] == "cards", own["answer"] == "cards", sample_weight=own["w"])
        )
    assert len(result.requirements) == 3
