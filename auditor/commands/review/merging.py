"""What the review sheets of one audit add up to. The corrected file records their decisions, so more can follow."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.checks.verdict.attribution import RETRAIN, cause_from_review
from auditor.core.messages import AmbiguousInput, Message
from auditor.core.phrases import count
from auditor.core.records.base import Record, Stored
from auditor.core.records.result import Amendment, Result
from auditor.data.labels.amendments import MARK
from auditor.data.labels.records import BLANK, REMOVED, LabelRecords, LabelSource, LabelValue, Meaning, single_label
from auditor.data.labels.resolve import ConflictingSources, Counts, Matching, resolve_labels
from auditor.report import words
from auditor.report.sheets import review_sheet as sheet
from auditor.report.sheets.decisions import Decision

DECISIONS_KEY = b"confide-audit-decisions"


class RecordedDecision(Record):
    row: int
    choice: str
    label: str | None
    sheet: str


class RecordedDecisions(Stored):
    decisions: list[RecordedDecision]


@dataclass(frozen=True)
class ReviewedRow:
    decision: Decision
    flags: list[str]
    given: str | None
    predicted: str
    suggested: str | None

    @property
    def label(self) -> str | None:
        """The row's label after the review."""
        return self.given if self.decision.choice in (sheet.KEEP, sheet.AMBIGUOUS) else self.decision.label


@dataclass(frozen=True)
class Review:
    rows: list[ReviewedRow]  # each decided row once
    corrections: dict[int, str | None]  # by row number, each label that was added, replaced or removed
    amended: list[ReviewedRow]  # those of the corrected rows that had a label
    revised: int  # the number of rows that this sheet now decides differently

    def confirms_flag(self, row: ReviewedRow) -> bool:
        return row.decision.row in self.corrections or row.decision.choice in (sheet.AMBIGUOUS, sheet.OUT_OF_SCOPE)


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
    standing, revised = {row.decision.row: row for row in earlier}, 0
    for row in new:
        before = standing.setdefault(row.decision.row, row)
        if before.decision.sheet == row.decision.sheet:
            revised += before.label != row.label
            standing[row.decision.row] = row
    rows, index = list(standing.values()), {number: index for index, number in enumerate(standing)}
    codes: dict[LabelValue, int] = {}

    def label_value(label: str | None, otherwise: LabelValue) -> LabelValue:
        return otherwise if label is None else single_label(label)

    def match(_: int, counts: Counts) -> Matching:
        """Give each text a code. Decisions are already spelt as the audit spells its labels."""
        return Matching({each: Meaning(codes.setdefault(each, len(codes))) for each in counts if each.present}, [])

    table = [LabelRecords.of(LabelSource(), dict(enumerate(label_value(row.given, BLANK) for row in rows)))]
    for decided in (rows, new):
        values = {index[row.decision.row]: label_value(row.label, REMOVED) for row in decided}
        table.append(LabelRecords.of(LabelSource(role="review"), values))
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
            where=next(row.decision.where for row in new if row.decision.row == first.decision.row),
        ) from None
    corrected = [rows[index] for index in np.flatnonzero(resolved.labels != resolved.sources[0].labels)]
    amended = [rows[index] for index in resolved.changes.row]
    return Review(rows, {row.decision.row: row.label for row in corrected}, amended, revised)


def _use_another_file(kind: str, fault: str, out: Path, **values: object) -> AmbiguousInput:
    free = next(path for number in itertools.count(2) if not (path := out.with_stem(f"{out.stem}-{number}")).exists())
    readings = {"To write only this sheet's decisions, to a new file:": {"--out": str(free)}}
    return AmbiguousInput(kind, fault, readings, **values)


def amendment_of(review: Review, result: Result) -> Amendment:
    """Return the review's counts. A row is disputed if its label was upheld, or became the model's prediction."""
    labelled = [row for row in review.rows if row.given is not None]
    disputed = [row for row in labelled if row.given != row.predicted and row.decision.choice != sheet.AMBIGUOUS]
    relabelled = [row for row in review.amended if row.label is not None]
    return Amendment(
        audit=words.audit_id(result),
        created=result.record.created,
        verdict=result.verdict,
        changed=len(review.amended),
        to_suggestion=sum(row.label in (row.suggested, row.predicted) for row in relabelled),
        reviewed=len(review.rows),
        disputed=sum(row.label in (row.given, row.predicted) for row in disputed),
        upheld=sum(row.label == row.given for row in disputed),
    )


def conclusion(review: Amendment, result: Result) -> str:
    """Return what the disputed rows say about whether the model or the labels are at fault."""
    if result.mode == "labels" or not review.disputed:
        return ""
    disputed = count(review.disputed, "row")
    sides = f"Of {disputed} on which the model and the label disagreed, reviewers upheld {review.upheld:,}."
    cause = cause_from_review(review.disputed, review.upheld)
    if cause == "model":
        return f"{sides} So on these rows the model is at fault, not the labels. {RETRAIN}"
    if cause == "labels":
        bias = (
            "But a review of disputed rows flatters the model: only a recheck, `confide-audit sample AUDIT`, can tell."
        )
        return f"{sides} So the labels are the likelier cause. {bias}"
    return f"{sides} That is too few, or too even, to tell whether the model or the labels are at fault."
