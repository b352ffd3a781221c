"""A matplotlib figure that is measured in pixels, and becomes SVG for use inside a page.

Users' text never reaches matplotlib, which would read `$` as mathematics and warn of glyphs that its font lacks. It
draws a placeholder, which is replaced in the finished SVG. So no layout may depend on matplotlib's size of a text.
"""

import contextlib
import io
import re
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from cerulean_async.campaigns.html_report import colours
from cerulean_async.text import printable

FONT_SIZE = 12
_DPI = 72  # At this resolution a point is one unit of the SVG.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cerulean",
    "font.size": FONT_SIZE - 1,
    "text.color": colours.INK,
    "axes.edgecolor": colours.LINE,
    "axes.facecolor": "none",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": colours.GRID,
    "xtick.color": colours.LINE,
    "xtick.labelcolor": colours.MUTED,
    "ytick.labelcolor": colours.MUTED,
    "ytick.left": False,
}
_STYLE_KEY = re.compile(r"(axes|figure|font|grid|hatch|lines|markers|patch|path|svg|text|xtick|ytick)\.")
_style_lock = threading.Lock()


class Drawing:
    """Its `canvas` covers the figure, with the origin at the top left. `name` must be unique in the page."""

    def __init__(self, name: str, width: float, height: float) -> None:
        self._name, self._width, self._height = name, round(width), round(height)
        self._figure = Figure(figsize=(self._width / _DPI, self._height / _DPI), dpi=_DPI, frameon=False)
        self._texts: dict[str, str] = {}
        self._tips: dict[str, str] = {}
        self.canvas = self.axes(0, 0, self._width, self._height)
        self.canvas.set(xlim=(0, self._width), ylim=(self._height, 0), zorder=1)
        self.canvas.set_axis_off()

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = self._height - top - height
        return self._figure.add_axes(
            (left / self._width, bottom / self._height, width / self._width, height / self._height)
        )

    def text(self, x: float, y: float, text: str, *, room: float = 1000, size: float = FONT_SIZE, **style: Any) -> None:
        """Write any text on the canvas, centred on `y`. If it is shortened to fit `room`, its tooltip has it whole."""
        text = printable(text)
        placeholder = f"text{len(self._texts)}"
        self._texts[placeholder] = shown = shortened(text, room, size)
        artist = self.canvas.text(x, y + size * 0.35, placeholder, size=size, va="baseline", **style)
        if shown != text:
            self.tip(artist, text)

    def tip(self, artist: Artist, text: str) -> None:
        """Give the artist a tooltip."""
        artist.set_gid(gid := f"tip{len(self._tips)}")
        self._tips[gid] = printable(text)

    def svg(self, description: str) -> str:
        """`description` is for those who cannot see the chart."""
        file = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(file)  # type: ignore[no-untyped-call]
        root = ElementTree.fromstring(file.getvalue())
        referenced = set(re.findall(r'(?:url\(|href=")#([\w-]+)', file.getvalue()))
        for element in list(root.iter()):
            element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
            self._adapt(element, referenced)
        size = {"width": str(self._width), "height": str(self._height), "viewBox": f"0 0 {self._width} {self._height}"}
        # The page shrinks a chart to fit, but not until it cannot be read.
        style = f"min-width: {round(self._width * 0.7)}px"
        root.attrib = size | {"style": style, "role": "img", "aria-label": printable(description)}
        return ElementTree.tostring(root, encoding="unicode")

    def _adapt(self, element: ElementTree.Element, referenced: set[str]) -> None:
        """Drop namespaces and fonts, which the page supplies, make ids unique, and put the real texts in."""
        element.tag, element.tail = _local(element.tag), None
        element.text = self._texts.get(element.text or "", element.text) if element.tag == "text" else None
        attributes = {_local(key): value for key, value in element.items()}
        if (own_id := attributes.pop("id", "")) in referenced:
            attributes["id"] = f"{self._name}-{own_id}"
        for key in attributes.keys() & {"href", "clip-path"}:
            attributes[key] = attributes[key].replace("#", f"#{self._name}-")
        if "style" in attributes:
            attributes["style"] = re.sub(r"font-family: [^;]*;? ?", "", attributes["style"])
        if "d" in attributes:
            attributes["d"] = re.sub(r"(\.\d)\d+", r"\1", " ".join(attributes["d"].split()))
        element.attrib = attributes
        if own_id in self._tips:
            element.insert(0, title := ElementTree.Element("title"))
            title.text = self._tips[own_id]


def _local(name: str) -> str:
    return name.rpartition("}")[2]


@contextlib.contextmanager
def own_style() -> Iterator[None]:
    """Apply the charts' style in place of the caller's. Make and finish each `Drawing` within this.

    The settings belong to the whole process. Unlike `rc_context`, this restores only those that it changed, and so
    keeps what another thread sets meanwhile.
    """
    settings: Any = matplotlib.rcParams
    defaults: Any = matplotlib.rcParamsDefault
    with _style_lock:
        wanted = {key: defaults[key] for key in defaults if _STYLE_KEY.match(key)} | _STYLE
        replaced = {key: settings[key] for key, value in wanted.items() if settings[key] != value}
        try:
            settings.update({key: wanted[key] for key in replaced})
            yield
        finally:
            settings.update(replaced)


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """Return a generous estimate in pixels, as the browser chooses the font."""
    return size * sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%…":
        return 1.0
    if character in "fijlrt .,:;'|!()-":
        return 0.38
    return 0.74 if character.isupper() else 0.61


def shortened(text: str, room: float, size: float = FONT_SIZE) -> str:
    """Cut from the middle to fit `room`, as names that differ often do so at their end."""
    if text_width(text, size) <= room:
        return text
    for kept in range(min(len(text), int(room / size * 3)), 2, -1):
        cut = f"{text[: kept - kept // 3]}…{text[-(kept // 3) :]}"
        if text_width(cut, size) <= room:
            return cut
    return "…"
