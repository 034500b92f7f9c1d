"""`review` with a recheck's sheet, and how a rechecked audit shows its rows."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from auditor.auditing.evidence.rows import read_evidence
from auditor.report.capacity import SCREEN
from auditor.report.listed_rows import ListedRows
from support.worlds import CLASSES, TAGS, checks, clean, command, offered, refused, swapped, tagged

DATA = swapped(300, 5).drop("planted")
PLACES = {name: place for place, name in enumerate(CLASSES)}


def labels_of(source, column="label"):
    table = source if isinstance(source, pl.DataFrame) else pl.read_parquet(source)
    return dict(table.select("id", column).rows())


GIVEN, TRUTH = labels_of(DATA), labels_of(clean(300, 5))


def draw(name="recheck.csv", rows=60, folder="audit"):
    """Draw a recheck, and return its ids in order."""
    assert command("sample", folder, "--rows", rows, "--out", name).status == 0
    return {".csv": pl.read_csv, ".parquet": pl.read_parquet, ".xlsx": pl.read_excel}[Path(name).suffix](name)["id"]


def answer(ids, answers=TRUTH, name="recheck.csv", save_as=None):
    """Fill in these rows of a sheet and clear the others. Return the answers by id."""
    given, out = {row_id: answers[row_id] for row_id in ids}, save_as or name
    if name.endswith(".xlsx"):
        book = openpyxl.load_workbook(name)
        for row_id, _, label, *_ in book.active.iter_rows(min_row=2):
            label.value = given.get(row_id.value)
        book.save(out)
    else:
        sheet = pl.read_csv(name) if name.endswith(".csv") else pl.read_parquet(name)
        sheet = sheet.with_columns(label=pl.Series([given.get(row_id) for row_id in sheet["id"]]))
        sheet.write_csv(out) if name.endswith(".csv") else sheet.write_parquet(out)
    return given


def decide(labels):
    """Give those of these rows that are in review.xlsx their label, in filled.xlsx. Return them."""
    book, decided = openpyxl.load_workbook("audit/review.xlsx"), {}
    heads, *rows = book["Review"].values
    for number, row in enumerate(rows, 2):
        if (row_id := row[heads.index("ID")]) in labels:
            decided[row_id] = book["Review"].cell(number, heads.index("Other label") + 1, labels[row_id]).value
    book.save("filled.xlsx")
    return decided


def review(*arguments):
    done = command("review", *arguments)
    assert done.status == 0, done.err
    return " ".join((done.out + done.err).split())


def remaining(told):
    """The number of other labels, and how many of them are wrong: the estimate and both bounds."""
    numbers = re.search(r"Of the (\d+) other labels, an estimated (\d+) .*? interval (\d+) to (\d+)\)", told)
    return tuple(map(int, numbers.groups()))


@pytest.fixture
def audited(audit, here):
    DATA.write_parquet("may.parquet")
    return audit("may.parquet")


def test_either_audit_gives_the_trusted_labels_in_the_files_type(audit, here):
    numbered = DATA.with_columns(pl.col("label").replace_strict(PLACES, return_dtype=pl.Int8))
    numbered.write_parquet("may.parquet")
    audit("may.parquet")
    trusted = answer(draw("recheck.xlsx"), name="recheck.xlsx")
    quality = audit("may.parquet", labels="recheck.xlsx", out="rechecked").label_quality
    expected = numbered.with_columns(
        label=pl.Series([PLACES[each] for each in (GIVEN | trusted).values()], dtype=pl.Int8)
    )
    overturned = sum(GIVEN[row_id] != label for row_id, label in trusted.items())
    totals = round(300 * quality.error_rate), np.floor(300 * quality.low), np.ceil(300 * quality.high)
    for folder in ("audit", "rechecked"):
        told = review(folder, "recheck.xlsx")
        assert pl.read_parquet("may-corrected.parquet").equals(expected)
        assert f"60 rows rechecked. Labels upheld: {60 - overturned}. Corrected: {overturned}." in told
        assert remaining(told) == (240, *(max(total - overturned, 0) for total in totals))


@pytest.mark.slow
def test_python_takes_tables(audit, here):
    result = audit(DATA.drop("label"), labels=DATA.select("id", "label"))
    sheet = pl.read_parquet(auditor.sample(result, rows=40, out="recheck.parquet"))
    sheet = sheet.with_columns(label=pl.col("id").replace_strict(TRUTH))
    assert labels_of(auditor.review(result, sheet)) == GIVEN | labels_of(sheet)
    with refused("labels_not_given"):
        auditor.review(result.folder, sheet, data=DATA.drop("label"))


@pytest.mark.parametrize(
    "order", [("filled.xlsx", "recheck.csv"), pytest.param(("recheck.csv", "filled.xlsx"), marks=pytest.mark.slow)]
)
def test_a_recheck_overrides_a_review_and_the_next_audit_counts_both(audited, audit, order):
    trusted, decided = answer(draw()), decide(dict.fromkeys(GIVEN, "other"))
    overridden = sum(trusted.get(row_id, "other") != "other" for row_id in decided)
    review("audit", order[0])
    assert f"overrides the review sheet's decision on {overridden} rows" in review("audit", order[1])
    expected = GIVEN | decided | trusted
    assert labels_of("may-corrected.parquet") == expected
    amendment = audit("may-corrected.parquet", out="again").amendment
    assert (amendment.changed, amendment.by_recheck, amendment.reviewed) == (
        sum(GIVEN[row_id] != label for row_id, label in expected.items()),
        sum(GIVEN[row_id] != label for row_id, label in trusted.items()),
        len(decided.keys() - trusted.keys()),
    )


@pytest.mark.slow
def test_a_review_sheet_fits_the_audit_that_was_run_again_with_a_recheck(audited, audit):
    decided, ids = decide(dict.fromkeys(GIVEN, "other")), draw()
    half = answer(ids[:30])
    audit("may.parquet", labels="recheck.csv")
    assert "The audit was run with recheck.csv" in review("audit", "filled.xlsx")
    assert labels_of("may-corrected.parquet") == GIVEN | decided | half
    whole = answer(ids)
    assert command("review", "audit", "filled.xlsx").kind == "labels_changed"
    review("audit", "recheck.csv")
    assert labels_of("may-corrected.parquet") == GIVEN | decided | whole


@pytest.mark.slow
def test_a_corrected_file_stays_amended_and_can_be_rechecked_anew(audited, audit):
    corrected = GIVEN | answer(draw())
    review("audit", "recheck.csv")
    assert ("labels_amended",) in checks(audit("may-corrected.parquet", out="again"))
    assert command("review", "again", "recheck.csv").kind == "first_labels_changed"
    trusted = answer(draw("second.csv", folder="again"), name="second.csv")
    again = audit("may-corrected.parquet", labels="second.csv", out="again")
    assert ("labels_amended",) in checks(again) and again.label_quality.rechecked == 60
    review("again", "second.csv", "--out", "twice.parquet")
    assert labels_of("twice.parquet") == corrected | trusted
    changed = sum(GIVEN[row_id] != label for row_id, label in (corrected | trusted).items())
    assert audit("twice.parquet", out="third").amendment.by_recheck == changed


@pytest.mark.slow
def test_a_further_recheck_adds_to_the_first(audited, audit):
    first = answer(draw())
    audit("may.parquet", labels="recheck.csv", out="rechecked")
    second = answer(draw("second.csv", 300, "rechecked"), name="second.csv")
    assert "estimated" not in review("audit", "second.csv", "--out", "alone.parquet")
    assert labels_of("alone.parquet") == GIVEN | second
    assert "Every first label was rechecked" in review("rechecked", "second.csv")
    assert labels_of("may-corrected.parquet") == first | second == TRUTH


@pytest.mark.slow
def test_copies_that_differ_are_refused_until_an_audit_lets_them_vote(audited, audit):
    ids = draw()
    wrong = next(row_id for row_id in ids if GIVEN[row_id] != TRUTH[row_id])
    trusted = answer(ids, save_as="ann.csv")
    answer(ids, TRUTH | {wrong: "other"}, save_as="bob.csv")
    review("audit", "ann.csv")
    assert command("review", "audit", "bob.csv").kind == "sheets_conflict"
    audit("may.parquet", labels=["ann.csv", "bob.csv"])
    assert "tied on 1 row" in review("audit", "bob.csv")
    assert labels_of("may-corrected.parquet") == GIVEN | trusted | {wrong: GIVEN[wrong]}


def test_unclear_labels_and_sheets(audited, baseline):
    ids = draw()
    assert command("review", "audit", "recheck.csv").kind == "recheck_without_labels"
    typed = TRUTH | {ids[0]: "(No class fits)", ids[1]: "Fraud", ids[2]: " LOGIN", ids[3]: "?"}
    trusted = answer(ids[:20], typed) | {ids[0]: None, ids[2]: "login", ids[3]: GIVEN[ids[3]]}
    refusal = command("review", "audit", "recheck.csv")
    assert (refusal.kind, refusal.error.values["line"]) == ("unknown_class", 2)
    assert not Path("may-corrected.parquet").exists()
    (with_new_class,) = offered(refusal)
    assert "unchanged by the recheck: 41 rows" in review(*with_new_class[1:])
    assert labels_of("may-corrected.parquet") == GIVEN | trusted

    DATA.drop("label").write_parquet("unlabelled.parquet")
    assert command("sample", "unlabelled.parquet", "--baseline", baseline, "--rows", 9, "--out", "new.xlsx").status == 0
    DATA.select("id", "label").write_csv("labels.csv")
    for name in ("new.xlsx", "labels.csv"):
        refusal = command("review", "audit", name)
        assert (refusal.kind, "--labels" in refusal.err) == ("not_a_recheck", True)
    pl.read_csv("recheck.csv").drop("weight").write_csv("cut.csv")
    assert command("review", "audit", "cut.csv").kind == "sample_without_weights"


@pytest.mark.slow
def test_a_sheet_of_other_rows_is_refused(audited, audit):
    answer(draw())
    DATA.head(299).write_parquet("june.parquet")
    audit("june.parquet", out="june")
    assert command("review", "june", "recheck.csv").kind == "sample_of_other_rows"


def test_no_text_gets_out_of_a_redacted_audit(audit, here):
    pasted = DATA.with_columns(label=pl.when(pl.int_range(pl.len()) == 0).then("text").otherwise("label"))
    pasted.write_parquet("may.parquet")
    audit("may.parquet", redact=True)
    ids, first_id = draw(rows=300), DATA["id"][0]
    answer(ids, TRUTH | {DATA["id"][1]: DATA["text"][0]})
    refusal = command("review", "audit", "recheck.csv")
    assert (refusal.kind, "secret" in refusal.err) == ("unknown_class", False)
    answer(ids)
    assert "secret" not in review("audit", "recheck.csv")
    assert pl.read_parquet("may-corrected.parquet").rows() == list(TRUTH.items())
    answer(ids, TRUTH | {first_id: DATA["text"][0]})
    assert "secret" not in review("audit", "recheck.csv", "--out", "upheld.parquet")
    assert "secret" not in str(pl.read_parquet_metadata("upheld.parquet")["confide-audit-decisions"])


@pytest.mark.slow
def test_a_blank_of_a_joined_sample_gets_its_label_and_its_weight(audit, baseline, here):
    DATA.drop("label").write_parquet("may.parquet")
    options = ["--baseline", baseline, "--require", "recall[cards]>=80%", "--rows", 150, "--out", "first.csv"]
    assert command("sample", "may.parquet", *options).status == 0
    sample = pl.read_csv("first.csv")
    first, blank = answer(sample["id"][1:], GIVEN, "first.csv"), sample["id"][0]
    audit("may.parquet", labels="first.csv")
    trusted = answer(draw())
    Path("first.csv").rename("moved.csv")
    assert "--labels" in command("review", "audit", "recheck.csv").err
    others, _, low, high = remaining(review("audit", "recheck.csv", "--labels", "moved.csv"))
    assert others == 90 and low <= sum(TRUTH[row_id] != label for row_id, label in (first | trusted).items()) <= high
    assert labels_of("may-corrected.parquet") == dict.fromkeys(GIVEN) | first | trusted
    assert labels_of("may-corrected.parquet", "weight")[blank] == pytest.approx(sample["weight"][0])
    assert audit("may-corrected.parquet", weight_column="weight", out="again").counts.labelled == 150


def test_votes_become_one_row_each_with_the_majority_or_the_trusted_label(audit, here):
    """Ann, whose rows come first, is outvoted on the first ten rows. On the next five Bob and she are tied."""
    numbered, index = DATA.with_columns(pl.col("label").replace_strict(PLACES)), pl.int_range(pl.len())
    ann = numbered.with_columns(label=pl.when(index < 15).then((pl.col("label") + 1) % 6).otherwise("label"))
    voters = {"ann": ann, "bob": numbered, "cat": numbered.head(10)}
    pl.concat(rows.with_columns(annotator=pl.lit(name)) for name, rows in voters.items()).write_parquet("may.parquet")
    audit("may.parquet")
    trusted = answer(draw())
    assert "blank or tied: 5." in review("audit", "recheck.csv")
    expected = pl.Series([PLACES[label] for label in (GIVEN | trusted).values()])
    assert pl.read_parquet("may-corrected.parquet").equals(numbered.with_columns(label=expected))


@pytest.mark.slow
def test_several_labels_a_row_are_replaced_and_open_ones_answered(audit_tags, here):
    true = tagged(300, 3)
    truth, index = labels_of(true, "labels"), pl.int_range(pl.len())
    cells = {name: pl.col("labels").list.contains(name) for name in TAGS}
    cells[TAGS[0]] &= index % 2 == 0
    cells[TAGS[1]] = pl.when(index % 3 > 0).then(cells[TAGS[1]])
    first = true.with_columns(labels=pl.struct(**cells))
    first.write_parquet("may.parquet")
    audit_tags("may.parquet")
    ids = draw("recheck.parquet")
    answer(ids, truth, "recheck.parquet")
    told = review("audit", "recheck.parquet")
    given = labels_of(first, "labels")
    trusted = {row_id: {name: name in truth[row_id] for name in TAGS} for row_id in ids}
    assert labels_of("may-corrected.parquet", "labels") == given | trusted
    overturned = {row_id for row_id in ids if given[row_id][TAGS[0]] != trusted[row_id][TAGS[0]]}
    assert f"Corrected: {len(overturned)}." in told
    rechecked = audit_tags("may.parquet", labels="recheck.parquet")
    assert {row.id for row in read_evidence(rechecked.folder) if row.recheck == "overturned"} == overturned


def test_a_rechecked_audit_shows_trusted_labels_and_asks_about_no_settled_row(audited, audit):
    ids, queued = draw(), {row.id for row in read_evidence(audited.folder) if row.queue}
    suspects = audited.to_frame().filter(pl.col("flags").list.contains("suspect_label"))["id"]
    upheld = next(row_id for row_id in ids if row_id in suspects)
    trusted = answer(ids, TRUTH | {upheld: GIVEN[upheld]})
    result = audit("may.parquet", labels="recheck.csv")
    assert labels_of(result.to_frame().drop_nulls("trusted_weight"), "trusted_label") == trusted
    evidence = read_evidence(result.folder)
    assert all(row.trusted_label == trusted.get(row.id) for row in evidence)
    assert queued & trusted.keys() and not any(row.queue and row.id in trusted for row in evidence)
    overturned = {row_id for row_id, label in trusted.items() if label != GIVEN[row_id]}
    assert {row.id for row in evidence if row.recheck == "overturned"} == overturned
    assert {row.id for row in ListedRows(result, evidence, SCREEN).worst("suspect_label", 300)} == set(suspects) - {
        upheld
    }
    assert f"trusted label: <b data-search>{GIVEN[upheld]}</b>" in (result.folder / "report.html").read_text()
    assert re.search(f"Trusted label +{TRUTH[min(overturned)]}", command("explain", "audit", min(overturned)).out)
