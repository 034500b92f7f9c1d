"""Verifies a comparison or a statement, by deriving it again from the audits that it records."""

import io
from pathlib import Path
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from auditor.commands.compare.command import open_audit, pair_audits
from auditor.commands.compare.judge import judge_models
from auditor.commands.pool.command import statement_inputs
from auditor.commands.pool.figures import FIGURES_FILE, SCHEMA
from auditor.commands.pool.statement import make_statement
from auditor.commands.verify.differences import value_differences
from auditor.commands.verify.outcome import Verification
from auditor.core.errors import InputError
from auditor.core.files import sha256_of
from auditor.core.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.core.store import find_intact, read_record

NOT_CHECKED = "Not checked: the figures and the verdict, since"
FIGURES_TOLERANCE = 1e-5
STATEMENT_FIELDS = dict.fromkeys(("verdict", "rows", "labelled", "accuracy", "gaps"), True) | {
    "requirements": {"__all__": {"rule", "label", "slice", "estimate", "low", "high", "status", "rows"}},
    "periods": {"__all__": {"period", "verdict", "rows", "labelled", "accuracy", "broken", "gap"}},
}
"""A statement stores its gaps only as sentences, so rewording one needs a new format version."""


def verify_comparison(folder: Path, outcome: Verification) -> None:
    """Compare the recorded audits again. They may have been replaced, or moved along with the comparison."""
    recorded = read_record(folder / COMPARISON_FILE, ModelComparison, "Compare the audits again.")
    folders = []
    for audit in (recorded.old.folder, recorded.new.folder):
        path = Path(str(audit.path))
        if not (intact := find_intact([path, folder.resolve().parent / path.name], audit.sha256, MANIFEST_FILE)):
            outcome.unchecked.append(f"{NOT_CHECKED} {audit.path} no longer holds the audit that was compared.")
            return
        folders.append(intact)
    try:
        old, new = map(open_audit, folders)
    except InputError as error:
        outcome.faults.append(str(error))
        return
    again, _ = judge_models(old, new, pair_audits(old, new), recorded.margin)
    same_flips = (recorded.lost, recorded.gained) == (again.lost, again.gained)
    if same_flips and _conclusions(recorded) == _conclusions(again):
        outcome.remarks.append(_same_verdict(again))
    elif same_flips and recorded.format_version < again.format_version:
        outcome.remarks.append(_earlier_verdict("flipped rows", recorded, again))
    else:
        fault = f"The audits give figures that differ from those recorded. Their verdict is {again.verdict}."
        outcome.faults.append(fault)


def _conclusions(comparison: ModelComparison) -> tuple[object, ...]:
    """Return what two comparisons must agree on. Figures are rounded to a tenth of a point, as they are reported."""
    figures = comparison.accuracy_change, comparison.low, comparison.high
    return (
        comparison.verdict,
        [None if figure is None else round(100 * figure, 1) for figure in figures],
        [change.label for change in comparison.regressions],
        [(uncleared.label, uncleared.reason) for uncleared in comparison.uncleared],
        [(change.requirement.name, change.outcome) for change in comparison.requirements],
    )


def verify_statement(folder: Path, manifest: Manifest, outcome: Verification) -> None:
    """Pool the recorded audits again. They are looked for beside the statement, and where they were."""
    recorded = read_record(folder / STATEMENT_FILE, Statement, "Pool the audits again.")
    if statement_inputs(recorded) != manifest.inputs or sha256_of(recorded.added_rules) != manifest.settings:
        outcome.faults.append(f"{STATEMENT_FILE} and the manifest name different audits or rules.")
    folders = []
    for audit in statement_inputs(recorded).values():
        paths = (folder / audit.name, Path(str(audit.path)))
        if not (intact := find_intact(paths, audit.sha256, MANIFEST_FILE)):
            if any((path / MANIFEST_FILE).exists() for path in paths):
                outcome.faults.append(f"{audit.path} is not the audit that was pooled: its manifest differs.")
            else:
                outcome.unchecked.append(f"{NOT_CHECKED} {audit.path} is missing.")
            return
        folders.append(intact)
    try:
        again = make_statement(folders, recorded.added_rules, folder, figures := io.BytesIO())
    except InputError as error:
        outcome.faults.append(str(error))
        return
    if recorded.format_version < again.format_version:  # the bounds, and so the verdict, may have become stricter
        faults = _field_differences(recorded, again, {"rows": True, "labelled": True, "accuracy": {"estimate"}})
        faults += value_differences(_estimates(recorded), _estimates(again))
        remark = _earlier_verdict("estimates", recorded, again)
    else:
        faults, remark = _field_differences(recorded, again, STATEMENT_FIELDS), _same_verdict(again)
        if (path := folder / FIGURES_FILE).is_file() and not _same_figures(path.read_bytes(), figures.getvalue()):
            faults.append(f"{FIGURES_FILE} is not what the audits give.")
    outcome.faults += faults
    if not faults:
        outcome.remarks.append(remark)


def _field_differences(recorded: Statement, again: Statement, fields: Any) -> list[str]:
    return value_differences(recorded.model_dump(include=fields), again.model_dump(include=fields))


def _estimates(statement: Statement) -> dict[str, float | None]:
    return {rule.name: rule.estimate for rule in statement.requirements if not (statement.redacted and rule.slice)}


def _same_figures(recorded: bytes, again: bytes) -> bool:
    try:
        assert_frame_equal(*(pl.read_csv(csv, schema=SCHEMA) for csv in (recorded, again)), abs_tol=FIGURES_TOLERANCE)
    except (AssertionError, pl.exceptions.PolarsError):
        return False
    return True


def _same_verdict(again: ModelComparison | Statement) -> str:
    return f"The audits match, and give the same figures and verdict again: {again.verdict}."


def _earlier_verdict(same: str, recorded: ModelComparison | Statement, again: ModelComparison | Statement) -> str:
    return (
        f"The audits match, and give the same {same} again. An earlier release's method gave the verdict "
        f"{recorded.verdict}, and today's gives {again.verdict}."
    )
