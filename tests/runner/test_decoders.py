"""Decoder classifiers and long texts are read as transformers' pipeline reads them."""

import json

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.records.model import HiddenStateSpec
from auditor.core.settings import RunPlan
from auditor.exporter import source
from auditor.runner.encoder.opening import open_model
from support.tickets import TOPICS, tickets
from support.tiny_models import in_torch, tiny_checkpoint, trained_checkpoint
from support.worlds import command


def pipeline_answers(model, texts):
    from transformers import pipeline

    return [each["label"] for each in pipeline("text-classification", str(model), device="cpu")(list(texts))]


def predicted(result):
    return pl.read_parquet(result.folder / "rows.parquet")["predicted"].to_list()


def labelled_by(model, rows):
    """Random weights stand for a trained model, once the labels are its own answers."""
    return rows.with_columns(label=pl.Series(pipeline_answers(model, rows["text"])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "pad"), [("gpt2", None), ("gpt2", 3), ("llama", None), ("qwen2", 0), ("qwen3", None)]
)
def test_a_decoder_answers_as_the_pipeline_does_and_is_searched_by_its_last_token(here, family, pad):
    model = tiny_checkpoint(here / "model", family, list(TOPICS), pad_token_id=pad)
    rows = labelled_by(model, tickets(240, 1))
    assert rows["label"].n_unique() > 1
    result = auditor.audit(rows, model=model, no_pdf=True)
    assert predicted(result) == rows["label"].to_list() and result.record.settings["pooling"] == "last"
    texts, probe = (
        ["good", "the parcel was late[SEP]", "i love this film but the service was bad"],
        HiddenStateSpec("last", "last"),
    )
    found, (logits, states) = (
        open_model(RunPlan(model=model), [probe]).encode(texts, None, [probe]),
        in_torch(model, texts),
    )
    assert found.logits == pytest.approx(logits, abs=1e-4)
    assert found.vectors[probe] == pytest.approx(np.array([layers[-1][-1] for layers in states]), abs=1e-3)


@pytest.mark.slow
def test_tune_tries_a_decoders_last_token(here):
    model = tiny_checkpoint(here / "model", "gpt2", list(TOPICS))
    for name, seed in (("reference", 1), ("calibration", 2)):
        labelled_by(model, tickets(400, seed)).write_parquet(f"{name}.parquet")
    files = ["--model", model, "--reference", "reference.parquet", "--calibration", "calibration.parquet"]
    tuned = command("tune", *files, "--out", "tuned")
    assert tuned.status == 0, tuned.err
    trials = json.loads((here / "tuned" / "tune.json").read_text())["trials"]
    poolings = {
        each["candidate"]["representation"]["pooling"] for each in trials if each["candidate"]["representation"]
    }
    assert "last" in poolings and "first" not in poolings


def test_long_texts_are_read_to_the_models_own_length(here):
    model = tiny_checkpoint(here / "model", "modernbert", list(TOPICS), max_position_embeddings=1024)
    rows = labelled_by(model, tickets(60, 1).with_columns(text=pl.lit("the a " * 300) + pl.col("text")))
    encoder = open_model(RunPlan(model=model), [])
    found = encoder.encode([*rows["text"], "the a " * 600], None, [])
    assert (encoder.info.max_length, found.truncated.tolist()) == (1024, [False] * 60 + [True])
    assert [encoder.info.classes[each] for each in found.logits[:60].argmax(axis=1)] == rows["label"].to_list()
    assert found.logits[:5] == pytest.approx(in_torch(model, rows["text"][:5], max_length=1024)[0], abs=1e-3)


@pytest.mark.slow
def test_a_length_past_the_limit_of_memory_is_cut_and_counted(here, monkeypatch):
    monkeypatch.setattr(source, "ATTENTION_BYTES", 4 * 2 * 128**2)
    model = tiny_checkpoint(here / "model", "llama", list(TOPICS))
    rows = labelled_by(model, tickets(200, 1))
    rows[7, "text"] = "the a " * 200
    rows.write_parquet("rows.parquet")
    told = " ".join(command("run", "rows.parquet", "--model", model, "--no-pdf", "--out", "audit").out.split())
    sentence = "1 of 200 texts (0.5%) were truncated. Only their start was read: 128 tokens, which is the most that"
    assert sentence in told and sentence in (here / "audit" / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("side", "kept"), [("right", "start"), ("left", "end")])
def test_cutting_is_offered_as_a_cause_before_retraining(here, side, kept):
    short = tickets(900, 1)
    model = trained_checkpoint(here / "model", short["text"], short["label"])
    config = json.loads((model / "tokenizer_config.json").read_text())
    (model / "tokenizer_config.json").write_text(json.dumps(config | {"model_max_length": 32, "truncation_side": side}))
    filler, text = pl.lit(" ? " * 40), pl.col("text")
    month = tickets(400, 2).with_columns(text=filler + text if side == "right" else text + filler)
    result = auditor.audit(month, model=model, calibration=short, no_pdf=True)
    summary = (result.folder / "summary.md").read_text()
    assert "There are no rows" not in summary
    assert result.verdict == "fail" and "the truncated texts" in result.next_step
    assert result.next_step.partition("`")[0] in summary
    assert f"Only their {kept} was read: 32 tokens, which is the limit that its tokenizer states" in summary
