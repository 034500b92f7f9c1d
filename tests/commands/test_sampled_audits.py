"""`sample`, labels that are joined by id, and designs of a team's own."""

import re
import shlex

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import auditor
from support.worlds import CLASSES, LOGGED, checks, clean, command, refused, swapped

TRUTH = clean(6000, 3, mix=[0.02, 0.18, 0.2, 0.2, 0.2, 0.2])
RIGHT = pl.Series(CLASSES).gather(TRUTH["logits"].to_numpy().argmax(axis=1)) == TRUTH["label"]
UNLABELLED_ROWS = TRUTH.drop("label", "channel")
RULE = "precision[billing]>=50%"


@pytest.fixture
def sample(here, baseline):
    UNLABELLED_ROWS.write_parquet("data.parquet")

    def run(out="sheet.parquet", *options, rows=300, data="data.parquet"):
        return command("sample", data, "--baseline", baseline, "--rows", rows, "--out", out, *options)

    return run


def fill(path, out=None):
    sheet = pl.read_parquet(path).drop("label").join(TRUTH.select("id", "label"), on="id", maintain_order="left")
    sheet.write_parquet(out or path)
    return sheet


def test_the_sheet_is_blind_and_the_same_each_time_in_any_row_order(sample, here):
    told = sample("sheet.parquet", "--require", RULE)
    sheet = pl.read_parquet("sheet.parquet")
    assert (sheet.columns, sheet.height, sheet["label"].count()) == (
        ["id", "text", "label", "weight", "sample"],
        300,
        0,
    )
    assert re.search(r"about \d+ labels will count towards it. They will probably show it met if", told.out)
    assert abs(np.corrcoef(sheet["weight"], np.arange(300))[0, 1]) < 0.2
    assert sheet["weight"].sum() == pytest.approx(6000, rel=0.2)
    UNLABELLED_ROWS.reverse().write_parquet("data.parquet")
    sample("again.parquet", "--require", RULE)
    assert_frame_equal(pl.read_parquet("again.parquet"), sheet)


@pytest.mark.slow
def test_rows_chosen_for_a_small_class_decide_what_even_ones_cannot(sample, audit):
    requirements = []
    for name, options in {"chosen.parquet": ["--require", RULE], "even.parquet": []}.items():
        sample(name, *options)
        fill(name)
        requirements.append(audit("data.parquet", labels=name, require=RULE).requirements[0])
    chosen, even = requirements
    assert pl.read_parquet("even.parquet")["weight"].n_unique() == 1
    assert (chosen.status, chosen.rows > 10 * even.rows, chosen.high - chosen.low < (even.high - even.low) / 3) == (
        "met",
        True,
        True,
    )


@pytest.mark.slow
def test_a_rule_on_accuracy_keeps_its_labels_and_leaves_a_small_class_its_own(sample, audit):
    rules, both = [RULE, "accuracy>=80%"], []
    for name, options in {"chosen.parquet": ["--require", rules[0], "--require", rules[1]], "even.parquet": []}.items():
        sample(name, *options)
        fill(name)
        both.append(audit("data.parquet", labels=name, require=rules).requirements)
    (precision, accuracy), (even_precision, even_accuracy) = both
    assert precision.rows > 2 * even_precision.rows
    assert accuracy.high - accuracy.low < 1.25 * (even_accuracy.high - even_accuracy.low)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv", "sheet.parquet"])
def test_a_filled_sheet_of_each_format_gives_the_weighted_figures_and_verifies(sample, audit, here, name):
    sample("plain.parquet", "--require", RULE)
    sheet, labels = fill("plain.parquet"), dict(TRUTH.select("id", "label").rows())
    sample(name, "--require", RULE)
    if name.endswith("xlsx"):
        book = openpyxl.load_workbook(name)
        assert book["Labels"].data_validations.dataValidation[0].formula1 == "Classes!$A$2:$A$8"
        for row in book["Labels"].iter_rows(min_row=2):
            row[2].value = labels[row[0].value].upper()
        book.save(name)
    elif name.endswith("csv"):
        pl.read_csv(name).with_columns(label=pl.col("id").replace(labels)).write_csv(
            name, separator=";", decimal_comma=True
        )
    else:
        fill(name)
    result = audit("data.parquet", labels=name)
    right = sheet.join(TRUTH.with_columns(right=RIGHT), on="id", maintain_order="left")["right"]
    assert result.accuracy == pytest.approx(np.average(right, weights=sheet["weight"]), abs=1e-5)
    assert (result.verdict, result.counts.labelled) == ("pass", 300)
    assert result.counts.fair_labels == pytest.approx(
        sheet["weight"].sum() ** 2 / (sheet["weight"] ** 2).sum(), rel=1e-4
    )
    assert command("verify", "audit").out.startswith("VERIFIED")
    assert sample(name).status == 2  # a filled sheet is never written over
    (here / name).rename(f"moved-{name}")
    assert command("verify", "audit").out.startswith("INCOMPLETE")
    assert command("verify", "audit", "--labels", f"moved-{name}").out.startswith("VERIFIED")
    sheet.head(9).write_parquet("other.parquet")
    assert command("verify", "audit", "--labels", "other.parquet").status == 1


@pytest.mark.slow
def test_no_labelled_row_is_drawn_again_and_all_labels_together_stand_for_the_file(sample, audit):
    """The data has labels, as numbers, on just the rows that the model gets wrong."""
    numbers = TRUTH["label"].replace_strict(CLASSES, range(6))
    UNLABELLED_ROWS.with_columns(label=pl.when(~RIGHT & (pl.int_range(pl.len()) % 2 == 0)).then(numbers)).write_parquet(
        "data.parquet"
    )
    assert audit("data.parquet").verdict == "inconclusive"
    sample("first.parquet", rows=600)
    first = fill("first.parquet")
    sample("second.parquet", "--labels", "first.parquet", rows=600)
    second, own = fill("second.parquet"), pl.read_parquet("data.parquet").drop_nulls("label")
    assert pl.concat([each["id"] for each in (own, first, second)]).is_unique().all()
    result = audit("data.parquet", labels=["second.parquet", "first.parquet"])
    assert (result.counts.unknown, result.counts.labelled) == (0, 1200 + own.height)
    assert (result.accuracy, result.counts.fair_labels > 1100) == (pytest.approx(RIGHT.mean(), abs=0.012), True)
    with refused("earlier_labels_missing"):
        audit("data.parquet", labels="second.parquet")


@pytest.mark.slow
def test_blanks_are_counted_and_skipping_the_hard_rows_is_caught(sample, audit):
    sample(rows=900)
    sheet = fill("sheet.parquet")
    result = audit("data.parquet", labels=sheet.with_columns(label=pl.when(pl.int_range(pl.len()) < 600).then("label")))
    assert (result.verdict, "600 labels joined by id, and 300 left blank" in " ".join(result.notes)) == ("pass", True)
    top = np.sort(TRUTH["logits"].to_numpy())
    easy = TRUTH.filter(top[:, -1] - top[:, -2] > np.quantile(top[:, -1] - top[:, -2], 0.33))["id"]
    skipped = sheet.with_columns(label=pl.when(pl.col("id").is_in(easy.implode())).then("label"))
    assert (
        f"{skipped['label'].null_count()} came back blank. The model is more confident on them"
        in audit("data.parquet", labels=skipped).stories[0].seen
    )


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (
            lambda sheet: sheet.with_columns(pl.col("id").replace(sheet["id"][0], "nobody")),
            "unknown_ids",
        ),
        (
            lambda sheet: pl.concat([sheet, sheet.head(1).with_columns(label=pl.lit("spam"))]),
            "id_with_different_labels",
        ),
        (
            lambda sheet: sheet.with_columns(pl.col("sample").str.replace("-[0-9a-f]{4}", "-0000")),
            "sample_of_other_rows",
        ),
        (lambda sheet: sheet.with_columns(pl.col("sample").str.replace("s2", "s7")), "newer_format"),
        (lambda sheet: sheet.drop("weight"), "sample_without_weights"),
        (lambda sheet: sheet.with_columns(weight=0), "unusable_weight"),
        (lambda sheet: sheet.rename({"id": "ticket"}), "label_file_lacks_column"),
    ],
)
def test_labels_that_do_not_fit_are_refused(sample, audit, change, kind):
    sample(rows=50)
    with refused(kind):
        audit("data.parquet", labels=change(fill("sheet.parquet")))


@pytest.mark.slow
def test_a_plain_file_of_ids_and_labels_gives_the_audit_of_the_joined_file(audit, here):
    rows = swapped(600, 4)
    labels = pl.concat([rows, rows.head(5)]).select(ID="id", Intent="label").reverse()
    for run in (audit, lambda data, **options: auditor.audit(data, no_pdf=True, **LOGGED, **options)):
        joined, whole = run(rows.drop("label"), labels=labels), run(rows)
        assert (joined.findings, joined.predictors, joined.counts) == (whole.findings, whole.predictors, whole.counts)


def escalated():
    """All of the least confident tenth, and one in eight of the rest."""
    top = np.sort(TRUTH["logits"].to_numpy())
    hard = top[:, -1] - top[:, -2] < np.quantile(top[:, -1] - top[:, -2], 0.1)
    labelled = pl.Series(hard | (np.arange(6000) % 8 == 0))
    return TRUTH.with_columns(
        label=pl.when(labelled).then("label"),
        queue=np.where(hard, "escalated", "rest"),
        w=pl.when(labelled).then(pl.Series(np.where(hard, 1, 8))),
    )


@pytest.mark.slow
@pytest.mark.parametrize("design", [{"weight_column": "w"}, {"stratum_column": "queue"}])
@pytest.mark.parametrize("mode", ["baseline", "folds"])
def test_a_declared_design_gives_the_whole_files_figures(audit, here, design, mode):
    run = audit if mode == "baseline" else lambda data, **options: auditor.audit(data, no_pdf=True, **LOGGED, **options)
    assert run(escalated()).verdict == "inconclusive"
    result = run(escalated(), require="accuracy>=0.9", severity={"class_underserved": "info"}, **design)
    rule, first = result.requirements[0], result.predictors[0]
    assert (result.verdict, rule.low < RIGHT.mean() < rule.high) == ("pass", True)
    assert (first.coverage, first.covered / first.rows < 0.8) == (pytest.approx(0.9, abs=0.03), True)
    assert f"effective sample size of {result.counts.fair_labels:,.0f}" in (result.folder / "report.html").read_text()


@pytest.mark.parametrize("weight", [0, -1, None, float("inf"), 1e200])
def test_a_labelled_row_needs_a_weight_above_zero(audit, weight):
    rows = escalated().with_columns(w=pl.when(pl.col("id") == "s3-8").then(pl.lit(weight, pl.Float64)).otherwise("w"))
    with refused("unusable_weight") as refusal:
        audit(rows, weight_column="w")
    assert refusal.value.values["id"].values == ["s3-8"]


@pytest.mark.slow
def test_a_stratum_without_labels_is_inconclusive(audit):
    result = audit(
        escalated().with_columns(label=pl.when(pl.col("queue") == "rest").then("label")), stratum_column="queue"
    )
    assert (result.verdict, result.accuracy, "escalated (600 rows)" in result.stories[0].seen) == (
        "inconclusive",
        None,
        True,
    )


@pytest.mark.slow
def test_a_heavy_stratum_that_was_not_drawn_for_a_class_still_widens_its_bounds(audit):
    """Of the rows that the model takes for billing, only escalated ones have labels."""
    rows = escalated()
    unseen = pl.Series(TRUTH["logits"].to_numpy().argmax(axis=1) == 0) & (rows["queue"] == "rest")
    result = audit(rows.with_columns(label=pl.when(~unseen).then("label")), weight_column="w", require=RULE)
    rule = result.requirements[0]
    assert rule.high > stats.binomtest(round(rule.estimate * rule.rows), rule.rows).proportion_ci(0.9).high + 0.03


def test_a_csv_sheet_runs_no_formula(sample, audit, here):
    UNLABELLED_ROWS.head(60).with_columns(text="=1+" + pl.col("text"), id="-" + pl.col("id")).write_parquet(
        "data.parquet"
    )
    sample("sheet.csv", rows=60)
    sheet = pl.read_csv("sheet.csv")
    assert sheet["text"].str.starts_with("'=").all()
    sheet.with_columns(label=pl.lit("cards")).write_csv("sheet.csv")
    assert audit("data.parquet", labels="sheet.csv").counts.labelled == 60


@pytest.mark.slow
def test_a_review_of_a_sampled_audit_keeps_the_joined_labels_and_weights(sample, audit, here):
    sample()
    sheet = fill("sheet.parquet")
    first = audit("data.parquet", labels="sheet.parquet")
    book = openpyxl.load_workbook("audit/review.xlsx")
    next(cell for cell in book["Review"][1] if cell.value == "Decision").offset(row=1).value = "keep label"
    book.save("filled.xlsx")
    assert command("review", "audit", "filled.xlsx").status == 0
    assert command("explain", "audit", sheet["id"][0]).status == 0
    assert audit("data-corrected.parquet", weight_column="weight", out="again").accuracy == pytest.approx(
        first.accuracy
    )


def test_joined_labels_that_replace_the_datas_own_give_no_pass(audit):
    rows = swapped(600, 4)
    result = audit(rows, labels=clean(600, 4).filter(rows["planted"]).select("id", "label"))
    assert (result.verdict, checks(result), result.amendment.changed) == (
        "warn",
        {("labels_amended",)},
        rows["planted"].sum(),
    )


@pytest.mark.slow
def test_a_false_design_and_a_slice_without_labels_are_inconclusive(audit):
    assert audit(escalated(), stratum_column="channel").verdict == "inconclusive"
    rows = clean(1800, 4).with_columns(label=pl.when(pl.col("channel") != "mail").then("label"))
    result = audit(rows, slice_column="channel")
    assert (result.verdict, "None of the 600 rows where channel is mail" in result.stories[0].seen) == (
        "inconclusive",
        True,
    )


@pytest.mark.slow
def test_ids_that_find_other_rows_are_refused_and_the_printed_command_works(sample, here):
    rows = UNLABELLED_ROWS.drop("id").with_columns(ticket=pl.int_range(pl.len()).reverse())
    rows.write_parquet("data.parquet")
    told = sample("sheet.parquet", "--id-column", "ticket", "--label-column", "")
    labels = TRUTH.select("text", "label")
    pl.read_parquet("sheet.parquet").drop("label").join(labels, on="text", maintain_order="left").head(
        250
    ).write_parquet("sheet.parquet")
    _, *printed = shlex.split(told.out.rpartition("Then: ")[2])
    done = command(*printed, "--no-pdf")
    assert (done.status, "came back without a label" in done.out) == (0, False)
    by_number = command(*(word for word in printed if word not in ("--id-column", "ticket")))
    assert by_number.kind == "ids_of_other_rows"


def test_an_even_draw_does_not_advise_a_run_without_rules(sample):
    told = sample("sheet.parquet", "--require", "")
    assert ("drawn uniformly" in told.out, "--require" in told.out) == (True, False)


@pytest.mark.slow
def test_a_fresh_sample_of_the_same_rows_is_no_amendment(audit, tmp_path):
    for part in (0, 1):
        labels = clean(1200, 4).filter(pl.int_range(pl.len()) % 2 == part).select("id", "label")
        result = audit(clean(1200, 4).drop("label"), labels=labels, history=tmp_path / "history")
    assert (result.amendment, result.history.repeated) == (None, True)
