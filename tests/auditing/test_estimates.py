"""The standard figures of real audits, against scikit-learn's and against brute force."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier

import auditor
from auditor.data import survey
from auditor.stats import table
from support.worlds import CLASSES, FRAUD, TAGS, as_lists, as_table, clean, payments, swapped, tagged

TAG_ORDER = sorted(TAGS)
TAG_THRESHOLDS = np.array([0.15 if name == "threat" else 0.4 for name in TAG_ORDER])


def with_weights(rows, weighted):
    return rows.with_columns(weight=np.random.default_rng(1).choice([1.0, 2.5, 7], rows.height)) if weighted else rows


def two_classes(rows):
    probabilities = np.column_stack([1 - rows["score"], rows["score"]])
    truth = (rows["label"].to_numpy()[:, None] == FRAUD["classes"]).astype(int)
    return truth, probabilities, np.eye(2, dtype=int)[(probabilities[:, 1] >= 0.2).astype(int)]


def many_classes(rows):
    probabilities = softmax(rows["logits"].to_numpy().astype(float), axis=1)
    truth = (rows["label"].to_numpy()[:, None] == CLASSES).astype(int)
    return truth, probabilities, np.eye(len(CLASSES), dtype=int)[probabilities.argmax(axis=1)]


def several_labels(rows):
    probabilities = rows["scores"].struct.unnest()[TAG_ORDER].to_numpy()
    return as_table(rows["labels"], TAG_ORDER).astype(int), probabilities, (probabilities >= TAG_THRESHOLDS).astype(int)


@pytest.fixture(scope="module")
def fraud_baseline(tmp_path_factory):
    out = tmp_path_factory.mktemp("fraud") / "baseline"
    return auditor.calibrate(payments(800, 2, 0.2), out=out, threshold=0.2, slice_column="channel", **FRAUD)


@pytest.fixture(
    scope="module",
    params=[
        *(("two", False), ("many", True), ("tags", True)),
        *(pytest.param(each, marks=pytest.mark.slow) for each in [("two", True), ("many", False), ("tags", False)]),
    ],
    ids=str,
)
def case(request, tmp_path_factory):
    """An audit, with its rows as matrices. A weighted one is scored and read in several parts."""
    task, weighted = request.param
    rows, read, baseline = {
        "two": (payments(500, 4, 0.2).with_columns(pl.col("score").round(2)), two_classes, "fraud_baseline"),
        "many": (swapped(500, 4).drop("planted"), many_classes, "baseline"),
        "tags": (tagged(500, 4, invisible=0.3), several_labels, "tag_baseline"),
    }[task]
    rows, baseline = with_weights(rows, weighted), request.getfixturevalue(baseline)
    with pytest.MonkeyPatch.context() as patch:
        if weighted:
            patch.setattr(survey, "TEXT_SHARD_ROWS", 64)
            patch.setattr(table, "PART_ROWS", 300)
        options = {"weight_column": "weight"} if weighted else {}
        out = tmp_path_factory.mktemp("audit") / "out"
        result = auditor.audit(rows, baseline=baseline, out=out, no_pdf=True, slice_column="channel", **options)
    truth, probabilities, predicted = read(rows)
    weights = rows["weight"].to_numpy() if weighted else np.ones(rows.height)
    names = [summary.label for summary in result.classes]
    return SimpleNamespace(**locals())


def test_macro_f1_and_auc_are_scikit_learns(case):
    result, weights = case.result, {"sample_weight": case.weights}
    assert result.macro_f1 == pytest.approx(metrics.f1_score(case.truth, case.predicted, average="macro", **weights))
    assert result.auc == pytest.approx(metrics.roc_auc_score(case.truth, case.probabilities, **weights), abs=1e-7)
    micro_f1 = metrics.f1_score(case.truth, case.predicted, average="micro", **weights)
    assert case.task != "tags" or result.estimates["micro_f1"].estimate == pytest.approx(micro_f1)
    for name in ("accuracy", "macro_f1", "auc"):
        estimate = result.estimates[name]
        assert (estimate.estimate, estimate.rows) == (getattr(result, name), 500)
        assert estimate.low < estimate.estimate < estimate.high < estimate.low + 0.15 and estimate.at_approval > 0.6


def test_the_confusion_matrix_is_scikit_learns(case):
    for field, weights in (("rows", None), ("weight", case.weights)):
        cells = {(cell.label, cell.predicted): getattr(cell, field) for cell in case.result.confusion}
        if case.task == "tags":
            matrices = metrics.multilabel_confusion_matrix(case.truth, case.predicted, sample_weight=weights)
            expected = {}
            for name, (_, extra, missed, hits) in zip(TAG_ORDER, matrices.reshape(-1, 4), strict=True):
                expected |= {(None, name): extra, (name, None): missed, (name, name): hits}
        else:
            matrix = metrics.confusion_matrix(case.truth.argmax(1), case.predicted.argmax(1), sample_weight=weights)
            expected = {(case.names[i], case.names[j]): value for (i, j), value in np.ndenumerate(matrix)}
        assert cells == pytest.approx({key: value for key, value in expected.items() if value})


def test_a_class_is_confused_with_its_heaviest_wrong_prediction(case):
    missed, extra = case.truth > case.predicted, case.truth < case.predicted
    rows, weights = missed.T @ extra.astype(int), (missed.T * case.weights) @ extra
    for label, summary in enumerate(case.result.classes):
        if summary.confused_with is None:
            assert not rows[label].any()
            continue
        other = case.names.index(summary.confused_with)
        assert (weights[label, other], summary.confused_rows) == (weights[label].max(), rows[label, other])


def test_the_majority_baseline_is_the_dummy_classifiers(case):
    labels = [", ".join(np.array(case.names)[row == 1]) or "none" for row in case.truth]
    dummy = DummyClassifier(strategy="most_frequent").fit(labels, labels, case.weights)
    assert case.result.majority_class == dummy.predict([0])[0]
    assert case.result.estimates["majority_accuracy"].estimate == pytest.approx(
        dummy.score(labels, labels, case.weights)
    )


def test_the_reliability_diagram_is_scikit_learns(case):
    top = np.eye(len(case.names), dtype=bool)[case.probabilities.argmax(axis=1)]
    judged = case.predicted == 1 if case.task == "tags" else top
    copies = (2 * case.weights[judged.nonzero()[0]]).astype(int)
    right, probabilities = (np.repeat(each[judged], copies) for each in (case.truth, case.probabilities))
    shares, means = calibration_curve(right, probabilities, n_bins=15)
    bins = case.result.reliability.bins
    assert [each.estimate for each in bins] == pytest.approx(shares)
    assert [each.probability for each in bins] == pytest.approx(means, abs=1e-6)
    assert sum(each.rows for each in bins) == case.result.estimates["calibration_error"].rows == judged.sum()
    sizes = np.unique(np.searchsorted(np.linspace(0, 1, 16)[1:-1], probabilities), return_counts=True)[1]
    assert case.result.calibration_error == pytest.approx(np.average(abs(shares - means), weights=sizes), abs=1e-6)


def test_classes_and_slices_have_scikit_learns_rates(case):
    figures = metrics.precision_recall_fscore_support(case.truth, case.predicted, sample_weight=case.weights)
    for metric, values, rows in zip(("precision", "recall"), figures, (case.predicted, case.truth), strict=False):
        estimates = [summary.estimates[metric] for summary in case.result.classes]
        assert [each.estimate for each in estimates] == pytest.approx(values)
        assert [each.rows for each in estimates] == rows.sum(axis=0).tolist()
        assert [each.at_approval for each in estimates] == [getattr(c.at_approval, metric) for c in case.result.classes]
        assert case.result.to_frame("classes")[f"{metric}_low"].to_list() == [each.low for each in estimates]
    automated = case.result.to_frame()["automate"].to_numpy() if case.task == "tags" else None
    for group in case.result.slices[0].groups:
        inside = (case.rows["channel"] == group.value).to_numpy()
        truth, predicted, weights = case.truth[inside], case.predicted[inside], case.weights[inside]
        expected = {"accuracy": metrics.accuracy_score(truth, predicted, sample_weight=weights)}
        if case.task != "many":
            matrices = metrics.multilabel_confusion_matrix(truth, predicted, sample_weight=weights)
            (tn, fp), (fn, tp) = matrices[1] if case.task == "two" else matrices.sum(axis=0)
            expected |= {"false_positive_rate": fp / (fp + tn), "false_negative_rate": fn / (fn + tp)}
        if automated is not None:
            right = metrics.accuracy_score(truth, predicted, sample_weight=weights * automated[inside])
            expected["automation_error"] = 1 - right
        assert {name: each.estimate for name, each in group.estimates.items()} == pytest.approx(expected)


def test_figures_that_need_no_labels_count_every_row(case):
    rows, result = case.result.to_frame(), case.result
    flagged = rows["flags"].list.contains("unfamiliar").to_numpy()
    unfamiliar = result.estimates["unfamiliar"]
    assert (unfamiliar.low, unfamiliar.high) == pytest.approx(stats.binomtest(flagged.sum(), 500).proportion_ci())
    interval = stats.ttest_1samp(rows["prediction_set"].list.len(), 0).confidence_interval()
    assert result.predictors[0].mean_set_size_range == pytest.approx(interval)
    histogram = result.distances
    edges = [-np.inf, *np.linspace(histogram.low, histogram.high, len(histogram.audited) + 1)[1:-1], np.inf]
    assert histogram.audited == np.histogram(rows["novelty_score"], edges)[0].tolist()
    assert histogram.unfamiliar == np.histogram(rows["novelty_score"].filter(flagged), edges)[0].tolist()
    assert sum(histogram.calibration) == result.counts.calibration_rows


def test_logged_predictions_are_judged_even_where_they_or_the_labels_are_no_class(audit):
    rows, index = clean(600, 5), pl.int_range(pl.len())
    said = pl.when(index % 10 == 0).then(pl.lit("cards")).when(index % 25 == 1).then(pl.lit("new 1")).otherwise("label")
    label = pl.when(index < 30).then(pl.format("new {}", index % 15)).otherwise("label")
    rows = rows.with_columns(said=said, label=label)
    result = audit(rows, prediction_column="said")
    assert result.macro_f1 == pytest.approx(
        metrics.f1_score(rows["label"], rows["said"], labels=CLASSES, average="macro")
    )
    cells = pl.DataFrame(map(dict, result.confusion))
    assert cells["rows"].sum() == 600 and cells["label"].n_unique() == len(CLASSES) + 11
    assert cells.filter(pl.col("label") == pl.col("predicted"))["rows"].sum() / 600 == pytest.approx(result.accuracy)
    assert cells.filter(predicted="(no class)")["rows"].sum() == 24
    truth, probabilities, _ = many_classes(rows[30:])
    assert (result.auc, result.estimates["auc"].rows) == (
        pytest.approx(metrics.roc_auc_score(truth, probabilities)),
        570,
    )


@pytest.mark.slow
def test_withheld_labels_stay_out_of_the_confusion_matrix(audit):
    rows = clean(300, 5).with_columns(label=pl.when(pl.int_range(pl.len()) < 3).then("text").otherwise("label"))
    result = audit(rows, redact=True)
    assert sum(cell.rows for cell in result.confusion) == 300
    assert "secret" not in (result.folder / "result.json").read_text()


@pytest.mark.slow
def test_open_labels_count_for_no_figure_and_widen_the_intervals(audit_tags):
    rows = tagged(400, 5)
    truth, probabilities, predicted = several_labels(rows)
    is_open = (np.arange(400)[:, None] % 8 == 0) & (np.arange(5) == 2)
    ticks = pl.DataFrame(np.where(is_open, np.nan, truth), TAG_ORDER, nan_to_null=True).cast(pl.Boolean).to_struct()
    result, whole = audit_tags(rows.with_columns(labels=ticks)), audit_tags(rows, out="whole")
    known = [
        (truth[keep, label], probabilities[keep, label], predicted[keep, label])
        for label, keep in enumerate(~is_open.T)
    ]
    assert result.auc == pytest.approx(np.mean([metrics.roc_auc_score(y, p) for y, p, _ in known]))
    assert result.macro_f1 == pytest.approx(np.mean([metrics.f1_score(y, said) for y, _, said in known]))
    assert sum(cell.rows for cell in result.confusion) == ((truth | predicted) * ~is_open).sum()
    assert result.estimates["majority_accuracy"].estimate == pytest.approx(1 - (truth * ~is_open).any(axis=1).mean())
    assert all(result.estimates[name].low < whole.estimates[name].low - 0.02 for name in ("auc", "macro_f1"))


@pytest.mark.slow
def test_without_labels_only_the_share_of_unfamiliar_rows_is_estimated(audit):
    result = audit(clean(200, 5).drop("label"))
    assert (set(result.estimates), result.confusion, result.reliability) == ({"unfamiliar"}, [], None)
    assert (result.macro_f1, result.auc, result.majority_class, result.classes[0].estimates) == (None, None, None, {})


@pytest.mark.slow
def test_cross_validation_has_no_values_at_approval_and_scores_that_are_no_distribution_no_calibration(tmp_path):
    rows = clean(400, 5).select("id", "label", "logits")
    similarities = (1 + np.tanh(rows["logits"].to_numpy() / 10)) / 2
    options = {"logits_column": "logits", "classes": CLASSES, "multi_label": False, "no_pdf": True}
    result = auditor.audit(rows.with_columns(logits=similarities), out=tmp_path / "audit", **options)
    shares = similarities / similarities.sum(axis=1, keepdims=True)
    assert result.auc == pytest.approx(metrics.roc_auc_score(many_classes(rows)[0], shares), abs=1e-5)
    assert (result.calibration_error, result.reliability, result.distances.calibration) == (None, None, [])
    assert {estimate.at_approval for estimate in result.estimates.values()} == {None}


@pytest.mark.slow
def test_a_baselines_own_rows_give_the_values_at_approval(audit):
    approved, (truth, probabilities, predicted) = audit(clean(100, 5)).estimates, many_classes(clean(1500, 2))
    assert approved["auc"].at_approval == pytest.approx(metrics.roc_auc_score(truth, probabilities))
    assert approved["macro_f1"].at_approval == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert approved["majority_accuracy"].at_approval == pytest.approx(truth.mean(axis=0).max())
    assert approved["calibration_error"].at_approval < 0.03


@pytest.mark.slow
def test_a_period_is_compared_with_all_calibration_rows_and_a_new_column_with_none(audit):
    rows = clean(300, 5).with_columns(day=pl.Series([date(2026, 3, 1), date(2026, 3, 2)] * 150), region=pl.lit("north"))
    result = audit(rows, slice_column=["day", "region"])
    approved = {
        each.column: {group.estimates["accuracy"].at_approval for group in each.groups} for each in result.slices
    }
    assert (approved["day"], approved["region"]) == ({result.baseline_accuracy}, {None})


@pytest.mark.slow
def test_logged_lists_of_labels_are_judged_and_an_unknown_label_is_a_false_negative(audit_tags):
    rows = tagged(300, 5)
    truth, probabilities, _ = several_labels(rows)
    said = probabilities >= 0.7
    labels = pl.when(pl.int_range(pl.len()) < 6).then(pl.concat_list("labels", pl.lit("new"))).otherwise("labels")
    result = audit_tags(rows.with_columns(said=as_lists(said, TAG_ORDER), labels=labels), prediction_column="said")
    assert result.macro_f1 == pytest.approx(metrics.f1_score(truth, said, average="macro"))
    cells = {(cell.label, cell.predicted): cell.rows for cell in result.confusion}
    assert ([cells[name, name] for name in TAG_ORDER], cells["new", None]) == ((truth * said).sum(axis=0).tolist(), 6)
    assert result.auc == pytest.approx(metrics.roc_auc_score(truth, probabilities))
