"""The second half of `verify`: audit again from the recorded inputs, and compare.

An input that has gone is named, since audits are archived without them. One that differs is a fault.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.auditing.files import ROWS_FILE
from auditor.errors import InputError
from auditor.history.folder import read_history
from auditor.inputs.survey import SurveyedDataset
from auditor.phrases import count
from auditor.records.history import HistoryEntry
from auditor.records.result import Result
from auditor.verification.differences import figure_differences, judged_alike, moved_rows, verdict_differences
from auditor.verification.outcome import MovedInputs, Verification
from auditor.workflow.assess import assess
from auditor.workflow.reopen import recorded_settings, reopen_baseline, reopen_data, reopen_labels

NOT_CHECKED = "Not checked: the figures, the findings and the verdict"


def recompute(result: Result, folder: Path, moved: MovedInputs, found: Verification, *, rows_intact: bool) -> None:
    gone, faults = _gone(result, folder, moved), len(found.faults)
    found.unchecked += [f"{NOT_CHECKED}, since {why}" for why in gone.values()]
    frozen, dataset, history, lacking = None, None, None, 0
    with _as_fault(found):
        frozen = None if "baseline" in gone else reopen_baseline(result, folder, moved.baseline)
    with _as_fault(found):
        dataset = None if "data" in gone else reopen_data(result, moved.data)
    labels = []
    with _as_fault(found):
        labels = [] if "labels" in gone else reopen_labels(result, moved.labels)
    with _as_fault(found):
        history, lacking = _history_as_it_stood(result, moved.history)
    if gone or len(found.faults) > faults or dataset is None:
        return
    reference = None if frozen or not result.record.reference else result.record.reference.path
    with tempfile.TemporaryDirectory() as work:
        draft = Path(work) / "draft"
        draft.mkdir()
        try:
            settings = recorded_settings(result, reference=reference)
            again = assess(
                SurveyedDataset(dataset, labels), frozen, settings, history, draft, Path(work), result
            ).result
        except InputError as error:
            found.unchecked.append(f"{NOT_CHECKED}, since the audit cannot be made again: {error}")
            return
        rows = moved_rows(folder / ROWS_FILE, draft / ROWS_FILE) if rows_intact else 0
    for role in ("model", "reference"):
        before, now = getattr(result.record, role), getattr(again.record, role)
        if before and now and before.sha256 != now.sha256:
            found.faults.append(f"The {role} {before.name} has changed.")
    found.faults += verdict_differences(result, again, skipped=["sustained_drop"] if lacking else [])
    found.faults += figure_differences(result, again, rows)
    if len(found.faults) == faults:
        _conclude(result, again, lacking, found)


def _conclude(result: Result, again: Result, lacking: int, found: Verification) -> None:
    if lacking:
        runs = count(lacking, "earlier run is", "earlier runs are")
        found.unchecked.append(
            f"Not checked: the history's figures, `sustained_drop`, and so the verdict, since {runs} missing from "
            "the history. Give --history. The other figures are those that the inputs give."
        )
    elif judged_alike(result, again):
        found.remarks.append(
            f"The inputs match, and give the same figures, and the same findings and verdict again: {result.verdict}."
        )
    else:
        found.remarks.append(
            f"The inputs match, and give the same figures again. An earlier release's checks gave the verdict "
            f"{result.verdict}, and today's give {again.verdict}."
        )


@contextmanager
def _as_fault(found: Verification) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        found.faults.append(str(error))


def _gone(result: Result, folder: Path, moved: MovedInputs) -> dict[str, str]:
    """By role, the inputs that are not where the record has them, unless the user has named another place."""
    record = result.record
    paths = {} if moved.data else {"data": record.data.path}
    if absent := [each.path for each in record.labels if not moved.labels and not _present(each.path)]:
        paths["labels"] = absent[0]
    if record.baseline and not moved.baseline:
        paths["baseline"] = str(folder / str(record.baseline.path))
    elif record.reference and not record.baseline:
        paths["reference"] = record.reference.path
    return {
        role: f"the {role.replace('labels', 'file of labels')} is missing ({path or 'it was in memory'})."
        + f" Give --{role}." * bool(path and role != "reference")
        for role, path in paths.items()
        if not _present(path)
    }


def _present(path: str | None) -> bool:
    """A URL or a glob counts as there until it is opened."""
    return bool(path) and (Path(str(path)).exists() or any(mark in str(path) for mark in ("://", "*", "?")))


def _history_as_it_stood(result: Result, moved: str | None) -> tuple[dict[str, HistoryEntry] | None, int]:
    """The earlier runs that the audit saw, and how many of them are gone. One that was rewritten is refused."""
    if result.history is None:
        return None, 0
    if moved and not Path(moved).is_dir():
        raise InputError(f"{moved}: no such folder. Give --history the folder that the run was given.")
    entries = read_history(Path(moved or result.record.settings["history"]))
    by_time = {entry.created: name for name, entry in entries.items()}
    for look in result.history.looks:
        name = by_time.get(look.created)
        renamed = look is not result.history.looks[-1] and result.history.entries and name not in result.history.entries
        if name and (
            renamed or entries[name].look.model_dump(exclude={"replaced"}) != look.model_dump(exclude={"replaced"})
        ):
            raise InputError(f"The history's entry for {look.period}, {name}, is not the one that this audit recorded.")
    seen = [by_time.get(look.created) for look in result.history.looks[:-1]]
    return {name: entries[name] for name in seen if name}, seen.count(None)
