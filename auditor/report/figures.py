"""Draws the report's charts, each from one part of the result."""

from collections.abc import Callable, Sequence
from itertools import chain

from markupsafe import Markup

from auditor.core.phrases import count, exact_percent
from auditor.core.records.figures import (
    Automation,
    Coverage,
    CutPoint,
    Histogram,
    PredictorResult,
    Requirement,
    SliceGroup,
)
from auditor.core.records.result import RunSummary
from auditor.report import charts, words
from auditor.report.charts import AMBER, BLUE, HALF, MUTED, PALE, RED, TARGET, THIRD, UNIT, Axis, Plot, Style
from auditor.report.requirement_table import requirement_title
from auditor.report.view import ClassRow

SHORTFALL = Style(RED, shape="diamond")
MARKS = {
    **dict.fromkeys(("newly_below", "below", "violated"), SHORTFALL),
    "below_since_baseline": Style(AMBER, shape="square"),
    "untestable": Style(MUTED, shape="ring"),
}
AUDITED, BASELINE = Style(BLUE, shape=""), Style(PALE, shape="")
TINTS = {BLUE: "#9db4d0", RED: "#dd8f89", AMBER: "#d9b070"}
STRIP_WIDTH, STRIP_MARGINS = 156, (0, 13, 0, 13)


def mark_style(status: str) -> Style:
    """Return the style for a class's group or a slice's status."""
    return MARKS.get(status, Style(BLUE))


def coverage_axis(coverages: Sequence[Coverage], target: float) -> Axis:
    bounds = [bound for coverage in coverages for bound in (coverage.low, coverage.high) if bound is not None]
    return charts.axis([*bounds, max(target - 0.02, 0), min(target + 0.02, 1)])


def strip(measured: Coverage, x: Axis, target: float, status: str = "") -> Markup:
    """Draw one row of a dot-and-interval chart, for a table's cell."""
    plot, style = Plot(STRIP_WIDTH, 24, x, UNIT, STRIP_MARGINS), mark_style(status)
    plot.lines([[(x.low, 0.5), (x.high, 0.5)]], Style(charts.GRID), 0.7)
    plot.lines([[(target, 0), (target, 1)]], TARGET, 0.8)
    if measured.coverage is not None and measured.low is not None and measured.high is not None:
        plot.lines([[(measured.low, 0.5), (measured.high, 0.5)]], style).marks([(measured.coverage, 0.5)], style, 3)
    return plot.svg()


def strip_scale(x: Axis) -> Markup:
    """Draw the axis that heads a column of strips."""
    plot = Plot(STRIP_WIDTH, 14, x, UNIT, STRIP_MARGINS)
    plot.lines([[(tick, 0), (tick, 0.2)] for tick, _ in x.ticks], Style(MUTED), 0.7)
    for tick, name in x.ticks if len(x.ticks) <= 5 else x.ticks[::-2]:
        plot.text((plot.pixel(tick, 0)[0], 8), name)
    return plot.svg()


def coverage_by_class(rows: Sequence[ClassRow], target: float, width: int) -> Markup:
    x = Axis(-1, len(rows), [], f"{count(len(rows), 'class')} with rows, worst first")
    points = [(row.measured, row.summary.group) for row in rows]
    return _coverage_intervals(points, x, target, width, 150).svg("Coverage of every class")


def coverage_over_time(
    runs: Sequence[RunSummary | SliceGroup], periods: list[str], target: float, width: int
) -> Markup:
    points = [(run, run.status if isinstance(run, SliceGroup) else "") for run in runs]
    return _coverage_intervals(points, _period_axis(periods, width // 80), target, width, 120).svg("Coverage over time")


def _period_axis(periods: list[str], max_ticks: int) -> Axis:
    return charts.named_axis([words.shortened_name(period, periods, 14) for period in periods], max_ticks)


def _coverage_intervals(
    points: Sequence[tuple[Coverage, str]], x: Axis, target: float, width: int, height: int
) -> Plot:
    """Draw many coverages side by side, each with its interval and the mark of its status."""
    y = coverage_axis([measured for measured, _ in points], target)._replace(title="Coverage")
    plot, spacing = Plot(width, height, x, y).axes(), width / max(len(points), 1)
    for status in sorted({status for _, status in points}, key=lambda name: (name in MARKS, name)):
        group = [(index, measured) for index, (measured, name) in enumerate(points) if name == status]
        style, stands_out = mark_style(status), status in MARKS and status != "untestable"
        bounds = [(i, point.low, point.high) for i, point in group]
        bars = [[(i, low), (i, high)] for i, low, high in bounds if low is not None and high is not None]
        plot.lines(bars, Style(TINTS.get(style.colour, PALE)), min(1.3, max(spacing / 3, 0.4)))
        dots = [(i, point.coverage) for i, point in group if point.coverage is not None]
        plot.marks(dots, style, 2.6 if stands_out else round(min(2.6, max(spacing / 4, 0.8)), 1))
    return plot.target_line(target)


def histogram(counts: Histogram, compared: bool, title: str, width: int = HALF, height: int = 140) -> Markup:
    """Draw the shares of audited rows in equal bins as a line and, if `compared`, the calibration rows' as bars."""
    start, audited, before = _rebinned(counts.audited, counts.calibration if compared else [])
    steps = 4 if width > THIRD else 2
    ticks = [start + (1 - start) * step / steps for step in range(steps + 1)]
    x = Axis(start, 1, [(tick, f"{tick:.3g}") for tick in ticks], title)
    plot = Plot(width, height, x, charts.axis([0, *audited, *before], title="Share of rows", steps=3)).axes()
    edges = [start + (1 - start) * i / max(len(audited), len(before), 1) for i in range(len(counts.audited) + 1)]
    plot.boxes([((edges[i], 0), (edges[i + 1], share)) for i, share in enumerate(before)], PALE)
    outline = [(edges[i + side], share) for i, share in enumerate(audited) for side in (0, 1)]
    return plot.lines([outline], AUDITED, 1.7).svg(f"Share of rows by {title.lower()}")


def _rebinned(audited: list[int], before: list[int]) -> tuple[float, list[float], list[float]]:
    """Return where the chart starts, past empty bins, and both shares in bins wide enough to show more than noise."""
    n_bins = len(audited)
    starts = (n_bins * fifths // 5 for fifths in (4, 3, 0) if n_bins * fifths % 5 == 0)
    first = next(start for start in starts if not any(audited[:start] + before[:start]))
    n_kept, max_bins = n_bins - first, min(max(sum(audited) // 25, 5), 20)
    size = next(size for size in range(1, n_bins + 1) if n_kept % size == 0 and n_kept // size <= max_bins)
    merged = [[sum(counts[i : i + size]) for i in range(first, n_bins, size)] for counts in (audited, before)]
    return first / n_bins, _shares(merged[0]), _shares(merged[1])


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


def against_target(
    alphas: list[float], series: list[list[float]], title: str, pale: Sequence[list[float]] = (), diagonal: bool = True
) -> Markup:
    """Draw up to four series over any number of `pale` ones, against the target coverage 1 - alpha."""
    targets = [1 - alpha for alpha in alphas]
    ends = [min(targets), max(targets)] if diagonal else []
    x = charts.axis(targets, title="Target coverage (1 − alpha)", steps=5)
    plot = Plot(THIRD, 170, x, charts.axis(chain(*series, *pale, ends), title=title, steps=5)).axes()
    plot.lines([list(zip(targets, curve, strict=False)) for curve in pale], charts.BACKGROUND, 0.5)
    return plot.lines([[(end, end) for end in ends]], TARGET, 1).curves(targets, series).svg(title)


def trend(
    periods: list[str],
    series: Sequence[Sequence[float | None]],
    title: str,
    format_tick: Callable[[float], str] = exact_percent,
    target: float | None = None,
) -> Markup:
    """Draw up to four series with one value for each run."""
    values = [value for value in chain(*series, [target]) if value is not None]
    # An axis that hugs the values would make noise look like a trend.
    y = charts.axis([*values, 0.9 * max(values, default=0)], format_tick, title, 3)
    plot = Plot(HALF, 112, _period_axis(periods, 4), y).axes()
    if target is not None:
        plot.target_line(target)
    return plot.curves(range(len(periods)), series).svg(f"{title}, run by run")


def requirement_trend(periods: list[str], requirement: Requirement, *, with_latest: bool) -> Markup:
    """Draw a requirement's estimate and bounds in each period. `with_latest` adds this run to the earlier ones."""
    estimates, bounds = list(requirement.trend), list(requirement.trend_ranges) or [None] * len(requirement.trend)
    if with_latest:
        low, high = requirement.low, requirement.high
        estimates.append(requirement.estimate)
        bounds.append(None if low is None or high is None else (low, high))
    points = [(index, estimate) for index, estimate in enumerate(estimates) if estimate is not None]
    bars = [[(index, bound) for bound in pair] for index, pair in enumerate(bounds) if pair]
    y = charts.axis([requirement.target, *(value for _, value in chain(points, *bars))], steps=3)
    plot = Plot(THIRD, 92, _period_axis(periods[-len(estimates) :], 3), y).axes()
    plot.lines(bars, Style(TINTS[BLUE]), 1.3).target_line(requirement.target)
    plot.marks([point for point in points if not requirement.misses(point[1])], Style(BLUE), 2.2)
    plot.marks([point for point in points if requirement.misses(point[1])], SHORTFALL, 2.2)
    return plot.svg(f"{requirement_title(requirement)}, period by period")


def against_threshold(points: list[CutPoint], in_use: float, width: int) -> Markup:
    """Draw precision and recall at each threshold, with their bounds and the threshold in use."""
    x = charts.axis([0, 1], plain_number, "Threshold on the probability of the class", steps=5)
    plot = Plot(width, 150, x, charts.axis([0, 1])).axes().lines([[(in_use, 0), (in_use, 1)]], TARGET, 1)
    for metric, style, shift in zip(("precision", "recall"), charts.STYLES, (-0.002, 0.002), strict=False):
        rates = [(point.cut, getattr(point, metric)) for point in points]
        bars = [[(threshold + shift, rate.low), (threshold + shift, rate.high)] for threshold, rate in rates]
        plot.lines(bars, Style(style.colour), 0.5)
        plot.series([threshold for threshold, _ in rates], [rate.estimate for _, rate in rates], style)
    return plot.svg("Precision and recall against the threshold")


def error_against_share(automation: Automation) -> Markup:
    """Draw the error rate against the share automated, with the baseline's operating point and its error limit."""
    errors = [0, 1.2 * automation.max_error, automation.high or 0, *(error for _, error in automation.curve)]
    x = charts.axis([0, 1], title="Share of rows automated")
    plot = Plot(HALF, 105, x, charts.axis(errors, title="Error rate of those rows", steps=3)).axes()
    plot.target_line(automation.max_error).lines([automation.curve], Style(BLUE), 1.5)
    if automation.error is not None and automation.low is not None and automation.high is not None:
        plot.lines([[(automation.share, automation.low), (automation.share, automation.high)]], Style(charts.INK), 1.2)
        plot.marks([(automation.share, automation.error)], Style(charts.INK), 3)
    return plot.svg("Error against the share of rows automated")


def plain_number(value: float) -> str:
    return f"{value:g}"


def _shares(counts: list[int]) -> list[float]:
    total = sum(counts)
    return [rows / total for rows in counts] if total else []
