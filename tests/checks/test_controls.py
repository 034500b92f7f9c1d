"""A rule or a promise holds until someone changes it, and then the report says so."""

import json
from xml.etree import ElementTree

import polars as pl
import pytest

import auditor
from auditor.core.files import file_sha256
from support.worlds import CLASSES, LOGGED, checks, clean, command, refused, swapped, with_a_wrong_favourite

RULES = ["accuracy>=90%", "recall[cards]>=80%"]
COLUMNS = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    out = tmp_path_factory.mktemp("approved") / "baseline"
    return auditor.calibrate(clean(1200, 2), out=out, require=RULES, max_error="5%", alpha=0.05, **LOGGED)


def frozen(folder):
    info = json.loads((folder / "baseline.json").read_text())
    return info["require"], info["method"]["max_error"], info["method"]["alpha"]


def renew(approved, **options):
    return auditor.calibrate(clean(1200, 3), supersedes=approved, reason="A new year", **LOGGED | options)


def page_one(audit):
    return (audit.folder / "report.html").read_text().partition('id="classes"')[0].replace("&gt;", ">")


def test_a_renewal_keeps_the_rules_and_the_promises(approved, here):
    renewed = renew(approved)
    assert frozen(renewed) == (RULES, 0.05, 0.05)
    audit = auditor.audit(swapped(900, 4), baseline=renewed, no_pdf=True)
    assert [each.status for each in audit.requirements] == ["broken"] * 3
    assert audit.lineage[0].changes == []


def test_page_one_names_each_change(approved, here):
    renewed = renew(approved, require=["accuracy>=85%", "precision[login]>=70%"], max_error="")
    assert frozen(renewed) == (["recall[cards]>=80%", "accuracy>=85%", "precision[login]>=70%"], None, 0.05)
    page = page_one(auditor.audit(clean(600, 4), baseline=renewed, no_pdf=True))
    assert "The rule accuracy>=90% became accuracy>=85%." in page
    assert "The rule precision[login]>=70% was added." in page
    assert "error limit for automated rows went from 5% to none." in page


def test_rules_are_dropped_only_when_asked(approved, here):
    renewed = renew(approved, require=["accuracy>=90%", ""])
    assert frozen(renewed)[0] == ["accuracy>=90%"]
    audit = auditor.audit(clean(600, 4), baseline=renewed, no_pdf=True)
    assert audit.lineage[0].changes == ["The rule recall[cards]>=80% was dropped."]


def test_a_baseline_that_is_made_again_in_its_folder_keeps_them_too(here):
    clean(900, 2).write_parquet("held.parquet")
    command("calibrate", "--calibration", "held.parquet", *COLUMNS, "--require", RULES[0], "--max-error", "5%")
    first = file_sha256(here / "baseline" / "baseline.json")
    told = command("calibrate", "--calibration", "held.parquet", *COLUMNS).out
    assert "Carried over from the baseline that it replaces: --require 'accuracy>=90%' --max-error 0.05" in told
    assert file_sha256(here / "baseline" / "baseline.json") == first


def test_a_carried_rule_for_a_class_that_has_gone_names_its_origin(approved, here):
    classes = [name.replace("cards", "plastic") for name in CLASSES]
    rows = clean(900, 3).with_columns(pl.col("label").replace("cards", "plastic"))
    options = LOGGED | {"classes": classes, "supersedes": approved, "reason": "Renamed"}
    with refused("carried_rule_does_not_fit"):
        auditor.calibrate(rows, **options)
    assert frozen(auditor.calibrate(rows, require=["", RULES[0]], **options))[0] == RULES[:1]


def test_the_rules_of_the_baseline_the_settings_file_and_the_run_add_up(approved, here):
    (here / "own.toml").write_text('require = ["coverage>=50%"]')
    audit = auditor.audit(swapped(900, 4), baseline=approved, config="own.toml", require="accuracy>=50%", no_pdf=True)
    assert [each.rule for each in audit.requirements][:4] == [*RULES, "coverage>=50%", "accuracy>=50%"]
    assert (audit.verdict, audit.unchecked_rules) == ("fail", [])


def test_rules_that_are_set_aside_warn_and_are_skipped_in_junit(approved, here):
    clean(2000, 4).write_parquet("month.parquet")
    audit = auditor.audit("month.parquet", baseline=approved, require=["accuracy>=0.9", ""], no_pdf=True)
    assert (audit.verdict, audit.unchecked_rules) == ("warn", RULES[1:])
    assert ("rules_set_aside",) in checks(audit, "warn")
    assert "This run did not check recall[cards]>=80%." in page_one(audit)
    case = ElementTree.parse(audit.folder / "junit.xml").find(".//testcase[@name='recall[cards]>=80%']/skipped")
    assert case.get("message") == "This run set the rule aside."
    assert command("verify", audit.folder).status == 0


def test_the_promise_of_automation_holds_on_all_rows_and_not_only_on_distinct_ones(here):
    baseline = auditor.calibrate(with_a_wrong_favourite(2000, 2), reference=clean(900, 1), max_error="5%", **LOGGED)
    month = with_a_wrong_favourite(3000, 4)
    decided = auditor.load(baseline).predict(month)
    automated = decided["automate"].to_numpy()
    assert (decided["predicted"] != month["label"]).filter(automated).sum() <= 0.05 * automated.sum()
