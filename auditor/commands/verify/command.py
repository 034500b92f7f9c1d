"""`verify`: is an audit folder as it was written, and does its verdict follow from its inputs?"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from auditor.auditing.audit_files import RENDERED, is_rendering, original_name
from auditor.auditing.evidence.rows import EVIDENCE_FILE, read_evidence
from auditor.auditing.reopen import load_result
from auditor.commands.compare.command import recompare
from auditor.commands.pool.command import pool_again
from auditor.commands.verify.outcome import MovedInputs, Verification
from auditor.commands.verify.recompute import recompute
from auditor.commands.verify.sheets import is_own_sheet
from auditor.core.errors import InputError
from auditor.core.records.comparison import COMPARISON_FILE
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.statement import STATEMENT_FILE
from auditor.core.store import file_sha256, matches, read_record, recover, sha256_of, where_now
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports
from auditor.stats.table import ROWS_FILE


def verify(folder: Path, expect: str | None, moved: MovedInputs) -> Verification:
    recover(folder)
    if not (folder / MANIFEST_FILE).exists() and any(
        (folder / name).exists() for name in (RESULT_FILE, COMPARISON_FILE, STATEMENT_FILE)
    ):
        return Verification([f"{MANIFEST_FILE} is missing."])
    manifest = read_record(folder / MANIFEST_FILE, Manifest, "Give the folder that `confide-audit run` wrote.")
    own, found = file_sha256(folder / MANIFEST_FILE), Verification()
    if expect is None:
        found.remarks.append(
            f"The manifest's SHA-256 is {own}. To detect forgery, keep this hash elsewhere and give it as --expect."
        )
    elif expect.strip().lower() != own:
        found.faults.append(f"{MANIFEST_FILE} is not the expected one: its SHA-256 is {own}.")
        if expect.strip().isalnum() and (kept := where_now(folder, expect.strip().lower(), MANIFEST_FILE)) != folder:
            found.faults.append(f"The expected one was replaced, and is kept in {kept}. Verify that folder.")
    rendered = [name for name in (HTML_FILE, PDF_FILE) if is_rendering(folder, name)]
    changed = _check_files(folder, manifest, rendered, found)
    if COMPARISON_FILE in manifest.outputs and COMPARISON_FILE not in changed:
        recompare(folder, found)
    if STATEMENT_FILE in manifest.outputs and STATEMENT_FILE not in changed:
        pool_again(folder, manifest, found)
    if RESULT_FILE in changed or {COMPARISON_FILE, STATEMENT_FILE} & manifest.outputs.keys():
        return found
    result = load_result(folder)
    if result.record.inputs != manifest.inputs or sha256_of(result.record.settings) != manifest.settings:
        found.faults.append(f"{RESULT_FILE} and the manifest name different inputs or settings.")
    if EVIDENCE_FILE not in changed:
        _check_renderings(folder, result, rendered, found, expected=expect is not None)
    recompute(result, folder, moved, found, rows_intact=ROWS_FILE not in changed)
    return found


def _check_files(folder: Path, manifest: Manifest, rendered: list[str], found: Verification) -> list[str]:
    """Returns the names of the files that are not as the manifest has them."""
    changed, filled = [], []
    for name, sha256 in manifest.outputs.items():
        original = folder / original_name(name)
        if name in rendered and not original.exists():
            found.unchecked.append(f"Not checked: the original {name}, which was gone when `report` wrote it again.")
            changed.append(name)
        elif not matches(path := original if name in rendered else folder / name, sha256):
            if is_own_sheet(folder, name):
                filled.append(name)
                continue
            found.faults.append(f"{path.relative_to(folder)} {'has changed' if path.exists() else 'is missing'}.")
            changed.append(name)
    matching = len(manifest.outputs) - len(changed) - len(filled)
    found.remarks.append(f"{matching} of {len(manifest.outputs)} files match the manifest.")
    found.remarks += [
        f"{name} has been filled in or saved again. Only its ids were compared: no figure here depends on it."
        for name in filled
    ]
    listed = {MANIFEST_FILE, *RENDERED, *rendered, *(name.partition("/")[0] for name in manifest.outputs)}
    others = [path.name for path in sorted(folder.glob("[!.]*")) if path.name not in listed]
    found.remarks += [f"{name} is not part of the audit." for name in others]
    return changed


def _check_renderings(folder: Path, result: Result, names: list[str], found: Verification, *, expected: bool) -> None:
    """The manifest does not cover a later rendering, so it is rendered once more. Anyone could have recorded it."""
    if not names:
        return
    with tempfile.TemporaryDirectory() as work:
        shutil.copyfile(folder / RESULT_FILE, Path(work) / RESULT_FILE)
        with suppress(InputError):  # no PDF can be made here
            write_reports(result, read_evidence(folder), Path(work), pdf=PDF_FILE in names)
        for name in names:
            if matches(Path(work) / name, file_sha256(folder / name)):
                found.remarks.append(f"{name} was rendered after the audit, and matches its result.")
            else:
                told = (
                    f"{name} was rendered after the audit, and this machine renders it differently. Run `report` again."
                )
                (found.faults if expected else found.unchecked).append(told if expected else f"Not checked: {told}")
