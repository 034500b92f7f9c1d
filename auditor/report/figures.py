"""Draws the report's charts, each from one part of the result."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from markupsafe import Markup

from auditor.core.phrases import count, exact_percent
from auditor.core.records.estimates import DistanceHistogram, Reliability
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
from auditor.report.charts import AMBER, BLUE, HALF, PALE, QUARTER, RED, TARGET, THIRD, Axis, Plot, Point, Style
from auditor.report.class_tables import ClassRow
from auditor.report.requirement_table import rule_text

AUDITED, BASELINE = Style(BLUE, shape=""), Style(PALE, shape="")
FLAGGED_RANGE = "#fbedeb"
TINTS = {BLUE: "#9db4d0", RED: "#dd8f89", AMBER: "#d9b070"}


class Interval(NamedTuple):
    """An estimate with its interval, and the status that decides its mark."""

    estimate: float | None
    low: float | None
    high: float | None
    status: str = ""


def coverage_by_class(rows: Sequence[ClassRow], target: float, predictor: str, width: int, height: int) -> Markup:
    """Draw the first predictor's coverage of each class that has rows, lowest first."""
    ranked = sorted((row for row in rows if row.measured.rows), key=lambda row: row.measured.coverage or 0)
    x = _class_axis([row.summary.label for row in ranked], width)
    points = [(row.measured, row.mark) for row in ranked]
    return _coverage_intervals(points, x, target, width, height, predictor).svg("Coverage of every class")


def ranked_classes(
    classes: dict[str, Interval], title: str, format_tick: Callable[[float], str], reference: float | None
) -> Markup:
    """Draw one figure of each class, lowest first, against a dashed `reference`."""
    if not classes:
        return Markup()
    labels = sorted(classes, key=lambda label: classes[label].estimate or 0)
    points = [classes[label] for label in labels]
    ends = [reference, *(end for point in points for end in (point.low, point.high))]
    y = charts.axis([end for end in ends if end is not None], format_tick, title)
    plot = _intervals(points, _class_axis(labels, HALF), y, HALF, 128)
    return (plot if reference is None else plot.target_line(reference)).svg(f"{title}, class by class")


def _class_axis(labels: list[str], width: int) -> Axis:
    """Return an axis that names the classes if they fit."""
    if max(map(len, labels)) <= (width - 50) // (6 * len(labels)):
        return charts.named_axis(labels, len(labels))
    return Axis(-1, len(labels), [], f"{count(len(labels), 'class')} with labels, lowest first")


def coverage_over_time(
    runs: Sequence[RunSummary | SliceGroup], periods: list[str], target: float, width: int
) -> Markup:
    failed = [run.status == "violated" if isinstance(run, SliceGroup) else run.coverage_failed for run in runs]
    points = [(run, "violated" if fails else "") for run, fails in zip(runs, failed, strict=True)]
    return _coverage_intervals(points, _period_axis(periods, width // 80), target, width, 120).svg("Coverage over time")


def _period_axis(periods: list[str], max_ticks: int) -> Axis:
    return charts.named_axis([words.shortened_name(period, periods, 14) for period in periods], max_ticks)


def _coverage_intervals(
    points: Sequence[tuple[Coverage, str]], x: Axis, target: float, width: int, height: int, title: str = "Coverage"
) -> Plot:
    y = charts.coverage_axis([measured for measured, _ in points], target)._replace(title=title)
    intervals = [Interval(measured.coverage, measured.low, measured.high, status) for measured, status in points]
    return _intervals(intervals, x, y, width, height).target_line(target)


def _intervals(points: Sequence[Interval], x: Axis, y: Axis, width: int, height: int) -> Plot:
    """Draw many estimates side by side, each with its interval and the mark of its status."""
    plot, spacing = Plot(width, height, x, y).axes(), width / max(len(points), 1)
    for status in sorted({point.status for point in points}, key=lambda name: (name in charts.MARKS, name)):
        group = [(index, point) for index, point in enumerate(points) if point.status == status]
        style, stands_out = charts.mark_style(status), status in charts.MARKS and status != "untestable"
        bars = [[(i, low), (i, high)] for i, (_, low, high, _) in group if low is not None and high is not None]
        plot.lines(bars, Style(TINTS.get(style.colour, PALE)), min(1.3, max(spacing / 3, 0.4)))
        dots = [(i, point.estimate) for i, point in group if point.estimate is not None]
        plot.marks(dots, style, 2.6 if stands_out else round(min(2.6, max(spacing / 4, 0.8)), 1))
    return plot


def histogram(counts: Histogram, compared: bool, title: str, width: int = HALF, height: int = 140) -> Markup:
    """Draw the shares of audited rows in equal bins as a line and, if `compared`, the calibration rows' as bars."""
    start, audited, before = _rebinned(counts.audited, counts.calibration if compared else [])
    steps = 4 if width > THIRD else 2
    ticks = [start + (1 - start) * step / steps for step in range(steps + 1)]
    x = Axis(start, 1, [(tick, f"{tick:.3g}") for tick in ticks], title)
    return _shares_in_bins(x, audited, before, width, height).svg(f"Share of rows. {title}")


def distances(counts: DistanceHistogram, width: int = HALF, height: int = 140) -> Markup:
    """Draw the rows by their distance to the nearest neighbours, with those that are out-of-distribution in red."""
    ticks = [counts.low + (counts.high - counts.low) * step / 3 for step in range(4)]
    x = Axis(counts.low, counts.high, [(tick, f"{tick:.2g}") for tick in ticks], "Distance to the nearest neighbours")
    flagged = [rows / sum(counts.audited) for rows in counts.unfamiliar]
    plot = _shares_in_bins(x, _shares(counts.audited), _shares(counts.calibration), width, height, flagged)
    return plot.svg("Share of rows by distance")


def _shares_in_bins(
    x: Axis, audited: list[float], before: list[float], width: int, height: int, flagged: Sequence[float] = ()
) -> Plot:
    y = charts.axis([0, *audited, *before], title="Share of rows", steps=3)
    plot = Plot(width, height, x, y)
    n_bins = max(len(audited), len(before), 1)
    edges = [x.low + (x.high - x.low) * i / n_bins for i in range(n_bins + 1)]

    def bars(shares: Sequence[float]) -> list[tuple[Point, Point]]:
        return [((edges[i], 0), (edges[i + 1], share)) for i, share in enumerate(shares) if share]

    plot.boxes([(corner, (x.high, y.high)) for corner, _ in bars(flagged)[:1]], FLAGGED_RANGE).axes()
    outline = [(edges[i + side], share) for i, share in enumerate(audited) for side in (0, 1)]
    return plot.boxes(bars(before), PALE).lines([outline], AUDITED, 1.7).boxes(bars(flagged), RED)


def reliability_diagram(reliability: Reliability, width: int = HALF, height: int = 150) -> Markup:
    """Draw how often predictions were right against their probability, with an interval for each bin."""
    x, y = charts.axis([0, 1], title="Predicted probability"), charts.axis([0, 1], title="Share that is right")
    plot, bins = Plot(width, height, x, y).axes().lines([[(0, 0), (1, 1)]], TARGET, 1), reliability.bins
    bars = [[(item.probability, end) for end in (item.low, item.high) if end is not None] for item in bins]
    plot.lines(bars, Style(TINTS[BLUE]), 1.3).marks([(item.probability, item.estimate) for item in bins], Style(BLUE))
    return plot.svg("Reliability diagram")


def _rebinned(audited: list[int], before: list[int]) -> tuple[float, list[float], list[float]]:
    """Return where the chart starts, past empty bins, and both shares in bins wide enough to show more than noise."""
    n_bins = len(audited)
    starts = (n_bins * fifths // 5 for fifths in (4, 3, 0) if n_bins * fifths % 5 == 0)
    first = next(start for start in starts if not any(audited[:start] + before[:start]))
    n_kept, max_bins = n_bins - first, min(max(sum(audited) // 25, 5), 20)
    size = next(size for size in range(1, n_bins + 1) if n_kept % size == 0 and n_kept // size <= max_bins)
    merged = [[sum(counts[i : i + size]) for i in range(first, n_bins, size)] for counts in (audited, before)]
    return first / n_bins, _shares(merged[0]), _shares(merged[1])


def set_sizes(predictor: PredictorResult, compared: bool, width: int = QUARTER, height: int = 100) -> Markup:
    audited, before = _shares(predictor.set_sizes), _shares(predictor.baseline_set_sizes if compared else [])
    last = max([2, *(size for shares in (audited, before) for size, share in enumerate(shares) if share)])
    names = [f"{size}+" if size == len(predictor.set_sizes) - 1 else str(size) for size in range(last + 1)]
    y = charts.axis([0, *audited, *before], title="Share of rows", steps=3)
    plot = Plot(width, height, charts.named_axis(names, width // 24, "Labels in the set"), y).axes()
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
    plot.marks([point for point in points if requirement.misses(point[1])], charts.SHORTFALL, 2.2)
    return plot.svg(f"{rule_text(requirement)}, period by period")


def against_threshold(points: list[CutPoint], in_use: float, rules: Sequence[Requirement], width: int) -> Markup:
    """Draw precision and recall with their bounds, the threshold in use, and the limits of the `rules` on either.

    The thresholds are evenly spaced, since those that matter may crowd near 0 or 1.
    """
    thresholds = sorted({in_use, *(point.cut for point in points)})
    x = charts.named_axis([f"{value:.3g}" for value in thresholds], width // 40, "Threshold (steps are not to scale)")
    position, indices = thresholds.index(in_use), [thresholds.index(point.cut) for point in points]
    plot = Plot(width, 150, x, charts.axis([0, 1])).axes().lines([[(position, 0), (position, 1)]], TARGET, 1)
    for metric, style, shift in zip(("precision", "recall"), charts.STYLES, (-0.06, 0.06), strict=False):
        rates = [getattr(point, metric) for point in points]
        bars = [[(i + shift, rate.low), (i + shift, rate.high)] for i, rate in zip(indices, rates, strict=True)]
        plot.lines(bars, Style(style.colour), 0.5).series(indices, [rate.estimate for rate in rates], style)
        for limit in {rule.target for rule in rules if rule.metric == metric}:
            plot.lines([[(x.low, limit), (x.high, limit)]], Style(style.colour, "1 2"), 1)
            left, top = plot.pixel(x.low, limit)
            plot.text((left + 2, top + 9), f"limit on {metric}: {exact_percent(limit)}", "start")
    return plot.svg("Precision and recall against the threshold")


def error_against_share(automation: Automation) -> Markup:
    """Draw the error rate against the share automated, with the baseline's operating point and its error limit."""
    errors = [0, 1.2 * automation.max_error, automation.high or 0, *(error for _, error in automation.curve)]
    x = charts.axis([0, 1], title="Share of rows automated")
    plot = Plot(HALF, 150, x, charts.axis(errors, title="Error rate of those rows", steps=3)).axes()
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
