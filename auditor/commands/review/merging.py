"""Several sheets of one audit add up in one corrected file, which records the decisions that it holds."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.commands.review.outcome import Review, ReviewedRow
from auditor.core.errors import AmbiguousInput
from auditor.core.messages import Message
from auditor.core.records.base import Record, Stored
from auditor.data.labels.amendments import MARK
from auditor.data.labels.records import (
    BLANK,
    REMOVED,
    LabelRecords,
    LabelSource,
    LabelValue,
    Matching,
    Meaning,
    single_label,
)
from auditor.data.labels.resolve import ConflictingSources, resolve_labels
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
    decisions = [RecordedDecision.model_validate(row.decision, from_attributes=True) for row in rows]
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
            "decisions_not_recorded",
            f"{out} is an earlier review of this audit that does not list its decisions, so none can be added to it.",
            out,
        ) from None
    where = Message("corrected_file", str(out))
    return [Decision(each.row, each.choice, each.label, each.sheet, where, {}) for each in recorded.decisions]


def resolve_review(earlier: list[ReviewedRow], new: list[ReviewedRow], out: Path) -> Review:
    """Return the outcome of all decisions. A sheet may revise its own earlier ones, but not another sheet's."""
    standing, revised = {row.number: row for row in earlier}, 0
    for row in new:
        before = standing.setdefault(row.number, row)
        if before.decision.sheet == row.decision.sheet:
            revised += before.label != row.label
            standing[row.number] = row
    rows, index = list(standing.values()), {number: index for index, number in enumerate(standing)}
    codes: dict[LabelValue, int] = {}

    def records(source: LabelSource, labels: dict[int, str | None], no_label: LabelValue) -> LabelRecords:
        values = {index[row]: no_label if label is None else single_label(label) for row, label in labels.items()}
        return LabelRecords.of(source, values)

    def match(_: int, counts: dict[LabelValue, int]) -> Matching:
        """Give each text a code. Decisions are already spelt as the audit spells its labels."""
        return Matching({each: Meaning(codes.setdefault(each, len(codes))) for each in counts if each.present}, [])

    table = [records(LabelSource(), {row.number: row.given for row in rows}, BLANK)]
    for decided in (rows, new):
        table.append(records(LabelSource(role="review"), {row.number: row.label for row in decided}, REMOVED))
    try:
        resolved = resolve_labels(table, match)
    except ConflictingSources as conflict:
        first = rows[conflict.rows[0]]
        raise _use_another_file(
            "sheets_conflict",
            f"$where gives another label than {first.decision.sheet} did, whose decisions {out} holds. Rows in "
            f"dispute: {len(conflict.rows):,}. To add this sheet to that file, clear those decisions in it, or change "
            "them in the earlier sheet and review that again first.",
            out,
            where=next(row.decision.where for row in new if row.number == first.number),
        ) from None
    corrected = [rows[index] for index in np.flatnonzero(resolved.labels != resolved.sources[0].labels)]
    amended = [rows[index] for index in resolved.changes.row]
    return Review(rows, {row.number: row.label for row in corrected}, amended, revised)


def _use_another_file(kind: str, fault: str, out: Path, **values: object) -> AmbiguousInput:
    free = next(path for number in count(2) if not (path := out.with_stem(f"{out.stem}-{number}")).exists())
    readings = {"To write only this sheet's decisions, to a new file:": {"--out": str(free)}}
    return AmbiguousInput(kind, fault, readings, **values)
