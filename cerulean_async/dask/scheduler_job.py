"""The job that runs Dask's scheduler, and the forwards and requests that reach it."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from distributed.comm.addressing import get_address_host, get_address_host_port
from distributed.core import rpc
from distributed.security import Security

from cerulean_async.concurrency import Attempts, Backoff, retry
from cerulean_async.dask.errors import ClusterEndedError, ending_of, log_of
from cerulean_async.dask.folder import ClusterFolder
from cerulean_async.dask.plan import START_TIMEOUT
from cerulean_async.environments.interpreter import HOW_TO_CHOOSE
from cerulean_async.errors import JobStateError, SetupError
from cerulean_async.jobs import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.scheduler import Scheduler

_ANSWER_TIMEOUT = 60
_NOT_FOUND = 127


class CheckIn(NamedTuple):
    """The scheduler's answer to `check_in`."""

    address: str
    """The address at which the login node has reached it."""
    workers: Collection[str]
    """The addresses of those that are connected."""
    has_tasks: bool
    ages: Mapping[str, float]
    """For how long each job has run whose workers have ever arrived."""


class SchedulerJob(contextlib.AsyncExitStack):
    """Closing it closes the forwards and the connections, and leaves the job alone."""

    comm: rpc
    """Makes requests of Dask's scheduler. It and the next two are set by `connect`."""
    address_for_workers: str
    dashboard_port: int | None = None

    def __init__(self, scheduler: Scheduler, folder: ClusterFolder, job_id: str) -> None:
        super().__init__()
        self.job_id = job_id
        self._scheduler = scheduler
        self._folder = folder

    async def connect(self, security: Security, *, dashboard: bool) -> None:
        """Wait for the job to start, with no time limit, and for Dask to answer."""
        identity = await self._wait_for_scheduler_file()
        _, port = get_address_host_port(identity["address"])
        self.comm = rpc(
            f"tls://127.0.0.1:{await self._forward(port)}", connection_args=security.get_connection_args("client")
        )
        self.push_async_callback(self.comm.close_rpc)
        try:
            reached_at = (await self.check_in([], "")).address
        except OSError as error:
            problem = f"cannot be reached from the login node at {identity['address']}: {error}"
            raise await self._start_error(problem) from error
        # The node's own name may stand for a loopback address there, which a worker on that node would then listen on.
        self.address_for_workers = (
            identity["address"] if ipaddress.ip_address(get_address_host(reached_at)).is_loopback else reached_at
        )
        if dashboard:
            self.dashboard_port = await self._forward(identity["services"]["dashboard"])

    async def check_in(self, jobs: list[str], cancel_script: str) -> CheckIn:
        """Keep the cluster alive, and ask about these worker jobs. An outage raises `OSError`."""
        async with asyncio.timeout(_ANSWER_TIMEOUT):
            return CheckIn(**await self.comm.cerulean_check_in(jobs=jobs, cancel_script=cancel_script))

    async def end(self, reason: str) -> None:
        """Ask Dask to cancel all futures with these words, and to close. It may be out of reach."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(3):
                await self.comm.cerulean_end(reason=reason)

    async def raise_when_ended(self) -> None:
        info = await self._scheduler.wait(self.job_id)
        advice = ""
        if info.outcome is Outcome.TIMEOUT:
            advice = " Its time limit ends the cluster, so give `scheduler_job` a longer `time_reserved`."
        elif info.outcome is Outcome.SUCCEEDED:
            advice = " It has closed by itself, as it does after `client_timeout` or `client.shutdown()`."
        problem = f"Dask's scheduler, job {self.job_id}, has {ending_of(info)}.{advice}"
        raise ClusterEndedError(problem + await log_of(self._scheduler, info))

    async def _wait_for_scheduler_file(self) -> dict[str, Any]:
        async with contextlib.aclosing(self._scheduler.watch(self.job_id)) as changes:
            async for info in changes:
                if info.status is not JobStatus.WAITING:
                    break
        ending = asyncio.create_task(self._scheduler.wait(self.job_id))
        try:
            async for _ in Attempts(Backoff(0.1, 1), START_TIMEOUT):
                if ending.done():
                    raise await self._start_error(_ended_at_start(ending.result()))
                if identity := await retry(self._folder.read_scheduler_file):
                    return identity
        finally:
            ending.cancel()
        raise await self._start_error(f"has not begun to listen after running for {START_TIMEOUT} s")

    async def _forward(self, port: int) -> int:
        try:
            return await retry(lambda: self.enter_async_context(self._scheduler.forward(self.job_id, port)))
        except JobStateError:
            raise await self._start_error(_ended_at_start(await self._info())) from None

    async def _start_error(self, problem: str) -> SetupError:
        log = await log_of(self._scheduler, await self._info())
        return SetupError(f"Dask's scheduler, job {self.job_id}, {problem}.{log}")

    async def _info(self) -> JobInfo:
        return await retry(lambda: self._scheduler.get_info(self.job_id))


def _ended_at_start(info: JobInfo) -> str:
    advice = f", as a command is not found. If that is Python: {HOW_TO_CHOOSE}" if info.exit_code == _NOT_FOUND else ""
    return ending_of(info) + advice
