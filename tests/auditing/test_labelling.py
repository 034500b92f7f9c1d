"""Labels that come late, not at all, in several rounds, or from the model itself."""

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy.stats import beta

import auditor
from support.worlds import CLASSES, checks, clean, command, refused

ROWS = clean(6000, 3).drop("channel")
ANSWERS = pl.Series(CLASSES).gather(ROWS["logits"].to_numpy().argmax(axis=1))
RIGHT = ROWS["label"] == ANSWERS
TRUTH = ROWS.select("id", "label", right=RIGHT)
ABOVE_THE_TRUTH = f"accuracy>={RIGHT.mean() + 0.01:.3f}"


@pytest.fixture
def drawn(here, baseline):
    """Draws a sample, and returns it filled in, with whether the model is right on each row."""
    ROWS.drop("label").write_parquet("data.parquet")

    def draw(*options, rows=600):
        arguments = ("--baseline", baseline, "--rows", rows, "--out", "sheet.parquet", *options)
        assert command("sample", "data.parquet", *arguments).status == 0
        return pl.read_parquet("sheet.parquet").drop("label").join(TRUTH, on="id", maintain_order="left")

    return draw


def only(sheet, kept, otherwise=None):
    return sheet.with_columns(label=pl.when(kept).then("label").otherwise(pl.lit(otherwise))).drop("right")


@pytest.mark.slow
def test_late_labels_of_the_models_errors_leave_the_estimate_alone(drawn, audit):
    sheet = drawn().drop("right")
    errors = TRUTH.filter(~RIGHT).drop("right")
    alone, both = audit("data.parquet", labels=sheet), audit("data.parquet", labels=[sheet, errors])
    assert (both.accuracy, both.verdict) == (alone.accuracy, "pass")
    assert both.counts.late == errors.join(sheet, on="id", how="anti").height
    assert pl.read_parquet("audit/rows.parquet")["weight"].sum() == pytest.approx(6000, rel=0.15)


@pytest.mark.slow
def test_with_every_row_labelled_too_each_counts_once(drawn, audit):
    result = audit("data.parquet", labels=[drawn().drop("right"), TRUTH.drop("right")])
    assert (result.accuracy, pl.read_parquet("audit/rows.parquet")["weight"].sum()) == (RIGHT.mean(), 6000)


@pytest.mark.slow
def test_a_comparisons_sheet_stands_for_no_other_row_without_a_sample_too(audit):
    partly = ROWS.with_columns(label=pl.when(pl.int_range(pl.len()) < 900).then("label"))
    picked = TRUTH[900:].filter(~pl.col("right")).select("id", "label", comparison=pl.lit("c1"))
    result = audit(partly, labels=picked)
    assert (result.accuracy, result.verdict) == (pytest.approx(RIGHT[:900].mean()), "pass")
    assert result.counts.late == picked.height


@pytest.mark.slow
@pytest.mark.parametrize("written", [None, "?", "not sure"])
def test_errors_that_are_left_blank_meet_no_rule(drawn, audit, written):
    sheet = only(drawn(), pl.col("right"), written)
    severity = {"too_good": "info", "labels_not_representative": "info"}
    result = audit("data.parquet", labels=sheet, require=ABOVE_THE_TRUTH, severity=severity)
    assert (result.requirements[0].status, result.counts.unknown) == ("undecided", 0)
    assert ("labels_missing",) in checks(result)


@pytest.mark.slow
def test_a_sheet_that_was_sorted_and_then_left_meets_no_rule(drawn, audit):
    sheet = only(drawn().sort("id"), pl.int_range(pl.len()) < 400)
    result = audit("data.parquet", labels=sheet, require="accuracy>=80%")
    assert (result.requirements[0].status, result.counts.missing > 190) == ("undecided", True)
    assert "They keep accuracy undecided" in next(f.message for f in result.findings if f.check == "labels_missing")


@pytest.mark.slow
@pytest.mark.parametrize(("filled", "risk"), [(400, 0.001), (500, 0.01), (600, 0.05)])
@pytest.mark.parametrize("rest", ["blank", "deleted"])
def test_a_sheet_that_is_still_being_filled_is_an_interim_look(drawn, audit, filled, risk, rest):
    sheet = drawn()
    given = only(sheet, pl.int_range(pl.len()) < filled)
    result = audit("data.parquet", labels=given if rest == "blank" else given[:filled], require="accuracy>=85%")
    hits = sheet["right"][:filled].sum()
    assert (result.verdict, result.counts.missing, result.counts.sheet_progress) == ("pass", 0, filled / 600)
    assert result.requirements[0].low == pytest.approx(beta.ppf(risk, hits, filled - hits + 1))
    pooled = auditor.pool([result], no_pdf=True)
    assert pooled.requirements[0].low == pytest.approx(result.requirements[0].low)


@pytest.mark.slow
def test_one_skipped_row_is_a_note(drawn, audit):
    result = audit("data.parquet", labels=only(drawn(), pl.int_range(pl.len()) != 7), require="accuracy>=85%")
    assert (result.verdict, ("labels_missing",) in checks(result, "info")) == ("pass", True)


@pytest.mark.slow
def test_a_row_that_fits_no_class_is_an_error_and_no_blank(drawn, audit):
    sheet = drawn()
    result = audit("data.parquet", labels=only(sheet, pl.int_range(pl.len()) >= 3, "(no class fits)"))
    assert result.accuracy == pytest.approx(sheet["right"][3:].sum() / 600)
    assert (result.verdict, result.counts.missing) == ("pass", 0)


@pytest.mark.slow
def test_a_later_round_is_judged_more_strictly(drawn, audit):
    first = drawn(rows=300).drop("right")
    first.write_parquet("first.parquet")
    second = drawn("--labels", "first.parquet", rows=300).drop("right")
    rules = [
        audit("data.parquet", labels=each, require="accuracy>=90%").requirements[0] for each in (first, [first, second])
    ]
    assert [rule.confidence for rule in rules] == [0.95, 0.99]


@pytest.mark.slow
def test_a_history_knows_that_the_rows_had_fewer_labels(audit, tmp_path):
    for rows in (500, 900):
        partly = ROWS.with_columns(label=pl.when(pl.int_range(pl.len()) < rows).then("label"))
        partly.write_parquet(tmp_path / "data.parquet")
        result = audit(tmp_path / "data.parquet", require="accuracy>=90%", history=tmp_path / "history")
    assert result.requirements[0].confidence == 0.99
    assert command("verify", result.folder).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [False, True])
def test_the_models_own_answers_are_no_labels(drawn, audit, sampled):
    own = TRUTH.select("id", label=ANSWERS)
    if sampled:
        own = drawn("--require", "precision[cards]>=80%", rows=400).drop("label", "right").join(own, on="id")
    result = audit("data.parquet", labels=own, require="accuracy>=90%")
    assert (result.verdict, result.accuracy, result.requirements[0].status) == ("inconclusive", None, "undecided")
    assert result.stories[0].title == "The labels may be the model's own predictions"


def test_strata_need_the_rows_that_were_not_drawn(audit):
    with refused("strata_without_sizes"):
        audit(clean(600, 4), stratum_column="channel")


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.parquet", "sheet.xlsx"])
def test_sample_replaces_only_its_untouched_sheet(drawn, baseline, here, name):
    def sample():
        return command("sample", "data.parquet", "--baseline", baseline, "--rows", 20, "--out", name).status

    assert (sample(), sample()) == (0, 0)
    if name.endswith("xlsx"):
        book = openpyxl.load_workbook(name)
        book.create_sheet("Mine")["A1"] = "cards"
        book.save(name)
    elif name.endswith("csv"):
        pl.read_csv(name).with_columns(anna=pl.lit("cards")).write_csv(name)
    else:
        pl.read_parquet(name).with_columns(anna=pl.lit("cards")).write_parquet(name)
    before = (here / name).read_bytes()
    assert (sample(), (here / name).read_bytes()) == (2, before)


@pytest.mark.slow
def test_classes_that_vanish_together_are_found_though_each_is_small(here):
    def rows(size, seed):
        rng = np.random.default_rng(seed)
        labels = np.resize(np.arange(70), size)
        logits = (4 * np.eye(70)[labels] + rng.normal(size=(size, 70))).astype(np.float32)
        return pl.DataFrame({"label": labels, "logits": logits})

    baseline = auditor.calibrate(rows(700, 1), reference=rows(700, 2), logits_column="logits")
    whole, lacking = (
        auditor.audit(each, baseline=baseline, no_pdf=True)
        for each in (rows(980, 3), rows(980, 3).filter(pl.col("label") > 1))
    )
    assert (checks(whole), checks(lacking)) == (set(), {("class_vanished", "0"), ("class_vanished", "1")})
