"""The report's charts, each drawn from one part of the result."""

from collections.abc import Callable, Sequence
from itertools import chain

from markupsafe import Markup

from auditor.core.phrases import count, exact
from auditor.core.records.coverage import Coverage, Histogram, PredictorResult, SliceGroup
from auditor.core.records.decisions import Automation, CutPoint, Requirement
from auditor.core.records.result import Result, RunSummary
from auditor.report import charts, words
from auditor.report.charts import AMBER, BLUE, HALF, MUTED, PALE, RED, TARGET, THIRD, UNIT, Axis, Plot, Style
from auditor.report.rule_words import required
from auditor.report.view import ClassRow

MARKS = {
    "newly_below": Style(RED, shape="diamond"),
    "below": Style(RED, shape="diamond"),
    "violated": Style(RED, shape="diamond"),
    "below_since_baseline": Style(AMBER, shape="square"),
    "untestable": Style(MUTED, shape="ring"),
}
"""By a class's group or a slice's status. All others are blue circles."""
AUDITED, BASELINE = Style(BLUE, shape=""), Style(PALE, shape="")
TINTS = {BLUE: "#9db4d0", RED: "#dd8f89", AMBER: "#d9b070"}
STRIP = 156


def mark(standing: str) -> Style:
    return MARKS.get(standing, Style(BLUE))


def coverage_axis(measured: Sequence[Coverage], target: float, steps: int = 4) -> Axis:
    ends = [end for each in measured for end in (each.low, each.high) if end is not None]
    return charts.axis([*ends, max(target - 0.02, 0), min(target + 0.02, 1)], steps=steps)


def strip(measured: Coverage, x: Axis, target: float, standing: str = "") -> Markup:
    """One row of a dot-and-interval chart, for a table's cell."""
    plot = Plot(STRIP, 24, x, UNIT, (0, 13, 0, 13))
    plot.lines([[(x.low, 0.5), (x.high, 0.5)]], Style(charts.GRID), 0.7).lines(
        [[(target, 0), (target, 1)]], TARGET, 0.8
    )
    return _interval(plot, measured, mark(standing), 1.4, 3).svg()


def strip_scale(x: Axis) -> Markup:
    ticks = x.ticks if len(x.ticks) <= 5 else x.ticks[::-2]
    plot = Plot(STRIP, 14, x, UNIT, (0, 13, 0, 13)).lines(
        [[(at, 0), (at, 0.2)] for at, _ in x.ticks], Style(MUTED), 0.7
    )
    for at, name in ticks:
        plot.text((plot.at(at, 0)[0], 8), name)
    return plot.svg()


def all_classes(rows: Sequence[ClassRow], target: float, width: int) -> Markup:
    x = Axis(-1, len(rows), [], f"{count(len(rows), 'class')} with rows, worst first")
    return _intervals(
        [(row.measured, row.summary.group) for row in rows], x, target, "Coverage of every class", (width, 150)
    )


def over_time(measured: Sequence[RunSummary | SliceGroup], periods: list[str], target: float, width: int) -> Markup:
    x = _period_axis(periods, width // 80)
    points = [(each, each.status if isinstance(each, SliceGroup) else "") for each in measured]
    return _intervals(points, x, target, "Coverage over time", (width, 120))


def _period_axis(periods: list[str], most: int) -> Axis:
    return charts.named_axis([words.shortened_name(period, periods, 14) for period in periods], most)


def _intervals(
    points: Sequence[tuple[Coverage, str]], x: Axis, target: float, description: str, size: tuple[int, int]
) -> Markup:
    """Many coverages side by side, each with its interval and the mark of its standing."""
    y = coverage_axis([measured for measured, _ in points], target)._replace(title="Coverage")
    plot = Plot(*size, x, y).axes()
    room = plot.width / max(len(points), 1)
    for standing in sorted({standing for _, standing in points}, key=lambda name: (name in MARKS, name)):
        own = [(place, each) for place, (each, name) in enumerate(points) if name == standing]
        style, stands_out = mark(standing), standing in MARKS and standing != "untestable"
        bars = [[(at, each.low), (at, each.high)] for at, each in own if each.low is not None and each.high is not None]
        plot.lines(bars, Style(TINTS.get(style.colour, PALE)), min(1.3, max(room / 3, 0.4)))
        dots = [(at, each.coverage) for at, each in own if each.coverage is not None]
        plot.marks(dots, style, 2.6 if stands_out else round(min(2.6, max(room / 4, 0.8)), 1))
    return plot.lines([[(x.low, target), (x.high, target)]], TARGET, 1).svg(description)


def histogram(counts: Histogram, compared: bool, title: str, width: int = HALF, height: int = 140) -> Markup:
    """Shares of rows in equal bins from 0 to 1: the audited rows as a line over the calibration rows."""
    start, audited, before = _binned(counts if compared else Histogram(audited=counts.audited, calibration=[]))
    ticks = [start + (1 - start) * step / (4 if width > THIRD else 2) for step in range(5 if width > THIRD else 3)]
    x = Axis(start, 1, [(tick, f"{tick:.3g}") for tick in ticks], title)
    plot = Plot(width, height, x, charts.axis([0, *audited, *before], title="Share of rows", steps=3)).axes()
    edges = [start + (1 - start) * i / max(len(audited), len(before), 1) for i in range(len(counts.audited) + 1)]
    plot.boxes([((edges[i], 0), (edges[i + 1], share)) for i, share in enumerate(before)], PALE)
    steps = [(edges[i + side], share) for i, share in enumerate(audited) for side in (0, 1)]
    return plot.lines([steps], AUDITED, 1.7).svg(f"Share of rows by {title.lower()}")


def _binned(counts: Histogram) -> tuple[float, list[float], list[float]]:
    """Where the chart starts, past empty bins, and both sets of shares in bins wide enough to show more than noise."""
    bins, both = len(counts.audited), (counts.audited, counts.calibration)
    skips = (bins * fifths // 5 for fifths in (4, 3, 0) if bins * fifths % 5 == 0)
    skip = next(each for each in skips if not any(any(rows[:each]) for rows in both))
    most = min(max(sum(counts.audited) // 25, 5), 20)
    size = next(n for n in range(1, bins + 1) if (bins - skip) % n == 0 and (bins - skip) // n <= most)
    audited, before = (_shares([sum(rows[i : i + size]) for i in range(skip, bins, size)]) for rows in both)
    return skip / bins, audited, before


def set_sizes(predictor: PredictorResult, compared: bool) -> Markup:
    audited, before = _shares(predictor.set_sizes), _shares(predictor.baseline_set_sizes if compared else [])
    last = max([2, *(size for shares in (audited, before) for size, share in enumerate(shares) if share)])
    names = [f"{size}+" if size == len(predictor.set_sizes) - 1 else str(size) for size in range(last + 1)]
    y = charts.axis([0, *audited, *before], title="Share of rows", steps=3)
    plot = Plot(HALF, 140, charts.named_axis(names, 12, "Labels in the set"), y).axes()
    plot.boxes([((size - 0.34, 0), (size - 0.02, share)) for size, share in enumerate(before[: last + 1])], PALE)
    left = 0.02 if before else -0.34
    plot.boxes([((size + left, 0), (size + 0.34, share)) for size, share in enumerate(audited[: last + 1])], BLUE)
    return plot.svg("Share of rows by set size")


def against_promise(
    result: Result, series: list[list[float]], title: str, background: Sequence[list[float]] = (), diagonal: bool = True
) -> Markup:
    """A figure at each alpha, drawn against the promise 1 - alpha."""
    promises = [1 - alpha for alpha in result.curve_alphas]
    values = [value for curve in (*series, *background) for value in curve]
    x = charts.axis(promises, title="Target coverage (1 − alpha)", steps=5)
    y = charts.axis([*values, *(promises if diagonal else ())], title=title, steps=5)
    target = [(end, end) for end in (min(promises), max(promises))] if diagonal else []
    return charts.curves(promises, series, x, y, title, size=(THIRD, 170), target=target, background=background)


def trend(
    periods: list[str],
    series: Sequence[Sequence[float | None]],
    title: str,
    spell: Callable[[float], str] = exact,
    target: float | None = None,
) -> Markup:
    x = _period_axis(periods, 4)
    values = [value for each in (*series, [target]) for value in each if value is not None]
    line = [] if target is None else [(x.low, target), (x.high, target)]
    # An axis that hugs the values would make noise look like a trend.
    y = charts.axis([*values, 0.9 * max(values, default=0)], spell, title, 3)
    return charts.curves(range(len(periods)), series, x, y, f"{title}, run by run", size=(HALF, 112), target=line)


def rule_chart(periods: list[str], requirement: Requirement, *, with_own: bool) -> Markup:
    """Draws one requirement's figure and range in each period, against its limit. `with_own` adds the latest run's."""
    estimates, ranges = list(requirement.trend), list(requirement.trend_ranges) or [None] * len(requirement.trend)
    if with_own:
        own = None if requirement.low is None or requirement.high is None else (requirement.low, requirement.high)
        estimates, ranges = [*estimates, requirement.estimate], [*ranges, own]
    x, target = _period_axis(periods[-len(estimates) :], 3), requirement.target
    points = [(place, each) for place, each in enumerate(estimates) if each is not None]
    bars = [[(place, end) for end in each] for place, each in enumerate(ranges) if each]
    y = charts.axis([target, *(value for _, value in [*points, *chain(*bars)])], steps=3)
    plot = (
        Plot(THIRD, 92, x, y)
        .axes()
        .lines(bars, Style(TINTS[BLUE]), 1.3)
        .lines([[(x.low, target), (x.high, target)]], TARGET, 1)
    )
    plot.marks([each for each in points if not requirement.misses(each[1])], Style(BLUE), 2.2)
    plot.marks([each for each in points if requirement.misses(each[1])], MARKS["violated"], 2.2)
    return plot.svg(f"{required(requirement)}, period by period")


def against_cut(points: list[CutPoint], in_use: float, width: int) -> Markup:
    """Draws precision and recall at each cut, with their ranges and the cut in use."""
    x = Axis(
        0,
        1,
        [(tick / 5, plain(tick / 5)) for tick in range(6)],
        "Threshold on the probability of the class",
    )
    plot = Plot(width, 150, x, charts.axis([0, 1])).axes().lines([[(in_use, 0), (in_use, 1)]], TARGET, 1)
    for name, style, shift in zip(("precision", "recall"), charts.STYLES, (-0.002, 0.002), strict=False):
        ranges = [(each.cut, getattr(each, name)) for each in points]
        plot.lines(
            [[(cut + shift, each.low), (cut + shift, each.high)] for cut, each in ranges], Style(style.colour), 0.5
        )
        plot.series([cut for cut, _ in ranges], [each.estimate for _, each in ranges], style)
    return plot.svg("Precision and recall against the threshold")


def share_against_error(automation: Automation) -> Markup:
    """Under every threshold, with the baseline's own marked and the promise dashed."""
    x = charts.axis([0, 1], title="Share of rows automated")
    y = charts.axis(
        [0, 1.2 * automation.max_error, automation.high or 0, *(error for _, error in automation.curve)],
        title="Error rate of those rows",
        steps=3,
    )
    plot = Plot(HALF, 105, x, y).axes().lines([[(0, automation.max_error), (1, automation.max_error)]], TARGET, 1)
    plot.lines([automation.curve], Style(BLUE), 1.5)
    if automation.error is not None and automation.low is not None and automation.high is not None:
        plot.lines([[(automation.share, automation.low), (automation.share, automation.high)]], Style(charts.INK), 1.2)
        plot.marks([(automation.share, automation.error)], Style(charts.INK), 3)
    return plot.svg("Error against the share of rows automated")


def plain(value: float) -> str:
    return f"{value:g}"


def _interval(plot: Plot, measured: Coverage, style: Style, width: float, size: float) -> Plot:
    if measured.coverage is None or measured.low is None or measured.high is None:
        return plot
    plot.lines([[(measured.low, 0.5), (measured.high, 0.5)]], style, width)
    return plot.marks([(measured.coverage, 0.5)], style, size)


def _shares(counts: list[int]) -> list[float]:
    total = sum(counts)
    return [each / total for each in counts] if total else []
