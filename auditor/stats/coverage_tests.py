"""Tests coverage in each slice or period under the first predictor, and in each class under every predictor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from auditor.conformal.predictors import min_calibration_rows, threshold_rank
from auditor.core.records.figures import CoverageStatus, Slice, SliceGroup
from auditor.core.records.rows import Array
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, coverage_fields
from auditor.stats.row_counts import CountsPair, RowCounts
from auditor.stats.significance import (
    binomial_p_value,
    chi_square_homogeneity,
    chi_square_p_value,
    coverage_p_value,
    detectable_drop,
    detectable_shortfall,
    fewest_rows,
    holm,
    increase_p_value,
    lower_bound,
    ratio,
)

Group = tuple[str, str]  # a column and a value


class GroupHits(NamedTuple):
    covered: int = 0
    rows: int = 0


@dataclass(frozen=True)
class SliceTest:
    column: str
    group: SliceGroup
    rate: Rate
    audited: GroupHits  # of the audited rows, unweighted, as the test counts them
    calibration: GroupHits  # of the calibration rows
    worsened: bool  # misses significantly more than its calibration rows


def _slice_hits(counts: RowCounts, rates: Rates) -> dict[Group, GroupHits]:
    groups: dict[Group, GroupHits] = defaultdict(GroupHits)
    for (column, value, covered), rows in counts.slices.items():
        name = rates.group_name(column, value)
        so_far = groups[column, name]
        groups[column, name] = GroupHits(so_far.covered + covered * rows, so_far.rows + rows)
    return groups


def _paired_slice_hits(counts: AuditCounts, rates: Rates, pair: CountsPair) -> dict[Group, tuple[GroupHits, GroupHits]]:
    """Return each group's audited and calibration counts. A period is compared with all the calibration rows."""
    audited, by_group = sorted(_slice_hits(pair.audited, rates).items()), _slice_hits(pair.calibration, rates)
    if not counts.change_tested:
        return {group: (hits, GroupHits()) for group, hits in audited}
    overall = GroupHits(int(pair.calibration.covered[0].sum()), int(pair.calibration.rows.sum()))
    return {group: (hits, overall if group[0] in rates.periods else by_group[group]) for group, hits in audited}


def judge_slices(counts: AuditCounts, rates: Rates, floor: float, level: float) -> list[SliceTest]:
    """Test each group's coverage against the floor, in one Holm family over the groups of all columns."""
    all_rows, distinct = (_paired_slice_hits(counts, rates, pair) for pair in counts.comparisons)
    both = [(all_rows[group], distinct[group]) for group in all_rows]
    below_floor = [max(binomial_p_value(*audited, floor) for audited, _ in pairs) for pairs in both]
    more_misses = [max(more_misses_p_value(*pair) for pair in pairs) for pairs in both]
    p_values = np.array([counts.adjust_for_design_effect(p) for p in below_floor])
    adjusted = holm(p_values)
    worsened = holm(np.array([counts.adjust_for_design_effect(p) for p in more_misses])) <= level
    measured: dict[Group, Rate] = {}
    for column in {column for column, _ in all_rows}:
        rate = rates.rate("coverage", by=column)
        measured |= {(column, name): rate[index, 0] for index, name in enumerate(rates.groups(column).names)}
    tests = []
    for index, ((column, value), (audited, calibration)) in enumerate(all_rows.items()):
        adequate = all(lower_bound(*hits, 0.05) >= floor for hits, _ in both[index])
        group = SliceGroup(
            **coverage_fields(measured[column, value])[0],
            value=value,
            calibration_rows=calibration.rows,
            calibration_coverage=ratio(*calibration),
            p_value=p_values[index],
            p_adjusted=adjusted[index],
            status="violated" if adjusted[index] <= level else "adequate" if adequate else "undecided",
        )
        tests.append(SliceTest(column, group, measured[column, value], audited, calibration, bool(worsened[index])))
    return tests


def slice_records(tests: list[SliceTest], date_columns: Sequence[str]) -> list[Slice]:
    """Return a record for each slice column, which says too whether its groups differ by a chi-square test."""
    slices = []
    for name in dict.fromkeys(test.column for test in tests):
        column_tests = [test for test in tests if test.column == name]
        covered, rows = np.array([test.audited for test in column_tests]).T
        differ = chi_square_p_value(*chi_square_homogeneity(covered, rows - covered)) <= 0.05
        groups = [test.group for test in column_tests]
        slices.append(Slice(column=name, over_time=name in date_columns, groups=groups, groups_differ=differ))
    return slices


def more_misses_p_value(audited: GroupHits, calibration: GroupHits) -> float:
    misses = [hits.rows - hits.covered for hits in (audited, calibration)]
    return increase_p_value(*np.array([misses[0], audited.rows, misses[1], calibration.rows]))


@dataclass(frozen=True)
class ClassTests:
    """Every predictor's test of every class, as arrays of predictors x classes. NaN marks what has no test.

    A classwise threshold is itself random, so its test is the beta-binomial. A marginal one guarantees nothing for a
    single class, so its test is the binomial against `floor`, the least acceptable coverage.
    """

    counts: AuditCounts
    floor: float
    classwise_level: float  # for the Holm family of the classwise predictors
    marginal_level: float

    def _class_p_value(self, pair: CountsPair, predictor: int, label: int) -> float:
        covered, m = _class_hits(pair.audited, predictor, label)
        if predictor not in self.counts.classwise:
            return binomial_p_value(covered, m, self.floor) if m else np.nan
        n, r = int(pair.ranks[predictor].n[label]), int(pair.ranks[predictor].r[label])
        is_testable = m and r <= n and self.counts.change_tested
        return coverage_p_value(covered, m, n, r) if is_testable else np.nan

    @cached_property
    def p_values(self) -> Array:
        """Return the larger of each test's p-values with repeated rows and without them."""
        shape = len(self.counts.predictors), len(self.counts.classes)
        by_pair = [[self._class_p_value(pair, *cell) for cell in np.ndindex(shape)] for pair in self.counts.comparisons]
        return np.asarray(np.max(by_pair, axis=0)).reshape(shape)

    def _holm_family(self, predictor: int) -> tuple[list[int], float]:
        if predictor in self.counts.classwise:
            return self.counts.classwise, self.classwise_level
        return self.counts.marginal, self.marginal_level

    @cached_property
    def adjusted(self) -> Array:
        """Return the p-values after Holm's correction within each family of predictors."""
        adjusted = self.p_values.copy()
        for family in (self.counts.classwise, self.counts.marginal):
            adjusted[family] = holm(self.p_values[family])
        return adjusted

    @cached_property
    def violated(self) -> Array:
        """Mark the coverages that are significantly low, and below the floor with repeated rows and without."""
        levels = np.array([[self._holm_family(predictor)[1]] for predictor in range(len(self.counts.predictors))])
        below_floor = [pair.audited.covered < self.floor * pair.audited.rows for pair in self.counts.comparisons]
        return np.asarray((self.adjusted <= levels) & np.all(below_floor, axis=0))

    @cached_property
    def worsened(self) -> Array:
        """Mark the classes that a marginal predictor violates, and misses significantly more than at calibration."""
        marginal = self.counts.marginal
        p = np.where(np.isnan(self.p_values), np.nan, 1)
        for predictor, label in np.argwhere(self.violated).tolist():
            p[predictor, label] = max(_worsening_p_value(pair, predictor, label) for pair in self.counts.comparisons)
        p[marginal] = holm(p[marginal])
        return p <= self.marginal_level

    def calibration_rows(self, predictor: int, label: int) -> int:
        pair = self.counts.all_rows
        by_class = pair.ranks[predictor].n if predictor in self.counts.classwise else pair.calibration.rows
        return int(by_class[label])

    def status(self, predictor: int, label: int) -> CoverageStatus:
        if self.violated[predictor, label]:
            return "violated"
        ranks = self.counts.all_rows.ranks[predictor]
        has_rows = self.counts.all_rows.audited.rows[label] and self.calibration_rows(predictor, label)
        if not has_rows or ranks.r[label] > ranks.n[label]:
            return "untestable"
        bounds = (lower_bound(*_class_hits(pair.audited, predictor, label), 0.05) for pair in self.counts.comparisons)
        return "adequate" if all(bound >= self.floor for bound in bounds) else "undecided"

    @cached_property
    def _single_class_levels(self) -> list[float]:
        """Return, for each predictor, the level of Holm's first step, which a lone violation must reach."""
        families = [self._holm_family(predictor) for predictor in range(len(self.counts.predictors))]
        return [level / max(1, int(np.isfinite(self.p_values[family]).sum())) for family, level in families]

    def _detectable_at_sizes(self, predictor: int, m: int, n: int, r: int) -> float | None:
        if predictor in self.counts.classwise:
            return detectable_drop(m, n, r, self._single_class_levels[predictor], self.floor)
        return detectable_shortfall(m, self.floor, self._single_class_levels[predictor], self.floor)

    def detectable_coverage(self, predictor: int, label: int) -> float | None:
        """Return the highest true coverage of this class that its test would detect with 80% power."""
        if np.isnan(self.p_values[predictor, label]):
            return None
        pair = self.counts.distinct_rows
        n, r = int(pair.ranks[predictor].n[label]), int(pair.ranks[predictor].r[label])
        return self._detectable_at_sizes(predictor, int(pair.audited.rows[label]), n, r)

    def rows_needed(self, predictor: int, label: int) -> tuple[int, int]:
        """Return the further calibration and audited rows that an untestable class needs to show any drop."""
        if self.status(predictor, label) != "untestable":
            return 0, 0
        available = self.calibration_rows(predictor, label)
        n = max(available, min_calibration_rows(self.counts.alpha))
        r = threshold_rank(n, self.counts.alpha)
        m = fewest_rows(lambda m: self._detectable_at_sizes(predictor, m, n, r) is not None, most=10_000)
        return n - available, max(0, m - int(self.counts.all_rows.audited.rows[label]))

    def marginal_to_report(self, label: int) -> list[int]:
        """Return the marginal predictors whose violation of this class is worth reporting.

        If the baseline's own sets are classwise, marginal sets are expected to miss a class, so only a change counts.
        """
        reports_all = 0 in self.counts.marginal or not self.counts.change_tested
        return [predictor for predictor in self.counts.marginal if reports_all or self.worsened[predictor, label]]

    def is_newly_violated(self, label: int) -> bool:
        classwise, marginal = self.violated[self.counts.classwise, label], self.worsened[self.counts.marginal, label]
        return bool(classwise.any() or marginal.any())

    def most_violating(self, label: int, predictors: list[int]) -> int | None:
        """Return the one of these predictors that violates the class most significantly, or None if none does."""
        violating = [predictor for predictor in predictors if self.violated[predictor, label]]
        return min(violating, key=lambda predictor: self.adjusted[predictor, label], default=None)


def _class_hits(counts: RowCounts, predictor: int, label: int) -> GroupHits:
    return GroupHits(int(counts.covered[predictor, label]), int(counts.rows[label]))


def _worsening_p_value(pair: CountsPair, predictor: int, label: int) -> float:
    audited, calibration = (_class_hits(counts, predictor, label) for counts in (pair.audited, pair.calibration))
    if not calibration.rows:  # nothing to compare with, so test whether the class itself is new
        return increase_p_value(*np.array([audited.rows, pair.audited.rows.sum(), 0, pair.calibration.rows.sum()]))
    return more_misses_p_value(audited, calibration)
