"""Refuses, before any work, files too large to hold, too many requirements, and files that share nearly all rows."""

from auditor.core.messages import InputError
from auditor.core.policy import Policy
from auditor.core.records.rows import SLICE
from auditor.core.rules import EACH
from auditor.core.settings import RunPlan
from auditor.data.survey import DataFile

MAX_REFERENCE_ROWS = 5_000_000
MAX_HELD_ROWS = 1_000_000
REFUSED_OVERLAP = 0.9
MAX_REQUIREMENTS, MAX_PERIODS = 20_000, 42


def require_fits_in_memory(file: DataFile, classes: int, remedy: str, labelled: int | None = None) -> None:
    """Refuse a file that is too large to score at once, as calibration rows and cross-validated files are.

    Of a weighted sample, only the `labelled` rows are held.
    """
    rows, noun = (file.dataset.rows, "rows") if labelled is None else (labelled, "labelled rows")
    if classes > file.scheme.max_labels:
        fault = f"There are {classes:,} labels, and the limit is {file.scheme.max_labels:,}."
        raise InputError("too_many_labels", f"{fault} Audit those that matter most.")
    if rows > (max_rows := min(MAX_HELD_ROWS, file.scheme.max_held_cells // classes)):
        raise InputError(
            "too_many_rows",
            f"{file.name} has {rows:,} {noun}, and with {classes:,} classes at most {max_rows:,} can be "
            f"held in memory. {remedy}",
        )


def require_reference_size(file: DataFile, plan: RunPlan) -> None:
    if min(file.dataset.rows, plan.max_reference or file.dataset.rows) > MAX_REFERENCE_ROWS:
        raise InputError(
            "too_many_reference_rows",
            f"{file.name} has {file.dataset.rows:,} reference rows, and the limit is {MAX_REFERENCE_ROWS:,}. "
            "Sample them with --max-reference.",
        )


def require_requirement_count(policy: Policy, file: DataFile, classes: int) -> None:
    """Refuse rules that make more requirements, by class and slice, than anyone could read or label."""
    total = 0
    for rule in policy.rules:
        column = file.survey.columns.get(f"{SLICE}{rule.by}")
        groups = len(column.distinct) if column else 1
        if rule.by in file.survey.date_columns:
            groups = min(groups, MAX_PERIODS)
        total += groups * classes if rule.label == EACH else groups
    if total > MAX_REQUIREMENTS:
        raise InputError(
            "too_many_requirements",
            f"The rules make {total:,} requirements, one for each class and slice, and the limit is "
            f"{MAX_REQUIREMENTS:,}. Name the classes that matter, or a column with fewer values.",
        )


def refuse_overlap(shared: int, rows: int, what: str, remedy: str) -> None:
    if shared >= REFUSED_OVERLAP * rows:
        fault = f"{shared:,} of the {rows:,} {what}, so the audit would be meaningless."
        raise InputError("rows_overlap", f"{fault} {remedy}", shared=shared, rows=rows)
