"""The stages as boxes with their progress, and their needs as labelled arrows."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from cerulean_async.campaigns.html_report import colours, graph_layout
from cerulean_async.campaigns.html_report.charts.drawing import Drawing, own_style, text_width
from cerulean_async.campaigns.html_report.data import StageData
from cerulean_async.campaigns.html_report.graph_layout import Edge, Layers, Node
from cerulean_async.campaigns.reports import StageStatus, TaskState, describe_counts
from cerulean_async.text import printable

_Point = tuple[float, float]

_PAGE_WIDTH = 1000
_BOX_HEIGHT = 62
_NAME_SIZE = 12.5
_BOLD = 1.12  # How much wider bold text is.
_LABEL_SIZE = 11
_ARROW = 7
_MEANINGS = {
    "by …": "a task waits for the tasks with the same values of these parameters",
    "all": "a task waits for the whole stage",
    "then": "the stage follows in the file",
}


class _Geometry:
    """The pixels of a layout that runs from left to right, or else downwards."""

    def __init__(self, graph: Layers, box_widths: Mapping[str, float], *, downwards: bool) -> None:
        self._box_widths, self._downwards = box_widths, downwards
        self._labels = {route[-2]: _label_width(edge) for edge, route in graph.routes.items()}
        self._depths = [max(map(self._depth, layer), default=0) for layer in graph.nodes]
        self._starts = list(accumulate(self._depths, initial=1))
        self._layer = {node: index for index, layer in enumerate(graph.nodes) for node in layer}
        self._offsets = graph_layout.offsets(graph, self._breadth)
        across = max(offset + self._breadth(node) / 2 for node, offset in self._offsets.items())
        self.size = self.point(self._starts[-1] + 1, across)

    def _depth(self, node: Node) -> float:
        if isinstance(node, str):
            return _BOX_HEIGHT if self._downwards else self._box_widths[node]
        return 64 if self._downwards else self._labels.get(node, 0) + 64

    def _breadth(self, node: Node) -> float:
        if isinstance(node, str):
            return 16 + (self._box_widths[node] if self._downwards else _BOX_HEIGHT)
        return self._labels.get(node, 0) + 14 if self._downwards else 24

    def point(self, along: float, across: float) -> _Point:
        return (across, along) if self._downwards else (along, across)

    def place(self, node: Node) -> tuple[float, float, float]:
        """Return where a line enters and leaves the node along the layers, and where the node lies across them."""
        layer = self._layer[node]
        start, end = self._starts[layer], self._starts[layer + 1]
        if layer % 2:
            label = 8 if self._downwards else self._labels.get(node, 0) / 2
            start, end = (start + end - label - _ARROW) / 2, (start + end + label - _ARROW) / 2
        return start, end, self._offsets[node]

    def box_width(self, stage: str) -> float:
        """From left to right, the boxes of a layer are equally wide."""
        return self._box_widths[stage] if self._downwards else self._depths[self._layer[stage]]

    def centre(self, node: Node) -> _Point:
        start, end, across = self.place(node)
        return self.point((start + end) / 2, across)


def _label_width(edge: Edge) -> float:
    return min(text_width(printable(edge.label), _LABEL_SIZE), 150)


def draw(stages: Sequence[StageData], stage_colours: Mapping[str, str]) -> str:
    graph = graph_layout.layers({stage.name: stage.needs for stage in stages})
    box_widths = {stage.name: _box_width(stage.status) for stage in stages}
    geometry = _Geometry(graph, box_widths, downwards=False)
    if geometry.size[0] > _PAGE_WIDTH:
        geometry = _Geometry(graph, box_widths, downwards=True)
    with own_style():
        drawing = Drawing("graph", *geometry.size)
        for edge, route in graph.routes.items():
            _arrow(drawing, geometry, edge, route)
        for stage in stages:
            colour = stage_colours.get(stage.name, colours.OTHER_STAGES)
            _box(drawing, geometry.centre(stage.name), geometry.box_width(stage.name), stage.status, colour)
        return drawing.svg("The stages and their needs")


def legend(stages: Sequence[StageData]) -> dict[str, str]:
    """Return the meaning of each kind of label that the graph has."""
    edges = graph_layout.edges({stage.name: stage.needs for stage in stages})
    used = {"by …" if edge.by else edge.label for edge in edges}
    return {label: meaning for label, meaning in _MEANINGS.items() if label in used}


def _box_width(status: StageStatus) -> float:
    name, progress = text_width(printable(status.name), _NAME_SIZE) * _BOLD, text_width(_progress(status), 11)
    return min(max(name + 41, progress + 24, 120), 260)


def _progress(status: StageStatus) -> str:
    if not status.total:
        return "no tasks yet"
    return f"{status.done:,} of {status.total:,} done"


def _rounded(left: float, top: float, width: float, height: float, edge_colour: str, zorder: int) -> FancyBboxPatch:
    style = "round,pad=0,rounding_size=7"
    return FancyBboxPatch((left, top), width, height, style, fc="white", ec=edge_colour, zorder=zorder, clip_on=False)


def _box(drawing: Drawing, centre: _Point, width: float, status: StageStatus, colour: str) -> None:
    left, top = centre[0] - width / 2, centre[1] - _BOX_HEIGHT / 2
    box = _rounded(
        left, top, width, _BOX_HEIGHT, colours.FAILED if status.counts[TaskState.FAILED] else colours.LINE, 1
    )
    drawing.tip(drawing.canvas.add_artist(box), f"{status.name}: {describe_counts(status.counts)}")
    drawing.canvas.add_artist(Rectangle((left + 12, top + 12), 9, 9, fc=colour, clip_on=False))
    drawing.text(left + 27, top + 16.5, status.name, room=(width - 39) / _BOLD, size=_NAME_SIZE, weight="bold")
    drawing.text(left + 12, top + 34, _progress(status), size=11, color=colours.MUTED)
    parts = colours.of_states(status.counts)
    # A state with few tasks is widened, so that it can be seen.
    shares = [max(count / status.total, 0.02) for _, count, _ in parts]
    x = left + 12
    for share, (_, _, state_colour) in zip(shares, parts, strict=True):
        length = (width - 24) * share / sum(shares)
        drawing.canvas.add_artist(Rectangle((x, top + 46), length, 5, fc=state_colour, clip_on=False))
        x += length


def _arrow(drawing: Drawing, geometry: _Geometry, edge: Edge, route: list[Node]) -> None:
    point = geometry.point
    _, along, across = geometry.place(edge.source)
    points, codes = [point(along, across)], [Path.MOVETO]
    for node in route[1:]:
        start, end, offset = geometry.place(node)
        if node == edge.target:
            start = end = start - _ARROW
        middle = (along + start) / 2
        points += [point(middle, across), point(middle, offset), point(start, offset), point(end, offset)]
        codes += [Path.CURVE4, Path.CURVE4, Path.CURVE4, Path.LINETO]
        along, across = end, offset
    colour = colours.USED if edge.by else colours.LINE
    dashes = "--" if edge.by is None else "-"
    line = PathPatch(Path(points, codes), fill=False, ec=colour, lw=1.3, ls=dashes, zorder=0, clip_on=False)
    drawing.tip(drawing.canvas.add_artist(line), f"{edge.source} → {edge.target}: {edge.label}")
    head = [point(along, across - 4), point(along + _ARROW, across), point(along, across + 4)]
    drawing.canvas.add_artist(Polygon(head, fc=colour, clip_on=False))
    (x, y), width = geometry.centre(route[-2]), _label_width(edge)
    drawing.canvas.add_artist(_rounded(x - width / 2 - 4, y - 8, width + 8, 16, colours.GRID, 2))
    drawing.text(
        x, y, edge.label, room=width, size=_LABEL_SIZE, ha="center", color=colour if edge.by else colours.MUTED
    )
