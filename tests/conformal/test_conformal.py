import numpy as np
import pytest
from crepes import ConformalClassifier

from auditor.conformal.predictors import Predictor, min_calibration_rows, threshold_rank


def predictor(scores, labels=None, classes=2, alpha=0.1):
    scores = np.asarray(scores, float)
    if labels is None:
        return Predictor("any", "pooled", alpha, np.zeros(classes, int), scores, np.zeros(len(scores), int))
    return Predictor("any", "classwise", alpha, np.arange(classes), scores, np.asarray(labels))


def test_thresholds_worked_by_hand():
    assert predictor(range(1, 20)).thresholds.tolist() == [18, 18]
    assert predictor(range(1, 75), alpha=0.32).thresholds.tolist() == [51, 51]  # 75 * 0.68 is 51.00000000000001


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.1, 0.3, 0.32])
def test_least_rows_is_the_first_with_a_threshold(alpha):
    n = min_calibration_rows(alpha)
    assert threshold_rank(n, alpha) <= n
    assert threshold_rank(n - 1, alpha) > n - 1


def test_a_class_with_too_few_rows_is_in_every_set():
    classwise = predictor([*range(20), 0, 0], labels=[0] * 20 + [1] * 2, classes=3)
    assert classwise.sets(np.full((1, 3), 1e300)).tolist() == [[False, True, True]]


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("kind", ["pooled", "classwise"])
def test_p_values_equal_crepes_and_give_the_sets(kind, ties):
    rng = np.random.default_rng(0)
    own, labels, scores = rng.random(99), rng.integers(3, size=99), rng.random((200, 3))
    if ties:
        own, scores = own.round(1), scores.round(1)
    if kind == "pooled":
        ours, theirs = predictor(own, classes=3), ConformalClassifier().fit(own).predict_p(scores, smoothing=False)
    else:
        ours, peer = predictor(own, labels, classes=3), ConformalClassifier().fit(own, bins=labels)
        theirs = np.column_stack(
            [peer.predict_p(scores, bins=np.full(200, label), smoothing=False)[:, label] for label in range(3)]
        )
    np.testing.assert_allclose(ours.p_values(scores), theirs)
    np.testing.assert_array_equal(ours.sets(scores), theirs > 0.1)
