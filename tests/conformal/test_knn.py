"""The k-NN score against brute force in float64."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA

from auditor.conformal import knn, search
from auditor.conformal.knn import CAP
from auditor.conformal.scorer import Scorer, check_method, fit_scorer
from auditor.conformal.search import CircleIndex, TreeIndex, low_dimensional_index
from auditor.core.records.rows import Encoded
from auditor.core.settings import Method
from support.search_graphs import SOURCES, compiled
from support.worlds import refused


def draw(rows, classes, width, seed=0, labels=None, gap=2.5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows) if labels is None else labels
    shape = np.random.default_rng(99)
    centres, mixing = shape.normal(size=(classes, width)), shape.normal(size=(width, width)) / width**0.5
    vectors = centres[labels] + rng.normal(size=(rows, width)) @ mixing
    logits = rng.normal(size=(rows, classes)) + gap * np.eye(classes)[labels]
    return Encoded(logits.astype(np.float32), vectors.astype(np.float32)), labels


def brute(distances, labels, classes, k):
    def mean(mask):
        return np.sort(distances[:, mask])[:, :k].mean(axis=1)

    own = np.stack([mean(labels == c) for c in range(classes)], axis=1)
    other = np.stack([mean(labels != c) for c in range(classes)], axis=1)
    return own, other, mean(labels >= 0)


def cosine(a, b):
    """As half a squared difference, which stays exact for nearly equal vectors."""
    a, b = (x.astype(float) / np.linalg.norm(x.astype(float), axis=1, keepdims=True) for x in (a, b))
    return cdist(a, b, "sqeuclidean") / 2


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setitem(search.BLOCK_ROWS, "cpu", 300)
    monkeypatch.setitem(search.TILE_CELLS, "cpu", 10_000)
    monkeypatch.setattr(knn, "CHUNK_CELLS", 2_000)


@pytest.mark.parametrize("width", [3, 24])
@pytest.mark.parametrize(("classes", "k"), [(2, 1), (2, 10), (3, 256), (5, 10), (40, 3), (40, 60)])
def test_scores_equal_brute_force(small_blocks, classes, k, width):
    reference, labels = draw(1_400, classes, width)
    rows, _ = draw(90, classes, width, seed=1)
    right = reference.logits.argmax(axis=1) == labels
    own, other, novelty = brute(cdist(rows.vectors, reference.vectors[right], "cosine"), labels[right], classes, k)
    scored = fit_scorer(reference, labels, Method(k=k), "cpu").score(rows)
    assert scored.knn.dtype == np.float64
    for ours, theirs in [
        (scored.same_class, own),
        (scored.other_class, other),
        (scored.novelty, novelty),
        (scored.knn, own / other),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_one_search_for_several_k_equals_brute_force():
    (reference, labels), (rows, _) = draw(1_400, 40, 24), draw(90, 40, 24, seed=1)
    ks, distances = [3, 25], cdist(rows.vectors, reference.vectors, "cosine")
    searches = fit_scorer(reference, labels, Method(correct_only=False), "cpu").score_at(rows, ks)
    for k, scored in zip(ks, searches, strict=True):
        _, other, novelty = brute(distances, labels, 40, k)
        np.testing.assert_allclose(scored.other_class, other, rtol=1e-4)
        np.testing.assert_allclose(scored.novelty, novelty, rtol=1e-4)


@pytest.mark.parametrize("rows", [60, 700])
@pytest.mark.parametrize(("metric", "pca"), [("cosine", True), ("mahalanobis", False), ("mahalanobis", True)])
def test_pca_and_mahalanobis_equal_scikit_learn(small_blocks, metric, pca, rows):
    reference, labels = draw(rows, 4, 80)
    audited, _ = draw(40, 4, 80, seed=1)
    r, q = reference.vectors.astype(float), audited.vectors.astype(float)
    if pca:
        fitted = PCA(0.95, svd_solver="full").fit(r)
        r, q = fitted.transform(r), fitted.transform(q)
    residuals = r - np.array([r[labels == c].mean(axis=0) for c in range(4)])[labels]
    options = {"VI": LedoitWolf(assume_centered=True).fit(residuals).precision_} if metric == "mahalanobis" else {}
    own, other, _ = brute(cdist(q, r, metric, **options), labels, 4, 10)
    scored = fit_scorer(reference, labels, Method(metric=metric, pca=pca, correct_only=False), "cpu").score(audited)
    np.testing.assert_allclose(scored.same_class, own, rtol=1e-5)
    np.testing.assert_allclose(scored.knn, own / other, rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 4, 12])
@pytest.mark.parametrize(("gap", "temperature"), [(8, 1), (2.5, 40), (8, 0.01)])
def test_a_saturated_or_flat_softmax_keeps_its_tiny_distances(classes, gap, temperature):
    reference, labels = draw(600, classes, 8, gap=gap)
    rows, _ = draw(50, classes, 8, seed=1, gap=gap)
    method = Method(layer="softmax", temperature=temperature, correct_only=False)
    distances = cosine(*(softmax(each.logits.astype(float) / temperature, axis=1) for each in (rows, reference)))
    own, other, _ = brute(distances, labels, classes, 10)
    scored = fit_scorer(reference, labels, method, "cpu").score(rows)
    np.testing.assert_allclose(scored.same_class, own, rtol=2e-3, atol=1e-12)
    np.testing.assert_allclose(scored.other_class, other, rtol=2e-3, atol=1e-12)
    without_vectors = fit_scorer(Encoded(reference.logits), labels, method.model_copy(update={"layer": "last"}), "cpu")
    np.testing.assert_array_equal(without_vectors.score(Encoded(rows.logits)).knn, scored.knn)


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_a_text_in_two_classes_scores_one_whatever_the_rounding(metric):
    reference, labels = draw(300, 3, 64, labels=np.arange(300) % 3)
    reference.vectors[1] = reference.vectors[0]
    scorer = fit_scorer(reference, labels, Method(k=1, metric=metric, correct_only=False), "cpu")
    rows = reference.take(np.zeros(20, int))
    rows.vectors[:] *= 1 + 1e-6 * np.random.default_rng(0).normal(size=rows.vectors.shape)
    scores = scorer.score(rows).knn
    assert (scores[:, :2] == 1).all()
    assert (scores[:, 2] > 1000).all()


@pytest.mark.parametrize("width", [3, 32])
def test_scores_do_not_depend_on_batch_reference_order_or_class_names(width):
    reference, labels = draw(500, 6, width)
    rows, _ = draw(40, 6, width, seed=1)
    scorer = fit_scorer(reference, labels, Method(), "cpu")
    together = scorer.score(rows).knn
    alone = np.concatenate([scorer.score(rows.take(np.array([i]))).knn for i in range(40)])
    np.testing.assert_allclose(alone, together, rtol=2e-5)
    order, names = np.random.default_rng(2).permutation(500), np.array([3, 0, 5, 1, 2, 4])
    renamed = Encoded(reference.logits[order][:, np.argsort(names)], reference.vectors[order])
    other = fit_scorer(renamed, names[labels[order]], Method(), "cpu").score(rows).knn
    np.testing.assert_allclose(other[:, names], together, rtol=2e-5)
    assert scorer.score(rows.take(np.arange(0))).knn.shape == (0, 6)


@pytest.mark.parametrize("width", [3, 16])
def test_small_absent_and_never_predicted_classes(width):
    labels = np.repeat([0, 1, 3], [40, 2, 5])
    reference, _ = draw(47, 4, width, labels=labels, gap=50)
    reference.logits[labels == 3, 0] = 99
    reference.logits[0, 1] = 99
    rows, _ = draw(20, 4, width, seed=1)
    scorer = fit_scorer(reference, labels, Method(), "cpu")
    scored = scorer.score(rows)
    own, other, _ = brute(cosine(rows.vectors, reference.vectors[1:]), np.minimum(labels[1:], 2), 3, 10)
    assert scorer.unfiltered_classes.tolist() == [3]
    np.testing.assert_allclose(scored.knn[:, [0, 1, 3]], own / other, rtol=1e-4)
    assert (scored.knn[:, 2] == CAP).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"pca": True}, {"metric": "mahalanobis"}])
def test_one_class_of_equal_or_zero_vectors_gives_finite_scores(classes, options):
    rows, _ = draw(5, classes, 8)
    rows.vectors[0] = 0
    rows.vectors[1] *= 1e37
    for value in (0, 1):
        reference = Encoded(np.zeros((60, classes), np.float32), np.full((60, 8), value, np.float32))
        scored = fit_scorer(reference, np.zeros(60, int), Method(**options), "cpu").score(rows)
        assert np.isfinite([scored.knn, scored.same_class, scored.other_class]).all()
        assert (np.delete(scored.knn.argmin(axis=1), 1) == 0).all()


@pytest.mark.parametrize("width", [3, 16])
def test_nearest_gives_positions_in_the_reference(small_blocks, width):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [700, 200, 2]))
    reference, _ = draw(902, 3, width, labels=labels, gap=50)
    for label in (0, 1):
        twins = np.flatnonzero(labels == label)
        reference.vectors[twins[:90]] = np.repeat(reference.vectors[twins[:30]], 3, axis=0)
    rows, given = draw(60, 3, width, seed=1)
    found = fit_scorer(reference, labels, Method(), "cpu").nearest(rows, given, 4)
    distances = cosine(rows.vectors, reference.vectors)
    for row, label in enumerate(given):
        for mask, places, ours in [
            (labels == label, found.same_label_rows[row], found.same_label_distances[row]),
            (labels != label, found.other_label_rows[row], found.other_label_distances[row]),
        ]:
            wanted = np.sort(distances[row, mask])[:4]
            there = places[: len(wanted)]
            assert mask[there].all() and len(set(there)) == len(wanted) and (places[len(wanted) :] == -1).all()
            np.testing.assert_allclose(distances[row, there], wanted, atol=1e-6)
            np.testing.assert_allclose(ours[: len(wanted)], wanted, atol=1e-6)


def test_stored_arrays_are_the_whole_state_and_may_be_mapped_from_disk(tmp_path):
    reference, labels = draw(200, 3, 16)
    reference = Encoded(reference.logits, reference.vectors, reference.vectors[:, :9] + 1)
    method = Method(metric="mahalanobis", pca=True, predictors=("1nn", "joint"))
    scorer = fit_scorer(reference, labels, method, "cpu")
    for name, array in scorer.arrays.items():
        np.save(tmp_path / name, array, allow_pickle=False)
    again = Scorer({path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()}, method, "cpu")
    assert again.provider == "CPUExecutionProvider"
    for name in ("knn", "1nn", "joint"):
        np.testing.assert_array_equal(again.score(reference).of(name), scorer.score(reference).of(name))


def test_1nn_reads_the_input_embeddings_of_every_reference_row():
    (reference, labels), (rows, _) = draw(200, 3, 16, gap=1), draw(30, 3, 16, seed=1)
    method = Method(predictors=("1nn",))
    scorer = fit_scorer(Encoded(reference.logits, None, reference.vectors), labels, method, "cpu")
    own, other, _ = brute(cosine(rows.vectors, reference.vectors), labels, 3, 1)
    np.testing.assert_allclose(scorer.score(Encoded(rows.logits, None, rows.vectors)).of("1nn"), own / other, rtol=1e-4)
    with refused("no_input_embeddings"):
        fit_scorer(reference, labels, method, "cpu")


def test_joint_is_the_softmax_of_logits_and_log_distances_that_lead_equally():
    (reference, labels), (rows, _) = draw(300, 4, 16), draw(30, 4, 16, seed=1)
    near = [-np.log(brute(cosine(each.vectors, reference.vectors), labels, 4, 10)[0]) for each in (reference, rows)]
    logit_margins = [np.median(np.diff(np.sort(values)[:, -2:])) for values in (reference.logits, near[0])]
    wanted = -np.log(softmax((rows.logits + logit_margins[0] / logit_margins[1] * near[1]) / 2, axis=1))
    scorer = fit_scorer(reference, labels, Method(predictors=("joint",), correct_only=False), "cpu")
    np.testing.assert_allclose(scorer.score(rows).of("joint"), wanted, atol=1e-4)


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_the_graph_that_a_gpu_runs_gives_the_same_scores(monkeypatch, metric):
    (reference, labels), (rows, _) = draw(900, 3, 16), draw(300, 3, 16, seed=1)
    rows.vectors[:20] = reference.vectors[:20]
    monkeypatch.setitem(search.BLOCK_ROWS, "cpu", 128)
    scorer = fit_scorer(reference, labels, Method(metric=metric), "cpu")
    on_host = scorer.score(rows).knn
    scorer.neighbours.index._graph.on_cpu = False
    np.testing.assert_array_equal(scorer.score(rows).knn, on_host)


def test_mahalanobis_with_too_few_rows_is_refused():
    check_method(Method(metric="mahalanobis"), 53, 3)
    for method, rows in [(Method(metric="mahalanobis"), 52), (Method(metric="mahalanobis", max_reference=52), 900)]:
        with refused("too_few_rows_for_mahalanobis") as caught:
            check_method(method, rows, 3)
        assert caught.value.values == {"needed": 53, "rows": 52}


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_the_search_graph_is_valid_onnx(source):
    stored = onnx.load(source.with_suffix(".onnx"))
    assert stored == compiled(source), "run python tests/support/search_graphs.py"
    onnx.checker.check_model(stored, full_check=True)
    assert stored.graph.node[-1].op_type == ("TopK" if source.stem.endswith("top_k") else "Gemm")


def test_a_search_does_not_import_onnx():
    code = """
import sys
sys.modules.update(onnx=None)
import numpy as np
from auditor.conformal.search import ClassIndex
index = ClassIndex(np.eye(8, dtype="f"), np.array([0, 8]), "cpu")
print(index.search(np.eye(8), 1, located=True)[1].ravel().tolist())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (str(list(range(8))), "")


@pytest.mark.parametrize("rows", [1, 7, 15, 400])
def test_a_search_on_the_circle_gives_the_very_numbers_of_a_tree(rows):
    draw = np.random.default_rng(rows)
    chances = np.r_[draw.random(rows).round(2), 0.5 + draw.normal(size=rows) * 1e-4, np.exp(-draw.random(rows) * 30)]
    turned = draw.normal(size=(rows, 2))
    for pairs in (np.c_[chances, 1 - chances], turned):
        queries = pairs / np.linalg.norm(pairs, axis=1, keepdims=True)
        vectors, k = draw.permutation(queries)[:rows].astype(np.float32), min(rows, 10)
        index = low_dimensional_index(vectors, 5)
        squares, places = index.search(queries, k, True)
        assert isinstance(index, CircleIndex) and np.array_equal(
            squares, TreeIndex(vectors, 5).search(queries, k, False)[0]
        )
        assert ((vectors[places - 5] - queries[:, None]) ** 2).sum(axis=2) == pytest.approx(squares)
