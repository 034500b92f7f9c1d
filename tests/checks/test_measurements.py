"""Each figure of a finding stands beside its own test, predictor and denominator."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import auditor
from support.judgements import finding_of
from support.worlds import CLASSES, LOGGED, clean, draw, off_topic, swapped, table, tagged

ROW = pl.int_range(pl.len())


def interval(figure):
    return figure.estimate, figure.low, figure.high, figure.rows


def exact(events, rows):
    return pytest.approx((events / rows, *stats.binomtest(events, rows).proportion_ci(), rows))


def assert_figures_are_the_reports_own(result):
    predictors = {f"{each.name}/{each.calibration}": each for each in result.predictors}
    classes = [each.label for each in result.classes]
    for finding in (each for each in result.findings if each.requirement is None):
        figure = finding.measurements[0]
        label = classes.index(finding.classes[0]) if finding.classes else None
        if finding.check in ("coverage_dropped", "class_underserved"):
            predictor = predictors[figure.predictor]
            own = predictor if label is None else predictor.classes[label]
            assert interval(figure) == pytest.approx((own.coverage, own.low, own.high, own.rows))
            if label is None:
                assert figure.at_approval == predictor.baseline_coverage
            else:
                assert [each.p_value for each in finding.measurements if each.p_value] == [own.p_adjusted]
        elif finding.check == "recall_dropped":
            summary = result.classes[label]
            assert (figure.estimate, figure.at_approval) == (summary.recall, summary.at_approval.recall)
        elif finding.check == "accuracy_dropped":
            assert (figure.estimate, figure.at_approval) == (result.accuracy, result.baseline_accuracy)


def test_a_class_is_quoted_under_the_predictor_that_was_tested(audit):
    result = audit(swapped(900, 3))
    assert_figures_are_the_reports_own(result)
    failures = [each for each in result.findings if each.check == "coverage_dropped" and each.classes]
    assert {each.measurements[0].predictor.split("/")[1] for each in failures} == {"classwise"}
    first, second = (result.findings[index] for index in result.stories[0].findings[:2])
    assert (first.severity, second.check) == ("fail", "label_swap")
    assert result.stories[0].certainty.startswith(first.measurements[0].name)


def test_multi_label_figures_are_the_reports_own(audit_tags):
    result = audit_tags(tagged(1000, 3, invisible=0.8))
    assert result.verdict == "fail"
    assert_figures_are_the_reports_own(result)


def test_a_test_on_the_uniform_subsample_has_its_own_line(audit):
    result = audit(swapped(900, 3).with_columns(weight=1.0 + ROW % 3), weight_column="weight")
    assert_figures_are_the_reports_own(result)
    rows = pl.read_parquet(result.folder / "rows.parquet").filter("in_uniform_subsample")
    weighted, tested, *_ = finding_of(result, "accuracy_dropped").measurements
    assert (weighted.rows, weighted.p_value, tested.name) == (900, None, "Accuracy, uniform subsample")
    assert interval(tested) == exact((rows["label"] == rows["predicted"]).sum(), rows.height)
    assert tested.p_value == finding_of(result, "accuracy_dropped").p_value


def test_unknown_labels_count_in_the_figure_but_not_in_its_test(audit):
    result = audit(swapped(900, 3).with_columns(label=pl.when(ROW < 30).then(pl.lit("fraud")).otherwise("label")))
    figures = finding_of(result, "accuracy_dropped").measurements
    assert [(each.rows, each.p_value is not None) for each in figures[:2]] == [(900, False), (870, True)]


@pytest.mark.parametrize(("lost", "shifted"), [(["billing"], ["billing"]), (["billing", "cards"], [])])
def test_predictions_that_name_no_class_shift_only_a_class_that_loses_more_than_others(here, lost, shifted):
    def logged(seed):
        rows = clean(1500, seed, mix=[0.5, 0.5, 0, 0, 0, 0])
        return rows.with_columns(said=pl.Series(CLASSES).gather(rows["logits"].to_numpy().argmax(axis=1)))

    baseline = auditor.calibrate(logged(1), prediction_column="said", **LOGGED)
    is_lost = pl.col("said").is_in(lost) & (pl.int_range(pl.len()) % 2 == 0)
    month = logged(2).with_columns(said=pl.when(is_lost).then(pl.lit("timeout")).otherwise("said"))
    result = auditor.audit(month, baseline=baseline, prediction_column="said", no_pdf=True)
    findings = [finding for finding in result.findings if finding.check == "predictions_shifted"]
    assert [name for finding in findings for name in finding.classes] == shifted
    shares = [figure.estimate for finding in findings for figure in finding.measurements]
    assert shares == [(month["said"] == name).mean() for name in shifted]


def test_the_out_of_distribution_share_has_an_exact_interval(audit):
    result = audit(off_topic(600, 3))
    (figure,), flag = finding_of(result, "unfamiliar_inputs").measurements, result.flags[0]
    assert interval(figure) == exact(flag.rows, 600)
    assert figure.at_approval == pytest.approx(flag.expected / 600)


def test_the_credibility_test_is_given_whatever_its_outcome(audit):
    unchanged = audit(clean(600, 3)).credibility_test
    assert (unchanged.auc, unchanged.p_value > 0.01) == (pytest.approx(0.5, abs=0.04), True)
    labels, vectors = draw(600, 3)
    vectors[:, :6] -= 0.7 * np.eye(6)[labels]
    result = audit(table(labels, vectors, "faint").drop("label", "channel"))
    assert result.credibility_test.p_value == finding_of(result, "credibility_shift").p_value
    assert result.credibility_test.auc > 0.53
