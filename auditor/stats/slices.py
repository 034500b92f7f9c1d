"""Tests the first predictor's coverage in each value of a slice column, or in each period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.records.coverage import Slice, SliceGroup
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, coverage_fields
from auditor.stats.row_counts import CountsPair, RowCounts
from auditor.stats.significance import (
    binomial_p_value,
    chi_square_homogeneity,
    chi_square_p_value,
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


def _grouped(counts: RowCounts, rates: Rates) -> dict[Group, GroupHits]:
    groups: dict[Group, GroupHits] = defaultdict(GroupHits)
    for (column, value, covered), rows in counts.slices.items():
        name = rates.group_name(column, value)
        so_far = groups[column, name]
        groups[column, name] = GroupHits(so_far.covered + covered * rows, so_far.rows + rows)
    return groups


def _hits_by_group(counts: AuditCounts, rates: Rates, pair: CountsPair) -> dict[Group, tuple[GroupHits, GroupHits]]:
    """Return each group's audited and calibration counts. A period is compared with all the calibration rows."""
    audited, by_group = sorted(_grouped(pair.audited, rates).items()), _grouped(pair.calibration, rates)
    if not counts.change_tested:
        return {group: (hits, GroupHits()) for group, hits in audited}
    overall = GroupHits(int(pair.calibration.covered[0].sum()), int(pair.calibration.rows.sum()))
    return {group: (hits, overall if group[0] in rates.periods else by_group[group]) for group, hits in audited}


def judge_slices(counts: AuditCounts, rates: Rates, floor: float, level: float) -> list[SliceTest]:
    """Test each group's coverage against the floor, in one Holm family over the groups of all columns."""
    all_rows, distinct = (_hits_by_group(counts, rates, pair) for pair in counts.comparisons)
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
