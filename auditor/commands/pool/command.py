"""`pool`: combine several audits, and write the statement's folder."""

import glob
from collections.abc import Sequence
from pathlib import Path

from auditor.auditing.audit_files import write_manifest
from auditor.commands.pool.figures import FIGURES_FILE
from auditor.commands.pool.statement import make_statement
from auditor.core.configuration import make_settings
from auditor.core.records.base import Source
from auditor.core.records.manifest import MANIFEST_FILE
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.core.store import staged_folder, write_record
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.statement import write_statement

NAMES = (HTML_FILE, PDF_FILE, FIGURES_FILE, MANIFEST_FILE)


def pool(folders: Sequence[Path], out: Path, rules: Sequence[str], *, pdf: bool) -> Statement:
    added = [rule.text for rule in make_settings({"require": rules}).rules]
    if pdf:
        require_pdf()
    folders = [folder for pattern in folders for folder in _expanded(pattern)]
    if (out / STATEMENT_FILE).exists():  # a pattern may match the statement that is being replaced
        folders = [folder for folder in folders if folder.resolve() != out.resolve()]
    with staged_folder(out, STATEMENT_FILE, Statement, stale=[PDF_FILE], names=NAMES) as draft:
        with (draft / FIGURES_FILE).open("wb") as figures:
            statement = make_statement(folders, added, out, figures)
        write_record(draft / STATEMENT_FILE, statement)
        write_statement(statement, draft, pdf=pdf)
        write_manifest(draft, statement_inputs(statement), added)
    return statement


def _expanded(pattern: Path) -> list[Path]:
    """Return the folders that a pattern matches. Windows' shells and Python callers leave that to the program."""
    matches = [] if pattern.exists() else sorted(glob.glob(str(pattern)))
    return list(map(Path, matches)) or [pattern]


def statement_inputs(statement: Statement) -> dict[str, Source]:
    audits = [period.audit for period in statement.periods]
    audits += [repeat.audit for period in statement.periods for repeat in period.repeats]
    return {f"audit_{number}": audit for number, audit in enumerate(audits, 1)}
