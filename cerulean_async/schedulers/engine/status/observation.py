"""What a status check is asked about, and what it finds."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import attrs

from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo, JobStatus
from cerulean_async.schedulers.dialects import Dialect, JobId, Row
from cerulean_async.schedulers.engine.record import Ending, Miss, Record, TaskEntry
from cerulean_async.schedulers.engine.status.evidence import Depth
from cerulean_async.schedulers.engine.status.usage import usage_of, usage_without_events


class JobRef(NamedTuple):
    """The job that a caller asks about."""

    job: JobId
    tag: str | None = None
    """Which submission is meant. Without it, it is the newest job with that id, as schedulers use ids again."""
    depth: Depth = Depth.FULL
    misses: Sequence[Miss] | None = None
    """A waiter who has seen the job keeps its misses here, in case the job has no record to keep them."""


def refs_of(record: Record, dialect: Dialect) -> Iterator[JobRef]:
    """A reference to each task of a record. There are none if it has no job."""
    if record.has_job:
        for task in record.tasks:
            yield JobRef(record.job_id(task, dialect), record.tag)


@attrs.define
class Observation:
    """What one status check found out about one job. `info` makes the public `JobInfo` of it."""

    job: JobId
    status: JobStatus
    row: Row | None = None
    """The scheduler's row, as long as it has one."""
    entry: TaskEntry | None = None
    ending: Ending | None = None
    note: str | None = None
    """Why a job that is not in the queue is not `DONE` either."""
    in_queue: bool = False
    """The scheduler has not ended the job, whatever the record says."""
    elsewhere: bool = False
    """The job's queue cannot be seen from this host."""
    superseded: bool = False
    """A newer job has its id."""
    presumed: bool = False
    """The ending was inferred from the job's absence."""
    miss: Miss | None = None
    """Set if this check counts towards that absence."""
    error: CeruleanError | None = None
    """Why the scheduler could not say how a job that has left the queue ended."""
    array: Record | None = None
    """Set if the id is that of a whole array of ours. `entry` is then `None`."""
    accounted_cpu_time: float | None = None
    """What this check has found in the scheduler's accounts."""

    @property
    def tag(self) -> str | None:
        if self.entry:
            return self.entry.record.tag
        return self.row.tag if self.row and self.row.tag else None

    def info(self, dialect: Dialect) -> JobInfo:
        row, entry = self.row, self.entry
        fields: dict[str, Any] = {}  # Each source below overrides those before it.
        if row:
            fields |= {
                "name": row.name,
                "native_state": row.state,
                "reason": row.reason,
                "submitted_at": _time(row.submitted_at),
                "started_at": _time(row.started_at),
                "nodes": row.nodes,
                "time_reserved": row.time_reserved,
                "memory": row.memory,
                "queue_name": row.queue_name,
                "expected_start": _time(row.expected_start) if self.status is JobStatus.WAITING else None,
            }
        if entry:
            fields |= {
                "key": entry.record.header.key,
                "name": entry.label.name,
                "submitted_at": _time(entry.record.submitted_at),
                "stdout_file": entry.output("stdout"),
                "stderr_file": entry.output("stderr"),
            }
            if self.status is JobStatus.RUNNING and entry.events.host:
                fields |= {
                    "started_at": _time(entry.events.started_at),
                    "nodes": row.nodes if row and row.nodes else (entry.events.host,),
                }
        if self.note:
            fields["reason"] = f"{self.note} ({self.error})" if self.error else self.note
        if ending := self.ending:
            fields |= attrs.asdict(ending, recurse=False)
            fields |= {"started_at": _time(ending.started_at), "ended_at": _time(ending.ended_at)}
            if entry:
                ended_at = None if self.presumed else ending.ended_at  # Otherwise it is only when it was given up.
                fields["usage"] = usage_of(entry.events, ended_at, self.accounted_cpu_time)
                if entry.record.header.transfers_files and not entry.events.started_at:
                    fields["usage"] = usage_without_events(ending, ended_at)
        return JobInfo(job_id=dialect.format_id(self.job), status=self.status, **fields)


def _time(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < 2**35 else None
