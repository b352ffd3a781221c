"""What one look at a job found."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import attrs

from cerulean_async.errors import CeruleanError
from cerulean_async.jobs.info import JobInfo, JobStatus
from cerulean_async.schedulers.dialects.base import Dialect, JobId, Row
from cerulean_async.schedulers.engine.record.events import Ending
from cerulean_async.schedulers.engine.record.format import Miss, TaskRecord
from cerulean_async.schedulers.engine.status.evidence import Depth


class JobRef(NamedTuple):
    job: JobId
    tag: str | None = None
    """Which submission is meant. Otherwise it is the newest job with that id."""
    depth: Depth = Depth.FULL
    misses: Sequence[Miss] | None = None
    """Kept by a waiter who has seen the job, in case it has no record to keep them."""


@attrs.define
class Observation:
    job: JobId
    status: JobStatus
    row: Row | None = None
    """Set while the scheduler has something to say."""
    entry: TaskRecord | None = None
    ending: Ending | None = None
    note: str | None = None
    """Why a job that is not in the queue is not `DONE` either."""
    in_queue: bool = False
    """The scheduler has not ended it, whatever the record says."""
    elsewhere: bool = False
    """Its queue cannot be seen from this host."""
    superseded: bool = False
    """A newer job has its id."""
    presumed: bool = False
    """The ending was inferred from the job's absence."""
    miss: Miss | None = None
    """This look, if it counts towards that absence."""
    trouble: CeruleanError | None = None
    """Why the scheduler could not say how a job that has left the queue ended."""

    @property
    def tag(self) -> str | None:
        return self.entry.record.tag if self.entry else (self.row and self.row.tag) or None

    def info(self, dialect: Dialect) -> JobInfo:
        row, entry = self.row, self.entry
        info = JobInfo(job_id=dialect.format_id(self.job), status=self.status)
        fields: dict[str, object] = {}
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
                    "nodes": (row and row.nodes) or (entry.events.host,),
                }
        if self.note:
            fields["reason"] = f"{self.note} ({self.trouble})" if self.trouble else self.note
        if ending := self.ending:
            fields |= attrs.asdict(ending, recurse=False)
            fields |= {"started_at": _time(ending.started_at), "ended_at": _time(ending.ended_at)}
        return attrs.evolve(info, **fields)  # type: ignore[arg-type]


def _time(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < 2**35 else None
