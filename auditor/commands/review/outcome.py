"""What a review found, and what follows from it."""

from dataclasses import dataclass

from auditor.checks.verdict.attribution import RETRAIN, reviewers_blame
from auditor.core.phrases import count
from auditor.core.records.result import Amendment, Result
from auditor.report import words
from auditor.report.sheets import sheet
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
        """After the review."""
        return self.given if self.decision.choice in (sheet.KEEP, sheet.AMBIGUOUS) else self.decision.label

    @property
    def changed(self) -> bool:
        return self.label != self.given

    @property
    def confirms_flag(self) -> bool:
        return self.changed or self.decision.choice in (sheet.AMBIGUOUS, sheet.OUT_OF_SCOPE)


def amendment_of(rows: list[ReviewedRow], result: Result) -> Amendment:
    """A row takes a side if its label was upheld or became the model's. One that had no label amends nothing."""
    labelled = [row for row in rows if row.given is not None]
    disputed = [row for row in labelled if row.given != row.predicted and row.decision.choice != sheet.AMBIGUOUS]
    changed = [row for row in labelled if row.changed]
    return Amendment(
        audit=words.audit_id(result),
        created=result.record.created,
        verdict=result.verdict,
        changed=len(changed),
        to_suggestion=sum(row.label is not None and row.label in (row.suggested, row.predicted) for row in changed),
        reviewed=len(rows),
        disputed=sum(row.label in (row.given, row.predicted) for row in disputed),
        upheld=sum(not row.changed for row in disputed),
    )


def conclusion(review: Amendment, result: Result) -> str:
    if result.mode == "labels" or not review.disputed:
        return ""
    disputed = count(review.disputed, "row")
    sides = f"Of {disputed} on which the model and the label disagreed, reviewers upheld {review.upheld:,}."
    cause = reviewers_blame(review.disputed, review.upheld)
    if cause == "model":
        return f"{sides} So on these rows the model is at fault, not the labels. {RETRAIN}"
    if cause == "labels":
        swayed = (
            ""
            if result.record.settings.get("blind")
            else " They saw the model's prediction, which can bias them: --blind hides it."
        )
        return f"{sides} So the labels are the likelier cause.{swayed}"
    return f"{sides} That is too few, or too even, to tell whether the model or the labels are at fault."
