"""A check may read this context, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from auditor.core.records.decisions import Requirement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.topics import FoundTopic
from auditor.core.settings import CheckName, Policy
from auditor.stats.class_tests import ClassTests
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates
from auditor.stats.run_rules import judge_rules
from auditor.stats.slices import SliceTest, judge_slices

Family = Literal["fail", "warn"]
"""Tests that share one false-alarm rate."""


RUNS_A_YEAR = 52


@dataclass(frozen=True)
class CheckContext:
    counts: AuditCounts
    as_labelled: AuditCounts  # the same, before any labels were set aside
    policy: Policy
    today: date  # on which waivers are judged
    earlier: list[HistoryEntry] | None  # this baseline's runs before this one; None without a history
    shares: dict[CheckName, dict[Family, float]]  # of the checks that spend false alarms in this audit

    find_topics: Callable[["CheckContext"], list[FoundTopic]]
    period: str | None = None
    set_aside_by: CheckName | None = None  # the check that found the labels unusable

    @property
    def promise(self) -> float:
        return 1 - self.counts.alpha

    @property
    def floor(self) -> float:
        """Coverage under this is short. The last term keeps rounding from making exactly this coverage short."""
        return self.promise - self.policy.tolerance - 1e-12

    def level(self, check: CheckName, family: Family = "warn") -> float:
        """The share of unchanged files on which this check may raise a finding."""
        total = sum(shares.get(family, 0) for shares in self.shares.values())
        return self.policy.false_alarm_rate * self.shares[check][family] / total

    @property
    def runs_a_year(self) -> int:
        """The number of runs that share the false alarms: a year's with a history, and otherwise this run alone."""
        if self.earlier is None:
            return 1
        recent = sum((self.today - entry.created.date()).days < 365 for entry in self.earlier)
        return max(RUNS_A_YEAR, recent + 1)

    def failing_level(self, check: CheckName) -> float:
        """The share of unchanged files on which this check may fail."""
        return self.level(check, "fail") / self.runs_a_year

    @property
    def coverage_level(self) -> float:
        """For the class tests of `coverage_dropped` together, and again for its overall tests together."""
        return self.level("coverage_dropped", "fail" if self.earlier is None else "warn") / 2

    @property
    def rates(self) -> Rates:
        return self.counts.rates

    @cached_property
    def requirements(self) -> list[Requirement]:
        return judge_rules(self.counts, self.policy, self.earlier, self.runs_a_year)

    @cached_property
    def topics(self) -> list[FoundTopic]:
        return self.find_topics(self)

    @cached_property
    def class_tests(self) -> ClassTests:
        return ClassTests(self.counts, self.floor, self.coverage_level, self.level("class_underserved"))

    @cached_property
    def slice_tests(self) -> list[SliceTest]:
        if "slice_underserved" not in self.shares:
            return []
        return judge_slices(self.counts, self.rates, self.floor, self.level("slice_underserved"))

    def widespread(self, place: int, covered: int, rows: int) -> bool:
        """Whether these rows' shortfall is only their share of one that the rest of the file has too."""
        tally = self.counts.every.audited
        rest, rest_covered = tally.labels - rows, tally.covered[place].sum() - covered
        if rest_covered >= self.floor * rest:
            return False
        return bool(self.promise - covered / rows <= 3 * (self.promise - rest_covered / rest))
