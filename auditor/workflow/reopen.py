"""Opening again what an audit was made from, by its recorded path and hash."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from auditor.baseline.folder import BaselineFolder, earlier_folder, open_baseline
from auditor.configuration import make_settings
from auditor.dataset.label_file import LabelFile, read_label_file
from auditor.dataset.table import Dataset, open_dataset
from auditor.errors import InputError, listing
from auditor.inputs.survey import with_classes
from auditor.records.result import RESULT_FILE, Result
from auditor.settings import AuditedColumns, Settings
from auditor.store import read_record


def load_result(folder: Path) -> Result:
    return read_record(folder / RESULT_FILE, Result, "Give the folder that `confide-audit run` wrote.")


def recorded_settings(result: Result, **changes: Any) -> Settings:
    return make_settings(result.record.settings | changes)


def reopen_data(result: Result, path: str | None = None) -> Dataset:
    """From its recorded path, or from `path` if it has moved."""
    source, columns = result.record.data, result.record.columns
    if not (path := path or source.path):
        raise InputError("This audit read a table in memory, not a file, so its data cannot be opened again.")
    as_read = {f"{role}_column": columns.get(role, "") for role in ("text", "label", "weight", "stratum")}
    settings = with_classes(recorded_settings(result, **as_read), [each.label for each in result.classes])
    try:
        dataset = open_dataset(path, settings.part(AuditedColumns))
    except InputError as error:
        raise InputError(f"The audited data cannot be opened again: {error} If it has moved, give --data.") from None
    if dataset.source.sha256 != source.sha256:
        raise InputError(
            f"{path} is not the data that was audited: its SHA-256 differs. Give the original with --data."
        )
    return dataset


def reopen_labels(result: Result, paths: Sequence[str] = ()) -> list[LabelFile]:
    """From their recorded paths, or from `paths` if they have moved."""
    sources, options = result.record.labels, recorded_settings(result).part(AuditedColumns)
    files = [read_label_file(path, options) for path in paths or [str(each.path) for each in sources]]
    by_hash = {each.source.sha256: each for each in files}
    if differing := [each.name for each in sources if each.sha256 not in by_hash]:
        raise InputError(
            f"The labels {listing(differing)} have changed, or were not given. Give each original with --labels."
        )
    return [by_hash[each.sha256] for each in sources]


def reopen_baseline(result: Result, folder: Path, path: str | None = None) -> BaselineFolder | None:
    """None for the fold modes. A baseline that the run made itself lies in the audit folder."""
    if (source := result.record.baseline) is None:
        return None
    place = Path(path) if path else folder / str(source.path)
    kept = earlier_folder(place, source.sha256)
    frozen = open_baseline(kept if kept.exists() else place)
    if frozen.sha256 != source.sha256:
        raise InputError(
            f"{frozen.folder} is not the baseline of this audit: its SHA-256 differs. Give that with --baseline."
        )
    return frozen
