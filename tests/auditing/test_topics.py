"""New topics are named by their words and marked in their rows, and nothing else is called one."""

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.auditing.topics import search
from auditor.data.texts import terms_of, words_of
from support.judgements import judged, kinds
from support.worlds import CLASSES, LOGGED, checks, clean, command, off_topic, swapped

SCRIPTS = {
    "latin": ("bcdfghklmnprtvz", " ", "solar panel"),
    "arabic": ("بتثجحدذرزسشصطعف", " ", "لقاح كورونا"),
    "chinese": ([chr(0x4E00 + 7 * at) for at in range(400)], "", "疫苗接种"),
}


def written(rows, seed, script="latin", mix=None):
    """Each text has three of its class's own words among four that all classes use."""
    letters, gap, _ = SCRIPTS[script]
    spelling, rng, frame = np.random.default_rng(0), np.random.default_rng(seed), clean(rows, seed, mix)
    words = ["".join(spelling.choice(list(letters), 5 if gap else 2)) for _ in range(7 * 40)]
    own = 40 * frame["label"].replace_strict(CLASSES, range(1, 7)).to_numpy()[:, None] + rng.integers(
        40, size=(rows, 3)
    )
    chosen = rng.permuted(np.hstack([own, rng.integers(40, size=(rows, 4))]), axis=1)
    return frame.with_columns(text=pl.Series([gap.join(words[at] for at in row) for row in chosen]))


def with_words(frame, rows, words):
    return frame.with_columns(
        text=pl.when(pl.int_range(pl.len()).is_in(list(rows))).then(words + pl.col("text")).otherwise("text")
    )


def calibrated(out, script="latin", **options):
    return auditor.calibrate(written(1200, 2, script), reference=written(2000, 1, script), out=out, **LOGGED, **options)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return calibrated(tmp_path_factory.mktemp("topics") / "baseline")


def marked(result, place=0):
    return set(pl.read_parquet(result.folder / "rows.parquet").filter(topic=place)["row"])


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_subject_is_named_and_marked_without_labels_in_any_script(audit, here, script):
    _, gap, subject = SCRIPTS[script]
    result = audit(
        with_words(written(1500, 5, script), range(100, 140), subject + gap).drop("label"),
        baseline=calibrated("b", script),
    )
    (topic,) = result.topics
    assert (topic.kind, topic.words[0], topic.accuracy, len(topic.examples)) == ("new", subject, None, 3)
    assert marked(result) >= set(range(100, 140)) and topic.rows == len(marked(result)) <= 44
    lead = result.findings[result.stories[0].findings[0]]
    assert (lead.check, lead.topic, topic.at_approval) == ("new_topic", 0, 0)
    evidence = pl.read_parquet(result.folder / "evidence.parquet").filter(topic=0)
    assert evidence["queue"].count() == 5 and evidence.height > 5
    assert 'name="topic"' in (result.folder / "report.html").read_text()


def test_rows_without_the_subjects_words_are_found_by_their_neighbours(audit):
    month = written(1500, 5)
    words = month.select("label", word=pl.col("text").str.split(" ")).explode("word").unique(maintain_order=True)
    own = words.filter(pl.col("word").is_unique())
    first, last = (own.filter(label=label)["word"][0] for label in ("cards", "login"))
    month = month.with_columns(
        text=pl.when(pl.int_range(1500) < 50).then(first + " " + pl.col("text") + " " + last).otherwise("text")
    )
    result = audit(with_words(month, range(40), "solar "))
    assert (
        result.topics[0].words[0].startswith("solar")
        and len(marked(result) & set(range(40, 50))) >= 8
        and result.topics[0].rows <= 56
    )


def test_a_subject_that_explains_a_fall_is_that_storys_evidence(audit, here):
    month = with_words(written(1500, 5), range(300), "solar ")
    labels = np.where(np.arange(1500) < 300, np.roll(month["label"].to_numpy(), 1), month["label"].to_numpy())
    month.with_columns(label=pl.Series(labels.tolist())).write_parquet("month.parquet")
    result, groups = judged(audit, "month.parquet")
    first = result.stories[0]
    assert (first.severity, first.cause, kinds(groups)[0]) == ("fail", "model", "new_topic")
    assert groups[0].rows.topics == (0,) and result.topics[0].words[0].startswith("solar")
    assert {"new_topic", "accuracy_dropped"} <= {result.findings[at].check for at in first.findings}
    rows = pl.read_parquet(result.folder / "rows.parquet").filter(topic=0)
    assert result.topics[0].accuracy == pytest.approx((rows["label"] == rows["predicted"]).mean())
    assert first.review_rows == 5 and command("verify", result.folder).out.startswith("VERIFIED")


@pytest.mark.parametrize(
    "noise",
    [
        "ORD-{}7341 ",
        "anna{}@shopmail.org ",
        "https://help.shopmail.org/ticket/x{} ",
        "{}2026 ",
        "1{} Harbour Street ",
        "<div class=a{}>&nbsp;",
    ],
)
def test_numbers_ids_and_addresses_are_no_subject(audit, noise):
    month = written(600, 5)
    assert not audit(month.with_columns(text=pl.format(noise + "{}", pl.int_range(600), "text")).drop("label")).topics


@pytest.mark.slow
def test_a_burst_a_template_and_another_mix_are_no_subject(audit):
    month, first = written(1000, 5), pl.int_range(1000) < 100
    burst = audit(month.with_columns(text=pl.when(first).then(pl.lit("gateway timed out")).otherwise("text")))
    assert ("repeated_rows",) in checks(burst) and not burst.topics
    template = pl.format("gateway timed out after {} ms", pl.int_range(1000))
    assert not audit(month.with_columns(text=pl.when(first).then(template).otherwise("text"))).topics
    assert not audit(written(3000, 6, mix=[0.95, 0.01, 0.01, 0.01, 0.01, 0.01]).drop("label")).topics


def test_words_that_the_calibration_rows_had_are_not_new(audit, here):
    trusted = with_words(written(1200, 2), range(100), "regards ")
    baseline = auditor.calibrate(trusted, reference=written(2000, 1), **LOGGED)
    assert not audit(with_words(written(1200, 5), range(100), "regards "), baseline=baseline).topics


def test_the_keyword_that_a_model_leans_on_is_a_weak_subject_also_in_folds(audit, here):
    month = with_words(written(1200, 5), range(80), "refund ")
    month = month.with_columns(logits=month["logits"].to_numpy() + 30 * np.outer(np.arange(1200) < 80, np.eye(6)[3]))
    result = auditor.audit(month, no_pdf=True, **LOGGED)
    (topic,) = result.topics
    right = np.array(CLASSES)[month["logits"].to_numpy().argmax(axis=1)] == month["label"].to_numpy()
    assert (topic.kind, topic.words, topic.rows, topic.classes) == ("weak", ["refund"], 80, {"refunds": 80})
    assert (topic.accuracy, topic.accuracy_elsewhere) == pytest.approx((right[:80].mean(), right[80:].mean()))
    assert not any(each.check == "new_topic" for each in result.findings)


def test_a_word_of_swapped_or_off_topic_rows_is_no_weak_topic(here):
    month, strange = written(1200, 5), off_topic(1200, 5)
    in_pair = month["label"].is_in(CLASSES[:2])
    month = month.with_columns(swapped(1200, 5)["label"], strange["logits"], strange["embedding"])
    month = with_words(with_words(month, in_pair.arg_true()[::3], "lange "), range(96), "beste ")
    assert not auditor.audit(month, calibration=clean(900, 2).drop("text"), no_pdf=True, **LOGGED).topics


@pytest.mark.slow
def test_redaction_shows_no_words_and_a_baseline_without_texts_says_so(audit, here):
    month = with_words(written(1000, 5), range(40), "solar ")
    result = audit(month, redact=True, history="history")
    texts = [path.read_text() for path in here.rglob("*") if path.suffix in (".json", ".html", ".md", ".xml")]
    assert result.topics[0].rows >= 40 and not any("solar" in text for text in texts)
    audit(month, "open", history="shared", period="1")
    later = audit(written(1000, 6), "later", history="shared", period="2", redact=True)
    assert not any("solar" in (later.folder / name).read_text() for name in ("result.json", "report.html"))
    blind = audit(month, "blind", baseline=calibrated("withheld", redact=True))
    assert "no texts" in next(each.reason for each in blind.checks if each.check == "new_topic")


@pytest.mark.slow
def test_the_history_knows_a_subject_again(audit, here):
    weeks = [("", 0), ("solar panels ", 30), ("solar ", 60), ("crypto ", 40)]
    results = [
        audit(with_words(written(1000, 5 + week), range(rows), words), history="history", period=f"W{week}")
        for week, (words, rows) in enumerate(weeks)
    ]
    assert (results[2].topics[0].since, results[2].findings[0].trend, results[3].findings[0].trend) == (
        "W1",
        "continuing",
        "new",
    )
    crypto, solar = results[3].history.topics
    assert [share and round(share, 2) for share in solar.shares] == [None, 0.03, 0.06, None] and crypto.words[
        0
    ] == "crypto"


def test_a_subject_found_in_a_sample_is_marked_in_every_row_whatever_their_order(audit, monkeypatch):
    monkeypatch.setattr(search, "MAX_TEXTS", 500)
    month = with_words(written(3000, 5), range(0, 3000, 10), "solar ")
    forwards, backwards = audit(month), audit(month.reverse(), "backwards")
    assert marked(forwards) >= set(range(0, 3000, 10)) and forwards.topics == backwards.topics


def test_terms_worked_by_hand():
    terms = terms_of(words_of(pl.Series(["COVID-19 bills, didn't", "接种 ID 88", None])))
    assert sorted(terms.rows()) == [
        *((0, each) for each in ("bill", "covid", "covid bill")),
        (1, "接种"),
    ]
