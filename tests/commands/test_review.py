"""`review`, from a real audit to the corrected file."""

import json
import shlex
import shutil
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow.parquet as pq
import pytest

import auditor
from auditor.core.files import folder_hashes
from support.worlds import CLASSES, LOGGED, checks, clean, command, refused, swapped

DATA = swapped(300, 5).filter(pl.col("label") != "other")
"""No row has the last class, so the file does not show how to write it."""
PLACES = {name: place for place, name in enumerate(CLASSES)}
ANSWERS = [
    ("use suggested label", None),
    ("keep label", None),
    ("out of scope", None),
    (None, "OTHER"),
    ("ambiguous", None),
]


def fill(here, answers=ANSWERS, change=None):
    """Answer the sheet's first rows in filled.xlsx, and return those rows by head."""
    book = openpyxl.load_workbook(here / "audit" / "review.xlsx")
    tab = book["Review"]
    heads, *rows = tab.values
    for number, answer in enumerate(answers, 2):
        for head, value in zip(("Decision", "Other label"), answer, strict=True):
            tab.cell(number, heads.index(head) + 1, value)
    if change:
        change(tab)
    book.save(here / "filled.xlsx")
    return [dict(zip(heads, row, strict=True)) for row in rows[: len(answers)]]


def expected_classes(rows):
    changes = {rows[0]["ID"]: rows[0]["Suggested label"], rows[2]["ID"]: None, rows[3]["ID"]: "other"}
    return [changes.get(row_id, label) for row_id, label in DATA.select("id", "label").rows()]


@pytest.fixture
def audited(audit, here):
    DATA.write_parquet(here / "may.parquet")
    audit(here / "may.parquet")
    return here


def test_decisions_become_labels_and_nothing_else_changes(audited):
    rows = fill(audited)
    before = folder_hashes(audited)
    done = command("review", "audit", "filled.xlsx")
    assert done.status == 0, done.err
    assert pl.read_parquet("may-corrected.parquet").equals(DATA.with_columns(label=pl.Series(expected_classes(rows))))
    assert {name: digest for name, digest in folder_hashes(audited).items() if "corrected" not in name} == before
    flags = dict(pl.read_parquet("audit/rows.parquet").select("id", "flags").rows())
    flagged = [place for place, row in enumerate(rows) if flags[row["ID"]]]
    assert flagged
    assert f"5 rows reviewed. Flags confirmed: {len(set(flagged) - {1})} of {len(flagged)}." in done.out
    assert "Labels corrected: 2. Removed as out of scope: 1." in done.out
    fill(audited, [("keep label", None)] * len(ANSWERS))
    assert command("review", "audit", "filled.xlsx").status == 0
    assert pl.read_parquet("may-corrected.parquet").equals(DATA)


@pytest.mark.parametrize(
    ("spelling", "dtype", "options"),
    [
        (PLACES, pl.Int8, {}),
        (PLACES, pl.Float64, {}),
        ({name: str(place) for name, place in PLACES.items()}, pl.String, {}),
        ({name: name.upper() for name in CLASSES} | {"other": "other"}, pl.Categorical, {}),
        (
            {name: 10 + place for name, place in PLACES.items()},
            pl.Int64,
            {"label_map": {str(10 + p): n for n, p in PLACES.items()}},
        ),
    ],
)
def test_labels_keep_the_files_spelling_and_type(audit, here, spelling, dtype, options):
    def spelled(labels):
        return pl.Series([spelling.get(label) for label in labels]).cast(dtype)

    DATA.with_columns(label=spelled(DATA["label"])).write_parquet("may.parquet")
    audit("may.parquet", **options)
    rows = fill(here)
    assert command("review", "audit", "filled.xlsx", "--out", "new/labels.parquet").status == 0
    written = pl.read_parquet("new/labels.parquet")["label"]
    assert (written.dtype, written.to_list()) == (dtype, spelled(expected_classes(rows)).to_list())


def test_numbers_follow_hugging_face_metadata_across_files(audit, here):
    names = CLASSES[::-1]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}})}
    table = DATA.with_columns(pl.col("label").replace_strict({n: i for i, n in enumerate(names)})).to_arrow()
    (here / "may").mkdir()
    for start in (0, 100, 200):
        pq.write_table(table.slice(start, 100).replace_schema_metadata(metadata), f"may/{start:03}.parquet")
    audit("may")
    rows = fill(here)
    assert command("review", "audit", "filled.xlsx", "--out", "may/new.parquet").kind == "output_is_input"
    assert command("review", "audit", "filled.xlsx").status == 0
    written = pq.read_table("may-corrected.parquet")
    assert [None if n is None else names[n] for n in written["label"].to_pylist()] == expected_classes(rows)
    assert written.schema.metadata[b"huggingface"].decode() == metadata["huggingface"]


def test_a_file_without_labels_gains_the_column(audit, here):
    DATA.select("id", "text", "logits", "embedding").write_parquet("may.parquet")
    audit("may.parquet")
    (row,) = fill(here, [("use other label", "login")])
    assert command("review", "audit", "filled.xlsx").status == 0
    assert pl.read_parquet("may-corrected.parquet").drop_nulls("label").select("id", "label").rows() == [
        (row["ID"], "login")
    ]


def test_a_redacted_audit_gives_no_text(audit, here):
    DATA.write_parquet("may.parquet")
    audit("may.parquet", redact=True)
    rows = fill(here)
    assert "ids and labels only" in command("review", "audit", "filled.xlsx").out
    assert pl.read_parquet("may-corrected.parquet").rows() == list(zip(DATA["id"], expected_classes(rows), strict=True))


def test_nothing_is_written_over_or_into_what_the_audit_rests_on(audited, baseline):
    fill(audited)
    DATA.write_parquet("june.parquet")
    (audited / "link.parquet").symlink_to("may.parquet")
    before = folder_hashes(audited)
    inputs = ["may.parquet", "link.parquet", "audit/rows.parquet", "audit/new.parquet", baseline / "new.parquet"]
    others = {
        "june.parquet": "output_exists",
        "filled.xlsx": "output_not_parquet",
        "june.parquet/new.parquet": "cannot_write",
    }
    for out, kind in (dict.fromkeys(inputs, "output_is_input") | others).items():
        done = command("review", "audit", "filled.xlsx", "--out", out)
        assert (done.status, done.kind) == (2, kind), done.err
    assert folder_hashes(audited) == before


def test_a_sheet_or_data_that_no_longer_fits_is_refused(audited, audit):
    def refusal(folder="audit"):
        done = command("review", folder, "filled.xlsx")
        assert done.status == 2
        return done

    def sort_one_column(tab):
        tab["C2"], tab["C3"] = tab["C3"].value, tab["C2"].value

    fill(audited, [])
    assert refusal().kind == "no_decisions"
    fill(audited, change=sort_one_column)
    assert refusal().kind == "cells_out_of_place"
    fill(audited, change=lambda tab: tab.cell(3, 5, "login"))
    assert refusal().error.values["shown"].values == ["login"]
    fill(audited)
    DATA.reverse().write_parquet("may.parquet")
    assert refusal().kind == "data_changed"
    audit("may.parquet", out="later")
    assert refusal("later").kind == "sheet_of_another_audit"
    assert not (audited / "may-corrected.parquet").exists()
    DATA.write_parquet("moved.parquet")
    assert command("review", "audit", "filled.xlsx", "--data", "moved.parquet").status == 0


@pytest.mark.slow
def test_a_sheet_fits_the_same_audit_run_again_with_a_baseline_of_its_own(here):
    DATA.write_parquet("may.parquet")
    clean(400, 2).write_parquet("trusted.parquet")
    for out in ("audit", "again"):
        auditor.audit("may.parquet", calibration="trusted.parquet", out=out, no_pdf=True, **LOGGED)
    fill(here, [("keep label", None)])
    done = command("review", "again", "filled.xlsx")
    assert done.out.startswith("1 row reviewed"), done.err


def test_accepting_the_suggestions_gives_no_pass_and_keeps_the_fail_on_page_one(audited, audit):
    suggested = pl.read_parquet("audit/evidence.parquet").drop_nulls("queue")["suggested_label"]
    fill(audited, [("use suggested label" if each else None, None) for each in suggested])
    told = command("review", "audit", "filled.xlsx").out
    assert "kept the label in 0 rows" in " ".join(told.split()) and "at fault" not in told
    (draw,) = [shlex.split(line)[1:] for line in told.splitlines() if line.startswith("  confide-audit ")]
    assert command(*draw).out.startswith("Wrote audit-recheck.xlsx: a recheck")
    again = audit("may-corrected.parquet", out="again")
    amendment, changed = again.amendment, suggested.count()
    assert (again.verdict, amendment.verdict, amendment.changed, amendment.to_suggestion) == (
        "inconclusive",
        "fail",
        changed,
        changed,
    )
    page_one = (audited / "again/report.html").read_text().partition('id="classes"')[0]
    assert f"{changed} of them, {changed} to what that audit suggested" in page_one
    assert "was fail" in page_one
    assert command("verify", "again").out.startswith("VERIFIED")


def test_upheld_labels_put_the_fault_on_the_model(audited, audit):
    fill(audited, [("keep label", None)] * 20)
    assert command("review", "audit", "filled.xlsx").status == 0
    again = audit("may-corrected.parquet", out="again")
    assert (again.verdict, again.stories[0].cause, ("labels_amended",) in checks(again)) == ("fail", "model", False)


@pytest.mark.slow
def test_an_earlier_releases_blind_audit_is_reviewed_verified_rendered_and_rechecked(here):
    shutil.copytree(Path(__file__).parents[1] / "stored/blind-sheet-2", here, dirs_exist_ok=True)
    book, moved = openpyxl.load_workbook("audit/review.xlsx"), ("--data", "may.parquet")
    heads, *rows = book["Review"].values
    assert heads == ("No.", "ID", "Text", "Your label", "Decision", "Comment", "Key")
    given = dict(pl.read_parquet("may.parquet").select("id", "label").rows())
    assert given[rows[0][1]] != "other"
    for number, row in enumerate(rows, 2):
        book["Review"].cell(number, 4, "other" if number == 2 else given[row[1]])
    book.save("audit/review.xlsx")
    assert command("review", "audit", "audit/review.xlsx", *moved).status == 0
    assert dict(pl.read_parquet("may-corrected.parquet").select("id", "label").rows()) == given | {rows[0][1]: "other"}
    assert command("report", "audit", "--no-pdf").status == 0
    assert command("verify", "audit", *moved).out.startswith("VERIFIED")
    assert command("sample", "audit", "--rows", 20, "--out", "recheck.csv", *moved).status == 0
    options = {"logits_column": "logits", "classes": CLASSES, "no_pdf": True, "out": "again"}
    pl.read_csv("recheck.csv").with_columns(label=pl.col("id").replace_strict(given)).write_csv("recheck.csv")
    assert auditor.audit("may.parquet", labels="recheck.csv", **options).label_quality.rechecked == 20


def test_blind_is_refused_and_no_other_option_is_suggested(here):
    with refused("unknown_setting") as refusal:
        auditor.audit("may.parquet", blind=True)
    errors = [str(refusal.value), command("run", "may.parquet", "--blind").err]
    Path("confide-audit.toml").write_text("blind = true")
    errors.append(command("run", "may.parquet").err)
    assert all("blind" in error and "recheck" in error and "baseline" not in error for error in errors)


@pytest.mark.parametrize("numbered", [False, True])
def test_a_reviewer_can_name_a_class_that_the_model_lacks(audit, here, numbered):
    DATA.with_columns(pl.col("label").replace_strict(PLACES) if numbered else "label").write_parquet("may.parquet")
    audit("may.parquet")
    (row,) = fill(here, [("new class", "Fraud")])
    assert "Classes that the model lacks: Fraud" in command("review", "audit", "filled.xlsx").out
    expected = dict(DATA.select("id", "label").rows()) | {row["ID"]: "Fraud"}
    assert dict(pl.read_parquet("may-corrected.parquet").select("id", "label").rows()) == expected
