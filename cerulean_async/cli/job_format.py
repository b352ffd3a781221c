"""Jobs as text for people: a few words, a list of details, or a table. Nothing here prints."""

import math
from datetime import datetime

import click

from cerulean_async.cli import tables
from cerulean_async.cli.output import one_line
from cerulean_async.jobs import JobInfo, JobStatus, JobUsage, Outcome
from cerulean_async.text import printable

_WIDEST_NAME = 18
# These show only if some job has a value for them. A narrow terminal does without them, and first without SUBMITTED.
_OPTIONAL_COLUMNS = ("CPU", "MEMORY", "QUEUE")
_SMALL_SHARE = 0.25
_SHORT_TIME = "%b %d %H:%M"
_COLOURS = {"WAITING": "yellow", "RUNNING": "cyan", "SUCCEEDED": "green", "CANCELLED": "magenta"}


def summary(job: JobInfo) -> str:
    """Return the state and any reason for it, such as `TIMEOUT: it went over its time limit`."""
    return f"{_state(job)}: {one_line(job.reason)}" if job.reason and job.outcome != Outcome.SUCCEEDED else _state(job)


def details(job: JobInfo, now: datetime) -> str:
    """Return a line for each thing that is known of the job."""
    usage = job.usage or JobUsage()
    values = {
        "Job": job.job_id,
        "Name": job.name,
        "Key": job.key,
        "State": _state(job),
        "Native": job.native_state,
        "Reason": one_line(job.reason or ""),
        "Exit code": job.exit_code,
        "Queue": job.queue_name,
        "Submitted": _local_time(job.submitted_at),
        "Expected": _local_time(job.expected_start),
        "Started": _local_time(job.started_at),
        "Ended": _local_time(job.ended_at),
        "Time": _time_used(job, now),
        "Time limit": duration(job.time_reserved) if job.time_reserved else job.time_reserved,
        "Memory": f"{job.memory}M" if job.memory else job.memory,
        "Memory used": _megabytes(usage.peak_memory),
        "CPU time": _cpu_time(usage),
        "Nodes": ", ".join(job.nodes),
        "Stdout": job.stdout_file,
        "Stderr": job.stderr_file,
        "Note": _underuse(job),
    }
    texts = {label: printable(value) for label, value in values.items() if value not in (None, "")}
    texts["State"] = _coloured(texts["State"])
    return "\n".join(f"{label:<12}{text}" for label, text in texts.items())


def table(jobs: list[JobInfo], now: datetime, columns: int | None, clusters: list[str] | None = None) -> str:
    """Return a heading and a line for each job. If a terminal's `columns` are given, it is made to fit them."""
    rows = tables.labelled([_row(job, now) for job in jobs], "CLUSTER", clusters)
    empty = [heading for heading in _OPTIONAL_COLUMNS if not any(row[heading] for row in rows)]
    return tables.table(
        [{heading: cell for heading, cell in row.items() if heading not in empty} for row in rows],
        columns,
        widest={"NAME": _WIDEST_NAME},
        expendable=("SUBMITTED", *_OPTIONAL_COLUMNS),
        styles={"STATE": _coloured},
    )


def _row(job: JobInfo, now: datetime) -> dict[str, str]:
    usage = job.usage or JobUsage()
    return {
        "JOB": job.job_id,
        "NAME": printable(job.name or "-"),
        "STATE": _state(job),
        "SUBMITTED": _local_time(job.submitted_at, _SHORT_TIME),
        "TIME": _time_used(job, now),
        "QUEUE": printable(job.queue_name or ""),
        "CPU": "" if usage.cpu_efficiency is None else _percent(usage.cpu_efficiency),
        "MEMORY": _megabytes(usage.peak_memory),
        "NOTE": one_line(_note(job)),
    }


def _note(job: JobInfo) -> str:
    if job.outcome is Outcome.FAILED and job.exit_code:
        return f"exit code {job.exit_code}"
    if job.status is JobStatus.RUNNING:
        return ",".join(job.nodes)
    expected = f"expected {_local_time(job.expected_start, _SHORT_TIME)}" if job.expected_start else None
    return ", ".join(filter(None, [job.reason, expected]))


def _underuse(job: JobInfo) -> str:
    """Say of what the job used under a quarter. Only a success counts, as any other job may have been cut short."""
    if job.outcome is not Outcome.SUCCEEDED or not (usage := job.usage):
        return ""
    shares = {}
    if job.time_reserved and usage.wall_time is not None:
        shares["time"] = usage.wall_time / job.time_reserved
    if job.memory and usage.peak_memory is not None:
        shares["memory"] = usage.peak_memory / (job.memory * (len(job.nodes) or 1))
    if usage.cpu_efficiency is not None and not _had_one_cpu(usage):
        shares["CPUs"] = usage.cpu_efficiency
    small = [f"{_percent(share)} of its {what}" for what, share in shares.items() if share < _SMALL_SHARE]
    return f"It used {', '.join(small)}. Asking for less may shorten the wait." if small else ""


def _had_one_cpu(usage: JobUsage) -> bool:
    """Nobody can ask for fewer. With one, the efficiency equals the number of busy CPUs, but for its rounding."""
    if not (usage.cpu_time and usage.wall_time and usage.cpu_efficiency):
        return False
    return math.isclose(usage.cpu_time / usage.wall_time, usage.cpu_efficiency, rel_tol=0.01, abs_tol=0.0006)


def _percent(share: float) -> str:
    return "<1%" if share < 0.01 else f"{int(share * 100 + 1e-9)}%"  # It is rounded down, so 24.9% is under a quarter.


def _megabytes(size: int | None) -> str:
    return "" if size is None else f"{size}M"


def _cpu_time(usage: JobUsage) -> str:
    if usage.cpu_time is None:
        return ""
    share = "" if usage.cpu_efficiency is None else f" ({_percent(usage.cpu_efficiency)} of its CPUs)"
    return duration(round(usage.cpu_time)) + share


def _state(job: JobInfo) -> str:
    return str(job.outcome or job.status)


def _coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state.strip(), "red"))


def _local_time(moment: datetime | None, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return moment.astimezone().strftime(form) if moment else ""


def _time_used(job: JobInfo, now: datetime) -> str:
    if job.usage and job.usage.wall_time is not None:  # It covers every run of a job that was requeued.
        return duration(round(job.usage.wall_time))
    end = now if job.status is JobStatus.RUNNING else job.ended_at
    # The cluster's clock may be ahead of ours, which must not give a negative time.
    return duration(max(0, int((end - job.started_at).total_seconds()))) if job.started_at and end else ""


def duration(seconds: int) -> str:
    """Return text such as `26:03:09`."""
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
