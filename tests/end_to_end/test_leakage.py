"""What an audit says of near duplicates: their counts and twins, leakage, and conflicts with training labels."""

import re

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from auditor.auditing.evidence.rows import read_evidence
from support.audits import Page
from support.rechecks import recheck
from support.worlds import CLASSES, LOGGED, checks, clean, command, payments, tagged


def worded(frame, seed):
    """Give each row ten random words, so that no two are near duplicates."""
    letters = np.random.default_rng(seed).choice(list("abcdefghijklmnopqrstuvwxyz"), (frame.height, 10, 6))
    return frame.with_columns(text=pl.Series(["secret " + " ".join(map("".join, words)) for words in letters]))


def near_copies(frame, tag="copy"):
    return frame.with_columns(id=f"{tag}-" + pl.col("id"), text=pl.col("text") + "s")


def harder(frame, share=0.25, seed=0):
    """Give this share of the rows the model's output for another row."""
    is_hit = pl.Series(np.random.default_rng(seed).random(frame.height) < share)
    others = frame.select("logits", "embedding").sample(frame.height, shuffle=True, seed=seed)
    return frame.with_columns(
        pl.when(is_hit).then(column).otherwise(column.name).alias(column.name) for column in others
    )


def relabelled(frame):
    return frame.with_columns(pl.col("label").replace(CLASSES, CLASSES[1:] + CLASSES[:1]))


TRAINING = worded(clean(900, 1), 1)


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    out = tmp_path_factory.mktemp("approved") / "baseline"
    auditor.calibrate(worded(clean(900, 2), 2), reference=TRAINING, out=out, **LOGGED)
    return out


@pytest.fixture(scope="module")
def month():
    """500 new rows; near copies of 20 of them, 8 under another label; and of 90 training rows, 60 under another."""
    new = worded(clean(500, 3), 3)
    copies = [new[:12], relabelled(new[12:20]), TRAINING[:30], relabelled(TRAINING[30:90])]
    return pl.concat([new, *map(near_copies, copies)])


@pytest.fixture(scope="module")
def audited(approved, month, tmp_path_factory):
    out = tmp_path_factory.mktemp("month") / "audit"
    return auditor.audit(month, baseline=approved, require="accuracy>=92%", out=out, no_pdf=True)


def test_the_counts_and_the_accuracy_without_are_those_of_the_rows(audited):
    found, rows = audited.near_duplicates, audited.to_frame()
    assert (found.rows, found.in_reference, found.conflicting, found.conflicting_with_reference) == (40, 90, 76, 60)
    others = rows.head(520)
    assert found.accuracy_without == pytest.approx((others["label"] == others["predicted"]).mean())
    assert found.without.low < found.accuracy_without < found.without.high
    assert found.without.at_approval == pytest.approx(audited.baseline_accuracy)


def test_each_shown_row_has_its_twin_and_conflicts_are_queued(audited, month):
    evidence, texts = read_evidence(audited.folder), dict(pl.concat([month, TRAINING]).select("id", "text").rows())
    with_twins = [row for row in evidence if row.twins]
    assert {twin.in_reference for row in with_twins for twin in row.twins} == {True, False}
    for row in with_twins:
        (twin,) = row.twins
        assert (twin.id.removeprefix("copy-"), twin.text) == (row.id.removeprefix("copy-"), texts[twin.id])
        assert twin.conflicts == (twin.label != row.label) == ("conflicting_label" in row.flags)
        assert twin.id in row.reason
    assert sum(row.queue is not None and "conflicting_label" in row.flags for row in evidence) >= 68
    sheet = openpyxl.load_workbook(audited.folder / "review.xlsx").active
    assert "Near duplicate" in [cell.value for cell in sheet[1]]


def test_the_signed_pages_have_one_line_on_them(audited):
    signed, _, appendix = Page(audited).text.partition("Sign-off")
    assert (
        signed.count("Of the 610 rows, 40 have one elsewhere in the file, and 90 have one among the training rows") == 1
    )
    assert "Jaccard" in appendix


@pytest.mark.slow
def test_conflicts_with_training_labels_come_before_the_advice_to_retrain(audited, approved, month, here):
    errors = audited.to_frame().filter(pl.col("label") != pl.col("predicted"))
    classes = audited.stories[0].classes or CLASSES
    errors = errors.filter(pl.any_horizontal(pl.col("label", "predicted").is_in(classes)))
    involves_class = pl.any_horizontal(pl.col("label", "reference_twin_label").is_in(classes))
    conflicts = errors.filter(pl.col("label") != pl.col("reference_twin_label"), involves_class).height
    assert re.match(f"Of the {errors.height} wrong predictions.*, {conflicts} are on texts", audited.stories[0].why)
    options = {"baseline": approved, "require": "accuracy>=92%", "no_pdf": True}
    confirmed = auditor.audit(month, labels=[recheck(audited, month, rows=300)], **options)
    story = confirmed.stories[0]
    assert (confirmed.verdict, story.cause) == ("fail", "unknown")
    assert 0 <= story.action.index("conflicts with a training row") < story.action.index("retrain")


def test_a_drop_without_conflicts_names_none(approved, here):
    rows = pl.concat([harder(worded(clean(500, 4), 4)), near_copies(TRAINING[:90])])
    result = auditor.audit(rows, baseline=approved, no_pdf=True)
    assert result.verdict == "fail"
    assert not any("training row" in story.why + story.action for story in result.stories)
    assert not result.cautions


def test_leakage_into_the_calibration_rows_is_warned_of_and_stays_on_the_report(here):
    pl.concat([harder(worded(clean(600, 2), 2)), near_copies(TRAINING[:400])]).write_parquet("held_out.parquet")
    TRAINING.write_parquet("train.parquet")
    options = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]
    said = command(
        "calibrate", "--calibration", "held_out.parquet", "--reference", "train.parquet", *options, "--out", "b"
    )
    assert "Warning: The figures at approval may be too high: 400 of 1,000" in " ".join(said.out.split())
    result = auditor.audit(harder(worded(clean(300, 5), 5)), baseline="b", no_pdf=True)
    assert "400 of 1,000 calibration rows" in result.cautions[0]
    assert result.near_duplicates.without.at_approval < result.baseline_accuracy - 0.05


def test_templates_in_an_easy_class_are_no_leakage(here):
    """Every class is as accurate with them as without, although the file as a whole is more so."""
    rows = worded(clean(900, 2), 2)
    rows = pl.concat([rows.filter(label="cards"), harder(rows, 0.4).filter(pl.col("label") != "cards")])
    training = worded(clean(2400, 1), 1)
    rows = pl.concat([rows, near_copies(training.filter(label="cards"))])
    result = auditor.audit(rows, reference=training, no_pdf=True, **LOGGED)
    assert result.accuracy - result.near_duplicates.accuracy_without > 0.04
    assert ("calibration_overlap",) not in checks(result)


def test_leakage_into_one_rare_class_of_a_test_set_warns(here):
    training = worded(payments(3000, 1, 0.03), 1)
    rows = pl.concat(
        [worded(payments(2000, 2, 0.03, evading=0.7), 2), near_copies(training.filter(label="fraud")[:40])]
    )
    result = auditor.audit(rows, reference=training, no_pdf=True, logits_column="score", classes=["legit", "fraud"])
    (finding,) = (each for each in result.findings if each.check == "calibration_overlap")
    assert (finding.severity, "the recall of fraud by" in finding.message) == ("warn", True)


def test_multi_label_twins_conflict_in_any_label(here):
    training, new = worded(tagged(600, 1), 1), worded(tagged(600, 2), 2)
    with_spam = training.filter(~pl.col("labels").list.contains("spam"))[:10]
    with_spam = with_spam.with_columns(pl.col("labels").list.concat(pl.lit(["spam"])))
    rows = pl.concat([new, near_copies(with_spam), near_copies(training[-20:])])
    found = auditor.audit(rows, reference=training, no_pdf=True, logits_column="scores").near_duplicates
    assert (found.in_reference, found.conflicting, found.conflicting_with_reference) == (30, 10, 10)


def test_a_redacted_audit_names_twins_without_their_texts(approved, month, here):
    result = auditor.audit(month, baseline=approved, redact=True, no_pdf=True)
    twins = [twin for row in read_evidence(result.folder) for twin in row.twins]
    assert (result.near_duplicates.in_reference, {twin.text for twin in twins}) == (90, {None})
    assert "secret" not in Page(result).source


def test_without_texts_or_training_rows_the_result_says_so(here):
    rows = worded(clean(300, 3), 3)
    assert auditor.audit(rows.drop("text"), no_pdf=True, **LOGGED).near_duplicates is None
    auditor.calibrate(worded(clean(600, 2), 2), reference=TRAINING, out="redacted", redact=True, **LOGGED)
    result = auditor.audit(rows, baseline="redacted", no_pdf=True, out="second")
    assert (result.near_duplicates.in_reference, result.near_duplicates.accuracy_without) == (None, None)
    assert result.near_duplicates.reference_gap == "redacted"
    assert any("redacted" in limit and "near duplicates" in limit for limit in result.limits)
