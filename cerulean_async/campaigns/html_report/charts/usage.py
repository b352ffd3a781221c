"""What a stage's jobs used of one resource. Jobs with the same limit share a row, whose band ends at that limit."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from cerulean_async.campaigns.html_report import colours, wording
from cerulean_async.campaigns.html_report.charts.drawing import Drawing, own_style
from cerulean_async.campaigns.html_report.measures import CPUS, MEMORY, TIME, Measure, Sample
from cerulean_async.jobs import Outcome
from cerulean_async.text import counted

_WIDTH = 312
_MARGIN = 6
_LABEL = 22
_BAND = 34
_MOST_ROWS = 4
_MOST_DOTS = 40
_BINS = 75
_WIDEST_LINEAR = 40  # Beyond this ratio of the axis to the median job, the axis is logarithmic.
_STEPS: dict[Measure, list[float]] = {
    TIME: [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, *(3600 * hours for hours in (1, 2, 3, 6, 12, 24))]
    + [86_400 * 2**power for power in range(1, 15)],
    MEMORY: [1, 2, 5, 10, 20, 50, 100, 256, 512, *(2**power for power in range(10, 32))],
    CPUS: [0.5, *(2**power for power in range(24))],
}
_LOG_TICKS: dict[Measure, list[float]] = {
    TIME: [0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 864_000, 8_640_000],
    MEMORY: [1, 10, 100, 1024, 10_240, 102_400, 1024**2],
}


class _Row(NamedTuple):
    label: str
    limit: int
    samples: list[Sample]


def draw(name: str, measure: Measure, samples: Sequence[Sample], advised: int | None) -> str | None:
    """Return nothing if no job was measured and none ran out."""
    used = [each.used for each in samples if each.used is not None]
    if not used and not any(each.outcome == measure.exhausted and each.limit for each in samples):
        return None
    rows = _rows(measure, samples)
    height = len(rows) * (_LABEL + _BAND + 4) + 2
    most = max(*used, *(row.limit for row in rows), advised or 0, 1)
    with own_style():
        drawing = Drawing(name, _WIDTH, height + 22)
        axes = drawing.axes(_MARGIN, 0, _WIDTH - 2 * _MARGIN, height)
        axes.set(ylim=(height, 0), yticks=[])
        least = _scale(axes, measure, used, most)
        for index, row in enumerate(rows):
            top = index * (_LABEL + _BAND + 4) + _LABEL
            drawing.text(_MARGIN, top - 10, row.label, room=_WIDTH + 20, size=11, color=colours.MUTED)
            _band(drawing, axes, measure, row, top, least)
            if advised:
                axes.plot([advised, advised], [top - 2, top + _BAND + 2], color=colours.ADVICE, lw=2, ls=(0, (2, 1)))
        return drawing.svg(f"{measure.title} of {counted(len(samples), 'job')}, against their limits")


def _rows(measure: Measure, samples: Sequence[Sample]) -> list[_Row]:
    groups = defaultdict(list)
    for each in samples:
        groups[each.asked or 0, each.limit].append(each)
    keys = sorted(groups, key=lambda key: -len(groups[key]))
    shown = keys if len(keys) <= _MOST_ROWS else keys[: _MOST_ROWS - 1]
    rows = []
    for asked, limit in sorted(shown):
        words = [f"asked {measure.show(asked)}"] if asked else []
        if limit > asked:
            words.append(f"given {measure.show(limit)}")
        rows.append(_Row(", ".join(words) or "no known limit", limit, groups[asked, limit]))
    if rest := [each for key in keys[len(shown) :] for each in groups[key]]:
        rows.append(_Row("other limits", 0, rest))
    return [row._replace(label=_with_counts(measure, row)) for row in rows]


def _with_counts(measure: Measure, row: _Row) -> str:
    label = f"{row.label} · {counted(len(row.samples), 'job')}"
    exhausted = sum(each.outcome == measure.exhausted for each in row.samples)
    return f"{label}, {exhausted:,} ran out" if exhausted else label


def _scale(axes: Axes, measure: Measure, used: list[float], most: float) -> float:
    """Set the horizontal axis up, and return its lower end."""
    if measure in _LOG_TICKS and used and most > _WIDEST_LINEAR * max(median(used), _LOG_TICKS[measure][0]):
        least, end = max(min(used), _LOG_TICKS[measure][0]) / 2, most * 1.4
        ticks = [tick for tick in _LOG_TICKS[measure] if least <= tick <= end]
        ticks = ticks[:: math.ceil(len(ticks) / 6) or 1]
        axes.set_xscale("log")
        axes.minorticks_off()
    else:
        least, end = 0, most * 1.05
        step = next((step for step in _STEPS[measure] if step * 4.5 >= end), end / 4)
        ticks = [step * index for index in range(int(end / step) + 1)]
    axes.set_xticks(ticks, [_tick_label(measure, tick) for tick in ticks])
    axes.set_xlim(least, end)
    return least


def _tick_label(measure: Measure, tick: float) -> str:
    if measure is CPUS or not tick:
        return wording.number(tick)
    return wording.hours(tick) if measure is TIME and tick % 86_400 else measure.show(tick)


def _band(drawing: Drawing, axes: Axes, measure: Measure, row: _Row, top: float, least: float) -> None:
    if row.limit:
        axes.add_artist(Rectangle((least, top), row.limit - least, _BAND, fc=colours.TRACK, zorder=0))
        has_run_out = any(each.outcome == measure.exhausted for each in row.samples)
        colour = colours.FAILED if has_run_out else colours.LINE
        axes.plot([row.limit, row.limit], [top, top + _BAND], color=colour, lw=1.5, solid_capstyle="butt")
    kinds: dict[str | None, str] = {Outcome.SUCCEEDED: colours.USED, measure.exhausted: colours.FAILED}
    measured = [each for each in row.samples if each.used is not None]
    amounts = np.maximum([each.used or 0 for each in measured], least)
    shades = np.array([kinds.get(each.outcome, colours.OTHER) for each in measured])
    if len(measured) <= _MOST_DOTS:
        for index, position in enumerate(amounts.argsort()):
            used, colour, each = amounts[position], shades[position], measured[position]
            y = top + _BAND / 2 + (0, -8, 8)[index % 3]  # Neighbours are set apart, so that none hides another.
            (dot,) = axes.plot(used, y, "o", color=colour, ms=7, mec="white", mew=0.7, clip_on=False, zorder=3)
            drawing.tip(dot, f"#{each.task}: {measure.show(each.used)}, {wording.outcome(each.outcome)}")
        return
    edges = (np.geomspace if least else np.linspace)(least, axes.get_xlim()[1], _BINS + 1)
    counts = {
        colour: np.histogram(amounts[shades == colour], edges)[0]
        for colour in (colours.USED, colours.OTHER, colours.FAILED)
    }
    highest = np.sum(list(counts.values()), axis=0).max()
    base = np.full(_BINS, top + _BAND, dtype=float)
    for colour, some in counts.items():
        if some.any():
            # A job that is alone in its bin or ran out must stay visible beside thousands.
            least_height = np.where((base == top + _BAND) | (colour == colours.FAILED), 2, 0)
            heights = np.where(some, np.maximum(some / highest * (_BAND - 2), least_height), 0)
            axes.stairs(base - heights, edges, baseline=base, fill=True, color=colour, lw=0)
            base = base - heights
