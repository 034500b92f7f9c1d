"""What a check is, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from auditor.checks.context import CheckContext, Family
from auditor.core.records.result import Cause, Result, Severity
from auditor.core.settings import CheckName

Review = Literal["swapped", "unfamiliar", "suspect", "missed", "disputed", "unknown", "unanswered", "topic"]
"""The kind of rows that a reviewer should read for a story."""


@dataclass(frozen=True)
class FindingText:
    """How page 1 tells a finding."""

    title: str
    action: str
    review: Review | None = None
    role: Literal["alone", "explains", "topic", "fall", "sign", "rule"] = "alone"
    """A fall joins the finding that explains it, or else other falls. A sign of changed inputs joins what it shows."""
    cause: Cause = "unknown"  # of a story without a fall; a fall's is weighed from the evidence
    why: str = ""
    hint: str = ""


@dataclass(frozen=True)
class RawFinding:
    """A finding, before the policy has its say."""

    message: str
    classes: tuple[str, ...] = ()
    p_value: float | None = None
    excess: float = 0  # rows more than expected; stories use it to tell a cause from its symptoms
    spoiled: dict[str | None, float] = field(default_factory=dict)
    """This is the share of the file's answers that a fault spoils or a fall lost: of a class, or under None of all."""
    severity: Severity | None = None  # where it is not the check's own
    slice: str | None = None
    requirement: int | None = None  # its place among them
    topic: int | None = None  # likewise
    widespread: bool = False
    coverage: str | None = None  # as a story quotes it: "50% (20 of 40) for cards"
    text: FindingText | None = None  # where it is not the check's own


@dataclass(frozen=True)
class Need:
    met: Callable[[CheckContext], object]
    otherwise: str
    optional: bool = False  # an input that the user may leave out; without it, the check spends no false alarms


BASELINE = Need(lambda context: context.counts.change_tested, "There is no baseline to compare with.")
LABELS = Need(
    lambda context: (
        context.counts.every.audited.rows.any()
        or (context.counts.multi_label and context.counts.every.audited.labelled)
    ),
    "The file has no representative sample of labels.",
)
MODEL = Need(lambda context: context.counts.mode != "labels", "No model was audited.")
ONE_LABEL = Need(lambda context: not context.counts.multi_label, "It does not apply to multi-label data.")
HISTORY = Need(lambda context: context.earlier is not None, "No history folder was given.", optional=True)

RARE = 0.25
"""The share of the false alarms for a check whose floor is so high that its test seldom decides."""
RELABEL = (
    "Have up to 50 of the disputed rows labelled again, by someone who sees neither the label nor the prediction. If "
    "the new labels agree with the model, fix the labelling. If they agree with the old ones, retrain the model."
)


@dataclass(frozen=True)
class Check:
    name: CheckName
    question: str
    severity: Severity
    needs: tuple[Need, ...]
    run: Callable[[CheckContext], list[RawFinding]]
    text: FindingText
    shares: dict[Family, float] = field(default_factory=dict)  # its weight among the false alarms; none if it counts
    more_shares: tuple[Need, float] | None = None  # a further share of the warnings, in audits that meet the need
    tests_class: Callable[[Result, int], bool] | None = None  # of a check with a JUnit case for each class
    quotes_counts: bool = False  # of labelled rows, which in a weighted audit are those of the fair subsample
    strict_since: int = 1  # the version of the checks from which it has failed all that it fails today
    voids_pass: bool = False  # what it finds leaves nothing to test, so the verdict is inconclusive

    def shares_in(self, context: CheckContext) -> dict[Family, float]:
        more = self.more_shares[1] if self.more_shares and self.more_shares[0].met(context) else 0
        return self.shares | ({"warn": self.shares.get("warn", 0) + more} if more else {})


def tested_under(*calibrations: str) -> Callable[[Result, int], bool]:
    """Whether a predictor of one of these calibrations tested a class's coverage."""

    def tested(result: Result, label: int) -> bool:
        tests = [each.classes[label] for each in result.predictors if each.calibration in calibrations]
        return any(test.p_value is not None and test.status != "untestable" for test in tests)

    return tested
