"""Opening again what an audit was made from, by its recorded path and hash."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from auditor.auditing.audit_files import is_rendering
from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.core.configuration import make_settings
from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.records.base import Source
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import SLICE
from auditor.core.settings import AuditedColumns, Settings
from auditor.core.store import matches, read_record, where_now
from auditor.data.files.dataset import Dataset, open_dataset
from auditor.data.files.splits import ALL, SplitRequest
from auditor.data.labels.label_file import LabelFile, read_label_file
from auditor.data.survey import with_classes
from auditor.report.words import predictor_name
from auditor.runner.baseline.folder import BASELINE_FILE, BaselineFolder, open_baseline
from auditor.stats.rates import Rates
from auditor.stats.sums import RateSums
from auditor.stats.table import ROWS_FILE, RowTable


def load_result(folder: Path) -> Result:
    return read_record(folder / RESULT_FILE, Result, "Give the folder that `confide-audit run` wrote.")


def load_intact(folder: Path) -> Result:
    """Returns the result of an audit whose files are as its manifest has them.

    A sheet may have been filled in, and a report rendered again or deleted, since no figure rests on those.
    """
    result = load_result(folder)
    manifest = read_record(folder / MANIFEST_FILE, Manifest, "Give the folder that `confide-audit run` wrote.")
    needed = (RESULT_FILE, ROWS_FILE, EVIDENCE_FILE)
    for name in (*needed, *(name for name in manifest.outputs if "/" not in name and name not in needed)):
        if not matches(folder / name, manifest.outputs.get(name)):
            harmless = not (folder / name).exists() or is_rendering(folder, name) or name.endswith((".xlsx", ".pdf"))
            if name in needed or not harmless:
                raise InputError(
                    f"{folder / name} is missing, or has changed since the audit. Restore it, or run the audit again."
                )
    if result.mode == "labels":
        raise InputError(f"{folder} is an audit of labels, without a model. Run it with the model's --baseline.")
    return result


def recorded_settings(result: Result, **changes: Any) -> Settings:
    """Return the audit's settings. One that was made before two of them existed read every split, in plain folds."""
    return make_settings({"split": ALL, "group_folds": False} | result.record.settings | changes)


def reopen_data(result: Result, given: object = None) -> Dataset:
    """Return the audited data from its recorded path, or from the path or table that is `given`."""
    source, columns = result.record.data, result.record.columns
    if (path := source.path if given is None else given) is None:
        raise InputError("This audit read a table in memory. Give the same table again with --data.")
    as_read = {f"{role}_column": columns.get(role, "") for role in ("id", "text", "label", "weight", "stratum")}
    settings = with_classes(recorded_settings(result, **as_read), [each.label for each in result.classes])
    try:
        dataset = open_dataset(path, settings.part(AuditedColumns), SplitRequest("model audit", settings.split or ALL))
    except InputError as error:
        raise InputError(f"The audited data cannot be opened again: {error} If it has moved, give --data.") from None
    if source.sha256 != (dataset.source.sha256 if source.path else dataset.content_hash()):
        raise InputError(
            f"{dataset.name} is not the data that was audited: its SHA-256 differs. Give the original with --data."
        )
    return dataset


def labels_path(source: Source) -> str | None:
    """A sheet that was filled in inside a comparison's folder moves with that comparison."""
    if not source.path or "://" in source.path:
        return source.path
    return str(where_now(Path(source.path), source.sha256))


def reopen_labels(result: Result, paths: Sequence[object] = ()) -> list[LabelFile]:
    """From their recorded paths, or from `paths` if they have moved."""
    sources = result.record.labels
    options = with_classes(recorded_settings(result), [each.label for each in result.classes]).part(AuditedColumns)
    files = [read_label_file(path, options) for path in paths or [str(labels_path(each)) for each in sources]]
    by_hash = {each.source.sha256: each for each in files}
    if differing := [each.name for each in sources if each.sha256 not in by_hash]:
        raise InputError(
            f"The labels {listing(differing)} have changed, or were not given. Give each original with --labels."
        )
    return [by_hash[each.sha256] for each in sources]


def baseline_path(source: Source, folder: Path, path: str | None = None) -> Path:
    return where_now(Path(path) if path else folder / str(source.path), source.sha256, BASELINE_FILE)


def reopen_baseline(result: Result, folder: Path, path: str | None = None) -> BaselineFolder | None:
    """None for the fold modes. A baseline that the run made itself lies in the audit folder."""
    if (source := result.record.baseline) is None:
        return None
    frozen = open_baseline(baseline_path(source, folder, path))
    if frozen.sha256 != source.sha256:
        raise InputError(
            f"{frozen.folder} is not the baseline of this audit: its SHA-256 differs. Give that with --baseline."
        )
    return frozen


def stored_table(result: Result, folder: Path) -> RowTable:
    """Labels that the audit set aside stay so."""
    classes, predictors = [each.label for each in result.classes], result.predictors
    names = [predictor_name(each) for each in predictors]
    return RowTable(folder / ROWS_FILE, classes, names, uses_labels=result.accuracy is not None)


def stored_rates(result: Result, table: RowTable, by: Sequence[str] | None = None) -> Rates:
    """Returns the rates as the audit had them, by the slice columns that are named, or by all."""
    schema, sums = table.scan().collect_schema(), RateSums.of(table, by := table.slices if by is None else by)
    sums = replace(sums, most_labels_elsewhere=result.counts.most_labels)
    if deleted := result.counts.deleted * bool(sums.total("rows")):
        weight = result.counts.deleted_weight or deleted * sums.total("weight") / sums.total("rows")
        sums = replace(sums, deleted=(weight, weight**2 / deleted))
    dates = [name for name in by if schema.get(SLICE + name) == pl.Date]
    return Rates(sums, len(table.classes), dates)
