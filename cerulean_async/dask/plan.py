"""Which worker jobs to submit, replace and end. It does no I/O, and is given the time."""

import itertools
import math
from collections.abc import Collection, Mapping

import attrs

START_TIMEOUT = 600
"""A job that has run for so many seconds without connecting counts as one that cannot."""
_EXTRA_LEAD = 60
_MAX_MARGIN = 60
_MAX_PAUSE = 300
_MAX_FAILURES = 3
_STEADY_AFTER = 60


def workers_of(job: str, count: int) -> list[str]:
    """The names of a job's workers."""
    return [f"{job}-{number}" for number in range(count)]


def job_of(worker: str) -> str:
    return worker.partition("-")[0]


@attrs.define(eq=False)
class WorkerJob:
    """One job, and what has become of it. Its times are on the caller's clock."""

    name: str
    workers: list[str]
    """The names of its workers."""
    submitted_at: float | None = None
    seen_running_at: float | None = None
    time_limit: float | None = None
    started_at: float | None = None
    """As the job itself says when its workers arrive."""
    arrived_at: float | None = None
    is_leaving: bool = False

    def must_leave(self, now: float) -> bool:
        """Whether there is only just time to hand its results to other workers."""
        return now >= self._leaves_at()

    def is_old(self, now: float) -> bool:
        """Whether its successor is due. That must arrive before this job leaves, even if it is slower."""
        if self.arrived_at is None or self.submitted_at is None or not self.time_limit:
            return False
        lead = 2 * (self.arrived_at - self.submitted_at) + _EXTRA_LEAD
        return now >= self._leaves_at() - min(lead, self.time_limit / 3)

    def is_overdue(self, now: float) -> bool:
        return (
            self.arrived_at is None and self.seen_running_at is not None and now > self.seen_running_at + START_TIMEOUT
        )

    def _leaves_at(self) -> float:
        if self.started_at is None or not self.time_limit:
            return math.inf
        return self.started_at + self.time_limit - min(_MAX_MARGIN, self.time_limit / 6)


class WorkerPlan:
    """The jobs that are wanted, waiting or at work. A job is here from when it is wanted until it has ended."""

    def __init__(self, workers_per_job: int) -> None:
        self.jobs: list[WorkerJob] = []
        self._workers_per_job = workers_per_job
        self._wanted = 0
        self._numbers = itertools.count(1)
        self._any_has_arrived = False
        self._failed_starts = 0
        self._pause = 0.0
        self._paused_until = -math.inf

    def counted(self, now: float) -> list[WorkerJob]:
        """The jobs that count towards the number wanted."""
        return [job for job in self.jobs if not job.is_leaving and not job.is_old(now)]

    def scale(self, workers: int, now: float) -> None:
        """Want this many workers, rounded up to whole jobs."""
        self._wanted = math.ceil(workers / self._workers_per_job)
        self._fill(now)
        # Those that are furthest from working go first, and of equals the newest.
        counted = sorted(self.counted(now), key=lambda job: (job.arrived_at is None, job.seen_running_at is None))
        for job in counted[self._wanted :]:
            job.is_leaving = True

    def drop(self, workers: Collection[str], now: float) -> None:
        """No longer want the jobs whose workers are all among these."""
        named, counted = set(workers), set(self.counted(now))
        for job in self.jobs:
            if named.issuperset(job.workers):
                self._wanted -= job in counted
                job.is_leaving = True

    def observe(self, ages: Mapping[str, float], now: float) -> None:
        """Take in the scheduler's answer. `ages` says for how long each job has run whose workers have arrived."""
        for job in self.jobs:
            if job.arrived_at is None and job.name in ages:
                job.arrived_at, job.started_at = now, now - ages[job.name]
                self._any_has_arrived, self._failed_starts = True, 0

    def remove(self, job: WorkerJob, now: float) -> None:
        """Forget a job that has ended. If that was not planned, the next submit waits, and longer each time."""
        self.jobs.remove(job)
        if job.is_leaving:
            return
        if job.arrived_at is not None and now - job.arrived_at >= _STEADY_AFTER:
            self._pause = 0
        elif now >= self._paused_until:  # Jobs that fail together count once.
            self._pause = min(max(1, 2 * self._pause), _MAX_PAUSE)
            self._paused_until = now + self._pause
            self._failed_starts += job.arrived_at is None

    @property
    def is_hopeless(self) -> bool:
        """Whether no job is under way, and starts have failed: once if none has ever worked, and otherwise thrice."""
        if any(job.submitted_at is not None for job in self.jobs):
            return False
        return self._failed_starts >= (_MAX_FAILURES if self._any_has_arrived else 1)

    def take_submits(self, now: float) -> list[WorkerJob]:
        """The jobs to submit now, which then count as submitted."""
        self._fill(now)
        # A cluster on which nothing has worked yet first sees what becomes of its other jobs.
        if now < self._paused_until or (self._failed_starts and not self._any_has_arrived):
            return []
        due = [job for job in self.counted(now) if job.submitted_at is None]
        for job in due:
            job.submitted_at = now
        return due

    def leaving(self, now: float) -> list[WorkerJob]:
        """The jobs to end. An old one stays until enough others have arrived, or its time is up."""
        is_replaced = sum(job.arrived_at is not None for job in self.counted(now)) >= self._wanted
        for job in self.jobs:
            job.is_leaving |= job.must_leave(now) or (is_replaced and job.is_old(now))
        return [job for job in self.jobs if job.is_leaving]

    def _fill(self, now: float) -> None:
        for _ in range(self._wanted - len(self.counted(now))):
            name = str(next(self._numbers))
            self.jobs.append(WorkerJob(name, workers_of(name, self._workers_per_job)))
