"""Everything that a check may read, and the conditions on it that checks need."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Literal

from auditor.checks.tasks import MultiLabelStatistics, SingleLabelStatistics
from auditor.core.policy import CheckName, Policy
from auditor.core.records.figures import FoundTopic, Requirement
from auditor.core.records.history import HistoryEntry
from auditor.stats.audit_requirements import judge_rules
from auditor.stats.counts import AuditCounts
from auditor.stats.coverage_tests import ClassTests, SliceTest, judge_slices
from auditor.stats.rates import Rates
from auditor.stats.row_counts import RowCounts
from auditor.stats.two_phase import two_phase_p_value

Family = Literal["fail", "warn"]
"""Tests that share one false-alarm rate."""
RUNS_A_YEAR = 52


@dataclass(frozen=True)
class RecheckCommand:
    """Words the command that draws a recheck from an audit."""

    folder: str = "AUDIT"
    sheet: str = "recheck.xlsx"
    is_in_memory: bool = False  # the data or the labels were a table, which only Python can give again

    def __call__(self, rows: int) -> str:
        if self.is_in_memory:
            return f"auditor.sample(audit, rows={rows}, out={self.sheet!r})"
        return shlex.join(["confide-audit", "sample", self.folder, "--rows", str(rows), "--out", self.sheet])


@dataclass(frozen=True)
class CheckContext:
    counts: AuditCounts
    as_labelled: AuditCounts  # the same, before any labels were set aside
    policy: Policy
    today: date  # the day on which waivers are judged
    earlier_runs: list[HistoryEntry] | None  # against this baseline; None without a history
    period: str | None = None
    shares: dict[CheckName, dict[Family, float]] = field(default_factory=dict)  # of the false alarms in this audit
    set_aside_by: CheckName | None = None  # the check that found the labels unusable
    topics: Sequence[FoundTopic] = ()
    recheck_command: RecheckCommand = field(default_factory=RecheckCommand)

    @property
    def audited(self) -> RowCounts:
        return self.counts.all_rows.audited

    @property
    def calibration(self) -> RowCounts:
        return self.counts.all_rows.calibration

    @property
    def rates(self) -> Rates:
        """Return the rates by the first labels, which the tests for change read."""
        return self.counts.rates

    @property
    def task(self) -> SingleLabelStatistics | MultiLabelStatistics:
        return MultiLabelStatistics() if self.counts.multi_label else SingleLabelStatistics()

    @property
    def subsampled(self) -> bool:
        """Return whether the exact tests count only some of the labels: a uniform subsample of weighted ones."""
        return bool(self.audited.labelled_by_prediction.sum() < self.counts.labelling.labelled)

    @property
    def target(self) -> float:
        """Return the coverage that the prediction sets should have."""
        return 1 - self.counts.alpha

    @property
    def floor(self) -> float:
        """Return the lowest coverage that is tolerated. The last term allows for rounding at exactly that coverage."""
        return self.target - self.policy.tolerance - 1e-12

    def level(self, check: CheckName, family: Family = "warn") -> float:
        """Return the check's significance level: the share of unchanged files on which it may raise a finding."""
        total = sum(shares.get(family, 0) for shares in self.shares.values())
        return self.policy.false_alarm_rate * self.shares[check][family] / total

    @property
    def runs_a_year(self) -> int:
        """Return the number of runs that share the false alarms: a year's with a history, and otherwise one."""
        if self.earlier_runs is None:
            return 1
        recent = sum((self.today - entry.created.date()).days < 365 for entry in self.earlier_runs)
        return max(RUNS_A_YEAR, recent + 1)

    def failing_level(self, check: CheckName) -> float:
        """Return the share of unchanged files on which this check may fail."""
        return self.level(check, "fail") / self.runs_a_year

    @property
    def coverage_level(self) -> float:
        """Return the level of `coverage_dropped`'s class tests together, which is also that of its overall tests."""
        return self.level("coverage_dropped", "fail" if self.earlier_runs is None else "warn") / 2

    @property
    def rows_left_to_recheck(self) -> int:
        first, trusted = self.as_labelled.labelling, self.as_labelled.trusted
        return max(first.labelled + first.missing - (trusted.labelling.labelled if trusted else 0), 0)

    @property
    def runs_to_pool(self) -> list[HistoryEntry] | None:
        """Return the earlier runs that were rechecked if this one was, and else those that were not."""
        if self.earlier_runs is None:
            return None
        return [entry for entry in self.earlier_runs if bool(entry.look.rechecked) == bool(self.counts.trusted)]

    @cached_property
    def first_label_requirements(self) -> list[Requirement]:
        """Return the requirements as this run's first labels alone would decide them."""
        return judge_rules(self.counts, self.policy, self.earlier_runs and [], self.runs_a_year)

    @cached_property
    def requirements(self) -> list[Requirement]:
        suspected: dict[int, float | None] = {}
        for index, first in enumerate(self.first_label_requirements if self.counts.trusted else []):
            if first.status == "broken":
                is_whole_file = first.at_least and first.label is None and first.slice is None
                suspected[index] = (
                    two_phase_p_value(self.counts, first.metric, 0, first.target) if is_whole_file else None
                )
        return judge_rules(self.counts.stated, self.policy, self.runs_to_pool, self.runs_a_year, suspected)

    @cached_property
    def class_tests(self) -> ClassTests:
        return ClassTests(self.counts, self.floor, self.coverage_level, self.level("class_underserved"))

    @cached_property
    def slice_tests(self) -> list[SliceTest]:
        if "slice_underserved" not in self.shares:
            return []
        return judge_slices(self.counts, self.rates, self.floor, self.level("slice_underserved"))

    def is_widespread(self, predictor: int, covered: int, rows: int) -> bool:
        """Return whether these rows' shortfall is only their share of one that the rest of the file has too."""
        other_rows, other_covered = self.audited.labels - rows, self.audited.covered[predictor].sum() - covered
        if other_covered >= self.floor * other_rows:
            return False
        return bool(self.target - covered / rows <= 3 * (self.target - other_covered / other_rows))


@dataclass(frozen=True)
class Need:
    """A condition without which a check does not run."""

    met: Callable[[CheckContext], object]
    otherwise: str
    optional: bool = False  # an input that the user may leave out; without it, the check spends no false alarms


BASELINE = Need(lambda context: context.counts.change_tested, "There is no baseline to compare with.")
LABELS = Need(
    lambda context: context.task.has_labels(context.audited), "The file has no representative sample of labels."
)
MODEL = Need(lambda context: context.counts.mode != "labels", "No model was audited.")
ONE_LABEL = Need(lambda context: not context.counts.multi_label, "It does not apply to multi-label data.")
RECHECKED = Need(lambda context: context.counts.trusted, "There are no trusted labels from a recheck.", optional=True)
HISTORY = Need(lambda context: context.earlier_runs is not None, "No history folder was given.", optional=True)
