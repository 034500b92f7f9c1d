"""Periods whose names say when they were, such as 2026-03 or tickets_march.parquet, and the gaps between them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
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
IN_A_YEAR = {"month": 12, "quarter": 4}


class Place(NamedTuple):
    unit: str  # week, month, quarter, or "month name" where no year is given
    number: int  # one more for the next period


def places_in_time(periods: Sequence[str]) -> dict[str, Place]:
    """Return each period's place, or nothing unless every name gives one, in the same unit."""
    places = {period: place for period in periods if (place := _place(period.lower()))}
    units = {place.unit for place in places.values()}
    if places.keys() != set(periods) or len(units) != 1:
        return {}
    if units != {"month name"}:
        return places
    numbers = [place.number for place in places.values()]
    first = min(numbers, key=lambda start: max((each - start) % 12 for each in numbers))  # gives the shortest span
    return {period: Place(unit, first + (number - first) % 12) for period, (unit, number) in places.items()}


def _place(period: str) -> Place | None:
    """A number next to the match makes it part of a day's date, which names no period."""
    for unit, spelling in SPELLINGS:
        if found := re.search(rf"(?<!\d)(?<!\d{_BREAK}){spelling}(?!{_BREAK}?\d)", period):
            year, part = int(found["year"]), _number(found["part"])
            if unit in IN_A_YEAR:
                return Place(unit, year * IN_A_YEAR[unit] + part - 1)
            with suppress(ValueError):
                return Place(unit, date.fromisocalendar(year, part, 1).toordinal() // 7)
    found = re.search(_MONTH_NAME, period)
    return Place("month name", _number(found["part"]) - 1) if found and not re.search(r"\d", period) else None


def _number(part: str) -> int:
    return int(part) if part.isdigit() else [name[:3] for name in MONTHS].index(part[:3]) + 1


def missing_periods(periods: Sequence[str]) -> list[str]:
    """Return the names of the periods that lie between these, and are not among them.

    >>> missing_periods(["2025-11", "tickets_2026-02.csv.gz"]), missing_periods(["2026-W52", "2027-W01"])
    (['2025-12', '2026-01'], ['2026-W53'])
    >>> missing_periods(["november.parquet", "jan.parquet"]), missing_periods(["2026-01-31", "2026-03-31"])
    (['December'], [])
    """
    places = set(places_in_time(periods).values())
    if not places:
        return []
    unit, first = min(places)
    between = (Place(unit, number) for number in range(first, max(places).number))
    return [_name(place) for place in between if place not in places]


def _name(place: Place) -> str:
    if place.unit == "month name":
        return MONTHS[place.number % 12].capitalize()
    if place.unit == "week":
        year, week, _ = date.fromordinal(place.number * 7 + 1).isocalendar()
        return f"{year}-W{week:02}"
    year, part = divmod(place.number, IN_A_YEAR[place.unit])
    return f"{year}-{part + 1:02}" if place.unit == "month" else f"{year}-Q{part + 1}"
