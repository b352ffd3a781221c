"""`FakeScheduler`: the methods by which a test steers it, and the checks of their arguments."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cerulean_async.errors import TRANSIENT_ERRORS, InvalidInputError, SchedulerUnavailableError, WrongTypeError
from cerulean_async.jobs import JobDescription, JobUsage, Outcome, QueueInfo, check_defaults, checks, snapshot
from cerulean_async.schedulers.scheduler import Scheduler
from cerulean_async.terminals import encode
from cerulean_async.testing.backend import FakeBackend, SubmitFailure, refuse
from cerulean_async.testing.cluster import FakeCluster, Request
from cerulean_async.testing.job import FakeJob

_QUEUES = (QueueInfo(name="main", up=True, default=True),)
_WITHOUT_EXIT_CODE = (Outcome.START_FAILURE, Outcome.DEPENDENCY_FAILED)


class FakeScheduler(Scheduler):
    """A `Scheduler` in memory, for tests. It runs no command: a job waits until the test starts or finishes it.

    It checks descriptions, and keeps keys, arrays, holds and dependencies, as the real ones do. The methods that
    steer it are not coroutines, and work from any thread.

    Args:
        queues: What `queues()` reports. The default is one queue, `main`.
        job_defaults: As for a real scheduler. They show in a job's `JobInfo`, and not in `submitted`.
    """

    _backend: FakeBackend

    def __init__(self, *, queues: Iterable[QueueInfo] = _QUEUES, job_defaults: Mapping[str, Any] | None = None) -> None:
        listed = []
        for queue in checks.items(queues, "queues"):
            if not isinstance(queue, QueueInfo):
                raise WrongTypeError("queues", "a list of QueueInfo", queue)
            listed.append(queue)
        defaults = check_defaults({} if job_defaults is None else job_defaults, "job_defaults")
        self._cluster = FakeCluster(listed)
        self._backend = FakeBackend(self._cluster, defaults)

    def __repr__(self) -> str:
        return "<FakeScheduler>"

    def forward(self, job_id: str, port: int) -> contextlib.AbstractAsyncContextManager[int]:
        """Refused, like `native` and `terminal`."""
        refuse("forward")

    @property
    def submitted(self) -> dict[str, JobDescription]:
        """By id, and oldest first, each job's description as it was at its submit. Forgotten jobs stay in it."""
        return self._cluster.submitted

    @property
    def signals(self) -> dict[str, list[str]]:
        """By id, the names of the signals that each job has been sent, such as `"USR1"`. None of them ends a job."""
        return self._cluster.signals

    def when_ready(self, action: Callable[[str], object] | None) -> None:
        """Have `action` called with the id of each job as soon as that job is free to start. `None` ends this.

        With `fake.when_ready(fake.finish)`, every job succeeds at once.
        """
        if action is not None and (not callable(action) or inspect.iscoroutinefunction(action)):
            raise WrongTypeError("action", "a function that is not async", action)
        with self._cluster.locked():
            self._cluster.on_ready = action

    def start(self, job_id: str) -> None:
        """Let a waiting job run. A hold, an unfinished parent or `max_running` makes this raise `JobStateError`."""
        with self._job(job_id) as job:
            self._cluster.start(job)

    def write(self, job_id: str, stdout: str | bytes = "", *, stderr: str | bytes = "") -> None:
        """Add to a running job's output, which `follow` yields."""
        output = _output(stdout, stderr)
        with self._job(job_id) as job:
            self._cluster.write(job, output)

    def finish(
        self,
        job_id: str,
        outcome: Outcome | None = None,
        *,
        exit_code: int | None = None,
        stdout: str | bytes = "",
        stderr: str | bytes = "",
        reason: str | None = None,
        usage: JobUsage | None = None,
    ) -> None:
        """End a job, after starting it if need be. An exit code in its `requeue_on` puts it back in the queue.

        The outcome is by default `SUCCEEDED`, or `FAILED` if there is an `exit_code` other than 0.
        """
        outcome, exit_code = _ending(outcome, exit_code)
        output = _output(stdout, stderr)
        reason = None if reason is None else checks.text(reason, "reason")
        if not isinstance(usage, JobUsage | None):
            raise WrongTypeError("usage", "a JobUsage", usage)
        with self._job(job_id) as job:
            self._cluster.finish(job, outcome, exit_code, output, reason, usage)

    def add_foreign_job(self, name: str | None = None) -> str:
        """Queue a job as if by the scheduler's own command, and return its id. `list_jobs(foreign=True)` shows it."""
        description = JobDescription(command="true", name=name)
        request = Request(snapshot(description), description)
        with self._cluster.locked():
            return self._cluster.submit([request], None, "", None)[0]

    @contextlib.contextmanager
    def outage(self, error: Exception | None = None) -> Iterator[None]:
        """Put the cluster out of reach for a `with` block. Its jobs can still be steered.

        `wait`, `as_completed`, `watch` and `follow` ride it out. Other calls raise `error` at once, which is by default
        a `SchedulerUnavailableError`.
        """
        if error is None:
            error = SchedulerUnavailableError("the FakeScheduler is in an outage")
        if not isinstance(error, TRANSIENT_ERRORS):
            raise WrongTypeError("error", f"one of {', '.join(kind.__name__ for kind in TRANSIENT_ERRORS)}", error)
        with self._cluster.locked():
            self._cluster.outages.append(error)
        try:
            yield
        finally:
            with self._cluster.locked():
                self._cluster.end_outage(error)

    def fail_next_submit(self, error: Exception, *, job_exists: bool = False) -> None:
        """Have the next submit of any kind raise `error`. Several calls make as many submits fail, in order.

        With `job_exists` the job is made all the same, as when the scheduler's answer is lost. A
        `SubmitUnsettledError` gets that submit's key.
        """
        if not isinstance(error, Exception):
            raise WrongTypeError("error", 'an exception, such as QueueFullError("full")', error)
        self._backend.submit_failures.append(SubmitFailure(error, checks.flag(job_exists, "job_exists")))

    @contextlib.contextmanager
    def _job(self, job_id: str) -> Iterator[FakeJob]:
        with self._cluster.locked():
            yield self._cluster.job(checks.text(job_id, "job_id"))


def _ending(outcome: Outcome | None, exit_code: int | None) -> tuple[Outcome, int | None]:
    """Complete the pair, and refuse one that no real scheduler reports."""
    if exit_code is not None and checks.count(exit_code, "exit_code", least=0) > 255:
        raise InvalidInputError("exit_code", "must be from 0 to 255")
    if outcome is None:
        outcome = Outcome.FAILED if exit_code else Outcome.SUCCEEDED
    if outcome not in list(Outcome):
        raise InvalidInputError("outcome", f"{outcome!r} is none of {', '.join(Outcome)}")
    outcome = Outcome(outcome)
    succeeded = outcome is Outcome.SUCCEEDED
    if exit_code is not None and (succeeded != (exit_code == 0) or outcome in _WITHOUT_EXIT_CODE):
        raise InvalidInputError("exit_code", f"a job that ends as {outcome} never has the exit code {exit_code}")
    return outcome, 0 if succeeded else exit_code


def _output(stdout: object, stderr: object) -> dict[str, bytes]:
    output = {}
    for stream, data in (("stdout", stdout), ("stderr", stderr)):
        if not isinstance(data, str | bytes):
            raise WrongTypeError(stream, "a string or bytes", data)
        output[stream] = encode(data) if isinstance(data, str) else data
    return output
