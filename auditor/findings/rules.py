"""The levels and floors that every check shares, and what a check hands back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from auditor.errors import InputError, nearest
from auditor.findings.statistics import excess_tail, expected
from auditor.records.result import Severity
from auditor.records.rows import Array
from auditor.records.tally import Case, Tally, View
from auditor.settings import Policy

STATISTICAL_WARN_CHECKS = 7


@dataclass(frozen=True)
class Rules:
    case: Case
    policy: Policy

    @property
    def promise(self) -> float:
        return 1 - self.case.alpha

    @property
    def floor(self) -> float:
        """Coverage under this is short. The last term keeps rounding from making exactly this coverage short."""
        return self.promise - self.policy.tolerance - 1e-12

    @property
    def fail_level(self) -> float:
        """For the class tests together, and again for the overall tests together."""
        return self.policy.false_alarm_rate / 2

    @property
    def warn_level(self) -> float:
        """For each statistical check that warns. Slices add one."""
        return self.policy.false_alarm_rate / (STATISTICAL_WARN_CHECKS + bool(self.case.every.audited.slices))

    @property
    def change_tested(self) -> bool:
        return self.case.mode == "baseline"

    def widespread(self, place: int, covered: int, rows: int) -> bool:
        """Whether these rows' shortfall is only their share of one that the rest of the file has too."""
        tally = self.case.every.audited
        rest, rest_covered = tally.labelled - rows, tally.covered[place].sum() - covered
        if rest_covered >= self.floor * rest:
            return False
        return bool(self.promise - covered / rows <= 3 * (self.promise - rest_covered / rest))

    def places(self, *, classwise: bool) -> list[int]:
        """Of the classwise predictors, or of the pooled and clustered ones."""
        return [i for i, each in enumerate(self.case.predictors) if (each.calibration == "classwise") == classwise]


@dataclass(frozen=True)
class Found:
    """A finding, before the policy has its say."""

    message: str
    classes: tuple[str, ...] = ()
    p_value: float | None = None
    excess: float = 0  # rows more than expected; stories use it to tell a cause from its symptoms
    severity: Severity | None = None  # where it is less than the check's own
    slice: str | None = None
    widespread: bool = False
    coverage: str | None = None  # as a story quotes it: "50% (20 of 40) for cards"


@dataclass(frozen=True)
class Rise:
    """How much more often something happens in the audited rows than in calibration rows of the same classes."""

    events: int
    rows: int
    expected: float
    p_value: float

    @property
    def excess(self) -> float:
        return self.events - self.expected

    @property
    def points(self) -> float:
        return self.excess / max(self.rows, 1)


def rise(view: View, events: Callable[[Tally], Array], strata: Callable[[Tally], Array] = lambda t: t.rows) -> Rise:
    now, rows = events(view.audited), strata(view.audited)
    before, rows_before = events(view.calibration), strata(view.calibration)
    p = excess_tail(now, rows, before, rows_before)
    return Rise(int(np.sum(now)), int(np.sum(rows)), expected(rows, before, rows_before, now), p)


def require_critical_classes(policy: Policy, classes: list[str]) -> None:
    for name in policy.critical_classes:
        if name not in classes:
            raise InputError(f'The critical class "{name}" is not a class. {nearest(name, classes)}')
