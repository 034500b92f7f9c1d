"""What a review found, and what follows from it."""

from dataclasses import dataclass

from auditor.checks.verdict.attribution import RETRAIN, cause_from_review
from auditor.core.phrases import count
from auditor.core.records.result import Amendment, Result
from auditor.report import words
from auditor.report.sheets import review_sheet as sheet
from auditor.report.sheets.decisions import Decision


@dataclass(frozen=True)
class ReviewedRow:
    number: int
    flags: list[str]
    given: str | None
    predicted: str
    suggested: str | None
    decision: Decision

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
        return row.number in self.corrections or row.decision.choice in (sheet.AMBIGUOUS, sheet.OUT_OF_SCOPE)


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
        bias = " They saw the model's prediction, which can bias them: --blind hides it."
        return f"{sides} So the labels are the likelier cause.{'' if result.record.settings.get('blind') else bias}"
    return f"{sides} That is too few, or too even, to tell whether the model or the labels are at fault."
