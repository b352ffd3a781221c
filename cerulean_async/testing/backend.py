"""Hands each method of a `FakeScheduler` to its cluster, and does the waiting."""

import asyncio
import codecs
import collections
import contextlib
import copy
import importlib.metadata
import posixpath
import sys
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import attrs

from cerulean_async.errors import ClosedError, InvalidInputError, SubmitUnsettledError
from cerulean_async.jobs import (
    BatchScript,
    JobDescription,
    JobInfo,
    JobSpec,
    JobStatus,
    QueueInfo,
    check_combinations,
    fingerprint,
    snapshot,
    with_defaults,
)
from cerulean_async.schedulers.backend import Backend, CleanUps, ClusterInfo, ReportProgress, Settings
from cerulean_async.terminals import CommandResult, Terminal
from cerulean_async.testing.cluster import FakeCluster, Request, check_id
from cerulean_async.testing.job import HOME, STATE_DIRECTORY, FakeJob

_UNSUPPORTED = ("native", "forward", "terminal")


@attrs.frozen
class SubmitFailure:
    """What `fail_next_submit` was given."""

    error: Exception
    job_exists: bool


@attrs.frozen(kw_only=True, repr=False)
class _DescribedSpec(JobSpec):
    """A checked job that takes a copy of its description from `check` to the submit."""

    description: JobDescription


class _Subscription:
    """Brings reports on jobs from any thread to one task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reports: asyncio.Queue[JobInfo | None] = asyncio.Queue()

    def put(self, info: JobInfo | None) -> None:
        """`None` says that the scheduler was closed."""
        with contextlib.suppress(RuntimeError):  # The loop was closed with an iterator left open.
            self._loop.call_soon_threadsafe(self._reports.put_nowait, info)

    async def get(self) -> JobInfo:
        if info := await self._reports.get():
            return info
        raise ClosedError


class FakeBackend(Backend):
    """The backend of a `FakeScheduler`. It belongs to no event loop. `Backend` documents the methods."""

    def __init__(self, cluster: FakeCluster, job_defaults: Mapping[str, Any]) -> None:
        self.settings = Settings(
            prefix="",
            state_directory=STATE_DIRECTORY,
            poll_interval=0,
            command_timeout=0,
            submit_timeout=0,
            grace_period=0,
            job_defaults=job_defaults,
        )
        self.transfers_files = False
        self.closes_terminal = False
        self.where = "no cluster"
        self.submit_failures: collections.deque[SubmitFailure] = collections.deque()
        self._cluster = cluster
        self._subscriptions: set[_Subscription] = set()

    @property
    def terminal(self) -> Terminal:  # type: ignore[override]
        refuse("terminal")

    def clean_ups(self) -> CleanUps:
        refuse("FunctionPool")

    def cancel_script(self, job_ids: Sequence[str]) -> str:
        refuse("DaskCluster")

    async def native(self, command: str, arguments: Sequence[str], timeout: float | None) -> CommandResult:
        refuse("native")

    async def host_of(self, node: str) -> tuple[str, str]:
        refuse("forward")

    def supports(self, name: str) -> bool:
        return name not in _UNSUPPORTED

    async def aclose(self) -> None:
        with self._cluster.locked():
            for subscription in self._subscriptions:
                subscription.put(None)

    async def describe(self) -> ClusterInfo:
        async with self._reach():
            return ClusterInfo(
                scheduler="fake",
                version=importlib.metadata.version("cerulean-async"),
                cluster="fake",
                host="fake",
                home=HOME,
                state_directory=STATE_DIRECTORY,
            )

    def queue_name(self, spec: JobSpec) -> str | None:
        return spec.resources.queue_name

    def check(self, description: JobDescription) -> JobSpec:
        spec = with_defaults(snapshot(description), self.settings.job_defaults)
        # Native options are not read, and may hold a time limit of any length.
        unread_limit = sys.maxsize if spec.resources.extra_scheduler_options else None
        check_combinations(spec.resources, spec.resources.time_reserved or unread_limit)
        for job_id in spec.resources.after:
            check_id(job_id, "after")
        # The caller may go on to change the description's lists and dicts.
        fields = {name: getattr(description, name) for name in attrs.fields_dict(JobDescription)}
        fields |= {name: copy.copy(value) for name, value in fields.items() if isinstance(value, list | dict | set)}
        return _DescribedSpec(**attrs.asdict(spec, recurse=False), description=JobDescription(**fields))

    async def submit(self, spec: JobSpec, key: str | None) -> str:
        return (await self.submit_many([spec], key, None))[0]

    async def submit_many(self, specs: Sequence[JobSpec], key: str | None, max_running: int | None) -> list[str]:
        requests = [Request(spec, spec.description) for spec in specs if isinstance(spec, _DescribedSpec)]
        return self._submit(requests, key, fingerprint(specs), max_running)

    async def submit_script(self, script: BatchScript, key: str | None) -> list[str]:
        name = posixpath.basename(script.path)
        bound = {"script": script.text, "arguments": script.arguments, "working_directory": script.working_directory}
        spec = attrs.evolve(
            snapshot(JobDescription(command="true", name=name, working_directory=script.working_directory)),
            set_fields=bound,
        )
        description = JobDescription(
            name=name, command=script.text, arguments=list(script.arguments), working_directory=script.working_directory
        )
        request = Request(with_defaults(spec, self.settings.job_defaults), description)
        return self._submit([request], key, fingerprint([spec]), None)

    def _submit(self, requests: list[Request], key: str | None, digest: str, max_running: int | None) -> list[str]:
        """It never awaits, so a cancelled call has either made no job or returned its id."""
        key = key or uuid.uuid4().hex
        with self._cluster.locked():
            self._fail_in_outage()
            if not self.submit_failures:
                return self._cluster.submit(requests, key, digest, max_running)
            failure = self.submit_failures.popleft()
            if failure.job_exists:
                self._cluster.submit(requests, key, digest, max_running)
        if isinstance(failure.error, SubmitUnsettledError):
            failure.error.key = key
        raise failure.error

    async def run(self, spec: JobSpec, key: str | None) -> JobInfo:
        job_id = await self.submit(spec, key)
        with self._cluster.locked():
            job = self._cluster.job(job_id)
        try:
            return await self.wait(job_id)
        except asyncio.CancelledError:
            if key is None:
                with self._cluster.locked():
                    self._cluster.cancel(job)
            raise

    async def find(self, key: str) -> JobInfo | None:
        async with self._reach():
            return self._cluster.find(key)

    async def get_status(self, job_id: str) -> JobStatus:
        return (await self.get_info(job_id)).status

    async def get_exit_code(self, job_id: str) -> int | None:
        return (await self.get_info(job_id)).exit_code

    async def get_info(self, job_id: str) -> JobInfo:
        async with self._reach():
            return self._cluster.job(job_id).info

    async def wait(self, job_id: str) -> JobInfo:
        with self._subscribe([job_id]) as (subscription, _):
            while (info := await subscription.get()).status is not JobStatus.DONE:
                pass
            return info

    async def as_completed(self, job_ids: Sequence[str]) -> AsyncGenerator[JobInfo, None]:
        awaited = collections.Counter(job_ids)
        with self._subscribe(list(awaited)) as (subscription, _):
            while awaited:
                info = await subscription.get()
                if info.status is JobStatus.DONE:
                    for _repeat in range(awaited.pop(info.job_id, 0)):
                        yield info

    async def watch(self, job_id: str) -> AsyncGenerator[JobInfo, None]:
        with self._subscribe([job_id]) as (subscription, _):
            last = None
            while not last or last.status is not JobStatus.DONE:
                info = await subscription.get()
                if not last or (info.status, info.reason) != (last.status, last.reason):
                    yield info
                last = info

    async def follow(self, job_id: str, stream: str, offset: int, errors: str) -> AsyncGenerator[str, None]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors)
        with self._subscribe([job_id]) as (subscription, (job,)):
            if not job.submission.key:
                raise InvalidInputError("job_id", "the job has no record, so where its output goes is not known")
            ended = False
            while not ended:
                ended = (await subscription.get()).status is JobStatus.DONE
                data = job.output[stream][offset:]
                offset += len(data)
                if text := decoder.decode(data, final=ended):
                    yield text

    async def cancel(self, job_id: str) -> None:
        async with self._reach():
            self._cluster.cancel(self._cluster.job(job_id))

    async def withdraw(self, job_id: str) -> bool:
        async with self._reach():
            return self._cluster.withdraw(self._cluster.job(job_id))

    async def hold(self, job_id: str) -> None:
        async with self._reach():
            self._cluster.hold(self._cluster.job(job_id))

    async def release(self, job_id: str) -> None:
        async with self._reach():
            self._cluster.release(self._cluster.job(job_id))

    async def signal(self, job_id: str, name: str) -> None:
        async with self._reach():
            self._cluster.signal(self._cluster.job(job_id), name)

    async def list_jobs(self, active: bool, foreign: bool) -> list[JobInfo]:
        async with self._reach():
            return self._cluster.list_jobs(active, foreign)

    async def queues(self) -> list[QueueInfo]:
        async with self._reach():
            return self._cluster.queues()

    async def forget(self, job_id: str) -> bool:
        async with self._reach():
            return self._cluster.forget(self._cluster.job(job_id))

    async def prune(self, age: float, report: ReportProgress) -> list[str]:
        async with self._reach():
            total = self._cluster.count_records()
        await report(0, total)
        forgotten = self._cluster.prune(age)
        if total:
            await report(total, total)
        return forgotten

    @contextlib.asynccontextmanager
    async def _reach(self) -> AsyncIterator[None]:
        """Stand for a round trip. Other tasks get a turn, or a loop that polls would starve them.

        Calls made together act together, as on a real cluster: no job starts between the cancels of one `gather`.
        """
        with self._cluster.locked(announce=False):
            self._fail_in_outage()
            yield
        try:
            await asyncio.sleep(0)
        finally:
            self._cluster.announce_ready_jobs()

    def _fail_in_outage(self) -> None:
        if self._cluster.outages:
            raise copy.copy(self._cluster.outages[-1])  # Each caller gets a traceback of its own.

    @contextlib.contextmanager
    def _subscribe(self, job_ids: Sequence[str]) -> Iterator[tuple[_Subscription, list[FakeJob]]]:
        """Have each job reported as it is now, and at each change."""
        subscription = _Subscription()
        with self._cluster.locked():
            jobs = [self._cluster.job(job_id) for job_id in job_ids]
            self._subscriptions.add(subscription)
            for job in jobs:
                self._cluster.listen(job, subscription.put)
        try:
            yield subscription, jobs
        finally:
            with self._cluster.locked():
                self._subscriptions.remove(subscription)
                for job in jobs:
                    job.listeners.remove(subscription.put)


def refuse(name: str) -> NoReturn:
    """Refuse what takes a real machine."""
    raise InvalidInputError(
        name, 'a FakeScheduler has no machine behind it; to test with real processes and files, use connect("direct")'
    )
