"""What a check is, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from auditor.findings.context import CheckContext, Family
from auditor.records.result import Result, Severity
from auditor.settings import CheckName

Review = Literal["swapped", "unfamiliar", "suspect", "missed", "unknown"]
"""The kind of rows that a reviewer should read for a story."""


@dataclass(frozen=True)
class RawFinding:
    """A finding, before the policy has its say."""

    message: str
    classes: tuple[str, ...] = ()
    p_value: float | None = None
    excess: float = 0  # rows more than expected; stories use it to tell a cause from its symptoms
    severity: Severity | None = None  # where it is not the check's own
    slice: str | None = None
    widespread: bool = False
    coverage: str | None = None  # as a story quotes it: "50% (20 of 40) for cards"


@dataclass(frozen=True)
class Need:
    met: Callable[[CheckContext], object]
    otherwise: str
    optional: bool = False  # an input that the user may leave out; without it, the check spends no false alarms


BASELINE = Need(lambda context: context.counts.change_tested, "There is no baseline to compare with.")
LABELS = Need(lambda context: context.counts.every.audited.rows.any(), "The file has no labels.")


@dataclass(frozen=True)
class Telling:
    """How page 1 tells a check's findings."""

    title: str
    action: str
    review: Review | None = None
    explains: bool = False  # it can account for other findings, which then join its story
    symptom: bool = False  # about the whole file, it joins the story that accounts for it


@dataclass(frozen=True)
class Check:
    name: CheckName
    question: str
    severity: Severity
    needs: tuple[Need, ...]
    run: Callable[[CheckContext], list[RawFinding]]
    telling: Telling
    shares: dict[Family, float] = field(default_factory=dict)  # its weight among the false alarms; none if it counts
    tests_class: Callable[[Result, int], bool] | None = None  # of a check with a JUnit case for each class


def testable_under(*calibrations: str) -> Callable[[Result, int], bool]:
    """Whether a predictor of one of these calibrations could test a class."""

    def testable(result: Result, label: int) -> bool:
        testers = [each for each in result.predictors if each.calibration in calibrations]
        return any(each.classes[label].status != "untestable" for each in testers)

    return testable
