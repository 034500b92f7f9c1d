"""`tune`, from files to a baseline, on logged columns and on a tiny model."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from auditor.auditing.resolve import resolve
from auditor.commands.tune import trials as tuner
from auditor.commands.tune.command import search, tune
from auditor.commands.tune.grid import GridEncoding
from auditor.conformal.predictors import calibrate_predictors, threshold_rank
from auditor.conformal.scorer import fit_scorer
from auditor.core.configuration import load_settings, make_settings
from auditor.core.records.rows import Encoded
from auditor.core.records.tuning import Candidate, Representation, Trial, Tuning
from auditor.core.settings import Method
from auditor.data.keys import read_tuning_rows
from auditor.runner.baseline.make import write_baseline
from auditor.runner.encoder.model import OnnxEncoder
from support.tiny_models import trained_checkpoint
from support.worlds import refused

CLASSES = ["a", 'b"<i>', "ç\x7f😀"]
LOGGED = {"logits_column": "z", "embedding_column": "v", "classes": CLASSES}


def draw(rng, rows, in_logits=1.0, in_vectors=3.0):
    labels = rng.integers(3, size=rows)
    logits = rng.normal(size=(rows, 3)) + in_logits * np.eye(3)[labels]
    vectors = rng.normal(size=(rows, 8)) + in_vectors * np.eye(8)[labels]
    return Encoded(logits.astype(np.float32), vectors.astype(np.float32)), labels


def table(seed, rows, **signal):
    encoded, labels = draw(np.random.default_rng(seed), rows, **signal)
    texts = [f"text {seed} {row}" for row in range(rows)]
    names = [CLASSES[label] for label in labels]
    return pl.DataFrame({"id": texts, "text": texts, "label": names, "z": encoded.logits, "v": encoded.vectors})


def files(folder, reference, calibration):
    for name, frame in {"reference": reference, "calibration": calibration}.items():
        frame.write_parquet(folder / f"{name}.parquet")
    return {name: folder / f"{name}.parquet" for name in ("reference", "calibration")}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    calibration = pl.concat([table(1, 300), table(1, 300)[:40]])
    given = files(folder, table(0, 300), calibration) | LOGGED | {"label_map": {"x=y": "a"}, "alpha": 0.2}
    text = tune(make_settings(given), folder / "out")
    return folder / "out", Tuning.model_validate_json((folder / "out/tune.json").read_bytes()), text, given


def test_the_grid_is_the_papers_and_the_informative_vectors_win(tuned):
    _, tuning, text, _ = tuned
    knn = [each.candidate for each in tuning.trials if each.candidate.score == "knn"]
    assert len(set(knn)) == (1 + 6) * 2 * 2 * 7
    assert {each.k for each in knn} == {1, 5, 10, 20, 40, 50, 60}
    assert {each.representation.temperature for each in knn} == {None, 0.01, 0.1, 1, 10, 20, 40}
    assert tuning.chosen.representation.layer == "last"
    assert min(each.size for each in tuning.trials) == tuning.trials[0].size
    sizes = {(each.chosen, each.candidate.score): each.size for each in tuning.outcomes if each.calibration == "pooled"}
    assert sizes[True, tuning.chosen.score] < 0.7 * sizes[False, "entmax"]
    assert "calibrate --config" in text


def test_the_written_file_calibrates_on_no_row_that_chose(tuned, tmp_path):
    out, tuning, _, _ = tuned
    copy = tmp_path / "confide-audit.toml"
    copy.write_bytes((out / "confide-audit.toml").read_bytes())
    settings = load_settings({}, copy)
    assert (settings.classes, settings.label_map, settings.alpha) == (tuple(CLASSES), {"x=y": "a"}, 0.2)
    (tmp_path / "baseline").mkdir()
    baseline = write_baseline(resolve(settings), tmp_path / "baseline").baseline
    chose = read_tuning_rows(settings.tuned_on)
    assert len(chose) == 120 and not np.isin(baseline.keys, chose).any()
    assert len(baseline.keys) == tuning.calibration_rows == 340 - tuning.tuning_rows
    assert (baseline.predictors[0].name, baseline.method.k) == (tuning.chosen.score, tuning.chosen.k)


def test_a_trial_equals_brute_force(tuned, tmp_path):
    out, tuning, _, given = tuned
    baseline = write_baseline(resolve(load_settings({}, out / "confide-audit.toml")), tmp_path).baseline
    reference, calibration = (pl.read_parquet(given[name]) for name in ("reference", "calibration"))
    rows = calibration.filter(~pl.col("id").is_in(baseline.calibration["id"].to_list()))
    known, labels = (np.array([CLASSES.index(name) for name in each["label"]]) for each in (reference, rows))
    known[reference["z"].to_numpy().argmax(axis=1) != known] = -1
    distances = cdist(rows["v"].to_numpy(), reference["v"].to_numpy(), "cosine")

    def mean(mask):
        return np.sort(distances[:, mask])[:, :5].mean(axis=1)

    scores = np.transpose([mean(known == c) / mean((known >= 0) & (known != c)) for c in range(3)])
    own = np.sort(scores[np.arange(len(rows)), labels])
    sets = [scores <= np.append(own, np.inf)[threshold_rank(len(own), alpha / 100) - 1] for alpha in range(1, 100)]
    space = Representation(layer="last", metric="cosine", pca=False)
    (found,) = [each for each in tuning.trials if each.candidate == Candidate(score="knn", representation=space, k=5)]
    assert found.sizes["pooled"] == pytest.approx(sets[19].sum(axis=1).mean())
    assert found.accuracy == pytest.approx((scores.argmin(axis=1) == labels).mean())
    assert found.efficiency == pytest.approx(max((each == np.eye(3)[labels]).all(axis=1).mean() for each in sets))


def test_the_page_has_both_heatmaps_and_the_curves_and_fetches_nothing(tuned):
    out, tuning, _, _ = tuned
    page = (out / "tune.html").read_text(encoding="utf-8")
    assert page.count('<table class="heat">') == 6 and page.count('chosen" style') == 1
    assert page.count('aria-label="Coverage"') == page.count('aria-label="Correct efficiency"') == 2
    cells = re.findall(r'title="knn \(softmax at T = 20, [^"]*k = 40\)">([\d.]+)<', page)
    rivals = [
        each.size
        for each in tuning.trials
        if (each.candidate.score, each.candidate.k) == ("knn", 40) and each.candidate.representation.temperature == 20
    ]
    assert cells == [f"{min(rivals):.2f}"]
    assert "://" not in page


@pytest.mark.parametrize("objective", ["accuracy", "efficiency"])
def test_given_settings_are_held_and_row_order_changes_nothing(tmp_path, objective):
    given = LOGGED | {"objective": objective, "layer": "last", "pca": False, "predictors": "knn/classwise"}
    reference, calibration = table(0, 200, in_vectors=1), table(1, 200, in_vectors=1)
    first, keys = search(resolve(make_settings(given | files(tmp_path, reference, calibration))))
    again, same_keys = search(
        resolve(make_settings(given | files(tmp_path, reference.reverse(), calibration.reverse())))
    )
    assert first == again and (keys == same_keys).all()
    assert len(first.trials) == 2 * 7 and first.settings["predictors"] == ["knn/classwise"]
    (best,) = [each for each in first.trials if each.candidate == first.chosen]
    assert getattr(best, objective) == max(getattr(each, objective) for each in first.trials)


def test_tuning_again_keeps_the_earlier_rows_out(tuned, tmp_path):
    out, *_ = tuned
    more = files(tmp_path, table(0, 300), pl.concat([table(1, 300), table(2, 100)])[::2])
    _, keys = search(resolve(load_settings(more, out / "confide-audit.toml")))
    assert set(keys) > set(read_tuning_rows(str(out / "tuning-rows.json")))


def test_a_space_in_which_knn_is_weak_is_passed_over():
    def tried(score, layer, accuracy):
        space = Representation(layer=layer, metric="cosine", pca=False)
        candidate = Candidate(score=score, representation=space, k=1)
        return Trial(candidate=candidate, sizes={}, size=1, accuracy=accuracy, efficiency=0)

    weak = [tried("joint", "0", 0.95)]
    sound = [tried("joint", "1", 0.9), tried("knn", "1", 0.88), tried("knn", "2", 0.9), tried("knn", "0", 0.8)]
    assert tuner.without_weak_knn(weak + sound) == sound


@pytest.mark.slow
def test_tuned_predictors_hold_their_coverage_where_the_tuning_rows_would_not():
    """No score knows anything here, so whatever wins does so by luck, which its own rows then repeat."""
    rng, settings = np.random.default_rng(0), resolve(make_settings({"predictors": "knn/pooled", "alpha": 0.3}))
    noise = {"in_logits": 0, "in_vectors": 0}
    reference, reference_labels = draw(rng, 90, **noise)
    encoding = GridEncoding(settings.part(Method), None, {("last", "mean"): slice(None)})
    bench = tuner.CandidateFitter(encoding, reference, reference_labels, settings)
    spaces = [Representation(layer="softmax", temperature=t, metric="cosine", pca=False) for t in (0.1, 1, 40)]
    spaces += [Representation(layer="last", metric="cosine", pca=pca) for pca in (False, True)]
    audited, truth = draw(rng, 1_000, **noise)
    coverage = []
    for _ in range(40):
        rows, labels = draw(rng, 68, **noise)
        chose = tuner.draw_texts(rng.integers(2**63, size=68).astype(np.uint64), np.ones(68, bool), 0.43, 999)
        trials = [
            tuner.run_trial(bench, *c, labels[chose])
            for s in spaces
            for c in bench.scored_candidates(s, rows.take(chose))
        ]
        method = bench.method(tuner.ranked(trials, "size")[0].candidate)
        scorer = fit_scorer(reference, reference_labels, method, "cpu")
        scores = scorer.score(audited).knn[np.arange(1_000), truth]
        predictors = [calibrate_predictors(scorer.score(rows.take(m)), labels[m], method)[0] for m in (~chose, chose)]
        coverage.append([(scores <= each.thresholds[0]).mean() for each in predictors])
    apart, reused = np.mean(coverage, axis=0)
    assert apart == pytest.approx(0.7, abs=0.03) and reused < 0.65


@pytest.mark.parametrize(
    ("given", "rows", "kind", "fact"),
    [
        ({"metric": "mahalanobis"}, 200, "too_few_rows_for_mahalanobis", "needs 53 reference rows"),
        ({"grid_layers": "3"}, 200, "layer_not_logged", '"3". Choose from "last", "softmax"'),
        ({"grid_poolings": "max"}, 200, "unknown_pooling", "last, mean, first, flatten"),
        ({"predictors": "1nn"}, 200, "no_input_embeddings", "1nn"),
        ({}, 40, "too_few_tuning_rows", "16 rows to tune with and 24 to calibrate with"),
    ],
)
def test_what_cannot_work_is_refused_before_encoding(tmp_path, monkeypatch, given, rows, kind, fact):
    monkeypatch.setattr("auditor.runner.baseline.selection.RowSelection.encode", None)
    with refused(kind) as caught:
        tune(make_settings(files(tmp_path, table(0, 40), table(1, rows)) | LOGGED | given), tmp_path / "out")
    assert fact in str(caught.value) and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_model_is_encoded_once_and_its_tuned_layer_gives_the_same_scores_in_a_baseline(tmp_path, monkeypatch):
    rng, topics = np.random.default_rng(0), {"cold": "snow ice frost wind", "hot": "sun sand heat wind"}

    def texts(rows):
        labels = rng.choice(list(topics), rows)
        made = [" ".join(rng.choice((topics[label] + " a b c d e f").split(), 7)) for label in labels]
        return pl.DataFrame({"text": made, "label": labels}).unique("text", maintain_order=True)

    reference, calibration = texts(120), texts(150)
    model = trained_checkpoint(tmp_path / "model", reference["text"].to_list(), reference["label"].to_list(), steps=40)
    given = files(tmp_path, reference, calibration) | {"model": model, "k": 5, "predictors": "knn/pooled,1nn/pooled"}
    with refused("unknown_layer"):
        tune(make_settings(given | {"grid_layers": "1,7"}), tmp_path / "out")

    seen, encode = [], OnnxEncoder.tokenise
    monkeypatch.setattr(
        OnnxEncoder, "tokenise", lambda self, texts, *more: seen.extend(texts) or encode(self, texts, *more)
    )
    tune(make_settings(given | {"grid_layers": "0,1,last"}), tmp_path / "out")
    assert sorted(text for text in seen if " " in text) == sorted([*reference["text"], *calibration["text"]])
    tuning = Tuning.model_validate_json((tmp_path / "out/tune.json").read_bytes())
    tried = {each.candidate.representation for each in tuning.trials} - {None}
    assert {(each.layer, each.pooling) for each in tried} == {
        *(("0", "mean"), ("1", "mean"), ("1", "first"), ("last", "mean"), ("last", "first"))
    }

    settings = load_settings({}, tmp_path / "out/confide-audit.toml")
    (tmp_path / "baseline").mkdir()
    baseline = write_baseline(resolve(settings), tmp_path / "baseline").baseline
    assert baseline.measures.chosen[0].mean() == pytest.approx(tuning.outcomes[0].accuracy, abs=0.02)
    assert (baseline.method.layer, baseline.method.pooling) == (tuning.settings["layer"], tuning.settings["pooling"])
