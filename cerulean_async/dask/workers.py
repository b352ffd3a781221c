"""Carries out a `WorkerPlan`: it submits, watches and ends the workers' jobs."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from cerulean_async.concurrency import SupervisedTasks, clock, wait_for_event
from cerulean_async.dask.errors import ending_of, log_of
from cerulean_async.dask.folder import ClusterFolder
from cerulean_async.dask.jobs import ClusterJobs
from cerulean_async.dask.options import ClusterOptions
from cerulean_async.dask.plan import START_TIMEOUT, WorkerJob, WorkerPlan
from cerulean_async.dask.scheduler_job import SchedulerJob
from cerulean_async.errors import CeruleanError, SetupError, SubmitRefusedError
from cerulean_async.jobs import JobInfo, JobStatus
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_CHECK_IN_INTERVAL = 1
_CHECK_INS_BEFORE_WARNING = 5
_HANDOVER_TIMEOUT = 60


class Workers:
    """The worker jobs of one cluster."""

    def __init__(
        self,
        scheduler: Scheduler,
        options: ClusterOptions,
        folder: ClusterFolder,
        jobs: ClusterJobs,
        dask: SchedulerJob,
    ) -> None:
        self.plan = WorkerPlan(options.workers_per_job)
        self.wake = asyncio.Event()
        """Set it after a change to the plan."""
        self.last_failure: CeruleanError | None = None
        """Why the last job that could not start could not."""
        self._scheduler = scheduler
        self._options = options
        self._folder = folder
        self._jobs = jobs
        self._dask = dask
        self._tasks = SupervisedTasks(self.wake.set)
        self._watchers: dict[WorkerJob, asyncio.Task[None]] = {}
        self._unscaled_check_ins = 0
        self._being_ended: set[WorkerJob] = set()
        self._endings: dict[WorkerJob, JobInfo | CeruleanError | None] = {}
        """A job's watcher, or else its `_end`, adds it as its last step. Only `_take_stock` then forgets the job."""

    async def keep_up(self, on_check_in: Callable[[Collection[str]], Awaitable[None]]) -> None:
        """Follow the plan until cancelled, or until no worker can be started. Outages are waited out.

        `on_check_in` is given the addresses of the workers that are connected.
        """
        is_reachable = True
        try:
            while not self._tasks.error:
                try:
                    await on_check_in(await self._take_stock())
                except OSError as error:
                    if is_reachable:
                        log.warning("Dask's scheduler is out of reach; going on when it answers again: %s", error)
                    is_reachable = False
                else:
                    is_reachable = True
                    if self.last_failure and self.plan.is_hopeless:
                        raise self.last_failure
                    self._act()
                await wait_for_event(self.wake, _CHECK_IN_INTERVAL)
            raise self._tasks.error
        finally:
            await self._tasks.aclose()

    async def _take_stock(self) -> Collection[str]:
        # Only an answer from after a job's end shows whether its workers ever arrived.
        endings = dict(self._endings)
        job_ids = [job_id for job in self.plan.jobs if job not in endings and (job_id := self._jobs.ids.get(job.name))]
        cancel_script = pool_support(self._scheduler).cancel_script(job_ids)
        answer = await self._dask.check_in(
            [job.name for job in self.plan.jobs if job.arrived_at is None], cancel_script
        )
        self.plan.observe(answer.ages, clock.now())
        self._warn_if_unscaled(answer.has_tasks)
        for job, ending in endings.items():
            if ending and not job.is_leaving:
                await self._report(job, ending)
            self.plan.remove(job, clock.now())
            del self._endings[job]
            self._watchers.pop(job, None)
            self._being_ended.discard(job)
        return answer.workers

    def _warn_if_unscaled(self, has_tasks: bool) -> None:
        """Dask would let the tasks wait for ever, without a word."""
        self._unscaled_check_ins = self._unscaled_check_ins + 1 if has_tasks and not self.plan.jobs else 0
        if self._unscaled_check_ins == _CHECK_INS_BEFORE_WARNING:
            log.warning("Tasks are waiting, but the Dask cluster has no workers: call its `scale` or `adapt`")

    def _act(self) -> None:
        now = clock.now()
        for job in self.plan.take_submits(now):
            self._watchers[job] = self._tasks.start(self._submit_and_watch(job))
        for job in [*self.plan.leaving(now), *(job for job in self.plan.jobs if job.is_overdue(now))]:
            if job not in self._being_ended and job not in self._endings:
                self._being_ended.add(job)
                if watcher := self._watchers.get(job):
                    watcher.cancel()
                self._tasks.start(self._end(job))

    async def _submit_and_watch(self, job: WorkerJob) -> None:
        options = {**self._options.worker_options, "scheduler_ip": self._dask.address_for_workers}
        description = self._folder.job(
            self._options.job, "worker", {"job": job.name, "names": job.workers, "options": options}
        )
        try:
            job_id = await self._jobs.submit(job.name, description)
        except SubmitRefusedError as error:
            self._endings[job] = error
        else:
            async with contextlib.aclosing(self._scheduler.watch(job_id)) as changes:
                async for info in changes:
                    job.time_limit = info.time_reserved or self._options.time_limit
                    is_running = info.status is JobStatus.RUNNING
                    job.seen_running_at = (job.seen_running_at or clock.now()) if is_running else None
            self._endings[job] = info
        self._jobs.forget(job.name)

    async def _end(self, job: WorkerJob) -> None:
        """End a job that is leaving or overdue. Workers that are connected first hand over their results."""
        if watcher := self._watchers.get(job):
            await asyncio.wait([watcher])
        if job.arrived_at is not None:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_HANDOVER_TIMEOUT):
                    await self._dask.comm.retire_workers(names=job.workers, close_workers=True)
        job_id = self._jobs.ids.get(job.name)
        await self._jobs.end(job.name)
        ending = None
        if job_id and not job.is_leaving:
            problem = f"Dask's worker, job {job_id}, has not connected after running for {START_TIMEOUT} s."
            ending = SetupError(problem + await log_of(self._scheduler, await self._scheduler.wait(job_id)))
        self._endings[job] = ending

    async def _report(self, job: WorkerJob, ending: JobInfo | CeruleanError) -> None:
        if isinstance(ending, JobInfo):
            words = f"Dask's worker, job {ending.job_id}, {ending_of(ending)}"
            if job.arrived_at is not None:
                log.warning("%s, and is replaced", words)
                return
            ending = SetupError(f"{words} before it had connected.{await log_of(self._scheduler, ending)}")
        self.last_failure = ending
        log.warning("%s", ending)
