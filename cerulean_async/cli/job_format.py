"""Jobs as text for people: a few words, a list of details, or a table. Nothing here prints."""

from datetime import datetime

import click
from rich.cells import cell_len, set_cell_size

from cerulean_async.cli.output import one_line
from cerulean_async.jobs import JobInfo, JobStatus, Outcome
from cerulean_async.text import printable

_HEADINGS = ("JOB", "NAME", "STATE", "SUBMITTED", "TIME", "NOTE")
_NAME_COLUMN = _HEADINGS.index("NAME")
_STATE_COLUMN = _HEADINGS.index("STATE")
_WIDEST_NAME = 18
_COLOURS = {"WAITING": "yellow", "RUNNING": "cyan", "SUCCEEDED": "green", "CANCELLED": "magenta"}


def summary(job: JobInfo) -> str:
    """Return the state and any reason for it, such as `TIMEOUT: it went over its time limit`."""
    return f"{_state(job)}: {one_line(job.reason)}" if job.reason and job.outcome != Outcome.SUCCEEDED else _state(job)


def details(job: JobInfo, now: datetime) -> str:
    """Return a line for each thing that is known of the job."""
    values = {
        "Job": job.job_id,
        "Name": job.name,
        "Key": job.key,
        "State": _state(job),
        "Native": job.native_state,
        "Reason": one_line(job.reason or ""),
        "Exit code": job.exit_code,
        "Submitted": _local_time(job.submitted_at),
        "Started": _local_time(job.started_at),
        "Ended": _local_time(job.ended_at),
        "Time": _time_used(job, now),
        "Time limit": duration(job.time_reserved) if job.time_reserved else job.time_reserved,
        "Memory": f"{job.memory}M" if job.memory else job.memory,
        "Nodes": ", ".join(job.nodes),
        "Stdout": job.stdout_file,
        "Stderr": job.stderr_file,
    }
    texts = {label: printable(value) for label, value in values.items() if value not in (None, "")}
    texts["State"] = _coloured(texts["State"])
    return "\n".join(f"{label:<12}{text}" for label, text in texts.items())


def table(jobs: list[JobInfo], now: datetime, columns: int | None) -> str:
    """Return a heading and a line for each job. If a terminal's `columns` are given, names and notes are cut to fit."""
    rows = [_HEADINGS, *(_row(job, now) for job in jobs)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if columns is not None:
        widths[_NAME_COLUMN] = min(widths[_NAME_COLUMN], _WIDEST_NAME)
        room_for_note = columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = max(room_for_note, len(_HEADINGS[-1]))
    heading, *body = ([_fitted(cell, width) for cell, width in zip(row, widths, strict=True)] for row in rows)
    lines = [click.style("  ".join(heading).rstrip(), bold=True)]
    for cells in body:
        cells[_STATE_COLUMN] = _coloured(cells[_STATE_COLUMN])
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _row(job: JobInfo, now: datetime) -> tuple[str, ...]:
    if job.outcome is Outcome.FAILED and job.exit_code:
        note = f"exit code {job.exit_code}"
    else:
        note = ",".join(job.nodes) if job.status is JobStatus.RUNNING else job.reason or ""
    submitted = _local_time(job.submitted_at, "%b %d %H:%M")
    return job.job_id, printable(job.name or "-"), _state(job), submitted, _time_used(job, now), one_line(note)


def _state(job: JobInfo) -> str:
    return str(job.outcome or job.status)


def _fitted(text: str, width: int) -> str:
    """Pad or cut text to so many columns of a terminal, where some characters take two."""
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state.strip(), "red"))


def _local_time(moment: datetime | None, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return moment.astimezone().strftime(form) if moment else ""


def _time_used(job: JobInfo, now: datetime) -> str:
    end = now if job.status is JobStatus.RUNNING else job.ended_at
    # The cluster's clock may be ahead of ours, which must not give a negative time.
    return duration(max(0, int((end - job.started_at).total_seconds()))) if job.started_at and end else ""


def duration(seconds: int) -> str:
    """Return text such as `26:03:09`."""
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
