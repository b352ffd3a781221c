"""Printing. Users' text stays text: it can neither steer the terminal nor pass for markup."""

import io
import json
import shutil
import sys
import textwrap
from datetime import datetime
from typing import TYPE_CHECKING, TextIO

import attrs
import click

from cerulean_async.text import printable

if TYPE_CHECKING:
    from rich.console import Console


def tolerate_any_text() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def one_line(message: object) -> str:
    """A message that quotes a scheduler's words, which may have come on several lines."""
    return printable(" ".join(str(message).split()))


def wrapped(text: str, margin: int, stream: TextIO) -> str:
    """For a terminal, text that starts `margin` columns in and stays there. For a pipe, still one line."""
    if not stream.isatty():
        return text
    width = max(shutil.get_terminal_size().columns - margin, 20)
    return ("\n" + " " * margin).join(textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False))


def note(message: object) -> None:
    """Tell the person something, apart from the results. A live display that has taken `sys.stderr` shows it too."""
    print("cerulean:", wrapped(one_line(message), len("cerulean: "), sys.stderr), file=sys.stderr, flush=True)


def console(*, stderr: bool = False) -> "Console":
    """It reads no markup, in tables either: style with `rich.text.Text`, and pass users' text through `printable`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    """attrs objects become JSON objects, and times ISO 8601."""
    click.echo(json.dumps(value, indent=2, default=_plain))


def _plain(value: object) -> object:
    if attrs.has(kind := type(value)):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    return value.isoformat() if isinstance(value, datetime) else str(value)
