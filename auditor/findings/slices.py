"""The first predictor's coverage for each value of a slice column, or over time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from auditor.findings.statistics import binomial_tail, coverage, excess_tail, holm, lower_bound, ratio
from auditor.records.result import Slice, SliceGroup
from auditor.records.tally import AuditCounts, Comparison, Tally

EMPTY = "(empty)"
PERIODS_SHOWN = 40
Group = tuple[str, str]  # a column and a value


class GroupHits(NamedTuple):
    covered: int = 0
    rows: int = 0


@dataclass(frozen=True)
class SliceTest:
    column: str
    group: SliceGroup
    now: GroupHits
    before: GroupHits
    worsened: bool  # proven to miss more than its calibration rows


def _period(days: list[str]) -> Callable[[date], date]:
    """The first day of a day's period: the shortest of day, week, month and year that gives few enough groups."""
    span = (date.fromisoformat(max(days)) - date.fromisoformat(min(days))).days if days else 0
    if span < PERIODS_SHOWN:
        return lambda day: day
    if span < 7 * PERIODS_SHOWN:
        return lambda day: day - timedelta(day.weekday())
    return lambda day: day.replace(day=1, month=day.month if span < 30 * PERIODS_SHOWN else 1)


def _grouped(tally: Tally, periods: dict[str, Callable[[date], date]]) -> dict[Group, GroupHits]:
    groups: dict[Group, GroupHits] = defaultdict(GroupHits)
    for (column, value, covered), rows in tally.slices.items():
        name = str(periods[column](date.fromisoformat(value))) if value and column in periods else value or EMPTY
        so_far = groups[column, name]
        groups[column, name] = GroupHits(so_far.covered + covered * rows, so_far.rows + rows)
    return groups


def _now_and_before(counts: AuditCounts, view: Comparison) -> dict[Group, tuple[GroupHits, GroupHits]]:
    """Each group's audited and calibration counts. A period is set beside all the calibration rows."""
    periods = {
        column: _period([cell.value for cell in view.audited.slices if cell.column == column and cell.value])
        for column in counts.date_columns
    }
    by_group = _grouped(view.calibration, {})
    overall = GroupHits(int(view.calibration.covered[0].sum()), int(view.calibration.rows.sum()))

    def before(column: str, value: str) -> GroupHits:
        if not counts.change_tested:
            return GroupHits()
        return overall if column in periods else by_group[column, value]

    return {group: (now, before(*group)) for group, now in sorted(_grouped(view.audited, periods).items())}


def judge_slices(counts: AuditCounts, floor: float, level: float) -> list[SliceTest]:
    """One Holm family over the groups of all columns, as for the classes of a pooled predictor."""
    every, distinct = (_now_and_before(counts, view) for view in counts.comparisons)
    both = [(every[group], distinct[group]) for group in every]
    p = np.array([max(binomial_tail(*now, floor) for now, _ in views) for views in both])
    adjusted = holm(p)
    worsened = holm(np.array([max(_more_misses(*view) for view in views) for views in both])) <= level
    tests = []
    for at, ((column, value), (now, before)) in enumerate(every.items()):
        adequate = all(lower_bound(*hits, 0.05) >= floor for hits, _ in both[at])
        group = SliceGroup(
            **coverage(*now, distinct[column, value][0].rows),
            value=value,
            calibration_rows=before.rows,
            calibration_coverage=ratio(*before),
            p_value=p[at],
            p_adjusted=adjusted[at],
            status="violated" if adjusted[at] <= level else "adequate" if adequate else "undecided",
        )
        tests.append(SliceTest(column, group, now, before, bool(worsened[at])))
    return tests


def by_column(tests: list[SliceTest], date_columns: Sequence[str]) -> list[Slice]:
    columns = dict.fromkeys(test.column for test in tests)
    return [
        Slice(column=name, over_time=name in date_columns, groups=[test.group for test in tests if test.column == name])
        for name in columns
    ]


def _more_misses(now: GroupHits, before: GroupHits) -> float:
    return excess_tail(*np.array([now.rows - now.covered, now.rows, before.rows - before.covered, before.rows]))
