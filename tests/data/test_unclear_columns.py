"""Columns that could be read in several ways give the right value, or a refusal whose commands work."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax, softmax
from sklearn.metrics import accuracy_score

from auditor.core.messages import AmbiguousInput
from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from auditor.runner.encoder import opening as legibility
from support.tiny_models import WORDS, in_torch, tiny_checkpoint
from support.worlds import TAG_SHARES, as_table, command, offered, payments, tagged

RUN = ["--no-pdf", "--out", "audit"]
DRAW = np.random.default_rng(0)
NAMES = ["billing", "outage", "refund"]
TRUTH = DRAW.integers(3, size=200)
LOGITS = 2 * np.eye(3)[TRUTH] + DRAW.normal(size=(200, 3))
ACCURACY = accuracy_score(TRUTH, LOGITS.argmax(axis=1))
FIRSTS, SECONDS = ([" ".join(DRAW.choice(WORDS, 6)) for _ in range(60)] for _ in range(2))
SIDES = ["negative", "positive"] * 30


def result():
    return json.loads(Path("audit/result.json").read_text())


def audited(column):
    return pl.read_parquet("audit/rows.parquet")[column]


def write_lines(rows):
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))


def run_scores(cells, *options, column="found", names=NAMES):
    write_lines({"label": names[label], "found": cell} for label, cell in zip(TRUTH, cells, strict=True))
    return command("run", "log.jsonl", "--logits-column", column, *RUN, *options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "redact"), [("question", "answer", []), ("title", "content", ["--redact"])]
)
def test_every_reading_of_two_texts_is_offered(here, model, first, second, redact):
    pl.DataFrame({first: FIRSTS, second: SECONDS, "label": SIDES}).write_csv("data.csv")
    readings = offered(command("run", "data.csv", "--model", model, *RUN, *redact))
    joined = [f"{one} {other}" for one, other in zip(FIRSTS, SECONDS, strict=True)]
    alone = [(FIRSTS,), (SECONDS,)] if first == "question" else [(SECONDS,), (FIRSTS,)]
    for arguments, texts in zip(readings, [(FIRSTS, SECONDS), (joined,), *alone], strict=True):
        assert command(*arguments).status != 2
        expected = [SIDES[index] for index in in_torch(model, *texts)[0].argmax(axis=1)]
        assert audited("predicted").to_list() == expected
        assert command("verify", "audit").status == 0


@pytest.mark.parametrize(
    "others",
    [
        {"agent_notes": SECONDS},
        {"subject": ["Billing", "World news"] * 30},
        {"answer": ["yes", "no"] * 30},
        {"priority": ["low", "high", "high"] * 20},
        {"polarity": [0, 1] * 30},
    ],
)
def test_ordinary_columns_raise_no_question(others):
    dataset = open_dataset(pl.DataFrame({"text": FIRSTS, "target": SIDES, **others}), Columns())
    assert dataset.columns == {"text": "text", "label": "target"}


@pytest.mark.parametrize(
    "names", [["Target", "Stance"], ["target", "opinion"], ["target", "stance", "sentiment"], ["category", "is_spam"]]
)
def test_every_label_column_is_offered(names):
    topics = ["the ring road", "uniforms"] * 30
    columns = dict(zip(names, [topics, ["a", "b", "c"] * 20, ["x", "x", "y", "y"] * 15], strict=False))
    table = pl.DataFrame({"tweet": [f"{text} {topic}" for text, topic in zip(FIRSTS, topics, strict=True)], **columns})
    with pytest.raises(AmbiguousInput) as refusal:
        open_dataset(table, Columns())
    chosen = [options["--label-column"] for options in refusal.value.readings.values()]
    assert sorted(open_dataset(table, Columns(label_column=name)).columns["label"] for name in chosen) == sorted(names)


@pytest.mark.parametrize("labels", [SIDES, ["question", "review"] * 30, [7, *[0, 1] * 29, 0]])
def test_a_missing_header_is_named(here, labels):
    pl.DataFrame({"a": labels, "b": FIRSTS}).write_csv("data.tsv", separator="\t", include_header=False)
    refusal = command("run", "data.tsv", *RUN)
    assert offered(refusal) == [] and refusal.kind == "no_header" and FIRSTS[0] not in refusal.err


@pytest.mark.slow
@pytest.mark.parametrize("named", [[], ["--text-column", "messages.content"], ["--text-column", "messages.1.content"]])
def test_the_users_turn_of_a_chat_is_offered(here, model, named):
    system = [{"role": "system", "content": "You help."}]
    chats = [[*system[: row % 2], {"role": "user", "content": text}] for row, text in enumerate(FIRSTS)]
    write_lines({"messages": chat, "label": label} for chat, label in zip(chats, SIDES, strict=True))
    (arguments,) = offered(command("run", "log.jsonl", "--model", model, *RUN, *named))
    assert command(*arguments).status != 2
    assert audited("predicted").to_list() == [SIDES[index] for index in in_torch(model, FIRSTS)[0].argmax(axis=1)]


def test_a_turn_may_be_a_list_of_parts(here):
    parts = [{"type": "image_url"}, {"type": "text", "text": "what is this"}]
    write_lines({"messages": [{"role": "user", "content": content}], "label": "a"} for content in ("hello", parts))
    dataset = open_dataset("log.jsonl", Columns(text_column="messages.last_user.content"))
    assert next(dataset.texts()).frame["text"].to_list() == ["hello", "what is this"]


@pytest.mark.slow
def test_a_script_that_the_tokenizer_lacks_is_refused(here, model, monkeypatch):
    encoder = tiny_checkpoint(here / "encoder", head=False)
    monkeypatch.setattr(legibility, "MULTILINGUAL", str(tiny_checkpoint(here / "bytes", "roberta", head=False)))
    texts = [f"{'ดีมาก' if row % 2 else 'แย่จริง'}{'ๆ' * (row // 2)}" for row in range(60)]
    pl.DataFrame({"text": texts, "label": SIDES}).write_csv("thai.csv")
    for options in (["--encoder", encoder], ["--model", model]):
        refusal = command("run", "thai.csv", *RUN, *options)
        (arguments,) = offered(refusal)
        assert "unknown tokens" in refusal.err and command(*arguments).status != 2
        assert (audited("predicted") == audited("label")).mean() > 0.7


def records(logits, **more):
    return [
        {"label": name, **{key: float(value(p)) for key, value in more.items()}}
        for name, p in zip(NAMES, softmax(logits), strict=True)
    ]


@pytest.mark.parametrize("rival", ["raw_score", "threshold_value"])
def test_score_goes_before_a_rival_key(here, rival):
    run_scores(records(row, **{rival: lambda p: 1 - p, "score": lambda p: p}) for row in LOGITS)
    assert result()["accuracy"] == pytest.approx(ACCURACY)


@pytest.mark.slow
@pytest.mark.parametrize("printed", [json.dumps, list])
def test_keys_of_equal_standing_are_each_offered(here, printed):
    cells = [printed(records(row, final_score=lambda p: p, raw_score=lambda p: (p + 1) / 4)) for row in LOGITS]
    readings = offered(run_scores(cells))
    assert len(readings) == 2
    for arguments in readings:
        assert command(*arguments).status != 2
        assert result()["accuracy"] == pytest.approx(ACCURACY)


def position(tokens, scores):
    listed = sorted(
        ({"token": t, "logprob": float(s)} for t, s in zip(tokens, scores, strict=True)),
        key=lambda each: -each["logprob"],
    )
    return listed[0] | {"bytes": [1], "top_logprobs": listed}


@pytest.mark.parametrize("column", ["found.content", "found.content.top_logprobs"])
def test_the_reason_after_a_class_is_not_scored(here, column):
    reason = [position([" not", " as"], [-0.01, -5]), position([" outage", " it"], [-0.001, -7])]
    ran = run_scores(({"content": [position(NAMES, log_softmax(row)), *reason]} for row in LOGITS), column=column)
    assert ran.status != 2, ran.err
    assert result()["accuracy"] == pytest.approx(ACCURACY)


def test_successive_tokens_without_their_rivals_are_refused(here):
    cells = [
        [{"token": token, "logprob": -0.1} for token in (NAMES[row.argmax()], " not", " outage")] for row in LOGITS
    ]
    refusal = run_scores(cells)
    assert refusal.kind == "successive_tokens"


@pytest.mark.parametrize("classes", [[], ["--classes", ",".join(NAMES)]])
def test_a_class_of_several_tokens_is_mapped_by_its_first(here, classes):
    cells = [position(["billing", " out", "ref"], log_softmax(row))["top_logprobs"] for row in LOGITS]
    assert command(*offered(run_scores(cells, *classes))[0]).status != 2
    assert result()["accuracy"] == pytest.approx(ACCURACY)


def test_classes_that_share_their_first_token_are_refused(here):
    cells = [position(["billing", "card"], log_softmax([row[0], row[1:].max()]))["top_logprobs"] for row in LOGITS]
    refusal = run_scores(cells, names=["billing", "card_lost", "card_late"])
    assert offered(refusal) == [] and refusal.kind == "shared_first_token"


@pytest.mark.slow
def test_log_probabilities_of_several_labels(here):
    rows = tagged(400, 1)
    probabilities = rows["scores"].struct.unnest()
    rows.with_columns(scores=probabilities.select(pl.all().clip(1e-9).log()).to_struct()).write_parquet("data.parquet")
    as_logarithms, as_logits = offered(command("run", "data.parquet", "--logits-column", "scores", *RUN))
    assert command(*as_logarithms).status != 2
    assert (as_table(audited("predicted")) == (probabilities.to_numpy() >= 0.5)).all()
    assert command("verify", "audit").status == 0 and command(*as_logits).status != 2


def test_a_baseline_keeps_that_a_single_score_is_a_log_probability(here):
    month = payments(500, 2, 0.2)
    for name, rows in {"held": payments(500, 1, 0.2), "month": month}.items():
        rows.with_columns(pl.col("score").clip(1e-9).log()).write_parquet(f"{name}.parquet")
    refusal = command(
        "calibrate", "--calibration", "held.parquet", "--logits-column", "score", "--classes", "legit,fraud"
    )
    assert command(*offered(refusal)[0]).status == 0
    command("run", "month.parquet", "--baseline", "baseline", *RUN)
    assert result()["accuracy"] == pytest.approx(accuracy_score(month["label"] == "fraud", month["score"] > 0.5))


def test_tokens_cannot_score_several_labels(here):
    cells = [position(NAMES, log_softmax(row))["top_logprobs"] for row in LOGITS]
    write_lines({"labels": NAMES[: row % 3], "found": cell} for row, cell in enumerate(cells))
    refusal = command("run", "log.jsonl", "--logits-column", "found", *RUN)
    assert refusal.kind == "tokens_for_multi_label"


@pytest.mark.parametrize("logged", [[], ["--prediction-column", "categories"]])
@pytest.mark.parametrize("as_identifiers", [False, True])
def test_a_moderation_result_with_both_spellings_has_each_label_once(here, as_identifiers, logged):
    official = ["hate", "self-harm", "self-harm/intent", "hate/threatening", "violence"]
    python = [name.replace("-", "_").replace("/", "_") for name in official]
    names = python if as_identifiers else official
    rows = tagged(400, 1, names=names, shares=TAG_SHARES)
    scores = [dict(zip(python + official, [*row, *row], strict=True)) for row in rows["scores"].struct.unnest().rows()]
    write_lines(
        {"labels": labels, "category_scores": own, "categories": {name: p >= 0.5 for name, p in own.items()}}
        for labels, own in zip(rows["labels"].to_list(), scores, strict=True)
    )
    assert command("run", "log.jsonl", "--logits-column", "category_scores", *RUN, *logged).status != 2
    assert sorted(each["label"] for each in result()["classes"]) == sorted(names)
    assert "predictions_differ" not in [each["check"] for each in result()["findings"]]
    right = as_table(rows["labels"], names) == (rows["scores"].struct.unnest().to_numpy() >= 0.5)
    assert result()["accuracy"] == pytest.approx(right.all(axis=1).mean())
