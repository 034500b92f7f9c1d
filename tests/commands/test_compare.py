"""`compare` approves no model that is worse, overall or in one class, and a renewed baseline knows its lineage."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import binomtest
from sklearn.metrics import f1_score

import auditor
from auditor.commands.compare.command import open_audit, pair_audits
from auditor.commands.compare.flips import Flips
from auditor.report.comparison import ComparisonSummary
from support.worlds import CLASSES, LOGGED, clean, command, refused

MONTH = clean(1500, 5)


def blurred(rows, noise, seed=0, bias=0):
    logits = rows["logits"].to_numpy() + np.random.default_rng(seed).normal(0, noise, (rows.height, 6)) + bias
    return rows.with_columns(logits=logits)


def compared(old, new, *options):
    done = command("compare", old.folder, new.folder, "--out", "compared", "--no-pdf", *options)
    return done.status, json.loads(Path("compared/comparison.json").read_text()) if done.status != 2 else done.error


@pytest.mark.parametrize(("lost", "gained", "rows"), [(12, 30, 400), (0, 0, 50), (9, 0, 60), (1, 7, 8)])
def test_the_tests_are_mcnemars_and_the_interval_is_the_score_interval(lost, gained, rows):
    flips = Flips(np.ones(lost), np.ones(gained), rows, 1)

    def score(change):
        def unlikelihood(loss):
            return -(
                lost * np.log(loss)
                + gained * np.log(loss + change)
                + (rows - lost - gained) * np.log(1 - 2 * loss - change)
            )

        loss = minimize_scalar(unlikelihood, bounds=(max(0, -change), (1 - change) / 2), options={"xatol": 1e-12}).x
        return (gained - lost - rows * change) / np.sqrt(rows * (2 * loss + change * (1 - change)))

    assert flips.interval[0] == pytest.approx(
        brentq(lambda x: score(x) - 1.959964, -0.99, (gained - lost) / rows - 1e-6), abs=1e-4
    )
    assert flips.p_drop == pytest.approx(binomtest(lost, lost + gained, alternative="greater").pvalue if lost else 1)


@pytest.mark.slow
def test_the_four_verdicts_and_their_exit_statuses(audit, here):
    good, poor = audit(MONTH, "good"), audit(blurred(MONTH, 3), "poor")
    status, found = compared(poor, good)
    assert (status, found["verdict"]) == (0, "better") and found["accuracy_change"] == pytest.approx(
        good.accuracy - poor.accuracy
    )
    assert pl.read_parquet("compared/flipped.parquet")["change"].to_list().count("gained") == found["gained"]
    assert command("verify", "compared").out.startswith("VERIFIED")
    assert [compared(good, poor)[0], compared(good, good)[1]["verdict"]] == [1, "no_worse"]
    assert compared(poor, audit(blurred(MONTH, 3, seed=1), "alike"), "--margin", "0.001")[0] == 4
    Path("compared/comparison.json").write_text(
        Path("compared/comparison.json").read_text().replace("undecided", "better")
    )
    assert command("verify", "compared").status == 1
    assert command("compare", good.folder, poor.folder, "--out", good.folder).kind == "out_taken"


@pytest.mark.slow
def test_a_comparison_verifies_after_its_audits_were_replaced_and_moved_with_it(audit, here):
    compared(audit(blurred(MONTH, 3), "poor"), audit(MONTH, "good"))
    audit(blurred(MONTH, 3, seed=1), "good")
    assert command("verify", "compared").out.startswith("VERIFIED")
    Path("archive").mkdir()
    for name in ("poor", "good", "compared"):
        Path(name).rename(Path("archive", name))
    assert command("verify", "archive/compared").out.startswith("VERIFIED")
    Path("archive/poor").rename("lost")
    assert command("verify", "archive/compared").status == 4


@pytest.mark.slow
def test_a_rise_in_accuracy_does_not_excuse_a_fallen_class_or_a_broken_rule(audit, here):
    old = audit(blurred(MONTH, 7), "old", require="recall[login]>=50%")
    new = audit(blurred(MONTH, 0, bias=-13 * np.eye(6)[2]), "new", require="recall[login]>=50%")
    assert command("compare", old.folder, new.folder, "--out", "compared").status == 1
    found = json.loads(Path("compared/comparison.json").read_text())
    assert found["low"] > 0 and [each["label"] for each in found["regressions"]] == ["login"]
    assert found["rules"][0]["after"]["status"] == "broken" and Path("compared/report.pdf").stat().st_size


@pytest.mark.slow
def test_rows_are_paired_by_id_and_other_rows_are_refused(audit, here):
    first = audit(MONTH, "first")
    assert compared(first, audit(MONTH.reverse(), "reversed"))[1]["lost"] == 0
    others = [clean(1500, 6).with_columns(id=MONTH["id"]), MONTH.head(1400), MONTH.reverse().drop("id")]
    for other, differs in zip(others, ["texts", "count", "order"], strict=True):
        status, error = compared(first, audit(other, "other"))
        assert (status, error.kind, error.values["differs"]) == (2, "different_rows", differs)
    bare = [audit(each.drop("text", "id"), name) for name, each in (("a", MONTH), ("b", clean(1500, 6)))]
    assert compared(*bare)[1].values["differs"] == "labels"


def test_a_burst_of_one_row_proves_nothing(audit, here):
    rows = pl.concat([MONTH, *[MONTH.head(1)] * 60])
    wrong = rows["logits"].to_numpy().copy()
    wrong[[0, *range(1500, 1560)]] *= -1
    assert compared(audit(rows.with_columns(logits=wrong), "old"), audit(rows, "new"))[1]["verdict"] != "better"


@pytest.mark.slow
def test_classes_may_be_renamed_or_dropped(audit, here):
    def under(classes, **options):
        columns = [CLASSES.index(name.removeprefix("new ")) for name in classes]
        rows = [each.with_columns(logits=each["logits"].to_numpy()[:, columns]) for each in (MONTH, clean(900, 1))]
        return auditor.audit(rows[0], calibration=rows[1], no_pdf=True, **LOGGED | {"classes": classes}, **options)

    old = audit(MONTH, "old")
    renamed = compared(old, under(["new billing", *CLASSES[1:]], label_map={"billing": "new billing"}))[1]
    assert (renamed["verdict"], renamed["compared_rows"], renamed["to_label"]) == ("no_worse", 1500, 0)
    assert [each["label"] for each in compared(old, under(CLASSES[1:]))[1]["regressions"]] == ["billing"]
    hidden = compared(old, under(CLASSES[1:], label_map={"billing": ""}))[1]
    assert (hidden["verdict"], hidden["compared_rows"], hidden["regressions"][0]["after"]) == ("worse", 1500, 0)
    merged = compared(old, under(CLASSES[1:], label_map={"billing": "cards"}), "--margin", "2%")[1]
    assert merged["margin"] == 0.02 and not any("counts as wrong" in note for note in merged["notes"])


def test_two_files_of_one_large_class_are_not_the_same_rows_for_agreeing_by_chance(audit, here):
    lopsided = (clean(1000, seed, [0.95, *[0.01] * 5]).drop("id", "text") for seed in (5, 6))
    status, error = compared(*(audit(rows, name) for rows, name in zip(lopsided, "ab", strict=True)))
    assert (status, error.values["differs"]) == (2, "labels")


@pytest.mark.slow
def test_weights_count_and_labelling_the_listed_rows_gives_the_exact_change(audit, here):
    models = [blurred(MONTH, 2.5), MONTH]
    right = [
        np.array(CLASSES)[each["logits"].to_numpy().argmax(axis=1)] == MONTH["label"].to_numpy() for each in models
    ]
    weights = np.resize([1.0, 3.0], 1500)
    weighted = [audit(each.with_columns(w=weights), f"w{at}", weight_column="w") for at, each in enumerate(models)]
    assert compared(*weighted)[1]["accuracy_change"] == pytest.approx(
        np.average(right[1] * 1.0 - right[0], weights=weights)
    )

    for at, each in enumerate(models):
        each.with_columns(label=each["label"].scatter(range(4, 1500), None)).write_parquet(f"{at}.parquet")
    assert compared(audit("0.parquet", "a"), audit("1.parquet", "b"))[0] == 4
    book, truth = openpyxl.load_workbook("compared/to-label.xlsx"), dict(MONTH.select("id", "label").rows())
    for row_id, text, label, _ in book["Labels"].iter_rows(min_row=2):
        assert text.value.startswith("secret")
        label.value = truth[row_id.value]
    book.save("filled.xlsx")
    found = compared(*(audit(f"{at}.parquet", f"again{at}", labels="filled.xlsx") for at in range(2)))[1]
    assert found["verdict"] == "better" and found["accuracy_change"] == pytest.approx(right[1].mean() - right[0].mean())


@pytest.mark.slow
def test_flipped_rows_have_their_texts_unless_they_are_withheld_or_gone(audit, here):
    blurred(MONTH, 5).write_parquet("old.parquet")
    MONTH.reverse().write_parquet("new.parquet")
    old, new, truth = audit("old.parquet", "old"), audit("new.parquet", "new"), dict(MONTH.select("id", "text").rows())

    def texts(*audits):
        found, flipped = compared(*audits)[1], pl.read_parquet("compared/flipped.parquet")
        assert all(truth[row_id] == text for row_id, text in flipped.select("id", "text").drop_nulls().rows())
        return flipped["text"].count() / flipped.height, found["missing_texts"]

    assert texts(old, new) == (1, None)
    share, why = texts(audit("old.parquet", "redacted", redact=True), new)
    assert share == 0 and "redacted" in why
    assert not any(b"secret" in path.read_bytes() for path in Path("compared").glob("*.*"))
    Path("new.parquet").unlink()
    share, why = texts(old, new)
    assert 0 < share < 1 and "could not be read" in why


def test_ids_that_are_row_text_stay_out_if_only_the_approved_models_audit_is_redacted(audit, here):
    MONTH.head(300).with_columns(id="text").write_parquet("month.parquet")
    old, new = audit("month.parquet", "old", redact=True), audit("month.parquet", "new")
    paired = pair_audits(open_audit(old.folder), open_audit(new.folder))
    assert paired.rows["id"].to_list() == [str(row) for row in range(300)]


@pytest.mark.slow
def test_macro_f1_is_of_the_models_own_predictions(audit, here):
    rows = MONTH.head(400).with_columns(said=pl.lit(CLASSES[0]))
    plain, logged = audit(rows, "plain"), audit(rows, "logged", prediction_column="said")
    expected = f1_score(rows["label"], pl.read_parquet("plain/rows.parquet")["predicted"], average="macro")
    comparison = auditor.compare(plain, logged, out="compared", no_pdf=True)
    assert comparison.old.estimates["macro_f1"].estimate == pytest.approx(expected) != logged.macro_f1
    assert comparison.new.estimates["macro_f1"].low == pytest.approx(comparison.old.estimates["macro_f1"].low)

    def sentence(before, after):
        shares = {"old": before, "new": after}
        audits = {side: comparison.old.model_copy(update={"automation_share": shares[side]}) for side in shares}
        return ComparisonSummary(comparison.model_copy(update=audits)).less_automation

    assert "55%" in sentence(0.78, 0.55) and sentence(0.78, None) and not sentence(0.78, 0.77)


@pytest.mark.slow
def test_a_precision_that_stays_at_100_percent_is_not_worse(audit, here):
    old, new = (
        audit(blurred(MONTH, 0, bias=-bias * np.eye(6)[2]), f"m{bias}", require="precision[login]>=50%")
        for bias in (8, 12)
    )
    (change,) = compared(old, new)[1]["requirements"]
    assert (change["before"], change["after"], change["outcome"]) == (1, 1, "no_change") and change["lost"] > 20


def test_audits_of_the_first_format_are_compared(here):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1", here, dirs_exist_ok=True)
    command("run", "week2.parquet", "--baseline", "baseline", "--no-pdf", "--out", "again")
    assert command("compare", "audit", "again", "--no-pdf", "--margin", "0.1").out.startswith("NO WORSE")


def test_page_one_and_the_history_show_the_lineage(audit, baseline, here):
    audit(MONTH, "before", history="history", period="March")
    renewed = auditor.calibrate(clean(900, 7), supersedes=baseline, reason="New <b>products", **LOGGED)
    result = audit(clean(300, 8), baseline=renewed, history="history")
    (predecessor,) = result.lineage
    assert result.history.predecessors[predecessor.sha256].period == "March"
    assert (result.folder / "report.html").read_text().count("New &lt;b&gt;products") == 2
    with refused("supersedes_needs_reason"):
        auditor.calibrate(clean(900, 7), supersedes=baseline, **LOGGED)


@pytest.mark.slow
def test_rows_chosen_for_being_suspect_do_not_pass_for_calibration_rows(audit, baseline, here):
    blurred(MONTH, 2).write_parquet("month.parquet")
    folder = audit("month.parquet").folder
    queue = pl.read_parquet(folder / "evidence.parquet").drop_nulls("queue")
    month, options = pl.read_parquet("month.parquet"), {"supersedes": baseline, "reason": "Renewal", **LOGGED}
    chosen = pl.col("id").is_in(queue["id"].implode())
    with refused("calibration_from_review"):
        auditor.calibrate(queue.join(month.select("id", "logits", "embedding"), on="id"), **options)
    with refused("calibration_selected_by_confidence"):
        auditor.calibrate(month.with_columns(label=pl.when(chosen).then("label")), **options)
    copied = audit(clean(300, 8), "copied", baseline=auditor.calibrate(month.filter(chosen), **options))
    assert (
        "not a representative sample" in copied.cautions[0]
        and copied.cautions[0] in (copied.folder / "report.html").read_text()
    )
    assert auditor.calibrate(month.with_columns(label=pl.when(pl.int_range(1500) < 500).then("label")), **options)
