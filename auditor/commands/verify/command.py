"""`verify`: check that an output folder is as it was written, and that its verdict follows from its inputs."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from auditor.auditing.audit_files import RENDERED, is_issued_sheet, is_rendering, original_name
from auditor.auditing.evidence.rows import EVIDENCE_FILE, read_evidence
from auditor.auditing.reopen import GIVE_AUDIT, load_result
from auditor.commands.verify.derived import verify_comparison, verify_statement
from auditor.commands.verify.outcome import MovedInputs, Verification
from auditor.commands.verify.recompute import recompute
from auditor.core.errors import InputError
from auditor.core.files import file_sha256, has_hash, sha256_of
from auditor.core.records.comparison import COMPARISON_FILE
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.statement import STATEMENT_FILE
from auditor.core.store import locate_by_hash, read_record, recover
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports
from auditor.stats.table import ROWS_FILE


def verify(folder: Path, expect: str | None, moved: MovedInputs) -> Verification:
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
        verify_comparison(folder, outcome)
    if STATEMENT_FILE in manifest.outputs and STATEMENT_FILE not in changed:
        verify_statement(folder, manifest, outcome)
    if RESULT_FILE in changed or {COMPARISON_FILE, STATEMENT_FILE} & manifest.outputs.keys():
        return outcome
    result = load_result(folder)
    if result.record.inputs != manifest.inputs or sha256_of(result.record.settings) != manifest.settings:
        outcome.faults.append(f"{RESULT_FILE} and the manifest name different inputs or settings.")
    if EVIDENCE_FILE not in changed:
        _check_renderings(folder, result, rendered, outcome, strict=expect is not None)
    recompute(result, folder, moved, outcome, rows_intact=ROWS_FILE not in changed)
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
