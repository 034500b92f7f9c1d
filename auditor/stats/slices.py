"""The first predictor's coverage for each value of a slice column, or over time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.core.records.coverage import Slice, SliceGroup
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, coverage_fields
from auditor.stats.significance import (
    binomial_tail,
    chi_square_tail,
    excess_tail,
    holm,
    homogeneity,
    lower_bound,
    ratio,
)
from auditor.stats.tally import Tally, TallyPair

Group = tuple[str, str]  # a column and a value


class GroupHits(NamedTuple):
    covered: int = 0
    rows: int = 0


@dataclass(frozen=True)
class SliceTest:
    column: str
    group: SliceGroup
    rate: Rate
    now: GroupHits  # as tested
    before: GroupHits
    worsened: bool  # proven to miss more than its calibration rows


def _grouped(tally: Tally, rates: Rates) -> dict[Group, GroupHits]:
    groups: dict[Group, GroupHits] = defaultdict(GroupHits)
    for (column, value, covered), rows in tally.slices.items():
        name = rates.group_name(column, value)
        so_far = groups[column, name]
        groups[column, name] = GroupHits(so_far.covered + covered * rows, so_far.rows + rows)
    return groups


def _now_and_before(counts: AuditCounts, rates: Rates, view: TallyPair) -> dict[Group, tuple[GroupHits, GroupHits]]:
    """Each group's audited and calibration counts. A period is set beside all the calibration rows."""
    by_group = _grouped(view.calibration, rates)
    overall = GroupHits(int(view.calibration.covered[0].sum()), int(view.calibration.rows.sum()))

    def before(column: str, value: str) -> GroupHits:
        if not counts.change_tested:
            return GroupHits()
        return overall if column in rates.periods else by_group[column, value]

    return {group: (now, before(*group)) for group, now in sorted(_grouped(view.audited, rates).items())}


def judge_slices(counts: AuditCounts, rates: Rates, floor: float, level: float) -> list[SliceTest]:
    """One Holm family over the groups of all columns, as for the classes of a pooled predictor."""
    every, distinct = (_now_and_before(counts, rates, view) for view in counts.comparisons)
    both = [(every[group], distinct[group]) for group in every]
    p = np.array([counts.allowing_for_rows(max(binomial_tail(*now, floor) for now, _ in views)) for views in both])
    adjusted = holm(p)
    worsened = (
        holm(np.array([counts.allowing_for_rows(max(_more_misses(*view) for view in views)) for views in both]))
        <= level
    )
    measured: dict[Group, Rate] = {}
    for column in {column for column, _ in every}:
        rate = rates.rate("coverage", by=column)
        measured |= {(column, name): rate[place, 0] for place, name in enumerate(rates.groups(column).names)}
    tests = []
    for at, ((column, value), (now, before)) in enumerate(every.items()):
        adequate = all(lower_bound(*hits, 0.05) >= floor for hits, _ in both[at])
        group = SliceGroup(
            **coverage_fields(measured[column, value])[0],
            value=value,
            calibration_rows=before.rows,
            calibration_coverage=ratio(*before),
            p_value=p[at],
            p_adjusted=adjusted[at],
            status="violated" if adjusted[at] <= level else "adequate" if adequate else "undecided",
        )
        tests.append(SliceTest(column, group, measured[column, value], now, before, bool(worsened[at])))
    return tests


def by_column(tests: list[SliceTest], date_columns: Sequence[str]) -> list[Slice]:
    slices = []
    for name in dict.fromkeys(test.column for test in tests):
        own = [test for test in tests if test.column == name]
        covered, rows = np.array([test.now for test in own]).T
        differ = chi_square_tail(*homogeneity(covered, rows - covered)) <= 0.05
        slices.append(
            Slice(
                column=name, over_time=name in date_columns, groups=[test.group for test in own], groups_differ=differ
            )
        )
    return slices


def _more_misses(now: GroupHits, before: GroupHits) -> float:
    return excess_tail(*np.array([now.rows - now.covered, now.rows, before.rows - before.covered, before.rows]))
