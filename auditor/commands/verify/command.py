"""`verify`: check that an output folder is as it was written, and that its verdict follows from its inputs."""

import io
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from auditor.auditing.audit_files import RENDERED, is_issued_sheet, is_rendering, original_name
from auditor.auditing.evidence.rows import EVIDENCE_FILE, read_evidence
from auditor.auditing.reopen import GIVE_AUDIT, load_result
from auditor.commands.compare.command import open_audits, pair_audits
from auditor.commands.compare.judge import judge_models
from auditor.commands.pool.classes import WITHHELD_CLASS
from auditor.commands.pool.command import make_statement, statement_inputs
from auditor.commands.pool.figures import FIGURES_FILE, IN_VERSION_2, SCHEMA, SINCE_VERSION_4
from auditor.commands.verify.differences import Verification, value_differences
from auditor.commands.verify.recompute import MovedInputs, recompute
from auditor.core.files import file_sha256, has_hash, sha256_of
from auditor.core.messages import InputError
from auditor.core.records.base import MANIFEST_FILE, Manifest
from auditor.core.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.core.records.figures import Requirement
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.statement import (
    HAS_POOLED_FIGURES,
    HAS_RECHECKS,
    POOLED_AS_TODAY,
    STATEMENT_FILE,
    Statement,
)
from auditor.core.store import find_intact, locate_by_hash, read_record, recover
from auditor.data.withheld import PLACEHOLDER
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports

NOT_CHECKED = "Not checked: the figures and the verdict, since"
FIGURES_TOLERANCE = 1e-5
STATEMENT_FIELDS = dict.fromkeys(("verdict", "rows", "labelled", "accuracy", "gaps"), True) | {
    "requirements": {"__all__": {"rule", "label", "slice", "estimate", "low", "high", "status", "rows"}},
    "periods": {"__all__": {"period", "verdict", "rows", "labelled", "accuracy", "broken", "gap"}},
}
"""A statement stores its gaps only as sentences, so rewording one needs a new format version."""
POOLED_FIGURES = dict.fromkeys(("figures", "class_figures", "trend_rows"), True)
RECHECK_FIELDS = dict.fromkeys(("label_quality", "trusted_figures", "trusted_requirements"), True) | {
    "periods": {"__all__": {"rechecked": True, "label_error": True, "repeats": {"__all__": {"recheck"}}}}
}


def verify(folder: Path, expect: str | None, moved: MovedInputs) -> Verification:
    """Check the folder's files against its manifest, and then derive its result again."""
    recover(folder)
    has_result = any((folder / name).exists() for name in (RESULT_FILE, COMPARISON_FILE, STATEMENT_FILE))
    if has_result and not (folder / MANIFEST_FILE).exists():
        return Verification([f"{MANIFEST_FILE} is missing."])
    manifest = read_record(folder / MANIFEST_FILE, Manifest, GIVE_AUDIT)
    sha256, outcome = file_sha256(folder / MANIFEST_FILE), Verification()
    if expect is None:
        outcome.remarks.append(
            f"The manifest's SHA-256 is {sha256}. To detect forgery, keep this hash elsewhere and give it as --expect."
        )
    elif (expected := expect.strip().lower()) != sha256:
        outcome.faults.append(f"{MANIFEST_FILE} is not the expected one: its SHA-256 is {sha256}.")
        if expected.isalnum() and (kept := locate_by_hash(folder, expected, MANIFEST_FILE)) != folder:
            outcome.faults.append(f"The expected one was replaced, and is kept in {kept}. Verify that folder.")
    rendered = [name for name in (HTML_FILE, PDF_FILE) if is_rendering(folder, name)]
    changed = _check_files(folder, manifest, rendered, outcome)
    if COMPARISON_FILE in manifest.outputs and COMPARISON_FILE not in changed:
        _verify_comparison(folder, outcome)
    if STATEMENT_FILE in manifest.outputs and STATEMENT_FILE not in changed:
        _verify_statement(folder, manifest, outcome)
    if RESULT_FILE in changed or {COMPARISON_FILE, STATEMENT_FILE} & manifest.outputs.keys():
        return outcome
    result = load_result(folder)
    if result.record.inputs != manifest.inputs or sha256_of(result.record.settings) != manifest.settings:
        outcome.faults.append(f"{RESULT_FILE} and the manifest name different inputs or settings.")
    if EVIDENCE_FILE not in changed:
        _check_renderings(folder, result, rendered, outcome, strict=expect is not None)
    recompute(result, folder, moved, outcome, changed)
    return outcome


def _check_files(folder: Path, manifest: Manifest, rendered: list[str], outcome: Verification) -> list[str]:
    """Check each file against the manifest, and return the names of those that differ."""
    changed, filled = [], []
    for name, sha256 in manifest.outputs.items():
        path = folder / (original_name(name) if name in rendered else name)
        if name in rendered and not path.exists():
            outcome.unchecked.append(f"Not checked: the original {name}, which was gone when `report` wrote it again.")
            changed.append(name)
        elif not has_hash(path, sha256):
            if is_issued_sheet(folder, name):
                filled.append(name)
                continue
            outcome.faults.append(f"{path.relative_to(folder)} {'has changed' if path.exists() else 'is missing'}.")
            changed.append(name)
    matching = len(manifest.outputs) - len(changed) - len(filled)
    outcome.remarks.append(f"{matching} of {len(manifest.outputs)} files match the manifest.")
    outcome.remarks += [
        f"{name} has been filled in or saved again. Only its ids were compared: no figure here depends on it."
        for name in filled
    ]
    listed = {MANIFEST_FILE, *RENDERED, *rendered, *(name.partition("/")[0] for name in manifest.outputs)}
    others = [path.name for path in sorted(folder.glob("[!.]*")) if path.name not in listed]
    outcome.remarks += [f"{name} is not part of the audit." for name in others]
    return changed


def _check_renderings(folder: Path, result: Result, names: list[str], outcome: Verification, *, strict: bool) -> None:
    """Render again the reports that `report` wrote. The manifest omits them, so anyone could have recorded them."""
    if not names:
        return
    with tempfile.TemporaryDirectory() as work:
        shutil.copyfile(folder / RESULT_FILE, Path(work) / RESULT_FILE)
        with suppress(InputError):  # no PDF can be made here
            write_reports(result, read_evidence(folder), Path(work), pdf=PDF_FILE in names)
        for name in names:
            if has_hash(Path(work) / name, file_sha256(folder / name)):
                outcome.remarks.append(f"{name} was rendered after the audit, and matches its result.")
                continue
            fault = f"{name} was rendered after the audit, and this machine renders it differently. Run `report` again."
            if strict:
                outcome.faults.append(fault)
            else:
                outcome.unchecked.append(f"Not checked: {fault}")


def _verify_comparison(folder: Path, outcome: Verification) -> None:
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
        old, new = open_audits(*folders)
    except InputError as error:
        outcome.faults.append(str(error))
        return
    again, _ = judge_models(old, new, pair_audits(old, new), recorded.margin)
    same_flips = (recorded.lost, recorded.gained) == (again.lost, again.gained)
    if same_flips and _conclusions(recorded) == _conclusions(again):
        outcome.remarks.append(_same_verdict_remark(again))
    elif same_flips and recorded.format_version < again.format_version:
        outcome.remarks.append(_older_method_remark("flipped rows", recorded, again))
    else:
        fault = f"The audits give figures that differ from those recorded. Their verdict is {again.verdict}."
        outcome.faults.append(fault)


def _conclusions(comparison: ModelComparison) -> tuple[object, ...]:
    """Return what two comparisons must agree on. Figures are rounded to a tenth of a point, as they are reported."""
    figures = comparison.accuracy_change, comparison.low, comparison.high
    return (
        comparison.verdict,
        comparison.rechecked,
        [None if figure is None else round(100 * figure, 1) for figure in figures],
        [change.label for change in comparison.regressions],
        [(uncleared.label, uncleared.reason) for uncleared in comparison.uncleared],
        [(change.requirement.name, change.outcome) for change in comparison.requirements],
    )


def _verify_statement(folder: Path, manifest: Manifest, outcome: Verification) -> None:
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
    matched_placeholders = recorded.format_version < HAS_RECHECKS and recorded.classes != again.classes
    if recorded.format_version < POOLED_AS_TODAY or matched_placeholders:  # the verdict may have become stricter
        faults = _field_differences(recorded, again, {"rows": True, "labelled": True, "accuracy": {"estimate"}})
        faults += value_differences(_rule_estimates(recorded), _rule_estimates(again))
        remark = _older_method_remark("estimates", recorded, again)
    else:
        fields = (
            STATEMENT_FIELDS | POOLED_FIGURES if recorded.format_version >= HAS_POOLED_FIGURES else STATEMENT_FIELDS
        )
        faults, remark = _field_differences(recorded, again, fields), _same_verdict_remark(again)
        faults += _field_differences(recorded, again, RECHECK_FIELDS)  # without a recheck, all have their defaults
        path = folder / FIGURES_FILE
        if path.is_file() and not _same_figures(path.read_bytes(), figures.getvalue(), recorded.format_version):
            faults.append(f"{FIGURES_FILE} is not what the audits give.")
    outcome.faults += faults
    if not faults:
        outcome.remarks.append(remark)


def _field_differences(recorded: Statement, again: Statement, fields: Any) -> list[str]:
    return value_differences(recorded.model_dump(include=fields), again.model_dump(include=fields))


def _rule_estimates(statement: Statement) -> dict[str, float | None]:
    """Return the estimates of the requirements, without those whose names may stand for withheld ones."""

    def may_be_withheld(rule: Requirement) -> bool:
        return bool(rule.slice) or (rule.label or "").startswith((PLACEHOLDER, WITHHELD_CLASS))

    return {
        rule.name: rule.estimate
        for rule in statement.requirements
        if not (statement.redacted and may_be_withheld(rule))
    }


def _same_figures(recorded: bytes, again: bytes, version: int) -> bool:
    """Return whether the recorded file is the one that was written again, as far as its format `version` goes."""
    now = pl.read_csv(again, schema=SCHEMA)
    if version < HAS_RECHECKS:
        now = now.drop(SINCE_VERSION_4)
    if version < HAS_POOLED_FIGURES:
        now = now.filter(IN_VERSION_2)
    try:
        assert_frame_equal(pl.read_csv(recorded, schema=now.schema), now, abs_tol=FIGURES_TOLERANCE)
    except (AssertionError, pl.exceptions.PolarsError):
        return False
    return True


def _same_verdict_remark(again: ModelComparison | Statement) -> str:
    return f"The audits match, and give the same figures and verdict again: {again.verdict}."


def _older_method_remark(same: str, recorded: ModelComparison | Statement, again: ModelComparison | Statement) -> str:
    return (
        f"The audits match, and give the same {same} again. An earlier release's method gave the verdict "
        f"{recorded.verdict}, and today's gives {again.verdict}."
    )
