"""What is known of a job: its status, its outcome, and the `JobInfo` that holds them."""

import enum
from datetime import datetime

import attrs


class JobStatus(enum.StrEnum):
    """Where a job is in its life. There will never be more members."""

    WAITING = "WAITING"
    """Queued or held."""
    RUNNING = "RUNNING"
    """Running, suspended or being wound up."""
    DONE = "DONE"
    """Over, in whichever way: see its `Outcome`."""


class Outcome(enum.StrEnum):
    """How a job ended. Later versions may add members."""

    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAILURE = "NODE_FAILURE"
    PREEMPTED = "PREEMPTED"
    START_FAILURE = "START_FAILURE"
    DEPENDENCY_FAILED = "DEPENDENCY_FAILED"
    LOST = "LOST"


@attrs.frozen(kw_only=True)
class JobInfo:
    """A job at one moment. What is not known, or not yet, is `None`."""

    job_id: str
    status: JobStatus
    key: str | None = None
    """`None` for a job submitted by other means."""
    name: str | None = None
    outcome: Outcome | None = None
    """Set once the status is `DONE`."""
    exit_code: int | None = None
    """The command's exit code, 128+n for signal n. Never 0 unless the job succeeded."""
    native_state: str | None = None
    """The scheduler's own word for the state."""
    reason: str | None = None
    """Why the job waits, or why it ended as it did."""
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    nodes: tuple[str, ...] = ()
    stdout_file: str | None = None
    """An absolute path on the cluster, like `stderr_file`."""
    stderr_file: str | None = None
    time_reserved: int | None = None
    """Seconds, as the scheduler granted them."""
    memory: int | None = None
    """Megabytes on each node, as the scheduler granted them."""
