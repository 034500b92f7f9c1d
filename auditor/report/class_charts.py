"""Draws one figure of every class, lowest first, for a comparison or a statement."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from auditor.core.phrases import count
from auditor.report import charts, words
from auditor.report.charts import BLUE, HALF, SHORTFALL, Axis, Plot, Style
from auditor.report.figures import TINTS

HEIGHT, SHORTEST_NAME = 128, 6


class ClassPoint(NamedTuple):
    label: str
    estimate: float
    low: float
    high: float
    stands_out: bool = False


def ranked_classes(
    points: Sequence[ClassPoint], title: str, format_tick: Callable[[float], str], reference: float | None
) -> Markup:
    """Draw each class's estimate and interval against a dashed `reference`. A few classes are named."""
    if not points:
        return Markup()
    ranked = sorted(points, key=lambda point: point.estimate)
    labels, name_length = [point.label for point in ranked], (HALF - 50) // (6 * len(ranked))
    x = Axis(-1, len(ranked), [], f"{count(len(ranked), 'class')}, lowest first")
    if name_length >= SHORTEST_NAME:
        x = charts.named_axis([words.one_line(label, name_length) for label in labels], len(labels))
    references = [] if reference is None else [reference]
    ends = [end for point in ranked for end in (point.low, point.high)]
    plot, spacing = Plot(HALF, HEIGHT, x, charts.axis(ends + references, format_tick, title)).axes(), HALF / len(ranked)
    for stands_out, style in ((False, Style(BLUE)), (True, SHORTFALL)):
        group = [(index, point) for index, point in enumerate(ranked) if point.stands_out == stands_out]
        bars = [[(index, point.low), (index, point.high)] for index, point in group]
        plot.lines(bars, Style(TINTS[style.colour]), min(1.3, max(spacing / 3, 0.4)))
        size = 2.6 if stands_out else round(min(2.6, max(spacing / 4, 0.8)), 1)
        plot.marks([(index, point.estimate) for index, point in group], style, size)
    for level in references:
        plot.target_line(level)
    return plot.svg(f"{title}, class by class")
