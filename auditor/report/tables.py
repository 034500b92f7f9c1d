"""`Table`, which the pages, the terminal and summary.md each lay out in their own way, and its usual cells."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from auditor.core.phrases import NONE, count, percent
from auditor.core.records.estimates import Estimate
from auditor.report.words import number

INTERVAL = "95% interval"
CHARACTER_WIDTH, CELL_PADDING, GUTTER, CHART_WIDTH, WIDEST, MOST_EXTRA = 0.5, 0.9, 0.6, 8.5, 13, 3
"""These are in rem. A page is 55 rem wide, and the style sheet adds the gutter to each column's width."""


class Cell(NamedTuple):
    text: str = ""
    note: str = ""  # in small print
    style: str = ""  # "strong", "quote" for a row's text, or the severity whose colour the text takes as a tag
    chart: Markup = Markup()  # only the pages draw it
    selection: str = ""  # the key in the result's `row_counts` of the rows that the text links to
    gloss: str = ""  # more small print, for which the terminal has no room

    @property
    def small_print(self) -> str:
        return "; ".join(filter(None, [self.gloss, self.note]))

    @property
    def in_full(self) -> str:
        return f"{self.text} ({self.small_print})" if self.small_print else self.text or NONE

    @property
    def in_brief(self) -> str:
        return self._replace(gloss="").in_full


Row = Mapping[str, Cell | str | None]
"""The cells of one row, by the titles of their columns."""


class Table:
    """The first `limit` of some items, one to a row. A column without any content is left out.

    There may be thousands of items, so only those that are shown are put into words.
    """

    def __init__(
        self, items: Sequence[Any], row_of: Callable[[Any], Row], noun: str, limit: int | None = None, names: int = 1
    ) -> None:
        """The first `names` columns hold words, and the others figures."""
        rows = [{title: _as_cell(value) for title, value in row_of(item).items()} for item in items[:limit]]
        titles = dict.fromkeys(title for row in rows for title in row)
        self.columns = [title for title in titles if any(row.get(title, Cell()) != Cell() for row in rows)]
        self.rows = [[row.get(title, Cell()) for title in self.columns] for row in rows]
        self.name_columns = set(list(titles)[:names])
        self.total, self.noun = len(items), noun

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def shortened(self) -> str:
        """Return a sentence such as "The first 8 of 35 classes.", or "" if nothing is left out."""
        return first_of(len(self.rows), self.total, self.noun)

    def widths(self, room: float, notes_beside: bool) -> list[float | None]:
        """Return each column's width in rem. The columns of words have none, and share what is left of the `room`."""
        columns = zip(self.columns, zip(*self.rows, strict=True), strict=True)
        needed = {title: _width(title, cells, notes_beside or title in self.name_columns) for title, cells in columns}
        extra = min(max((room - sum(needed.values())) / len(needed) - GUTTER, 0), MOST_EXTRA)
        return [
            None if title in self.name_columns else round(min(needed[title], WIDEST) + extra, 1) for title in needed
        ]

    def without_charts(self) -> tuple[list[str], list[list[Cell]]]:
        """Return the titles and the rows for an output that has only text."""
        kept = [index for index in range(len(self.columns)) if any(row[index].text for row in self.rows)]
        return [self.columns[index] for index in kept], [[row[index] for index in kept] for row in self.rows]


def _width(title: str, cells: Sequence[Cell], notes_beside: bool) -> float:
    if all(cell.chart and not cell.text for cell in cells):
        return CHART_WIDTH
    lengths = [0.95 * max(map(len, title.replace("-", " ").split())), 0.35 * len(title)]  # a title may wrap
    for cell in cells:
        text, small = len(cell.text) + bool(cell.style), 0.8 * len(cell.small_print)
        lengths.append(text + small if notes_beside else max(text, min(small, 11.5)))
    return CHARACTER_WIDTH * max(lengths) + CELL_PADDING


def _as_cell(value: Cell | str | None) -> Cell:
    return value if isinstance(value, Cell) else Cell("" if value in (None, NONE) else str(value))


def first_of(shown: int, total: int, noun: str, plural: str = "") -> str:
    """
    >>> first_of(8, 35, "class"), first_of(3, 3, "row")
    ('The first 8 of 35 classes.', '')
    """
    return f"The first {shown:,} of {count(total, noun, plural)}." if shown < total else ""


def interval(low: float | None, high: float | None, format_value: Callable[[float], str] = percent) -> str:
    """
    >>> interval(0.845, 0.866), interval(None, None)
    ('84.5% to 86.6%', '')
    """
    return "" if low is None or high is None else f"{format_value(low)} to {format_value(high)}"


def share_cell(share: float | None, bounds: Any = None, style: str = "") -> Cell:
    """Return a share above its interval. `bounds` is any record with a `low` and a `high`."""
    if share is None:
        return Cell()
    return Cell(percent(share), style=style, gloss=interval(bounds.low, bounds.high) if bounds else "")


def estimate_row(name: Cell, figure: Estimate, format_value: Callable[[float], str] = percent) -> Row:
    """Return one figure as a row of the key figures, or of a finding's table."""
    return {
        "Figure": name,
        "At approval": None if figure.at_approval is None else format_value(figure.at_approval),
        "Now": Cell(format_value(figure.estimate), style="strong"),
        INTERVAL: interval(figure.low, figure.high, format_value),
        "n": number(figure.rows),
    }
