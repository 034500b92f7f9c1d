"""What the review sheets and rechecks of one audit add up to. The corrected file records them, so more can follow."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from auditor.commands.review.recheck import Recheck, TrustedLabel, sheet_key
from auditor.core.messages import AmbiguousInput, Message
from auditor.core.records.base import Record, Stored
from auditor.core.records.result import Amendment, Result
from auditor.data.labels.amendments import MARK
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
    format_version: int = 2
    decisions: list[RecordedDecision]
    trusted: list[TrustedLabel] = Field(default_factory=list)


@dataclass(frozen=True)
class AuditedRow:
    """What the audit says of a row. A list of labels is one text."""

    id: str
    flags: list[str]
    given: str | None
    predicted: str
    suggested: str | None


@dataclass(frozen=True)
class ReviewedRow(AuditedRow):
    decision: Decision

    @property
    def label(self) -> str | None:
        """The row's label after the review."""
        return self.given if self.decision.choice in (sheet.KEEP, sheet.AMBIGUOUS) else self.decision.label

    @property
    def is_changed(self) -> bool:
        return self.label != self.given

    @property
    def confirms_flag(self) -> bool:
        return self.is_changed or self.decision.choice in (sheet.AMBIGUOUS, sheet.OUT_OF_SCOPE)


@dataclass(frozen=True)
class RecheckedRow(AuditedRow):
    trusted: TrustedLabel

    @property
    def label(self) -> str | None:
        """The row's label after the recheck. An upheld one keeps the spelling that the audit shows."""
        return self.given if self.trusted.outcome == "upheld" and self.given else self.trusted.label


@dataclass(frozen=True)
class Corrections:
    """All that a corrected file holds. A trusted label overrides a review's decision on its row."""

    reviewed: list[ReviewedRow]  # each row once
    rechecked: list[RecheckedRow]
    first_labels: int  # in the whole file

    @cached_property
    def _trusted(self) -> dict[int, str | None]:
        return {row.trusted.row: row.label for row in self.rechecked}

    @property
    def standing_reviews(self) -> list[ReviewedRow]:
        return [row for row in self.reviewed if row.decision.row not in self._trusted]

    @property
    def overridden(self) -> list[ReviewedRow]:
        """The reviewed rows to which a recheck gives another label."""
        return [row for row in self.reviewed if self._trusted.get(row.decision.row, row.label) != row.label]

    @property
    def labels(self) -> dict[int, str | None]:
        """By row number, each label that was added, replaced or removed."""
        decided = {row.decision.row: row.label for row in self.standing_reviews if row.is_changed}
        return decided | {row.trusted.row: row.label for row in self.rechecked if row.label != row.given}

    def metadata(self) -> dict[bytes, bytes]:
        """Return the parquet metadata that `read_earlier` reads."""
        decisions = [RecordedDecision.model_validate(row.decision, from_attributes=True) for row in self.reviewed]
        recorded = RecordedDecisions(decisions=decisions, trusted=[row.trusted for row in self.rechecked])
        return {DECISIONS_KEY: recorded.model_dump_json().encode()}


def read_earlier(out: Path, audit: str) -> tuple[list[Decision], list[TrustedLabel]]:
    """Return the decisions and the trusted labels in `out`, if it is a corrected file of this audit."""
    metadata: dict[bytes, bytes] = {}
    with suppress(OSError, pa.ArrowException):
        metadata = pq.read_schema(out).metadata or {}
    if metadata.get(MARK) != audit.encode():
        return [], []
    try:
        recorded = RecordedDecisions.model_validate_json(metadata[DECISIONS_KEY])
    except (KeyError, ValueError):
        raise _use_another_file(
            "decisions_not_recorded",
            f"{out} is an earlier review of this audit that does not list its decisions, so none can be added to it.",
            out,
        ) from None
    where = Message("corrected_file", str(out))
    decisions = [Decision(each.row, each.choice, each.label, each.sheet, where, {}) for each in recorded.decisions]
    return decisions, recorded.trusted


def merge_reviews(earlier: list[ReviewedRow], new: list[ReviewedRow], out: Path) -> tuple[list[ReviewedRow], int]:
    """Return each row's decision, and the number revised. A sheet may revise its own, but not another sheet's."""
    standing, revised, disputes = {row.decision.row: row for row in earlier}, 0, []
    for row in new:
        before = standing.setdefault(row.decision.row, row)
        if before.decision.sheet == row.decision.sheet:
            revised += before.label != row.label
            standing[row.decision.row] = row
        elif before.label != row.label:
            disputes.append((before.decision.sheet, row.decision.where))
    if disputes:
        raise _use_another_file(
            "sheets_conflict",
            f"$where gives another label than {disputes[0][0]} did, whose decisions {out} holds. Rows in dispute: "
            f"{len(disputes):,}. To add this sheet to that file, clear those decisions in it, or change them in the "
            "earlier sheet and review that again first.",
            out,
            where=disputes[0][1],
        )
    return list(standing.values()), revised


def merge_rechecks(earlier: list[TrustedLabel], new: Recheck | None, out: Path) -> tuple[list[TrustedLabel], int]:
    """Return each row's trusted label, and the number revised. Only sheets that were read again may be revised."""
    if new is None:
        return earlier, 0
    labels = {each.row: each for each in earlier + new.labels}
    for row in new.tied:
        labels.pop(row, None)
    revised = [each for each in earlier if each.row not in labels or labels[each.row].label != each.label]
    if disputes := [each for each in revised if each.sheet not in map(sheet_key, new.sheets)]:
        raise _use_another_file(
            "sheets_conflict",
            f"{new.sheets[-1].name} gives other trusted labels than {disputes[0].sheet} did, whose labels {out} holds. "
            f"Rows in dispute: {len(disputes):,}. To let the sheets vote, audit again with each under --labels, and "
            "review that audit.",
            out,
        )
    return list(labels.values()), len(revised)


def _use_another_file(kind: str, fault: str, out: Path, **values: object) -> AmbiguousInput:
    free = next(path for number in itertools.count(2) if not (path := out.with_stem(f"{out.stem}-{number}")).exists())
    readings = {"To write only this sheet's corrections, to a new file:": {"--out": str(free)}}
    return AmbiguousInput(kind, fault, readings, **values)


def amendment_of(corrections: Corrections, result: Result) -> Amendment:
    """Return the counts. A reviewed row is disputed if its label was upheld, or became the model's prediction."""
    labelled = [row for row in corrections.standing_reviews if row.given is not None]
    disputed = [row for row in labelled if row.given != row.predicted and row.decision.choice != sheet.AMBIGUOUS]
    overturned = [row for row in corrections.rechecked if row.trusted.outcome == "overturned"]
    amended: list[ReviewedRow | RecheckedRow] = [*(row for row in labelled if row.is_changed), *overturned]
    return Amendment(
        audit=words.audit_id(result),
        created=result.record.created,
        verdict=result.verdict,
        changed=len(amended),
        to_suggestion=sum(row.label in (row.suggested, row.predicted) for row in amended if row.label is not None),
        by_recheck=len(overturned),
        reviewed=len(corrections.standing_reviews),
        disputed=sum(row.label in (row.given, row.predicted) for row in disputed),
        upheld=sum(row.label == row.given for row in disputed),
    )
