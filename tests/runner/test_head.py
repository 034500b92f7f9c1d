import warnings

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import auditor
from auditor.core import runtime
from auditor.runner.head import head_logits
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint


def blobs(labels, seed=0):
    return (np.random.default_rng(seed).normal(size=(len(labels), 8)) + 3 * np.eye(8)[labels]).astype(np.float32)


@pytest.mark.parametrize("classes", [2, 5])
def test_the_softmax_is_the_regression_s_probability(classes):
    labels = np.r_[np.arange(100) % classes, np.zeros(60, int)]
    vectors = blobs(labels)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = LogisticRegression(C=10, class_weight="balanced").fit(unit, labels).predict_proba(unit)
    logits = head_logits(vectors, labels, classes, 7 * vectors)
    assert logits.dtype == np.float32
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=2e-3)


@pytest.mark.parametrize("seen", [[3], [1, 3], [0, 1, 3]])
def test_a_class_without_rows_is_unlikely_and_never_predicted(seen):
    labels = np.resize(seen, 48)
    logits = head_logits(blobs(labels), labels, 4, blobs(labels, seed=1))
    p = softmax(logits, axis=1)
    np.testing.assert_allclose(p[:, 2] / p[:, seen].sum(axis=1), 1 / 49, rtol=1e-4)
    assert (logits.argmax(axis=1) == labels).mean() > 0.9


def test_one_row_a_class_and_a_zero_vector_give_finite_logits_and_no_warning(recwarn):
    vectors = np.eye(30, dtype=np.float32)
    logits = head_logits(vectors, np.arange(30), 30, np.vstack([vectors, np.zeros((1, 30), np.float32)]))
    assert np.isfinite(logits).all()
    assert logits[:30].argmax(axis=1).tolist() == list(range(30))
    assert not recwarn.list


def test_no_rows_to_score():
    assert head_logits(blobs([0, 1]), np.array([0, 1]), 3, np.empty((0, 8), np.float32)).shape == (0, 3)


def test_the_number_of_blas_threads_changes_no_logit():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(1500, 384)).astype(np.float32), rng.integers(4, size=1500)
    logits = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            logits.append(head_logits(vectors, labels, 4, vectors))
    np.testing.assert_array_equal(*logits)


@pytest.mark.slow
def test_folds_that_are_fitted_at_once_give_the_same_rows_and_leave_the_warning_filters(here, monkeypatch):
    encoder, tables = tiny_checkpoint(here / "encoder", head=False), []
    for cores in (1, 5):
        monkeypatch.setattr(runtime, "usable_cores", lambda cores=cores: cores)
        filters = list(warnings.filters)
        tables.append(auditor.audit(tickets(300, 1, wrong=30), encoder=encoder, no_pdf=True).to_frame())
    assert warnings.filters == filters
    assert_frame_equal(*tables, check_exact=True)
