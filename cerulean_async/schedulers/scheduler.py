"""The public face of the engine."""

import asyncio
import contextlib
import contextvars
import numbers
import uuid
from collections.abc import AsyncIterator, Awaitable, Iterable
from datetime import timedelta
from typing import Literal, Self

import anyio
import attrs

from cerulean_async.concurrency import LoopLocal
from cerulean_async.errors import TRANSIENT_ERRORS, DeadlineError, InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks, units
from cerulean_async.jobs.code import code
from cerulean_async.jobs.description import JobDescription, StrPath
from cerulean_async.jobs.info import JobInfo, JobStatus
from cerulean_async.jobs.spec import JobSpec, snapshot
from cerulean_async.schedulers.dialects.base import Dialect
from cerulean_async.schedulers.engine.cluster import Settings
from cerulean_async.schedulers.engine.engine import Engine, wait_for_clean_up
from cerulean_async.schedulers.engine.pacing import politely
from cerulean_async.schedulers.engine.sighting import Sighting, Target
from cerulean_async.schedulers.engine.status.evidence import Depth
from cerulean_async.schedulers.engine.submitter import Batch
from cerulean_async.terminals.terminal import Terminal

_MAX_KEY_LENGTH = 1000
_MAX_JOBS_PER_CALL = 1_000_000
_SUBCLASSES = "SlurmScheduler, TorqueScheduler, CondorScheduler, GridEngineScheduler or DirectScheduler"


@attrs.frozen(kw_only=True)
class ClusterInfo:
    """What a scheduler found when it connected."""

    scheduler: str
    """As in a URL, such as `slurm`."""
    version: str
    cluster: str
    """The scheduler's own name for the cluster."""
    host: str
    home: str
    state_directory: str
    """As an absolute path."""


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
    """

    _dialect: Dialect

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
    ) -> None:
        if not hasattr(self, "_dialect"):
            raise WrongTypeError("class", f"{_SUBCLASSES}, one of which connect(url) chooses", self)
        if not isinstance(terminal, Terminal):
            raise WrongTypeError("terminal", "a Terminal", terminal)
        settings = Settings(
            prefix=code(prefix, "prefix"),
            state_directory=checks.path(state_directory, "state_directory"),
            poll_interval=units.seconds(poll_interval, "poll_interval"),
            command_timeout=units.seconds(command_timeout, "command_timeout"),
            submit_timeout=units.seconds(submit_timeout, "submit_timeout"),
            grace_period=units.seconds(grace_period, "grace_period"),
        )
        dialect = self._dialect
        dialect.check_path(settings.state_directory, "state_directory")
        self._terminal, self._settings = terminal, settings
        self._owns_terminal = False
        self._engines = LoopLocal(lambda: Engine(terminal, dialect, settings), owner=repr(self))

    @property
    def terminal(self) -> Terminal:
        return self._terminal

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._terminal._where}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop all that runs in the background. Jobs go on, and a later call connects again."""
        with anyio.CancelScope(shield=True):
            try:
                await self._engines.aclose()
            finally:
                if self._owns_terminal:
                    await self._terminal.aclose()

    def supports(self, field: str) -> bool:
        """Whether this scheduler can honour a field of `JobDescription` at all."""
        return field in attrs.fields_dict(JobDescription) and field not in self._dialect.unsupported()

    async def describe(self) -> ClusterInfo:
        """Connect, and say what is there."""
        facts = await self._engines.get().cluster.facts()
        return ClusterInfo(
            scheduler=self._dialect.name,
            version=facts.site.version,
            cluster=facts.site.cluster,
            host=facts.host,
            home=facts.home,
            state_directory=facts.state_directory,
        )

    async def submit(self, description: JobDescription, *, key: str | None = None) -> str:
        """Submit a job, and return the scheduler's id for it. Its command runs at most once.

        The same `key` gives the same job, from any process, until it is forgotten. Without a key nobody could learn
        the id of a job whose submit is cancelled, so that job is cancelled too.
        """
        spec, claimed, engine = self._snapshot(description), _key(key), self._engines.get()
        try:
            return self._dialect.format_id((await engine.submitter.submit(spec, claimed)).job)
        except asyncio.CancelledError:
            if key is None:
                engine.retract(claimed)
            raise

    async def submit_many(
        self, descriptions: Iterable[JobDescription], *, key: str | None = None, max_running: int | None = None
    ) -> list[str]:
        """Submit many jobs, as native arrays where their resources are equal, and return their ids in order.

        With `key`, repeating the call submits only what is missing. `max_running` limits how many run at once.
        """
        if not isinstance(descriptions, Iterable):
            raise WrongTypeError("descriptions", "a list of JobDescriptions", descriptions)
        specs: list[JobSpec] = []
        batch = Batch(specs, _key(key), None if max_running is None else checks.count(max_running, "max_running"))
        async for position, description in politely(enumerate(descriptions)):
            if position == _MAX_JOBS_PER_CALL:
                raise InvalidInputError("descriptions", f"are more than the {_MAX_JOBS_PER_CALL:,} that one call takes")
            try:
                specs.append(self._snapshot(description))
            except InvalidInputError as error:
                error.args = (f"descriptions[{position}].{error}",)
                raise
        engine = self._engines.get()
        try:
            return await engine.submitter.submit_many(batch) if specs else []
        except asyncio.CancelledError:
            if key is None:
                engine.retract(batch.key, batch.claimed)
            raise

    async def run(self, description: JobDescription, *, key: str | None = None) -> JobInfo:
        """Submit a job and wait for it. Cancelling the task cancels the job, unless it has a `key`."""
        spec, claimed, engine = self._snapshot(description), _key(key), self._engines.get()
        try:
            with engine.watcher.watching(await engine.submitter.submit(spec, claimed)) as ended:
                return (await ended).info(self._dialect)
        except asyncio.CancelledError:
            if key is None:
                await wait_for_clean_up(engine.retract(claimed))
            raise

    async def find(self, key: str) -> JobInfo | None:
        """The job that has this key, or the first job of a `submit_many`. It submits nothing."""
        claimed, engine = _key(checks.text(key, "key")), self._engines.get()
        record = await engine.submitter.find(claimed)
        sighting = await engine.archive.first_of(record) if record else None
        return sighting.info(self._dialect) if sighting else None

    async def get_status(self, job_id: str) -> JobStatus:
        """Where the job is. The answer may be up to a second old. If it cannot be known, this raises."""
        return (await self._look(job_id, Depth.STATUS)).status

    async def get_exit_code(self, job_id: str) -> int | None:
        """The command's exit code; `None` while the job is unfinished, or if it has none."""
        ending = (await self._look(job_id, Depth.STATUS)).ending
        return ending.exit_code if ending else None

    async def get_info(self, job_id: str) -> JobInfo:
        """All that is known of the job."""
        return (await self._look(job_id, Depth.FULL)).info(self._dialect)

    async def wait(self, job_id: str, *, timeout: float | timedelta | None = None) -> JobInfo:
        """Wait for the job to end, riding out lost links and scheduler outages.

        Running out of `timeout` raises `DeadlineError`, a `TimeoutError`. That, like cancelling, leaves the job be.
        """
        target, seconds = self._target(job_id), None if timeout is None else _span(timeout, "timeout")
        if seconds == 0:  # No time at all still allows one look.
            with contextlib.suppress(*TRANSIENT_ERRORS):
                if (info := await self.get_info(job_id)).status is JobStatus.DONE:
                    return info
        with self._engines.get().watcher.watching(target) as ended:
            if seconds is None:
                return (await ended).info(self._dialect)
            try:
                async with asyncio.timeout(seconds):
                    return (await ended).info(self._dialect)
            except TimeoutError:
                raise DeadlineError(f"job {job_id} has not ended within {seconds:g} s; it goes on") from None

    async def as_completed(self, job_ids: Iterable[str]) -> AsyncIterator[JobInfo]:
        """The final `JobInfo` of each job, in the order in which they end."""
        targets = [self._target(job_id) async for job_id in politely(checks.items(job_ids, "job_ids"))]
        finished: asyncio.Queue[asyncio.Future[Sighting]] = asyncio.Queue()
        watcher = self._engines.get().watcher
        watches = {}  # Unlike an ExitStack, it lets go of each ending once that has been handed over.
        # Shared, as each object that a job keeps lengthens garbage collections.
        report, context = finished.put_nowait, contextvars.copy_context()
        try:
            async for target in politely(targets):
                ended = (watch := watcher.watching(target)).__enter__()
                watches[ended] = watch
                ended.add_done_callback(report, context=context)
            del targets
            async for _ in politely(range(len(watches))):
                ended = await finished.get()
                watches.pop(ended).__exit__(None, None, None)
                yield ended.result().info(self._dialect)
        finally:
            for watch in watches.values():
                watch.__exit__(None, None, None)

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
        texts = self._engines.get().follower.follow(self._target(job_id).job, stream, int(offset), errors)
        async with contextlib.aclosing(texts):
            async for text in texts:
                yield text

    async def cancel(self, job_id: str) -> None:
        """Ask the scheduler to end the job. It is harmless on a finished one."""
        target = self._target(job_id)
        await self._engines.get().canceller.cancel(target)

    async def withdraw(self, job_id: str) -> bool:
        """Cancel the job only if it has not started. `True` means that it never ran, and never will."""
        target = self._target(job_id)
        return await self._engines.get().canceller.withdraw(target)

    async def list_jobs(self) -> list[JobInfo]:
        """The jobs on record for this cluster, oldest first."""
        sightings = await self._engines.get().archive.list_jobs()
        return [sighting.info(self._dialect) async for sighting in politely(sightings)]

    async def forget(self, job_id: str) -> bool:
        """Remove a job's record, key and default output. Unfinished jobs and their parents are spared: `False`."""
        target = self._target(job_id)
        return await self._engines.get().archive.forget(target)

    async def prune(self, older_than: float | timedelta) -> list[str]:
        """Forget the jobs that ended at least so many seconds ago, and return their ids.

        It also removes the folders of function maps that have no key, and that ended as long ago.
        """
        age, engine = _span(older_than, "older_than"), self._engines.get()
        forgotten = await engine.archive.prune(age)
        await engine.map_folders.prune(age)
        return [self._dialect.format_id(sighting.job) for sighting in forgotten]

    def _snapshot(self, description: JobDescription) -> JobSpec:
        spec = self._dialect.interpret(snapshot(description))
        self._dialect.check(spec)
        return spec

    def _target(self, job_id: str, depth: Depth = Depth.FULL) -> Target:
        return Target(self._dialect.parse_id(checks.text(job_id, "job_id")), depth=depth)

    def _look(self, job_id: str, depth: Depth) -> Awaitable[Sighting]:
        target = self._target(job_id, depth)
        return self._engines.get().surveyor.look(target)


def _key(key: str | None) -> str:
    if key is None:
        return uuid.uuid4().hex
    if len(checks.filled(key, "key")) > _MAX_KEY_LENGTH:
        raise InvalidInputError("key", f"is longer than {_MAX_KEY_LENGTH} characters")
    return checks.text(key, "key")


def _span(value: float | timedelta, field: str) -> float:
    return 0 if value in (0, timedelta()) else units.seconds(value, field)
