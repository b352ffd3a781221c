"""What is known of a job: its status, its outcome, and the `JobInfo` that holds them."""

import enum
from datetime import datetime
from typing import Any

import attrs

from cerulean_async.jobs import pickles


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
class JobUsage:
    """What a job that has ended used, in all of its runs. What could not be measured in full is `None`."""

    cpu_time: float | None = None
    """Seconds, summed over the command and its children."""
    wall_time: float | None = None
    """Seconds."""
    peak_memory: int | None = None
    """The most megabytes that its processes held together."""
    cpu_efficiency: float | None = None
    """The share of the CPUs' time that it used, where 1 means that all of them were busy throughout."""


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
    queue_name: str | None = None
    expected_start: datetime | None = None
    """When the scheduler expects a waiting job to start, if it says."""
    usage: JobUsage | None = None
    """Set once a job that ran has ended."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON can hold them, with times in ISO 8601. This is what the command's `--json` prints."""
        return attrs.asdict(self, value_serializer=lambda _instance, _field, value: _as_json(value))

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("queue_name", "expected_start", "usage"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)


def _as_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    return list(value) if isinstance(value, tuple) else value
