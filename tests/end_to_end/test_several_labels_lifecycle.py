"""The life of a model with several labels a row: sample, run, predict, review, explain, pool, compare and verify."""

import json

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import auditor
from support.worlds import TAGS, as_table, checks, command, refused, tagged

NAMES = [*TAGS[:4], "sexual"]
RULES = ["recall[threat]>=60%", "f1>=70%", "accuracy>=60%", "coverage>=80%"]


def posts(rows, seed, **options):
    return tagged(rows, seed, names=NAMES, **options)


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    options = {"logits_column": "scores", "require": RULES, "max_error": 0.1}
    return auditor.calibrate(posts(2000, 2), out=tmp_path_factory.mktemp("life") / "baseline", **options)


def result_in(folder):
    with open(f"{folder}/result.json") as file:
        return json.load(file)


def fill(path, truth, rows=None):
    """Ticks every other row, and types the names of the others."""
    book = openpyxl.load_workbook(path)
    heads = [cell.value for cell in book.active[1]]
    for number, row in enumerate(list(book.active.iter_rows(min_row=2))[:rows]):
        labels = truth[row[0].value] or ["none"]
        for name, mark in dict.fromkeys(labels, "x").items() if number % 2 else [("label", "; ".join(labels))]:
            row[heads.index(name)].value = mark
    book.save(path)


@pytest.mark.slow
def test_one_sheet_serves_every_label_however_it_is_filled_in(approved, here):
    rows = posts(4000, 3)
    truth = dict(rows.select("id", "labels").rows())
    rows.drop("labels").write_parquet("month.parquet")
    for ending in ("xlsx", "csv", "parquet"):
        assert (
            command("sample", "month.parquet", "--baseline", approved, "--rows", 500, "--out", f"s.{ending}").status
            == 0
        )
    fill("s.xlsx", truth, 400)
    sheet = pl.read_parquet("s.parquet")
    labels = pl.Series([truth[each] for each in sheet["id"][:400]] + [None] * 100)
    sheet.with_columns(label=labels).write_parquet("s.parquet")
    marks = {name: pl.when(labels.list.contains(name)).then(pl.lit("x")) for name in NAMES}
    pl.read_csv("s.csv").with_columns(**marks, none=pl.when(labels.list.len() == 0).then(1)).write_csv("s.csv")
    results = [
        auditor.audit("month.parquet", baseline=approved, labels=f"s.{each}", out=each, no_pdf=True)
        for each in ("xlsx", "csv", "parquet")
    ]
    for each in results:
        assert (each.counts.labelled, each.counts.missing, each.verdict) == (400, 0, "pass")
        assert dict(each.micro) == pytest.approx(dict(results[0].micro), rel=1e-4)
    whole = auditor.audit(rows, baseline=approved, out="whole", no_pdf=True)
    for sampled, true in zip(results[0].requirements, whole.requirements, strict=True):
        assert sampled.low - 0.02 < true.estimate < sampled.high + 0.02
    assert command("verify", "xlsx").out.startswith("VERIFIED")


def test_predict_gives_what_run_does_without_labels(approved, here):
    rows = posts(1500, 3)
    rows.drop("labels").write_parquet("month.parquet")
    assert command("predict", "month.parquet", "--baseline", approved, "--out", "p.parquet").status == 0
    result, predicted = auditor.audit(rows, baseline=approved, out="a", no_pdf=True), pl.read_parquet("p.parquet")
    table = pl.read_parquet("a/rows.parquet")
    assert_frame_equal(predicted.drop("unfamiliar"), table.select(predicted.drop("unfamiliar").columns))
    automated = table.filter("automate")
    assert result.automation.error == pytest.approx((automated["label"] != automated["predicted"]).mean())
    assert result.automation.low < 0.1 and result.automation.share > 0.3
    assert command("run", "month.parquet", "--baseline", approved, "--no-pdf").status == 4


@pytest.mark.parametrize("with_open_labels", [False, True])
def test_a_review_corrects_lists_and_its_audit_says_so(approved, here, with_open_labels):
    rows = posts(600, 3)
    marks = pl.DataFrame(as_table(rows["labels"], NAMES).astype(int), NAMES)
    marks = marks.with_columns(pl.when(pl.int_range(pl.len()) < 590).then("sexual"))
    (rows.drop("labels").hstack(marks) if with_open_labels else rows).write_parquet("month.parquet")
    auditor.audit("month.parquet", baseline=approved, out="a", no_pdf=True)
    book = openpyxl.load_workbook("a/review.xlsx")
    heads, expected = [cell.value for cell in book.active[1]], {}
    decisions = [
        ("use suggested label", None),
        ("use other label", "Spam;hate"),
        (None, "none"),
        ("new class", "spam, scam"),
    ]
    for row, (decision, other) in zip(book.active.iter_rows(min_row=2), decisions, strict=False):
        cells = dict(zip(heads, row, strict=True))
        cells["Decision"].value, cells["Other label"].value = decision, other
        typed = (other or cells["Suggested label"].value).lower().replace(";", ", ")
        expected[cells["ID"].value] = set(typed.split(", ")) - {"none"}
    book.save("filled.xlsx")
    assert "Classes that the model lacks: scam." in command("review", "a", "filled.xlsx", "--out", "new.parquet").out
    again = auditor.audit("new.parquet", baseline=approved, out="b", no_pdf=True)
    before, after = (
        {name: set(own) for name, own in pl.read_parquet(f"{each}/rows.parquet")["id", "label"].rows()} for each in "ab"
    )
    assert after == before | expected and ("labels_amended",) in checks(again)
    assert ("open_labels" in pl.read_parquet_schema("b/rows.parquet")) == with_open_labels


@pytest.mark.parametrize("folded", [False, True])
def test_a_row_is_explained_and_the_audit_verifies(approved, here, folded):
    rows = posts(500, 3)
    rows.write_parquet("month.parquet")
    source = ["--logits-column", "scores"] if folded else ["--baseline", approved]
    assert command("run", "month.parquet", *source, "--no-pdf", "--out", "a").status == 0
    row = pl.read_parquet("a/rows.parquet").filter(pl.col("label").list.len() == 2).row(0, named=True)
    told = command("explain", "a", row["id"]).out
    assert told.count("(given)") == 2 and ", ".join(row["prediction_set"]) in told.partition("Prediction sets")[2]
    assert command("verify", "a").out.startswith("VERIFIED")


@pytest.mark.slow
def test_months_add_up_in_a_history_and_a_statement(approved, here):
    months = [posts(400, 10 + month) for month in range(3)]
    audits = [
        auditor.audit(rows, baseline=approved, history="h", period=f"2026-0{n}", out=f"m{n}", no_pdf=True)
        for n, rows in enumerate(months, 1)
    ]
    whole = auditor.audit(pl.concat(months), baseline=approved, out="whole", no_pdf=True)
    statement = auditor.pool(audits, require="precision>=80%")
    for pooled, latest, together in zip(
        statement.requirements, audits[-1].requirements, whole.requirements, strict=False
    ):
        assert (pooled.low, latest.pooled.low) == pytest.approx((together.low, together.low))
    assert statement.requirements[-1].estimate == pytest.approx(whole.micro.precision)
    assert command("verify", "statement").out.startswith("VERIFIED")
    emptied = months[2].with_columns(labels=pl.when(pl.int_range(pl.len()) >= 20).then("labels").otherwise([]))
    again = auditor.audit(emptied, baseline=approved, history="h", period="2026-03", out="again", no_pdf=True)
    assert again.amendment.changed == (months[2]["labels"][:20].list.len() > 0).sum()


def other_service(seed, names, **options):
    """Returns the same rows and labels, scored under other names."""
    rows = posts(2000, seed, **options)
    return rows.with_columns(pl.col("scores").struct.rename_fields(names))


def compared(approved, names, label_map, labelled=2000, **options):
    scores = {"logits_column": "scores", "label_map": label_map, "no_pdf": True}
    hidden = pl.when(pl.int_range(pl.len()) < labelled).then("labels")
    month = posts(2000, 3).with_columns(hidden, candidate=other_service(3, names, **options)["scores"])
    month.write_parquet("month.parquet")
    auditor.audit("month.parquet", baseline=approved, require="", out="old", no_pdf=True)
    auditor.calibrate(other_service(2, names, **options), out="new-baseline", max_error=0.1, **scores)
    auditor.audit("month.parquet", baseline="new-baseline", out="new", logits_column="candidate", no_pdf=True)
    done = command("compare", "old", "new", "--out", "c", "--no-pdf")
    with open("c/comparison.json") as file:
        return done, json.load(file)


THEIRS = ["HATE_SPEECH", "SELF_HARM", "spam", "VIOLENCE", "sexual"]
RENAMED = dict(zip(NAMES, THEIRS, strict=True))


@pytest.mark.slow
def test_a_better_service_under_other_names_is_approved(approved, here):
    done, comparison = compared(approved, THEIRS, RENAMED, apart=4.5)
    assert (done.status, comparison["verdict"]) == (0, "better") and "hate is now HATE_SPEECH" in comparison["notes"][0]
    assert comparison["accuracy_change"] == pytest.approx(result_in("new")["accuracy"] - result_in("old")["accuracy"])
    recalls = [
        {RENAMED.get(own["label"], own["label"]): own["recall"] for own in result_in(each)["classes"]}
        for each in ("old", "new")
    ]
    for each in comparison["classes"]:
        assert (each["before"], each["after"]) == pytest.approx([own[each["label"]] for own in recalls])
    assert command("verify", "c").out.startswith("VERIFIED")


@pytest.mark.slow
def test_a_service_that_finds_less_of_one_label_is_worse_though_it_is_right_more_often(approved, here):
    done, comparison = compared(approved, THEIRS, RENAMED, apart=4.5, invisible=0.5)
    assert (done.status, [each["label"] for each in comparison["regressions"]]) == (1, ["HATE_SPEECH"])
    assert comparison["accuracy_change"] > 0 and "HATE_SPEECH" in comparison["examples"][0]["label"]


@pytest.mark.slow
def test_a_label_whose_answers_are_given_up_heads_a_sheet_that_both_audits_take(approved, here):
    _, comparison = compared(approved, THEIRS, RENAMED, labelled=0, apart=4.5, invisible=0.5)
    assert (comparison["verdict"], [each["label"] for each in comparison["uncleared"]]) == (
        "undecided",
        ["HATE_SPEECH"],
    )
    fill("c/to-label.xlsx", dict(posts(2000, 3).select("id", "labels").rows()))
    options = {"labels": "c/to-label.xlsx", "no_pdf": True}
    auditor.audit("month.parquet", baseline=approved, require="", out="old2", **options)
    auditor.audit("month.parquet", baseline="new-baseline", logits_column="candidate", out="new2", **options)
    assert "Recall of HATE_SPEECH drops" in command("compare", "old2", "new2", "--no-pdf").out


@pytest.mark.slow
def test_a_service_that_lacks_a_label_is_not_approved(approved, here):
    rows = posts(2000, 2), posts(2000, 3)
    fewer = [each.with_columns(scores=pl.struct(pl.col("scores").struct.field(NAMES[:4]))) for each in rows]
    auditor.audit(posts(2000, 3), baseline=approved, require="", out="old", no_pdf=True)
    auditor.audit(
        fewer[1], calibration=fewer[0], logits_column="scores", label_map="sexual=none", out="new", no_pdf=True
    )
    done = command("compare", "old", "new", "--no-pdf")
    assert done.status == 1 and "Recall of sexual drops" in done.out


def test_a_renewal_keeps_several_labels_and_asks_for_the_thresholds_again(here):
    options = {"logits_column": "scores", "out": "b"}
    auditor.calibrate(posts(800, 2), threshold=[0.3, "spam=0.6"], **options)
    with refused("threshold_not_carried"):
        auditor.calibrate(posts(800, 4), **options)
    with refused("frozen_threshold"):
        auditor.audit(posts(300, 3), baseline="b", threshold=0.3)
    auditor.calibrate(posts(800, 4), threshold=[0.3, "spam=0.5"], supersedes="b", reason="New rows", **options)
    result = auditor.audit(posts(300, 3), baseline="b", no_pdf=True)
    assert result.lineage[0].changes == ["The threshold went from spam=0.6 to spam=0.5."]
