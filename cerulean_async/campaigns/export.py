"""Write a campaign's tasks as CSV or JSON."""

import csv
import re
from collections.abc import Iterable, Sequence
from sqlite3 import Row
from typing import TextIO

from cerulean_async.campaigns.values import as_text, decode, encode
from cerulean_async.text import printable

_BEFORE_PARAMS = ("number", "stage")
_AFTER_PARAMS = (
    *("state", "cluster", "job_id", "outcome", "exit_code", "reason", "attempts"),
    *("submitted_at", "started_at", "ended_at", "stdout_file", "stderr_file"),
)
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_json(rows: Iterable[Row], stream: TextIO) -> None:
    """Write a list with one task on each line."""
    separator = "\n"
    stream.write("[")
    for row in rows:
        fields = {name: row[name] for name in _BEFORE_PARAMS} | {"params": decode(row["params"])}
        stream.write(separator + encode(fields | {name: row[name] for name in _AFTER_PARAMS}))
        separator = ",\n"
    stream.write("\n]\n")


def write_csv(rows: Sequence[Row], stream: TextIO) -> None:
    """Write one row for each task, with a column for each parameter."""
    names = list(dict.fromkeys(name for row in rows for name in decode(row["params"])))
    fixed = _BEFORE_PARAMS + _AFTER_PARAMS
    columns = [f"params.{name}" if name in fixed or name.startswith("params.") else name for name in names]
    shown = printable if stream.isatty() else str
    writer = csv.writer(stream)
    writer.writerow(shown(_cell(name)) for name in (*_BEFORE_PARAMS, *columns, *_AFTER_PARAMS))
    for row in rows:
        params = decode(row["params"])
        values = [
            *(row[name] for name in _BEFORE_PARAMS),
            *map(params.get, names),
            *(row[name] for name in _AFTER_PARAMS),
        ]
        writer.writerow(shown(_cell(value)) for value in values)


def _cell(value: object) -> str:
    """Return a cell's text. One that starts like a formula gets an apostrophe, or a spreadsheet would run it."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
