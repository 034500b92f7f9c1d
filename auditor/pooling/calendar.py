"""Periods whose names say when they were, and those that are missing between them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

SPELLINGS = {
    "month": r"(\d{4})[-/._ ]?m?(0?[1-9]|1[0-2])",
    "quarter": r"(\d{4})[-/._ ]?q([1-4])",
    "week": r"(\d{4})[-/._ ]?w(\d\d?)",
}
IN_A_YEAR = {"month": 12, "quarter": 4}


def place_in_time(period: str) -> tuple[str, int] | None:
    """Returns the period's unit, and a number that is one more for the next such period."""
    for unit, spelling in SPELLINGS.items():
        if found := re.fullmatch(spelling, period.strip().lower()):
            year, part = map(int, found.groups())
            if unit in IN_A_YEAR:
                return unit, year * IN_A_YEAR[unit] + part - 1
            with suppress(ValueError):
                return unit, date.fromisocalendar(year, part, 1).toordinal() // 7
    return None


def missing_periods(periods: Sequence[str]) -> list[str]:
    """
    >>> missing_periods(["2025-11", "2026-02"]), missing_periods(["2026-W52", "2027-W01"]), missing_periods(["a", "b"])
    (['2025-12', '2026-01'], ['2026-W53'], [])
    """
    places = {place for period in periods if (place := place_in_time(period))}
    if len(units := {unit for unit, _ in places}) != 1 or not all(map(place_in_time, periods)):
        return []
    numbers, (unit,) = {number for _, number in places}, units
    return [_name(unit, number) for number in range(min(numbers), max(numbers)) if number not in numbers]


def _name(unit: str, number: int) -> str:
    if unit == "week":
        year, week, _ = date.fromordinal(number * 7 + 1).isocalendar()
        return f"{year}-W{week:02}"
    year, part = divmod(number, IN_A_YEAR[unit])
    return f"{year}-{part + 1:02}" if unit == "month" else f"{year}-Q{part + 1}"
