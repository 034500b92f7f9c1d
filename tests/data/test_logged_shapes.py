"""Scores are known by their shape, whatever a vendor calls their keys. An audit of them counts the model's answers."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import auditor
from support.tool_exports import saved
from support.worlds import command, refused

NAMES = ["billing", "outage", "refund", "other"]
_DRAW = np.random.default_rng(0)
TRUTH = _DRAW.integers(4, size=300)
LOGITS = 3 * np.eye(4)[TRUTH] + 1.3 * _DRAW.normal(size=(300, 4))
ANSWERS = [NAMES[at] for at in LOGITS.argmax(axis=1)]


def ranked(scores, best=None):
    return sorted(zip(NAMES, scores.tolist(), strict=True), key=lambda pair: -pair[1])[:best]


def tokens(logits):
    listed = [*ranked(np.log(softmax(logits) * 0.99), 2), ("The", -6.0)]
    return [{"token": f" {name}", "logprob": score, "bytes": list(name.encode())} for name, score in listed]


SHAPES = {
    "records": lambda z: [{"Name": name, "Score": round(p, 4)} for name, p in ranked(softmax(z))],
    "records with unheard-of keys": lambda z: [{"klasse": name, "wert": p} for name, p in ranked(softmax(z))],
    "two lists": lambda z: dict(
        zip(("displayNames", "confidences"), zip(*ranked(softmax(z)), strict=True), strict=True)
    ),
    "the best two": lambda z: dict(ranked(softmax(z), 2)),
    "those over a cut": lambda z: {name: p for name, p in ranked(softmax(z)) if p > 0.1},
    "the likeliest tokens": tokens,
    "names and numbers in turn": lambda z: " ".join(
        f"__label__{name} {p + 1e-5:g}" for name, p in ranked(softmax(3 * z))
    ),
    "name: number": lambda z: "; ".join(f"{name}: {p:.4f}" for name, p in ranked(softmax(z))),
    "independent scores": lambda z: dict(ranked(expit(z - 1) + 1e-5)),
}


def audited(path, **options):
    result = auditor.audit(path, no_pdf=True, **options)
    assert pl.read_parquet(result.folder / "rows.parquet")["predicted"].to_list() == ANSWERS
    assert result.accuracy == pytest.approx((LOGITS.argmax(axis=1) == TRUTH).mean())
    return result


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_models_answers(here, shape):
    rows = [{"label": NAMES[label], "found": SHAPES[shape](z)} for label, z in zip(TRUTH, LOGITS, strict=True)]
    best_class = {"multi_label": False} if shape == "independent scores" else {}
    result = audited(saved(here / "log.jsonl", rows), logits_column="found", **best_class)
    assert sorted(each.label for each in result.classes) == sorted(NAMES)
    assert any("read as the probability" in note for note in result.notes)


def test_an_answer_and_its_confidence_are_the_best_of_the_scores(here):
    rows = pl.DataFrame({"label": np.array(NAMES)[TRUTH], "said": ANSWERS, "sure": softmax(LOGITS, axis=1).max(axis=1)})
    audited(rows, logits_column="said,sure")


def test_one_label_may_be_a_map_of_ones_and_zeros(here):
    rows = [
        {"cats": dict(zip(NAMES, np.eye(4)[label].tolist(), strict=True)), "scores": dict(ranked(softmax(z)))}
        for label, z in zip(TRUTH, LOGITS, strict=True)
    ]
    audited(saved(here / "spacy.jsonl", rows), logits_column="scores", label_column="cats")


def test_a_ground_truth_manifest_needs_no_option_for_its_labels(here):
    job = {"job-name": "labeling-job/tickets", "human-annotated": "yes", "creation-date": "2026-03-31T09:00:00.000"}
    rows = [
        {
            "source": f"ticket {row}",
            "tickets": int(label),
            "tickets-metadata": job
            | {"class-name": NAMES[label], "confidence": 0.9, "type": "groundtruth/text-classification"},
            "scores": dict(ranked(softmax(z))),
        }
        for row, (label, z) in enumerate(zip(TRUTH, LOGITS, strict=True))
    ]
    (here / "output.manifest").write_text("\n".join(map(json.dumps, rows)))
    audited("output.manifest", logits_column="scores")


def test_a_probability_just_past_one_is_rounding_and_one_well_past_it_is_refused(here):
    scores = expit(4 * (LOGITS[:, 0] - 1.5)).round(3) + 1e-5
    rows = pl.DataFrame({"score": scores, "label": np.where(TRUTH == 0, "fraud", "legit")})
    options = {"logits_column": "score", "classes": "legit,fraud", "no_pdf": True}
    assert scores.max() > 1
    assert auditor.audit(rows, **options).accuracy == pytest.approx(((scores > 0.5) == (TRUTH == 0)).mean())
    with refused("scores_are_percentages"):
        auditor.audit(rows.with_columns(score=scores * 1.2), **options)


def test_a_fallback_is_no_right_answer_and_nobody_is_told_to_take_it_out(here):
    rankings = [[{"name": name, "confidence": p} for name, p in ranked(softmax(z))] for z in LOGITS]
    unsure = softmax(LOGITS, axis=1).max(axis=1) < 0.7
    rows = [
        {"label": NAMES[label], "ranking": [{"name": "nlu_fallback", "confidence": 0.7}] * int(falls_back) + ranking}
        for label, ranking, falls_back in zip(TRUTH, rankings, unsure, strict=True)
    ]
    run = command("run", saved(here / "rasa.jsonl", rows), "--logits-column", "ranking", "--no-pdf", "--out", "a")
    right = (LOGITS.argmax(axis=1) == TRUTH) & ~unsure
    assert json.loads((here / "a" / "result.json").read_text())["accuracy"] == pytest.approx(right.mean())
    assert "Some answers match no class" in run.out
