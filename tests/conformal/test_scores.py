"""Each score of the logits against a few lines that follow its definition, and against peers."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from auditor.conformal.scorer import fit_scorer
from auditor.core.records.rows import Encoded
from auditor.core.settings import SCORES, Method


def scored(logits, **options):
    logits = np.asarray(logits, np.float32)
    classes = logits.shape[1]
    identity = np.eye(classes, dtype=np.float32)
    scorer = fit_scorer(
        Encoded(identity, None, identity), np.arange(classes), Method(predictors=SCORES, **options), "cpu"
    )
    return scorer.score(Encoded(logits, None, np.sign(logits)))


def some_logits(classes):
    """The second half is rounded, so that classes tie."""
    z = np.random.default_rng(classes).normal(size=(40, classes)).astype(np.float32) * 2
    z[20:] = z[20:].round()
    return z.astype(float)


def each_cell(z, score):
    return np.array([[score(row, y) for y in range(len(row))] for row in z])


DEFINITIONS = {
    "sparsemax": lambda z, y: np.maximum(z - z[y], 0).sum(),
    "log-margin": lambda z, y: np.log(softmax(z).max() / softmax(z)[y]),
    "entmax": lambda z, y: np.linalg.norm(np.maximum(z - z[y], 0)),
    "lac": lambda z, y: 1 - softmax(z)[y],
    "raps": lambda z, y: softmax(z)[z >= z[y]].sum() + 0.01 * max((z >= z[y]).sum() - 5, 0),
    "nm1": lambda z, y: np.delete(softmax(z), y).max() - softmax(z)[y],
    "nm2": lambda z, y: np.delete(softmax(z), y).max() / softmax(z)[y],
}


@pytest.mark.parametrize("classes", [2, 3, 12])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_score_equals_its_definition(name, classes):
    z = some_logits(classes)
    np.testing.assert_allclose(scored(z).of(name), each_cell(z, DEFINITIONS[name]), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("gamma", [1.1, 1.25, 1.7, 1.9, 2.0])
def test_entmax_at_any_gamma_is_a_norm_of_the_gaps(gamma):
    z = some_logits(9)
    wanted = each_cell(z, lambda z, y: np.linalg.norm(np.maximum(z - z[y], 0), ord=1 / (gamma - 1)))
    np.testing.assert_allclose(scored(z, gamma=gamma).of("entmax"), wanted, rtol=1e-10)
    np.testing.assert_allclose(scored(z).of("opt-entmax", gamma), wanted, rtol=1e-10)


def test_entmax_near_gamma_one_is_the_log_margin_and_does_not_overflow():
    z = 1000 * some_logits(9)
    np.testing.assert_allclose(scored(z, gamma=1 + 1e-9).of("entmax"), scored(z).of("log-margin"), rtol=1e-8)


def test_raps_takes_its_constants_from_the_settings():
    rows = scored(np.log([[0.2, 0.5, 0.3]]), raps_penalty=2, raps_free_ranks=1)
    np.testing.assert_allclose(rows.of("raps"), [[1 + 4, 0.5, 0.8 + 2]], rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SCORES)
def test_saturated_and_tied_logits_give_finite_scores_in_the_right_order(name):
    scores = scored([[3e38, -3e38, 0], [900, 0, -900], [7, 7, 7]], gamma=1.1).of(name)
    assert scores.dtype == np.float64 and np.isfinite(scores).all()
    assert (scores[:2, 0] == scores[:2].min(axis=1)).all()
    np.testing.assert_allclose(scores[2], scores[2, 0], atol=1e-6)


def test_scoring_needs_neither_polars_nor_scikit_learn_nor_torch():
    code = """
import sys
sys.modules.update(polars=None, sklearn=None, torch=None)
import numpy as np
from auditor.core.records.rows import Encoded
from auditor.conformal import predictors, scorer
from auditor.core.settings import Method
rows = Encoded(np.eye(8, dtype="f"))
print(scorer.fit_scorer(rows, np.arange(8), Method(), "cpu").score(rows).knn.argmin(axis=1).tolist())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (str(list(range(8))), "")
