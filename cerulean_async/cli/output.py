"""Printing. Users' text stays text: it can neither steer the terminal nor pass for markup."""

import contextlib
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


def escape_unencodable_text() -> None:
    """Have the standard streams print an escape for a character that the locale lacks, and not raise."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def one_line(message: object) -> str:
    """Return a message as one printable line. It may quote a scheduler, whose words can span several."""
    return printable(" ".join(str(message).split()))


def wrapped(text: str, margin: int, stream: TextIO) -> str:
    """Wrap text that starts `margin` columns in, and indent it to match. For a pipe, it stays one line."""
    if not stream.isatty():
        return text
    width = max(shutil.get_terminal_size().columns - margin, 20)
    return ("\n" + " " * margin).join(textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False))


def note(message: object) -> None:
    """Print a remark on standard error. It goes through `sys.stderr`, so that a live display can make room for it."""
    print("cerulean:", wrapped(one_line(message), len("cerulean: "), sys.stderr), file=sys.stderr, flush=True)


def note_if_possible(message: object) -> None:
    """Like `note`, for when the terminal may have hung up or the pipe been closed."""
    with contextlib.suppress(OSError):
        note(message)


def console(*, stderr: bool = False) -> "Console":
    """Return a console that reads no markup. Style with `rich.text.Text`, and pass users' text through `printable`."""
    from rich.console import Console  # It is imported late so that `--help` is quick.

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    """Print a value as JSON, with attrs objects as JSON objects and times in ISO 8601."""
    click.echo(json.dumps(value, indent=2, default=_to_json))


def _to_json(value: object) -> object:
    if attrs.has(kind := type(value)):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    return value.isoformat() if isinstance(value, datetime) else str(value)
