"""Write a campaign's tasks or its totals as CSV or JSON, and save those or its report."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from sqlite3 import Row
from typing import Any, TextIO

import attrs

from cerulean_async.campaigns.reports import Status, Usage
from cerulean_async.campaigns.state import status, task_table
from cerulean_async.campaigns.values import as_text, decode, encode
from cerulean_async.errors import InvalidInputError
from cerulean_async.text import printable

_BEFORE_PARAMS = ("number", "stage")
_AFTER_PARAMS = (
    *("state", "cluster", "job_id", "outcome", "exit_code", "reason", "attempts"),
    *("submitted_at", "started_at", "ended_at", "stdout_file", "stderr_file"),
)
_USAGE = tuple(f"usage.{name}" for name in task_table.USAGE_COLUMNS)
_TOTALS = ("stage", "cluster", *attrs.fields_dict(Usage))
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def read_table(state_file: Path, as_json: bool, totals: bool) -> Callable[[TextIO], None]:
    """Read the database, and return the function that writes the export to a stream. This blocks."""
    if totals:
        records = list(_totals(status.read_status(state_file)))
        if as_json:
            return lambda stream: _write_json((dict(zip(_TOTALS, each, strict=True)) for each in records), stream)
        return lambda stream: _write_csv(_TOTALS, records, stream)
    rows = status.read_current(state_file, task_table.all_rows)
    if as_json:
        return lambda stream: _write_json(map(task_json, rows), stream)
    return lambda stream: _write_tasks_csv(rows, stream)


def save_table(state_file: Path, campaign_file: Path | None, path: Path, as_json: bool, totals: bool) -> None:
    _refuse_own_files(state_file, campaign_file, path)
    write = read_table(state_file, as_json, totals)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        write(stream)


def save_report(state_file: Path, campaign_file: Path | None, path: Path) -> None:
    from cerulean_async.campaigns.html_report import render_report

    _refuse_own_files(state_file, campaign_file, path)
    page = render_report(state_file, (campaign_file or state_file).stem)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def task_json(row: Row) -> dict[str, Any]:
    usage = {name: row[name] for name in task_table.USAGE_COLUMNS}
    return {
        **{name: row[name] for name in _BEFORE_PARAMS},
        "params": decode(row["params"]),
        **{name: row[name] for name in _AFTER_PARAMS},
        "usage": usage if any(value is not None for value in usage.values()) else None,
    }


def _refuse_own_files(state_file: Path, campaign_file: Path | None, path: Path) -> None:
    if path.resolve() in (state_file.resolve(), campaign_file and campaign_file.resolve()):
        raise InvalidInputError(str(path), "would overwrite the campaign")


def _totals(campaign: Status) -> Iterator[tuple[object, ...]]:
    """Yield a row for each stage on each cluster. A row without a stage or a cluster is the sum over all of them."""
    stages = [(stage.name, stage.cluster_usage, stage.usage) for stage in campaign.stages]
    for stage, by_cluster, total in [*stages, (None, campaign.cluster_usage, campaign.usage)]:
        for cluster, usage in [*by_cluster.items(), (None, total)]:
            yield stage, cluster, *attrs.astuple(usage)


def _write_json(records: Iterable[dict[str, Any]], stream: TextIO) -> None:
    """Write a list with one record on each line."""
    separator = "\n"
    stream.write("[")
    for record in records:
        stream.write(separator + encode(record))
        separator = ",\n"
    stream.write("\n]\n")


def _write_tasks_csv(rows: Sequence[Row], stream: TextIO) -> None:
    """Write one row for each task, with a column for each parameter."""
    names = list(dict.fromkeys(name for row in rows for name in decode(row["params"])))
    fixed = _BEFORE_PARAMS + _AFTER_PARAMS + _USAGE
    columns = [f"params.{name}" if name in fixed or name.startswith("params.") else name for name in names]
    records = (
        [
            *(row[name] for name in _BEFORE_PARAMS),
            *map(decode(row["params"]).get, names),
            *(row[name] for name in _AFTER_PARAMS + task_table.USAGE_COLUMNS),
        ]
        for row in rows
    )
    _write_csv([*_BEFORE_PARAMS, *columns, *_AFTER_PARAMS, *_USAGE], records, stream)


def _write_csv(header: Iterable[str], records: Iterable[Iterable[object]], stream: TextIO) -> None:
    shown = printable if stream.isatty() else str
    writer = csv.writer(stream)
    writer.writerow(shown(_cell(name)) for name in header)
    writer.writerows([shown(_cell(value)) for value in record] for record in records)


def _cell(value: object) -> str:
    """Return a cell's text. One that starts like a formula gets an apostrophe, or a spreadsheet would run it."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
