from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import MultinomialNB

import auditor
from auditor.conformal import label_error as module
from auditor.conformal import naive_bayes, stacking
from auditor.conformal.label_error import error_spread, fit_label_error, label_error, log_odds, vector_votes
from auditor.conformal.scorer import fit_scorer
from auditor.conformal.stacking import fit_stack
from auditor.core.records.rows import Encoded
from auditor.core.settings import Method
from support.worlds import FRAUD, payments

CLASSES = 8
WORDS = ["refund", "parcel", "invoice", "password", "upgrade", "outage", "address", "voucher"]


def world(labels, seed):
    """Logits, vectors and texts that each tell something of the class, and err on different rows."""
    rng, signal = np.random.default_rng(seed), np.eye(CLASSES)[labels]
    logits, vectors = ((2.2 * signal + rng.normal(size=signal.shape)).astype(np.float32) for _ in range(2))
    words = np.where(rng.random((len(labels), 3)) < 0.4, labels[:, None], rng.integers(0, CLASSES, (len(labels), 3)))
    return Encoded(3 * logits, vectors), [" ".join(WORDS[word] for word in row) for row in words]


class Audit:
    def __init__(self, sizes=60, calibration_rows=400, *, vectors=True, texts=True, noisy=False, spoil=lambda y: y):
        truth = np.repeat(np.arange(CLASSES), sizes)
        self.with_vectors, self.with_texts = vectors, texts
        reference, reference_texts = self.rows(truth, 0)
        self.scorer = fit_scorer(reference, spoil(truth), Method(), "cpu")
        labels = np.arange(calibration_rows) % CLASSES
        rows, own_texts = self.rows(labels, 1)
        scored = self.scorer.score(rows)
        self.fitted = fit_label_error(
            reference.vectors, spoil(truth), rows.vectors, rows.logits, scored.same_class, scored.other_class,
            spoil(labels),
            noisy=noisy, reference_texts=reference_texts or (), texts=own_texts or (),
        )  # fmt: skip

    def rows(self, labels, seed):
        rows, texts = world(labels, seed)
        return rows if self.with_vectors else Encoded(rows.logits), texts if self.with_texts else [None] * len(texts)

    def __call__(self, rows, texts, labels):
        scored = self.scorer.score(rows)
        voter = naive_bayes.NgramNaiveBayes.if_fitted(self.fitted)
        worded = voter.votes(texts) if voter and texts else None
        return label_error(
            self.fitted,
            vector_votes(self.fitted, rows.vectors),
            rows.logits,
            scored.same_class,
            scored.other_class,
            labels,
            worded=worded,
        )


def uniform(labels):
    rng = np.random.default_rng(len(labels))
    return (labels + (rng.random(len(labels)) < 0.15) * rng.integers(1, CLASSES, len(labels))) % CLASSES


def paired(labels):
    return labels ^ (np.random.default_rng(len(labels)).random(len(labels)) < 0.15)


TRUTH = np.arange(2000) % CLASSES


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("noise", [uniform, paired])
def test_wrong_labels_rank_above_self_confidence_and_margin(noise, noisy):
    audit = Audit(noisy=noisy, spoil=noise if noisy else lambda labels: labels)
    (rows, texts), labels = audit.rows(TRUTH, 2), noise(TRUTH)
    score, likely = audit(rows, texts, labels)
    p = softmax(rows.logits, axis=1)
    own, rival = p[np.arange(len(p)), labels], np.where(np.eye(CLASSES)[labels], 0, p).max(axis=1)
    best = max(average_precision_score(labels != TRUTH, each) for each in (-own, rival - own))
    assert average_precision_score(labels != TRUTH, score) > best + 0.1
    assert (likely == TRUTH).mean() > (p.argmax(axis=1) == TRUTH).mean() + 0.1


def test_vectors_and_texts_each_add_evidence():
    def precision(**given):
        audit = Audit(**given)
        return average_precision_score(uniform(TRUTH) != TRUTH, audit(*audit.rows(TRUTH, 2), uniform(TRUTH))[0])

    neither = precision(vectors=False, texts=False)
    assert neither + 0.02 < min(precision(vectors=False), precision(texts=False))


def test_the_odds_worked_by_hand():
    logits, labels = np.log([[0.8, 0.15, 0.05]] * 3) + 4, np.arange(3)
    any_other, resembling = np.array([1 / 4, 17 / 3, 19]), np.array([3 / 17 + 1 / 19, 4 + 1 / 19, 4 + 3 / 17])
    np.testing.assert_allclose(np.exp(log_odds(logits, labels, 0.25)), any_other**0.25 * resembling**0.75)


@pytest.mark.parametrize("blend", [0, 0.3, 1])
def test_with_two_classes_the_score_is_the_logit_gap_even_where_the_softmax_rounds_to_one(blend):
    logits = np.array([[0.0, 1.5], [0.0, 90.0], [0.0, 90.0], [2.0, 2.0]])
    np.testing.assert_allclose(log_odds(logits, np.array([0, 0, 1, 1]), blend), [1.5, 90, -90, 0], atol=1e-12)


def test_scatter_tells_near_mistakes_from_uniform_ones():
    logits = np.tile(-np.arange(5.0), (5, 1))
    assert error_spread(logits, np.array([0, 0, 1, 1, 1])) == 0
    assert error_spread(logits, np.arange(5)) == 1
    assert error_spread(logits, np.zeros(5, int)) == 0


def test_noisy_calibration_rows_choose_the_blend():
    def blend(noise):
        rng, truth = np.random.default_rng(0), np.arange(800) % CLASSES
        logits = 8 * np.eye(CLASSES)[truth] + 5 * np.eye(CLASSES)[truth ^ 1] + rng.normal(0, 0.3, (800, CLASSES))
        ones = np.ones_like(logits)
        return fit_label_error(None, truth, None, logits, ones, ones, noise(truth), noisy=True)["blend"][0]

    assert blend(paired) < 0.3
    assert blend(uniform) == 1


@pytest.mark.parametrize("stray", [0.01, 0.2])
def test_the_stack_finds_the_weights_that_made_the_labels(stray):
    rng, sizes = np.random.default_rng(0), np.array([100.0, 30, 10, 60])
    votes = rng.normal(size=(4, 8000, 4)) * np.array([3, 0.1, 1, 0])[:, None, None]
    labels = (0.5 * votes[0] + 12 * votes[1] + np.log(sizes) + rng.gumbel(size=(8000, 4))).argmax(axis=1)
    labels = np.where(rng.random(8000) < stray, rng.choice(4, 8000, p=sizes / sizes.sum()), labels)
    weights, biases = fit_stack(votes, sizes, labels, stray)
    np.testing.assert_allclose(weights, [0.5, 12, 0, 0], rtol=0.1, atol=0.05)
    np.testing.assert_allclose(softmax(biases), sizes / sizes.sum(), atol=0.03)


@pytest.mark.parametrize("dense_cells", [0, 10_000])
def test_the_wording_is_scikit_learn_s_naive_bayes(monkeypatch, dense_cells):
    monkeypatch.setattr(naive_bayes, "DENSE_CELLS", dense_cells)
    monkeypatch.setattr(naive_bayes, "BLOCK_ROWS", 2)
    texts, labels = (
        ["Refund please", "退款 refund", None, "where is my parcel", "a", "parcel parcel"],
        [0, 0, 0, 1, 1, 2],
    )
    texts, labels = texts * 3, labels * 3
    asked = ["my REFUND", "", "parcel 退款 ", None, "zzzzzzz"]

    def grams(text):
        coded = f" {text.lower()} ".encode() if text else b""
        return Counter(coded[at : at + 5] for at in range(len(coded) - 4))

    vocabulary = sorted({gram for text in texts for gram in grams(text)})
    known, counts = (np.array([[grams(t)[gram] for gram in vocabulary] for t in each]) for each in (texts, asked))
    expected = counts @ MultinomialNB(alpha=0.1).fit(known, labels).feature_log_prob_.T
    expected /= np.sqrt(np.maximum(counts.sum(axis=1, keepdims=True), 1))
    votes = naive_bayes.NgramNaiveBayes(naive_bayes.fit_naive_bayes(texts, np.array(labels), 3)).votes(asked)
    np.testing.assert_allclose(votes, expected, atol=1e-4)


def test_the_discriminant_is_a_gaussian_for_each_class(monkeypatch):
    monkeypatch.setattr(stacking, "BLOCK_ROWS", 7)
    labels = np.repeat([0, 1, 2], [20, 9, 1])
    vectors = world(labels, 0)[0].vectors
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    within = np.cov((unit - np.array([unit[labels == label].mean(axis=0) for label in labels])).T, bias=True)
    covariance = (within + np.trace(within) / 8 * np.eye(8)) / 2
    means = [np.vstack([unit[labels == label], unit.mean(axis=0)]).mean(axis=0) for label in range(3)]
    expected = np.column_stack([multivariate_normal(mean, covariance).logpdf(unit) for mean in means])
    votes = stacking.discriminant_votes(stacking.fit_discriminant(vectors, labels, 3), vectors)
    np.testing.assert_allclose(log_softmax(votes, axis=1), log_softmax(expected, axis=1), atol=1e-4)


def test_a_row_s_score_depends_on_no_other_row_and_fitting_repeats():
    audit, again = Audit(), Audit()
    (rows, texts), labels = audit.rows(TRUTH, 2), uniform(TRUTH)
    some = np.array([1999, 5, 700])
    alone, together = again(rows.take(some), [texts[row] for row in some], labels[some]), audit(rows, texts, labels)
    np.testing.assert_allclose(alone[0], together[0][some], atol=1e-4)
    assert all(np.array_equal(array, again.fitted[name]) for name, array in audit.fitted.items())
    assert all(array.dtype.kind in "bif" for array in audit.fitted.values())


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("calibration_rows", [1, 5, 45, 400])
@pytest.mark.parametrize("sizes", [[0, 1, 2, 3, 4, 5, 60, 60], [0] * 7 + [9], [0] * 6 + [1, 1]])
def test_tiny_classes_few_calibration_rows_and_wild_rows_get_finite_scores(sizes, calibration_rows, noisy):
    audit = Audit(sizes, calibration_rows, noisy=noisy)
    (rows, texts), labels = audit.rows(TRUTH[:400], 2), uniform(TRUTH[:400])
    rows.logits[0], rows.logits[1, 2:], rows.vectors[2] = np.linspace(-3e38, 3e38, CLASSES), -1e9, 0
    texts[:4] = None, "", "x" * 100_000, "\ud800"
    score, _ = audit(rows, texts, labels)
    assert np.isfinite(score).all()
    assert average_precision_score(labels != TRUTH[:400], score) > 0.6


def test_a_class_without_reference_rows_keeps_the_model_s_probability():
    audit = Audit([0] + [60] * 7, noisy=False)
    audit.fitted["blend"][0] = 1
    rows, texts = audit.rows(TRUTH[:50], 2)
    score, _ = audit(rows, texts, np.zeros(50, int))
    np.testing.assert_allclose(1 / (1 + np.exp(score)), softmax(rows.logits, axis=1)[:, 0], rtol=1e-4)


def test_sampling_a_large_reference_keeps_its_small_classes(monkeypatch):
    monkeypatch.setattr(module, "VOTER_ROWS", 400)
    monkeypatch.setattr(module, "STACK_CELLS", 1)
    audit = Audit([1000] * 7 + [20], 3000)
    _, likely = audit(*audit.rows(TRUTH, 2), TRUTH)
    assert (likely[TRUTH == 7] == 7).mean() > 0.8


@pytest.mark.parametrize("noise", [0, 0.1, 0.3])
def test_the_more_labels_are_wrong_the_more_are_suspect(tmp_path, noise):
    rows = payments(1500, 1, share=0.5)
    wrong = np.arange(1500) < noise * 1500
    flipped = pl.col("label").replace({"fraud": "legit", "legit": "fraud"})
    rows = rows.with_columns(pl.when(pl.Series(wrong)).then(flipped).otherwise("label").alias("label"))
    result = auditor.audit(rows, out=tmp_path, no_pdf=True, **FRAUD)
    suspect = result.to_frame()["flags"].list.contains("suspect_label").to_numpy()
    assert suspect[~wrong].mean() < 0.03
    assert not noise or suspect[wrong].mean() > 0.4
