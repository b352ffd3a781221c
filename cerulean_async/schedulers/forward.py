"""A local port that leads to a job's first node."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from cerulean_async.concurrency import Attempts, Backoff, clock
from cerulean_async.errors import CeruleanError, ClosedError, JobStateError, SchedulerUnavailableError, UnknownJobError
from cerulean_async.jobs import JobInfo, JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.backend import Backend
from cerulean_async.terminals import ForwardedPort, addresses, transport_of

# `watch` reports no change if a job runs again by the next poll, so it is begun anew after this many seconds.
REWATCH_AFTER = 60


def forward_to_job(backend: Backend, job_id: str, port: int) -> contextlib.AbstractAsyncContextManager[int]:
    return _forward(backend, job_id, addresses.port(port))


@contextlib.asynccontextmanager
async def _forward(backend: Backend, job_id: str, port: int) -> AsyncIterator[int]:
    job = _JobLocation(backend, job_id)
    await job.wait_until_running()
    async with contextlib.aclosing(await transport_of(backend.terminal).open_forward(job.hosts, port)) as forward:
        forward.tasks.start(job.follow(forward))
        yield forward.number


class _JobLocation:
    """Knows the node on which a job runs."""

    def __init__(self, backend: Backend, job_id: str) -> None:
        self._backend = backend
        self._job_id = job_id
        self._node: str | None = None

    async def wait_until_running(self) -> None:
        async with contextlib.aclosing(self._backend.watch(self._job_id)) as changes:
            async for change in changes:
                info = await self._with_nodes(change)
                self._node = _first_node(info)
                if self._node:
                    return
                if info.outcome:
                    break
        outcome = f" as {info.outcome.name}" if info.outcome else ""
        raise JobStateError(f"job {self._job_id} has ended{outcome}, so there is no port to forward to")

    async def follow(self, forward: ForwardedPort) -> None:
        """Move the forward when the job moves, and stop it when the job ends, as another job may then take the port."""
        async for _ in Attempts(Backoff(1, 60)):
            try:
                while not await self._follow_for_a_while(forward):
                    pass
                break
            except UnknownJobError:
                break
            except ClosedError:
                forward.close()
                return
            except CeruleanError as error:
                log.warning("The forward keeps to the node on which job %s was last seen: %s", self._job_id, error)
        log.info("Job %s has ended, so port %d is closed", self._job_id, forward.number)
        forward.stop_listening()

    async def hosts(self) -> list[str]:
        """Where to connect. It can differ between links, as one name can lead to several login nodes."""
        if not (node := self._node):
            raise JobStateError(f"job {self._job_id} is not running")
        name, address = await self._backend.host_of(node)
        transport = transport_of(self._backend.terminal)
        _, own_name, _ = await transport.request("uname -n", timeout=self._backend.settings.command_timeout)
        return ["localhost", address] if _is_same_host(name, own_name.decode(errors="replace").strip()) else [address]

    async def _follow_for_a_while(self, forward: ForwardedPort) -> bool:
        """Return whether the job has ended."""
        period = max(REWATCH_AFTER, self._backend.settings.poll_interval)
        watch = self._backend.watch(self._job_id)
        try:
            async with asyncio.timeout(None) as limit, contextlib.aclosing(watch) as changes:
                async for change in changes:
                    if (node := _first_node(await self._with_nodes(change))) != self._node:
                        self._node = node
                        forward.route.reset()
                    limit.reschedule(clock.now() + period)
        except TimeoutError:
            if not limit.expired():
                raise
            return False
        return True

    async def _with_nodes(self, info: JobInfo) -> JobInfo:
        """A scheduler may list a job as running before it names the node, and `watch` does not report that change."""
        async for _ in Attempts(Backoff(0.5, 8), self._backend.settings.command_timeout):
            if info.status is not JobStatus.RUNNING or info.nodes:
                return info
            info = await self._backend.get_info(self._job_id)
        raise SchedulerUnavailableError(f"the scheduler does not say on which node job {self._job_id} runs")


def _first_node(info: JobInfo) -> str | None:
    return info.nodes[0] if info.status is JobStatus.RUNNING and info.nodes else None


def _is_same_host(one: str, other: str) -> bool:
    """Whether the names are equal, but for a domain that only one of them has."""
    shorter, longer = sorted((f"{one.lower()}.", f"{other.lower()}."), key=len)
    return longer.startswith(shorter)
