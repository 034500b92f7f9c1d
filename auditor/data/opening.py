"""Opens the audited file and the reference and calibration files, each with the split and the labels that suit it."""

from collections.abc import Sequence
from os import PathLike
from os.path import abspath
from typing import Literal, TypeVar

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError
from auditor.core.settings import AuditedColumns, Columns, RunPlan
from auditor.data.files.dataset import open_dataset
from auditor.data.files.names import column_key
from auditor.data.files.splits import SplitRequest
from auditor.data.labels.label_file import read_label_file
from auditor.data.survey import DataFile

C = TypeVar("C", bound=Columns)


def open_trusted(
    source: object, plan: RunPlan, purpose: Literal["calibration", "reference"] = "calibration"
) -> DataFile:
    """Return reference or calibration rows: of data with several splits, those that suit the purpose."""
    split = SplitRequest(purpose, plan.split, redact=plan.redact)
    dataset = open_dataset(source, plan.part(Columns), split, slices_optional=True)
    return DataFile(dataset, (), Disclosure.of(plan))


def audited_split(source: object, plan: RunPlan) -> SplitRequest:
    """Return the request for the audited rows. Without a model, no row is a training row."""

    def is_same(other: object) -> bool:
        if isinstance(source, str | PathLike) and isinstance(other, str):
            return abspath(source) == abspath(other)
        return source is other

    has_model = plan.source.kind != "none" or plan.baseline or plan.prediction_column
    return SplitRequest(
        "model audit" if has_model else "label audit",
        plan.split,
        is_calibration_too=not plan.baseline and is_same(plan.calibration),
        is_reference_too=not plan.baseline and is_same(plan.reference),
    )


def open_audited(source: object, plan: RunPlan, classes: Sequence[str] = ()) -> DataFile:
    """Open the audited file, with the labels that came apart from it. Scores with names take the order of `classes`."""
    options = with_classes(plan.part(AuditedColumns), classes)
    files = [read_label_file(each, options) for each in plan.labels]
    for file in (file for file in files if "weight" in file.rows and not file.is_trusted):
        if options.weight_column and column_key(options.weight_column) == column_key(file.table.columns["weight"]):
            options = options.changed(weight_column=None)
        if options.weight_column or options.stratum_column:
            option = "--weight-column" if options.weight_column else "--stratum-column"
            raise InputError(
                "two_sampling_designs",
                f"{file.source.name} has weights of its own. Leave out {option}, which describes a different "
                "sampling design.",
            )
    joined_columns = {column_key(file.table.columns["label"]) for file in files}
    is_joined = column_key(options.label_column or "") in joined_columns
    dataset = open_dataset(source, options, audited_split(source, plan), label_optional=is_joined)
    return DataFile(dataset, files, Disclosure.of(plan))


def with_classes(columns: C, classes: Sequence[str]) -> C:
    """Return the options with these classes, unless they already name some."""
    return columns if columns.classes else columns.changed(classes=tuple(classes))
