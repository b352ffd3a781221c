"""Laying out a table that fits a terminal, and is never cut in a pipe."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
from rich.cells import cell_len, set_cell_size

_GAP = "  "
_LEAST_ROOM_FOR_LAST_COLUMN = 16


def terminal_width() -> int | None:
    """Return the width that standard output has, or `None` if it is no terminal."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def labelled(rows: list[dict[str, Any]], heading: str, labels: Sequence[str] | None) -> list[dict[str, Any]]:
    """Put a column before the others, if there are `labels` for it."""
    return rows if labels is None else [{heading: label} | row for label, row in zip(labels, rows, strict=True)]


def table(
    rows: Sequence[Mapping[str, str]],
    width: int | None = None,
    *,
    widest: Mapping[str, int] | None = None,
    expendable: Sequence[str] = (),
    styles: Mapping[str, Callable[[str], str]] | None = None,
) -> str:
    """Return a line of headings, which are the rows' keys, and a line for each row.

    To fit `width`, columns are cut to their `widest`, `expendable` ones are left out in turn, and the last is cut.
    """
    widths = {heading: max(cell_len(heading), *(cell_len(row[heading]) for row in rows)) for heading in rows[0]}
    if width is not None:
        widths = _narrowed(widths, width, widest or {}, expendable)
    lines = [click.style(_GAP.join(_fitted(*column) for column in widths.items()).rstrip(), bold=True)]
    for row in rows:
        cells = ((styles or {}).get(heading, str)(_fitted(row[heading], room)) for heading, room in widths.items())
        lines.append(_GAP.join(cells).rstrip())
    return "\n".join(lines)


def _narrowed(
    natural: dict[str, int], width: int, widest: Mapping[str, int], expendable: Sequence[str]
) -> dict[str, int]:
    widths = {heading: min(room, widest.get(heading, room)) for heading, room in natural.items()}
    last, needed = widths.popitem()

    def room_left() -> int:
        return width - sum(room + len(_GAP) for room in widths.values())

    for heading in expendable:
        if room_left() < min(needed, _LEAST_ROOM_FOR_LAST_COLUMN):
            widths.pop(heading, None)
    return widths | {last: max(room_left(), len(last))}


def _fitted(text: str, width: int) -> str:
    """Pad or cut text to so many columns of a terminal, where some characters take two."""
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
