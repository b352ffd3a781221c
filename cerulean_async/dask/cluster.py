"""`DaskCluster`: Dask's interface for cluster managers. It leaves the jobs to `run.py`."""

import asyncio
import atexit
import contextlib
import functools
import secrets
import warnings
from collections.abc import Awaitable, Callable, Collection, Generator, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn, Self

from dask.utils import parse_timedelta
from distributed import Client
from distributed.core import Status
from distributed.deploy import Adaptive, Cluster
from distributed.exceptions import WorkerStartTimeoutError
from distributed.objects import SchedulerInfo
from distributed.utils import LoopRunner, NoOpAwaitable

from cerulean_async.blocking.wrapping import with_async_prompt
from cerulean_async.concurrency import clock, wait_shielded
from cerulean_async.dask import options
from cerulean_async.dask.adaptive import JobAdaptive, adaptive_keywords
from cerulean_async.dask.certificate import new_certificate
from cerulean_async.dask.client import EarlyResultClient
from cerulean_async.dask.errors import ClusterEndedError
from cerulean_async.dask.plan import WorkerPlan
from cerulean_async.dask.run import ClusterRun
from cerulean_async.dask.sizes import UNITS, JobSize
from cerulean_async.dask.workers import Workers
from cerulean_async.environments import read_requirements
from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import JobDescription, StrPath, checks, units
from cerulean_async.jobs.code import check_takes_arguments, shell_command
from cerulean_async.log import log
from cerulean_async.schedulers.urls import connect

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_MAX_WORKERS = 100_000


class DaskCluster(Cluster):
    """Runs Dask's scheduler and workers as jobs. Give it to a `distributed.Client`, and `scale` or `adapt` it.

    It starts when it is made, which waits for the scheduler's job to leave the queue. Where an event loop is running,
    it starts on that loop if it is awaited or entered by `async with`, and otherwise on its first use.

    Args:
        cluster: A saved name or a URL, as for `connect`.
        job: What each worker's job asks for. It runs `mpi_processes_per_node` workers of `cpus_per_process` threads.
        scheduler_job: What the scheduler's job asks for. Its time limit ends the cluster. Unless it has its own, it
            takes the `setup`, `environment`, `working_directory` and `account` of `job`.
        python: Bash code that starts Python on a node, or a `pathlib` path.
        requirements: Packages for `python_environment`, to which Dask is added.
        dashboard: Whether to serve Dask's dashboard, which every account on the cluster can then see.
        client_timeout: All jobs end by themselves after so many seconds without this program or another client.
        connect_options: Further keywords of `connect`. A `prompt` may be a plain function.
        worker_options: Further keywords of each `distributed.Nanny`, such as `interface` or `resources`.
        asynchronous: As in Dask: the cluster belongs to the running event loop, and starts when it is awaited.
    """

    status: Status
    scheduler_info: dict[str, Any]
    _workers: Workers

    def __init__(
        self,
        cluster: str | None = None,
        *,
        job: JobDescription | None = None,
        scheduler_job: JobDescription | None = None,
        python: StrPath = "python3",
        requirements: Iterable[str] | Path = (),
        dashboard: bool = False,
        client_timeout: float | timedelta = 600,
        connect_options: Mapping[str, Any] = _NOTHING,
        worker_options: Mapping[str, Any] = _NOTHING,
        asynchronous: bool = False,
    ) -> None:
        if not isinstance(connect_options, Mapping):
            raise WrongTypeError("connect_options", "a dictionary", connect_options)
        scheduler = connect(cluster, **with_async_prompt(connect_options))
        worker_job = options.checked_worker_job(scheduler, job)
        own_job = options.checked_scheduler_job(scheduler, scheduler_job, worker_job)
        checked = options.ClusterOptions(
            job=JobDescription(**worker_job.fields_to_repeat),
            scheduler_job=JobDescription(**own_job.fields_to_repeat),
            time_limit=worker_job.resources.time_reserved,
            workers_per_job=worker_job.resources.processes,
            worker_options=options.checked_worker_options(worker_options, worker_job),
            python=shell_command(python, "python"),
            requirements=read_requirements(requirements),
            dashboard=checks.flag(dashboard, "dashboard"),
            client_timeout=units.seconds(client_timeout, "client_timeout"),
        )
        check_takes_arguments(checked.python, "python")
        if dashboard:
            warnings.warn("Dask's dashboard checks nobody: other accounts on the cluster can see it", stacklevel=2)

        super().__init__(asynchronous=checks.flag(asynchronous, "asynchronous"), quiet=True, name=secrets.token_hex(6))
        self._certificate = new_certificate(self.name)
        self.security = self._certificate.security()
        self._run = ClusterRun(scheduler, checked, self.name)
        self._job_size = JobSize.of(worker_job)
        self._dashboard_port: int | None = None
        self._has_loop = asynchronous
        self._life: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._error: BaseException | None = None
        self._last_raised: BaseException | None = None
        if not _loop_is_running():
            self._start_in_thread()

    # Starting and closing.

    @property
    def loop(self) -> Any:
        if not self._has_loop:
            self._start_in_thread()
        return super().loop

    def _start_in_thread(self) -> None:
        self._has_loop = True
        self._loop_runner.start()
        try:
            self.sync(self._started)
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)

    def __await__(self) -> Generator[Any, None, Self]:
        if not self._has_loop:
            self._has_loop = True
            self._loop_runner = LoopRunner(asynchronous=True)
        return self._started().__await__()

    async def _started(self) -> Self:
        if self.status is Status.created:
            self.status = Status.starting
            self._life = asyncio.create_task(self._live(), name="cerulean:dask")
        try:
            while self.status is Status.starting:
                await self._changed.wait()
        except asyncio.CancelledError:
            await self._close()
            raise
        await self._check_running()
        return self

    async def _live(self) -> None:
        """The one task that starts, keeps up and ends the jobs. Cancelling it closes the cluster."""
        tasks = []
        try:
            dask, self._workers = await self._run.start(self._certificate)
            self.scheduler_comm, self._dashboard_port = dask.comm, dask.dashboard_port
            self.scheduler_info = SchedulerInfo(await self.scheduler_comm.identity())
            self._set_status(Status.running)
            tasks = [
                asyncio.create_task(self._workers.keep_up(self._note_workers)),
                asyncio.create_task(dask.raise_when_ended()),
            ]
            await asyncio.gather(*tasks)
        except Exception as error:
            self._error = error
            if self.status is Status.running:
                log.error("The Dask cluster ends: %s", error)
        finally:
            self._set_status(Status.closing)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            try:
                await self._run.aclose(str(self._error or "The cluster was closed."))
            finally:
                self.scheduler_info["workers"] = {}
                await super()._close()
                self._set_status(Status.closed)

    def _set_status(self, status: Status) -> None:
        self.status = status
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _note_workers(self, addresses: Collection[str]) -> None:
        # A worker that is restarted keeps its name, and gets another address.
        if set(addresses) != set(self.scheduler_info["workers"]):
            self.scheduler_info = SchedulerInfo(await self.scheduler_comm.identity(n_workers=-1))
        self._notify()

    async def _check_running(self) -> None:
        """If the cluster is ending, wait for that, and raise the reason."""
        if self.status is not Status.running:
            await self._close()
            self._raise_why_not_running()

    def _raise_why_not_running(self) -> NoReturn:
        self._raise(self._error or ClusterEndedError("the Dask cluster has been closed"))

    def _raise(self, error: BaseException) -> NoReturn:
        self._last_raised = error
        raise error

    async def _close(self) -> None:
        if self._life:
            if self.status in (Status.starting, Status.running):
                self._set_status(Status.closing)
                self._life.cancel()
            await wait_shielded(self._life)
        self._set_status(Status.closed)

    def close(self, timeout: float | None = None) -> Any:
        """End all jobs, and wait for that. On the cluster's own event loop, await the result."""
        if not self._has_loop:
            self.status = Status.closed
            return NoOpAwaitable()
        if self.asynchronous:
            return super().close(timeout)
        super().close(timeout)
        atexit.unregister(self.close)
        self._loop_runner.stop()
        return None

    def __exit__(self, *exception: object) -> None:
        self.close()
        self._raise_unseen_error()

    async def __aexit__(self, *exception: object) -> None:
        await self._close()
        self._raise_unseen_error()

    def _raise_unseen_error(self) -> None:
        """Dask cancels the futures of a cluster that ends. Leaving the `with` block then raises the cause."""
        # Several workers can fail in the same way, each with an error of its own.
        if self._error and type(self._error) is not type(self._last_raised):
            self._raise(self._error)

    def get_client(self) -> Client:
        """The current client if it is this cluster's, or else a new one.

        A new one gets the result of a short `submit` in one round trip, where `Client(cluster)` takes two.
        """
        with contextlib.suppress(ValueError):  # There is no current client.
            if (current := Client.current()).cluster == self:
                return current
        return EarlyResultClient(self)

    # Workers.

    def scale(
        self, n: int | None = None, *, jobs: int | None = None, cores: int | None = None, memory: str | None = None
    ) -> Any:
        """Keep `n` workers, or so many jobs, cores or so much memory, rounded up to whole jobs. It does not wait."""
        counts = {} if n is None else {"n": checks.count(n, "n", least=0)}
        for unit, amount in zip(UNITS, (jobs, cores, memory), strict=True):
            if amount is not None:
                counts[unit] = self._job_size.workers_for(amount, unit, unit)
        if not counts:
            raise TypeError("scale() needs a number of workers, or jobs, cores or memory")
        argument, count = max(counts.items(), key=lambda item: item[1])
        if count > _MAX_WORKERS:
            raise InvalidInputError(argument, f"is more than the {_MAX_WORKERS:,} workers that a cluster can have")
        return self._change_plan(lambda plan: plan.scale(count, clock.now()))

    def scale_down(self, workers: Collection[str]) -> Any:
        """End the jobs of the workers with these names, and do not replace them."""
        return self._change_plan(lambda plan: plan.drop(workers, clock.now()))

    def adapt(self, Adaptive: type[Adaptive] | None = None, **kwargs: Any) -> Adaptive:
        """Scale with the work at hand. It takes the keywords of `distributed.Adaptive`, such as `maximum`.

        That and `minimum` count workers. `maximum_jobs`, `maximum_cores`, `maximum_memory` and the like work too.
        """
        keywords = adaptive_keywords(kwargs, self._job_size, Adaptive or JobAdaptive)
        if self.status in (Status.closing, Status.closed):
            self._raise_why_not_running()
        by_jobs = functools.partial(JobAdaptive, workers_per_job=self._job_size.workers)
        return super().adapt(Adaptive or by_jobs, **keywords)

    def _change_plan(self, change: Callable[[WorkerPlan], None]) -> Any:
        def apply() -> None:
            if self.status is not Status.running:
                self._raise_why_not_running()
            change(self._workers.plan)
            self._workers.wake.set()

        async def apply_on_loop() -> None:
            apply()

        if not self.asynchronous:
            return self._sync_while_open(apply_on_loop)
        apply()
        return NoOpAwaitable()

    def wait_for_workers(self, n_workers: int, timeout: float | None = None) -> Any:
        """Wait until so many workers are connected. If one cannot start meanwhile, raise `SetupError` with its log."""
        return self._sync_while_open(self._wait_for_workers, checks.count(n_workers, "n_workers"), timeout)

    def _sync_while_open(self, work: Callable[..., Awaitable[None]], *arguments: object) -> Any:
        """As `sync`, which would wait for ever on a loop that has stopped."""
        if self.status is Status.closed:
            self._raise_why_not_running()
        return self.sync(work, *arguments)

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        await self._check_running()
        earlier_failure = self._workers.last_failure
        try:
            async with asyncio.timeout(parse_timedelta(timeout) if timeout else None):
                while len(self.observed) < n_workers:
                    await self._changed.wait()
                    await self._check_running()
                    if (failure := self._workers.last_failure) and failure is not earlier_failure:
                        self._raise(failure)
        except TimeoutError:
            raise WorkerStartTimeoutError(len(self.observed), n_workers, timeout or 0) from None

    @property
    def workers(self) -> set[str]:
        """The names of the workers that are wanted, whether they are connected or still in the queue."""
        if self.status is not Status.running:
            return set()
        assert self._life
        return {name for job in self._workers.plan.counted(self._life.get_loop().time()) for name in job.workers}

    @property
    def dashboard_link(self) -> str:
        """The dashboard's address on this machine. It is empty unless the cluster has `dashboard=True`."""
        return f"http://127.0.0.1:{self._dashboard_port}/status" if self._dashboard_port else ""


def _loop_is_running() -> bool:
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
