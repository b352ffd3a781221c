"""One job of a `FakeScheduler`, and the submit call that made it."""

import collections
import posixpath
from collections.abc import Callable
from datetime import UTC, datetime

import attrs

from cerulean_async.jobs import JobInfo, JobSpec, JobStatus, JobUsage, Outcome

HOME = "/home/user"
STATE_DIRECTORY = f"{HOME}/.cerulean"
_DEFAULT_MAX_REQUEUES = 100


@attrs.define(eq=False, repr=False)
class Submission:
    """The jobs of one submit call, which share its key and its `max_running`."""

    key: str | None
    """`None` for a job that was submitted by other means."""
    fingerprint: str = ""
    max_running: int | None = None
    job_ids: list[str] = attrs.Factory(list)
    on_record: int = 0
    running: int = 0
    candidates: collections.deque["FakeJob"] = attrs.Factory(collections.deque)
    """The jobs that may have become free to start, and of which the action of `when_ready` has not been told."""

    @property
    def has_room(self) -> bool:
        return self.max_running is None or self.running < self.max_running


class FakeJob:
    """A job's state. Its methods change this job alone, and leave it to the caller to check that they apply."""

    def __init__(self, job_id: str, spec: JobSpec, submission: Submission, default_queue: str | None) -> None:
        self.job_id = job_id
        self.resources = spec.resources
        self.submission = submission
        self.held = spec.resources.hold
        self.announced = False
        """Whether the action of `when_ready` has been told since the job last had to wait."""
        self.unfinished_parents: set[FakeJob] = set()
        self.children: list[FakeJob] = []
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self.listeners: list[Callable[[JobInfo], None]] = []
        self._requeues = 0
        self._info = JobInfo(
            job_id=job_id,
            status=JobStatus.WAITING,
            key=submission.key,
            name=spec.name,
            submitted_at=datetime.now(UTC),
            stdout_file=_path(spec, spec.stdout_file or spec.resources.system_out_file, f"{job_id}.out"),
            stderr_file=_path(spec, spec.stderr_file or spec.resources.system_err_file, f"{job_id}.err"),
            time_reserved=spec.resources.time_reserved,
            memory=spec.resources.memory,
            queue_name=spec.resources.queue_name or default_queue,
        )

    @property
    def status(self) -> JobStatus:
        return self._info.status

    @property
    def info(self) -> JobInfo:
        return attrs.evolve(self._info, reason=self.obstacle) if self.status is JobStatus.WAITING else self._info

    @property
    def obstacle(self) -> str | None:
        """What keeps a waiting job from starting, apart from `max_running`."""
        if self.held:
            return "it is held"
        return "it waits for a job that it depends on" if self.unfinished_parents else None

    @property
    def may_requeue(self) -> bool:
        return self._requeues < (self.resources.max_requeues or _DEFAULT_MAX_REQUEUES)

    def start(self) -> None:
        hosts = self.resources.include_nodes or _host_names(self.resources.nodes, self.resources.exclude_nodes)
        self._change(
            JobStatus.RUNNING,
            started_at=self._info.started_at or datetime.now(UTC),
            nodes=hosts[: self.resources.nodes],
        )

    def requeue(self) -> None:
        self._requeues += 1
        self.announced = False
        self._change(JobStatus.WAITING, nodes=())

    def end(
        self, outcome: Outcome, exit_code: int | None = None, reason: str | None = None, usage: JobUsage | None = None
    ) -> None:
        now = datetime.now(UTC)
        if started_at := self._info.started_at:
            usage = usage or JobUsage(wall_time=(now - started_at).total_seconds())
        self._change(JobStatus.DONE, outcome=outcome, exit_code=exit_code, reason=reason, ended_at=now, usage=usage)

    def _change(self, status: JobStatus, **fields: object) -> None:
        self.submission.running += (status is JobStatus.RUNNING) - (self.status is JobStatus.RUNNING)
        self._info = attrs.evolve(self._info, status=status, **fields)  # type: ignore[arg-type]


def _path(spec: JobSpec, chosen: str | None, default_name: str) -> str:
    """Where a real cluster would put the output. No such file is made."""
    if not chosen:
        return f"{STATE_DIRECTORY}/{default_name}"
    parts = (spec.working_directory or "~", chosen)
    return posixpath.join(HOME, *(HOME + part[1:] if part.partition("/")[0] == "~" else part for part in parts))


def _host_names(count: int, excluded: tuple[str, ...]) -> tuple[str, ...]:
    names = (f"node{number}" for number in range(1, count + len(excluded) + 1))
    return tuple(name for name in names if name not in excluded)
