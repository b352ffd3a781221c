"""One cluster's jobs over time: a bar for each if they are few, and otherwise how many ran and were queued."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from cerulean_async.campaigns.html_report import colours, wording
from cerulean_async.campaigns.html_report.activity import Period, Span
from cerulean_async.campaigns.html_report.charts.drawing import Drawing, own_style
from cerulean_async.text import counted

MOST_BARS = 120
_MOST_LABELS = 40
_WIDTH = 1000
_LEFT = 150
_RIGHT = 28
_PAUSE = 44
_AXIS = 40
_DAY = 86_400
_TICK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY, 2 * _DAY)


def draw(name: str, spans: Sequence[Span], periods: Sequence[Period], stage_colours: Mapping[str, str]) -> str:
    """All clusters are given the same `periods`, so that their charts line up."""
    periods = [(first, max(end, first + 1)) for first, end in periods]
    with own_style():
        return (_bars if len(spans) <= MOST_BARS else _counts)(name, spans, periods, stage_colours)


def _bars(name: str, spans: Sequence[Span], periods: Sequence[Period], stage_colours: Mapping[str, str]) -> str:
    is_labelled = len(spans) <= _MOST_LABELS
    pitch = 19 if is_labelled else 4
    height = pitch * len(spans) + 8
    drawing = Drawing(name, _WIDTH, height + _AXIS)
    panels = _panels(drawing, periods, 0, height, has_axis=True)
    for row, span in enumerate(sorted(spans, key=lambda span: (span.first, span.start))):
        job, y = span.job, 4 + pitch * (row + 0.5)
        index = max(index for index, (first, _) in enumerate(periods) if first <= span.first)
        first, start, end = (_x(panels[index], moment) for moment in (span.first, span.start, span.end))
        label = f"{job.stage} #{job.task}" + (f" ({job.attempt})" if job.attempt > 1 else "")
        if is_labelled:
            drawing.text(_LEFT - 10, y, label, room=_LEFT - 10, size=11, ha="right", color=colours.MUTED)
        queued = Rectangle((first, y - pitch * 0.16), start - first, pitch * 0.32, fc=colours.QUEUED, clip_on=False)
        drawing.tip(
            drawing.canvas.add_artist(queued), f"{label}: queued for {wording.duration(span.start - span.first)}"
        )
        if job.started_at is not None:
            colour, end = stage_colours.get(job.stage, colours.OTHER_STAGES), max(end, start + 2)
            bar = Rectangle((start, y - pitch * 0.34), end - start, pitch * 0.68, fc=colour, clip_on=False)
            tip = f"{label}: {wording.outcome(job.outcome)}, {wording.duration(span.end - span.start)}"
            drawing.tip(drawing.canvas.add_artist(bar), tip)
        if job.outcome != "SUCCEEDED":
            marker = "x" if job.has_failed else "|" if job.outcome else ">"
            colour = colours.FAILED if job.has_failed else colours.MUTED
            (mark,) = drawing.canvas.plot(end + 7, y, marker, color=colour, ms=6, mew=1.6, clip_on=False)
            drawing.tip(mark, f"{label}: {wording.outcome(job.outcome)}")
    return drawing.svg(f"A bar for each of {counted(len(spans), 'job')}")


def _x(panel: Axes, moment: float) -> float:
    return float(panel.transData.transform((moment, 0))[0])


def _counts(name: str, spans: Sequence[Span], periods: Sequence[Period], stage_colours: Mapping[str, str]) -> str:
    running: dict[str, list[Period]] = {colour: [] for colour in (*stage_colours.values(), colours.OTHER_STAGES)}
    for span in spans:
        running[stage_colours.get(span.job.stage, colours.OTHER_STAGES)].append((span.start, span.end))
    rows = [("running", 130, running), ("queued", 56, {colours.QUEUED: [(span.first, span.start) for span in spans]})]
    failures = [span.end for span in spans if span.job.has_failed]
    drawing = Drawing(name, _WIDTH, 8 + sum(height + 16 for _, height, _ in rows) + _AXIS + (36 if failures else -16))
    top = 8
    for title, height, intervals in rows:
        panels = _panels(drawing, periods, top, height, has_axis=title == "queued" and not failures)
        _scale(panels, [_stack(panel, intervals) for panel in panels], height)
        drawing.text(2, top + height / 2, f"Jobs {title}", color=colours.MUTED)
        top += height + 16
    if failures:
        panels = _panels(drawing, periods, top, 36, has_axis=True)
        _scale(panels, [_failures(panel, failures) for panel in panels], 36)
        drawing.text(2, top + 18, "Jobs that failed", color=colours.MUTED)
    return drawing.svg(f"How many of {counted(len(spans), 'job')} were running and queued over time")


def _edges(panel: Axes, pixels: int) -> NDArray[np.float64]:
    return np.linspace(*panel.get_xlim(), max(2, round(panel.bbox.width / pixels)))


def _stack(panel: Axes, intervals: Mapping[str, list[Period]]) -> float:
    """Draw the mean number of intervals, with one colour on top of another. Return the largest."""
    edges = _edges(panel, 2)
    base = np.zeros(len(edges) - 1)
    for colour, some in intervals.items():
        if some and (means := mean_counts(some, edges)).any():
            panel.stairs(base + means, edges, baseline=base, fill=True, color=colour, lw=0)
            base = base + means
    return float(base.max())


def mean_counts(intervals: Sequence[Period], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how many of the intervals are open between each two edges, on average."""
    moments, limits = np.sort(np.array(intervals) - edges[0], axis=0), edges - edges[0]

    def time_since(column: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each edge, the sum of the time that has passed since the moments before it."""
        count = np.searchsorted(column, limits)
        return np.asarray(count * limits - np.concatenate([[0], np.cumsum(column)])[count])

    open_time = time_since(moments[:, 0]) - time_since(moments[:, 1])
    return np.asarray(np.round(np.diff(open_time) / np.diff(limits), 4))


def _failures(panel: Axes, moments: list[float]) -> float:
    counts, edges = np.histogram(moments, _edges(panel, 6))
    panel.stairs(counts, edges, fill=True, color=colours.FAILED, lw=0)
    return float(counts.max())


def _scale(panels: Sequence[Axes], highest: Sequence[float], height: float) -> None:
    """Give the panels of a row the same scale, with its labels at the first."""
    for panel in panels:
        panel.set_ylim(0, max(*highest, 1) * 1.05)
        panel.yaxis.set_major_locator(MaxNLocator(max(2, int(height / 30)), integer=True, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.tick_params(labelleft=panel is panels[0])
        panel.grid(axis="y")


def _panels(drawing: Drawing, periods: Sequence[Period], top: float, height: float, *, has_axis: bool) -> list[Axes]:
    """Return axes for each period, side by side. A short period is given more than its share of the width."""
    total = sum(end - first for first, end in periods)
    shares = [max((end - first) / total, 0.15) for first, end in periods]
    room = _WIDTH - _LEFT - _RIGHT - _PAUSE * (len(periods) - 1)
    panels: list[Axes] = []
    left = float(_LEFT)
    for share, (first, end) in zip(shares, periods, strict=True):
        width = room * share / sum(shares)
        panel = drawing.axes(left, top, width, height)
        moments, labels = _ticks(first, end, width)
        panel.set_xticks(moments, labels)
        panel.set(xlim=(first, end), yticks=[])
        panel.tick_params(bottom=has_axis, labelbottom=has_axis)
        panel.grid(axis="x")
        if panels and has_axis:
            drawing.text(left - _PAUSE / 2, top + height, "//", ha="center", color=colours.MUTED)
        panels.append(panel)
        left += width + _PAUSE
    return panels


def _ticks(first: float, end: float, width: float) -> tuple[list[float], list[str]]:
    """Return round moments and their labels in UTC, with the date wherever it changes."""
    least = (end - first) / max(width / 75, 1)
    step = next((step for step in _TICK_STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
    moments: list[float] = [*range(math.ceil(first / step) * step, int(end) + 1, step)] or [first]
    upper = "%d %b" if step >= _DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
    labels, last = [], ""
    for moment in moments:
        lower = wording.moment(moment, "%Y" if step >= _DAY else "%d %b")
        labels.append(wording.moment(moment, upper) + ("" if lower == last else f"\n{lower}"))
        last = lower
    return moments, labels
