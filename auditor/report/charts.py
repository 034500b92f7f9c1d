"""Draws small SVG charts. Lines differ by dash and marks by shape, so that colour is never needed to read them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from auditor.core.phrases import exact_percent
from auditor.core.records.figures import Coverage, Requirement
from auditor.report import words

INK, MUTED, GRID, PALE = "#1b2430", "#5b6675", "#e4e8ed", "#c5ccd6"
BLUE, RED, AMBER = "#1f4e85", "#b3261e", "#a86200"
FONT = "Noto Sans, Segoe UI, Helvetica Neue, Arial, Liberation Sans, sans-serif"
FULL, HALF, THIRD, QUARTER = 660, 320, 208, 150
"""Chart widths, in the pixels of a printed page."""
Point = tuple[float, float]


class Style(NamedTuple):
    colour: str
    dash: str = "none"
    shape: str = "circle"


STYLES = (
    Style(BLUE),
    Style("#c2570c", "5 2", "square"),
    Style("#0f766e", "1.5 2", "diamond"),
    Style("#7e3f98", "7 2 1.5 2", "triangle"),
)
"""The styles of a chart's series, in order."""
BACKGROUND, TARGET = Style(PALE, shape=""), Style(INK, "3 2", "")
SHORTFALL = Style(RED, shape="diamond")
MARKS = {
    **dict.fromkeys(("newly_below", "below", "violated"), SHORTFALL),
    "below_since_baseline": Style(AMBER, shape="square"),
    "untestable": Style(MUTED, shape="ring"),
}
STRIP_WIDTH, STRIP_MARGINS = 120, (0, 12, 0, 12)


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""


def axis(
    values: Iterable[float], format_tick: Callable[[float], str] = exact_percent, title: str = "", steps: int = 4
) -> Axis:
    """Return an axis between round numbers that holds the values, which must not be negative.

    >>> [text for _, text in axis([0.83, 0.97]).ticks]
    ['80%', '85%', '90%', '95%', '100%']
    """
    ordered = sorted(values) or [0, 1]
    low, high = ordered[0], ordered[-1]
    if high - low < 1e-9:
        low, high = (0.9 * high, high) if high else (0, 0.01)
    unit = 10 ** math.floor(math.log10((high - low) / steps))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10) if unit * size * steps >= high - low - 1e-12)
    multiples = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [round(multiple * step, 12) for multiple in multiples]
    return Axis(ticks[0], ticks[-1], [(tick, format_tick(tick)) for tick in ticks], title)


def named_axis(names: Sequence[str], max_ticks: int, title: str = "") -> Axis:
    """Return an axis with the names at 0, 1, and so on. The ticks are evenly spaced, and include the last name."""
    indices = range(len(names) - 1, -1, -max(1, math.ceil(len(names) / max_ticks)))
    return Axis(-0.5, len(names) - 0.5, [(index, names[index]) for index in indices], title)


class Plot:
    """A chart in the making. Points are given in the units of its axes, and each drawing method returns the plot."""

    def __init__(self, width: int, height: int, x: Axis, y: Axis, margins: tuple[int, int, int, int] | None = None):
        """Start an empty plot. The `margins` are top, right, bottom and left."""
        top, right, bottom, left = margins or (17 if y.title else 6, 14, 29 if x.title and x.ticks else 16, 32)
        self.width, self.height, self._x, self._y = width, height, x, y
        self._left, self._right, self._top, self._bottom = left, width - right, top, height - bottom
        self._parts: list[str] = []

    def pixel(self, x: float, y: float) -> Point:
        """Convert a point from the units of the axes to pixels."""
        across = (x - self._x.low) / (self._x.high - self._x.low)
        up = (y - self._y.low) / (self._y.high - self._y.low)
        return self._left + across * (self._right - self._left), self._bottom - up * (self._bottom - self._top)

    def axes(self) -> "Plot":
        x, y = self._x, self._y
        self.lines([[(x.low, tick), (x.high, tick)] for tick, _ in y.ticks], Style(GRID), 0.7)
        self.lines([[(x.low, y.low), (x.high, y.low)]], Style(MUTED), 0.7)
        for tick, name in y.ticks:
            self.text((self._left - 4, self.pixel(x.low, tick)[1] + 3), name, "end")
        for tick, name in x.ticks:
            across, half_width = self.pixel(tick, y.low)[0], 2.7 * len(name)
            self._parts.append(f'<path d="M{across:.1f} {self._bottom}v3" stroke="{MUTED}" stroke-width=".7"/>')
            self.text((min(max(across, half_width), self.width - half_width), self._bottom + 13), name)
        self.text(((self._left + self._right) / 2, self.height - 3), x.title)
        self.text((0, 9), y.title, "start")
        return self

    def lines(self, lines: Iterable[Sequence[Point]], style: Style, width: float = 1.4) -> "Plot":
        path = "".join("M" + "L".join(_svg_point(self.pixel(*point)) for point in points) for points in lines if points)
        dash = "" if style.dash == "none" else f' stroke-dasharray="{style.dash}"'
        return self._add_path(path, f'fill="none" stroke="{style.colour}" stroke-width="{width:.2g}"{dash}')

    def target_line(self, y: float) -> "Plot":
        return self.lines([[(self._x.low, y), (self._x.high, y)]], TARGET, 1)

    def boxes(self, corners: Iterable[tuple[Point, Point]], colour: str) -> "Plot":
        placed = ((self.pixel(*one), self.pixel(*other)) for one, other in corners)
        path = "".join(f"M{_svg_point(a)}H{b[0]:.1f}V{b[1]:.1f}H{a[0]:.1f}z" for a, b in placed)
        return self._add_path(path, f'fill="{colour}"')

    def marks(self, points: Iterable[Point], style: Style, size: float = 2.4) -> "Plot":
        path = "".join(_mark_path(self.pixel(*point), style.shape, size) for point in points if style.shape)
        paint = f'fill="#fff" stroke="{style.colour}"' if style.shape == "ring" else f'fill="{style.colour}"'
        return self._add_path(path, paint)

    def series(self, xs: Iterable[float], ys: Iterable[float | None], style: Style) -> "Plot":
        """Draw a line with marks, which breaks where a value is missing."""
        runs: list[list[Point]] = [[]]
        for x, y in zip(xs, ys, strict=False):
            if y is None:
                runs.append([])
            else:
                runs[-1].append((x, y))
        points = [point for run in runs for point in run]
        spaced = points if len(points) <= 20 else points[:: -math.ceil(len(points) / 10)]
        isolated = [run[0] for run in runs if len(run) == 1]
        return self.lines(runs, style).marks(spaced + isolated, style, 2)

    def curves(self, xs: Sequence[float], series: Sequence[Sequence[float | None]]) -> "Plot":
        """Draw up to four series in `STYLES`, with the first on top."""
        for ys, style in reversed(list(zip(series, STYLES, strict=False))):
            self.series(xs, ys, style)
        return self

    def text(self, pixel: Point, text: str, anchor: str = "middle") -> None:
        if text:
            position = f'x="{pixel[0]:.1f}" y="{pixel[1]:.1f}" text-anchor="{anchor}"'
            self._parts.append(f'<text {position} fill="{MUTED}">{escape(words.one_line(text))}</text>')

    def svg(self, description: str = "") -> Markup:
        """Return the chart. Omit the description if its numbers stand beside it, and screen readers will skip it."""
        body = "".join(self._parts)
        role = f'role="img" aria-label="{escape(words.one_line(description))}"' if description else 'aria-hidden="true"'
        font = f' font-family="{FONT}" font-size="9"' if "<text" in body else ""
        return Markup(f'<svg viewBox="0 0 {self.width} {self.height}" {role}{font}>{body}</svg>')

    def _add_path(self, path: str, paint: str) -> "Plot":
        if path:
            self._parts.append(f'<path d="{path}" {paint}/>')
        return self


UNIT = Axis(0, 1, [])


def swatch(style: Style, filled: bool = False) -> Markup:
    """Return the symbol for a series in a legend."""
    plot = Plot(22, 9, UNIT, UNIT, (0, 0, 0, 0))
    if filled:
        return plot.boxes([((0.2, 0), (0.8, 1))], style.colour).svg()
    return plot.lines([[(0, 0.5), (1, 0.5)]], style).marks([(0.5, 0.5)], style, 2.8).svg()


def mark_style(status: str) -> Style:
    """Return the style for a class's group or a slice's status."""
    return MARKS.get(status, Style(BLUE))


def coverage_axis(coverages: Sequence[Coverage], target: float) -> Axis:
    bounds = [bound for coverage in coverages for bound in (coverage.low, coverage.high) if bound is not None]
    return axis([*bounds, max(target - 0.02, 0), min(target + 0.02, 1)])


def strip(measured: Coverage, x: Axis, target: float, status: str = "") -> Markup:
    """Draw one row of a dot-and-interval chart, for a table's cell."""
    plot = Plot(STRIP_WIDTH, 20, x, UNIT, STRIP_MARGINS).lines([[(x.low, 0.5), (x.high, 0.5)]], Style(GRID), 0.7)
    return _with_interval(plot, target, (measured.low, measured.coverage, measured.high), mark_style(status))


def strip_scale(x: Axis) -> Markup:
    """Draw the axis that heads a column of strips."""
    plot = Plot(STRIP_WIDTH, 14, x, UNIT, STRIP_MARGINS)
    plot.lines([[(tick, 0), (tick, 0.2)] for tick, _ in x.ticks], Style(MUTED), 0.7)
    for tick, name in x.ticks if len(x.ticks) <= 3 else x.ticks[::-2]:
        plot.text((plot.pixel(tick, 0)[0], 8), name)
    return plot.svg()


def against_limit(requirement: Requirement) -> Markup:
    """Draw a requirement's bounds around its limit, which is in the middle. The side that misses it is shaded."""
    values, limit = (requirement.low, requirement.estimate, requirement.high), requirement.target
    reach = 1.1 * max([0.01, *(abs(value - limit) for value in values if value is not None)])
    x = Axis(limit - reach, limit + reach, [])
    plot = Plot(STRIP_WIDTH, 16, x, UNIT, (0, 4, 0, 4))
    plot.boxes([((x.low if requirement.at_least else x.high, 0.1), (limit, 0.9))], GRID)
    return _with_interval(plot, limit, values, SHORTFALL if requirement.fails else Style(BLUE))


def _with_interval(plot: Plot, target: float, values: Sequence[float | None], style: Style) -> Markup:
    """Finish a strip with its target, and with the low end, the estimate and the high end of an interval."""
    points = [(value, 0.5) for value in values if value is not None]
    return (
        plot.lines([[(target, 0), (target, 1)]], TARGET, 0.8).lines([points], style).marks(points[1:2], style, 3).svg()
    )


def paired_bars(value: float, expected: float | None, largest: float) -> Markup:
    """Draw a thin bar, above a grey one for what was expected."""
    plot = Plot(STRIP_WIDTH, 4 if expected is None else 8, Axis(0, largest or 1, []), UNIT, (0, 0, 0, 0))
    if expected is None:
        return plot.boxes([((0, 0), (value, 1))], BLUE).svg()
    return plot.boxes([((0, 0.5), (value, 1))], BLUE).boxes([((0, 0), (expected, 0.42))], PALE).svg()


def _svg_point(pixel: Point) -> str:
    return f"{pixel[0]:.1f} {pixel[1]:.1f}"


def _mark_path(pixel: Point, shape: str, r: float) -> str:
    """Return the SVG path of a mark with the radius `r`. Shapes without corners are circles."""
    x, y = pixel
    corners = {
        "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
        "diamond": [(0, -1.35), (1.35, 0), (0, 1.35), (-1.35, 0)],
        "triangle": [(0, -1.25), (1.2, 0.9), (-1.2, 0.9)],
    }.get(shape)
    if corners:
        return "M" + "L".join(_svg_point((x + dx * r, y + dy * r)) for dx, dy in corners) + "z"
    return f"M{_svg_point((x - r, y))}a{r:g} {r:g} 0 0 0 {2 * r:g} 0a{r:g} {r:g} 0 0 0 {-2 * r:g} 0z"
