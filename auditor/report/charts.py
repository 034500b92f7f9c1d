"""Small SVG charts. Lines differ by dash and marks by shape, so that colour is never needed to read them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from auditor.core.phrases import exact
from auditor.report import words

INK, MUTED, GRID, PALE = "#1b2430", "#5b6675", "#e4e8ed", "#c5ccd6"
BLUE, RED, AMBER = "#1f4e85", "#b3261e", "#a86200"
FONT = "Noto Sans, Segoe UI, Helvetica Neue, Arial, Liberation Sans, sans-serif"
FULL, HALF, THIRD = 660, 320, 208
"""Widths, in the pixels of a printed page."""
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
"""For the series of one chart."""
BACKGROUND, TARGET = Style(PALE, shape=""), Style(INK, "3 2", "")


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""


def axis(values: Iterable[float], spell: Callable[[float], str] = exact, title: str = "", steps: int = 4) -> Axis:
    """An axis between round numbers that holds the values, which are not negative.

    >>> [text for _, text in axis([0.83, 0.97]).ticks]
    ['80%', '85%', '90%', '95%', '100%']
    """
    ordered = sorted(values) or [0, 1]
    low, high = ordered[0], ordered[-1]
    if high - low < 1e-9:
        low, high = (0.9 * high, high) if high else (0, 0.01)
    unit = 10 ** math.floor(math.log10((high - low) / steps))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10) if unit * size * steps >= high - low - 1e-12)
    places = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [round(place * step, 12) for place in places]
    return Axis(ticks[0], ticks[-1], [(tick, spell(tick)) for tick in ticks], title)


def named_axis(names: Sequence[str], most: int, title: str = "") -> Axis:
    """Places 0, 1, ... with at most `most` of them named, the last among them."""
    places = range(len(names) - 1, -1, -max(1, math.ceil(len(names) / most)))
    return Axis(-0.5, len(names) - 0.5, [(place, names[place]) for place in places], title)


class Plot:
    """Marks are placed in the units of the axes."""

    def __init__(self, width: int, height: int, x: Axis, y: Axis, margins: tuple[int, int, int, int] | None = None):
        """`margins` are top, right, bottom and left."""
        top, right, bottom, left = margins or (17 if y.title else 6, 14, 29 if x.title and x.ticks else 16, 32)
        self.width, self.height, self._x, self._y = width, height, x, y
        self._left, self._right, self._top, self._bottom = left, width - right, top, height - bottom
        self._parts: list[str] = []

    def at(self, x: float, y: float) -> Point:
        across = (x - self._x.low) / (self._x.high - self._x.low)
        up = (y - self._y.low) / (self._y.high - self._y.low)
        return self._left + across * (self._right - self._left), self._bottom - up * (self._bottom - self._top)

    def axes(self) -> "Plot":
        x, y = self._x, self._y
        self.lines([[(x.low, tick), (x.high, tick)] for tick, _ in y.ticks], Style(GRID), 0.7)
        self.lines([[(x.low, y.low), (x.high, y.low)]], Style(MUTED), 0.7)
        for tick, name in y.ticks:
            self.text((self._left - 4, self.at(x.low, tick)[1] + 3), name, "end")
        for tick, name in x.ticks:
            across, half = self.at(tick, y.low)[0], 2.7 * len(name)
            self._parts.append(f'<path d="M{across:.1f} {self._bottom}v3" stroke="{MUTED}" stroke-width=".7"/>')
            self.text((min(max(across, half), self.width - half), self._bottom + 13), name)
        self.text(((self._left + self._right) / 2, self.height - 3), x.title)
        self.text((0, 9), y.title, "start")
        return self

    def lines(self, lines: Iterable[Sequence[Point]], style: Style, width: float = 1.4) -> "Plot":
        path = "".join("M" + "L".join(_pair(self.at(*point)) for point in points) for points in lines if points)
        dash = "" if style.dash == "none" else f' stroke-dasharray="{style.dash}"'
        return self._path(path, f'fill="none" stroke="{style.colour}" stroke-width="{width:.2g}"{dash}')

    def boxes(self, corners: Iterable[tuple[Point, Point]], colour: str) -> "Plot":
        placed = ((self.at(*one), self.at(*other)) for one, other in corners)
        return self._path(
            "".join(f"M{_pair(a)}H{b[0]:.1f}V{b[1]:.1f}H{a[0]:.1f}z" for a, b in placed), f'fill="{colour}"'
        )

    def marks(self, points: Iterable[Point], style: Style, size: float = 2.4) -> "Plot":
        path = "".join(_mark(self.at(*point), style.shape, size) for point in points if style.shape)
        paint = f'fill="#fff" stroke="{style.colour}"' if style.shape == "ring" else f'fill="{style.colour}"'
        return self._path(path, paint)

    def series(self, xs: Iterable[float], ys: Iterable[float | None], style: Style) -> "Plot":
        """A line with marks, which breaks where a value is missing."""
        runs: list[list[Point]] = [[]]
        for x, y in zip(xs, ys, strict=False):
            if y is None:
                runs.append([])
            else:
                runs[-1].append((x, y))
        points = [point for run in runs for point in run]
        marked = (points if len(points) <= 20 else points[:: -math.ceil(len(points) / 10)]) + [
            run[0] for run in runs if len(run) == 1
        ]
        return self.lines(runs, style).marks(marked, style, 2)

    def text(self, pixel: Point, text: str, anchor: str = "middle", colour: str = MUTED, bold: bool = False) -> "Plot":
        if text:
            place = f'x="{pixel[0]:.1f}" y="{pixel[1]:.1f}" text-anchor="{anchor}"'
            weight = ' font-weight="bold"' if bold else ""
            self._parts.append(f'<text {place} fill="{colour}"{weight}>{escape(words.line(text))}</text>')
        return self

    def svg(self, description: str = "") -> Markup:
        """Without a description, screen readers skip the chart: its numbers stand beside it."""
        body = "".join(self._parts)
        role = f'role="img" aria-label="{escape(words.line(description))}"' if description else 'aria-hidden="true"'
        font = f' font-family="{FONT}" font-size="9"' if "<text" in body else ""
        return Markup(f'<svg viewBox="0 0 {self.width} {self.height}" {role}{font}>{body}</svg>')

    def _path(self, path: str, paint: str) -> "Plot":
        if path:
            self._parts.append(f'<path d="{path}" {paint}/>')
        return self


UNIT = Axis(0, 1, [])


def swatch(style: Style, filled: bool = False) -> Markup:
    """What stands for a series in a legend."""
    plot = Plot(22, 9, UNIT, UNIT, (0, 0, 0, 0))
    if filled:
        return plot.boxes([((0.2, 0), (0.8, 1))], style.colour).svg()
    return plot.lines([[(0, 0.5), (1, 0.5)]], style).marks([(0.5, 0.5)], style, 2.8).svg()


def curves(
    xs: Sequence[float],
    series: Sequence[Sequence[float | None]],
    x: Axis,
    y: Axis,
    description: str,
    *,
    size: tuple[int, int] = (HALF, 170),
    target: Sequence[Point] = (),
    background: Iterable[Sequence[float]] = (),
) -> Markup:
    """Up to four series in STYLES, over any number of pale ones, and a dashed target line."""
    plot = Plot(*size, x, y).axes()
    plot.lines([list(zip(xs, ys, strict=False)) for ys in background], BACKGROUND, 0.5).lines([target], TARGET, 1)
    for ys, style in reversed(list(zip(series, STYLES, strict=False))):
        plot.series(xs, ys, style)
    return plot.svg(description)


def _pair(pixel: Point) -> str:
    return f"{pixel[0]:.1f} {pixel[1]:.1f}"


def _mark(pixel: Point, shape: str, r: float) -> str:
    x, y = pixel
    corners = {
        "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
        "diamond": [(0, -1.35), (1.35, 0), (0, 1.35), (-1.35, 0)],
        "triangle": [(0, -1.25), (1.2, 0.9), (-1.2, 0.9)],
    }.get(shape)
    if corners:
        return "M" + "L".join(_pair((x + dx * r, y + dy * r)) for dx, dy in corners) + "z"
    return f"M{_pair((x - r, y))}a{r:g} {r:g} 0 0 0 {2 * r:g} 0a{r:g} {r:g} 0 0 0 {-2 * r:g} 0z"
