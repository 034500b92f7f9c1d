"""Under redaction no row text reaches a message or a file. Every text here holds the word "secret"."""

import json
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import auditor
from auditor.core.files import file_sha256
from auditor.report.sheets.review_sheet import DECISION, KEEP, OUT_OF_SCOPE
from support.tickets import answered, tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, LOGGED, clean, command, swapped

COLUMNS = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]
TEXT, FIRST_ROWS = pl.col("text"), pl.int_range(pl.len()) < 3
READERS = {
    ".parquet": lambda path: pl.read_parquet(path).rows(),
    ".xlsx": lambda path: [list(tab.values) for tab in openpyxl.load_workbook(path)],
}


def leaks(*paths):
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    return [file for file in files if "secret" in str(READERS.get(file.suffix, Path.read_bytes)(file)).lower()]


@pytest.fixture
def run(here, baseline):
    def run(data, *options):
        data.write_parquet("data.parquet")
        return command("run", "data.parquet", "--baseline", baseline, "--out", "audit", "--no-pdf", *options)

    return run


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"label": TEXT}, [], '"billing", "cards"'),
        ({"label": "secret" + pl.col("label")}, [], "does not know"),
        ({"logits": TEXT}, [], 'column "logits"'),
        ({"embedding": TEXT}, [], 'column "embedding"'),
        ({"w": TEXT}, ["--weight-column", "w"], "Give each labelled row a number"),
        ({"said": TEXT}, ["--prediction-column", "said"], "--prediction-column"),
        ({}, ["--labels", "labels.csv"], "not among"),
    ],
)
def test_a_refusal_quotes_no_text(run, change, options, said):
    clean(200, 4).select("label", id=TEXT).write_csv("labels.csv")
    data = clean(200, 4).with_columns(**change)
    assert "secret" in run(data, *options).err
    refused = run(data, *options, "--redact")
    assert (refused.status, "secret" in refused.err, said in refused.err) == (2, False, True)


def test_a_file_without_a_header_shows_no_text_and_one_with_a_header_its_columns(here):
    for header in (False, True):
        clean(50, 4).select("label", what=TEXT).write_csv("data.csv", include_header=header)
        refused = command("run", "data.csv", "--redact")
        assert (refused.status, "secret" in refused.err, "--text-column what" in refused.err) == (2, False, header)


def test_an_internal_error_shows_its_place_and_no_text(run, monkeypatch):
    def broken(result, evidence, *_, **__):
        raise KeyError(clean(1, 4)["text"][0])

    monkeypatch.setattr("auditor.commands.run.write_reports", broken)
    failed = run(clean(60, 4), "--redact")
    assert (failed.status, "secret" in failed.err, "in broken" in failed.err) == (3, False, True)


@pytest.mark.parametrize(
    "ids",
    [TEXT, TEXT.str.to_uppercase().str.replace_all(" ", "-"), "7:" + TEXT, TEXT.str.head(28)],
    ids=["text", "slug", "prefixed", "start"],
)
def test_rows_whose_ids_are_their_texts_go_by_number(run, baseline, ids):
    data = swapped(200, 4).with_columns(text=TEXT + " my card is gone, and so is my wallet").with_columns(id=ids)
    told = run(data, "--redact")
    assert pl.read_parquet("audit/rows.parquet")["id"].to_list() == [str(row) for row in range(200)]
    assert command("verify", "audit").status == 0
    data.drop("label", "planted").write_parquet("new.parquet")
    command("predict", "new.parquet", "--baseline", baseline, "--redact")
    then = command("sample", "new.parquet", "--baseline", baseline, "--redact", "--rows", "20").out
    assert "--id-column ''" in then
    assert "secret" not in (told.out + told.err + command("explain", "audit", "0").out).lower()
    assert leaks("audit", "predictions.parquet", "to-label.xlsx") == []


@pytest.mark.parametrize("column", ["id", "channel"])
def test_a_text_among_real_ids_or_slices_is_refused(run, here, column):
    data = clean(200, 4).with_columns(pl.when(FIRST_ROWS).then(TEXT).otherwise(column).alias(column))
    refused = run(data, "--slice-column", "channel", "--redact")
    assert (refused.status, f'"{column}" holds row text' in refused.err, "secret" in refused.err) == (2, True, False)


def test_an_id_or_a_category_that_a_text_mentions_is_no_text(run):
    data = clean(200, 4).with_columns(channel="lost card by " + pl.col("channel"), id="ORD-2026-" + pl.col("id"))
    data = data.with_columns(
        text=pl.when(FIRST_ROWS).then("channel").otherwise(pl.concat_str("channel", "id", separator=" "))
    )
    assert run(data, "--slice-column", "channel", "--redact").status != 2
    assert pl.read_parquet("audit/rows.parquet")["id"].equals(data["id"])


def test_texts_among_logged_predictions_and_strata_stay_out(run):
    slipped = pl.when(FIRST_ROWS).then(TEXT).otherwise("label")
    data = swapped(200, 4).with_columns(said=slipped, group=slipped, label=pl.when(~FIRST_ROWS).then("label"))
    told = run(data, "--prediction-column", "said", "--stratum-column", "group", "--redact")
    assert ("secret" in told.out + told.err, leaks("audit")) == (False, [])


def test_a_plain_baseline_whose_ids_are_texts_lends_none_to_a_redacted_run(here):
    baseline = auditor.calibrate(clean(400, 2).with_columns(id=TEXT), **LOGGED)
    assert leaks(auditor.audit(swapped(200, 4), baseline=baseline, redact=True, no_pdf=True).folder) == []


def test_whatever_uses_a_redacted_baseline_is_redacted_unless_told_otherwise(here):
    clean(400, 2).with_columns(id=TEXT).write_parquet("held.parquet")
    swapped(200, 4).write_parquet("data.parquet")
    clean(200, 4).drop("label").write_parquet("new.parquet")
    command("calibrate", "--calibration", "held.parquet", *COLUMNS, "--redact")
    command("calibrate", "--calibration", "held.parquet", *COLUMNS, "--alpha", "0.2")
    run = ["run", "data.parquet", "--baseline", "baseline", "--no-pdf", "--out"]
    told = [command(*run, "audit"), command("explain", "audit", "s4-0")]
    told.append(command("sample", "new.parquet", "--baseline", "baseline", "--rows", "20"))
    assert leaks("baseline", "audit", "to-label.xlsx") == []
    assert not any(each.status == 2 or "secret" in each.out + each.err for each in told)
    with pytest.raises(ValueError, match="withheld"):
        auditor.load("baseline").predict(clean(5, 4).with_columns(logits=TEXT))
    command(*run, "open", "--no-redact")
    assert leaks("open")


@pytest.mark.parametrize("redacted", [False, True])
def test_a_baseline_of_an_earlier_format_is_known_as_redacted_by_its_texts(here, redacted):
    folder = auditor.calibrate(clean(400, 2), redact=redacted, **LOGGED)
    info = json.loads((folder / "baseline.json").read_text()) | {"format_version": 2}
    del info["redacted"]
    (folder / "baseline.json").write_text(json.dumps(info))
    (folder / "baseline.sha256").write_text(file_sha256(folder / "baseline.json"))
    assert auditor.audit(clean(100, 4), baseline=folder, no_pdf=True).record.settings["redact"] == redacted


def test_an_unredacted_baseline_or_audit_that_is_kept_is_named(run, here):
    clean(400, 2).write_parquet("held.parquet")
    calibrate = ["calibrate", "--calibration", "held.parquet", *COLUMNS]
    command(*calibrate)
    for alpha in ("0.1", "0.2"):
        assert command(*calibrate, "--alpha", alpha, "--redact").out.count("is not redacted") == 1
    told = [run(clean(60, 4), *options).err for options in ([], ["--redact"], ["--redact"])]
    assert ["is not redacted" in each for each in told] == [False, True, False]
    assert {path.parts[1] for path in leaks("baseline", "audit")} == {"earlier"}


def test_a_stray_cell_of_the_split_column_is_withheld(here):
    clean(600, 3).with_columns(split=pl.Series(["val"] * 300 + ["my secret"] + ["test"] * 299)).write_parquet(
        "all.parquet"
    )
    options = ["--calibration", "all.parquet", "--split", "test", "--out", "audit", "--no-pdf", "--redact"]
    done = command("run", "all.parquet", *COLUMNS, *options)
    assert (done.status, "secret" in done.out + done.err, leaks("audit")) == (0, False, [])
    assert command("verify", "audit").status == 0


def test_a_note_on_logged_predictions_does_not_name_a_withheld_class(here):
    sentence = "my secret card was stolen today in Paris"
    rows = tickets(120, 1).with_columns(label=pl.when(FIRST_ROWS).then(pl.lit(sentence)).otherwise("label"))
    rows = rows.with_columns(said=pl.col("label").str.to_uppercase())
    encoder = tiny_checkpoint(here / "encoder", head=False)
    auditor.audit(rows, encoder=encoder, prediction_column="said", redact=True, out="audit", no_pdf=True)
    assert leaks("audit") == []


def test_a_conflict_between_review_sheets_does_not_name_their_tab(run):
    run(swapped(300, 4), "--redact")
    for index in range(2):
        book = openpyxl.load_workbook("audit/review.xlsx")
        tab, head = next((tab, row) for tab in book for row in tab.rows if DECISION in [cell.value for cell in row])
        first = {cell.value: cell.offset(row=1) for cell in head}
        first[DECISION].value, tab.title = (KEEP, OUT_OF_SCOPE)[index], "secret tab"
        book.save(f"{index}.xlsx")
    done = [command("review", "audit", f"{index}.xlsx", "--out", "corrected.parquet") for index in range(2)]
    assert ([each.status for each in done], "secret" in done[1].err) == ([0, 2], False)


@pytest.mark.parametrize("redacted_first", [True, False])
def test_a_comparison_withholds_a_class_that_one_of_its_audits_withholds(here, redacted_first):
    sentence = pl.lit("a secret that was pasted in where the label of the row should have been")
    pasted = [pl.when(FIRST_ROWS).then(sentence).otherwise(name).alias(name) for name in ("label", "said")]
    rows, encoder = answered(300, 3).with_columns(pasted), tiny_checkpoint(here / "encoder", head=False)
    options = {"encoder": encoder, "answer_column": "said", "require": "recall[*]>=50%", "no_pdf": True}
    audits = [
        auditor.audit(rows, **options, redact=redact, out=f"audit-{redact}")
        for redact in (redacted_first, not redacted_first)
    ]
    auditor.compare(*audits, out="comparison", no_pdf=True)
    assert leaks("audit-False") != []
    assert leaks("audit-True", "comparison") == []
    assert pl.read_parquet("comparison/flipped.parquet").is_empty()
    assert command("verify", "comparison").out.startswith("VERIFIED")


@pytest.mark.slow
def test_a_statement_withholds_a_class_that_may_be_text_and_matches_no_placeholders(here):
    sentence = pl.lit("a secret that was pasted in where the label of the row should have been")
    pasted = [pl.when(FIRST_ROWS).then(sentence).otherwise(name).alias(name) for name in ("label", "said")]
    encoder = tiny_checkpoint(here / "encoder", head=False)
    options = {"encoder": encoder, "answer_column": "said", "require": "recall[*]>=50%", "no_pdf": True}
    audits = [
        auditor.audit(answered(300, seed).with_columns(pasted), **options, redact=seed > 3, period=f"2026-0{seed}")
        for seed in (3, 4, 5)
    ]
    statement = auditor.pool(audits, no_pdf=True)
    assert leaks(audits[0].folder) != [] and leaks("statement") == []
    assert [each.periods for each in statement.class_figures if each.periods] == [["2026-03"], ["2026-04"], ["2026-05"]]
    assert command("verify", "statement").out.startswith("VERIFIED")
