"""`verify`: is an audit folder as it was written, and does its verdict follow from its inputs?"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from auditor.errors import InputError
from auditor.inputs.survey import SurveyedDataset
from auditor.records.manifest import MANIFEST_FILE, Manifest
from auditor.records.result import RESULT_FILE, Result
from auditor.store import file_sha256, read_record, sha256_of
from auditor.workflow.assess import assess
from auditor.workflow.reopen import load_result, recorded_settings, reopen_baseline, reopen_data


@dataclass
class Verification:
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def verify(
    folder: Path,
    *,
    expect: str | None = None,
    data: str | None = None,
    baseline: str | None = None,
    history: str | None = None,
) -> Verification:
    if not (folder / MANIFEST_FILE).exists() and (folder / RESULT_FILE).exists():
        return Verification([f"{MANIFEST_FILE} is missing."])
    manifest = read_record(folder / MANIFEST_FILE, Manifest, "Give the folder that `confide-audit run` wrote.")
    own, found = file_sha256(folder / MANIFEST_FILE), Verification()
    if expect is None:
        found.remarks.append(
            f"The manifest's SHA-256 is {own}. Only a hash kept elsewhere shows forgery: see --expect."
        )
    elif expect.strip().lower() != own:
        found.faults.append(f"{MANIFEST_FILE} is not the expected one: its SHA-256 is {own}.")
    changed = [name for name, sha256 in manifest.outputs.items() if not _matches(folder / name, sha256)]
    found.faults += [f"{name} {'has changed' if (folder / name).exists() else 'is missing'}." for name in changed]
    found.remarks.append(f"{len(manifest.outputs) - len(changed)} of {len(manifest.outputs)} files match the manifest.")
    listed = {MANIFEST_FILE, *(name.partition("/")[0] for name in manifest.outputs)}
    found.remarks += [
        f"{path.name} is not part of the audit." for path in sorted(folder.glob("[!.]*")) if path.name not in listed
    ]
    if RESULT_FILE not in changed:
        result = load_result(folder)
        inputs = all(getattr(result.record, role, None) == source for role, source in manifest.inputs.items())
        if not inputs or sha256_of(result.record.settings) != manifest.settings:
            found.faults.append(f"{RESULT_FILE} and the manifest name different inputs or settings.")
        _recompute(result, folder, data, baseline, history, found)
    return found


def _matches(path: Path, sha256: str) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def _recompute(
    result: Result, folder: Path, data: str | None, baseline: str | None, history: str | None, found: Verification
) -> None:
    """An input that has gone is remarked on, since audits are archived without them. One that differs is a fault."""
    record = result.record
    reference = record.reference.path if record.reference else None
    paths = {"data": data or record.data.path}
    if record.baseline:
        paths["baseline"] = baseline or str(folder / str(record.baseline.path))
    elif record.reference:
        paths["reference"] = reference
    if record.settings["history"]:
        paths["history"] = history or record.settings["history"]
    gone = [
        role
        for role, path in paths.items()
        if not _present(path) and not {"data": data, "baseline": baseline}.get(role)
    ]
    for role in gone:
        hint = f" Give --{role}." if role in ("data", "baseline") and paths[role] else ""
        found.remarks.append(
            f"The verdict was not recomputed: the {role} is missing ({paths[role] or 'it was in memory'}).{hint}"
        )
    faults = len(found.faults)
    try:
        frozen = None if "baseline" in gone else reopen_baseline(result, folder, baseline)
    except InputError as error:
        found.faults.append(str(error))
    try:
        dataset = None if "data" in gone else reopen_data(result, data)
    except InputError as error:
        found.faults.append(str(error))
    if gone or len(found.faults) > faults or dataset is None:
        return
    with tempfile.TemporaryDirectory() as work:
        (Path(work) / "draft").mkdir()
        settings = recorded_settings(result, reference=None if frozen else reference, history=paths.get("history"))
        try:
            again = assess(SurveyedDataset(dataset), frozen, settings, Path(work) / "draft", Path(work), result).result
        except InputError as error:
            found.remarks.append(f"The verdict was not recomputed: {error}")
            return
    for role in ("model", "reference"):
        before, now = getattr(record, role), getattr(again.record, role)
        if before and now and before.sha256 != now.sha256:
            found.faults.append(f"The {role} {before.name} has changed.")
    told = [
        {(each.check, each.severity, each.slice, *each.classes) for each in one.findings} for one in (result, again)
    ]
    if again.verdict != result.verdict:
        found.faults.append(f"The recorded verdict is {result.verdict}, but the inputs give {again.verdict}.")
    elif told[0] != told[1]:
        found.faults.append("The verdict holds, but the inputs give other findings than those recorded.")
    else:
        found.remarks.append(f"The inputs match, and give the same findings and verdict again: {result.verdict}.")


def _present(path: str | None) -> bool:
    """A URL or a glob counts as there until it is opened."""
    return bool(path) and (Path(str(path)).exists() or any(mark in str(path) for mark in ("://", "*", "?")))
