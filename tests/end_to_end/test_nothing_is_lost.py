"""No command deletes or overwrites what it did not write, drops a control, or shows an edited result."""

import csv
import json
import os
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import polars as pl
import pyarrow.parquet as pq
import pytest

from auditor.commands.review.merging import DECISIONS_KEY
from auditor.core.configuration import load_settings
from auditor.core.files import folder_hashes
from auditor.exporter import cache as export_cache
from auditor.runner import row_cache as row_store
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, TAGS, clean, command, offered, swapped, tagged

LOGGED = ("--logits-column", "logits", "--classes", ",".join(CLASSES))
MAY = swapped(400, 3)


def next_command(done):
    assert done.status == 0, done.err
    return shlex.split(done.out.partition("Next: ")[2])[1:]


@pytest.fixture
def model(here):
    clean(300, 1).select("id", "text", "label").write_parquet("trusted.parquet")
    clean(100, 2).select("id", "text").write_parquet("new.parquet")
    return tiny_checkpoint(here / "model", classes=CLASSES)


def test_a_full_cache_removes_only_its_own_files(here, model, monkeypatch):
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(here / "shared"))
    monkeypatch.setattr(export_cache, "MOST_BYTES", 0)
    monkeypatch.setattr(row_store, "MOST_BYTES", 2**20)
    hashed = f"exports/{'ab' * 16}"
    for name in ("exports/january/a", "exports/january.json", f"{hashed}/a", "rows/2025.parquet", "rows/a.1.rows"):
        (path := here / "shared" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    for path in (here / "shared").rglob("*"):
        os.utime(path, (0, 0))
    before = folder_hashes(here / "shared")
    assert command("calibrate", "--model", model, "--calibration", "trusted.parquet").status == 0
    assert command("predict", "new.parquet", "--baseline", "baseline").status == 0
    assert before.items() < folder_hashes(here / "shared").items()
    assert (here / "shared" / "rows" / row_store.DATABASE_FILE).exists()


def test_a_user_without_a_home_folder_needs_only_to_name_the_cache(model, monkeypatch):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr(Path, "home", no_home)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert command("calibrate", "--model", model, "--calibration", "trusted.parquet").status == 0
    monkeypatch.delenv("CONFIDE_AUDIT_CACHE")
    refusal = command("predict", "new.parquet", "--baseline", "baseline")
    assert refusal.status == 2 and "CONFIDE_AUDIT_CACHE" in refusal.err


def test_another_programs_partial_files_stay(audit, here):
    (theirs := here / "audit" / ".partial" / "download.parquet").parent.mkdir(parents=True)
    theirs.write_text("half")
    audit(MAY)
    assert list(theirs.parent.iterdir()) == [theirs]


def test_no_output_passes_through_an_owner_only_folder(audit, monkeypatch):
    """On Windows a file keeps the access list of the folder that it was made in, and 0o700 gives an owner-only one."""
    modes, replace = [], Path.replace

    def watched(source, target):
        modes.append(source.parent.stat().st_mode)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    folder = audit(MAY).folder
    assert set(modes) == {folder.stat().st_mode}


def fill(name, labels):
    """Give the sheet's rows at these places the labels, and return the labels by id."""
    book = openpyxl.load_workbook("audit/review.xlsx")
    heads, *rows = book["Review"].values
    for place, label in labels.items():
        book["Review"].cell(place + 2, heads.index("Other label") + 1, label)
    book.save(name)
    return {rows[place][heads.index("ID")]: label for place, label in labels.items()}


def labels_of(path):
    table = pl.read_parquet(path)
    return dict(table.select("id", pl.col("labels").list.sort() if "labels" in table else "label").rows())


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize("second", ["bob.xlsx", "ann.xlsx"])
def test_the_sheets_of_two_reviewers_add_up(audit, here, second, redact):
    MAY.write_parquet("may.parquet")
    audit("may.parquet", redact=redact)
    given, decided = labels_of("may.parquet"), {}
    for name, places in (("ann.xlsx", range(4)), (second, range(3, 7))):
        decided |= fill(name, dict.fromkeys(places, "other"))
        assert command("review", "audit", name).status == 0
    assert labels_of("may-corrected.parquet") == given | decided
    if not redact:
        amendment = audit("may-corrected.parquet", out="again").amendment
        assert (amendment.reviewed, amendment.changed) == (7, sum(given[name] != "other" for name in decided))


def test_sheets_with_several_labels_a_row_add_up(audit_tags, here):
    table = tagged(600, 3, invisible=0.5)
    table.write_parquet("may.parquet")
    audit_tags("may.parquet")
    decided = {}
    for name, place in (("ann.xlsx", 0), ("bob.xlsx", 1)):
        decided |= fill(name, {place: f"{TAGS[2]}, {TAGS[3]}"})
        assert command("review", "audit", name).status == 0
    assert labels_of("may-corrected.parquet") == labels_of("may.parquet") | dict.fromkeys(decided, TAGS[2:4])


@pytest.mark.parametrize("redact", [False, True])
def test_reviewers_who_disagree_are_refused_and_a_revised_sheet_keeps_the_earlier_file(audit, here, redact):
    MAY.write_parquet("may.parquet")
    audit("may.parquet", redact=redact)
    given, ann, bob = (
        labels_of("may.parquet"),
        fill("ann.xlsx", {0: "other", 1: "other"}),
        fill("bob.xlsx", {0: "login"}),
    )
    assert command("review", "audit", "ann.xlsx").status == 0
    (alone,) = offered(command("review", "audit", "bob.xlsx"))
    assert command(*alone).status == 0
    assert (labels_of("may-corrected.parquet"), labels_of(alone[-1])) == (given | ann, given | bob)
    fill("ann.xlsx", {0: "login"})
    assert command("review", "audit", "ann.xlsx").status == command("review", "audit", "bob.xlsx").status == 0
    (kept,) = here.glob("*.kept")
    assert (labels_of("may-corrected.parquet"), labels_of(kept)) == (given | ann | bob, given | ann)


def test_a_corrected_file_that_does_not_list_its_decisions_is_not_replaced(audit, here):
    MAY.write_parquet("may.parquet")
    audit("may.parquet")
    fill("ann.xlsx", {0: "other"})
    assert command("review", "audit", "ann.xlsx").status == 0
    table = pq.read_table("may-corrected.parquet")
    metadata = {key: value for key, value in table.schema.metadata.items() if key != DECISIONS_KEY}
    pq.write_table(table.replace_schema_metadata(metadata), "may-corrected.parquet")
    (alone,) = offered(command("review", "audit", "ann.xlsx"))
    assert command(*alone).status == 0 and pq.read_table("may-corrected.parquet").equals(table)


def test_tuning_again_keeps_what_the_user_added_to_the_settings(here):
    clean(900, 1).write_parquet("trusted.parquet")
    tune = ("tune", "--calibration", "trusted.parquet", *LOGGED, "--k", 5, "--temperature", 1, "--out", "tuned")
    Path("confide-audit.toml").write_text('require = ["recall[cards]>=50%"]\nhistory = "history"\n')
    assert command(*tune).status == 0
    path = Path("tuned/confide-audit.toml")
    waiver = '[[waivers]]\ncheck = "label_swap"\nclass = "cards"\nreason = "Known"\nowner = "A"\nexpires = 2030-01-31\n'
    added = f'max_error = 0.1\nseverity = {{label_noise = "fail"}}\n{waiver}'
    path.write_text(path.read_text().replace('require = ["', 'require = ["accuracy>=80%", "') + added)
    before = load_settings({}, path)
    calibrate = next_command(command(*tune))
    assert load_settings({}, path) == before and before.history == str(here / "history") and len(before.waivers) == 1
    assert command(*calibrate).status == 0
    frozen = json.loads(Path("baseline/baseline.json").read_text())
    assert (frozen["require"], frozen["method"]["max_error"]) == (["accuracy>=80%", "recall[cards]>=50%"], 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["confide-audit.toml", "other rules.toml", "team/confide-audit.toml"])
def test_the_command_that_init_offers_reads_its_file(here, out):
    clean(600, 1).write_parquet("may june.parquet")
    run = next_command(command("init", "may june.parquet", *LOGGED, "--require", "accuracy>=99.9%", "--out", out))
    assert command(*run, "--no-pdf").status == 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("result.json", ["report", "audit", "--no-pdf"]),
        ("evidence.parquet", ["report", "audit", "--no-pdf"]),
        ("manifest.json", ["report", "audit", "--no-pdf"]),
        ("result.json", ["review", "audit", "ann.xlsx"]),
        ("rows.parquet", ["review", "audit", "ann.xlsx"]),
        ("result.json", ["explain", "audit", "s3-0"]),
        ("rows.parquet", ["explain", "audit", "s3-0"]),
    ],
)
def test_an_edited_audit_is_not_shown_or_used(audit, here, name, arguments):
    MAY.write_parquet("may.parquet")
    assert audit("may.parquet").verdict == "fail"
    fill("ann.xlsx", {0: "other"})
    path = here / "audit" / name
    shutil.copyfile(path, "original")
    if name == "result.json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"verdict": "pass"}))
    elif name == "manifest.json":
        path.unlink()
    else:
        pl.read_parquet(path).reverse().write_parquet(path)
    before = folder_hashes(here)
    refusal = command(*arguments)
    assert refusal.status == 2 and name in refusal.err and folder_hashes(here) == before
    shutil.copyfile("original", path)
    assert command(*arguments).status == 0


def test_a_truncated_file_of_the_folds_is_refused_by_name(here):
    MAY.write_parquet("may.parquet")
    command("run", "may.parquet", *LOGGED, "--no-pdf", "--out", "audit")
    for path in Path("audit/folds").iterdir():
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        refusal = command("explain", "audit", "s3-0")
        assert refusal.status == 2 and path.name in refusal.err
        path.write_bytes(whole)
    assert command("explain", "audit", "s3-0").status == 0


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_of_a_csv_sheet_is_a_formula_whatever_the_list_separator(baseline, here, separator):
    forms = ["hello;=1+1;x", "a\t@SUM(1)", 'a;"=1+1";', "list:\n\n- one\r+two", "a; =1", "a,=1", "=1", "plain"]
    texts = [f"{forms[row % len(forms)]} {row}" for row in range(200)]
    data = clean(200, 4).with_columns(text=pl.Series(texts), id=pl.lit("-a;=") + pl.col("id"))
    data.drop("label").write_parquet("new.parquet")
    assert command("sample", "new.parquet", "--baseline", baseline, "--rows", 200, "--out", "s.csv").status == 0
    with open("s.csv", newline="", encoding="utf-8-sig") as file:
        cells = [cell.strip('" ') for row in csv.reader(file, delimiter=separator) for cell in row]
    assert len(cells) > 200 and not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    sheet = pl.read_csv("s.csv")
    sheet.with_columns(label=data["label"].gather(sheet["text"].str.extract(r"(\d+)$").cast(int))).write_csv(
        "filled.csv"
    )
    command("run", "new.parquet", "--baseline", baseline, "--labels", "filled.csv", "--no-pdf", "--out", "audit")
    assert pl.read_parquet("audit/rows.parquet")["label"].equals(data["label"])


def test_junit_has_only_the_attributes_of_jenkins_schema(audit):
    """They are those of junit-10.xsd in the xunit plugin."""
    root = ElementTree.parse(audit(MAY).folder / "junit.xml").getroot()
    assert root.attrib.keys() <= {"name", "time", "tests", "failures", "errors"}
    assert int(root[0].get("skipped")) == len(root.findall(".//skipped"))
