"""All that a check may read."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from auditor.findings.class_tests import ClassTests
from auditor.findings.rates import Rates
from auditor.findings.requirements import judge_rules
from auditor.findings.slices import SliceTest, judge_slices
from auditor.records.history import HistoryEntry
from auditor.records.result import Requirement
from auditor.records.tally import AuditCounts
from auditor.settings import CheckName, Policy

Family = Literal["fail", "warn"]
"""Tests that share one false-alarm rate."""


@dataclass(frozen=True)
class CheckContext:
    counts: AuditCounts
    policy: Policy
    today: date  # on which waivers are judged
    earlier: list[HistoryEntry] | None  # this baseline's runs before this one; None without a history
    shares: dict[CheckName, dict[Family, float]]  # of the checks that spend false alarms in this audit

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
    def coverage_level(self) -> float:
        """For the class tests of `coverage_dropped` together, and again for its overall tests together."""
        return self.level("coverage_dropped", "fail") / 2

    @cached_property
    def rates(self) -> Rates:
        counts = self.counts
        approval = counts.calibration_rates if counts.change_tested else None
        return Rates(counts.rates, len(counts.classes), counts.date_columns, approval)

    @cached_property
    def requirements(self) -> list[Requirement]:
        return judge_rules(self.counts, self.rates, self.policy)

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
        rest, rest_covered = tally.labelled - rows, tally.covered[place].sum() - covered
        if rest_covered >= self.floor * rest:
            return False
        return bool(self.promise - covered / rows <= 3 * (self.promise - rest_covered / rest))
