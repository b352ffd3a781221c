"""Run one stage on one cluster: resume what the last run left there, then keep its window full."""

import asyncio
from collections.abc import Sequence

from cerulean_async.campaigns.plan import job_description
from cerulean_async.campaigns.policy import Attempt, Preferences, Window
from cerulean_async.campaigns.reports import Event, Task
from cerulean_async.campaigns.run import files, lost_jobs, monitoring, submitting, uploading
from cerulean_async.campaigns.run.session import OUTAGE_ERRORS, SHORTEST_PAUSE, ClusterSession
from cerulean_async.campaigns.run.stage_progress import StageProgress
from cerulean_async.campaigns.state import attempt_table
from cerulean_async.concurrency import Backoff, SupervisedTasks, clock, wait_for_event
from cerulean_async.environments import ensure_environment
from cerulean_async.schedulers.kinds import DirectScheduler


class ClusterRun:
    """One stage on one cluster. It works in the `background`, which the `StageRun` checks for errors and closes."""

    def __init__(self, progress: StageProgress, started: Sequence[StageProgress], session: ClusterSession) -> None:
        self._progress = progress
        self._poll_interval = progress.plan.properties.poll_interval
        self._files = files.StageFiles(progress.plan, session)
        self.background = SupervisedTasks(progress.notify)
        self.session = session
        self.window = Window(session.name, session.cluster, lambda: bool(session.problem), session.windows)
        self.window.has_work = lambda: bool(progress.backlog.groups_for(self.window))
        self._uploader = uploading.Uploader(progress, started, session, self._files)
        self.monitor = monitoring.AttemptMonitor(
            progress,
            session,
            self.window,
            self._files,
            Backoff(SHORTEST_PAUSE, self._poll_interval),
            self.background,
        )
        self.submitter = submitting.TaskSubmitter(
            progress, session, self.window, self._files, self._uploader, self.monitor.follow
        )
        self.submitting = asyncio.Lock()

    def start(self, attempts: list[Attempt], fetching: list[Task]) -> None:
        """Begin, with the open attempts and the unfinished downloads that the last run left on this cluster."""
        self.session.windows.append(self.window)
        for attempt in attempts:
            self.window.add(attempt, clock.now())
        self.background.start(self._run(attempts, fetching))

    async def aclose(self) -> None:
        await self.background.aclose()
        if self.window in self.session.windows:
            self.session.windows.remove(self.window)

    async def _run(self, attempts: list[Attempt], fetching: list[Task]) -> None:
        await self.session.through_outages(self.session.reach)
        self.monitor.start([attempt for attempt in attempts if attempt.job_id], fetching)
        for submission in await self.session.database.call(attempt_table.unsettled_submissions, attempts):
            preferences = {attempt.task: Preferences(attempt.history) for attempt in submission.attempts}
            async with self.submitting:
                await self.submitter.settle(submission, preferences)
        if self.window in self._progress.backlog.windows:
            await self.session.through_outages(lost_jobs.wait_for_untracked_jobs, self.session)
            await self._progress.has_ready_tasks.wait()  # The uploads may be what the tasks have waited for.
            await self.session.through_outages(self._prepare)
            await self._keep_window_full()

    async def _prepare(self) -> None:
        """Send the uploads, and open the window. A plain host has no queue, so it gets what its processors hold."""
        await self._uploader.prepare()
        await self._prepare_environment()
        slots = None
        if isinstance(self.session.scheduler, DirectScheduler):
            processors = (await self.session.scheduler.terminal.run("getconf _NPROCESSORS_ONLN")).stdout
            slots = max(1, int(processors or 1) // (self._progress.plan.stage.resources.cpus or 1))
        self.window.open(alone=len(self._progress.plan.clusters) == 1, slots=slots)

    async def _prepare_environment(self) -> None:
        """Find or build the environment for the stage's `requirements`. Its `setup` may need the uploads."""
        plan, session = self._progress.plan, self.session
        if not (wanted := await asyncio.to_thread(plan.requirements)):
            return
        building = Event("building", f"building a Python environment on {session.name}", plan.name, session.name)
        self.submitter.python = await ensure_environment(
            session.scheduler,
            wanted,
            "python3",
            job_description.setup_for_building(plan, session.cluster),
            working_directory=job_description.working_directory(plan, session.cluster),
            for_pickles=False,
            on_missing=lambda: self._progress.emit(building),
        )

    async def _keep_window_full(self) -> None:
        """Submit tasks whenever there is room. After an outage or a full queue, pause for longer each time."""
        changed = self._progress.context.subscribe()
        pauses = Backoff(SHORTEST_PAUSE, self._poll_interval)
        while not self._progress.stop_reason:
            await self._progress.context.wait_for_reader()
            if not (taken := self._progress.take(self.window)):
                await wait_for_event(changed, self._poll_interval)
                continue
            try:
                async with self.submitting:
                    await self.submitter.submit(taken)
            except OUTAGE_ERRORS:
                await self.session.through_outages(self.session.ping)
                await asyncio.sleep(pauses.next())
                continue
            if self.window.queue_is_full:
                await asyncio.sleep(pauses.next())
                self.window.queue_is_full = False
            else:
                pauses.reset()
