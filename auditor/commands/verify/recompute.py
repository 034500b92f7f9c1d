"""The second half of `verify`: audit again from the recorded inputs, and compare.

An input that has gone is named, since audits are archived without them. One that differs is a fault.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.auditing.assess import assess
from auditor.auditing.history.folder import read_history
from auditor.auditing.opening import reading_again
from auditor.auditing.reopen import (
    baseline_path,
    labels_path,
    recorded_settings,
    reopen_baseline,
    reopen_data,
    reopen_labels,
)
from auditor.commands.verify.differences import figure_differences, judged_alike, moved_rows, verdict_differences
from auditor.commands.verify.outcome import MovedInputs, Verification
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.base import Source
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import Result
from auditor.core.records.upgrades import ASKS_ABOUT_LABELS, EARLIER_LENGTH, READS_WHOLE
from auditor.core.settings import Settings
from auditor.data.files.locations import find_files
from auditor.data.survey import DataFile
from auditor.exporter.plan import plan_export
from auditor.runner.baseline.folder import BASELINE_FILE, SEAL_FILE
from auditor.stats.table import ROWS_FILE

NOT_CHECKED = "Not checked: the figures, the findings and the verdict"


def recompute(result: Result, folder: Path, moved: MovedInputs, found: Verification, *, rows_intact: bool) -> None:
    faults, unchecked = len(found.faults), len(found.unchecked)
    gone = _gone(result, folder, moved)
    found.unchecked += [f"{NOT_CHECKED}, since {why}" for why in gone.values()]
    frozen, dataset, history, lacking = None, None, None, 0
    with _as_fault(found):
        frozen = None if "baseline" in gone else reopen_baseline(result, folder, moved.baseline)
    with _as_fault(found), reading_again(result):
        dataset = None if "data" in gone else reopen_data(result, moved.data)
    labels = []
    with _as_fault(found), reading_again(result):
        labels = [] if "labels" in gone else reopen_labels(result, moved.labels)
    with _as_fault(found):
        history, lacking = _history_as_it_stood(result, moved.history)
    if len(found.unchecked) > unchecked or len(found.faults) > faults or dataset is None:
        return
    reference = None if frozen or not result.record.reference else _place(moved.reference, result.record.reference)
    with tempfile.TemporaryDirectory() as work:
        draft = Path(work) / "draft"
        draft.mkdir()
        try:
            settings = _as_it_was_read(result, recorded_settings(result, reference=reference))
            settings = _with_earlier_guesses(result, settings)
            file = DataFile(dataset, labels, Disclosure.of(settings))
            with reading_again(result):
                again = assess(file, frozen, settings, history, draft, Path(work), result).result
        except InputError as error:
            found.unchecked.append(f"{NOT_CHECKED}, since the audit cannot be recomputed: {error}")
            return
        rows = moved_rows(folder / ROWS_FILE, draft / ROWS_FILE) if rows_intact else 0
    if result.checks_version < READS_WHOLE and again.counts.unknown_answers < result.counts.unknown_answers:
        found.unchecked.append(
            f"{NOT_CHECKED}, since an earlier release matched fewer of the logged answers to classes."
        )
        return
    if result.checks_version < ASKS_ABOUT_LABELS and _label_counts(again) != _label_counts(result):
        found.unchecked.append(f"{NOT_CHECKED}, since an earlier release read some of the labels differently.")
        return
    for role in ("model", "reference"):
        before, now = getattr(result.record, role), getattr(again.record, role)
        if before and now and before.sha256 != now.sha256:
            found.faults.append(f"The {role} {before.name} has changed.")
    found.faults += verdict_differences(result, again, skipped=["sustained_drop"] if lacking else [])
    found.faults += figure_differences(result, again, rows)
    if len(found.faults) == faults:
        _conclude(result, again, lacking, found)


def _as_it_was_read(result: Result, settings: Settings) -> Settings:
    """An audit without a baseline exports its model again, which an earlier release did for shorter texts."""
    if result.record.baseline or not result.counts.truncated_texts or settings.max_length:
        return settings
    plan = plan_export(settings.model or settings.encoder, settings, [], sentence_encoder=not settings.model)
    read = result.text_limit.tokens if result.text_limit else EARLIER_LENGTH
    return settings.model_copy(update={"max_length": read}) if read < plan.max_length else settings


def _with_earlier_guesses(result: Result, settings: Settings) -> Settings:
    """Return the settings with the answers that an earlier release assumed, where today's asks."""
    if result.checks_version >= ASKS_ABOUT_LABELS:
        return settings
    guesses = {"[]": "none"} if result.multi_label else {}
    if all(each.label != "-1" for each in result.classes):
        guesses["-1"] = ""
    return settings.model_copy(update={"label_map": guesses | settings.label_map})


def _label_counts(result: Result) -> tuple[int, int]:
    return result.counts.labelled, result.counts.unknown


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
    except OSError as error:
        found.unchecked.append(f"{NOT_CHECKED}, since {error.filename} cannot be read: {error.strerror}.")


def _gone(result: Result, folder: Path, moved: MovedInputs) -> dict[str, str]:
    """By role, why an input cannot be had: neither from the place that the user names, nor else from the recorded."""
    record = result.record
    paths = {"data": [_place(moved.data, record.data)]}
    if record.labels:
        paths["labels"] = [*moved.labels] or [labels_path(each) for each in record.labels]
    if record.reference and not record.baseline:
        paths["reference"] = [_place(moved.reference, record.reference)]
    gone = {role: path for role, some in paths.items() for path in some if not _readable(path)}
    if record.baseline:
        place = baseline_path(record.baseline, folder, moved.baseline)
        if not any(os.access(place / name, os.R_OK) for name in (BASELINE_FILE, SEAL_FILE)):
            gone["baseline"] = str(place)
    told = {
        role: f"the {role.replace('labels', 'file of labels')} is missing or cannot be read "
        f"({path or 'it was a table in memory'}). Give --{role}."
        for role, path in gone.items()
    }
    if 0 < len(moved.labels) < len({each.sha256 for each in record.labels}):
        told["labels"] = f"the audit had {len(record.labels)} files of labels. Give each with --labels."
    return told


def _place(given: object, recorded: Source) -> object:
    """Return the path or table that was given for an input, and otherwise its recorded path."""
    return recorded.path if given is None else given


def _readable(path: object) -> bool:
    """Return whether a file, folder, glob or URL can be read. A table always can."""
    if not isinstance(path, str | os.PathLike):
        return path is not None
    try:
        for file in find_files(os.fspath(path)).files:
            file.open().close()
    except (InputError, OSError):
        return False
    return True


def _history_as_it_stood(result: Result, moved: str | None) -> tuple[dict[str, HistoryEntry] | None, int]:
    """The earlier runs that the audit saw, and how many of them are gone. One that was rewritten is refused."""
    if result.history is None:
        return None, 0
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
