"""A file, labels or a model that leave nothing to test get no pass."""

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.auditing.reopen import load_result
from auditor.data.labels.matching import classes_from_labels
from support.judgements import finding_of
from support.worlds import CLASSES, LOGGED, checks, clean, command, draw, refused, swapped

ROW = pl.int_range(pl.len())
ALONE = {"logits_column": "logits", "classes": CLASSES, "no_pdf": True}


def with_logits(rows, logits):
    return rows.with_columns(logits=np.asarray(logits, np.float32))


def answers(rows):
    return rows["logits"].to_numpy().argmax(axis=1)


def zeroed(rows):
    return with_logits(rows, np.where(np.arange(rows.height)[:, None] % 2, rows["logits"].to_numpy(), 0))


def causes(result):
    return [story.cause for story in result.stories if story.severity != "info"]


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [[], ["text"]])
def test_fallback_logits_fail_as_a_fault_of_the_data(here, dropped):
    rows, calibration = zeroed(clean(1000, 3)).drop(dropped), clean(1000, 2).drop(dropped)
    result = auditor.audit(rows, calibration=calibration, **ALONE)
    found = {check for check, *_ in checks(result)} - {"recall_dropped"}
    assert (found, result.verdict, causes(result)) == ({"repeated_rows"}, "fail", ["data"])
    assert finding_of(result, "repeated_rows").message.startswith("500 of 1,000 rows (50%) have the same logits.")
    assert ("repeated_rows",) in checks(auditor.audit(rows, **ALONE))


@pytest.mark.parametrize(("redact", "quoted"), [(False, True), (True, False)])
def test_a_fallback_text_is_quoted_with_its_count(audit, redact, quoted):
    error = swapped(30, 4).filter("planted").drop("planted").head(1).with_columns(text=pl.lit("ERROR: timeout"))
    result = audit(pl.concat([clean(600, 3), *[error] * 600]), redact=redact)
    assert (checks(result, "fail"), causes(result)) == ({("repeated_rows",)}, ["data"])
    assert ("600 of 1,200 rows" in result.stories[0].seen, "ERROR: timeout" in result.stories[0].seen) == (True, quoted)


@pytest.mark.slow
def test_every_row_ten_times_warns_and_keeps_its_interval(audit, here):
    once, tenfold = audit(clean(400, 4)), audit(pl.concat([clean(400, 4)] * 10))
    assert (once.verdict, tenfold.verdict, checks(tenfold)) == ("pass", "warn", {("repeated_rows",)})
    assert tenfold.predictors[0].low == pytest.approx(once.predictors[0].low)
    assert tenfold.predictors[0].classes[0].high == pytest.approx(once.predictors[0].classes[0].high)
    assert ("repeated_rows",) in checks(auditor.audit(pl.concat([clean(400, 4)] * 10), **ALONE))


@pytest.mark.slow
def test_texts_that_repeat_by_nature_are_no_finding_in_a_larger_file(here):
    def traffic(rows, seed):
        """A third of the rows are drawn from the same 2,000 common ones, of which none is frequent."""
        common = clean(2000, 9).sample(rows // 3, with_replacement=True, seed=seed)
        return pl.concat([clean(rows - rows // 3, seed), common])

    result = auditor.audit(traffic(30_000, 3), reference=clean(900, 1), calibration=traffic(900, 2), **ALONE)
    assert result.counts.distinct < 0.75 * result.rows
    assert ("repeated_rows",) not in checks(result)


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["logits", "embedding"])
def test_a_model_or_sets_that_say_nothing_are_inconclusive(here, broken):
    def rows(seed):
        numbers = np.random.default_rng(seed).normal(size=(600, 6)) if broken == "logits" else np.ones((600, 12))
        return clean(600, seed).with_columns(**{broken: numbers.astype(np.float32)})

    rows(2).write_parquet("held.parquet")
    columns = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]
    assert (
        "No audit against this baseline can pass" in command("calibrate", "--calibration", "held.parquet", *columns).out
    )
    for result in (
        auditor.audit(rows(3), baseline="baseline", no_pdf=True),
        auditor.audit(rows(3), no_pdf=True, **LOGGED),
    ):
        assert (result.verdict, ("uninformative",) in checks(result)) == ("inconclusive", True)


@pytest.mark.parametrize("form", ["{},{}", "{} | {}", "['{}', '{}']"])
def test_several_labels_in_a_cell_are_refused(audit, here, form):
    rows = clean(300, 3)
    labels = [form.format(label, "other") if row % 5 == 0 else label for row, label in enumerate(rows["label"])]
    for run in (audit, lambda data: auditor.audit(data, no_pdf=True)):
        with refused("several_labels_at_once"):
            run(rows.with_columns(label=pl.Series(labels)))


def test_a_comma_in_a_name_is_no_second_label():
    counts = {"cards, lost or stolen": 50, "billing": 50, "billing, other": 50}
    assert len(classes_from_labels(counts, {}, file="f", label_names=None)) == 3


@pytest.mark.parametrize(("wrong", "verdict"), [(0.0, "pass"), (0.08, "warn"), (0.4, "fail")])
def test_a_collapse_of_accuracy_fails_whatever_the_coverage(here, wrong, verdict):
    def one_hot(seed, wrong):
        labels, _ = draw(3000, seed)
        astray = np.random.default_rng(seed).random((2, 3000))
        moved = (astray[0] < 0.2) | (astray[1] < wrong)
        return pl.DataFrame({"label": labels % 2, "logits": np.eye(2)[(labels + moved) % 2]})

    options = {"logits_column": "logits", "no_pdf": True, "severity": {"uninformative": "info"}}
    result = auditor.audit(one_hot(3, wrong), calibration=one_hot(2, 0), **options)
    assert (result.predictors[0].coverage, result.verdict) == (1, verdict)


def test_a_class_that_vanishes(audit):
    result = audit(clean(900, 4).filter(pl.col("label") != "login"))
    assert (result.verdict, checks(result)) == ("warn", {("class_vanished", "login")})
    assert audit(clean(60, 3).filter(pl.col("label") != "login")).verdict == "pass"


def test_a_small_class_vanishes_while_another_grows(here):
    calibration = clean(1000, 2, mix=[0.195] * 5 + [0.025])
    baseline = auditor.calibrate(calibration, reference=clean(900, 1), out="small", **LOGGED)
    result = auditor.audit(clean(1000, 4, mix=[0.3] + [0.175] * 4 + [0]), baseline=baseline, no_pdf=True)
    assert ("class_vanished", "other") in checks(result)


@pytest.mark.slow
def test_labels_that_are_the_models_own_answers(audit, here):
    rows = clean(900, 3)
    copied = rows.with_columns(label=pl.Series(CLASSES).gather(answers(rows)))
    assert checks(audit(copied)) == checks(auditor.audit(copied, **ALONE)) == {("too_good",)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bias", "found", "statuses"), [(0, set(), [4, 0, 0]), (9, {"predictions_shifted"}, [4, 0, 1])]
)
def test_without_labels_the_predicted_mix_is_watched_and_can_set_the_status(here, baseline, bias, found, statuses):
    rows = clean(600, 4).drop("label", "channel")
    with_logits(rows, rows["logits"].to_numpy() + bias * np.eye(6)[0]).write_parquet("day.parquet")
    run = ["run", "day.parquet", "--baseline", baseline, "--no-pdf", "--out", "audit", "--history", "history"]
    options = ([], ["--labels-optional"], ["--labels-optional", "--fail-on", "warn"])
    assert [command(*run, *each).status for each in options] == statuses
    result = load_result(here / "audit")
    share = (pl.read_parquet("audit/rows.parquet")["predicted"] == "billing").mean()
    assert (result.verdict, {each.check for each in result.findings}) == ("inconclusive", found)
    assert result.classes[0].predicted_share == result.history.predicted_shares["billing"][-1] == share
    assert "What the model predicts" in (here / "audit/report.html").read_text()


@pytest.mark.parametrize("chosen", ["least sure", "most sure", "one class", "at random"])
def test_labels_that_were_not_drawn_fairly_give_no_figure(audit, chosen):
    rows = clean(3000, 3)
    top = np.sort(rows["logits"].to_numpy())
    order = {"least sure": top[:, -1] - top[:, -2], "most sure": top[:, -2] - top[:, -1], "one class": answers(rows)}
    labelled = np.argsort(np.argsort(order.get(chosen, np.arange(3000)), kind="stable")) < 600
    result = audit(rows.with_columns(label=pl.when(pl.Series(labelled)).then("label")))
    assert result.counts.labelled == 600
    if chosen == "at random":
        assert (result.verdict, result.accuracy > 0.9) == ("pass", True)
        return
    assert (result.verdict, checks(result)) == ("inconclusive", {("labels_not_representative",)})
    assert (result.accuracy, result.predictors[0].coverage, result.classes[0].recall) == (None, None, None)
    bias = {"least sure": "less confident", "most sure": "more confident", "one class": "of them in billing"}
    assert bias[chosen] in finding_of(result, "labels_not_representative").message
