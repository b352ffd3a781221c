"""One stage on one cluster: keep its window full, and follow each job to its end."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cerulean_async.campaigns import store
from cerulean_async.campaigns.backlog import Wish
from cerulean_async.campaigns.errors import CampaignStateError
from cerulean_async.campaigns.ledger import Ledger
from cerulean_async.campaigns.reports import DOWNLOAD_FAILED, OUTPUT_MISSING, Task, TaskState, task_event
from cerulean_async.campaigns.site import PASSING_ERRORS, Site, may_concern_one_job
from cerulean_async.campaigns.store import Attempt
from cerulean_async.campaigns.submitter import Submitter
from cerulean_async.campaigns.window import Window
from cerulean_async.campaigns.workspace import Workspace
from cerulean_async.concurrency.retry import Backoff
from cerulean_async.concurrency.tasks import OwnedTasks
from cerulean_async.errors import CeruleanError, LoginError
from cerulean_async.jobs.info import JobInfo, JobStatus, Outcome
from cerulean_async.schedulers.kinds import DirectScheduler

_SHORTEST_PAUSE = 0.5


async def within(seconds: float, event: asyncio.Event) -> None:
    """Wait for the event, but no longer than that, and clear it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class Lane:
    def __init__(self, ledger: Ledger, site: Site) -> None:
        self.site = site
        self.window = Window(site)
        self.workspace = Workspace(ledger.plan, site, ledger.database)
        self.submitter = Submitter(ledger, site, self.window, self.workspace, self._follow)
        self.submitting = asyncio.Lock()
        self.error: BaseException | None = None
        self._ledger = ledger
        self._call = ledger.database.call
        self._poll_interval = ledger.plan.properties.poll_interval
        self._loops = OwnedTasks()
        self._errands: set[asyncio.Task[None]] = set()
        self._followers: dict[Attempt, asyncio.Task[None]] = {}
        self._polls = Backoff(_SHORTEST_PAUSE, self._poll_interval)
        self._poll_soon = asyncio.Event()

    @property
    def busy(self) -> bool:
        """Whether a job is still being followed, fetched or tidied away."""
        return bool(self._errands)

    def start(self, attempts: list[Attempt], fetching: list[Task]) -> None:
        for attempt in attempts:
            self.window.add(attempt, time.monotonic())
        self._spawn(self._run, attempts, fetching)

    async def aclose(self) -> None:
        await self._loops.aclose()

    def movable(self) -> list[Attempt]:
        return [a for a in self.window.queued if a in self._followers and a.planned and not a.moving_to]

    def move(self, attempt: Attempt, to: str) -> None:
        attempt.moving_to = to
        self._followers[attempt].cancel()
        self._follow(attempt)

    def _spawn(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> asyncio.Task[None]:
        task = self._loops.start(work(*arguments), expected=Exception)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._errands.discard(task)
        if not task.cancelled():
            self.error = self.error or task.exception()
        self._ledger.wake()

    async def _run(self, attempts: list[Attempt], fetching: list[Task]) -> None:
        await self.site.persist(self.site.reach)
        for attempt in attempts:
            if attempt.job_id:
                self._follow(attempt)
        for task in fetching:
            self._errands.add(self._spawn(self._fetch, task))
        self._spawn(self._watch)
        for submission in await self._call(store.unsettled, attempts):
            async with self.submitting:
                await self.submitter.submit(submission, {a.task: Wish(a.needs) for a in submission.attempts})
        if self.window in self._ledger.backlog.windows:
            await self.site.persist(self.site.wait_for_strays)
            await self.site.persist(self._prepare)
            await self._feed()

    async def _prepare(self) -> None:
        plan, slots = self._ledger.plan, None
        await self.workspace.prepare()
        if isinstance(self.site.scheduler, DirectScheduler):
            processors = (await self.site.scheduler.terminal.run("getconf _NPROCESSORS_ONLN")).stdout
            slots = max(1, int(processors or 1) // (plan.stage.resources.cpus or 1))
        self.window.open(alone=len(plan.clusters) == 1, slots=slots)

    async def _feed(self) -> None:
        changed = self._ledger.listener()
        pauses = Backoff(_SHORTEST_PAUSE, self._poll_interval)
        while not self._ledger.stopped:
            if not (taken := self._ledger.take(self.window)):
                await within(self._poll_interval, changed)
                continue
            try:
                async with self.submitting:
                    await self.submitter.place(taken)
            except PASSING_ERRORS:
                await self.site.persist(self.site.ping)
                await asyncio.sleep(pauses.next())
                continue
            if self.window.full:
                await asyncio.sleep(pauses.next())
                self.window.full = False
            else:
                pauses.reset()

    def _follow(self, attempt: Attempt) -> None:
        self._followers[attempt] = follower = self._spawn(self._see_through, attempt)
        self._errands.add(follower)
        self._polls.reset()
        self._poll_soon.set()

    async def _see_through(self, attempt: Attempt) -> None:
        try:
            if attempt.moving_to and await self._withdraw(attempt):
                return
            info = await self.site.persist(functools.partial(self.site.ending, attempt))
        except CeruleanError as error:
            if not may_concern_one_job(error):
                raise
            del self._followers[attempt]
            self.window.remove(attempt)
            await self._ledger.set_aside(attempt, error)
            return
        del self._followers[attempt]
        if info.outcome is not Outcome.CANCELLED:
            self.window.start(attempt)
        self.window.remove(attempt)
        task = await self._ledger.ended(attempt, info)
        self._ledger.wake()
        if task.state is TaskState.FETCHING and attempt.planned:
            await self._fetch(task)
        elif task.state is TaskState.SUCCEEDED:
            await self._tidy(task.job_id)

    async def _withdraw(self, attempt: Attempt) -> bool:
        async def withdraw() -> bool:
            return await self.site.has(attempt) and await self.site.scheduler.withdraw(attempt.job_id or "")

        await self._call(store.note_intent, [attempt])
        if not await self.site.persist(withdraw):
            attempt.moving_to = None
            self.window.start(attempt)
            await self._call(store.note_intent, [attempt])
            return False
        task = await self._call(store.void, attempt)
        del self._followers[attempt]
        self.window.remove(attempt)
        self._ledger.emit(task_event("moved", task, f"moved from {self.site.name}, where it had not started"))
        if attempt.planned:
            self._ledger.put(attempt.task, Wish(attempt.needs, bound_for=attempt.moving_to))
        else:
            self._ledger.drop(attempt.task)
        await self._tidy(attempt.job_id)
        return True

    async def _fetch(self, task: Task) -> None:
        patience = 0 if task.outcome == OUTPUT_MISSING else self._ledger.plan.properties.download_wait_time
        conclude = functools.partial(self._ledger.conclude, task.number)
        try:
            missing = await self.site.persist(functools.partial(self.workspace.fetch, task, patience))
        except (LoginError, CampaignStateError):
            raise
        except (OSError, CeruleanError) as error:
            await conclude(TaskState.FAILED, DOWNLOAD_FAILED, str(error))
        else:
            if missing:
                await conclude(TaskState.FAILED, OUTPUT_MISSING, f"the job succeeded, but there is no {missing}")
            else:
                await conclude(TaskState.SUCCEEDED, Outcome.SUCCEEDED)
                await self._tidy(task.job_id)

    async def _tidy(self, job_id: str | None) -> None:
        if job_id and not self._ledger.plan.properties.keep_work_dir:
            await self.site.forget(job_id)

    async def _watch(self) -> None:
        """Notice which queued jobs have started, and whether the cluster still answers."""
        while True:
            pause = self._polls.next()
            await within(pause - _SHORTEST_PAUSE, self._poll_soon)
            await asyncio.sleep(min(pause, _SHORTEST_PAUSE))
            await self.site.persist(self._poll)
            self._ledger.wake()

    async def _poll(self) -> None:
        attempts = [attempt for attempt in self.window.queued if attempt.job_id and not attempt.moving_to]
        if not attempts:
            await self.site.ping()
        questions = (self.site.scheduler.get_info(attempt.job_id or "") for attempt in attempts)
        started = []
        answers = await asyncio.gather(*questions, return_exceptions=True)
        # A job's own trouble is left to the task that follows it. The cluster is down only if no job has an answer.
        errors = [answer for answer in answers if isinstance(answer, BaseException)]
        for error in errors:
            if not may_concern_one_job(error) or (isinstance(error, PASSING_ERRORS) and len(errors) == len(answers)):
                raise error
        for attempt, info in zip(attempts, answers, strict=True):
            running = isinstance(info, JobInfo) and info.status is JobStatus.RUNNING and info.key == attempt.key
            if running and isinstance(info, JobInfo) and attempt in self.window.queued and not attempt.moving_to:
                self.window.start(attempt)
                self._polls.reset()
                started.append((attempt, info))
        for task in await self._call(store.start, started) if started else ():
            self._ledger.emit(task_event("started", task, f"started on {self.site.name}"))
