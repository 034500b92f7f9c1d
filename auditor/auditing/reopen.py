"""Opens a stored audit, and the inputs that it was made from, by their recorded paths and hashes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from auditor.auditing.audit_files import RESTORE, is_rendering, require_intact
from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.core.configuration import make_settings
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, listing
from auditor.core.records.base import MANIFEST_FILE, Manifest, Source
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import SLICE
from auditor.core.settings import AuditedColumns, RunPlan
from auditor.core.store import locate_by_hash, read_record
from auditor.data.files.dataset import Dataset, open_dataset
from auditor.data.files.splits import ALL, SplitRequest
from auditor.data.labelled import LabelledFile, match_labels
from auditor.data.labels.label_file import LabelFile, read_label_file
from auditor.data.opening import with_classes
from auditor.data.survey import DataFile
from auditor.data.withheld import PLACEHOLDER
from auditor.report.words import predictor_name
from auditor.runner.baseline.folder import BASELINE_FILE, BaselineFolder, open_baseline
from auditor.stats.rates import Rates
from auditor.stats.recheck import trusted_sums
from auditor.stats.stability import PERTURBED_FILE, SUMMED
from auditor.stats.sums import RateSums
from auditor.stats.table import ROWS_FILE, RowTable

GIVE_AUDIT = "Give the folder that `confide-audit run` wrote."


def load_result(folder: Path) -> Result:
    return read_record(folder / RESULT_FILE, Result, GIVE_AUDIT)


def load_model_audit(folder: Path) -> Result:
    """Return the result of an intact audit of a model, for `compare` and `pool` to build on.

    A sheet may have been filled in, and a report rendered again or deleted, since no figure rests on those.
    """
    result = load_result(folder)
    outputs = read_record(folder / MANIFEST_FILE, Manifest, GIVE_AUDIT).outputs
    present = [name for name in outputs if "/" not in name and (folder / name).exists()]
    fixed = [name for name in present if not name.endswith((".xlsx", ".pdf")) and not is_rendering(folder, name)]
    needed = [RESULT_FILE, ROWS_FILE, EVIDENCE_FILE, *([PERTURBED_FILE] if result.stability else [])]
    require_intact(folder, dict.fromkeys([*needed, *fixed]), f"{RESTORE}.")
    if result.mode == "labels":
        template = "$folder is an audit of labels, without a model. Run it with the model's --baseline."
        raise InputError("audit_without_model", template, folder=folder)
    return result


def require_same_task(folders: tuple[Path, Path], first: Result, second: Result, remedy: str) -> None:
    """Refuse a multi-label audit beside a single-label one."""
    if first.multi_label != second.multi_label:
        raise InputError("different_tasks", f"Only one of {folders[0]} and {folders[1]} is multi-label. {remedy}")


def class_labels(result: Result) -> list[str]:
    return [summary.label for summary in result.classes]


def recorded_plan(result: Result, **changes: Any) -> RunPlan:
    """Return the audit's plan. Audits from before these settings read every split, in plain folds."""
    recorded = {key: value for key, value in result.record.settings.items() if key != "blind"}  # it shaped only a sheet
    earlier = {"split": ALL, "group_folds": False, "cluster_folds": False}
    return RunPlan.of(make_settings(earlier | recorded | changes))


def reopen_data(result: Result, given: object = None) -> Dataset:
    """Return the audited data from its recorded path, or from the path or table that is `given`."""
    source, columns = result.record.data, result.record.columns
    if (path := source.path if given is None else given) is None:
        raise InputError("data_not_given", "This audit read a table in memory. Give the same table again with --data.")
    as_read = {f"{role}_column": columns.get(role, "") for role in ("id", "text", "label", "weight", "stratum")}
    plan = with_classes(recorded_plan(result, **as_read), class_labels(result))
    try:
        dataset = open_dataset(path, plan.part(AuditedColumns), SplitRequest("model audit", plan.split or ALL))
    except InputError as error:
        template = "The audited data cannot be opened again: $cause If it has moved, give --data."
        raise InputError("data_not_reopened", template, cause=error.message) from None
    if source.sha256 != (dataset.source.sha256 if source.path else dataset.content_hash()):
        template = "$name is not the data that was audited: its SHA-256 differs. Give the original with --data."
        raise InputError("data_changed", template, name=dataset.name)
    return dataset


def labels_path(source: Source) -> str | None:
    """Return where a file of labels is now. A sheet inside a comparison's folder moves with that comparison."""
    if not source.path or "://" in source.path:
        return source.path
    return str(locate_by_hash(Path(source.path), source.sha256))


def label_file_options(result: Result) -> AuditedColumns:
    return with_classes(recorded_plan(result), class_labels(result)).part(AuditedColumns)


def reopen_labels(result: Result, paths: Sequence[object] = ()) -> list[LabelFile]:
    """Return the audit's files of labels from their recorded paths, or from `paths` if they have moved."""
    sources, options = result.record.labels, label_file_options(result)
    files = [read_label_file(path, options) for path in paths or [str(labels_path(source)) for source in sources]]
    by_hash = {file.source.sha256: file for file in files}
    if differing := [source.name for source in sources if source.sha256 not in by_hash]:
        template = "The labels $names have changed, or were not given. Give each original with --labels."
        raise InputError("labels_changed", template, names=listing(differing))
    return [replace(by_hash[source.sha256], source=source) for source in sources]  # votes go by names and paths


def match_again(result: Result, plan: RunPlan, data: Dataset, label_files: Sequence[LabelFile]) -> LabelledFile:
    """Return the audited data with its labels resolved, and with the real names of any classes that were withheld."""
    file, classes = DataFile(data, label_files, Disclosure.of(plan)), class_labels(result)
    if any(name.startswith(PLACEHOLDER) for name in classes):  # the classes came from the labels
        classes = file.labels_as_classes(plan.label_map)
    return match_labels(file, classes, plan, None)


def baseline_path(source: Source, folder: Path, path: str | None = None) -> Path:
    """Return where the audit's baseline is now. One that the run made itself lies in the audit folder."""
    return locate_by_hash(Path(path) if path else folder / str(source.path), source.sha256, BASELINE_FILE)


def reopen_baseline(result: Result, folder: Path, path: str | None = None) -> BaselineFolder | None:
    """Return the audit's baseline, or None if the audit was cross-validated."""
    if (source := result.record.baseline) is None:
        return None
    baseline = open_baseline(baseline_path(source, folder, path))
    if baseline.sha256 != source.sha256:
        template = "$folder is not the baseline of this audit: its SHA-256 differs. Give that with --baseline."
        raise InputError("baseline_changed", template, folder=baseline.folder)
    return baseline


def stored_table(result: Result, folder: Path) -> RowTable:
    """Return the audit's row table, with the labels that its figures rest on: the trusted ones, the first, or none."""
    predictors = [predictor_name(predictor) for predictor in result.predictors]
    has_labels, trusted = result.accuracy is not None, result.trusted_counts is not None
    table = RowTable(folder / ROWS_FILE, class_labels(result), predictors, uses_labels=has_labels, trusted=trusted)
    if not result.stability:
        return table
    return replace(table, perturbed=pl.scan_parquet(folder / PERTURBED_FILE, glob=False).select(SUMMED).collect())


def stored_rates(result: Result, table: RowTable, by: Sequence[str]) -> Rates:
    """Return the rates as the audit had them, overall and by the named slice columns."""
    counts = result.stated_counts if table.trusted else result.counts
    sums = trusted_sums(table, by) if table.trusted else RateSums.of(table, by)
    sums = replace(sums, most_calibration_labels=counts.most_labels)
    if (deleted := counts.deleted) and sums.total("rows"):
        weight = counts.deleted_weight or deleted * sums.total("weight") / sums.total("rows")
        sums = replace(sums, deleted=(weight, weight**2 / deleted))
    schema = table.scan().collect_schema()
    dates = [name for name in by if schema.get(SLICE + name) == pl.Date]
    return Rates(sums, len(table.classes), dates)
