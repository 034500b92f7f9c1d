import json
import shutil

import pytest
from worlds import clean, command, swapped

from auditor.store import file_sha256


@pytest.fixture
def printed(here, baseline):
    """The hash that the run printed."""
    shutil.copytree(baseline, "baseline")
    swapped(200, 4).write_parquet("data.parquet")
    return command("run", "data.parquet", "--baseline", "baseline", "--out", "audit", "--no-pdf").out.split()[-1]


def test_an_untouched_audit_verifies(printed):
    verified = command("verify", "audit", "--expect", printed.upper())
    assert (verified.status, "verdict again: fail" in verified.out) == (0, True)


def test_every_changed_or_missing_output_is_named(printed, here):
    names = sorted(path.name for path in (here / "audit").glob("[!.m]*"))
    assert {"result.json", "rows.parquet", "evidence.parquet", "report.html", "junit.xml", "review.xlsx"} <= set(names)
    (here / "audit" / names[0]).unlink()
    for name in names[1:]:
        with (here / "audit" / name).open("ab") as file:
            file.write(b" ")
    verified = command("verify", "audit")
    assert verified.status == 1
    assert verified.out.splitlines()[1 : len(names) + 1] == [
        f"{names[0]} is missing.",
        *(f"{name} has changed." for name in names[1:]),
    ]


def test_changed_inputs_are_faults_and_absent_ones_are_told(printed, here):
    (here / "data.parquet").rename("moved.parquet")
    assert "the data is missing" in command("verify", "audit").out
    assert "verdict again" in command("verify", "audit", "--data", "moved.parquet").out
    clean(200, 4).write_parquet("data.parquet")
    (here / "baseline/reference.parquet").write_text("")
    verified = command("verify", "audit")
    assert verified.status == 1
    assert "not the data that was audited" in verified.out
    assert "reference.parquet has changed" in verified.out


def test_a_forgery_with_a_mended_manifest_is_shown_by_the_inputs_or_the_kept_hash(printed, here):
    result, manifest = here / "audit/result.json", here / "audit/manifest.json"
    result.write_text(result.read_text().replace('"verdict": "fail"', '"verdict": "pass"', 1))
    content = json.loads(manifest.read_text())
    content["outputs"]["result.json"] = file_sha256(result)
    manifest.write_text(json.dumps(content))
    assert "recorded verdict is pass, but the inputs give fail" in command("verify", "audit").out
    (here / "data.parquet").unlink()
    assert [command("verify", "audit", *options).status for options in ([], ["--expect", printed])] == [0, 1]
