"""The types that define a check and its findings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from auditor.checks.context import CheckContext, Family, Need
from auditor.core.policy import CheckName
from auditor.core.records.estimates import Measurement
from auditor.core.records.result import Cause, RecheckOutcome, Result, Severity
from auditor.stats.row_counts import Increase
from auditor.stats.row_selector import RowKind, RowSelector


class TrainingAction(str):
    """An action that involves training or its data. Where errors gather in truncated texts, those come first."""


@dataclass(frozen=True)
class Title:
    """A finding group's title, in parts, so that the summary can combine titles."""

    head: str
    subject: str = ""  # what follows the colon
    classes: Sequence[str] = ()  # those that it names

    def __str__(self) -> str:
        return f"{self.head}: {self.subject}" if self.subject else self.head


@dataclass(frozen=True)
class FindingKind:
    """One thing that a check can find: how it is grouped, which rows it is about, and how page 1 words it."""

    name: str
    title: str
    action: str
    rows: RowKind = "all"
    role: Literal["alone", "explains", "topic", "drop", "symptom", "rule"] = "alone"
    """A drop joins the finding that explains it, or else other drops. A symptom joins the change that it shows."""
    cause: Cause = "unknown"  # of a group without a drop; a drop's cause is inferred from the evidence
    why: str = ""
    hint: str = ""


@dataclass(frozen=True)
class RawFinding:
    """A finding as its check returns it, before the policy sets its severity and applies waivers."""

    kind: FindingKind
    message: str  # only for people; code reads the other fields
    measurements: Sequence[Measurement] = ()  # a report shows these in place of the message
    classes: tuple[str, ...] = ()
    p_value: float | None = None
    severity: Severity | None = None  # overrides the check's
    excess: float = 0  # rows more than expected, by which grouping tells a cause from its symptoms
    lost_shares: dict[str | None, float] = field(default_factory=dict)
    """The share of all predictions that a fault spoils or a drop or shift moves: by class, and under None in total."""
    slice: str | None = None
    requirement: int | None = None  # an index in the context's requirements
    topic: int | None = None  # an index in the context's topics
    widespread: bool = False  # the rest of the file has the same shortfall
    recheck: RecheckOutcome | None = None
    is_held_back: bool = False  # on the first labels alone it would have failed

    @property
    def rows(self) -> RowSelector:
        topics = () if self.topic is None else (self.topic,)
        return RowSelector(self.kind.rows, self.classes, topics, (self.slice,) if self.slice else ())


SMALL_SHARE = 0.25
"""The share of the false alarms for a check whose minimum effect is so large that its test seldom decides."""
RECHECK = TrainingAction("Have the labels rechecked.")
"""The verdict puts the command that draws a recheck in its place."""

Findings = Iterable[RawFinding]
CheckFunction = Callable[[CheckContext], Findings]


@dataclass(frozen=True)
class Check:
    name: CheckName
    run: CheckFunction
    question: str
    severity: Severity
    needs: tuple[Need, ...]
    shares: dict[Family, float] = field(default_factory=dict)  # of the false alarms; empty without a statistical test
    extra_share: tuple[Callable[[CheckContext], object], float] | None = None  # of the warnings, under a condition
    tests_class: Callable[[Result, int], bool] | None = None  # for a check with a JUnit case for each class
    quotes_counts: bool = False  # of labelled rows, which in a weighted audit are those of the uniform subsample
    strict_since: int = 1  # the version of the checks from which it has failed all that it fails today
    voids_pass: bool = False  # what it finds leaves nothing to test, so the verdict is inconclusive

    def shares_in(self, context: CheckContext) -> dict[Family, float]:
        """Return its shares of the false alarms in this audit, including any `extra_share` that applies."""
        if self.extra_share and self.extra_share[0](context):
            return self.shares | {"warn": self.shares.get("warn", 0) + self.extra_share[1]}
        return self.shares


def check(question: str, severity: Severity, *needs: Need, **options: Any) -> Callable[[CheckFunction], Check]:
    """Make a `Check` of a function. The function's name is the check's name in settings and results."""
    return lambda run: Check(cast(CheckName, run.__name__), run, question, severity, needs, **options)


def tested_under(*calibrations: str) -> Callable[[Result, int], bool]:
    """Return a function that says whether a predictor with one of these calibrations tested a class's coverage."""

    def tested(result: Result, label: int) -> bool:
        tests = [predictor.classes[label] for predictor in result.predictors if predictor.calibration in calibrations]
        return any(test.p_value is not None and test.status != "untestable" for test in tests)

    return tested


def significant_rise(rises: list[Increase], level: float, least_points: float) -> float | None:
    """Return the largest p-value of the rises if all are significant and large enough, and otherwise None."""
    p_value = max(rise.p_value for rise in rises)
    return p_value if p_value <= level and all(rise.excess_share >= least_points for rise in rises) else None
