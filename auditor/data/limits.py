"""What is refused before any work: files too large to hold, and files that share nearly all their rows."""

from auditor.core.errors import InputError
from auditor.core.records.rows import SLICE
from auditor.core.rules import EACH
from auditor.core.settings import Policy, Settings
from auditor.data.survey import DataFile

MAX_REFERENCE_ROWS = 5_000_000
MAX_HELD_ROWS = 1_000_000
MAX_HELD_CELLS = 100_000_000
MAX_LABELS, MAX_HELD_LABEL_CELLS = 2_000, 20_000_000
"""These hold where a row may have several labels."""
REFUSED_OVERLAP = 0.9
MAX_REQUIREMENTS, MOST_PERIODS = 20_000, 42


def require_room(file: DataFile, classes: int, remedy: str) -> None:
    """Calibration rows are scored all at once, and so is a file in a fold mode."""
    if file.dataset.multi_label and classes > MAX_LABELS:
        raise InputError(
            f"There are {classes:,} labels, and the limit is {MAX_LABELS:,}. Audit those that matter most."
        )
    most = min(MAX_HELD_ROWS, (MAX_HELD_LABEL_CELLS if file.dataset.multi_label else MAX_HELD_CELLS) // classes)
    if file.dataset.rows > most:
        raise InputError(
            f"{file.name} has {file.dataset.rows:,} rows, and with {classes:,} classes at most {most:,} can be held "
            f"in memory. {remedy}"
        )


def require_reference_room(file: DataFile, settings: Settings) -> None:
    if min(file.dataset.rows, settings.max_reference or file.dataset.rows) > MAX_REFERENCE_ROWS:
        raise InputError(
            f"{file.name} has {file.dataset.rows:,} reference rows, and the limit is {MAX_REFERENCE_ROWS:,}. "
            "Sample them with --max-reference."
        )


def require_rule_room(policy: Policy, file: DataFile, classes: int) -> None:
    """A rule for each class by a column of many values is more than anyone could read or label."""
    total = 0
    for rule in policy.rules:
        column = file.survey.columns.get(f"{SLICE}{rule.by}")
        groups = len(column.values) if column else 1
        total += (min(groups, MOST_PERIODS) if rule.by in file.survey.date_columns else groups) * (
            classes if rule.label == EACH else 1
        )
    if total > MAX_REQUIREMENTS:
        raise InputError(
            f"The rules make {total:,} requirements, one for each class and slice, and the limit is "
            f"{MAX_REQUIREMENTS:,}. Name the classes that matter, or a column with fewer values."
        )


def refuse_overlap(shared: int, rows: int, what: str, remedy: str) -> None:
    if shared >= REFUSED_OVERLAP * rows:
        raise InputError(f"{shared:,} of the {rows:,} {what}, so the audit would be meaningless. {remedy}")
