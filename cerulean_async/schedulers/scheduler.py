"""`Scheduler`: the public methods, their documentation, and the checks of their arguments."""

import asyncio
import contextlib
import inspect
import numbers
import signal as signals
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

import attrs

from cerulean_async.concurrency import cooperatively
from cerulean_async.errors import TRANSIENT_ERRORS, DeadlineError, InvalidInputError, WrongTypeError, locate
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import (
    BatchScript,
    JobDescription,
    JobInfo,
    JobStatus,
    QueueInfo,
    StrPath,
    check_defaults,
    checks,
    units,
)
from cerulean_async.jobs.code import code, shell_command
from cerulean_async.jobs.signals import signal_name
from cerulean_async.schedulers.backend import Backend, ClusterInfo, PoolSupport, Settings
from cerulean_async.schedulers.dialects import Dialect
from cerulean_async.schedulers.engine.backend import EngineBackend
from cerulean_async.schedulers.forward import forward_to_job
from cerulean_async.schedulers.script_files import read_script
from cerulean_async.terminals import CommandResult, Terminal

_MAX_KEY_LENGTH = 1000
_MAX_JOBS_PER_CALL = 1_000_000


class Scheduler:
    """Runs jobs on one cluster, for any number of tasks, whose calls share round trips and scheduler queries.

    It connects on first use, and never closes a terminal that it was given. Subclassing is not supported.

    Args:
        terminal: The way to the machine that has the scheduler's commands.
        prefix: Bash that is in force for every scheduler command, such as `module load slurm;`.
        state_directory: Where records and default output go. The nodes must be able to write there.
        poll_interval: The longest pause, in seconds, between scheduler queries while jobs are awaited.
        command_timeout: The deadline of each scheduler command.
        submit_timeout: How long `submit` goes on trying through an outage.
        grace_period: How long an ending may take to show, over NFS or in the accounts, before a job is `LOST`.
        job_defaults: Values for the resources that a job leaves unset, such as `{"account": "project42"}`.
    """

    _dialect: Dialect
    _backend: Backend
    """All that the methods use. A scheduler that is no real cluster sets its own, in place of calling `__init__`."""

    def __init__(
        self,
        terminal: Terminal,
        prefix: str = "",
        *,
        state_directory: StrPath = "~/.cerulean",
        poll_interval: float = 30,
        command_timeout: float = 60,
        submit_timeout: float = 120,
        grace_period: float = 60,
        job_defaults: Mapping[str, Any] | None = None,
    ) -> None:
        if not hasattr(self, "_dialect"):
            kinds = ", ".join(kind.__name__ for kind in Scheduler.__subclasses__())
            raise WrongTypeError("class", f"one of {kinds}, which connect(url) chooses", self)
        if not isinstance(terminal, Terminal):
            raise WrongTypeError("terminal", "a Terminal", terminal)
        settings = Settings(
            prefix=code(prefix, "prefix"),
            state_directory=checks.path(state_directory, "state_directory"),
            poll_interval=units.seconds(poll_interval, "poll_interval"),
            command_timeout=units.seconds(command_timeout, "command_timeout"),
            submit_timeout=units.seconds(submit_timeout, "submit_timeout"),
            grace_period=units.seconds(grace_period, "grace_period"),
            job_defaults=check_defaults({} if job_defaults is None else job_defaults, "job_defaults"),
        )
        self._backend = EngineBackend(terminal, self._dialect, settings, type(self).__name__)

    @property
    def terminal(self) -> Terminal:
        return self._backend.terminal

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._backend.where}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop all that runs in the background. Jobs go on, and a later call connects again."""
        await self._backend.aclose()

    def supports(self, field: str) -> bool:
        """Whether this scheduler can honour a field of `JobDescription`, or a method of its own, at all."""
        is_method = isinstance(field, str) and not field.startswith("_") and callable(vars(Scheduler).get(field))
        return (is_method or field in attrs.fields_dict(JobDescription)) and self._backend.supports(field)

    async def describe(self) -> ClusterInfo:
        """Connect, and say what is there."""
        return await self._backend.describe()

    async def submit(self, description: JobDescription, *, key: str | None = None) -> str:
        """Submit a job, and return the scheduler's id for it. Its command runs at most once.

        The same `key` gives the same job, from any process, until it is forgotten. Without a key nobody could learn
        the id of a job whose submit is cancelled, so that job is cancelled too.
        """
        return await self._backend.submit(self._backend.check(description), _optional_key(key))

    async def submit_many(
        self, descriptions: Iterable[JobDescription], *, key: str | None = None, max_running: int | None = None
    ) -> list[str]:
        """Submit many jobs, as native arrays where their resources are equal, and return their ids in order.

        With `key`, repeating the call submits only what is missing. `max_running` limits how many run at once.
        """
        if not isinstance(descriptions, Iterable):
            raise WrongTypeError("descriptions", "a list of JobDescriptions", descriptions)
        key = _optional_key(key)
        if max_running is not None:
            max_running = checks.count(max_running, "max_running")
        specs = []
        async for position, description in cooperatively(enumerate(descriptions)):
            if position == _MAX_JOBS_PER_CALL:
                raise InvalidInputError("descriptions", f"are more than the {_MAX_JOBS_PER_CALL:,} that one call takes")
            try:
                specs.append(self._backend.check(description))
            except InvalidInputError as error:
                locate(error, f"descriptions[{position}]")
                raise
        return await self._backend.submit_many(specs, key, max_running) if specs else []

    async def submit_script(
        self,
        script: Path | RemotePath,
        arguments: Iterable[object] = (),
        *,
        working_directory: StrPath | None = None,
        key: str | None = None,
    ) -> list[str]:
        """Submit a batch script as the scheduler's own command would, and return its id, or one for each array task.

        `script` is a `Path` on this machine, or a `RemotePath`. `working_directory` stands for the folder in which you
        would type that command, and is by default the remote home. A `key` is bound to all three.
        """
        words = checks.words(arguments, "arguments")
        folder = None if working_directory is None else checks.path(working_directory, "working_directory")
        key = _optional_key(key)
        text = await read_script(script)
        checked = BatchScript(path=str(script), text=text, arguments=words, working_directory=folder)
        return await self._backend.submit_script(checked, key)

    async def run(self, description: JobDescription, *, key: str | None = None) -> JobInfo:
        """Submit a job and wait for it. Cancelling the task cancels the job, unless it has a `key`."""
        return await self._backend.run(self._backend.check(description), _optional_key(key))

    async def find(self, key: str) -> JobInfo | None:
        """The job that has this key, or the first job of a `submit_many`. It submits nothing."""
        return await self._backend.find(_key(checks.text(key, "key")))

    async def get_status(self, job_id: str) -> JobStatus:
        """Where the job is. The answer may be up to a second old. If it cannot be known, this raises."""
        return await self._backend.get_status(_job_id(job_id))

    async def get_exit_code(self, job_id: str) -> int | None:
        """The command's exit code; `None` while the job is unfinished, or if it has none."""
        return await self._backend.get_exit_code(_job_id(job_id))

    async def get_info(self, job_id: str) -> JobInfo:
        """All that is known of the job."""
        return await self._backend.get_info(_job_id(job_id))

    async def wait(self, job_id: str, *, timeout: float | timedelta | None = None) -> JobInfo:
        """Wait for the job to end, riding out lost links and scheduler outages.

        Running out of `timeout` raises `DeadlineError`, a `TimeoutError`. That, like cancelling, leaves the job be.
        """
        job_id = _job_id(job_id)
        if timeout is None:
            return await self._backend.wait(job_id)
        seconds = _seconds_or_zero(timeout, "timeout")
        if seconds == 0:  # Even with no time at all, the job is checked once.
            with contextlib.suppress(*TRANSIENT_ERRORS):
                info = await self.get_info(job_id)
                if info.status is JobStatus.DONE:
                    return info
        try:
            async with asyncio.timeout(seconds):
                return await self._backend.wait(job_id)
        except TimeoutError:
            raise DeadlineError(f"job {job_id} has not ended within {seconds:g} s; it goes on") from None

    async def as_completed(self, job_ids: Iterable[str]) -> AsyncIterator[JobInfo]:
        """The final `JobInfo` of each job, in the order in which they end."""
        checked = [_job_id(job_id) async for job_id in cooperatively(checks.items(job_ids, "job_ids"))]
        async with contextlib.aclosing(self._backend.as_completed(checked)) as endings:
            async for info in endings:
                yield info

    async def watch(self, job_id: str) -> AsyncGenerator[JobInfo, None]:
        """The job as it is now, and again at each change of its status or reason. It ends with the job.

        Like `wait`, it rides out lost links and scheduler outages.
        """
        async with contextlib.aclosing(self._backend.watch(_job_id(job_id))) as changes:
            async for info in changes:
                yield info

    async def follow(
        self,
        job_id: str,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        offset: int = 0,
        errors: Literal["replace", "surrogateescape"] = "replace",
    ) -> AsyncIterator[str]:
        """The job's output as it is written, from `offset` bytes in. It ends with the job.

        Bytes that are not UTF-8 read as U+FFFD, or with `errors="surrogateescape"` can be encoded back exactly.
        """
        if errors not in ("replace", "surrogateescape"):
            raise InvalidInputError("errors", 'must be "replace" or "surrogateescape"')
        if stream not in ("stdout", "stderr"):
            raise InvalidInputError("stream", 'must be "stdout" or "stderr"')
        if isinstance(offset, bool) or not isinstance(offset, numbers.Integral) or offset < 0:
            raise InvalidInputError("offset", "must be a number of bytes")
        texts = self._backend.follow(_job_id(job_id), stream, int(offset), errors)
        async with contextlib.aclosing(texts):
            async for text in texts:
                yield text

    async def cancel(self, job_id: str) -> None:
        """Ask the scheduler to end the job. It is harmless on a finished one."""
        await self._backend.cancel(_job_id(job_id))

    async def withdraw(self, job_id: str) -> bool:
        """Cancel the job only if it has not started. `True` means that it never ran, and never will."""
        return await self._backend.withdraw(_job_id(job_id))

    async def hold(self, job_id: str) -> None:
        """Keep a waiting job from starting, until `release`. Any other job raises `JobStateError`."""
        await self._backend.hold(_job_id(job_id))

    async def release(self, job_id: str) -> None:
        """Lift your own hold on a job, if it has one. It goes on waiting for its parents, and for its turn."""
        await self._backend.release(_job_id(job_id))

    async def signal(self, job_id: str, signal: str | signals.Signals) -> None:
        """Send a running job's command a signal, such as `"USR1"`. Any other job raises `JobStateError`."""
        await self._backend.signal(_job_id(job_id), signal_name(signal, "signal"))

    def forward(self, job_id: str, port: int) -> contextlib.AbstractAsyncContextManager[int]:
        """For `async with`: a port on 127.0.0.1 that leads to `port` on the job's first node, once the job runs."""
        return forward_to_job(self._backend, _job_id(job_id), port)

    async def list_jobs(self, *, active: bool = False, foreign: bool = False) -> list[JobInfo]:
        """The jobs on record for this cluster, oldest first.

        With `active`, only the unfinished ones, at a cost that does not grow with the number of old jobs.
        With `foreign`, also those of your jobs in the scheduler's queue that were submitted by other means.
        """
        return await self._backend.list_jobs(checks.flag(active, "active"), checks.flag(foreign, "foreign"))

    async def queues(self) -> list[QueueInfo]:
        """The cluster's queues, with their limits and their load."""
        return await self._backend.queues()

    async def native(
        self, command: StrPath, arguments: Iterable[object] = (), *, timeout: float | None = 60
    ) -> CommandResult:
        """Run a command as `terminal.run` does, with the `prefix` in force."""
        return await self._backend.native(
            shell_command(command, "command"), checks.words(arguments, "arguments"), timeout
        )

    async def forget(self, job_id: str) -> bool:
        """Remove a job's record, key and default output. Unfinished jobs and their parents are spared: `False`."""
        return await self._backend.forget(_job_id(job_id))

    async def prune(
        self, older_than: float | timedelta, *, progress: Callable[[int, int], object] | None = None
    ) -> list[str]:
        """Forget the jobs that ended at least so many seconds ago, and return their ids.

        It also removes the folders of function maps that have no key, and that ended as long ago. It works in steps, so
        if it is interrupted, some jobs have been forgotten, and the next call takes the rest.

        Args:
            older_than: Seconds, or a `timedelta`.
            progress: Called, or awaited, with the number of records gone through and their total, from 0 until the two
                are equal. An array has one record. If it raises, no further step begins.
        """
        age = _seconds_or_zero(older_than, "older_than")
        if progress is not None and not callable(progress):
            raise WrongTypeError("progress", "a function", progress)

        async def report(done: int, total: int) -> None:
            if progress and inspect.isawaitable(result := progress(done, total)):
                await result

        return await self._backend.prune(age, report)


def backend_of(scheduler: Scheduler) -> Backend:
    """The object that does a scheduler's work, for the rest of this package."""
    return scheduler._backend  # noqa: SLF001 - This is the one way in, so that the attribute stays private to users.


def pool_support(scheduler: Scheduler) -> PoolSupport:
    """The part of the backend that `functions/` may use."""
    return backend_of(scheduler)


def _job_id(job_id: str) -> str:
    return checks.text(job_id, "job_id")


def _key(key: str) -> str:
    if len(checks.filled(key, "key")) > _MAX_KEY_LENGTH:
        raise InvalidInputError("key", f"is longer than {_MAX_KEY_LENGTH} characters")
    return checks.text(key, "key")


def _optional_key(key: str | None) -> str | None:
    return None if key is None else _key(key)


def _seconds_or_zero(value: float | timedelta, field: str) -> float:
    return 0 if value in (0, timedelta()) else units.seconds(value, field)
