"""Predictors against peers, and their coverage in seeded simulations."""

import numpy as np
import pytest
from scipy.special import softmax

from auditor.conformal.predictors import GAMMAS, calibrate, calibrate_predictors, cluster_plan, threshold_rank
from auditor.conformal.scorer import fit_scorer
from auditor.core.records.rows import Encoded
from auditor.core.settings import CALIBRATIONS, SCORES, Method

EVERY_PREDICTOR = tuple(f"{score}/{kind}" for score in SCORES for kind in CALIBRATIONS)


def draw(rng, rows, classes):
    """The odd classes are harder than the even ones."""
    labels = rng.integers(classes, size=rows)
    signal = np.eye(classes)[labels] * np.where(labels % 2, 1.5, 3.5)[:, None]
    logits, vectors, inputs = (signal + rng.normal(size=(3, rows, classes))).astype(np.float32)
    return Encoded(logits, vectors, inputs), labels


def fitted(rows, classes, **options):
    rng, method = np.random.default_rng(0), Method(**options)
    scorer = fit_scorer(*draw(rng, 40 * classes, classes), method, "cpu")
    (calibration, labels), (audited, _) = draw(rng, rows, classes), draw(rng, 300, classes)
    calibration = scorer.score(calibration)
    return calibrate_predictors(calibration, labels, method), calibration, labels, scorer.score(audited)


@pytest.mark.parametrize("gamma", [1.2, 1.5, 2.0])
def test_entmax_sets_are_the_support_of_entmax_at_the_calibrated_temperature(gamma):
    import torch
    from entmax import entmax_bisect

    (predictor,), _, _, audited = fitted(200, 8, predictors=("entmax/pooled",), gamma=gamma)
    beta = 1 / (gamma - 1) / predictor.thresholds[0]
    support = entmax_bisect(beta * torch.tensor(audited.logits, dtype=torch.float64), gamma) > 0
    sets = predictor.sets(audited.of(predictor.name, predictor.gamma))
    assert len(set(sets.sum(axis=1))) > 2
    np.testing.assert_array_equal(sets, support.numpy())


def test_p_values_equal_those_of_crepes():
    from crepes import ConformalClassifier

    (pooled, classwise), calibration, labels, audited = fitted(200, 4, predictors=("knn",))
    own = calibration.knn[np.arange(200), labels]
    theirs = ConformalClassifier().fit(own).predict_p(audited.knn, smoothing=False)
    np.testing.assert_allclose(pooled.p_values(audited.knn), theirs)
    by_class = ConformalClassifier().fit(own, bins=labels)
    theirs = [by_class.predict_p(audited.knn, bins=np.full(300, c), smoothing=False)[:, c] for c in range(4)]
    np.testing.assert_allclose(classwise.p_values(audited.knn), np.transpose(theirs))


def test_lac_sets_equal_those_of_mapie():
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Logged(ClassifierMixin, BaseEstimator):
        def fit(self, logits, labels):
            self.classes_, self.n_features_in_ = np.arange(5), 5
            return self

        def predict_proba(self, logits):
            return softmax(logits.astype(float), axis=1)

        def predict(self, logits):
            return logits.argmax(axis=1)

    (predictor,), calibration, labels, audited = fitted(200, 5, predictors=("lac/pooled",))
    peer = SplitConformalClassifier(Logged().fit(None, None), confidence_level=0.9, conformity_score="lac", prefit=True)
    _, theirs = peer.conformalize(calibration.logits, labels).predict_set(audited.logits)
    np.testing.assert_array_equal(predictor.sets(audited.of("lac")), theirs[:, :, 0])


def test_every_predictor_holds_its_coverage():
    """Over many calibration sets, each group's mean coverage is r / (n + 1), or more where scores tie."""
    rng, classes, method = np.random.default_rng(1), 4, Method(predictors=EVERY_PREDICTOR)
    scorer = fit_scorer(*draw(rng, 200, classes), method, "cpu")
    audited, truth = draw(rng, 6_000, classes)
    audited = scorer.score(audited)
    coverages = []
    for _ in range(60):
        rows, labels = draw(rng, 160, classes)
        predictors = calibrate_predictors(scorer.score(rows), labels, method)
        hits = [p.sets(audited.of(p.name, p.gamma))[np.arange(6_000), truth] for p in predictors]
        coverages.append([np.bincount(truth, each) / np.bincount(truth) for each in hits])
    assert [(p.name, p.calibration) for p in predictors] == method.pairs
    for predictor, by_class in zip(predictors, np.mean(coverages, axis=0), strict=True):
        assert 0.885 < by_class.mean() < 0.96, predictor.name
        if predictor.calibration == "classwise":
            assert by_class.min() > 0.87, predictor.name


@pytest.mark.slow
def test_clusters_join_like_classes_and_each_holds_its_coverage():
    """Scores are uniform, so a threshold gives the coverage exactly. The last ten classes are too rare to cluster."""
    rng = np.random.default_rng(0)
    scale, shares = np.where(np.arange(70) % 2, 10.0, 1.0), np.repeat([5, 1], [60, 10]) / 310
    gaps = []
    for _ in range(20):
        labels = rng.choice(70, 5_000, p=shares)
        predictor = calibrate("knn", "clustered", rng.random((5_000, 1)) * scale, labels, 0.05)
        spent, groups = predictor.members < 0, predictor.groups
        np.testing.assert_array_equal(predictor.members[~spent], groups[labels[~spent]])
        rare = np.bincount(labels[spent], minlength=70) < 19
        assert set(groups[rare]).isdisjoint(groups[~rare]) and len(set(groups[rare])) == 1
        assert set(groups[~rare & (scale == 1)]).isdisjoint(groups[~rare & (scale == 10)])
        coverage = np.minimum(predictor.thresholds / scale, 1)
        for group in set(groups):
            n = (predictor.members == group).sum()
            gaps.append(np.average(coverage, weights=shares * (groups == group)) - threshold_rank(n, 0.05) / (n + 1))
    assert abs(np.mean(gaps)) < 0.004


def test_the_cluster_plan_follows_the_rule_of_ding_et_al():
    assert cluster_plan(np.repeat(np.arange(75), 20), 75, 0.1) == (0.5, 5)


def test_two_classes_are_not_clustered_and_spend_no_rows():
    (clustered, pooled), *_ = fitted(100, 2, predictors=("knn/clustered", "knn/pooled"))
    assert (clustered.members == 0).all()
    np.testing.assert_array_equal(clustered.thresholds, pooled.thresholds)


def test_opt_entmax_takes_the_smallest_sets_on_rows_that_then_do_not_calibrate():
    (predictor,), calibration, labels, _ = fitted(500, 20, predictors=("opt-entmax/pooled",))
    spent = predictor.members < 0
    assert spent.sum() == 200 and predictor.sizes[0] == 300

    def size(gamma):
        scores = calibration.of("entmax", gamma)[spent]
        return (scores <= np.sort(scores[np.arange(200), labels[spent]])[180]).sum()

    assert size(predictor.gamma) == min(map(size, GAMMAS)) < max(map(size, GAMMAS))


@pytest.mark.parametrize("rows", [0, 1, 2, 8])
def test_too_few_calibration_rows_put_every_label_in_every_set(rows):
    predictors, _, _, audited = fitted(rows, 3, predictors=EVERY_PREDICTOR)
    assert all(p.sets(audited.of(p.name, p.gamma)).all() for p in predictors)
