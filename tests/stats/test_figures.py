"""AUC, calibration and macro F1 on arrays: their precision on awkward scores, and the level of their intervals."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, roc_auc_score

from auditor.stats import auc, confusion
from auditor.stats.estimates import largest_loss
from auditor.stats.probabilities import MAX_AUC_CLASSES, measure_calibration
from support.figures import auc_of, classified, confusion_of, probability_parts


def logged(probabilities):
    return np.log(np.maximum(probabilities.astype(np.float32), np.finfo(np.float32).tiny))


@pytest.mark.parametrize("rows", [500, pytest.param(auc.CELLS + 1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["crowded", "tied", "narrow"])
def test_the_auc_of_two_classes_is_within_a_millionth(kind, rows):
    rng = np.random.default_rng(0)
    logits, labels = classified(rng, rows, [9, 1], 1.5)
    margins, weights = np.diff(logits)[:, 0], rng.choice([1.0, 4], rows)
    p = {"crowded": expit(8 * margins), "tied": expit(margins).round(1), "narrow": expit(margins / 100)}[kind]
    measured = auc_of(logged(np.column_stack([1 - p, p])), labels, weights, part_rows=rows // 3)
    assert measured.estimate == pytest.approx(roc_auc_score(labels, p, sample_weight=weights), abs=1e-6)


@pytest.mark.parametrize(("cells", "tolerance"), [(auc.CELLS, 1e-6), (2**14, 1e-4)])
@pytest.mark.parametrize("kind", ["plain", "crowded", "votes"])
def test_the_auc_of_many_classes_is_close_even_in_few_bins(kind, cells, tolerance, monkeypatch):
    monkeypatch.setattr(auc, "CELLS", cells)
    rng = np.random.default_rng(0)
    logits, labels = classified(rng, 5000, [8, 4, 2, 1, 1], 1.5)
    p = softmax(logits * (5 if kind == "crowded" else 1), axis=1)
    p = rng.multinomial(50, p) / 50 if kind == "votes" else p
    measured = auc_of(logged(p), labels, part_rows=700)
    assert measured.estimate == pytest.approx(roc_auc_score(labels, p, multi_class="ovr"), abs=tolerance)


@pytest.mark.parametrize(("scale", "lowered"), [(1, 100), (1, 300), (8, 0)])
def test_the_auc_ranks_logits_however_far_below_the_top_they_lie(scale, lowered):
    logits, labels = classified(np.random.default_rng(0), 600, [1, 1, 1], 2)
    logits = scale * logits - [0, 0, lowered]
    expected = roc_auc_score(labels, softmax(logits, axis=1), multi_class="ovr")
    assert auc_of(logits, labels).estimate == pytest.approx(expected, abs=1e-4)


def test_logged_zeros_stay_tied_in_rows_that_were_rounded():
    logits, labels = classified(np.random.default_rng(0), 600, [1, 1, 1], 1)
    p = softmax(6 * logits, axis=1).round(1)
    p[::2] *= 0.99
    by_class = [roc_auc_score(labels == c, (p[:, c] / p.sum(axis=1)).round(6)) for c in range(3)]
    assert auc_of(logged(p), labels).estimate == pytest.approx(np.mean(by_class), abs=1e-3)


def test_only_classes_with_both_kinds_of_rows_have_an_auc_and_too_many_classes_have_none():
    rng = np.random.default_rng(0)
    logits, labels = classified(rng, 200, [1, 1, 1e-9], 1)
    p = softmax(logits, axis=1)
    assert auc_of(logits, labels).estimate == pytest.approx(
        np.mean([roc_auc_score(labels == c, p[:, c]) for c in (0, 1)])
    )
    assert auc_of(logits, labels * 0) is None
    logits, labels = classified(rng, 200, np.ones(MAX_AUC_CLASSES + 1), 3)
    assert auc_of(logits, labels) is None and measure_calibration(probability_parts(logits, labels))


def test_the_aucs_variance_is_delongs():
    logits, labels = classified(np.random.default_rng(0), 80, [2, 1], 1)
    margins = np.diff(logits)[:, 0]
    wins = margins[labels == 1, None] > margins[labels == 0]
    variance = sum(shares.var() / len(shares) for shares in (wins.mean(axis=0), wins.mean(axis=1)))
    assert auc_of(logits, labels).variance == pytest.approx(variance)


def test_macro_f1s_variance_is_that_of_leaving_out_each_row():
    rng = np.random.default_rng(0)
    logits, labels = classified(rng, 40, [2, 1, 1], 1)
    weights = rng.choice([1.0, 3], 40)
    scores = [
        f1_score(labels, logits.argmax(1), average="macro", sample_weight=weights * kept) for kept in 1 - np.eye(40)
    ]
    measured = confusion_of(logits, labels, weights).macro_f1
    changes = np.array(scores) - measured.estimate
    assert (measured.variance, measured.bias) == pytest.approx((changes @ changes, changes.sum()))


def test_the_commonest_list_of_labels_is_found_while_the_rare_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(confusion, "LABEL_SETS_KEPT", 10)
    monkeypatch.setattr("auditor.stats.table.PART_ROWS", 100)
    logits, labels = classified(np.random.default_rng(0), 400, [0.9] + [0.15] * 9, 1, exclusive=False)
    lists, rows = np.unique(labels, axis=0, return_counts=True)
    majority = confusion_of(logits, labels).majority
    assert len(lists) > 100 and majority.label == "c0"
    assert (majority.accuracy.estimate, majority.accuracy.rows) == (rows.max() / 400, 400)


def test_repeated_rows_narrow_no_interval():
    logits, labels = classified(np.random.default_rng(0), 100, [2, 1, 1], 1)
    repeated = np.repeat(logits, 3, axis=0), np.repeat(labels, 3)
    for measure in (auc_of, lambda *rows, **columns: confusion_of(*rows, **columns).macro_f1):
        once, thrice = (
            each.with_interval(0) for each in (measure(logits, labels), measure(*repeated, repeat_weight=3.0))
        )
        assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high))


def test_a_rejected_prediction_is_wrong_in_the_diagram_and_in_the_confusion_matrix():
    logits, labels = np.tile([3.0, 0, 0], (10, 1)), np.zeros(10, int)
    rejected = pl.int_range(pl.len()) < 4
    columns = {"label": pl.when(~rejected).then("label"), "label_missing": rejected}
    columns["rejected_label"] = pl.when(rejected).then("predicted")
    _, reliability = measure_calibration(probability_parts(logits, labels, **columns))
    assert [(each.estimate, each.rows) for each in reliability.bins] == [(0.6, 10)]
    cells = confusion_of(logits, labels, **columns).cells
    assert [(cell.label, cell.predicted, cell.rows) for cell in cells] == [("c0", "c0", 6), (None, "c0", 4)]


def test_the_largest_loss_to_missing_labels_is_that_of_the_worst_allocation():
    figures, weights = np.array([0.9, 0.2, 0.7, 0]), np.array([2.0, 1, 30, 1])
    added = np.array([each for each in product(range(51), repeat=3) if sum(each) == 50]) / 10
    worst = (figures[:3] * added / (weights[:3] + added)).sum(axis=1).max()
    assert worst <= largest_loss(figures, weights, 5) == pytest.approx(worst, abs=1e-3)


@pytest.mark.parametrize("weight_choices", [[1.0], [1.0, 1, 10]])
def test_the_error_by_chance_is_the_median_error_of_a_calibrated_model(weight_choices):
    rng = np.random.default_rng(0)
    logits, labels = classified(rng, 400, np.ones(6), 2.4)
    p, weights = softmax(logits, axis=1).max(axis=1), rng.choice(weight_choices, 400)
    in_bin = np.ceil(p * 15)[:, None] == np.arange(1, 16)
    errors = np.abs(((rng.random((2000, 400)) < p) - p) * weights @ in_bin).sum(axis=1) / weights.sum()
    _, reliability = measure_calibration(probability_parts(logits, labels, weights))
    assert reliability.error_by_chance == pytest.approx(np.median(errors), rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "apart", "exclusive"),
    [([24, 1], 2, True), (np.ones(40), 3, True), (np.geomspace(0.3, 0.03, 5), 2.5, False)],
    ids=["rare class", "many classes", "multi-label"],
)
def test_the_intervals_hold_the_true_figures(shares, apart, exclusive):
    rng, samples = np.random.default_rng(0), 60

    def measured(rows, weights=None):
        logits, labels = classified(rng, rows, shares, apart, exclusive=exclusive)
        return auc_of(logits, labels, weights), confusion_of(logits, labels, weights).macro_f1

    true, missed = [figure.estimate for figure in measured(30_000)], np.zeros(2)
    for _ in range(samples):
        intervals = [figure.with_interval(0) for figure in measured(400, rng.choice([1.0, 3, 9], 400))]
        missed += [not each.low <= value <= each.high for each, value in zip(intervals, true, strict=True)]
    assert missed.max() <= 0.1 * samples
