"""What a campaign tells its caller: tasks, events and its status, as plain data."""

import enum
import logging
import re
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any

import attrs

from cerulean_async.campaigns.values import summary
from cerulean_async.jobs import JobUsage, pickles
from cerulean_async.text import printable


class TaskState(enum.StrEnum):
    """Where a task is in its life. Later versions may add members."""

    PENDING = "PENDING"
    """On no cluster yet, or waiting for its next attempt."""
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    FETCHING = "FETCHING"
    """Its job succeeded, and its downloads are still to be made."""
    SUCCEEDED = "SUCCEEDED"
    SKIPPED = "SKIPPED"
    """Found to be done already."""
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    """Ended by the campaign. The next run starts it again."""
    BLOCKED = "BLOCKED"
    """A task that it needs has failed."""
    STALE = "STALE"
    """It has finished, but what it was made from has changed. A run starts it again."""


# The outcomes that a task can have besides those of its job.
REFUSED = "REFUSED"
OUTPUT_MISSING = "OUTPUT_MISSING"
DOWNLOAD_FAILED = "DOWNLOAD_FAILED"


@attrs.frozen(kw_only=True)
class Task:
    """One set of parameters of one stage. The job, times and files are those of its latest attempt."""

    number: int
    """Unique in the campaign, and the same on every run."""
    stage: str
    params: dict[str, Any]
    state: TaskState
    cluster: str | None = None
    job_id: str | None = None
    outcome: str | None = None
    """An `Outcome`, or `"REFUSED"`, `"OUTPUT_MISSING"` or `"DOWNLOAD_FAILED"`."""
    exit_code: int | None = None
    reason: str | None = None
    """Why it waits, is blocked or is stale, or else why it ended as it did."""
    attempts: int = 0
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    stdout_file: str | None = None
    stderr_file: str | None = None
    usage: JobUsage | None = None

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("usage",))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)


AlreadyDone = Callable[[Task], Awaitable[bool]]
"""The caller's own test of whether a task can be skipped."""


def describe_ending(outcome: str | None, exit_code: int | None, reason: str | None) -> str:
    """Return how a task ended, in a few words."""
    words = (outcome or "").lower().replace("_", " ")
    if outcome == "FAILED" and exit_code is not None:
        words = f"exit code {exit_code}"
        if reason and reason.endswith(f"exited with code {exit_code}"):
            return words
    if words and reason and reason != words:
        return f"{words} ({reason})"
    return words or reason or ""


def kind_of_reason(reason: str | None) -> str:
    """Reasons that differ only in a job's id, a size or a path are the same reason."""
    return re.sub(r"\S*[/0-9]\S*", "", reason or "")


_SHORTEST_SUMMARY = 12
_LEVELS = {
    "submitted": logging.DEBUG,
    "started": logging.DEBUG,
    "retrying": logging.WARNING,
    "blocked": logging.WARNING,
    "warning": logging.WARNING,
    "cluster_down": logging.WARNING,
    "cluster_up": logging.WARNING,
    "failed": logging.ERROR,
    "stopped": logging.ERROR,
}


@attrs.frozen
class Event:
    """Something that happened. It is on disk before anyone hears of it. `str(event)` is one printable line."""

    kind: str
    """Of a task: `submitted`, `started`, `succeeded`, `skipped`, `retrying`, `moved`, `failed` or `cancelled`.

    Otherwise: `stage_started`, `stage_ended`, `stale`, `blocked`, `waiting`, `building`, `cluster_down`, `cluster_up`,
    `queue_full`, `warning` or `stopped`. Later versions may add kinds.
    """
    message: str
    stage: str | None = None
    cluster: str | None = None
    task: Task | None = None

    @property
    def level(self) -> int:
        """Its level in the `logging` module's terms."""
        return _LEVELS.get(self.kind, logging.INFO)

    def __str__(self) -> str:
        return event_line(self)


def event_line(event: Event, width: int | None = None) -> str:
    """Return the event as one line. To fit `width`, the task's parameters are shortened, and never the message."""
    subject = [event.stage] if event.stage else []
    if task := event.task:
        if width:
            room = width - len(f"{event.stage} #{task.number} : {event.message}")
            params = summary(task.params, max(room, _SHORTEST_SUMMARY))
        else:
            params = summary(task.params)
        subject.append(f"#{task.number} {params}".rstrip())
    return printable(f"{' '.join(subject)}: {event.message}" if subject else event.message)


def task_event(kind: str, task: Task, message: str) -> Event:
    return Event(kind, message, task.stage, task.cluster, task)


@attrs.frozen
class Usage:
    """What some jobs that have ended used together, failed and replaced ones too. Times are seconds."""

    jobs: int = 0
    unmeasured: int = 0
    """How many of them have started, but have no `cpu_time`. The figures leave out what is not known."""
    wall_time: float | None = None
    cpu_time: float | None = None
    reserved_cpu_time: float | None = None
    """Each job's wall time, times the CPUs that it asked for. Most sites charge by this."""
    peak_memory: int | None = None
    """The most megabytes that one of them held."""


@attrs.frozen
class StageStatus:
    """How many tasks of one stage are in each state, and what its jobs have used."""

    name: str
    counts: Counter[TaskState]
    clusters: dict[str, Counter[TaskState]]
    """The same counts, for the tasks that each cluster has or had."""
    usage: Usage = attrs.Factory(Usage)
    cluster_usage: dict[str, Usage] = attrs.Factory(dict)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("usage", "cluster_usage"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def done(self) -> int:
        """How many tasks succeeded or were skipped."""
        return self.counts[TaskState.SUCCEEDED] + self.counts[TaskState.SKIPPED]


def describe_counts(counts: Counter[TaskState]) -> str:
    """Return text such as `2 running, 5 succeeded`."""
    return ", ".join(f"{counts[state]:,} {state.lower()}" for state in TaskState if counts[state]) or "no tasks yet"


@attrs.frozen
class FailureGroup:
    """The tasks of one stage that failed for the same reason."""

    stage: str
    reason: str
    tasks: tuple[int, ...]


@attrs.frozen
class WaitingGroup:
    """The tasks of one stage that are queued, waiting for others, blocked or stale for the same reason."""

    stage: str
    state: TaskState
    cluster: str | None
    """Where they are queued."""
    reason: str
    count: int


@attrs.frozen(kw_only=True)
class Status:
    """A campaign at one moment."""

    stages: tuple[StageStatus, ...]
    failures: tuple[FailureGroup, ...]
    """The most frequent first."""
    owner: str | None
    """Who is running the campaign now."""
    stopped: str | None
    """Why the last run stopped early."""
    cluster_problems: dict[str, str]
    """Why a cluster takes no work at present."""
    waiting: tuple[WaitingGroup, ...] = ()
    maybe_stale: tuple[str, ...] = ()
    """The stages that ran before an earlier one had its latest results, and that only a rerun starts again."""
    usage: Usage = attrs.Factory(Usage)
    cluster_usage: dict[str, Usage] = attrs.Factory(dict)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.state_of(self, ("waiting", "maybe_stale", "usage", "cluster_usage"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickles.restore(self, state)

    @property
    def succeeded(self) -> bool:
        """Whether every task of every stage is done."""
        return all(0 < stage.total == stage.done for stage in self.stages)


@attrs.frozen(kw_only=True)
class StagePreview:
    """What a run would do in one stage."""

    name: str
    clusters: list[str]
    counts: Counter[TaskState]
    """The states at the start of the run. It is empty for a stage whose parameters an earlier one is yet to write."""
    commands: list[str]
    """The commands of the first few tasks that would be submitted."""
    warnings: list[str]
    stale: list[Task]
    """The finished tasks that would run again, each with the `reason`."""
    maybe_stale: bool
    """Whether it would be in `Status.maybe_stale` even if no task ran."""


def describe_status(status: Status) -> str:
    """Say how the campaign stands as a whole, and what to do next."""
    if status.owner:
        return f"Being run by {status.owner}."
    doubt = describe_maybe_stale(status.maybe_stale)
    return doubt if doubt and status.succeeded else f"{_describe_progress(status)} {doubt}".rstrip()


def describe_maybe_stale(stages: Sequence[str]) -> str:
    if not stages:
        return ""
    options = " ".join(f"--rerun {shlex.quote(name)}" for name in stages)
    return (
        f"{', '.join(stages)} may be stale, as an earlier stage has new results. "
        f"`campaign run` with `{options}` runs {'them' if stages[1:] else 'it'} again."
    )


def _describe_progress(status: Status) -> str:
    counts = sum((stage.counts for stage in status.stages), Counter[TaskState]())
    failed, blocked, stale = counts[TaskState.FAILED], counts[TaskState.BLOCKED], counts[TaskState.STALE]
    settled = failed + blocked + sum(stage.done for stage in status.stages)
    if status.succeeded:
        skipped = f" ({counts[TaskState.SKIPPED]:,} skipped)" if counts[TaskState.SKIPPED] else ""
        return f"Every task is done{skipped}."
    if status.stopped:
        return f"Stopped: {status.stopped}"
    if failed and settled == counts.total():
        blocks = f", which blocks {blocked:,} more" if blocked else ""
        return f"{failed:,} of {counts.total():,} tasks failed{blocks}. See `campaign logs`, then `campaign retry`."
    if stale and settled + stale == counts.total():
        return f"{stale:,} of {counts.total():,} tasks are stale. `campaign run` runs them again."
    under_way = counts[TaskState.QUEUED] + counts[TaskState.RUNNING] + counts[TaskState.FETCHING]
    failures = f" and {failed:,} failed" if failed else ""
    return f"Detached, with {under_way:,} under way{failures} when last seen. `campaign run` resumes."
