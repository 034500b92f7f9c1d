"""Several sheets of one audit add up in one corrected file, which records the decisions that it holds."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from auditor.commands.review.outcome import ReviewedRow
from auditor.core.errors import AmbiguousInput
from auditor.core.records.base import Record, Stored
from auditor.data.labels.amendments import MARK
from auditor.report.sheets.decisions import Decision

DECISIONS_KEY = b"confide-audit-decisions"


class RecordedDecision(Record):
    row: int
    choice: str
    label: str | None
    sheet: str


class RecordedDecisions(Stored):
    decisions: list[RecordedDecision]


def as_metadata(rows: list[ReviewedRow]) -> dict[bytes, bytes]:
    """Return the parquet metadata from which `earlier_decisions` reads these rows' decisions."""
    decisions = [
        RecordedDecision(row=row.number, choice=row.decision.choice, label=row.decision.label, sheet=row.decision.sheet)
        for row in rows
    ]
    return {DECISIONS_KEY: RecordedDecisions(decisions=decisions).model_dump_json().encode()}


def earlier_decisions(out: Path, audit: str) -> list[Decision]:
    """Return the decisions in `out` if it is a corrected file of this audit, and otherwise none."""
    metadata: dict[bytes, bytes] = {}
    with suppress(OSError, pa.ArrowException):
        metadata = pq.read_schema(out).metadata or {}
    if metadata.get(MARK) != audit.encode():
        return []
    try:
        recorded = RecordedDecisions.model_validate_json(metadata[DECISIONS_KEY])
    except (KeyError, ValueError):
        raise _use_another_file(
            f"{out} is an earlier review of this audit that does not list its decisions, so none can be added to it.",
            out,
        ) from None
    return [Decision(each.row, each.choice, each.label, each.sheet, str(out), {}) for each in recorded.decisions]


def revised_rows(earlier: list[ReviewedRow], new: list[ReviewedRow], out: Path) -> list[ReviewedRow]:
    """Return the new rows that change an earlier decision of their own sheet. One of another sheet is refused."""
    before = {row.number: row for row in earlier}
    differing = [row for row in new if row.number in before and row.label != before[row.number].label]
    if disputed := [row for row in differing if row.decision.sheet != before[row.number].decision.sheet]:
        raise _use_another_file(
            f"{disputed[0].decision.where} gives another label than {before[disputed[0].number].decision.sheet} did, "
            f"whose decisions {out} holds. Rows in dispute: {len(disputed):,}. To add this sheet to that file, clear "
            "those decisions in it, or change them in the earlier sheet and review that again first.",
            out,
        )
    return differing


def merged(earlier: list[ReviewedRow], new: list[ReviewedRow]) -> list[ReviewedRow]:
    """Return each decided row once. Where two sheets agree, the row stays the earlier one's."""
    rows = {row.number: row for row in earlier}
    for row in new:
        if row.number not in rows or rows[row.number].decision.sheet == row.decision.sheet:
            rows[row.number] = row
    return list(rows.values())


def _use_another_file(fault: str, out: Path) -> AmbiguousInput:
    free = next(path for number in count(2) if not (path := out.with_stem(f"{out.stem}-{number}")).exists())
    return AmbiguousInput(fault, {"To write only this sheet's decisions, to a new file:": {"--out": str(free)}})
