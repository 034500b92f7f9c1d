"""The first predictor's coverage for each value of a slice column, or over time."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta

import numpy as np

from auditor.findings.rules import Found, Rules
from auditor.findings.statistics import binomial_tail, excess_tail, holm, lower_bound
from auditor.findings.summaries import coverage
from auditor.findings.words import names, percent, share_of
from auditor.records.result import Slice, SliceGroup, Status
from auditor.records.tally import Tally, View

EMPTY = "(empty)"
PERIODS_SHOWN = 40
Group = tuple[str, str]
Counts = tuple[int, int]  # covered, rows


def _period(days: list[str]) -> Callable[[date], date]:
    """The first day of a day's period: the shortest of day, week, month and year that gives few enough groups."""
    span = (date.fromisoformat(max(days)) - date.fromisoformat(min(days))).days if days else 0
    if span < PERIODS_SHOWN:
        return lambda day: day
    if span < 7 * PERIODS_SHOWN:
        return lambda day: day - timedelta(day.weekday())
    return lambda day: day.replace(day=1, month=day.month if span < 30 * PERIODS_SHOWN else 1)


def _grouped(tally: Tally, periods: dict[str, Callable[[date], date]]) -> dict[Group, Counts]:
    groups: dict[Group, Counts] = defaultdict(lambda: (0, 0))
    for (column, value, covered), rows in tally.slices.items():
        name = str(periods[column](date.fromisoformat(value))) if value and column in periods else value or EMPTY
        groups[column, name] = groups[column, name][0] + covered * rows, groups[column, name][1] + rows
    return groups


def _counts(rules: Rules, view: View) -> dict[Group, tuple[Counts, Counts]]:
    """Each group's audited and calibration counts. A period is set beside all the calibration rows."""
    periods = {
        column: _period([value for name, value, _ in view.audited.slices if name == column and value])
        for column in rules.case.date_columns
    }
    before = _grouped(view.calibration, {})
    overall = int(view.calibration.covered[0].sum()), int(view.calibration.rows.sum())
    return {
        group: (now, (0, 0) if not rules.change_tested else overall if group[0] in periods else before[group])
        for group, now in sorted(_grouped(view.audited, periods).items())
    }


def judge_slices(rules: Rules) -> tuple[list[Slice], list[Found]]:
    """One Holm family over the groups of all columns, as for the classes of a pooled predictor."""
    views = [_counts(rules, view) for view in rules.case.views]
    counts = [[view[group] for view in views] for group in views[0]]
    p = np.array([max(binomial_tail(*now, rules.floor) for now, _ in both) for both in counts])
    adjusted = holm(p)
    changed = holm(np.array([max(_more_misses(*each) for each in both) for both in counts]))
    slices: dict[str, list[SliceGroup]] = defaultdict(list)
    found = []
    for at, ((column, value), (now, before)) in enumerate(views[0].items()):
        adequate = all(lower_bound(*each, 0.05) >= rules.floor for each, _ in counts[at])
        status: Status = "violated" if adjusted[at] <= rules.warn_level else "adequate" if adequate else "undecided"
        group = SliceGroup(
            **coverage(*now), value=value, calibration_rows=before[1], p_value=p[at], p_adjusted=adjusted[at],
            calibration_coverage=before[0] / before[1] if before[1] else None, status=status,
        )  # fmt: skip
        slices[column].append(group)
        if status == "violated":
            old = bool(before[1] and changed[at] > rules.warn_level)
            where = (
                f"in the period from {value}"
                if column in rules.case.date_columns
                else f"where {column} is {names([value])}"
            )
            message = f"Coverage {where} was {share_of(*now)}, against {percent(rules.promise)} promised."
            if before[1]:
                message += f" In the baseline it was {share_of(*before)}{', so this may not be new' if old else ''}."
            quoted = f"{share_of(*now)} {where}"
            name, shared = f"{column}={value}", rules.widespread(0, *now)
            found.append(Found(message, (), adjusted[at], 0, "info" if old else None, name, shared, quoted))
    dates = rules.case.date_columns
    return [Slice(column=name, over_time=name in dates, groups=groups) for name, groups in slices.items()], found


def _more_misses(now: Counts, before: Counts) -> float:
    return excess_tail(*(np.array(value) for value in (now[1] - now[0], now[1], before[1] - before[0], before[1])))
