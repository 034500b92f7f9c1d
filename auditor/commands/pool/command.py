"""`pool`: several audits become one statement, in a folder that can be signed."""

import glob
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from auditor.commands.pool.figures import FIGURES_FILE, SCHEMA
from auditor.commands.pool.statement import make_statement
from auditor.commands.verify.differences import value_differences
from auditor.commands.verify.outcome import Verification
from auditor.core.configuration import make_settings
from auditor.core.errors import InputError
from auditor.core.records.base import Source
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.core.store import find_intact, folder_hashes, read_record, sha256_of, staged, write_record
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.statement import write_statement

NAMES = (HTML_FILE, PDF_FILE, FIGURES_FILE, MANIFEST_FILE)
ROUNDING = 1e-5


def pool(folders: Sequence[Path], out: Path, rules: Sequence[str], *, pdf: bool) -> Statement:
    added = [rule.text for rule in make_settings({"require": rules}).rules]
    if pdf:
        require_pdf()
    folders = [each for given in folders for each in _expanded(given)]
    folders = [each for each in folders if not (each.resolve() == out.resolve() and (out / STATEMENT_FILE).exists())]
    with staged(out, STATEMENT_FILE, Statement, stale=[PDF_FILE], names=NAMES) as draft:
        with (draft / FIGURES_FILE).open("wb") as figures:
            statement = make_statement(folders, added, out, figures)
        write_record(draft / STATEMENT_FILE, statement)
        write_statement(statement, draft, pdf=pdf)
        manifest = Manifest(inputs=_inputs(statement), settings=sha256_of(added), outputs=folder_hashes(draft))
        write_record(draft / MANIFEST_FILE, manifest)
    return statement


def _expanded(pattern: Path) -> list[Path]:
    """Return the folders that a pattern matches. Windows' shells and Python callers leave that to the program."""
    matches = [] if pattern.exists() else sorted(glob.glob(str(pattern)))
    return [Path(each) for each in matches] or [pattern]


def _inputs(statement: Statement) -> dict[str, Source]:
    audits = [each.audit for each in statement.periods]
    audits += [repeat.audit for each in statement.periods for repeat in each.repeats]
    return {f"audit_{number}": audit for number, audit in enumerate(audits, 1)}


def pool_again(folder: Path, manifest: Manifest, found: Verification) -> None:
    """For `verify`: pool the recorded audits again. They are looked for where they were, and beside the statement."""
    recorded = read_record(folder / STATEMENT_FILE, Statement, "Pool the audits again.")
    if _inputs(recorded) != manifest.inputs or sha256_of(recorded.added_rules) != manifest.settings:
        found.faults.append(f"{STATEMENT_FILE} and the manifest name different audits or rules.")
    folders = []
    for audit in _inputs(recorded).values():
        places = (folder / audit.name, Path(str(audit.path)))
        if not (intact := find_intact(places, audit.sha256, MANIFEST_FILE)):
            if any((each / MANIFEST_FILE).exists() for each in places):
                found.faults.append(f"{audit.path} is not the audit that was pooled: its manifest differs.")
            else:
                found.unchecked.append(f"Not checked: the figures and the verdict, since {audit.path} is missing.")
            return
        folders.append(intact)
    try:
        again = make_statement(folders, recorded.added_rules, folder, figures := io.BytesIO())
    except InputError as error:
        found.faults.append(str(error))
        return
    if recorded.format_version < again.format_version:
        _compare_earlier_release(recorded, again, found)
        return
    stated = {"verdict", "rows", "labelled", "accuracy", "gaps"}
    fields: Any = dict.fromkeys(stated, True) | {
        "requirements": {"__all__": {"rule", "label", "slice", "estimate", "low", "high", "status", "rows"}},
        "periods": {"__all__": {"period", "verdict", "rows", "labelled", "accuracy", "broken", "gap"}},
    }
    differing = value_differences(recorded.model_dump(include=fields), again.model_dump(include=fields))
    if (folder / FIGURES_FILE).is_file() and not _same_figures(
        (folder / FIGURES_FILE).read_bytes(), figures.getvalue()
    ):
        differing.append(f"{FIGURES_FILE} is not what the audits give.")
    found.faults += differing
    if not differing:
        found.remarks.append(f"The audits match, and give the same figures and verdict again: {again.verdict}.")


def _compare_earlier_release(recorded: Statement, again: Statement, found: Verification) -> None:
    """The counts and estimates must be the same. The bounds, and so the verdict, may have become stricter."""
    fields: Any = {"rows": True, "labelled": True, "accuracy": {"estimate"}}
    differing = value_differences(recorded.model_dump(include=fields), again.model_dump(include=fields))
    before, now = (
        {each.name: each.estimate for each in statement.requirements if not (statement.redacted and each.slice)}
        for statement in (recorded, again)
    )
    differing += value_differences(before, now)
    found.faults += differing
    if not differing:
        found.remarks.append(
            f"The audits match, and give the same estimates again. An earlier release's method gave the verdict "
            f"{recorded.verdict}, and today's gives {again.verdict}."
        )


def _same_figures(recorded: bytes, again: bytes) -> bool:
    try:
        assert_frame_equal(*(pl.read_csv(each, schema=SCHEMA) for each in (recorded, again)), abs_tol=ROUNDING)
    except (AssertionError, pl.exceptions.PolarsError):
        return False
    return True
