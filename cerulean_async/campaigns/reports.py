"""What a campaign tells its caller: tasks, events and its status, as plain data."""

import enum
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

import attrs

from cerulean_async.campaigns.values import summary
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
    attempts: int = 0
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    stdout_file: str | None = None
    stderr_file: str | None = None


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


_SHORTEST_SUMMARY = 12
_LEVELS = {
    "submitted": logging.DEBUG,
    "started": logging.DEBUG,
    "retrying": logging.WARNING,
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

    Otherwise: `stage_started`, `stage_ended`, `building`, `cluster_down`, `cluster_up`, `queue_full`, `warning` or
    `stopped`. Later versions may add kinds.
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
class StageStatus:
    """How many tasks of one stage are in each state."""

    name: str
    counts: Counter[TaskState]
    clusters: dict[str, Counter[TaskState]]
    """The same counts, for the tasks that each cluster has or had."""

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

    @property
    def succeeded(self) -> bool:
        """Whether every task of every stage is done."""
        return all(0 < stage.total == stage.done for stage in self.stages)
