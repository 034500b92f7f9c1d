"""The commands, their exit statuses, and what bad input leaves behind."""

import errno
import json
import re
import shutil
import subprocess
import sys
import tomllib

import polars as pl
import pytest

from auditor.core.files import folder_hashes
from auditor.core.records.result import Result
from auditor.core.settings import Settings
from auditor.stats.table import NEAR_FLAGS
from support.worlds import CLASSES, clean, command, off_topic, swapped

COLUMNS = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]


@pytest.fixture
def run(here, baseline):
    def run(data, *options):
        if isinstance(data, pl.DataFrame):
            data.write_parquet("data.parquet")
            data = "data.parquet"
        usual = [
            word for pair in (("--baseline", baseline), ("--out", "audit")) if pair[0] not in options for word in pair
        ]
        return command("run", data, *usual, "--no-pdf", *options)

    return run


@pytest.mark.parametrize(
    ("data", "verdict", "statuses"),
    [
        (clean(400, 4), "PASS", [0, 0, 0]),
        (pl.concat([clean(400, 4), clean(900, 1).head(40)]), "WARN", [0, 1, 0]),
        (swapped(400, 4), "FAIL", [1, 1, 0]),
        (clean(12, 4), "INCONCLUSIVE", [4, 4, 0]),
    ],
)
def test_exit_statuses(run, data, verdict, statuses):
    runs = [run(data, "--fail-on", level) for level in ("fail", "warn", "never")]
    assert [each.status for each in runs] == statuses
    assert runs[0].out.startswith(verdict)


@pytest.mark.slow
def test_a_settings_file_makes_the_whole_command(here):
    (here / "job").mkdir()
    for name, data in {
        "train": clean(600, 1),
        "held": clean(600, 2),
        "week": swapped(400, 3),
        "next": clean(400, 4),
    }.items():
        data.write_parquet(here / "job" / f"{name}.parquet")
    trusted = ["--reference", "job/train.parquet", "--calibration", "job/held.parquet"]
    assert command("init", "job/week.parquet", *trusted, *COLUMNS, "--out", "job/a.toml").status == 0
    written = (here / "job/a.toml").read_text()
    assert tomllib.loads(written)["reference"] == "train.parquet"
    assert all(f"{key} = " in written for key in ("severity", "critical_classes", "label_column", "history"))
    assert command("init", "job/week.parquet", *COLUMNS, "--out", "job/a.toml").kind == "output_exists"
    (here / "job/a.toml").write_text(
        written.replace("# baseline =", "baseline =").replace("# no_pdf = false", "no_pdf = true")
    )
    calibrated = command("calibrate", "--config", "job/a.toml")
    assert "about" in calibrated.out
    assert (here / "job/baseline/baseline.json").exists()
    assert [command("run", f"job/{name}.parquet", "--config", "job/a.toml").status for name in ("week", "next")] == [
        1,
        0,
    ]
    assert sorted(path.name.split("-")[0] for path in (here / "audits").iterdir()) == ["next", "week"]


def test_every_commented_line_of_the_settings_file_is_valid(here):
    clean(50, 1).write_parquet("data.parquet")
    command("init", "data.parquet", *COLUMNS)
    lines = (here / "confide-audit.toml").read_text().splitlines()
    keys = [line.removeprefix("# ") for line in lines if " = " in line or "[[" in line]
    assert Settings(**tomllib.loads("\n".join(keys))).waivers[0].label == "billing"


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        ("absent.parquet", [], "absent.parquet"),
        (clean(0, 1), [], "no rows"),
        (clean(50, 4), ["--label-column", "truth"], "truth"),
        (clean(50, 4), ["--alpha", "1.5"], "--alpha cannot be '1.5'"),
        (clean(50, 4), ["--alpha", "0.2"], "froze alpha as 0.1"),
        (clean(50, 4), ["--model", "other"], "froze model"),
        (clean(50, 4), ["--calibration", "other.parquet"], "either --baseline or --calibration"),
        (clean(50, 4), ["--predictors", "magic"], "choose from knn"),
        (clean(50, 4), ["--device", "cuda:63"], "CUDA does not work"),
        (clean(50, 4), ["--config", "absent.toml"], "absent.toml"),
        (clean(50, 4).with_columns(pl.col("logits").arr.to_list().list.head(5)), [], "5 values per row"),
        (clean(50, 4).with_columns(pl.col("embedding").arr.to_list().list.head(5)), [], "embeddings of 5"),
        (clean(50, 4).with_columns(pl.col("logits") * float("nan")), [], "logits"),
        (clean(50, 4).with_columns(label=pl.lit("spam")), [], "spam"),
        (clean(1200, 4), ["--slice-column", "id"], "more than 1,000"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_earlier_result(run, here, data, options, said):
    run(clean(60, 5))
    before = folder_hashes(here / "audit")
    refused = run(data, *options)
    assert (refused.status, refused.out) == (2, "")
    assert said in refused.err.partition("error: ")[2]
    assert "Traceback" not in refused.err
    assert folder_hashes(here / "audit") == before


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [(OSError(errno.ENOSPC, "No space left on device"), 2, "disk is full"), (KeyError("x"), 3, "internal error")],
)
def test_a_late_failure_is_no_verdict_and_leaves_the_earlier_result(run, here, monkeypatch, error, status, said):
    def broken(*_, **__):
        raise error

    run(clean(60, 5))
    before = folder_hashes(here / "audit")
    monkeypatch.setattr("auditor.commands.run.write_reports", broken)
    failed = run(swapped(300, 4))
    assert (failed.status, said in failed.err) == (status, True)
    assert before.items() <= folder_hashes(here / "audit").items()


@pytest.mark.parametrize(
    "name", ["baseline.json", "baseline.sha256", "reference.parquet", "arrays/predictor-0/scores.npy"]
)
@pytest.mark.parametrize("damage", ["missing", "cut", "edited"])
def test_a_damaged_baseline_is_refused(run, here, baseline, name, damage):
    path = shutil.copytree(baseline, here / "copy") / name
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(
            content[:20]
            if damage == "cut"
            else content.replace(b"0.1", b"0.2") + b" "
            if "json" in name
            else b"x" + content[1:]
        )
    refused = run(clean(50, 4), "--baseline", "copy")
    assert (refused.status, "calibrate" in refused.err, (here / "audit").exists()) == (2, True, False)


def test_a_newer_format_is_refused_and_not_overwritten(run, here, baseline):
    run(clean(60, 5))
    for path in (shutil.copytree(baseline, here / "copy") / "baseline.json", here / "audit/result.json"):
        path.write_text(re.sub(r'"format_version": \d', '"format_version": 99', path.read_text(), count=1))
    before = folder_hashes(here / "audit")
    refusals = [run(clean(60, 5), "--baseline", "copy"), run(clean(60, 5)), command("report", "audit")]
    assert [(each.status, each.kind) for each in refusals] == [(2, "format_too_new")] * 3
    assert folder_hashes(here / "audit") == before


def test_other_files_and_an_edited_sheet_outlive_the_next_run(run, here):
    run(clean(60, 5))
    (here / "audit/notes.txt").write_text("mine")
    (here / "audit/review.xlsx").write_text("a day's work")
    run(clean(60, 6))
    assert (here / "audit/notes.txt").read_text() == "mine"
    assert [path.read_text() for path in (here / "audit").glob("earlier/*/review.xlsx")] == ["a day's work"]


@pytest.mark.slow
def test_report_renders_the_same_again_and_adds_the_pdf(run, here):
    run(swapped(200, 4))
    html = (here / "audit/report.html").read_bytes()
    (here / "audit/report.html").unlink()
    assert command("report", "audit").status == 0
    assert (here / "audit/report.html").read_bytes() == html
    assert (here / "audit/report.pdf").read_bytes().startswith(b"%PDF")


def test_explain_any_row(run, here):
    run(off_topic(300, 4))
    is_plain = (
        pl.col("flags").list.set_difference(list(NEAR_FLAGS)).list.len() == 0
    )  # these texts differ only in a number
    plain = pl.read_parquet("audit/rows.parquet").filter(is_plain).row(-1, named=True)
    told = command("explain", "audit", plain["id"])
    assert f"secret s4 {plain['row']}" in told.out
    assert told.out.count("secret s1") == 6
    assert command("explain", "audit", plain["row"], "--row").out == told.out
    assert command("explain", "audit", "nobody").kind == "unknown_row"
    (here / "data.parquet").rename("moved.parquet")
    assert command("explain", "audit", plain["id"]).kind == "data_not_reopened"
    assert command("explain", "audit", plain["id"], "--data", "moved.parquet").out == told.out


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [[], ["--calibration", "held.parquet"]])
def test_redact_keeps_text_out_of_every_file(here, trusted):
    swapped(300, 4).write_parquet("data.parquet")
    clean(300, 2).write_parquet("held.parquet")
    told = command("run", "data.parquet", *COLUMNS, *trusted, "--redact", "--no-pdf", "--out", "audit")
    texts = [
        told.out,
        command("explain", "audit", "s4-0").out,
        str(pl.read_excel("audit/review.xlsx", sheet_id=0, has_header=False)),
    ]
    for path in (here / "audit").rglob("*.*"):
        texts.append(str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else str(path.read_bytes()))
    assert "s4-0" in texts[1]
    assert not [text for text in texts if "secret" in text]


def test_the_published_schema_is_current_and_fits(run, here, request):
    import jsonschema

    schema = json.loads((request.config.rootpath / "docs/result.schema.json").read_text())
    assert schema == Result.model_json_schema(mode="serialization")
    run(swapped(300, 4), "--history", "history", "--slice-column", "channel")
    jsonschema.validate(json.loads((here / "audit/result.json").read_text()), schema)


def test_help_loads_no_heavy_library():
    code = "import sys, auditor.cli; print(sorted({'numpy', 'polars', 'pydantic', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.slow
def test_only_what_an_earlier_run_wrote_is_replaced(run, here):
    (here / "audit/folds").mkdir(parents=True)
    (here / "audit/report.pdf").write_text("mine")
    assert [run(clean(100, 4)).status for _ in range(2)] == [0, 0]
    assert ((here / "audit/report.pdf").read_text(), (here / "audit/folds").exists()) == ("mine", True)
    (here / "other").mkdir()
    (here / "other/result.json").write_text('{"f1": 0.9}')
    assert run(clean(100, 4), "--out", "other").kind == "foreign_file"
    assert (here / "other/result.json").read_text() == '{"f1": 0.9}'


def test_calibrate_writes_where_the_settings_file_says(here):
    (here / "confide-audit.toml").write_text('baseline = "kept/v1"')
    clean(200, 2).write_parquet("held.parquet")
    assert command("calibrate", "--calibration", "held.parquet", *COLUMNS).status == 0
    assert (here / "kept/v1/baseline.json").exists()


def test_help_has_the_everyday_options_and_help_all_has_every_setting():
    brief, whole = (
        re.findall(r"^  (?:-h, )?(--[\w-]+)( \S+)?", command("run", each).out, re.M)
        for each in ("--help", "--help-all")
    )
    assert (brief[0], len(brief) <= 25) == (("--baseline", " DIR"), True)
    others = {"--" + key.replace("_", "-") for key in Settings.model_fields} - dict(whole).keys()
    of_other_commands = {"--supersedes", "--reason", "--catch-drop", "--objective", "--grid-layers", "--grid-poolings"}
    assert (
        others - of_other_commands == {"--calibration-labels", "--waivers", "--group-folds", "--cluster-folds"}
        and " VALUE" not in dict(whole).values()
    )
