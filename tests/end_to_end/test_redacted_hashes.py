"""A redacted command leaves a hash of a text only where rows must be recognised later."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from auditor.commands.explain import explain
from support.tickets import TOPICS, tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, clean, command, tagged

MONTH = tickets(300, 2)


def files_with_hashes(folder, texts):
    """The files that hold the first 64 bits of a text's SHA-256, as a number or in hexadecimal."""
    keys = {int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) for text in texts}

    def holds(path):
        if path.suffix == ".parquet":
            return any(keys & set(column) for column in pl.read_parquet(path) if column.dtype == pl.UInt64)
        content = path.read_bytes()
        return any(key.to_bytes(8, "little") in content or f"{key:016x}".encode() in content for key in keys)

    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file() and holds(path)}


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--no-pdf", "--out", "out"],
        ["predict", "--out", "out/predictions.parquet"],
        ["sample", "--label-column", "", "--require", "recall[*]>=50%", "--rows", 50, "--out", "out/sheet.csv"],
    ],
)
def test_a_redacted_command_keeps_no_hash_of_its_rows(here, monkeypatch, arguments, redact):
    tickets(400, 1).write_parquet("trusted.parquet")
    MONTH.write_parquet("month.parquet")
    model = tiny_checkpoint(here / "model", classes=list(TOPICS))
    assert command("calibrate", "--model", model, "--calibration", "trusted.parquet").status == 0
    monkeypatch.setenv("CONFIDE_AUDIT_CACHE", str(here / "cache"))
    done = command(*arguments, "month.parquet", "--baseline", "baseline", "--redact" if redact else "--no-redact")
    assert done.status in (0, 1, 4), done.err
    assert bool(list(here.glob("cache/rows/*"))) != redact
    assert bool(files_with_hashes("out", MONTH["text"])) == (arguments[0] == "run" and not redact)


def test_redacted_audits_that_share_rows_are_still_not_pooled(audit, here):
    rows = clean(900, 5)
    for name, numbers in {"first": np.r_[:500], "overlapping": np.r_[300:900], "next": np.r_[500:900]}.items():
        audit(rows[numbers], out=name, redact=True, require="accuracy>=80%")
    assert command("pool", "first", "overlapping", "--no-pdf").status == 2
    assert command("pool", "first", "next", "--no-pdf").status == 0


LOGGED = ["--logits-column", "logits", "--embedding-column", "embedding", "--classes", ",".join(CLASSES)]


@pytest.mark.slow
@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize(
    ("rows", "options"),
    [(clean, [*LOGGED, "--predictors", "consensus", "--max-error", "10%"]), (tagged, ["--logits-column", "scores"])],
)
def test_a_redacted_baseline_keeps_no_n_grams_and_only_the_keys_of_its_rows(here, rows, options, redact):
    rows(900, 1).write_parquet("trusted.parquet")
    rows(400, 2).write_parquet("month.parquet")
    done = command("calibrate", "--calibration", "trusted.parquet", *options, "--redact" if redact else "--no-redact")
    assert done.status == 0, done.err
    assert bool([*here.glob("baseline/arrays/*/gram_*"), *here.glob("baseline/arrays/terms/*")]) != redact
    keys = {"calibration.parquet", "arrays/rows/reference_keys.npy"}
    assert files_with_hashes("baseline", rows(900, 1)["text"]) == keys
    assert command("run", "month.parquet", "--baseline", "baseline", "--no-pdf", "--out", "audit").status in (0, 4)
    assert command("verify", "audit").status == 0
    assert command("run", "trusted.parquet", "--baseline", "baseline", "--no-pdf").status == 2


@pytest.mark.slow
def test_a_redacted_audit_in_folds_keeps_no_hash_or_vector_and_still_explains_a_row(here):
    (rows := clean(400, 1)).write_parquet("rows.parquet")
    for out, redact in {"plain": "--no-redact", "redacted": "--redact"}.items():
        assert command("run", "rows.parquet", *LOGGED, redact, "--no-pdf", "--out", out).status in (0, 4)
    assert files_with_hashes("plain", rows["text"]) and not files_with_hashes("redacted", rows["text"])
    assert not list(here.glob("redacted/**/*.np[yz]"))
    assert explain(Path("redacted"), "s1-7").p_values == explain(Path("plain"), "s1-7").p_values
    assert command("verify", "redacted").status == 0
