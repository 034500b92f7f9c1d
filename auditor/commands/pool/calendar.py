"""Reads the time from a period's name, such as 2026-03 or tickets_march.parquet, and finds missing periods."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise
from typing import NamedTuple

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_YEAR, _BREAK = r"(?P<year>(?:19|20)\d\d)", r"[-/._ ]"
_MONTH = r"(?P<part>0?[1-9]|1[0-2])"
_MONTH_NAME = rf"(?<![a-z])(?P<part>{'|'.join(f'{name}|{name[:3]}' for name in MONTHS)})(?![a-z])"
SPELLINGS = (
    ("quarter", rf"{_YEAR}{_BREAK}?q(?P<part>[1-4])"),
    ("quarter", rf"q(?P<part>[1-4]){_BREAK}{_YEAR}"),
    ("week", rf"{_YEAR}{_BREAK}?w(?P<part>\d\d?)"),
    ("month", rf"{_YEAR}{_BREAK}?m?{_MONTH}"),
    ("month", rf"{_MONTH}{_BREAK}{_YEAR}"),
    ("month", rf"{_YEAR}{_BREAK}?{_MONTH_NAME}"),
    ("month", rf"{_MONTH_NAME}{_BREAK}?{_YEAR}"),
)
PER_YEAR = {"month": 12, "quarter": 4}


class TimePosition(NamedTuple):
    unit: str  # week, month, quarter, or "month name" where no year is given
    number: int  # one more for the next period


def time_positions(periods: Sequence[str]) -> dict[str, TimePosition]:
    """Return each period's position, or nothing unless every name gives one, in the same unit."""
    positions = {period: position for period in periods if (position := _time_position(period.lower()))}
    units = {position.unit for position in positions.values()}
    if positions.keys() != set(periods) or len(units) != 1:
        return {}
    if units != {"month name"}:
        return positions
    numbers = [position.number for position in positions.values()]
    first = min(numbers, key=lambda start: max((end - start) % 12 for end in numbers))  # gives the shortest span
    return {name: TimePosition(unit, first + (number - first) % 12) for name, (unit, number) in positions.items()}


def _time_position(period: str) -> TimePosition | None:
    """Return the time that a name gives, if any. A number next to the match makes it a day's date, and no period."""
    for unit, spelling in SPELLINGS:
        if match := re.search(rf"(?<!\d)(?<!\d{_BREAK}){spelling}(?!{_BREAK}?\d)", period):
            year, part = int(match["year"]), _as_int(match["part"])
            if unit in PER_YEAR:
                return TimePosition(unit, year * PER_YEAR[unit] + part - 1)
            with suppress(ValueError):
                return TimePosition(unit, date.fromisocalendar(year, part, 1).toordinal() // 7)
    match = re.search(_MONTH_NAME, period)
    return TimePosition("month name", _as_int(match["part"]) - 1) if match and not re.search(r"\d", period) else None


def _as_int(part: str) -> int:
    return int(part) if part.isdigit() else [name[:3] for name in MONTHS].index(part[:3]) + 1


def missing_periods(periods: Sequence[str]) -> list[list[str]]:
    """Return, for each of these periods in the order of time, the names of those that are missing just before it.

    >>> missing_periods(["2025-11", "tickets_2026-02.csv.gz"]), missing_periods(["2026-W52", "2027-W01"])
    ([[], ['2025-12', '2026-01']], [[], ['2026-W53']])
    >>> missing_periods(["november.parquet", "jan.parquet"]), missing_periods(["2026-01-31", "2026-03-31"])
    ([[], ['December']], [[], []])
    """
    if not (positions := time_positions(periods)):
        return [[] for _ in periods]
    steps = pairwise(positions[period] for period in (periods[0], *periods))
    return [
        [_period_name(TimePosition(unit, number)) for number in range(earlier + 1, later)]
        for (_, earlier), (unit, later) in steps
    ]


def _period_name(position: TimePosition) -> str:
    if position.unit == "month name":
        return MONTHS[position.number % 12].capitalize()
    if position.unit == "week":
        year, week, _ = date.fromordinal(position.number * 7 + 1).isocalendar()
        return f"{year}-W{week:02}"
    year, part = divmod(position.number, PER_YEAR[position.unit])
    return f"{year}-{part + 1:02}" if position.unit == "month" else f"{year}-Q{part + 1}"
