"""Jobs as text for people."""

import shutil
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

import click
from rich.cells import cell_len, set_cell_size

from cerulean_async.cli.output import one_line
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.text import printable

_HEADINGS = ("JOB", "NAME", "STATE", "SUBMITTED", "TIME", "NOTE")
_NAME, _STATE = 1, 2
_WIDEST_NAME = 18
_COLOURS = {"WAITING": "yellow", "RUNNING": "cyan", "SUCCEEDED": "green", "CANCELLED": "magenta"}


def state(job: JobInfo) -> str:
    return str(job.outcome or job.status)


def summary(job: JobInfo) -> str:
    """Such as `TIMEOUT: it went over its time limit`."""
    return f"{state(job)}: {one_line(job.reason)}" if job.reason and job.outcome != Outcome.SUCCEEDED else state(job)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_details(job: JobInfo) -> None:
    facts = {
        "Job": job.job_id,
        "Name": job.name,
        "Key": job.key,
        "State": state(job),
        "Native": job.native_state,
        "Reason": job.reason and one_line(job.reason),
        "Exit code": job.exit_code,
        "Submitted": _moment(job.submitted_at, "%Y-%m-%d %H:%M:%S %Z"),
        "Started": _moment(job.started_at, "%Y-%m-%d %H:%M:%S %Z"),
        "Ended": _moment(job.ended_at, "%Y-%m-%d %H:%M:%S %Z"),
        "Time": _time_used(job),
        "Time limit": job.time_reserved and _clock(job.time_reserved),
        "Memory": job.memory and f"{job.memory}M",
        "Nodes": ", ".join(job.nodes),
        "Stdout": job.stdout_file,
        "Stderr": job.stderr_file,
    }
    for label, value in facts.items():
        if value not in (None, ""):
            text = printable(value)
            click.echo(f"{label:<12}{_coloured(text) if label == 'State' else text}")


def print_table(jobs: Sequence[JobInfo]) -> None:
    """A line for each job. On a terminal, names and notes are cut to fit."""
    rows = [_HEADINGS, *map(_row, jobs)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if sys.stdout.isatty():
        widths[_NAME] = min(widths[_NAME], _WIDEST_NAME)
        room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = max(room, len(_HEADINGS[-1]))
    lines = []
    for row in rows:
        cells = [_fitted(cell, width) for cell, width in zip(row, widths, strict=True)]
        if row is not _HEADINGS:
            cells[_STATE] = _coloured(cells[_STATE])
        lines.append("  ".join(cells).rstrip())
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def _row(job: JobInfo) -> tuple[str, ...]:
    if job.outcome is Outcome.FAILED and job.exit_code:
        remark = f"exit code {job.exit_code}"
    else:
        remark = ",".join(job.nodes) if job.status is JobStatus.RUNNING else job.reason or ""
    submitted = _moment(job.submitted_at, "%b %d %H:%M")
    return job.job_id, printable(job.name or "-"), state(job), submitted, _time_used(job), one_line(remark)


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _coloured(text: str) -> str:
    return click.style(text, fg=_COLOURS.get(text.strip(), "red"))


def _moment(moment: datetime | None, form: str) -> str:
    return moment.astimezone().strftime(form) if moment else ""


def _time_used(job: JobInfo) -> str:
    end = datetime.now(UTC) if job.status is JobStatus.RUNNING else job.ended_at
    # The cluster's clock may be ahead of ours.
    return _clock(max(0, int((end - job.started_at).total_seconds()))) if job.started_at and end else ""


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
